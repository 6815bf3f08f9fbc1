use std::io::ErrorKind;

use greenlane::cancel;
use greenlane::signal::{Signal, Signals};

use crate::fixture::*;
use crate::support;

/// The handlers have run by the time this returns.
fn raise(signal: Signal) {
    // SAFETY: every caller has subscribed to the signal.
    assert_eq!(unsafe { libc::raise(signal.into()) }, 0);
}

#[test]
fn every_subscription_receives_its_own_signals() {
    support::alone(|| {
        everywhere(|| {
            let mut both = Signals::new([Signal::USER1, Signal::USER2]).unwrap();
            let mut second = Signals::new([libc::SIGUSR2]).unwrap();
            let sender = later(|| raise(Signal::USER1));
            assert_eq!(both.recv().unwrap(), Signal::USER1);
            sender.join().unwrap();

            [Signal::USER2, Signal::USER1, Signal::USER2].into_iter().for_each(raise);
            assert_eq!([both.next(), both.next()], [Some(Signal::USER1), Some(Signal::USER2)]);
            assert_eq!(second.next(), Some(Signal::USER2));
            assert_eq!(cancel::with_timeout(MOMENT, || second.next()), None);
            assert_cancelled(cancel::with_timeout(MOMENT, || both.recv()));
        });
    });
}

#[test]
fn signals_that_cannot_be_received_are_refused() {
    for number in [libc::SIGKILL, libc::SIGSTOP, libc::SIGSEGV, libc::SIGBUS, 0, -1, 65, i32::MIN] {
        assert_kind(Signals::new([number]), ErrorKind::InvalidInput);
    }
}

#[test]
fn a_refused_subscription_installs_no_handler() {
    support::alone(|| {
        for reserved in libc::SIGSYS + 1..libc::SIGRTMIN() {
            assert_kind(Signals::new([libc::SIGTERM, reserved]), ErrorKind::InvalidInput);
        }
        // SAFETY: the default action may be set for any signal.
        assert_eq!(unsafe { libc::signal(libc::SIGTERM, libc::SIG_DFL) }, libc::SIG_DFL);
    });
}
