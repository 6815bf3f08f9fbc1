//! The bridge to the `metrics` crate.

use metrics::{Label, counter, gauge};

use super::{Hibernation, Metrics};

/// Gives a reading to the [`metrics`] crate's recorder, with the label `runtime` set to `name`. Call it
/// before each scrape, or from a task in a loop.
///
/// ```
/// let runtime = greenlane::Runtime::new()?;
/// greenlane::diagnostics::export(&runtime.metrics(), "api");
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn export(reading: &Metrics, name: &str) {
    let labels = [Label::new("runtime", name.to_owned())];
    let delay = &reading.scheduling_delay;
    let counters = [
        ("greenlane_spawned_total", reading.spawned),
        ("greenlane_switches_total", reading.switches),
        ("greenlane_steals_total", reading.steals),
        ("greenlane_hand_offs_total", reading.hand_offs),
        ("greenlane_stalls_total", reading.stalls),
        ("greenlane_scheduling_delay_samples_total", delay.samples()),
        ("greenlane_scheduling_delay_microseconds_total", delay.total().as_micros() as u64),
    ];
    let gauges = [
        ("greenlane_procs", reading.procs),
        ("greenlane_threads", reading.threads),
        ("greenlane_tasks", reading.tasks),
        ("greenlane_local_queues", reading.local_queues.iter().sum()),
        ("greenlane_global_queue", reading.global_queue),
        ("greenlane_private_lanes", reading.private_lanes),
        ("greenlane_shared_lanes", reading.shared_lanes),
        ("greenlane_stacks", reading.stacks),
        ("greenlane_stack_reserved_bytes", reading.stack_reserved_bytes),
        ("greenlane_hibernated_stacks", reading.hibernated_stacks),
        ("greenlane_hibernation_on", usize::from(reading.hibernation == Hibernation::On)),
        ("greenlane_allocator_used_bytes", reading.allocator_used_bytes),
        ("greenlane_allocator_cached_bytes", reading.allocator_cached_bytes),
    ];
    for (name, value) in counters {
        counter!(name, labels.iter()).absolute(value);
    }
    for (name, value) in gauges {
        gauge!(name, labels.iter()).set(value as f64);
    }
}
