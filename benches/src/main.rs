//! `make bench`: measures Halfmoon beside Apache RocketMQ, and writes `docs/performance.md`.
//!
//! [`plan`] lists the rows, [`lab`] takes one measurement, and this file decides which are taken.

mod brokers;
mod chart;
mod commands;
mod figures;
mod fill;
mod lab;
mod load;
mod machine;
mod plan;
mod results;
mod table;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::brokers::{Apache, Contender};
use crate::lab::Lab;
use crate::load::Loader;
use crate::machine::{Cores, INTERRUPTED, output};
use crate::plan::{Method, ROWS, Row, Scale, contest};
use crate::results::{Entry, Results};

const PAGE: &str = "docs/performance.md";
const CHART: &str = "![Halfmoon's rates beside Apache RocketMQ's](performance.svg)";

/// Measures Halfmoon beside Apache RocketMQ, and writes docs/performance.md
///
/// With no flags it starts afresh. With --rows, --resume or --halfmoon-only it keeps what is saved.
#[derive(Parser)]
struct Options {
    #[command(subcommand)]
    instead: Option<Instead>,
    /// Measure only these rows
    #[arg(long, value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    rows: Vec<String>,
    /// Take only the measurements that are lacking or failed
    #[arg(long)]
    resume: bool,
    /// Start no Apache broker
    #[arg(long)]
    halfmoon_only: bool,
    /// Run everything briefly, to see that it works. The figures mean nothing, and stay out of docs/
    #[arg(long)]
    quick: bool,
    /// Begin no row after this many minutes
    #[arg(long, default_value_t = 60)]
    minutes: u32,
    /// Where the stores and the saved measurements go
    #[arg(long, default_value = "target/bench")]
    dir: PathBuf,
    /// The binary, which is both the broker and the load
    #[arg(long, env = "HALFMOON_BIN", default_value = "target/release/halfmoon")]
    binary: PathBuf,
}

#[derive(clap::Subcommand)]
enum Instead {
    /// Time every command and console page on a large store instead, and print a table
    Commands {
        /// How many messages the store holds
        #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(10_000..))]
        messages: u64,
    },
}

struct Benchmark {
    options: Options,
    lab: Lab,
    results: Results,
    revision: String,
    started: Instant,
    failures: Vec<String>,
}

fn main() -> Result<()> {
    let mut options = Options::parse();
    ensure!(
        Path::new(PAGE).exists(),
        "run this from the root of the repository, as `make bench` does"
    );
    let binary = options
        .binary
        .canonicalize()
        .context("no such binary; check HALFMOON_BIN, or run `make build`")?;
    ctrlc::set_handler(|| INTERRUPTED.store(true, Ordering::Relaxed))?;

    let kind = match options.instead {
        Some(Instead::Commands { .. }) => "commands",
        None if options.quick => "quick",
        None => "full",
    };
    options.dir = std::path::absolute(options.dir.join(kind))?;
    fs::create_dir_all(&options.dir)?;
    let lock = File::create(options.dir.join("lock"))?;
    lock.try_lock().context("another benchmark is using this --dir")?;
    let scratch = options.dir.join("stores");
    if scratch.exists() {
        fs::remove_dir_all(&scratch)?;
    }
    fs::create_dir(&scratch)?;
    if let Some(Instead::Commands { messages }) = options.instead {
        return commands::run(&binary, &scratch, messages, &revision());
    }

    let file = options.dir.join("results.json");
    let is_fresh = options.rows.is_empty() && !options.resume && !options.halfmoon_only;
    let results = if is_fresh { Results::empty(&file) } else { Results::load(&file)? };
    let scale = if options.quick { &Scale::QUICK } else { &Scale::FULL };
    let loader =
        Loader { binary, cores: Cores::find()?, settling: Duration::from_secs(scale.settling) };
    let lab = Lab::new(loader, scale, scratch);
    let (revision, started) = (revision(), Instant::now());
    Benchmark { options, lab, results, revision, started, failures: Vec::new() }.run()
}

