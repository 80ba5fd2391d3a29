//! The tables: all state that is changed in place. They share one column family, in which each has
//! a prefix that is never reused.

use std::ops::RangeInclusive;
use std::time::Duration;

use halfmoon_protocol::api::JobOutcome;
use halfmoon_protocol::filter::TagHash;
use halfmoon_protocol::{Name, Position, QueueId, QueueOffset, Timestamp, Verdict};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::journal::Address;
use super::keys::{Bounded, GroupId, JobId, Key, Queue, TopicId};
pub use super::leases::*;
pub use super::operations::*;
pub use super::retention::*;
pub use super::shared::*;
use super::take_value;
use crate::Result;

/// A sorted map on disk.
pub trait Table {
    const PREFIX: u8;
    const NAME: &str;
    type Key: Key;
    type Value: Serialize + DeserializeOwned;
}

/// An entry of a table.
pub type Row<T> = (<T as Table>::Key, <T as Table>::Value);

macro_rules! tables {
    ($($(#[$doc:meta])* $prefix:literal $table:ident: $key:ty => $value:ty;)*) => {$(
        $(#[$doc])*
        pub struct $table;

        impl Table for $table {
            const PREFIX: u8 = $prefix;
            const NAME: &str = concat!("the table ", stringify!($table));
            type Key = $key;
            type Value = $value;
        }
    )*
        /// The name of the table that `key` is in.
        pub(crate) fn name_of(key: &[u8]) -> Option<&'static str> {
            match key.first()? {
                $($prefix => Some($table::NAME),)*
                _ => None,
            }
        }

        /// Makes sure that a row of any table can be read.
        pub(crate) fn check_row(key: &[u8], value: &[u8]) -> Result<()> {
            match key.first() {
                $(Some($prefix) => decode_row::<$table>(key, value).map(drop),)*
                _ => Err(crate::Error::Damaged("a row of no known table")),
            }
        }
    };
}

tables! {
    /// The writer's counters.
    1 Counters: () => Head;
    /// The full segments of the journal, by number.
    50 Segments: u32 => Segment;
    2 Topics: TopicId => Topic;
    3 Groups: GroupId => Group;
    /// The next offset that a group will consume.
    4 Offsets: (GroupId, Queue) => QueueOffset;
    /// Halves without a verdict, except the young ones from [`Head::young_from`] on.
    5 OpenTransactions: Position => OpenTransaction;
    /// When each open transaction is next checked, by producer group, so that a group which is
    /// offline costs nothing however much it has open.
    6 CheckDeadlines: (Name, (Timestamp, Position)) => ();
    /// Transactions with contradicting verdicts that no operator has dealt with.
    7 Conflicts: Position => Conflict;
    /// What happens by itself at a time.
    8 Timers: (Timestamp, Position) => Timer;
    /// For a message that a group has failed on, by its first position, the latest redelivery.
    9 Attempts: (Position, GroupId) => Position;
    /// Open dead letters, by their message's first position.
    10 DeadLetters: (GroupId, Position) => DeadLetter;
    /// Who consumes a queue in order.
    11 Locks: (GroupId, Queue) => Lock;
    /// The finished segments of the look-up index, by first position.
    12 IndexSegments: Position => IndexSegment;
    /// Those of the open transactions that are parked.
    13 ParkedTransactions: Position => ();
    /// By producer group. One with nothing unsettled has no row.
    14 TransactionCounts: Name => TransactionCount;
    /// A group with no open dead letter has no row.
    15 DeadLetterCounts: GroupId => DeadLetterCount;
    16 Serials: () => LastNumbers;
    17 Jobs: JobId => Job;
    18 RunningJobs: JobId => ();
    /// What each step of a job did to its messages, by the last of their first positions.
    19 JobResults: (JobId, Position) => Vec<(Position, JobOutcome)>;
    20 Audit: u64 => AuditEntry;
    21 Sweeps: () => Sweep;
    /// The oldest offset of each queue that has been trimmed, which is also its end if it is empty.
    22 QueueStarts: Queue => QueueOffset;
    /// Records that may be needed although no queue soon had them: they waited, were rolled back or
    /// were failed on. The value is the [round](Sweep::round) in which that last happened.
    23 Lingering: Position => u64;
    /// The records in the `kept` family.
    24 Kept: Position => KeptRecord;
    /// The look-up index of those records, by the hash of an id or a key.
    25 KeptKeys: (u64, Position) => ();
    26 KeptTotals: () => KeptTotal;
    /// The groups that are offline, each with what [`Sweep::watched`] was when that was noticed.
    27 Absences: GroupId => Duration;
    /// Topics that have had a broadcasting reader, which leaves no offset.
    28 BroadcastTopics: TopicId => ();
    /// A queue with nothing on its way has no row.
    29 PendingCounts: Queue => PendingCount;
    /// On a node of a cluster, how much of the replicated log has been applied, in the broker's terms.
    60 Replication: () => bytes::Bytes;
    /// On a shard, what it has in common with the others, by [`SharedName::key`].
    65 SharedItems: (u8, Name) => SharedItem;

    /// What a group that leases has open above its offset.
    30 Leases: (GroupId, Queue) => Ledger;

    40 Users: Name => User;
}

/// The tables whose keys start with a group's id, and whose rows go when the group does.
pub(crate) const KEYED_BY_GROUP: [u8; 5] =
    [Offsets::PREFIX, DeadLetters::PREFIX, DeadLetterCounts::PREFIX, Locks::PREFIX, Leases::PREFIX];

/// The same for topics.
pub(crate) const KEYED_BY_TOPIC: [u8; 3] =
    [QueueStarts::PREFIX, BroadcastTopics::PREFIX, PendingCounts::PREFIX];

/// Every key of a table.
pub fn all<K: Bounded>() -> RangeInclusive<K> {
    K::FIRST..=K::LAST
}

/// Every key that starts with `head`.
pub fn under<Head: Clone, Tail: Bounded>(head: Head) -> RangeInclusive<(Head, Tail)> {
    (head.clone(), Tail::FIRST)..=(head, Tail::LAST)
}

/// Every key that is made of `group` and a queue of `topic`.
pub fn in_topic(group: GroupId, topic: TopicId) -> RangeInclusive<(GroupId, Queue)> {
    (group, Queue { topic, id: QueueId::FIRST })..=(group, Queue { topic, id: QueueId::LAST })
}

pub(crate) fn encode_key<T: Table>(key: &T::Key) -> Vec<u8> {
    let mut bytes = T::PREFIX.encode();
    key.write(&mut bytes);
    bytes
}

pub(crate) fn decode_value<T: Table>(mut value: &[u8]) -> Result<T::Value> {
    take_value(&mut value, T::NAME)
}

pub(crate) fn decode_row<T: Table>(key: &[u8], value: &[u8]) -> Result<Row<T>> {
    let (_prefix, key) = <(u8, T::Key)>::decode(key)?;
    Ok((key, decode_value::<T>(value)?))
}

/// Written with every batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub next_position: Position,
    /// Where this batch starts in the journal.
    pub address: Address,
    /// The first position in that segment of the journal.
    pub segment_from: Position,
    /// Records before this position have been dropped.
    pub log_start: Position,
    /// The next number for a topic or a group.
    pub next_id: u32,
    /// Before this position, every half without a verdict is in [`OpenTransactions`].
    pub young_from: Position,
    /// The offset of each queue's first message. It is 0 until the store is restored or repaired,
    /// which puts it above every offset that a consumer may remember.
    pub first_offset: QueueOffset,
}

