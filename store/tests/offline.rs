//! Backups, and verifying, restoring and repairing, above all once the journal has lost its start.

mod common;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use common::{NOW, queue, record};
use halfmoon_protocol::filter::TagHash;
use halfmoon_protocol::{Position, QueueOffset, Timestamp};
use halfmoon_store::tables::{Offsets, TopicConfig};
use halfmoon_store::{
    Content, Event, Finding, FindingKind, Happening, OfflineError, OpenError, QueueEntry, Record,
    Store, Writer, open, repair, restore, verify,
};
use tempfile::TempDir;

/// One of these fills a segment.
const HUGE: usize = 64 << 20;

fn later(seconds: u64) -> Timestamp {
    NOW + Duration::from_secs(seconds)
}

fn shop(dir: &Path) -> Writer {
    let mut writer = open(dir, NOW).unwrap();
    writer.put_topic("orders".into(), TopicConfig::with_queues(2));
    writer.commit().unwrap();
    writer
}

fn publish(writer: &mut Writer, key: &str, body_bytes: usize) -> Position {
    let position = writer.append(&record(key, body_bytes));
    let entry = QueueEntry { position, tag: TagHash::of(None), published_at: NOW };
    let (queue, offset) = (queue(0).id, writer.enqueue(queue(0), entry));
    writer.note(position, &Event { at: NOW, what: Happening::Published { queue, offset } });
    writer.commit().unwrap();
    position
}

/// The keys in the queue, each checked against its history and the index.
fn keys(store: &Store) -> Vec<String> {
    let (offsets, mut reader) = (store.offsets(queue(0)), store.reader());
    let entries = reader.entries(queue(0), offsets.clone()).unwrap();
    let key = |(offset, QueueEntry { position, .. })| {
        let published = Happening::Published { queue: queue(0).id, offset: QueueOffset(offset) };
        assert_eq!(store.history(position).unwrap()[0].what, published);
        let content = reader.record(position).unwrap().unwrap().content;
        let key: String = reader.original(content).unwrap().message.keys().collect();
        assert!(
            store.look_up(&key, Timestamp::ALWAYS).unwrap().any(|found| found.unwrap() == position)
        );
        key
    };
    (offsets.start.0..).zip(entries).map(key).collect()
}

/// Repairs `damaged`, and opens the result.
fn repaired(damaged: &Path) -> (Writer, Vec<Finding>, TempDir) {
    let (to, mut findings, mut foreseen) = (TempDir::new().unwrap(), Vec::new(), Vec::new());
    verify(damaged, &mut |finding| foreseen.push(finding)).unwrap();
    repair(damaged, to.path(), later(1), &mut |finding| findings.push(finding)).unwrap();
    assert_eq!(findings, foreseen);
    verify(to.path(), &mut |finding| panic!("{finding:?}")).unwrap();
    (open(to.path(), later(2)).unwrap(), findings, to)
}

fn files(dir: &Path, is_wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| is_wanted(path.to_str().unwrap())).collect();
    paths.sort();
    paths
}

/// Flips a bit in the first place where the file has `text`.
fn spoil(path: &Path, text: &str) -> bool {
    let mut bytes = fs::read(path).unwrap();
    let at = bytes.windows(text.len()).position(|window| window == text.as_bytes());
    at.inspect(|&at| bytes[at] ^= 1).inspect(|_| fs::write(path, &bytes).unwrap()).is_some()
}

fn drop_the_first_message(writer: &mut Writer, next: Position) {
    writer.drop_log_before(next);
    writer.commit().unwrap();
    writer.store().tend_journal().unwrap();
}

#[test]
fn a_backup_keeps_its_moment_while_the_store_moves_on_and_deletes_files() {
    let (live, work) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let mut writer = shop(live.path());
    publish(&mut writer, "old", HUGE);
    let next = publish(&mut writer, "recent", 10);
    fs::create_dir(live.path().join("tls")).unwrap();
    fs::write(live.path().join("tls/key.pem"), "secret").unwrap();

    let mut backup = writer.store().backup(true).unwrap();
    let newest = publish(&mut writer, "too late", 10);
    drop_the_first_message(&mut writer, next);
    assert!(!live.path().join("log/0000000000.segment").exists());
    let (archive, to) = (work.path().join("backup.tar"), work.path().join("restored"));
    let length = io::copy(&mut backup, &mut File::create(&archive).unwrap()).unwrap();
    assert_eq!(length, backup.length());
    drop(backup);
    assert_eq!(files(&live.path().join("outgoing"), |_| true), [""; 0].map(PathBuf::from));

    restore(&archive, &to, later(1), &mut |finding| panic!("{finding:?}")).unwrap();
    assert_eq!(fs::read(to.join("tls/key.pem")).unwrap(), b"secret");
    let mut restored = open(&to, later(2)).unwrap();
    assert!(publish(&mut restored, "new", 10) > newest);
    assert_eq!(keys(restored.store()), ["old", "recent", "new"]);
    for id in [0, 1] {
        assert!(restored.offsets(queue(id)).start > writer.offsets(queue(0)).end);
    }
}

