//! `halfmoon send` and `halfmoon consume`.

use std::fs::File;
use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use serde_json::{Value, json};

use crate::harness::{Shell, assert_says, eventually};

#[test]
fn what_the_welcome_suggests_works() {
    let mut shell = Shell::new();
    let broker = shell.serve("");
    let mut suggestions = broker.welcome.lines().filter_map(|it| it.strip_prefix("  halfmoon "));
    let other_terminal = Shell::new();
    assert_says(&other_terminal.ok(suggestions.next().unwrap()), &["Sent", "greetings"]);
    let mut consume = other_terminal.start(suggestions.next().unwrap());
    assert!(consume.line().ends_with("  hello"));
    assert!(consume.stop("INT").success());
    assert_says(&other_terminal.ok(suggestions.next().unwrap()), &["greetings"]);
}

#[test]
fn a_message_arrives_with_its_labels_and_filters_select_by_them() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    shell.ok("send orders other --tag new -p region=us");
    let sent = shell.json("send orders 订单 -t paid -k order-17 -k user-3 -p region=eu");
    for filter in ["--tag paid --tag refunded", "--sql \"region = 'eu'\""] {
        let got = shell.json(&format!("consume orders --since 1h -n 1 {filter}"));
        assert_eq!((&got["id"], &got["body"]), (&sent["id"], &json!("订单")));
        assert_eq!((&got["tag"], &got["keys"]), (&json!("paid"), &json!(["order-17", "user-3"])));
        assert_eq!(got["properties"], json!({"region": "eu"}));
    }
    assert_eq!(shell.ok("consume orders --idle 200ms"), "");
    assert_eq!(shell.json("group list"), json!([]));
    shell.fails("consume orders --sql 'region ='", &["filter"]);
    shell.fails("consume odrers --idle 1s", &["no topic odrers"]);
}

#[test]
fn each_line_of_input_is_a_message_however_the_file_was_saved() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    let input = "\u{feff}one\r\n\r\ntwo\n three".as_bytes();
    assert_says(&shell.run_with_input("send lines --order-by file", input).stdout, &["Sent 3"]);
    assert_eq!(shell.ok("consume lines --since start -n 3 --raw"), "one\ntwo\n three\n");

    let too_long = [b"fine\n".to_vec(), vec![b'x'; 5 << 20]].concat();
    let refused = shell.run_with_input("send long", &too_long);
    assert!(!refused.status.success());
    assert_says(&refused.stderr, &["line 2", "4 MiB"]);
    assert_eq!(shell.json("topic show long")["messages"], 1);
    shell.fails("send lines ''", &["empty"]);
}

#[test]
fn a_group_goes_on_where_it_left_off() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    shell.run_with_input("send steps --order-by job", b"1\n2\n3\n4\n");
    assert_eq!(shell.ok("consume steps -g workers -n 2 --raw"), "1\n2\n");
    let mut second = shell.start("consume steps -g workers --raw");
    assert_eq!([second.line(), second.line()], ["3", "4"]);
    assert!(second.stop("TERM").success());
    assert_eq!(shell.json("group show workers")["lag"], 0);
}

#[test]
fn a_watcher_waits_for_its_topic_and_a_delay_is_kept() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    let mut watcher = shell.start("consume later --raw");
    eventually("the watcher to start", || watcher.log().contains("Watching"));
    let start = Instant::now();
    assert_says(&shell.ok("send later due --delay 2s"), &["due in 2s"]);
    assert_eq!(watcher.line(), "due");
    assert!(start.elapsed() >= Duration::from_millis(1900));
}

