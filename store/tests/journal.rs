//! Recovery from the journal: after a crash, a torn write, and damage.

mod common;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::{NOW, record};
use halfmoon_protocol::Position;
use halfmoon_store::{Error, OpenError, Writer, open};
use tempfile::TempDir;

/// Sixteen of these fill a segment.
const LARGE: usize = 4 << 20;

/// What a crash would leave of the open store in `live`.
fn image(live: &TempDir) -> TempDir {
    let image = TempDir::new().unwrap();
    let copied = Command::new("cp").arg("-R").args([&live.path().join("."), image.path()]).status();
    assert!(copied.unwrap().success());
    image
}

/// A crashed store with three batches of about 1,100 bytes, none flushed. A power cut leaves the mark
/// behind the last.
fn crashed(by_power_cut: bool) -> TempDir {
    let live = TempDir::new().unwrap();
    let mut writer = open(live.path(), NOW).unwrap();
    commit(&mut writer, "first", 1000);
    commit(&mut writer, "second", 1000);
    let earlier_mark = fs::read(live.path().join("mark")).unwrap();
    commit(&mut writer, "third", 1000);
    let image = image(&live);
    if by_power_cut {
        fs::write(image.path().join("mark"), earlier_mark).unwrap();
    }
    image
}

fn commit(writer: &mut Writer, key: &str, body_bytes: usize) -> Position {
    let position = writer.append(&record(key, body_bytes));
    writer.commit().unwrap();
    position
}

fn keys(writer: &Writer) -> Vec<String> {
    let (store, mut reader) = (writer.store(), writer.store().reader());
    let records = store.reader().records_from(Position(0)).map(|record| record.unwrap().1);
    records.map(|it| reader.original(it.content).unwrap().message.keys().collect()).collect()
}

fn segment(dir: &TempDir, number: u32) -> PathBuf {
    dir.path().join(format!("log/{number:010}.segment"))
}

/// The length of the first segment without the zeros that end it.
fn written_bytes(dir: &TempDir) -> u64 {
    fs::read(segment(dir, 0)).unwrap().iter().rposition(|&byte| byte != 0).unwrap() as u64 + 1
}

fn flip_bit(path: &Path, at: u64) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, at).unwrap();
    file.write_all_at(&[byte[0] ^ 1], at).unwrap();
}

fn cut(path: &Path, length: u64) {
    File::options().write(true).open(path).unwrap().set_len(length).unwrap();
}

#[track_caller]
fn assert_refused_for(dir: &TempDir, file: &Path) {
    match open(dir.path(), NOW).map(drop) {
        Err(OpenError::Store { cause: Error::DamagedFile(named), .. }) => assert_eq!(named, file),
        other => panic!("{other:?} is no refusal for {}", file.display()),
    }
}

#[test]
fn what_was_never_flushed_comes_back() {
    for by_power_cut in [false, true] {
        let dir = crashed(by_power_cut);
        assert_eq!(keys(&open(dir.path(), NOW).unwrap()), ["first", "second", "third"]);
    }
}

#[test]
fn a_torn_last_write_is_dropped_and_written_over() {
    for before_end in [1, 500] {
        let dir = crashed(true);
        flip_bit(&segment(&dir, 0), written_bytes(&dir) - before_end);
        let mut writer = open(dir.path(), NOW).unwrap();
        commit(&mut writer, "fourth", 10);
        let again = image(&dir);
        assert_eq!(keys(&open(again.path(), NOW).unwrap()), ["first", "second", "fourth"]);
    }
}

#[test]
fn damage_to_anything_synced_is_refused_every_time() {
    let last = written_bytes(&crashed(false)) - 1;
    for at in [0, 9, 12, 500, 1500, last - 500, last] {
        let dir = crashed(false);
        flip_bit(&segment(&dir, 0), at);
        assert_refused_for(&dir, &segment(&dir, 0));
        assert_refused_for(&dir, &segment(&dir, 0));
    }
}

#[test]
fn a_segment_or_mark_that_is_cut_short_or_missing_is_refused() {
    for (file, length) in [("log/0000000000.segment", 2500), ("mark", 8)] {
        let dir = crashed(false);
        let file = dir.path().join(file);
        cut(&file, length);
        assert_refused_for(&dir, &file);
        fs::remove_file(&file).unwrap();
        assert_refused_for(&dir, &file);
    }
}

#[test]
fn what_is_left_of_a_log_is_not_taken_for_a_new_store() {
    let dir = crashed(false);
    fs::rename(segment(&dir, 0), segment(&dir, 5)).unwrap();
    fs::remove_dir_all(dir.path().join("db")).unwrap();
    fs::remove_file(dir.path().join("mark")).unwrap();
    assert_refused_for(&dir, &dir.path().join("mark"));
}

