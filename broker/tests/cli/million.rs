//! A million dead letters and a million open transactions. `make test-million` runs it on the
//! release binary, and `MILLION=20000` makes it smaller.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use futures_util::StreamExt;
use halfmoon::rules::{
    Backoff, Command, Destination, Prepare, Proposal, Publish, ReportFailure, State, Tick,
};
use halfmoon_client::admin::{Admin, AdminError};
use halfmoon_protocol::api::{self, JobState, PageRequest, TransactionState};
use halfmoon_protocol::{Message, Timestamp, properties};

use crate::harness::{Broker, Shell};

const GROUP: &str = "shipping";
const ANSWER_WITHIN: Duration = Duration::from_millis(200);
/// RocksDB's buffers fill and empty. Keeping 100 bytes for each message would take more.
const MOST_GROWTH_MIB: u64 = 64;

fn order(number: u32, id: &str) -> Message {
    let (id, key, body) =
        (format!("{id}{number:024X}"), format!("order-{number}"), format!("{number:200}"));
    let properties =
        [(properties::ID, &*id), (properties::KEYS, &key), (properties::PRODUCER_GROUP, "shop")];
    Message {
        topic: "orders".into(),
        properties: properties.into_iter().collect(),
        body_crc: crc32fast::hash(body.as_bytes()),
        body: body.into(),
        compression: None,
        flag: 0,
        born_at: Timestamp(0),
        born_host: "127.0.0.1:4000".parse().unwrap(),
    }
}

/// Fills a data directory through the rules, as an hour ago.
fn fill(dir: &Path, count: u32) {
    let mut now = Timestamp::from(SystemTime::now()) - Duration::from_secs(3600);
    let mut state = State::recover(halfmoon_store::open(dir, now).unwrap(), now).unwrap();
    let destination = Destination { queue: None, create_with: Some(4) };
    for number in 0..count {
        let mut apply = |command: Command| state.apply(command, now).unwrap().unwrap();
        let first = order(number, "DEAD0000");
        let sent = apply(Publish { first, rest: Vec::new(), destination, delay: None }.into());
        let (position, backoff) = (Publish::output(sent).position, Backoff::Never);
        apply(
            ReportFailure { group: GROUP.into(), position, backoff, max_redeliveries: None }.into(),
        );
        let (message, sender) = (order(number, "0BE00000"), "sender".into());
        apply(Prepare { message, destination, delay: None, immunity: None, sender }.into());
        if number % 2000 == 0 || number == count - 1 {
            now = now + Duration::from_secs(1);
            state.apply(Tick.into(), now).unwrap().unwrap();
            state.commit().unwrap();
        }
    }
    state.store().update_index().unwrap();
}

/// Prints the median and the worst of five answers. Only an optimised build is held to the limit.
async fn time<T>(what: &str, ask: impl AsyncFn() -> Result<T, AdminError>) -> T {
    let (mut times, mut answer) = (Vec::new(), None);
    for _ in 0..5 {
        let started = Instant::now();
        answer = Some(ask().await.unwrap());
        times.push(started.elapsed());
    }
    times.sort();
    println!("{what:52} median {:>8.1?}  worst {:>8.1?}", times[2], times[4]);
    assert!(cfg!(debug_assertions) || times[2] < ANSWER_WITHIN, "{what} is too slow");
    answer.unwrap()
}

async fn time_lists(admin: &Admin, count: u32) {
    let (all, page) = (api::Filter::default(), PageRequest { from: None, limit: Some(1000) });
    let key = format!("order-{}", count - 1);
    let by_key = api::Filter { key: Some(key.clone()), ..all.clone() };
    let nothing = api::Filter { sql: Some("region = 'eu'".into()), ..all.clone() };
    let parked = api::Filter { state: Some(TransactionState::Parked), ..all.clone() };

    let groups = time("group list", async || admin.groups().await).await;
    let counts = time("counts", async || admin.counts().await).await;
    assert_eq!([groups[0].dead_letters, counts.transactions[0].open], [u64::from(count); 2]);
    let search = api::Search { find: key, topic: None };
    assert_eq!(time("trace by key", async || admin.trace(&search).await).await.messages.len(), 2);
    for (what, filter, found) in [
        ("a page of 1,000", &all, 1..=1000),
        ("by key", &by_key, 1..=1),
        ("a page of a filter that nothing meets", &nothing, 0..=0),
    ] {
        let letters = async || admin.dead_letters(GROUP, filter, page).await;
        let letters = time(&format!("dead letters, {what}"), letters).await;
        let halves = async || admin.transactions(filter, page).await;
        let halves = time(&format!("transactions, {what}"), halves).await;
        assert!(found.contains(&letters.items.len()) && found.contains(&halves.items.len()));
    }
    let parked = time("transactions, parked", async || admin.transactions(&parked, page).await);
    assert_eq!(parked.await.next, None);
}

