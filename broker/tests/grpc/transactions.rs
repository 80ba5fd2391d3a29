//! Verdicts and checks.

use std::time::Duration;

use halfmoon_protocol::grpc::Resolution::{Commit, Rollback, Unknown};
use halfmoon_protocol::grpc::*;

use crate::harness::{Broker, TOPIC, eventually, half, next, verdict};

fn checked_at_once(body: &str) -> Message {
    let mut half = half(body);
    half.system.first_check_after = Some(wire_duration(Duration::ZERO));
    half
}

#[tokio::test]
async fn the_id_settles_a_transaction_from_any_connection_after_a_restart() {
    let broker = Broker::start().await;
    let sender = broker.client("sender").await;
    let [paid, declined] = [sender.send(half("paid")).await, sender.send(half("declined")).await];
    let broker = broker.restart().await;
    let other = broker.client("other").await;

    assert_eq!(other.end(&paid.transaction_id, Unknown).await, Code::Ok);
    assert_eq!(broker.published().await, 0);
    for _ in 0..2 {
        assert_eq!(other.end(&paid.transaction_id, Commit).await, Code::Ok);
        assert_eq!(other.end(&declined.transaction_id, Rollback).await, Code::Ok);
    }
    assert_eq!(other.end(&declined.transaction_id, Commit).await, Code::PreconditionFailed);
    assert_eq!(broker.published().await, 1);
}

#[tokio::test]
async fn a_stray_id_settles_nothing() {
    let broker = Broker::start().await;
    let client = broker.client("sender").await;
    let id = client.send(half("one")).await.transaction_id;
    client.send(half("two")).await;

    let position: u64 = id.strip_suffix("-one").unwrap().parse().unwrap();
    let strays = [
        verdict("", Commit),
        verdict("one", Commit),
        verdict(&format!("{}-one", position + 1), Commit),
        verdict(&format!("{}-one", u64::MAX), Commit),
        EndTransactionRequest { topic: "refunds".into(), ..verdict(&id, Commit) },
        EndTransactionRequest { message_id: "two".into(), ..verdict(&id, Commit) },
    ];
    for stray in strays {
        let code = client.code(path::END_TRANSACTION, stray.clone()).await;
        assert_eq!(code, Code::InvalidTransactionId, "{stray:?}");
    }
    assert_eq!(broker.published().await, 0);
}

#[tokio::test]
async fn a_half_that_the_sdk_sends_again_is_one_transaction() {
    let broker = Broker::start().await;
    let client = broker.client("sender").await;
    assert_eq!(client.send(half("paid")).await, client.send(half("paid")).await);
}

#[tokio::test]
async fn the_sender_is_asked_first_and_overrides_the_answer_to_a_check() {
    let broker = Broker::start().await;
    let [bystander, sender] = [broker.client("bystander").await, broker.client("sender").await];
    let _unasked = bystander.produce(&[TOPIC]).await;
    // SDKs announce a topic that is first used after their start only minutes later.
    let mut commands = sender.produce(&[]).await;
    let sent = sender.send(checked_at_once("slow")).await;

    let check = next(&mut commands).await.check.unwrap();
    assert_eq!((&*check.message.topic.name, &*check.message.body), (TOPIC, &b"slow"[..]));
    assert_eq!(sender.end(&check.transaction_id, Rollback).await, Code::Ok);
    assert_eq!(sender.end(&sent.transaction_id, Commit).await, Code::Ok);
    assert_eq!(broker.published().await, 1);
}

#[tokio::test]
async fn no_check_is_spent_on_a_producer_without_a_stream() {
    let broker = Broker::start_with(|settings| settings.policy.max_checks = 1).await;
    let sender = broker.client("sender").await;
    let online = async || broker.admin().counts().await.unwrap().transactions[0].online;
    let _commands = sender.produce(&[TOPIC]).await;
    sender.send(half("keeps the group listed")).await;
    eventually(async || broker.admin().counts().await.unwrap().transactions.len() == 1).await;
    assert_eq!(online().await, 1);
    sender.hang_up.cancel();
    eventually(async || online().await == 0).await;

    sender.send(checked_at_once("orphan")).await;
    tokio::time::sleep(Duration::from_millis(1500)).await;
    let heir = broker.client("heir").await;
    let check = next(&mut heir.produce(&[TOPIC]).await).await.check.unwrap();
    assert_eq!(heir.end(&check.transaction_id, Commit).await, Code::Ok);
    assert_eq!(broker.published().await, 1);
}
