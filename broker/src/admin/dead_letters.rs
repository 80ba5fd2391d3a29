//! Listing and replaying dead letters. Both go a page at a time, so memory does not grow with their
//! number, and a replay that is cut short has replayed whole messages, each once.

use std::net::SocketAddr;

use foldhash::HashMap;
use halfmoon_protocol::{Message, OffsetId, Position, QueueOffset, api, names};
use halfmoon_store::tables::{self, DeadLetter, DeadLetters, DeadReason, Group};
use halfmoon_store::{GroupId, Store};
use tracing::info;

use super::{Admin, AdminError, Result, head};
use crate::reads::Delivery;
use crate::rules::Replay;

const DEFAULT_PAGE_ITEMS: usize = 100;
/// The dead letters in one command. Sends wait behind it.
const REPLAY_BATCH: usize = 128;

impl Admin {
    /// One page of a group's open dead letters, in the order in which the messages were sent.
    pub async fn dead_letters(
        &self,
        group: &str,
        page: api::PageRequest,
    ) -> Result<api::Page<api::DeadLetter>> {
        let (group, limit) = (self.find_group(group)?.id, page.limit.unwrap_or(DEFAULT_PAGE_ITEMS));
        if !(1..=api::PAGE_ITEMS).contains(&limit) {
            return Err(AdminError::ItemCount(limit));
        }
        let (from, address) = (Position(page.from.unwrap_or(0)), self.address());
        let describe = move |_, letter, message: &Message| describe(address, letter, message);
        let (items, next) = self.open_letters(group, from, limit, describe).await?;
        Ok(api::Page { items, next: next.map(|next| next.0) })
    }

    /// Returns dead letters to their group. An id that names none, open or closed, replays nothing.
    pub async fn replay(&self, group: &str, which: api::Replay) -> Result<api::Replayed> {
        let group = self.find_group(group)?;
        let done = match (which.all, which.ids.len()) {
            (true, 0) => self.replay_all(&group).await?,
            (false, 1..=api::PAGE_ITEMS) => self.replay_ids(&group, which.ids).await?,
            (true, _) | (false, 0) => return Err(AdminError::UnclearReplay),
            (false, count) => return Err(AdminError::ItemCount(count)),
        };
        info!(group = %group.name, count = done.replayed, "replayed dead letters");
        Ok(done)
    }

    async fn replay_all(&self, group: &Group) -> Result<api::Replayed> {
        // What dies from now on is left alone, or a broken consumer could keep this going for ever.
        let end = self.broker.read(head).await?.next_position;
        let older =
            move |first, dead: DeadLetter, _: &Message| (dead.letter < end).then_some(first);
        let (mut done, mut next) = (api::Replayed::default(), Some(Position(0)));
        while let Some(from) = next.filter(|&from| from < end) {
            let page;
            (page, next) = self.open_letters(group.id, from, REPLAY_BATCH, older).await?;
            done.replayed +=
                self.propose_replay(group, page.into_iter().flatten().collect()).await?;
        }
        Ok(done)
    }

    async fn replay_ids(&self, group: &Group, ids: Vec<String>) -> Result<api::Replayed> {
        let (group_id, letters) = (group.id, names::dead_letter_topic(&group.name));
        let mut wanted = Wanted::new(ids);
        let search = self.broker.read(move |store| {
            let open = wanted.find_open(store, group_id)?;
            let not_open = wanted.unseen();
            wanted.find_closed(store, &letters)?;
            Ok((open, not_open, wanted.unseen()))
        });
        let (open, already_closed, unknown) = search.await?;
        if let Some(id) = unknown.into_iter().next() {
            return Err(AdminError::NoSuchDeadLetter { group: group.name.clone(), id });
        }
        let mut replayed = 0;
        for batch in open.chunks(REPLAY_BATCH) {
            replayed += self.propose_replay(group, batch.into()).await?;
        }
        Ok(api::Replayed { replayed, already_closed })
    }

    async fn propose_replay(&self, group: &Group, messages: Vec<Position>) -> Result<u64> {
        if messages.is_empty() {
            return Ok(0);
        }
        Ok(self.broker.propose(Replay { group: group.name.clone(), messages }).await? as u64)
    }

