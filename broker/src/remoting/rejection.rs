//! Why a request failed, as the response code that makes clients do the right thing.

use halfmoon_protocol::api::ProblemCode;
use halfmoon_protocol::filter::FilterError;
use halfmoon_protocol::names::InvalidName;
use halfmoon_protocol::remoting::codes::response;
use halfmoon_protocol::remoting::{FieldError, Frame};

use crate::access::Denied;
use crate::admin::AdminError;
use crate::broker::Failure;
use crate::rules::Refusal;
use crate::warnings::printable;

#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct Rejection {
    code: i16,
    why: String,
}

impl Rejection {
    pub fn new(code: i16, why: impl ToString) -> Self {
        Self { code, why: printable(&why.to_string()) }
    }
}

impl From<Rejection> for Frame {
    fn from(rejection: Rejection) -> Self {
        Self::failure(rejection.code, rejection.why)
    }
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        use Refusal::*;
        let code = match refusal {
            InvalidName(_) | NoSuchQueue { .. } | QueueCount(_) => response::INVALID_PARAMETER,
            ReservedTopic(_) | NotWritable(_) | TooManyTopics | TooManyGroups | StillOwed(_) => {
                response::NO_PERMISSION
            }
            Denied(_) | User(_) => response::NO_PERMISSION,
            GroupLeases(_) | TooManyLanes(_) | OwnRetryTopic(_) | LeaseOver => {
                response::NO_PERMISSION
            }
            NoSuchTopic(_) => response::TOPIC_NOT_FOUND,
            NoSuchGroup(_) => response::GROUP_NOT_FOUND,
            TooFarAhead | IncompleteHalf(_) => response::MESSAGE_ILLEGAL,
            NoSuchDelivery(_) | Expired => response::SYSTEM_ERROR,
            NotScheduled | NoRecallHandle | NotOpen(_) | NoSuchJob(_) | NoSuchHalf(_)
            | ReplayToBroadcast(_) | ReplayToNoReader(_) => response::ILLEGAL_OPERATION,
        };
        Self::new(code, refusal)
    }
}

impl From<Denied> for Rejection {
    fn from(denied: Denied) -> Self {
        Refusal::Denied(denied).into()
    }
}

impl From<Failure> for Rejection {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(refusal) => refusal.into(),
            Failure::Store(_) => {
                tracing::error!("a read failed: {failure}");
                Self::new(response::SYSTEM_ERROR, failure)
            }
            Failure::Stopping => Self::new(response::SERVICE_NOT_AVAILABLE, failure),
        }
    }
}

impl From<AdminError> for Rejection {
    fn from(error: AdminError) -> Self {
        let code = match error {
            AdminError::Failed(failure) => return failure.into(),
            AdminError::NotFound { kind: "topic", .. } => response::TOPIC_NOT_FOUND,
            AdminError::NotFound { .. } => response::GROUP_NOT_FOUND,
            _ if error.code() == ProblemCode::Invalid => response::INVALID_PARAMETER,
            _ => response::NO_PERMISSION,
        };
        Self::new(code, error)
    }
}

impl From<InvalidName> for Rejection {
    fn from(error: InvalidName) -> Self {
        Refusal::from(error).into()
    }
}

impl From<FieldError> for Rejection {
    fn from(error: FieldError) -> Self {
        Self::new(response::INVALID_PARAMETER, error)
    }
}

impl From<serde_json::Error> for Rejection {
    fn from(error: serde_json::Error) -> Self {
        Self::new(response::INVALID_PARAMETER, format!("the body cannot be read: {error}"))
    }
}

impl From<FilterError> for Rejection {
    fn from(error: FilterError) -> Self {
        Self::new(response::SUBSCRIPTION_INVALID, error)
    }
}
