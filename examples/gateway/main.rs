//! An HTTP/1.1 reverse proxy, written as plain blocking code with a task per connection.
//!
//! ```text
//! cargo run --release --example http -- 127.0.0.1:9000 &
//! GATEWAY_TOKEN=secret cargo run --release --example gateway -- --backend 127.0.0.1:9000 &
//! curl -H 'Authorization: Bearer secret' http://127.0.0.1:8080/
//! ```
//!
//! A request is read whole before it takes a backend connection, so a slow upload holds none and a
//! request can be sent again. Responses are streamed. Trailers and interim responses are dropped, and
//! protocol upgrades are not offered. SIGTERM lets every request that has begun finish.

mod backend;
mod body;
#[path = "../common/mod.rs"]
mod common;
mod headers;
mod metrics;
mod options;
mod proxy;
mod request;
mod response;
mod status;
#[cfg(test)]
mod tests;
mod transport;
mod wire;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use common::server;
use options::Options;
use proxy::Gateway;

#[cfg(not(feature = "global-allocator"))]
#[global_allocator]
static ALLOCATOR: greenlane::Alloc = greenlane::Alloc;

fn main() -> ExitCode {
    let options = common::options::read(options::USAGE, Options::parse);
    common::options::report(greenlane::run(|| run(options)))
}

fn run(Options { listen, tls, policy }: Options) -> Result<()> {
    let gateway = Arc::new(Gateway::new(policy));
    let stop = server::stop_signal()?;
    let plain = server::listen("http", listen)?;
    let mut secure = None;
    if let Some((address, config)) = tls {
        let listener = server::listen("https", address)?;
        let (gateway, stop) = (gateway.clone(), stop.clone());
        secure = Some(greenlane::spawn(move || {
            server::serve(listener, &stop, move |stream, draining| {
                gateway.converse(transport::secure(stream, config.clone())?, draining)
            })
        }));
    }

    let shared = gateway.clone();
    server::serve(plain, &stop, move |stream, draining| shared.converse(stream, draining))?;
    if let Some(secure) = secure {
        secure.join()??;
    }
    println!("drained: {}", gateway.counters);
    Ok(())
}
