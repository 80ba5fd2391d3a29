//! A consumer against a broker that moves offsets, refuses reports and withdraws locks on cue.

use std::future::pending;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use halfmoon_client::{ConnectOptions, ConsumerBuilder};
use halfmoon_protocol::remoting::bodies::{self, BrokerQueue, LockQueues, LockedQueues, Members};
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::record::Record;
use halfmoon_protocol::remoting::{Frame, SysFlag, headers};
use halfmoon_protocol::{Message, Position, QueueId, QueueOffset, Timestamp};
use halfmoon_tests::{Log, Scripted};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use crate::shop::{next, take_texts, text};

/// Serves one queue of `orders` that holds "0", "1" and "2", to a group of one.
struct Stage {
    consumer: ConsumerBuilder,
    commits: Log<i64>,
    _broker: Scripted,
}

impl Stage {
    /// `cue` may answer any request about that queue in the broker's place.
    async fn set(cue: impl Fn(&Frame) -> Option<Frame> + Send + Sync + 'static) -> Self {
        let (commits, member) = (Log::default(), Arc::new(OnceCell::<String>::new()));
        let (log, listed) = (commits.clone(), Arc::clone(&member));
        let broker = Scripted::broker(move |frame| {
            let is_retry = frame.fields.get("topic").is_some_and(|topic| topic != "orders");
            let answer = match frame.code {
                _ if is_retry => None,
                request::GROUP_MEMBERS => {
                    let clients = listed.get().map(Into::into).into_iter().collect();
                    Some(Frame::success(&()).with_json(&Members { clients }))
                }
                _ => cue(&frame).or_else(|| usual_answer(&frame, &log)),
            };
            async move { if let Some(answer) = answer { answer } else { pending().await } }
        });
        let broker = broker.await;
        let options = ConnectOptions::new().request_timeout(Duration::from_secs(300));
        let client = options.connect(&broker.address).await.unwrap();
        member.set(client.id().into()).unwrap();
        Self { consumer: client.consumer("billing").subscribe("orders"), commits, _broker: broker }
    }
}

fn usual_answer(frame: &Frame, commits: &Log<i64>) -> Option<Frame> {
    Some(match frame.code {
        request::QUERY_OFFSET => Frame::failure(response::QUERY_NOT_FOUND, ""),
        request::COMMIT_OFFSET => {
            commits.push(frame.header::<headers::CommitOffset>().unwrap().offset);
            Frame::success(&())
        }
        request::LOCK_QUEUES => {
            let LockQueues { queues, .. } = frame.json().unwrap();
            Frame::success(&()).with_json(&LockedQueues { queues })
        }
        request::PULL => {
            let records: Vec<_> =
                (pull_offset(frame).filter(|&at| at < 3)?..3).map(record).collect();
            pulled(response::SUCCESS, 3).with_body(Record::encode_all(&records))
        }
        _ => Frame::success(&()),
    })
}

fn pull_offset(frame: &Frame) -> Option<u64> {
    (frame.code == request::PULL).then(|| frame.header::<headers::Pull>().unwrap().offset as u64)
}

fn pulled(code: i16, next: u64) -> Frame {
    Frame::response(code, &headers::Pulled { next: QueueOffset(next), ..Default::default() })
}

fn record(offset: u64) -> Record {
    let host = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 1);
    let message = Message {
        topic: "orders".into(),
        properties: Default::default(),
        body: offset.to_string().into(),
        body_crc: 0,
        compression: None,
        flag: 0,
        born_at: Timestamp(0),
        born_host: host,
    };
    Record {
        message,
        queue: QueueId(0),
        offset: QueueOffset(offset),
        position: Position(offset),
        transaction: SysFlag::default(),
        stored_at: Timestamp(0),
        store_host: host.into(),
        redeliveries: 0,
    }
}

/// Answers the first pull at the end of the queue with `frame`, and holds that offset's others.
fn at_the_end(frame: Frame) -> impl Fn(&Frame) -> Option<Frame> {
    let is_first = AtomicBool::new(true);
    move |request| {
        let is_due = pull_offset(request) == Some(3) && is_first.swap(false, Ordering::Relaxed);
        is_due.then(|| frame.clone())
    }
}

