//! Locks, channels and cancellation for greenlane.
