//! Generated programs, and an interpreter that checks each against its model. The fuzz target for
//! whole programs and the fault tests include this folder by path.
//!
//! Every program ends, whatever the schedule: a task waits only for its own descendants and for
//! locks, which are taken in one order. So a program that hangs has lost a wake-up or leaked a value.

mod channels;
pub(crate) mod decode;
mod interpret;
mod model;
mod streams;
mod turns;
pub(crate) mod world;

pub(crate) use model::*;
