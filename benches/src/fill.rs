//! Filling a store for `make bench-commands`, with the binary's own commands.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::Value;

use crate::brokers::{Node, without_settings};
use crate::machine::{Owned, output, poll};

/// One message in this many is an open transaction. As many are scheduled, and as many are dead.
pub const WAITING_SHARE: u64 = 50;
const PATIENCE: Duration = Duration::from_secs(900);

/// Runs the binary against one node, in a directory that also takes its saved contexts.
#[derive(Clone, Copy)]
pub struct Shell<'a> {
    pub binary: &'a Path,
    pub dir: &'a Path,
    pub node: Node,
}

impl Shell<'_> {
    pub fn command(&self, line: &str) -> Command {
        let mut command = without_settings(Command::new(self.binary));
        command.args(line.split_whitespace()).current_dir(self.dir).stdin(Stdio::null());
        command.env("HALFMOON_SERVER", self.node.name_server());
        command.env("HALFMOON_API", self.node.api()).env("XDG_CONFIG_HOME", self.dir);
        command
    }

    pub fn json(&self, line: &str) -> Result<Value> {
        Ok(serde_json::from_str(&output(self.command(line).arg("--json"))?)?)
    }

    /// Runs a load until the broker's status has `count` under `field`. It is cut short there, since
    /// it would wait for deliveries that are not meant to come.
    fn load_until(&self, flags: &str, field: &str, count: u64) -> Result<()> {
        let mut load = self.command(&format!("bench --size 64 --count {count} {flags}"));
        let mut load = Owned(load.stdout(Stdio::null()).spawn()?, Signal::KILL);
        poll(field, Duration::from_millis(500), PATIENCE, || {
            let has_ended = load.0.try_wait()?.is_some();
            let reached = self.json("status")?[field].as_u64().context("no such status")?;
            ensure!(reached >= count || !has_ended, "the load ended with {reached} {field}");
            Ok((reached >= count).then_some(()))
        })
    }
}

/// Leaves the group `shipping` behind on `orders-0`, open transactions on `unsettled-0`, scheduled
/// messages on `reminders`, and dead letters in the group `failing-0`.
pub fn fill(shell: Shell, messages: u64) -> Result<()> {
    let run = |line: &str| output(&mut shell.command(line));
    let waiting = messages / WAITING_SHARE;

    run("group create failing-0 --max-retries 0")?;
    shell.load_until("--name failing --mode retries", "dead_letters", waiting)?;
    shell.load_until("--name unsettled --mode checks --delay 1h", "open_transactions", waiting)?;

    let lines = shell.dir.join("reminders.txt");
    fs::write(&lines, "an order has expired\n".repeat(waiting as usize))?;
    output(shell.command("send reminders --tag expiry --delay 1d").stdin(File::open(lines)?))?;

    let (plain, rest) = ("--mode plain --batch 64 --in-flight 4", messages - 3 * waiting);
    run(&format!("bench --name orders --size 64 --groups 0 {plain} --count {rest}"))?;
    run("consume orders-0 --group shipping --limit 1").map(drop)
}
