//! `halfmoon status` and `halfmoon doctor`, and what Prometheus and supervisors ask for.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use halfmoon_client::{Message, Outcome, connect};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::harness::{Broker, Shell, assert_says, eventually};

const QUICK_CHECKS: &str = "--first-check 200ms --check-interval 200ms --max-checks 2";

pub fn get(broker: &Broker, path: &str) -> String {
    let mut socket = TcpStream::connect(&broker.api).unwrap();
    write!(socket, "GET {path} HTTP/1.0\r\nHost: {}\r\n\r\n", broker.api).unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.0 200"), "{answer}");
    answer.split_once("\r\n\r\n").unwrap().1.into()
}

/// The sum of the series of `name` that have `label`, if there are any.
pub fn metric(text: &str, name: &str, label: &str) -> Option<f64> {
    let series =
        text.lines().filter(|it| it.starts_with(&format!("{name}{{")) && it.contains(label));
    series.map(|line| line.rsplit_once(' ').unwrap().1.parse().unwrap()).reduce(|a: f64, b| a + b)
}

/// What the doctor finds, apart from the disk of the machine that runs the test.
fn findings(shell: &Shell) -> Vec<String> {
    let all: Vec<Value> = serde_json::from_str(&shell.run("doctor --json").stdout).unwrap();
    let ours = all.iter().filter(|it| !it["kind"].as_str().unwrap().ends_with("_disk"));
    ours.map(|it| it["summary"].as_str().unwrap().into()).collect()
}

#[test]
fn a_fresh_broker_is_ready_and_has_nothing_wrong() {
    let mut shell = Shell::new();
    let broker = shell.serve("");
    assert_eq!([get(&broker, "/healthz"), get(&broker, "/readyz")], ["alive\n", "ready\n"]);
    assert_eq!(findings(&shell), [""; 0]);
    let doctor = shell.run("doctor");
    assert_eq!(doctor.status.success(), doctor.stdout == "Nothing needs attention.\n");
    assert_says(&shell.ok("status"), &["broker-a of DefaultCluster", "0 open, 0 parked"]);
}

