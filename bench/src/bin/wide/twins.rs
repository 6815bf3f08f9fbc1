//! The same work without greenlane.

/// On plain threads, with std, crossbeam-channel, parking_lot, stacker and corosensei.
pub mod threads {
    use std::cell::Cell;
    use std::hint::black_box;
    use std::io::{Read, Write, pipe};
    use std::net::{TcpListener, TcpStream, UdpSocket};
    use std::os::unix::net::UnixStream;
    use std::process::Command;
    use std::sync::{Barrier, OnceLock};
    use std::{fs, thread, thread_local as local};

    use crossbeam_channel::{self as chan, select};
    use greenlane_bench::{CAPACITY, LOOPBACK};
    use parking_lot::{Condvar, Mutex, RwLock};
    use stacker::grow;

    use crate::Job;
    use crate::place::{Partner, crowd, crowd_and};
    use crate::table::HOUR;

    include!("common.rs");

    /// The stack is reused, as greenlane's is.
    pub fn continuation(job: Job) -> usize {
        let mut stack = Some(corosensei::stack::DefaultStack::default());
        job.each(|| {
            let body = |yielder: &corosensei::Yielder<u64, u64>, first| yielder.suspend(first);
            let mut coroutine = corosensei::Coroutine::with_stack(stack.take().unwrap(), body);
            black_box((coroutine.resume(1), coroutine.resume(2)));
            stack = Some(coroutine.into_stack());
        })
    }
}

/// On tokio, with the nearest idiom where it has no such feature.
pub mod futures {
    use std::hint::black_box;
    use std::pin::Pin;
    use std::sync::Arc;

    use greenlane_bench::TICK;
    use tokio::sync::{Barrier, Mutex, OnceCell, RwLock, Semaphore, mpsc, oneshot};
    use tokio::task::{JoinSet, spawn_blocking, yield_now};
    use tokio::time::timeout;
    use tokio_util::sync::CancellationToken;

    use crate::Job;
    use crate::table::{HOUR, SLOTS};

    tokio::task_local!(static USER: u64);

    /// As [`Job::each`], for a body that awaits.
    macro_rules! each {
        ($job:expr, $body:expr) => {{
            for _ in 0..$job.repeats {
                let _result = black_box($body);
            }
            $job.repeats
        }};
    }

    /// As [`crowd_and`](crate::place::crowd_and), for bodies that await.
    macro_rules! crowd {
        ($job:expr, $state:expr, |$name:ident| $step:expr $(, $meanwhile:expr)?) => {{
            let (job, $name) = ($job, Arc::new($state));
            let tasks: Vec<_> = std::iter::repeat_n($name.clone(), job.size)
                .map(|$name| tokio::spawn(async move { each!(job, { black_box(&$name); $step }); }))
                .collect();
            $($meanwhile;)?
            for task in tasks {
                task.await.unwrap();
            }
            job.total()
        }};
    }

    pub async fn spawn(job: Job) -> usize {
        job.size * each!(job, crowd!(Job { repeats: 1, ..job }, (), |_nothing| ()))
    }

