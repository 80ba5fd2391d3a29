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

use crate::db::Db;
use crate::format::journal::{
    Address, Extent, FRAME_HEADER_BYTES, Kind, SEGMENT_BYTES, decode_mark, encode_mark, put_frame,
    read_frame, segment_path,
};
use crate::{Error, Result};

/// A sync that overwrites carries no change to the file system, and takes about half as long as one
/// that appends. So zeros are written ahead while batches are small. Ahead of large ones they would
/// cost more than they save, and the file is only lengthened.
const SMALL_BATCH_BYTES: usize = 32 << 10;
const FILL_AHEAD_BYTES: u32 = 256 << 10;
const LENGTHEN_BYTES: u32 = 4 << 20;
/// How many full segments stay in the page cache. Left alone, a busy journal would push everything
/// else out of it, and pay for a cold page with every write.
const CACHED_SEGMENTS: u32 = 4;
/// RocksDB flushes at least once in this many segments, which bounds what a restart replays.
const SEGMENTS_PER_FLUSH: u32 = 4;
/// What the buffer for a batch may keep after an unusually large one.
const KEPT_BUFFER_BYTES: usize = 8 << 20;

pub(crate) struct Journal {
    dir: PathBuf,
    /// The segment that `end` is in.
    file: File,
    file_bytes: u32,
    mark: File,
    /// Where the last batch ends.
    end: Address,
    /// The frames of the next batch.
    frames: Vec<u8>,
    /// A moving average.
    usual_batch_bytes: usize,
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
        if end.next_batch() != end {
            open_segment(dir, end.next_batch().segment)?.set_len(0)?;
        }
        let mark = File::options().write(true).open(mark_path)?;
        mark.write_all_at(&encode_mark(end), 0)?;
        let (dir, file_bytes, frames) = (dir.into(), end.offset, Vec::new());
        Ok(Self { dir, file, file_bytes, mark, end, frames, usual_batch_bytes: 0 })
    }

    /// Where the last batch ends.
    pub fn end(&self) -> Address {
        self.end
    }

    /// Adds a chunk to the next batch.
    pub fn stage(&mut self, chunk: &[u8]) -> Extent {
        put_frame(Kind::Chunk, chunk, self.end.next_batch(), &mut self.frames)
    }

    /// Returns once the batch is durable and in `db`, where nobody sees it before it is durable.
    pub fn commit(&mut self, changes: WriteBatch, db: &Db) -> Result<()> {
        let start = self.end.next_batch();
        if start != self.end {
            self.start_segment(start.segment, db)?;
        }
        put_frame(Kind::Changes, changes.data(), start, &mut self.frames);
        let end = start.after(self.frames.len());
        self.usual_batch_bytes = (7 * self.usual_batch_bytes + self.frames.len()) / 8;
        if end.offset > self.file_bytes {
            self.grow(start, end)?;
        }
        self.file.write_all_at(&self.frames, start.offset.into())?;
        self.file.sync_data()?;
        // Needs no sync: a mark that trails is still true.
        self.mark.write_all_at(&encode_mark(end), 0)?;
        self.end = end;
        self.frames.clear();
        self.frames.shrink_to(KEPT_BUFFER_BYTES);
        db.write_unlogged(changes)
    }

    fn start_segment(&mut self, number: u32, db: &Db) -> Result<()> {
        (self.file, self.file_bytes) = (open_segment(&self.dir, number)?, 0);
        if let Some(old) = number.checked_sub(CACHED_SEGMENTS + 1) {
            // Only advice, and retention may have deleted the file.
            _ = evict_from_page_cache(&segment_path(&self.dir, old));
        }
        if number.is_multiple_of(SEGMENTS_PER_FLUSH) { db.flush(false) } else { Ok(()) }
    }

    /// Makes room for the staged frames, which go from `start` to `end`, and for some after them.
    fn grow(&mut self, start: Address, end: Address) -> io::Result<()> {
        let with_room = |bytes: u32| (end.offset + bytes).min(SEGMENT_BYTES).max(end.offset);
        if self.usual_batch_bytes < SMALL_BATCH_BYTES {
            self.file_bytes = with_room(FILL_AHEAD_BYTES);
            self.frames.resize((self.file_bytes - start.offset) as usize, 0);
            Ok(())
        } else {
            self.file_bytes = with_room(LENGTHEN_BYTES);
            self.file.set_len(self.file_bytes.into())
        }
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

/// Opens a segment for writing, and makes sure that it outlasts a power cut.
fn open_segment(dir: &Path, number: u32) -> io::Result<File> {
    let path = segment_path(dir, number);
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    File::open(dir.join("log"))?.sync_all()?;
    Ok(file)
}

#[cfg(target_os = "linux")]
fn evict_from_page_cache(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::fadvise(File::open(path)?, 0, None, rustix::fs::Advice::DontNeed)?)
}

#[cfg(not(target_os = "linux"))]
fn evict_from_page_cache(_: &Path) -> io::Result<()> {
    Ok(())
}
