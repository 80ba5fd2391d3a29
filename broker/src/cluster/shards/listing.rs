//! What a shard tells the others that it has, and how its leader takes over what they tell.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use halfmoon_protocol::{Name, limits, names};
use halfmoon_store::Store;
use halfmoon_store::tables::{
    Definition, Revision, SharedItem, SharedItems, SharedName, TopicConfig, Users,
};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::Shards;
use crate::admin::progress::topics_read;
use crate::broker::{Broker, Failure};
use crate::cluster::Node;
use crate::rules::{InheritReaders, Reconcile, merge_revisions};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// How often a change that would have lost something is tried again.
const RETRY_EVERY: Duration = Duration::from_secs(5);
const NAMES_AT_ONCE: usize = 256;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Listing {
    items: BTreeMap<SharedName, SharedItem>,
    /// Retry and dead-letter topics, which each shard makes as it needs them.
    group_topics: BTreeMap<Name, TopicConfig>,
    /// The groups that have offsets in each topic.
    readers: BTreeMap<Name, Vec<Name>>,
    /// Of all the rest.
    pub(super) digest: u64,
}

impl Listing {
    fn read(store: &Store) -> halfmoon_store::Result<(Self, BTreeMap<SharedName, Definition>)> {
        let (mut listing, mut actual) = (Self::default(), BTreeMap::new());
        for row in store.scan::<SharedItems>((0, Name::default())..=(u8::MAX, Name::default())) {
            let (_, item) = row?;
            listing.items.insert(item.name.clone(), item);
        }
        let (topics, groups) = {
            let catalog = store.catalog();
            (catalog.topics.sorted(), catalog.groups.sorted())
        };
        for (name, config) in topics.iter().map(|it| (it.name.clone(), it.config.clone())) {
            match names::owning_group(&name) {
                Some(_) => _ = listing.group_topics.insert(name, config),
                None => _ = actual.insert(SharedName::Topic(name), Definition::Topic(config)),
            }
        }
        for (name, config) in groups.iter().map(|it| (it.name.clone(), it.config.clone())) {
            actual.insert(SharedName::Group(name), Definition::Group(config));
        }
        for group in groups.iter().filter(|it| !names::is_tools_group(&it.name)) {
            if listing.has(&SharedName::Group(group.name.clone())) {
                for topic in topics_read(store, group)? {
                    listing.readers.entry(topic.name.clone()).or_default().push(group.name.clone());
                }
            }
        }
        let past_last = "~".repeat(limits::USER_NAME_BYTES).into();
        for row in store.scan::<Users>(Name::default()..=past_last) {
            let (name, user) = row?;
            actual.insert(SharedName::User(name), Definition::User(user));
        }
        let bytes = postcard::to_io(&listing, Vec::new()).expect("writing to memory cannot fail");
        listing.digest = xxhash_rust::xxh3::xxh3_64(&bytes);
        Ok((listing, actual))
    }

    /// Whether the shard holds `name`, and not just until it can delete it.
    fn has(&self, name: &SharedName) -> bool {
        self.items.get(name).is_some_and(|it| it.held.is_some() && it.agreed.definition.is_some())
    }

    /// Who reads each topic on `shard`, which lists `other`, where this one has not been told yet.
    fn untold_readers(&self, shard: &Name, other: &Self) -> Vec<(Name, Vec<Name>)> {
        let untold = self.items.values().filter(|it| !it.readers_from.contains(shard));
        let readers = untold.filter_map(|item| match &item.name {
            name @ SharedName::Topic(topic) if self.has(name) && other.has(name) => {
                Some((topic.clone(), other.readers.get(topic).cloned().unwrap_or_default()))
            }
            _ => None,
        });
        readers.collect()
    }

    /// What routes offer of a topic on this shard. Queues that it is to lose take no more messages.
    pub fn topic(&self, name: &Name) -> Option<TopicConfig> {
        let Some(item) = self.items.get(&SharedName::Topic(name.clone())) else {
            return self.group_topics.get(name).cloned();
        };
        let Some(Definition::Topic(held)) = item.held.clone() else { return None };
        Some(match &item.agreed.definition {
            Some(Definition::Topic(agreed)) => TopicConfig {
                write_queues: held.write_queues.min(agreed.write_queues),
                writable: held.writable && agreed.writable,
                ..held
            },
            _ => TopicConfig { writable: false, ..held },
        })
    }

