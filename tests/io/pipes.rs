use std::io::{ErrorKind, Read, Write};

use greenlane::io::{Polled, pipe};
use rustix::event::{EventfdFlags, eventfd};

use crate::fixture::*;

#[test]
fn a_pipe_carries_more_than_it_holds() {
    everywhere(|| {
        let (reader, writer) = pipe().unwrap();
        transfer(writer, reader, 1 << 20);
    });
}

#[test]
fn closing_the_reader_wakes_a_waiting_writer() {
    everywhere(|| {
        let (reader, mut writer) = pipe().unwrap();
        let closer = later(move || drop(reader));
        assert_kind(writer.write_all(&vec![0; LARGE]), ErrorKind::BrokenPipe);
        closer.join().unwrap();
    });
}

#[test]
fn any_pollable_descriptor_can_be_awaited() {
    everywhere(|| {
        let descriptor = eventfd(0, EventfdFlags::CLOEXEC).unwrap();
        let other = Polled::new(descriptor.try_clone().unwrap()).unwrap();
        let mut counter = Polled::new(descriptor).unwrap();
        counter.set_read_timeout(Some(MOMENT)).unwrap();
        assert_times_out(ErrorKind::WouldBlock, || counter.read(&mut [0; 8]));

        counter.set_read_timeout(None).unwrap();
        let sender = send_later(other, "8 bytes\0");
        expect(&counter, "8 bytes\0");
        sender.join().unwrap();
    });
}

#[test]
fn many_copying_tasks_read_into_their_own_frames() {
    let builder = greenlane::Runtime::builder().procs(2).private_lanes(0).shared_lanes(1);
    crate::support::on(builder, || {
        let start = |id: u8| {
            let (mut reader, writer) = pipe().unwrap();
            let task = spawn_copying(move || {
                let mut frame = [0; 200];
                reader.read_exact(&mut frame).unwrap();
                assert_eq!(frame, [id; 200]);
            });
            (id, writer, task)
        };
        let mut tasks: Vec<_> = (0..40).map(start).collect();
        for _ in 0..4 {
            greenlane::sleep(MOMENT);
            tasks.iter_mut().for_each(|(id, writer, _)| writer.write_all(&[*id; 50]).unwrap());
        }
        tasks.into_iter().for_each(|(_, _, task)| task.join().unwrap());
    });
}

#[test]
fn a_call_that_wants_something_else_keeps_no_input_from_the_others() {
    crate::support::on_each_runtime(|| {
        let (reader, writer) = std::io::pipe().unwrap();
        let reader = Polled::new(reader).unwrap();
        greenlane::scope(|scope| {
            let selective =
                scope.spawn(|| reader.read_with(|_| Err::<(), _>(ErrorKind::WouldBlock.into())));
            greenlane::sleep(MOMENT);
            let sender = send_later(writer.try_clone().unwrap(), "mine");
            expect(&reader, "mine");
            sender.join().unwrap();
            selective.cancel();
            assert_cancelled(selective.join().unwrap());
        });
    });
}

#[test]
fn two_wrappers_of_one_descriptor_are_told_to_share() {
    on_procs(1, || {
        let (reader, _writer) = std::io::pipe().unwrap();
        let [mut first, mut second] = [(); 2].map(|()| Polled::new(&reader).unwrap());
        first.set_read_timeout(Some(MOMENT)).unwrap();
        assert_kind(first.read(&mut [0]), ErrorKind::WouldBlock);
        let error = second.read(&mut [0]).unwrap_err();
        assert!(error.to_string().contains("wrap a duplicate"), "{error}");
    });
}
