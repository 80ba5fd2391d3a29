//! Every reason for which an operation fails, each with its remedy.

use halfmoon_protocol::api::{PAGE_ITEMS, ProblemCode};
use halfmoon_protocol::filter::FilterError;
use halfmoon_protocol::{Name, QueueId};

use super::groups::LADDER_STEPS;
use crate::access::Denied;
use crate::broker::Failure;
use crate::rules::{Owed, Refusal, UserRefusal};

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error("there is no {kind} {name}; {}", match meant {
        Some(meant) => format!("did you mean {meant}?"),
        None => format!("see `halfmoon {kind} list`"),
    })]
    NotFound { kind: &'static str, name: String, meant: Option<Name> },
    #[error(
        "{group} has no dead letter {id:.80}, so nothing was changed; see `halfmoon dlq list {group}`"
    )]
    NoSuchDeadLetter { group: Name, id: String },
    #[error("no transaction has the id {0:.80}, so nothing was changed; see `halfmoon txn list`")]
    NoSuchTransaction(String),
    #[error("too many messages have the id {0:.80}; name the one that is meant by its offset id")]
    AmbiguousId(String),
    #[error("topic {topic} exists already, with {queues} queues; use it, or delete it first")]
    TopicExists { topic: Name, queues: u16 },
    #[error("group {0} exists already, with other retries; change them with `halfmoon group set`")]
    GroupExists(Name),
    #[error("{topic} comes and goes with group {group}; create or delete that group instead")]
    TopicOfGroup { topic: Name, group: Name },
    #[error("{kind} {name} still has {owed}; use force to delete it anyway")]
    StillOwed { kind: &'static str, name: Name, owed: Owed },
    #[error(
        "the queues of {topic} from {kept} on still have {owed}; lower only its write queues, and \
         its read queues once those have drained"
    )]
    QueuesOwed { topic: Name, kept: QueueId, owed: Owed },
    #[error("group {0} has no offset in any topic; name the topic to move it in")]
    NothingToReset(Name),
    #[error(
        "these retry delays cannot be used; give 1 to {LADDER_STEPS}, each from 1 ms to 365 days"
    )]
    RetryDelays,
    #[error("a request cannot be for {0} items; ask for 1 to {PAGE_ITEMS} at a time")]
    ItemCount(usize),
    /// A request that makes no sense, with cause and remedy.
    #[error("{0}")]
    Invalid(&'static str),
    #[error(transparent)]
    Filter(#[from] FilterError),
    #[error("the data directory cannot be measured: {0}; check that it is still there")]
    Unmeasurable(std::io::Error),
    #[error("writes are waiting for the disk; see `halfmoon doctor`")]
    WriterBehind,
    #[error("a broker takes its first user only over loopback; run this on the broker's machine")]
    FirstUserFromAfar,
    #[error(transparent)]
    Member(#[from] crate::cluster::MemberError),
    #[error(transparent)]
    Failed(#[from] Failure),
}

impl From<Denied> for AdminError {
    fn from(denied: Denied) -> Self {
        Failure::Refused(Refusal::Denied(denied)).into()
    }
}

impl AdminError {
    pub(super) fn not_found<'a>(
        kind: &'static str,
        name: &str,
        known: impl Iterator<Item = &'a Name>,
    ) -> Self {
        let name = format!("{name:.128}");
        let distance =
            |known: &Name| strsim::osa_distance(&name.to_lowercase(), &known.to_lowercase());
        let similar = known.filter(|known| known.len().abs_diff(name.len()) <= 2);
        let nearest = similar.map(|known| (distance(known), known)).min();
        let meant = nearest.filter(|&(distance, _)| distance <= 2 && distance < name.len() / 2);
        Self::NotFound { kind, meant: meant.map(|(_, meant)| meant.clone()), name }
    }

    /// The kind of failure, from which each front end chooses its status.
    pub fn code(&self) -> ProblemCode {
        use ProblemCode::*;
        match self {
            Self::NotFound { .. } | Self::NoSuchDeadLetter { .. } => NotFound,
            Self::TopicExists { .. } | Self::GroupExists(_) | Self::NothingToReset(_) => Conflict,
            Self::StillOwed { .. } | Self::QueuesOwed { .. } => StillOwed,
            Self::TopicOfGroup { .. } | Self::RetryDelays => Invalid,
            Self::ItemCount(_) | Self::Invalid(_) | Self::Filter(_) => Invalid,
            Self::NoSuchTransaction(_) => NotFound,
            Self::AmbiguousId(_) => Conflict,
            Self::FirstUserFromAfar => Forbidden,
            Self::Member(error) => error.code(),
            Self::Failed(Failure::Refused(refusal)) => match refusal {
                Refusal::NoSuchTopic(_)
                | Refusal::NoSuchGroup(_)
                | Refusal::NoSuchJob(_)
                | Refusal::Expired => NotFound,
                Refusal::InvalidName(_) | Refusal::ReservedTopic(_) | Refusal::QueueCount(_) => {
                    Invalid
                }
                Refusal::Denied(Denied::NotAllowed { .. }) => Forbidden,
                Refusal::Denied(Denied::TooManyGuesses) => TooManyGuesses,
                Refusal::Denied(_) => Unauthenticated,
                Refusal::User(UserRefusal::NotFound(_) | UserRefusal::NotGranted { .. }) => {
                    NotFound
                }
                Refusal::User(
                    UserRefusal::Exists(_) | UserRefusal::TooMany | UserRefusal::NoAdministrator,
                ) => Conflict,
                Refusal::User(_) => Invalid,
                _ => Conflict,
            },
            Self::Failed(_) | Self::Unmeasurable(_) | Self::WriterBehind => Unavailable,
        }
    }
}
