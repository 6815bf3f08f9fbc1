//! An in-memory server of the Redis protocol (RESP2), with a task per connection.
//!
//! ```text
//! cargo run --release --example kv &
//! redis-cli SET greeting hello
//! ```
//!
//! Commands and subscribers' backlogs are limited in size. The store is not, and asks for no password.
//! On SIGTERM every command that has been read is answered.

#[path = "../common/mod.rs"]
mod common;
mod connection;
mod protocol;
mod pubsub;
mod session;
mod store;

use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;

use anyhow::Result;
use common::{options, server};
use session::Shared;

const USAGE: &str = "\
usage: kv [--listen IP:PORT]

Serves PING, ECHO, GET, SET, DEL, INCR, LPUSH, LPOP, BLPOP, PUBLISH, SUBSCRIBE, UNSUBSCRIBE and QUIT.

  --listen IP:PORT  where to serve (127.0.0.1:6379)";

#[cfg(not(feature = "global-allocator"))]
#[global_allocator]
static ALLOCATOR: greenlane::Alloc = greenlane::Alloc;

fn main() -> ExitCode {
    let address = options::read(USAGE, |arguments| arguments.take("--listen"));
    let address = address.unwrap_or((Ipv4Addr::LOCALHOST, 6379).into());
    options::report(greenlane::run(|| run(address)))
}

fn run(address: SocketAddr) -> Result<()> {
    let shared = Shared::default();
    let stop = server::stop_signal()?;
    let listener = server::listen("redis", address)?;
    Ok(server::serve(listener, &stop, move |stream, _| session::converse(stream, &shared))?)
}
