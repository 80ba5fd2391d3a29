//! The journal's newest segment, as it is written: whole blocks, and one sync for each batch.
//!
//! Small batches go through the page cache into zeros that were written ahead, since a sync that
//! overwrites changes nothing in the file system, and takes half as long as one that appends. Large
//! batches go straight to the disk, which takes a sixth of the CPU.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

use aligned_vec::{AVec, ConstAlign};

use crate::format::journal::{
    Address, Extent, FRAME_HEADER_BYTES, Kind, SEGMENT_BYTES, seal_frame, segment_path,
};

/// What a direct write must be aligned to, in memory and in the file.
const BLOCK_BYTES: usize = 4096;
const SMALL_BATCH_BYTES: usize = 32 << 10;
const FILL_AHEAD_BYTES: usize = 256 << 10;
const LENGTHEN_BYTES: usize = 4 << 20;
/// What the buffer may keep after an unusually large batch.
const KEPT_BUFFER_BYTES: usize = 8 << 20;

pub(crate) struct Appender {
    file: File,
    /// The same file without the page cache, if the file system can do that.
    direct: Option<File>,
    file_bytes: usize,
    /// The start of the block that the last batch ended in.
    base: Address,
    /// What that block holds, and then the frames of the next batch.
    buffer: AVec<u8, ConstAlign<BLOCK_BYTES>>,
    /// A moving average.
    usual_batch_bytes: usize,
}

impl Appender {
    /// Goes on at `start`, and drops whatever its segment holds from there.
    pub fn open(dir: &Path, start: Address) -> io::Result<Self> {
        let file = open_segment(dir, start.segment)?;
        file.set_len(start.offset.into())?;
        let in_block = start.offset % BLOCK_BYTES as u32;
        let base = Address { offset: start.offset - in_block, ..start };
        let mut buffer = AVec::new(BLOCK_BYTES);
        buffer.resize(in_block as usize, 0);
        file.read_exact_at(&mut buffer, base.offset.into())?;
        let direct = open_direct(&segment_path(dir, start.segment));
        let file_bytes = start.offset as usize;
        Ok(Self { file, direct, file_bytes, base, buffer, usual_batch_bytes: 0 })
    }

    /// Goes on in the next segment, with the frames that are staged for it.
    pub fn start_segment(&mut self, dir: &Path) -> io::Result<()> {
        (self.file, self.file_bytes) = (open_segment(dir, self.base.segment)?, 0);
        self.direct = open_direct(&segment_path(dir, self.base.segment));
        Ok(())
    }

    /// Adds a frame to the next batch.
    pub fn stage(&mut self, kind: Kind, payload: &[u8]) -> Extent {
        let first = self.buffer.len();
        self.buffer.extend_from_slice(&[0; FRAME_HEADER_BYTES]);
        self.buffer.extend_from_slice(payload);
        seal_frame(kind, &mut self.buffer[first..], self.base.after(first))
    }

    /// Writes and syncs the staged frames, and says where they end.
    pub fn sync(&mut self) -> io::Result<Address> {
        let (base, staged) = (self.base.offset as usize, self.buffer.len());
        let end = self.base.after(staged);
        self.usual_batch_bytes = (7 * self.usual_batch_bytes + staged) / 8;
        let is_small = self.usual_batch_bytes < SMALL_BATCH_BYTES;

        let mut until = (base + staged).next_multiple_of(BLOCK_BYTES);
        if until > self.file_bytes {
            let room = if is_small { FILL_AHEAD_BYTES } else { LENGTHEN_BYTES };
            self.file_bytes = (until + room).min(SEGMENT_BYTES as usize).max(until);
            match is_small {
                true => until = self.file_bytes,
                false => self.file.set_len(self.file_bytes as u64)?,
            }
        }
        self.buffer.resize(until - base, 0);
        let write = |file: &File| file.write_all_at(&self.buffer, base as u64);
        match self.direct.as_ref().filter(|_| !is_small).map(write) {
            // The file system wants larger blocks, and says so only now.
            Some(Err(error)) if error.kind() == ErrorKind::InvalidInput => {
                self.direct = None;
                write(&self.file)?;
            }
            written => written.unwrap_or_else(|| write(&self.file))?,
        }

        let unfinished_block = if end.next_batch() == end {
            let whole = staged - staged % BLOCK_BYTES;
            self.base = self.base.after(whole);
            whole..staged
        } else {
            // A full segment is known by its exact length.
            self.file.set_len(end.offset.into())?;
            self.base = end.next_batch();
            0..0
        };
        self.file.sync_data()?;
        self.buffer.copy_within(unfinished_block.clone(), 0);
        self.buffer.truncate(unfinished_block.len());
        self.buffer.shrink_to(KEPT_BUFFER_BYTES);
        Ok(end)
    }
}

/// Opens a segment for writing, and makes sure that it outlasts a power cut.
pub(crate) fn open_segment(dir: &Path, number: u32) -> io::Result<File> {
    let path = segment_path(dir, number);
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    File::open(dir.join("log"))?.sync_all()?;
    Ok(file)
}

#[cfg(target_os = "linux")]
fn open_direct(path: &Path) -> Option<File> {
    use rustix::fs::{Mode, OFlags, open};
    open(path, OFlags::WRONLY | OFlags::DIRECT | OFlags::CLOEXEC, Mode::empty())
        .ok()
        .map(File::from)
}

#[cfg(not(target_os = "linux"))]
fn open_direct(_: &Path) -> Option<File> {
    None
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::format::journal::read_frame;

    #[test]
    fn a_refused_direct_write_goes_through_the_page_cache() {
        let (dir, start) = (tempfile::TempDir::new().unwrap(), Address::default());
        std::fs::create_dir(dir.path().join("log")).unwrap();
        let mut appender = Appender::open(dir.path(), start).unwrap();
        // It takes only a number, and refuses all else with the error of a misaligned write.
        appender.direct = Some(File::create("/proc/self/oom_score_adj").unwrap());

        let payload = vec![b'x'; 1 << 20];
        appender.stage(Kind::Chunk, &payload);
        appender.sync().unwrap();
        let written = std::fs::read(segment_path(dir.path(), 0)).unwrap();
        assert_eq!(read_frame(&written, start), Some((Kind::Chunk, &payload[..])));
    }
}
