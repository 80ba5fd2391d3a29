//! Pulls, membership, offsets and look-ups.

use halfmoon_protocol::api::Deletion;
use halfmoon_protocol::remoting::bodies::Members;
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::headers::{
    CommitOffset, GroupName, Offset, Pull, Pulled, QueryByKey, QueryOffset, SendBack, TopicName,
    ViewMessage,
};
use halfmoon_protocol::remoting::record::Record;
use halfmoon_protocol::remoting::{Frame, PullFlags};
use halfmoon_protocol::{QueueId, Verdict, names, properties};

use crate::wire::*;

/// A pull that goes by the connection's heartbeat.
fn push_pull(offset: i64) -> Pull {
    Pull { flags: PullFlags::default(), ..pull_of(TOPIC, offset) }
}

fn outcome(pulled: &Frame) -> (i16, u64, Vec<String>) {
    (pulled.code, pulled.header::<Pulled>().unwrap().next.0, bodies(pulled))
}

async fn stored_offset(wire: &mut Wire) -> u64 {
    let query = QueryOffset { group: GROUP.into(), topic: TOPIC.into(), ..Default::default() };
    let answer = wire.expect_success(Frame::request(request::QUERY_OFFSET, &query)).await;
    answer.header::<Offset>().unwrap().offset.0
}

async fn find(wire: &mut Wire, topic: &str, key: &str) -> Vec<String> {
    let (topic, key) = (topic.into(), key.into());
    let query =
        QueryByKey { topic, key, max_messages: 64, from: 0, until: i64::MAX, key_is_id: false };
    bodies(&wire.call(Frame::request(request::QUERY_BY_KEY, &query)).await)
}

#[tokio::test]
async fn a_held_pull_blocks_nothing_and_ends_when_a_message_arrives_or_its_time_is_up() {
    let broker = Broker::start().await;
    let mut wire = broker.connect().await;
    wire.store(send("first", &[])).await;
    let flags = PullFlags { may_wait: true, has_subscription: true, commits: false };
    let timed_out = wire.pull(&Pull { flags, wait_millis: 50, ..pull_of(TOPIC, 1) }).await;
    assert_eq!(outcome(&timed_out), (response::PULL_NOTHING_NEW, 1, vec![]));

    let held = Pull { flags, wait_millis: 50_000, ..pull_of(TOPIC, 1) };
    wire.write(Frame::request(request::PULL, &held)).await;
    wire.store(send_to("elsewhere", "unrelated", &[])).await;
    broker.connect().await.store(send("second", &[])).await;
    assert_eq!(outcome(&wire.response().await), (response::SUCCESS, 2, vec!["second".into()]));
    let beyond = wire.pull(&pull_of(TOPIC, 17)).await;
    assert_eq!(outcome(&beyond), (response::PULL_OFFSET_MOVED, 2, vec![]));
}

#[tokio::test]
async fn a_pull_is_filtered_by_its_own_connection_and_what_a_rival_wants_becomes_a_dead_letter() {
    let broker = Broker::start().await;
    let mut old = broker.consumer("old", "paid").await;
    let mut new = broker.consumer("new", "paid || refunded").await;
    for tag in ["paid", "refunded", "ignored"] {
        old.store(send(tag, &[(properties::TAG, tag)])).await;
    }
    assert_eq!(bodies(&new.pull(&push_pull(0)).await), ["paid", "refunded"]);
    assert_eq!(
        outcome(&old.pull(&push_pull(0)).await),
        (response::SUCCESS, 3, vec!["paid".into()])
    );
    assert_eq!(
        outcome(&old.pull(&push_pull(1)).await),
        (response::PULL_NOTHING_MATCHED, 3, vec![])
    );
    let dead_letters = old.pull(&pull_of(&names::dead_letter_topic(GROUP), 0)).await;
    assert_eq!(bodies(&dead_letters), ["refunded"]);

    let stranger = broker.connect().await.pull(&push_pull(0)).await;
    assert_eq!(stranger.code, response::SUBSCRIPTION_NOT_FOUND);
}

#[tokio::test]
async fn members_hear_of_each_join_and_leave() {
    let broker = Broker::start().await;
    let mut stays = broker.consumer("stays", "*").await;
    let mut members_after_notice = async || {
        assert_eq!(stays.asked().await.code, request::MEMBERS_CHANGED);
        let question = Frame::request(request::GROUP_MEMBERS, &GroupName { group: GROUP.into() });
        stays.expect_success(question).await.json::<Members>().unwrap().clients
    };
    assert_eq!(members_after_notice().await, ["stays"]);
    let visits = broker.consumer("visits", "*").await;
    assert_eq!(members_after_notice().await, ["stays", "visits"]);
    drop(visits);
    assert_eq!(members_after_notice().await, ["stays"]);
}

