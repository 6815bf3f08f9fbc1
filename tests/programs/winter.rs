//! Programs whose stacks hibernate part of the way through.
//!
//! Only a crowd hibernates, and only after a long park. So many programs share one runtime with a
//! crowd, and each stops at a point of its own. The tasks that wait for those that have stopped are
//! then frozen in the midst of joins, scopes, locks, selects and reads.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use greenlane::sync::WaitGroup;
use greenlane::task;
use greenlane_stack::hibernation::{available, frozen};

use crate::program::Program;
use crate::program::world::Winter;
use crate::support::crowd::{CROWD, Crowd};
use crate::support::wait_until;

pub(crate) const PROGRAMS: usize = 32;

/// How many of the crowd will hibernate. A checker's frames make theirs too long to be worth it.
const SURELY_FROZEN: usize = if cfg!(greenlane_checker) { 0 } else { CROWD };

/// Returns how many of the programs' stacks were seen to hibernate: none if the kernel does not allow it.
pub(crate) fn pass(seed: u64) -> usize {
    // Valgrind runs one thread at a time, so a fault on a frozen page would never be served.
    if cfg!(greenlane_checker = "valgrind") || available().is_err() {
        return 0;
    }
    let mut random = fastrand::Rng::with_seed(seed);
    let programs = [(); PROGRAMS].map(|()| Program::random(&mut random));
    let (spring, mut hibernated) = (Arc::new(WaitGroup::new()), 0);
    spring.add(1);
    programs[0].with_runtime(|runtime| {
        thread::scope(|scope| {
            for program in &programs {
                let winter = Winter { onset: random.usize(..20), spring: spring.clone() };
                scope.spawn(|| program.check_on(runtime, Some(winter)));
            }
            let crowd = runtime.run(|| Crowd::gather(CROWD, task::Builder::new, || ()));
            wait_until(|| {
                let before = frozen();
                thread::sleep(Duration::from_millis(50));
                before > SURELY_FROZEN && frozen() == before
            });
            hibernated = frozen().saturating_sub(CROWD);
            spring.done();
            crowd.dismiss();
        });
    });
    assert_eq!(frozen(), 0, "with GREENLANE_SEED={seed}");
    hibernated
}