fn memory_mib(broker: &Broker) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", broker.process.child.id())).unwrap();
    let kib = status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap();
    kib.parse::<u64>().unwrap() / 1024
}

/// Waits until the job has done so many, and gives it with the most memory that the broker held.
async fn run_until(broker: &Broker, done: u32) -> (api::Job, u64) {
    let (admin, mut peak) = (Admin::new(&broker.api).unwrap(), 0);
    let deadline = Instant::now() + Duration::from_secs(600);
    loop {
        let job = admin.job(1).await.unwrap();
        peak = peak.max(memory_mib(broker));
        if job.done >= u64::from(done) || job.state != JobState::Running {
            return (job, peak);
        }
        assert!(Instant::now() < deadline, "the job is stuck: {job:?}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

async fn consume_each_once(broker: &Broker, count: u32) {
    let client = halfmoon_client::connect(&broker.server).await.unwrap();
    let consumer = client.consumer(GROUP).subscribe("quiet").pull_batch(512);
    let (mut replays, mut is_seen) =
        (consumer.stream().await.unwrap(), vec![false; count as usize]);
    for _ in 0..count {
        let replay = tokio::time::timeout(Duration::from_secs(90), replays.next()).await;
        let replay = replay.expect("a replay is missing").unwrap();
        let number: usize = str::from_utf8(replay.body()).unwrap().trim().parse().unwrap();
        assert!(!std::mem::replace(&mut is_seen[number], true), "order {number} came twice");
        replay.ack();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes minutes; run `make test-million`"]
async fn a_replay_survives_a_kill_with_each_replayed_once_and_memory_flat() {
    let count = std::env::var("MILLION").map_or(1_000_000, |count| count.parse().unwrap());
    let (mut shell, started) = (Shell::new(), Instant::now());
    fill(&shell.path("data"), count);
    println!("{count} dead letters and {count} open transactions, after {:.0?}", started.elapsed());
    let mut broker = shell.serve("--data-dir data");
    shell.ok("topic create quiet");
    time_lists(&Admin::new(&broker.api).unwrap(), count).await;

    // The rate leaves time for the kill to come in the middle.
    shell.ok(&format!("dlq replay {GROUP} --all --yes --detach --rate {}", count / 10));
    let (killed, early_mib) = run_until(&broker, count / 3).await;
    broker.process.stop("KILL");
    assert!(killed.done < u64::from(count) / 2, "the kill came late: {killed:?}");

    let broker = shell.serve("--data-dir data");
    let (admin, page) = (Admin::new(&broker.api).unwrap(), PageRequest::default());
    let letters = async || admin.dead_letters(GROUP, &Default::default(), page).await;
    time("dead letters, a page during the replay", letters).await;
    let (job, late_mib) = run_until(&broker, count).await;
    assert_eq!((job.state, job.done, job.unchanged), (JobState::Finished, count.into(), 0));
    assert_eq!(time("dead letters, a page after the replay", letters).await.items, []);
    time("a page of the job's results", async || admin.job_results(1, page).await).await;
    let took = job.ended_at.unwrap().since(job.started_at);
    println!("replayed in {took:.1?}, with a kill -9 after {}", killed.done);
    println!("peak memory: {early_mib} MiB in the first third, {late_mib} MiB in the rest");
    assert!(late_mib < early_mib + MOST_GROWTH_MIB, "memory grows with the replay");

    assert_eq!(admin.topic("%RETRY%shipping").await.unwrap().topic.messages, u64::from(count));
    consume_each_once(&broker, count).await;
    println!("a consumer got each once; {:.0?} in all", started.elapsed());
}