impl Benchmark {
    fn run(mut self) -> Result<()> {
        let chosen = &self.options.rows;
        let is_chosen =
            |row: &&Row| chosen.is_empty() || chosen.iter().any(|name| name == row.name);
        let rows: Vec<_> = ROWS.iter().filter(is_chosen).collect();
        for (nth, row) in rows.iter().enumerate() {
            if self.started.elapsed() > Duration::from_secs(60) * self.options.minutes {
                self.failures.push(format!("{}: no time was left; --resume goes on", row.name));
            } else {
                self.measure_row(row, &rows[nth..])?;
                self.lab.keep_for(&rows[nth + 1..], &self.results);
            }
        }
        self.publish()?;
        println!("{}", table::markdown(&self.results));
        ensure!(self.failures.is_empty(), "not measured:\n{}", self.failures.join("\n"));
        Ok(())
    }

    /// `pending` is this row and those after it.
    fn measure_row(&mut self, row: &Row, pending: &[&Row]) -> Result<()> {
        let flushes: Vec<_> = row.rivals().filter(|_| !self.options.halfmoon_only).collect();
        // Which version to meet, and at what rate, follows from a row in which both run.
        let is_contest = matches!(row.method, Method::Headline | Method::Replicated);
        if is_contest {
            self.measure(row, Contender::Halfmoon)?;
        }
        for &flush in &flushes {
            if is_contest || self.results.rival(row, flush).is_none() {
                for apache in Apache::versions(flush) {
                    self.measure(contest(flush), apache.into())?;
                }
                self.lab.keep_for(pending, &self.results);
            }
        }
        if !is_contest {
            self.measure(row, Contender::Halfmoon)?;
            for flush in flushes {
                if let Some(apache) = self.results.rival(row, flush) {
                    self.measure(row, apache.into())?;
                }
            }
        }
        Ok(())
    }

    fn measure(&mut self, row: &Row, broker: Contender) -> Result<()> {
        if self.options.resume && self.results.measurement(row, broker).is_some() {
            return Ok(());
        }
        let seconds = self.started.elapsed().as_secs();
        eprintln!("{:2}:{:02} {} on {broker}", seconds / 60, seconds % 60, row.name);
        let outcome = self.lab.measure(row, broker, &self.results).map_err(|it| format!("{it:#}"));
        ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted; --resume goes on from here");
        match &outcome {
            Ok(measurement) => {
                let shown =
                    row.lines.iter().filter_map(|it| Some(it.1.show(it.1.of(measurement)?)));
                let shown: std::collections::BTreeSet<_> = shown.collect();
                eprintln!("      {}", Vec::from_iter(shown).join(", "));
            }
            Err(why) => {
                eprintln!("      failed: {why}");
                self.failures.push(format!("{} on {broker}: {why}", row.name));
            }
        }
        let (revision, date) = (self.revision.clone(), jiff::Zoned::now().date().to_string());
        self.results.insert(
            row,
            broker,
            Entry { revision, date, machine: machine::describe()?, outcome },
        );
        self.results.save()?;
        self.publish()
    }

    fn publish(&self) -> Result<()> {
        let page =
            if self.options.quick { self.options.dir.join("performance.md") } else { PAGE.into() };
        let content = format!("{CHART}\n\n{}", table::markdown(&self.results));
        fs::write(page.with_extension("svg"), chart::svg(&self.results))?;
        Ok(fs::write(page, table::insert(&fs::read_to_string(PAGE)?, &content)?)?)
    }
}

/// The commit, marked if anything but the manual differs from it.
fn revision() -> String {
    let git = |arguments: &str| output(Command::new("git").args(arguments.split(' ')));
    match (git("rev-parse --short HEAD"), git("status --porcelain -- . :!docs")) {
        (Ok(commit), Ok(changes)) if changes.is_empty() => commit,
        (Ok(commit), _) => format!("{commit} with changes"),
        _ => "unknown".into(),
    }
}
