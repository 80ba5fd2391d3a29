//! Checks: asking for a verdict that has not arrived, and parking a transaction when they run out.
//!
//! A check counts only when it is handed to a live producer, so with none connected a transaction
//! just waits. Choosing that producer is the [checker](crate::checker)'s job.

use halfmoon_protocol::{Name, Position, Timestamp};
use halfmoon_store::tables::{NextStep, OpenTransaction};
use halfmoon_store::{Happening, Source};
use serde::{Deserialize, Serialize};

use super::open_halves::Stage;
use super::{Effect, Refusal, Rule, State, Stop, Trouble};

/// Counts a check that is about to go to `client`, and gives its number. `None` means that the
/// transaction has moved on, and must not be checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub position: Position,
    pub client: Name,
}

impl Rule for Check {
    type Output = Option<u32>;

    fn apply(self, state: &mut State) -> Result<Option<u32>, Stop> {
        let Some(mut open) = state.open_half(self.position)? else { return Ok(None) };
        let was = Stage::of(&open);
        if !matches!(open.next, NextStep::Check(at) if at <= state.now) {
            return Ok(None);
        }
        open.checks += 1;
        open.silent.push(self.client.clone());
        open.next = state.step_after(open.checks, state.now + state.policy.check_interval);
        state.update_open_half(self.position, was, &open);
        state.note(self.position, Happening::Checked { client: self.client });
        Ok(Some(open.checks))
    }
}

/// Gives back check `number`, whose producer left before it could be sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WithdrawCheck {
    pub position: Position,
    pub number: u32,
}

impl Rule for WithdrawCheck {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let open = state.open_half(self.position)?;
        let Some(mut open) = open.filter(|open| open.checks == self.number) else { return Ok(()) };
        let was = Stage::of(&open);
        open.next = NextStep::Check(state.now);
        open.checks = open.checks.saturating_sub(1);
        open.silent.pop();
        state.update_open_half(self.position, was, &open);
        state.note(self.position, Happening::CheckWithdrawn);
        Ok(())
    }
}

/// Gives a parked transaction a fresh budget of checks, of which the first is due at once. One that
/// is still being checked is left as it is, so repeating this changes nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResumeChecks {
    pub position: Position,
    /// Who asks for it.
    pub by: Name,
}

impl Rule for ResumeChecks {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let open = state.open_half(self.position)?.ok_or(Refusal::NotOpen(self.position))?;
        if open.next == NextStep::None {
            state.check_now(self.position, open, self.by);
        }
        Ok(())
    }
}

impl State {
    /// What happens `at` to a transaction that has had this many `checks`. The last check gets as
    /// long to be answered as the others.
    pub(super) fn step_after(&self, checks: u32, at: Timestamp) -> NextStep {
        if checks < self.policy.max_checks { NextStep::Check(at) } else { NextStep::Park(at) }
    }

    /// Makes the next check due now. If there was to be none, the budget starts afresh.
    pub(super) fn check_now(&mut self, position: Position, mut open: OpenTransaction, by: Name) {
        let was = Stage::of(&open);
        if !matches!(open.next, NextStep::Check(_)) {
            (open.checks, open.silent) = (0, Vec::new());
        }
        open.next = self.step_after(open.checks, self.now);
        self.update_open_half(position, was, &open);
        self.note(position, Happening::ChecksResumed { by });
    }

    pub(super) fn record_unknown(
        &mut self,
        position: Position,
        mut open: OpenTransaction,
        source: Source,
        by: Name,
    ) {
        // An answer may come on a new connection that has not said who it is. It is then taken to
        // be from whoever was asked last.
        let asked = open.silent.iter().find(|&client| *client == by).or(open.silent.last());
        if let (Source::Check, Some(asked)) = (source, asked.cloned()) {
            open.silent.retain(|client| *client != asked);
            self.update_open_half(position, Stage::of(&open), &open);
        }
        self.note(position, Happening::Unknown { source, by });
    }

    /// Stops asking. The transaction stays open for a late verdict or an operator.
    pub(super) fn park(&mut self, position: Position) -> Result<(), Stop> {
        if let Some(mut open) = self.open_half(position)? {
            let was = Stage::of(&open);
            open.next = NextStep::None;
            self.update_open_half(position, was, &open);
            self.note(position, Happening::Parked);
            self.effects.push(Effect::Trouble(Trouble::Parked { producer_group: open.group }));
        }
        Ok(())
    }
}
