//! `halfmoon bench`: its workloads, and that its audit can fail.

use crate::harness::{Shell, assert_says, eventually};

const SMALL: &str = "bench --connections 2 --in-flight 4";

#[test]
fn every_workload_delivers_what_it_should_and_nothing_else() {
    let mut shell = Shell::new();
    let _broker = shell.serve("--first-check 100ms --delay-levels 100ms");
    let workloads = [
        ("", 200),
        ("--rollback 100", 0),
        ("--topics 3 --groups 2", 200),
        ("--groups 0", 200),
        ("--mode plain --batch 32", 200),
        ("--mode plain --ordered", 200),
        ("--mode plain --filter tag", 50),
        ("--mode plain --filter sql", 50),
        ("--mode plain --broadcast --groups 3", 200),
        ("--mode checks", 200),
        ("--mode retries", 200),
        ("--mode timers --delay 500ms", 200),
    ];
    for (nth, (flags, counted)) in workloads.into_iter().enumerate() {
        let report = shell.json(&format!("{SMALL} --name run{nth} --count 200 {flags}"));
        assert_eq!(
            (&report["sent"], &report["counted"]),
            (&200.into(), &counted.into()),
            "{flags}"
        );
        assert!(!flags.contains("checks") || report["checks"].as_u64() >= Some(200), "{report}");
    }
}

#[test]
fn the_load_over_grpc_passes_the_same_audit() {
    let mut shell = Shell::new();
    let broker = shell.serve("");
    let line = broker.welcome.lines().find(|line| line.contains("gRPC")).unwrap();
    let grpc = line.split_whitespace().nth(1).unwrap();
    let workloads = [("--topics 2 --groups 2", 200), ("--rollback 100", 0), ("--mode plain", 200)];
    for (nth, (flags, counted)) in workloads.into_iter().enumerate() {
        let report =
            shell.json(&format!("{SMALL} --grpc {grpc} --name run{nth} --count 200 {flags}"));
        assert_eq!(
            (&report["sent"], &report["counted"]),
            (&200.into(), &counted.into()),
            "{flags}"
        );
    }
}

#[test]
fn a_fixed_rate_is_not_exceeded_and_a_backlog_is_read_meanwhile() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    let filled = shell.ok(&format!("{SMALL} --name old --count 300 --rate 1000"));
    assert_says(&filled, &["To deliver", "passed for all 300 messages"]);

    let report =
        shell.json(&format!("{SMALL} --rate 100 --backlog old-0 --warm-up 0s --duration 1h"));
    let figure = |name: &str| report[name].as_f64().unwrap();
    assert_eq!((figure("backlog_per_second") * figure("seconds")).round(), 300.0);
    assert!(figure("per_second") <= 101.0, "{report}");
}

#[test]
fn the_audit_fails_when_another_consumer_takes_some_messages() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    shell.ok("topic create halfmoon-bench-0 --queues 8");
    let _rival = shell.start("consume halfmoon-bench-0 --group halfmoon-bench-0");
    eventually("the rival to join", || {
        shell.run("group show halfmoon-bench-0 --json").stdout.contains("halfmoon-cli")
    });
    shell.fails(
        &format!("{SMALL} --count 64 --size 32 --patience 1s"),
        &["audit failed", "missing"],
    );
}

#[test]
fn flags_that_contradict_each_other_are_refused() {
    let shell = Shell::new();
    shell.fails("bench --mode plain --rollback 5", &["drop --rollback"]);
    shell.fails("bench --mode retries --duration 5s", &["pass --count"]);
    shell.fails("bench --size 4000000 --connections 100", &["1 GiB"]);
    shell.fails("bench --size 8", &["--size", "32"]);
}