#[tokio::test]
async fn an_offset_that_nobody_waits_for_is_seen_at_once_and_outlasts_a_stop() {
    let broker = Broker::start().await;
    let mut wire = broker.connect().await;
    for body in ["first", "second"] {
        wire.store(send(body, &[])).await;
    }
    let commit =
        CommitOffset { group: GROUP.into(), topic: TOPIC.into(), queue: QueueId(0), offset: 1 };
    wire.write(Frame::one_way(request::COMMIT_OFFSET, &commit)).await;
    assert_eq!(stored_offset(&mut wire).await, 1);
    let flags = PullFlags { commits: true, has_subscription: true, may_wait: false };
    wire.pull(&Pull { flags, commit_offset: 2, ..pull_of(TOPIC, 2) }).await;

    let broker = broker.restart().await;
    let mut wire = broker.connect().await;
    assert_eq!(stored_offset(&mut wire).await, 2);
    assert_eq!(bodies(&wire.pull(&pull_of(TOPIC, 0)).await), ["first", "second"]);
}

#[tokio::test]
async fn a_dead_letter_keeps_its_message_and_names_where_it_came_from() {
    let broker = Broker::start().await;
    let mut wire = broker.connect().await;
    let sent = [(properties::TAG, "paid"), (properties::KEYS, "order-17"), ("colour", "red")];
    let position = wire.store(send("order", &sent)).await;
    let first = Record::decode(&mut wire.pull(&pull_of(TOPIC, 0)).await.body).unwrap();
    let report = SendBack { position, group: GROUP.into(), delay_level: -1, ..Default::default() };
    wire.expect_success(Frame::request(request::SEND_BACK, &report)).await;

    let topic = names::dead_letter_topic(GROUP);
    let dead = Record::decode(&mut wire.pull(&pull_of(&topic, 0)).await.body).unwrap();
    assert_eq!((&dead.message.topic, dead.redeliveries), (&topic, 1));
    let first_id = first.offset_id().to_string();
    let origin = [(properties::ORIGINAL_TOPIC, TOPIC), (properties::ORIGINAL_OFFSET_ID, &first_id)];
    for (name, value) in first.message.properties.iter().chain(sent).chain(origin) {
        assert_eq!(dead.message.properties.get(name), Some(value));
    }
    assert_eq!(find(&mut wire, &topic, "order").await, ["order"]);
}

#[tokio::test]
async fn look_ups_find_what_was_delivered_and_no_half_that_was_not() {
    let broker = Broker::start().await;
    let mut wire = broker.connect().await;
    for (topic, body) in [(TOPIC, "first"), ("elsewhere", "other"), (TOPIC, "second")] {
        wire.store(send_to(topic, body, &[(properties::KEYS, "alice order-17")])).await;
    }
    let position = wire.store(half("third")).await;
    let view = Frame::request(request::VIEW_MESSAGE, &ViewMessage { position, topic: None });
    assert_eq!(wire.call(view.clone()).await.code, response::SYSTEM_ERROR);
    assert!(find(&mut wire, TOPIC, "third").await.is_empty());
    wire.expect_success(verdict(position, "third", Some(Verdict::Commit), false)).await;

    let broker = broker.restart().await;
    let mut wire = broker.connect().await;
    assert_eq!(find(&mut wire, TOPIC, "order-17").await, ["second", "first"]);
    assert_eq!(find(&mut wire, TOPIC, "third").await, ["third"]);
    assert_eq!(Record::decode(&mut wire.expect_success(view).await.body).unwrap().offset.0, 2);
}

#[tokio::test]
async fn a_running_consumer_reads_a_recreated_topic_from_its_start() {
    let broker = Broker::start().await;
    let mut wire = broker.consumer("a", "*").await;
    wire.store(send("old", &[])).await;
    assert_eq!(bodies(&wire.pull(&push_pull(0)).await), ["old"]);
    let delete = TopicName { topic: TOPIC.into() };
    let flags = PullFlags { commits: true, ..PullFlags::default() };
    let caught_up = Pull { flags, commit_offset: 1, ..push_pull(1) };
    wire.pull(&caught_up).await;
    wire.expect_success(Frame::request(request::DELETE_TOPIC, &delete)).await;
    for body in ["first", "second"] {
        wire.store(send(body, &[])).await;
    }
    assert_eq!(outcome(&wire.pull(&caught_up).await), (response::PULL_OFFSET_MOVED, 0, vec![]));
    assert_eq!(stored_offset(&mut wire).await, 0);
    assert_eq!(bodies(&wire.pull(&push_pull(0)).await), ["first", "second"]);
}

#[tokio::test]
async fn a_pull_that_is_held_for_retries_ends_when_their_group_is_deleted() {
    let broker = Broker::start().await;
    let (mut wire, retries) = (broker.connect().await, names::retry_topic(GROUP));
    wire.store(send_to(&retries, "again", &[])).await;
    let flags = PullFlags { may_wait: true, has_subscription: true, commits: false };
    let held = Pull { flags, wait_millis: 50_000, ..pull_of(&retries, 1) };
    wire.write(Frame::request(request::PULL, &held)).await;
    wire.store(send("stored only once the pull is held", &[])).await;

    broker.admin().delete_group(GROUP, Deletion { force: true, dry_run: false }).await.unwrap();
    assert_eq!(outcome(&wire.response().await), (response::PULL_OFFSET_MOVED, 0, vec![]));
}
