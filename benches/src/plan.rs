//! What is measured, most important first, and the target for each figure.

use crate::brokers::Flush::{self, DLedger, Default, Sync};
use crate::figures::Figure::{self, *};

/// One workload, run on Halfmoon and on each Apache configuration that its lines name.
pub struct Row {
    pub name: &'static str,
    pub method: Method,
    pub lines: &'static [Line],
}

/// A line of the table: what it is called, the figure that it shows, and the target.
pub struct Line(pub &'static str, pub Figure, pub Target);

/// How a row is measured. The text is flags for `halfmoon bench`, or a mode of the Java load.
#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    /// The long run that also decides which Apache version the other rows meet.
    Headline,
    /// The headline's workload on three replicas that share one core, with both Apache versions.
    Replicated,
    Timed(&'static str),
    Unpinned,
    /// At a fixed rate that follows from Apache's peaks in the headline.
    HalfRate,
    /// Warmed for longer, because Apache creates each queue's file at its first message.
    Topics,
    /// 100,000 messages that the broker holds for a while.
    Deferred(&'static str),
    /// As `Deferred`, but only Apache 5 has timers.
    Timers,
    /// A million such messages, all held at once.
    Held(&'static str),
    Java(&'static str),
    /// A short run of the headline's workload, on Halfmoon alone.
    Secured {
        signed: bool,
        tls: bool,
    },
    /// Against an Apache 5 of its own, which runs inside its proxy.
    Grpc,
    /// The five-minute run, whose store the next two use.
    Sustained,
    Restart,
    Backlog,
    EmptyStart,
    Idle,
}

#[derive(Clone, Copy)]
pub enum Target {
    /// At least this many times Apache's figure.
    Times(f64, Flush),
    /// Above Apache's figure, with no second under half of the average.
    Steady(Flush),
    /// Below this share of Apache's figure.
    Under(f64, Flush),
    /// Shown beside Apache's figure, with no target.
    Beside(Flush),
    /// Shown beside Halfmoon's own figure in the row of this name, with no target.
    BesideOwn(&'static str),
    /// Shown alone.
    Baseline,
    AtMost(f64),
    AtLeast(f64),
}
use Target::*;

pub const HEADLINE: &Row = &ROWS[0];
pub const REPLICATED: &Row = &ROWS[ROWS.len() - 1];

/// The row in which both versions of Apache run in this configuration.
pub fn contest(flush: Flush) -> &'static Row {
    if flush == DLedger { REPLICATED } else { HEADLINE }
}

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    Row { name: "headline", method: Method::Headline, lines: &[
        Line("1 KiB transactions", Rate, Times(4.0, Default)),
        Line("1 KiB transactions", Rate, Times(7.0, Sync)),
        Line("CPU for each of them", Cpu, Under(0.25, Default)),
    ] },
    Row { name: "unpinned", method: Method::Unpinned, lines: &[
        Line("1 KiB transactions, nothing pinned", Rate, Times(2.5, Default)),
    ] },
    Row { name: "small", method: Method::Timed("--size 128"), lines: &[
        Line("128 B transactions", Rate, Times(4.0, Default)),
    ] },
    Row { name: "plain", method: Method::Timed("--mode plain"), lines: &[
        Line("1 KiB plain sends", Rate, Times(2.5, Default)),
    ] },
    Row { name: "connections", method: Method::Timed("--connections 64 --in-flight 1"), lines: &[
        Line("64 connections, one in flight each", Rate, Times(2.0, Default)),
    ] },
    Row { name: "single", method: Method::Timed("--connections 1 --in-flight 1"), lines: &[
        Line("One synchronous producer", Rate, Times(3.0, Sync)),
    ] },
    Row { name: "latency", method: Method::HalfRate, lines: &[
        Line("Send to delivery, median", Median, Under(1.0, Sync)),
        Line("Send to delivery, 99th percentile", Tail, Under(1.0, Sync)),
        Line("Send to delivery, median", Median, Beside(Default)),
        Line("Send to delivery, 99th percentile", Tail, Beside(Default)),
    ] },
    Row { name: "java", method: Method::Java("transactions"), lines: &[
        Line("Transactions from the stock Java client", Rate, Times(1.0, Default)),
    ] },
    Row { name: "unsecured", method: Method::Secured { signed: false, tls: false }, lines: &[
        Line("1 KiB transactions, a short run with neither of the next two", Rate, Baseline),
    ] },
    Row { name: "credentials", method: Method::Secured { signed: true, tls: false }, lines: &[
        Line("With credentials", Rate, BesideOwn("unsecured")),
        Line("With credentials, CPU for each", Cpu, BesideOwn("unsecured")),
    ] },
    Row { name: "tls", method: Method::Secured { signed: false, tls: true }, lines: &[
        Line("With TLS", Rate, BesideOwn("unsecured")),
        Line("With TLS, CPU for each", Cpu, BesideOwn("unsecured")),
    ] },
    Row { name: "credentials-tls", method: Method::Secured { signed: true, tls: true }, lines: &[
        Line("With both", Rate, BesideOwn("unsecured")),
        Line("With both, CPU for each", Cpu, BesideOwn("unsecured")),
    ] },
    Row { name: "grpc", method: Method::Grpc, lines: &[
        Line("1 KiB transactions over gRPC, Apache with its proxy", Rate, Times(3.0, Default)),
    ] },
    Row { name: "start", method: Method::EmptyStart, lines: &[
        Line("Start to first acknowledged send, empty", Start, AtMost(0.3)),
    ] },
    Row { name: "idle", method: Method::Idle, lines: &[
        Line("Memory, idle", Memory, AtMost(40.0)),
    ] },
    Row { name: "sustained", method: Method::Sustained, lines: &[
        Line("Five minutes at full load: last minute against first", Retained, AtLeast(80.0)),
        Line("Memory in those five minutes", Memory, AtMost(300.0)),
    ] },
    Row { name: "restart", method: Method::Restart, lines: &[
        Line("Start after `kill -9`, 10 million messages or more", Start, AtMost(3.0)),
    ] },
    Row { name: "backlog", method: Method::Backlog, lines: &[
        Line("Draining a cold backlog while sends go on", Drained, Steady(Sync)),
    ] },
    Row { name: "large", method: Method::Timed("--size 65536"), lines: &[
        Line("64 KiB transactions", Rate, Steady(Sync)),
    ] },
    Row { name: "groups", method: Method::Timed("--groups 10"), lines: &[
        Line("10 groups on a topic", Rate, Steady(Sync)),
    ] },
    Row { name: "checks", method: Method::Deferred("--mode checks"), lines: &[
        Line("100,000 open transactions checked back", Rate, Times(1.0, Sync)),
    ] },
    Row { name: "retries", method: Method::Deferred("--mode retries"), lines: &[
        Line("100,000 retries falling due", Rate, Times(1.0, Sync)),
    ] },
    // The last to meet `SYNC_FLUSH`, because the topics stay and would slow it in later rows.
    Row { name: "topics", method: Method::Topics, lines: &[
        Line("1,000 topics", Rate, Steady(Sync)),
    ] },
    Row { name: "held-halves", method: Method::Held("--mode checks --delay 25s"), lines: &[
        Line("Memory with a million open transactions", Memory, AtMost(300.0)),
    ] },
    Row { name: "held-retries", method: Method::Held("--mode retries"), lines: &[
        Line("Memory with a million retries waiting", Memory, AtMost(300.0)),
    ] },
    Row { name: "batch", method: Method::Timed("--mode plain --batch 32 --in-flight 4"), lines: &[
        Line("Batches of 32", Rate, Beside(Default)),
    ] },
    Row { name: "timers", method: Method::Timers, lines: &[
        Line("100,000 timers falling due at once", Rate, Beside(Default)),
    ] },
    Row { name: "ordered", method: Method::Timed("--mode plain --ordered"), lines: &[
        Line("Ordered sending and consuming", Rate, Beside(Default)),
    ] },
    Row { name: "tag", method: Method::Timed("--mode plain --filter tag"), lines: &[
        Line("A tag filter that passes one in four", Rate, Beside(Default)),
    ] },
    Row { name: "sql", method: Method::Timed("--mode plain --filter sql"), lines: &[
        Line("An SQL92 filter that passes one in four", Rate, Beside(Default)),
    ] },
    Row { name: "broadcast", method: Method::Timed("--mode plain --broadcast --groups 4"), lines: &[
        Line("Broadcast to 4 consumers", Rate, Beside(Default)),
    ] },
    Row { name: "one-way", method: Method::Java("one-way"), lines: &[
        Line("One-way sends (Java)", Rate, Beside(Default)),
    ] },
    Row { name: "by-id", method: Method::Java("by-id"), lines: &[
        Line("Look-up by id (Java)", Rate, Beside(Default)),
    ] },
    Row { name: "by-key", method: Method::Java("by-key"), lines: &[
        Line("Look-up by key (Java)", Rate, Beside(Default)),
    ] },
    Row { name: "request-reply", method: Method::Java("request-reply"), lines: &[
        Line("Request and reply (Java)", Rate, Beside(Default)),
    ] },
    // The last, because Apache's three heaps need the memory that its suspended brokers held.
    Row { name: "replicated", method: Method::Replicated, lines: &[
        Line("1 KiB transactions, three replicas on one core", Rate, Times(2.0, DLedger)),
        Line("CPU for each, over the three replicas", Cpu, Beside(DLedger)),
        Line("Memory of the three replicas", Memory, Baseline),
    ] },
];

impl Target {
    /// The Apache configuration that it compares with.
    pub fn rival(self) -> Option<Flush> {
        match self {
            Times(_, flush) | Steady(flush) | Under(_, flush) | Beside(flush) => Some(flush),
            BesideOwn(_) | Baseline | AtMost(_) | AtLeast(_) => None,
        }
    }
}

impl Row {
    pub fn rivals(&self) -> impl Iterator<Item = Flush> {
        let is_named = |flush: &Flush| self.lines.iter().any(|line| line.2.rival() == Some(*flush));
        [Default, Sync, DLedger].into_iter().filter(is_named)
    }

    /// Whether it shows what the work cost the broker.
    pub fn shows_cost(&self) -> bool {
        self.lines.iter().any(|line| matches!(line.1, Cpu | Memory))
    }
}

/// How long things run, in seconds, and how many messages they take.
pub struct Scale {
    /// Apache's, as options for its JVM.
    pub jvm_heap: &'static str,
    pub jvm_warm_up: u64,
    pub headline: u64,
    pub replicated: u64,
    pub warm_up: u64,
    pub topics_warm_up: u64,
    pub short: u64,
    /// For latency, the backlog and the stock client's transactions.
    pub medium: u64,
    pub sustained: u64,
    /// The longest wait for a broker's background work.
    pub settling: u64,
    pub deferred: u64,
    pub held: u64,
    pub backlog: u64,
    pub large_store: u64,
}

impl Scale {
    pub const FULL: Self = Self {
        jvm_heap: "-Xms4g -Xmx4g -XX:+AlwaysPreTouch",
        jvm_warm_up: 30,
        headline: 60,
        replicated: 30,
        warm_up: 2,
        topics_warm_up: 10,
        short: 6,
        medium: 12,
        sustained: 300,
        settling: 30,
        deferred: 100_000,
        held: 1_000_000,
        backlog: 5_000_000,
        large_store: 10_000_000,
    };

    pub const QUICK: Self = Self {
        jvm_heap: "-Xmx2g",
        jvm_warm_up: 1,
        headline: 2,
        replicated: 10,
        warm_up: 1,
        topics_warm_up: 1,
        short: 1,
        medium: 1,
        sustained: 5,
        settling: 1,
        deferred: 1_000,
        held: 5_000,
        backlog: 10_000,
        large_store: 20_000,
    };
}
