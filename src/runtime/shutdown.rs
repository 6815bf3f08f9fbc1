//! What a shutdown left behind.

use std::fmt;
use std::time::Duration;

use crate::task::Task;

/// The message names this many tasks. [`ShutdownError::tasks`] has them all.
const NAMED: usize = 20;

/// Some tasks had not ended when a shutdown's timeout passed.
#[derive(Clone, thiserror::Error)]
pub struct ShutdownError {
    pub(super) timeout: Duration,
    pub(super) left: Vec<Task>,
}

impl ShutdownError {
    /// The tasks that were left, in order of id.
    pub fn tasks(&self) -> &[Task] {
        &self.left
    }
}

impl fmt::Display for ShutdownError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} task(s) did not finish within {:?}:", self.left.len(), self.timeout)?;
        let mut named: Vec<_> = self.left.iter().collect();
        named.sort_by_key(|task| task.name().is_none());
        for task in named.iter().take(NAMED) {
            write!(f, "\n  {task}, spawned at {}", task.spawn_site())?;
        }
        match self.left.len().saturating_sub(NAMED) {
            0 => Ok(()),
            more => write!(f, "\n  and {more} more"),
        }
    }
}

impl fmt::Debug for ShutdownError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
