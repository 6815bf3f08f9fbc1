//! The limit on live tasks.

use std::io;

use greenlane_sched::{Admission, invalid};
use greenlane_sync::cancel;
use greenlane_sync::sync::Semaphore;

pub(super) struct Room {
    limit: usize,
    places: Semaphore,
}

impl Room {
    pub(super) fn for_tasks(limit: usize) -> io::Result<Box<dyn Admission>> {
        if limit == 0 {
            return Err(invalid("max_tasks", "a runtime needs room for at least one"));
        }
        Ok(Box::new(Self { limit, places: Semaphore::new(limit) }))
    }
}

impl Admission for Room {
    fn admit(&self, wait: bool) -> io::Result<()> {
        let place = match self.places.try_acquire() {
            Some(place) => place,
            // `spawn` has no way to report a cancellation.
            None if wait => cancel::shield(|| self.places.acquire())?,
            None => {
                let problem = format!("the runtime is at its `max_tasks` of {}", self.limit);
                return Err(io::Error::new(io::ErrorKind::QuotaExceeded, problem));
            }
        };
        place.forget();
        Ok(())
    }

    fn release(&self) {
        self.places.add_permits(1);
    }
}
