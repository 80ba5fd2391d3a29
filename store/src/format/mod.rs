//! The disk format: the [`journal`], and every column family, key and value in RocksDB.
//!
//! | family | key | value |
//! |---|---|---|
//! | [`log`] | a chunk's last position | where in the journal that chunk of records is |
//! | [`queues`] | queue, a run's last offset | references into the log |
//! | [`history`] | 64 positions, the batch | what happened to those records |
//! | [`index`] | a segment's first position, shard | sorted hashes of ids and keys |
//! | [`kept`](retention) | a position | a record that has outlived its part of the log |
//! | default | a prefix from [`tables`], then its key | that table's value |
//!
//! A RocksDB key costs more than a kilobyte of value does, so the first four pack everything that
//! one batch has for them under as few keys as will still allow a cheap look-up. The busier the
//! broker, the fewer keys each message costs.
//!
//! Keys are big-endian, so that they sort. Values are [postcard], which stores no field names:
//! adding a variant at the end of an enum is compatible, and any other change to a type in this
//! module needs a new [`VERSION`] and a migration.

pub mod history;
pub mod index;
pub mod journal;
pub mod keys;
mod leases;
pub mod log;
mod operations;
pub mod queues;
pub mod retention;
mod shared;
pub mod tables;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The format that this build reads and writes.
pub const VERSION: u32 = 2;

/// RocksDB's column families.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Tables,
    Log,
    Queues,
    History,
    Index,
    Kept,
}

impl Family {
    pub const ALL: [Self; 6] =
        [Self::Tables, Self::Log, Self::Queues, Self::History, Self::Index, Self::Kept];

    pub fn name(self) -> &'static str {
        match self {
            Self::Tables => "default",
            Self::Log => "log",
            Self::Queues => "queues",
            Self::History => "history",
            Self::Index => "index",
            Self::Kept => "kept",
        }
    }
}

pub(crate) fn append_value(value: &impl Serialize, output: &mut Vec<u8>) {
    postcard::to_io(value, output).expect("writing to memory cannot fail");
}

pub(crate) fn encode_value(value: &impl Serialize) -> Vec<u8> {
    let mut output = Vec::new();
    append_value(value, &mut output);
    output
}

/// Takes one value off the front of `input`. `what` names it if it is damaged.
pub(crate) fn take_value<'a, Value: Deserialize<'a>>(
    input: &mut &'a [u8],
    what: &'static str,
) -> Result<Value> {
    let (value, rest) = postcard::take_from_bytes(input).map_err(|_| Error::Damaged(what))?;
    *input = rest;
    Ok(value)
}
