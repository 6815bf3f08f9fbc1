//! The life of one of a pool's workers.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread;

use greenlane_sync::raw;

use super::crew::{Crew, Mailbox, Order, Request};
use super::{ProcessError, Refusal};
use crate::cancel::{self, Token};
use crate::chan::{Receiver, Sender};
use crate::scope::Inheritance;
use crate::task::JoinError;

/// Counts as alive until dropped, so also if its task never runs.
pub(super) struct Worker<J, O>(Arc<Crew<J, O>>);

impl<J, O> Worker<J, O> {
    pub(super) fn new(crew: Arc<Crew<J, O>>) -> Self {
        crew.alive.add(1);
        Self(crew)
    }

    /// Makes its handler, says so on `ready`, and serves until it is retired.
    pub(super) fn run<H: FnMut(J) -> O>(self, make: &impl Fn() -> H, ready: Sender<()>) {
        let crew = &*self.0;
        let mut handler = Some(make());
        let (mailbox, orders) = Mailbox::new();
        let idle = Token::new();
        crew.enrol();
        crew.offer(&mailbox);
        ready.send(()).expect("whoever starts a worker waits for it");
        while let Order::Process(Request { job, caller, reply }) = self.next(&orders, &idle) {
            if handler.is_none() {
                handler = catch(make).ok();
            }
            let result = self.process(&mut handler, job, caller);
            // Idle first, so that a caller who has its answer finds this worker free.
            crew.offer(&mailbox);
            // If the caller has left, the result is dropped here, and the hook reports a panic in that.
            let _ = catch(|| reply.send(result));
        }
    }

    fn process(
        &self,
        handler: &mut Option<impl FnMut(J) -> O>,
        job: J,
        caller: Inheritance,
    ) -> Result<O, ProcessError<J>> {
        let Some(handle) = handler else {
            return Err(ProcessError::rejected(job, Refusal::WorkerFailed));
        };
        // The output of a cancelled job may be partial, so it is never passed off as a success.
        let work = || {
            let output = self.0.mark.wear(|| handle(job));
            cancel::check().map(|()| output).map_err(ProcessError::Interrupted)
        };
        catch(|| caller.run(work)).unwrap_or_else(|payload| {
            // The panic may have left the state half changed.
            let _ = catch(|| drop(handler.take()));
            Err(ProcessError::Panicked(JoinError::panicked(payload)))
        })
    }

    /// Waits under `idle`, because a handler may keep a continuation suspended in an earlier job's scope.
    fn next(&self, orders: &Receiver<Order<J, O>>, idle: &Token) -> Order<J, O> {
        raw::inherit(idle.clone(), || orders.recv()).unwrap_or_else(|_| {
            // The runtime is shutting down. An order still comes, from `close` or from a last caller.
            self.0.close();
            cancel::shield(|| orders.recv()).expect("the worker holds its own mailbox")
        })
    }
}

impl<J, O> Drop for Worker<J, O> {
    fn drop(&mut self) {
        self.0.alive.done();
    }
}

fn catch<T>(f: impl FnOnce() -> T) -> thread::Result<T> {
    panic::catch_unwind(AssertUnwindSafe(f))
}
