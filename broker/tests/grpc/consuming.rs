//! Simple and push consumers. The lease rules have their own scenarios in `tests/rules`.

use std::io::Write;
use std::time::Duration;

use halfmoon_protocol::grpc::*;
use halfmoon_protocol::remoting::codes::request;
use halfmoon_protocol::remoting::{Frame, SysFlag, headers};
use halfmoon_protocol::{Compression, api, names, properties};

use crate::harness::{
    Broker, Client, GROUP, TOPIC, at_once, changed, eventually, handle, message, push, simple,
};

async fn with_one_message() -> (Broker, Client) {
    let broker = Broker::start().await;
    let client = broker.client("one").await;
    client.send(message("paid")).await;
    (broker, client)
}

#[tokio::test]
async fn only_what_is_acknowledged_stays_away_after_a_restart() {
    let (broker, client) = with_one_message().await;
    assert!(client.ack(&client.receive(push()).await).await.is_ok());
    client.send(message("packed")).await;
    client.receive(push()).await;

    let broker = broker.restart().await;
    let [one, two] = [broker.client("one").await, broker.client("two").await];
    one.try_receive(at_once(push())).await;
    assert_eq!(one.code(path::NOTIFY_TERMINATION, HeartbeatRequest::default()).await, Code::Ok);
    assert_eq!(two.receive(push()).await.body, "packed");
    assert_eq!(two.try_receive(at_once(push())).await.0, Code::MessageNotFound);
}

#[tokio::test]
async fn a_push_consumer_keeps_its_messages_through_a_planned_restart() {
    let (broker, client) = with_one_message().await;
    let held = client.receive(push()).await;

    let broker = broker.restart().await;
    let long_polling_timeout = Some(wire_duration(Duration::from_secs(2)));
    let poll = ReceiveRequest { long_polling_timeout, ..push() };
    assert_eq!(broker.client("two").await.try_receive(poll).await.0, Code::MessageNotFound);
    assert!(broker.client("one").await.ack(&held).await.is_ok());
}

#[tokio::test]
async fn a_simple_consumer_sets_its_own_time_and_loses_a_lease_that_runs_out() {
    let (_broker, client) = with_one_message().await;
    let first = client.receive(simple(TOPIC)).await;
    assert!(client.change(&first, Duration::from_secs(7200)).await.status.is_ok());
    assert_eq!(client.try_receive(at_once(simple(TOPIC))).await.0, Code::MessageNotFound);
    assert!(client.change(&first, Duration::from_millis(1)).await.status.is_ok());

    let second = client.receive(simple(TOPIC)).await;
    assert_eq!((&*second.topic.name, second.system.delivery_attempt), (TOPIC, Some(2)));
    let late = client.change(&first, Duration::from_secs(60)).await;
    assert_eq!(
        (late.status.code(), late.receipt_handle),
        (Code::InvalidReceiptHandle, handle(&first))
    );
    assert!(late.status.message.contains("INVALID_RECEIPT_HANDLE"));
    assert!(client.ack(&second).await.is_ok());
}

#[tokio::test]
async fn a_push_consumers_failures_follow_the_groups_ladder_to_a_dead_letter() {
    let (broker, client) = with_one_message().await;
    let retries = api::Retries { max_retries: Some(2), ..Default::default() };
    let new = api::NewGroup { name: GROUP.into(), retries };
    broker.admin().create_group(&new).await.unwrap();
    for attempt in 1..=3 {
        let failed = client.receive(push()).await;
        assert_eq!(failed.system.delivery_attempt, Some(attempt));
        assert!(client.change(&failed, Duration::from_secs(3600)).await.status.is_ok());
    }
    let letters = ReceiveRequest { group: "undertaker".into(), ..simple("%DLQ%shipping") };
    let origin = DeadLetter { topic: TOPIC.into(), message_id: "paid".into() };
    assert_eq!(client.receive(letters).await.system.dead_letter, Some(origin));
}

#[tokio::test]
async fn a_consumer_can_bury_a_message_any_number_of_times() {
    let (broker, client) = with_one_message().await;
    let receipt_handle = handle(&client.receive(push()).await);
    let (group, topic) = (GROUP.into(), TOPIC.into());
    let bury = DeadLetterRequest { group, topic, receipt_handle, delivery_attempt: 17 };
    for _ in 0..2 {
        assert_eq!(client.code(path::FORWARD_TO_DEAD_LETTERS, bury.clone()).await, Code::Ok);
    }
    assert_eq!(broker.admin().group(GROUP).await.unwrap().group.dead_letters, 1);
}

#[tokio::test]
async fn a_handle_counts_only_for_its_topic() {
    let (_broker, client) = with_one_message().await;
    client.route("refunds").await;
    let stray = Message { topic: "refunds".into(), ..client.receive(simple(TOPIC)).await };
    assert_eq!(client.ack(&stray).await.code(), Code::InvalidReceiptHandle);
}