    async fn join_set<F: Future<Output = ()> + Send + 'static>(
        job: Job,
        child: impl Fn() -> F,
    ) -> usize {
        job.size
            * each!(job, (0..job.size).map(|_| child()).collect::<JoinSet<_>>().join_all().await)
    }

    pub async fn scope(job: Job) -> usize {
        join_set(job, || async {}).await
    }

    pub async fn scope_inherit(job: Job) -> usize {
        let child = || USER.scope(1, timeout(HOUR, async { USER.get() }));
        join_set(job, || async move { _ = child().await.unwrap() }).await
    }

    pub async fn limiter(job: Job) -> usize {
        let slots = Arc::new(Semaphore::new(SLOTS));
        each!(job, {
            let slot = slots.clone().acquire_owned().await.unwrap();
            tokio::spawn(async move { drop(slot) })
        });
        drop(slots.acquire_many(SLOTS as u32).await.unwrap());
        job.repeats
    }

    pub async fn try_scope_limit(job: Job) -> usize {
        job.size * each!(job, limiter(Job { repeats: job.size, ..job }).await)
    }

    pub async fn pool(job: Job) -> usize {
        let (orders, queue) = async_channel::bounded::<(u64, oneshot::Sender<u64>)>(SLOTS);
        for queue in std::iter::repeat_n(queue, SLOTS) {
            tokio::spawn(async move {
                while let Ok((job, reply)) = queue.recv().await {
                    reply.send(job + 1).unwrap();
                }
            });
        }
        crowd!(job, orders, |orders| {
            let (reply, answer) = oneshot::channel();
            orders.send((1, reply)).await.unwrap();
            assert_eq!(answer.await.unwrap(), 2);
        })
    }

    pub async fn single_flight(job: Job) -> usize {
        type Flights = std::collections::HashMap<u64, Arc<OnceCell<()>>>;
        crowd!(job, parking_lot::Mutex::new(Flights::new()), |flights| {
            let flight = flights.lock().entry(1).or_default().clone();
            let run = || async {
                yield_now().await;
                flights.lock().remove(&1);
            };
            flight.get_or_init(run).await;
        })
    }

    pub async fn yields(job: Job) -> usize {
        crowd!(job, (), |_nothing| yield_now().await)
    }

    pub async fn barrier(job: Job) -> usize {
        crowd!(job, Barrier::new(job.size), |barrier| barrier.wait().await)
    }

    /// Recursion takes a box for each frame.
    fn descend(frames: usize, barrier: &Barrier) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async move {
            let frame = [frames; 16];
            if frames == 0 {
                _ = barrier.wait().await
            } else {
                descend(frames - 1, barrier).await
            }
            black_box(&frame);
        })
    }

    pub async fn deep_barrier(job: Job) -> usize {
        crowd!(job, Barrier::new(job.size), |barrier| descend(20, &barrier).await)
    }

    pub async fn mutex_crowd(job: Job) -> usize {
        crowd!(job, Mutex::new(0_u64), |mutex| *mutex.lock().await += 1)
    }

    pub async fn rwlock_crowd(job: Job) -> usize {
        16 * crowd!(job, RwLock::new(0_u64), |lock| {
            for _ in 0..15 {
                black_box(*lock.read().await);
            }
            *lock.write().await += 1;
        })
    }

    pub async fn mutex_held(job: Job) -> usize {
        crowd!(job, Mutex::new(()), |mutex| (mutex.lock().await, yield_now().await))
    }

    pub async fn semaphore(job: Job) -> usize {
        let semaphore = Semaphore::new(1);
        each!(job, semaphore.acquire().await.unwrap())
    }

    pub async fn semaphore_held(job: Job) -> usize {
        crowd!(job, Semaphore::new(2), |it| (it.acquire().await.unwrap(), yield_now().await))
    }

    /// tokio has no rendezvous, so its least capacity is one.
    pub async fn fan_in<const ROOM: usize, const WORDS: usize>(job: Job) -> usize {
        let (sender, mut receiver) = mpsc::channel(ROOM.clamp(1, Semaphore::MAX_PERMITS));
        crowd!(
            job,
            sender,
            |sender| sender.send([1_u64; WORDS]).await.unwrap(),
            each!(Job { repeats: job.total(), ..job }, receiver.recv().await.unwrap())
        )
    }

    pub async fn ping_pong<const WORDS: usize>(job: Job) -> usize {
        let ((ping, mut pings), (pong, mut pongs)) = (mpsc::channel(1), mpsc::channel(1));
        tokio::spawn(async move { each!(job, pong.send(pings.recv().await.unwrap()).await) });
        each!(job, (ping.send([1_u64; WORDS]).await.unwrap(), pongs.recv().await.unwrap()))
    }

    pub async fn sleep(job: Job) -> usize {
        crowd!(job, (), |_nothing| tokio::time::sleep(TICK).await)
    }

    pub async fn timeouts(job: Job) -> usize {
        crowd!(job, Semaphore::new(2), |semaphore| {
            (timeout(HOUR, semaphore.acquire()).await.unwrap(), yield_now().await)
        })
    }

    pub async fn timer(job: Job) -> usize {
        let mut timer = std::pin::pin!(tokio::time::sleep(HOUR));
        job.each(|| timer.as_mut().reset(tokio::time::Instant::now() + HOUR))
    }

    pub async fn with_timeout(job: Job) -> usize {
        each!(job, timeout(HOUR, async { black_box(1) }).await)
    }

    pub async fn check(job: Job) -> usize {
        let token = CancellationToken::new();
        job.each(|| token.is_cancelled())
    }

    pub async fn child_token(job: Job) -> usize {
        let parent = CancellationToken::new();
        job.each(|| parent.child_token())
    }

    pub async fn cancel_crowd(job: Job) -> usize {
        each!(job, {
            crowd!(
                Job { repeats: 1, ..job },
                (CancellationToken::new(), Semaphore::new(0)),
                |state| (state.1.add_permits(1), state.0.cancelled().await),
                (drop(state.1.acquire_many(job.size as u32).await), state.0.cancel())
            )
        });
        job.total()
    }

    pub async fn local_first(job: Job) -> usize {
        let one = Job { repeats: 1, ..job };
        job.size * each!(job, crowd!(one, (), |_nothing| USER.scope(1, async { USER.get() }).await))
    }

    pub async fn scoped_get(job: Job) -> usize {
        USER.sync_scope(1, || job.each(|| black_box(&USER).get()))
    }

    pub async fn scoped_bind(job: Job) -> usize {
        job.each(|| USER.sync_scope(1, || black_box(&USER).get()))
    }

    pub async fn blocking(job: Job) -> usize {
        crowd!(job, (), |_nothing| spawn_blocking(|| ()).await.unwrap())
    }

    pub async fn blocking_sleep(job: Job) -> usize {
        crowd!(job, (), |_nothing| spawn_blocking(|| std::thread::sleep(TICK)).await.unwrap())
    }

    pub fn block_on(job: Job) -> usize {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        job.each(|| runtime.handle().block_on(async { black_box(1) }))
    }
}
