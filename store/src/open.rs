//! Opening a data directory: its lock, its format version, and the state that is kept in memory.
//!
//! The directory holds `format`, a line of text that is also the lock, the journal in `log`
//! with its high-water `mark`, and RocksDB's files in `db`.

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use halfmoon_protocol::{Position, Timestamp};

use crate::db::Db;
use crate::format::VERSION;
use crate::format::tables::{Counters, Head};
use crate::journal::Journal;
use crate::{Error, Store, Writer};

const FORMAT_LINE: &str = "halfmoon disk format ";

/// Why a data directory cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{dir} is locked by another process; stop that broker or pass a different --data-dir")]
    Locked { dir: PathBuf },
    #[error(
        "{dir} uses disk format {found}, but this build reads up to {VERSION}; upgrade Halfmoon"
    )]
    FormatTooNew { dir: PathBuf, found: u32 },
    #[error(
        "{dir} uses disk format {found}, which no release wrote and this build cannot read; pass a different --data-dir"
    )]
    FormatUnreleased { dir: PathBuf, found: u32 },
    #[error(
        "{dir} holds data, but its `format` file does not say it is Halfmoon's; restore that file or pass a different --data-dir"
    )]
    NotOurs { dir: PathBuf },
    #[error("cannot use {dir}: {cause}; check its permissions or pass a different --data-dir")]
    Unusable { dir: PathBuf, cause: io::Error },
    #[error("cannot open the store in {dir}: {cause}; {}", cause.remedy())]
    Store { dir: PathBuf, cause: Error },
}

/// Opens the store in `dir`, creating it if need be.
pub fn open(dir: &Path, now: Timestamp) -> Result<Writer, OpenError> {
    let lock = claim(dir)?;
    let load = || {
        if !dir.join("db").try_exists()? && !dir.join("mark").try_exists()? {
            Journal::create(dir)?;
        }
        let db = Db::open(&dir.join("db"))?;
        let journal = Journal::recover(dir, &db)?;
        let store = Store::load(dir, db, lock)?;
        // A client that outlives a wiped store still holds its positions. Starting from the clock,
        // in microseconds, keeps those from ever naming another message.
        let base = Position(now.0 * 1000);
        let new = Head {
            next_position: base,
            address: journal.end(),
            segment_from: base,
            log_start: base,
            next_id: 0,
            young_from: base,
        };
        let head = store.get::<Counters>(&())?.unwrap_or(new);
        store.0.recent.write().log_start = head.log_start;
        Writer::new(store, journal, head)
    };
    load().map_err(|cause| OpenError::Store { dir: dir.into(), cause })
}

pub(crate) fn format_line() -> String {
    format!("{FORMAT_LINE}{VERSION}\n")
}

/// Locks `dir` and makes sure that this build can read it.
fn claim(dir: &Path) -> Result<File, OpenError> {
    let unusable = |cause| OpenError::Unusable { dir: dir.into(), cause };
    // Messages are the application's data, so other users of the machine may not read them.
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(unusable)?;
    let path = dir.join("format");
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
    let file = file.map_err(unusable)?;
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => OpenError::Locked { dir: dir.into() },
        TryLockError::Error(cause) => unusable(cause),
    })?;
    let (line, ours) = (io::read_to_string(&file).map_err(unusable)?, format_line());
    // A start that failed may have left the line without syncing it.
    if (line.is_empty() || line == ours) && !dir.join("db").exists() {
        file.write_all_at(ours.as_bytes(), 0).map_err(unusable)?;
        file.sync_all().map_err(unusable)?;
        // RocksDB syncs the directories that it makes, but not the one that holds ours.
        File::open(dir.join("..")).and_then(|parent| parent.sync_all()).map_err(unusable)?;
        return Ok(file);
    }
    match line.trim().strip_prefix(FORMAT_LINE).and_then(|version| version.parse().ok()) {
        Some(VERSION) => Ok(file),
        Some(found) if found > VERSION => Err(OpenError::FormatTooNew { dir: dir.into(), found }),
        Some(found) => Err(OpenError::FormatUnreleased { dir: dir.into(), found }),
        None => Err(OpenError::NotOurs { dir: dir.into() }),
    }
}
