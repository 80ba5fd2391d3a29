//! Loading a store's state into a scratch database: what RocksDB's files hold, and then the batches
//! of the journal that they lack.
//!
//! Where those files are damaged, their readable keys are copied, and the whole journal is replayed
//! over them. That brings back everything that was written since its oldest segment began.

use std::fs;
use std::path::Path;

use halfmoon_protocol::Position;
use rocksdb::{DBRawIterator, WriteBatch};

use super::Findings;
use super::frames::{self, Piece};
use super::source::Source;
use crate::db::Db;
use crate::format::Family;
use crate::format::journal::{Address, Kind, decode_mark};
use crate::tables::{self, Counters, Head};
use crate::{Error, Result, Store};

const COPY_BYTES: usize = 4 << 20;

pub(super) fn load(source: &Source, scratch: &Path, found: &mut Findings) -> Result<(Store, Head)> {
    if let Some(error) = &source.broken_off {
        found.damaged(format!("the archive breaks off: {error}"));
    }
    if !source.has_format {
        found.damaged("format is missing or altered".into());
    }
    if decode_mark(&source.read("mark".as_ref())).is_none() {
        found.damaged("mark is missing or altered, so a lost end of the log would not show".into());
    }

    let oldest = Address { segment: source.segments().next().unwrap_or_default(), offset: 0 };
    let lent = scratch.join("db");
    source.lend_database(&lent)?;
    let (db, from) = match open_whole(&lent, oldest) {
        Ok(whole) => whole,
        Err(error) => {
            let why = error.to_string().replace(&format!("{}/", scratch.display()), "");
            found.damaged(format!("db cannot be used: {why}"));
            (salvage(source, scratch, oldest, found)?, oldest)
        }
    };

    let synced = synced(source, db.flushed_head()?);
    frames::read(source, from, synced, |piece| match piece {
        Piece::Frame(_, Kind::Changes, changes) => {
            db.write_unlogged(WriteBatch::from_data(&changes))
        }
        Piece::Hole(hole) if !hole.is_one_chunk => {
            let what = format!("the sends, verdicts, failure reports and offsets in {hole}");
            found.lost(None, what);
            Ok(())
        }
        _ => Ok(()),
    })?;
    let store = Store::unloaded(scratch, db, tempfile::tempfile_in(scratch)?);
    let head = store.get::<Counters>(&())?.unwrap_or(Head::new(Position(0)));
    Ok((store, head))
}

/// The address before which the journal is known to have been whole.
pub(super) fn synced(source: &Source, head: Option<Head>) -> Address {
    let mark = decode_mark(&source.read("mark".as_ref()));
    let newest = source.segments().last().map(|segment| Address { segment, offset: 0 });
    mark.max(newest).max(head.map(|head| head.address.after(1))).unwrap_or_default()
}

/// The database, and where it leaves off, if every key can be read and the journal goes on from there.
fn open_whole(path: &Path, oldest: Address) -> Result<(Db, Address)> {
    if !path.join("CURRENT").try_exists()? {
        return Err(Error::DamagedFile("db/CURRENT".into()));
    }
    let db = Db::open_scratch(path)?;
    for family in Family::ALL {
        let mut cursor = db.cursor(family);
        cursor.seek_to_first();
        while cursor.valid() {
            cursor.next();
        }
        cursor.status()?;
    }
    match db.flushed_head()?.map(|head| head.address).unwrap_or_default() {
        from if from >= oldest => Ok((db, from)),
        _ => Err(Error::Damaged("the journal from where RocksDB's files end")),
    }
}

fn salvage(source: &Source, scratch: &Path, oldest: Address, found: &mut Findings) -> Result<Db> {
    let lent = scratch.join("db");
    let lend_again = || fs::remove_dir_all(&lent).and_then(|()| source.lend_database(&lent));
    // Unless the journal has lost its start, it has everything that cannot be read here.
    let mut lose = |what: String| {
        if oldest.segment > 0 {
            found.lost(None, format!("{what}, if it is older than the log"));
        }
    };
    lend_again()?;
    let reaches_journal = |db: &Db| match db.flushed_head() {
        Ok(head) => head.is_some_and(|head| head.address >= oldest),
        Err(_) => true,
    };
    let mut damaged = Db::open_scratch(&lent).ok().filter(reaches_journal);
    if damaged.is_none() {
        lend_again()?;
        damaged = Db::gather_files(&lent).and_then(|()| Db::open_scratch(&lent)).ok();
        lose("whatever was in a table file of db that is missing or cannot be read".into());
    }

    let db = Db::open_scratch(&scratch.join("salvaged"))?;
    let Some(damaged) = damaged else { return Ok(db) };
    for family in Family::ALL {
        // A cursor ends at a bad block, so the keys after it are reached from the other side.
        let (mut up, mut down) = (damaged.cursor(family), damaged.cursor(family));
        up.seek_to_first();
        let before = copy(&mut up, DBRawIterator::next, &db, family)?;
        if up.status().is_err() {
            down.seek_to_last();
            let after = copy(&mut down, DBRawIterator::prev, &db, family)?;
            match family {
                Family::Tables => {
                    let name = |key: Option<Vec<u8>>| tables::name_of(&key?);
                    let first = name(before).unwrap_or("the first table");
                    let last = name(after).unwrap_or("the last table");
                    lose(format!("a stretch of rows from {first} to {last}"));
                }
                // A repair makes these anew.
                Family::Log | Family::Index => {}
                _ => lose(format!("a stretch of the column family `{}`", family.name())),
            }
        }
    }
    Ok(db)
}

/// Copies keys until `cursor` ends, and returns the last.
fn copy<'a>(
    cursor: &mut DBRawIterator<'a>,
    step: fn(&mut DBRawIterator<'a>),
    to: &Db,
    family: Family,
) -> Result<Option<Vec<u8>>> {
    let (mut batch, mut last) = (WriteBatch::default(), None);
    while let Some((key, value)) = cursor.item() {
        batch.put_cf(to.family(family), key, value);
        last = Some(key.to_vec());
        if batch.size_in_bytes() > COPY_BYTES {
            to.write_unlogged(std::mem::take(&mut batch))?;
        }
        step(cursor);
    }
    to.write_unlogged(batch)?;
    Ok(last)
}
