//! Async code in both directions, with tokio as the other side.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::time::Duration;

use greenlane::net::TcpListener;
use greenlane::{Runtime, block_on, chan};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;

use crate::support::{on_each_runtime, within_deadline};

fn tokio() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

#[test]
fn block_on_parks_the_task_and_not_its_worker() {
    within_deadline(|| {
        let runtime = Runtime::builder().procs(1).max_threads(1).build().unwrap();
        let (sender, receiver) = oneshot::channel();
        let received = runtime.run(|| {
            greenlane::spawn(|| sender.send(7));
            block_on(receiver)
        });
        assert_eq!(received, Ok(7));
    });
}

#[test]
fn tokio_awaits_a_result_and_a_panic() {
    within_deadline(|| {
        let runtime = Runtime::builder().procs(2).build().unwrap();
        let (go, wait) = chan::bounded(0);
        let result = runtime.spawn(move || wait.recv().unwrap());
        let panic = runtime.spawn(|| std::panic::resume_unwind(Box::new("on purpose")));
        tokio().block_on(async {
            let result = tokio::spawn(result);
            go.send_async(42).await.unwrap();
            assert_eq!(result.await.unwrap().unwrap(), 42);
            assert!(panic.await.is_err_and(|error| error.is_panic()));
        });
    });
}

#[test]
fn channels_carry_every_message_in_order_both_ways() {
    let tokio = tokio();
    on_each_runtime(|| {
        for capacity in [0, 4] {
            let ((request, requests), (reply, replies)) =
                (chan::bounded(capacity), chan::bounded(capacity));
            tokio.spawn(async move {
                while let Ok(number) = requests.recv_async().await {
                    reply.send_async(number + 1).await.unwrap();
                }
            });
            greenlane::spawn(move || (0..300).try_for_each(|number| request.send(number)));
            assert!(replies.iter().eq(1..=300));
        }
    });
}

#[test]
fn a_receive_that_times_out_in_tokio_loses_no_message() {
    let tokio = tokio();
    within_deadline(|| {
        let (sender, receiver) = chan::bounded(1);
        tokio.block_on(async {
            tokio::time::timeout(Duration::from_millis(1), receiver.recv_async())
                .await
                .unwrap_err();
            sender.send_async(5).await.unwrap();
        });
        assert_eq!(receiver.try_recv(), Ok(5));
    });
}

/// Needs tokio's reactor and timer, as a database or HTTP client would.
async fn echo_through_tokio(address: std::net::SocketAddr, byte: u8) -> io::Result<u8> {
    let mut stream = tokio::net::TcpStream::connect(address).await?;
    tokio::time::sleep(Duration::from_millis(1)).await;
    stream.write_u8(byte).await?;
    stream.read_u8().await
}

/// Has 40 tasks call `ask` at once, against an echo server.
fn check_recipe(ask: impl Fn(std::net::SocketAddr, u8) -> io::Result<u8> + Sync) {
    on_each_runtime(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, ask) = (listener.local_addr().unwrap(), &ask);
        greenlane::scope(|scope| {
            for byte in 0..40 {
                scope.spawn(move || assert_eq!(ask(address, byte).unwrap(), byte));
                let (stream, _) = listener.accept().unwrap();
                scope.spawn(move || io::copy(&mut &stream, &mut &stream).unwrap());
            }
        });
    });
}

#[test]
fn a_future_that_needs_tokio_can_be_spawned_there() {
    let tokio = tokio();
    check_recipe(|address, byte| block_on(tokio.spawn(echo_through_tokio(address, byte)))?);
}

#[test]
fn a_future_that_needs_tokio_can_be_polled_in_its_context() {
    let tokio = tokio();
    check_recipe(|address, byte| {
        let mut future = pin!(echo_through_tokio(address, byte));
        block_on(poll_fn(|context| {
            let _entered = tokio.enter();
            future.as_mut().poll(context)
        }))
    });
}
