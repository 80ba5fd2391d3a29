//! `halfmoon dlq`: list, show, export, replay and discard.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use halfmoon_protocol::Name;
use halfmoon_protocol::api::{self, Action, EventKind, ExportFormat};

use crate::msg::Find;
use crate::pages::{self, Listed};
use crate::remote::{Api, group_name};
use crate::repair::{Filter, Repair};
use crate::terminal::Column::{self, Elastic, Number, Text};
use crate::terminal::{Paint, Table, count, remark, variant, words};
use crate::{download, examples, times};

/// List, export, replay and discard the messages that a group gave up on
#[derive(clap::Args)]
pub struct Dlq {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    api: Api,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List a group's open dead letters, oldest first
    #[command(after_help = examples(&[
        ("halfmoon dlq list shipping", "what shipping gave up on"),
        ("halfmoon dlq list shipping --tag paid --since 2h", "some of that"),
        ("halfmoon dlq list shipping --json | jq -r '.[].keys[]'", "their business keys"),
    ]))]
    List {
        /// The group's name
        #[arg(value_parser = group_name)]
        group: Name,
        /// Stop after this many [default: all]
        #[arg(short = 'n', long, value_name = "N", value_parser = pages::limit_parser())]
        limit: Option<u64>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Show a dead letter with its body and all that has happened to it
    #[command(after_help = examples(&[("halfmoon dlq show shipping --key order-17", "one order")]))]
    Show {
        /// The group's name
        #[arg(value_parser = group_name)]
        group: Name,
        #[command(flatten)]
        find: Find,
    },
    /// Write open dead letters to a file, with their properties and bodies
    #[command(after_help = examples(&[
        ("halfmoon dlq export shipping --output dead.csv", "for a spreadsheet"),
        ("halfmoon dlq export shipping --tag paid | jq .body", "for a script"),
    ]))]
    Export {
        /// The group's name
        #[arg(value_parser = group_name)]
        group: Name,
        /// The file to write or replace [default: standard output]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// jsonl or csv [default: csv if FILE ends so, else jsonl]
        #[arg(long, value_parser = variant::<ExportFormat>)]
        format: Option<ExportFormat>,
        #[command(flatten)]
        filter: Filter,
    },
    /// Return dead letters to their group, and to no other, with a fresh budget of retries
    #[command(after_help = examples(&[
        ("halfmoon dlq replay shipping 7F00000100002A9F0000000000000011", "one message"),
        ("halfmoon dlq replay shipping --sql \"region = 'eu'\" --dry-run", "what a filter takes"),
        ("halfmoon dlq replay shipping --all --rate 100 --yes", "all, gently, without a question"),
    ]))]
    Replay(Chosen),
    /// Close dead letters without delivering them
    #[command(after_help = examples(&[
        ("halfmoon dlq discard shipping --tag test --why \"test orders\"", "those with a tag"),
    ]))]
    Discard(Chosen),
}

#[derive(clap::Args)]
struct Chosen {
    /// The group's name
    #[arg(value_parser = group_name)]
    group: Name,
    #[command(flatten)]
    repair: Repair,
    #[command(flatten)]
    filter: Filter,
}

impl Dlq {
    pub async fn run(self) -> Result<()> {
        let Self { verb, api } = self;
        let (action, Chosen { group, repair, filter }) = match verb {
            Verb::List { group, limit, filter } => {
                return list(&api, &group, limit, filter.into()).await;
            }
            Verb::Show { group, find } => {
                let died_there = |event: &api::Event| {
                    event.kind == EventKind::Died && event.group.as_ref() == Some(&group)
                };
                let noun = format!("dead letter of {group}");
                return find.print(&api, &noun, |trace| trace.events.iter().any(died_there)).await;
            }
            Verb::Export { group, output, format, filter } => {
                return export(&api, &group, output.as_deref(), format, filter.into()).await;
            }
            Verb::Replay(chosen) => (Action::Replay, chosen),
            Verb::Discard(chosen) => (Action::Discard, chosen),
        };
        repair.run(&api, action, Some(group), filter.into()).await
    }
}

async fn list(api: &Api, group: &str, limit: Option<u64>, filter: api::Filter) -> Result<()> {
    let admin = api.admin()?;
    let fetch = async |page| admin.dead_letters(group, &filter, page).await;
    let shown = pages::print(api, limit, fetch).await?.count;
    if api.json {
        return Ok(());
    }
    let total = admin.group(group).await?.group.dead_letters.max(shown);
    let letters = count(total, "open dead letter");
    let which = if filter == api::Filter::default() { "--all" } else { "with the same filter" };
    let hint = format!("To deliver them again: halfmoon dlq replay {group} {which}");
    remark(match shown {
        _ if total == 0 => format!("Group {group} has no open dead letters."),
        0 => format!("Group {group} has {letters}, and none matches."),
        _ if shown < total => format!("\n{shown} of {letters}. {hint}").faint(),
        _ => format!("\n{letters}. {hint}").faint(),
    });
    Ok(())
}

impl Listed for api::DeadLetter {
    const COLUMNS: &[Column] = &[
        Text("ID"),
        Text("TOPIC"),
        Elastic("TAG"),
        Elastic("KEYS"),
        Number("DELIVERIES"),
        Text("DIED"),
        Elastic("REASON"),
    ];

    fn add_to(&self, table: &mut Table) {
        let Self { id, topic, deliveries, reason, .. } = self;
        let (tag, keys) = (self.tag.as_deref().unwrap_or_default(), self.keys.join(","));
        table.row_on(
            &self.shard,
            &[id, topic, &tag, &keys, deliveries, &times::ago(self.dead_at), &words(reason)],
        );
    }
}

async fn export(
    api: &Api,
    group: &str,
    output: Option<&Path>,
    format: Option<ExportFormat>,
    filter: api::Filter,
) -> Result<()> {
    ensure!(
        output.is_some() || !io::stdout().is_terminal(),
        "an export holds bodies as they are, which a terminal would obey; pass --output, or a pipe"
    );
    let by_name = output.and_then(|path| variant(path.extension()?.to_str()?).ok());
    let format = format.or(by_name).unwrap_or_default();
    let export = api.admin()?.export(group, &filter, format).await?;
    download::save(export, output).await
}
