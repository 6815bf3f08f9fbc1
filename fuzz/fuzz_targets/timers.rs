//! Tasks wait for messages with timeouts, on a virtual clock. Each wait must take exactly as long as
//! the earlier of the two, whatever timers earlier waits have left behind.
#![no_main]

use std::time::Duration;

use greenlane::{cancel, chan, select, sleep, spawn, testing, time};

#[derive(Debug, arbitrary::Arbitrary)]
struct Wait {
    way: Way,
    timeout_millis: u16,
    message_millis: u16,
}

#[derive(Debug, arbitrary::Arbitrary)]
enum Way {
    Timeout,
    Scope,
    Alarm,
}

fn wait(Wait { way, timeout_millis, message_millis }: Wait) {
    let [timeout, delay] =
        [timeout_millis, message_millis].map(|millis| Duration::from_millis(millis.into()));
    let (start, (sender, receiver)) = (time::now(), chan::bounded(1));
    spawn(move || {
        let _ = cancel::sleep(delay);
        sender.send(())
    });
    let received = match way {
        Way::Timeout => receiver.recv_timeout(timeout).is_ok(),
        Way::Scope => cancel::with_timeout(timeout, || receiver.recv()).is_ok(),
        Way::Alarm => select! {
            recv(receiver) -> message => message.is_ok(),
            recv(chan::after(timeout)) -> _ => false,
        },
    };
    assert_eq!(time::now() - start, timeout.min(delay));
    assert!(timeout == delay || received == (delay < timeout));
}

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Vec<Wait>>)| {
    let (seed, tasks) = input;
    testing::Builder::new().seed(seed.into()).run(|| {
        let start = |waits: Vec<Wait>| spawn(|| waits.into_iter().for_each(wait));
        let tasks: Vec<_> = tasks.into_iter().map(start).collect();
        tasks.into_iter().for_each(|task| task.join().unwrap());
        // Outlasts every sender.
        sleep(Duration::from_secs(100));
        assert_eq!(greenlane::task::count(), 1);
    });
});
