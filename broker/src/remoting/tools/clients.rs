//! Who is connected, and the two requests that a tool puts to a consumer by way of the broker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use halfmoon_protocol::api::Act;
use halfmoon_protocol::filter::Filter;
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::headers::{GroupName, ViewMessage};
use halfmoon_protocol::remoting::tools::headers::{
    ConsumeDirectly, InspectConsumer, ProducerGroupName,
};
use halfmoon_protocol::remoting::tools::{AllProducers, Connection, Consumers, Producers};
use halfmoon_protocol::remoting::{Frame, bodies};

use super::{json, position_of};
use crate::clients::{Peer, Subscription};
use crate::remoting::{Rejection, Reply, Session};
use crate::rules::ConfirmResend;

const CONSUMER_PATIENCE: Duration = Duration::from_secs(10);

/// A client that has several connections is listed by its newest.
fn connections(peers: &[Arc<Peer>]) -> Vec<Connection> {
    let by_client: BTreeMap<_, _> = peers.iter().map(|peer| (peer.name(), peer)).collect();
    let connections = by_client.into_iter().map(|(client_id, peer)| {
        let profile = peer.profile();
        Connection {
            client_id,
            client_addr: peer.address_name.clone(),
            remote_ip: peer.address_name.clone(),
            language: profile.language,
            version: profile.version,
            last_update_timestamp: profile.heartbeat_at,
        }
    });
    connections.collect()
}

/// With the tags by which tools tell whether a message was filtered out.
fn with_tags(subscription: &Subscription) -> bodies::Subscription {
    let tags = subscription.filter.as_deref().map(Filter::named_tags).unwrap_or_default();
    bodies::Subscription { tags, ..subscription.as_sent.clone() }
}

impl Session {
    /// Tools have room for one subscription to each topic, and get the newest member's.
    pub fn consumers(&self, GroupName { group }: &GroupName) -> Result<Reply, Rejection> {
        let members = self.broker.clients.consumers(group);
        let profiles: Vec<_> = members.iter().map(|member| member.profile()).collect();
        let memberships = profiles.iter().filter_map(|profile| profile.consumes.get(group));
        let newest = memberships.clone().next_back().ok_or_else(|| {
            Rejection::new(response::CONSUMER_NOT_ONLINE, format!("{group} has no members online"))
        })?;
        let subscriptions = memberships.flat_map(|membership| &membership.subscriptions);
        let subscriptions = subscriptions.map(|(topic, it)| (topic.clone(), with_tags(it)));
        Ok(json(&Consumers {
            connection_set: connections(&members),
            subscription_table: subscriptions.collect(),
            consume_type: newest.style,
            message_model: newest.sharing,
            consume_from_where: newest.start,
        }))
    }

    pub fn producers(&self, request: &ProducerGroupName) -> Result<Reply, Rejection> {
        let connection_set = connections(&self.broker.clients.producers(&request.group));
        if connection_set.is_empty() {
            let why = format!("the producer group {} has no members online", request.group);
            return Err(Rejection::new(response::SYSTEM_ERROR, why));
        }
        Ok(json(&Producers { connection_set }))
    }

    pub fn all_producers(&self) -> Reply {
        let clients = &self.broker.clients;
        let groups = clients.producer_groups().into_iter();
        let groups = groups.map(|group| (group.clone(), connections(&clients.producers(&group))));
        json(&AllProducers { data: groups.collect() })
    }

    pub async fn inspect(self: Arc<Self>, header: InspectConsumer) -> Result<Frame, Rejection> {
        let request = Frame::request(request::INSPECT_CONSUMER, &header);
        self.relay(&header.group, &header.client, request).await
    }

    /// The dashboard's resend. If the consumer succeeds, the message's dead letter is closed.
    pub async fn consume_directly(
        self: Arc<Self>,
        mut header: ConsumeDirectly,
    ) -> Result<Frame, Rejection> {
        let position = position_of(&header.offset_id)?;
        let record = self.clone().view(ViewMessage { position, topic: None }).await?.body;
        header.broker = Some(self.broker.settings.broker_name.clone());
        let request = Frame::request(request::CONSUME_DIRECTLY, &header).with_body(record);
        let answer = self.relay(&header.group, &header.client, request).await?;
        let result = serde_json::from_slice(&answer.body).unwrap_or(serde_json::Value::Null);
        if answer.code == response::SUCCESS && result["consumeResult"] == "CR_SUCCESS" {
            let detail = format!("{} was consumed by {}", header.offset_id.trim(), header.client);
            let confirm = ConfirmResend { group: header.group.clone(), position };
            self.admin().audited(self.actor(), Act::Resend, &header.group, detail, confirm).await?;
        }
        Ok(answer)
    }

    /// `request` is made anew from the fields that we know, so no credentials reach the consumer.
    async fn relay(&self, group: &str, client: &str, request: Frame) -> Result<Frame, Rejection> {
        let members = self.broker.clients.consumers(group);
        let member = members.iter().rfind(|member| member.name() == client).ok_or_else(|| {
            let why =
                format!("{client} is not online in {group}; see `mqadmin consumerConnection`");
            Rejection::new(response::SYSTEM_ERROR, why)
        })?;
        let answer = member.ask(request, CONSUMER_PATIENCE).await;
        let Frame { code, remark, body, .. } = answer.ok_or_else(|| {
            Rejection::new(response::CONSUMER_SILENT, format!("{client} did not answer"))
        })?;
        Ok(Frame { remark, body, ..Frame::response(code, &()) })
    }
}
