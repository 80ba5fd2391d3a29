//! The sizes past which input is refused.

use std::ops::RangeInclusive;
use std::time::Duration;

/// A whole frame. Java clients drop the connection on anything larger.
pub const FRAME_BYTES: usize = 16 << 20;

/// A message body as sent, or a whole batch.
pub const BODY_BYTES: usize = 4 << 20;

/// The body of a request that carries no message, such as a heartbeat.
pub const REQUEST_BODY_BYTES: usize = 1 << 20;

/// A message's properties as sent. A delivered record has room for 32,767 bytes; the difference is
/// left for the properties that the broker adds.
pub const PROPERTIES_BYTES: usize = 32_000;

/// The properties of a consumer's own copy of a message, which has some of those additions already.
pub const RESENT_PROPERTIES_BYTES: usize = 32_400;

/// The producer groups of one connection.
pub const PRODUCER_GROUPS_PER_CONNECTION: usize = 1000;

/// The consumer groups of one gRPC client.
pub const GROUPS_PER_CLIENT: usize = 100;

/// The gRPC clients on one connection.
pub const CLIENTS_PER_CONNECTION: usize = 1000;

/// The messages in one gRPC send or acknowledgement.
pub const BATCH_MESSAGES: usize = 1024;

/// The consumer groups of one connection.
pub const CONSUMER_GROUPS_PER_CONNECTION: usize = 1000;

/// The subscriptions of those groups together.
pub const SUBSCRIPTIONS_PER_CONNECTION: usize = 10_000;

/// A topic's name. Clients read its length as a signed byte.
pub const TOPIC_NAME_BYTES: usize = 127;

/// A consumer group's name, so that `%RETRY%` and the name still make a topic's name.
pub const CONSUMER_GROUP_NAME_BYTES: usize = 120;

/// A producer group's name.
pub const PRODUCER_GROUP_NAME_BYTES: usize = 255;

/// A client's id.
pub const CLIENT_ID_BYTES: usize = 512;

/// A user's name.
pub const USER_NAME_BYTES: usize = 64;

/// A user's secret. RocketMQ allows one this short.
pub const SECRET_BYTES: std::ops::RangeInclusive<usize> = 7..=256;

/// The users of one broker.
pub const USERS: usize = 10_000;

/// The grants of one user.
pub const GRANTS_PER_USER: usize = 1000;

/// The topics of one broker. Groups' retry and dead-letter topics are made even past it.
pub const TOPICS: usize = 100_000;

/// The consumer groups of one broker.
pub const GROUPS: usize = 20_000;

/// How far ahead a message can be scheduled.
pub const SCHEDULE_AHEAD: Duration = Duration::from_secs(366 * 24 * 3600);

/// The queues of one topic.
pub const QUEUES_PER_TOPIC: u16 = 1024;

/// How long messages can be set to be kept.
pub const RETENTION: RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(3650 * 24 * 3600);