#[test]
fn a_store_is_whole_between_the_release_of_a_message_and_that_of_its_retry() {
    let dir = TempDir::new().unwrap();
    let mut writer = shop(dir.path());
    let first = writer.append(&record("failed", 10));
    let retry = writer.append(&Record { content: Content::Redelivery(first), ..record("x", 0) });
    writer.commit().unwrap();
    let next = publish(&mut writer, "recent", 10);
    for position in [first, retry] {
        writer.keep(position, None).unwrap();
    }
    drop_the_first_message(&mut writer, next);
    writer.release(first).unwrap();
    writer.commit().unwrap();
    drop(writer);

    let (writer, findings, _dir) = repaired(dir.path());
    assert!(findings.is_empty(), "{findings:?}");
    assert_eq!(keys(writer.store()), ["recent"]);
}

#[test]
fn a_repair_closes_the_queue_over_a_lost_message_and_moves_groups_with_it() {
    let dir = TempDir::new().unwrap();
    let mut writer = shop(dir.path());
    let positions = ["first", "second", "third", "fourth"].map(|key| publish(&mut writer, key, 10));
    let groups = ["at the loss", "past the loss", "past the end"];
    let groups = groups.map(|name| writer.create_group(name.into()).id);
    for (group, offset) in groups.into_iter().zip([1, 3, 9]) {
        writer.put::<Offsets>(&(group, queue(0)), &QueueOffset(offset));
    }
    writer.commit().unwrap();
    drop(writer);
    assert!(spoil(&dir.path().join("log/0000000000.segment"), "second"));

    let (writer, findings, _dir) = repaired(dir.path());
    assert_eq!(keys(writer.store()), ["first", "third", "fourth"]);
    let start = writer.offsets(queue(0)).start.0;
    let place = |group| writer.get::<Offsets>(&(group, queue(0))).unwrap().unwrap().0 - start;
    assert_eq!(groups.map(place), [1, 2, 3]);
    let lost = findings.iter().filter(|finding| finding.kind == FindingKind::Lost);
    let lost: Vec<_> = lost.map(|it| (it.positions.clone().unwrap(), it.what.as_str())).collect();
    let second = positions[1]..=positions[1];
    let in_queue = "the message at offset 1 of orders, queue 0";
    assert_eq!(lost, [(second.clone(), "a stretch of the log"), (second, in_queue)]);
}

#[test]
fn what_rocksdb_has_lost_is_salvaged_though_the_journal_has_lost_its_start() {
    let whole = TempDir::new().unwrap();
    let mut writer = shop(whole.path());
    writer.append(&record("old", HUGE));
    writer.commit().unwrap();
    let next = publish(&mut writer, "recent", 10);
    drop_the_first_message(&mut writer, next);
    drop(writer);

    let cut_manifest = |db: &Path| {
        let manifest = files(db, |name| name.contains("MANIFEST")).pop().unwrap();
        let length = fs::metadata(&manifest).unwrap().len();
        File::options().write(true).open(manifest).unwrap().set_len(length / 3).unwrap();
    };
    let lose_current = |db: &Path| fs::remove_file(db.join("CURRENT")).unwrap();
    let spoil_topic = |db: &Path| {
        let tables = files(db, |name| name.ends_with(".sst"));
        assert!(tables.iter().any(|table| spoil(table, "orders")));
    };
    for harm in [cut_manifest, lose_current, spoil_topic] {
        let dir = TempDir::new().unwrap();
        let mut copy = std::process::Command::new("cp");
        assert!(
            copy.arg("-R").args([&whole.path().join("."), dir.path()]).status().unwrap().success()
        );
        let db = dir.path().join("db");
        harm(&db);
        let tables = files(&db, |name| name.ends_with(".sst"));
        let refusal = open(dir.path(), NOW).map(drop).unwrap_err().to_string();
        assert!(refusal.contains("halfmoon repair"), "{refusal}");
        assert_eq!(files(&db, |name| name.ends_with(".sst")), tables, "the refusal deleted files");

        let (writer, findings, _dir) = repaired(dir.path());
        assert_eq!(findings[0].kind, FindingKind::Damaged);
        assert_eq!(keys(writer.store()), ["recent"]);
        assert_eq!(writer.store().topic("orders").unwrap().id, queue(0).topic);
    }
}

#[test]
fn a_restore_refuses_what_would_be_unsafe() {
    let (dir, to) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let (from, to) = (dir.path(), to.path());
    let refusal = |from, to, now| restore(from, to, now, &mut drop).unwrap_err();
    let mut writer = shop(from);
    publish(&mut writer, "first", 10);
    assert!(matches!(refusal(from, to, later(1)), OfflineError::InUse(_)));
    drop(writer);

    assert!(matches!(refusal(from, from, later(1)), OfflineError::Occupied(_)));
    assert!(matches!(refusal(from, to, NOW), OfflineError::ClockBehind(_)));
    assert!(matches!(refusal(to, to, later(1)), OfflineError::NotOurs(_)));
    assert!(spoil(&from.join("log/0000000000.segment"), "first"));
    assert!(matches!(refusal(from, to, later(1)), OfflineError::NotWhole(_)));
    assert!(files(to, |_| true).is_empty());

    fs::write(from.join("format"), "halfmoon disk format 999\n").unwrap();
    let too_new = refusal(from, to, later(1));
    assert!(matches!(too_new, OfflineError::Format(OpenError::FormatTooNew { found: 999, .. })));
}
