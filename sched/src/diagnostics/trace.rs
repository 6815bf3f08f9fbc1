//! A record of which task ran on which processor, in the JSON trace format that Perfetto opens.
//!
//! While it is on, every processor's countdown is kept at zero. Each switch then passes through the
//! worker's own context, which is the only place that records.

use std::collections::VecDeque;
use std::fmt::{self, Write as _};
use std::io::{self, BufWriter, Write};
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::blocking::as_thread;
use crate::park::Reason;
use crate::processor::Processor;
use crate::runtime::Runtime;
use crate::shim::lock;
use crate::task::{Runnable, TaskId};
use crate::time::Nanos;
use crate::worker::Exit;

/// Names are cut to this many bytes, so that a trace's size depends only on its capacity.
const LONGEST_NAME: usize = 128;

#[derive(Default)]
pub(crate) struct Recorder {
    /// How many slices a row keeps; zero when off. Relaxed: it changes only with the world stopped.
    capacity: AtomicUsize,
}

/// One processor's part of a trace.
#[derive(Default)]
pub(crate) struct Row {
    /// Oldest first. Only the last may be unfinished.
    slices: VecDeque<Slice>,
    dropped: u64,
}

/// One stretch of a task on a processor.
struct Slice {
    task: TaskId,
    name: Option<Box<str>>,
    site: &'static Location<'static>,
    start: Nanos,
    end: Option<(Nanos, Ending)>,
}

// `Handle::start_trace` promises this.
static_assertions::const_assert!(size_of::<Slice>() <= 56);

#[derive(Clone, Copy)]
enum Ending {
    Parked(Reason),
    Yielded,
    Finished,
    HandedOff,
    Running,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Parked(reason) => write!(f, "parked: {reason}"),
            Self::Yielded => f.write_str("yielded"),
            Self::Finished => f.write_str("finished"),
            Self::HandedOff => f.write_str("lost its processor"),
            Self::Running => f.write_str("still running"),
        }
    }
}

impl Row {
    fn unfinished(&mut self) -> Option<&mut Slice> {
        self.slices.back_mut().filter(|slice| slice.end.is_none())
    }

    fn close(&mut self, now: Nanos, ending: Ending) {
        if let Some(slice) = self.unfinished() {
            slice.end = Some((now, ending));
        }
    }
}

impl Recorder {
    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.capacity.load(Relaxed) != 0
    }

    /// Notes that `task` starts to run on `processor`.
    #[cold]
    pub(crate) fn begin(&self, processor: &Processor, task: &Runnable) {
        processor.request_upkeep();
        let (now, task) = (task.runtime().clock.now(), task.task());
        let name = task.name().map(|name| name[..name.floor_char_boundary(LONGEST_NAME)].into());
        let mut row = lock(&processor.public.trace);
        row.close(now, Ending::HandedOff);
        if row.slices.len() == self.capacity.load(Relaxed) {
            row.slices.pop_front();
            row.dropped += 1;
        }
        let site = task.spawn_site();
        row.slices.push_back(Slice { task: task.id(), name, site, start: now, end: None });
    }

    /// Notes that `task` has stopped, on a worker that still has its `processor` or has lost it.
    #[cold]
    pub(crate) fn end(&self, processor: Option<&Processor>, task: &Runnable, exit: Exit) {
        let (runtime, now) = (task.runtime(), task.runtime().clock.now());
        let Some(processor) = processor else {
            for mut row in runtime.processors().map(|public| lock(&public.trace)) {
                if row.unfinished().is_some_and(|slice| slice.task == task.id) {
                    row.close(now, Ending::HandedOff);
                }
            }
            return;
        };
        let ending = match exit {
            Exit::Park => Ending::Parked(Reason::of(task)),
            Exit::Yield | Exit::Rotate => Ending::Yielded,
            Exit::Finish => Ending::Finished,
        };
        lock(&processor.public.trace).close(now, ending);
    }
}

