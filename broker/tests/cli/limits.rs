//! Each stated limit, just inside, just outside and far outside, on a broker whose memory is capped.

use halfmoon_protocol::filter::{EXPRESSION_BYTES, NESTING_LIMIT};
use halfmoon_protocol::limits::*;
use halfmoon_protocol::remoting::bodies::{
    self, ConsumeStyle, Heartbeat, Sharing, StartFrom, Subscription,
};
use halfmoon_protocol::remoting::codes::request;
use halfmoon_protocol::remoting::codes::response::*;
use halfmoon_protocol::remoting::headers::{CommitOffset, Pull, PutTopic};
use halfmoon_protocol::remoting::{Frame, batch};
use halfmoon_protocol::{Properties, properties};
use tokio::io::AsyncWriteExt;

use crate::pressure::Capped;
use crate::wire::*;

fn text(length: usize) -> String {
    "x".repeat(length)
}

fn heartbeat(client: &str, producers: usize, consumers: usize, topics_each: usize) -> Frame {
    let name = |number: usize| format!("n{number}").into();
    let subscription = |number| Subscription { topic: name(number), ..Default::default() };
    let consumer = |number| bodies::Consumer {
        group: name(number),
        style: ConsumeStyle::Pull,
        sharing: Sharing::Broadcast,
        start: StartFrom::Newest,
        subscriptions: (0..topics_each).map(subscription).collect(),
    };
    Frame::request(request::HEARTBEAT, &()).with_json(&Heartbeat {
        client: client.into(),
        producers: (0..producers).map(|number| bodies::Producer { group: name(number) }).collect(),
        consumers: (0..consumers).map(consumer).collect(),
    })
}

fn pull_where(condition: String) -> Frame {
    let (expression, expression_type) = (Some(condition), Some("SQL92".into()));
    Frame::request(request::PULL, &Pull { expression, expression_type, ..pull_of(TOPIC, 0) })
}

fn commit_as(group: &str) -> Frame {
    let commit = CommitOffset { group: group.into(), topic: TOPIC.into(), ..Default::default() };
    Frame::request(request::COMMIT_OFFSET, &commit)
}

/// The limit, a size far past it, the code that refuses, and a request of a given size.
type Case = (usize, usize, i16, fn(usize) -> Frame);

const FAR: usize = FRAME_BYTES - 4096;
const CASES: [Case; 15] = [
    (BODY_BYTES, FAR, MESSAGE_ILLEGAL, |size| send("a", &[]).with_body(vec![0; size])),
    (BODY_BYTES, FAR, MESSAGE_ILLEGAL, |size| {
        // The most messages that fit, which is the most memory for a batch.
        let entry = |body: Vec<u8>| batch::Entry {
            flag: 0,
            body: body.into(),
            properties: Properties::default(),
        };
        let mut body = Vec::new();
        (0..size / 22 - 1).for_each(|_| entry(vec![]).encode(&mut body));
        entry(vec![0; size % 22]).encode(&mut body);
        let mut send = send_to("batches", "a", &[]).with_body(body);
        send.fields.push_text("m", "true");
        send
    }),
    (PROPERTIES_BYTES, FAR, MESSAGE_ILLEGAL, |size| {
        send("a", &[("p", &text(size - "UNIQ_KEY.a.p..".len()))])
    }),
    (SCHEDULE_AHEAD.as_secs() as usize, 1 << 62, MESSAGE_ILLEGAL, |seconds| {
        send("a", &[(properties::DELAY_SECONDS, &seconds.to_string())])
    }),
    (TOPIC_NAME_BYTES, FAR, INVALID_PARAMETER, |size| send_to(&text(size), "a", &[])),
    (CONSUMER_GROUP_NAME_BYTES, FAR, INVALID_PARAMETER, |size| commit_as(&text(size))),
    (PRODUCER_GROUP_NAME_BYTES, 30_000, INVALID_PARAMETER, |size| {
        send("a", &[(properties::TRANSACTIONAL, "true"), (properties::PRODUCER_GROUP, &text(size))])
    }),
    (CLIENT_ID_BYTES, FAR, INVALID_PARAMETER, |size| heartbeat(&text(size), 0, 0, 0)),
    (PRODUCER_GROUPS_PER_CONNECTION, 40_000, INVALID_PARAMETER, |groups| {
        heartbeat("a", groups, 0, 0)
    }),
    (CONSUMER_GROUPS_PER_CONNECTION, 5_000, INVALID_PARAMETER, |groups| {
        heartbeat("a", 0, groups, 0)
    }),
    (SUBSCRIPTIONS_PER_CONNECTION, 100_000, INVALID_PARAMETER, |topics| {
        heartbeat("a", 0, 1, topics)
    }),
    (REQUEST_BODY_BYTES, FAR, INVALID_PARAMETER, |size| {
        let mut body = br#"{"clientID":"a"}"#.to_vec();
        body.resize(size, b' ');
        Frame::request(request::HEARTBEAT, &()).with_body(body)
    }),
    (QUEUES_PER_TOPIC as usize, 65_535, INVALID_PARAMETER, |queues| {
        let queues = queues.try_into().unwrap();
        let (topic, read_queues, write_queues) = ("wide".into(), queues, queues);
        let put =
            PutTopic { topic, read_queues, write_queues, permissions: 6, ..Default::default() };
        Frame::request(request::PUT_TOPIC, &put)
    }),
    (EXPRESSION_BYTES, FAR, SUBSCRIPTION_INVALID, |size| {
        pull_where(format!("UNIQ_KEY <> '{}'", text(size - "UNIQ_KEY <> ''".len())))
    }),
    (NESTING_LIMIT, 30_000, SUBSCRIPTION_INVALID, |depth| {
        pull_where(format!("{}TRUE{}", "(".repeat(depth), ")".repeat(depth)))
    }),
];

