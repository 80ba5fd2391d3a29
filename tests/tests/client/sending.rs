//! What a producer sends is what a consumer gets.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;
use halfmoon_client::{InvalidMessage, Message, SendError};
use halfmoon_tests::{Broker, unique};

use crate::shop::{Shop, take, take_texts, text};

#[tokio::test]
async fn a_message_arrives_as_it_was_sent() {
    let shop = Shop::open(2).await;
    let message = Message::new(&shop.topic, vec![0, 255, 1, 2]).tag("已付").key("order-17");
    let message = message.key("user-4").property("note", "a \"quoted\"\nline");
    let receipt = shop.client.send(message).await.unwrap();

    let got = take(&mut shop.consumer().stream().await.unwrap(), 1).await.remove(0);
    assert_eq!((got.id(), got.topic(), got.tag()), (receipt.id(), &*shop.topic, Some("已付")));
    assert_eq!(got.body()[..], [0, 255, 1, 2]);
    assert_eq!(got.keys().collect::<Vec<_>>(), ["order-17", "user-4"]);
    assert_eq!(got.properties().collect::<Vec<_>>(), [("note", "a \"quoted\"\nline")]);
    assert_eq!((got.queue(), got.offset()), (receipt.queue(), receipt.offset()));
    assert_eq!((got.offset_id(), got.redeliveries()), (receipt.offset_id(), 0));
}

#[tokio::test]
async fn a_first_send_creates_the_topic_for_a_consumer_that_was_waiting() {
    let broker = Broker::start().await;
    let (producer, topic) = (broker.client().await, unique("new"));
    let consumer = broker.client().await.consumer(unique("early")).subscribe(&topic);
    let consumer = consumer.start_at(halfmoon_client::StartAt::Newest);
    let mut messages = consumer.stream().await.unwrap();
    producer.send(Message::new(&topic, "first")).await.unwrap();
    assert_eq!(take_texts(&mut messages, 1).await, ["first"]);
}

#[tokio::test]
async fn concurrent_sends_are_spread_over_the_queues() {
    let shop = Shop::open(4).await;
    let sends = (0..400).map(|n| shop.client.send(shop.message(n)));
    let receipts = try_join_all(sends).await.unwrap();
    let places: HashSet<_> = receipts.iter().map(|it| (it.queue(), it.offset())).collect();
    assert_eq!(places.len(), 400);
    assert_eq!(places.iter().map(|(queue, _)| queue).collect::<HashSet<_>>().len(), 4);

    for got in take(&mut shop.consumer().stream().await.unwrap(), 400).await {
        assert_eq!(got.id(), receipts[text(&got).parse::<usize>().unwrap()].id());
    }
}

#[tokio::test]
async fn a_batch_takes_consecutive_places_and_keeps_each_messages_own_fields() {
    let shop = Shop::open(4).await;
    let steps = ["created", "paid", "shipped"];
    let receipts = shop.client.send_batch(steps.map(|it| shop.message(it).tag(it))).await.unwrap();

    let got = take(&mut shop.consumer().stream().await.unwrap(), 3).await;
    for ((got, receipt), (step, offset)) in got.iter().zip(&receipts).zip(steps.iter().zip(0..)) {
        assert_eq!((got.id(), got.tag(), &*text(got)), (receipt.id(), Some(*step), *step));
        assert_eq!((got.offset(), receipt.offset()), (offset, offset));
        assert_eq!(got.offset_id(), receipt.offset_id());
    }
    assert!(shop.client.send_batch([]).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_bad_batch_sends_nothing() {
    let shop = Shop::open(1).await;
    let (elsewhere, late) = (Message::new("other", "b"), shop.message("b").delay_level(1));
    for second in [elsewhere, late, shop.message("b").order_by("key")] {
        let refusal = shop.client.send_batch([shop.message("a"), second]).await;
        assert!(matches!(refusal, Err(SendError::Invalid(InvalidMessage::MixedBatch))));
    }
    let heavy = [(); 2].map(|()| Message::new(&shop.topic, vec![0; 2 << 20]));
    let refusal = shop.client.send_batch(heavy).await;
    assert!(matches!(refusal, Err(SendError::Invalid(InvalidMessage::TooLarge(_)))));
    assert_eq!(shop.published().await, 0);
}

#[tokio::test]
async fn the_largest_body_makes_the_round_trip() {
    let shop = Shop::open(1).await;
    let body: Vec<u8> = (0..4 << 20).map(|at| (at % 251) as u8).collect();
    shop.client.send(Message::new(&shop.topic, body.clone())).await.unwrap();
    let got = take(&mut shop.consumer().stream().await.unwrap(), 1).await;
    assert!(got[0].body() == &body);
}

#[tokio::test]
async fn messages_with_one_ordering_key_share_a_queue() {
    let shop = Shop::open(8).await;
    for (key, queue) in [("a", 1), ("b", 2), ("a", 1), ("b", 2)] {
        let receipt = shop.client.send(shop.message("step").order_by(key)).await.unwrap();
        assert_eq!(receipt.queue(), queue);
    }
}

#[tokio::test]
async fn delayed_messages_wait_for_their_time() {
    let shop = Shop::open(1).await;
    let mut messages = shop.consumer().stream().await.unwrap();
    let (start, wait) = (SystemTime::now(), Duration::from_secs(3));
    shop.client.send(shop.message("delay").delay(wait)).await.unwrap();
    shop.client.send(shop.message("time").deliver_at(start + wait)).await.unwrap();
    shop.client.send(shop.message("level").delay_level(1)).await.unwrap();

    for got in take(&mut messages, 3).await {
        // Apache's timers have a precision of one second, and round down.
        let least = Duration::from_millis(if text(&got) == "level" { 990 } else { 1990 });
        assert!(got.stored_at() >= start + least, "{got:?} came early");
    }
}
