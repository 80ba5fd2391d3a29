//! Every Remoting request, with what it needs.

use std::collections::BTreeSet;

use halfmoon_protocol::remoting::codes::request::*;
use halfmoon_protocol::remoting::codes::response;
use halfmoon_protocol::remoting::tools::PARKED_TOPIC;
use halfmoon_protocol::remoting::{Encoding, Frame};
use halfmoon_protocol::{OffsetId, names};
use serde_json::json;

use crate::stage::Needs::{All, Nothing};
use crate::stage::*;
use crate::wire::{GROUP, TOPIC, send};

const READER: Needs = All(&["subscribe topic orders"]);
const RESPONDER: Needs = All(&["publish topic orders", "publish topic DefaultCluster_REPLY_TOPIC"]);
const MEMBER: Needs = All(&["subscribe group shipping"]);
const ON_TOPIC: Needs = All(&["any topic orders"]);
const ON_GROUP: Needs = All(&["any group shipping"]);
const TOPIC_OWNER: Needs = All(&["administer topic orders"]);
const GROUP_OWNER: Needs = All(&["administer group shipping"]);

/// A request's code, the topic that it names if that is not [`TOPIC`], and what it needs.
#[rustfmt::skip]
const TABLE: &[(&[i16], &str, Needs)] = &[
    (&[ROUTE], "", Nothing),
    (&[SEND, SEND_V2, SEND_BATCH, RECALL], "", PUBLISHER),
    (&[SEND_REPLY, SEND_REPLY_V2], "", RESPONDER),
    (&[SEND, SEND_V2], "%RETRY%shipping", MEMBER),
    (&[SEND, SEND_V2], "%DLQ%shipping", MEMBER),
    // These go by the stored message, whatever topic they name.
    (&[END_TRANSACTION], "orders-other", PUBLISHER),
    (&[SEND_BACK], "orders-other", CONSUMER),
    (&[VIEW_MESSAGE], "orders-other", READER),
    (&[PULL, LITE_PULL, COMMIT_OFFSET, LOCK_QUEUES], "", CONSUMER),
    (&[PULL], "%RETRY%shipping", MEMBER),
    (&[QUERY_OFFSET], "", All(&["any topic orders", "subscribe group shipping"])),
    (&[HEARTBEAT, UNLOCK_QUEUES], "", MEMBER),
    (&[QUERY_BY_KEY], "", READER),
    (&[QUERY_BY_KEY], PARKED_TOPIC, SEARCHER),
    (&[MIN_OFFSET, MAX_OFFSET, OFFSET_AT_TIME, EARLIEST_STORE_TIME], "", ON_TOPIC),
    (&[TOPIC_SETTINGS, TOPIC_STATS], "", ON_TOPIC),
    (&[GROUP_MEMBERS, GROUP_SETTINGS], "", ON_GROUP),
    (&[UNREGISTER, CHECK_SUBSCRIPTION, CLUSTERS, PUT_VALUE, GET_VALUE, DELETE_VALUE], "", ANY_USER),
    (&[READERS_OF_TOPIC], "", All(&["observe topic orders"])),
    (&[CONSUME_STATS, CONSUMERS], "", All(&["observe group shipping"])),
    (&[TOPIC_NAMES, TOPICS_OF_CLUSTER, SYSTEM_ROUTES, SYSTEM_TOPICS, TOPIC_TABLE], "", OBSERVER),
    (&[GROUP_TABLE, ALL_CONSUME_STATS, PRODUCERS, ALL_PRODUCERS], "", OBSERVER),
    (&[RUNTIME_INFO, COUNTER, SETTINGS, NAME_SERVER_SETTINGS], "", OBSERVER),
    (&[CONSUME_DIRECTLY], "", All(&["administer group shipping", "subscribe topic orders"])),
    (&[RESUME_CHECKS, CHANGE_SETTINGS, CLOSE_TO_PRODUCERS, OPEN_TO_PRODUCERS], "", ADMINISTRATOR),
    (&[PUT_GROUP, RESET_OFFSETS, INSPECT_CONSUMER, DELETE_GROUP], "", GROUP_OWNER),
    (&[PUT_TOPIC, DELETE_ROUTE, DELETE_TOPIC], "", TOPIC_OWNER),
];

