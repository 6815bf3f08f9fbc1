//! Stacks of every kind: overflow, exhaustion, depth, continuations, release and hibernation.

#[path = "../support/mod.rs"]
mod support;

mod depth;
mod exhaustion;
mod hibernation;
mod kinds;
mod overflow;
mod release;
