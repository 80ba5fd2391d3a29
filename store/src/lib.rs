//! Halfmoon's storage: typed reads and writes over a journal and RocksDB.
//!
//! [`open`] gives the one [`Writer`] and any number of [`Store`] handles. What the writer is given
//! becomes durable, and visible through a `Store`, all at once in [`Writer::commit`]. The bytes on
//! disk are defined in [`format`] and nowhere else. No broker rule lives here.

mod appender;
mod backup;
mod catalog;
mod cold;
mod db;
mod digest;
mod expiry;
pub mod format;
mod index;
mod journal;
mod offline;
mod open;
mod reader;
mod readers;
mod recent;
mod reclaim;
mod segments;
mod store;
mod writer;

use halfmoon_protocol::Position;

pub use backup::Backup;
pub use catalog::{Catalog, Registry};
pub use format::history::{Closure, Event, Happening, Source};
pub use format::keys::{GroupId, JobId, Queue, TopicId};
pub use format::log::{Content, Half, Original, Record};
pub use format::queues::QueueEntry;
pub use format::tables::{self, Segment};
pub use offline::{Finding, FindingKind, OfflineError, Report, Summary, repair, restore, verify};
pub use open::{OpenError, open};
pub use reader::Reader;
pub use store::Store;
pub use writer::Writer;

/// A read or write that failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {}", if is_damage(.0) { "the store is damaged" } else { "the disk failed" }, .0)]
    Disk(#[from] rocksdb::Error),
    #[error("the journal failed: {0}")]
    Journal(#[from] std::io::Error),
    #[error("the store is damaged: {0} cannot be read")]
    Damaged(&'static str),
    #[error("the store is damaged: {} is missing, cut short or altered", .0.display())]
    DamagedFile(std::path::PathBuf),
    /// What was asked for was there once, and retention has taken it.
    #[error("the message has expired, and is no longer stored")]
    Expired,
    /// Only from [`Store::memory_reader`]: repeat the read where blocking is allowed.
    #[error("the data is on disk only")]
    NotInMemory,
}

impl Error {
    /// Why a record that something refers to is not there.
    fn missing_record(position: Position, log_start: Position) -> Self {
        if position < log_start { Self::Expired } else { Self::Damaged("a record of the log") }
    }

    /// What an operator should do about it.
    pub fn remedy(&self) -> &'static str {
        let is_damage = match self {
            Self::Disk(error) => is_damage(error),
            Self::Damaged(_) | Self::DamagedFile(_) => true,
            Self::Journal(_) | Self::Expired | Self::NotInMemory => false,
        };
        match is_damage {
            true => {
                "check the disk, then salvage the store with `halfmoon repair`, or `halfmoon restore` a backup"
            }
            false => {
                "nothing acknowledged is lost, so free some space or fix the cause, and start again"
            }
        }
    }
}

fn is_damage(error: &rocksdb::Error) -> bool {
    use rocksdb::ErrorKind::{Corruption, InvalidArgument};
    // The options are fixed, so an invalid argument is one that the files do not match.
    matches!(error.kind(), Corruption | InvalidArgument) || error.as_ref().contains("No such file")
}

pub type Result<T> = std::result::Result<T, Error>;
