//! Retention's sweeps, with other steps between their commands.

use std::time::Duration;

use halfmoon::Policy;
use halfmoon::retention::Facts;
use halfmoon::rules::Command;
use halfmoon_protocol::Position;
use halfmoon_store::tables::Counters;
use halfmoon_store::{Error, Segment};

use super::{GROUP_NAMES, Run};
use crate::audit::queue_of;
use crate::model::GROUPS;

/// Why a sweep ended early.
enum Cut {
    /// As if the broker were stopping.
    Interrupted,
    Failed(Error),
}

impl From<Error> for Cut {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Run {
    pub(super) fn sweep(&mut self) {
        self.commit();
        self.model().count("sweeps");
        let (facts, store) = (self.facts(), self.machine.store().clone());
        let mut sweeper = std::mem::take(&mut self.sweeper);
        let swept = sweeper.sweep(&store, &facts, |command| {
            while self.one_in(2) {
                self.step();
            }
            // Each of these can make a record needed that the sweep has just found to be free.
            match self.rng.u32(..6) {
                0 | 1 => self.report_too_late(),
                2 => self.give_late_verdict(),
                _ => {}
            }
            if self.one_in(30) {
                return Err(Cut::Interrupted);
            }
            self.apply_for_sweep(command, &facts);
            Ok(())
        });
        if let Err(Cut::Failed(error)) = swept {
            panic!("retention is stuck: {error}");
        }
        self.sweeper = sweeper;
    }

    /// The log is cut into a few segments, which claim to be so large that any copying is worth it.
    fn facts(&mut self) -> Facts {
        let store = self.machine.store();
        let (start, end) =
            (store.log_start(), store.get::<Counters>(&()).unwrap().unwrap().next_position);
        let mut cuts = vec![start.0, self.rng.u64(start.0..=end.0), self.rng.u64(start.0..=end.0)];
        cuts.extend(self.rng.bool().then_some(end.0));
        cuts.sort_unstable();
        cuts.dedup();
        let segment = |ends: &[u64]| Segment {
            first: Position(ends[0]),
            end: Position(ends[1]),
            bytes: 1 << 40,
        };
        let segments: Vec<_> = cuts.windows(2).map(segment).collect();
        let retention_bytes = self.one_in(5).then_some(1 << 40);
        let online: [_; GROUPS] = std::array::from_fn(|_| self.one_in(3));
        Facts {
            now: self.model().now,
            elapsed: std::mem::take(&mut self.unswept),
            policy: Policy { retention_bytes, ..self.policy.clone() },
            online: GROUP_NAMES
                .into_iter()
                .zip(online)
                .filter(|it| it.1)
                .map(|it| it.0.into())
                .collect(),
            stored_bytes: segments.iter().map(|segment| segment.bytes).sum(),
            segments,
            free_bytes: u64::MAX,
            ..Facts::default()
        }
    }

    /// Has the model judge whatever `command` removes.
    fn apply_for_sweep(&mut self, command: Command, facts: &Facts) {
        if matches!(command, Command::BeginSweep(_)) {
            for (group, name) in self.model().groups.iter_mut().zip(GROUP_NAMES) {
                let is_online = facts.online.contains(name);
                group.offline_for =
                    if is_online { Duration::ZERO } else { group.offline_for + facts.elapsed };
            }
        }
        self.apply_any(command).unwrap();
        self.write_batch();
        let store = self.machine.store().clone();
        for place in Vec::from_iter(self.model().queues.keys().copied()) {
            let start = queue_of(&store, place).map_or(0, |queue| store.offsets(queue).start.0);
            self.model().trim(place, start, facts.now, facts.policy.retention_bytes.is_some());
        }
        let mut reader = store.reader();
        for id in 0..self.model().messages.len() {
            if !self.model().messages[id].is_gone
                && reader.record(self.position_of(id)).unwrap().is_none()
            {
                self.model().remove(id, facts.now);
            }
        }
        self.audit(true);
    }
}
