//! `make bench-commands`: times every command and console page on a large store.
//!
//! A command that `--help` names must be in one of the lists here, so a new one cannot be forgotten.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use indicatif::HumanCount;
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::brokers::Broker;
use crate::fill::{Shell, WAITING_SHARE, fill};
use crate::machine::{self, Cores, INTERRUPTED, Owned, output, poll};

const PATIENCE: Duration = Duration::from_secs(600);

/// With the broker running, in this order. A word in capitals stands for a key or an id in the store.
const READING: &[&str] = &[
    "status",
    "doctor",
    "topic list",
    "topic show orders-0",
    "group list",
    "group show shipping",
    "send orders-0 hello --key newest",
    "consume orders-0 --since start --limit 100",
    "consume orders-0 --since start --tag paid --limit 100",
    "consume orders-0 --group shipping --limit 100",
    "msg trace ORDER_ID",
    "msg trace --key ORDER_KEY",
    "txn list",
    "txn list --limit 100",
    "txn list --state parked",
    "txn list --key HALF_KEY",
    "txn list --tag none",
    "txn show --key HALF_KEY",
    "dlq list failing-0",
    "dlq list failing-0 --limit 100",
    "dlq list failing-0 --tag none",
    "dlq show failing-0 --key DEAD_KEY",
    "dlq export failing-0 --output dead.csv",
    "dlq replay failing-0 --key DEAD_KEY --yes",
    "backup --output backup.tar",
];

/// Beside those in the console's navigation.
const PAGES: &[&str] = &[
    "/#/topics/orders-0",
    "/#/groups/shipping",
    "/#/transactions?state=open",
    "/#/transactions?state=parked",
    "/#/transactions?tag=none",
    "/#/dead-letters/failing-0?tag=none",
    "/#/jobs/1",
    "/#/trace?find=ORDER_KEY",
    "/#/trace?find=ORDER_ID",
    "/readyz",
];

/// A tag is on one message in four.
const CHANGING: &[&str] = &[
    "dlq replay failing-0 --all --rate 1 --detach --yes",
    "job cancel 2",
    "dlq replay failing-0 --tag paid --dry-run",
    "dlq replay failing-0 --tag packed --yes",
    "dlq discard failing-0 --tag shipped --yes",
    "txn check --state open --tag paid --yes",
    "txn commit --state open --tag packed --yes",
    "txn rollback --state open --tag shipped --yes",
    "txn accept --all --yes",
    "job list",
    "job show 3",
    "job show 3 --results",
    "audit",
    "topic create spare",
    "topic set orders-0 --retention 14d",
    "group create spare",
    "group set shipping --max-retries 5",
    "group reset shipping --to now --yes",
    "group reset shipping --to start --yes",
    "config show",
    "completions bash",
    "context add local",
    "context list",
    "context use local",
    "context remove local",
];

/// With the broker stopped.
const OFFLINE: &[&str] = &[
    "verify backup.tar",
    "verify data",
    "restore backup.tar --to restored",
    "repair data --to repaired",
    "user add admin --admin --data-dir restored",
    "user add shop --data-dir restored",
    "user grant shop publish --topic orders-0 --data-dir restored",
    "user revoke shop publish --topic orders-0 --data-dir restored",
    "user list --data-dir restored",
    "user remove shop --yes --data-dir restored",
    "user import plain_acl.yml --data-dir restored",
];

/// Once the store has become a cluster's. Deleting comes last, since it leaves little to time.
const REPLICATED: &[&str] = &[
    "cluster status",
    "cluster verify",
    "cluster add SPARE",
    "cluster remove SPARE --yes",
    "cluster transfer",
    "group delete failing-0 --force --yes",
    "topic delete unsettled-0 --force --yes",
    "topic delete reminders --force --yes",
    "topic delete orders-0 --force --yes",
];

const EXEMPT: &[(&str, &str)] = &[
    ("serve", "its starts are in the table"),
    ("demo", "it runs on an empty broker of its own"),
    ("bench", "it runs for as long as it is told, and filled this store"),
    ("migrate", "the Apache broker that it reads sets its pace"),
];

