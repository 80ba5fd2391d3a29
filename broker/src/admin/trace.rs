//! Where a message is, and how it got there, from the broker's own records.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use halfmoon_protocol::api::{self, Fate};
use halfmoon_protocol::{Message, Name, Position, names};
use halfmoon_store::tables::{Group, Hold, Offsets};
use halfmoon_store::{Closure, Event, GroupId, Happening, Queue, Store, TopicId};

use super::{Admin, AdminError, Result, content, progress, search, timeline};
use crate::reads::Delivery;

const MOST_TRACES: usize = 20;
const BODY_BYTES: usize = 64 << 10;

/// The groups that read each topic, with their place in every queue.
type Readers = BTreeMap<TopicId, Vec<(Name, Vec<api::Progress>)>>;

impl Admin {
    /// The lives of the newest messages that have an id or a key.
    pub async fn trace(&self, api::Search { find, topic }: api::Search) -> Result<api::Traces> {
        if find.trim().is_empty() {
            return Err(AdminError::Invalid("there is nothing to find; give an id or a key"));
        }
        self.broker.write_offsets().await?;
        self.read(move |admin, store| {
            let (mut messages, mut readers) = (Vec::new(), Readers::new());
            let is_in_topic = |found: &Delivery, _| {
                let message = found.message();
                let topics = [&message.topic, message.original_topic()];
                Ok(topic.as_ref().is_none_or(|topic| topics.contains(&topic.trim())))
            };
            let more = search::find(store, &find, MOST_TRACES, is_in_topic, |original| {
                messages.push(admin.trace_one(store, &original, &mut readers)?);
                Ok(())
            })?;
            messages.reverse();
            Ok(api::Traces { messages, more })
        })
        .await
    }

    fn trace_one(
        &self,
        store: &Store,
        original: &Delivery,
        readers: &mut Readers,
    ) -> halfmoon_store::Result<api::Trace> {
        let (message, history) = (original.message(), store.history(original.position)?);
        let (id, offset_id) = self.ids(original.position, message);
        let half = original.original.half.as_ref();
        let transaction = half.map(|_| self.describe_transaction(store, original, &history));
        let mut fates = self.first_deliveries(store, original, &history, readers)?;
        fates.extend(after_failures(store, &history)?);
        let groups =
            fates.into_iter().map(|(group, (fate, text))| api::GroupFate { group, fate, text });
        Ok(api::Trace {
            shard: None,
            id,
            offset_id,
            topic: message.original_topic().into(),
            tag: message.tag().map(Into::into),
            keys: message.keys().map(Into::into).collect(),
            content: content::of(message, BODY_BYTES),
            transaction: transaction.transpose()?,
            events: timeline::of(store, original, &history)?,
            groups: groups.collect(),
        })
    }

    /// How the message stands with each group that reads its topic, going by offsets and leases alone.
    fn first_deliveries(
        &self,
        store: &Store,
        original: &Delivery,
        history: &[Event],
        readers: &mut Readers,
    ) -> halfmoon_store::Result<BTreeMap<Name, (Fate, String)>> {
        let topic = store.catalog().topics.numbered(original.queue.topic).cloned();
        let (Some(topic), Some((queue, offset, _))) = (topic, Event::publication(history)) else {
            return Ok(BTreeMap::new());
        };
        let readers = match readers.entry(topic.id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(progress::of_readers(store, &topic)?),
        };
        let mut fates = BTreeMap::new();
        for (group, places) in readers {
            let place = places.iter().find(|place| place.queue == queue);
            let (Some(place), Some(known)) = (place, store.group(group)) else { continue };
            let queue = Queue { topic: topic.id, id: queue };
            let ledger = progress::ledger(store, &known, queue)?;
            // Its place is at least the queue's start, wherever it really stopped.
            let is_missed = offset < store.offsets(queue).start
                && store.get::<Offsets>(&(known.id, queue))? <= Some(offset);
            let hold = ledger.as_ref().and_then(|it| it.run_of(offset)).map(|run| run.hold);
            let fate = match offset.0.checked_sub(ledger.map_or(place.offset, |it| it.next).0) {
                _ if is_missed => (Fate::Expired, "had not got to it when it expired".into()),
                _ if matches!(hold, Some(Hold::Leased { .. })) => {
                    (Fate::Waiting, "a member has it, and has not acknowledged it yet".into())
                }
                _ if hold.is_some() => (Fate::Retrying, "gets it again from its queue".into()),
                _ if self.filters_out(group, original.message()) => {
                    (Fate::FilteredOut, "its members' filters do not want it".into())
                }
                None => (Fate::Consumed, "has got past it, and reported no failure".into()),
                Some(0) => (Fate::Waiting, "has it next in its queue".into()),
                Some(ahead) => (Fate::Waiting, format!("has {ahead} to consume before it")),
            };
            fates.insert(group.clone(), fate);
        }
        Ok(fates)
    }

