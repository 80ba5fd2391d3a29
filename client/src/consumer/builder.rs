//! What the application can choose about a consumer.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use halfmoon_protocol::Name;

use super::member::Member;
use super::{Consumer, Failure, Filter, Messages};
use crate::{Client, JoinError, Received};

/// Where to start in a queue for which there is no stored offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartAt {
    /// At the oldest message that the broker still has.
    Oldest,
    /// After the messages that are there when the consumer starts.
    Newest,
    /// At the first message stored at or after this time.
    Time(SystemTime),
}

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub group: Name,
    pub topics: BTreeMap<Name, Filter>,
    pub is_ordered: bool,
    pub is_broadcast: bool,
    pub prefetch: usize,
    pub pull_batch: usize,
    pub retry_pause: Duration,
    pub shutdown_grace: Duration,
    start: Option<StartAt>,
    max_redeliveries: Option<u32>,
}

impl Settings {
    pub fn start(&self) -> StartAt {
        self.start.unwrap_or(if self.is_broadcast { StartAt::Newest } else { StartAt::Oldest })
    }

    pub fn max_redeliveries(&self) -> u32 {
        self.max_redeliveries.unwrap_or(if self.is_ordered { u32::MAX } else { 16 })
    }
}

impl Client {
    /// Begins to describe a consumer in `group`. The group's members, in whatever language, divide
    /// each topic's queues among themselves, and should all subscribe alike.
    pub fn consumer(&self, group: impl AsRef<str>) -> ConsumerBuilder {
        let settings = Settings {
            group: Name::new(group),
            topics: BTreeMap::new(),
            is_ordered: false,
            is_broadcast: false,
            prefetch: 1024,
            pull_batch: 512,
            retry_pause: Duration::from_secs(1),
            shutdown_grace: Duration::from_secs(30),
            start: None,
            max_redeliveries: None,
        };
        ConsumerBuilder { client: self.clone(), settings, concurrency: 16 }
    }
}

/// A consumer that has yet to start, with [`handle`](Self::handle) or [`stream`](Self::stream).
///
/// ```no_run
/// use halfmoon_client::{Failure, Filter};
/// # async fn charge(_: &[u8]) -> std::io::Result<()> { Ok(()) }
/// # async fn example(client: halfmoon_client::Client) -> Result<(), halfmoon_client::BoxError> {
///
/// let consumer = client
///     .consumer("billing")
///     .subscribe_with("orders", Filter::tags(["paid"]))
///     .concurrency(8)
///     .handle(|message| async move {
///         if message.keys().next().is_none() {
///             return Err(Failure::give_up("it names no order"));
///         }
///         charge(message.body()).await?; // Any other error means "retry later".
///         Ok(())
///     })
///     .await?;
///
/// tokio::signal::ctrl_c().await?;
/// consumer.shutdown().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerBuilder {
    client: Client,
    settings: Settings,
    concurrency: usize,
}

impl ConsumerBuilder {
    /// Reads every message of `topic`. If the topic does not exist yet, the consumer waits for it.
    pub fn subscribe(self, topic: impl AsRef<str>) -> Self {
        self.subscribe_with(topic, Filter::all())
    }

    /// Reads the messages of `topic` that pass `filter`, which replaces any earlier one for it.
    pub fn subscribe_with(mut self, topic: impl AsRef<str>, filter: Filter) -> Self {
        self.settings.topics.insert(Name::new(topic), filter);
        self
    }

    /// Where to start when there is no stored offset. The default is the oldest message for a
    /// group, and the newest for a broadcast. A queue that appears later is read from its start.
    pub fn start_at(mut self, start: StartAt) -> Self {
        self.settings.start = Some(start);
        self
    }

    /// Hands out each queue's messages one at a time, in order, under the broker's lock on that
    /// queue. A failed message is retried in place, and holds up the ones behind it.
    pub fn ordered(mut self) -> Self {
        self.settings.is_ordered = true;
        self
    }

    /// Gives this consumer every message, instead of a share. It stores no offsets and makes no
    /// dead letters: failures are retried in this process, and skipped once given up on.
    pub fn broadcast(mut self) -> Self {
        self.settings.is_broadcast = true;
        self
    }

    /// How many calls of a handler may run at once. The default is 16, and the least is 1.
    pub fn concurrency(mut self, concurrency: usize) -> Self {
        self.concurrency = concurrency.max(1);
        self
    }

    /// How many messages of each queue may be fetched and not yet finished. The default is 1,024,
    /// and the least is 1. Fetching also pauses while they hold 16 MiB.
    pub fn prefetch(mut self, prefetch: usize) -> Self {
        self.settings.prefetch = prefetch.max(1);
        self
    }

    /// The most messages to ask for in one pull. The default is 512, and the least is 1.
    pub fn pull_batch(mut self, pull_batch: usize) -> Self {
        self.settings.pull_batch = pull_batch.clamp(1, i32::MAX as usize);
        self
    }

    /// How often a failed message comes again before it is given up on. The default is 16, or no
    /// limit for an ordered consumer.
    pub fn max_redeliveries(mut self, max_redeliveries: u32) -> Self {
        self.settings.max_redeliveries = Some(max_redeliveries);
        self
    }

    /// The pause before an ordered or broadcast consumer retries a message. The default is 1 s.
    /// Other consumers follow the broker's ladder, which by default rises from 10 s to 2 h.
    pub fn retry_pause(mut self, retry_pause: Duration) -> Self {
        self.settings.retry_pause = retry_pause;
        self
    }

    /// How long to wait for the messages being worked on, when shutting down or handing a queue to
    /// another member. The default is 30 s. What is unfinished by then is delivered again.
    pub fn shutdown_grace(mut self, shutdown_grace: Duration) -> Self {
        self.settings.shutdown_grace = shutdown_grace;
        self
    }

    /// Joins the group, and calls `handler` for each message. `Ok` finishes the message; for an
    /// error, see [`Failure`]; a panic means "retry later".
    pub async fn handle<Work>(
        self,
        handler: impl Fn(Received) -> Work + Send + Sync + 'static,
    ) -> Result<Consumer, JoinError>
    where
        Work: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let (member, inbox) = Member::join(self.client.cluster, self.settings).await?;
        Ok(Consumer::with_handler(member, inbox, self.concurrency, handler))
    }

    /// Joins the group, and gives its messages as a stream.
    pub async fn stream(self) -> Result<Messages, JoinError> {
        let (member, inbox) = Member::join(self.client.cluster, self.settings).await?;
        Ok(Messages::new(member, inbox))
    }
}
