//! The parts that keys are made of, encoded so that their bytes sort as their values do.

use bytes::{Buf, BufMut};
use halfmoon_protocol::{Name, Position, QueueId, QueueOffset, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A topic's number. Never reused, so a topic that is deleted and created again starts empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TopicId(pub u32);

/// A consumer group's number. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupId(pub u32);

/// A job's number, counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub u64);

/// One queue of one topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Queue {
    pub topic: TopicId,
    pub id: QueueId,
}

/// A key or a part of one.
pub trait Key: Sized {
    fn write(&self, output: &mut Vec<u8>);
    fn read(input: &mut &[u8]) -> Option<Self>;

    fn encode(&self) -> Vec<u8> {
        let mut output = Vec::with_capacity(24);
        self.write(&mut output);
        output
    }

    fn decode(mut input: &[u8]) -> Result<Self> {
        Self::read(&mut input).ok_or(Error::Damaged("a key"))
    }
}

/// A key part with a lowest and a highest value, which delimit a scan.
pub trait Bounded: Key {
    const FIRST: Self;
    const LAST: Self;
}

macro_rules! integer_keys {
    ($($integer:ty),*) => {$(
        impl Key for $integer {
            fn write(&self, output: &mut Vec<u8>) {
                output.put_slice(&self.to_be_bytes());
            }

            fn read(input: &mut &[u8]) -> Option<Self> {
                let (bytes, rest) = input.split_first_chunk()?;
                *input = rest;
                Some(Self::from_be_bytes(*bytes))
            }
        }

        impl Bounded for $integer {
            const FIRST: Self = Self::MIN;
            const LAST: Self = Self::MAX;
        }
    )*};
}

integer_keys!(u8, u16, u32, u64);

macro_rules! wrapped_keys {
    ($($wrapper:ident),*) => {$(
        impl Key for $wrapper {
            fn write(&self, output: &mut Vec<u8>) {
                self.0.write(output);
            }

            fn read(input: &mut &[u8]) -> Option<Self> {
                Key::read(input).map(Self)
            }
        }

        impl Bounded for $wrapper {
            const FIRST: Self = Self(Bounded::FIRST);
            const LAST: Self = Self(Bounded::LAST);
        }
    )*};
}

wrapped_keys!(GroupId, JobId, Position, QueueId, QueueOffset, Timestamp, TopicId);

impl Key for () {
    fn write(&self, _: &mut Vec<u8>) {}

    fn read(_: &mut &[u8]) -> Option<Self> {
        Some(())
    }
}

impl<Head: Key, Tail: Key> Key for (Head, Tail) {
    fn write(&self, output: &mut Vec<u8>) {
        self.0.write(output);
        self.1.write(output);
    }

    fn read(input: &mut &[u8]) -> Option<Self> {
        Some((Head::read(input)?, Tail::read(input)?))
    }
}

impl<Head: Bounded, Tail: Bounded> Bounded for (Head, Tail) {
    const FIRST: Self = (Head::FIRST, Tail::FIRST);
    const LAST: Self = (Head::LAST, Tail::LAST);
}

impl Key for Queue {
    fn write(&self, output: &mut Vec<u8>) {
        (self.topic, self.id).write(output);
    }

    fn read(input: &mut &[u8]) -> Option<Self> {
        Key::read(input).map(|(topic, id)| Self { topic, id })
    }
}

impl Bounded for Queue {
    const FIRST: Self = Self { topic: TopicId::FIRST, id: QueueId::FIRST };
    const LAST: Self = Self { topic: TopicId::LAST, id: QueueId::LAST };
}

/// The length comes first, so no name's keys lie among another's.
impl Key for Name {
    fn write(&self, output: &mut Vec<u8>) {
        output.put_u16(self.len() as u16);
        output.put_slice(self.as_bytes());
    }

    fn read(input: &mut &[u8]) -> Option<Self> {
        let length = u16::read(input)?.into();
        let name = std::str::from_utf8(input.get(..length)?).ok()?.into();
        input.advance(length);
        Some(name)
    }
}
