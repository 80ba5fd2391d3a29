//! What the broker promises in `docs/guarantees.md`, as plainly as it can be said.
//!
//! Everything is in memory and is kept for ever. There are no positions, batches, runs or watermarks,
//! and no code of the broker's: it shares only the types in which replies are given.

mod groups;
mod leases;
mod retention;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use halfmoon_protocol::Timestamp;

pub use self::groups::{Group, Setup};
pub use self::leases::Held;
pub use self::retention::{HOLD, OWN_RETENTION, RETENTION};
pub use self::transactions::{Stage, Transaction};

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(24 * 3600);

pub const TOPICS: usize = 2;
pub const QUEUES: u16 = 2;
pub const GROUPS: usize = 2;

pub type Counts = BTreeMap<&'static str, u64>;

/// What is counted.
pub const EXERCISED: &[&str] = &[
    "commands",
    "batches",
    "crashes",
    "commands lost in a crash",
    "clean restarts",
    "clock jumps forward",
    "clock jumps back",
    "plain sends",
    "timers fired",
    "recalls",
    "halves",
    "resends that joined",
    "resends that came too late to join",
    "commits",
    "rollbacks",
    "repeated verdicts",
    "verdicts for another half",
    "rollbacks overridden by the sender",
    "conflicts",
    "checks",
    "checks withdrawn",
    "transactions parked",
    "parked transactions settled",
    "operators' verdicts",
    "offset commits",
    "offset resets",
    "retries",
    "direct sends for retry",
    "failures that added nothing",
    "dead letters",
    "replays",
    "discards",
    "messages leased",
    "messages leased again in place",
    "leases refused",
    "acknowledgements",
    "extensions",
    "leases that ran out",
    "stale receipts",
    "changes of protocol",
    "messages moved between protocols",
    "sweeps",
    "messages expired from a queue",
    "messages lost by a lapsed hold",
    "messages gone from the log",
    "verdicts for an expired half",
];

/// A queue. Topics and groups go by their number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Topic(usize, u16),
    /// A group's retries: those of one topic, or else those that failed while it pulled.
    Retries(usize, Option<usize>),
    Dead(usize),
}

/// Counts messages in the order in which they were stored.
pub type MessageId = usize;
/// Counts deliveries in the order in which they were made.
pub type DeliveryId = usize;

#[derive(Clone, Debug)]
pub struct Message {
    /// Stands for its body and properties. Only a resend has another's.
    pub content: u32,
    pub topic: usize,
    pub original: DeliveryId,
    pub transaction: Option<Transaction>,
    pub is_recalled: bool,
    /// Whether retention has removed it.
    pub is_gone: bool,
}

/// One way of a message to one queue: the original, a retry, a dead letter or a replay.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub message: MessageId,
    pub place: Place,
    pub redeliveries: u32,
    pub due: Option<Timestamp>,
    /// Its offset and the time, once it is in its queue.
    pub published: Option<(u64, Timestamp)>,
}

#[derive(Clone, Debug, Default)]
pub struct Queue {
    /// What is before this has expired.
    pub start: u64,
    pub entries: Vec<DeliveryId>,
}

#[derive(Clone, Debug, Default)]
pub struct Model {
    pub now: Timestamp,
    pub max_checks: u32,
    pub messages: Vec<Message>,
    pub deliveries: Vec<Delivery>,
    pub queues: BTreeMap<Place, Queue>,
    pub scheduled: BTreeSet<(Timestamp, DeliveryId)>,
    pub groups: Vec<Group>,
    pub leases_granted: u64,
    /// The messages that groups, or nobody, had not consumed when they expired.
    pub lost: u64,
    /// Once it has, stored times no longer say what is older.
    pub clock_has_gone_back: bool,
    /// What has been exercised since the last batch.
    pub events: Vec<&'static str>,
}

impl Model {
    pub fn new(now: Timestamp, max_checks: u32) -> Self {
        let topics =
            (0..TOPICS).flat_map(|topic| (0..QUEUES).map(move |id| Place::Topic(topic, id)));
        let of_groups = (0..GROUPS).flat_map(|group| {
            let lanes = (0..TOPICS).map(move |topic| Place::Retries(group, Some(topic)));
            lanes.chain([Place::Retries(group, None), Place::Dead(group)])
        });
        let queues = topics.chain(of_groups).map(|place| (place, Queue::default())).collect();
        Self { now, max_checks, queues, groups: vec![Group::default(); GROUPS], ..Self::default() }
    }

    pub fn count(&mut self, what: &'static str) {
        self.events.push(what);
    }

    pub fn end(&self, place: Place) -> u64 {
        self.queues[&place].entries.len() as u64
    }

    /// The delivery at `offset`, unless it has expired.
    pub fn entry(&self, place: Place, offset: u64) -> Option<DeliveryId> {
        let queue = &self.queues[&place];
        queue.entries.get(offset as usize).copied().filter(|_| offset >= queue.start)
    }

    pub fn set_clock(&mut self, now: Timestamp) {
        if now < self.now {
            self.clock_has_gone_back = true;
            let transactions = self.messages.iter_mut().filter_map(|it| it.transaction.as_mut());
            transactions.for_each(|transaction| transaction.is_of_known_age = false);
        }
        self.now = now;
    }

    /// Lets everything happen that is due.
    pub fn catch_up(&mut self) {
        while let Some(&(due, delivery)) = self.scheduled.first()
            && due <= self.now
        {
            self.scheduled.pop_first();
            self.publish(delivery);
            self.count("timers fired");
        }
        self.park_the_silent();
        self.end_leases_that_are_due();
    }

    /// Stores a message, and leaves it to the caller to publish.
    fn store(&mut self, content: u32, topic: usize, place: Place, delay: Duration) -> MessageId {
        let message = self.messages.len();
        let original = self.new_delivery(message, place, 0, delay);
        let (transaction, is_recalled, is_gone) = (None, false, false);
        self.messages.push(Message { content, topic, original, transaction, is_recalled, is_gone });
        message
    }

    fn new_delivery(
        &mut self,
        message: MessageId,
        place: Place,
        redeliveries: u32,
        delay: Duration,
    ) -> DeliveryId {
        let due = (!delay.is_zero()).then(|| self.now + delay);
        self.deliveries.push(Delivery { message, place, redeliveries, due, published: None });
        self.deliveries.len() - 1
    }

    /// Puts a delivery in its queue, now or when it is due.
    fn publish(&mut self, id: DeliveryId) {
        let delivery = &mut self.deliveries[id];
        if let Some(due) = delivery.due.filter(|&due| due > self.now) {
            self.scheduled.insert((due, id));
            return;
        }
        let entries = &mut self.queues.get_mut(&delivery.place).unwrap().entries;
        delivery.published = Some((entries.len() as u64, self.now));
        entries.push(id);
    }

    /// Gives the message's offset, unless it waits.
    pub fn send(&mut self, content: u32, topic: usize, queue: u16, delay: Duration) -> Option<u64> {
        let message = self.store(content, topic, Place::Topic(topic, queue), delay);
        let original = self.messages[message].original;
        self.publish(original);
        self.count("plain sends");
        self.deliveries[original].published.map(|(offset, _)| offset)
    }

    /// Whether the message is now withdrawn.
    pub fn recall(&mut self, message: MessageId) -> bool {
        let original = self.messages[message].original;
        if self.deliveries[original].due.is_some_and(|due| self.scheduled.remove(&(due, original)))
        {
            self.messages[message].is_recalled = true;
            self.count("recalls");
        }
        self.messages[message].is_recalled
    }
}
