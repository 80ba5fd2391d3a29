//! What holds for every command, and the commands that need no broker.

use std::fs;
use std::net::TcpListener;

use crate::harness::{Shell, assert_says};

/// Every command that has no commands below it, found through `--help`.
fn leaves(shell: &Shell, command: &str) -> Vec<String> {
    let help = shell.ok(&format!("{command} --help"));
    let Some((_, list)) = help.split_once("Commands:\n") else { return vec![command.into()] };
    let entries =
        list.lines().take_while(|line| !line.is_empty()).filter(|it| !it.starts_with("   "));
    let names =
        entries.filter_map(|line| line.split_whitespace().next()).filter(|it| *it != "help");
    names.flat_map(|name| leaves(shell, &format!("{command} {name}"))).collect()
}

#[test]
fn every_command_has_an_example_in_its_help() {
    let shell = Shell::new();
    let commands = leaves(&shell, "");
    assert!(commands.len() >= 18, "{commands:?}");
    for command in commands {
        let help = shell.ok(&format!("{command} --help"));
        let examples = help.split_once("Examples:").unwrap_or_default().1;
        assert_says(examples, &[&format!("halfmoon{command}")]);
    }
}

#[test]
fn completions_know_the_commands() {
    for name in ["bash", "zsh", "fish"] {
        assert_says(&Shell::new().ok(&format!("completions {name}")), &["replay", "max-checks"]);
    }
}

#[test]
fn a_broker_that_is_not_there_is_named_with_a_remedy() {
    let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut shell = Shell::new();
    for command in ["topic list --api", "dlq list g --json --api", "send t x --server"] {
        shell.fails(&format!("{command} {free}"), &[&free, "help:"]);
    }
    shell.fails("group list --api nowhere", &["HOST:PORT"]);
    let broker = shell.serve("");
    shell.fails(&format!("topic list --api {}", broker.server), &["HTTP port"]);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    shell.ok("send orders one");
    for command in ["config show", "completions bash", "topic list", "consume orders --since 1h"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = shell.command(command).stdout(writer).output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !complaint.contains("error"), "{command}: {complaint}");
    }
}

#[test]
fn the_demo_tells_the_whole_story_and_leaves_nothing_behind() {
    let mut shell = Shell::new();
    shell.export("TMPDIR", ".");
    let story = shell.ok("demo");
    assert_says(&story, &["rolls back", "asks the shop about order-3", "after 17 deliveries"]);
    assert_says(&story, &["returns 1 dead letter", "shipped          order-1, order-3, order-4"]);
    assert_eq!(fs::read_dir(shell.path(".")).unwrap().count(), 0);
}

#[test]
fn every_command_in_the_manual_runs() {
    let mut shell = Shell::new();
    let _broker = shell.serve("");
    let manual =
        [include_str!("../../../docs/cli.md"), include_str!("../../../docs/configuration.md")]
            .concat();
    let blocks = |kind| manual.split(kind).skip(1).map(|rest| rest.split("```").next().unwrap());
    let lines: Vec<_> = blocks("```sh\n").flat_map(str::lines).collect();
    assert!(lines.len() > 20, "{lines:?}");
    for line in lines {
        let output = shell.bash(line).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    }
    shell.write("halfmoon.toml", blocks("```toml\n").next().unwrap());
    let shown = shell.json("config show -c halfmoon.toml");
    for setting in shown["settings"].as_object().unwrap().keys() {
        assert_says(&manual, &[&format!("| `{setting}` |")]);
    }
}
