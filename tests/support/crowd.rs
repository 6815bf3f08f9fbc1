//! Many tasks that stay parked.

use std::hint::black_box;
use std::sync::Arc;

use greenlane::sync::WaitGroup;
use greenlane::task::Builder;
use greenlane::{JoinHandle, stack};

/// Calls `f` just after the frames have entered a new page. However large a build's frames are,
/// that page then holds little, which makes it worth freezing, and it holds the locals of `f`.
#[inline(never)]
pub(crate) fn at_a_page_start<T>(f: &mut dyn FnMut() -> T) -> T {
    let result = if stack::remaining() % 4096 > 3800 { f() } else { at_a_page_start(f) };
    black_box(result)
}

/// Enough tasks for hibernation to begin.
pub(crate) const CROWD: usize = 17_000;

/// Tasks that stay parked until they are dismissed.
pub(crate) struct Crowd {
    gate: Arc<WaitGroup>,
    tasks: Vec<JoinHandle<()>>,
}

impl Crowd {
    /// Returns once `count` tasks, spawned by `builder`, have each run `first` and reached the gate.
    pub(crate) fn gather(count: usize, builder: fn() -> Builder, first: fn()) -> Self {
        let [gate, arrivals] = [1, count].map(|count| {
            let group = WaitGroup::new();
            group.add(count);
            Arc::new(group)
        });
        let spawn = |number: usize| {
            let (gate, arrivals) = (gate.clone(), arrivals.clone());
            let wait = move || {
                let local = [number; 8];
                first();
                black_box(&local);
                arrivals.done();
                at_a_page_start(&mut || gate.wait());
                assert_eq!(*black_box(&local), [number; 8]);
            };
            builder().spawn(wait).unwrap()
        };
        let tasks = (0..count).map(spawn).collect();
        arrivals.wait();
        Self { gate, tasks }
    }

    /// Lets the tasks end, and checks that each found its frames as it left them.
    pub(crate) fn dismiss(self) {
        self.gate.done();
        self.tasks.into_iter().for_each(|task| task.join().unwrap());
    }
}
