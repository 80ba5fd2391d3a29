//! Why a call failed, as the status code that makes SDKs do the right thing.

use halfmoon_protocol::grpc::{Code, Status};
use halfmoon_protocol::names::InvalidName;

use crate::access::Denied;
use crate::admission::NoRoom;
use crate::broker::Failure;
use crate::leases::LeaseError;
use crate::rules::Refusal;
use crate::warnings::printable;

#[derive(Debug)]
pub struct Rejection {
    pub code: Code,
    why: String,
}

impl Rejection {
    pub fn new(code: Code, why: impl ToString) -> Self {
        Self { code, why: printable(&why.to_string()) }
    }

    /// Applications look for the code's name in the text.
    pub fn of_receipt(why: impl std::fmt::Display) -> Self {
        Self::new(Code::InvalidReceiptHandle, format!("INVALID_RECEIPT_HANDLE: {why}"))
    }

    pub fn status_of(outcome: Result<(), Self>) -> Status {
        outcome.map_or_else(Status::from, |()| Status::ok())
    }
}

impl From<Rejection> for Status {
    fn from(Rejection { code, why }: Rejection) -> Self {
        Self { code: code.into(), message: why }
    }
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        use Refusal::*;
        let code = match refusal {
            Denied(denied) => return denied.into(),
            LeaseOver => return Self::of_receipt(refusal),
            InvalidName(name) => return name.into(),
            ReservedTopic(_) => Code::IllegalTopic,
            NotWritable(_) | TooManyTopics | TooManyGroups => Code::Forbidden,
            NoSuchTopic(_) => Code::TopicNotFound,
            NoSuchGroup(_) => Code::ConsumerGroupNotFound,
            TooFarAhead => Code::IllegalDeliveryTime,
            Expired => Code::PreconditionFailed,
            NoSuchHalf(_) => Code::InvalidTransactionId,
            _ => Code::BadRequest,
        };
        Self::new(code, refusal)
    }
}

impl From<InvalidName> for Rejection {
    fn from(name: InvalidName) -> Self {
        Self::new(
            if name.is_of_topic() { Code::IllegalTopic } else { Code::IllegalConsumerGroup },
            name,
        )
    }
}

impl From<Failure> for Rejection {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(refusal) => refusal.into(),
            Failure::Store(error) => {
                tracing::error!("a read failed: {error}");
                Self::new(Code::InternalServerError, error)
            }
            _ => Self::new(Code::InternalServerError, failure),
        }
    }
}

impl From<LeaseError> for Rejection {
    fn from(error: LeaseError) -> Self {
        match error {
            LeaseError::Failed(failure) => failure.into(),
            LeaseError::Filter(why) => Self::new(Code::IllegalFilterExpression, why),
            _ => Self::new(Code::Forbidden, error),
        }
    }
}

impl From<Denied> for Rejection {
    fn from(denied: Denied) -> Self {
        let is_known = matches!(denied, Denied::NotAllowed { .. });
        Self::new(if is_known { Code::Forbidden } else { Code::Unauthorized }, denied)
    }
}

impl From<NoRoom> for Rejection {
    fn from(no_room: NoRoom) -> Self {
        Self::new(Code::TooManyRequests, no_room)
    }
}

/// A request that could not be read.
impl From<tonic::Status> for Rejection {
    fn from(unread: tonic::Status) -> Self {
        let code = match unread.code() {
            tonic::Code::OutOfRange => Code::PayloadTooLarge,
            tonic::Code::ResourceExhausted => Code::TooManyRequests,
            _ => Code::BadRequest,
        };
        Self::new(code, unread.message())
    }
}