    pub fn is_keeping_topic(&self, name: &Name) -> bool {
        self.items.get(&SharedName::Topic(name.clone())).is_some_and(is_kept)
    }

    /// What the shard has not changed as the others have, because something would be lost.
    pub fn kept(&self) -> impl Iterator<Item = &SharedItem> {
        self.items.values().filter(|item| is_kept(item))
    }
}

fn is_kept(item: &SharedItem) -> bool {
    item.held != item.agreed.definition
}

impl Node {
    /// Keeps `broker` in step with the other shards, for as long as it serves.
    pub(in crate::cluster) async fn share(self: &Arc<Self>, broker: &Arc<Broker>) -> Infallible {
        let Some(shards) = self.shards() else { return std::future::pending().await };
        *self.neighbours.own.lock() = None;
        *self.neighbours.broker.lock() = Arc::downgrade(broker);
        let (mut last_seen, mut last_at) = (None, Instant::now());
        loop {
            let digests = shards.listings().values().map(|listing| listing.digest).collect_vec();
            let seen = Some((broker.store.catalog().revision, digests));
            if seen != last_seen || last_at.elapsed() > RETRY_EVERY {
                // A broker whose store or writer has failed is stopping anyway.
                _ = shards.reconcile(broker).await;
                (last_seen, last_at) = (seen, Instant::now());
            }
            sleep(LOOK_EVERY).await;
        }
    }
}

impl Shards {
    fn listings(&self) -> BTreeMap<Name, Arc<Listing>> {
        self.others()
            .filter_map(|name| Some((name.clone(), self.peer(name).ok()?.listing)))
            .collect()
    }

    /// Records what has changed here, takes over what is newer elsewhere, and lists the outcome.
    pub(super) async fn reconcile(&self, broker: &Broker) -> Result<(), Failure> {
        let _turn = self.0.neighbours.reconciling.lock().await;
        let (mut own, actual) = broker.read(Listing::read).await?;
        let others = self.listings();
        let due = differences(&own, &actual, &others);
        for some in due.chunks(NAMES_AT_ONCE) {
            broker.propose(Reconcile(some.to_vec())).await?;
        }
        if !due.is_empty() {
            (own, _) = broker.read(Listing::read).await?;
        }
        let mut is_changed = false;
        for (shard, other) in &others {
            for some in own.untold_readers(shard, other).chunks(NAMES_AT_ONCE) {
                broker
                    .propose(InheritReaders { shard: shard.clone(), topics: some.to_vec() })
                    .await?;
                is_changed = true;
            }
        }
        if is_changed {
            (own, _) = broker.read(Listing::read).await?;
        }
        *self.0.neighbours.own.lock() = Some(own.into());
        Ok(())
    }
}

/// The names that need a look, each with what the others know of it, if that is news here.
fn differences(
    own: &Listing,
    actual: &BTreeMap<SharedName, Definition>,
    others: &BTreeMap<Name, Arc<Listing>>,
) -> Vec<(SharedName, Option<Revision>)> {
    let mut due = BTreeMap::<&SharedName, Option<Revision>>::new();
    for name in actual.keys().chain(own.items.keys()) {
        let is_settled = |it: &SharedItem| it.held.as_ref() == actual.get(name) && !is_kept(it);
        if !own.items.get(name).is_some_and(is_settled) {
            due.insert(name, None);
        }
    }
    for SharedItem { name, agreed, .. } in others.values().flat_map(|it| it.items.values()) {
        let offered = due.get(name).and_then(Option::as_ref);
        let best = offered.or(own.items.get(name).map(|it| &it.agreed));
        let merged =
            best.map_or_else(|| agreed.clone(), |it| merge_revisions(it.clone(), agreed.clone()));
        if best != Some(&merged) {
            due.insert(name, Some(merged));
        }
    }
    due.into_iter().map(|(name, revision)| (name.clone(), revision)).collect()
}
