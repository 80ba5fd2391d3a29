//! Servers that go away and come back, with no help from the application.

use std::collections::BTreeSet;

use halfmoon_client::{Message, Outcome};
use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::bodies::Route;
use halfmoon_protocol::remoting::codes::response;
use halfmoon_tests::{Broker, Log, Scripted, ask, unique};
use tokio_util::sync::CancellationToken;

use crate::shop::{Shop, logging, take_texts, text};
use crate::transactions::checking;

fn distinct(bodies: &[String]) -> BTreeSet<u32> {
    bodies.iter().map(|body| body.parse().unwrap()).collect()
}

#[tokio::test]
async fn a_restart_under_traffic_loses_no_commit_and_delivers_no_rollback() {
    let mut shop = Shop::on(Broker::private("broker-a").await, 4).await;
    let outcome =
        |number: u32| if number.is_multiple_of(3) { Outcome::Rollback } else { Outcome::Commit };
    let check = move |half| async move { Ok(outcome(text(&half).parse()?)) };
    let producer = shop.client.transactional_producer("shop", [&shop.topic], check).await.unwrap();
    let (_consumer, delivered) = logging(shop.member().await).await;
    let (_ordered, delivered_in_order) =
        logging(shop.client.consumer(unique("ordered")).subscribe(&shop.topic).ordered()).await;

    let (committed, stop) = (Log::default(), CancellationToken::new());
    let senders = (0..8).map(|first| {
        let (producer, topic) = (producer.clone(), shop.topic.clone());
        let (committed, stop) = (committed.clone(), stop.clone());
        tokio::spawn(async move {
            for number in (first..).step_by(8).take_while(|_| !stop.is_cancelled()) {
                let half =
                    producer.prepare(Message::new(&topic, number.to_string())).await.unwrap();
                if outcome(number) == Outcome::Commit {
                    committed.push(number.to_string());
                    half.commit();
                } else {
                    half.rollback();
                }
            }
        })
    });
    let senders: Vec<_> = senders.collect();

    delivered.at_least(200).await;
    shop.broker.stop().await;
    shop.broker.resume().await;
    committed.at_least(committed.entries().len() + 200).await;
    stop.cancel();
    for sender in senders {
        sender.await.unwrap();
    }
    let committed = distinct(&committed.entries());
    for log in [delivered, delivered_in_order] {
        let got = log.until("every commit", |got| distinct(got).is_superset(&committed)).await;
        assert_eq!(distinct(&got), committed);
    }
}

#[tokio::test]
async fn an_idle_producer_is_back_to_answer_checks_after_a_restart() {
    let mut shop = Shop::on(Broker::private("broker-a").await, 1).await;
    let (producer, _) = checking(&shop, &shop.broker.client().await).await;
    let forgotten = producer.prepare(shop.message("saved")).await.unwrap();
    shop.broker.stop().await;
    drop(forgotten);
    shop.broker.resume().await;
    assert_eq!(take_texts(&mut shop.consumer().stream().await.unwrap(), 1).await, ["saved"]);
}

/// A name server that joins the routes of whichever of `servers` are up.
async fn joint_name_server(servers: [String; 2]) -> Scripted {
    Scripted::server(move |question| {
        let servers = servers.clone();
        async move {
            let mut joint = Route::default();
            for server in servers {
                let answer = ask(&server, &question).await;
                if let Some(route) = answer.and_then(|answer| answer.json::<Route>().ok()) {
                    joint.brokers.extend(route.brokers);
                    joint.queues.extend(route.queues);
                }
            }
            match joint.brokers.len() {
                0 => Frame::failure(response::TOPIC_NOT_FOUND, "no route"),
                _ => Frame::success(&()).with_json(&joint),
            }
        }
    })
    .await
}

#[tokio::test]
async fn a_topic_on_two_brokers_outlives_one_of_them_and_a_name_server() {
    let (a, mut b) = (Broker::start().await, Broker::private("broker-b").await);
    let first = joint_name_server([b.address(), a.address()]).await;
    let second = joint_name_server([b.address(), a.address()]).await;
    let name_servers = format!("{};{}", first.address, second.address);
    let client = Broker::patient_options().connect(name_servers).await.unwrap();
    let topic = unique("orders");
    client.create_topic(&topic, 2).await.unwrap();
    let (_consumer, got) = logging(client.consumer(unique("billing")).subscribe(&topic)).await;
    let send = async |numbers: std::ops::Range<u32>| {
        let mut brokers = BTreeSet::new();
        for number in numbers {
            let receipt = client.send(Message::new(&topic, number.to_string())).await.unwrap();
            brokers.insert(receipt.broker().to_owned());
        }
        Vec::from_iter(brokers)
    };

    assert_eq!(send(0..20).await, ["broker-a", "broker-b"]);
    got.until("both brokers' messages", |got| distinct(got).len() == 20).await;
    drop(first);
    b.stop().await;
    assert_eq!(send(20..40).await, ["broker-a"]);
    got.until("the survivor's messages", |got| distinct(got).len() == 40).await;
    client.send(Message::new(unique("new"), "found by the second name server")).await.unwrap();
}
