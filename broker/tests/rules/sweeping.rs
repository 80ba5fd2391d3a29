//! The [`World`]'s sweeper.

use std::time::Duration;

use halfmoon::retention::{Facts, Sweeper};
use halfmoon::rules::Command;
use halfmoon_protocol::{Position, Timestamp};
use halfmoon_store::tables::{self, Attempts, Counters, Kept, KeptKeys, KeptTotals, Lingering};
use halfmoon_store::{Error, Segment};

use crate::world::*;

/// A little more than the default retention.
pub const RETENTION: Duration = Duration::from_secs(72 * 3600 + 1);

impl World {
    /// Facts by which the whole log is one segment, so large that any copying is worth it.
    pub fn facts(&self, online: &[&str]) -> Facts {
        let end = self.store().get::<Counters>(&()).unwrap().unwrap().next_position;
        Facts {
            now: self.now,
            online: online.iter().map(|&group| group.into()).collect(),
            cluster: "DefaultCluster".into(),
            segments: vec![Segment { first: self.store().log_start(), end, bytes: 1 << 40 }],
            free_bytes: u64::MAX,
            ..Facts::default()
        }
    }

    /// Sweeps, calling `meanwhile` before each step is applied.
    pub fn sweep_with(&mut self, facts: &Facts, mut meanwhile: impl FnMut(&mut Self, &Command)) {
        let store = self.store().clone();
        let swept = Sweeper::default().sweep(&store, facts, |command| {
            meanwhile(self, &command);
            self.apply_any(command);
            Ok::<_, Error>(())
        });
        swept.unwrap();
    }

    /// Lets `time` pass on a running broker, and sweeps. Only the groups in `online` have members.
    pub fn run_for(&mut self, time: Duration, online: &[&str]) {
        self.sweep_with(&self.facts(online), |_, _| {});
        self.advance(time);
        self.sweep_with(&Facts { elapsed: time, ..self.facts(online) }, |_, _| {});
    }

    /// Has `group` consume everything in `topic`.
    pub fn catch_up(&mut self, group: &str, topic: &str) {
        for queue in self.store().topic(topic).unwrap().queues() {
            self.commit_offset(group, queue, self.store().offsets(queue).end.0);
        }
    }

    pub fn has(&self, position: Position) -> bool {
        self.store().reader().record(position).unwrap().is_some()
    }

    pub fn kept(&self) -> Vec<Position> {
        self.rows::<Kept>(tables::all()).into_iter().map(|(position, _)| position).collect()
    }

    /// The records that a look-up of `key` finds.
    pub fn look_up(&self, key: &str) -> Vec<Position> {
        let found = self.store().look_up(key, Timestamp(0)..=self.now).unwrap();
        found.map(Result::unwrap).collect()
    }

    pub fn assert_nothing_is_left(&self) {
        assert_eq!(self.store().reader().records_from(Position(0)).count(), 0);
        assert_eq!(self.store().filled_queues(), []);
        assert_eq!(self.kept(), []);
        assert_eq!(self.rows::<KeptKeys>(tables::all()), []);
        assert_eq!(self.rows::<Lingering>(tables::all()), []);
        assert_eq!(self.rows::<Attempts>(tables::all()), []);
        let total = self.store().get::<KeptTotals>(&()).unwrap().unwrap_or_default();
        assert_eq!((total.records, total.bytes), (0, 0));
    }
}
