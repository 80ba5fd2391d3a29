//! The value of the table [`Leases`](super::tables::Leases): what a group that leases its messages
//! has left open in one queue. It is one value however many messages are open, so a batch writes one
//! key for all the leases and acknowledgements of a queue.

use std::ops::Range;

use halfmoon_protocol::{QueueOffset, Timestamp};
use serde::{Deserialize, Serialize};

/// The group is done with every message before `next` that is in no run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ledger {
    /// The first offset that has not been handed out. Without runs, the group's offset says that.
    pub next: QueueOffset,
    /// The number of the latest lease.
    pub serial: u64,
    /// In order of offset.
    pub runs: Vec<Run>,
}

/// Neighbouring open messages that stand alike.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub offsets: Range<QueueOffset>,
    /// The lease that they were last handed out in.
    pub serial: u64,
    /// How often they have failed in this place. Only a FIFO group's messages stay where they fail.
    pub failures: u32,
    pub hold: Hold,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hold {
    /// A consumer has them. `holder` stands for its connection, if the lease ends with that.
    Leased { since: Timestamp, until: Timestamp, holder: Option<u64> },
    /// They have failed, and wait for their next turn.
    Resting { until: Timestamp },
    /// They are to be handed out again.
    Returned,
    /// Their consumer has left in good order. Its last words on them still count, and the rest are
    /// then returned.
    Forsaken { until: Timestamp },
}

impl Hold {
    /// When it ends by itself.
    pub fn end(self) -> Option<Timestamp> {
        match self {
            Self::Leased { until, .. } | Self::Resting { until } | Self::Forsaken { until } => {
                Some(until)
            }
            Self::Returned => None,
        }
    }
}

impl Ledger {
    /// The first offset that the group is not done with.
    pub fn floor(&self) -> QueueOffset {
        self.runs.first().map_or(self.next, |run| run.offsets.start)
    }

    /// How many messages are in the runs.
    pub fn open(&self) -> u64 {
        self.runs.iter().map(|run| run.offsets.end.0 - run.offsets.start.0).sum()
    }

    /// When the first hold ends.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.runs.iter().filter_map(|run| run.hold.end()).min()
    }

    pub fn is_done(&self, offset: QueueOffset) -> bool {
        offset < self.next && self.run_of(offset).is_none()
    }

    pub fn run_of(&self, offset: QueueOffset) -> Option<&Run> {
        self.index_of(offset).map(|index| &self.runs[index])
    }

    /// Makes a run of the open message at `offset` alone, and gives its index.
    pub fn isolate(&mut self, offset: QueueOffset) -> Option<usize> {
        self.split_before(offset.next());
        self.split_before(offset);
        self.index_of(offset)
    }

    /// Makes sure that no run holds both `offset` and the one before it.
    pub fn split_before(&mut self, offset: QueueOffset) {
        let index = self.index_of(offset).filter(|&index| self.runs[index].offsets.start < offset);
        if let Some(index) = index {
            let mut tail = self.runs[index].clone();
            (self.runs[index].offsets.end, tail.offsets.start) = (offset, offset);
            self.runs.insert(index + 1, tail);
        }
    }

    fn index_of(&self, offset: QueueOffset) -> Option<usize> {
        let index = self.runs.partition_point(|run| run.offsets.end <= offset);
        self.runs.get(index)?.offsets.contains(&offset).then_some(index)
    }
}
