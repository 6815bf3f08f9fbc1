//! The size-class allocator of greenlane.
