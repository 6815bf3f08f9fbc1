//! Three channels and selections over them, against deques. `programs` covers waiting.
#![no_main]

use std::collections::VecDeque;
use std::sync::Arc;

use greenlane::chan::{self, Receiver, Select, Sender};

/// Its address is its identity, and its count shows whether the channel still holds it.
type Message = Arc<()>;

#[derive(Clone, Copy, Debug, arbitrary::Arbitrary)]
enum End {
    Send,
    Receive,
}

#[derive(Debug, arbitrary::Arbitrary)]
enum Operation {
    Try(u8, End),
    Clone(u8, End),
    Drop(u8, End),
    Select { biased: bool, arms: Vec<(u8, End)> },
}

struct Channel {
    senders: Vec<Sender<Message>>,
    receivers: Vec<Receiver<Message>>,
    capacity: Option<usize>,
    model: VecDeque<Message>,
}

impl Channel {
    fn new(capacity: Option<u8>) -> Self {
        let capacity = capacity.map(|capacity| usize::from(capacity % 8));
        let (sender, receiver) = capacity.map_or_else(chan::unbounded, chan::bounded);
        Self { senders: vec![sender], receivers: vec![receiver], capacity, model: VecDeque::new() }
    }

    fn has(&self, end: End) -> bool {
        match end {
            End::Send => !self.senders.is_empty(),
            End::Receive => !self.receivers.is_empty(),
        }
    }

    fn is_ready(&self, end: End) -> bool {
        match end {
            End::Send => !self.has(End::Receive) || Some(self.model.len()) != self.capacity,
            End::Receive => !self.has(End::Send) || !self.model.is_empty(),
        }
    }

    fn record_send(&mut self, message: Message, was_sent: bool) {
        assert_eq!(was_sent, self.has(End::Receive) && self.is_ready(End::Send));
        assert_eq!(Arc::strong_count(&message), 1 + usize::from(was_sent));
        self.model.extend(was_sent.then_some(message));
    }

    fn record_receive(&mut self, message: Option<Message>) {
        let expected = self.model.pop_front();
        assert_eq!(message.as_ref().map(Arc::as_ptr), expected.as_ref().map(Arc::as_ptr));
    }

    fn attempt(&mut self, end: End) {
        let (message, is_ready) = (Message::default(), self.is_ready(end));
        let disconnected = match end {
            End::Send => {
                let error = self.senders[0].try_send(message.clone()).err();
                let disconnected = error.map(|error| error.is_disconnected());
                self.record_send(message, disconnected.is_none());
                disconnected
            }
            End::Receive => {
                let result = self.receivers[0].try_recv();
                let disconnected = result.as_ref().err().map(|error| error.is_disconnected());
                self.record_receive(result.ok());
                disconnected
            }
        };
        assert!(disconnected.is_none_or(|disconnected| disconnected == is_ready));
    }
}

fn select(channels: &mut [Channel], biased: bool, arms: &[(usize, End)]) {
    let mut select = if biased { Select::new_biased() } else { Select::new() };
    for &(index, end) in arms {
        match end {
            End::Send => select.send(&channels[index].senders[0]),
            End::Receive => select.recv(&channels[index].receivers[0]),
        };
    }
    let is_ready = |&(index, end): &(usize, End)| channels[index].is_ready(end);
    let first_ready = arms.iter().position(is_ready);
    let Ok(chosen) = select.try_select() else { return assert_eq!(first_ready, None) };
    assert!(is_ready(&arms[chosen.index()]));
    assert!(!biased || first_ready == Some(chosen.index()));

    let ((index, end), message) = (arms[chosen.index()], Message::default());
    let (was_sent, received) = match end {
        End::Send => (chosen.send(&channels[index].senders[0], message.clone()).is_ok(), None),
        End::Receive => (false, chosen.recv(&channels[index].receivers[0]).ok()),
    };
    drop(select);
    match end {
        End::Send => channels[index].record_send(message, was_sent),
        End::Receive => channels[index].record_receive(received),
    }
}

libfuzzer_sys::fuzz_target!(|input: ([Option<u8>; 3], Vec<Operation>)| {
    let (mut channels, at) = (input.0.map(Channel::new), |index: u8| usize::from(index % 3));
    for operation in input.1 {
        match operation {
            Operation::Select { biased, arms } => {
                let arms = arms.into_iter().map(|(index, end)| (at(index), end));
                let arms: Vec<_> = arms.filter(|&(index, end)| channels[index].has(end)).collect();
                select(&mut channels, biased, &arms);
            }
            Operation::Try(index, end) if channels[at(index)].has(end) => {
                channels[at(index)].attempt(end);
            }
            Operation::Try(..) => {}
            Operation::Clone(index, end) => {
                let Channel { senders, receivers, .. } = &mut channels[at(index)];
                match end {
                    End::Send => senders.extend(senders.last().cloned()),
                    End::Receive => receivers.extend(receivers.last().cloned()),
                }
            }
            Operation::Drop(index, End::Send) => drop(channels[at(index)].senders.pop()),
            Operation::Drop(index, End::Receive) => drop(channels[at(index)].receivers.pop()),
        }
        for channel in &channels {
            assert!(channel.receivers.iter().all(|end| end.len() == channel.model.len()));
        }
    }
    for Channel { senders, receivers, model, .. } in channels {
        drop((senders, receivers));
        assert!(model.iter().all(|message| Arc::strong_count(message) == 1), "a message leaked");
    }
});
