//! Routes and assignments, which lead back to the address that the client was given, unless there are
//! shards.

use std::net::IpAddr;
use std::sync::Arc;

use halfmoon_protocol::grpc::{
    self, Address, Assignment, AssignmentReply, AssignmentRequest, Code, Endpoints, MessageQueue,
    MessageType, Permission, RouteReply, RouteRequest, Scheme, Status,
};
use halfmoon_protocol::names;
use halfmoon_store::tables::{Topic, TopicConfig};

use super::{Call, Rejection};
use crate::offers::{self, AUTO_CREATE_QUEUES, Offer};
use crate::rules::{EnsureTopic, Refusal};

/// They are repeated for each queue.
const ENDPOINTS_BYTES: usize = 4 << 10;

/// A topic takes every type, unless its `message.type` attribute names one.
pub fn accepts(config: &TopicConfig, kind: MessageType) -> bool {
    let is_named = |kind: MessageType| config.message_type.as_deref() == Some(kind.name());
    is_named(kind) || !MessageType::ALL.into_iter().any(is_named)
}

impl Call {
    pub async fn route(&self, request: RouteRequest) -> Result<RouteReply, Rejection> {
        let RouteRequest { topic, endpoints } = request;
        let topic = self.topic_or_new(&topic.name).await?;
        let mut queues = Vec::new();
        for (config, any) in self.on_each_shard(&topic, endpoints)? {
            queues.extend((0..config.queues()).map(|id| {
                let readable = config.readable && id < config.read_queues;
                let writable = config.writable && id < config.write_queues;
                let permission = match (readable, writable) {
                    (true, true) => Permission::ReadWrite,
                    (true, false) => Permission::Read,
                    (false, true) => Permission::Write,
                    (false, false) => Permission::None,
                };
                MessageQueue { id: id.into(), permission: permission.into(), ..any.clone() }
            }));
        }
        self.session.repeat_settings_if_missed();
        Ok(RouteReply { status: Status::ok(), queues })
    }

    /// Every member is given all the queues, since it is messages that are shared out.
    pub async fn assign(&self, request: AssignmentRequest) -> Result<AssignmentReply, Rejection> {
        let AssignmentRequest { topic, endpoints, .. } = request;
        let shards = self.on_each_shard(&*self.topic_or_new(&topic.name).await?, endpoints)?;
        let assignments = shards.into_iter().map(|(_, queue)| Assignment { queue }).collect();
        Ok(AssignmentReply { status: Status::ok(), assignments })
    }

    /// SDKs do not start without a route for each of their topics, so asking is the first use.
    pub(super) async fn topic_or_new(&self, name: &str) -> Result<Arc<Topic>, Rejection> {
        let broker = self.broker();
        let missing = || Refusal::NoSuchTopic(name.into()).into();
        if let Some(topic) = broker.store.topic(name) {
            return Ok(topic);
        }
        names::Kind::Topic.validate(name)?;
        let queues = match names::group_of_dead_letter_topic(name) {
            Some(group) if broker.store.group(group).is_some() => 1,
            _ if !broker.settings.auto_create_topics => return Err(missing()),
            Some(_) => 1,
            None if names::group_of_retry_topic(name).is_some() => return Err(missing()),
            None => AUTO_CREATE_QUEUES,
        };
        broker.propose(EnsureTopic { name: name.into(), queues }).await?;
        broker.store.topic(name).ok_or_else(missing)
    }

    /// What each shard offers, and the queue that stands for all of its own.
    fn on_each_shard(
        &self,
        topic: &Topic,
        endpoints: Endpoints,
    ) -> Result<Vec<(TopicConfig, MessageQueue)>, Rejection> {
        let size = prost::Message::encoded_len(&endpoints);
        if endpoints.addresses.is_empty()
            || endpoints.addresses.len() > 64
            || size > ENDPOINTS_BYTES
        {
            let why = "give the client 1 to 64 endpoints, such as 127.0.0.1:8081";
            return Err(Rejection::new(Code::IllegalAccessPoint, why));
        }
        let describe = |Offer { shard, card, config, .. }| {
            let endpoints = match card {
                Some(card) => endpoint(card.host, card.grpc_port),
                // Those that the client was given may be of any shard.
                None if self.broker().shards().is_some() => self.own_endpoint(),
                None => endpoints.clone(),
            };
            let types = MessageType::ALL.into_iter().filter(|&kind| accepts(&config, kind));
            let queue = MessageQueue {
                topic: topic.name.as_str().into(),
                id: -1,
                permission: Permission::ReadWrite.into(),
                broker: grpc::Broker { name: shard.to_string(), endpoints },
                accepts: types.map(Into::into).collect(),
            };
            (config, queue)
        };
        Ok(offers::everywhere(self.broker(), &topic.name).into_iter().map(describe).collect())
    }

    fn own_endpoint(&self) -> Endpoints {
        let link = &self.connection.link;
        let host = link.relay.as_ref().and_then(|node| node.host.clone());
        endpoint(host.unwrap_or(link.local.ip().to_canonical().to_string()), link.local.port())
    }
}

fn endpoint(host: String, port: u16) -> Endpoints {
    let scheme = match host.parse() {
        Ok(IpAddr::V4(_)) => Scheme::Ipv4,
        Ok(IpAddr::V6(_)) => Scheme::Ipv6,
        Err(_) => Scheme::DomainName,
    };
    Endpoints { scheme: scheme.into(), addresses: vec![Address { host, port: port.into() }] }
}
