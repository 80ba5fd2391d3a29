//! `halfmoon dlq`: list and replay. A list is fetched and printed a page at a time, however long.

use anyhow::Result;
use halfmoon_client::admin::Admin;
use halfmoon_protocol::{Name, api};

use crate::remote::{Api, group_name};
use crate::terminal::Column::{Elastic, Number, Text};
use crate::terminal::{self, Paint, Plain, Table, confirm, count, remark, say, write_bytes};
use crate::{examples, times};

/// List and replay the messages that a group gave up on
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
        ("halfmoon dlq list shipping --json | jq -r '.[].keys[]'", "their business keys"),
        ("halfmoon consume %DLQ%shipping --since start", "their bodies"),
    ]))]
    List {
        /// The group's name
        #[arg(value_parser = group_name)]
        group: Name,
        /// Stop after this many [default: all]
        #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
        limit: Option<u64>,
    },
    /// Return dead letters to their group, and to no other, with a fresh budget of retries
    #[command(after_help = examples(&[
        ("halfmoon dlq replay shipping 7F00000100002A9F0000000000000011", "one message"),
        ("halfmoon dlq replay shipping --all --yes", "all of them, without a question"),
    ]))]
    Replay {
        /// The group's name
        #[arg(value_parser = group_name)]
        group: Name,
        /// Message ids or offset ids
        #[arg(value_name = "ID", required_unless_present = "all", conflicts_with = "all")]
        ids: Vec<String>,
        /// Every open dead letter
        #[arg(long)]
        all: bool,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
}

impl Dlq {
    pub async fn run(self) -> Result<()> {
        let Self { verb, api } = self;
        let admin = api.admin()?;
        match verb {
            Verb::List { group, limit } => {
                let pages = Pages { admin, group, from: Some(0), left: limit.unwrap_or(u64::MAX) };
                if api.json { list_json(pages).await } else { list(pages).await }
            }
            Verb::Replay { group, ids, all, yes } => {
                let open = admin.group(&group).await?.group.dead_letters;
                let letters = count(if all { open } else { ids.len() as u64 }, "dead letter");
                confirm(&format!("Deliver {letters} to {group} again?"), yes || open == 0)?;
                let done = match all && open == 0 {
                    true => api::Replayed::default(),
                    false => admin.replay(&group, &api::Replay { ids, all }).await?,
                };
                api.print(&done, |done| replayed(&group, done))
            }
        }
    }
}

/// A walk through a group's open dead letters.
struct Pages {
    admin: Admin,
    group: Name,
    from: Option<u64>,
    left: u64,
}

impl Pages {
    async fn next(&mut self) -> Result<Option<api::Page<api::DeadLetter>>> {
        if self.from.is_none() || self.left == 0 {
            return Ok(None);
        }
        let limit = Some(self.left.min(api::PAGE_ITEMS as u64) as usize);
        let request = api::PageRequest { from: self.from, limit };
        let page = self.admin.dead_letters(&self.group, request).await?;
        self.from = page.next;
        self.left = self.left.saturating_sub(page.items.len() as u64);
        Ok(Some(page))
    }
}

async fn list_json(mut pages: Pages) -> Result<()> {
    let mut started = false;
    while let Some(page) = pages.next().await? {
        let mut text = String::new();
        for letter in &page.items {
            text += if started { ",\n" } else { "[" };
            text += &terminal::json(letter)?;
            started = true;
        }
        write_bytes(text.as_bytes())?;
    }
    write_bytes(if started { b"]\n" } else { b"[]\n" })
}

async fn list(mut pages: Pages) -> Result<()> {
    let mut shown = 0;
    while let Some(page) = pages.next().await? {
        let mut table = Table::new(&[
            Text("ID"),
            Text("TOPIC"),
            Elastic("TAG"),
            Elastic("KEYS"),
            Number("DELIVERIES"),
            Text("DIED"),
            Elastic("REASON"),
        ]);
        for letter in &page.items {
            let api::DeadLetter { id, topic, deliveries, reason, .. } = letter;
            let (tag, keys) = (letter.tag.as_deref().unwrap_or_default(), letter.keys.join(","));
            let (died, reason) = (times::ago(letter.dead_at), reason.replace('_', " "));
            table.row(&[id, topic, &tag, &keys, deliveries, &died, &reason]);
        }
        if shown == 0 { table.print() } else { table.print_below() }?;
        shown += page.items.len() as u64;
    }
    let group = &pages.group;
    let total = match pages.from {
        Some(_) => pages.admin.group(group).await?.group.dead_letters,
        None => shown,
    };
    let letters = count(total.max(shown), "open dead letter");
    let hint = format!("To deliver them again: halfmoon dlq replay {group} --all");
    remark(match shown {
        0 => format!("Group {group} has no open dead letters."),
        _ if shown < total => format!("\n{shown} of {letters}. {hint}").faint(),
        _ => format!("\n{letters}. {hint}").faint(),
    });
    Ok(())
}

fn replayed(group: &str, done: &api::Replayed) -> Result<()> {
    for id in &done.already_closed {
        say(format!("{} was replayed before.", Plain(id)))?;
    }
    say(match done.replayed {
        0 => format!("Nothing is left to replay to {}.", group.strong()),
        replayed => format!("Replayed {} to {}.", count(replayed, "dead letter"), group.strong()),
    })
}
