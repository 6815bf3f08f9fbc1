//! Channels with any number of senders and receivers, with the API of `crossbeam-channel`.
//!
//! ```
//! use greenlane::chan;
//!
//! let (sender, receiver) = chan::bounded(0);
//! greenlane::spawn(move || {
//!     for number in 1..=3 {
//!         sender.send(number).unwrap();
//!     }
//! });
//! assert_eq!(receiver.iter().sum::<i32>(), 6);
//! ```
//!
//! Waiting senders and receivers are served in order of arrival. A channel *disconnects* when its
//! last sender or last receiver is dropped; messages that were sent can still be received. Either end
//! can also be awaited from any executor: see [`Sender::send_async`] and [`Receiver::recv_async`].
//!
//! A `send` arm of a select computes its message after it is chosen. A receiver that it was matched with
//! waits for that, even in `try_recv` or past a deadline, so compute a slow message beforehand.
//!
//! # Cancellation
//!
//! To a [cancelled](crate::cancel) caller, an operation that would wait fails as if the channel had
//! disconnected. Code written for crossbeam already stops at that point, and so needs no new case.
//! The channel itself is unharmed, and an unsent message is handed back.
//!
//! | Operation | When cancelled | To tell that from a disconnection |
//! |---|---|---|
//! | `recv` | `Err(RecvError)` | [`RecvError::cancelled`], and the error's text |
//! | `send` | `Err(SendError(message))` | [`Sender::send_checked`] |
//! | `recv_timeout`, `send_timeout` | `Disconnected` | [`Receiver::recv_checked`], [`Sender::send_checked`] |
//! | `for message in receiver` | The loop ends | [`cancel::check`](crate::cancel::check) after it |
//! | [`select!`](crate::select), [`Select`] | One arm fails as above: a channel's, if there is one | An arm for [`Token::done`](crate::cancel::Token::done) |

pub(crate) mod alarm;
mod arm;
mod channel;
mod choose;
mod error;
mod future;
mod iter;
mod macros;
mod receiver;
mod reminder;
mod select;
mod sender;
pub(crate) mod signal;
mod state;

use std::sync::Arc;
use std::time::{Duration, Instant};

use greenlane_sched::deadline_after;

pub use crate::{select, select_biased};
use alarm::{Alarm, Schedule};
use channel::Channel;
pub use error::{
    Failure, ReadyTimeoutError, RecvError, RecvTimeoutError, SelectTimeoutError, SendError,
    SendFailure, SendTimeoutError, TryReadyError, TryRecvError, TrySelectError, TrySendError,
};
pub use future::{RecvFuture, SendFuture};
pub use iter::{IntoIter, Iter, TryIter};
pub use receiver::Receiver;
pub use select::{Select, SelectedOperation};
pub use sender::Sender;

/// What `select!` expands to.
#[doc(hidden)]
pub mod __private {
    pub use super::choose::{Case, Order, Patience, choose};
}

/// A channel that holds at most `capacity` messages. With 0 it is a rendezvous: a send waits for a
/// receiver. Memory is taken as messages arrive, so a large capacity costs nothing in itself.
pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    ends(Some(capacity))
}

/// A channel whose senders never wait.
pub fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
    ends(None)
}

fn ends<T>(capacity: Option<usize>) -> (Sender<T>, Receiver<T>) {
    let channel = Arc::new(Channel::new(capacity));
    (Sender { channel: channel.clone() }, Receiver::from_channel(channel))
}

/// A receiver of one message after `duration`: the instant at which it was due. It never disconnects.
pub fn after(duration: Duration) -> Receiver<Instant> {
    Receiver::from_source(Alarm::new(Schedule::once(deadline_after(duration))))
}

/// A receiver of one message at `deadline`. It never disconnects.
pub fn at(deadline: Instant) -> Receiver<Instant> {
    Receiver::from_source(Alarm::new(Schedule::once(Some(deadline))))
}

/// A receiver of a message every `period`: the instant at which it was due.
///
/// Ticks do not drift. One that is received over a period late starts the count afresh, so they do
/// not pile up either.
pub fn tick(period: Duration) -> Receiver<Instant> {
    Receiver::from_source(Alarm::new(Schedule::every(period)))
}

/// A receiver that is never ready, to switch off an arm of a `select!`.
pub const fn never<T>() -> Receiver<T> {
    Receiver { flavor: receiver::Flavor::Never }
}

/// Implements `Debug` as the type's name alone, so that messages need not implement it.
macro_rules! opaque_debug {
    ($($name:ident<$($lifetime:lifetime,)? T>),+) => {$(
        impl<T> std::fmt::Debug for $name<$($lifetime,)? T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )+};
}
use opaque_debug;
