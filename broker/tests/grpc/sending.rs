//! Routes, settings, sends and recalls, and what the other protocol makes of a message.

use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use halfmoon_client::StartAt;
use halfmoon_protocol::Timestamp;
use halfmoon_protocol::grpc::*;
use halfmoon_protocol::remoting::codes::request;
use halfmoon_protocol::remoting::{Frame, headers};

use crate::harness::{Broker, TOPIC, at_once, changed, endpoints, half, message, next, simple};

#[tokio::test]
async fn a_route_creates_its_topic_and_leads_back_to_the_address_that_was_given() {
    let broker = Broker::start().await;
    let route = broker.client("one").await.route(TOPIC).await;
    assert_eq!(route.queues.iter().map(|queue| queue.id).collect::<Vec<_>>(), Vec::from_iter(0..8));
    let queue = &route.queues[0];
    assert_eq!(
        (queue.permission(), &queue.broker.endpoints),
        (Permission::ReadWrite, &endpoints())
    );
    assert_eq!(queue.accepts().collect::<Vec<_>>(), MessageType::ALL);
    assert_eq!(broker.published().await, 0);
}

#[tokio::test]
async fn without_auto_creation_an_unknown_topic_is_not_found() {
    let broker = Broker::start_with(|settings| settings.auto_create_topics = false).await;
    let client = broker.client("one").await;
    assert_eq!(client.route(TOPIC).await.status.code(), Code::TopicNotFound);
    assert_eq!(client.try_send(&[message("a")]).await.status.code(), Code::TopicNotFound);
}

#[tokio::test]
async fn a_restricted_topic_takes_only_its_type() {
    let broker = Broker::start().await;
    let topic = TOPIC.into();
    let put = headers::PutTopic {
        topic,
        read_queues: 2,
        write_queues: 2,
        permissions: 6,
        ..Default::default()
    };
    let mut put = Frame::request(request::PUT_TOPIC, &put);
    put.fields.push_text("attributes", "+message.type=TRANSACTION");
    broker.over_remoting(put).await;

    let client = broker.client("one").await;
    let accepted: Vec<_> = client.route(TOPIC).await.queues[0].accepts().collect();
    assert_eq!(accepted, [MessageType::Transaction]);
    let refused = client.try_send(&[message("plain")]).await.status;
    assert_eq!(refused.code(), Code::MessagePropertyConflictWithType);
    client.send(half("paid")).await;
}

#[tokio::test]
async fn nodes_sdk_is_told_its_settings_again_after_a_route() {
    let broker = Broker::start().await;
    let mut client = broker.client("node").await;
    client.headers[1].1 = "HTTP".into();
    let mut commands = client.produce(&[TOPIC]).await;
    client.route(TOPIC).await;
    assert_eq!(
        next(&mut commands).await.settings.unwrap().publishing.unwrap().max_body_size,
        4 << 20
    );
}

#[tokio::test]
async fn a_message_group_keeps_to_one_queue_in_order() {
    let broker = Broker::start().await;
    let client = broker.client("one").await;
    let entry = |n: i64| changed(&n.to_string(), |it| it.system.message_group = Some("a".into()));
    let reply = client.try_send(&Vec::from_iter((0..20).map(entry))).await;
    assert_eq!(Vec::from_iter(reply.entries.iter().map(|it| it.offset)), Vec::from_iter(0..20));
}

#[tokio::test]
async fn a_delayed_message_is_held_back_and_can_be_recalled() {
    let broker = Broker::start().await;
    let client = broker.client("one").await;
    let delayed = |body, delay| {
        let due = Timestamp::from(SystemTime::now() + delay);
        changed(body, |it| it.system.deliver_at = Some(due.into()))
    };
    let handle = client.send(delayed("later", Duration::from_secs(3600))).await.recall_handle;
    assert_eq!(client.try_receive(at_once(simple(TOPIC))).await.0, Code::MessageNotFound);
    let stray = RecallRequest { topic: "refunds".into(), handle: handle.clone() };
    assert_eq!(client.code(path::RECALL, stray).await, Code::BadRequest);
    let recall = RecallRequest { topic: TOPIC.into(), handle };
    assert_eq!(client.call::<RecallReply>(path::RECALL, recall).await.message_id, "later");

    let soon = delayed("soon", Duration::from_millis(100));
    client.send(soon.clone()).await;
    let got = client.receive(simple(TOPIC)).await.system;
    assert_eq!((got.message_type(), got.deliver_at), (MessageType::Delay, soon.system.deliver_at));
    let never = delayed("never", Duration::from_secs(400 * 86_400));
    assert_eq!(client.try_send(&[never]).await.status.code(), Code::IllegalDeliveryTime);
}

#[tokio::test]
async fn a_message_reads_the_same_on_both_protocols() {
    let broker = Broker::start().await;
    let client = broker.client("one").await;
    let sent = changed("abc", |it| {
        it.user_properties = vec![Property { name: "region".into(), value: "欧洲".into() }];
        it.system.tag = Some("paid".into());
        it.system.keys = vec!["order-17".into(), "cart-4".into()];
        it.system.message_group = Some("account-1".into());
        it.system.trace_context = Some("00-4bf9".into());
        it.system.born_host = "till-3".into();
        it.system.born_at = Some(Timestamp(1_700_000_000_123).into());
    });
    client.send(sent.clone()).await;

    let got = client.receive(simple(TOPIC)).await;
    let checksum = "900150983CD24FB0D6963F7D28E17F72".into();
    let system = SystemProperties {
        body_digest: Some(Digest { kind: DigestKind::Md5.into(), checksum }),
        body_encoding: Encoding::Identity.into(),
        message_type: MessageType::Fifo.into(),
        delivery_attempt: Some(1),
        queue_offset: Some(0),
        queue_id: got.system.queue_id,
        stored_at: got.system.stored_at,
        receipt_handle: got.system.receipt_handle.clone(),
        invisible_for: simple(TOPIC).invisible_for,
        ..sent.system.clone()
    };
    assert_eq!(got, Message { system, ..sent });

    let consumer = broker.remoting().await.consumer("classic").subscribe(TOPIC);
    let got = consumer.start_at(StartAt::Oldest).stream().await.unwrap().next().await.unwrap();
    assert_eq!((got.id(), got.tag(), &got.body()[..]), ("abc", Some("paid"), &b"abc"[..]));
    assert_eq!(got.keys().collect::<Vec<_>>(), ["order-17", "cart-4"]);
    let properties =
        [("region", "欧洲"), ("__SHARDINGKEY", "account-1"), ("TRACE_CONTEXT", "00-4bf9")];
    assert_eq!(got.properties().collect::<Vec<_>>(), properties);
}
