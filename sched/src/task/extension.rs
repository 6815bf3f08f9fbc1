//! Per-task state that most tasks never need, found by type: a list that only grows.

use std::alloc::{Layout, handle_alloc_error};
use std::any::TypeId;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::heap;

#[derive(Default)]
pub(super) struct Extensions {
    /// Set once, by a `Release` that pairs with the `Acquire` of every reader.
    first: AtomicPtr<Link>,
}

/// The start of a [`Node`] whose value has the type `kind`.
struct Link {
    kind: TypeId,
    free: unsafe fn(NonNull<Link>),
    rest: Extensions,
}

/// One block of the records' allocator, because every scoped child has one.
#[repr(C)]
struct Node<T> {
    link: Link,
    value: T,
}

impl<T: 'static> Node<T> {
    #[inline]
    fn allocate(value: T) -> NonNull<Link> {
        let layout = Layout::new::<Self>();
        let node = heap::allocate(layout).unwrap_or_else(|| handle_alloc_error(layout));
        let link = Link { kind: TypeId::of::<T>(), free: Self::free, rest: Extensions::default() };
        // SAFETY: the block is fresh, and has the node's layout.
        unsafe { node.cast().write(Self { link, value }) };
        node.cast()
    }

    /// # Safety
    /// `link` came from `allocate` for this type, and this is its last use.
    unsafe fn free(link: NonNull<Link>) {
        // SAFETY: the caller's promise.
        unsafe {
            link.cast::<Self>().drop_in_place();
            heap::free(link.cast());
        }
    }
}

impl Extensions {
    #[inline]
    pub(super) fn get<T: 'static>(&self) -> Option<&T> {
        let mut list = self;
        loop {
            let node = NonNull::new(list.first.load(Acquire))?;
            // SAFETY: a published node lives as long as the list.
            let link = unsafe { node.as_ref() };
            if link.kind == TypeId::of::<T>() {
                // SAFETY: as above, and `kind` is the type of its value.
                return Some(&unsafe { node.cast::<Node<T>>().as_ref() }.value);
            }
            list = &link.rest;
        }
    }

    /// Adds `value` unless another thread adds one of its type first, and returns the one that stays.
    #[inline(never)]
    pub(super) fn insert<T: Send + Sync + 'static>(&self, value: T) -> &T {
        let new = Node::allocate(value);
        let mut list = self;
        while let Err(link) =
            list.first.compare_exchange(ptr::null_mut(), new.as_ptr(), AcqRel, Acquire)
        {
            // SAFETY: a published node lives as long as the list.
            let link = unsafe { &*link };
            if link.kind == TypeId::of::<T>() {
                // SAFETY: `new` was never published.
                unsafe { Node::<T>::free(new) };
                break;
            }
            list = &link.rest;
        }
        list.get().expect("the list holds one by now")
    }
}

impl Drop for Extensions {
    #[inline]
    fn drop(&mut self) {
        if let Some(first) = NonNull::new(*self.first.get_mut()) {
            // SAFETY: the list owns its nodes, and `free` is the node's own.
            unsafe { (first.as_ref().free)(first) };
        }
    }
}
