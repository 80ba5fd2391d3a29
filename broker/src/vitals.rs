//! What the broker measures of itself for charts, metrics and the doctor. It starts afresh with the
//! process. The writer reports here once for each batch.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use halfmoon_protocol::{Name, api};
use halfmoon_store::TopicId;
use parking_lot::Mutex;

use crate::rules::{Measure, Spread, Tally};

pub const SAMPLE_EVERY: Duration = Duration::from_secs(5);
/// A quarter of an hour.
const SAMPLES: usize = 181;
/// A minute.
const MARKS: usize = 13;
/// The buckets for the time to write and sync a batch, in microseconds.
pub const SYNC_BOUNDS: [u64; 6] = [500, 2_000, 10_000, 50_000, 250_000, 1_000_000];

#[derive(Default)]
pub struct Vitals {
    totals: Mutex<Totals>,
    past: Mutex<Past>,
}

#[derive(Clone, Default)]
pub struct Totals {
    pub by_topic: BTreeMap<(TopicId, Measure), Spread>,
    pub syncs: Spread,
}

/// What the present is compared with, to tell which way things are going.
#[derive(Clone, Default)]
pub struct Mark {
    pub syncs: Spread,
    /// Of each group.
    pub lags: BTreeMap<Name, u64>,
}

#[derive(Default)]
struct Past {
    samples: VecDeque<api::Sample>,
    marks: VecDeque<Mark>,
}

impl Totals {
    pub fn count(&self, wanted: Measure) -> u64 {
        let spreads = self.by_topic.iter().filter(|((_, measure), _)| *measure == wanted);
        spreads.map(|(_, spread)| spread.count()).sum()
    }
}

impl Vitals {
    /// Counts a batch that `took` this long to become durable.
    pub fn count_batch(&self, tallies: &[Tally], took: Duration) {
        let mut totals = self.totals.lock();
        totals.syncs.add(took.as_micros() as u64, &SYNC_BOUNDS);
        for &(key, spread) in tallies {
            *totals.by_topic.entry(key).or_default() += spread;
        }
    }

    pub fn totals(&self) -> Totals {
        self.totals.lock().clone()
    }

    pub fn remember(&self, sample: api::Sample, mark: Mark) {
        let mut past = self.past.lock();
        push_within(&mut past.samples, sample, SAMPLES);
        push_within(&mut past.marks, mark, MARKS);
    }

    /// Oldest first.
    pub fn samples(&self) -> Vec<api::Sample> {
        self.past.lock().samples.iter().copied().collect()
    }

    /// How things stood a minute ago, or at the start if that was later.
    pub fn minute_ago(&self) -> Mark {
        self.past.lock().marks.front().cloned().unwrap_or_default()
    }
}

fn push_within<T>(items: &mut VecDeque<T>, item: T, most: usize) {
    if items.len() == most {
        items.pop_front();
    }
    items.push_back(item);
}
