//! Starting, previewing, watching and cancelling jobs.

mod order;
mod runner;

use halfmoon_protocol::api::{self, JobOutcome};
use halfmoon_protocol::{Message, Position};
use halfmoon_store::JobId;
use halfmoon_store::tables::{Actor, Job, JobResults, Jobs, Order};
use itertools::Itertools;
use tracing::info;

use super::audit::{describe_actor, newest_first};
use super::search::{self, Stretch};
use super::{Admin, Result};
use crate::broker::Failure;
use crate::reads::Delivery;
use crate::rules::{CancelJob, Refusal, RehearseJob, StartJob, StartJobAs};

impl Admin {
    /// Starts a job, which goes on by itself. If one of its ids is wrong, nothing is done. A shard's part
    /// of a job is given its `number`.
    pub async fn start_job(
        &self,
        new: api::NewJob,
        number: Option<u64>,
        actor: Actor,
    ) -> Result<api::Job> {
        let order = self.order(new, actor).await?;
        let (action, who) = (order.task.action, order.actor.who.clone());
        let JobId(job) = match number {
            Some(number) => self.broker.propose(StartJobAs(JobId(number), order)).await?,
            None => self.broker.propose(StartJob(order)).await?,
        };
        info!(job, ?action, ?who, "started a job");
        self.job(job).await
    }

    /// One page of the results that a job would have.
    pub async fn preview_job(
        &self,
        new: api::NewJob,
        page: api::PageRequest,
        actor: Actor,
    ) -> Result<api::Page<api::JobResult>> {
        let limit = search::limit(page)?;
        let order = self.order(new, actor).await?;
        let (task, range) =
            (order.task.clone(), Position(page.from.unwrap_or(0))..Position(u64::MAX));
        let read = self.read(move |admin, store| {
            let mut found = Vec::new();
            let stretch = admin.walk_order(store, &order, range, |position, message| {
                let result = admin.result(position, message, JobOutcome::Done);
                search::push(&mut found, (position, result), limit)
            })?;
            Ok((found, stretch))
        });
        let (found, stretch) = read.await?;
        let (messages, results): (_, Vec<_>) = found.into_iter().unzip();
        let outcomes = self.broker.propose(RehearseJob { task, messages }).await?;
        let results = results.into_iter().zip(outcomes);
        Ok(stretch.page(results.map(|(it, outcome)| api::JobResult { outcome, ..it }).collect()))
    }

    /// One page of the jobs, newest first.
    pub async fn jobs(&self, page: api::PageRequest) -> Result<api::Page<api::Job>> {
        let limit = search::limit(page)?;
        self.read(move |_, store| {
            let rows =
                store.scan_backwards::<Jobs>(JobId(0)..=JobId(page.from.unwrap_or(u64::MAX)));
            newest_first(rows.map_ok(|(id, job)| describe(id, job)), limit, |job| job.id)
        })
        .await
    }

    pub async fn job(&self, id: u64) -> Result<api::Job> {
        let job = self.read(move |_, store| store.get::<Jobs>(&JobId(id))).await?;
        Ok(describe(JobId(id), job.ok_or(Failure::Refused(Refusal::NoSuchJob(id)))?))
    }

    /// One page of what a job has done to each message.
    pub async fn job_results(
        &self,
        id: u64,
        page: api::PageRequest,
    ) -> Result<api::Page<api::JobResult>> {
        let (id, limit) = (JobId(self.job(id).await?.id), search::limit(page)?);
        self.read(move |admin, store| {
            let from = Position(page.from.unwrap_or(0));
            let steps = store.scan::<JobResults>((id, from)..=(id, Position(u64::MAX)));
            let rows = steps.map_ok(|(_, results)| results).flatten_ok();
            let (mut reader, mut items) = (store.reader(), Vec::new());
            let stretch = Stretch::walk(rows.filter_ok(|&(at, _)| at >= from), |at, outcome| {
                let result = match Delivery::unless_expired(&mut reader, at)? {
                    Some(found) => admin.result(at, found.message(), outcome),
                    None => admin.result_for_expired(at, outcome),
                };
                search::push(&mut items, result, limit)
            })?;
            Ok(stretch.page(items))
        })
        .await
    }

    /// Stops a job. What it has done stays done.
    pub async fn cancel_job(&self, id: u64, actor: Actor) -> Result<api::Job> {
        self.broker.propose(CancelJob { job: JobId(id), actor }).await?;
        self.job(id).await
    }

    fn result(&self, first: Position, message: &Message, outcome: JobOutcome) -> api::JobResult {
        let (id, offset_id) = self.ids(first, message);
        let (topic, keys) = (message.original_topic().into(), message.keys().map(Into::into));
        api::JobResult { id, offset_id, topic, keys: keys.collect(), outcome, expired: false }
    }

    fn result_for_expired(&self, first: Position, outcome: JobOutcome) -> api::JobResult {
        let (offset_id, (topic, keys)) = (self.offset_id(first), Default::default());
        api::JobResult { id: offset_id.clone(), offset_id, topic, keys, outcome, expired: true }
    }
}

fn describe(JobId(id): JobId, job: Job) -> api::Job {
    let Order { task, description, rate, total, actor, .. } = job.order;
    api::Job {
        id,
        action: task.action,
        group: task.group.map(|(_, name)| name),
        selection: description,
        rate,
        actor: describe_actor(actor),
        state: job.state,
        failure: job.failure,
        started_at: job.started_at,
        ended_at: job.ended_at,
        total: if job.state == api::JobState::Finished {
            job.examined
        } else {
            total.max(job.examined)
        },
        examined: job.examined,
        done: job.done,
        unchanged: job.unchanged,
        refused: job.refused,
    }
}
