//! Where a workload runs.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Instant;

use greenlane::{Runtime, task};

use crate::table::{Row, Run};
use crate::{Job, sample};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// Tasks with the default settings: private lanes first, then shared ones.
    Task,
    /// Tasks that all share lanes.
    Shared,
    /// Tasks on copying stacks.
    Copying,
    /// A plain thread, whose partners are tasks.
    Outside,
    /// Plain threads only.
    Thread,
    /// As `Outside`, in a new process, with the runtime's start counted.
    Fresh,
}

/// Where this process puts the workload's partners.
static PARTNERS: OnceLock<Place> = OnceLock::new();

pub enum Partner {
    Task(task::JoinHandle<()>),
    Thread(thread::JoinHandle<()>),
}

impl Partner {
    pub fn start(work: impl FnOnce() + Send + 'static) -> Self {
        match PARTNERS.get() {
            Some(Place::Thread) => Self::Thread(thread::spawn(work)),
            Some(Place::Copying) => {
                // SAFETY: partners own what they share, so nothing points into their stacks.
                let builder = unsafe { task::Builder::new().copying_stack() };
                Self::Task(builder.spawn(work).unwrap())
            }
            _ => Self::Task(greenlane::spawn(work)),
        }
    }

    pub fn join(self) {
        match self {
            Self::Task(task) => task.join().unwrap(),
            Self::Thread(thread) => thread.join().unwrap(),
        }
    }
}

/// Has each of `job.size` partners repeat `step`, while the caller does `meanwhile`.
pub fn crowd_and<S: Send + Sync + 'static>(
    job: Job,
    state: S,
    step: impl Fn(&S) + Copy + Send + 'static,
    meanwhile: impl FnOnce(&S),
) -> usize {
    let state = Arc::new(state);
    let start = |state: Arc<S>| Partner::start(move || _ = job.each(|| step(&state)));
    let partners: Vec<_> = std::iter::repeat_n(state.clone(), job.size).map(start).collect();
    meanwhile(&state);
    partners.into_iter().for_each(Partner::join);
    job.total()
}

pub fn crowd<S: Send + Sync + 'static>(
    job: Job,
    state: S,
    step: impl Fn(&S) + Copy + Send + 'static,
) -> usize {
    crowd_and(job, state, step, |_| ())
}

fn once(size: usize, run: impl FnOnce(Job) -> usize) -> f64 {
    let start = Instant::now();
    let operations = run(Job { size, repeats: 1 });
    start.elapsed().as_nanos() as f64 / operations as f64
}

pub fn ours(row: &Row) -> f64 {
    let (size, run) = (row.size, row.feature.ours);
    PARTNERS.get_or_init(|| row.place);
    let builder = Runtime::builder().procs(row.procs);
    let builder = match row.place {
        Place::Fresh => return once(size, run),
        Place::Outside | Place::Thread => return sample(size, run),
        Place::Shared => builder.private_lanes(0),
        Place::Task | Place::Copying => builder,
    };
    let runtime = greenlane_bench::leak(builder.build().unwrap());
    runtime.spawn(move || sample(size, run)).join().unwrap()
}

pub fn twin(row: &Row) -> f64 {
    let size = row.size;
    let start = || {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        greenlane_bench::leak(builder.worker_threads(row.procs).enable_all().build().unwrap())
    };
    match (row.feature.twin.run, row.place) {
        (Run::Blocking(run), _) => {
            PARTNERS.get_or_init(|| Place::Thread);
            sample(size, run)
        }
        (Run::Async(run), Place::Fresh) => once(size, |job| start().block_on(run(job))),
        (Run::Async(run), Place::Outside | Place::Thread) => {
            let runtime = start();
            sample(size, |job| runtime.block_on(run(job)))
        }
        (Run::Async(run), _) => {
            let runtime = start();
            sample(size, |job| runtime.block_on(runtime.spawn(run(job))).unwrap())
        }
    }
}
