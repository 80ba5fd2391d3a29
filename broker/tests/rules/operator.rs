//! The world's operator, and the runner of that operator's jobs.

use halfmoon::rules::{AdvanceJob, Backoff, Refusal, RehearseJob, StartJob};
use halfmoon_protocol::Position;
use halfmoon_protocol::api::{Action, JobOutcome, Via};
use halfmoon_store::JobId;
use halfmoon_store::tables::{
    self, Actor, Conflicts, DeadLetterCount, DeadLetterCounts, Job, JobResults, Jobs, NextStep,
    OpenTransactions, Order, ParkedTransactions, Selection, Task, TransactionCount,
    TransactionCounts,
};

use crate::world::*;

pub fn alice() -> Actor {
    let why = Some("ticket 7".into());
    Actor { who: "alice".into(), address: "127.0.0.1:4000".into(), via: Via::Api, why }
}

/// A step that takes `messages` from the start of a job to its end.
pub fn only_step(job: JobId, messages: &[Position]) -> AdvanceJob {
    let examined = messages.len() as u64;
    AdvanceJob { job, from: Position(0), messages: messages.into(), examined, next: None }
}

impl World {
    /// Three dead letters of [`GROUP`].
    pub fn three_dead_letters(&mut self) -> [Position; 3] {
        ["a", "b", "c"].map(|body| {
            let first = self.send(body);
            self.report(GROUP, first, Backoff::Never);
            first
        })
    }

    fn task(&self, action: Action) -> Task {
        let is_for_letters = matches!(action, Action::Replay | Action::Discard);
        let group = is_for_letters.then(|| (self.store().group(GROUP).unwrap().id, GROUP.into()));
        Task { action, group }
    }

    pub fn stage_start(&mut self, action: Action, messages: &[Position]) -> Result<JobId, Refusal> {
        let order = Order {
            task: self.task(action),
            selection: Selection::Listed(messages.into()),
            description: "some".into(),
            rate: None,
            total: messages.len() as u64,
            actor: alice(),
        };
        self.stage(StartJob(order))
    }

    /// Runs a whole job in the open batch, and gives what its dry run had predicted.
    pub fn stage_job(
        &mut self,
        action: Action,
        messages: &[Position],
    ) -> Result<Vec<JobOutcome>, Refusal> {
        let predicted =
            self.stage(RehearseJob { task: self.task(action), messages: messages.into() });
        let job = self.stage_start(action, messages)?;
        self.stage(only_step(job, messages))?;
        predicted
    }

    /// What a job does to one message, which must be what its dry run said.
    pub fn repair(&mut self, action: Action, position: Position) -> Result<JobOutcome, Refusal> {
        let predicted = self.stage_job(action, &[position]);
        self.commit();
        let outcome = predicted?[0];
        assert_eq!(self.rows::<JobResults>(tables::all()).pop().unwrap().1, [(position, outcome)]);
        Ok(outcome)
    }

    /// How many dead letters a replay of this one returns.
    pub fn replay(&mut self, first: Position) -> Result<usize, Refusal> {
        Ok(usize::from(self.repair(Action::Replay, first)? == JobOutcome::Done))
    }

    pub fn job(&self, id: JobId) -> Job {
        self.store().get::<Jobs>(&id).unwrap().unwrap()
    }

    pub fn transaction_count(&self) -> TransactionCount {
        self.store().get::<TransactionCounts>(&PRODUCERS.into()).unwrap().unwrap_or_default()
    }

    /// Compares what the rules have counted with what is there.
    pub fn assert_counts_are_right(&self) {
        let rows = self.rows::<OpenTransactions>(tables::all()).into_iter();
        let (parked, open): (Vec<_>, Vec<_>) = rows.partition(|(_, it)| it.next == NextStep::None);
        let counted = TransactionCount {
            open: open.len() as u64,
            checked: open.iter().filter(|(_, it)| it.checks > 0).count() as u64,
            parked: parked.len() as u64,
            conflicts: self.rows::<Conflicts>(tables::all()).len() as u64,
        };
        assert_eq!(self.transaction_count(), counted);
        let parked: Vec<_> = parked.into_iter().map(|(position, _)| (position, ())).collect();
        assert_eq!(self.rows::<ParkedTransactions>(tables::all()), parked);

        let letters = self.dead_letters(GROUP);
        let open = letters.len() as u64;
        let counted = letters.first().map(|&(first, _)| DeadLetterCount { open, first });
        assert_eq!(self.rows::<DeadLetterCounts>(tables::all()).pop().map(|row| row.1), counted);
    }
}
