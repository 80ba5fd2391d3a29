//! Copies of a store with one file deleted, cut short or altered, and backups taken under load.
//!
//! The broker must serve all of the data or refuse, `verify` must see whatever made it refuse, and
//! `repair` must report whatever the audit then misses.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use crate::audit::audit;
use crate::ledger::Ledger;
use crate::process::{Broker, Ended, Process, halfmoon};
use crate::trial::{Trial, assert_none};
use crate::volume::copy;
use crate::wire::{GROUP, Unanswered};

#[derive(Clone, Copy, Debug)]
enum Harm {
    Delete,
    Truncate,
    Flip,
}

impl Harm {
    fn do_to(self, path: &Path) {
        // Harm to the zeros that end a file would be too easy.
        let content = fs::read(path).unwrap();
        let at = fastrand::usize(..=content.iter().rposition(|&byte| byte != 0).unwrap_or(0));
        eprintln!("{self:?} {} at {at} of {}", path.display(), content.len());
        let file = File::options().write(true).open(path).unwrap();
        match self {
            Self::Delete => fs::remove_file(path),
            Self::Truncate => file.set_len(at as u64),
            Self::Flip => {
                let flipped = content.get(at).unwrap_or(&0) ^ 1 << fastrand::u8(..8);
                file.write_all_at(&[flipped], at as u64)
            }
        }
        .unwrap();
    }
}

/// A killed store whose older part is in RocksDB's files, and whose newer part is in the journal only.
async fn crashed_store(sends: usize) -> (TempDir, Ledger) {
    let (dir, mut trial) = (TempDir::new().unwrap(), Trial::default());
    let broker = Broker::start(dir.path()).await;
    let load = trial.start(&broker);
    load.sends(sends).await;
    // A backup makes RocksDB flush.
    broker.admin().backup().await.unwrap();
    load.sends(sends / 4).await;
    broker.kill();
    trial.stop(load).await;
    // It holds nothing, and is slow to copy.
    _ = fs::remove_file(dir.path().join("ballast"));
    (dir, trial.ledger)
}

/// The store's files by kind, such as `db/MANIFEST-` or `log/.segment`.
fn kinds_of_file(dir: &Path) -> BTreeMap<String, Vec<PathBuf>> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for folder in ["", "db", "log"] {
        for entry in fs::read_dir(dir.join(folder)).unwrap().map(Result::unwrap) {
            let name = Path::new(folder).join(entry.file_name());
            if entry.path().is_file() {
                let kind = name.to_str().unwrap().replace(|it: char| it.is_ascii_digit(), "");
                kinds.entry(kind).or_default().push(name);
            }
        }
    }
    kinds
}

/// Harms `file` in a copy of `store`, and says what came of it.
async fn try_harm(store: &Path, ledger: &Ledger, file: &Path, harm: Harm) -> &'static str {
    let dir = TempDir::new().unwrap();
    copy(store, dir.path());
    harm.do_to(&dir.path().join(file));
    let is_whole = halfmoon(&[&"verify", &dir.path()]).await.status.success();

    let refusal = match Process::spawn(&[], dir.path()).ready().await {
        Err(refusal) => {
            refusal.assert_explained();
            refusal.stderr
        }
        Ok(broker) => {
            let mut ledger = ledger.clone();
            let audited = audit(&broker, &mut ledger).await;
            assert_none("wrong", &ledger.wrongs);
            match audited {
                Ok(losses) => {
                    assert_none("lost in silence", &losses);
                    return "served whole";
                }
                Err(Unanswered::Refused { why, .. }) if !why.contains("stopping") => why,
                Err(_) => {
                    let ended = broker.process.ended().await;
                    ended.assert_explained();
                    ended.stderr
                }
            }
        }
    };
    assert!(!is_whole, "verify saw nothing, but the broker says: {refusal}");
    if refusal.contains("uses disk format") {
        return "taken for another format";
    }
    assert!(refusal.contains("halfmoon repair"), "no remedy in: {refusal}");
    repair_and_audit(dir.path(), ledger.clone()).await
}

