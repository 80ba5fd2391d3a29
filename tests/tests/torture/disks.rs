//! What disks do to a running broker. All of these need root, to mount a [`Volume`].

use std::time::Duration;

use halfmoon_tests::eventually;

use crate::audit::audit;
use crate::process::{Broker, Process};
use crate::trial::{Trial, assert_none, stores};
use crate::volume::Volume;
use crate::wire::Unanswered;

/// Cuts the power under load. The broker outlives its disk for a moment, as it may in a real cut.
async fn cut_power(trial: &mut Trial, broker: Broker, volume: &Volume) {
    let load = trial.load(&broker).await;
    // The tool takes a while to start, and the load must go on meanwhile.
    tokio::task::block_in_place(|| volume.cut_power());
    broker.kill();
    trial.stop(load).await;
    volume.power_on();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "make torture-power"]
async fn power_cuts_lose_nothing() {
    const CUTS: usize = 50;
    let mut trial = Trial::default();
    for rounds in stores(CUTS) {
        let volume = Volume::new();
        trial.on_a_new_store();
        let mut broker = Broker::start(&volume.data_dir()).await;
        for _ in rounds {
            cut_power(&mut trial, broker, &volume).await;
            broker = Broker::start(&volume.data_dir()).await;
            trial.audit(&broker).await;
        }
    }
    trial.report(&format!("{CUTS} power cuts"));
}

/// The control: the same cut must hurt a broker whose syncs do nothing.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "make torture-power"]
async fn power_cuts_lose_data_without_syncs() {
    let (volume, mut trial) = (Volume::new(), Trial::default());
    // The store itself is made with syncs, so that there is one to lose data from.
    Broker::start(&volume.data_dir()).await.kill();
    // A preloaded library, such as eatmydata, would not reach a static binary.
    let skip = "--inject=fsync,fdatasync:retval=0";
    let strace = ["strace", "-Df", "--seccomp-bpf", "-o/dev/null", "-efsync,fdatasync", skip];
    let broker = Broker::start_under(&strace, &volume.data_dir()).await;
    cut_power(&mut trial, broker, &volume).await;
    let [sends, ..] = trial.ledger.promises();
    match Process::spawn(&[], &volume.data_dir()).ready().await {
        Ok(broker) => {
            let losses = audit(&broker, &mut trial.ledger).await.unwrap();
            let lost = losses.iter().filter(|&&(_, what)| what == "its send").count();
            assert!(lost > 0, "nothing was lost, so these power cuts prove nothing");
            println!("\n1 power cut without syncs, as a control: {lost} lost of {sends} sends");
        }
        Err(refusal) => {
            assert!(refusal.stderr.contains("damaged"), "{}", refusal.stderr);
            println!("\n1 power cut without syncs, as a control: the store is damaged");
        }
    }
}

/// One sync fails and is not carried out, and later ones would succeed. What it should have written
/// is still in the kernel's cache, so the restarted broker may show it, and must then keep it through
/// a power cut.
#[tokio::test]
#[ignore = "make torture-syncs"]
async fn failing_syncs_stop_the_broker_and_lose_nothing() {
    const FAILURES: usize = 20;
    let (volume, mut trial, mut at_start) = (Volume::new(), Trial::default(), 0);
    for round in 0..FAILURES {
        let nth = if round % 2 == 0 { round / 2 + 1 } else { fastrand::usize(20..200) };
        let inject = format!("--inject=fsync,fdatasync:error=EIO:when={nth}");
        let strace =
            ["strace", "-Df", "--seccomp-bpf", "-o/dev/null", "-efsync,fdatasync", &inject];
        match Process::spawn(&strace, &volume.data_dir()).ready().await {
            Ok(broker) => {
                let load = trial.start(&broker);
                broker.process.ended().await.assert_explained();
                trial.stop(load).await;
            }
            Err(refusal) => {
                refusal.assert_explained();
                at_start += 1;
            }
        }
        if round % 4 < 2 {
            trial.audit(&Broker::start(&volume.data_dir()).await).await;
        }
        volume.cut_power();
        volume.power_on();
        trial.audit(&Broker::start(&volume.data_dir()).await).await;
    }
    trial.report(&format!("{FAILURES} failing syncs ({at_start} during a start), then power cuts"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "make torture-stalls"]
async fn stalls_give_slower_replies_and_no_errors() {
    const STALLS: usize = 5;
    const STALL: Duration = Duration::from_secs(1);
    let (volume, mut trial, mut slowest) = (Volume::new(), Trial::default(), Duration::ZERO);
    let broker = Broker::start(&volume.data_dir()).await;
    for _ in 0..STALLS {
        let load = trial.load(&broker).await;
        let frozen = volume.freeze();
        tokio::time::sleep(STALL).await;
        drop(frozen);
        load.sends(100).await;
        let troubles = trial.stop(load).await;
        assert_none("failed requests", &[troubles.of_sends, troubles.of_the_rest].concat());
        assert!(troubles.slowest_send > STALL / 2, "the stall did not reach the broker");
        slowest = slowest.max(troubles.slowest_send);
        trial.audit(&broker).await;
    }
    trial.report(&format!("{STALLS} stalls of {STALL:?}, no error, slowest send {slowest:.2?}"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "make torture-full"]
async fn a_nearly_full_volume_refuses_sends_only_and_takes_them_again_once_freed() {
    const FILLS: usize = 5;
    let (volume, mut trial, mut refused) = (Volume::new(), Trial::default(), 0);
    let broker = Broker::start(&volume.data_dir()).await;
    for _ in 0..FILLS {
        let load = trial.load(&broker).await;
        volume.fill(48 << 20);
        eventually("sends to be refused", async || load.refused_sends() > 100).await;
        volume.free();
        load.sends(100).await;
        let troubles = trial.stop(load).await;
        assert_none("failed requests that are no sends", &troubles.of_the_rest);
        let is_unclear = |it: &&Unanswered| !format!("{it:?}").contains("disk");
        assert_none("unclear", &troubles.of_sends.iter().filter(is_unclear).collect::<Vec<_>>());
        refused += troubles.of_sends.len();
        trial.audit(&broker).await;
    }
    trial.report(&format!("{FILLS} nearly full volumes, {refused} sends refused and nothing else"));
}

/// Another program takes the reserve too. The ballast must let the broker start on that volume.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "make torture-full"]
async fn a_volume_that_is_full_to_the_last_byte_loses_nothing() {
    const FILLS: usize = 5;
    let (volume, mut trial, mut stops) = (Volume::new(), Trial::default(), 0);
    for _ in 0..FILLS {
        let mut broker = Broker::start(&volume.data_dir()).await;
        let ballast = volume.data_dir().join("ballast");
        eventually("the ballast", async || ballast.metadata().is_ok_and(|it| it.len() > 0)).await;
        let load = trial.load(&broker).await;
        volume.fill(0);
        let has_noticed = async || broker.process.has_ended() || load.refused_sends() > 200;
        eventually("the broker to notice", has_noticed).await;
        if broker.process.has_ended() {
            broker.process.ended().await.assert_explained();
            stops += 1;
        } else {
            broker.kill();
        }
        trial.stop(load).await;
        trial.audit(&Broker::start(&volume.data_dir()).await).await;
        volume.free();
    }
    trial.report(&format!(
        "{FILLS} full volumes, {stops} stops, each restarted before any was freed"
    ));
}
