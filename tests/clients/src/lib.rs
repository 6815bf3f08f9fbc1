//! Blocking clients that know nothing of greenlane, used from 200 tasks on one processor.
//!
//! Each server answers nobody until a ticker, on the same processor, has seen every client
//! waiting and has gone on ticking. So a client that held the processor would hang the test.
//! Start them with the `run` script beside the manifest.
#![cfg(test)]

use std::io::{BufRead, BufReader, Write};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use greenlane::net::TcpListener;
use greenlane::sync::WaitGroup;
use greenlane::{Runtime, chan};
use redis::Commands;

const CLIENTS: usize = 200;
const TICK: Duration = Duration::from_millis(1);
const TICKS_WHILE_BLOCKED: usize = 100;
const DEADLINE: Duration = Duration::from_secs(60);

fn on_one_processor(test: fn()) {
    let (finished, outcome) = mpsc::channel();
    std::thread::spawn(move || {
        Runtime::builder().procs(1).build().unwrap().run(test);
        finished.send(()).unwrap();
    });
    outcome.recv_timeout(DEADLINE).expect("the test failed or hung");
}

/// Runs every client beside a ticker, and calls `release` once it has ticked with all of them blocked.
fn run_clients(
    client: impl Fn(usize) + Clone + Send + 'static,
    mut blocked: impl FnMut() -> usize,
    release: impl FnOnce(),
) {
    let start = |id| {
        let client = client.clone();
        greenlane::spawn(move || client(id))
    };
    let clients: Vec<_> = (0..CLIENTS).map(start).collect();
    let mut starting = Duration::ZERO;
    while blocked() < CLIENTS {
        starting = starting.max(tick());
    }
    let waiting = (0..TICKS_WHILE_BLOCKED).map(|_| tick()).max().unwrap();
    println!("longest tick: {starting:.1?} while clients start, {waiting:.1?} while they wait");
    assert_eq!(blocked(), CLIENTS);
    release();
    clients.into_iter().for_each(|client| client.join().unwrap());
}

fn tick() -> Duration {
    let start = Instant::now();
    greenlane::sleep(TICK);
    start.elapsed()
}

#[test]
fn ureq_works_from_many_tasks() {
    on_one_processor(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let (arrived, requests) = chan::unbounded();
        let gate = Arc::new(WaitGroup::new());
        gate.add(1);
        let server_gate = gate.clone();
        greenlane::spawn(move || {
            for stream in listener.incoming().take(CLIENTS) {
                let (mut stream, arrived, gate) =
                    (stream.unwrap(), arrived.clone(), server_gate.clone());
                greenlane::spawn(move || {
                    let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                    let path = head[0].split(' ').nth(1).unwrap();
                    arrived.send(()).unwrap();
                    gate.wait();
                    write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{path}").unwrap();
                });
            }
        });

        let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
        let client = move |id| {
            let mut response = agent.get(format!("http://{address}/{id}")).call().unwrap();
            assert_eq!(response.body_mut().read_to_string().unwrap(), format!("/{id}"));
        };
        run_clients(client, || requests.len(), || gate.done());
    });
}

#[test]
fn redis_works_from_many_tasks() {
    on_one_processor(|| {
        let port = std::env::var("REDIS_PORT").expect("the `run` script starts the server");
        let server = redis::Client::open(format!("redis://127.0.0.1:{port}")).unwrap();
        let connect = || server.get_connection().unwrap();

        let shared = server.clone();
        let client = move |id: usize| {
            let mut connection = shared.get_connection().unwrap();
            let (_, job): (String, usize) = connection.blpop(format!("jobs:{id}"), 0.0).unwrap();
            assert_eq!(job, id * id);
            let _: usize = connection.incr("finished", 1).unwrap();
        };
        let mut observer = connect();
        let blocked = || {
            let info: redis::InfoDict =
                redis::cmd("INFO").arg("clients").query(&mut observer).unwrap();
            info.get("blocked_clients").unwrap()
        };
        run_clients(client, blocked, || {
            let mut producer = connect();
            for id in 0..CLIENTS {
                let _: usize = producer.rpush(format!("jobs:{id}"), id * id).unwrap();
            }
        });
        assert_eq!(connect().get("finished"), Ok(CLIENTS));
    });
}
