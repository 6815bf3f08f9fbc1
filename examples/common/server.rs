//! Accepting connections, a task for each, and draining them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use greenlane::cancel::{self, Token};
use greenlane::net::{Shutdown, TcpListener, TcpStream};
use greenlane::signal::{Signal, Signals};
use greenlane::sync::{OwnedPermit, Semaphore};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Redis's default. Further clients wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 10_000;
/// The kernel's default limit on that queue.
const MAX_QUEUED: usize = 4096;
/// How long other connections get to close when descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// How long a client gets to take its last reply before the connection is cut.
pub(crate) const LINGER: Duration = Duration::from_secs(2);

/// A token that SIGTERM or Ctrl-C cancels.
pub(crate) fn stop_signal() -> Result<Token> {
    let mut signals = Signals::new([Signal::TERMINATE, Signal::INTERRUPT])?;
    let stop = Token::new();
    let trigger = stop.clone();
    greenlane::spawn(move || signals.recv().map(|_| trigger.cancel()));
    Ok(stop)
}

/// Binds `address` and prints the result, which has the port if the kernel chose it.
pub(crate) fn listen(scheme: &str, address: SocketAddr) -> Result<TcpListener> {
    // The usual soft limit is 1,024 descriptors.
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;

    let listener = TcpListener::bind(address).context(format!("cannot listen on {address}"))?;
    println!("listening on {scheme}://{}", listener.local_addr()?);
    Ok(listener)
}

/// Runs `converse` in a task for each connection, until `stop` is cancelled.
///
/// It then closes the listener, cancels the token that the conversations run under and are given,
/// and waits for them to return. An error from one concerns that client alone.
pub(crate) fn serve<F>(listener: TcpListener, stop: &Token, converse: F) -> io::Result<()>
where
    F: Fn(TcpStream, &Token) -> io::Result<()> + Send + Sync + 'static,
{
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let (converse, draining) = (Arc::new(converse), Token::new());
    let start = |stream: TcpStream, slot: OwnedPermit| {
        let (converse, draining) = (converse.clone(), draining.clone());
        greenlane::spawn(move || {
            let _slot = slot;
            stream.set_nodelay(true)?;
            draining.run(|| converse(stream, &draining))
        });
    };

    while let Ok(slot) = stop.run(|| slots.acquire_owned()) {
        match stop.run(|| listener.accept()) {
            Ok((stream, _)) => start(stream, slot),
            Err(_) if stop.is_cancelled() => break,
            Err(error) => {
                eprintln!("cannot accept a connection: {error}");
                greenlane::sleep(ACCEPT_PAUSE);
            }
        }
    }

    // Clients in the kernel's queue believe that they are connected, and closing would reset them.
    listener.set_nonblocking(true)?;
    let queued: Vec<_> = listener.incoming().map_while(Result::ok).take(MAX_QUEUED).collect();
    drop(listener);
    draining.cancel();
    for stream in queued {
        start(stream, slots.acquire_owned()?);
    }
    drop(slots.acquire_many(MAX_CONNECTIONS)?);
    Ok(())
}

/// Ends a conversation. Closing with input unread would reset it, and could destroy the last reply.
pub(crate) fn hang_up(mut stream: &TcpStream) -> io::Result<()> {
    stream.shutdown(Shutdown::Write)?;
    finish_within(LINGER, || io::copy(&mut stream, &mut io::sink())).map(drop)
}

/// Gives `work` its `time` in full, whether or not the server is draining.
pub(crate) fn finish_within<T>(time: Duration, work: impl FnOnce() -> T) -> T {
    cancel::shield(|| cancel::with_timeout(time, work))
}
