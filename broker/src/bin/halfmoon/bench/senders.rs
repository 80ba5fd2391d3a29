//! The sending side: one task for each send in flight, and the clock of a run at a fixed rate.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use halfmoon_client::{Client, Message, Outcome, Received, TransactionalProducer};
use halfmoon_protocol::Name;

use super::grpc;
use super::run::Run;
use super::stamp::Stamp;
use super::workload::{FilterKind, Mode, tag};

/// What `--filter sql` tests. It holds the same text as the tag.
pub const SQL_PROPERTY: &str = "stage";

/// One connection.
#[derive(Clone)]
pub struct Sender {
    run: Arc<Run>,
    topics: Arc<[Name]>,
    client: Client,
    producer: Option<TransactionalProducer>,
    /// Sends in their place, if there is one.
    grpc: Option<grpc::Client>,
}

impl Sender {
    pub async fn new(run: &Arc<Run>, topics: &Arc<[Name]>, client: Client) -> Result<Self> {
        let checked = run.clone();
        let check = move |half| std::future::ready(Ok(answer(&checked, &half)));
        let grpc = match &run.workload.grpc {
            Some(address) => Some(grpc::Client::producer(run, address, topics).await?),
            None => None,
        };
        let producer = match run.workload.is_transactional() && grpc.is_none() {
            true => {
                Some(client.transactional_producer(&run.workload.name, &**topics, check).await?)
            }
            false => None,
        };
        Ok(Self { run: run.clone(), topics: topics.clone(), client, producer, grpc })
    }

    /// Sends, one after another, until the run has had enough.
    pub async fn keep_sending(self, lane: u32) -> Result<()> {
        let Run { workload, id, tally, .. } = &*self.run;
        let deliver_at = workload.timer().map(|timer| tally.lock().started_at + timer);
        let mut random = fastrand::Rng::new();
        while let Some((sequences, due)) = self.run.next_send().await {
            let first = sequences.start;
            let turn = (first / u64::from(workload.batch)) as usize;
            let topic = &self.topics[turn % self.topics.len()];
            let stamp = |sequence| Stamp { run: *id, lane, sequence, due };
            if let Some(grpc) = &self.grpc {
                let body = stamp(first).body(workload.size as usize, &mut random);
                grpc.send(&self.run, topic, stamp(first), body).await?;
                self.run.acknowledge(sequences, due);
                continue;
            }
            let mut message = |sequence| {
                let message = self.message(topic, stamp(sequence), &mut random);
                deliver_at.into_iter().fold(message, Message::deliver_at)
            };
            match &self.producer {
                Some(producer) => {
                    let transaction = producer.prepare(message(first)).await?;
                    match (workload.mode, workload.commits(first)) {
                        (Mode::Checks, _) => drop(transaction),
                        (_, true) => transaction.commit(),
                        (_, false) => transaction.rollback(),
                    }
                }
                None if workload.batch == 1 => drop(self.client.send(message(first)).await?),
                None => drop(self.client.send_batch(sequences.clone().map(message)).await?),
            }
            self.run.acknowledge(sequences, due);
        }
        Ok(())
    }

    fn message(&self, topic: &Name, stamp: Stamp, random: &mut fastrand::Rng) -> Message {
        let workload = &self.run.workload;
        let mut message = Message::new(topic, stamp.body(workload.size as usize, random))
            .tag(tag(stamp.sequence))
            .key(itoa::Buffer::new().format(stamp.key()));
        if workload.filter == Some(FilterKind::Sql) {
            message = message.property(SQL_PROPERTY, tag(stamp.sequence));
        }
        if workload.ordered {
            message = message.order_by(itoa::Buffer::new().format(stamp.lane));
        }
        match workload.delay {
            Some(delay) if workload.mode == Mode::Checks => message.first_check_after(delay),
            _ => message,
        }
    }

    pub async fn flush(&self) {
        self.client.flush().await;
    }
}

fn answer(run: &Run, half: &Received) -> Outcome {
    if run.answer_check(half.body()) { Outcome::Commit } else { Outcome::Rollback }
}

/// Releases messages as they fall due. It needs a thread, because Tokio's timers would add up to a
/// millisecond to every latency.
pub fn pace(run: &Run, started: Instant, rate: u32) {
    let mut released = 0;
    while !run.due.is_closed() {
        let next = Duration::from_secs(released + 1) / rate;
        std::thread::sleep(next.saturating_sub(started.elapsed()));
        let due = (started.elapsed().as_nanos() * u128::from(rate) / 1_000_000_000) as u64;
        run.due.add_permits((due - released) as usize);
        released = due;
    }
}
