//! The handle by which a consumer names a message that it has leased.

use std::fmt;
use std::str::FromStr;

use halfmoon_protocol::{Position, QueueId, QueueOffset};
use halfmoon_store::{Queue, TopicId};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// One message in one lease. It is good on any connection and after a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub queue: Queue,
    pub offset: QueueOffset,
    pub serial: u64,
    /// Only says which record to fetch ahead. Rules go by the offset.
    pub position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("that is no receipt handle of this broker; pass the one that came with the message")]
pub struct InvalidReceipt;

impl fmt::Display for Receipt {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { queue: Queue { topic, id }, offset, serial, position } = self;
        write!(formatter, "{:x}.{:x}.{:x}.{serial:x}.{:x}", topic.0, id.0, offset.0, position.0)
    }
}

impl FromStr for Receipt {
    type Err = InvalidReceipt;

    fn from_str(text: &str) -> Result<Self, InvalidReceipt> {
        let parse = || {
            let numbers = text.split('.').map(|part| u64::from_str_radix(part, 16).ok());
            let (topic, id, offset, serial, position) = numbers.collect_tuple()?;
            let (topic, id) = (TopicId(topic?.try_into().ok()?), QueueId(id?.try_into().ok()?));
            let (offset, position) = (QueueOffset(offset?), Position(position?));
            Some(Self { queue: Queue { topic, id }, offset, serial: serial?, position })
        };
        parse().ok_or(InvalidReceipt)
    }
}
