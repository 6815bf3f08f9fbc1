//! The allocator workloads on mimalloc.

#[path = "alloc/workloads.rs"]
mod workloads;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    workloads::run("mimalloc")
}
