//! `halfmoon topic`.

use halfmoon_client::{Message, Outcome};
use serde_json::json;

use crate::harness::{Shell, assert_says};

#[test]
fn a_topic_is_created_listed_shown_and_deleted() {
    let mut shell = Shell::new();
    let _broker = shell.serve("--auto-create-topics false");
    assert_says(&shell.run("topic list").stderr, &["No topics yet"]);
    shell.fails("send orders one", &["topic orders", "create it"]);
    for _ in 0..2 {
        assert_says(&shell.ok("topic create orders --queues 2"), &["2 queues"]);
    }
    shell.ok("topic create 'shop%a|b'");
    shell.ok("send orders one");
    let list = shell.ok("topic list");
    let lines: Vec<_> = list.lines().collect();
    assert_eq!(lines[0], "TOPIC     QUEUES  MESSAGES  ACCESS      LAST MESSAGE");
    assert!(lines[1].starts_with("orders         2         1  read-write  "), "{list}");
    assert_eq!(lines[2..], ["shop%a|b       8         0  read-write  -"]);
    assert_eq!(shell.json("topic show orders")["offsets"].as_array().unwrap().len(), 2);

    shell.fails("topic delete 'shop%a|b'", &["--yes"]);
    assert_eq!(shell.json("topic delete 'shop%a|b' --yes"), json!({"deleted": "shop%a|b"}));
    shell.fails("topic show 'shop%a|b'", &["no topic", "topic list"]);
}

#[test]
fn a_topic_that_cannot_be_is_refused() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    shell.ok("topic create orders --queues 2");
    shell.fails("topic create orders --queues 1", &["already", "2 queues"]);
    shell.fails("topic create 'two words'", &["not a valid topic name"]);
    shell.fails("topic create none --queues 0", &["1 to 1024"]);
    shell.fails("topic create many --queues 1025", &["1 to 1024"]);
    shell.fails("topic create TBW102", &["TBW102"]);
    shell.fails("topic show odrers", &["did you mean orders?"]);
    assert_eq!(shell.json("topic list").as_array().unwrap().len(), 1);
}

#[test]
fn deleting_a_topic_that_is_still_owed_needs_force() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    shell.run_with_input("send orders --order-by a", b"1\n2\n3\n");
    shell.ok("consume orders -g shipping -n 1");
    assert_eq!(shell.json("topic show orders")["groups"], json!([{"group": "shipping", "lag": 2}]));
    shell.fails("topic delete orders --yes", &["2 unconsumed messages", "--force"]);
    shell.fails("topic delete %RETRY%shipping --yes --force", &["group"]);
    shell.ok("topic delete orders --yes --force");

    shell.ok("send reminders later --delay 1h");
    shell.fails("topic delete reminders --yes", &["1 scheduled message", "--force"]);
}

#[test]
fn an_open_transaction_holds_its_topic_whether_young_or_old() {
    for first_check in ["1h", "1ms"] {
        let mut shell = Shell::new();
        let broker = shell.serve(&format!("--first-check {first_check}"));
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let open = runtime.block_on(async {
            let client = halfmoon_client::connect(&broker.server).await.unwrap();
            let unknown = |_| async { Ok(Outcome::Unknown) };
            let shop = client.transactional_producer("shop", ["orders"], unknown).await.unwrap();
            let open = shop.prepare(Message::new("orders", "open")).await.unwrap();
            let settled = shop.prepare(Message::new("orders", "settled")).await.unwrap();
            settled.commit_durably().await.unwrap();
            open
        });
        shell.fails("topic delete orders --yes", &["1 unread message and 1 unsettled transaction"]);
        shell.ok("consume orders -g shipping -n 1");
        runtime.block_on(open.rollback_durably()).unwrap();
        shell.ok("topic delete orders --yes");
    }
}

#[test]
fn a_topic_keeps_its_queues_until_they_have_drained() {
    let mut shell = Shell::new();
    let broker = shell.serve("");
    shell.ok("topic create orders --queues 2");
    shell.ok("group create shipping");
    shell.ok("group reset shipping --topic orders --to now --yes");
    shell.run_with_input("send orders", b"1\n2\n");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = runtime.block_on(halfmoon_client::connect(&broker.server)).unwrap();
    let refusal = runtime.block_on(client.create_topic("orders", 1)).unwrap_err();
    assert_says(&refusal.to_string(), &["from 1 on still have 1 unconsumed message"]);
    shell.ok("consume orders -g shipping -n 2");
    runtime.block_on(client.create_topic("orders", 1)).unwrap();
    assert_eq!(shell.json("topic show orders")["queues"], 1);
}