    /// Whether members of `group` subscribe to the message's topic, and none to the message.
    fn filters_out(&self, group: &str, message: &Message) -> bool {
        let members = self.broker.clients.consumers(group);
        let wants = members.iter().filter_map(|member| {
            let profile = member.profile();
            let filter = profile.subscription(group, &message.topic)?.filter.as_ref().ok()?;
            Some(filter.matches(&message.properties))
        });
        wants.max() == Some(false)
    }
}

/// How the message stands with each group that has failed on it.
fn after_failures(
    store: &Store,
    history: &[Event],
) -> halfmoon_store::Result<Vec<(Name, (Fate, String))>> {
    // A retry in place moves nothing, so the message is where it was before.
    let moves = history.iter().filter(|it| !matches!(it.what, Happening::RetriedInPlace { .. }));
    let latest = moves.filter_map(|event| Some((event.what.group()?, &event.what)));
    let mut fates = Vec::new();
    for (id, latest) in latest.collect::<BTreeMap<GroupId, _>>() {
        let Some(group) = store.catalog().groups.numbered(id).cloned() else { continue };
        let (fate, text) = match *latest {
            Happening::Retried { retry: at, .. }
            | Happening::Moved { retry: at, .. }
            | Happening::Replayed { replay: at, .. } => redelivery(store, &group, at)?,
            Happening::Closed { how: Closure::Discarded, .. } => {
                (Fate::Discarded, "will not get it again")
            }
            Happening::Closed { .. } => (Fate::Consumed, "has dealt with its dead letter"),
            _ => (Fate::Dead, "has it as an open dead letter"),
        };
        fates.push((group.name.clone(), (fate, text.into())));
    }
    Ok(fates)
}

fn redelivery(
    store: &Store,
    group: &Group,
    position: Position,
) -> halfmoon_store::Result<(Fate, &'static str)> {
    let history = store.history(position)?;
    if store.reader().record(position)?.is_none() {
        return Ok((Fate::Expired, "was to get it again, and that redelivery has since expired"));
    }
    let Some((queue, offset, _)) = Event::publication(&history) else {
        return Ok((Fate::Retrying, "gets it again once its delay is over"));
    };
    let queue = store.topic(&names::retry_topic(&group.name)).and_then(|topic| topic.queue(queue));
    let next = queue.map_or(Ok(None), |queue| store.get::<Offsets>(&(group.id, queue)))?;
    let ledger = queue.map_or(Ok(None), |queue| progress::ledger(store, group, queue))?;
    Ok(match ledger.map_or(next > Some(offset), |ledger| ledger.is_done(offset)) {
        true => (Fate::Consumed, "got it again, and reported no further failure"),
        false if queue.is_some_and(|queue| offset < store.offsets(queue).start) => {
            (Fate::Expired, "had not got to its redelivery when that expired")
        }
        false => (Fate::Retrying, "has it waiting among its retries"),
    })
}
