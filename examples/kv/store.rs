//! The keys and their values. One lock guards it all, which makes every command atomic.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use greenlane::cancel::Token;

use crate::protocol::{Bytes, number};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("WRONGTYPE the key holds another kind of value")]
    WrongType,
    #[error("ERR the value is not an integer, or the result would be out of range")]
    NotInteger,
}

enum Value {
    Text(Bytes),
    /// Never empty.
    List(VecDeque<Bytes>),
}

/// An element, after the key of the list that it came from.
pub(crate) type Popped = [Bytes; 2];

/// A client that waits for an element.
pub(crate) struct Waiter {
    /// Cancelled once there is one.
    pub(crate) served: Token,
    element: OnceLock<Popped>,
    ticket: u64,
}

#[derive(Default)]
pub(crate) struct Store {
    values: HashMap<Bytes, Value>,
    /// For each key, its waiters in order of ticket.
    waiters: HashMap<Bytes, BTreeMap<u64, Arc<Waiter>>>,
    tickets: u64,
}

impl Store {
    pub(crate) fn get(&self, key: &[u8]) -> Result<Option<Bytes>, Error> {
        match self.values.get(key) {
            None => Ok(None),
            Some(Value::Text(text)) => Ok(Some(text.clone())),
            Some(Value::List(_)) => Err(Error::WrongType),
        }
    }

    pub(crate) fn set(&mut self, key: &Bytes, text: Bytes) {
        self.values.insert(key.clone(), Value::Text(text));
    }

    /// Returns how many of the keys there were.
    pub(crate) fn delete(&mut self, keys: &[Bytes]) -> usize {
        keys.iter().filter_map(|key| self.values.remove(key)).count()
    }

    pub(crate) fn increment(&mut self, key: &Bytes) -> Result<i64, Error> {
        let old = self.get(key)?.map_or(Some(0_i64), |text| number(&text));
        let new = old.and_then(|old| old.checked_add(1)).ok_or(Error::NotInteger)?;
        self.set(key, itoa::Buffer::new().format(new).as_bytes().into());
        Ok(new)
    }

    /// Puts each element in front, and returns the list's length before its waiters are served.
    pub(crate) fn push(&mut self, key: &Bytes, elements: &[Bytes]) -> Result<usize, Error> {
        let value = self.values.entry(key.clone()).or_insert(Value::List(VecDeque::new()));
        let Value::List(list) = value else { return Err(Error::WrongType) };
        elements.iter().for_each(|element| list.push_front(element.clone()));
        let length = list.len();

        let waiters = self.waiters.get(key).into_iter().flat_map(BTreeMap::values);
        for waiter in waiters.filter(|waiter| waiter.element.get().is_none()) {
            let Some(element) = list.pop_front() else { break };
            waiter.element.get_or_init(|| [key.clone(), element]);
            waiter.served.cancel();
        }
        if list.is_empty() {
            self.values.remove(key);
        }
        Ok(length)
    }

    /// Takes the front element of the first of `keys` that has one.
    pub(crate) fn pop(&mut self, keys: &[Bytes]) -> Result<Option<Popped>, Error> {
        for key in keys {
            let Some(value) = self.values.get_mut(key) else { continue };
            let Value::List(list) = value else { return Err(Error::WrongType) };
            let element = list.pop_front();
            if list.is_empty() {
                self.values.remove(key);
            }
            return Ok(element.map(|element| [key.clone(), element]));
        }
        Ok(None)
    }

    /// Joins the queue for each of `keys`, until [`stop_waiting`](Self::stop_waiting).
    pub(crate) fn start_waiting(&mut self, keys: &[Bytes]) -> Arc<Waiter> {
        self.tickets += 1;
        let ticket = self.tickets;
        let waiter = Arc::new(Waiter { served: Token::new(), element: OnceLock::new(), ticket });
        for key in keys {
            self.waiters.entry(key.clone()).or_default().insert(ticket, waiter.clone());
        }
        waiter
    }

    /// Leaves the queues, with the element if one came.
    pub(crate) fn stop_waiting(&mut self, keys: &[Bytes], waiter: &Waiter) -> Option<Popped> {
        for key in keys {
            let Some(queue) = self.waiters.get_mut(key) else { continue };
            queue.remove(&waiter.ticket);
            if queue.is_empty() {
                self.waiters.remove(key);
            }
        }
        waiter.element.get().cloned()
    }
}
