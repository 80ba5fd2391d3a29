//! The fields of each request and response that producers and consumers use.

use super::{PullFlags, SysFlag};
use crate::{Name, Position, Properties, QueueId, QueueOffset, Timestamp, Verdict, header};

header! {
    /// Asks for a topic's route.
    pub struct TopicName {
        topic: Name = "topic",
    }

    /// Names a consumer group: to ask for its members, or to say that they have changed.
    pub struct GroupName {
        group: Name = "consumerGroup",
    }

    /// Names one queue: to ask for its lowest or highest offset, or its oldest message's time.
    pub struct QueueName {
        topic: Name = "topic",
        queue: QueueId = "queueId",
    }

    /// Creates or changes a topic.
    pub struct PutTopic {
        topic: Name = "topic",
        read_queues: u16 = "readQueueNums",
        write_queues: u16 = "writeQueueNums",
        permissions: i32 = "perm",
        /// Required by Apache RocketMQ, which does not use it.
        default_topic: Option<Name> = "defaultTopic",
        /// Required by Apache RocketMQ: `SINGLE_TAG`.
        filter_type: Option<Name> = "topicFilterType",
        ordered: bool = "order",
    }

    /// Sends a message or a batch. Request 10 spells the names out; 310 and 320 use the letters.
    pub struct Send {
        producer_group: Option<Name> = "a" | "producerGroup",
        topic: Name = "b" | "topic",
        /// The topic whose route the producer borrowed.
        default_topic: Option<Name> = "c" | "defaultTopic",
        /// How many queues the topic should get if this send creates it.
        default_queues: Option<i32> = "d" | "defaultTopicQueueNums",
        /// Negative leaves the choice to the broker.
        queue: i32 = "e" | "queueId",
        sys_flag: SysFlag = "f" | "sysFlag",
        born_at: Timestamp = "g" | "bornTimestamp",
        flag: i32 = "h" | "flag",
        properties: Properties = "i" | "properties",
        redeliveries: Option<i32> = "j" | "reconsumeTimes",
        /// Counts only on a send to a retry topic.
        max_redeliveries: Option<i32> = "l" | "maxReconsumeTimes",
        batch: bool = "m" | "batch",
    }

    /// Acknowledges a send.
    pub struct Sent {
        /// One offset id for each message, joined by commas.
        offset_ids: String = "msgId",
        queue: QueueId = "queueId",
        /// The first message's offset. It has no meaning for a half or delayed message.
        offset: QueueOffset = "queueOffset",
        /// The message's id. If empty, a Java client would never run its local transaction.
        transaction_id: Option<String> = "transactionId",
        recall_handle: Option<String> = "recallHandle",
        region: Option<Name> = "MSG_REGION",
        trace_on: bool = "TRACE_ON",
    }

    /// Gives a transaction's verdict.
    pub struct EndTransaction {
        producer_group: Name = "producerGroup",
        position: Position = "commitLogOffset",
        /// The half's `offset`, which Apache RocketMQ wants back.
        half_offset: Option<i64> = "tranStateTableOffset",
        verdict: Option<Verdict> = "commitOrRollback",
        answers_check: bool = "fromTransactionCheck",
        message_id: String = "msgId",
        transaction_id: Option<String> = "transactionId",
        topic: Option<Name> = "topic",
    }

    /// Asks a producer for a verdict. The body is the half's record.
    pub struct CheckTransaction {
        position: Position = "commitLogOffset",
        half_offset: i64 = "tranStateTableOffset",
        message_id: Option<String> = "msgId",
        transaction_id: Option<String> = "transactionId",
        offset_id: Option<String> = "offsetMsgId",
        topic: Option<Name> = "topic",
        broker_name: Option<Name> = "bname",
    }

    /// Reads from a queue.
    pub struct Pull {
        group: Name = "consumerGroup",
        topic: Name = "topic",
        queue: QueueId = "queueId",
        offset: i64 = "queueOffset",
        max_messages: i32 = "maxMsgNums",
        flags: PullFlags = "sysFlag",
        commit_offset: i64 = "commitOffset",
        wait_millis: i64 = "suspendTimeoutMillis",
        expression: Option<String> = "subscription",
        expression_type: Option<Name> = "expressionType",
        subscription_version: i64 = "subVersion",
    }

    /// Answers a pull, whether or not it found anything. The body is records.
    pub struct Pulled {
        next: QueueOffset = "nextBeginOffset",
        min: QueueOffset = "minOffset",
        max: QueueOffset = "maxOffset",
        /// Always 0: the master.
        suggested_broker: u64 = "suggestWhichBrokerId",
    }

    /// Asks where a group has got to in a queue.
    pub struct QueryOffset {
        group: Name = "consumerGroup",
        topic: Name = "topic",
        queue: QueueId = "queueId",
        /// `false` asks for the stored offset only, not for where a new group should start.
        or_start: Option<bool> = "setZeroIfNotFound",
    }

    /// Stores the next offset that a group will consume.
    pub struct CommitOffset {
        group: Name = "consumerGroup",
        topic: Name = "topic",
        queue: QueueId = "queueId",
        /// Go sends -1 for "none".
        offset: i64 = "commitOffset",
    }

    /// Asks for the offset of the first message stored at or after a time.
    pub struct OffsetAtTime {
        topic: Name = "topic",
        queue: QueueId = "queueId",
        timestamp: i64 = "timestamp",
        /// `UPPER` asks for the last message at or before the time instead.
        boundary: Option<Name> = "boundaryType",
    }

    /// Answers any question about an offset.
    pub struct Offset {
        offset: QueueOffset = "offset",
    }

    /// Answers when a queue's oldest message was stored.
    pub struct StoreTime {
        /// -1 for an empty queue.
        timestamp: i64 = "timestamp",
    }

    /// Reports that a consumer failed on a message.
    pub struct SendBack {
        position: Position = "offset",
        group: Name = "group",
        /// 0 follows the retry ladder, and a negative level gives up at once.
        delay_level: i32 = "delayLevel",
        max_redeliveries: Option<i32> = "maxReconsumeTimes",
        message_id: Option<String> = "originMsgId",
        topic: Option<Name> = "originTopic",
    }

    /// Takes a client out of a group.
    pub struct Unregister {
        client: Name = "clientID",
        producer_group: Option<Name> = "producerGroup",
        consumer_group: Option<Name> = "consumerGroup",
    }

    /// Looks messages up by a business key or by id.
    pub struct QueryByKey {
        topic: Name = "topic",
        key: String = "key",
        max_messages: i32 = "maxNum",
        from: i64 = "beginTimestamp",
        until: i64 = "endTimestamp",
        key_is_id: bool = "_UNIQUE_KEY_QUERY",
    }

    /// Answers a look-up. Clients require both fields. The body is records.
    pub struct Queried {
        indexed_at: Timestamp = "indexLastUpdateTimestamp",
        indexed_to: Position = "indexLastUpdatePhyoffset",
    }

    /// Asks for the record at a position.
    pub struct ViewMessage {
        position: Position = "offset",
        topic: Option<Name> = "topic",
    }

    /// Withdraws a timer message before it is due.
    pub struct Recall {
        topic: Name = "topic",
        handle: String = "recallHandle",
        producer_group: Option<Name> = "producerGroup",
    }

    /// Acknowledges a recall.
    pub struct Recalled {
        message_id: String = "msgId",
    }

    /// Hands a reply to the client that waits for it.
    pub struct PushReply {
        producer_group: Name = "producerGroup",
        topic: Name = "topic",
        default_topic: Name = "defaultTopic",
        default_queues: i32 = "defaultTopicQueueNums",
        queue: QueueId = "queueId",
        sys_flag: SysFlag = "sysFlag",
        born_at: Timestamp = "bornTimestamp",
        flag: i32 = "flag",
        properties: Properties = "properties",
        redeliveries: i32 = "reconsumeTimes",
        unit_mode: bool = "unitMode",
        born_host: String = "bornHost",
        store_host: String = "storeHost",
        stored_at: Timestamp = "storeTimestamp",
    }
}
