//! The new store that a restore or a repair makes. It is written as any store is, and no broker
//! opens it until it is finished.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use halfmoon_protocol::filter::TagHash;
use halfmoon_protocol::{Position, QueueOffset, Timestamp};

use super::OfflineError;
use super::source::Source;
use crate::backup::KEYS;
use crate::open::{UNFINISHED, format_line, load};
use crate::tables::{Head, Lingering, PendingCount, QueueStarts, Table, Timer, Timers};
use crate::{Queue, Record, Result, Store, Writer};

const BATCH_BYTES: usize = 4 << 20;
const BATCH_WRITES: usize = 1 << 15;

/// The target's directory. Dropped unfinished, it is left as empty as it was found.
pub(super) struct Site {
    dir: PathBuf,
    format: File,
    is_finished: bool,
}

impl Site {
    pub fn claim(dir: &Path) -> std::result::Result<Self, OfflineError> {
        let claim = || {
            DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            for entry in fs::read_dir(dir)? {
                // A volume of its own has this from the start.
                if entry?.file_name() != "lost+found" {
                    return Ok(None);
                }
            }
            let format = File::create_new(dir.join("format"))?;
            format.lock()?;
            let site = Self { dir: dir.into(), format, is_finished: false };
            site.say(UNFINISHED)?;
            io::Result::Ok(Some(site))
        };
        let site = claim().map_err(|it| OfflineError::Failed { dir: dir.into(), cause: it.into() });
        site?.ok_or_else(|| OfflineError::Occupied(dir.into()))
    }

    fn say(&self, line: &str) -> io::Result<()> {
        self.format.write_all_at(line.as_bytes(), 0)?;
        self.format.set_len(line.len() as u64)?;
        self.format.sync_all()?;
        [".", ".."].into_iter().try_for_each(|dir| File::open(self.dir.join(dir))?.sync_all())
    }

    /// Starts an empty store for the records of one that has `head`.
    pub fn start(&self, head: &Head, base: Position) -> Result<Target> {
        let empty = Head { first_offset: QueueOffset(base.0), ..Head::new(head.log_start) };
        let writer = load(&self.dir, self.format.try_clone()?, empty)?;
        Ok(Target { writer: Some(writer), young_from: head.young_from, ..Target::default() })
    }

    pub fn finish(&mut self, source: &Source) -> Result<()> {
        source.copy_keys(&self.dir)?;
        self.say(&format_line())?;
        self.is_finished = true;
        Ok(())
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if !self.is_finished {
            _ = ["db", "log", KEYS].map(|folder| fs::remove_dir_all(self.dir.join(folder)));
            _ = ["mark", "format"].map(|file| fs::remove_file(self.dir.join(file)));
        }
    }
}

/// Takes what the walk finds sound. The default one, for a verification, drops it.
#[derive(Default)]
pub(super) struct Target {
    writer: Option<Writer>,
    writes: usize,
    young_from: Position,
    /// What it has been given that is on its way to each queue.
    pub pending: BTreeMap<Queue, PendingCount>,
}

impl Target {
    pub fn writer(&mut self) -> Option<&mut Writer> {
        self.writer.as_mut()
    }

    pub fn first_offset(&self) -> Option<QueueOffset> {
        self.writer.as_ref().map(|writer| writer.store().first_offset())
    }

    pub fn write(&mut self, change: impl FnOnce(&mut Writer)) -> Result<()> {
        let Some(writer) = &mut self.writer else { return Ok(()) };
        change(writer);
        self.writes += 1;
        if self.writes >= BATCH_WRITES || writer.batch_bytes() >= BATCH_BYTES {
            self.written()?;
        }
        Ok(())
    }

    pub fn put<T: Table>(&mut self, key: &T::Key, value: &T::Value) -> Result<()> {
        self.write(|writer| writer.put::<T>(key, value))
    }

    /// Commits what it has been given, and returns the view of that.
    pub fn written(&mut self) -> Result<Option<Store>> {
        let Some(writer) = &mut self.writer else { return Ok(None) };
        self.writes = 0;
        writer.commit()?;
        writer.store().update_index()?;
        Ok(Some(writer.store().clone()))
    }

    /// Has the broker publish the record at `position`.
    pub fn schedule(&mut self, due: Timestamp, position: Position, record: &Record) -> Result<()> {
        let Some(writer) = &mut self.writer else { return Ok(()) };
        let tag = TagHash::of(writer.original(record.content.clone())?.message.tag());
        self.pending.entry(record.queue).or_default().scheduled += 1;
        self.put::<Lingering>(&position, &0)?;
        self.put::<Timers>(&(due, position), &Timer::Publish { queue: record.queue, tag })
    }

    pub fn keep(&mut self, position: Position, record: &Record) -> Result<()> {
        let Some(writer) = &mut self.writer else { return Ok(()) };
        writer.keep_record(position, record, None)?;
        self.write(|_| {})
    }

    /// Makes `start` the offset of the first entry that `queue` is given.
    pub fn start_queue(&mut self, queue: Queue, start: QueueOffset) -> Result<()> {
        self.write(|writer| writer.store().0.recent.write().trim(queue, start))?;
        self.put::<QueueStarts>(&queue, &start)
    }

    /// Has the broker look for halves without a verdict from `position` on, as it does for young ones.
    pub fn reopen_from(&mut self, position: Position) {
        self.young_from = self.young_from.min(position);
    }

    pub fn finish(mut self, base: Position, next_id: u32) -> Result<()> {
        let young_from = self.young_from;
        self.write(|writer| writer.go_on_from(base, next_id, young_from))?;
        self.written()?.map_or(Ok(()), |store| store.0.db.flush(true))
    }
}