async fn repair_and_audit(damaged: &Path, mut ledger: Ledger) -> &'static str {
    let repaired = TempDir::new().unwrap();
    let Ended { status, stdout: report, stderr } =
        halfmoon(&[&"repair", &damaged, &"--json", &"--to", &repaired.path()]).await;
    let findings = report.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let lost: Vec<_> = findings.filter(|finding| finding["kind"] == "lost").collect();
    assert_eq!(status.code(), Some(if lost.is_empty() { 0 } else { 3 }), "{report}{stderr}");

    let broker = Broker::start(repaired.path()).await;
    ledger.offsets.clear();
    let losses = audit(&broker, &mut ledger).await.unwrap();
    assert_none("wrong after the repair", &ledger.wrongs);
    let is_reported = |number: usize, what: &str, finding: &Value| {
        let [start, end] = ["start", "end"].map(|it| finding["positions"][it].as_u64());
        let position = ledger.messages[number].position.map(|position| position.0);
        // Of a batch that has lost its changes, nobody can say what they were.
        start.is_none()
            || (start..=end).contains(&position)
            || what == "its failure report" && finding["what"].as_str().unwrap().contains(GROUP)
    };
    let unreported: Vec<_> = losses
        .iter()
        .filter(|&&(number, what)| !lost.iter().any(|finding| is_reported(number, what, finding)))
        .collect();
    assert_none(&format!("lost and not in {report}"), &unreported);

    let mut trial = Trial::default();
    trial.ledger = ledger;
    let load = trial.start(&broker);
    load.sends(20).await;
    assert_none("refused", &trial.stop(load).await.of_sends);
    assert_none("wrong after the repair", &trial.ledger.wrongs);
    broker.kill();
    halfmoon(&[&"verify", &repaired.path()]).await.ok();
    match losses.is_empty() {
        true => "refused, and repaired without loss",
        false => "refused, and repaired with each loss reported",
    }
}

#[tokio::test]
async fn a_few_harmed_files_leave_no_silent_gap() {
    let (store, ledger) = crashed_store(300).await;
    let kinds = kinds_of_file(store.path());
    for (kind, harm) in
        [("log/.segment", Harm::Flip), ("log/.segment", Harm::Truncate), ("db/.sst", Harm::Delete)]
    {
        try_harm(store.path(), &ledger, &kinds[kind][0], harm).await;
    }
}

#[tokio::test]
#[ignore = "make torture-files"]
async fn harmed_files_of_every_kind_leave_no_silent_gap() {
    let mut outcomes = BTreeMap::<_, usize>::new();
    // The small store gets most of the harm, and the large one has a full segment.
    for (sends, repeats) in [(1000, 8), (12_000, 2)] {
        let (store, ledger) = crashed_store(sends).await;
        for (kind, files) in kinds_of_file(store.path()) {
            let holds_data = kind.ends_with(".segment") || kind.ends_with(".sst");
            let repeats = if holds_data { repeats } else { repeats / 8 };
            let harms = [Harm::Delete, Harm::Truncate, Harm::Flip].repeat(repeats);
            for (harm, file) in harms.into_iter().zip(files.iter().cycle()) {
                *outcomes.entry(try_harm(store.path(), &ledger, file, harm).await).or_default() +=
                    1;
            }
        }
    }
    println!("\n{} harmed files: {outcomes:?}", outcomes.values().sum::<usize>());
}

#[tokio::test]
async fn a_backup_under_load_has_all_that_was_acknowledged_before_it() {
    let (live, work) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let (archive, restored) = (work.path().join("backup.tar"), work.path().join("restored"));
    let (broker, mut trial) = (Broker::start(live.path()).await, Trial::default());
    let load = trial.start(&broker);
    load.sends(300).await;
    let before = load.ledger();
    halfmoon(&[&"backup", &"--api", &broker.api.to_string(), &"--output", &archive]).await.ok();
    load.sends(100).await;
    trial.stop(load).await;
    broker.kill();

    halfmoon(&[&"verify", &archive]).await.ok();
    halfmoon(&[&"restore", &archive, &"--to", &restored]).await.ok();
    trial.ledger.forget_promises_since(&before);
    let as_of_backup = trial.ledger.clone();
    // The ledger still knows the old positions and offsets, and none may get a new meaning.
    let broker = Broker::start(&restored).await;
    trial.audit(&broker).await;
    let load = trial.start(&broker);
    load.sends(300).await;
    broker.kill();
    trial.stop(load).await;
    trial.audit(&Broker::start(&restored).await).await;

    let file = File::options().write(true).open(&archive).unwrap();
    file.set_len(file.metadata().unwrap().len() - 5000).unwrap();
    let elsewhere = work.path().join("elsewhere");
    halfmoon(&[&"restore", &archive, &"--to", &elsewhere]).await.assert_explained();
    assert_eq!(fs::read_dir(&elsewhere).unwrap().count(), 0);
    repair_and_audit(&archive, as_of_backup).await;
}