const ACL: &str =
    "accounts:\n  - accessKey: imported\n    secretKey: a-secret-that-is-long-enough\n";

#[derive(Default)]
struct Timings {
    /// What the words in capitals stand for.
    names: Vec<(&'static str, String)>,
    seconds: Vec<(String, f64)>,
    failures: Vec<String>,
}

/// Prints what was timed, and then fails if anything was not.
pub fn run(binary: &Path, scratch: &Path, messages: u64, revision: &str) -> Result<()> {
    let mut timings = Timings::default();
    for command in subcommands(binary, "")?.iter().filter(|command| !is_listed(command)) {
        timings.failures.push(format!("`{command}` is in no list of benches/src/commands.rs"));
    }
    if let Err(error) = timings.take_all(binary, TempDir::new_in(scratch)?, messages) {
        timings.failures.push(format!("{error:#}"));
    }
    println!(
        "On {} messages, among them {} each of open transactions, scheduled messages and dead \
         letters. Measured at revision {revision}, on {}.\n",
        HumanCount(messages),
        HumanCount(messages / WAITING_SHARE),
        machine::describe()?,
    );
    println!("| command or page | seconds |\n|---|--:|");
    timings.seconds.sort_by(|a, b| b.1.total_cmp(&a.1));
    timings.seconds.iter().for_each(|(what, seconds)| println!("| {what} | {seconds:.3} |"));
    println!("\nNot timed:\n");
    EXEMPT.iter().for_each(|(command, why)| println!("- `{command}`: {why}."));
    ensure!(timings.failures.is_empty(), "not timed:\n{}", timings.failures.join("\n"));
    Ok(())
}

impl Timings {
    fn take_all(&mut self, binary: &Path, dir: TempDir, messages: u64) -> Result<()> {
        let (cores, path) = (Cores::find()?.all, &dir.path().to_owned());
        let shell = |broker: &Broker| Shell { binary, dir: path, node: broker.nodes[0] };
        let (broker, started) = (Broker::halfmoon(binary, dir, &cores, &[])?, Instant::now());
        fill(shell(&broker), messages).context("cannot fill the store")?;
        eprintln!("filled in {:.0} s", started.elapsed().as_secs_f64());
        broker.processes.settle(Duration::from_secs(30))?;

        let (dir, started) = (broker.kill(), Instant::now());
        let broker = Broker::halfmoon(binary, dir, &cores, &[])?;
        let single = shell(&broker);
        output(&mut single.command("send orders-0 hello"))?;
        self.note("`serve` after `kill -9`, until a send is acknowledged", Ok(started.elapsed()));
        self.find_names(single)?;
        self.time_commands(single, READING)?;
        if let Err(error) = self.time_pages(single) {
            self.note("the console", Err(error));
        }
        self.time_commands(single, CHANGING)?;

        let dir = broker.kill();
        fs::write(path.join("plain_acl.yml"), ACL)?;
        self.time_commands(single, OFFLINE)?;
        // Only to make room. What a failed command did not make is reported already.
        let _ = ["restored", "repaired"].map(|copy| fs::remove_dir_all(path.join(copy)));
        let _ = fs::remove_file(path.join("backup.tar"));

        let started = Instant::now();
        let cluster = Broker::cluster(binary, dir, &cores, 1)?;
        self.note("`serve --cluster`, until two empty nodes have copied it", Ok(started.elapsed()));
        self.names.push(("SPARE", cluster.nodes[3].peer()));
        self.time_commands(shell(&cluster), REPLICATED)
    }

    /// Picks old messages, since a search starts among the newest.
    fn find_names(&mut self, shell: Shell) -> Result<()> {
        let order = shell.json("consume orders-0 --since start --limit 1")?;
        let half = shell.json("txn list --limit 1")?;
        let dead = shell.json("dlq list failing-0 --limit 1")?;
        let found: [(_, &Value); 4] = [
            ("ORDER_ID", &order["id"]),
            ("ORDER_KEY", &order["keys"][0]),
            ("HALF_KEY", &half[0]["keys"][0]),
            ("DEAD_KEY", &dead[0]["keys"][0]),
        ];
        for (name, value) in found {
            self.names.push((name, value.as_str().context(name)?.into()));
        }
        Ok(())
    }