#[tokio::test]
async fn a_handle_counts_only_for_its_group() {
    let (_broker, client) = with_one_message().await;
    assert!(client.ack(&client.receive(simple(TOPIC)).await).await.is_ok());
    let stray = client.receive(ReceiveRequest { group: "billing".into(), ..simple(TOPIC) }).await;
    assert_eq!(client.ack(&stray).await.code(), Code::InvalidReceiptHandle);
}

#[tokio::test]
async fn a_member_is_listed_and_its_messages_go_to_another_when_it_leaves() {
    let (broker, one) = with_one_message().await;
    let members = async || {
        let members = broker.admin().group(GROUP).await.unwrap().members;
        Vec::from_iter(members.into_iter().map(|member| member.client_id))
    };
    let [two, three] = [broker.client("two").await, broker.client("three").await];
    one.receive(push()).await;
    assert_eq!(members().await, ["one"]);
    let metrics = broker.metrics().await;
    let consumers = metrics.lines().find(|it| it.starts_with("rocketmq_consumer_connections"));
    assert!(consumers.unwrap().contains(r#"protocol_type="grpc_v2""#), "{metrics}");

    assert_eq!(one.code(path::NOTIFY_TERMINATION, HeartbeatRequest::default()).await, Code::Ok);
    assert_eq!(two.receive(push()).await.system.delivery_attempt, Some(1));
    drop(two);
    assert_eq!(three.receive(push()).await.system.delivery_attempt, Some(2));
    eventually(async || members().await == ["three"]).await;
}

#[tokio::test]
async fn a_client_keeps_what_it_received_on_its_new_connection_when_the_old_one_closes() {
    let (broker, old) = with_one_message().await;
    old.receive(push()).await;
    let new = broker.client("one").await;
    new.send(message("packed")).await;
    let held = new.receive(push()).await;
    drop(old);
    assert_eq!(new.receive(push()).await.body, "paid");
    assert!(new.ack(&held).await.is_ok());
}

#[tokio::test]
async fn a_poll_ends_before_the_deadline_of_its_call() {
    let broker = Broker::start().await;
    let mut client = broker.client("one").await;
    client.route(TOPIC).await;
    client.headers.push((header::TIMEOUT, "600000u".into()));
    let poll = tokio::time::timeout(Duration::from_secs(30), client.try_receive(simple(TOPIC)));
    assert_eq!(poll.await.unwrap().0, Code::MessageNotFound);
}

#[tokio::test]
async fn the_most_negative_wait_is_no_wait() {
    let (_broker, client) = with_one_message().await;
    let mut wait = wire_duration(Duration::ZERO);
    wait.seconds = i64::MIN;
    let request = ReceiveRequest { long_polling_timeout: Some(wait), ..simple(TOPIC) };
    assert_eq!(client.receive(request).await.body, "paid");
}

#[tokio::test]
async fn a_receive_is_filtered() {
    let (_broker, client) = with_one_message().await;
    client.send(changed("wanted", |it| it.system.tag = Some("eu".into()))).await;
    let with = |expression: &str| {
        let filter =
            FilterExpression { kind: FilterKind::Sql.into(), expression: expression.into() };
        ReceiveRequest { filter, ..simple(TOPIC) }
    };
    assert_eq!(client.try_receive(with("TAGS = ")).await.0, Code::IllegalFilterExpression);
    assert_eq!(client.receive(with("TAGS = 'eu'")).await.body, "wanted");
}

#[tokio::test]
async fn a_compressed_body_is_unpacked_or_else_becomes_a_dead_letter() {
    let broker = Broker::start().await;
    let zlib = |body: &[u8]| {
        let mut packer = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(body).unwrap();
        packer.finish().unwrap()
    };
    for body in [b"not zlib".to_vec(), zlib(b"paid")] {
        let header = headers::Send {
            topic: TOPIC.into(),
            default_topic: Some(names::AUTO_CREATE_TOPIC.into()),
            sys_flag: SysFlag::default().with_compression(Some(Compression::Zlib)),
            properties: [(properties::ID, "id"), ("WAIT", "true")].into_iter().collect(),
            ..Default::default()
        };
        broker.over_remoting(Frame::request(request::SEND_V2, &header).with_body(body)).await;
    }
    let client = broker.client("one").await;
    let mut got = Vec::new();
    eventually(async || {
        got = client.try_receive(simple(TOPIC)).await.1;
        !got.is_empty()
    })
    .await;
    assert_eq!((&got[0].body[..], &got[0].user_properties[..]), (&b"paid"[..], &[][..]));
    let (admin, all) = (broker.admin(), api::Filter::default());
    let letters = admin.dead_letters(GROUP, &all, Default::default()).await.unwrap().items;
    let letters = Vec::from_iter(letters.iter().map(|it| (it.reason, it.deliveries)));
    assert_eq!(letters, [(api::Reason::UnreadableBody, 0)]);
}
