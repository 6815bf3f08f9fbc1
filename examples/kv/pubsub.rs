//! Publish and subscribe. Each subscriber has a task that writes to it, so no publisher waits for one.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::{io, iter};

use greenlane::JoinHandle;
use greenlane::chan::{self, Receiver, Sender};
use greenlane::net::{Shutdown, TcpStream};
use greenlane::sync::{RwLock, Semaphore};
use greenlane::task::TaskId;

use crate::connection::{self, BATCH_BYTES};
use crate::protocol::{Bytes, Reply};

/// A subscriber that falls this far behind is disconnected. It is Redis's default.
const MAX_BACKLOG_BYTES: usize = 32 << 20;

/// The subscribers of each channel, by their writer's id.
#[derive(Default)]
pub(crate) struct Hub(RwLock<HashMap<Bytes, HashMap<TaskId, Outbox>>>);

impl Hub {
    /// Returns how many subscribers will get the message.
    pub(crate) fn publish(&self, channel: &Bytes, message: &Bytes) -> usize {
        let parts = [Bytes::from(*b"message"), channel.clone(), message.clone()];
        let frame = frame(&Reply::array(parts.map(Reply::bulk)));
        let channels = self.0.read();
        let subscribers = channels.get(channel).into_iter().flat_map(HashMap::values);
        subscribers.filter(|outbox| outbox.post(frame.clone())).count()
    }
}

/// What waits to be written to one subscriber.
#[derive(Clone)]
struct Outbox {
    frames: Sender<Bytes>,
    /// A permit for each byte that may yet be queued.
    room: Arc<Semaphore>,
    stream: Arc<TcpStream>,
}

impl Outbox {
    fn post(&self, frame: Bytes) -> bool {
        let Some(room) = self.room.try_acquire_many(frame.len()) else {
            // This ends both of the subscriber's tasks. It fails only if the client has gone.
            let _ = self.stream.shutdown(Shutdown::Both);
            return false;
        };
        room.forget();
        self.frames.send(frame).is_ok()
    }
}

fn frame(reply: &Reply) -> Bytes {
    let mut frame = Vec::new();
    reply.encode(&mut frame);
    frame.into()
}

fn write_frames(frames: &Receiver<Bytes>, room: &Semaphore, stream: &TcpStream) -> io::Result<()> {
    let mut batch = Vec::new();
    for first in frames {
        for frame in iter::once(first).chain(frames.try_iter()) {
            batch.extend_from_slice(&frame);
            if batch.len() >= BATCH_BYTES {
                break;
            }
        }
        room.add_permits(batch.len());
        connection::send(stream, &mut batch)
            .inspect_err(|_| drop(stream.shutdown(Shutdown::Both)))?;
    }
    Ok(())
}

/// A connection's subscriptions. Until [`finish`](Self::finish), all its output must go through here.
pub(crate) struct Subscriber<'a> {
    hub: &'a Hub,
    channels: BTreeSet<Bytes>,
    outbox: Outbox,
    writer: JoinHandle<io::Result<()>>,
}

impl<'a> Subscriber<'a> {
    pub(crate) fn new(hub: &'a Hub, stream: Arc<TcpStream>) -> Self {
        let (frames, queued) = chan::unbounded();
        let room = Arc::new(Semaphore::new(MAX_BACKLOG_BYTES));
        let outbox = Outbox { frames, room: room.clone(), stream: stream.clone() };
        let writer = greenlane::spawn(move || write_frames(&queued, &room, &stream));
        Self { hub, channels: BTreeSet::new(), outbox, writer }
    }

    pub(crate) fn channels(&self) -> Vec<Bytes> {
        self.channels.iter().cloned().collect()
    }

    pub(crate) fn is_subscribed(&self) -> bool {
        !self.channels.is_empty()
    }

    pub(crate) fn reply(&self, reply: &Reply) {
        self.outbox.post(frame(reply));
    }

    pub(crate) fn subscribe(&mut self, channel: &Bytes) {
        self.channels.insert(channel.clone());
        // Under one lock, the confirmation comes before every message and after none is missed.
        let mut hub = self.hub.0.write();
        hub.entry(channel.clone())
            .or_default()
            .insert(self.writer.task().id(), self.outbox.clone());
        self.confirm("subscribe", Some(channel.clone()));
    }

    pub(crate) fn unsubscribe(&mut self, channel: Option<Bytes>) {
        channel.iter().for_each(|channel| self.leave(channel));
        self.confirm("unsubscribe", channel);
    }

    /// Leaves every channel, and waits until all that is queued has been written.
    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.channels().iter().for_each(|channel| self.leave(channel));
        drop(self.outbox);
        self.writer.join().map_err(io::Error::other)?
    }

    fn leave(&mut self, channel: &Bytes) {
        self.channels.remove(channel);
        let mut hub = self.hub.0.write();
        let Some(subscribers) = hub.get_mut(channel) else { return };
        subscribers.remove(&self.writer.task().id());
        if subscribers.is_empty() {
            hub.remove(channel);
        }
    }

    fn confirm(&self, change: &str, channel: Option<Bytes>) {
        let count = Reply::count(self.channels.len());
        self.reply(&Reply::array([Reply::bulk(change.as_bytes()), Reply::Bulk(channel), count]));
    }
}
