//! Receivers as iterators.

use std::iter::FusedIterator;

use super::{Receiver, opaque_debug};

/// Waits for each message, and ends at the first failure. See [`Receiver::iter`].
pub struct Iter<'a, T>(pub(super) Option<&'a Receiver<T>>);

/// Yields the messages that need no waiting. See [`Receiver::try_iter`].
pub struct TryIter<'a, T>(pub(super) &'a Receiver<T>);

/// As [`Iter`], owning the receiver.
pub struct IntoIter<T> {
    receiver: Receiver<T>,
    ended: bool,
}

impl<T> Iterator for Iter<'_, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        let message = self.0.and_then(|receiver| receiver.recv().ok());
        if message.is_none() {
            // After a cancel the channel may well have more, but a fused iterator has not.
            self.0 = None;
        }
        message
    }
}

impl<T> Iterator for TryIter<'_, T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.0.try_recv().ok()
    }
}

impl<T> Iterator for IntoIter<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        let message = (!self.ended).then(|| self.receiver.recv().ok()).flatten();
        self.ended = message.is_none();
        message
    }
}

impl<T> FusedIterator for Iter<'_, T> {}
impl<T> FusedIterator for IntoIter<T> {}

impl<'a, T> IntoIterator for &'a Receiver<T> {
    type Item = T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

impl<T> IntoIterator for Receiver<T> {
    type Item = T;
    type IntoIter = IntoIter<T>;

    fn into_iter(self) -> IntoIter<T> {
        IntoIter { receiver: self, ended: false }
    }
}

opaque_debug!(Iter<'_, T>, TryIter<'_, T>, IntoIter<T>);
