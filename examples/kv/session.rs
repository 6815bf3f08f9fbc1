//! One client's conversation: what each command does.

use std::io::{self, BufReader, ErrorKind};
use std::slice;
use std::time::Duration;

use greenlane::cancel::{self, Cancelled};
use greenlane::net::TcpStream;
use greenlane::sync::Mutex;

use crate::common::server::hang_up;
use crate::connection::Connection;
use crate::protocol::{self, Bytes, Reply};
use crate::pubsub::{Hub, Subscriber};
use crate::store::{self, Popped, Store};

/// No command has a longer name, and an error repeats no more of an unknown one.
const NAME_BYTES: usize = 32;

#[derive(Default)]
pub(crate) struct Shared {
    store: Mutex<Store>,
    hub: Hub,
}

/// Answers a client's commands in order, until it leaves or the caller is cancelled.
pub(crate) fn converse(stream: TcpStream, shared: &Shared) -> io::Result<()> {
    let input = BufReader::new(Connection::new(stream));
    let mut session = Session { shared, input, subscriber: None };
    let outcome = session.serve();
    session.stop_subscribing()?;
    let connection = session.input.get_mut();
    if let Err(error) = outcome
        && error.kind() == ErrorKind::InvalidData
    {
        connection.reply(&Reply::Error(format!("ERR Protocol error: {error}")))?;
    }
    connection.flush()?;
    hang_up(&connection.stream)
}

struct Session<'a> {
    shared: &'a Shared,
    input: BufReader<Connection>,
    subscriber: Option<Subscriber<'a>>,
}

impl<'a> Session<'a> {
    fn serve(&mut self) -> io::Result<()> {
        let (mut scratch, mut words) = (Vec::new(), Vec::new());
        loop {
            protocol::read_command(&mut self.input, &mut scratch, &mut words)?;
            let Some((name, arguments)) = words.split_first() else { continue };
            scratch.clear();
            scratch.extend(name.iter().take(NAME_BYTES).map(u8::to_ascii_uppercase));
            if scratch == b"QUIT" {
                return self.reply(&Reply::Status("OK"));
            }
            self.execute(&scratch, arguments)?;
        }
    }

    fn execute(&mut self, name: &[u8], arguments: &[Bytes]) -> io::Result<()> {
        let reply = match (name, arguments) {
            (b"SUBSCRIBE", [_, ..]) => {
                let subscriber = self.subscriber()?;
                arguments.iter().for_each(|channel| subscriber.subscribe(channel));
                return Ok(());
            }
            (b"UNSUBSCRIBE", _) => return self.unsubscribe(arguments),
            (b"PING", [] | [_]) if self.subscriber.is_some() => {
                let message = arguments.first().cloned().unwrap_or_default();
                Reply::array([Reply::bulk(*b"pong"), Reply::bulk(message)])
            }
            _ if self.subscriber.is_some() => Reply::Error(
                "ERR a subscriber may only SUBSCRIBE, UNSUBSCRIBE, PING or QUIT".into(),
            ),
            (b"BLPOP", [keys @ .., timeout]) if !keys.is_empty() => match parse_timeout(timeout) {
                Some(timeout) => self.pop_or_wait(keys, timeout)?,
                None => {
                    Reply::Error("ERR the timeout is not a number of seconds, 0 or more".into())
                }
            },
            _ => self.shared.execute(name, arguments).unwrap_or_else(Reply::from),
        };
        self.reply(&reply)
    }

    fn reply(&mut self, reply: &Reply) -> io::Result<()> {
        let Some(subscriber) = &self.subscriber else { return self.input.get_mut().reply(reply) };
        subscriber.reply(reply);
        Ok(())
    }

    fn pop_or_wait(&mut self, keys: &[Bytes], timeout: Duration) -> io::Result<Reply> {
        let reply =
            |popped: Option<Popped>| Reply::Array(popped.map(|it| it.map(Reply::bulk).into()));
        let connection = self.input.get_mut();
        let mut store = self.shared.store.lock();
        let waiter = match store.pop(keys) {
            Ok(None) => store.start_waiting(keys),
            ready => return Ok(ready.map_or_else(Reply::from, reply)),
        };
        drop(store);

        // The wait is a read, so a client that leaves takes no element. A push, the timeout and a
        // drain each cancel it.
        let ending = connection.flush().and_then(|()| {
            waiter.served.run(|| cancel::with_timeout(timeout, || connection.await_departure()))
        });
        let is_present =
            ending.is_err_and(|error| error.get_ref().is_some_and(|it| it.is::<Cancelled>()));
        let mut store = self.shared.store.lock();
        let popped = store.stop_waiting(keys, &waiter);
        if is_present {
            return Ok(reply(popped));
        }
        if let Some([key, element]) = popped {
            // This fails only if a SET has replaced the list, and so would have replaced the element.
            let _ = store.push(&key, &[element]);
        }
        Err(io::Error::new(ErrorKind::InvalidData, "input ended or overflowed during BLPOP"))
    }

    fn subscriber(&mut self) -> io::Result<&mut Subscriber<'a>> {
        let connection = self.input.get_mut();
        connection.flush()?;
        let start = || Subscriber::new(&self.shared.hub, connection.stream.clone());
        Ok(self.subscriber.get_or_insert_with(start))
    }

    /// Leaves the channels that are named, or else all.
    fn unsubscribe(&mut self, named: &[Bytes]) -> io::Result<()> {
        let subscriber = self.subscriber()?;
        let channels = if named.is_empty() { subscriber.channels() } else { named.to_vec() };
        if channels.is_empty() {
            subscriber.unsubscribe(None);
        }
        channels.into_iter().for_each(|channel| subscriber.unsubscribe(Some(channel)));
        if subscriber.is_subscribed() { Ok(()) } else { self.stop_subscribing() }
    }

    fn stop_subscribing(&mut self) -> io::Result<()> {
        self.subscriber.take().map_or(Ok(()), Subscriber::finish)
    }
}

impl Shared {
    /// Runs a command that neither waits nor changes the connection.
    fn execute(&self, name: &[u8], arguments: &[Bytes]) -> Result<Reply, store::Error> {
        let store = || self.store.lock();
        Ok(match (name, arguments) {
            (b"PING", []) => Reply::Status("PONG"),
            (b"PING" | b"ECHO", [message]) => Reply::bulk(message.clone()),
            (b"GET", [key]) => Reply::Bulk(store().get(key)?),
            (b"SET", [key, text]) => {
                store().set(key, text.clone());
                Reply::Status("OK")
            }
            (b"DEL", [_, ..]) => Reply::count(store().delete(arguments)),
            (b"INCR", [key]) => Reply::Integer(store().increment(key)?),
            (b"LPUSH", [key, elements @ ..]) if !elements.is_empty() => {
                Reply::count(store().push(key, elements)?)
            }
            (b"LPOP", [key]) => Reply::Bulk(store().pop(slice::from_ref(key))?.map(|[_, it]| it)),
            (b"PUBLISH", [channel, message]) => Reply::count(self.hub.publish(channel, message)),
            _ => Reply::Error(format!(
                "ERR unknown command '{}' with {} argument(s)",
                name.escape_ascii(),
                arguments.len()
            )),
        })
    }
}

impl From<store::Error> for Reply {
    fn from(error: store::Error) -> Self {
        Self::Error(error.to_string())
    }
}

/// Reads seconds, of which zero means no limit.
fn parse_timeout(text: &[u8]) -> Option<Duration> {
    let seconds: f64 = protocol::number(text)?;
    if seconds == 0.0 { Some(Duration::MAX) } else { Duration::try_from_secs_f64(seconds).ok() }
}
