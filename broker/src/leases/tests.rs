//! Receives on a running broker: waiting, sharing, cancelling, and what operators see.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::io::Write;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use halfmoon_protocol::api::{Fate, Search};
use halfmoon_protocol::remoting::bodies::ConsumeStyle;
use halfmoon_protocol::{Compression, Message, QueueId, Timestamp, limits, properties};
use halfmoon_store::tables::{GroupConfig, TopicConfig};

use super::*;
use crate::admin::Admin;
use crate::clients::Peer;
use crate::rules::{ConfigureGroup, Destination, Publish, PutTopic};
use crate::{Server, Settings};

pub const PATIENCE: Duration = Duration::from_secs(60);

pub async fn with_broker(queues: u16, test: impl AsyncFnOnce(&Arc<Broker>)) {
    let dir = tempfile::tempdir().unwrap();
    let server = Server::bind(Settings::on_free_ports(dir.path())).await.unwrap();
    let broker = server.broker().clone();
    let run = server.run(async {
        let config = TopicConfig::with_queues(queues);
        broker.propose(PutTopic { name: "orders".into(), config }).await.unwrap();
        test(&broker).await;
    });
    run.await.unwrap();
}

fn member(broker: &Broker, name: &str) -> Arc<Peer> {
    let (peer, _notices) = Peer::new("127.0.0.1:4000".parse().unwrap());
    broker.clients.update(&peer, |profile| profile.client = Some(name.into()));
    peer
}

/// A message whose id, tag and body are all `text`.
fn message(text: &str) -> Message {
    Message {
        topic: "orders".into(),
        properties: [(properties::ID, text), (properties::TAG, text)].into_iter().collect(),
        body: text.to_owned().into(),
        body_crc: 0,
        compression: None,
        flag: 0,
        born_at: Timestamp(0),
        born_host: "127.0.0.1:4000".parse().unwrap(),
    }
}

async fn send(broker: &Broker, queue: u16, text: &str) {
    publish(broker, queue, message(text)).await;
}

async fn publish(broker: &Broker, queue: u16, first: Message) {
    let destination = Destination { queue: Some(QueueId(queue)), create_with: None };
    broker.propose(Publish { first, rest: vec![], destination, delay: None }).await.unwrap();
}

fn request(count: usize, wait: Duration) -> Receive {
    let (group, topic, filter) = ("shipping".into(), "orders".into(), "*".into());
    let invisible = Invisible::WhileConnected;
    Receive {
        group,
        topic,
        queue: None,
        filter_type: None,
        filter,
        count,
        invisible,
        wait,
        attempt: None,
    }
}

fn texts(leased: &[Leased]) -> Vec<&str> {
    leased.iter().map(|it| it.delivery.message().id().unwrap()).collect()
}

async fn acknowledge(broker: &Broker, leased: &[Leased]) {
    let one =
        |it: &Leased| broker.update_lease("shipping".into(), it.receipt, LeaseUpdate::Acknowledge);
    try_join_all(leased.iter().map(one)).await.unwrap();
}

/// Has eight members consume `count` messages while they are sent, and gives them as they were taken.
async fn consume_together(broker: &Arc<Broker>, queues: u16, count: usize) -> Vec<String> {
    let (taken, members) = (parking_lot::Mutex::new(Vec::new()), 0..8);
    let members: Vec<_> = members.map(|number| member(broker, &format!("m{number}"))).collect();
    let consumers = members.iter().map(async |peer| {
        while taken.lock().len() < count {
            let leased = broker.receive(peer, request(5, PATIENCE)).await.unwrap();
            taken.lock().extend(texts(&leased).into_iter().map(String::from));
            acknowledge(broker, &leased).await;
        }
        members.iter().for_each(|peer| broker.release_leases(peer, Departure::Orderly));
    });
    let sends = async {
        for wave in (0..count).collect::<Vec<_>>().chunks(25) {
            let one =
                async |&number| send(broker, number as u16 % queues, &format!("{number:03}")).await;
            join_all(wave.iter().map(one)).await;
        }
    };
    let all = async { tokio::join!(join_all(consumers), sends) };
    tokio::time::timeout(PATIENCE / 2, all).await.expect("a wake-up was lost");
    taken.into_inner()
}

#[tokio::test]
async fn members_that_share_queues_get_each_message_once() {
    with_broker(3, async |broker| {
        let taken = consume_together(broker, 3, 500).await;
        assert_eq!((taken.len(), taken.iter().collect::<BTreeSet<_>>().len()), (500, 500));
        assert_eq!(Admin::new(broker.clone()).group("shipping").await.unwrap().group.lag, 0);
    })
    .await;
}

#[tokio::test]
async fn members_of_a_fifo_group_get_a_queue_in_order() {
    with_broker(1, async |broker| {
        let config = GroupConfig { fifo: true, ..Default::default() };
        broker.propose(ConfigureGroup { group: "shipping".into(), config }).await.unwrap();
        let expected: Vec<_> = (0..100).map(|number| format!("{number:03}")).collect();
        assert_eq!(consume_together(broker, 1, 100).await, expected);
    })
    .await;
}

