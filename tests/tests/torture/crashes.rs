//! `kill -9`, under load and while the broker recovers from the last one.

use std::time::Instant;

use tempfile::TempDir;

use crate::audit::audit;
use crate::process::{Broker, Process};
use crate::trial::{Trial, stores};

async fn kills(count: usize) {
    let (mut trial, mut while_starting) = (Trial::default(), 0);
    for rounds in stores(count) {
        let dir = TempDir::new().unwrap();
        trial.on_a_new_store();
        let began = Instant::now();
        let mut broker = Broker::start(dir.path()).await;
        let mut start_takes = began.elapsed();
        for round in rounds {
            let load = trial.load(&broker).await;
            broker.kill();
            trial.stop(load).await;
            if round % 4 == 1 {
                let _starting = Process::spawn(&[], dir.path());
                tokio::time::sleep(start_takes.mul_f32(fastrand::f32())).await;
                while_starting += 1;
            }
            let began = Instant::now();
            broker = Broker::start(dir.path()).await;
            start_takes = began.elapsed();
            trial.audit(&broker).await;
        }
    }
    trial.report(&format!("{count} kills under load and {while_starting} during a start"));
}

#[tokio::test]
async fn a_few_kills_lose_nothing() {
    kills(4).await;
}

#[tokio::test]
#[ignore = "make torture-kills"]
async fn two_hundred_kills_lose_nothing() {
    kills(200).await;
}

/// The control: a store that is put back to an earlier state breaks every kind of promise.
#[tokio::test]
async fn the_audit_notices_a_store_that_went_back_in_time() {
    let (dir, earlier) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let mut trial = Trial::default();
    let mut broker = Broker::start(dir.path()).await;
    let load = trial.start(&broker);
    load.sends(500).await;
    broker.kill();
    trial.stop(load).await;
    crate::volume::copy(dir.path(), earlier.path());

    broker = Broker::start(dir.path()).await;
    trial.audit(&broker).await;
    let reports = trial.ledger.promises()[2];
    while trial.ledger.promises()[2] == reports {
        let load = trial.load(&broker).await;
        trial.stop(load).await;
    }

    broker = Broker::start(earlier.path()).await;
    let losses = audit(&broker, &mut trial.ledger).await.unwrap();
    for kind in ["its send", "its verdict", "its failure report", "its group's offset"] {
        assert!(losses.iter().any(|&(_, what)| what == kind), "no message has lost {kind}");
    }
    let load = trial.start(&broker);
    load.sends(300).await;
    trial.stop(load).await;
    audit(&broker, &mut trial.ledger).await.unwrap();
    for wrong in ["was used", "now names", "now holds"] {
        assert!(trial.ledger.wrongs.iter().any(|it| it.contains(wrong)), "nothing {wrong}");
    }
}
