//! The Rust side of `host.c`.

use std::error::Error;
use std::io::{Read, Write};
use std::time::Duration;

use greenlane::Runtime;
use greenlane::net::UnixStream;

/// Sums `term(1)` to `term(count)`, each from a task of its own and through a socket. Zero on failure.
#[unsafe(no_mangle)]
pub extern "C" fn plugin_sum(count: u64, term: extern "C" fn(u64) -> u64) -> u64 {
    sum(count, term).inspect_err(|error| eprintln!("plugin: {error}")).unwrap_or(0)
}

fn sum(count: u64, term: extern "C" fn(u64) -> u64) -> Result<u64, Box<dyn Error>> {
    let runtime = Runtime::builder().procs(2).private_lanes(4).build()?;
    let (mut near, far) = UnixStream::pair()?;
    let far = std::sync::Arc::new(far);
    for index in 1..=count {
        let far = far.clone();
        runtime.spawn(move || {
            greenlane::sleep(Duration::from_millis(1));
            far.as_ref().write_all(&term(index).to_le_bytes())
        });
    }
    drop(far);
    let mut terms = Vec::new();
    runtime.run(|| near.read_to_end(&mut terms))?;
    runtime.shutdown(Duration::from_secs(30))?;
    Ok(terms.as_chunks().0.iter().copied().map(u64::from_le_bytes).sum())
}
