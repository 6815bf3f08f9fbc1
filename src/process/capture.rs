//! Reading a child's two outputs at once, since it may fill either while the other is awaited.

use std::io::{self, Read};
use std::os::fd::OwnedFd;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use crate::io::Polled;
use crate::io::wait::{Operation, would_block};

/// The most to take from one pipe before turning to the other: a pipe's default capacity.
const TURN: u64 = 64 * 1024;

/// Reads each pipe to its end.
pub(super) fn capture(pipes: [Option<OwnedFd>; 2]) -> io::Result<[Vec<u8>; 2]> {
    // An epoll descriptor is itself readable when any of its members is, so no second task is needed.
    let either = Polled::from_nonblocking(epoll::create(CreateFlags::CLOEXEC)?);
    let mut open = Vec::new();
    for (index, pipe) in pipes.into_iter().enumerate() {
        let Some(pipe) = pipe else { continue };
        epoll::add(&either, &pipe, EventData::new_u64(0), EventFlags::IN)?;
        open.push((index, Polled::new(io::PipeReader::from(pipe))?));
    }

    let mut outputs = [Vec::new(), Vec::new()];
    while !open.is_empty() {
        either.perform(Operation::READ, |either| {
            let mut progress = Err(io::ErrorKind::WouldBlock.into());
            for position in (0..open.len()).rev() {
                let (index, pipe) = &open[position];
                let taken = pipe.get_ref().take(TURN).read_to_end(&mut outputs[*index]);
                if would_block(&taken) {
                    continue;
                }
                if taken? < TURN as usize {
                    epoll::delete(either, open.swap_remove(position).1)?;
                }
                progress = Ok(());
            }
            progress
        })?;
    }
    Ok(outputs)
}
