//! How far groups have got, and moving them.
//!
//! A group reads a topic once it has an offset in any of its queues. In the other queues, and in its
//! retry topic, it stands at the oldest message, since that is where it would start.

use std::collections::BTreeSet;
use std::sync::Arc;

use halfmoon_protocol::api::{self, Act};
use halfmoon_protocol::{Name, QueueOffset, names};
use halfmoon_store::tables::{self, Actor, Deed, Group, GroupMode, Leases, Ledger, Offsets, Topic};
use halfmoon_store::{Queue, Store};
use itertools::Itertools;
use tracing::info;

use super::{Admin, AdminError, Result, is_tools_group};

impl Admin {
    /// Moves a group to an instant, whether or not its members are running.
    pub async fn reset(
        &self,
        group: &str,
        reset: api::Reset,
        actor: Actor,
    ) -> Result<Vec<api::Move>> {
        let group = self.find_group(group)?;
        let name = group.name.clone();
        let only = reset.topic.map(|topic| self.find_topic(&topic)).transpose()?;
        let plan = self.read_current(move |store| {
            let topics = only.map_or_else(|| topics_read(store, &group), |only| Ok(vec![only]))?;
            let mut plan = Vec::new();
            for topic in topics {
                for queue in topic.queues() {
                    let from = place(store, &group, queue)?;
                    let to = store.reader().offset_at(queue, reset.to)?;
                    plan.push(api::Move {
                        topic: topic.name.clone(),
                        queue: queue.id,
                        from,
                        to,
                        shard: None,
                    });
                }
            }
            Ok(plan)
        });
        let plan = plan.await?;
        if plan.is_empty() {
            return Err(AdminError::NothingToReset(name));
        }
        if !reset.dry_run {
            self.make_moves(name, &plan, actor).await?;
        }
        Ok(plan)
    }

    /// Carries out `moves`, and records how many messages that repeats and skips.
    pub async fn make_moves(&self, group: Name, moves: &[api::Move], actor: Actor) -> Result<()> {
        let offsets = moves.iter().filter_map(|step| {
            Some((self.broker.store.topic(&step.topic)?.queue(step.queue)?, step.to))
        });
        let repeated: u64 = moves.iter().map(|it| it.from.0.saturating_sub(it.to.0)).sum();
        let skipped: u64 = moves.iter().map(|it| it.to.0.saturating_sub(it.from.0)).sum();
        let topics = moves.iter().map(|step| &step.topic).dedup().join(", ");
        let detail = format!("repeats {repeated} and skips {skipped} in {topics}");
        let deed = Deed { actor, act: Act::Reset, subject: group.to_string(), detail };
        self.broker.reset_offsets(group.clone(), offsets.collect(), deed).await?;
        info!(%group, repeated, skipped, "reset a group's offsets");
        Ok(())
    }
}

/// The topics that `group` reads, apart from its retry topic, by name.
pub fn topics_read(store: &Store, group: &Group) -> halfmoon_store::Result<Vec<Arc<Topic>>> {
    let offsets = store.scan::<Offsets>(tables::under(group.id));
    let ids = offsets.map(|row| row.map(|((_, queue), _)| queue.topic));
    let ids = ids.collect::<halfmoon_store::Result<BTreeSet<_>>>()?;
    let topics = ids.into_iter().filter_map(|id| store.catalog().topics.numbered(id).cloned());
    let retries = names::retry_topic(&group.name);
    let mut topics: Vec<_> = topics.filter(|topic| topic.name != retries).collect();
    topics.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(topics)
}

/// The place of `group` in each queue that it reads, with its retry topic last.
pub fn of_group(store: &Store, group: &Group) -> halfmoon_store::Result<Vec<api::Progress>> {
    let retries = store.topic(&names::retry_topic(&group.name));
    let mut progress = Vec::new();
    for topic in topics_read(store, group)?.into_iter().chain(retries) {
        progress.extend(in_topic(store, group, &topic)?);
    }
    Ok(progress)
}

/// The applications' groups that read `topic`, by name, each with its place in every queue.
pub fn of_readers(
    store: &Store,
    topic: &Topic,
) -> halfmoon_store::Result<Vec<(Name, Vec<api::Progress>)>> {
    let groups = store.catalog().groups.sorted();
    let mut readers = Vec::new();
    for group in groups.iter().filter(|group| !is_tools_group(&group.name)) {
        let mut offsets = store.scan::<Offsets>(tables::in_topic(group.id, topic.id));
        if offsets.next().transpose()?.is_some() {
            readers.push((group.name.clone(), in_topic(store, group, topic)?));
        }
    }
    Ok(readers)
}

pub fn lag(progress: &[api::Progress]) -> u64 {
    progress.iter().map(|queue| queue.lag).sum()
}

fn in_topic(
    store: &Store,
    group: &Group,
    topic: &Topic,
) -> halfmoon_store::Result<Vec<api::Progress>> {
    let in_queue = |queue| {
        let (offset, end) = (place(store, group, queue)?, store.offsets(queue).end);
        let waiting_since = store.reader().entry(queue, offset)?.map(|entry| entry.published_at);
        let sparse =
            ledger(store, group, queue)?.map(|it| it.open() + end.0.saturating_sub(it.next.0));
        let (topic, lag) = (topic.name.clone(), sparse.unwrap_or(u64::MAX).min(end.0 - offset.0));
        Ok(api::Progress { topic, queue: queue.id, offset, end, lag, waiting_since, shard: None })
    };
    topic.queues().map(in_queue).collect()
}

/// What `group` has open above its offset in `queue`, if anything.
pub fn ledger(
    store: &Store,
    group: &Group,
    queue: Queue,
) -> halfmoon_store::Result<Option<Ledger>> {
    if group.mode != Some(GroupMode::Leases) {
        return Ok(None);
    }
    Ok(store.get::<Leases>(&(group.id, queue))?.filter(|ledger| !ledger.runs.is_empty()))
}

/// The next offset that `group` will consume in `queue`.
fn place(store: &Store, group: &Group, queue: Queue) -> halfmoon_store::Result<QueueOffset> {
    let stored = store.get::<Offsets>(&(group.id, queue))?;
    let offsets = store.offsets(queue);
    Ok(stored.unwrap_or_default().clamp(offsets.start, offsets.end))
}
