//! What the Rust programs share. README.md defines the workloads.

mod measure;
pub mod stackful;

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};
use std::{env, panic, process};

pub use measure::*;

pub const TASKS: u64 = 100;
pub const CAPACITY: usize = 128;
pub const PAGE: usize = 4096;
pub const PAGES: u64 = 256;
pub const TICK: Duration = Duration::from_millis(1);
/// A step of [`burn`] is four dependent instructions, so this is a millisecond at 3 GHz.
pub const STEPS_PER_MS: u64 = 750_000;
pub const LOOPBACK: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);
pub const RESPONSE: &[u8] =
    b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 13\r\n\r\nHello, World!";

/// Parses the command line, calls `run(workload, procs, n)` and prints the result line.
pub fn drive(peer: &str, run: impl FnOnce(String, usize, u64) -> Outcome) {
    panic::set_hook(Box::new(|info| {
        eprintln!("{info}");
        process::exit(1); // A failure in any task fails the process.
    }));
    let arguments: Vec<String> = env::args().collect();
    let [_, name, procs, n] = &arguments[..] else {
        panic!("usage: on_{peer} WORKLOAD PROCS N");
    };
    let (procs, n) = (procs.parse().expect("PROCS"), n.parse().expect("N"));
    let Outcome { span, extras } = run(name.clone(), procs, n);
    let mut line = serde_json::json!({
        "peer": peer, "workload": name, "procs": procs, "n": n, "ns_per_op": per(span, n),
    });
    for (metric, value) in extras {
        line[metric] = value.into();
    }
    println!("{line}");
}

/// Tells the runner where a server is, in the words of `examples/http.rs`.
pub fn announce(address: io::Result<SocketAddr>) {
    println!("listening on http://{}", address.unwrap());
}

/// Shares a value between tasks without reference counting.
pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// A fixed amount of computation, the same in every language.
pub fn burn(steps: u64) -> u64 {
    let mut state = black_box(1u64);
    for _ in 0..steps {
        state ^= state << 7;
        state ^= state >> 9;
    }
    black_box(state)
}

/// Computes until `length` has passed.
pub fn spin(length: Duration) {
    let start = Instant::now();
    while start.elapsed() < length {
        burn(STEPS_PER_MS);
    }
}

/// Serves one request of `tail`, which is a number of steps to burn.
pub fn answer(request: &[u8]) -> [u8; 8] {
    burn(u64::from_le_bytes(*request.first_chunk().unwrap())).to_le_bytes()
}

/// An unlinked file whose page `p` is filled with the byte `p`.
pub fn temp_file() -> File {
    let path = env::temp_dir().join(format!("greenlane-bench-{}", process::id()));
    let mut file = File::create_new(&path).unwrap();
    fs::remove_file(path).unwrap();
    for page in 0..PAGES {
        file.write_all(&[page as u8; PAGE]).unwrap();
    }
    file
}

/// The `file` workload, on a [`temp_file`].
pub fn read_pages(file: &impl FileExt, n: u64) -> Outcome {
    let (mut buffer, start) = (vec![0; PAGE], Instant::now());
    for i in 0..n {
        file.read_exact_at(&mut buffer, i % PAGES * PAGE as u64).unwrap();
        assert_eq!(u64::from(buffer[PAGE - 1]), i % PAGES);
    }
    Outcome::since(start)
}
