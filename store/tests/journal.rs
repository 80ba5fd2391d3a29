//! Recovery from the journal: after a crash, a torn write, and damage.

mod common;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use common::{NOW, record};
use halfmoon_protocol::Position;
use halfmoon_store::{Error, OpenError, Writer, open};
use tempfile::TempDir;

const PAGE: u64 = 4096;

/// `cp` keeps the journal's holes.
fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-R").args([&from.join("."), to]).status().unwrap().success());
}

/// What a crash leaves of a store with three one-page batches, none of them flushed.
fn crashed() -> TempDir {
    let (live, image) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let mut writer = open(live.path(), NOW).unwrap();
    for key in ["first", "second", "third"] {
        commit(&mut writer, key, 1000);
    }
    copy(live.path(), image.path());
    image
}

fn commit(writer: &mut Writer, key: &str, body_bytes: usize) {
    writer.append(&record(key, body_bytes));
    writer.commit().unwrap();
}

fn keys(writer: &Writer) -> Vec<String> {
    let (store, mut reader) = (writer.store(), writer.store().reader());
    let records = store.reader().records_from(Position(0)).map(|record| record.unwrap().1);
    records.map(|it| reader.original(it.content).unwrap().message.keys().collect()).collect()
}

fn flip_bit(dir: &TempDir, at: u64) {
    let journal = File::options().read(true).write(true).open(dir.path().join("journal")).unwrap();
    let mut byte = [0];
    journal.read_exact_at(&mut byte, at).unwrap();
    journal.write_all_at(&[byte[0] ^ 1], at).unwrap();
}

fn is_refused(dir: &TempDir) -> bool {
    let opened = open(dir.path(), NOW);
    matches!(opened, Err(OpenError::Store { cause: Error::Damaged(_), .. }))
}

#[test]
fn what_was_never_flushed_comes_back() {
    assert_eq!(keys(&open(crashed().path(), NOW).unwrap()), ["first", "second", "third"]);
}

#[test]
fn a_torn_last_write_is_dropped_and_written_over() {
    for within_record in [0, 500] {
        let (dir, again) = (crashed(), TempDir::new().unwrap());
        flip_bit(&dir, 3 * PAGE + within_record);
        let mut writer = open(dir.path(), NOW).unwrap();
        commit(&mut writer, "fourth", 10);
        copy(dir.path(), again.path());
        assert_eq!(keys(&open(again.path(), NOW).unwrap()), ["first", "second", "fourth"]);
    }
}

#[test]
fn damage_before_the_last_write_is_refused_every_time() {
    for at in [0, 9, PAGE, PAGE + 500, 2 * PAGE + 8, 2 * PAGE + 500] {
        let dir = crashed();
        flip_bit(&dir, at);
        assert!(is_refused(&dir) && is_refused(&dir), "damage at {at}");
    }
}

#[test]
fn a_journal_that_is_cut_short_or_missing_is_refused() {
    let dir = crashed();
    let journal = dir.path().join("journal");
    File::options().write(true).open(&journal).unwrap().set_len(2 * PAGE).unwrap();
    assert!(is_refused(&dir));
    fs::remove_file(journal).unwrap();
    assert!(is_refused(&dir));
}

#[test]
fn a_crash_loses_nothing_after_the_ring_has_wrapped_or_a_batch_was_too_large_for_it() {
    const NAME: &str =
        "a_crash_loses_nothing_after_the_ring_has_wrapped_or_a_batch_was_too_large_for_it";
    let mut sizes = vec![3_000_001; 50];
    sizes.extend([33 << 20, 17, 3_000_001]);
    // The test runs itself as a child, which ends without closing the store.
    if let Some(dir) = std::env::var_os("CRASH_IN") {
        let mut writer = open(dir.as_ref(), NOW).unwrap();
        sizes.iter().enumerate().for_each(|(n, &size)| commit(&mut writer, &n.to_string(), size));
        std::process::abort();
    }
    let dir = TempDir::new().unwrap();
    let mut crash = Command::new(std::env::current_exe().unwrap());
    let crashed = crash.args(["--exact", NAME]).env("CRASH_IN", dir.path()).output().unwrap();
    assert_eq!(crashed.status.code(), None, "{crashed:?}");

    let expected: Vec<_> = (0..sizes.len()).map(|number| number.to_string()).collect();
    assert_eq!(keys(&open(dir.path(), NOW).unwrap()), expected);
    fs::remove_dir_all(dir.path().join("db")).unwrap();
    assert!(is_refused(&dir), "the journal alone no longer has everything");
}

#[test]
fn batches_too_small_to_fill_rocksdbs_memory_are_flushed_before_the_ring_wraps() {
    let (dir, image) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let mut writer = open(dir.path(), NOW).unwrap();
    // One page each, in a ring of 32,768.
    let count = 33_000;
    (0..count).for_each(|_| commit(&mut writer, "small", 0));
    copy(dir.path(), image.path());
    assert_eq!(keys(&open(image.path(), NOW).unwrap()).len(), count);
}
