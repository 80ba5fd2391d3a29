//! What is refused, and what one connection can cost.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, stream};
use halfmoon_protocol::grpc::*;
use halfmoon_protocol::limits;
use http_body_util::{Full, StreamBody};
use hyper::body::Frame;
use tonic::body::Body;

use crate::harness::{Broker, TOPIC, changed, eventually, message, next, replies, simple};

#[tokio::test]
async fn a_bad_message_is_refused_with_its_code_and_its_batch_is_not_stored() {
    let broker = Broker::start().await;
    let client = broker.client("one").await;
    let property = |name: &str, value: &str| Property { name: name.into(), value: value.into() };
    let with = |properties| changed("bad", |it| it.user_properties = properties);
    let bad = |change: fn(&mut Message)| changed("bad", change);
    let cases = [
        (Code::IllegalTopic, bad(|it| it.topic = "two words".into())),
        (Code::IllegalTopic, bad(|it| it.topic = "TBW102".into())),
        (Code::IllegalTopic, bad(|it| it.topic = "%DLQ%shipping".into())),
        (Code::IllegalMessageId, bad(|it| it.system.message_id.clear())),
        (Code::IllegalMessageTag, bad(|it| it.system.tag = Some("a\u{2}TRAN_MSG".into()))),
        (Code::IllegalMessageGroup, bad(|it| it.system.message_group = Some(" ".into()))),
        (Code::IllegalMessagePropertyKey, with(vec![property("TRAN_MSG", "true")])),
        (Code::IllegalMessagePropertyKey, with(vec![property("a", "b\u{2}PGROUP\u{1}c")])),
        (Code::MessagePropertiesTooLarge, with(vec![property("a", &"b".repeat(40_000))])),
        (Code::MessagePropertiesTooLarge, with(vec![Property::default(); 100_000])),
        (Code::MessagePropertyConflictWithType, bad(|it| it.system.message_type = 6)),
        (
            Code::MessagePropertyConflictWithType,
            bad(|it| it.system.set_message_type(MessageType::Fifo)),
        ),
        (Code::MessageBodyTooLarge, bad(|it| it.body = vec![0; limits::BODY_BYTES + 1].into())),
        (Code::PayloadTooLarge, bad(|it| it.body = vec![0; 2 * limits::BODY_BYTES].into())),
    ];
    for (code, bad) in cases {
        let status = client.try_send(&[message("good"), bad]).await.status;
        assert_eq!(status.code(), code, "{}", status.message);
    }
    let too_many = vec![message("good"); limits::BATCH_MESSAGES + 1];
    assert_eq!(client.try_send(&too_many).await.status.code(), Code::BadRequest);
    assert_eq!(broker.published().await, 0);
}

#[tokio::test]
async fn a_call_that_makes_no_sense_leaves_the_connection_usable() {
    let broker = Broker::start().await;
    let mut client = broker.client("one").await;
    let noise: [&[u8]; 4] = [b"", b"\0\0\0\0\x09short", b"\0\0\0\0\x02\xff\xff", b"\x01\0\0\0\0"];
    for path in [path::SEND, path::END_TRANSACTION, path::RECEIVE, path::ACK] {
        for noise in noise {
            let response = client.post(path, Body::new(Full::new(Bytes::from(noise)))).await;
            let status = next(&mut replies::<StatusReply>(response)).await.status;
            assert_eq!(status.code(), Code::BadRequest, "{path} {noise:?}");
        }
    }
    let unknown = client.post("/apache.rocketmq.v2.Admin/ChangeLogLevel", Body::empty()).await;
    assert_eq!(unknown.headers()["grpc-status"], "12");
    client.send(message("good")).await;
    client.headers.clear();
    assert_eq!(client.route(TOPIC).await.status.code(), Code::ClientIdRequired);
}

#[tokio::test]
async fn a_connection_serves_a_limited_number_of_clients() {
    let broker = Broker::start().await;
    let mut client = broker.client("one").await;
    for nth in 0..=limits::CLIENTS_PER_CONNECTION {
        client.headers[0].1 = nth.to_string();
        let code = client.code(path::HEARTBEAT, HeartbeatRequest::default()).await;
        assert_eq!(code == Code::Ok, nth < limits::CLIENTS_PER_CONNECTION);
    }
    drop(client);
    eventually(async || broker.admin().status().await.unwrap().clients == 0).await;
}

#[tokio::test]
async fn sends_that_never_finish_arriving_are_refused_past_a_limit() {
    let broker = Broker::start().await;
    let client = broker.client("one").await;
    let mut start = vec![0; limits::BODY_BYTES];
    start[1..5].copy_from_slice(&(limits::BODY_BYTES as u32).to_be_bytes());
    let start = Bytes::from(start);
    let endless = || {
        let start = Ok::<_, Infallible>(Frame::data(start.clone()));
        Body::new(StreamBody::new(stream::iter([start]).chain(stream::pending())))
    };
    let mut sends: FuturesUnordered<_> =
        (0..17).map(|_| client.post(path::SEND, endless())).collect();
    let status = next(&mut replies::<StatusReply>(sends.next().await.unwrap())).await.status;
    assert_eq!(status.code(), Code::TooManyRequests);
    broker.client("two").await.send(message("good")).await;
}

#[tokio::test]
async fn a_consumer_that_stops_reading_is_given_no_more_and_holds_up_nobody() {
    let broker = Broker::start().await;
    let (stuck, other) = (broker.client("stuck").await, broker.client("other").await);
    other.send(changed("largest", |it| it.body = vec![7; limits::BODY_BYTES].into())).await;
    let of_group =
        |nth: u32| ReceiveRequest { group: format!("g{nth}").as_str().into(), ..simple(TOPIC) };

    let mut unread = Vec::new();
    for nth in 0..7 {
        unread.push(stuck.open::<ReceiveReply>(path::RECEIVE, stream::iter([of_group(nth)])).await);
    }
    assert_eq!(stuck.try_receive(of_group(7)).await.0, Code::TooManyRequests);
    assert_eq!(other.receive(of_group(7)).await.body.len(), limits::BODY_BYTES);
    drop(unread);
    eventually(async || stuck.try_receive(of_group(8)).await.0 == Code::Ok).await;
}
