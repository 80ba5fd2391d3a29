//! Malformed and oversized input gets the protocol's error, or costs only its own connection.

use halfmoon_protocol::remoting::bodies::{Heartbeat, Producer};
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::headers::{self, SendBack};
use halfmoon_protocol::remoting::record::Record;
use halfmoon_protocol::remoting::{Frame, Kind, PullFlags};
use halfmoon_protocol::{Position, limits, names, properties};
use tokio::io::AsyncWriteExt;

use crate::wire::*;

fn with_field(mut frame: Frame, name: &str, value: &str) -> Frame {
    frame.fields.push_text(name, value);
    frame
}

#[tokio::test]
async fn bytes_that_are_no_frame_close_their_connection_after_what_came_before() {
    let broker = Broker::start().await;
    let mut bystander = broker.connect().await;
    let nested = [&[0, 0, 16, 4, 0, 0, 16, 0][..], &[b'['; 4096]].concat();
    let noises: [&[u8]; 6] = [
        b"GET / HTTP/1.1\r\n\r\n",
        &[0, 0, 0, 0],
        &[0, 0, 0, 4, 0, 255, 255, 255],
        &[0, 0, 0, 6, 9, 0, 0, 2, b'{', b'}'],
        &[0, 0, 0, 6, 1, 0, 0, 2, 0, 10],
        &nested,
    ];
    for noise in noises {
        let (mut wire, mut bytes) = (broker.connect().await, Vec::new());
        send("before the noise", &[]).encode(&mut bytes);
        wire.socket.write_all(&[&bytes, noise].concat()).await.unwrap();
        assert_eq!(wire.response().await.code, response::SUCCESS);
        assert_eq!(wire.read().await, None);
    }
    assert_eq!(bodies(&bystander.pull(&pull_of(TOPIC, 0)).await).len(), noises.len());
}

#[tokio::test]
async fn a_bad_request_is_told_why_and_its_connection_goes_on() {
    use response::*;
    let broker = Broker::start().await;
    let mut wire = broker.connect().await;
    wire.store(send("first", &[])).await;
    let long = "x".repeat(limits::PROPERTIES_BYTES);
    let report = SendBack { position: Position(1), group: GROUP.into(), ..Default::default() };
    let huge_topic =
        headers::PutTopic { topic: "t".into(), read_queues: 5000, ..Default::default() };
    let cases = [
        (Frame::request(9999, &()), NOT_SUPPORTED, "9999"),
        (Frame::request(request::SEND_V2, &()), INVALID_PARAMETER, "topic is missing"),
        (with_field(send("a", &[]), "e", "many"), INVALID_PARAMETER, "queueId"),
        (with_field(send("a", &[]), "e", "99999"), INVALID_PARAMETER, "no queue"),
        (with_field(send("a", &[]), "f", "1793"), MESSAGE_ILLEGAL, "compression"),
        (with_field(send("a", &[]), "m", "true"), MESSAGE_ILLEGAL, "batch"),
        (with_field(send_to("new", "a", &[]), "c", ""), TOPIC_NOT_FOUND, "create it"),
        (send("a", &[]).with_body(vec![0; limits::BODY_BYTES + 1]), MESSAGE_ILLEGAL, "body"),
        (send("a", &[("long", &long)]), MESSAGE_ILLEGAL, "properties"),
        (send("a", &[(properties::DELAY_MILLIS, "soon")]), MESSAGE_ILLEGAL, "whole number"),
        (send("a", &[(properties::TRANSACTIONAL, "true")]), MESSAGE_ILLEGAL, "PGROUP"),
        (send_to("../etc", "a", &[]), INVALID_PARAMETER, "topic name"),
        (send_to(&long, "a", &[]), INVALID_PARAMETER, "topic name"),
        (send_to("%RETRY%", "a", &[]), INVALID_PARAMETER, "group name"),
        (send_to("RMQ_SYS_TRANS_HALF_TOPIC", "a", &[]), NO_PERMISSION, "reserves"),
        (Frame::request(request::HEARTBEAT, &()).with_body("{"), INVALID_PARAMETER, "body"),
        (Frame::request(request::SEND_BACK, &report), SYSTEM_ERROR, "position 1"),
        (Frame::request(request::PUT_TOPIC, &huge_topic), INVALID_PARAMETER, "1024"),
        (Frame::request(request::PULL, &pull_of("absent", 0)), TOPIC_NOT_FOUND, "absent"),
    ];
    for (request, code, why) in cases {
        let response = wire.call(request).await;
        let remark = response.remark.unwrap_or_default();
        assert!(response.code == code && remark.contains(why), "{why}: {} {remark}", response.code);
    }
    assert_eq!(bodies(&wire.pull(&pull_of(TOPIC, 0)).await), ["first"]);
}

