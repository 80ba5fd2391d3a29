//! The store against a plain model, from memory and from disk, and the ways in which opening fails.

mod common;

use std::collections::BTreeMap;
use std::fs;

use common::{NOW, queue, record};
use halfmoon_protocol::filter::TagHash;
use halfmoon_protocol::{Position, QueueOffset, Timestamp};
use halfmoon_store::tables::{self, Attempts, IndexSegments};
use halfmoon_store::{Error, GroupId, OpenError, QueueEntry, Writer, open};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

fn reopen(writer: Writer, dir: &TempDir) -> Writer {
    drop(writer);
    open(dir.path(), NOW).unwrap()
}

#[test]
fn a_directory_in_use_is_refused() {
    let dir = TempDir::new().unwrap();
    let _first = open(dir.path(), NOW).unwrap();
    assert!(matches!(open(dir.path(), NOW), Err(OpenError::Locked { .. })));
}

#[test]
fn the_format_is_recorded_and_a_newer_or_missing_one_is_refused() {
    let dir = TempDir::new().unwrap();
    drop(open(dir.path(), NOW).unwrap());
    let format = dir.path().join("format");
    assert_eq!(fs::read_to_string(&format).unwrap(), "halfmoon disk format 2\n");
    fs::write(&format, "halfmoon disk format 3\n").unwrap();
    assert!(matches!(open(dir.path(), NOW), Err(OpenError::FormatTooNew { found: 3, .. })));
    fs::remove_file(&format).unwrap();
    assert!(matches!(open(dir.path(), NOW), Err(OpenError::NotOurs { .. })));
}

#[test]
fn a_new_store_starts_above_the_positions_of_one_that_was_wiped() {
    let (old, new) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let mut old = open(old.path(), NOW).unwrap();
    let last = (0..1000).map(|_| old.append(&record("", 0))).last().unwrap();
    assert!(open(new.path(), Timestamp(NOW.0 + 1)).unwrap().next_position() > last);
}

#[test]
fn a_memory_reader_never_goes_to_the_disk() {
    let dir = TempDir::new().unwrap();
    let mut writer = open(dir.path(), NOW).unwrap();
    let position = writer.append(&record("", 10));
    writer.commit().unwrap();
    assert_eq!(writer.store().memory_reader().record(position).unwrap(), Some(record("", 10)));
    let writer = reopen(writer, &dir);
    assert!(matches!(writer.store().memory_reader().record(position), Err(Error::NotInMemory)));
}

#[test]
fn keys_are_found_newest_first_in_finished_segments_and_in_the_open_one() {
    let dir = TempDir::new().unwrap();
    let mut writer = open(dir.path(), NOW).unwrap();
    let mut positions = Vec::new();
    for number in 0..600 {
        let others: Vec<_> = (0..1000).map(|other| format!("{number}-{other}")).collect();
        positions.push(writer.append(&record(&format!("shared shared {}", others.join(" ")), 0)));
    }
    writer.commit().unwrap();
    positions.reverse();
    for _restart in 0..2 {
        let store = writer.store();
        let look_up = |key| {
            store.look_up(key, Timestamp::ALWAYS).unwrap().map(Result::unwrap).collect::<Vec<_>>()
        };
        assert_eq!(look_up("shared"), positions);
        assert_eq!(
            (look_up("0-17"), look_up("599-17")),
            (vec![positions[599]], vec![positions[0]])
        );
        assert_eq!(look_up("absent"), []);
        assert_eq!(store.scan::<IndexSegments>(tables::all()).count(), 2);
        writer = reopen(writer, &dir);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 16,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_log_and_queues_read_back_in_any_window(
        batches in proptest::collection::vec((1..600usize, 0..3000usize), 1..5),
        window: (prop::sample::Index, prop::sample::Index),
    ) {
        let dir = TempDir::new().unwrap();
        let mut writer = open(dir.path(), NOW).unwrap();
        let (mut records, mut entries) = (Vec::new(), Vec::new());
        for (count, body_bytes) in batches {
            for _ in 0..count {
                let record = record(&records.len().to_string(), body_bytes);
                let position = writer.append(&record);
                let published_at = Timestamp(entries.len() as u64 / 2);
                let entry = QueueEntry { position, tag: TagHash::of(None), published_at };
                prop_assert_eq!(writer.enqueue(queue(1), entry), QueueOffset(entries.len() as u64));
                writer.enqueue(queue(2), entry);
                records.push((position, record));
                entries.push(entry);
            }
            writer.commit().unwrap();
        }
        let [one, other] = [window.0, window.1].map(|index| index.index(entries.len()));
        let (from, until) = (one.min(other), one.max(other));
        for _restart in 0..2 {
            let (store, offset) = (writer.store(), |index| QueueOffset(index as u64));
            prop_assert_eq!(store.offsets(queue(1)), offset(0)..offset(entries.len()));
            let read = store.reader().entries(queue(1), offset(from)..offset(until)).unwrap();
            prop_assert_eq!(read, &entries[from..until]);
            let found = store.reader().offset_at(queue(1), entries[from].published_at).unwrap();
            prop_assert_eq!(found, offset(from / 2 * 2));
            let read: Vec<_> = store.reader().records_from(records[from].0).map(Result::unwrap).collect();
            prop_assert_eq!(read, &records[from..]);
            writer = reopen(writer, &dir);
        }
    }

    #[test]
    fn the_writer_scans_its_open_batch_and_the_disk_as_one_table(
        changes: Vec<(u8, Option<u8>, bool)>,
        limit in 1..40usize,
    ) {
        let dir = TempDir::new().unwrap();
        let (mut writer, mut model) = (open(dir.path(), NOW).unwrap(), BTreeMap::new());
        for (key, value, commit) in changes {
            let key = (Position(u64::from(key % 32)), GroupId(1));
            match value.map(|value| Position(value.into())) {
                Some(value) => {
                    writer.put::<Attempts>(&key, &value);
                    model.insert(key, value);
                }
                None => {
                    writer.delete::<Attempts>(&key);
                    model.remove(&key);
                }
            }
            if commit {
                writer.commit().unwrap();
            }
            let expected: Vec<_> = model.clone().into_iter().take(limit).collect();
            prop_assert_eq!(writer.scan::<Attempts>(tables::all(), limit).unwrap(), expected);
        }
    }
}
