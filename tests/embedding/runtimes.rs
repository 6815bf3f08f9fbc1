//! Several runtimes in one process, and their handles.

use std::thread;

use greenlane::{Handle, Runtime, cancel, chan, task};

use crate::support::{DEADLINE, within_deadline};

fn runtime(procs: usize) -> Runtime {
    Runtime::builder().procs(procs).build().unwrap()
}

#[test]
fn a_child_starts_on_its_parents_runtime() {
    within_deadline(|| {
        let grandchild = || greenlane::spawn(|| Handle::current().procs()).join().unwrap();
        let runtimes = [1, 2, 3].map(runtime);
        assert_eq!(runtimes.each_ref().map(|runtime| runtime.run(grandchild)), [1, 2, 3]);
        assert_eq!(runtimes[0].run(|| runtimes[2].run(grandchild)), 3);
        assert!(Handle::try_current().is_none());
    });
}

#[test]
fn messages_cross_runtimes_in_order_and_one_outlives_the_other() {
    within_deadline(|| {
        let (first, second) = (runtime(1), runtime(2));
        let (sender, receiver) = chan::bounded(0);
        let producer = first.spawn(move || (0..2000).try_for_each(|n| sender.send(n)));
        let consumer = second.spawn(move || {
            let received: Vec<_> = receiver.iter().collect();
            producer.join().unwrap().unwrap();
            first.shutdown(DEADLINE).unwrap();
            (received, cancel::is_cancelled())
        });
        assert_eq!(consumer.join().unwrap(), ((0..2000).collect(), false));
        assert_eq!(second.run(|| 7), 7);
    });
}

#[test]
fn a_task_can_own_a_runtime() {
    within_deadline(|| {
        assert_eq!(runtime(1).run(|| runtime(2).run(|| Handle::current().procs())), 2)
    });
}

#[test]
fn a_handle_spawns_from_any_thread_until_the_shutdown() {
    within_deadline(|| {
        let runtime = runtime(2);
        let threads = [1, 2, 3, 4].map(|n| {
            let handle = runtime.handle();
            thread::spawn(move || handle.spawn(move || n * n).join().unwrap())
        });
        assert_eq!(threads.map(|thread| thread.join().unwrap()), [1, 4, 9, 16]);

        let handle = runtime.handle();
        runtime.shutdown(DEADLINE).unwrap();
        let error = task::Builder::new().spawn_on(&handle, || ()).unwrap_err();
        assert!(error.to_string().contains("shut"), "{error}");
        assert_eq!(handle.task_count(), 0);
    });
}