    /// What `view` makes of up to `limit` open dead letters, and where the next one is. Reading
    /// their messages also warms them for the writer.
    async fn open_letters<T: Send + 'static>(
        &self,
        group: GroupId,
        from: Position,
        limit: usize,
        view: impl Fn(Position, DeadLetter, &Message) -> T + Send + 'static,
    ) -> Result<(Vec<T>, Option<Position>)> {
        let read = self.broker.read(move |store| {
            let (mut reader, mut items) = (store.reader(), Vec::new());
            for row in store.scan::<DeadLetters>((group, from)..=(group, Position(u64::MAX))) {
                let ((_, first), letter) = row?;
                if items.len() == limit {
                    return Ok((items, Some(first)));
                }
                items.push(view(first, letter, Delivery::at(&mut reader, first)?.message()));
            }
            Ok((items, None))
        });
        Ok(read.await?)
    }

    /// The address in offset ids, which tools dial to fetch the message.
    fn address(&self) -> SocketAddr {
        let (settings, bound) = (self.settings(), self.broker.addresses.broker);
        let advertised = settings.advertised_host.as_ref().and_then(|host| host.parse().ok());
        let port = settings.advertised_port.unwrap_or(bound.port());
        SocketAddr::new(advertised.unwrap_or(bound.ip()), port)
    }
}

/// How many dead letters `group` has open.
pub fn count(store: &Store, group: &Group) -> halfmoon_store::Result<u64> {
    store.scan::<DeadLetters>(tables::under(group.id)).map(|row| row.map(|_| 1)).sum()
}

fn describe(broker: SocketAddr, dead: DeadLetter, message: &Message) -> api::DeadLetter {
    let offset_id = OffsetId { broker, position: dead.letter }.to_string();
    let reason = match dead.reason {
        DeadReason::RetriesExhausted => "retries_exhausted",
        DeadReason::GivenUp => "given_up",
        DeadReason::MixedSubscriptions => "mixed_subscriptions",
    };
    api::DeadLetter {
        id: message.id().unwrap_or(&offset_id).into(),
        offset_id,
        topic: message.original_topic().into(),
        tag: message.tag().map(Into::into),
        keys: message.keys().map(Into::into).collect(),
        deliveries: dead.deliveries,
        reason: reason.into(),
        dead_at: dead.died_at,
    }
}

/// The ids that an operator gave. Each could be of either kind, as both are hexadecimal.
struct Wanted {
    /// Each id, and whether a dead letter has had it.
    ids: Vec<(String, bool)>,
    by_message_id: HashMap<String, usize>,
    by_position: HashMap<Position, usize>,
}

impl Wanted {
    fn new(ids: Vec<String>) -> Self {
        let (mut by_message_id, mut by_position) = (HashMap::default(), HashMap::default());
        let mut distinct = Vec::new();
        for id in ids.iter().map(|id| id.trim()) {
            if *by_message_id.entry(id.to_uppercase()).or_insert(distinct.len()) == distinct.len() {
                by_position.extend(id.parse().map(|id: OffsetId| (id.position, distinct.len())));
                distinct.push((id.into(), false));
            }
        }
        Self { ids: distinct, by_message_id, by_position }
    }

    /// Whether the dead letter at `letter`, of the message first stored at `first`, is wanted.
    fn see(&mut self, first: Position, letter: Position, message: &Message) -> bool {
        let by_id = message.id().and_then(|id| self.by_message_id.get(&id.to_uppercase()));
        let matches = [by_id, self.by_position.get(&first), self.by_position.get(&letter)];
        matches.into_iter().flatten().for_each(|&index| self.ids[index].1 = true);
        matches.iter().any(Option::is_some)
    }

    fn unseen(&self) -> Vec<String> {
        self.ids.iter().filter(|(_, is_seen)| !is_seen).map(|(id, _)| id.clone()).collect()
    }

    /// Looks at every open dead letter, since several may share a message id.
    fn find_open(
        &mut self,
        store: &Store,
        group: GroupId,
    ) -> halfmoon_store::Result<Vec<Position>> {
        let (mut reader, mut found) = (store.reader(), Vec::new());
        for row in store.scan::<DeadLetters>(tables::under(group)) {
            let ((_, first), dead) = row?;
            if self.see(first, dead.letter, Delivery::at(&mut reader, first)?.message()) {
                found.push(first);
            }
        }
        Ok(found)
    }

    /// Looks for the rest in the dead-letter topic, which keeps closed letters too.
    fn find_closed(&mut self, store: &Store, topic: &str) -> halfmoon_store::Result<()> {
        let Some(queue) = store.topic(topic).and_then(|it| it.queues().next()) else {
            return Ok(());
        };
        let (mut reader, mut left) = (store.reader(), store.offsets(queue));
        while !left.is_empty() && !self.unseen().is_empty() {
            let newest = left.start.max(QueueOffset(left.end.0.saturating_sub(1024)))..left.end;
            left.end = newest.start;
            for entry in reader.entries(queue, newest)? {
                let letter = Delivery::at(&mut reader, entry.position)?;
                self.see(
                    letter.first.unwrap_or(letter.position),
                    letter.position,
                    letter.message(),
                );
            }
        }
        Ok(())
    }
}
