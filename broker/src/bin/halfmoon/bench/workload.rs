//! What a run is asked to do, and what follows from that for each message.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};
use halfmoon_protocol::{Name, limits};
use xxhash_rust::xxh3::xxh3_64;

use super::stamp::Stamp;
use crate::remote::topic_name;
use crate::times::{parse_duration, parse_wait};

/// Messages take these tags in turn. A filter passes the first.
pub const TAGS: [&str; 4] = ["paid", "packed", "shipped", "returned"];
const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const DEFAULT_WARM_UP: Duration = Duration::from_secs(2);
const DEFAULT_TIMER: Duration = Duration::from_secs(10);
const DEFAULT_DEFERRED: u64 = 100_000;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Mode {
    /// A half message, then its verdict
    Transactions,
    /// Ordinary sends
    Plain,
    /// Transactions whose verdicts are lost, so that the broker must check back
    Checks,
    /// Messages that fail once, so that the broker must retry them
    Retries,
    /// Messages that all fall due at one instant
    Timers,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum FilterKind {
    Tag,
    Sql,
}

#[derive(clap::Args)]
pub struct Workload {
    /// What to send
    #[arg(long, value_enum, ignore_case = true, default_value = "transactions")]
    pub mode: Mode,
    /// Send and receive at this gRPC port, in plain text and as no user. Topics are still created
    /// through --server
    #[arg(long, value_name = "HOST:PORT")]
    #[arg(conflicts_with_all = ["batch", "filter", "ordered", "broadcast", "backlog"])]
    pub grpc: Option<String>,
    /// Connections that send
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u16).range(1..=1024))]
    pub connections: u16,
    /// Sends that each connection has waiting for an answer
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u16).range(1..=1024))]
    pub in_flight: u16,
    /// Bytes in each body, which is random
    #[arg(long, value_name = "BYTES", default_value_t = 1024)]
    #[arg(value_parser = value_parser!(u32).range(Stamp::BYTES as i64..=limits::BODY_BYTES as i64))]
    pub size: u32,
    /// Topics to spread the messages over
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..=10_000))]
    pub topics: u16,
    /// Queues in each topic
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u16).range(1..=1024))]
    pub queues: u16,
    /// Groups that must each receive every message. With 0, a message counts once it is stored
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(0..=1024))]
    pub groups: u16,
    /// How long to measure [default: 10s]
    #[arg(long, value_parser = parse_wait)]
    duration: Option<Duration>,
    /// How long to send before measuring [default: 2s]
    #[arg(long, value_name = "DURATION", value_parser = parse_warm_up)]
    warm_up: Option<Duration>,
    /// Send this many messages instead [default for checks, retries and timers: 100000]
    #[arg(long, conflicts_with_all = ["duration", "warm_up"], value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Send this many messages a second, and time each from when it was due
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    pub rate: Option<u32>,
    /// The percentage of transactions to roll back
    #[arg(long, value_name = "PERCENT", default_value_t = 0, value_parser = value_parser!(u8).range(..=100))]
    rollback: u8,
    /// Messages in each plain send
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..=1024))]
    pub batch: u16,
    /// When timers fall due [default: 10s], or how long a transaction waits for its first check
    #[arg(long, value_name = "DURATION", value_parser = parse_wait)]
    pub delay: Option<Duration>,
    /// Have consumers ask for one message in four
    #[arg(long, value_enum, ignore_case = true)]
    pub filter: Option<FilterKind>,
    /// Send and consume in order, and audit the order
    #[arg(long)]
    pub ordered: bool,
    /// Make the groups members of one broadcast group
    #[arg(long)]
    pub broadcast: bool,
    /// Meanwhile read a topic that an earlier run filled, from its start, and stop at its end
    #[arg(long, value_name = "TOPIC", value_parser = topic_name, conflicts_with = "count")]
    pub backlog: Option<Name>,
    /// Starts the names of topics and groups, which stay on the broker
    #[arg(long, default_value = "halfmoon-bench", value_parser = topic_name)]
    pub name: Name,
    /// How long to wait while nothing arrives, before calling the rest missing
    #[arg(long, value_name = "DURATION", default_value = "90s", value_parser = parse_wait)]
    pub patience: Duration,
}

