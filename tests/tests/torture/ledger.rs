//! What the clients asked for and what they were told. It knows nothing of the broker's insides.

use std::collections::HashMap;
use std::sync::LazyLock;

use bytes::Bytes;
use halfmoon_protocol::remoting::record::Record;
use halfmoon_protocol::{Name, Position, QueueId, QueueOffset, Verdict};

/// Every body is a slice of this.
static NOISE: LazyLock<Bytes> =
    LazyLock::new(|| (0..1 << 17).flat_map(|_| fastrand::u64(..).to_le_bytes()).collect());

#[derive(Clone, Default)]
pub struct Ledger {
    /// A message's id is its index.
    pub messages: Vec<Message>,
    /// The record that each offset has been seen to hold.
    pub offsets: HashMap<(Name, QueueId, QueueOffset), Position>,
    /// The message that each position has been seen to name.
    owners: HashMap<Position, usize>,
    /// No message that is sent from now on may get a position up to this.
    used_up_to: Position,
    /// What must never happen, whatever has been lost.
    pub wrongs: Vec<String>,
}

#[derive(Clone)]
pub struct Message {
    pub body: Bytes,
    /// For a half, how its local transaction ends.
    pub verdict: Option<Verdict>,
    /// What the group makes of it.
    pub fate: Fate,
    pub position: Option<Position>,
    /// The steps whose request may have reached the broker.
    pub asked: Steps,
    /// The steps that the broker has vouched for, by an answer or by showing their result.
    pub promised: Steps,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Handled,
    Retried,
    GivenUp,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Steps {
    pub stored: bool,
    /// A stock client's verdict is one-way, so it is promised only once its message is delivered.
    pub settled: bool,
    pub failure_reported: bool,
    /// The group's offset has passed it.
    pub consumed: bool,
}

impl Ledger {
    /// Makes up a message. A few are large, so that files fill and flushes happen.
    pub fn invent(&mut self, verdict: Option<Verdict>) -> usize {
        let length = if fastrand::u8(..50) == 0 { 256 << 10 } else { fastrand::usize(1..2048) };
        let start = fastrand::usize(..NOISE.len() - length);
        let fate = match fastrand::u8(..20) {
            0 => Fate::GivenUp,
            1 | 2 => Fate::Retried,
            _ => Fate::Handled,
        };
        let (position, asked, promised) = Default::default();
        let body = NOISE.slice(start..start + length);
        self.messages.push(Message { body, verdict, fate, position, asked, promised });
        self.messages.len() - 1
    }

    /// The positions that a new message must lie above.
    pub fn used_up_to(&self) -> Position {
        self.used_up_to
    }

    /// The broker has acknowledged a send that began when positions were `used_up_to`.
    pub fn stored(&mut self, number: usize, position: Position, used_up_to: Position) {
        if position <= used_up_to {
            self.wrongs
                .push(format!("message {number} got {position}, after {used_up_to} was used"));
        }
        self.names(position, number);
        let message = &mut self.messages[number];
        (message.position, message.promised.stored) = (Some(position), true);
    }

    /// The broker has delivered `record`. Returns its message's number, if it is one of ours.
    pub fn delivered(&mut self, record: &Record) -> Option<usize> {
        let Record { position, offset, .. } = *record;
        let number = record.message.id().and_then(|id| id.parse::<usize>().ok());
        let Some(number) = number.filter(|&number| number < self.messages.len()) else {
            self.wrongs.push(format!("{position} holds a message that nobody sent"));
            return None;
        };
        self.names(position, number);
        let place = (record.message.topic.clone(), record.queue, offset);
        if let Some(was) = self.offsets.insert(place.clone(), position).filter(|&it| it != position)
        {
            self.wrongs.push(format!("{place:?} held {was}, and now holds {position}"));
        }
        let message = &mut self.messages[number];
        if record.message.body != message.body {
            self.wrongs.push(format!("message {number} has a different body"));
        }
        if message.verdict.is_some_and(|it| it == Verdict::Rollback || !message.asked.settled) {
            self.wrongs.push(format!("message {number} was delivered without a commit"));
        }
        message.position.get_or_insert(position);
        (message.promised.stored, message.promised.settled) = (true, true);
        Some(number)
    }

    fn names(&mut self, position: Position, number: usize) {
        self.used_up_to = self.used_up_to.max(position);
        if let Some(was) = self.owners.insert(position, number).filter(|&was| was != number) {
            self.wrongs.push(format!("{position} named message {was}, and now names {number}"));
        }
    }

    /// Expects no more of the broker than it had promised by the time of `earlier`.
    pub fn forget_promises_since(&mut self, earlier: &Self) {
        for (number, message) in self.messages.iter_mut().enumerate() {
            message.promised =
                earlier.messages.get(number).map(|it| it.promised).unwrap_or_default();
        }
    }

    /// How many sends, verdicts, failure reports and consumptions have been promised.
    pub fn promises(&self) -> [usize; 4] {
        let count = |is: fn(&Message) -> bool| self.messages.iter().filter(|it| is(it)).count();
        [
            count(|it| it.promised.stored),
            count(|it| it.promised.settled && it.verdict.is_some()),
            count(|it| it.promised.failure_reported),
            count(|it| it.promised.consumed),
        ]
    }
}