#[tokio::test]
async fn each_size_is_accepted_up_to_its_limit_and_refused_past_it() {
    let broker = Capped::start("");
    let mut wire = broker.connect().await;
    for (nth, (limit, far, code, request)) in CASES.into_iter().enumerate() {
        for (size, expected) in [(limit, SUCCESS), (limit + 1, code), (far, code)] {
            let response = wire.call(request(size)).await;
            assert_eq!(response.code, expected, "case {nth} at {size}: {:?}", response.remark);
        }
    }
    broker.assert_peak_below(500);
}

#[tokio::test]
async fn the_largest_frame_is_answered_and_a_larger_one_closes_before_it_arrives() {
    let broker = Capped::start("");
    let (mut wire, mut empty) = (broker.connect().await, Vec::new());
    Frame { opaque: 1, ..send("a", &[]).with_body("") }.encode(&mut empty);
    let largest = send("a", &[]).with_body(vec![0; FRAME_BYTES + 4 - empty.len()]);
    assert_eq!(wire.call(largest).await.code, MESSAGE_ILLEGAL);
    for length in [FRAME_BYTES as u32 + 1, u32::MAX] {
        let mut wire = broker.connect().await;
        wire.socket.write_u32(length).await.unwrap();
        assert_eq!(wire.read().await, None);
    }
    broker.assert_peak_below(300);
}

#[tokio::test]
async fn past_the_limit_on_connections_strangers_give_way_and_then_newcomers_are_closed() {
    let broker = Capped::start("--max-connections 20");
    let mut clients = Vec::new();
    for _ in 0..20 {
        let mut strangers = Vec::new();
        for _ in 0..20 {
            strangers.push(broker.connect().await);
        }
        let mut client = broker.connect().await;
        client.store(send("let in", &[])).await;
        clients.push(client);
    }
    for _ in 0..500 {
        assert_eq!(broker.connect().await.read().await, None);
    }
    for client in &mut clients {
        client.store(send("still in", &[])).await;
    }
    broker.shell.ok("status");
    broker.logs("raise --max-connections");
}

#[tokio::test]
#[ignore = "takes minutes in a debug build; `make test-limits` runs it"]
async fn topics_and_groups_are_accepted_up_to_their_limits_and_refused_past_them() {
    let broker = Capped::start("");
    let mut wire = broker.connect().await;
    wire.store(send("first", &[])).await;
    // That send's topic, and those for traces and replies.
    let present = 3;
    let topics: fn(usize) -> Frame = |number| send_to(&format!("t{number}"), "a", &[]);
    let groups: fn(usize) -> Frame = |number| commit_as(&format!("g{number}"));
    for (room, request) in [(TOPICS - present, topics), (GROUPS, groups)] {
        let mut accepted = 0;
        for first in (0..2 * room).step_by(1000) {
            for number in first..first + 1000 {
                wire.write(request(number)).await;
            }
            for _ in 0..1000 {
                let code = wire.response().await.code;
                assert!(matches!(code, SUCCESS | NO_PERMISSION), "{code}");
                accepted += usize::from(code == SUCCESS);
            }
        }
        assert_eq!(accepted, room);
    }
    wire.store(send("last", &[])).await;
    broker.assert_peak_below(700);
}
