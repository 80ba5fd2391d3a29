//! What routes say that this broker has, whether it answers them itself or an Apache name server
//! does. Besides its topics, that is a few names by which clients and tools find it.

use std::collections::BTreeMap;

use halfmoon_protocol::remoting::bodies::permission::{INHERIT, READ, WRITE};
use halfmoon_protocol::remoting::tools::{MESSAGE_TYPE, PARKED_TOPIC, TopicSettings};
use halfmoon_protocol::{Name, names};
use halfmoon_store::tables::TopicConfig;

use crate::broker::Broker;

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

/// What the route of `name` offers here, if anything.
pub fn of(broker: &Broker, name: &Name) -> Option<TopicSettings> {
    let settings = &broker.settings;
    let is_retry_topic = names::group_of_retry_topic(name)
        .is_some_and(|group| names::Kind::ConsumerGroup.validate(group).is_ok());
    let (config, inherit) = match broker.store.topic(name) {
        Some(topic) => (topic.config.clone(), 0),
        None if name == names::AUTO_CREATE_TOPIC && settings.auto_create_topics => {
            (TopicConfig::with_queues(AUTO_CREATE_QUEUES), INHERIT)
        }
        // A consumer asks just before the heartbeat that creates it, and then not for 30 s.
        None if is_retry_topic => (TopicConfig::with_queues(1), 0),
        // Tools find the broker through these.
        None if [&settings.cluster_name, &settings.broker_name].contains(&name) => {
            (TopicConfig::with_queues(1), INHERIT)
        }
        None if name == PARKED_TOPIC => (TopicConfig::with_queues(0), 0),
        None => return None,
    };
    let mut offer = describe(name, &config);
    offer.perm |= inherit;
    // A consumer's send to its retry topic is a failure report, which always needs a way in.
    if !broker.tuning.is_offered_to_producers() && !is_retry_topic {
        offer.perm &= !WRITE;
    }
    Some(offer)
}

/// Everything that routes offer here, by name.
pub fn all(broker: &Broker) -> BTreeMap<Name, TopicSettings> {
    let (settings, topics) = (&broker.settings, broker.store.catalog().topics.sorted());
    let built_in = [names::AUTO_CREATE_TOPIC, &settings.cluster_name, &settings.broker_name];
    let names = topics.iter().map(|topic| topic.name.clone()).chain(built_in.map(Name::new));
    names.filter_map(|name| of(broker, &name).map(|offer| (name, offer))).collect()
}
