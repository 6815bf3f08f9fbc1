//! The allocator workloads on glibc's malloc.

#[path = "alloc/workloads.rs"]
mod workloads;

#[global_allocator]
static ALLOCATOR: std::alloc::System = std::alloc::System;

fn main() -> std::process::ExitCode {
    workloads::run("glibc")
}
