//! `halfmoon backup`, and the commands that need no broker: `verify`, `restore` and `repair`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use halfmoon_store::{Finding, FindingKind, OfflineError, Report, Summary};
use serde_json::json;

use crate::remote::{Api, Why};
use crate::terminal::{ClosedPipe, Paint, Plain, count, remark, say, say_json, words};
use crate::{download, examples, times};

/// Copy everything that a running broker has acknowledged into one file
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("halfmoon backup --output monday.tar", "a file that only you can read"),
    ("halfmoon backup | zstd > monday.tar.zst", "or through a pipe"),
]))]
pub struct Backup {
    /// The file to write, in place of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    why: Why,
    #[command(flatten)]
    api: Api,
}

impl Backup {
    pub async fn run(self) -> Result<()> {
        ensure!(
            self.output.is_some() || !io::stdout().is_terminal(),
            "a backup is no text for a terminal; pass --output, or a pipe"
        );
        let backup = self.why.given_to(&self.api.admin()?).backup().await?;
        let saved = download::save(backup, self.output.as_deref()).await;
        saved.map_err(|error| match error.is::<ClosedPipe>() {
            true => anyhow!("the pipe closed before the backup was whole; check what reads it"),
            false => error,
        })
    }
}

/// What the commands that need no broker take.
#[derive(clap::Args)]
struct Source {
    /// A backup, or a data directory that no broker is using. It is not changed
    #[arg(value_name = "SOURCE")]
    path: PathBuf,
    /// Print a JSON object for each finding, and one for the summary
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
struct Target {
    /// The data directory to make. It must be new or empty
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
}

/// Check every checksum and reference in a backup or a stopped broker's data
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("halfmoon verify monday.tar", "a backup"),
    ("halfmoon verify halfmoon-data", "a data directory, and what a repair of it would lose"),
]))]
pub struct Verify {
    #[command(flatten)]
    source: Source,
}

impl Verify {
    pub fn run(self) -> Result<()> {
        let Self { source } = self;
        let summary = source.walk(halfmoon_store::verify)?;
        let name = source.path.display().to_string();
        if !summary.is_whole() {
            bail!(
                "{name} is damaged; use a backup that is whole, or salvage it with \
                 `halfmoon repair {name} --to NEW-DIR`"
            );
        }
        remark(format!("{} is whole: {}.", Plain(&name), contents(&summary)));
        Ok(())
    }
}

/// Make a new data directory from a backup
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("halfmoon restore monday.tar --to restored", "then: halfmoon serve --data-dir restored"),
]))]
pub struct Restore {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    target: Target,
}

impl Restore {
    pub fn run(self) -> Result<()> {
        let Self { source, target: Target { to } } = self;
        let summary =
            source.walk(|from, report| halfmoon_store::restore(from, &to, times::now(), report))?;
        remark(format!("Restored {}.\n{}", contents(&summary), next_step(&to)));
        Ok(())
    }
}

/// Salvage a damaged data directory or backup into a new directory, and list what is lost
///
/// It exits with 3 if the new directory is written but something is lost.
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("halfmoon repair halfmoon-data --to repaired > lost.txt", "then serve the new directory"),
]))]
pub struct Repair {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    target: Target,
}

impl Repair {
    pub fn run(self) -> Result<()> {
        let Self { source, target: Target { to } } = self;
        let summary =
            source.walk(|from, report| halfmoon_store::repair(from, &to, times::now(), report))?;
        let losses = match summary.lost {
            0 => "Nothing is lost.".good(),
            lines => {
                format!("Not all could be saved: see the {} marked lost.", count(lines, "line"))
                    .wary()
            }
        };
        remark(format!("Salvaged {}.\n{losses}\n{}", contents(&summary), next_step(&to)));
        if summary.lost == 0 { Ok(()) } else { Err(Losses.into()) }
    }
}

/// A repair has written its directory, and has said what is missing from it.
#[derive(Debug, thiserror::Error)]
#[error("not all could be saved")]
pub struct Losses;

impl Source {
    /// Prints the findings of `walk` as they come.
    fn walk(
        &self,
        walk: impl FnOnce(&Path, Report<'_>) -> Result<Summary, OfflineError>,
    ) -> Result<Summary> {
        let mut printed = Ok(());
        let summary = walk(&self.path, &mut |finding| {
            if printed.is_ok() {
                printed = if self.json { say_json(&finding) } else { say(line(&finding)) };
            }
        })?;
        if self.json {
            printed = printed.and_then(|()| say_json(&json!({"summary": summary})));
        }
        // A reader that has seen enough must not turn damage into success.
        printed.or_else(|error| error.downcast().map(|ClosedPipe| ()))?;
        Ok(summary)
    }
}

fn line(Finding { kind, positions, what }: &Finding) -> String {
    let label = format!("{:8}", words(kind));
    let label = if *kind == FindingKind::Lost { label.bad() } else { label.wary() };
    let positions =
        positions.as_ref().map(|positions| match (positions.start(), positions.end()) {
            (first, last) if first == last => format!(" (position {first})"),
            (first, last) => format!(" (positions {first} to {last})"),
        });
    format!("{label}  {}{}", Plain(what), positions.unwrap_or_default())
}

fn contents(summary: &Summary) -> String {
    let newest = summary.newest.map(|at| format!(", the newest from {}", times::instant(at)));
    count(summary.records, "record") + &newest.unwrap_or_default()
}

fn next_step(dir: &Path) -> String {
    format!("To use it: halfmoon serve --data-dir {}", Plain(&dir.to_string_lossy())).faint()
}
