//! Dumps on request from outside the process.

use std::{io, thread};

use super::Dump;
use crate::cancel::Token;
use crate::signal::{Signal, Signals};
use crate::{Handle, blocking};

/// Keeps [`Handle::dump_on_signal`] in force until it is dropped.
#[derive(Debug)]
#[must_use = "dropping it stops the dumps"]
pub struct SignalDumps(Token);

impl Handle {
    /// Passes a [`dump`](Self::dump) to `report` whenever the process receives `signal`.
    ///
    /// Both run on a thread of their own, so they work when the runtime is stuck. As with [`Signals`],
    /// the signal no longer has its default effect.
    ///
    /// ```
    /// use greenlane::signal::Signal;
    ///
    /// let runtime = greenlane::Runtime::new()?;
    /// let _dumps = runtime.dump_on_signal(Signal::QUIT, |dump| eprintln!("{dump}"))?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the signal cannot be handled, or the process is out of descriptors or threads.
    pub fn dump_on_signal(
        &self,
        signal: impl Into<Signal>,
        mut report: impl FnMut(Dump) + Send + 'static,
    ) -> io::Result<SignalDumps> {
        let (runtime, signal, stop) = (self.clone(), signal.into(), Token::new());
        let (mut signals, stopped) = (blocking(|| Signals::new([signal]))?, stop.clone());
        thread::Builder::new().name("greenlane-dump".into()).spawn(move || {
            while stopped.run(|| signals.recv()).is_ok() {
                report(runtime.dump());
            }
        })?;
        Ok(SignalDumps(stop))
    }
}

impl Drop for SignalDumps {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