/// A request that has every field which any request requires.
fn request(stage: &Stage, code: i16, topic: &str) -> Frame {
    let offset_id = OffsetId { broker: stage.broker.addresses.broker, position: stage.message };
    let message_id = if code == END_TRANSACTION { "half".into() } else { offset_id.to_string() };
    let (message, half) = (stage.message.0.to_string(), stage.half.0.to_string());
    let mut frame = Frame::request(code, &());
    for (value, names) in [
        (topic, "topic originTopic"),
        (GROUP, "consumerGroup group groupName"),
        ("shop", "producerGroup"),
        (&message_id, "msgId"),
        (&message, "offset"),
        (&half, "commitLogOffset"),
        ("0", "queueId sysFlag bornTimestamp flag queueOffset commitOffset commitOrRollback"),
        ("0", "suspendTimeoutMillis subVersion timestamp delayLevel beginTimestamp endTimestamp"),
        ("4", "maxMsgNums maxNum readQueueNums writeQueueNums"),
        ("6", "perm"),
        ("x", "key recallHandle clientID clientId cluster statsName statsKey brokerName namespace"),
    ] {
        names.split(' ').for_each(|name| frame.fields.push_text(name, value));
    }
    frame.with_json(&json!({
        "clientID": "x", "clientId": "x", "group": GROUP, "groupName": GROUP, "consumerGroup": GROUP,
        "subscriptionData": {"topic": topic, "subString": "*"},
        "mqSet": [{"topic": topic, "brokerName": "broker-a", "queueId": 0}],
        "consumerDataSet":
            [{"groupName": GROUP, "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING"}],
    }))
}

fn reception(answer: &Frame) -> Reception {
    let remark = answer.remark.as_deref().unwrap_or_default();
    assert!(!remark.contains("the field") && !remark.contains("body cannot be read"), "{remark}");
    let reception = Reception::of_refusal(remark);
    assert!(reception == Reception::Served || answer.code == response::NO_PERMISSION, "{answer:?}");
    assert!(reception == Reception::Served || answer.body.is_empty(), "{answer:?}");
    reception
}

#[tokio::test]
async fn each_request_is_served_to_those_who_have_what_it_needs_and_to_no_others() {
    let stage = Stage::set().await;
    for &(codes, topic, needs) in TABLE {
        let topic = if topic.is_empty() { TOPIC } else { topic };
        for &code in codes {
            for (nth, (caller, expected)) in stage.callers(needs).await.into_iter().enumerate() {
                let mut wire = stage.broker.connect().await.signing_as(caller.as_ref());
                let answer = wire.call(request(&stage, code, topic)).await;
                assert_eq!(
                    reception(&answer),
                    expected,
                    "{code} on {topic}, caller {nth}: {answer:?}"
                );
            }
        }
    }
}

#[tokio::test]
async fn the_table_has_every_request_that_the_broker_serves() {
    let stage = Stage::set().await;
    let (mut wire, mut served) = (stage.connect(&stage.root).await, BTreeSet::new());
    for codes in Vec::from_iter(0..=i16::MAX).chunks(512) {
        for &code in codes {
            wire.write(Frame { encoding: Encoding::Binary, ..Frame::request(code, &()) }).await;
        }
        for _ in codes {
            let answer = wire.response().await;
            let remark = answer.remark.unwrap_or_default();
            if !remark.contains("does not support request") && !remark.contains("never allows") {
                // Requests are numbered from 1.
                served.insert((answer.opaque - 1) as i16);
            }
        }
    }
    assert_eq!(served, TABLE.iter().flat_map(|row| row.0).copied().collect());
}

#[tokio::test]
async fn nobody_learns_even_which_requests_there_are() {
    let stage = Stage::set().await;
    let answer = stage.broker.connect().await.call(Frame::request(9999, &())).await;
    assert_eq!(reception(&answer), Reception::Unsigned);
}

#[tokio::test]
async fn a_second_name_for_a_field_does_not_get_a_send_past_the_check() {
    let stage = Stage::set().await;
    let mut wire = stage.connect(&stage.user(&["publish topic orders"]).await).await;
    let mut both = send("sly", &[]);
    both.fields.push_text("topic", &names::retry_topic(GROUP));
    assert_eq!(reception(&wire.call(both).await), Reception::NotAllowed);
}

#[tokio::test]
async fn every_request_must_be_signed_and_a_connection_stays_with_its_user() {
    let stage = Stage::set().await;
    let mut wire = stage.connect(&stage.root).await;
    wire.expect_success(send("signed", &[])).await;
    let mut wire = wire.signing_as(None);
    assert_eq!(reception(&wire.call(send("unsigned", &[])).await), Reception::Unsigned);
    let mut wire = wire.signing_as(Some(&stage.user(&["publish topic orders"]).await));
    assert!(wire.call(send("other", &[])).await.remark.unwrap().contains("another user"));
}

#[tokio::test]
async fn a_client_with_a_stale_secret_does_not_lock_out_its_neighbour() {
    let stage = Stage::set().await;
    let shop = stage.user(&["publish topic orders"]).await;
    let stale = halfmoon_protocol::Credentials::new(shop.user.clone(), "last year's");
    let mut stale = stage.connect(&stale).await;
    for _ in 0..50 {
        assert_eq!(reception(&stale.call(send("stale", &[])).await), Reception::WrongSecret);
    }
    stage.connect(&shop).await.expect_success(send("fresh", &[])).await;
}
