use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::time::Duration;

use greenlane::sync::Mutex;
use greenlane::{Runtime, chan};
use tracing::span::Id;
use tracing::{Span, Subscriber, info_span};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::support;

fn subscribe() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap()
    });
}

#[test]
fn a_task_is_in_its_own_spans_after_every_kind_of_switch() {
    subscribe();
    support::on_each_runtime(|| {
        let work = || {
            assert_eq!(Span::current().id(), None);
            let outer = info_span!("outer").entered();
            let inner = info_span!("inner").entered();
            let (sender, receiver) = chan::unbounded();
            let switches: [&dyn Fn(); 4] = [
                &greenlane::yield_now,
                &|| greenlane::sleep(Duration::from_micros(100)),
                &|| assert_eq!(greenlane::blocking(|| Span::current().id()), inner.id()),
                &|| (0..1000).for_each(|item| _ = (sender.send(item), receiver.recv())),
            ];
            for switch in switches {
                switch();
                assert_eq!(Span::current().id(), inner.id());
            }
            drop(inner);
            assert_eq!(Span::current().id(), outer.id());
            drop(outer);
            assert_eq!(greenlane::blocking(|| Span::current().id()), None);
        };
        let tasks: Vec<_> = (0..20).map(|_| greenlane::spawn(work)).collect();
        tasks.into_iter().for_each(|task| task.join().unwrap());
    });
}

/// Waits in its callbacks, on greenlane's own primitives.
struct Waiting(Arc<AtomicUsize>);

impl<S: Subscriber> Layer<S> for Waiting {
    fn on_exit(&self, _: &Id, _: Context<'_, S>) {
        let (_sender, receiver) = chan::bounded::<()>(0);
        receiver.recv_timeout(Duration::from_micros(10)).unwrap_err();
    }

    fn on_close(&self, _: Id, _: Context<'_, S>) {
        self.0.fetch_add(1, Relaxed);
    }
}

#[test]
fn a_subscriber_that_waits_disturbs_no_wait_and_each_span_closes_once() {
    support::alone(|| {
        let closed = Arc::new(AtomicUsize::new(0));
        let subscriber = tracing_subscriber::registry().with(Waiting(closed.clone()));
        tracing::subscriber::set_global_default(subscriber).unwrap();
        let total = Arc::new(Mutex::new(0));
        support::on(Runtime::builder().procs(2).private_lanes(0).shared_lanes(2), || {
            for total in std::iter::repeat_n(total.clone(), 10) {
                greenlane::spawn(move || {
                    let _span = info_span!("adding").entered();
                    for _ in 0..20 {
                        let mut total = total.lock();
                        greenlane::yield_now();
                        *total += 1;
                    }
                });
            }
        });
        assert_eq!((*total.lock(), closed.load(Relaxed)), (200, 10));
    });
}
