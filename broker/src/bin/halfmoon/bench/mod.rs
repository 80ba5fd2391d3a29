//! `halfmoon bench`: loads any RocketMQ-compatible broker, and audits every message.
//!
//! This file takes a run through its stages: connect, warm up, measure, await the stragglers, report.

mod audit;
mod consumers;
mod grpc;
mod report;
mod run;
mod senders;
mod stamp;
mod workload;

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use halfmoon_protocol::Name;
use indicatif::{HumanCount, ProgressBar, ProgressFinish};
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::consumers::Backlog;
use self::report::{Reading, Report};
use self::run::Run;
use self::senders::Sender;
use self::workload::Workload;
use crate::examples;
use crate::remote::NameServer;
use crate::terminal::say_json;

/// A send that timed out is sent again, and would be a duplicate that is not the broker's fault.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// How long to go on listening for messages that should not come.
const LINGER: Duration = Duration::from_millis(250);
const TOPICS_CREATED_AT_ONCE: usize = 32;
/// Apache rewrites its list of topics for each new one, and can fall far behind. Asking again is safe.
const CREATION_PATIENCE: Duration = Duration::from_secs(300);

/// Measure a broker, Halfmoon or Apache RocketMQ, and audit every message
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("halfmoon bench", "as many 1 KiB transactions as the broker takes, for 10 s"),
    ("halfmoon bench --rate 5000 --rollback 10", "latency at a fixed rate, with a tenth rolled back"),
    ("halfmoon bench --grpc 127.0.0.1:8081", "the same over gRPC, as the RocketMQ 5 SDKs send"),
    ("halfmoon bench --mode checks --count 100000", "how fast lost verdicts are recovered"),
]))]
pub struct Bench {
    #[command(flatten)]
    workload: Workload,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: NameServer,
}

impl Bench {
    pub async fn run(self) -> Result<()> {
        self.workload.validate()?;
        let report = measure(Arc::new(Run::new(self.workload)), &self.server).await?;
        let printed = if self.json { say_json(&report) } else { report.print() };
        if let Some(faults) = report.audit.and_then(|faults| faults.describe()) {
            bail!(
                "the audit failed: {faults}; if anything else uses these topics or groups, pass \
                 another --name"
            );
        }
        printed
    }
}

async fn measure(run: Arc<Run>, server: &NameServer) -> Result<Report> {
    let workload = &run.workload;
    let progress = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    progress.set_message("Connecting");
    let topics: Arc<[Name]> = (0..workload.topics).map(|nth| workload.nth_name(nth)).collect();
    // As every command does, so that a wrong address fails quickly and trouble is logged.
    server.connect().await?;
    let (address, options) = server.options()?;
    let options = options.name("halfmoon-bench").request_timeout(REQUEST_TIMEOUT);
    let connect = || options.clone().connect(&address);
    let client = options.clone().retry_for(CREATION_PATIENCE).connect(&address).await?;
    let creations = stream::iter(&*topics).map(|topic| client.create_topic(topic, workload.queues));
    creations.buffer_unordered(TOPICS_CREATED_AT_ONCE).try_collect::<()>().await?;

    let (stop, mut consuming) = (CancellationToken::new(), JoinSet::new());
    for group in 0..workload.groups {
        let messages = consumers::join(workload, &topics, connect().await?, group).await?;
        if let Some(address) = &workload.grpc {
            // Joining has created the group, which Apache's proxy does not, and set its start.
            messages.shutdown().await?;
            for _ in 0..workload.connections {
                let name = workload.nth_name(group);
                let member = grpc::Client::consumer(&run, address, &name, &topics).await?;
                consuming.spawn(member.consume(run.clone(), group, topics.clone(), stop.clone()));
            }
            continue;
        }
        consuming.spawn(consumers::consume(run.clone(), group.into(), messages, stop.clone()));
    }
    let sender = async |_| Sender::new(&run, &topics, connect().await?).await;
    let senders = try_join_all((0..workload.connections).map(sender)).await?;
    let backlog = match workload.backlog.clone() {
        Some(topic) => Some(Backlog::find(workload, connect().await?, topic).await?),
        None => None,
    };

    let (started, first) = (run.start(), Reading::of(&run));
    if let Some(rate) = workload.rate {
        let run = run.clone();
        std::thread::spawn(move || senders::pace(&run, started, rate));
    }
    let lanes = (0..workload.lanes()).zip(senders.iter().cycle());
    let sending = lanes.map(|(lane, sender)| sender.clone().keep_sending(lane)).collect();
    let sending = async {
        finish(sending).await?;
        for sender in &senders {
            sender.flush().await;
        }
        await_deliveries(&run).await;
        Ok(Reading::of(&run))
    };
    let (last, timed) = tokio::select! {
        readings = async { tokio::try_join!(sending, time(&run, started, backlog)) } => readings?,
        // A consumer ends early only if it fails.
        Some(failed) = consuming.join_next() => return Err(failed?.err().context("a consumer ended")?),
        never = show(&run, &progress) => never,
    };
    sleep(LINGER).await;
    stop.cancel();
    finish(consuming).await?;
    let (from, to) = timed.unwrap_or((first, last));
    Ok(Report::new(&run, from, to))
}

/// Ends a timed run, and gives readings from both ends of its measured part.
async fn time(
    run: &Arc<Run>,
    started: Instant,
    backlog: Option<Backlog>,
) -> Result<Option<(Reading, Reading)>> {
    let Some(end) = run.workload.end() else { return Ok(None) };
    sleep_until((started + run.workload.warm_up()).into()).await;
    let from = Reading::of(run);
    let draining = async {
        let Some(backlog) = backlog else { return pending().await };
        AbortOnDropHandle::new(tokio::spawn(backlog.drain(run.clone()))).await?
    };
    timeout(end.saturating_sub(started.elapsed()), draining).await.unwrap_or(Ok(()))?;
    let to = Reading::of(run);
    run.stop_sending();
    Ok(Some((from, to)))
}

async fn finish(mut tasks: JoinSet<Result<()>>) -> Result<()> {
    while let Some(outcome) = tasks.join_next().await {
        outcome??;
    }
    Ok(())
}

/// Ends when nothing is owed any more, or when patience has run out.
async fn await_deliveries(run: &Run) {
    while run.tally.lock().audit.owed() > 0 && !run.has_stalled() {
        sleep(Duration::from_millis(2)).await;
    }
}

/// Shows progress, and frees senders that wait for deliveries which will never come.
async fn show<Never>(run: &Run, progress: &ProgressBar) -> Never {
    loop {
        sleep(Duration::from_millis(200)).await;
        if run.has_stalled() {
            run.stop_sending();
        }
        let tally = run.tally.lock();
        let elapsed = tally.started.elapsed();
        let stage = match tally.each_second[..] {
            _ if elapsed < run.workload.warm_up() => ", warming up".into(),
            [.., last_second, _] => format!(", {}/s", HumanCount(last_second)),
            _ => String::new(),
        };
        let (sent, counted) = (HumanCount(tally.acknowledged), HumanCount(tally.counted));
        drop(tally);
        progress
            .set_message(format!("{} s: {sent} sent, {counted} done{stage}", elapsed.as_secs()));
        progress.tick();
    }
}
