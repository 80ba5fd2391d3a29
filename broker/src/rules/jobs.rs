//! Jobs: an operator's [repair](super::repairs) of any number of messages, a step at a time.
//!
//! A job goes through its messages in order of position. A step's repairs, their results and the
//! job's new place are one write, so after a crash it goes on where it was and repeats nothing.
//! Choosing each step's messages, and when, is the [runner](crate::admin)'s job.

use halfmoon_protocol::Position;
use halfmoon_protocol::api::{Act, Action, JobOutcome, JobState};
use halfmoon_store::JobId;
use halfmoon_store::tables::{Actor, Deed, Job, JobResults, Jobs, Order, RunningJobs, Task};
use serde::{Deserialize, Serialize};

use super::{Effect, Refusal, Rule, State, Stop};

/// Starts a job, and records who did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StartJob(pub Order);

impl Rule for StartJob {
    type Output = JobId;

    fn apply(self, state: &mut State) -> Result<JobId, Stop> {
        self.start(state, |state| state.next_number(|last| &mut last.job).map(JobId))
    }
}

impl StartJob {
    pub(super) fn start(
        self,
        state: &mut State,
        number: impl FnOnce(&mut State) -> Result<JobId, Stop>,
    ) -> Result<JobId, Stop> {
        let Self(order) = self;
        state.check_task(&order.task)?;
        let id = number(state)?;
        let act = match order.task.action {
            Action::Replay => Act::Replay,
            Action::Discard => Act::Discard,
            Action::Check => Act::Check,
            Action::Commit => Act::Commit,
            Action::Rollback => Act::Rollback,
            Action::Accept => Act::Accept,
        };
        let (actor, detail) = (order.actor.clone(), order.description.clone());
        state.audit(Deed { actor, act, subject: subject(&order.task), detail }, Some(id))?;
        let job = Job {
            order,
            state: JobState::Running,
            failure: None,
            started_at: state.now,
            ended_at: None,
            next: Position(0),
            end: state.store.next_position(),
            examined: 0,
            done: 0,
            unchanged: 0,
            refused: 0,
        };
        state.store.put::<Jobs>(&id, &job);
        state.store.put::<RunningJobs>(&id, &());
        state.effects.push(Effect::JobStarted);
        Ok(id)
    }
}

fn subject(task: &Task) -> String {
    task.group.as_ref().map_or("transactions", |(_, name)| name).into()
}

/// Takes a job one step on. It does nothing unless the job is running and stands at `from`. The
/// proposer should have read the messages' records, which may be old.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AdvanceJob {
    pub job: JobId,
    pub from: Position,
    /// First positions, in order.
    pub messages: Vec<Position>,
    /// How many were looked at to find those.
    pub examined: u64,
    /// Where the next step starts, unless this is the last.
    pub next: Option<Position>,
}

impl Rule for AdvanceJob {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let (id, mut job) = (self.job, state.job(self.job)?);
        if job.state != JobState::Running || job.next != self.from {
            return Ok(());
        }
        match state.check_task(&job.order.task) {
            Err(Stop::Refused(refusal)) => {
                job.failure = Some(refusal.to_string());
                state.end_job(id, job, JobState::Failed);
                return Ok(());
            }
            checked => checked?,
        }
        let mut results = Vec::with_capacity(self.messages.len());
        for position in self.messages {
            let repair = state.plan_repair(&job.order.task, position, job.end)?;
            let outcome = repair.outcome();
            state.repair(position, repair, id, &job.order.actor.who)?;
            results.push((position, outcome));
            *match outcome {
                JobOutcome::Done => &mut job.done,
                JobOutcome::Unchanged => &mut job.unchanged,
                JobOutcome::AlreadyCommitted
                | JobOutcome::AlreadyRolledBack
                | JobOutcome::TopicDeleted => &mut job.refused,
            } += 1;
        }
        if let Some(&(last, _)) = results.last() {
            state.store.put::<JobResults>(&(id, last), &results);
        }
        job.examined += self.examined;
        match self.next.filter(|&next| next < job.end) {
            Some(next) => state.store.put::<Jobs>(&id, &Job { next, ..job }),
            None => state.end_job(id, job, JobState::Finished),
        }
        Ok(())
    }
}

/// Stops a job for good. One that has ended stays as it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CancelJob {
    pub job: JobId,
    pub actor: Actor,
}

impl Rule for CancelJob {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let job = state.job(self.job)?;
        if job.state == JobState::Running {
            let (subject, detail) = (subject(&job.order.task), format!("after {} done", job.done));
            let deed = Deed { actor: self.actor, act: Act::CancelJob, subject, detail };
            state.audit(deed, Some(self.job))?;
            state.end_job(self.job, job, JobState::Cancelled);
        }
        Ok(())
    }
}

/// Asks what a job would do to `messages`. It changes none of them, and is a command so that a dry
/// run is decided by the same rules as the real one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RehearseJob {
    pub task: Task,
    pub messages: Vec<Position>,
}

impl Rule for RehearseJob {
    type Output = Vec<JobOutcome>;

    fn apply(self, state: &mut State) -> Result<Vec<JobOutcome>, Stop> {
        state.check_task(&self.task)?;
        let end = state.store.next_position();
        let outcome = |position| Ok(state.plan_repair(&self.task, position, end)?.outcome());
        self.messages.into_iter().map(outcome).collect()
    }
}

impl State {
    fn job(&self, id: JobId) -> Result<Job, Stop> {
        Ok(self.store.get::<Jobs>(&id)?.ok_or(Refusal::NoSuchJob(id.0))?)
    }

    fn end_job(&mut self, id: JobId, job: Job, state: JobState) {
        self.store.put::<Jobs>(&id, &Job { state, ended_at: Some(self.now), ..job });
        self.store.delete::<RunningJobs>(&id);
    }
}
