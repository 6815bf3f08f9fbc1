//! What the tests share.

use std::fmt::Debug;
use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use greenlane::Runtime;
use greenlane::cancel::Cancelled;
use greenlane::net::{SocketAddr, TcpListener, TcpStream};
use greenlane::task::{self, JoinHandle};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support;

/// Long enough that the other side is usually waiting by then. No result depends on that.
pub(crate) const MOMENT: Duration = Duration::from_millis(3);
/// More than the buffers of any socket or pipe hold.
pub(crate) const LARGE: usize = 12 << 20;

/// Runs `test` in tasks of each runtime, on a copying stack, inside `blocking` and on a plain thread.
pub(crate) fn everywhere(test: fn()) {
    support::on_each_runtime(test);
    on_procs(2, move || spawn_copying(test).join().unwrap());
    on_procs(2, move || greenlane::blocking(test));
    support::within_deadline(test);
}

pub(crate) fn on_procs(procs: usize, test: impl FnOnce() + Send + 'static) {
    support::on(Runtime::builder().procs(procs), test);
}

pub(crate) fn spawn_copying<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    // SAFETY: no test lends anything on its stack to another task or thread.
    unsafe { task::Builder::new().copying_stack() }.spawn(body).unwrap()
}

/// Runs `action` in another task, a moment from now.
pub(crate) fn later<T: Send + 'static>(
    action: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    greenlane::spawn(move || {
        greenlane::sleep(MOMENT);
        action()
    })
}

pub(crate) fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

pub(crate) fn tcp_pair() -> (TcpStream, TcpStream) {
    let (listener, address) = listen();
    let client = TcpStream::connect(address).unwrap();
    (client, listener.accept().unwrap().0)
}

pub(crate) fn send_later(
    mut stream: impl Write + Send + 'static,
    text: &'static str,
) -> JoinHandle<()> {
    later(move || stream.write_all(text.as_bytes()).unwrap())
}

#[track_caller]
pub(crate) fn expect(mut stream: impl Read, text: &str) {
    let mut received = vec![0; text.len()];
    stream.read_exact(&mut received).unwrap();
    assert_eq!(String::from_utf8_lossy(&received), text);
}

/// Makes the task wait on `reader` once, which registers it with the task's runtime.
pub(crate) fn wait_once(reader: &TcpStream) {
    reader.set_read_timeout(Some(Duration::from_micros(1))).unwrap();
    assert_kind(reader.peek(&mut [0]), ErrorKind::WouldBlock);
    reader.set_read_timeout(None).unwrap();
}

/// Sends `length` bytes of a pattern whose period is prime, and checks what arrives.
pub(crate) fn transfer(
    mut writer: impl Write + Send + 'static,
    mut reader: impl Read,
    length: usize,
) {
    let mut random = fastrand::Rng::with_seed(7);
    let period: Vec<_> = (0..251).map(|_| random.u8(..)).collect();
    let sent = period.repeat(length / period.len());
    let copy = sent.clone();
    let sender = greenlane::spawn(move || writer.write_all(&copy).unwrap());
    greenlane::sleep(MOMENT);
    let mut received = Vec::new();
    reader.read_to_end(&mut received).unwrap();
    assert!(received == sent, "{} bytes were sent and {} received", sent.len(), received.len());
    sender.join().unwrap();
}

#[track_caller]
pub(crate) fn assert_kind<T: Debug>(result: io::Result<T>, kind: ErrorKind) {
    assert_eq!(result.unwrap_err().kind(), kind);
}

#[track_caller]
pub(crate) fn assert_times_out<T: Debug>(
    kind: ErrorKind,
    operation: impl FnOnce() -> io::Result<T>,
) {
    let start = Instant::now();
    assert_kind(operation(), kind);
    assert!(start.elapsed() >= MOMENT, "the timeout came early");
}

#[track_caller]
pub(crate) fn assert_cancelled<T: Debug>(result: io::Result<T>) {
    let error = result.unwrap_err();
    assert_ne!(error.kind(), ErrorKind::Interrupted);
    assert!(error.get_ref().is_some_and(|cause| cause.is::<Cancelled>()), "{error:?}");
}

/// Opens descriptors until no more can be, under a lowered limit. For tests that run alone.
pub(crate) fn exhaust_descriptors() -> Vec<std::fs::File> {
    let limit = Rlimit { current: Some(128), ..getrlimit(Resource::Nofile) };
    setrlimit(Resource::Nofile, limit).unwrap();
    std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect()
}

pub(crate) fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}
