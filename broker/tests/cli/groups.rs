//! `halfmoon group`.

use serde_json::json;

use crate::harness::{Shell, assert_says, eventually};

#[test]
fn a_group_shows_its_members_and_its_lag() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    shell.ok("topic create orders --queues 1");
    shell.run_with_input("send orders --tag paid", b"1\n2\n3\n");
    shell.ok("consume orders -g shipping -n 1");
    let list = "GROUP     ONLINE  LAG  DEAD LETTERS  TOPICS\nshipping       0    2             0  orders\n";
    assert_eq!(shell.ok("group list"), list);
    assert_says(&shell.ok("group show shipping"), &["2 messages", "OLDEST WAITING", " ago"]);

    let _member = shell.start("consume orders -g shipping --yes --tag paid");
    eventually("the lag to go", || shell.json("group show shipping")["lag"] == 0);
    assert_says(&shell.ok("group show shipping"), &["1 member", "halfmoon-cli@", "orders (paid)"]);
    shell.fails("group show shiping", &["did you mean shipping?"]);
}

#[test]
fn retry_settings_are_changed_one_at_a_time_and_outlast_a_restart() {
    let mut shell = Shell::new();
    let broker = shell.serve("");
    shell.ok("group create shipping --max-retries 3");
    shell.ok("group create shipping");
    shell.fails("group create shipping --max-retries 4", &["already"]);
    assert_says(&shell.ok("group set shipping --retry-delays '1s, 90s'"), &["1s 1m30s"]);
    drop(broker);
    let _broker = shell.serve("");
    let retries = &shell.json("group show shipping")["retries"];
    assert_eq!(retries, &json!({"max_retries": 3, "retry_delays_ms": [1000, 90000]}));
    let retries = &shell.json("group set shipping --default-retries")["retries"];
    assert_eq!(retries, &json!({"max_retries": null, "retry_delays_ms": null}));
    shell.fails("group set shipping", &["--max-retries"]);
    shell.fails("group set shipping --retry-delays ''", &["empty"]);
}

#[test]
fn a_reset_repeats_or_skips_messages() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    shell.run_with_input("send orders --order-by a", b"1\n2\n3\n");
    shell.ok("consume orders -g shipping -n 2");
    let lag = || shell.json("group show shipping")["lag"].clone();
    assert_says(&shell.ok("group reset shipping --to 1h --dry-run"), &["repeats 2 messages"]);
    shell.fails("group reset shipping --to 1h", &["--yes"]);
    assert_eq!(lag(), 1);
    shell.ok("group reset shipping --to 1h --yes");
    assert_eq!(lag(), 3);
    assert_says(&shell.ok("group reset shipping --to now --topic orders -y"), &["skips 3"]);
    assert_eq!(lag(), 0);
    shell.fails("group reset shipping --to yesterday -y", &["not a time"]);
}

#[test]
fn a_reset_reaches_a_running_consumer() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    shell.ok("send orders first");
    let mut member = shell.start("consume orders -g shipping --raw");
    assert_eq!(member.line(), "first");
    eventually("its offset", || shell.json("group show shipping")["lag"] == 0);
    shell.ok("group reset shipping --to start --yes");
    assert_eq!(member.line(), "first");
}

#[test]
fn deleting_a_group_that_is_still_owed_needs_force() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    shell.run_with_input("send orders", b"1\n2\n");
    shell.ok("consume orders -g done -n 2");
    shell.ok("consume orders -g behind -n 1");
    shell.ok("group delete done --yes");
    shell.fails("group delete behind --yes", &["1 unconsumed message", "--force"]);
    shell.ok("group delete behind --yes --force");
    assert_eq!(shell.json("group list"), json!([]));
    assert!(!shell.ok("topic list --all").contains("%RETRY%"));
}

#[test]
fn a_group_is_made_fifo_and_keeps_its_other_settings() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    shell.ok("group create ledger --fifo --max-retries 3");
    assert_says(&shell.ok("group set ledger --retry-delays 1s"), &["ledger (FIFO)"]);
    let group = shell.json("group set ledger --no-fifo");
    assert_eq!((&group["fifo"], &group["retries"]["max_retries"]), (&json!(false), &json!(3)));
}
