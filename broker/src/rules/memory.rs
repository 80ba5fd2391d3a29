//! What lets a node of a cluster restart, or start from another's store, and then decide exactly as
//! the nodes that kept running.
//!
//! Most of what [`State`] holds in memory is rebuilt from the store. [`Memory`] is the rest. Which
//! halves a resend may join is rebuilt by their age, which needs a clock that does not go back.

use std::time::Duration;

use bytes::Bytes;
use halfmoon_protocol::{Position, Timestamp};
use halfmoon_store::tables::Replication;
use serde::{Deserialize, Serialize};

use super::{Command, Outcome, Refusal, State};
use crate::Policy;

/// For a new leader whose clock is behind by no more than this, time stands still until it has caught
/// up. A larger step means that the old one's clock was wrong.
const CLOCK_SKEW: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    pub(super) now: Timestamp,
    pub(super) policy: Policy,
    /// The clock has not gone back since this position was stored.
    pub(super) steady_from: Position,
}

impl State {
    /// What [`resume`](Self::resume) needs besides the store.
    pub fn memory(&self) -> Memory {
        Memory { now: self.now, policy: self.policy.clone(), steady_from: self.halves.steady_from }
    }

    /// Applies what a leader proposed when its clock said `now`. Nodes commit after different entries,
    /// which must leave no trace, so [`must_commit`](Self::must_commit) is to be asked next.
    pub fn apply_entry(
        &mut self,
        commands: Vec<Command>,
        now: Timestamp,
    ) -> halfmoon_store::Result<Vec<Result<Outcome, Refusal>>> {
        if now + CLOCK_SKEW < self.now {
            self.restart_clock(now);
        }
        let now = now.max(self.now);
        let outcomes = commands.into_iter().map(|command| self.apply(command, now));
        let outcomes = outcomes.collect::<halfmoon_store::Result<_>>()?;
        self.write_gathered()?;
        Ok(outcomes)
    }

    /// Whether the next entry could tell that the open batch is not committed yet.
    pub fn must_commit(&self) -> bool {
        self.store.deletes_ranges()
    }

    /// Sets the clock to any time. No resend joins a half from before.
    pub fn restart_clock(&mut self, now: Timestamp) {
        self.now = now;
        self.file_young_halves();
        self.halves.forget_before(self.store.next_position());
    }

    /// Stores `row` with the open batch.
    pub fn note_replicated(&mut self, row: Bytes) {
        self.store.put::<Replication>(&(), &row);
    }
}
