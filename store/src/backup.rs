//! A copy of a store that is in use, as a tar archive of a data directory.
//!
//! It is a RocksDB checkpoint and the journal up to the mark, which is what a crash at that moment
//! would leave. Hard links keep its files while compaction and retention delete the originals.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rocksdb::checkpoint::Checkpoint;
use tempfile::TempDir;

use crate::format::journal::{Address, decode_mark, encode_mark, segment_path};
use crate::open::format_line;
use crate::{Error, Result, Store};

/// Where the links are. Opening a store removes those that a crash left.
pub(crate) const OUTGOING: &str = "outgoing";
/// The broker's certificate authority, which clients have been told to trust.
pub(crate) const KEYS: &str = "tls";

const BLOCK_BYTES: u64 = 512;

/// An archive, which is made as it is read.
pub struct Backup {
    links: TempDir,
    /// The files still to come, with how much of each.
    files: VecDeque<(PathBuf, u64)>,
    bytes: u64,
    current: Box<dyn Read + Send>,
}

impl Store {
    /// Everything that has been committed so far, and the broker's private keys if asked.
    pub fn backup(&self, with_keys: bool) -> Result<Backup> {
        let dir = &self.0.dir;
        fs::create_dir_all(dir.join(OUTGOING))?;
        let links = TempDir::new_in(dir.join(OUTGOING))?;
        let copy = links.path();

        let end = self.link_into(copy)?;
        if with_keys {
            copy_folder(&dir.join(KEYS), &copy.join(KEYS))?;
        }
        let mut paths = vec![copy.join("format"), copy.join("mark")];
        for folder in [KEYS, "db", "log"] {
            paths.extend(files_in(&copy.join(folder))?);
        }
        let with_length = |path: PathBuf| match path == segment_path(copy, end.segment) {
            true => Ok((path, end.offset.into())),
            false => fs::metadata(&path).map(|it| (path, it.len())),
        };
        let files: VecDeque<_> = paths.into_iter().map(with_length).collect::<io::Result<_>>()?;
        let entries =
            files.iter().map(|(_, bytes)| BLOCK_BYTES + bytes.next_multiple_of(BLOCK_BYTES));
        let bytes = entries.sum::<u64>() + 2 * BLOCK_BYTES;
        Ok(Backup { links, files, bytes, current: Box::new(io::empty()) })
    }

    /// Makes `copy`, on the same file system, a data directory with all that has been committed. It
    /// shares the files that never change.
    pub fn copy_to(&self, copy: &Path) -> Result<()> {
        fs::create_dir_all(copy)?;
        let end = self.link_into(copy)?;
        let path = segment_path(copy, end.segment);
        let mut shared = File::open(&path)?.take(end.offset.into());
        fs::remove_file(&path)?;
        io::copy(&mut shared, &mut File::create(path)?)?;
        Ok(())
    }

    /// Gives the end of the journal, whose last segment is still being written to.
    fn link_into(&self, copy: &Path) -> Result<Address> {
        let (dir, upkeep) = (&self.0.dir, self.0.upkeep.lock());
        Checkpoint::new(&self.0.db.rocks)?.create_checkpoint(copy.join("db"))?;
        // The mark is written before RocksDB is, so it covers the checkpoint.
        let end = read_mark(&dir.join("mark"))?;
        fs::create_dir(copy.join("log"))?;
        for number in upkeep.oldest_file..=end.segment {
            fs::hard_link(segment_path(dir, number), segment_path(copy, number))?;
        }
        drop(upkeep);

        fs::write(copy.join("format"), format_line())?;
        fs::write(copy.join("mark"), encode_mark(end))?;
        Ok(end)
    }
}

impl Backup {
    /// The length of the whole archive.
    pub fn length(&self) -> u64 {
        self.bytes
    }

    fn entry(&self, path: &Path, bytes: u64) -> io::Result<impl Read + Send + use<>> {
        let mut header = tar::Header::new_gnu();
        header.set_path(path.strip_prefix(self.links.path()).map_err(io::Error::other)?)?;
        header.set_size(bytes);
        header.set_mode(0o600);
        header.set_cksum();
        let content = File::open(path)?.take(bytes);
        // From here the open file holds it, so its room is free as soon as it has been read.
        fs::remove_file(path)?;
        let end = if self.files.is_empty() { 2 * BLOCK_BYTES } else { 0 };
        let zeros = io::repeat(0).take(bytes.next_multiple_of(BLOCK_BYTES) - bytes + end);
        Ok(io::Cursor::new(*header.as_bytes()).chain(content).chain(zeros))
    }
}

impl Read for Backup {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.current.read(buffer)? {
            0 if !buffer.is_empty() => {
                let Some((path, bytes)) = self.files.pop_front() else { return Ok(0) };
                self.current = Box::new(self.entry(&path, bytes)?);
                self.current.read(buffer)
            }
            read => Ok(read),
        }
    }
}

/// A read can meet the writer halfway through the mark, but hardly many times in a row.
fn read_mark(path: &Path) -> Result<Address> {
    for _ in 0..10 {
        if let Some(end) = decode_mark(&fs::read(path)?) {
            return Ok(end);
        }
    }
    Err(Error::DamagedFile(path.into()))
}

/// The files in `folder`, in order of name. One that is not there has none.
pub(crate) fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    if !folder.try_exists()? {
        return Ok(Vec::new());
    }
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.is_file());
    paths.sort();
    Ok(paths)
}

fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for path in files_in(from)? {
        fs::copy(&path, to.join(path.file_name().unwrap_or_default()))?;
    }
    Ok(())
}
