//! The journal's files as everything but the writer sees them: what they hold, reading a chunk from
//! one, and deleting those that have been dropped.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use halfmoon_protocol::Position;

use crate::format::Family;
use crate::format::journal::{Extent, read_frame, segment_number, segment_path};
use crate::format::log::Chunk;
use crate::format::tables::{self, Counters, Segment, Segments};
use crate::{Error, Result, Store};

/// What [`Store::tend_journal`] remembers. No segment is deleted while this is locked.
#[derive(Default)]
pub(crate) struct Upkeep {
    pub oldest_file: u32,
    /// The start of the log when the files before it were last deleted.
    deleted_before: Option<Position>,
}

/// The segment that a reader has open, by its number.
pub(crate) type OpenSegment = Option<(u32, File)>;

impl Store {
    /// The segments that are full and have not been dropped, oldest first.
    pub fn log_segments(&self) -> Result<Vec<Segment>> {
        self.scan::<Segments>(tables::all()).map(|row| Ok(row?.1)).collect()
    }

    /// Records before this position have been dropped from the log. From memory.
    pub fn log_start(&self) -> Position {
        self.0.recent.read().log_start
    }

    /// Roughly what the store takes of the disk, without what is about to be deleted.
    pub fn disk_bytes(&self) -> Result<u64> {
        let newest = self.get::<Counters>(&())?.map_or(0, |head| head.address.offset.into());
        let mut bytes = newest + self.log_segments()?.iter().map(|it| it.bytes).sum::<u64>();
        for family in Family::ALL {
            bytes += self.0.db.file_bytes(family)?;
        }
        Ok(bytes)
    }

    /// Refuses a store with a full segment that is missing or has another length.
    pub(crate) fn load_segments(&self) -> Result<()> {
        for row in self.scan::<Segments>(tables::all()) {
            let (number, segment) = row?;
            let path = segment_path(&self.0.dir, number);
            if !fs::exists(&path)? || fs::metadata(&path)?.len() != segment.bytes {
                return Err(Error::DamagedFile(path));
            }
        }
        let files = fs::read_dir(self.0.dir.join("log"))?.collect::<io::Result<Vec<_>>>()?;
        let numbers = files.iter().filter_map(|file| segment_number(file.file_name().to_str()?));
        self.0.upkeep.lock().oldest_file = numbers.min().unwrap_or_default();
        Ok(())
    }

    /// Does what would hold up the writer: it syncs the mark, and deletes dropped segments.
    pub fn tend_journal(&self) -> Result<()> {
        File::open(self.0.dir.join("mark"))?.sync_data()?;
        let mut upkeep = self.0.upkeep.lock();
        let log_start = Some(self.log_start());
        if upkeep.deleted_before == log_start {
            return Ok(());
        }
        // Read first, since a segment gets its row when the head leaves it.
        let newest = self.get::<Counters>(&())?.map_or(0, |head| head.address.segment);
        let oldest_full = self.scan::<Segments>(tables::all()).next().transpose()?;
        let needed = oldest_full.map_or(newest, |(number, _)| number);
        if upkeep.oldest_file < needed {
            // Recovery must not start in a segment that is gone.
            if self.0.db.flushed_head()?.is_none_or(|head| head.address.segment < needed) {
                self.0.db.flush(true)?;
            }
            for number in upkeep.oldest_file..needed {
                match fs::remove_file(segment_path(&self.0.dir, number)) {
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
                    _ => upkeep.oldest_file = number + 1,
                }
            }
        }
        upkeep.deleted_before = log_start;
        Ok(())
    }

    /// Reads the chunk at `extent`, leaving its segment in `open`.
    pub(crate) fn read_chunk(&self, extent: Extent, open: &mut OpenSegment) -> Result<Chunk> {
        let Extent { start, bytes } = extent;
        let path = || segment_path(&self.0.dir, start.segment);
        let failed = |error: io::Error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::UnexpectedEof => Error::DamagedFile(path()),
            _ => error.into(),
        };
        let (_, file) = match open {
            Some(open) if open.0 == start.segment => open,
            _ => open.insert((start.segment, File::open(path()).map_err(failed)?)),
        };
        let mut frame = vec![0; bytes as usize];
        file.read_exact_at(&mut frame, start.offset.into()).map_err(failed)?;
        let frame = Bytes::from(frame);
        let (_, chunk) = read_frame(&frame, start).ok_or_else(|| Error::DamagedFile(path()))?;
        Chunk::decode(frame.slice_ref(chunk))
    }
}