#[test]
fn a_crash_loses_nothing_across_segments() {
    const NAME: &str = "a_crash_loses_nothing_across_segments";
    let sizes = [33 << 20, 17, 32 << 20, 17, 65 << 20];
    // The test runs itself as a child, which ends without closing the store.
    if let Some(dir) = std::env::var_os("CRASH_IN") {
        let mut writer = open(dir.as_ref(), NOW).unwrap();
        for (number, size) in sizes.into_iter().enumerate() {
            commit(&mut writer, &number.to_string(), size);
        }
        std::process::abort();
    }
    let dir = TempDir::new().unwrap();
    let mut crash = Command::new(std::env::current_exe().unwrap());
    let crashed = crash.args(["--exact", NAME]).env("CRASH_IN", dir.path()).output().unwrap();
    assert_eq!(crashed.status.code(), None, "{crashed:?}");

    commit(&mut open(dir.path(), NOW).unwrap(), "5", 10);
    let writer = open(dir.path(), NOW).unwrap();
    assert_eq!(keys(&writer), ["0", "1", "2", "3", "4", "5"]);
    let segments = writer.store().log_segments().unwrap();
    assert_eq!(segments.iter().map(|it| it.end.0 - it.first.0).collect::<Vec<_>>(), [3, 2]);
}

#[test]
fn small_and_large_batches_share_blocks_and_are_read_back_while_more_are_written() {
    let mut dir = TempDir::new().unwrap();
    let mut expected = Vec::new();
    // Each start has nothing in memory, so reading fills the page cache just behind the writer.
    for sizes in [[300_000, 5, 70_001], [9, 4000, 1 << 20], [500_000, 4096, 1]] {
        let mut writer = open(dir.path(), NOW).unwrap();
        for size in sizes.into_iter().chain([100; 12]) {
            assert_eq!(keys(&writer), expected);
            expected.push(expected.len().to_string());
            commit(&mut writer, &expected[expected.len() - 1], size);
        }
        let crashed = image(&dir);
        drop(writer);
        dir = crashed;
    }
    assert_eq!(keys(&open(dir.path(), NOW).unwrap()), expected);
}

#[test]
fn neighbours_of_an_old_record_are_read_without_the_disk() {
    let dir = TempDir::new().unwrap();
    let mut writer = open(dir.path(), NOW).unwrap();
    let [first, second] = ["first", "second"].map(|key| writer.append(&record(key, 100)));
    writer.commit().unwrap();
    drop(writer);

    let writer = open(dir.path(), NOW).unwrap();
    assert!(writer.store().reader().record(first).unwrap().is_some());
    assert_eq!(writer.store().memory_reader().record(second).unwrap(), Some(record("second", 100)));
}

#[test]
fn damage_to_an_old_segment_is_named_and_never_read_as_a_message() {
    let dir = TempDir::new().unwrap();
    let mut writer = open(dir.path(), NOW).unwrap();
    let positions: Vec<_> = (0..17).map(|_| commit(&mut writer, "large", LARGE)).collect();
    drop(writer);

    flip_bit(&segment(&dir, 0), 5000);
    let writer = open(dir.path(), NOW).unwrap();
    let read = writer.store().reader().record(positions[0]);
    assert!(matches!(read, Err(Error::DamagedFile(named)) if named == segment(&dir, 0)));
    assert!(writer.store().reader().record(positions[1]).unwrap().is_some());
    drop(writer);

    cut(&segment(&dir, 0), 60 << 20);
    assert_refused_for(&dir, &segment(&dir, 0));
}

#[test]
fn dropping_the_log_deletes_the_segments_that_hold_nothing_else() {
    let dir = TempDir::new().unwrap();
    let mut writer = open(dir.path(), NOW).unwrap();
    let positions: Vec<_> = (0..19).map(|n| commit(&mut writer, &n.to_string(), LARGE)).collect();
    let drop_before = |writer: &mut Writer, number: usize| {
        writer.drop_log_before(positions[number]);
        writer.commit().unwrap();
        writer.store().tend_journal().unwrap();
        assert_eq!(writer.store().reader().record(positions[number - 1]).unwrap(), None);
    };

    drop_before(&mut writer, 15);
    assert!(segment(&dir, 0).exists());
    drop_before(&mut writer, 17);
    assert!(!segment(&dir, 0).exists());
    assert!(writer.store().disk_bytes().unwrap() < 4 * LARGE as u64);

    let crashed = image(&dir);
    assert_eq!(keys(&open(crashed.path(), NOW).unwrap()), ["17", "18"]);
    fs::remove_dir_all(crashed.path().join("db")).unwrap();
    assert_refused_for(&crashed, &segment(&crashed, 0));
}
