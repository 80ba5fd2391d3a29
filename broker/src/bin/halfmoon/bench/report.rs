//! A run's result, for people and as JSON.

use std::fmt::{self, Display};
use std::time::Duration;

use anyhow::Result;
use halfmoon_protocol::Timestamp;
use hdrhistogram::Histogram;
use indicatif::HumanCount;
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;

use super::audit::Faults;
use super::run::Run;
use crate::terminal::say_facts;

/// Where a run stood at one moment.
#[derive(Clone, Copy)]
pub struct Reading {
    elapsed: Duration,
    cpu: Duration,
    counted: u64,
    drained: u64,
}

impl Reading {
    pub fn of(run: &Run) -> Self {
        let cpu = clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default();
        let tally = run.tally.lock();
        Self {
            elapsed: tally.started.elapsed(),
            cpu,
            counted: tally.counted,
            drained: tally.drained,
        }
    }
}

#[derive(Serialize)]
pub struct Report {
    /// Messages that counted, for each of the measured `seconds`.
    per_second: f64,
    seconds: f64,
    /// When the measured part began and ended, in milliseconds since 1970.
    window_ms: [u64; 2],
    /// Warm-up included, as in the next two.
    sent: u64,
    counted: u64,
    checks: u64,
    most_waiting: u64,
    backlog_per_second: Option<f64>,
    send_latency: Option<Latency>,
    delivery_latency: Option<Latency>,
    /// The processor time that this program took, as a number of cores.
    load_cores: f64,
    each_second: Vec<u64>,
    /// Empty if there was no backlog.
    backlog_each_second: Vec<u64>,
    /// Absent if there was no consumer to audit.
    pub audit: Option<Faults>,
}

#[derive(Serialize)]
struct Latency {
    p50_ms: f64,
    p99_ms: f64,
    p999_ms: f64,
    max_ms: f64,
}

impl Latency {
    fn of(micros: &Histogram<u64>) -> Option<Self> {
        let [p50_ms, p99_ms, p999_ms, max_ms] =
            [0.5, 0.99, 0.999, 1.0].map(|quantile| micros.value_at_quantile(quantile) as f64 / 1e3);
        (!micros.is_empty()).then_some(Self { p50_ms, p99_ms, p999_ms, max_ms })
    }
}

impl Display for Latency {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { p50_ms, p99_ms, p999_ms, max_ms } = self;
        write!(
            formatter,
            "median {p50_ms:.2} ms, 99% {p99_ms:.2} ms, 99.9% {p999_ms:.2} ms, worst {max_ms:.2} ms"
        )
    }
}

impl Report {
    pub fn new(run: &Run, from: Reading, to: Reading) -> Self {
        let (workload, tally) = (&run.workload, run.tally.lock());
        let elapsed = (to.elapsed - from.elapsed).as_secs_f64();
        let seconds = if workload.is_deferred() { tally.busy.as_secs_f64() } else { elapsed };
        let rate = |count: u64| if seconds > 0.0 { count as f64 / seconds } else { 0.0 };
        // A stall at the end leaves no entry, and must show as zero.
        let whole_seconds = |counts: &[u64]| -> Vec<u64> {
            counts.iter().copied().chain(std::iter::repeat(0)).take(elapsed as usize).collect()
        };
        let is_audited = workload.groups > 0 || workload.backlog.is_some();
        Self {
            per_second: rate(to.counted - from.counted),
            seconds,
            window_ms: [from, to].map(|at| Timestamp::from(tally.started_at + at.elapsed).0),
            sent: tally.sent,
            counted: tally.counted,
            checks: tally.checks,
            most_waiting: tally.most_waiting,
            backlog_per_second: workload.backlog.as_ref().map(|_| rate(to.drained)),
            send_latency: Latency::of(&tally.send_latency),
            delivery_latency: Latency::of(&tally.delivery_latency),
            load_cores: (to.cpu - from.cpu).as_secs_f64() / elapsed,
            each_second: whole_seconds(&tally.each_second),
            backlog_each_second: match workload.backlog {
                Some(_) => whole_seconds(&tally.drained_each_second),
                None => Vec::new(),
            },
            audit: is_audited.then(|| tally.audit.close()),
        }
    }

    pub fn print(&self) -> Result<()> {
        let rate = |rate: f64| format!("{} messages/s", HumanCount(rate.round() as u64));
        let audit = match self.audit.map(|faults| faults.describe()) {
            None => "none, as there was no consumer".into(),
            Some(None) => format!("passed for all {} messages", HumanCount(self.sent)),
            Some(Some(faults)) => format!("failed: {faults}"),
        };
        let facts = [
            ("Rate", Some(format!("{} over {:.1} s", rate(self.per_second), self.seconds))),
            ("Backlog", self.backlog_per_second.map(rate)),
            ("To acknowledge", self.send_latency.as_ref().map(Latency::to_string)),
            ("To deliver", self.delivery_latency.as_ref().map(Latency::to_string)),
            ("Checks", (self.checks > 0).then(|| HumanCount(self.checks).to_string())),
            ("This program", Some(format!("{:.0}% of a core", self.load_cores * 100.0))),
            ("Audit", Some(audit)),
        ];
        let known = facts.iter().filter_map(|(label, value)| Some((*label, value.as_ref()? as _)));
        say_facts(&known.collect::<Vec<_>>())
    }
}