#[tokio::test]
async fn a_running_consumer_obeys_an_offset_reset() {
    let queue =
        BrokerQueue { topic: "orders".into(), broker: "scripted".into(), queue: QueueId(0) };
    let table = bodies::offset_table_json(&[(queue, QueueOffset(1))].into());
    let mut reset = Frame::one_way(request::OFFSETS_RESET, &()).with_body(table);
    reset.fields.push_text("group", "billing");

    for order in [reset, pulled(response::PULL_OFFSET_MOVED, 1)] {
        let stage = Stage::set(at_the_end(order)).await;
        // With no room to fetch, the order can come only after the last message is finished.
        let mut messages = stage.consumer.prefetch(1).stream().await.unwrap();
        assert_eq!(take_texts(&mut messages, 5).await, ["0", "1", "2", "1", "2"]);
    }
}

#[tokio::test]
async fn a_reset_forwards_abandons_what_was_fetched() {
    let stage = Stage::set(at_the_end(pulled(response::PULL_OFFSET_MOVED, 50))).await;
    let _messages = stage.consumer.stream().await.unwrap();
    stage.commits.until("the new offset", |commits| commits.contains(&50)).await;
}

#[tokio::test]
async fn a_jump_past_expired_messages_spares_those_already_fetched() {
    let oldest = QueueOffset(50);
    let jump = headers::Pulled { next: oldest, min: oldest, ..Default::default() };
    let stage = Stage::set(at_the_end(Frame::response(response::PULL_OFFSET_MOVED, &jump))).await;
    let mut messages = stage.consumer.stream().await.unwrap();
    take_texts(&mut messages, 1).await;
    stage.commits.until("a commit", |commits| commits.contains(&1)).await;
    assert_eq!(take_texts(&mut messages, 2).await, ["1", "2"]);
    stage.commits.until("the jump", |commits| commits.contains(&50)).await;
}

#[tokio::test]
async fn a_failed_message_that_the_broker_will_not_take_back_stays_unfinished() {
    let refusal = Frame::failure(response::NO_PERMISSION, "on cue");
    let stage =
        Stage::set(move |it| (it.code == request::SEND_BACK).then(|| refusal.clone())).await;
    let mut messages = stage.consumer.stream().await.unwrap();
    take_texts(&mut messages, 1).await;
    next(&mut messages).await.retry_later();
    take_texts(&mut messages, 1).await;

    let again = next(&mut messages).await;
    assert_eq!((&*text(&again), again.redeliveries()), ("1", 1));
    let commits = stage.commits.until("a commit", |commits| commits.last() >= Some(&1)).await;
    assert_eq!(commits.last(), Some(&1));
    again.ack();
    stage.commits.until("the last commit", |commits| commits.contains(&3)).await;
}

#[tokio::test]
async fn an_ordered_consumer_hands_nothing_out_while_its_lock_is_withheld() {
    let (is_withheld, refusals) = (Arc::new(AtomicBool::new(false)), Log::default());
    let (withholds, log) = (Arc::clone(&is_withheld), refusals.clone());
    let stage = Stage::set(move |frame| {
        let is_lock = frame.code == request::LOCK_QUEUES && withholds.load(Ordering::Relaxed);
        (is_lock && frame.json::<LockQueues>().unwrap().queues[0].topic == "orders").then(|| {
            log.push(());
            Frame::success(&()).with_json(&LockedQueues { queues: Vec::new() })
        })
    });
    let stage = stage.await;
    let mut messages = stage.consumer.ordered().stream().await.unwrap();
    take_texts(&mut messages, 1).await;

    is_withheld.store(true, Ordering::Relaxed);
    refusals.at_least(2).await;
    assert!(timeout(Duration::from_millis(500), messages.next()).await.is_err());
    is_withheld.store(false, Ordering::Relaxed);
    // This broker stores no offset, so the new lease starts over.
    assert_eq!(take_texts(&mut messages, 3).await, ["0", "1", "2"]);
}

#[tokio::test]
async fn giving_up_forbids_a_retry_even_at_the_clients_limit() {
    let levels = Log::default();
    let log = levels.clone();
    let stage = Stage::set(move |frame| {
        if frame.code == request::SEND_BACK {
            log.push(frame.header::<headers::SendBack>().unwrap().delay_level);
        }
        None
    });
    let stage = stage.await;
    let mut messages = stage.consumer.max_redeliveries(0).stream().await.unwrap();
    next(&mut messages).await.give_up();
    assert_eq!(levels.at_least(1).await, [-1]);
    next(&mut messages).await.retry_later();
    assert_eq!(levels.at_least(2).await, [-1, 0]);
}

#[tokio::test]
async fn an_idle_consumer_commits_again_in_case_a_late_hand_over_rewound_the_offset() {
    let stage = Stage::set(|_| None).await;
    let mut messages = stage.consumer.stream().await.unwrap();
    take_texts(&mut messages, 3).await;
    stage.commits.until("a repeated commit", |commits| commits.ends_with(&[3, 3])).await;
}
