//! What has begun under a permission ends with it: held pulls, memberships and checks.

use std::time::Duration;

use halfmoon_protocol::remoting::bodies::{LockedQueues, Members};
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::headers::{GroupName, Pull};
use halfmoon_protocol::remoting::{Frame, PullFlags};
use halfmoon_protocol::{Verdict, api, properties};
use serde_json::json;

use crate::side_doors::join_consumers;
use crate::stage::{Reception, Stage, grant};
use crate::wire::{
    Broker, GROUP, PRODUCERS, TOPIC, Wire, bodies, half_to, pull_of, send, send_to, verdict,
};

/// Starts a pull at the end of the queue, and returns once the broker holds it.
async fn hold_pull(wire: &mut Wire) {
    let flags = PullFlags { has_subscription: true, may_wait: true, ..Default::default() };
    let held = Pull { flags, wait_millis: 60_000, ..pull_of(TOPIC, 1) };
    wire.write(Frame::request(request::PULL, &held)).await;
    wire.expect_success(Frame::request(request::CLUSTERS, &())).await;
}

async fn refusal(wire: &mut Wire) -> Reception {
    Reception::of_refusal(&wire.response().await.remark.unwrap_or_default())
}

pub async fn join_producers(wire: &mut Wire, client: &str) {
    let heartbeat = json!({"clientID": client, "producerDataSet": [{"groupName": PRODUCERS}]});
    wire.expect_success(Frame::request(request::HEARTBEAT, &()).with_json(&heartbeat)).await;
}

#[tokio::test]
async fn a_held_pull_ends_when_either_of_its_grants_or_its_user_goes() {
    let stage = Stage::set().await;
    let grants = ["subscribe topic orders", "subscribe group shipping"];
    for revoked in [Some(grants[0]), Some(grants[1]), None] {
        let user = stage.user(&grants).await;
        let mut wire = stage.connect(&user).await;
        hold_pull(&mut wire).await;
        match revoked {
            Some(it) => _ = stage.admin.revoke(&user.user, &[grant(it)]).await.unwrap(),
            None => stage.admin.remove_user(&user.user).await.unwrap(),
        }
        let expected =
            if revoked.is_some() { Reception::NotAllowed } else { Reception::WrongSecret };
        assert_eq!(refusal(&mut wire).await, expected);
    }
}

#[tokio::test]
async fn a_held_pull_outlasts_a_change_to_other_users() {
    let stage = Stage::set().await;
    let mut wire = stage.connect(&stage.root).await;
    hold_pull(&mut wire).await;
    let shop = stage.user(&["publish topic orders"]).await;
    stage.connect(&shop).await.expect_success(send("news", &[])).await;
    assert_eq!(bodies(&wire.response().await), ["news"]);
}

#[tokio::test]
async fn a_member_that_loses_a_topic_leaves_its_queues_to_those_who_can_read_them() {
    let stage = Stage::set().await;
    let topic = [grant("subscribe topic orders")];
    let grants = ["subscribe topic orders", "subscribe group shipping"];
    let (one, other) = (stage.user(&grants).await, stage.user(&grants).await);
    let (mut others_wire, mut wire) = (stage.connect(&other).await, stage.connect(&one).await);
    join_consumers(&mut others_wire, "other", "*").await;
    join_consumers(&mut wire, "one", "*").await;
    let mut is_told_of = async |expected: &[&str]| {
        assert_eq!(wire.asked().await.code, request::MEMBERS_CHANGED);
        let question = Frame::request(request::GROUP_MEMBERS, &GroupName { group: GROUP.into() });
        let members: Members = wire.expect_success(question).await.json().unwrap();
        assert_eq!(members.clients, expected);
    };
    is_told_of(&["one", "other"]).await;
    stage.admin.revoke(&one.user, &topic).await.unwrap();
    is_told_of(&["other"]).await;
    // If nobody can read it, they go on sharing their other topics.
    stage.admin.revoke(&other.user, &topic).await.unwrap();
    is_told_of(&["one", "other"]).await;
    stage.admin.grant(&one.user, &topic).await.unwrap();
    is_told_of(&["one"]).await;
}

