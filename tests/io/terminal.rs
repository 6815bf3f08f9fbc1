//! The standard streams on a pseudo-terminal. Each test runs alone, since it redirects them.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, FromRawFd};
use std::ptr::{null, null_mut};

use greenlane::cancel;
use greenlane::io::{Polled, stdin, stdout};
use rustix::stdio::{dup2_stdin, dup2_stdout};

use crate::fixture::*;
use crate::support;

/// The user's side of a new terminal, and the program's.
fn open_terminal() -> (Polled<File>, File) {
    let (mut user, mut program) = (0, 0);
    // SAFETY: the call fills in two new descriptors, which are ours.
    unsafe {
        assert_eq!(libc::openpty(&mut user, &mut program, null_mut(), null(), null()), 0);
        (Polled::new(File::from_raw_fd(user)).unwrap(), File::from_raw_fd(program))
    }
}

#[test]
fn typed_input_arrives_by_the_line_and_goes_on_after_an_end_of_file() {
    support::alone(|| {
        everywhere(|| {
            let (mut user, program) = open_terminal();
            dup2_stdin(program).unwrap();
            assert!(stdin().is_terminal());

            let mut text = String::new();
            user.write_all(b"half").unwrap();
            assert_cancelled(cancel::with_timeout(MOMENT, || stdin().read_line(&mut text)));
            assert_eq!(text, "");

            // Three lines and a Ctrl-D come with one event, and take a read each.
            let typist = later(move || user.write_all(b" a line\ntwo\n\x04more\n").map(|()| user));
            stdin().read_to_string(&mut text).unwrap();
            assert_eq!(text, "half a line\ntwo\n");
            expect(stdin(), "more\n");
            typist.join().unwrap().unwrap();
        });
    });
}

#[test]
fn a_hang_up_ends_a_waiting_read() {
    support::alone(|| {
        everywhere(|| {
            let (user, program) = open_terminal();
            dup2_stdin(program).unwrap();
            let closer = later(move || drop(user));
            // The kernel gives the first to a read that comes while the hang-up is under way.
            let result = stdin().read(&mut [0]).map_err(|error| error.raw_os_error());
            assert!(matches!(result, Err(Some(libc::EIO)) | Ok(0)), "{result:?}");
            closer.join().unwrap();
        });
    });
}

#[test]
fn output_that_fills_a_terminal_waits_for_a_reader_on_the_same_processor() {
    const LINES: usize = 20_000;
    support::alone(|| {
        std::io::stdout().flush().unwrap();
        let original = stdout().as_fd().try_clone_to_owned().unwrap();
        on_procs(1, || {
            let (user, program) = open_terminal();
            dup2_stdout(program).unwrap();
            assert!(stdout().is_terminal());
            let writer = greenlane::spawn(|| stdout().write_all("line\n".repeat(LINES).as_bytes()));
            greenlane::sleep(MOMENT);
            expect(&user, &"line\r\n".repeat(LINES));
            writer.join().unwrap().unwrap();
        });
        dup2_stdout(original).unwrap();
    });
}
