//! The errors of channels and select. Those that crossbeam has keep its shapes, so that patterns
//! written for it still compile and are still exhaustive.

use std::{fmt, ptr};

use thiserror::Error;

use crate::cancel::Cancelled;
use crate::wait::GaveUp;

/// Why an operation failed, with every cause told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum Failure {
    /// The other side of the channel is gone.
    #[error("the channel is disconnected")]
    Disconnected,
    /// The operation's own deadline passed.
    #[error("timed out waiting on a channel")]
    Timeout,
    /// The caller was cancelled.
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

impl From<GaveUp> for Failure {
    fn from(why: GaveUp) -> Self {
        match why {
            GaveUp::Timeout => Self::Timeout,
            GaveUp::Cancelled(cause) => Self::Cancelled(cause),
        }
    }
}

/// The error of [`Sender::send_checked`](super::Sender::send_checked).
#[derive(Clone, Copy, PartialEq, Eq, Error)]
#[error("{cause}")]
pub struct SendFailure<T> {
    /// The message, which was not sent.
    pub message: T,
    /// Why not.
    pub cause: Failure,
}

impl<T> fmt::Debug for SendFailure<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendFailure").field("cause", &self.cause).finish_non_exhaustive()
    }
}

/// A receive failed: the channel is empty and disconnected, or the caller was cancelled.
///
/// The pattern `RecvError` matches both, and the two compare equal. [`cancelled`](Self::cancelled)
/// and the error's text tell them apart. The pattern is a constant, whose name the compiler warns of
/// unless it is written with a path, as in `Err(chan::RecvError)`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RecvError {
    /// The cause is *where* this points. A field with more than one value would stop the constant
    /// below from being an exhaustive pattern.
    cause: &'static [u8; 0],
}

/// The error of a disconnected channel; as a pattern, any [`RecvError`](struct@RecvError).
#[expect(non_upper_case_globals, reason = "stands in for crossbeam's unit struct")]
pub const RecvError: RecvError = RecvError { cause: &[] };

/// Gives each cause an address strictly inside it, which no other object can have.
static CAUSE_ADDRESSES: [u8; 3] = [0; 3];

fn address_of(cause: Cancelled) -> &'static [u8; 0] {
    let offset = match cause {
        Cancelled::Requested => 1,
        Cancelled::DeadlineExceeded => 2,
    };
    CAUSE_ADDRESSES[offset..].first_chunk().expect("every slice starts with an empty array")
}

impl RecvError {
    /// Why the caller was cancelled, or `None` if the channel is disconnected.
    pub fn cancelled(&self) -> Option<Cancelled> {
        [Cancelled::Requested, Cancelled::DeadlineExceeded]
            .into_iter()
            .find(|&cause| ptr::eq(self.cause, address_of(cause)))
    }

    /// For an operation that had no deadline of its own.
    pub(super) fn from_failure(failure: Failure) -> Self {
        match failure {
            Failure::Cancelled(cause) => Self { cause: address_of(cause) },
            Failure::Disconnected | Failure::Timeout => RecvError,
        }
    }
}

impl fmt::Debug for RecvError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cancelled() {
            Some(cause) => write!(f, "RecvError(Cancelled({cause:?}))"),
            None => f.write_str("RecvError"),
        }
    }
}

impl fmt::Display for RecvError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cancelled() {
            Some(cause) => write!(f, "receiving was {cause}"),
            None => TryRecvError::Disconnected.fmt(f),
        }
    }
}

impl std::error::Error for RecvError {}

/// A send failed, because the channel is disconnected or the caller was cancelled. Holds the message.
#[derive(Clone, Copy, PartialEq, Eq, Error)]
#[error("sending on a disconnected channel, or cancelled while waiting to")]
pub struct SendError<T>(pub T);

impl<T> SendError<T> {
    /// The message, which was not sent.
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SendError(..)")
    }
}

/// The error of [`Sender::try_send`](super::Sender::try_send). Holds the message.
#[derive(Clone, Copy, PartialEq, Eq, Error)]
pub enum TrySendError<T> {
    /// There is no room, and no receiver is waiting.
    #[error("sending on a full channel")]
    Full(T),
    /// Every receiver is gone.
    #[error("sending on a disconnected channel")]
    Disconnected(T),
}

/// The error of a send with a time limit. Holds the message.
#[derive(Clone, Copy, PartialEq, Eq, Error)]
pub enum SendTimeoutError<T> {
    /// No room came in time.
    #[error("timed out waiting to send")]
    Timeout(T),
    /// Every receiver is gone, or the caller was cancelled.
    #[error("sending on a disconnected channel, or cancelled while waiting to")]
    Disconnected(T),
}

/// The error of [`Receiver::try_recv`](super::Receiver::try_recv).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum TryRecvError {
    /// There is no message, and no sender is waiting.
    #[error("receiving on an empty channel")]
    Empty,
    /// There is no message, and every sender is gone.
    #[error("receiving on an empty and disconnected channel")]
    Disconnected,
}

/// The error of a receive with a time limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum RecvTimeoutError {
    /// No message came in time.
    #[error("timed out waiting to receive")]
    Timeout,
    /// There is no message, and every sender is gone or the caller was cancelled.
    #[error("receiving on an empty and disconnected channel, or cancelled while waiting to")]
    Disconnected,
}

/// Gives an error with the variants `$other` and `Disconnected` its predicates and conversion, and
/// with `<T>` the means to get the message back.
macro_rules! two_causes {
    ($name:ident: $other:ident, $is_other:ident) => {
        two_causes!(@predicates $name: $other, $is_other);

        impl From<RecvError> for $name {
            fn from(_: RecvError) -> Self {
                Self::Disconnected
            }
        }
    };
    ($name:ident<T>: $other:ident, $is_other:ident) => {
        two_causes!(@predicates $name<T>: $other, $is_other);

        impl<T> $name<T> {
            /// The message, which was not sent.
            pub fn into_inner(self) -> T {
                let (Self::$other(message) | Self::Disconnected(message)) = self;
                message
            }
        }

        impl<T> From<SendError<T>> for $name<T> {
            fn from(error: SendError<T>) -> Self {
                Self::Disconnected(error.0)
            }
        }

        impl<T> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}(..)", if self.$is_other() { stringify!($other) } else { "Disconnected" })
            }
        }
    };
    (@predicates $name:ident $(<$message:ident>)?: $other:ident, $is_other:ident) => {
        impl $(<$message>)? $name $(<$message>)? {
            #[doc = concat!("Whether this is [`", stringify!($other), "`](Self::", stringify!($other), ").")]
            pub fn $is_other(&self) -> bool {
                !self.is_disconnected()
            }

            /// Whether this is [`Disconnected`](Self::Disconnected).
            pub fn is_disconnected(&self) -> bool {
                matches!(self, Self::Disconnected { .. })
            }
        }
    };
}

two_causes!(TrySendError<T>: Full, is_full);
two_causes!(SendTimeoutError<T>: Timeout, is_timeout);
two_causes!(TryRecvError: Empty, is_empty);
two_causes!(RecvTimeoutError: Timeout, is_timeout);

/// The error of [`Select::try_select`](super::Select::try_select).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
#[error("every operation of the select would wait")]
pub struct TrySelectError;

/// The error of a select with a time limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
#[error("timed out waiting to select")]
pub struct SelectTimeoutError;

/// The error of [`Select::try_ready`](super::Select::try_ready).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
#[error("no operation of the select is ready")]
pub struct TryReadyError;

/// The error of a wait for readiness with a time limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
#[error("timed out waiting for an operation to be ready")]
pub struct ReadyTimeoutError;
