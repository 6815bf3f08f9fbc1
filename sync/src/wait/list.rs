//! A first-in, first-out list of waiters, kept in one vector.
//!
//! A node is *queued* until a waker reaches it. After that it is *detached*: out of the queue, but
//! still there for its owner to read and remove. A waker with nothing to tell a task may instead
//! *release* the node, which removes it on the task's behalf.

use std::iter;
use std::mem::{self, ManuallyDrop};
use std::ops::{Index, IndexMut};

use greenlane_sched::{Wait, Waiter};

use super::{Sleeper, Wakes};

/// The end of the queue.
const END: u32 = u32::MAX;
/// In `previous`: the node is not queued.
const DETACHED: u32 = u32::MAX - 1;
/// An empty list keeps this many nodes (6 KiB without payloads), so that everyday contention does
/// not allocate; a larger one gives its memory back.
const KEPT_NODES: usize = 256;

/// Names a node until it is removed or released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key(u32);

struct Node<P> {
    previous: u32,
    /// In the queue, or among the free nodes.
    next: u32,
    sleeper: Sleeper,
    payload: P,
}

static_assertions::assert_eq_size!(Node<()>, [u8; 24]);

/// Waiters in order of arrival, each with a payload `P`. Always used under a lock.
pub(crate) struct WaitList<P> {
    head: u32,
    tail: u32,
    free: u32,
    len: u32,
    /// Not a `Slab`: nodes are rewritten in place, where a slab would move them in and out.
    nodes: Vec<Node<P>>,
}

impl<P: Default> WaitList<P> {
    pub(crate) const fn new() -> Self {
        Self { head: END, tail: END, free: END, len: 0, nodes: Vec::new() }
    }

    /// Whether any node is queued. Its owner may have given up and be on its way to remove it.
    #[inline]
    pub(crate) fn has_queue(&self) -> bool {
        self.head != END
    }

    /// Whether any node is queued that is not `waiter`'s own.
    pub(crate) fn has_queue_besides(&self, waiter: Option<Waiter>) -> bool {
        let node = |index| self.nodes.get(index as usize);
        iter::successors(node(self.head), |current| node(current.next))
            .any(|node| !matches!(node.sleeper, Sleeper::Task(owner, _) if Some(owner) == waiter))
    }

    pub(crate) fn is_queued(&self, key: Key) -> bool {
        self.nodes[key.0 as usize].previous != DETACHED
    }

    /// Whether the node wakes a task or a thread, as opposed to a future.
    #[inline]
    pub(crate) fn is_task(&self, key: Key) -> bool {
        matches!(self.nodes[key.0 as usize].sleeper, Sleeper::Task(..))
    }

    /// The number of nodes, queued or detached.
    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub(crate) fn front(&self) -> Option<Key> {
        self.has_queue().then_some(Key(self.head))
    }

    #[inline(always)]
    pub(crate) fn push_back(&mut self, sleeper: Sleeper, payload: P) -> Key {
        let previous = self.tail;
        let key = self.fill_free(previous, sleeper, payload);
        *self.link_after(previous) = key.0;
        self.tail = key.0;
        key
    }

    /// Opens a wait for the current task, and queues it at the back.
    #[inline(always)]
    pub(crate) fn join(&mut self, payload: P) -> (Wait, Key) {
        let wait = Wait::open();
        let key = self.push_back(Sleeper::task(&wait), payload);
        (wait, key)
    }

    pub(crate) fn push_front(&mut self, sleeper: Sleeper, payload: P) -> Key {
        let key = self.fill_free(END, sleeper, payload);
        let next = mem::replace(&mut self.head, key.0);
        self.node(key.0).next = next;
        *self.link_before(next) = key.0;
        key
    }

    /// Adds a node that only [`wake`](Self::wake) reaches.
    #[inline(always)]
    pub(crate) fn push_detached(&mut self, sleeper: Sleeper, payload: P) -> Key {
        self.fill_free(DETACHED, sleeper, payload)
    }

    /// Takes a free node. It has nothing after it, and nothing leads to it yet.
    #[inline(always)]
    fn fill_free(&mut self, previous: u32, sleeper: Sleeper, payload: P) -> Key {
        // Growing fails only fatally. With nothing to drop on that path, both stay in registers.
        let (sleeper, payload) = (ManuallyDrop::new(sleeper), ManuallyDrop::new(payload));
        if self.free == END {
            self.grow();
        }
        let key = Key(self.free);
        let (sleeper, payload) =
            (ManuallyDrop::into_inner(sleeper), ManuallyDrop::into_inner(payload));
        let node = Node { previous, next: END, sleeper, payload };
        // A free node holds defaults, which own nothing.
        self.free = ManuallyDrop::new(mem::replace(self.node(key.0), node)).next;
        self.len += 1;
        key
    }

    /// Changes whom a node wakes, and returns the former sleeper, to be dropped after unlocking.
    pub(crate) fn replace_sleeper(&mut self, key: Key, sleeper: Sleeper) -> Sleeper {
        mem::replace(&mut self.node(key.0).sleeper, sleeper)
    }

    /// Removes the caller's own node. A future takes its waker out first.
    #[inline(always)]
    pub(crate) fn remove(&mut self, key: Key) -> P {
        self.detach(key);
        self.free(key)
    }

