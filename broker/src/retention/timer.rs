//! When a running broker sweeps, and the facts that it gathers for each sweep.

use std::sync::Arc;
use std::time::Duration;

use halfmoon_protocol::remoting::bodies::Sharing;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::error;

use super::{Facts, Sweeper};
use crate::broker::{Broker, Failure};
use crate::writer::now;

const LOOK_EVERY: Duration = Duration::from_secs(1);
const SWEEP_AT_LEAST_EVERY: Duration = Duration::from_secs(600);
/// A message outlives the shortest retention by about one part in this many.
const SWEEPS_PER_RETENTION: u32 = 16;
/// Rest after a sweep for this many times as long as it took, unless the next is overdue.
const REST: u32 = 4;

/// Runs until the broker stops.
pub async fn run(broker: &Arc<Broker>) -> Result<(), Failure> {
    let stop = CancellationToken::new();
    let _stop_if_dropped = stop.drop_guard_ref();
    let (mut sweeper, mut facts) = (Sweeper::default(), Facts::default());
    let (mut began, mut took, mut revision) = (Instant::now(), Duration::ZERO, None);
    let mut interval = Duration::ZERO;
    loop {
        sleep(LOOK_EVERY).await;
        note_members(broker, &mut facts);
        facts.policy = broker.tuning.policy();
        facts.stored_bytes = broker.read(|store| store.disk_bytes()).await?;
        let latest = Some(broker.store.catalog().revision);
        let has_changed = revision != latest;
        if has_changed {
            interval = sweep_interval(broker, &facts);
        }
        let is_pressing = broker.disk.is_full()
            || facts.policy.retention_bytes.is_some_and(|limit| facts.stored_bytes > limit);
        // A topic that has been deleted or given a shorter retention frees its room at once.
        let wait = if is_pressing || has_changed { took * (REST + 1) } else { Duration::MAX };
        if began.elapsed() < wait.min(interval) {
            continue;
        }
        (facts.elapsed, began, revision) = (began.elapsed(), Instant::now(), latest);
        let (facts, owner, stop) = (std::mem::take(&mut facts), broker.clone(), stop.clone());
        let swept;
        (sweeper, swept) = broker
            .read(move |_| {
                let swept = sweep(&owner, &mut sweeper, facts, &stop);
                Ok((sweeper, swept))
            })
            .await?;
        took = began.elapsed();
        match swept {
            // What can be read can still be served, and an operator needs the broker to get at it.
            Err(Failure::Store(cause)) => {
                error!("retention is stuck, so the disk will fill: {cause}; {}", cause.remedy());
                took = took.max(SWEEP_AT_LEAST_EVERY / (REST + 1));
            }
            swept => swept?,
        }
    }
}

fn sweep_interval(broker: &Broker, facts: &Facts) -> Duration {
    let topics = broker.store.catalog().topics.sorted();
    let own = topics.iter().filter_map(|topic| topic.config.retention);
    let shortest = own.fold(facts.policy.retention.min(facts.policy.hold), Duration::min);
    (shortest / SWEEPS_PER_RETENTION).min(SWEEP_AT_LEAST_EVERY)
}

fn note_members(broker: &Broker, facts: &mut Facts) {
    for group in broker.clients.consumer_groups() {
        for member in broker.clients.consumers(&group) {
            let profile = member.profile();
            let Some(membership) = profile.consumes.get(&group) else { continue };
            if membership.sharing == Sharing::Clustering {
                facts.online.insert(group.clone());
            } else {
                facts.broadcast.extend(membership.subscriptions.keys().cloned());
            }
        }
    }
}

/// Blocks until the sweep is over.
fn sweep(
    broker: &Broker,
    sweeper: &mut Sweeper,
    facts: Facts,
    stop: &CancellationToken,
) -> Result<(), Failure> {
    let facts = Facts {
        now: now(),
        cluster: broker.settings.cluster_name.clone(),
        segments: broker.store.log_segments()?,
        free_bytes: broker.disk.free_bytes(),
        ..facts
    };
    sweeper.sweep(&broker.store, &facts, |command| {
        if stop.is_cancelled() {
            return Err(Failure::Stopping);
        }
        // One of the offsets that have been reported may be a step back.
        let outcomes = broker.submit_behind_offsets(command, 0);
        outcomes.blocking_recv().map(drop).map_err(|_| Failure::Stopping)
    })
}
