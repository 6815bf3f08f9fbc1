//! Three things that greenlane does, in about two seconds.

use std::error::Error;
use std::io::{self, Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use greenlane::net::{TcpListener, TcpStream};
use greenlane::{Runtime, chan, sleep, spawn};

fn main() -> Result<(), Box<dyn Error>> {
    let runtime = Runtime::builder().procs(1).build()?;
    println!("On one processor:");
    runtime.run(sleep_in_a_crowd);
    runtime.run(serve_a_task_per_connection)?;
    runtime.run(tick_beside_a_blocking_call);
    Ok(runtime.shutdown(Duration::from_secs(5))?)
}

fn sleep_in_a_crowd() {
    let (start, (sender, receiver)) = (Instant::now(), chan::unbounded());
    for sender in std::iter::repeat_n(sender, 100_000) {
        spawn(move || {
            sleep(Duration::from_millis(500));
            sender.send(())
        });
    }
    let woken = receiver.iter().count();
    println!("  {woken} tasks slept for 500 ms each, in {:.0?} all told", start.elapsed());
}

fn serve_a_task_per_connection() -> io::Result<()> {
    const CLIENTS: usize = 200;
    const ROUNDS: usize = 100;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (start, address) = (Instant::now(), listener.local_addr()?);
    spawn(move || {
        for stream in listener.incoming().map_while(Result::ok) {
            spawn(move || io::copy(&mut &stream, &mut &stream));
        }
    });
    let client = move || {
        let mut stream = TcpStream::connect(address)?;
        (0..ROUNDS).try_for_each(|_| stream.write_all(b"ping").and(stream.read_exact(&mut [0; 4])))
    };
    let clients: Vec<_> = (0..CLIENTS).map(|_| spawn(client)).collect();
    for client in clients {
        client.join().map_err(io::Error::other)??;
    }
    println!("  {CLIENTS} clients made {ROUNDS} round trips each, in {:.0?}", start.elapsed());
    Ok(())
}

fn tick_beside_a_blocking_call() {
    let blocker = spawn(|| thread::sleep(Duration::from_millis(500)));
    let mut worst = Duration::ZERO;
    while !blocker.is_finished() {
        let start = Instant::now();
        sleep(Duration::from_millis(1));
        worst = worst.max(start.elapsed());
    }
    println!("  a 1 ms ticker's longest gap beside a 500 ms std::thread::sleep was {worst:.1?}");
}
