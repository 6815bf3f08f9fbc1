//! Per-task state that most tasks never need, found by type: a list that only grows.

use std::any::{Any, TypeId};
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

#[derive(Default)]
pub(super) struct Extensions {
    /// Set once, by a `Release` that pairs with the `Acquire` of every reader.
    first: AtomicPtr<Node>,
}

struct Node {
    /// The type of `value`, so that passing over a node takes no virtual call.
    kind: TypeId,
    value: Box<dyn Any + Send + Sync>,
    rest: Extensions,
}

impl Extensions {
    #[inline]
    fn first(&self) -> Option<&Node> {
        // SAFETY: a published node lives as long as the list.
        unsafe { self.first.load(Acquire).as_ref() }
    }

    #[inline]
    pub(super) fn get<T: 'static>(&self) -> Option<&T> {
        let mut nodes = std::iter::successors(self.first(), |node| node.rest.first());
        nodes.find(|node| node.kind == TypeId::of::<T>())?.value.downcast_ref()
    }

    /// Adds `value` unless another thread adds one of its type first, and returns the one that stays.
    #[cold]
    pub(super) fn insert<T: Send + Sync + 'static>(&self, value: T) -> &T {
        let new = Box::into_raw(Box::new(Node {
            kind: TypeId::of::<T>(),
            value: Box::new(value),
            rest: Self::default(),
        }));
        let mut list = self;
        while let Err(node) = list.first.compare_exchange(ptr::null_mut(), new, AcqRel, Acquire) {
            // SAFETY: a published node lives as long as the list.
            let node = unsafe { &*node };
            if node.value.is::<T>() {
                // SAFETY: `new` was never published.
                drop(unsafe { Box::from_raw(new) });
                break;
            }
            list = &node.rest;
        }
        list.get().expect("the list holds one by now")
    }
}

impl Drop for Extensions {
    #[inline]
    fn drop(&mut self) {
        let first = *self.first.get_mut();
        if !first.is_null() {
            // SAFETY: the list owns its nodes, which came from `Box::into_raw`.
            drop(unsafe { Box::from_raw(first) });
        }
    }
}
