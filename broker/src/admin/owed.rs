//! What a deletion would drop that someone is still waiting for.

use std::fmt;

use halfmoon_protocol::{Name, api, names};
use halfmoon_store::tables::{self, Conflicts, Group, OpenTransactions, Timer, Timers, Topic};
use halfmoon_store::{Content, Event, Happening, Result, Store};

use super::{AdminError, dead_letters, head, is_tools_group, progress};

/// How many there are of each kind of thing, by the name of one.
#[derive(Clone, Debug, Default)]
pub struct Owed(Vec<(u64, &'static str)>);

impl Owed {
    pub fn by_topic(store: &Store, topic: &Topic) -> Result<Self> {
        let readers = progress::readers(store, topic)?;
        Ok(Self(vec![
            (readers.iter().map(|reader| reader.lag).max().unwrap_or(0), "unconsumed message"),
            (scheduled(store, topic)?, "scheduled message"),
            (unsettled(store, topic)?, "unsettled transaction"),
        ]))
    }

    pub fn to_group(store: &Store, group: &Group, online: usize) -> Result<Self> {
        if is_tools_group(&group.name) {
            return Ok(Self::default());
        }
        let retries = store.topic(&names::retry_topic(&group.name));
        Ok(Self(vec![
            (progress::lag(&progress::of_group(store, group)?), "unconsumed message"),
            (retries.map_or(Ok(0), |retries| scheduled(store, &retries))?, "scheduled message"),
            (dead_letters::count(store, group)?, "dead letter"),
            (online as u64, "connected member"),
        ]))
    }

    /// Lets a deletion go ahead if nothing is owed, or by force.
    pub fn permit(&self, kind: &'static str, name: &Name, how: api::Deletion) -> super::Result<()> {
        match how.force || self.0.iter().all(|&(count, _)| count == 0) {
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

fn scheduled(store: &Store, topic: &Topic) -> Result<u64> {
    let is_for_topic =
        |timer| matches!(timer, Timer::Publish { queue, .. } if queue.topic == topic.id);
    store.scan::<Timers>(tables::all()).map(|row| Ok(u64::from(is_for_topic(row?.1)))).sum()
}

/// The transactions for `topic` that are open, parked or in conflict.
fn unsettled(store: &Store, topic: &Topic) -> Result<u64> {
    let young_from = head(store)?.young_from;
    let mut count = 0;
    for row in store.scan::<OpenTransactions>(tables::all()) {
        let (position, open) = row?;
        count += u64::from(position < young_from && open.queue.topic == topic.id);
    }
    // Young halves are in no table.
    for row in store.reader().records_from(young_from) {
        let (position, record) = row?;
        let is_half = matches!(record.content, Content::Original(it) if it.half.is_some());
        let is_verdict = |event: &Event| matches!(event.what, Happening::Decided { .. });
        if is_half && record.queue.topic == topic.id {
            count += u64::from(!store.history(position)?.iter().any(is_verdict));
        }
    }
    let mut reader = store.reader();
    for row in store.scan::<Conflicts>(tables::all()) {
        let record = reader.record(row?.0)?;
        count += u64::from(record.is_some_and(|record| record.queue.topic == topic.id));
    }
    Ok(count)
}
