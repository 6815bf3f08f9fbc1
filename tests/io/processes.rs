use std::io::{ErrorKind, Read};
use std::os::unix::process::ExitStatusExt;

use greenlane::cancel;
use greenlane::process::{Command, Stdio};

use crate::fixture::*;
use crate::support;

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

#[test]
fn both_outputs_are_captured_whichever_fills_first() {
    everywhere(|| {
        let script = "head -c 200000 /dev/zero >&2; head -c 131072 /dev/zero; cat; exit $CODE";
        let output = shell(script).env("CODE", "3").output().unwrap();
        assert_eq!((output.stdout.len(), output.stderr.len()), (131_072, 200_000));
        assert_eq!(output.status.code(), Some(3));
    });
}

#[test]
fn a_stream_that_was_set_is_not_captured() {
    everywhere(|| {
        let output = shell("echo out; echo error >&2").stdout(Stdio::null()).output().unwrap();
        assert_eq!((&*output.stdout, &*output.stderr), (&b""[..], &b"error\n"[..]));
        assert_kind(Command::new("/no/such/program").status(), ErrorKind::NotFound);
    });
}

#[test]
fn children_form_a_pipeline() {
    everywhere(|| {
        let cat =
            |input: Stdio| Command::new("cat").stdin(input).stdout(Stdio::piped()).spawn().unwrap();
        let mut first = cat(Stdio::piped());
        // This `cat` would fail with EAGAIN if its input were left non-blocking.
        let mut second = cat(first.stdout.take().unwrap().into());
        transfer(first.stdin.take().unwrap(), second.stdout.take().unwrap(), 1 << 20);
        assert!(first.wait().unwrap().success() && second.wait().unwrap().success());
    });
}

#[test]
fn a_cancelled_wait_leaves_the_child_running() {
    everywhere(|| {
        let mut child = Command::new("sleep").arg("60").spawn().unwrap();
        assert_cancelled(cancel::with_timeout(MOMENT, || child.wait()));
        assert_eq!(child.try_wait().unwrap(), None);
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
    });
}

#[test]
fn a_child_that_nobody_could_reap_is_killed_on_cancellation() {
    everywhere(|| {
        let child = Command::new("yes").stdout(Stdio::piped()).spawn().unwrap();
        let entry = format!("/proc/{}", child.id());
        assert_cancelled(cancel::with_timeout(MOMENT, || child.wait_with_output().map(drop)));
        assert!(!std::fs::exists(entry).unwrap());
    });
}

#[test]
fn waiting_works_at_the_descriptor_limit() {
    support::alone(|| {
        on_procs(1, || {
            let (reader, writer) = greenlane::io::pipe().unwrap();
            let mut child = Command::new("cat").stdin(reader).spawn().unwrap();
            let _all = exhaust_descriptors();
            let closer = later(move || drop(writer));
            assert!(child.wait().unwrap().success());
            closer.join().unwrap();
        });
    });
}

#[test]
fn waiting_for_many_children_takes_no_thread_each() {
    const CHILDREN: usize = 40;
    support::alone(|| {
        on_procs(1, || {
            let (mut reader, writer) = greenlane::io::pipe().unwrap();
            let mut cat = Command::new("cat");
            cat.stdin(reader.try_clone().unwrap());
            let children: Vec<_> = (0..CHILDREN).map(|_| cat.spawn().unwrap()).collect();
            let wait =
                |mut child: greenlane::process::Child| greenlane::spawn(move || child.wait());
            let waiters: Vec<_> = children.into_iter().map(wait).collect();
            greenlane::sleep(10 * MOMENT);
            assert!(std::fs::read_dir("/proc/self/task").unwrap().count() < CHILDREN / 2);

            drop(writer);
            assert_eq!(reader.read(&mut [0]).unwrap(), 0);
            assert!(waiters.into_iter().all(|waiter| waiter.join().unwrap().unwrap().success()));
        });
    });
}
