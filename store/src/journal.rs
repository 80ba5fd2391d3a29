//! Making a batch durable: it is synced to the journal, and then given to RocksDB with RocksDB's own
//! write-ahead log off.
//!
//! The journal is one file that is overwritten in a ring, so a sync carries data and no change to
//! the file system, and takes about half as long as one that appends. RocksDB can reuse its log
//! files too, but only in a recovery mode that drops everything after a corrupt record in silence.
//!
//! RocksDB flushes all column families together, so its files always hold the state after some
//! whole batch. That batch's [`Head`] says where its record is. Recovery replays from there, and
//! the ring is never overwritten past it.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rocksdb::WriteBatch;

use crate::db::Db;
use crate::format::journal::{Header, PAGE, RING, Salt};
use crate::format::tables::Head;
use crate::{Error, Result};

/// A larger batch goes through RocksDB's own log instead.
const LARGEST_BATCH: usize = (RING / 4) as usize;
/// On its first lap the file is filled with this many zeros at a time, ahead of the records.
const GROW_BY: u64 = 512 << 10;

pub(crate) struct Journal {
    file: File,
    salt: Salt,
    /// How much of the ring the file has.
    grown_to: u64,
    /// Where the next record goes.
    end: u64,
    /// RocksDB's files hold everything before this offset, and perhaps more by now.
    flushed_to: u64,
    is_flush_requested: bool,
    record: Vec<u8>,
}

impl Journal {
    /// Makes an empty journal. RocksDB's folder is made afterwards, so a store that has that folder
    /// and no journal is known to be damaged.
    pub fn create(path: &Path) -> Result<()> {
        let file = File::create(path)?;
        file.write_all_at(&Salt(RandomState::new().hash_one(path)).encode(), 0)?;
        file.sync_all()?;
        Ok(File::open(path.with_file_name("."))?.sync_all()?)
    }

    /// Opens the journal, and gives `db` every batch that its files lack.
    pub fn recover(path: &Path, db: &Db) -> Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        let mut first_page = vec![0; PAGE as usize];
        file.read_exact_at(&mut first_page, 0)?;
        let salt = Salt::decode(&first_page).ok_or(Error::Damaged("the start of the journal"))?;
        let grown_to = (file.metadata()?.len() - PAGE) / PAGE * PAGE;
        // After `kill -9` the last record may be whole but not yet synced, and is about to be seen.
        file.sync_data()?;

        let flushed = db.flushed_head()?;
        let start = flushed.map_or(0, |Head { journal_offset, .. }| journal_offset);
        let (flushed_to, is_flush_requested, record) = (start, false, Vec::new());
        let mut journal =
            Self { file, salt, grown_to, end: start, flushed_to, is_flush_requested, record };
        let mut batches = Vec::new();
        while let Some((header, batch)) = journal.read_next()? {
            batches.push(batch);
            journal.end = header.end();
        }
        // One record is written at a time, so a crash can tear only the last. Nothing is given to
        // RocksDB before this is known, so a store that is refused stays as it was found.
        if (flushed.is_some() && batches.is_empty()) || journal.has_later_record()? {
            return Err(Error::Damaged("a synced record of the journal"));
        }
        for batch in batches.into_iter().filter(|batch| !batch.is_empty()) {
            db.write_unlogged(WriteBatch::from_data(&batch))?;
        }
        Ok(journal)
    }

    /// Where the next batch goes, for its [`Head`].
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Returns once `batch` is durable and in `db`, where nobody sees it before it is durable.
    pub fn commit(&mut self, batch: WriteBatch, db: &Db) -> Result<()> {
        if batch.size_in_bytes() <= LARGEST_BATCH {
            self.append(batch.data(), db)?;
            return db.write_unlogged(batch);
        }
        // RocksDB will recover this batch by itself, so it must have all the earlier ones.
        db.flush(true)?;
        self.append(&[], db)?;
        db.write_synced(batch)
    }

    fn append(&mut self, batch: &[u8], db: &Db) -> Result<()> {
        let header = Header::new(self.end, batch);
        self.make_room(header.end(), db)?;
        let mut length = header.end() - self.end;
        if self.grown_to < header.end().min(RING) {
            self.grown_to = (header.end() + GROW_BY).min(RING);
            length = length.max(self.grown_to.saturating_sub(self.end));
        }
        self.record.clear();
        self.record.extend_from_slice(&header.encode(self.salt));
        self.record.extend_from_slice(batch);
        self.record.resize(length as usize, 0);
        let (at, until_wrap) = place(self.end, self.record.len());
        self.file.write_all_at(&self.record[..until_wrap], at)?;
        self.file.write_all_at(&self.record[until_wrap..], PAGE)?;
        self.file.sync_data()?;
        self.end = header.end();
        Ok(())
    }

    /// Sees to it that writing up to `end` overwrites only what RocksDB's files hold. RocksDB mostly
    /// flushes soon enough by itself.
    fn make_room(&mut self, end: u64, db: &Db) -> Result<()> {
        let is_tight = |flushed_to| end - flushed_to > RING / 4 * 3;
        if !is_tight(self.flushed_to) {
            return Ok(());
        }
        let flushed_to = db.flushed_head()?.map_or(0, |head| head.journal_offset);
        self.is_flush_requested &= flushed_to == self.flushed_to;
        self.flushed_to = flushed_to;
        let is_full = end - flushed_to > RING;
        if is_full || (is_tight(flushed_to) && !self.is_flush_requested) {
            self.is_flush_requested = true;
            db.flush(is_full)?;
        }
        Ok(())
    }

    /// The record at `self.end`, if a whole one is there.
    fn read_next(&self) -> Result<Option<(Header, Vec<u8>)>> {
        let header =
            self.read(self.end, Header::BYTES)?.and_then(|it| Header::decode(&it, self.salt));
        let Some(header) = header.filter(|header| header.offset == self.end) else {
            return Ok(None);
        };
        let batch = self.read(self.end + Header::BYTES as u64, header.batch_bytes as usize)?;
        Ok(batch.filter(|batch| header.matches(batch)).map(|batch| (header, batch)))
    }

    /// `None` if the file ends first.
    fn read(&self, offset: u64, length: usize) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = vec![0; length];
        let (at, until_wrap) = place(offset, length);
        let (before, after) = bytes.split_at_mut(until_wrap);
        match self
            .file
            .read_exact_at(before, at)
            .and_then(|()| self.file.read_exact_at(after, PAGE))
        {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            read => read.map(|()| Some(bytes)),
        }
    }

    /// Whether any record was started after the one at `self.end`, which then must have been synced.
    fn has_later_record(&self) -> io::Result<bool> {
        let mut pages = BufReader::with_capacity(1 << 20, &self.file);
        pages.seek(SeekFrom::Start(PAGE))?;
        let mut page = [0; PAGE as usize];
        for _ in 0..self.grown_to / PAGE {
            pages.read_exact(&mut page)?;
            if Header::decode(&page, self.salt).is_some_and(|header| header.offset > self.end) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Where `offset` is in the file, and how many of `length` bytes fit before the ring wraps.
fn place(offset: u64, length: usize) -> (u64, usize) {
    (PAGE + offset % RING, length.min((RING - offset % RING) as usize))
}
