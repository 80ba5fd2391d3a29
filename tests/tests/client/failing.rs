//! What becomes of a message that the application does not finish.

use std::time::Duration;

use halfmoon_client::Failure;
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::{Frame, headers};
use halfmoon_tests::{Log, ask, soon};

use crate::shop::{Shop, next, take, take_texts, text};

const PAUSE: Duration = Duration::from_millis(50);

#[tokio::test]
async fn a_message_is_retried_unchanged_and_then_becomes_a_dead_letter() {
    let shop = Shop::open(1).await;
    let receipt = shop.client.send(shop.message("poison").tag("paid")).await.unwrap();
    let mut messages = shop.consumer().max_redeliveries(2).stream().await.unwrap();
    for attempt in 0..=2 {
        let got = next(&mut messages).await;
        assert_eq!((got.id(), got.topic(), got.tag()), (receipt.id(), &*shop.topic, Some("paid")));
        assert_eq!((got.redeliveries(), got.properties().count()), (attempt, 0), "{got:?}");
        if attempt == 1 { drop(got) } else { got.retry_later() }
    }
    assert_eq!(take(&mut shop.dead_letters().await, 1).await[0].id(), receipt.id());
    shop.await_committed(1).await;
}

#[tokio::test]
async fn a_handlers_error_or_panic_means_retry_and_it_can_give_up_at_once() {
    let shop = Shop::open(1).await;
    shop.send_all(["hopeless", "error", "panic"]).await;
    let seen = Log::default();
    let log = seen.clone();
    let consumer = shop.consumer().concurrency(1).handle(move |message| {
        log.push(format!("{} {}", text(&message), message.redeliveries()));
        async move {
            match (&*text(&message), message.redeliveries()) {
                ("hopeless", _) => Err(Failure::give_up("no such order")),
                ("error", 0) => Err(std::io::Error::other("the bank is closed"))?,
                ("panic", 0) => panic!("a bug"),
                _ => Ok(()),
            }
        }
    });
    let _consumer = consumer.await.unwrap();

    assert_eq!(take_texts(&mut shop.dead_letters().await, 1).await, ["hopeless"]);
    let mut seen = seen.at_least(5).await;
    seen.sort();
    assert_eq!(seen, ["error 0", "error 1", "hopeless 0", "panic 0", "panic 1"]);
}

#[tokio::test]
async fn an_ordered_consumer_retries_in_place_until_its_limit() {
    let shop = Shop::open(1).await;
    shop.send_all(["flaky", "poison", "last"]).await;
    let consumer = shop.consumer().ordered().max_redeliveries(2).retry_pause(PAUSE);
    let mut messages = consumer.stream().await.unwrap();
    let turns =
        [("flaky", 0), ("flaky", 1), ("poison", 0), ("poison", 1), ("poison", 2), ("last", 0)];
    for (body, redeliveries) in turns {
        let got = next(&mut messages).await;
        assert_eq!((&*text(&got), got.redeliveries()), (body, redeliveries));
        match (body, redeliveries) {
            ("flaky", 1) | ("last", _) => got.ack(),
            _ => got.retry_later(),
        }
    }
    assert_eq!(take_texts(&mut shop.dead_letters().await, 1).await, ["poison"]);
    shop.await_committed(3).await;
}

#[tokio::test]
async fn moving_the_groups_offset_gets_an_ordered_consumer_past_a_poison_message() {
    let shop = Shop::open(1).await;
    shop.send_all(["first", "poison", "last"]).await;
    let mut messages = shop.consumer().ordered().retry_pause(PAUSE).stream().await.unwrap();
    take_texts(&mut messages, 1).await;
    shop.await_committed(1).await;

    let (group, topic) = (shop.group.as_str().into(), shop.topic.as_str().into());
    let skip = headers::CommitOffset { group, topic, offset: 2, ..Default::default() };
    let skip = Frame::request(request::COMMIT_OFFSET, &skip);
    assert_eq!(ask(&shop.broker.broker_address(), &skip).await.unwrap().code, response::SUCCESS);
    soon("the message behind it", async { while text(&*next(&mut messages).await) != "last" {} })
        .await;
}

#[tokio::test]
async fn a_broadcast_consumer_retries_by_itself_and_then_moves_on() {
    let shop = Shop::open(1).await;
    let consumer = shop.consumer().broadcast().prefetch(1).max_redeliveries(1).retry_pause(PAUSE);
    let mut messages = consumer.stream().await.unwrap();
    shop.send_all(["poison", "next"]).await;
    for expected in [("poison", 0), ("poison", 1), ("next", 0)] {
        let got = next(&mut messages).await;
        assert_eq!((&*text(&got), got.redeliveries()), expected);
    }
}
