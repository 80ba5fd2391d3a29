//! One consumer: where it starts, what it is given, and what it commits.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use halfmoon_client::{Filter, JoinError, StartAt};
use halfmoon_tests::{Log, eventually, unique};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::shop::{Shop, next, take_texts, text};

/// Long enough for something that should not happen to show itself.
const A_WHILE: Duration = Duration::from_millis(1500);

#[tokio::test]
async fn a_group_goes_on_where_it_shut_down() {
    let shop = Shop::open(1).await;
    shop.send_all(["a", "b", "c"]).await;
    let mut messages = shop.consumer().stream().await.unwrap();
    assert_eq!(take_texts(&mut messages, 2).await, ["a", "b"]);
    messages.shutdown().await.unwrap();
    assert_eq!(shop.committed().await, 2);

    let mut messages = shop.consumer().start_at(StartAt::Newest).stream().await.unwrap();
    assert_eq!(take_texts(&mut messages, 1).await, ["c"]);
}

#[tokio::test]
async fn a_new_group_starts_where_it_asks_to() {
    let shop = Shop::open(1).await;
    shop.send_all(["old"]).await;
    sleep(Duration::from_millis(20)).await;
    let time = SystemTime::now();
    shop.send_all(["recent"]).await;
    eventually("both to be visible", async || shop.published().await == 2).await;

    let starts =
        [(StartAt::Oldest, "old"), (StartAt::Time(time), "recent"), (StartAt::Newest, "new")];
    let mut streams = Vec::new();
    for (start, first) in starts {
        let consumer = shop.client.consumer(unique("group")).subscribe(&shop.topic);
        streams.push((consumer.start_at(start).stream().await.unwrap(), first));
    }
    shop.send_all(["new"]).await;
    for (mut messages, first) in streams {
        assert_eq!(take_texts(&mut messages, 1).await, [first]);
    }
}

#[tokio::test]
async fn the_offset_never_passes_an_unfinished_message() {
    let shop = Shop::open(1).await;
    shop.send_all(0..10).await;
    let mut messages = shop.consumer().shutdown_grace(Duration::ZERO).stream().await.unwrap();
    take_texts(&mut messages, 3).await;
    let stuck = next(&mut messages).await;
    take_texts(&mut messages, 6).await;
    shop.await_committed(3).await;
    messages.shutdown().await.unwrap();
    assert_eq!(shop.committed().await, 3);
    drop(stuck);

    let mut messages = shop.consumer().stream().await.unwrap();
    let again = next(&mut messages).await;
    assert_eq!(text(&again), "3");
    take_texts(&mut messages, 6).await;
    again.ack();
    shop.await_committed(10).await;
}

#[tokio::test]
async fn prefetch_bounds_the_unfinished_messages() {
    let shop = Shop::open(1).await;
    shop.send_all(0..5).await;
    let mut messages = shop.consumer().prefetch(2).stream().await.unwrap();
    let (_first, second) = (next(&mut messages).await, next(&mut messages).await);
    assert!(timeout(A_WHILE, messages.next()).await.is_err());
    second.ack();
    assert_eq!(take_texts(&mut messages, 3).await, ["2", "3", "4"]);
}

#[tokio::test]
async fn concurrency_bounds_the_handlers_and_shutdown_waits_for_them() {
    let shop = Shop::open(1).await;
    shop.send_all(0..10).await;
    let (started, gate) = (Log::default(), Arc::new(Semaphore::new(0)));
    let (log, waiting) = (started.clone(), Arc::clone(&gate));
    let consumer = shop.consumer().concurrency(3).handle(move |message| {
        log.push(text(&message));
        let gate = Arc::clone(&waiting);
        async move { Ok(gate.acquire().await.map(drop)?) }
    });
    let consumer = consumer.await.unwrap();
    started.at_least(3).await;

    let shutdown = tokio::spawn(consumer.shutdown());
    sleep(A_WHILE).await;
    assert!(!shutdown.is_finished());
    gate.add_permits(1);
    shutdown.await.unwrap().unwrap();
    assert_eq!(started.entries(), ["0", "1", "2"]);
    assert_eq!(shop.committed().await, 3);
}

#[tokio::test]
async fn a_dropped_consumer_still_commits_and_leaves() {
    let shop = Shop::open(1).await;
    shop.send_all(["a", "b"]).await;
    take_texts(&mut shop.consumer().stream().await.unwrap(), 1).await;
    shop.await_committed(1).await;
    assert_eq!(take_texts(&mut shop.member().await.stream().await.unwrap(), 1).await, ["b"]);
}

#[tokio::test]
async fn a_tag_filter_is_exact_and_the_offset_passes_what_it_skips() {
    let shop = Shop::open(1).await;
    // "Aa" and "BB" have the same hash in Java.
    for tag in ["Aa", "BB", "paid", "shipped", "Aa", "BB"] {
        shop.client.send(shop.message(tag).tag(tag)).await.unwrap();
    }
    let consumer = shop.consumer().subscribe_with(&shop.topic, Filter::tags(["Aa", "paid"]));
    let mut messages = consumer.stream().await.unwrap();
    assert_eq!(take_texts(&mut messages, 3).await, ["Aa", "paid", "Aa"]);
    shop.await_committed(6).await;
}

#[tokio::test]
async fn an_sql_filter_tests_properties() {
    let shop = Shop::open(1).await;
    let filter = Filter::sql("region = 'eu' AND cents > 100");
    let mut messages = shop.consumer().subscribe_with(&shop.topic, filter).stream().await.unwrap();
    for (region, cents) in [("eu", "50"), ("us", "500"), ("eu", "500"), ("eu", "101")] {
        let message = shop.message(format!("{region} {cents}")).property("region", region);
        shop.client.send(message.property("cents", cents)).await.unwrap();
    }
    assert_eq!(take_texts(&mut messages, 2).await, ["eu 500", "eu 101"]);
}

#[tokio::test]
async fn a_consumer_that_could_not_work_does_not_start() {
    let shop = Shop::open(1).await;
    for filter in [Filter::sql("region = = 'eu'"), Filter::tags([""; 0])] {
        let refusal = shop.consumer().subscribe_with(&shop.topic, filter).stream().await;
        assert!(matches!(refusal, Err(JoinError::Filter { .. })), "{refusal:?}");
    }
    assert!(matches!(shop.client.consumer("g").stream().await, Err(JoinError::NoTopic(_))));
    assert!(matches!(shop.consumer().subscribe("a b").stream().await, Err(JoinError::Name(_))));

    let _first = shop.consumer().stream().await.unwrap();
    assert!(matches!(shop.consumer().stream().await, Err(JoinError::AlreadyJoined(_))));
}

#[tokio::test]
async fn one_consumer_reads_several_topics() {
    let shop = Shop::open(1).await;
    let refunds = unique("refunds");
    let mut messages = shop.consumer().subscribe(&refunds).stream().await.unwrap();
    shop.send_all(["order"]).await;
    assert_eq!(take_texts(&mut messages, 1).await, ["order"]);
    shop.client.send(halfmoon_client::Message::new(&refunds, "refund")).await.unwrap();
    assert_eq!(take_texts(&mut messages, 1).await, ["refund"]);
}
