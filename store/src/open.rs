//! Opening a data directory: its lock, its format version, and the state that is kept in memory.
//!
//! The directory holds `format`, a line of text that is also the lock, the journal in `log`
//! with its high-water `mark`, and RocksDB's files in `db`.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use halfmoon_protocol::Timestamp;

use crate::backup::{OUTGOING, files_in};
use crate::db::Db;
use crate::format::VERSION;
use crate::format::journal::segment_path;
use crate::format::tables::{Counters, Head};
use crate::journal::Journal;
use crate::{Error, Store, Writer};

const FORMAT_LINE: &str = "halfmoon disk format ";
/// What `format` says while a restore or a repair fills the directory.
pub(crate) const UNFINISHED: &str = "unfinished\n";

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
        "{dir} holds data, but its `format` file does not say it is Halfmoon's; pass a different --data-dir, or salvage the store with `halfmoon repair`"
    )]
    NotOurs { dir: PathBuf },
    #[error("a restore or repair into {dir} did not finish; empty it, and run that again")]
    Unfinished { dir: PathBuf },
    #[error(
        "{dir} belongs to a node of a cluster, and cannot be changed alone; start it with --cluster, or see \"When a majority is lost\" in docs/cluster.md"
    )]
    OfACluster { dir: PathBuf },
    #[error("cannot use {dir}: {cause}; check its permissions or pass a different --data-dir")]
    Unusable { dir: PathBuf, cause: io::Error },
    #[error("cannot open the store in {dir}: {cause}; {}", cause.remedy())]
    Store { dir: PathBuf, cause: Error },
}

/// Opens the store in `dir`, creating it if need be.
pub fn open(dir: &Path, now: Timestamp) -> Result<Writer, OpenError> {
    let lock = claim(dir)?;
    load(dir, lock, Head::new(Head::base(now)))
        .map_err(|cause| OpenError::Store { dir: dir.into(), cause })
}

/// Opens the store in a directory that is locked. If there is none, it starts from `new`.
pub(crate) fn load(dir: &Path, lock: File, new: Head) -> Result<Writer, Error> {
    let has_grown = files_in(&dir.join("log"))?.iter().any(|file| *file != segment_path(dir, 0));
    if !has_grown && !dir.join("db").try_exists()? && !dir.join("mark").try_exists()? {
        Journal::create(dir)?;
    }
    check_manifest(dir)?;
    let db = Db::open(&dir.join("db"))?;
    let journal = Journal::recover(dir, &db)?;
    let store = Store::unloaded(dir, db, lock);
    let head = store.get::<Counters>(&())?.unwrap_or(new);
    store.load(&head)?;
    if dir.join(OUTGOING).try_exists()? {
        fs::remove_dir_all(dir.join(OUTGOING))?;
    }
    Writer::new(store, journal, head)
}

/// RocksDB takes a manifest that has lost its end for a whole one, and deletes the files that it no
/// longer lists. Once the journal has lost its start, those are all that a repair has to go on.
fn check_manifest(dir: &Path) -> Result<(), Error> {
    let (db, current) = (dir.join("db"), dir.join("db/CURRENT"));
    let has_tables = files_in(&db)?.iter().any(|file| file.extension() == Some("sst".as_ref()));
    if !has_tables {
        return Ok(());
    }
    if !current.try_exists()? {
        return Err(Error::DamagedFile(current));
    }
    if segment_path(dir, 0).try_exists()? {
        return Ok(());
    }
    let flushed = Db::open_read_only(&db)?.flushed_head()?;
    let needed = segment_path(dir, flushed.map_or(0, |head| head.address.segment));
    if needed.try_exists()? { Ok(()) } else { Err(Error::DamagedFile(needed)) }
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
    let file = File::options().read(true).write(true).create(true).truncate(false).open(&path);
    let file = file.map_err(unusable)?;
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => OpenError::Locked { dir: dir.into() },
        TryLockError::Error(cause) => unusable(cause),
    })?;
    let line = fs::read(&path).map_err(unusable)?;
    let (line, ours) = (String::from_utf8_lossy(&line), format_line());
    // A start that failed may have left the line without syncing it.
    if (line.is_empty() || line == ours) && !dir.join("db").exists() {
        file.write_all_at(ours.as_bytes(), 0).map_err(unusable)?;
        file.sync_all().map_err(unusable)?;
        // RocksDB syncs the directories that it makes, but not the one that holds ours.
        File::open(dir.join("..")).and_then(|parent| parent.sync_all()).map_err(unusable)?;
        return Ok(file);
    }
    check_format(dir, &line).map(|()| file)
}

/// Makes sure that this build can read a store whose `format` file says `line`.
pub(crate) fn check_format(dir: &Path, line: &str) -> Result<(), OpenError> {
    match line.trim().strip_prefix(FORMAT_LINE).and_then(|version| version.parse().ok()) {
        Some(VERSION) => Ok(()),
        Some(found) if found > VERSION => Err(OpenError::FormatTooNew { dir: dir.into(), found }),
        Some(found) => Err(OpenError::FormatUnreleased { dir: dir.into(), found }),
        None if line == UNFINISHED => Err(OpenError::Unfinished { dir: dir.into() }),
        None => Err(OpenError::NotOurs { dir: dir.into() }),
    }
}
