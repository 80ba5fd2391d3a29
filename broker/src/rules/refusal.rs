//! Every reason for which a rule says no.

use halfmoon_protocol::names::InvalidName;
use halfmoon_protocol::{Name, Position, QueueId, limits};

use super::{Owed, UserRefusal};
use crate::access::Denied;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    InvalidName(#[from] InvalidName),
    #[error(transparent)]
    Denied(Denied),
    #[error(transparent)]
    User(UserRefusal),
    #[error("RocketMQ reserves the topic name {0}; choose another")]
    ReservedTopic(Name),
    #[error("there is no topic {0}; create it with `halfmoon topic create`")]
    NoSuchTopic(Name),
    #[error("the topic {0} is closed to producers; give it write permission")]
    NotWritable(Name),
    #[error("the topic {topic} has no queue {queue}; refresh its route")]
    NoSuchQueue { topic: Name, queue: QueueId },
    #[error("a topic can have 1 to {} queues, not {}", limits::QUEUES_PER_TOPIC, .0)]
    QueueCount(u16),
    #[error("the broker has its limit of {} topics; delete some", limits::TOPICS)]
    TooManyTopics,
    #[error("the broker has its limit of {} consumer groups; delete some", limits::GROUPS)]
    TooManyGroups,
    #[error("there is no consumer group {0}; see `halfmoon group list`")]
    NoSuchGroup(Name),
    #[error("a message can be scheduled at most 366 days ahead; choose an earlier time")]
    TooFarAhead,
    #[error("the message is no longer waiting for its timer, so it cannot be recalled")]
    NotScheduled,
    #[error("that is no recall handle for this topic and broker; pass the send result's")]
    NoRecallHandle,
    #[error("a half message needs the property {0}; send it with a transactional producer")]
    IncompleteHalf(&'static str),
    #[error("there is no half message at position {0} with that producer group and message id")]
    NoSuchHalf(Position),
    #[error("there is no transaction without a verdict at position {0}, so nothing to check")]
    NotOpen(Position),
    #[error("there is no job {0}; see `halfmoon job list`")]
    NoSuchJob(u64),
    #[error(
        "the message has expired, and is no longer stored; to keep messages longer, raise the retention"
    )]
    Expired,
    #[error("that would drop {0}; wait until nothing is owed, or use force")]
    StillOwed(Owed),
    #[error("no message has been delivered from position {0}")]
    NoSuchDelivery(Position),
    #[error(
        "the group {0} consumes in broadcast mode, which receives no retries; \
         run it in clustering mode, then replay"
    )]
    ReplayToBroadcast(Name),
    #[error(
        "the members of {0} do not read %RETRY%{0}, so they would never get a replay; \
         run a push consumer in the group, then replay"
    )]
    ReplayToNoReader(Name),
    #[error(
        "the lease on that message is over, so the group may get it again; ask for more time in future"
    )]
    LeaseOver,
    #[error(
        "the group {0} consumes over gRPC, and uses one protocol at a time; \
         stop its gRPC consumers, or use another group"
    )]
    GroupLeases(Name),
    #[error(
        "a group's retries come with the topic that they were sent to; subscribe to that, not to {0}"
    )]
    OwnRetryTopic(Name),
    #[error("the group {} has consumed its limit of {} topics over gRPC; use another group", .0, limits::QUEUES_PER_TOPIC - 1)]
    TooManyLanes(Name),
}

/// Why a rule ended early.
#[derive(Debug)]
pub enum Stop {
    Refused(Refusal),
    Failed(halfmoon_store::Error),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<halfmoon_store::Error> for Stop {
    fn from(error: halfmoon_store::Error) -> Self {
        match error {
            halfmoon_store::Error::Expired => Self::Refused(Refusal::Expired),
            error => Self::Failed(error),
        }
    }
}