#[tokio::test]
async fn a_reply_that_is_cancelled_or_lost_comes_again_uncounted() {
    with_broker(1, async |broker| {
        let peer = member(broker, "m");
        assert!(broker.receive(&peer, request(1, Duration::ZERO)).await.unwrap().is_empty());
        send(broker, 0, "a").await;
        assert!(broker.receive(&peer, request(1, PATIENCE)).now_or_never().is_none());
        for _ in 0..2 {
            let repeated = Receive { attempt: Some("same".into()), ..request(1, PATIENCE) };
            let leased = broker.receive(&peer, repeated).await.unwrap();
            assert_eq!((texts(&leased), leased[0].attempt), (vec!["a"], 1));
        }
    })
    .await;
}

#[tokio::test]
async fn a_receive_of_a_compressed_body_that_is_cancelled_at_any_step_keeps_no_lease() {
    with_broker(1, async |broker| {
        let mut packer = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(&vec![0; 1 << 20]).unwrap();
        let (body, compression) = (packer.finish().unwrap().into(), Some(Compression::Zlib));
        publish(broker, 0, Message { body, compression, ..message("a") }).await;
        let peer = member(broker, "m");
        for mut steps in 1.. {
            let mut receive = pin!(broker.receive(&peer, request(1, PATIENCE)));
            let cut_short = poll_fn(|context| {
                steps -= 1;
                match receive.as_mut().poll(context) {
                    Poll::Pending if steps > 0 => Poll::Pending,
                    polled => Poll::Ready(polled),
                }
            });
            if let Poll::Ready(leased) = cut_short.await {
                let [leased] = &leased.unwrap()[..] else { panic!("the lease was kept") };
                assert_eq!((leased.attempt, leased.delivery.message().body.len()), (1, 1 << 20));
                break;
            }
        }
    })
    .await;
}

#[tokio::test]
async fn what_a_member_held_when_it_left_wakes_one_that_waits() {
    with_broker(1, async |broker| {
        let (leaver, stayer) = (member(broker, "leaver"), member(broker, "stayer"));
        send(broker, 0, "a").await;
        broker.receive(&leaver, request(1, PATIENCE)).await.unwrap();
        let leave = async { broker.release_leases(&leaver, Departure::Abrupt) };
        let (leased, ()) = tokio::join!(broker.receive(&stayer, request(1, PATIENCE)), leave);
        assert_eq!(leased.unwrap()[0].attempt, 2);
    })
    .await;
}

#[tokio::test]
async fn a_message_that_only_another_member_wants_becomes_a_dead_letter() {
    with_broker(1, async |broker| {
        let wanting = |tag: &str| Receive { filter: tag.into(), ..request(32, Duration::ZERO) };
        broker.receive(&member(broker, "new"), wanting("b")).await.unwrap();
        join_all(["a", "b", "c"].map(|tag| send(broker, 0, tag))).await;
        let leased = broker.receive(&member(broker, "old"), wanting("a")).await.unwrap();
        assert_eq!(texts(&leased), ["a"]);
        let group = Admin::new(broker.clone()).group("shipping").await.unwrap().group;
        assert_eq!((group.dead_letters, group.lag, group.online), (1, 1, 2));
    })
    .await;
}

#[tokio::test]
async fn operators_see_each_message_above_the_offset_as_it_stands() {
    with_broker(1, async |broker| {
        join_all(["a", "b", "c", "d"].map(|text| send(broker, 0, text))).await;
        let leased = broker.receive(&member(broker, "m"), request(3, PATIENCE)).await.unwrap();
        acknowledge(broker, &leased[1..2]).await;
        let failure = LeaseUpdate::Fail(Some(60 * PATIENCE));
        broker.update_lease("shipping".into(), leased[2].receipt, failure).await.unwrap();

        let admin = Admin::new(broker.clone());
        assert_eq!(admin.group("shipping").await.unwrap().group.lag, 2);
        let fates = [Fate::Waiting, Fate::Consumed, Fate::Retrying, Fate::Waiting];
        for (id, fate) in ["a", "b", "c", "d"].into_iter().zip(fates) {
            let found = admin.trace(Search { find: id.into(), topic: None }).await.unwrap();
            assert_eq!(found.messages[0].groups[0].fate, fate, "{id}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_group_that_is_paused_or_has_remoting_members_is_refused() {
    with_broker(1, async |broker| {
        let (puller, peer) = (member(broker, "puller"), member(broker, "m"));
        broker.receive(&puller, request(1, Duration::ZERO)).await.unwrap();
        broker
            .clients
            .update(&puller, |it| it.consumes.get_mut("shipping").unwrap().leases = false);
        let refused = broker.receive(&peer, request(1, PATIENCE)).await;
        assert!(matches!(refused, Err(LeaseError::OtherProtocol(_))));

        broker.release_leases(&puller, Departure::Orderly);
        let config = GroupConfig { paused: true, ..Default::default() };
        broker.propose(ConfigureGroup { group: "shipping".into(), config }).await.unwrap();
        let refused = broker.receive(&peer, request(1, PATIENCE)).await;
        assert!(matches!(refused, Err(LeaseError::Paused(_))));
    })
    .await;
}

#[tokio::test]
async fn a_client_joins_a_limited_number_of_groups() {
    with_broker(1, async |broker| {
        let (peer, topic) = (member(broker, "m"), Name::new("orders"));
        for nth in 0..=limits::GROUPS_PER_CLIENT {
            let group = Name::from(format!("g{nth}"));
            let joined = broker.subscribe(&peer, &group, &topic, None, "*", ConsumeStyle::Pull);
            assert_eq!(joined.is_ok(), nth < limits::GROUPS_PER_CLIENT);
        }
    })
    .await;
}