    fn spell_out(&self, text: &str) -> String {
        self.names.iter().fold(text.into(), |text, (name, value)| text.replace(name, value))
    }

    fn time_commands(&mut self, shell: Shell, lines: &[&str]) -> Result<()> {
        for line in lines {
            let outcome = time(shell, &self.spell_out(line));
            ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
            self.note(&format!("`{line}`"), outcome);
        }
        Ok(())
    }

    fn time_pages(&mut self, shell: Shell) -> Result<()> {
        let mut node = Command::new("node");
        node.args(["console/test/time-pages.js", &format!("http://{}", shell.node.api())]);
        let printed = output(node.args(PAGES.iter().map(|page| self.spell_out(page))))?;
        let pages: Vec<(String, Result<f64, String>)> = serde_json::from_str(&printed)?;
        for (address, outcome) in pages {
            let page = PAGES.iter().find(|page| self.spell_out(page) == address);
            let outcome = outcome.map(Duration::from_secs_f64).map_err(anyhow::Error::msg);
            self.note(&format!("page `{}`", page.unwrap_or(&&*address)), outcome);
        }
        Ok(())
    }

    fn note(&mut self, what: &str, outcome: Result<Duration>) {
        match outcome {
            Ok(took) => {
                eprintln!("{:8.3} s  {what}", took.as_secs_f64());
                self.seconds.push((what.into(), took.as_secs_f64()));
            }
            Err(error) => {
                eprintln!("  failed    {what}: {error:#}");
                self.failures.push(format!("{what}: {error:#}"));
            }
        }
    }
}

/// From its launch until it has exited, with its output going to a file.
fn time(shell: Shell, line: &str) -> Result<Duration> {
    let (printed, remarks) = (shell.dir.join("stdout"), shell.dir.join("stderr"));
    let mut command = shell.command(line);
    command.stdout(File::create(&printed)?).stderr(File::create(&remarks)?);
    let started = Instant::now();
    let mut child = Owned(command.spawn()?, Signal::KILL);
    let status =
        poll("it to end", Duration::from_millis(1), PATIENCE, || Ok(child.0.try_wait()?))?;
    let took = started.elapsed();
    // The doctor's exit status says that it has findings, and this store gives it some.
    if !(status.success() || line == "doctor" && printed.metadata()?.len() > 0) {
        bail!("{status}: {:.500}", fs::read_to_string(remarks)?.trim());
    }
    Ok(took)
}

/// The commands under `parent` that have none of their own, by `--help`.
fn subcommands(binary: &Path, parent: &str) -> Result<Vec<String>> {
    let help = output(Command::new(binary).args(parent.split_whitespace()).arg("--help"))?;
    let mut found = Vec::new();
    for name in names_in(&help) {
        found.extend(subcommands(binary, format!("{parent} {name}").trim())?);
    }
    Ok(if found.is_empty() { vec![parent.into()] } else { found })
}

fn names_in(help: &str) -> impl Iterator<Item = &str> {
    let list = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = list.map_while(|line| line.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !["", "help"].contains(name))
}

fn is_listed(command: &str) -> bool {
    let starts = |line: &str, with: &str| format!("{line} ").starts_with(&format!("{with} "));
    [READING, CHANGING, OFFLINE, REPLICATED].concat().iter().any(|line| starts(line, command))
        || EXEMPT.iter().any(|(exempt, _)| starts(command, exempt))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_read_from_help_even_where_it_wraps() {
        let help = "About\n\nCommands:\n  repair  Salvage what is\n          left\n  audit   List\n  \
                    help    Print\n\nOptions:\n  -h, --help  Print";
        assert_eq!(Vec::from_iter(names_in(help)), ["repair", "audit"]);
    }

    #[test]
    fn a_new_command_is_not_taken_for_one_that_is_listed() {
        assert!(["topic list", "audit", "migrate status"].into_iter().all(is_listed));
        assert!(!["topic rename", "topic li", "server", ""].into_iter().any(is_listed));
    }
}
