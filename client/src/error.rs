//! What can go wrong, with one type for each kind of operation.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use halfmoon_protocol::names::InvalidName;
use halfmoon_protocol::remoting::codes::response;
use halfmoon_protocol::{Name, limits};

/// Any error of the application's own.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A request to a name server or broker failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    /// No connection could be made.
    #[error("cannot connect to {address} ({cause}); check the address and that the server is up")]
    Unreachable {
        /// The server's address.
        address: Name,
        /// What the operating system said.
        cause: Arc<io::Error>,
    },
    /// One end did not accept the other's TLS handshake or certificate.
    #[error("no secure connection to {address}: {reason}")]
    Tls {
        /// The server's address.
        address: Name,
        /// The cause and its remedy.
        reason: String,
    },
    /// The connection ended before the answer came. The request may have taken effect.
    #[error("the connection to {address} ended before it answered; check that server's log")]
    Disconnected {
        /// The server's address.
        address: Name,
    },
    /// No answer came in time. The request may have taken effect.
    #[error("{address} did not answer in {after:?}; check its load, or raise the request timeout")]
    TimedOut {
        /// The server's address.
        address: Name,
        /// How long the client waited.
        after: Duration,
    },
    /// The server said no.
    #[error("{address} refused with code {code}: {remark}")]
    Refused {
        /// The server's address.
        address: Name,
        /// RocketMQ's response code.
        code: i16,
        /// The server's own words.
        remark: String,
    },
    /// The answer was not what the protocol says it should be.
    #[error(
        "the answer from {address} cannot be read ({reason}); check that this is a RocketMQ port, \
         such as the name server's 9876"
    )]
    Unreadable {
        /// The server's address.
        address: Name,
        /// What is wrong with the answer.
        reason: String,
    },
    /// The name servers know the broker, but no master for it.
    #[error("the broker {broker} has no master; start it, or promote a replica")]
    NoMaster {
        /// The broker's name.
        broker: Name,
    },
}

impl RequestError {
    /// Whether the same request could succeed later. The client retries these by itself.
    pub fn is_transient(&self) -> bool {
        use response::{FLOW_CONTROL, GO_AWAY, SERVICE_NOT_AVAILABLE, SYSTEM_BUSY, SYSTEM_ERROR};
        match self {
            Self::Refused { code, .. } => matches!(
                *code,
                SYSTEM_ERROR | SYSTEM_BUSY | SERVICE_NOT_AVAILABLE | FLOW_CONTROL | GO_AWAY
            ),
            Self::Unreadable { .. } => false,
            _ => true,
        }
    }
}

/// [`connect`](crate::connect) failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The text is not a list of addresses.
    #[error("{0:?} is no name server address; write HOST:PORT, and join several with ';'")]
    InvalidAddress(String),
    /// No name server answered. This is the last one's error.
    #[error(transparent)]
    Request(#[from] RequestError),
}

/// A message that no broker would take. Nothing was sent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidMessage {
    /// The topic's name is not allowed.
    #[error(transparent)]
    Topic(#[from] InvalidName),
    /// The body is empty.
    #[error("the body is empty, which RocketMQ does not allow; send at least one byte")]
    EmptyBody,
    /// The body, or the whole batch, has this many bytes.
    #[error("{0} bytes are too many for one send; keep to {limit}", limit = limits::BODY_BYTES)]
    TooLarge(usize),
    /// The tag, keys and properties together have this many bytes.
    #[error("the tag, keys and properties take {0} bytes; keep to {limit}", limit = limits::PROPERTIES_BYTES)]
    PropertiesTooLarge(usize),
    /// This tag could not be subscribed to.
    #[error("{0:?} cannot be a tag; leave out '||', control characters and outer spaces")]
    Tag(String),
    /// This key could not be looked up.
    #[error("{0:?} cannot be a key; use text without spaces or control characters")]
    Key(String),
    /// This property could not be read back as it was given.
    #[error(
        "the property {0:?} cannot be sent; give it a name and a value, without U+0001 or U+0002"
    )]
    Property(String),
    /// This property's name means something to brokers.
    #[error("the property name {0:?} is RocketMQ's own; choose another")]
    ReservedProperty(String),
    /// The messages of a batch differ in topic or ordering key, or one of them is delayed.
    #[error("a batch must have one topic, one ordering key and no delay; send the others apart")]
    MixedBatch,
}

/// A send failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// The message breaks a rule. Nothing was sent.
    #[error(transparent)]
    Invalid(#[from] InvalidMessage),
    /// No broker that is up has the topic, or would create it on first use.
    #[error(
        "no running broker has the topic {0} or will create it; create it, or start its broker"
    )]
    NoSuchTopic(Name),
    /// The topic exists, but none of its queues takes messages.
    #[error("the topic {0} has no writable queue; check its permissions and its brokers")]
    NotWritable(Name),
    /// An Apache broker stored the message, but could not flush or replicate it in time.
    #[error("the message was stored, but may not be durable: {0}")]
    NotDurable(RequestError),
    /// The broker refused, or retries ran out. The message may still have been stored.
    #[error(transparent)]
    Request(#[from] RequestError),
}

/// A consumer or a transactional producer could not join its group.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JoinError {
    /// The name of the group or of a topic is not allowed.
    #[error(transparent)]
    Name(#[from] InvalidName),
    /// A client is one member of a group, and this one already is.
    #[error("this client is already in the group {0}; share that handle, or connect again")]
    AlreadyJoined(Name),
    /// No topic was named.
    #[error("no topic was named for the group {0}; name at least one")]
    NoTopic(Name),
    /// The filter cannot be used.
    #[error("the filter for {topic} cannot be used: {reason}")]
    Filter {
        /// The topic that it was given for.
        topic: Name,
        /// What is wrong with it.
        reason: String,
    },
    /// A server refused, or retries ran out.
    #[error(transparent)]
    Request(#[from] RequestError),
}

/// A verdict is not known to be durable.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum VerdictError {
    /// The broker has recorded the opposite verdict, or knows no such transaction. Apache RocketMQ
    /// also rejects one that comes after [`first_check_after`](crate::Message::first_check_after).
    #[error("the broker rejected the verdict: {0}")]
    Rejected(String),
    /// The broker did not confirm it. If it never arrived, the broker will ask the group's check.
    #[error("the verdict was not confirmed, so the broker may check back: {0}")]
    Unconfirmed(RequestError),
}

/// A send through a [`TransactionListener`](crate::TransactionListener) failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TransactionError {
    /// The half message was not acknowledged, so the local transaction never ran.
    #[error(transparent)]
    NotPrepared(#[from] SendError),
    /// The local transaction failed or panicked. The broker will ask the group's check.
    #[error("the local transaction's outcome is unknown, so the broker will check back: {0}")]
    Local(BoxError),
    /// The local transaction ended, but its verdict is not known to be durable.
    #[error("the local transaction ended in {outcome:?}, but {cause}")]
    Verdict {
        /// How it ended.
        outcome: crate::Outcome,
        /// What became of the verdict.
        cause: VerdictError,
    },
}

/// A topic could not be created or inspected.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TopicError {
    /// The name is not allowed.
    #[error(transparent)]
    Name(#[from] InvalidName),
    /// The topic does not exist.
    #[error("the topic {0} does not exist; check its spelling, or create it")]
    NoSuchTopic(Name),
    /// No broker lets clients create topics.
    #[error("no broker lets clients create topics; create {0} with the broker's admin tool")]
    CreationDisabled(Name),
    /// A server refused, or retries ran out.
    #[error(transparent)]
    Request(#[from] RequestError),
}
