//! What an operator's action does to one dead letter or transaction, as it stands at that moment.
//!
//! An operator can decide what has no verdict, and can end a conflict: by accepting the verdict that
//! holds, or by delivering what was rolled back. A commit cannot be undone, and a rollback that
//! nobody has contradicted is final.

use std::sync::Arc;

use halfmoon_protocol::api::{Action, JobOutcome};
use halfmoon_protocol::{Name, Position, Verdict};
use halfmoon_store::tables::{Conflicts, DeadLetters, Group, OpenTransaction, Task};
use halfmoon_store::{Closure, GroupId, Happening, JobId, Source};

use super::{Refusal, State, Stop};

pub(super) enum Repair {
    Nothing(JobOutcome),
    Replay(Arc<Group>),
    Discard(GroupId),
    CheckNow(OpenTransaction),
    Decide(Verdict, OpenTransaction),
    /// Gives a conflict that is rolled back the operator's own verdict.
    Redecide(Verdict, OpenTransaction),
    Accept(OpenTransaction),
}

impl Repair {
    pub fn outcome(&self) -> JobOutcome {
        match self {
            Self::Nothing(outcome) => *outcome,
            _ => JobOutcome::Done,
        }
    }
}

impl State {
    /// Refuses a task whose group is gone, or could not receive its replays.
    pub(super) fn check_task(&mut self, task: &Task) -> Result<(), Stop> {
        match self.group_of_task(task)? {
            Some(group) if task.action == Action::Replay => self.check_receives_retries(&group),
            _ => Ok(()),
        }
    }

    fn group_of_task(&self, task: &Task) -> Result<Option<Arc<Group>>, Refusal> {
        let Some((id, name)) = &task.group else { return Ok(None) };
        let group = self.store.catalog().groups.numbered(*id).cloned();
        group.map(Some).ok_or_else(|| Refusal::NoSuchGroup(name.clone()))
    }

    /// A message that has died since `end` is left alone, or a broken consumer could keep a replay
    /// going for ever.
    pub(super) fn plan_repair(
        &mut self,
        task: &Task,
        position: Position,
        end: Position,
    ) -> Result<Repair, Stop> {
        let Some(group) = self.group_of_task(task)? else {
            return self.plan_for_transaction(task.action, position);
        };
        let dead = self.store.get::<DeadLetters>(&(group.id, position))?;
        Ok(match (task.action, dead.filter(|dead| dead.letter < end)) {
            (Action::Replay, Some(_)) => Repair::Replay(group),
            (Action::Discard, Some(_)) => Repair::Discard(group.id),
            _ => Repair::Nothing(JobOutcome::Unchanged),
        })
    }

    fn plan_for_transaction(&mut self, action: Action, position: Position) -> Result<Repair, Stop> {
        use {Action::*, JobOutcome::*};
        if let Some(open) = self.open_half(position)? {
            return Ok(match action {
                Check => Repair::CheckNow(open),
                Commit if !self.has_topic(open.queue.topic) => Repair::Nothing(TopicDeleted),
                Commit => Repair::Decide(Verdict::Commit, open),
                Rollback => Repair::Decide(Verdict::Rollback, open),
                _ => Repair::Nothing(Unchanged),
            });
        }
        let Some(settled) = self.settled_half(position)? else {
            return Ok(Repair::Nothing(Unchanged));
        };
        let is_conflict = self.store.get::<Conflicts>(&position)?.is_some();
        Ok(match (action, settled.holds) {
            (Commit, Verdict::Rollback) if !self.has_topic(settled.half.queue.topic) => {
                Repair::Nothing(TopicDeleted)
            }
            (Commit, Verdict::Rollback) if is_conflict => {
                Repair::Redecide(Verdict::Commit, settled.half)
            }
            (Commit, Verdict::Rollback) => Repair::Nothing(AlreadyRolledBack),
            (Rollback, Verdict::Commit) => Repair::Nothing(AlreadyCommitted),
            // Left as a check's answer, the rollback would still give way to the sender's commit.
            (Rollback | Accept, _) if is_conflict && settled.is_provisional => {
                Repair::Redecide(Verdict::Rollback, settled.half)
            }
            (Commit | Rollback | Accept, _) if is_conflict => Repair::Accept(settled.half),
            _ => Repair::Nothing(Unchanged),
        })
    }

    pub(super) fn repair(
        &mut self,
        position: Position,
        repair: Repair,
        job: JobId,
        by: &Name,
    ) -> Result<(), Stop> {
        if repair.outcome() == JobOutcome::Done {
            self.note(position, Happening::Ordered { job });
            self.linger(position);
        }
        match repair {
            Repair::Nothing(_) => {}
            Repair::Replay(group) => self.replay(&group, position)?,
            Repair::Discard(group) => self.close_dead_letter(group, position, Closure::Discarded),
            Repair::CheckNow(open) => self.check_now(position, open, by.clone()),
            Repair::Decide(verdict, open) => {
                self.remove_open_half(position, &open);
                self.tally_verdict(verdict, &open);
                self.decide(position, &open, verdict, Source::Operator, by.clone());
            }
            Repair::Redecide(verdict, half) => {
                self.end_conflict(position, &half)?;
                self.decide(position, &half, verdict, Source::Operator, by.clone());
            }
            Repair::Accept(half) => {
                self.end_conflict(position, &half)?;
                self.note(position, Happening::Accepted);
            }
        }
        Ok(())
    }
}