#[test]
fn status_doctor_and_metrics_agree_with_what_clients_did() {
    let mut shell = Shell::new();
    let broker = shell.serve(QUICK_CHECKS);
    let runtime = Runtime::new().unwrap();
    let _connected = runtime.block_on(async {
        let client = connect(&broker.server).await.unwrap();
        let unsure = |_| async { Ok(Outcome::Unknown) };
        let shop = client.transactional_producer("shop", ["orders"], unsure).await.unwrap();
        let prepare = async |body| shop.prepare(Message::new("orders", body)).await.unwrap();
        prepare("paid").await.commit_durably().await.unwrap();
        prepare("void").await.rollback();
        drop(prepare("lost").await);
        client.send(Message::new("orders", vec![b'x'; 1025])).await.unwrap();
        client
            .send(Message::new("orders", "later").delay(Duration::from_secs(3600)))
            .await
            .unwrap();
        let mut orders = client.consumer("shipping").subscribe("orders").stream().await.unwrap();
        orders.next().await.unwrap().give_up();
        orders.next().await.unwrap().ack();
        orders.shutdown().await.unwrap();
        shop
    });

    shell.ok("group create idle");
    shell.ok("group reset idle --to start --topic orders --yes");

    let expected =
        ["1 transaction of shop is parked: the checks ran out", "shipping has 1 dead letter"];
    eventually("the transaction to be parked", || findings(&shell) == expected);
    let doctor = shell.run("doctor");
    assert_eq!(doctor.status.code(), Some(1));
    assert_says(&doctor.stdout, &["critical", "txn list --state parked", "dlq list shipping"]);
    let status = shell.json("status");
    let fields = ["topics", "groups", "lag", "parked_transactions", "dead_letters"];
    assert_eq!(json!(fields.map(|field| &status[field])), json!([1, 2, 2, 1, 1]));
    eventually("a sample of it all", || {
        get(&broker, "/api/status/history")
            .contains(r#""sent":5,"delivered":2,"committed":1,"rolled_back":1,"lag":2"#)
    });

    let text = get(&broker, "/metrics");
    for (name, label, value) in [
        ("rocketmq_messages_in_total", r#"message_type="transaction""#, 3.0),
        ("rocketmq_messages_in_total", r#"message_type="delay""#, 1.0),
        ("rocketmq_throughput_in_total", r#"message_type="normal""#, 1025.0),
        ("rocketmq_message_size_bucket", r#"le="1024""#, 4.0),
        ("rocketmq_message_size_bucket", r#"le="4096""#, 5.0),
        ("rocketmq_messages_out_total", r#"consumer_group="shipping""#, 2.0),
        ("rocketmq_consumer_lag_messages", r#"consumer_group="idle""#, 2.0),
        ("rocketmq_send_to_dlq_messages_total", "shipping", 1.0),
        ("rocketmq_half_messages", r#"topic="orders""#, 1.0),
        ("rocketmq_commit_messages_total", r#"cluster="DefaultCluster""#, 1.0),
        ("rocketmq_rollback_messages_total", r#"node_id="broker-a""#, 1.0),
        ("rocketmq_timing_messages", "orders", 1.0),
        ("rocketmq_producer_connections", r#"language="rust""#, 1.0),
        ("halfmoon_parked_transactions", r#"producer_group="shop""#, 1.0),
        ("halfmoon_dead_letters", "shipping", 1.0),
        ("halfmoon_doctor_findings", r#"kind="parked_transactions""#, 1.0),
    ] {
        assert_eq!(metric(&text, name, label), Some(value), "{name} with {label} in\n{text}");
    }

    let alerts = include_str!("../../../docs/alerts.yml");
    let words = alerts.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    let used: BTreeSet<_> =
        words.filter(|it| it.starts_with("rocketmq_") || it.starts_with("halfmoon_")).collect();
    assert!(used.len() >= 8, "{used:?}");
    used.iter()
        .for_each(|name| assert!(metric(&text, name, "").is_some(), "an alert needs {name}"));
    let manual = include_str!("../../../docs/monitoring.md");
    for name in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        let stem = name
            .split_once('_')
            .unwrap()
            .1
            .trim_end_matches("_milliseconds")
            .trim_end_matches("_bytes");
        assert_says(manual, &[stem]);
    }
}

#[test]
fn metrics_count_what_waits_in_every_queue_and_find_each_groups_oldest() {
    let mut shell = Shell::new();
    let broker = shell.serve("--first-check 1h");
    Runtime::new().unwrap().block_on(async {
        let client = connect(&broker.server).await.unwrap();
        let unsure = |_| async { Ok(Outcome::Unknown) };
        // A survey sees all of the first group's, and only some of the second's.
        for (group, count) in [("few", 3), ("many", 1001)] {
            let shop = client.transactional_producer(group, [group], unsure).await.unwrap();
            let halves = (0..count).map(|_| shop.prepare(Message::new(group, "lost")));
            drop(try_join_all(halves).await.unwrap());
        }
        for _ in 0..9 {
            let later = Message::new("few", "later").delay(Duration::from_secs(3600));
            client.send(later).await.unwrap();
        }
    });
    let mut text = String::new();
    eventually("both groups to age", || {
        text = get(&broker, "/metrics");
        let age = |group| metric(&text, "halfmoon_oldest_transaction_age_seconds", group);
        let are_filed = metric(&text, "halfmoon_open_transactions", "") == Some(1004.0);
        are_filed && age("few") >= age("many") && age("many") >= Some(2.0)
    });
    for (name, label, value) in [
        ("rocketmq_half_messages", "few", Some(3.0)),
        ("rocketmq_half_messages", "many", Some(1001.0)),
        ("rocketmq_timing_messages", "few", Some(9.0)),
        ("rocketmq_timing_messages", "many", None),
        ("rocketmq_timer_dequeue_lag", "", Some(0.0)),
    ] {
        assert_eq!(metric(&text, name, label), value, "{name} with {label} in\n{text}");
    }
}

#[test]
fn the_doctor_tells_why_a_transaction_is_stuck_and_that_members_disagree() {
    let mut shell = Shell::new();
    let broker = shell.serve("--first-check 200ms --check-interval 200ms --max-checks 100000");
    let finds = |phrase: &str| eventually(phrase, || findings(&shell).join("\n").contains(phrase));
    let runtime = Runtime::new().unwrap();
    let _connected = runtime.block_on(async {
        let client = connect(&broker.server).await.unwrap();
        let unsure = |_| async { Ok(Outcome::Unknown) };
        let unsure = client.transactional_producer("unsure", ["orders"], unsure).await.unwrap();
        let hung = client.transactional_producer("hung", ["orders"], |_| std::future::pending());
        let hung = hung.await.unwrap();
        drop(unsure.prepare(Message::new("orders", "one")).await.unwrap());
        drop(hung.prepare(Message::new("orders", "two")).await.unwrap());
        (unsure, hung)
    });
    finds("of unsure is stuck: checks are answered \"unknown\"");
    finds("of hung is stuck: checks get no answer");
    runtime.shutdown_background();
    finds("of hung is stuck: no producer is online");

    let _members =
        ["paid", "void"].map(|tag| shell.start(&format!("consume orders -g g --yes -t {tag}")));
    finds("The members of g disagree about orders");
}
