//! Each test runs alone, since it redirects the process's own streams.

use std::io::{BufRead, BufReader, Seek, Write};
use std::os::fd::{AsFd, AsRawFd};

use greenlane::cancel;
use greenlane::io::{stderr, stdin, stdout};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use crate::fixture::*;
use crate::support;

fn blocks(stream: impl AsRawFd) -> bool {
    // SAFETY: this only reads the flags of an open descriptor.
    unsafe { libc::fcntl(stream.as_raw_fd(), libc::F_GETFL) & libc::O_NONBLOCK == 0 }
}

#[test]
fn input_from_a_pipe_can_be_cancelled_and_stays_blocking() {
    support::alone(|| {
        everywhere(|| {
            let (reader, writer) = std::io::pipe().unwrap();
            dup2_stdin(reader).unwrap();
            assert_cancelled(cancel::with_timeout(MOMENT, || {
                stdin().read_line(&mut String::new())
            }));
            assert!(blocks(stdin()));
            let sender = send_later(writer, "one\ntwo");
            assert_eq!(stdin().lines().map(Result::unwrap).collect::<Vec<_>>(), ["one", "two"]);
            sender.join().unwrap();
        });
    });
}

#[test]
fn input_may_be_a_file() {
    support::alone(|| {
        everywhere(|| {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(b"from a file").unwrap();
            file.rewind().unwrap();
            dup2_stdin(file).unwrap();
            assert_eq!(std::io::read_to_string(stdin()).unwrap(), "from a file");
        });
    });
}

#[test]
fn long_lines_stay_whole_through_a_full_pipe_read_on_the_same_processor() {
    const WRITERS: usize = 20;
    const WIDTH: usize = 20_000;
    support::alone(|| {
        std::io::stdout().flush().unwrap();
        let original = stdout().as_fd().try_clone_to_owned().unwrap();
        on_procs(1, || {
            let (reader, writer) = greenlane::io::pipe().unwrap();
            dup2_stdout(std::io::PipeWriter::from(writer)).unwrap();
            let write = |id| greenlane::spawn(move || writeln!(stdout(), "{id:0WIDTH$}").unwrap());
            let writers: Vec<_> = (0..WRITERS).map(write).collect();
            greenlane::sleep(MOMENT);
            assert!(blocks(stdout()));

            let lines = BufReader::new(reader).lines().take(WRITERS).map(Result::unwrap);
            let mut lines: Vec<_> = lines.collect();
            lines.sort();
            assert!(lines.into_iter().eq((0..WRITERS).map(|id| format!("{id:0WIDTH$}"))));
            writers.into_iter().for_each(|writer| writer.join().unwrap());
        });
        dup2_stdout(original).unwrap();
    });
}

#[test]
fn the_lock_keeps_others_out_and_admits_its_holder() {
    support::alone(|| {
        everywhere(|| {
            let original = stderr().as_fd().try_clone_to_owned().unwrap();
            let (reader, writer) = std::io::pipe().unwrap();
            dup2_stderr(writer).unwrap();

            let mut lock = stderr().lock();
            let other = greenlane::spawn(|| write!(stderr(), "three").unwrap());
            write!(lock, "one ").unwrap();
            greenlane::sleep(MOMENT);
            write!(stderr(), "two ").unwrap();
            drop(lock);
            other.join().unwrap();

            dup2_stderr(original).unwrap();
            expect(reader, "one two three");
        });
    });
}
