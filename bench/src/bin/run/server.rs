//! Runs a server on one CPU and loads it from another.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use core_affinity::CoreId;
use greenlane_bench::{STEPS_PER_MS, burn, cpu_time, per};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use serde_json::{Value, json};

/// How long a server may keep a request waiting before the run fails.
const PATIENCE: Duration = Duration::from_secs(10);
/// What a proxy asks of its clients.
const TOKEN: &str = "benchmark";

pub struct Server {
    child: Child,
    address: SocketAddr,
    load_cpu: CoreId,
    backend: Option<Box<Server>>,
}

fn pinned(cpu: CoreId) -> Command {
    let mut command = Command::new("taskset");
    command.arg("-c").arg(cpu.id.to_string());
    command
}

/// The server's CPU and the load's.
fn cpus() -> Result<[CoreId; 2]> {
    let cpus = core_affinity::get_core_ids().unwrap_or_default();
    cpus.first_chunk().copied().context("servers need two CPUs")
}

impl Server {
    pub fn start(command_line: &[OsString]) -> Result<Self> {
        let [server_cpu, load_cpu] = cpus()?;
        Self::launch(pinned(server_cpu).args(command_line), load_cpu)
    }

    /// Starts a proxy, and a backend for it on the load's CPU.
    pub fn start_proxy(command_line: &[OsString], backend: &[OsString]) -> Result<Self> {
        let [server_cpu, load_cpu] = cpus()?;
        let backend = Self::launch(pinned(load_cpu).args(backend), load_cpu)?;
        let mut command = pinned(server_cpu);
        command.args(command_line).arg("--backend").arg(backend.address.to_string());
        let mut proxy = Self::launch(command.env("GATEWAY_TOKEN", TOKEN), load_cpu)?;
        proxy.backend = Some(Box::new(backend));
        Ok(proxy)
    }

    fn launch(command: &mut Command, load_cpu: CoreId) -> Result<Self> {
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        let mut line = String::new();
        let read = BufReader::new(child.stdout.as_mut().expect("piped")).read_line(&mut line);
        let mut server =
            Self { child, address: greenlane_bench::LOOPBACK, load_cpu, backend: None };
        read?;
        let address = line.trim().strip_prefix("listening on http://");
        server.address = address.context("the server did not say where it listens")?.parse()?;
        Ok(server)
    }

    pub fn wrk(&self, connections: u32, length: Duration) -> Result<Value> {
        // wrk's clock runs while it connects.
        let seconds = length.as_secs().max(1) + u64::from(connections / 2000);
        let before = cpu_time(self.child.id());
        let output = pinned(self.load_cpu)
            .args(["wrk", "-t1", &format!("-c{connections}")])
            .args(self.backend.as_ref().map(|_| format!("--header=Authorization: Bearer {TOKEN}")))
            .arg(format!("-d{seconds}s"))
            .arg(format!("--timeout={}s", PATIENCE.as_secs()))
            .arg(format!("http://{}/", self.address))
            .stderr(Stdio::inherit())
            .output()?;
        let cpu = cpu_time(self.child.id()) - before;
        let report = String::from_utf8_lossy(&output.stdout);
        let clean = !report.contains("Socket errors") && !report.contains("Non-2xx");
        let words =
            |marker| report.lines().find(|line| line.contains(marker)).map(str::split_whitespace);
        let requests = words("requests in").and_then(|mut words| words.next()?.parse().ok());
        let rate = words("Requests/sec").and_then(|words| words.last()?.parse::<f64>().ok());
        let requests = requests.filter(|&requests| clean && requests > 0);
        let requests = requests.with_context(|| format!("wrk reported:\n{report}"))?;
        Ok(json!({ "cpu_us_per_request": per(cpu, requests) / 1e3, "requests_per_s": rate }))
    }

    pub fn tail(&self, length: Duration) -> Result<Value> {
        let mut latencies = thread::scope(|scope| {
            let load = scope.spawn(|| {
                core_affinity::set_for_current(self.load_cpu);
                self.send_on_schedule(schedule(length))
            });
            load.join().expect("the load does not panic")
        })?;
        latencies.sort_unstable();
        let percentile = |rank: usize| latencies[latencies.len() * rank / 100].as_secs_f64() * 1e6;
        Ok(json!({ "p50_us": percentile(50), "p99_us": percentile(99) }))
    }

    /// An open loop: each request takes an idle connection, and its latency counts from when it was due.
    fn send_on_schedule(&self, mut requests: VecDeque<Request>) -> Result<Vec<Duration>> {
        const CONNECTIONS: usize = 500;
        let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(CONNECTIONS));
        let mut connections = Vec::new();
        for index in 0..CONNECTIONS {
            let stream = std::net::TcpStream::connect(self.address)?;
            stream.set_nodelay(true)?;
            stream.set_nonblocking(true)?;
            let mut stream = TcpStream::from_std(stream);
            poll.registry().register(&mut stream, Token(index), Interest::READABLE)?;
            connections.push((stream, Duration::ZERO));
        }
        let mut idle: Vec<_> = (0..CONNECTIONS).collect();
        let give_up = requests.back().context("no requests")?.due + PATIENCE;
        let (start, mut latencies) = (Instant::now(), Vec::new());
        while !requests.is_empty() || idle.len() < CONNECTIONS {
            let now = start.elapsed();
            ensure!(now < give_up, "the server stopped answering");
            while let Some(&index) = idle.last()
                && let Some(request) = requests.pop_front_if(|request| request.due <= now)
            {
                idle.pop();
                connections[index].0.write_all(&request.steps.to_le_bytes())?;
                connections[index].1 = request.due;
            }
            poll.poll(&mut events, Some(Duration::ZERO))?;
            for Token(index) in events.iter().map(|event| event.token()) {
                let (stream, due) = &mut connections[index];
                stream.read_exact(&mut [0; 8])?;
                latencies.push(start.elapsed() - *due);
                idle.push(index);
            }
        }
        Ok(latencies)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Both fail only if it has gone already.
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

struct Request {
    due: Duration,
    steps: u64,
}

/// Poisson arrivals whose computation fills 70% of one CPU, at the speed that it has just now.
fn schedule(length: Duration) -> VecDeque<Request> {
    const LIGHT: f64 = 50e-6;
    const HEAVY: f64 = 5e-3;
    const MEAN_GAP: f64 = (0.99 * LIGHT + 0.01 * HEAVY) / 0.7;

    let (trial, start) = (50 * STEPS_PER_MS, Instant::now());
    burn(trial);
    let steps_per_second = trial as f64 / start.elapsed().as_secs_f64();
    let (mut random, mut due) = (fastrand::Rng::with_seed(1), Duration::ZERO);
    let requests = (1..).map(|number| {
        due += Duration::from_secs_f64(-MEAN_GAP * (1.0 - random.f64()).ln());
        let cost = if number % 100 == 0 { HEAVY } else { LIGHT };
        Request { due, steps: (cost * steps_per_second) as u64 }
    });
    requests.take_while(|request| request.due < length).collect()
}
