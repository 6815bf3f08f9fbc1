//! Guarded stacks, segments and continuations for greenlane.
