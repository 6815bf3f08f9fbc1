//! What a memory checker has to be told. `.ci/asan` and `.ci/valgrind` build this in, with
//! `--cfg greenlane_checker` and `--cfg greenlane_checker="asan"` or `"valgrind"`.
//!
//! A checker takes the stack pointer to say which memory is live, and so is misled by frames that
//! never return or that are copied. Each tool's switches therefore leave every byte of a suspended
//! stack open, and reusing, copying, freezing or reading one needs no hook of its own.

pub mod heap;
#[cfg_attr(greenlane_checker = "asan", path = "asan.rs")]
#[cfg_attr(greenlane_checker = "valgrind", path = "valgrind.rs")]
pub(crate) mod tool;

use std::ops::Range;
use std::sync::OnceLock;

/// The addresses of a stack, without its guard.
pub type Bounds = Range<usize>;

/// Finds the stack whose frames or guard hold an address. It neither locks nor allocates.
pub type Find = fn(usize) -> Option<Bounds>;

static FIND: OnceLock<Find> = OnceLock::new();

fn stack_of(address: usize) -> Option<Bounds> {
    FIND.get()?(address)
}

/// Makes some stacks known to the checker, for as long as it lives.
#[derive(Debug)]
pub struct Announcement {
    _stacks: Vec<tool::Registration>,
}

impl Announcement {
    /// Announces the stacks that fill `span`. Every call passes the same `find`.
    pub fn new(span: Range<usize>, find: Find) -> Self {
        FIND.get_or_init(|| find);
        let within = |address| span.contains(&address).then(|| find(address)).flatten();
        let stacks = std::iter::successors(within(span.start), |stack| within(stack.end));
        Self { _stacks: stacks.map(tool::Registration::new).collect() }
    }
}