#[tokio::test]
async fn the_largest_message_still_fits_a_record_as_a_dead_letter() {
    let broker = Broker::start().await;
    let mut wire = broker.connect().await;
    let (topic, group) = ("t".repeat(limits::TOPIC_NAME_BYTES), "g".repeat(120));
    let filler = "x".repeat(limits::PROPERTIES_BYTES - "UNIQ_KEY.a.long..".len());
    let largest = send_to(&topic, "a", &[("long", &filler)]).with_body(vec![0; limits::BODY_BYTES]);
    let position = wire.store(largest).await;
    let report =
        SendBack { position, group: group.as_str().into(), delay_level: -1, ..Default::default() };
    wire.expect_success(Frame::request(request::SEND_BACK, &report)).await;
    let mut pulled = wire.pull(&pull_of(&names::dead_letter_topic(&group), 0)).await;
    let message = Record::decode(&mut pulled.body).unwrap().message;
    assert_eq!(message.body.len(), limits::BODY_BYTES);
    assert!(message.properties.as_wire().len() <= i16::MAX as usize);

    let copy = send_to(&names::retry_topic(&group), "a", &[]);
    wire.store(with_field(copy, "i", message.properties.as_wire())).await;
}

#[tokio::test]
async fn what_one_connection_can_make_the_broker_hold_is_limited() {
    let broker = Broker::start().await;
    let mut wire = broker.connect().await;
    wire.store(send("first", &[])).await;
    let producers = (0..=limits::PRODUCER_GROUPS_PER_CONNECTION)
        .map(|number| Producer { group: number.to_string().into() });
    let crowd = Heartbeat { client: "a".into(), producers: producers.collect(), consumers: vec![] };
    let refused = wire.call(Frame::request(request::HEARTBEAT, &()).with_json(&crowd)).await;
    assert_eq!(refused.code, response::INVALID_PARAMETER);

    let flags = PullFlags { may_wait: true, has_subscription: true, commits: false };
    let expression = Some("x".repeat(60_000));
    let pull = headers::Pull { flags, expression, wait_millis: 50_000, ..pull_of(TOPIC, 1) };
    for _ in 0..300 {
        wire.write(Frame::request(request::PULL, &pull)).await;
    }
    assert_eq!(wire.response().await.code, response::SYSTEM_BUSY);
}

#[tokio::test]
async fn a_client_that_never_reads_holds_nobody_up() {
    let broker = Broker::start().await;
    let (mut deaf, mut wire) = (broker.connect().await, broker.connect().await);
    wire.store(send("large", &[]).with_body(vec![0; 1 << 20])).await;
    for _ in 0..200 {
        deaf.write(Frame::request(request::PULL, &pull_of(TOPIC, 0))).await;
    }
    wire.write(Frame { kind: Kind::OneWay, ..send("small", &[]) }).await;
    wire.store(send("last", &[])).await;
    assert_eq!(bodies(&wire.pull(&pull_of(TOPIC, 1)).await), ["small", "last"]);
    broker.restart().await;
}
