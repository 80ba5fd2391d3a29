//! Several members in one group, under traffic that never pauses for them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use halfmoon_client::{Consumer, ConsumerBuilder, Message};
use halfmoon_tests::Log;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::shop::{Shop, logging, noting, text};

pub const QUEUES: u16 = 8;

/// One delivery of a numbered message.
#[derive(Clone, Debug)]
pub struct Seen {
    pub member: &'static str,
    pub queue: u16,
    pub number: u64,
}

/// Numbered messages, sent to each queue in turn, and who received them.
pub struct Traffic {
    pub seen: Log<Seen>,
    stop: CancellationToken,
    sending: JoinHandle<u64>,
}

impl Traffic {
    pub fn start(shop: &Shop) -> Self {
        let (client, topic) = (shop.client.clone(), shop.topic.clone());
        let stop = CancellationToken::new();
        let stopped = stop.clone();
        let sending = tokio::spawn(async move {
            let mut sent = 0;
            while !stopped.is_cancelled() {
                let message = Message::new(&topic, sent.to_string()).tag("paid");
                client.send(message.order_by((sent % 8).to_string())).await.unwrap();
                sent += 1;
                sleep(Duration::from_millis(5)).await;
            }
            sent
        });
        Self { seen: Log::default(), stop, sending }
    }

    pub async fn join(&self, member: &'static str, consumer: ConsumerBuilder) -> Consumer {
        let seen = self.seen.clone();
        noting(consumer, move |got| {
            seen.push(Seen { member, queue: got.queue(), number: text(got).parse().unwrap() });
        })
        .await
    }

    /// Waits until a run of fresh messages shows each queue read by its owner, and by no one else.
    pub async fn await_owners(&self, owners: [&str; QUEUES as usize]) {
        const RUN: usize = 10 * QUEUES as usize;
        let before = self.seen.entries().len();
        let is_settled = |seen: &[Seen]| {
            let run = &seen[seen.len().saturating_sub(RUN)..];
            let queues: BTreeSet<_> = run.iter().map(|it| it.queue).collect();
            seen.len() >= before + RUN
                && queues.len() == owners.len()
                && run.iter().all(|it| it.member == owners[usize::from(it.queue)])
        };
        self.seen.until(&format!("the owners {owners:?}"), is_settled).await;
    }

    /// Stops sending, waits until every message has been received, and gives all deliveries.
    pub async fn finish(self) -> Vec<Seen> {
        self.stop.cancel();
        let sent = self.sending.await.unwrap();
        let has_all = |seen: &[Seen]| {
            seen.iter().map(|it| it.number).collect::<BTreeSet<_>>().into_iter().eq(0..sent)
        };
        self.seen.until("every message", has_all).await
    }
}

/// Panics if a message came before the one ahead of it in its queue. Repeats are allowed.
pub fn assert_in_order(seen: &[Seen]) {
    let mut next = BTreeMap::new();
    for it in seen {
        let next = next.entry(it.queue).or_insert(it.number % 8);
        assert!(it.number <= *next, "{it:?} overtook {next}");
        *next = (*next).max(it.number + 8);
    }
}

async fn join_and_leave(tune: fn(ConsumerBuilder) -> ConsumerBuilder) -> Vec<Seen> {
    let shop = Shop::open(QUEUES).await;
    let traffic = Traffic::start(&shop);
    let join = async |name| {
        let client = halfmoon_tests::Broker::patient_options().name(name);
        let client = client.connect(shop.broker.address()).await.unwrap();
        traffic.join(name, tune(client.consumer(&shop.group).subscribe(&shop.topic))).await
    };
    let b = join("b").await;
    traffic.await_owners(["b"; 8]).await;
    let (a, _c) = (join("a").await, join("c").await);
    traffic.await_owners(["a", "a", "a", "b", "b", "b", "c", "c"]).await;
    b.shutdown().await.unwrap();
    traffic.await_owners(["a", "a", "a", "a", "c", "c", "c", "c"]).await;
    drop(a);
    traffic.await_owners(["c"; 8]).await;
    traffic.finish().await
}

#[tokio::test]
async fn members_divide_the_queues_and_lose_nothing_through_joins_and_leaves() {
    join_and_leave(|consumer| consumer).await;
}

#[tokio::test]
async fn ordered_members_hand_queues_over_in_order_and_without_a_repeat() {
    let seen = join_and_leave(ConsumerBuilder::ordered).await;
    assert_in_order(&seen);
    assert_eq!(seen.iter().map(|it| it.number).collect::<BTreeSet<_>>().len(), seen.len());
}

#[tokio::test]
async fn every_broadcast_member_gets_every_new_message_and_stores_no_offset() {
    let shop = Shop::open(2).await;
    shop.send_all(["before"]).await;
    halfmoon_tests::eventually("it to be visible", async || shop.published().await == 1).await;
    let first = logging(shop.member().await.broadcast()).await;
    let second = logging(shop.member().await.broadcast()).await;
    shop.send_all(0..4).await;

    for (consumer, log) in [first, second] {
        let mut got = log.at_least(4).await;
        got.sort();
        assert_eq!(got, ["0", "1", "2", "3"]);
        consumer.shutdown().await.unwrap();
    }
    assert_eq!(shop.committed().await, 0);
}
