//! The soak: steady transactions under a short retention, with one group stalled on a quiet topic.
//! Memory, disk and latency must level off, and that group must then get every message.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use halfmoon_client::{Client, Message, Outcome, connect};
use hdrhistogram::Histogram;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};

use crate::harness::{Broker, Shell};

const RETENTION_SECONDS: u64 = 10;
const TICK: Duration = Duration::from_millis(20);
const TRANSACTIONS_PER_TICK: u64 = 5;
const TICKS_PER_QUIET_MESSAGE: u64 = 10;
/// Large, so that few transactions turn over many segments.
const BODY_BYTES: usize = 32 << 10;
/// One transaction in this many is rolled back, and one first delivery in this many fails.
const MISHAP_EVERY: u64 = 100;
const WINDOWS: usize = 18;
const PATIENCE: Duration = Duration::from_secs(60);
const MIB: f64 = (1 << 20) as f64;
const SEGMENT_MIB: f64 = 64.0;

/// What was measured in one part of the run.
struct Window {
    memory_mib: f64,
    /// The most, since it rises and falls by a segment.
    disk_mib: f64,
    p50_ms: f64,
    p99_ms: f64,
}

#[derive(Default)]
struct Sent {
    transactions: u64,
    committed: u64,
    quiet: u64,
}

#[test]
#[ignore = "takes half an hour; run by `make soak`"]
fn memory_disk_and_latency_level_off_and_a_stalled_group_gets_everything() {
    let minutes = std::env::var("HALFMOON_SOAK_MINUTES").map_or(Ok(30), |text| text.parse());
    let minutes: u32 = minutes.ok().filter(|&it| it >= 3).expect("a soak takes 3 minutes or more");
    let mut shell = Shell::new();
    let broker = shell.serve(&format!("--retention {RETENTION_SECONDS}s --delay-levels 1s"));
    for (topic, group) in [("busy", "steady"), ("quiet", "stalled")] {
        shell.ok(&format!("topic create {topic} --queues 4"));
        shell.ok(&format!("group create {group}"));
        shell.ok(&format!("group reset {group} --topic {topic} --to now --yes"));
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (windows, sent) = runtime.block_on(soak(&broker, minutes * Duration::from_secs(60)));
    assert_level(&windows, &sent);
    let retention = &shell.json("status")["retention"];
    assert_eq!([&retention["lost_by_groups"], &retention["lost_unread"]], [0, 0]);
    assert!(!broker.process.log().contains("ERROR"), "{}", broker.process.log());
}

async fn soak(broker: &Broker, length: Duration) -> (Vec<Window>, Sent) {
    let admin = halfmoon_client::admin::Admin::new(&broker.api).unwrap();
    let client = connect(&broker.server).await.unwrap();
    let check = |_| async { Ok(Outcome::Unknown) };
    let shop = client.transactional_producer("shop", ["busy"], check).await.unwrap();
    let consumed = consume_steadily(&client).await;
    let body =
        bytes::Bytes::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(BODY_BYTES));
    let transact = async |number: u64| {
        let began = Instant::now();
        let half = Message::new("busy", body.clone()).key(number.to_string());
        let half = shop.prepare(half).await.unwrap();
        let is_commit = !number.is_multiple_of(MISHAP_EVERY);
        match is_commit {
            true => half.commit_durably().await.unwrap(),
            false => half.rollback_durably().await.unwrap(),
        }
        (began.elapsed(), is_commit)
    };

    let (mut windows, mut sent, mut ticks, began) =
        (Vec::new(), Sent::default(), interval(TICK), Instant::now());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    println!("seconds  transactions  memory MiB  disk MiB  p50 ms  p99 ms  kept records");
    for window in 1..=WINDOWS as u32 {
        let (mut micros, mut disk_bytes) = (Histogram::<u64>::new(3).unwrap(), 0);
        let mut kept = 0;
        while began.elapsed() < length * window / WINDOWS as u32 {
            for _ in 0..TICKS_PER_QUIET_MESSAGE {
                ticks.tick().await;
                let numbers = sent.transactions..sent.transactions + TRANSACTIONS_PER_TICK;
                sent.transactions = numbers.end;
                for (took, is_commit) in join_all(numbers.map(&transact)).await {
                    micros += took.as_micros() as u64;
                    sent.committed += u64::from(is_commit);
                }
            }
            client.send(Message::new("quiet", sent.quiet.to_string())).await.unwrap();
            sent.quiet += 1;
            let status = admin.status().await.unwrap();
            disk_bytes = status.disk.data_bytes.max(disk_bytes);
            kept = status.retention.kept_records;
        }
        let [p50_ms, p99_ms] = [0.5, 0.99].map(|it| micros.value_at_quantile(it) as f64 / 1e3);
        let (memory_mib, disk_mib) = (memory_mib(broker), disk_bytes as f64 / MIB);
        let (seconds, transactions) = (began.elapsed().as_secs(), sent.transactions);
        println!(
            "{seconds:7}  {transactions:12}  {memory_mib:10.0}  {disk_mib:8.0}  {p50_ms:6.1}  \
             {p99_ms:6.1}  {kept:12}"
        );
        windows.push(Window { memory_mib, disk_mib, p50_ms, p99_ms });
    }

    let caught_up = async {
        while consumed.load(Relaxed) < sent.committed {
            sleep(TICK).await;
        }
    };
    timeout(PATIENCE, caught_up).await.expect("the steady group missed some messages");
    assert_eq!(consumed.load(Relaxed), sent.committed);
    drain_the_quiet_topic(&client, sent.quiet).await;
    println!("the steady group got all {} commits", sent.committed);
    println!("the stalled group got all {} of its messages", sent.quiet);
    (windows, sent)
}

