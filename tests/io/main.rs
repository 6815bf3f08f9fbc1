//! Sockets, pipes, files, processes and signals, from every place that code can run in.

#[path = "../support/mod.rs"]
mod support;

mod cancellation;
mod datagrams;
mod fairness;
mod files;
mod fixture;
mod http;
mod pipes;
mod processes;
mod runtimes;
mod signals;
mod stdio;
mod tcp;
mod terminal;
mod unix;
