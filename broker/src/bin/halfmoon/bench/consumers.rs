//! The receiving side: each group's consumer, and the reader of a backlog.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use halfmoon_client::{Client, Filter, Messages, StartAt};
use halfmoon_protocol::Name;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::run::Run;
use super::senders::SQL_PROPERTY;
use super::stamp::Stamp;
use super::workload::{FilterKind, Mode, TAGS, Workload};

/// What stock clients ask for in one pull.
pub const PULL_BATCH: usize = 32;
/// The longest that a consumer may take to start reading.
const JOINING: Duration = Duration::from_secs(120);

pub async fn join(
    workload: &Workload,
    topics: &[Name],
    client: Client,
    group: u16,
) -> Result<Messages> {
    let filter = match workload.filter {
        None => Filter::all(),
        Some(FilterKind::Tag) => Filter::tags([TAGS[0]]),
        Some(FilterKind::Sql) => Filter::sql(format!("{SQL_PROPERTY} = '{}'", TAGS[0])),
    };
    let mut consumer = match workload.broadcast {
        true => client.consumer(format!("{}-broadcast", workload.name)).broadcast(),
        false => client.consumer(workload.nth_name(group)),
    };
    if workload.ordered {
        consumer = consumer.ordered();
    }
    for topic in topics {
        consumer = consumer.subscribe_with(topic, filter.clone());
    }
    let messages = consumer.pull_batch(PULL_BATCH).start_at(StartAt::Newest).stream().await?;
    // A consumer takes up its topics one by one, which under load would last into the measurement.
    // It stores an offset as soon as it has a queue.
    if let Some(last) = topics.iter().max().filter(|_| !workload.broadcast) {
        let (group, started) = (workload.nth_name(group), Instant::now());
        while client.progress(&group, last).await?.iter().all(|queue| queue.committed.is_none()) {
            ensure!(
                started.elapsed() < JOINING,
                "{group} has not begun to read {last}; see the broker's log"
            );
            sleep(Duration::from_millis(20)).await;
        }
    }
    Ok(messages)
}

pub async fn consume(
    run: Arc<Run>,
    group: usize,
    mut messages: Messages,
    stop: CancellationToken,
) -> Result<()> {
    let consuming = async {
        while let Some(delivery) = messages.next().await {
            match run.recognize(delivery.body()) {
                Some(_) if run.workload.mode == Mode::Retries && delivery.redeliveries() == 0 => {
                    run.send_back();
                    delivery.retry_later();
                    continue;
                }
                Some(stamp) => run.receive(group, stamp),
                None => {}
            }
            delivery.ack();
        }
    };
    stop.run_until_cancelled(consuming).await;
    Ok(messages.shutdown().await?)
}

/// Messages that an earlier run left in a topic.
pub struct Backlog {
    client: Client,
    topic: Name,
    reader: String,
    size: u64,
}

impl Backlog {
    pub async fn find(workload: &Workload, client: Client, topic: Name) -> Result<Self> {
        let reader = format!("{}-backlog", workload.name);
        let size = client.progress(&reader, &topic).await?.iter().map(|queue| queue.end).sum();
        ensure!(size > 0, "{topic} is empty; fill it first, with --groups 0 and a --count");
        Ok(Self { client, topic, reader, size })
    }

    /// Ends when as many messages were read as the topic held at first. Which messages those are
    /// is unknown here, so the audit is of their bodies and of gaps and repeats in their offsets.
    pub async fn drain(self, run: Arc<Run>) -> Result<()> {
        let consumer = self.client.consumer(&self.reader).subscribe(&self.topic).broadcast();
        let messages = consumer.pull_batch(PULL_BATCH).start_at(StartAt::Oldest).stream().await?;
        let mut messages = messages.take(self.size as usize);
        let mut next_offsets = foldhash::HashMap::default();
        while let Some(delivery) = messages.next().await {
            let offset = delivery.offset();
            let expected = next_offsets.insert(delivery.queue(), offset + 1).unwrap_or(offset);
            let mut tally = run.tally.lock();
            run.drain(&mut tally);
            tally.audit.faults.missing += offset.saturating_sub(expected);
            tally.audit.faults.duplicated += u64::from(offset < expected);
            tally.audit.faults.damaged += u64::from(Stamp::read(delivery.body()).is_none());
            delivery.ack();
        }
        Ok(())
    }
}
