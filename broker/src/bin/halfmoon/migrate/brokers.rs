//! The two brokers of a migration, and the questions that both can answer.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use halfmoon_client::{Credentials, Direct, RequestError};
use halfmoon_protocol::remoting::bodies::Sharing;
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::headers::{GroupName, Offset, QueryOffset, QueueName, TopicName};
use halfmoon_protocol::remoting::tools::{
    GroupList, GroupSettings, GroupTable, RuntimeInfo, TOOLS_GROUP, TopicList, TopicSettings,
    TopicTable,
};
use halfmoon_protocol::remoting::{Frame, Header};
use halfmoon_protocol::{Name, QueueId, QueueOffset};

use crate::context::Target;

const PATIENCE: Duration = Duration::from_secs(30);
/// How the names of RocketMQ's own groups start.
const SYSTEM_GROUPS: [&str; 5] =
    [TOOLS_GROUP, "CID_RMQ_SYS_", "CID_ONS", "SELF_TEST_", "FILTERSRV_CONSUMER"];

pub struct Brokers {
    pub old: Broker,
    pub new: Broker,
}

impl Brokers {
    pub async fn connect(from: &str, for_old: Option<Credentials>, new: Target) -> Result<Self> {
        let Target { address: to, tls, credentials } = new;
        let old = Broker(Direct::new(from, PATIENCE).credentials(for_old));
        let new = Broker(Direct::new(&to, PATIENCE).tls(tls).credentials(credentials));
        ensure!(!old.is_halfmoon().await?, "{from} is Halfmoon; give --from the Apache broker");
        ensure!(new.is_halfmoon().await?, "{to} is not Halfmoon; give --to its broker port");
        Ok(Self { old, new })
    }
}

pub struct Broker(pub Direct);

impl Broker {
    async fn is_halfmoon(&self) -> Result<bool> {
        match self.figures().await {
            Err(RequestError::Refused { address, code: response::NOT_SUPPORTED, .. }) => {
                bail!("{address} is not a broker; find its address with `mqadmin clusterList`")
            }
            figures => Ok(figures?.contains_key("halfmoonVersion")),
        }
    }

    pub async fn tell(&self, code: i16, header: &impl Header) -> Result<Frame> {
        Ok(self.0.call(Frame::request(code, header)).await?)
    }

    pub async fn figures(&self) -> Result<BTreeMap<String, String>, RequestError> {
        let info: RuntimeInfo = self.0.json(Frame::request(request::RUNTIME_INFO, &())).await?;
        Ok(info.table)
    }

    /// Applications' topics, and their groups' retry and dead-letter topics.
    pub async fn topics(&self) -> Result<BTreeMap<Name, TopicSettings>> {
        let all: TopicTable = self.0.json(Frame::request(request::TOPIC_TABLE, &())).await?;
        let system: TopicList = self.0.json(Frame::request(request::SYSTEM_TOPICS, &())).await?;
        let mut topics = all.topic_config_table;
        topics.retain(|name, _| !system.topic_list.contains(name) && !name.starts_with("rmq_sys_"));
        Ok(topics)
    }

    /// Applications' groups.
    pub async fn groups(&self) -> Result<BTreeMap<Name, GroupSettings>> {
        let all: GroupTable = self.0.json(Frame::request(request::GROUP_TABLE, &())).await?;
        Ok(all.subscription_group_table.into_iter().filter(|(it, _)| !is_system(it)).collect())
    }

    /// The applications' groups that read `topic`, apart from those that broadcast.
    pub async fn readers(&self, topic: &TopicSettings) -> Result<BTreeSet<Name>> {
        let name = TopicName { topic: topic.topic_name.clone() };
        let all: GroupList = self.0.json(Frame::request(request::READERS_OF_TOPIC, &name)).await?;
        let mut readers = BTreeSet::new();
        for group in all.group_list.into_iter().filter(|group| !is_system(group)) {
            if !self.broadcasts(&group).await? {
                readers.insert(group);
            }
        }
        Ok(readers)
    }

    /// Its having no offset would not do, since Apache RocketMQ 4 answers 0 for none.
    async fn broadcasts(&self, group: &Name) -> Result<bool> {
        let ask = Frame::request(request::CONSUMERS, &GroupName { group: group.clone() });
        match self.0.json::<serde_json::Value>(ask).await {
            Err(RequestError::Refused { code: response::CONSUMER_NOT_ONLINE, .. }) => Ok(false),
            members => Ok(members?["messageModel"] == serde_json::json!(Sharing::Broadcast)),
        }
    }

    /// The offsets that `queue` holds.
    pub async fn held(&self, queue: &QueueName) -> Result<Range<QueueOffset>> {
        let start: Offset = self.0.header(Frame::request(request::MIN_OFFSET, queue)).await?;
        let end: Offset = self.0.header(Frame::request(request::MAX_OFFSET, queue)).await?;
        Ok(start.offset..end.offset)
    }

    pub async fn committed(&self, group: &str, queue: &QueueName) -> Result<Option<QueueOffset>> {
        let QueueName { topic, queue } = queue.clone();
        let query = QueryOffset { group: group.into(), topic, queue, or_start: Some(false) };
        match self.0.header::<Offset>(Frame::request(request::QUERY_OFFSET, &query)).await {
            Err(RequestError::Refused { code: response::QUERY_NOT_FOUND, .. }) => Ok(None),
            found => Ok(Some(found?.offset)),
        }
    }
}

fn is_system(group: &str) -> bool {
    SYSTEM_GROUPS.iter().any(|start| group.starts_with(start))
}

pub fn queue(topic: &str, id: u16) -> QueueName {
    QueueName { topic: topic.into(), queue: QueueId(id) }
}

pub fn queues(topic: &TopicSettings) -> impl Iterator<Item = QueueName> {
    (0..topic.read_queue_nums.max(topic.write_queue_nums)).map(|id| queue(&topic.topic_name, id))
}
