//! What a deletion would drop that someone is still waiting for.

use std::fmt;
use std::ops::RangeInclusive;

use halfmoon_protocol::{Name, QueueId, api, names};
use halfmoon_store::tables::{self, Conflicts, Group, OpenTransactions, Timer, Timers, Topic};
use halfmoon_store::{Content, Event, Happening, Queue, Result, Store};

use super::{AdminError, dead_letters, head, is_tools_group, progress};

/// How many there are of each kind of thing, by the name of one.
#[derive(Clone, Debug, Default)]
pub struct Owed(Vec<(u64, &'static str)>);

impl Owed {
    /// What `topic` owes in its queues from `first` on.
    pub fn by_topic(store: &Store, topic: &Topic, first: QueueId) -> Result<Self> {
        let queues = queues_from(topic, first);
        let lags = progress::of_readers(store, topic)?.into_iter().map(|(_, mut progress)| {
            progress.retain(|progress| progress.queue >= first);
            progress::lag(&progress)
        });
        Ok(Self(vec![
            (lags.max().unwrap_or(0), "unconsumed message"),
            (scheduled(store, &queues)?, "scheduled message"),
            (unsettled(store, &queues)?, "unsettled transaction"),
        ]))
    }

    pub fn to_group(store: &Store, group: &Group, online: usize) -> Result<Self> {
        if is_tools_group(&group.name) {
            return Ok(Self::default());
        }
        let retries = store.topic(&names::retry_topic(&group.name));
        let retries = retries.map(|topic| queues_from(&topic, QueueId(0)));
        Ok(Self(vec![
            (progress::lag(&progress::of_group(store, group)?), "unconsumed message"),
            (retries.map_or(Ok(0), |retries| scheduled(store, &retries))?, "scheduled message"),
            (dead_letters::count(store, group.id)?, "dead letter"),
            (online as u64, "connected member"),
        ]))
    }

    pub fn is_nothing(&self) -> bool {
        self.0.iter().all(|&(count, _)| count == 0)
    }

    /// Lets a deletion go ahead if nothing is owed, or by force.
    pub fn permit(&self, kind: &'static str, name: &Name, how: api::Deletion) -> super::Result<()> {
        match how.force || self.is_nothing() {
            true => Ok(()),
            false => Err(AdminError::StillOwed { kind, name: name.clone(), owed: self.clone() }),
        }
    }
}

impl fmt::Display for Owed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.0.iter().filter_map(|&(count, noun)| match count {
            0 => None,
            1 => Some(format!("1 {noun}")),
            _ => Some(format!("{count} {noun}s")),
        });
        let parts: Vec<_> = parts.collect();
        formatter.write_str(&if parts.is_empty() { "nothing".into() } else { parts.join(" and ") })
    }
}

fn queues_from(topic: &Topic, first: QueueId) -> RangeInclusive<Queue> {
    Queue { topic: topic.id, id: first }..=Queue { topic: topic.id, id: QueueId(u16::MAX) }
}

fn scheduled(store: &Store, queues: &RangeInclusive<Queue>) -> Result<u64> {
    let is_for_queues =
        |timer| matches!(timer, Timer::Publish { queue, .. } if queues.contains(&queue));
    store.scan::<Timers>(tables::all()).map(|row| Ok(u64::from(is_for_queues(row?.1)))).sum()
}

/// The transactions for `queues` that are open, parked or in conflict.
fn unsettled(store: &Store, queues: &RangeInclusive<Queue>) -> Result<u64> {
    let young_from = head(store)?.young_from;
    let mut count = 0;
    for row in store.scan::<OpenTransactions>(tables::all()) {
        let (position, open) = row?;
        count += u64::from(position < young_from && queues.contains(&open.queue));
    }
    // Young halves are in no table.
    for row in store.reader().records_from(young_from) {
        let (position, record) = row?;
        let is_half = matches!(record.content, Content::Original(it) if it.half.is_some());
        let is_verdict = |event: &Event| matches!(event.what, Happening::Decided { .. });
        if is_half && queues.contains(&record.queue) {
            count += u64::from(!store.history(position)?.iter().any(is_verdict));
        }
    }
    let mut reader = store.reader();
    for row in store.scan::<Conflicts>(tables::all()) {
        let record = reader.record(row?.0)?;
        count += u64::from(record.is_some_and(|record| queues.contains(&record.queue)));
    }
    Ok(count)
}
