//! A grant on one thing gives no way round to another.

use halfmoon_protocol::api::{Action, NewJob};
use halfmoon_protocol::remoting::codes::request;
use halfmoon_protocol::remoting::headers::{Pull, ViewMessage};
use halfmoon_protocol::remoting::record::Record;
use halfmoon_protocol::remoting::{Frame, PullFlags};
use halfmoon_protocol::{Verdict, names, properties};
use serde_json::json;

use crate::revocation::join_producers;
use crate::stage::{Stage, basic};
use crate::wire::{GROUP, TOPIC, Wire, bodies, pull_of, send, verdict};

pub async fn join_consumers(wire: &mut Wire, client: &str, tags: &str) {
    let heartbeat = json!({"clientID": client, "consumerDataSet": [{
        "groupName": GROUP, "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING",
        "subscriptionDataSet": [{"topic": TOPIC, "subString": tags}],
    }]});
    wire.expect_success(Frame::request(request::HEARTBEAT, &()).with_json(&heartbeat)).await;
}

#[tokio::test]
async fn a_member_that_may_not_read_a_topic_does_not_get_it_as_dead_letters() {
    let stage = Stage::set().await;
    let mut reader = stage.connect(&stage.root).await;
    join_consumers(&mut reader, "reader", "paid").await;
    let mut outsider = stage.connect(&stage.user(&["subscribe group shipping"]).await).await;
    join_consumers(&mut outsider, "outsider", "salary").await;
    let grants = ["subscribe group shipping", "subscribe topic orders"];
    let mut rival = stage.connect(&stage.user(&grants).await).await;
    join_consumers(&mut rival, "rival", "refunded").await;
    for tag in ["salary", "refunded", "paid"] {
        reader.store(send(tag, &[(properties::TAG, tag)])).await;
    }

    let as_subscribed = Pull { flags: PullFlags::default(), ..pull_of(TOPIC, 0) };
    assert_eq!(bodies(&reader.pull(&as_subscribed).await), ["paid"]);
    let dead_letters = outsider.pull(&pull_of(&names::dead_letter_topic(GROUP), 0)).await;
    assert_eq!(bodies(&dead_letters), ["refunded"]);
}

#[tokio::test]
async fn whoever_may_watch_as_a_tool_cannot_export_what_others_left_there() {
    let stage = Stage::set().await;
    let group = serde_json::from_str(r#"{"name": "TOOLS_CONSUMER"}"#).unwrap();
    stage.admin.create_group(&group).await.unwrap();
    let export = "GET /api/groups/TOOLS_CONSUMER/dead-letters/export";
    let grants = [("subscribe topic orders", 403), ("subscribe group TOOLS_CONSUMER", 200)];
    for (grant, status) in grants {
        let user = stage.user(&[grant]).await;
        assert_eq!(stage.http(export, &basic(Some(&user)), "").await.status, status, "{grant}");
    }
}

#[tokio::test]
async fn a_reply_goes_to_the_user_that_asked_whoever_else_has_its_client_id() {
    let stage = Stage::set().await;
    let mut wires = Vec::new();
    for _ in 0..3 {
        let mut wire = stage.connect(&stage.user(&["publish topic orders"]).await).await;
        join_producers(&mut wire, "shop").await;
        wires.push(wire);
    }
    let requester = &mut wires[1];
    requester.store(send("price?", &[(properties::REPLY_TO_CLIENT, "shop")])).await;

    let mut responder = stage.connect(&stage.root).await;
    let asked = Record::decode_all(responder.pull(&pull_of(TOPIC, 1)).await.body).unwrap();
    let reply_to = |address| Frame {
        code: request::SEND_REPLY_V2,
        ..send("17", &[(properties::REPLY_TO_CLIENT, address)])
    };
    let remark = responder.call(reply_to("shop")).await.remark.unwrap();
    assert!(remark.contains("the requester is not connected"), "{remark}");
    let address = asked[0].message.properties.get(properties::REPLY_TO_CLIENT).unwrap();
    responder.write(reply_to(address)).await;
    assert_eq!(requester.asked().await.body, "17");
}

#[tokio::test]
async fn a_refusal_names_no_topic_or_group_that_the_request_did_not() {
    let stage = Stage::set().await;
    let group = serde_json::from_str(r#"{"name": "shipping"}"#).unwrap();
    stage.admin.create_group(&group).await.unwrap();
    stage.admin.start_job(&NewJob::for_all(Action::Discard, Some(GROUP.into()))).await.unwrap();
    let user = stage.user(&[]).await;
    let (mut wire, view) =
        (stage.connect(&user).await, ViewMessage { position: stage.message, topic: None });
    let commit = verdict(stage.half, "half", Some(Verdict::Commit), false);
    for request in [commit, Frame::request(request::VIEW_MESSAGE, &view)] {
        let remark = wire.call(request).await.remark.unwrap();
        assert!(remark.ends_with("--topic NAME`"), "{remark}");
    }
    for route in ["GET /api/jobs/1", "GET /api/jobs/1/results", "POST /api/jobs/1/cancel"] {
        let body = stage.http(route, &basic(Some(&user)), "{}").await.body;
        assert!(body.contains("--group NAME") && !body.contains(GROUP), "{body}");
    }
}
