//! Consumers that run on while Halfmoon is put back to a backup. Each remembers an offset that the
//! backup never reached, and must not skip the new messages below it.

use halfmoon_client::Message;
use halfmoon_tests::{Broker, JavaPeer, Log, eventually};

use crate::shop::{Shop, logging};

async fn send(shop: &Shop, era: &str, count: usize) -> Vec<String> {
    let bodies: Vec<_> = (0..count).map(|number| format!("{era} {number}")).collect();
    // A client of its own is connected at once, so all are sent before a consumer is back.
    let client = shop.broker.client().await;
    for body in &bodies {
        client.send(Message::new(&shop.topic, body.clone())).await.unwrap();
    }
    bodies
}

async fn restore_under(shop: &mut Shop, seen: &Log<String>) {
    let arrived = async |bodies: Vec<String>| {
        seen.until("every message", |seen| bodies.iter().all(|body| seen.contains(body))).await
    };
    arrived(send(shop, "before the backup", 5).await).await;
    eventually("a committed offset", async || shop.committed().await == 5).await;
    let backup = shop.broker.backup().await;
    arrived(send(shop, "lost", 10).await).await;

    shop.broker.stop().await;
    shop.broker.restore(&backup);
    shop.broker.resume().await;
    let seen = arrived(send(shop, "after the restore", 20).await).await;
    let old = seen.iter().filter(|body| body.starts_with("before"));
    assert_eq!(old.count(), 5, "what the group had consumed by the backup came again");
}

#[tokio::test]
async fn a_running_consumer_skips_nothing_after_a_restore() {
    let mut shop = Shop::on(Broker::halfmoon().await, 1).await;
    let (_consumer, seen) = logging(shop.member().await).await;
    restore_under(&mut shop, &seen).await;
}

#[tokio::test]
#[ignore = "needs Java and Maven; make test-all runs it"]
async fn a_running_java_consumer_skips_nothing_after_a_restore() {
    let mut shop = Shop::on(Broker::halfmoon().await, 1).await;
    let (seen, address) = (Log::default(), shop.broker.address());
    let log = seen.clone();
    let arguments = ["consume", &address, &shop.topic, &shop.group, "*", "concurrently"];
    let on_line = move |line: &str| log.push(line.split_once(' ').unwrap().1.to_owned());
    let java = JavaPeer::start(&arguments, on_line).await;
    restore_under(&mut shop, &seen).await;
    java.finish().await;
}
