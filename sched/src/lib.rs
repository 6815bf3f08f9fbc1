//! The scheduler of greenlane.
