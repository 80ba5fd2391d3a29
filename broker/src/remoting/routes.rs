//! The name server's part: telling clients where a topic is.

use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::bodies::{BrokerAddresses, BrokerQueues, Route};
use halfmoon_protocol::remoting::headers::TopicName;

use super::{Rejection, Reply, Session};
use crate::offers::{self, Offer};
use crate::rules::Refusal;

impl Session {
    pub fn route(&self, TopicName { topic }: &TopicName, version: i16) -> Result<Reply, Rejection> {
        let offers = offers::everywhere(&self.broker, topic);
        if offers.is_empty() {
            return Err(Refusal::NoSuchTopic(topic.clone()).into());
        }
        let queues = offers.iter().map(|offer| BrokerQueues {
            broker: offer.shard.clone(),
            permissions: offer.settings(topic).perm,
            read_queues: offer.config.read_queues,
            write_queues: offer.config.write_queues,
            sys_flag: 0,
        });
        let brokers = offers.iter().map(|offer| self.addresses(offer)).collect();
        let route = Route { brokers, queues: queues.collect(), ..Route::default() };
        Ok(Reply::Now(Frame::success(&()).with_body(route.to_json(version))))
    }

    pub fn addresses(&self, offer: &Offer) -> BrokerAddresses {
        let address = match &offer.card {
            None => self.advertised.clone(),
            Some(card) if card.host.contains(':') => {
                format!("[{}]:{}", card.host, card.remoting_port)
            }
            Some(card) => format!("{}:{}", card.host, card.remoting_port),
        };
        BrokerAddresses {
            addresses: [(0, address)].into(),
            name: offer.shard.clone(),
            cluster: self.broker.settings.cluster_name.clone(),
        }
    }
}