impl Head {
    /// Where a store that is made `now` starts. A client that outlives an earlier store still holds
    /// its positions, and the clock, in microseconds, has passed them all.
    pub(crate) fn base(now: Timestamp) -> Position {
        Position(now.0 * 1000)
    }

    /// The head of an empty store.
    pub(crate) fn new(base: Position) -> Self {
        Self {
            next_position: base,
            address: Address::default(),
            segment_from: base,
            log_start: base,
            next_id: 0,
            young_from: base,
            first_offset: QueueOffset(0),
        }
    }
}

/// A full file of the journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    /// It holds the records from `first` to just before `end`, which may be none.
    pub first: Position,
    pub end: Position,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Name,
    pub config: TopicConfig,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicConfig {
    /// The queues that routes offer to consumers.
    pub read_queues: u16,
    /// The queues that routes offer to producers.
    pub write_queues: u16,
    pub readable: bool,
    pub writable: bool,
    /// RocketMQ's `message.type` attribute, for tools that show it.
    pub message_type: Option<Name>,
    /// How long its messages are kept, if not for the broker's retention.
    pub retention: Option<Duration>,
}

impl TopicConfig {
    /// A topic that can be read and written through all of its queues.
    pub fn with_queues(queues: u16) -> Self {
        let (read_queues, write_queues) = (queues, queues);
        let (readable, writable) = (true, true);
        Self { read_queues, write_queues, readable, writable, message_type: None, retention: None }
    }

