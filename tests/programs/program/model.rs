//! What a program is, and what it must do.

/// A runtime's settings, and the steps of its first task.
#[derive(Clone, Debug)]
pub(crate) struct Program {
    pub(crate) procs: usize,
    pub(crate) private_lanes: usize,
    pub(crate) shared_lanes: usize,
    pub(crate) stacks: Stacks,
    pub(crate) steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Stacks {
    Fixed,
    Copying,
    Alternating,
}

/// Every span of time is in microseconds.
#[derive(Clone, Debug)]
pub(crate) enum Step {
    Yield,
    Sleep(u8),
    /// Sleeps in the kernel without telling the runtime.
    Stall(u16),
    /// Computes without entering the runtime.
    Spin(u16),
    SetProcs(usize),
    Panic,
    Exchange(Exchange),
    /// Has another task echo this many bytes.
    Echo(Medium, usize),
    /// Takes this many turns with another task.
    Turns(Baton, u8),
    /// Starts this many tasks, which meet their fate at the end of the enclosing steps.
    Spawn(usize, Fate, Vec<Step>),
    Within(Frame, Vec<Step>),
}

/// Messages from some tasks to others. The task that takes the step is the first receiver.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Exchange {
    pub(crate) channels: usize,
    pub(crate) capacity: Option<usize>,
    pub(crate) senders: usize,
    pub(crate) receivers: usize,
    /// From each sender.
    pub(crate) messages: usize,
    /// Chooses how each operation is tried, and who is cancelled.
    pub(crate) seed: u8,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Medium {
    Tcp,
    Unix,
    Pipes,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Baton {
    Condvar,
    Barrier,
    Park,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    Joined,
    Awaited,
    Cancelled,
    Detached,
}

/// Something that steps can run inside.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Frame {
    Blocking,
    /// Below this many frames, each of which checks its locals afterwards.
    Recursion(u8),
    Grown,
    /// Resumed to its end, or else dropped while it is suspended after the steps.
    Continuation {
        abandoned: bool,
    },
    Scope,
    Timeout(u8),
    Catch,
    /// In a destructor that a panic runs. The panic is then caught.
    Unwinding,
    /// In the destructor of a detached task's result.
    Result,
    Lock(Lock),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Lock {
    Permit,
    Read,
    Write,
    Mutex,
}

/// What running some steps must come to.
#[derive(Clone, Copy, Default)]
pub(crate) struct Prediction {
    /// Steps that end, by returning or by a planned panic, in all tasks together.
    pub(crate) steps: usize,
    pub(crate) panics: bool,
}

pub(crate) fn predict(steps: &[Step]) -> Prediction {
    let mut total = Prediction::default();
    for step in steps {
        let inner = match step {
            Step::Panic => Prediction { steps: 0, panics: true },
            Step::Spawn(count, _, body) => {
                Prediction { steps: count * predict(body).steps, panics: false }
            }
            Step::Within(Frame::Catch | Frame::Unwinding | Frame::Result, body) => {
                Prediction { panics: false, ..predict(body) }
            }
            Step::Within(_, body) => predict(body),
            _ => Prediction::default(),
        };
        total = Prediction { steps: total.steps + inner.steps + 1, panics: inner.panics };
        if total.panics {
            break;
        }
    }
    total
}
