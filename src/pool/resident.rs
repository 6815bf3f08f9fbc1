//! Workers that stay, each with state of its own.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::crew::{Crew, Order, Request};
use super::reply::Reply;
use super::worker::Worker;
use super::{Patience, ProcessError, Refusal};
use crate::cancel;
use crate::chan::{self, Sender};
use crate::runtime::Handle;
use crate::scope::Inheritance;
use crate::sync::Mutex;
use crate::task::{self, JoinHandle};

/// Resident workers that turn jobs of type `J` into outputs of type `O`, as Go's Tunny.
///
/// Each worker is a task that makes its own handler, which therefore need not be `Send`. After a job
/// panics, that handler is dropped and another is made. A job runs under its caller's
/// [cancellation](crate::cancel) and [`ScopedValue`](crate::ScopedValue)s.
///
/// Dropping the pool [closes](Self::close) it, and so does shutting down its runtime.
///
/// ```
/// use greenlane::pool::Pool;
///
/// let pool = Pool::new(4, || {
///     let mut scratch = String::new();
///     move |word: &str| {
///         scratch.clear();
///         scratch.extend(word.chars().rev());
///         scratch == word
///     }
/// })?;
/// assert!(pool.process("level")?);
/// pool.drain();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Pool<J, O> {
    crew: Arc<Crew<J, O>>,
    /// Locked for the whole of a resize, so that workers on their way are not started twice.
    start: Mutex<Box<Start<J, O>>>,
}

/// Spawns a worker, which sends once it is ready.
type Start<J, O> = dyn Fn(Worker<J, O>, Sender<()>) -> io::Result<JoinHandle<()>> + Send;

static_assertions::assert_impl_all!(Pool<std::cell::Cell<u8>, std::cell::Cell<u8>>: Send, Sync);

impl<J: Send + 'static, O: Send + 'static> Pool<J, O> {
    /// Starts `size` workers on the current runtime, and waits until each has called `make_handler`.
    ///
    /// # Errors
    /// If `size` is zero, a task cannot start, or `make_handler` panics.
    #[track_caller]
    pub fn new<H: FnMut(J) -> O>(
        size: usize,
        make_handler: impl Fn() -> H + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (runtime, make_handler) = (Handle::current(), Arc::new(make_handler));
        let start = move |worker: Worker<J, O>, ready| {
            let make_handler = make_handler.clone();
            let body = move || worker.run(&*make_handler, ready);
            task::Builder::new().name("pool worker").spawn_on(&runtime, body)
        };
        let pool = Self { crew: Arc::new(Crew::new()), start: Mutex::new(Box::new(start)) };
        pool.resize(size)?;
        Ok(pool)
    }
}

impl<J, O> Pool<J, O> {
    /// Waits for a worker, and then for its output.
    ///
    /// # Errors
    /// Hands the job back if the pool is closed, the caller is cancelled, or no worker is free and the
    /// caller is itself one of this pool's jobs. Fails too if the job panics or is interrupted.
    pub fn process(&self, job: J) -> Result<O, ProcessError<J>> {
        self.submit(job, Patience::Endless)
    }

    /// As [`process`](Self::process), if a worker is free now.
    pub fn try_process(&self, job: J) -> Result<O, ProcessError<J>> {
        self.submit(job, Patience::None)
    }

    /// As [`process`](Self::process), for at most `timeout` in all. A job that has begun by then is
    /// cancelled, and this returns without waiting for it.
    pub fn process_timeout(&self, job: J, timeout: Duration) -> Result<O, ProcessError<J>> {
        self.submit(job, Patience::lasting(timeout))
    }

    fn submit(&self, job: J, patience: Patience) -> Result<O, ProcessError<J>> {
        let mailbox =
            match cancel::check().map_err(Refusal::from).and_then(|()| self.crew.hire(patience)) {
                Ok(mailbox) => mailbox,
                Err(cause) => return Err(ProcessError::rejected(job, cause)),
            };
        let exchange = || {
            let caller = Inheritance::current();
            Reply::wait_for(|reply| mailbox.send(Order::Process(Request { job, caller, reply })))
                .unwrap_or_else(|cause| Err(ProcessError::Interrupted(cause)))
        };
        match patience {
            Patience::Until(deadline) => cancel::with_deadline(deadline, exchange),
            Patience::None | Patience::Endless => exchange(),
        }
    }

    /// Changes the number of workers. It waits until new ones are ready; those too many leave as they
    /// finish their jobs.
    ///
    /// # Errors
    /// As [`new`](Self::new), or if the pool is closed. The workers that it has stay.
    pub fn resize(&self, size: usize) -> io::Result<()> {
        if size == 0 {
            let problem = "the size of a `Pool` must be at least 1";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        let start = self.start.lock();
        let missing = self.crew.set_size(size).ok_or_else(|| io::Error::other(Refusal::Closed))?;
        let mut starting = Vec::new();
        let mut outcome = (0..missing).try_for_each(|_| {
            let (ready, readiness) = chan::bounded(1);
            starting.push((start(Worker::new(self.crew.clone()), ready)?, readiness));
            Ok(())
        });
        for (worker, readiness) in starting {
            if cancel::shield(|| readiness.recv()).is_err() {
                outcome = outcome.and(worker.join().map_err(io::Error::other));
            }
        }
        self.crew.settle_for_present();
        outcome
    }

    /// How many workers it keeps; zero once closed.
    pub fn size(&self) -> usize {
        self.crew.size()
    }

    /// How many callers are waiting for a worker.
    pub fn queue_len(&self) -> usize {
        self.crew.queue.count()
    }

    /// Refuses new jobs, and hands back those that are waiting for a worker. Jobs that have begun go
    /// on, and this does not wait for them.
    pub fn close(&self) {
        self.crew.close();
    }

    /// Whether it refuses new jobs.
    pub fn is_closed(&self) -> bool {
        !self.crew.is_admitting()
    }

    /// Refuses new jobs, and waits until the waiting and the running ones are done and every handler
    /// has been dropped. Cancelling the caller does not end the wait.
    ///
    /// # Panics
    /// If the caller is one of the jobs.
    #[track_caller]
    pub fn drain(&self) {
        assert!(!self.crew.mark.is_on_caller(), "a job cannot drain its own `Pool`");
        self.crew.stop_admitting();
        self.crew.queue.wait();
        self.close();
        // A resize that is under way has yet to count its workers.
        drop(self.start.lock());
        self.crew.alive.wait();
    }
}

impl<J, O> Drop for Pool<J, O> {
    fn drop(&mut self) {
        self.close();
    }
}

impl<J, O> fmt::Debug for Pool<J, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, queue_len) = (self.size(), self.queue_len());
        f.debug_struct("Pool").field("size", &size).field("queue_len", &queue_len).finish()
    }
}
