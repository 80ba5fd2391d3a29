//! `halfmoon dlq`.

use std::collections::BTreeSet;
use std::fs;

use halfmoon_client::Message;
use serde_json::{Value, json};

use crate::harness::{Shell, assert_says, eventually};
use crate::shop::{Shop, give_up, keys};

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

/// Six dead orders, of which the even ones are paid and those from 4 on are for the EU.
fn six_dead_orders(shop: &Shop) {
    for number in 1..=6 {
        let order =
            Message::new("orders", format!("order {number}")).key(format!("order-{number}"));
        let order = order.tag(if number % 2 == 0 { "paid" } else { "new" });
        shop.send(order.property("region", if number >= 4 { "eu" } else { "us" }));
    }
    shop.give_up(6);
}

#[test]
fn a_filtered_set_of_dead_letters_is_replayed_to_a_real_consumer() {
    let mut shell = Shell::new();
    let broker = shell.serve("");
    shell.export("USER", "zoë");
    let shop = Shop::open(&broker);
    six_dead_orders(&shop);
    let mut shipping = shop.subscribe("shipping", "orders");

    let replay = r#"dlq replay shipping --tag paid --sql "region = 'eu'""#;
    assert_eq!(keys(&shell.json(&format!("{replay} --dry-run"))), ["order-4", "order-6"]);
    shell.fails(replay, &["Replay 2 dead letters to shipping?", "--yes"]);
    assert_eq!((letters(&shell).len(), shell.json("job list")), (6, json!([])));

    let said = shell.ok(&format!("{replay} --yes --why 'the EU printer works'"));
    assert_says(&said, &["Replayed 2 dead letters to shipping"]);
    assert_eq!(shop.take(&mut shipping, 2), ["order 4", "order 6"]);
    assert_eq!(
        keys(&shell.json("dlq list shipping")),
        ["order-1", "order-2", "order-3", "order-5"]
    );
    assert_eq!(shell.json("topic show %RETRY%shipping")["messages"], 2);
    assert_eq!(keys(&shell.json("job show 1 --results")), ["order-4", "order-6"]);
    assert_says(&shell.ok("audit"), &["zoë", "replay", "tag=paid", "the EU printer works"]);
    let trace = shell.ok("msg trace --topic orders --key order-4");
    assert_says(&trace, &["gave up on delivery 1", "replayed to shipping (zoë, job 1: the EU"]);
    eventually("the replay to count as consumed", || {
        shell.json("msg trace --key order-4")["messages"][0]["groups"][0]["fate"] == "consumed"
    });
}

#[test]
fn each_filter_chooses_its_dead_letters_and_a_discard_delivers_nothing() {
    let mut shell = Shell::new();
    let broker = shell.serve("");
    six_dead_orders(&Shop::open(&broker));
    for (filter, count) in [
        ("--topic orders", 6),
        ("--topic refunds", 0),
        ("--tag 'new || other'", 3),
        ("--key order-2", 1),
        ("--key order-2 --tag new", 0),
        ("--since 1h --until now", 6),
        ("--until 1h", 0),
        ("--since 2999-01-01", 0),
        ("--reason Given-Up", 6),
        ("--reason retries_exhausted", 0),
        ("--sql \"region <> 'eu'\"", 3),
    ] {
        assert_eq!(
            keys(&shell.json(&format!("dlq list shipping {filter}"))).len(),
            count,
            "{filter}"
        );
    }
    shell.fails("dlq discard shipping --yes", &["either ids"]);
    for blank in ["", "\t\r\n", " || "] {
        shell.fails(&format!("dlq discard shipping --tag '{blank}' --yes"), &["blank"]);
    }
    shell.fails("dlq discard shipping order-2 --yes", &["no dead letter order-2"]);
    assert_says(&shell.ok("dlq discard shipping --tag new -y"), &["Discarded 3 dead letters"]);
    let group = shell.json("group show shipping");
    assert_eq!((&group["dead_letters"], &group["lag"]), (&json!(3), &json!(0)));
    assert_says(&shell.ok("dlq show shipping --key order-1"), &["order 1", "was discarded"]);
    shell.fails("dlq show billing --key order-1", &["no dead letter of billing"]);
}

#[test]
fn content_stays_text_in_exports_and_traces() {
    let mut shell = Shell::new();
    let broker = shell.serve("");
    let shop = Shop::open(&broker);
    let bodies = ["=1+1", " @SUM(A1)", "00123456789012345678", "a,\"b\"\n订单\x1b[2J", "'x"];
    for body in bodies {
        shop.send(Message::new("orders", body).tag("-2").key("+k"));
    }
    let packed_by_its_producer = "long ".repeat(20_000);
    shop.send(Message::new("orders", packed_by_its_producer.clone()).key("long"));
    shop.send(Message::new("orders", vec![0xfb, 0xff]));
    shop.give_up(7);

    let lines = shell.ok("dlq export shipping");
    let lines: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines[..5].iter().map(|line| &line["body"]).collect::<Vec<_>>(), bodies);
    assert_eq!(lines[5]["body"], packed_by_its_producer);
    assert_eq!(lines[6]["body_base64"], "+/8=");

    shell.ok("dlq export shipping --output dead.CSV");
    let file = fs::read(shell.path("dead.CSV")).unwrap();
    let rows: Vec<_> = csv::Reader::from_reader(&file[..]).records().map(Result::unwrap).collect();
    let cells: Vec<_> = rows[..5].iter().map(|row| &row[9]).collect();
    assert_eq!(cells, ["'=1+1", "' @SUM(A1)", "'00123456789012345678", bodies[3], "''x"]);
    assert_eq!(
        [&rows[0][3], &rows[0][4], &rows[0][6], &rows[6][10]],
        ["'-2", "'+k", "given_up", "'+/8="]
    );
    shell.fails("dlq export shipping -o missing/dead.csv", &["cannot write", "--output"]);

    let trace = shell.ok("msg trace --key +k");
    assert!(trace.contains(r"订单\u{1b}[2J") && !trace.contains('\x1b'), "{trace}");
    let long = &shell.json("msg trace --key long")["messages"][0];
    assert_eq!((&long["body_bytes"], &long["body_truncated"]), (&json!(100_000), &json!(true)));
}

#[test]
fn only_the_chosen_reader_closes_dead_letters_by_consuming_them() {
    let mut shell = Shell::new();
    let broker = shell.serve("");
    six_dead_orders(&Shop::open(&broker));
    assert_says(&shell.ok("group set shipping --dlq-reader refunds"), &["closed as refunds"]);
    shell.ok("consume %DLQ%shipping -g curious -n 6");
    assert_eq!(shell.json("group show shipping")["dead_letters"], 6);
    shell.ok("consume %DLQ%shipping -g refunds -n 4");
    assert_eq!(shell.json("group show shipping")["dead_letters"], 2);
    assert_eq!(shell.json("group set shipping --no-dlq-reader")["dead_letter_reader"], Value::Null);
}
