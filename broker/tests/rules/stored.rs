//! One scene with something of everything, read back from the stored sample of the disk format, and
//! from a restore.
//!
//! If the sample no longer reads, a stored type has changed. Once that format has been released, the
//! change needs a new `format::VERSION` and a migration, and the old sample stays to test it.
//! `make format-sample` makes the new one.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use halfmoon::rules::{Backoff, Claim, Delay, Prepare, Settled};
use halfmoon_protocol::{QueueOffset, Timestamp, Verdict};
use halfmoon_store::format::VERSION;
use halfmoon_store::tables::{
    self, Conflicts, DeadLetterCounts, Offsets, OpenTransactions, ParkedTransactions, PendingCount,
    PendingCounts, TransactionCount, TransactionCounts,
};
use halfmoon_store::{OpenError, open, restore, verify};
use tempfile::TempDir;

use crate::lessee::summary;
use crate::sweeping::RETENTION;
use crate::world::*;

const READERS: &str = "billing";
/// When the scene ends.
const END: Timestamp = Timestamp(1_800_300_000_000);

fn scene() -> World {
    let mut world = World::new();
    world.send("expired");
    world.catch_up(READERS, TOPIC);
    let parked = world.send_half("parked");
    while world.store().get::<ParkedTransactions>(&parked.position).unwrap().is_none() {
        world.advance(30 * SECOND);
        world.take_checks();
    }
    world.run_for(RETENTION, &[READERS]);
    world.advance(END.since(world.now));

    let [dead, retried] = ["dead", "retried"].map(|body| world.send(body));
    world.report(READERS, dead, Backoff::Never);
    world.report(READERS, retried, Backoff::Ladder);
    world.commit_offset(READERS, world.queue(TOPIC, 0), 3);
    let committed = world.send_half("committed");
    world.sender_says(committed, Verdict::Commit);
    let contradicted = world.send_half("contradicted");
    world.sender_says(contradicted, Verdict::Rollback);
    world.answer_check(contradicted, Verdict::Commit);
    world.send_delayed("scheduled", Some(Delay::For(DAY))).unwrap();
    world.prepare(Prepare { immunity: Some(MILLISECOND), ..prepare("open") });
    world.send_half("young");
    world.commit_offset(GROUP, world.queue(TOPIC, 0), 1);
    let leased = world.lease(2);
    world.acknowledge(&leased[1]);
    world
}

fn assert_is_the_scene(mut world: World) {
    assert_eq!(world.visible(), ["dead", "retried", "committed"]);
    assert_eq!(world.read(TOPIC)[2].message, message("committed"));
    let queue = world.queue(TOPIC, 0);
    let (start, readers) =
        (world.store().offsets(queue).start, world.store().group(READERS).unwrap());
    assert_eq!(
        world.store().get::<Offsets>(&(readers.id, queue)).unwrap(),
        Some(QueueOffset(start.0 + 2))
    );
    assert_eq!(world.store().look_up("order-17", Timestamp::ALWAYS).unwrap().count(), 8);

    let body_at = |world: &World, position| {
        let mut reader = world.store().reader();
        let content = reader.record(position).unwrap().unwrap().content;
        reader.original(content).unwrap().message.body
    };
    let [(dead, _)] = world.dead_letters(READERS)[..] else { panic!("there is one dead letter") };
    assert_eq!(body_at(&world, dead), "dead");
    assert_eq!(world.rows::<DeadLetterCounts>(tables::all())[0].1.open, 1);
    assert_eq!(body_at(&world, world.rows::<Conflicts>(tables::all())[0].0), "contradicted");
    assert_eq!(body_at(&world, world.rows::<ParkedTransactions>(tables::all())[0].0), "parked");

    assert_eq!(body_at(&world, world.kept()[0]), "parked");
    assert_eq!(start.0 - world.store().first_offset().0, 1);
    assert_eq!(world.store().get::<PendingCounts>(&queue).unwrap().unwrap().scheduled, 1);

    assert_eq!(summary(&world.lease(32)), "committed1");
    world.advance(DAY);
    world.advance(DAY);
    assert_eq!(summary(&world.lease(32)), "dead2 committed2 scheduled1");
    assert_eq!(world.retries(READERS)[0].message.body, "retried");
    let count = world.store().get::<TransactionCounts>(&PRODUCERS.into()).unwrap();
    assert_eq!(count, Some(TransactionCount { open: 2, checked: 0, parked: 1, conflicts: 1 }));
    let pending = world.store().get::<PendingCounts>(&queue).unwrap();
    assert_eq!(pending, Some(PendingCount { scheduled: 0, unsettled: 4 }));
    assert_eq!(world.take_checks().len(), 2);
    for (position, open) in world.rows::<OpenTransactions>(tables::all()) {
        let id = format!("id of {}", str::from_utf8(&body_at(&world, position)).unwrap());
        let half = Half { position, claim: Claim::new(&open.group, &id) };
        assert_eq!(world.sender_says(half, Verdict::Commit), Settled::As(Verdict::Commit));
    }
    assert_eq!(world.visible()[3..], ["scheduled", "parked", "open", "young"]);
}

fn back_up(world: &World, to: &Path) {
    io::copy(&mut world.store().backup(false).unwrap(), &mut File::create(to).unwrap()).unwrap();
}

#[test]
fn a_restored_store_goes_on_where_its_backup_stood() {
    let (work, dir) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let archive = work.path().join("backup.tar");
    back_up(&scene(), &archive);
    restore(&archive, dir.path(), END, &mut |finding| panic!("{finding:?}")).unwrap();

    let mut world = World::on(dir, END);
    let queue = world.queue(TOPIC, 0);
    assert!(world.store().offsets(queue).start.0 > 1 << 50);
    // What a consumer remembers from before must not move its group.
    world.commit_offset(READERS, queue, 4);
    assert_is_the_scene(world);
}

fn sample() -> PathBuf {
    format!("{}/../store/samples/format-{VERSION}.tar", env!("CARGO_MANIFEST_DIR")).into()
}

fn unpacked_sample() -> TempDir {
    let (dir, mut tar) = (TempDir::new().unwrap(), Command::new("tar"));
    assert!(tar.arg("-xf").arg(sample()).current_dir(&dir).status().unwrap().success());
    dir
}

#[test]
#[ignore = "make format-sample"]
fn write_the_sample() {
    back_up(&scene(), &sample());
}

#[test]
fn the_sample_reads_whole() {
    verify(&sample(), &mut |finding| panic!("{finding:?}")).unwrap();
    assert_is_the_scene(World::on(unpacked_sample(), END));
}

#[test]
fn the_sample_reads_whole_from_its_journal_alone() {
    let dir = unpacked_sample();
    fs::remove_dir_all(dir.path().join("db")).unwrap();
    assert_is_the_scene(World::on(dir, END));
}

#[test]
fn a_sample_of_a_newer_format_is_refused() {
    let dir = unpacked_sample();
    fs::write(dir.path().join("format"), format!("halfmoon disk format {}\n", VERSION + 1))
        .unwrap();
    let refusal = open(dir.path(), END).map(drop).unwrap_err();
    assert!(matches!(refusal, OpenError::FormatTooNew { found, .. } if found == VERSION + 1));
    assert!(refusal.to_string().ends_with("upgrade Halfmoon"));
}
