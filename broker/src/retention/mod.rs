//! The sweeper, which finds what has expired and proposes the [steps](crate::rules::BeginSweep) that
//! remove it.
//!
//! A sweep trims the queues, releases kept records, drops the oldest segments of the log, and
//! forgets old jobs and audit entries. It reads no clock and talks to nobody: it is told the
//! [`Facts`], and hands each command to its caller. Other commands may come between any two of its.

mod expiry;
mod needs;
mod releases;
mod timer;
mod trims;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use halfmoon_protocol::{Name, Position, QueueOffset, Timestamp};
use halfmoon_store::tables::{
    self, Absences, Audit, BroadcastTopics, Jobs, Serials, Sweep, Sweeps, Topic,
};
use halfmoon_store::{Error, Queue, Segment, Store};
use itertools::Itertools;

pub(crate) use self::timer::run;
use crate::Policy;
use crate::rules::{BeginSweep, Command, ForgetAudit, ForgetJob, STEP_ROWS};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// Jobs stay this long after their end, or for the broker's retention if that is longer.
const JOBS_KEPT_FOR: Duration = DAY.saturating_mul(30);
const AUDIT_KEPT_FOR: Duration = DAY.saturating_mul(400);
const AUDIT_ENTRIES: u64 = 1_000_000;

/// All that a sweep knows besides what is in the store.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub now: Timestamp,
    /// How long the broker has run since the last sweep.
    pub elapsed: Duration,
    pub policy: Policy,
    pub cluster: Name,
    /// The consumer groups that have had a clustering member in that time.
    pub online: BTreeSet<Name>,
    /// The topics that a broadcasting member has subscribed to in that time.
    pub broadcast: BTreeSet<Name>,
    /// The parts of the log that can be dropped, oldest first. Any will do, as far as safety goes.
    pub segments: Vec<Segment>,
    /// What counts against the size limit.
    pub stored_bytes: u64,
    /// The room that there is for copying records.
    pub free_bytes: u64,
}

/// What one sweep leaves for the next. It only saves reading, so a restart may lose it.
#[derive(Default)]
pub struct Sweeper {
    /// For each queue, an offset before which no entry refers to what is left of the log.
    scanned: BTreeMap<Queue, QueueOffset>,
    /// Where the last sweep stopped looking at kept records.
    release_from: Position,
}

impl Sweeper {
    /// Sweeps once. `apply` must return only when its command has been committed, and can end the
    /// sweep with an error at any step.
    pub fn sweep<E: From<Error>>(
        &mut self,
        store: &Store,
        facts: &Facts,
        mut apply: impl FnMut(Command) -> Result<(), E>,
    ) -> Result<(), E> {
        apply(roll_call(store, facts)?.into())?;
        let sweep = store.get::<Sweeps>(&())?.unwrap_or_default();
        let round = Round { store, facts, sweep, crowded_out: crowded_out(store, facts)? };
        let log_start = store.log_start();
        round.trim_queues(&mut apply)?;
        round.release_kept(&mut self.release_from, &mut apply)?;
        round.expire_log(&mut self.scanned, &mut apply)?;
        round.forget_jobs(&mut apply)?;
        round.forget_audit(&mut apply)?;
        Ok(store.reclaim(log_start..store.log_start())?)
    }
}

/// One sweep.
struct Round<'a> {
    store: &'a Store,
    facts: &'a Facts,
    sweep: Sweep,
    /// What came before this has to go for the store to fit its size limit.
    crowded_out: Timestamp,
}

/// Commits a command.
trait Apply<E>: FnMut(Command) -> Result<(), E> {}

impl<E, F: FnMut(Command) -> Result<(), E>> Apply<E> for F {}

impl Round<'_> {
    /// What came to `topic` before this time has expired by age.
    fn aged_out(&self, topic: &Topic) -> Timestamp {
        self.facts.now - topic.config.retention.unwrap_or(self.facts.policy.retention)
    }

    /// The same, by age or by size.
    fn horizon(&self, topic: &Topic) -> Timestamp {
        self.aged_out(topic).max(self.crowded_out)
    }

    fn forget_jobs<E: From<Error>>(&self, apply: &mut impl Apply<E>) -> Result<(), E> {
        let horizon = self.facts.now - JOBS_KEPT_FOR.max(self.facts.policy.retention);
        for row in self.store.scan::<Jobs>(tables::all()) {
            let (id, job) = row?;
            if job.started_at >= horizon {
                break;
            }
            while job.ended_at.is_some_and(|at| at < horizon)
                && self.store.get::<Jobs>(&id)?.is_some()
            {
                apply(ForgetJob(id).into())?;
            }
        }
        Ok(())
    }

    fn forget_audit<E: From<Error>>(&self, apply: &mut impl Apply<E>) -> Result<(), E> {
        let newest = self.store.get::<Serials>(&())?.unwrap_or_default().audit;
        let old = self.store.scan::<Audit>(tables::all()).take_while(|row| {
            let Ok((number, entry)) = row else { return true };
            number + AUDIT_ENTRIES <= newest || entry.at + AUDIT_KEPT_FOR < self.facts.now
        });
        for step in &old.map_ok(|(number, _)| number).chunks(STEP_ROWS) {
            apply(ForgetAudit(step.try_collect()?).into())?;
        }
        Ok(())
    }
}

fn roll_call(store: &Store, facts: &Facts) -> Result<BeginSweep, Error> {
    let absent = store.scan::<Absences>(tables::all()).map_ok(|(group, _)| group);
    let absent: BTreeSet<_> = absent.try_collect()?;
    let mut call = BeginSweep { elapsed: facts.elapsed, ..BeginSweep::default() };
    let groups = store.catalog().groups.sorted();
    for group in groups {
        match (facts.online.contains(&group.name), absent.contains(&group.id)) {
            (true, true) => call.returned.push(group.id),
            (false, false) => call.left.push(group.id),
            _ => {}
        }
    }
    for topic in facts.broadcast.iter().filter_map(|name| store.topic(name)) {
        if store.get::<BroadcastTopics>(&topic.id)?.is_none() {
            call.broadcast.push(topic.id);
        }
    }
    Ok(call)
}

fn crowded_out(store: &Store, facts: &Facts) -> Result<Timestamp, Error> {
    let limit = facts.policy.retention_bytes.unwrap_or(u64::MAX);
    let mut stored = facts.stored_bytes;
    let too_many = facts.segments.iter().take_while(|segment| {
        let is_over = stored > limit;
        stored = stored.saturating_sub(segment.bytes);
        is_over
    });
    too_many.last().map_or(Ok(Timestamp(0)), |last| closed_at(store, last))
}

/// The first instant after everything in `segment` was stored.
fn closed_at(store: &Store, segment: &Segment) -> Result<Timestamp, Error> {
    let last = store.reader().record(Position(segment.end.0.saturating_sub(1)))?;
    Ok(last.map_or(Timestamp(0), |last| last.stored_at + Duration::from_millis(1)))
}