    #[inline(always)]
    fn free(&mut self, detached: Key) -> P {
        let free = mem::replace(&mut self.free, detached.0);
        let node = self.node(detached.0);
        debug_assert!(!matches!(node.sleeper, Sleeper::Future(_)), "a waker would leak");
        node.next = free;
        let payload = ManuallyDrop::new(mem::take(&mut node.payload));
        self.len -= 1;
        if self.len == 0 && self.nodes.len() > KEPT_NODES {
            self.shrink();
        }
        ManuallyDrop::into_inner(payload)
    }

    /// Detaches a node and wakes its owner. False if that was no longer waiting.
    #[inline(always)]
    pub(crate) fn wake(&mut self, key: Key, wakes: &mut Wakes) -> bool {
        self.detach(key);
        // SAFETY: the node is in this list, and `&mut self` comes from the list's lock.
        unsafe { self.node(key.0).sleeper.wake(None, wakes) }
    }

    /// Wakes the task at `key` with `token` instead of the one that it enlisted with, and removes its
    /// node. `None` if it was no longer waiting; the node is then only detached.
    #[inline(always)]
    pub(crate) fn release(&mut self, key: Key, token: u32, wakes: &mut Wakes) -> Option<P> {
        self.detach(key);
        // SAFETY: as in `wake`.
        unsafe { self.node(key.0).sleeper.wake(Some(token), wakes) }.then(|| self.free(key))
    }

    /// Wakes the first owner that is still waiting.
    #[inline(always)]
    pub(crate) fn wake_first(&mut self, wakes: &mut Wakes) -> Option<Key> {
        loop {
            let key = self.front()?;
            if self.wake(key, wakes) {
                return Some(key);
            }
        }
    }

    pub(crate) fn wake_all(&mut self, wakes: &mut Wakes) {
        while self.wake_first(wakes).is_some() {}
    }

    /// Wakes the first task that is still waiting, and removes its node. False if there was none.
    pub(crate) fn release_first(&mut self, wakes: &mut Wakes) -> bool {
        self.wake_first(wakes).map(|key| self.free(key)).is_some()
    }

    /// Returns how many tasks were still waiting.
    pub(crate) fn release_all(&mut self, wakes: &mut Wakes) -> usize {
        iter::repeat_with(|| self.release_first(wakes)).take_while(|&found| found).count()
    }

    #[inline]
    fn node(&mut self, index: u32) -> &mut Node<P> {
        &mut self.nodes[index as usize]
    }

    /// Adds one free node.
    #[cold]
    fn grow(&mut self) {
        assert!(self.len < DETACHED, "more than four billion waiters on one primitive");
        if self.nodes.is_empty() {
            // Most lists never hold a second waiter, and there may be a million of them.
            self.nodes.reserve_exact(1);
        }
        self.nodes.push(Node {
            previous: DETACHED,
            next: END,
            sleeper: Sleeper::Nobody,
            payload: P::default(),
        });
        self.free = self.len;
    }

    #[cold]
    fn shrink(&mut self) {
        *self = Self::new();
    }

    #[inline]
    fn detach(&mut self, key: Key) {
        let node = self.node(key.0);
        let (previous, next) = (mem::replace(&mut node.previous, DETACHED), node.next);
        if previous != DETACHED {
            *self.link_after(previous) = next;
            *self.link_before(next) = previous;
        }
    }

    #[inline]
    fn link_after(&mut self, index: u32) -> &mut u32 {
        if index == END { &mut self.head } else { &mut self.node(index).next }
    }

    #[inline]
    fn link_before(&mut self, index: u32) -> &mut u32 {
        if index == END { &mut self.tail } else { &mut self.node(index).previous }
    }
}

impl<P: Default> Default for WaitList<P> {
    fn default() -> Self {
        Self::new()
    }
}

impl<P> Index<Key> for WaitList<P> {
    type Output = P;

    #[inline]
    fn index(&self, key: Key) -> &P {
        &self.nodes[key.0 as usize].payload
    }
}

impl<P> IndexMut<Key> for WaitList<P> {
    #[inline]
    fn index_mut(&mut self, key: Key) -> &mut P {
        &mut self.nodes[key.0 as usize].payload
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::task::Waker;

    use super::*;

    #[test]
    fn wakes_in_order_around_removed_nodes() {
        let mut list = WaitList::new();
        let sleeper = || Sleeper::future(Waker::noop());
        let keys: Vec<_> = (1..=5).map(|number| list.push_back(sleeper(), number)).collect();
        list.push_front(sleeper(), 0);
        list.push_detached(sleeper(), 9);
        for key in [keys[1], keys[4]] {
            list.replace_sleeper(key, Sleeper::Nobody);
            list.remove(key);
        }
        list.push_back(sleeper(), 6);
        let woken: Vec<_> =
            iter::from_fn(|| list.wake_first(&mut Wakes::default()).map(|key| list[key])).collect();
        assert_eq!(woken, [0, 1, 3, 4, 6]);
    }

    #[test]
    fn a_large_list_gives_its_memory_back_when_it_drains() {
        let mut list = WaitList::new();
        let keys: Vec<_> =
            (0..10 * KEPT_NODES).map(|_| list.push_back(Sleeper::Nobody, ())).collect();
        keys.into_iter().for_each(|key| list.remove(key));
        assert_eq!(list.nodes.capacity(), 0);
    }
}
