//! What routes say that this broker has, whether it answers them itself or an Apache name server
//! does. Besides its topics, that is a few names by which clients and tools find it.

use std::collections::BTreeMap;

use halfmoon_protocol::remoting::bodies::permission::{INHERIT, READ, WRITE};
use halfmoon_protocol::remoting::tools::{MESSAGE_TYPE, PARKED_TOPIC, TopicSettings};
use halfmoon_protocol::{Name, names};
use halfmoon_store::tables::TopicConfig;

use crate::Settings;
use crate::broker::Broker;
use crate::cluster::shards::Card;

/// The most queues that a send can give a new topic.
pub const AUTO_CREATE_QUEUES: u16 = 8;

/// A topic as RocketMQ describes it.
pub fn describe(name: &Name, config: &TopicConfig) -> TopicSettings {
    let message_type = config.message_type.clone().map(|kind| (MESSAGE_TYPE.into(), kind));
    TopicSettings {
        topic_name: name.clone(),
        read_queue_nums: config.read_queues,
        write_queue_nums: config.write_queues,
        perm: i32::from(config.readable) * READ + i32::from(config.writable) * WRITE,
        attributes: message_type.into_iter().collect(),
    }
}

/// A topic on one shard.
pub struct Offer {
    pub shard: Name,
    /// Absent for this shard.
    pub card: Option<Card>,
    pub config: TopicConfig,
    /// Whether it is a pattern for new topics.
    inherits: bool,
}

impl Offer {
    pub fn settings(&self, name: &Name) -> TopicSettings {
        let mut settings = describe(name, &self.config);
        settings.perm |= i32::from(self.inherits) * INHERIT;
        settings
    }
}

/// What `shard` has under `name` without its being a topic, and whether that is a pattern.
fn implied(settings: &Settings, shard: &Name, name: &Name) -> Option<(TopicConfig, bool)> {
    let (queues, inherits) = match name {
        _ if name == names::AUTO_CREATE_TOPIC && settings.auto_create_topics => {
            (AUTO_CREATE_QUEUES, true)
        }
        // A consumer asks just before the heartbeat that creates it, and then not for 30 s.
        _ if is_retry_topic(name) => (1, false),
        // Tools find the broker through these.
        _ if [&settings.cluster_name, shard].contains(&name) => (1, true),
        _ if name == PARKED_TOPIC => (0, false),
        _ => return None,
    };
    Some((TopicConfig::with_queues(queues), inherits))
}

fn is_retry_topic(name: &Name) -> bool {
    let group = names::group_of_retry_topic(name);
    group.is_some_and(|group| names::Kind::ConsumerGroup.validate(group).is_ok())
}

fn offer(
    broker: &Broker,
    name: &Name,
    stored: Option<TopicConfig>,
    shard: &Name,
    card: Option<Card>,
) -> Option<Offer> {
    let stored = stored.map(|config| (config, false));
    let (mut config, inherits) = stored.or_else(|| implied(&broker.settings, shard, name))?;
    let is_offered = card
        .as_ref()
        .map_or_else(|| broker.tuning.is_offered_to_producers(), |it| it.is_offered_to_producers);
    // A consumer's send to its retry topic is a failure report, which always needs a way in.
    config.writable &= is_offered || is_retry_topic(name);
    Some(Offer { shard: shard.clone(), card, config, inherits })
}

/// What the route of `name` offers here, if anything.
pub fn of(broker: &Broker, name: &Name) -> Option<TopicSettings> {
    let stored = broker.store.topic(name).map(|topic| topic.config.clone());
    Some(offer(broker, name, stored, &broker.settings.broker_name, None)?.settings(name))
}

/// What it offers on each shard that is there, in the same order on all of them.
pub fn everywhere(broker: &Broker, name: &Name) -> Vec<Offer> {
    let stored = broker.store.topic(name).map(|topic| topic.config.clone());
    let Some(shards) = broker.shards() else {
        return Vec::from_iter(offer(broker, name, stored, &broker.settings.broker_name, None));
    };
    let kept = shards.own_listing().filter(|own| stored.is_some() && own.is_keeping_topic(name));
    // The others are about to have a new topic too, and its list of queues should not change then.
    let expected = stored.clone().filter(|_| kept.is_none() && names::owning_group(name).is_none());
    let own = kept.and_then(|own| own.topic(name)).or(stored);
    let on_shard = |shard: &Name| {
        if shard == shards.own_name() {
            return offer(broker, name, own.clone(), shard, None);
        }
        let peer = shards.peer(shard).ok()?;
        let stored = peer.listing.topic(name).or_else(|| expected.clone());
        offer(broker, name, stored, shard, Some(peer.card))
    };
    shards.names().filter_map(on_shard).collect()
}

/// Everything that routes offer here, by name.
pub fn all(broker: &Broker) -> BTreeMap<Name, TopicSettings> {
    let (settings, topics) = (&broker.settings, broker.store.catalog().topics.sorted());
    let built_in = [names::AUTO_CREATE_TOPIC, &settings.cluster_name, &settings.broker_name];
    let names = topics.iter().map(|topic| topic.name.clone()).chain(built_in.map(Name::new));
    names.filter_map(|name| of(broker, &name).map(|offer| (name, offer))).collect()
}
