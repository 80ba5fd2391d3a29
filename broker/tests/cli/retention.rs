//! Retention and the full-disk guard on a running broker.

use std::fs;
use std::time::Duration;

use halfmoon_client::{ConnectOptions, Message, Outcome, connect};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::harness::{Broker, Shell, assert_says, eventually};
use crate::health::{get, metric};

/// Fills more than a segment of the log with the topic `bulk`.
pub fn fill_a_segment(broker: &Broker) {
    let body: Vec<_> = std::iter::repeat_with(|| fastrand::u8(..)).take(4000).collect();
    Runtime::new().unwrap().block_on(async {
        let patient = ConnectOptions::new().request_timeout(Duration::from_secs(60));
        let client = patient.connect(&broker.server).await.unwrap();
        for _ in 0..36 {
            client.send_batch(vec![Message::new("bulk", body.clone()); 500]).await.unwrap();
        }
    });
}

#[test]
fn a_topics_retention_is_set_shown_and_audited() {
    let mut shell = Shell::new();
    shell.write("broker.conf", "fileReservedTime = 48\n");
    let _broker = shell.serve("-c broker.conf");
    shell.ok("topic create orders");
    assert_says(&shell.ok("topic show orders"), &["48h (the broker's setting)"]);
    assert_says(&shell.ok("topic set orders --retention 7d"), &["keeps messages for 168h."]);
    assert_says(&shell.ok("audit"), &["retention 168h"]);
    shell.fails("topic set orders --retention 0s", &["1s to 3650d"]);
    shell.fails("topic set odrers --retention 1h", &["did you mean orders?"]);
    assert_eq!(shell.json("topic set orders --retention Default")["retention_ms"], 48 * 3_600_000);
    shell.fails("config show --retention-size 500", &["at least 128 MiB", "500MB"]);
}

#[test]
fn the_disk_is_freed_around_what_is_owed_and_what_has_gone_is_said_to_have() {
    let mut shell = Shell::new();
    let broker = shell.serve("--retention 1s");
    shell.ok("send orders first --order-by a --key gone");
    shell.ok("send orders second --order-by a --key owed");
    shell.ok("consume orders -g shipping -n 1");
    shell.ok("send %DLQ%shipping letter");
    shell.ok("dlq discard shipping --all --yes");
    fill_a_segment(&broker);
    let first_segment = fs::read_dir(shell.path("halfmoon-data/log")).unwrap();
    let first_segment = first_segment.map(|file| file.unwrap().path()).min().unwrap();
    shell.ok("group create analytics");
    shell.ok("group reset analytics --topic bulk --to now --yes");

    eventually("the segment to be deleted", || !first_segment.exists());
    eventually("all but one to go", || shell.json("status")["retention"]["kept_records"] == 1);
    assert!(shell.json("status")["disk"]["data_bytes"].as_u64().unwrap() < 32 << 20);
    assert_says(&shell.ok("msg trace --topic orders --key owed"), &["published", "waiting"]);
    shell.fails("msg trace --topic orders --key gone", &["expired"]);
    assert_says(&shell.ok("job show 1 --results"), &["expired"]);
    assert_eq!(shell.ok("consume orders -g shipping -n 1 --raw"), "second\n");
}

#[test]
fn a_lapsed_hold_is_logged_counted_and_audited_and_the_group_goes_on_from_what_is_left() {
    let mut shell = Shell::new();
    let broker = shell.serve("--retention 1s --hold 1s");
    shell.ok("topic create orders --queues 1");
    shell.ok("group create shipping");
    shell.ok("group reset shipping --topic orders --to now --yes");
    shell.ok("send orders lost --key lost");
    let loss = "dropped 1 message that shipping had not consumed when its hold lapsed";
    eventually("the loss", || broker.process.log().contains(loss));
    assert_says(&shell.ok("audit --json"), &[loss]);
    assert_says(&shell.run("doctor").stdout, &["expired before they were consumed"]);
    assert_says(&shell.ok("msg trace --topic orders --key lost"), &["had not got to it"]);
    let counted = metric(&get(&broker, "/metrics"), "halfmoon_expired_unconsumed_total", "lapsed");
    assert_eq!(counted, Some(1.0));

    shell.ok("topic set orders --retention 1h");
    shell.ok("send orders next");
    assert_eq!(shell.ok("consume orders -g shipping -n 1 --raw"), "next\n");
}

#[test]
fn on_a_full_disk_only_sends_are_refused() {
    let mut shell = Shell::new();
    let mut roomy = shell.serve("--first-check 1ms --check-interval 200ms");
    let runtime = Runtime::new().unwrap();
    runtime.block_on(async {
        let client = connect(&roomy.server).await.unwrap();
        let unsure = |_| std::future::pending();
        let shop = client.transactional_producer("shop", ["orders"], unsure).await.unwrap();
        drop(shop.prepare(Message::new("orders", "paid")).await.unwrap());
    });
    eventually("the ballast", || shell.path("halfmoon-data/ballast").exists());
    roomy.process.stop("TERM");

    // A reserve that is larger than any disk.
    let full = shell.serve("--disk-reserve 1000PB");
    assert!(!shell.path("halfmoon-data/ballast").exists());
    shell.fails("send orders new", &["disk is nearly full"]);
    assert_says(&shell.ok("status"), &["sends are refused"]);
    assert_says(&shell.run("doctor").stdout, &["critical", "so sends are refused"]);
    assert_says(&get(&full, "/readyz"), &["ready, but", "nearly full"]);
    assert_eq!(metric(&get(&full, "/metrics"), "halfmoon_disk_full", ""), Some(1.0));
    runtime.block_on(async {
        let client = connect(&full.server).await.unwrap();
        let sure = |_| async { Ok(Outcome::Commit) };
        let _shop = client.transactional_producer("shop", ["orders"], sure).await.unwrap();
        let mut orders = client.consumer("shipping").subscribe("orders").stream().await.unwrap();
        let paid = tokio::time::timeout(
            Duration::from_secs(90),
            futures_util::StreamExt::next(&mut orders),
        );
        paid.await.unwrap().unwrap().give_up();
        orders.shutdown().await.unwrap();
    });
    assert_eq!(shell.json("status")["dead_letters"], json!(1));
}
