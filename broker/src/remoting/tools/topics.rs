//! Topics: their lists, settings, contents and readers, and changing and deleting them.

use std::sync::Arc;

use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::bodies::permission;
use halfmoon_protocol::remoting::codes::response;
use halfmoon_protocol::remoting::headers::{PutTopic, TopicName};
use halfmoon_protocol::remoting::tools::headers::{ClusterName, TopicAttributes};
use halfmoon_protocol::remoting::tools::{
    GroupList, MESSAGE_TYPE, QueueStats, TopicList, TopicStats, TopicTable,
};
use halfmoon_protocol::{Name, api, names};
use halfmoon_store::tables::TopicConfig;

use super::json;
use crate::admin::AdminError;
use crate::offers;
use crate::remoting::{Rejection, Reply, Session};
use crate::rules::Refusal;
use crate::traffic::{Flow, MINUTE};

const MESSAGE_TYPES: [&str; 6] = ["NORMAL", "FIFO", "DELAY", "TRANSACTION", "MIXED", "UNSPECIFIED"];

impl Session {
    pub fn topic_names(&self) -> Reply {
        let topics = self.broker.store.catalog().topics.sorted();
        json(&TopicList { topic_list: topics.iter().map(|topic| topic.name.clone()).collect() })
    }

    pub fn topics_of_cluster(&self, request: &ClusterName) -> Reply {
        match request.cluster == self.broker.settings.cluster_name {
            true => self.topic_names(),
            false => json(&TopicList { topic_list: [].into() }),
        }
    }

    /// The names that tools should hide from their lists of applications' topics.
    pub fn system_topics(&self) -> Reply {
        let settings = &self.broker.settings;
        let (cluster, broker) = (&settings.cluster_name, &settings.broker_name);
        let replies = names::reply_topic(cluster);
        let topics = [cluster, broker, &*replies, names::TRACE_TOPIC, names::AUTO_CREATE_TOPIC];
        json(&TopicList { topic_list: topics.map(Name::new).into() })
    }

    pub fn topic_table(&self) -> Reply {
        let topics = self.broker.store.catalog().topics.sorted();
        let topics =
            topics.iter().map(|it| (it.name.clone(), offers::describe(&it.name, &it.config)));
        json(&TopicTable {
            topic_config_table: topics.collect(),
            data_version: self.catalog_version(),
        })
    }

    pub fn topic_settings(&self, TopicName { topic }: TopicName) -> Result<Reply, Rejection> {
        let topic = self.broker.store.topic(&topic).ok_or(Refusal::NoSuchTopic(topic))?;
        Ok(json(&offers::describe(&topic.name, &topic.config)))
    }

    pub async fn topic_stats(self: Arc<Self>, request: TopicName) -> Result<Frame, Rejection> {
        let topic = self.broker.store.topic(&request.topic);
        let topic = topic.ok_or(Refusal::NoSuchTopic(request.topic))?;
        let queues = self.admin().topic(&topic.name).await?.offsets.into_iter().map(|queue| {
            let api::Queue { queue, start: min_offset, end: max_offset, last_message_at, .. } =
                queue;
            let last_update_timestamp = last_message_at.unwrap_or_default();
            let stats = QueueStats { min_offset, max_offset, last_update_timestamp };
            (self.broker_queue(&topic.name, queue), stats)
        });
        let sent = self.broker.traffic.last(&Flow::SentTo(topic.id), MINUTE);
        let stats =
            TopicStats { queues: queues.collect(), sent_per_second: sent.messages_per_second() };
        Ok(Frame::success(&()).with_body(stats.to_json()))
    }

    /// The groups that have an offset in a topic, or a member that subscribes to it.
    pub async fn readers(self: Arc<Self>, request: TopicName) -> Result<Frame, Rejection> {
        let with_offsets = match self.admin().topic(&request.topic).await {
            Err(AdminError::NotFound { .. }) => Vec::new(),
            topic => topic?.groups,
        };
        let groups = self.broker.store.catalog().groups.sorted();
        let subscribed = groups.iter().map(|group| group.name.clone()).filter(|group| {
            let members = self.broker.clients.consumers(group);
            members.iter().any(|it| it.profile().subscription(group, &request.topic).is_some())
        });
        let group_list = with_offsets.into_iter().map(|it| it.group).chain(subscribed).collect();
        Ok(Frame::success(&()).with_json(&GroupList { group_list }))
    }

    pub async fn put_topic(
        self: Arc<Self>,
        request: PutTopic,
        TopicAttributes { attributes }: TopicAttributes,
    ) -> Result<Frame, Rejection> {
        let PutTopic { topic, read_queues, write_queues, permissions, .. } = request;
        let was = self.broker.store.topic(&topic);
        let known = was.as_ref().and_then(|it| it.config.message_type.clone());
        let config = TopicConfig {
            read_queues,
            write_queues,
            readable: permissions & permission::READ != 0,
            writable: permissions & permission::WRITE != 0,
            message_type: message_type(known, &attributes.unwrap_or_default())?,
            retention: was.and_then(|it| it.config.retention),
        };
        self.admin().put_topic(topic, config, self.actor()).await?;
        Ok(Frame::success(&()))
    }

    pub async fn delete_topic(self: Arc<Self>, request: TopicName) -> Result<Frame, Rejection> {
        let how = api::Deletion::default();
        Self::deleted(self.admin().delete_topic(&request.topic, how, self.actor()).await)
    }

    /// A route goes with its topic, so there is nothing left to do.
    pub fn delete_route(&self, TopicName { topic }: &TopicName) -> Result<Reply, Rejection> {
        if self.broker.store.topic(topic).is_none() {
            return Ok(Reply::ok());
        }
        let why = format!("{topic} has a route for as long as it exists; delete it on the broker");
        Err(Rejection::new(response::NO_PERMISSION, why))
    }
}

/// A topic's type after `changes` to its attributes. Of the others, only what is true of every topic
/// here is accepted.
fn message_type(mut kind: Option<Name>, changes: &str) -> Result<Option<Name>, Rejection> {
    for change in changes.split(',').map(str::trim).filter(|change| !change.is_empty()) {
        let (key, value) = change.split_once('=').unwrap_or((change, ""));
        let value = value.trim().to_ascii_uppercase();
        match (key.trim().split_at_checked(1), &*value) {
            (Some(("+", MESSAGE_TYPE)), _) if MESSAGE_TYPES.contains(&&*value) => {
                kind = Some(value.into());
            }
            (Some(("-", MESSAGE_TYPE)), "") => kind = None,
            (Some(("+", "queue.type")), "SIMPLECQ") | (Some(("+", "cleanup.policy")), "DELETE") => {
            }
            _ => {
                let types = MESSAGE_TYPES.join(", ");
                let why = format!(
                    "the attribute {change:.80} cannot be applied; \
                     give only +{MESSAGE_TYPE}=TYPE, with one of {types}"
                );
                return Err(Rejection::new(response::INVALID_PARAMETER, why));
            }
        }
    }
    Ok(kind)
}
