//! `halfmoon dlq`.

use std::collections::BTreeSet;

use futures_util::StreamExt;
use serde_json::{Value, json};

use crate::harness::{Broker, Shell, assert_says, eventually};

/// Has the group `shipping` give up on the next `count` orders.
fn give_up(broker: &Broker, count: usize) {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = halfmoon_client::connect(&broker.server).await.unwrap();
        let mut orders = client.consumer("shipping").subscribe("orders").stream().await.unwrap();
        for _ in 0..count {
            orders.next().await.unwrap().give_up();
        }
        orders.shutdown().await.unwrap();
    });
}

fn letters(shell: &Shell) -> Vec<Value> {
    serde_json::from_value(shell.json("dlq list shipping")).unwrap()
}

#[test]
fn a_dead_letter_is_listed_and_replayed_once_by_either_id() {
    let mut shell = Shell::new();
    let broker = shell.serve("");
    let first = shell.json("send orders one --tag paid --key order-1 --key user-3");
    shell.ok("send orders two");
    give_up(&broker, 2);
    let listed = letters(&shell);
    assert_eq!((&listed[0]["id"], &listed[0]["topic"]), (&first["id"], &json!("orders")));
    assert_eq!((&listed[0]["tag"], &listed[0]["deliveries"]), (&json!("paid"), &json!(1)));
    assert_eq!(listed[0]["keys"], json!(["order-1", "user-3"]));
    assert_says(&shell.ok("dlq list shipping"), &["DELIVERIES", "order-1,user-3", "given up"]);
    assert_eq!(shell.ok("consume %DLQ%shipping --since start -n 2 --raw").len(), 8);
    shell.fails("group delete shipping --yes", &["2 dead letters", "--force"]);

    for (id, body) in [(&listed[0]["id"], "one\n"), (&listed[1]["offset_id"], "two\n")] {
        let id = id.as_str().unwrap().to_lowercase();
        shell.fails(&format!("dlq replay shipping {id}"), &["--yes"]);
        shell.fails(&format!("dlq replay shipping {id} typo --yes"), &["typo", "dlq list"]);
        assert_says(
            &shell.ok(&format!("dlq replay shipping {id} -y")),
            &["Replayed 1 dead letter"],
        );
        assert_says(&shell.ok(&format!("dlq replay shipping {id} -y")), &["Nothing is left"]);
        assert_eq!(shell.ok("consume orders -g shipping -n 1 --raw"), body);
    }
    assert_eq!(letters(&shell).len(), 0);
    assert_says(&shell.ok("dlq replay shipping --all"), &["Nothing is left"]);
    assert_eq!(shell.json("group show shipping")["lag"], 0);
    shell.fails("dlq list nobody", &["no group nobody"]);
}

#[test]
fn more_dead_letters_than_fit_in_a_page_are_all_listed_and_replayed() {
    const COUNT: usize = 2100;
    let mut shell = Shell::new();
    let broker = shell.serve("");
    shell.run_with_input("send orders", "order\n".repeat(COUNT).as_bytes());
    give_up(&broker, COUNT);
    eventually("the letters", || shell.json("group show shipping")["dead_letters"] == COUNT);
    let ids: Vec<_> = letters(&shell).iter().map(|letter| letter["id"].to_string()).collect();
    assert_eq!((ids.len(), BTreeSet::from_iter(&ids).len()), (COUNT, COUNT));
    assert_eq!(shell.json("dlq list shipping -n 1001").as_array().unwrap().len(), 1001);
    assert_says(&shell.run("dlq list shipping -n 2").stderr, &["2 of 2100"]);
    assert_eq!(shell.json("dlq replay shipping --all --yes")["replayed"], COUNT);
    let group = shell.json("group show shipping");
    assert_eq!((&group["lag"], &group["dead_letters"]), (&json!(COUNT), &json!(0)));
}

#[test]
fn a_groups_own_retry_limit_and_delays_decide_when_a_message_dies() {
    let mut shell = Shell::new();
    let broker = shell.serve("--delay-levels 1h");
    shell.ok("group create shipping --max-retries 2 --retry-delays 10ms");
    shell.ok("send orders one");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _consumer = runtime.block_on(async {
        let client = halfmoon_client::connect(&broker.server).await.unwrap();
        let consumer = client.consumer("shipping").subscribe("orders");
        consumer.handle(|_| async { Err("the printer is jammed".into()) }).await.unwrap()
    });
    eventually("a dead letter", || !letters(&shell).is_empty());
    let letter = &letters(&shell)[0];
    assert_eq!(
        (&letter["deliveries"], &letter["reason"]),
        (&json!(3), &json!("retries_exhausted"))
    );
}
