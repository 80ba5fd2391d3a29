//! What the client offers only with Halfmoon behind it.

use std::time::Duration;

use halfmoon_client::{Outcome, Transaction, VerdictError};
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::{Frame, headers};
use halfmoon_protocol::{OffsetId, Timestamp, Verdict, api};
use halfmoon_tests::{Broker, ask, soon};

use crate::shop::{Shop, next, take, take_texts, text};

async fn prepared(shop: &Shop, message: halfmoon_client::Message) -> Transaction {
    let never = |_| async { Ok(Outcome::Unknown) };
    let client = shop.broker.client().await;
    let producer = client.transactional_producer(&shop.group, [&shop.topic], never).await;
    producer.unwrap().prepare(message).await.unwrap()
}

#[tokio::test]
async fn a_durable_commit_is_visible_at_once_and_after_a_restart() {
    let mut shop = Shop::on(Broker::halfmoon().await, 1).await;
    prepared(&shop, shop.message("paid")).await.commit_durably().await.unwrap();
    assert_eq!(shop.published().await, 1);
    shop.broker.stop().await;
    shop.broker.resume().await;
    assert_eq!(shop.published().await, 1);
}

#[tokio::test]
async fn a_verdict_that_contradicts_the_recorded_one_is_rejected() {
    let shop = Shop::on(Broker::halfmoon().await, 1).await;
    let transaction = prepared(&shop, shop.message("paid")).await;
    let commit = headers::EndTransaction {
        producer_group: shop.group.as_str().into(),
        position: transaction.receipt().offset_id().parse::<OffsetId>().unwrap().position,
        verdict: Some(Verdict::Commit),
        message_id: transaction.id().into(),
        ..Default::default()
    };
    let commit = Frame::request(request::END_TRANSACTION, &commit);
    assert_eq!(ask(&shop.broker.address(), &commit).await.unwrap().code, response::SUCCESS);

    let rejection = transaction.rollback_durably().await;
    assert!(matches!(rejection, Err(VerdictError::Rejected(why)) if !why.is_empty()));
}

#[tokio::test]
async fn a_verdict_given_while_the_broker_is_down_arrives_without_a_check() {
    let mut shop = Shop::on(Broker::halfmoon().await, 1).await;
    let transaction = prepared(&shop, shop.message("paid")).await;
    shop.broker.stop().await;
    tokio::time::sleep(Duration::from_millis(100)).await;
    transaction.commit();
    shop.broker.resume().await;
    assert_eq!(take_texts(&mut shop.consumer().stream().await.unwrap(), 1).await, ["paid"]);
}

#[tokio::test]
async fn a_transactional_message_can_be_delayed() {
    let shop = Shop::on(Broker::halfmoon().await, 1).await;
    let wait = Duration::from_secs(2);
    prepared(&shop, shop.message("later").delay(wait)).await.commit_durably().await.unwrap();
    let got = take(&mut shop.consumer().stream().await.unwrap(), 1).await;
    assert!(got[0].born_at().elapsed().unwrap() >= wait);
}

#[tokio::test]
async fn a_running_consumer_follows_an_operators_reset_both_ways() {
    let shop = Shop::on(Broker::halfmoon().await, 1).await;
    let admin = shop.broker.admin();
    let reset = async |to| {
        admin.reset(&shop.group, &api::Reset { to, topic: None, dry_run: false }).await.unwrap();
    };
    shop.send_all(["a", "b"]).await;
    let mut messages = shop.consumer().ordered().stream().await.unwrap();
    assert_eq!(take_texts(&mut messages, 2).await, ["a", "b"]);

    reset(Timestamp(0)).await;
    assert_eq!(take_texts(&mut messages, 1).await, ["a"]);
    next(&mut messages).await.retry_later();

    reset(Timestamp::MAX).await;
    shop.send_all(["c"]).await;
    let past_b = async { while text(&*next(&mut messages).await) != "c" {} };
    soon("the message after the reset", past_b).await;
}
