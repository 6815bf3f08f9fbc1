//! What waiting costs in threads: 1,000 tasks read a pipe through the runtime, then behind its back.
//!
//! In the first experiment the tasks park. In the second each blocks its thread in the kernel, so
//! the monitor hands its processor to another thread, and the spare threads retire afterwards.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use greenlane::Runtime;
use greenlane::sync::WaitGroup;

const TASKS: usize = 1_000;
const PROCS: usize = 2;
/// Long enough for the last task to get from announcing its read into it.
const SETTLE: Duration = Duration::from_millis(50);
/// How long to watch for the spare threads to go.
const PATIENCE: Duration = Duration::from_secs(20);

fn main() -> io::Result<()> {
    let runtime = Runtime::builder().procs(PROCS).build()?;

    let parked = runtime.run(|| threads_while_reading(greenlane::io::pipe()?))?;
    println!("{TASKS} tasks reading through the runtime: {parked} threads");

    let blocked = runtime.run(|| threads_while_reading(std::io::pipe()?))?;
    println!("{TASKS} tasks in a raw blocking read:      {blocked} threads");

    let start = Instant::now();
    while threads()? > parked + PROCS && start.elapsed() < PATIENCE {
        std::thread::sleep(SETTLE);
    }
    println!("{:.1?} later: {} threads", start.elapsed(), threads()?);
    Ok(())
}

/// Counts the process's threads while every task waits for a byte, then gives each its byte.
fn threads_while_reading<R>((reader, mut writer): (R, impl Write)) -> io::Result<usize>
where
    R: Send + Sync + 'static,
    for<'a> &'a R: Read,
{
    let reader = Arc::new(reader);
    let reading = Arc::new(WaitGroup::new());
    reading.add(TASKS);
    let start_reader = |_| {
        let (reader, reading) = (reader.clone(), reading.clone());
        greenlane::spawn(move || {
            reading.done();
            (&*reader).read_exact(&mut [0])
        })
    };
    let readers: Vec<_> = (0..TASKS).map(start_reader).collect();
    reading.wait();
    greenlane::sleep(SETTLE);
    let count = threads()?;

    writer.write_all(&[0; TASKS])?;
    for reader in readers {
        reader.join().expect("a reader does not panic")?;
    }
    Ok(count)
}

fn threads() -> io::Result<usize> {
    Ok(std::fs::read_dir("/proc/self/task")?.count())
}