impl Runtime {
    /// Starts a trace that keeps each processor's latest `capacity` slices.
    pub fn start_trace(&self, capacity: usize) -> io::Result<Recording> {
        if capacity == 0 {
            let problem = "invalid `capacity`: a trace needs room for at least one slice";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        as_thread(|| {
            self.workers.with_world_stopped(|workers| {
                if self.recorder.is_on() {
                    let problem = "the runtime is being traced already";
                    return Err(io::Error::new(io::ErrorKind::ResourceBusy, problem));
                }
                self.recorder.capacity.store(capacity, Relaxed);
                for (_, core) in workers {
                    if let (Some(processor), Some(task)) = (&core.processor, &core.current) {
                        self.recorder.begin(processor, task);
                    }
                }
                Ok(Recording(Some(self.share())))
            })
        })
    }

    fn stop_trace(&self) -> Trace {
        let take_rows = || {
            self.recorder.capacity.store(0, Relaxed);
            let rows = self.processors().map(|public| std::mem::take(&mut *lock(&public.trace)));
            Trace { rows: rows.collect(), end: self.clock.now() }
        };
        as_thread(|| self.workers.with_world_stopped(|_| take_rows()))
    }
}

/// A trace that is being recorded. Dropping it stops the recording and discards it.
#[derive(Debug)]
#[must_use = "dropping a recording stops it"]
pub struct Recording(Option<Arc<Runtime>>);

impl Recording {
    /// Stops recording.
    pub fn finish(mut self) -> Trace {
        self.0.take().expect("a recording stops once").stop_trace()
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.stop_trace();
        }
    }
}

/// What each processor ran. A *slice* is one task's run, from being resumed until it stopped.
pub struct Trace {
    rows: Vec<Row>,
    end: Nanos,
}

impl Trace {
    /// How many slices it has.
    pub fn slices(&self) -> usize {
        self.rows.iter().map(|row| row.slices.len()).sum()
    }

    /// How many older slices made room for those.
    pub fn dropped(&self) -> u64 {
        self.rows.iter().map(|row| row.dropped).sum()
    }

    /// Writes it as a JSON trace for Perfetto, with a row for each processor. Output is buffered.
    ///
    /// # Errors
    /// Those of `out`.
    pub fn write_json(&self, out: impl Write) -> io::Result<()> {
        let mut out = BufWriter::new(out);
        write!(out, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
        write!(out, r#"{{"ph":"M","pid":1,"name":"process_name","args":{{"name":"greenlane"}}}}"#)?;
        for (index, row) in self.rows.iter().enumerate() {
            // Perfetto takes thread 0 for the idle task, and thread 1 for the process's main thread.
            let place = format!(r#""pid":1,"tid":{}"#, index + 2);
            writeln!(out, ",")?;
            write!(
                out,
                r#"{{"ph":"M",{place},"name":"thread_name","args":{{"name":"P{index}"}}}}"#
            )?;
            for Slice { task, name, site, start, end } in &row.slices {
                let (end, ending) = end.unwrap_or((self.end, Ending::Running));
                let (time, length) = (micros(*start), micros(end.saturating_sub(*start)));
                let site = site.to_string();
                let (name, site) = (quoted(name.as_deref().unwrap_or(&site)), quoted(&site));
                writeln!(out, ",")?;
                write!(out, r#"{{"ph":"X",{place},"ts":{time},"dur":{length},"name":{name},"#)?;
                write!(out, r#""args":{{"task":{task},"spawned at":{site},"end":"{ending}"}}}}"#)?;
            }
        }
        writeln!(out, "]}}")?;
        out.flush()
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (slices, dropped) = (self.slices(), self.dropped());
        f.debug_struct("Trace").field("slices", &slices).field("dropped", &dropped).finish()
    }
}

fn micros(time: Nanos) -> impl fmt::Display {
    fmt::from_fn(move |f| write!(f, "{}.{:03}", time / 1000, time % 1000))
}

/// `text` as a JSON string.
fn quoted(text: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        f.write_char('"')?;
        text.chars().try_for_each(|character| match character {
            '"' | '\\' | ..' ' => write!(f, "\\u{:04x}", u32::from(character)),
            _ => f.write_char(character),
        })?;
        f.write_char('"')
    })
}
