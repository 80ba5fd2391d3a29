//! The name server's part: telling clients where a topic is, and creating topics.

use halfmoon_protocol::names;
use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::bodies::{BrokerAddresses, BrokerQueues, Route, permission};
use halfmoon_protocol::remoting::headers::{self, TopicName};
use halfmoon_store::tables::TopicConfig;

use super::{Rejection, Reply, Session};
use crate::admin::Admin;
use crate::rules::Refusal;

/// The most queues that a send can give a new topic.
pub const AUTO_CREATE_QUEUES: u16 = 8;

impl Session {
    pub fn route(&self, TopicName { topic }: &TopicName, version: i16) -> Result<Reply, Rejection> {
        let settings = &self.broker.settings;
        let is_retry_topic = names::group_of_retry_topic(topic)
            .is_some_and(|group| names::Kind::ConsumerGroup.validate(group).is_ok());
        let (config, inherit) = match self.broker.store.topic(topic) {
            Some(topic) => (topic.config.clone(), 0),
            None if topic == names::AUTO_CREATE_TOPIC && settings.auto_create_topics => {
                (TopicConfig::with_queues(AUTO_CREATE_QUEUES), permission::INHERIT)
            }
            // A consumer asks just before the heartbeat that creates it, and then not for 30 s.
            None if is_retry_topic => (TopicConfig::with_queues(1), 0),
            // Tools find the broker through these.
            None if [&settings.cluster_name, &settings.broker_name].contains(&topic) => {
                (TopicConfig::with_queues(1), permission::INHERIT)
            }
            None => return Err(Refusal::NoSuchTopic(topic.clone()).into()),
        };
        let queues = BrokerQueues {
            broker: settings.broker_name.clone(),
            permissions: permissions(&config) | inherit,
            read_queues: config.read_queues,
            write_queues: config.write_queues,
            sys_flag: 0,
        };
        let route =
            Route { brokers: vec![self.addresses()], queues: vec![queues], ..Route::default() };
        Ok(Reply::Now(Frame::success(&()).with_body(route.to_json(version))))
    }

    pub fn addresses(&self) -> BrokerAddresses {
        BrokerAddresses {
            addresses: [(0, self.advertised.clone())].into(),
            name: self.broker.settings.broker_name.clone(),
            cluster: self.broker.settings.cluster_name.clone(),
        }
    }

    pub fn put_topic(&self, request: headers::PutTopic) -> Reply {
        let known = self.broker.store.topic(&request.topic);
        let config = TopicConfig {
            read_queues: request.read_queues,
            write_queues: request.write_queues,
            readable: request.permissions & permission::READ != 0,
            writable: request.permissions & permission::WRITE != 0,
            message_type: known.and_then(|known| known.config.message_type.clone()),
        };
        let admin = Admin::new(self.broker.clone());
        Reply::later(async move {
            admin.put_topic(request.topic, config).await?;
            Ok(Frame::success(&()))
        })
    }
}

pub fn permissions(config: &TopicConfig) -> i32 {
    i32::from(config.readable) * permission::READ + i32::from(config.writable) * permission::WRITE
}
