//! One run at a time for each key.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::convert::Infallible;
use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use super::Mark;
use crate::cancel::Cancelled;
use crate::chan::{self, Receiver, Sender};
use crate::sync::Mutex;

/// An empty table with room for more keys than this is freed, so that a burst leaves nothing behind
/// and a steady trickle does not allocate.
const KEPT_KEYS: usize = 64;

/// Lets one caller at a time run for each key. The others [share](Self::run) its result, as with Go's
/// `singleflight`, or [skip](Self::try_run) their run. Nothing is cached: a later caller runs afresh.
///
/// ```
/// use greenlane::pool::SingleFlight;
///
/// static LOOKUPS: SingleFlight<&str, usize> = SingleFlight::new();
///
/// let length = LOOKUPS.run("key", || {
///     assert_eq!(LOOKUPS.try_run("key", || 0), None);
///     "value".len()
/// });
/// assert_eq!(length, Ok(5));
/// ```
pub struct SingleFlight<K = (), V = ()> {
    /// `None` until needed, since a `HashMap` cannot be made in a constant.
    flights: Mutex<Option<HashMap<K, Flight<V>>>>,
}

static_assertions::assert_impl_all!(SingleFlight<String, String>: Send, Sync);

struct Flight<V> {
    mark: Mark,
    /// Made for the first caller that waits. Dropping the sender wakes them all.
    audience: Option<(Sender<Infallible>, Seat<V>)>,
}

#[derive(Clone)]
struct Seat<V> {
    ended: Receiver<Infallible>,
    /// Stays empty if the run panics.
    result: Arc<OnceLock<V>>,
}

/// The right to run for a key. Dropping it frees the key.
struct Turn<'a, K: Eq + Hash, V> {
    owner: &'a SingleFlight<K, V>,
    /// `None` once freed.
    key: Option<K>,
    mark: Mark,
}

impl<K, V> SingleFlight<K, V> {
    /// Has nothing running.
    pub const fn new() -> Self {
        Self { flights: Mutex::new(None) }
    }
}

impl<K: Eq + Hash + Clone, V: Clone> SingleFlight<K, V> {
    /// Calls `f`, or if a run for `key` is under way, waits for that and returns a clone of its result.
    ///
    /// A panic reaches only the caller whose `f` it was, and one of those waiting runs next.
    ///
    /// # Errors
    /// If the caller is cancelled while it waits. The run goes on.
    ///
    /// # Panics
    /// If called from inside the run that it would wait for, or from a scoped child spawned there.
    #[track_caller]
    pub fn run(&self, key: K, f: impl FnOnce() -> V) -> Result<V, Cancelled> {
        loop {
            let seat = match self.take_turn(key.clone(), Flight::seat) {
                Ok(turn) => return Ok(turn.run(f)),
                Err(seat) => seat.expect("a run of a `SingleFlight` cannot wait for itself"),
            };
            let Err(ended) = seat.ended.recv();
            if let Some(result) = seat.result.get() {
                return Ok(result.clone());
            }
            ended.cancelled().map_or(Ok(()), Err)?;
        }
    }

    /// Calls `f`, unless a run for `key` is under way.
    pub fn try_run(&self, key: K, f: impl FnOnce() -> V) -> Option<V> {
        self.take_turn(key, |_| ()).ok().map(|turn| turn.run(f))
    }

    /// Whether a run for `key` is under way.
    pub fn is_running<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.flights.lock().as_ref().is_some_and(|flights| flights.contains_key(key))
    }

    fn take_turn<R>(
        &self,
        key: K,
        if_running: impl FnOnce(&mut Flight<V>) -> R,
    ) -> Result<Turn<'_, K, V>, R> {
        match self.flights.lock().get_or_insert_default().entry(key) {
            Entry::Occupied(flight) => Err(if_running(flight.into_mut())),
            Entry::Vacant(place) => {
                let (key, mark) = (Some(place.key().clone()), Mark::new());
                place.insert(Flight { mark, audience: None });
                Ok(Turn { owner: self, key, mark })
            }
        }
    }
}

impl<V: Clone> Flight<V> {
    /// `None` if the caller is part of the run.
    fn seat(&mut self) -> Option<Seat<V>> {
        let open = || {
            let (sender, ended) = chan::bounded(0);
            (sender, Seat { ended, result: Arc::default() })
        };
        (!self.mark.is_on_caller()).then(|| self.audience.get_or_insert_with(open).1.clone())
    }
}

impl<K: Eq + Hash, V> Turn<'_, K, V> {
    fn run(mut self, f: impl FnOnce() -> V) -> V
    where
        V: Clone,
    {
        let value = self.mark.wear(f);
        if let Some((_sender, seat)) = self.free().and_then(|flight| flight.audience) {
            seat.result.get_or_init(|| value.clone());
        }
        value
    }

    fn free(&mut self) -> Option<Flight<V>> {
        let key = self.key.take()?;
        let mut flights = self.owner.flights.lock();
        let flight = flights.as_mut()?.remove(&key);
        flights.take_if(|flights| flights.is_empty() && flights.capacity() > KEPT_KEYS);
        flight
    }
}

impl<K: Eq + Hash, V> Drop for Turn<'_, K, V> {
    fn drop(&mut self) {
        self.free();
    }
}

impl<K, V> Default for SingleFlight<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, V> fmt::Debug for SingleFlight<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SingleFlight").finish_non_exhaustive()
    }
}