fn parse_warm_up(text: &str) -> Result<Duration> {
    if parse_duration(text)?.is_zero() { Ok(Duration::ZERO) } else { parse_wait(text) }
}

impl Workload {
    /// Refuses flags that would have no effect, or would make the audit meaningless.
    pub fn validate(&self) -> Result<()> {
        let Self { mode, .. } = *self;
        ensure!(
            self.rollback == 0 || self.is_transactional(),
            "only transactions roll back; drop --rollback, or use --mode transactions"
        );
        ensure!(
            self.batch == 1 || mode == Mode::Plain,
            "only plain sends come in batches; drop --batch, or add --mode plain"
        );
        ensure!(
            self.delay.is_none() || matches!(mode, Mode::Checks | Mode::Timers),
            "only checks and timers have a delay; drop --delay, or add --mode timers"
        );
        ensure!(
            !self.ordered || (mode == Mode::Plain && self.topics == 1),
            "only plain sends to one topic keep their order; use --mode plain and --topics 1"
        );
        ensure!(
            !(self.broadcast && mode == Mode::Retries),
            "brokers do not retry broadcasts; drop --broadcast"
        );
        ensure!(
            self.groups > 0 || !(self.is_deferred() || self.filter.is_some() || self.broadcast),
            "this workload needs a consumer; pass --groups 1 or more"
        );
        ensure!(
            self.grpc.is_none() || !self.is_deferred(),
            "only transactions and plain sends are measured over gRPC; drop --grpc or --mode"
        );
        let is_timed = self.duration.or(self.warm_up).is_some() || self.backlog.is_some();
        ensure!(
            !(self.is_deferred() && is_timed),
            "checks, retries and timers are measured by number; pass --count, and no --duration, \
             --warm-up or --backlog"
        );
        let in_flight = u64::from(self.lanes()) * u64::from(self.batch) * u64::from(self.size);
        ensure!(
            in_flight <= 1 << 30,
            "that is over 1 GiB in flight; lower --size, --batch, --in-flight or --connections"
        );
        Ok(())
    }

    pub fn is_transactional(&self) -> bool {
        matches!(self.mode, Mode::Transactions | Mode::Checks)
    }

    /// Whether the broker holds the messages for a while before they count.
    pub fn is_deferred(&self) -> bool {
        !matches!(self.mode, Mode::Transactions | Mode::Plain)
    }

    /// How many sends wait at once, over all connections.
    pub fn lanes(&self) -> u32 {
        u32::from(self.connections) * u32::from(self.in_flight)
    }

    /// How many messages to send, unless the run is timed.
    pub fn count(&self) -> Option<u64> {
        self.count.or(self.is_deferred().then_some(DEFAULT_DEFERRED))
    }

    pub fn warm_up(&self) -> Duration {
        self.count().map_or(self.warm_up.unwrap_or(DEFAULT_WARM_UP), |_| Duration::ZERO)
    }

    /// How long after the start a timed run stops sending.
    pub fn end(&self) -> Option<Duration> {
        self.count().is_none().then(|| self.warm_up() + self.duration.unwrap_or(DEFAULT_DURATION))
    }

    /// How long after the start timers fall due.
    pub fn timer(&self) -> Option<Duration> {
        (self.mode == Mode::Timers).then(|| self.delay.unwrap_or(DEFAULT_TIMER))
    }

    /// The name of the topic or group with this number.
    pub fn nth_name(&self, nth: u16) -> Name {
        format!("{}-{nth}", self.name).into()
    }

    pub fn commits(&self, sequence: u64) -> bool {
        self.rollback == 0 || xxh3_64(&sequence.to_le_bytes()) % 100 >= self.rollback.into()
    }

    /// Whether consumers must receive this message. Any other they must never see.
    pub fn is_wanted(&self, sequence: u64) -> bool {
        self.commits(sequence) && (self.filter.is_none() || tag(sequence) == TAGS[0])
    }
}

pub fn tag(sequence: u64) -> &'static str {
    TAGS[sequence as usize % TAGS.len()]
}
