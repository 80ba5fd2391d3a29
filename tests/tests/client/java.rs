//! The Rust client beside Apache's Java client.

use std::collections::BTreeSet;

use halfmoon_client::{Filter, Received};
use halfmoon_protocol::remoting::codes::request;
use halfmoon_protocol::remoting::record::Record;
use halfmoon_protocol::remoting::{Frame, headers};
use halfmoon_protocol::{Compression, OffsetId};
use halfmoon_tests::{JavaPeer, ask};

use crate::groups::{QUEUES, Seen, Traffic, assert_in_order};
use crate::shop::{Shop, take, take_texts};

/// Java's ids start with a digit, so its members sort before ours.
async fn share_a_group(style: &str) -> Vec<Seen> {
    let shop = Shop::open(QUEUES).await;
    let traffic = Traffic::start(&shop);
    let rust = async |name| {
        let client = halfmoon_tests::Broker::patient_options().name(name);
        let client = client.connect(shop.broker.address()).await.unwrap();
        let filter = Filter::tags(["paid", "refunded"]);
        let consumer = client.consumer(&shop.group).subscribe_with(&shop.topic, filter);
        traffic.join(name, if style == "orderly" { consumer.ordered() } else { consumer }).await
    };
    let seen = traffic.seen.clone();
    let on_line = move |line: &str| {
        let (queue, number) = line.split_once(' ').unwrap();
        let (queue, number) = (queue.parse().unwrap(), number.parse().unwrap());
        seen.push(Seen { member: "java", queue, number });
    };
    let address = shop.broker.address();
    let arguments = ["consume", &address, &shop.topic, &shop.group, "paid||refunded", style];

    let a = rust("a").await;
    traffic.await_owners(["a"; 8]).await;
    let java = JavaPeer::start(&arguments, on_line).await;
    traffic.await_owners(["java", "java", "java", "java", "a", "a", "a", "a"]).await;
    let b = rust("b").await;
    traffic.await_owners(["java", "java", "java", "a", "a", "a", "b", "b"]).await;
    a.shutdown().await.unwrap();
    b.shutdown().await.unwrap();
    traffic.await_owners(["java"; 8]).await;
    let _c = rust("c").await;
    traffic.await_owners(["java", "java", "java", "java", "c", "c", "c", "c"]).await;
    java.finish().await;
    traffic.await_owners(["c"; 8]).await;
    traffic.finish().await
}

#[tokio::test]
#[ignore = "needs Java and Maven; make test-all runs it"]
async fn rust_and_java_members_split_a_group_and_lose_nothing() {
    share_a_group("concurrently").await;
}

#[tokio::test]
#[ignore = "needs Java and Maven; make test-all runs it"]
async fn ordered_rust_and_java_members_keep_each_queue_in_order() {
    assert_in_order(&share_a_group("orderly").await);
}

#[tokio::test]
#[ignore = "needs Java and Maven; make test-all runs it"]
async fn an_ordering_key_picks_the_queue_that_java_picks() {
    let shop = Shop::open(7).await;
    // The last one's hash is the lowest integer, which has no absolute value.
    let keys =
        ["a", "order-17", "a-rather-long-key-that-overflows", "user-4", "polygenelubricants"];
    let address = shop.broker.address();
    let java = JavaPeer::run(&[&["order", &address, &shop.topic], &keys[..]].concat()).await;
    let mut rust = Vec::new();
    for key in keys {
        let receipt = shop.client.send(shop.message(key).order_by(key)).await.unwrap();
        rust.push(receipt.queue().to_string());
    }
    assert_eq!(rust, java);
}

async fn stored_codec(shop: &Shop, message: &Received) -> Option<Compression> {
    let position = message.offset_id().parse::<OffsetId>().unwrap().position;
    let header = headers::ViewMessage { position, topic: Some(shop.topic.as_str().into()) };
    let view = Frame::request(request::VIEW_MESSAGE, &header);
    let mut reply = ask(&shop.broker.broker_address(), &view).await.unwrap();
    Record::decode(&mut reply.body).unwrap().message.compression
}

#[tokio::test]
#[ignore = "needs Java and Maven; make test-all runs it"]
async fn bodies_that_java_compressed_are_read() {
    let shop = Shop::open(1).await;
    JavaPeer::run(&["compress", &shop.broker.address(), &shop.topic, "300000"]).await;
    let body: Vec<u8> = (0..300_000).map(|at| (at % 251) as u8).collect();

    let got = take(&mut shop.consumer().stream().await.unwrap(), 3).await;
    for (got, codec) in got.iter().zip([Compression::Zlib, Compression::Lz4, Compression::Zstd]) {
        assert_eq!(stored_codec(&shop, got).await, Some(codec));
        assert!(got.body() == &body, "{codec:?}");
    }
}

#[tokio::test]
#[ignore = "needs Java and Maven; make test-all runs it"]
async fn bodies_that_java_compressed_from_over_the_limit_become_dead_letters() {
    let shop = Shop::open(1).await;
    let bytes = (16 << 20) + 1;
    JavaPeer::run(&["compress", &shop.broker.address(), &shop.topic, &bytes.to_string()]).await;
    shop.send_all(["harmless"]).await;
    let mut messages = shop.consumer().stream().await.unwrap();
    assert_eq!(take_texts(&mut messages, 1).await, ["harmless"]);

    let dead = take(&mut crate::compressed::roomy_dead_letters(&shop).await, 3).await;
    assert!(dead.iter().all(|it| it.body().len() == bytes));
    let codecs: BTreeSet<_> = dead.iter().filter_map(Received::tag).collect();
    assert_eq!(codecs, ["LZ4", "ZLIB", "ZSTD"].into());
}
