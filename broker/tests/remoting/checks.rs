//! Who is asked for a verdict, how fast, and on which connection a verdict counts.

use std::time::{Duration, SystemTime};

use halfmoon_protocol::Timestamp;
use halfmoon_protocol::Verdict::{Commit, Rollback};
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::headers::{self, Pull};
use halfmoon_protocol::remoting::{Encoding, Frame, Kind, PullFlags};
use tokio::time::sleep;

use crate::wire::*;

const SOON: Duration = Duration::from_millis(100);
const NEVER: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn the_sender_is_asked_even_before_its_first_heartbeat_and_in_its_own_encoding() {
    let broker = Broker::checking_every(NEVER).await;
    let (mut bystander, mut sender) = (broker.producer("a").await, broker.connect().await);
    sender.store(Frame { encoding: Encoding::Binary, ..half("order") }).await;
    let check = sender.asked().await;
    assert_eq!((check.encoding, bodies(&check)), (Encoding::Binary, vec!["order".into()]));
    assert_eq!(bystander.asked_so_far().await, []);
}

#[tokio::test]
async fn a_half_that_its_resend_has_overtaken_is_not_checked_but_one_that_reuses_an_id_is() {
    let broker = Broker::checking_every(NEVER).await;
    let mut sender = broker.producer("sender").await;
    let born = |seconds_ago| {
        let born_at = Timestamp::from(SystemTime::now() - Duration::from_secs(seconds_ago));
        let header = headers::Send { born_at, ..half("order").header().unwrap() };
        Frame::request(request::SEND_V2, &header).with_body("order")
    };
    let (first_attempt, second_attempt, reuse) = (born(9), born(6), born(3));
    let committed = sender.store(second_attempt).await;
    assert_eq!(sender.check().await, (committed, 1));
    sender.expect_success(verdict(committed, "order", Some(Commit), false)).await;

    sender.store(first_attempt).await;
    let next = sender.store(half("next")).await;
    assert_eq!(sender.check().await, (next, 1));
    let reused = sender.store(reuse).await;
    assert_eq!(sender.check().await, (reused, 1));
    assert_eq!(bodies(&sender.pull(&pull_of(TOPIC, 0)).await), ["order"]);
}

#[tokio::test]
async fn after_a_silent_sender_comes_a_member_that_sends_to_the_topic_and_then_any_member() {
    let broker = Broker::checking_every(SOON).await;
    let mut elsewhere = broker.producer("elsewhere").await;
    elsewhere.store(half_to("refunds", "later", "3600")).await;
    let mut colleague = broker.producer("colleague").await;
    colleague.store(half_to(TOPIC, "later", "3600")).await;
    let mut sender = broker.producer("sender").await;
    let position = sender.store(half("order")).await;
    assert_eq!(sender.check().await, (position, 1));
    assert_eq!(colleague.check().await, (position, 2));
    assert_eq!(elsewhere.check().await, (position, 3));
}

#[tokio::test]
async fn a_sender_that_answers_unknown_is_asked_again() {
    let broker = Broker::checking_every(Duration::from_secs(3)).await;
    let (mut bystander, mut sender) = (broker.producer("a").await, broker.producer("b").await);
    let position = sender.store(half("order")).await;
    assert_eq!(sender.check().await, (position, 1));
    sender.expect_success(verdict(position, "order", None, true)).await;
    assert_eq!(sender.check().await, (position, 2));
    assert_eq!(bystander.asked_so_far().await, []);
}

#[tokio::test]
async fn no_checks_are_spent_while_no_producer_is_connected() {
    let broker = Broker::checking_every(Duration::from_millis(1)).await;
    let position = broker.connect().await.store(half_to(TOPIC, "order", "2")).await;
    sleep(Duration::from_secs(3)).await;
    let mut successor = broker.producer("successor").await;
    for number in 1..=15 {
        assert_eq!(successor.check().await, (position, number));
    }
    sleep(3 * SOON).await;
    assert_eq!(successor.asked_so_far().await, []);
}

#[tokio::test]
async fn a_producer_is_given_1000_checks_at_a_time() {
    let broker = Broker::checking_every(NEVER).await;
    let mut sender = broker.producer("sender").await;
    for number in 0..1200 {
        sender.write(Frame { kind: Kind::OneWay, ..half(&number.to_string()) }).await;
    }
    let mut checks = Vec::new();
    for _ in 0..1000 {
        checks.push(sender.check().await.0);
    }
    sleep(3 * SOON).await;
    assert_eq!(sender.asked_so_far().await, []);

    // Clients may answer on a connection that has sent no heartbeat.
    let mut other = broker.connect().await;
    for (number, position) in checks.into_iter().enumerate().take(200) {
        other.write(verdict(position, &number.to_string(), Some(Rollback), true)).await;
    }
    for _ in 0..200 {
        sender.check().await;
    }
}

#[tokio::test]
async fn verdicts_count_even_if_their_connection_is_gone_before_they_are_read() {
    let broker = Broker::start().await;
    let mut sender = broker.connect().await;
    let position = sender.store(half("order")).await;
    let mut hasty = broker.connect().await;
    hasty.write(verdict(position, "order", Some(Commit), false)).await;
    drop(hasty);
    let flags = PullFlags { may_wait: true, has_subscription: true, commits: false };
    let pulled = sender.pull(&Pull { flags, wait_millis: 50_000, ..pull_of(TOPIC, 0) }).await;
    assert_eq!(bodies(&pulled), ["order"]);
}

#[tokio::test]
async fn a_producer_that_waits_is_told_of_a_conflict_or_a_wrong_id() {
    let broker = Broker::start().await;
    let mut sender = broker.connect().await;
    let position = sender.store(half("order")).await;
    let wrong_id = sender.call(verdict(position, "other", Some(Commit), false)).await;
    sender.expect_success(verdict(position, "order", Some(Rollback), false)).await;
    let conflict = sender.call(verdict(position, "order", Some(Commit), false)).await;
    assert_eq!([wrong_id.code, conflict.code], [response::ILLEGAL_OPERATION; 2]);
    assert!(conflict.remark.unwrap().contains("already rolled back"));
    assert_eq!(sender.pull(&pull_of(TOPIC, 0)).await.code, response::PULL_NOTHING_NEW);
}
