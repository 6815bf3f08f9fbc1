//! The allocator workloads on greenlane's allocator.

#[path = "alloc/workloads.rs"]
mod workloads;

#[global_allocator]
static ALLOCATOR: greenlane::Alloc = greenlane::Alloc;

fn main() -> std::process::ExitCode {
    workloads::run("greenlane")
}
