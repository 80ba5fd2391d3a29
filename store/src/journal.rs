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

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rocksdb::WriteBatch;
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use crate::db::Db;
use crate::format::journal::{Header, PAGE, RING, Salt};
use crate::format::tables::Head;
use crate::{Error, Result};

/// A larger batch goes through RocksDB's own log instead.
const LARGEST_BATCH: usize = (RING / 4) as usize;
/// The file starts as one hole. On the first lap this much at a time is filled with zeros, ahead of
/// the records, so that they overwrite from the start.
const FILL_AHEAD: u64 = 512 << 10;

pub(crate) struct Journal {
    file: File,
    salt: Salt,
    /// Up to this offset the ring has no holes.
    filled_to: u64,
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
        let unfinished = path.with_extension("new");
        let file = File::create(&unfinished)?;
        file.write_all_at(&Salt(RandomState::new().hash_one(path)).encode(), 0)?;
        // The length never changes, so a file that was cut short is known by it.
        file.set_len(PAGE + RING)?;
        file.sync_all()?;
        fs::rename(unfinished, path)?;
        Ok(File::open(path.with_file_name("."))?.sync_all()?)
    }

    /// Opens the journal, and gives `db` every batch that its files lack.
    pub fn recover(path: &Path, db: &Db) -> Result<Self> {
        if !fs::exists(path)? || fs::metadata(path)?.len() != PAGE + RING {
            return Err(Error::Damaged("the journal, which is missing or cut short,"));
        }
        let file = File::options().read(true).write(true).open(path)?;
        let mut first_page = vec![0; PAGE as usize];
        file.read_exact_at(&mut first_page, 0)?;
        let salt = Salt::decode(&first_page).ok_or(Error::Damaged("the start of the journal"))?;
        let flushed = db.flushed_head()?;
        let start = flushed.map_or(0, |Head { journal_offset, .. }| journal_offset);
        let mut journal = Self {
            file,
            salt,
            filled_to: 0,
            end: start,
            flushed_to: start,
            is_flush_requested: false,
            record: Vec::new(),
        };
        let mut records = Vec::new();
        while let Some((header, batch)) = journal.read_next()? {
            records.push((header, batch));
            journal.end = header.end();
        }
        // One record is written at a time, so a crash can tear only the last. Nothing is written
        // before this is known, so a store that is refused stays as it was found.
        if (flushed.is_some() && records.is_empty()) || journal.has_later_record()? {
            return Err(Error::Damaged("a synced record of the journal"));
        }
        // The last record may be whole in the page cache only, and is about to be seen. After a
        // failed sync Linux counts its pages as clean, so syncing alone would not do.
        journal.filled_to = journal.end;
        if let Some((header, batch)) = records.last() {
            journal.write(header, batch)?;
        }
        for (_, batch) in records.into_iter().filter(|(_, batch)| !batch.is_empty()) {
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
        self.write(&header, batch)?;
        self.end = header.end();
        Ok(())
    }

    fn write(&mut self, header: &Header, batch: &[u8]) -> io::Result<()> {
        let mut until = header.end();
        if self.filled_to < until.min(RING) {
            self.filled_to = (until + FILL_AHEAD).min(RING);
            until = until.max(self.filled_to);
        }
        self.record.clear();
        self.record.extend_from_slice(&header.encode(self.salt));
        self.record.extend_from_slice(batch);
        self.record.resize((until - header.offset) as usize, 0);
        let (at, until_wrap) = place(header.offset, self.record.len());
        self.file.write_all_at(&self.record[..until_wrap], at)?;
        self.file.write_all_at(&self.record[until_wrap..], PAGE)?;
        self.file.sync_data()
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
    fn read_next(&self) -> io::Result<Option<(Header, Vec<u8>)>> {
        let header = Header::decode(&self.read(self.end, Header::BYTES)?, self.salt);
        let Some(header) = header.filter(|it| it.offset == self.end) else { return Ok(None) };
        let batch = self.read(self.end + Header::BYTES as u64, header.batch_bytes as usize)?;
        Ok(header.matches(&batch).then_some((header, batch)))
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let (at, until_wrap) = place(offset, length);
        self.file.read_exact_at(&mut bytes[..until_wrap], at)?;
        self.file.read_exact_at(&mut bytes[until_wrap..], PAGE)?;
        Ok(bytes)
    }

    /// Whether any record was started after the one at `self.end`, which then must have been synced.
    fn has_later_record(&self) -> io::Result<bool> {
        let (mut page, mut hole) = ([0; PAGE as usize], PAGE);
        loop {
            let data = match seek(&self.file, SeekFrom::Data(hole)) {
                Err(Errno::NXIO) => return Ok(false),
                data => data?,
            };
            hole = seek(&self.file, SeekFrom::Hole(data))?.next_multiple_of(PAGE);
            let first = seek(&self.file, SeekFrom::Start(data / PAGE * PAGE))?;
            let mut pages = BufReader::with_capacity(1 << 20, (&self.file).take(hole - first));
            for _ in 0..(hole - first) / PAGE {
                pages.read_exact(&mut page)?;
                if Header::decode(&page, self.salt).is_some_and(|it| it.offset > self.end) {
                    return Ok(true);
                }
            }
        }
    }
}

/// Where `offset` is in the file, and how many of `length` bytes fit before the ring wraps.
fn place(offset: u64, length: usize) -> (u64, usize) {
    (PAGE + offset % RING, length.min((RING - offset % RING) as usize))
}