    /// How many queues there are.
    pub fn queues(&self) -> u16 {
        self.read_queues.max(self.write_queues)
    }

    /// Whether consumers would lose a queue by this change.
    pub fn shrinks_to(&self, new: &Self) -> bool {
        new.read_queues < self.read_queues || new.queues() < self.queues()
    }
}

impl Topic {
    /// The queue `id`, if the topic has it.
    pub fn queue(&self, id: QueueId) -> Option<Queue> {
        (id.0 < self.config.queues()).then_some(Queue { topic: self.id, id })
    }

    pub fn queues(&self) -> impl Iterator<Item = Queue> + use<> {
        let topic = self.id;
        (0..self.config.queues()).map(move |id| Queue { topic, id: QueueId(id) })
    }
}

/// A consumer group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub id: GroupId,
    pub name: Name,
    /// How its members last said that they consume, if any has.
    pub mode: Option<GroupMode>,
    pub config: GroupConfig,
    /// The topics that it has leased from. The retries of the first go to queue 1 of its retry topic,
    /// and so on.
    pub lanes: Vec<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupMode {
    /// The members divide the queues, and read the group's retry topic too.
    WithRetries,
    /// The members divide the queues, and read only the topics that they name.
    WithoutRetries,
    /// Each member reads everything, and drops what it fails on.
    Broadcast,
    /// The members lease messages one by one, from any queue.
    Leases,
}

/// What an operator has set for a group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupConfig {
    /// Redeliveries before a dead letter. It overrides the members' own limit.
    pub max_redeliveries: Option<u32>,
    /// The wait before each redelivery, of which the last repeats. Empty means the broker's ladder.
    pub retry_ladder: Vec<Duration>,
    /// Refuses the group's pulls.
    pub paused: bool,
    /// Whether its leases keep the order of each queue.
    pub fifo: bool,
    /// The group whose progress in this one's dead-letter topic closes its dead letters.
    pub dead_letter_reader: Option<Name>,
}

/// Enough of a half to check and settle it without reading its record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenTransaction {
    pub group: Name,
    /// A hash of the group and the message id, which a verdict must match.
    pub identity: u64,
    /// A hash of all that a resend would share with this half.
    pub fingerprint: u64,
    pub stored_at: Timestamp,
    pub queue: Queue,
    pub tag: TagHash,
    pub due: Option<Timestamp>,
    /// The checks that count so far.
    pub checks: u32,
    /// Who was asked and has not answered, once for each such check.
    pub silent: Vec<Name>,
    pub next: NextStep,
}

/// What becomes of an open transaction if no verdict arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NextStep {
    Check(Timestamp),
    Park(Timestamp),
    /// Nothing, for it is parked.
    None,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conflict {
    /// The verdict that was acted on.
    pub holds: Verdict,
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Timer {
    /// Publish the record.
    Publish { queue: Queue, tag: TagHash },
    /// Park the transaction.
    Park,
    /// Close the group's dead letters in this stretch of their queue, which their reader has passed.
    CloseLetters { group: GroupId, queue: Queue, from: QueueOffset, until: QueueOffset },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetter {
    /// Its record in the group's dead-letter topic.
    pub letter: Position,
    pub died_at: Timestamp,
    /// How often the group was given the message.
    pub deliveries: u32,
    pub reason: DeadReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeadReason {
    /// Every redelivery failed.
    RetriesExhausted,
    /// A consumer asked for no more redeliveries.
    GivenUp,
    /// The member that pulled it did not subscribe to it, but another member did.
    MixedSubscriptions,
    /// Its body could not be decompressed for a consumer that cannot do that itself.
    UnreadableBody,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lock {
    pub client: Name,
    pub until: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IndexSegment {
    /// The position after its last.
    pub end: Position,
    /// When the earliest of its records was stored.
    pub earliest: Timestamp,
}