#[test]
fn message_content_stays_text() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    // With colour forced, the output is what a terminal would get.
    shell.export("CLICOLOR_FORCE", "1");
    let hostile = "\x1b]0;owned\x07\u{9b}2J\u{202e}\rend";
    shell.run_with_input("send text", hostile.as_bytes());
    let line = shell.ok("consume text --since start -n 1");
    assert!(line.ends_with("\\u{1b}]0;owned\\u{7}\\u{9b}2J\\u{202e}\\rend\n"), "{line:?}");
    let json = shell.ok("consume text --since start -n 1 --json");
    assert!(json.trim_end().bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{json:?}");
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap()["body"], hostile);

    shell.run_with_input("send binary", b"\xff\x1b");
    assert!(shell.ok("consume binary --since start -n 1").ends_with("\\xff\\x1b\n"));
    assert_eq!(shell.json("consume binary --since start -n 1")["body_base64"], "/xs=");
}

#[test]
fn a_watcher_stops_at_its_limit_within_a_burst() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    shell.run_with_input("send steps --order-by job", b"a\nb\nc\n");
    let shown = shell.ok("consume steps --since start -n 2");
    assert_eq!(shown.lines().filter_map(|line| line.chars().last()).collect::<String>(), "ab");
}

#[test]
fn utf_16_input_is_refused_whole() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    shell.ok("topic create lines");
    for encode in [u16::to_le_bytes, u16::to_be_bytes] {
        let input: Vec<_> = "\u{feff}one\r\ntwo\r\n".encode_utf16().flat_map(encode).collect();
        let refused = shell.run_with_input("send lines", &input);
        assert_eq!(refused.status.code(), Some(1));
        assert_says(&refused.stderr, &["UTF-16", "save it as UTF-8"]);
    }
    assert_eq!(shell.json("topic show lines")["messages"], 0);
}

#[test]
fn a_filter_on_a_group_asks_first() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    shell.ok("send orders one --tag paid");
    for filter in ["--tag piad", "--sql 'total > 1'"] {
        shell.fails(&format!("consume orders -g audit --idle 1s {filter}"), &["audit", "--yes"]);
    }
    assert_eq!(shell.ok("consume orders -g audit --tag paid --yes -n 1 --raw"), "one\n");
}

#[test]
fn a_retry_from_another_topic_names_it() {
    let mut shell = Shell::new();
    let broker = shell.serve("--delay-levels '1s 1s 1s'");
    shell.ok("topic create other");
    shell.run_with_input("send orders", b"one\n");
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = halfmoon_client::connect(&broker.server).await.unwrap();
        for group in ["lines", "bodies"] {
            let mut orders = client.consumer(group).subscribe("orders").stream().await.unwrap();
            orders.next().await.unwrap().retry_later();
            orders.shutdown().await.unwrap();
        }
    });
    assert_says(&shell.ok("consume other -g lines -n 1"), &["(retry 1) (from orders)  one"]);
    let raw = shell.run("consume other -g bodies -n 1 --raw");
    assert_eq!(raw.stdout, "one\n");
    assert_says(&raw.stderr, &["retry from orders"]);
    assert!(!shell.ok("consume orders -g fresh -n 1").contains("from"));
}

#[test]
fn a_message_that_cannot_be_printed_spends_no_retry() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    shell.ok("send orders one");
    let full = File::options().write(true).open("/dev/full").unwrap();
    let (_, closed) = io::pipe().unwrap();
    for (output, code) in [(Stdio::from(full), 1), (closed.into(), 0)] {
        let ran = shell.command("consume orders -g audit -n 1").stdout(output).output().unwrap();
        assert_eq!(ran.status.code(), Some(code));
    }
    assert_eq!(shell.json("consume orders -g audit -n 1")["redeliveries"], 0);
}

#[test]
fn a_signal_stops_a_consumer_whose_output_is_blocked() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    shell.run_with_input("send large", &vec![b'x'; 2 << 20]);
    for signal in ["TERM", "INT"] {
        let mut child = shell.command("consume large -g audit --raw").spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let kill = format!("kill -{signal} {}", child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        eventually("the consumer to end", || child.try_wait().unwrap().is_some());
        assert!(child.wait().unwrap().success());
        assert_eq!(shell.json("group show audit")["lag"], 1);
    }
}
