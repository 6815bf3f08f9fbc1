//! Joins the scheduler, which knows no descriptor, to the poller, which knows no task.

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use greenlane_netpoll::{Outcome, Poller};
use greenlane_sched::{Driver, Polled};

struct EpollDriver(Poller);

/// Makes the driver for one runtime.
pub(crate) fn new() -> io::Result<Arc<dyn Driver>> {
    Ok(Arc::new(EpollDriver(Poller::new()?)))
}

impl Driver for EpollDriver {
    fn poll(&self, block: bool) -> Polled {
        let Outcome { interrupted, alarm } = self.0.poll(block);
        Polled { interrupted, alarm }
    }

    fn interrupt(&self) {
        self.0.interrupt();
    }

    fn set_alarm(&self, after: Duration) {
        self.0.set_alarm(after);
    }

    fn has_sources(&self) -> bool {
        self.0.has_sources()
    }
}

/// Calls `f`, which must not park, with the current task's poller. `None` outside a task.
#[inline]
pub(crate) fn with_poller<R>(f: impl FnOnce(&Poller) -> R) -> Option<R> {
    greenlane_sched::with_driver(|driver| {
        let driver: &dyn Any = &**driver;
        driver.downcast_ref().map(|EpollDriver(poller)| f(poller))
    })
    .flatten()
}
