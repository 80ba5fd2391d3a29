//! Takes running jobs forward, one small step of each in turn, so that sends never wait long.
//!
//! It keeps nothing but the time of each job's next step. After a restart it finds them in the store.

use std::collections::BTreeMap;
use std::time::Duration;

use halfmoon_store::JobId;
use halfmoon_store::tables::{self, Jobs, RunningJobs};
use tokio::time::{Instant, timeout_at};
use tracing::warn;

use crate::admin::{Admin, search};
use crate::broker::Failure;
use crate::rules::AdvanceJob;

/// The most messages in one step. Sends wait behind it.
const STEP_MESSAGES: u32 = 256;
/// A job with a rate spreads each second's messages over this many steps.
const STEPS_PER_SECOND: u32 = 10;
const OVERLOAD_PAUSE: Duration = Duration::from_millis(100);
const FAILURE_PAUSE: Duration = Duration::from_secs(60);
const IDLE: Duration = Duration::from_secs(3600);

impl Admin {
    /// Runs until the broker stops.
    pub async fn run_jobs(self) -> Result<(), Failure> {
        let mut due = BTreeMap::<JobId, Instant>::new();
        loop {
            let running = self.broker.read(|store| {
                store.scan::<RunningJobs>(tables::all()).collect::<halfmoon_store::Result<Vec<_>>>()
            });
            let running = running.await?.into_iter();
            due =
                running.map(|(job, ())| (job, *due.entry(job).or_insert(Instant::now()))).collect();
            for (&job, at) in &mut due {
                let now = Instant::now();
                if self.broker.writer.is_overloaded() {
                    *at = (now + OVERLOAD_PAUSE).max(*at);
                } else if *at <= now {
                    *at = now + self.step(job).await?;
                }
            }
            let next = due.values().min().copied().unwrap_or(Instant::now() + IDLE);
            if next > Instant::now() {
                _ = timeout_at(next, self.broker.job_started.notified()).await;
            }
        }
    }

    /// Takes one step, and says how long its messages take at the job's rate.
    async fn step(&self, id: JobId) -> Result<Duration, Failure> {
        let admin = self.clone();
        let planned = self.broker.read(move |store| {
            let Some(job) = store.get::<Jobs>(&id)? else { return Ok(None) };
            let rate = job.order.rate;
            let most = rate.map_or(STEP_MESSAGES, |rate| rate / STEPS_PER_SECOND);
            let (most, mut messages) = (most.clamp(1, STEP_MESSAGES) as usize, Vec::new());
            let stretch =
                admin.walk_order(store, &job.order, job.next..job.end, |position, _| {
                    search::push(&mut messages, position, most)
                })?;
            let pause = rate.map(|rate| Duration::from_secs(messages.len() as u64) / rate);
            let (examined, next) = (stretch.examined, stretch.next);
            Ok(Some((AdvanceJob { job: id, from: job.next, messages, examined, next }, pause)))
        });
        let planned = match planned.await {
            // Stopping the broker would leave no way to cancel the job that stops it.
            Err(Failure::Store(error)) => {
                warn!("job {} cannot go on for now, and can be cancelled: {error}", id.0);
                return Ok(FAILURE_PAUSE);
            }
            planned => planned?,
        };
        let Some((step, pause)) = planned else { return Ok(IDLE) };
        self.broker.propose(step).await?;
        Ok(pause.unwrap_or_default())
    }
}
