//! The fields of tools' requests and of their responses.

use crate::{Name, header};

header! {
    /// The part of creating or changing a topic that only 5.x tools send.
    pub struct TopicAttributes {
        /// Changes such as `+message.type=FIFO` or `-message.type`, joined by commas.
        attributes: Option<String> = "attributes",
    }

    /// Asks for a cluster's topics.
    pub struct ClusterName {
        cluster: Name = "cluster",
    }

    /// Names a consumer group: to delete it, or to ask for its settings.
    pub struct WhichGroup {
        group: Name = "groupName" | "group",
    }

    /// Asks how far a group has got, in the topics named or else in all that it reads.
    pub struct WhichProgress {
        group: Name = "consumerGroup",
        topic: Option<String> = "topic",
        /// Joined by semicolons.
        topics: Option<String> = "topicList",
    }

    /// Moves a group in one topic.
    pub struct ResetOffsets {
        group: Name = "group",
        topic: Name = "topic",
        /// -1 is the end.
        timestamp: i64 = "timestamp",
        /// Without it, the group only moves backwards.
        may_skip: bool = "isForce",
        /// Negative means every queue.
        queue: Option<i32> = "queueId",
        /// For one queue, it replaces the time unless it is negative.
        offset: Option<i64> = "offset",
    }

    /// Asks who is connected in a producer group.
    pub struct ProducerGroupName {
        group: Name = "producerGroup",
    }

    /// Asks one consumer, by way of the broker, how it is doing.
    pub struct InspectConsumer {
        group: Name = "consumerGroup",
        client: Name = "clientId",
        with_stacks: bool = "jstackEnable",
    }

    /// Has one consumer's listener run on a message. From the broker on, the body is its record.
    pub struct ConsumeDirectly {
        group: Name = "consumerGroup",
        client: Name = "clientId",
        offset_id: String = "msgId",
        broker: Option<Name> = "brokerName",
    }

    /// Starts a parked transaction's checks again.
    pub struct ResumeChecks {
        offset_id: String = "msgId",
    }

    /// Asks for one traffic counter.
    pub struct WhichCounter {
        name: Name = "statsName",
        /// A topic, `topic@group` or a cluster.
        key: String = "statsKey",
    }

    /// Comes with a broker's settings.
    pub struct SettingsVersion {
        version: String = "version",
    }

    /// Takes a broker out of producers' routes, or puts it back.
    pub struct BrokerName {
        broker: Name = "brokerName",
    }

    /// Says how many topics that affected. Each direction reads its own field.
    pub struct TopicsAffected {
        closed: u64 = "wipeTopicCount",
        opened: u64 = "addTopicCount",
    }

    /// Names a part of a name server's key-value store.
    pub struct Namespace {
        namespace: Name = "namespace",
    }

    /// Registers a broker with a name server, or unregisters it.
    pub struct RegisterBroker {
        cluster: Name = "clusterName",
        broker: Name = "brokerName",
        address: String = "brokerAddr",
        /// 0 is the master.
        id: u64 = "brokerId",
        /// Required, though only replicas use it.
        replication_address: Option<String> = "haServerAddr",
        compressed: bool = "compressed",
    }
}
