//! `halfmoon txn`, and the traces of transactions.

use halfmoon_client::{Message, Outcome, Transaction, TransactionalProducer};
use serde_json::json;

use crate::harness::{Shell, assert_says, eventually};
use crate::shop::{Shop, keys};

/// A producer whose checker knows nothing, and for `order-silent` does not even say so.
fn clueless_producer(shop: &Shop) -> TransactionalProducer {
    let producer = shop.client.transactional_producer("shop", ["orders"], |half| async move {
        if half.keys().any(|key| key == "order-silent") {
            std::future::pending::<()>().await;
        }
        Ok(Outcome::Unknown)
    });
    shop.runtime.block_on(producer).unwrap()
}

fn prepare(shop: &Shop, producer: &TransactionalProducer, key: &str) -> Transaction {
    let order = Message::new("orders", format!("{key} paid")).key(key);
    shop.runtime.block_on(producer.prepare(order)).unwrap()
}

#[test]
fn a_parked_transaction_is_found_by_its_business_key_and_committed() {
    let mut shell = Shell::new();
    let broker = shell.serve("--first-check 50ms --check-interval 100ms --max-checks 2");
    shell.export("USER", "alice");
    shell.ok("topic create orders");
    let shop = Shop::open(&broker);
    let (producer, mut shipping) = (clueless_producer(&shop), shop.subscribe("shipping", "orders"));
    for key in ["order-16", "order-17", "order-silent"] {
        drop(prepare(&shop, &producer, key));
    }
    eventually("all to be parked, each for its reason", || {
        keys(&shell.json("txn list --state parked --reason answers-unknown")).len() == 2
            && keys(&shell.json("txn list --state parked --reason no-answer")) == ["order-silent"]
    });
    assert_says(&shell.ok("txn list"), &["parked", "order-17", "answers unknown", "no answer"]);

    let found = shell.json("txn list --key order-17");
    assert_eq!((keys(&found), &found[0]["checks"]), (vec!["order-17"], &json!(2)));
    let id = found[0]["id"].as_str().unwrap();
    assert_says(&shell.ok(&format!("txn show {id}")), &["check 2: asked", "the checks ran out"]);
    shell.fails(&format!("txn commit {id}"), &["Commit 1 transaction?", "--yes"]);
    let said = shell.ok(&format!("txn commit {id} --yes --why 'it is in the database'"));
    assert_says(&said, &["Committed 1 transaction"]);
    assert_eq!(shop.take(&mut shipping, 1), ["order-17 paid"]);

    assert_says(&shell.ok(&format!("txn commit {id}")), &["Nothing is left"]);
    shell.fails(&format!("txn rollback {id} --yes"), &["other verdict is final"]);
    let by_offset_id = shell.ok(&format!("msg trace {}", found[0]["offset_id"].as_str().unwrap()));
    assert_says(&by_offset_id, &["committed by an operator (alice, job 1: it is in the database)"]);
    let audit = shell.json("audit");
    let entry = audit.as_array().unwrap().iter().find(|entry| entry["job"] == 1).unwrap();
    assert_eq!([&entry["act"], &entry["who"], &entry["detail"]], ["commit", "alice", id]);

    shell.ok("txn check --key order-16 --yes");
    eventually("two more checks", || {
        let half = &shell.json("txn list --key order-16")[0];
        half["checks"] == 4 && half["state"] == "parked"
    });
    assert_says(&shell.ok("txn rollback --topic orders --yes"), &["Rolled back 2 transactions"]);
    assert_eq!(shell.json("txn list"), json!([]));
    assert_eq!(shell.json("topic show orders")["messages"], 1);
}

#[test]
fn an_open_transaction_is_listed_at_once_and_spared_by_a_filter_that_does_not_ask_for_it() {
    let mut shell = Shell::new();
    let broker = shell.serve("--first-check 1h");
    shell.ok("topic create orders");
    let shop = Shop::open(&broker);
    let producer = clueless_producer(&shop);
    drop(prepare(&shop, &producer, "order-1"));
    assert_eq!(shell.json("txn list --state open")[0]["reason"], "not_checked");
    drop((producer, shop));
    eventually("the producer to be missed", || {
        shell.json("txn list")[0]["reason"] == "no_producer"
    });
    assert_says(&shell.ok("txn show --key order-1"), &["no producer of shop is online"]);
    assert_eq!(shell.json("txn commit --all --yes")["done"], 0);
    assert_eq!(shell.json("txn commit --state open --producer-group other --yes")["done"], 0);
    assert_eq!(shell.json("txn commit --state open --producer-group shop --yes")["done"], 1);
    shell.fails("msg trace --key order-1 --topic refunds", &["no message in refunds"]);
}

#[test]
fn a_conflict_is_ended_by_delivering_or_by_accepting() {
    let mut shell = Shell::new();
    let broker = shell.serve("--first-check 1h");
    shell.ok("topic create orders");
    let shop = Shop::open(&broker);
    let producer = clueless_producer(&shop);
    let slow = ["order-1", "order-2"].map(|key| prepare(&shop, &producer, key));
    shell.ok("txn rollback --state open --yes");
    for transaction in slow {
        shop.runtime.block_on(transaction.commit_durably()).unwrap_err();
    }
    drop(prepare(&shop, &producer, "order-3"));
    assert_eq!(keys(&shell.json("txn list")), ["order-1", "order-2", "order-3"]);
    let explanation = &shell.json("txn list --state conflict")[0]["explanation"];
    assert_eq!(explanation, "rolled back by an operator, but then the sender said commit");

    shell.ok("txn commit --state conflict --key order-1 --yes");
    assert_says(&shell.ok("txn accept --all --yes"), &["Accepted 1 "]);
    assert_eq!(keys(&shell.json("txn list")), ["order-3"]);
    assert_eq!(shell.ok("consume orders --since start -n 1 --raw"), "order-1 paid\n");
    assert_eq!(shell.json("topic show orders")["messages"], 1);
}
