//! Making a batch durable: it is appended to the journal and synced, and then its changes are given
//! to RocksDB with RocksDB's own write-ahead log off.
//!
//! The log's chunks stay where the journal put them, and RocksDB only says where that is. So a body
//! is written to the disk once, and never flushed or compacted.
//!
//! RocksDB flushes all column families together, so its files always hold the state after some
//! whole batch. That batch's [`Head`](crate::tables::Head) says where it is in the journal, and
//! recovery replays from there.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rocksdb::WriteBatch;

use crate::appender::{Appender, open_segment};
use crate::db::Db;
use crate::format::journal::{
    Address, Extent, FRAME_HEADER_BYTES, Kind, decode_mark, encode_mark, read_frame, segment_path,
};
use crate::{Error, Result};

/// How many full segments stay in the page cache. Left alone, a stream of small batches would push
/// everything else out of it, and pay for a cold page with every write.
const CACHED_SEGMENTS: u32 = 4;
/// RocksDB flushes at least once in this many segments, which bounds what a restart replays.
const SEGMENTS_PER_FLUSH: u32 = 4;

pub(crate) struct Journal {
    dir: PathBuf,
    appender: Appender,
    mark: File,
    /// Where the last batch ends.
    end: Address,
}

impl Journal {
    /// Makes an empty journal. RocksDB's folder is made afterwards, so a store that has that folder
    /// and no mark is known to be damaged.
    pub fn create(dir: &Path) -> io::Result<()> {
        fs::create_dir_all(dir.join("log"))?;
        open_segment(dir, 0)?;
        let unfinished = dir.join("mark.new");
        fs::write(&unfinished, encode_mark(Address::default()))?;
        File::open(&unfinished)?.sync_all()?;
        fs::rename(unfinished, dir.join("mark"))?;
        File::open(dir)?.sync_all()
    }

    /// Opens the journal, and gives `db` every batch that its files lack.
    pub fn recover(dir: &Path, db: &Db) -> Result<Self> {
        let mark_path = dir.join("mark");
        let synced = decode_mark(&read_or_nothing(&mark_path)?);
        let synced = synced.ok_or_else(|| Error::DamagedFile(mark_path.clone()))?;
        let flushed = db.flushed_head()?.map(|head| head.address);
        let mut end = flushed.unwrap_or_default();
        let mut last: Option<Batch> = None;
        loop {
            let start = end.next_batch();
            let segment = read_or_nothing(&segment_path(dir, start.segment))?;
            for batch in batches(&segment, start) {
                end = batch.start.after(batch.frames.len());
                last.replace(batch).map(|earlier| earlier.replay(db)).transpose()?;
            }
            if end.next_batch().segment == start.segment {
                break;
            }
        }
        // One batch is written at a time, so a crash can tear only what was never acknowledged.
        let is_followed = fs::exists(segment_path(dir, end.next_batch().segment + 1))?;
        if end < synced || Some(end) == flushed || is_followed {
            return Err(Error::DamagedFile(segment_path(dir, end.next_batch().segment)));
        }

        // What a torn batch left must not pass for part of a later one.
        let file = open_segment(dir, end.segment)?;
        file.set_len(end.offset.into())?;
        if let Some(last) = last {
            // It may be whole in the page cache only, and is about to be seen. After a failed sync
            // Linux counts its pages as clean, so syncing alone would not do.
            file.write_all_at(&last.frames, last.start.offset.into())?;
            file.sync_all()?;
            last.replay(db)?;
        }
        // Only now, since a segment that has a successor is taken to have been synced.
        let appender = Appender::open(dir, end.next_batch())?;
        let mark = File::options().write(true).open(mark_path)?;
        mark.write_all_at(&encode_mark(end), 0)?;
        Ok(Self { dir: dir.into(), appender, mark, end })
    }

    /// Where the last batch ends.
    pub fn end(&self) -> Address {
        self.end
    }

    /// Adds a chunk to the next batch.
    pub fn stage(&mut self, chunk: &[u8]) -> Extent {
        self.appender.stage(Kind::Chunk, chunk)
    }

    /// Returns once the batch is durable and in `db`, where nobody sees it before it is durable.
    pub fn commit(&mut self, changes: WriteBatch, db: &Db) -> Result<()> {
        let start = self.end.next_batch();
        if start != self.end {
            self.start_segment(start.segment, db)?;
        }
        self.appender.stage(Kind::Changes, changes.data());
        self.end = self.appender.sync()?;
        // Needs no sync: a mark that trails is still true.
        self.mark.write_all_at(&encode_mark(self.end), 0)?;
        db.write_unlogged(changes)
    }

    fn start_segment(&mut self, number: u32, db: &Db) -> Result<()> {
        self.appender.start_segment(&self.dir)?;
        if let Some(old) = number.checked_sub(CACHED_SEGMENTS + 1) {
            // Only advice, and retention may have deleted the file.
            _ = evict_from_page_cache(&segment_path(&self.dir, old));
        }
        if number.is_multiple_of(SEGMENTS_PER_FLUSH) { db.flush(false) } else { Ok(()) }
    }
}

/// A whole batch, as read from the journal.
struct Batch {
    start: Address,
    frames: Bytes,
    changes: Bytes,
}

impl Batch {
    fn replay(self, db: &Db) -> Result<()> {
        db.write_unlogged(WriteBatch::from_data(&self.changes))
    }
}

/// The whole batches of `segment`, from the one at `start` up to its end or the first that is not.
fn batches(segment: &Bytes, mut start: Address) -> impl Iterator<Item = Batch> {
    std::iter::from_fn(move || {
        let mut end = start;
        loop {
            let (kind, payload) = read_frame(segment.get(end.offset as usize..)?, end)?;
            end = end.after(FRAME_HEADER_BYTES + payload.len());
            if kind == Kind::Changes {
                let frames = segment.slice(start.offset as usize..end.offset as usize);
                let start = std::mem::replace(&mut start, end);
                return Some(Batch { start, frames, changes: segment.slice_ref(payload) });
            }
        }
    })
}

/// Whether a file that is missing matters depends on the mark, as for one that is empty.
fn read_or_nothing(path: &Path) -> io::Result<Bytes> {
    Ok(if fs::exists(path)? { fs::read(path)?.into() } else { Bytes::new() })
}

#[cfg(target_os = "linux")]
fn evict_from_page_cache(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::fadvise(File::open(path)?, 0, None, rustix::fs::Advice::DontNeed)?)
}

#[cfg(not(target_os = "linux"))]
fn evict_from_page_cache(_: &Path) -> io::Result<()> {
    Ok(())
}
