//! `halfmoon job` and `halfmoon audit`.

use serde_json::json;

use crate::harness::{Shell, assert_says, eventually};
use crate::shop::give_up;

#[test]
fn a_job_keeps_to_its_rate_outlives_a_crash_and_can_be_cancelled() {
    const COUNT: u64 = 1000;
    let mut shell = Shell::new();
    let mut broker = shell.serve("");
    shell.run_with_input("send orders", "order\n".repeat(COUNT as usize).as_bytes());
    give_up(&broker, COUNT as usize);
    assert_says(
        &shell.ok("dlq replay shipping --all --rate 4 --detach -y"),
        &["Job 1 has started"],
    );
    let done = |shell: &Shell| shell.json("job show 1")["done"].as_u64().unwrap();
    eventually("some progress", || done(&shell) >= 2);
    broker.process.stop("KILL");

    let _broker = shell.serve("");
    let resumed_at = done(&shell);
    eventually("more progress", || done(&shell) >= resumed_at + 2);
    let job = shell.json("job cancel 1 --why 'wrong group'");
    let [done, started, ended] =
        ["done", "started_at", "ended_at"].map(|it| job[it].as_u64().unwrap());
    assert!(done <= 2 + 4 * (ended - started).div_ceil(1000), "{job}");
    assert_eq!(shell.json("job show 1 --results").as_array().unwrap().len() as u64, done);
    let group = shell.json("group show shipping");
    assert_eq!((&group["lag"], &group["dead_letters"]), (&json!(done), &json!(COUNT - done)));
    assert_says(&shell.ok("job list"), &["cancelled", "replay", "shipping"]);
    assert_says(&shell.ok("job show 1"), &["4 a second", &format!("{done} of {COUNT}")]);
    shell.fails("job show 1 --follow", &["was cancelled"]);
    assert_says(&shell.ok("audit -n 1"), &["cancel job", "wrong group"]);
    shell.fails("job cancel 2", &["no job 2", "job list"]);
}

#[test]
fn resets_and_deletions_are_audited_and_dry_runs_and_refusals_are_not() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    shell.export("USER", "bob");
    shell.ok("send orders one");
    shell.ok("consume orders -g shipping -n 1");
    shell.ok("group reset shipping --to start --dry-run");
    shell.ok("group reset shipping --to start --yes --why 'again, \x1b[2J 100%'");
    shell.fails("topic delete orders --yes", &["--force"]);
    shell.fails(&format!("group delete shipping -y --why {}", "x".repeat(1001)), &["too long"]);
    shell.ok("topic delete orders --yes --force --why retired");
    shell.ok("group delete shipping --yes --force");

    let audit = shell.json("audit --all");
    let entries = audit.as_array().unwrap().iter();
    let entries = entries.map(|it| json!([it["act"], it["subject"], it["who"], it["why"]]));
    let expected = [
        json!(["delete_group", "shipping", "bob", null]),
        json!(["delete_topic", "orders", "bob", "retired"]),
        json!(["reset", "shipping", "bob", "again, \x1b[2J 100%"]),
    ];
    assert_eq!(entries.collect::<Vec<_>>(), expected);
    assert_says(audit[0]["address"].as_str().unwrap(), &["127.0.0.1:"]);
    let table = shell.ok("audit");
    assert_says(&table, &["dropped 1 unconsumed message", "repeats 1 and skips 0", r"\u{1b}[2J"]);
}