/// Starts the group that keeps up, and gives the count of what it has dealt with.
async fn consume_steadily(client: &Client) -> Arc<AtomicU64> {
    let mut busy = client.consumer("steady").subscribe("busy").stream().await.unwrap();
    let consumed = Arc::<AtomicU64>::default();
    let count = consumed.clone();
    tokio::spawn(async move {
        let mut deliveries = 0u64;
        while let Some(delivery) = busy.next().await {
            deliveries += 1;
            if deliveries.is_multiple_of(MISHAP_EVERY) {
                delivery.retry_later();
            } else {
                delivery.ack();
                count.fetch_add(1, Relaxed);
            }
        }
    });
    consumed
}

async fn drain_the_quiet_topic(client: &Client, count: u64) {
    let mut quiet = client.consumer("stalled").subscribe("quiet").stream().await.unwrap();
    let mut missing: BTreeSet<_> = (0..count).map(|it| it.to_string().into_bytes()).collect();
    while !missing.is_empty() {
        let next = timeout(PATIENCE, quiet.next()).await.ok().flatten();
        let delivery = next.unwrap_or_else(|| panic!("{} never came", missing.len()));
        assert!(missing.remove(&delivery.body()[..]), "a message came twice, or was never sent");
        delivery.ack();
    }
    quiet.shutdown().await.unwrap();
}

fn memory_mib(broker: &Broker) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", broker.process.child.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

/// Compares the last third of the run with the middle one. The first is for warming up.
fn assert_level(windows: &[Window], sent: &Sent) {
    type Figure = fn(&Window) -> f64;
    // Each may grow by a factor and then by an amount. Latency depends on what else is running.
    let allowed: [(&str, Figure, f64, f64); 4] = [
        ("memory MiB", |it| it.memory_mib, 1.1, 16.0),
        ("disk MiB", |it| it.disk_mib, 1.0, SEGMENT_MIB / 2.0),
        ("p50 ms", |it| it.p50_ms, 2.0, 5.0),
        ("p99 ms", |it| it.p99_ms, 3.0, 25.0),
    ];
    for (name, figure, factor, amount) in allowed {
        let [middle, last] = [1, 2].map(|third| {
            let windows = windows.chunks(WINDOWS / 3).nth(third).unwrap();
            let mut figures: Vec<_> = windows.iter().map(figure).collect();
            figures.sort_by(f64::total_cmp);
            figures[figures.len() / 2]
        });
        println!("{name}: {middle:.1} in the middle third, {last:.1} in the last (medians)");
        assert!(last <= middle * factor + amount, "{name} keeps growing");
    }
    let written = (sent.transactions * BODY_BYTES as u64) as f64 / MIB;
    let peak = windows.iter().map(|it| it.disk_mib).fold(0.0, f64::max);
    println!("{written:.0} MiB were sent, and the store never took more than {peak:.0} MiB");
    assert!(peak < 4.0 * SEGMENT_MIB, "the store is larger than its retention explains");
    assert!(written > 2.0 * peak, "too little was sent to tell; run for longer");
}
