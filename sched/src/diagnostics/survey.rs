//! Taking a dump while the runtime goes on.
//!
//! No task has to run or cooperate, so stuck lanes and blocked workers make no difference. A parked
//! task with a fixed stack, the usual kind, is held by itself for about a microsecond. The others can
//! be kept still only by stopping the world, which is done briefly and with rests between.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use super::frames::{self, SystemCall};
use super::locks::{Held, Waits};
use super::unwind::{self, Unwinder};
use super::{Dump, TaskGroup, TaskSnapshot, TaskState};
use crate::blocking::as_thread;
use crate::current;
use crate::lanes::Lane;
use crate::park::Reason;
use crate::runtime::Runtime;
use crate::shim::lock;
use crate::task::{Task, TaskId};
use crate::time::millis;

/// The world is stopped for about this long at a time, half a turn's slice, and then runs as long.
const STOP: Duration = Duration::from_micros(250);
/// Tasks gone through under one hold of `Runtime::holding`, which the monitor may be waiting for.
const BATCH: usize = 64;
/// The stack that unwinding and reading debug information need in a debug build, with room to spare.
const STACK: usize = 192 << 10;

impl Runtime {
    /// Describes every task.
    pub fn dump(&self) -> Dump {
        let own_addresses = unwind::own_addresses();
        let take = || Survey::new(self).run(own_addresses);
        let is_roomy = greenlane_stack::remaining() > STACK;
        as_thread(|| if is_roomy { take() } else { greenlane_stack::grow(STACK, take) })
    }
}

/// What tasks of one group have in common. The number stands for a backtrace.
type Likeness = (TaskState, &'static Location<'static>, usize);

struct Survey<'r> {
    runtime: &'r Runtime,
    unwinder: Unwinder,
    /// The return addresses of the task in hand.
    addresses: Vec<usize>,
    backtraces: HashMap<Vec<usize>, usize>,
    groups: HashMap<Likeness, Vec<TaskSnapshot>>,
    waits: Waits,
}

impl<'r> Survey<'r> {
    fn new(runtime: &'r Runtime) -> Self {
        Self {
            runtime,
            unwinder: Unwinder::new(),
            addresses: Vec::new(),
            backtraces: HashMap::new(),
            groups: HashMap::new(),
            waits: Waits::default(),
        }
    }

    fn run(mut self, own_addresses: Vec<usize>) -> Dump {
        let (mut running, not_started) = self.runtime.unlisted_tasks();
        let seen: HashSet<_> = running.iter().map(|(task, _)| task).chain(&not_started).collect();
        not_started.iter().for_each(|task| self.add(task, TaskState::NotStarted, None));

        let mut restless = Vec::new();
        for page in self.runtime.processors().flat_map(|public| public.registry.pages()) {
            for batch in page.chunks(BATCH) {
                let _turn = lock(&self.runtime.holding);
                for task in batch.iter().filter(|task| !seen.contains(task)) {
                    // SAFETY: the turn is taken, and the stack is a fixed one.
                    if task.header().context.copying || !unsafe { self.add_if_parked(task) } {
                        restless.push(task.clone());
                    }
                }
            }
        }
        while !restless.is_empty() {
            self.add_with_world_stopped(&mut restless, &mut running);
            thread::sleep(STOP);
        }
        self.add_running(running, own_addresses);
        self.finish()
    }

    /// Adds `task`, whose backtrace is in `addresses`.
    fn add(&mut self, task: &Task, state: TaskState, blocked_by: Option<TaskId>) {
        use TaskState::{AwaitingLane, Parked, Runnable};
        let waiting = matches!(state, Parked(_) | Runnable | AwaitingLane).then(|| {
            let since = task.header().since.load(Relaxed);
            Duration::from_millis(millis(self.runtime.clock.now()).wrapping_sub(since).into())
        });
        let backtrace = self.backtraces.get(&self.addresses).copied().unwrap_or_else(|| {
            self.backtraces.insert(self.addresses.clone(), self.backtraces.len());
            self.backtraces.len() - 1
        });
        self.addresses.clear();
        let name = task.name().map(str::to_owned);
        let group = self.groups.entry((state, task.spawn_site(), backtrace)).or_default();
        group.push(TaskSnapshot { id: task.id(), name, waiting, blocked_by });
    }

    /// # Safety
    /// The caller has the runtime's `holding`, and for a copying task has stopped the world.
    unsafe fn add_if_parked(&mut self, task: &Task) -> bool {
        let Some(held) = Held::new(task) else { return false };
        // SAFETY: the caller's promise, and the task is held.
        unsafe { frames::unwind_suspended(&mut self.unwinder, task.header(), &mut self.addresses) };
        let blocker = held.blocker().inspect(|&holder| self.waits.add(task, holder));
        self.add(task, TaskState::Parked(Reason::of(task.header())), blocker);
        true
    }

