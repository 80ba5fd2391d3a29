//! The log: every record, under a position that only increases.
//!
//! A body is stored once, in the record of the message that carried it. A redelivery is a record
//! too, since it needs a position of its own, but holds only a reference.

use std::net::SocketAddrV4;

use bytes::{Buf, BufMut, Bytes};
use halfmoon_protocol::{Compression, Message, Name, Position, Properties, Timestamp};
use serde::{Deserialize, Serialize};

use super::keys::Queue;
use super::{append_value, take_value};
use crate::{Error, Result};

/// A chunk closes once it is this large. Reading one old record costs reading its chunk.
const CHUNK_BYTES: usize = 16 << 10;

/// Something that is, or may come to be, in a queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The queue that it is meant for.
    pub queue: Queue,
    pub stored_at: Timestamp,
    /// How often its message has been delivered to the group before.
    pub redeliveries: u32,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Original(Original),
    /// A retry, dead letter or replay of the original at this position.
    Redelivery(Position),
}

impl Content {
    /// For a redelivery, its message's first position.
    pub fn first(&self) -> Option<Position> {
        match *self {
            Self::Redelivery(first) => Some(first),
            Self::Original(_) => None,
        }
    }
}

/// A message as it was sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Original {
    pub message: Message,
    /// The earliest time to deliver it.
    pub due: Option<Timestamp>,
    /// Present if it waits for a verdict.
    pub half: Option<Half>,
}

/// What a half message needs, beyond its properties, to be found open again after a crash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Half {
    pub first_check: Timestamp,
    /// The client that sent it.
    pub sender: Name,
}

/// A record without its body, which follows it on disk.
#[derive(Serialize, Deserialize)]
struct Head<'a> {
    queue: Queue,
    stored_at: Timestamp,
    redeliveries: u32,
    #[serde(borrow)]
    content: HeadContent<'a>,
}

#[derive(Serialize, Deserialize)]
enum HeadContent<'a> {
    Original {
        topic: &'a str,
        properties: &'a str,
        body_crc: u32,
        compression: Option<Compression>,
        flag: i32,
        born_at: Timestamp,
        born_host: SocketAddrV4,
        due: Option<Timestamp>,
        half: Option<(Timestamp, &'a str)>,
    },
    Redelivery(Position),
}

impl Record {
    pub(crate) fn encode(&self, output: &mut Vec<u8>) {
        let (content, body) = match &self.content {
            Content::Redelivery(first) => (HeadContent::Redelivery(*first), &[][..]),
            Content::Original(Original { message, due, half }) => {
                let content = HeadContent::Original {
                    topic: &message.topic,
                    properties: message.properties.as_wire(),
                    body_crc: message.body_crc,
                    compression: message.compression,
                    flag: message.flag,
                    born_at: message.born_at,
                    born_host: message.born_host,
                    due: *due,
                    half: half.as_ref().map(|half| (half.first_check, half.sender.as_str())),
                };
                (content, &message.body[..])
            }
        };
        let Self { queue, stored_at, redeliveries, .. } = *self;
        append_value(&Head { queue, stored_at, redeliveries, content }, output);
        output.put_slice(body);
    }

    /// Reads the record in `bytes`, making its body with `share`.
    fn decode(mut bytes: &[u8], share: impl FnOnce(&[u8]) -> Bytes) -> Result<Self> {
        let Head { queue, stored_at, redeliveries, content } = take_value(&mut bytes, "a record")?;
        let content = match content {
            HeadContent::Redelivery(first) => Content::Redelivery(first),
            HeadContent::Original {
                topic,
                properties,
                body_crc,
                compression,
                flag,
                born_at,
                born_host,
                due,
                half,
            } => Content::Original(Original {
                message: Message {
                    topic: topic.into(),
                    properties: Properties::from_wire(properties),
                    body: share(bytes),
                    body_crc,
                    compression,
                    flag,
                    born_at,
                    born_host,
                },
                due,
                half: half.map(|(first_check, sender)| Half { first_check, sender: sender.into() }),
            }),
        };
        Ok(Self { queue, stored_at, redeliveries, content })
    }
}

/// Records with consecutive positions: the records, where each ends (4 bytes each), and the first
/// and last position (8 bytes each).
#[derive(Clone)]
pub(crate) struct Chunk {
    pub first: Position,
    pub last: Position,
    pub bytes: Bytes,
}

const POSITIONS_BYTES: usize = 16;
const DAMAGED: Error = Error::Damaged("a chunk of the log");

impl Chunk {
    pub fn decode(bytes: Bytes) -> Result<Self> {
        let mut positions = &bytes.last_chunk::<POSITIONS_BYTES>().ok_or(DAMAGED)?[..];
        let [first, last] = std::array::from_fn(|_| Position(positions.get_u64()));
        Ok(Self { first, last, bytes })
    }

    pub fn holds(&self, position: Position) -> bool {
        (self.first..=self.last).contains(&position)
    }

    /// The record at `position`, which the chunk must [hold](Self::holds). The body is not copied.
    pub fn record(&self, position: Position) -> Result<Record> {
        let end_of = |position: Position| {
            let later = u32::try_from(self.last.0 - position.0).ok()? as usize;
            let from_end = POSITIONS_BYTES + 4 * (later + 1);
            let at = self.bytes.len().checked_sub(from_end)?;
            Some(u32::from_be_bytes(*self.bytes[at..].first_chunk()?) as usize)
        };
        let start = if position == self.first { Some(0) } else { end_of(Position(position.0 - 1)) };
        let bytes = start.zip(end_of(position)).and_then(|(start, end)| self.bytes.get(start..end));
        Record::decode(bytes.ok_or(DAMAGED)?, |body| self.bytes.slice_ref(body))
    }
}

/// The chunk that is being filled.
#[derive(Default)]
pub(crate) struct OpenChunk {
    bytes: Vec<u8>,
    ends: Vec<u32>,
}

impl OpenChunk {
    pub fn push(&mut self, record: &Record) {
        record.encode(&mut self.bytes);
        self.ends.push(self.bytes.len() as u32);
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= CHUNK_BYTES
    }

    /// Whether `position` is in here, given that the last record is just before `next`.
    pub fn holds(&self, position: Position, next: Position) -> bool {
        (next.0 - self.ends.len() as u64..next.0).contains(&position.0)
    }

    /// Takes the records out as a chunk that ends just before `next`, if there are any.
    pub fn close(&mut self, next: Position) -> Option<Chunk> {
        if self.ends.is_empty() {
            return None;
        }
        let (first, last) = (Position(next.0 - self.ends.len() as u64), Position(next.0 - 1));
        self.ends.drain(..).for_each(|end| self.bytes.put_u32(end));
        self.bytes.put_u64(first.0);
        self.bytes.put_u64(last.0);
        let bytes = Bytes::copy_from_slice(&self.bytes);
        self.bytes.clear();
        Some(Chunk { first, last, bytes })
    }
}
