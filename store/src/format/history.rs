//! History: what has happened to each record since it was stored.
//!
//! It is only appended to, and is the one lasting account of a transaction's verdict. Records that
//! are stored together mostly meet their fate together, so a batch files its events by bucket of
//! neighbouring positions, one key for each.

use halfmoon_protocol::{Name, Position, QueueId, QueueOffset, Timestamp, Verdict};
use serde::{Deserialize, Serialize};

use super::keys::{GroupId, JobId};
use super::tables::DeadReason;
use super::{append_value, take_value};
use crate::Result;

pub(crate) const BUCKET_POSITIONS: u64 = 64;

/// A bucket, and the journal address of the batch that wrote the value.
pub(crate) type BucketKey = (u64, u64);

/// One line of a record's history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub at: Timestamp,
    pub what: Happening,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Happening {
    /// The record entered its queue.
    Published { queue: QueueId, offset: QueueOffset },
    /// Its topic had been deleted by the time it was to be published.
    Dropped,
    /// Its producer withdrew it before it was due.
    Recalled,
    /// The half was sent again, and the two were treated as one.
    Resent,
    /// A producer was asked for the verdict.
    Checked { client: Name },
    /// That producer had gone before the question reached it, so the check does not count.
    CheckWithdrawn,
    /// A producer did not know the verdict.
    Unknown { source: Source, by: Name },
    /// The checks ran out.
    Parked,
    /// The verdict that holds from here on.
    Decided { verdict: Verdict, source: Source, by: Name },
    /// A verdict that contradicts the one that holds.
    Contradicted { verdict: Verdict, source: Source, by: Name },
    /// A group failed on the message, and will get it again as the record at `retry`.
    Retried { group: GroupId, retry: Position },
    /// It became a group's dead letter, as the record at `letter`.
    Died { group: GroupId, letter: Position, reason: DeadReason },
    /// That dead letter was returned to the group, as the record at `replay`.
    Replayed { group: GroupId, replay: Position },
    /// An operator had the parked transaction checked again.
    ChecksResumed { by: Name },
    /// The dead letter was closed without a replay.
    Closed { group: GroupId, how: Closure },
    /// An operator ended its conflict in favour of the verdict that holds.
    Accepted,
    /// The next event is this job's doing.
    Ordered { job: JobId },
    /// A FIFO group failed on this delivery of the message, and will get it again from the same place.
    RetriedInPlace { group: GroupId, delivery: u32 },
    /// A group changed its protocol while it was owed the message, and will get the record at `retry`.
    Moved { group: GroupId, retry: Position },
}

impl Event {
    /// Where and when the record that has this `history` entered its queue, if it has.
    pub fn publication(history: &[Self]) -> Option<(QueueId, QueueOffset, Timestamp)> {
        history.iter().find_map(|event| match event.what {
            Happening::Published { queue, offset } => Some((queue, offset, event.at)),
            _ => None,
        })
    }

    /// The verdict that holds for the half that has this `history`, if it has one.
    pub fn verdict(history: &[Self]) -> Option<(Verdict, Source)> {
        history.iter().rev().find_map(|event| match event.what {
            Happening::Decided { verdict, source, .. } => Some((verdict, source)),
            _ => None,
        })
    }
}

impl Happening {
    /// The position of the redelivery that this made, if it made one. Retention keeps an original
    /// for the redeliveries that are named here, so every kind of event is listed.
    pub fn redelivery(&self) -> Option<Position> {
        use Happening::*;
        match *self {
            Retried { retry: at, .. }
            | Moved { retry: at, .. }
            | Died { letter: at, .. }
            | Replayed { replay: at, .. } => Some(at),
            Published { .. } | Dropped | Recalled | Resent | Closed { .. } | Ordered { .. } => None,
            Checked { .. } | CheckWithdrawn | Unknown { .. } | Parked | ChecksResumed { .. } => {
                None
            }
            Decided { .. } | Contradicted { .. } | Accepted | RetriedInPlace { .. } => None,
        }
    }

    /// The consumer group that this happened in, if it did in one.
    pub fn group(&self) -> Option<GroupId> {
        match *self {
            Self::Retried { group, .. }
            | Self::RetriedInPlace { group, .. }
            | Self::Moved { group, .. }
            | Self::Died { group, .. }
            | Self::Replayed { group, .. }
            | Self::Closed { group, .. } => Some(group),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Closure {
    /// By an operator.
    Discarded,
    /// A member consumed it when a tool resent it.
    Resent,
    /// The group's reader consumed it from the dead-letter topic.
    Consumed,
}

/// In what role a verdict was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// By the sender, after its local transaction.
    Sender,
    /// By a producer that was asked.
    Check,
    /// By a person.
    Operator,
}

pub(crate) fn bucket_of(position: Position) -> u64 {
    position.0 / BUCKET_POSITIONS
}

fn slot_of(position: Position) -> u8 {
    (position.0 % BUCKET_POSITIONS) as u8
}

/// Adds an event to the value of `position`'s bucket.
pub(crate) fn append(position: Position, event: &Event, value: &mut Vec<u8>) {
    append_value(&(slot_of(position), event), value);
}

/// Picks `position`'s events out of a value of its bucket.
pub(crate) fn collect(position: Position, mut value: &[u8], events: &mut Vec<Event>) -> Result<()> {
    while !value.is_empty() {
        let (slot, event): (u8, Event) = take_value(&mut value, "a record's history")?;
        if slot == slot_of(position) {
            events.push(event);
        }
    }
    Ok(())
}

/// Every event in a value of `bucket`, with the position that it is of.
pub(crate) fn all(bucket: u64, mut value: &[u8]) -> Result<Vec<(Position, Event)>> {
    let mut events = Vec::new();
    while !value.is_empty() {
        let (slot, event): (u8, Event) = take_value(&mut value, "a record's history")?;
        events.push((Position(bucket * BUCKET_POSITIONS + u64::from(slot)), event));
    }
    Ok(events)
}