#[tokio::test]
async fn a_topic_that_is_lost_does_not_cost_the_locks_of_another() {
    let stage = Stage::set().await;
    let user = stage.user(&["subscribe topic orders", "subscribe group shipping"]).await;
    let queues = ["refunds", TOPIC]
        .map(|topic| json!({"topic": topic, "brokerName": "broker-a", "queueId": 0}));
    let lock = json!({"consumerGroup": GROUP, "clientId": "one", "mqSet": queues});
    let lock = Frame::request(request::LOCK_QUEUES, &()).with_json(&lock);
    stage.connect(&stage.root).await.store(send_to("refunds", "refund", &[])).await;
    let locked: LockedQueues =
        stage.connect(&user).await.expect_success(lock).await.json().unwrap();
    assert_eq!(Vec::from_iter(locked.queues.iter().map(|it| &*it.topic)), [TOPIC]);
}

#[tokio::test]
async fn the_first_user_shuts_out_whoever_was_there_before() {
    let broker = Broker::start().await;
    broker.connect().await.expect_success(send("message", &[])).await;
    let mut consumer = broker.consumer("anonymous", "*").await;
    hold_pull(&mut consumer).await;
    let root =
        json!({"name": "root", "secret": "root's secret", "grants": [api::Grant::ADMINISTRATOR]});
    broker.admin().add_users(&[serde_json::from_value(root).unwrap()]).await.unwrap();

    assert_eq!(refusal(&mut consumer).await, Reception::Unsigned);
    let admin =
        broker.admin().credentials(halfmoon_client::Credentials::new("root", "root's secret"));
    assert_eq!(admin.group(GROUP).await.unwrap().members, []);
    let broker = broker.restart().await;
    assert_eq!(broker.connect().await.call(send("later", &[])).await.code, response::NO_PERMISSION);
}

#[tokio::test]
async fn a_check_goes_only_to_who_may_publish_there_and_holds_up_no_other() {
    let stage = Stage::on(Broker::checking_every(Duration::from_secs(600)).await).await;
    let clerk = stage.user(&["publish topic refunds"]).await;
    let mut wire = stage.connect(&clerk).await;
    join_producers(&mut wire, "clerk").await;

    // The half in `orders` has been due for longer.
    let refund = wire.store(half_to("refunds", "refund", "-1")).await;
    assert_eq!(wire.check().await, (refund, 1));
    stage.admin.grant(&clerk.user, &[grant("publish topic orders")]).await.unwrap();
    assert_eq!(wire.check().await, (stage.half, 1));
}

#[tokio::test]
async fn a_producer_that_has_lost_its_topic_is_not_asked_and_cannot_settle() {
    let stage = Stage::set().await;
    let shop = stage.user(&["publish topic payments"]).await;
    let mut sender = stage.connect(&shop).await;
    let half = sender.store(half_to("payments", "payment", "3600")).await;
    stage.admin.revoke(&shop.user, &[grant("publish topic payments")]).await.unwrap();
    sender.write(verdict(half, "payment", Some(Verdict::Commit), false)).await;
    assert_eq!(refusal(&mut sender).await, Reception::NotAllowed);

    // The sender would be asked first.
    let mut heir = stage.connect(&stage.user(&["publish topic payments"]).await).await;
    join_producers(&mut heir, "heir").await;
    let check = serde_json::from_value(json!({"action": "check", "ids": ["payment"]})).unwrap();
    stage.admin.start_job(&check).await.unwrap();
    assert_eq!(heir.check().await, (half, 1));
}

#[tokio::test]
async fn a_reply_does_not_reach_a_requester_whose_user_is_gone() {
    let stage = Stage::set().await;
    let shop = stage.user(&["publish topic orders"]).await;
    let mut requester = stage.connect(&shop).await;
    join_producers(&mut requester, "requester").await;
    stage.admin.remove_user(&shop.user).await.unwrap();

    let address = format!("requester#user:{}", shop.user);
    let reply = send("reply", &[(properties::REPLY_TO_CLIENT, &address)]);
    let reply = Frame { code: request::SEND_REPLY_V2, ..reply };
    let remark = stage.connect(&stage.root).await.call(reply).await.remark.unwrap();
    assert!(remark.contains("the requester is not connected"), "{remark}");
}
