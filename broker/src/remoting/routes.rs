//! The name server's part: telling clients where a topic is.

use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::bodies::{BrokerAddresses, BrokerQueues, Route};
use halfmoon_protocol::remoting::headers::TopicName;

use super::{Rejection, Reply, Session};
use crate::offers;
use crate::rules::Refusal;

impl Session {
    pub fn route(&self, TopicName { topic }: &TopicName, version: i16) -> Result<Reply, Rejection> {
        let offer = offers::of(&self.broker, topic);
        let offer = offer.ok_or_else(|| Refusal::NoSuchTopic(topic.clone()))?;
        let queues = BrokerQueues {
            broker: self.broker.settings.broker_name.clone(),
            permissions: offer.perm,
            read_queues: offer.read_queue_nums,
            write_queues: offer.write_queue_nums,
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
}
