//! Measures sends and verdicts within a batch, so that metrics cost no lock or look-up for each.

use std::ops::AddAssign;

use halfmoon_protocol::Verdict;
use halfmoon_store::tables::OpenTransaction;
use halfmoon_store::{Original, TopicId};

use super::State;

/// RocketMQ's buckets for the size of a message, in bytes.
const SIZES: [u64; 6] = [1 << 10, 4 << 10, 512 << 10, 1 << 20, 2 << 20, 4 << 20];
/// RocketMQ's buckets for the time from a half to its verdict, in milliseconds.
const WAITS: [u64; 6] = [5_000, 60_000, 600_000, 3_600_000, 43_200_000, 86_400_000];
/// How far back a batch's tallies are searched before another is started.
const SEARCHED: usize = 16;

/// What is measured: a send by its body's size, and a verdict by how long it took.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    PlainSend,
    DelayedSend,
    HalfSend,
    Commit,
    Rollback,
}

impl Measure {
    /// The largest value of each bucket but the last.
    pub fn bounds(self) -> &'static [u64; 6] {
        match self {
            Self::PlainSend | Self::DelayedSend | Self::HalfSend => &SIZES,
            Self::Commit | Self::Rollback => &WAITS,
        }
    }
}

/// How many values fell in each bucket, and their sum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spread {
    pub buckets: [u64; 7],
    pub sum: u64,
}

impl Spread {
    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    pub fn add(&mut self, value: u64, bounds: &[u64; 6]) {
        self.buckets[bounds.partition_point(|&bound| bound < value)] += 1;
        self.sum = self.sum.saturating_add(value);
    }
}

impl AddAssign for Spread {
    fn add_assign(&mut self, other: Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(own, other)| *own += other);
        self.sum = self.sum.saturating_add(other.sum);
    }
}

pub type Tally = ((TopicId, Measure), Spread);

impl State {
    pub(super) fn tally_send(&mut self, topic: TopicId, sent: &Original) {
        let measure = match sent {
            Original { half: Some(_), .. } => Measure::HalfSend,
            Original { due: Some(_), .. } => Measure::DelayedSend,
            _ => Measure::PlainSend,
        };
        self.tally(topic, measure, sent.message.body.len() as u64);
    }

    /// Counts a transaction's first verdict.
    pub(super) fn tally_verdict(&mut self, verdict: Verdict, half: &OpenTransaction) {
        let measure = match verdict {
            Verdict::Commit => Measure::Commit,
            Verdict::Rollback => Measure::Rollback,
        };
        self.tally(half.queue.topic, measure, self.now.since(half.stored_at).as_millis() as u64);
    }

    fn tally(&mut self, topic: TopicId, measure: Measure, value: u64) {
        let key = (topic, measure);
        match self.tallies.iter_mut().rev().take(SEARCHED).find(|(other, _)| *other == key) {
            Some((_, spread)) => spread.add(value, measure.bounds()),
            None => {
                let mut spread = Spread::default();
                spread.add(value, measure.bounds());
                self.tallies.push((key, spread));
            }
        }
    }

    /// What has been measured since the last call, once for each topic and measure.
    pub fn take_tallies(&mut self) -> Vec<Tally> {
        let mut tallies = std::mem::take(&mut self.tallies);
        tallies.sort_unstable_by_key(|&(key, _)| key);
        tallies.dedup_by(|(key, spread), (kept_key, kept)| {
            (key == kept_key).then(|| *kept += *spread).is_some()
        });
        tallies
    }
}