    /// Adds as many of `tasks` as there is time for, or moves them to `running`.
    fn add_with_world_stopped(
        &mut self,
        tasks: &mut Vec<Task>,
        running: &mut Vec<(Task, libc::pid_t)>,
    ) {
        let runtime = self.runtime;
        let _turn = lock(&runtime.holding);
        runtime.workers.with_world_stopped(|workers| {
            let (mut threads, mut lane_holders) =
                (HashMap::new(), HashMap::<*const Lane, _>::new());
            for (worker, task) in
                workers.filter_map(|(it, core)| Some((it, core.current.as_ref()?)))
            {
                threads.insert(task.id, worker.probe.thread);
                let has_lane = task.context.copying || !worker.in_blocking.load(Relaxed);
                let lane = task.context.lane().filter(|_| has_lane);
                lane_holders.extend(lane.map(|lane| (Arc::as_ptr(lane), task.id)));
            }
            let start = Instant::now();
            while let Some(task) = tasks.pop() {
                if let Some(&thread) = threads.get(&task.id()) {
                    running.push((task, thread));
                // A listed task has started, so without a lane it has finished.
                } else if let Some(lane) = task.header().context.lane()
                    // SAFETY: the turn is taken, and the world is stopped.
                    && !unsafe { self.add_if_parked(&task) }
                {
                    let (unwinder, addresses) = (&mut self.unwinder, &mut self.addresses);
                    // SAFETY: as above; and no worker has the task, or can take it up.
                    unsafe { frames::unwind_suspended(unwinder, task.header(), addresses) };
                    let holder = lane_holders.get(&Arc::as_ptr(lane)).copied();
                    self.add(
                        &task,
                        holder.map_or(TaskState::Runnable, |_| TaskState::AwaitingLane),
                        holder,
                    );
                }
                if start.elapsed() > STOP {
                    break;
                }
            }
        });
    }

    /// Adds tasks that were seen on the given threads. Those asleep in the kernel get a backtrace.
    fn add_running(&mut self, running: Vec<(Task, libc::pid_t)>, mut own_addresses: Vec<usize>) {
        let (own_id, before) = (current::task().map(|task| task.id()), self.occupied_threads());
        let mut unwind = |thread| {
            let (call, mut addresses) = (SystemCall::of(thread)?, Vec::new());
            call.unwind(&mut self.unwinder, &mut addresses);
            (SystemCall::of(thread)? == call).then_some(addresses)
        };
        let asleep: Vec<_> = running.iter().map(|&(_, thread)| unwind(thread)).collect();
        let after = self.occupied_threads();
        for ((task, thread), asleep) in running.iter().zip(asleep) {
            let has_stayed = [&before, &after].iter().all(|it| it.contains(&(task.id(), *thread)));
            let state;
            (state, self.addresses) = match asleep {
                _ if Some(task.id()) == own_id => {
                    (TaskState::Running, std::mem::take(&mut own_addresses))
                }
                Some(addresses) if has_stayed => (TaskState::InSystemCall, addresses),
                _ => (TaskState::Running, Vec::new()),
            };
            self.add(task, state, None);
        }
    }

    fn occupied_threads(&self) -> HashSet<(TaskId, libc::pid_t)> {
        self.runtime.workers.with_world_stopped(|workers| {
            let task_and_thread = workers.filter_map(|(worker, core)| {
                Some((core.current.as_ref()?.id, worker.probe.thread))
            });
            task_and_thread.collect()
        })
    }

    fn finish(self) -> Dump {
        let lock_cycles = self.waits.cycles(self.runtime);
        let addresses: HashMap<_, _> =
            self.backtraces.into_iter().map(|(it, key)| (key, it)).collect();
        // Backtraces that differ only within the scheduler become one.
        let (mut resolved, mut merged) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for ((state, spawn_site, key), tasks) in self.groups {
            let mut backtrace = Vec::new();
            for &address in &addresses[&key] {
                let frames = resolved.entry(address).or_insert_with(|| unwind::resolve(address));
                backtrace.extend_from_slice(frames);
            }
            merged.entry((state, spawn_site, backtrace)).or_default().extend(tasks);
        }
        let describe = |((state, spawn_site, backtrace), mut tasks): (_, Vec<TaskSnapshot>)| {
            tasks.sort_unstable_by_key(|task| (Reverse(task.waiting), task.id));
            TaskGroup { state, spawn_site, backtrace, tasks }
        };
        let mut groups: Vec<_> = merged.into_iter().map(describe).collect();
        groups.sort_unstable_by_key(|group| {
            let has_thread = matches!(group.state, TaskState::Running | TaskState::InSystemCall);
            (Reverse((has_thread, group.tasks.len())), group.tasks[0].id)
        });
        Dump { groups, lock_cycles }
    }
}
