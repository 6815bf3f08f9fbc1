//! A doubly linked queue threaded through its members, since the allocator cannot allocate.

use std::cell::Cell;

/// A member's place in one [`List`].
pub(crate) struct Link<T: 'static> {
    previous: Cell<Option<&'static T>>,
    next: Cell<Option<&'static T>>,
}

impl<T> Link<T> {
    pub(crate) const fn new() -> Self {
        Link { previous: Cell::new(None), next: Cell::new(None) }
    }
}

/// A type with a link. `WHICH` tells the links apart in a type that has several.
pub(crate) trait Linked<const WHICH: u8 = 0>: Sized + 'static {
    fn link(&self) -> &Link<Self>;
}

/// Members live in the allocator's own memory, and leave the list before that is reused.
pub(crate) struct List<T: 'static, const WHICH: u8 = 0> {
    first: Option<&'static T>,
    last: Option<&'static T>,
}

// SAFETY: every list is under a lock, which also guards the cells of its members.
unsafe impl<T, const WHICH: u8> Send for List<T, WHICH> {}

impl<T: Linked<WHICH>, const WHICH: u8> List<T, WHICH> {
    pub(crate) const fn new() -> Self {
        List { first: None, last: None }
    }

    pub(crate) fn first(&self) -> Option<&'static T> {
        self.first
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &'static T> {
        std::iter::successors(self.first, |member| member.link().next.get())
    }

    /// Appends `member`, which is in no list by this link.
    pub(crate) fn push(&mut self, member: &'static T) {
        member.link().previous.set(self.last);
        member.link().next.set(None);
        match self.last.replace(member) {
            Some(last) => last.link().next.set(Some(member)),
            None => self.first = Some(member),
        }
    }

    /// Removes `member`, which is in this list.
    pub(crate) fn remove(&mut self, member: &T) {
        let (previous, next) = (member.link().previous.get(), member.link().next.get());
        match previous {
            Some(previous) => previous.link().next.set(next),
            None => self.first = next,
        }
        match next {
            Some(next) => next.link().previous.set(previous),
            None => self.last = previous,
        }
    }
}
