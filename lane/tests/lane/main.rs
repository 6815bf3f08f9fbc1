//! Lanes without a scheduler: plain threads visit them through `call_as`.

mod credentials;
mod identity;

use std::panic::{self, AssertUnwindSafe};
use std::process::Command;
use std::{env, thread};

use greenlane_arch::{ThreadPointer, call_as};
use greenlane_lane::Lane;

/// Runs `visit` under the lane's identity.
fn on<T: Send>(lane: &mut Lane, visit: impl FnOnce() -> T + Send) -> T {
    unsafe extern "C" fn call(closure: *mut ()) {
        // SAFETY: `on` passes this type.
        unsafe { (*closure.cast::<&mut dyn FnMut()>())() }
    }
    let (mut visit, mut result) = (Some(visit), None);
    let mut closure: &mut dyn FnMut() =
        &mut || result = visit.take().map(|visit| panic::catch_unwind(AssertUnwindSafe(visit)));
    // SAFETY: the lane is borrowed exclusively, and the closure catches panics.
    unsafe {
        call_as((&raw mut closure).cast(), call, lane.thread_pointer(), ThreadPointer::current())
    };
    result.unwrap().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Runs the calling test in a process of its own, which an alarm ends if it hangs.
fn alone(test: impl FnOnce()) {
    const CHILD: &str = "GREENLANE_TEST_CHILD";
    if env::var_os(CHILD).is_some() {
        // SAFETY: no preconditions.
        unsafe { libc::alarm(90) };
        return test();
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", thread::current().name().unwrap(), "--nocapture"]).env(CHILD, "1");
    let output = child.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"), "{output:?}");
}
