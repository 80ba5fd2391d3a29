//! `halfmoon msg trace`, and how a message's life is printed.

use anyhow::{Result, ensure};
use halfmoon_protocol::Name;
use halfmoon_protocol::api::{self, Body, EventKind, TransactionState};

use crate::remote::{Api, topic_name};
use crate::terminal::Column::{Elastic, Text};
use crate::terminal::{Paint, Plain, Table, count, remark, say, say_facts, words};
use crate::{examples, times};

const BODY_CHARACTERS: usize = 400;

/// Find a message and see all that has happened to it
#[derive(clap::Args)]
pub struct Msg {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    api: Api,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Show a message's timeline: half, checks, verdict, each group's progress, retries and replays
    #[command(after_help = examples(&[
        ("halfmoon msg trace --topic orders --key order-17", "where is order 17?"),
        ("halfmoon msg trace 7F00000100002A9F0000000000000011", "by an id from a log"),
    ]))]
    Trace(Find),
}

/// Which messages to show.
#[derive(clap::Args)]
pub struct Find {
    /// A message id or an offset id
    #[arg(required_unless_present = "key", conflicts_with = "key")]
    id: Option<String>,
    /// A business key
    #[arg(long)]
    key: Option<String>,
    /// Only in this topic
    #[arg(long, value_parser = topic_name)]
    topic: Option<Name>,
}

impl Msg {
    pub async fn run(self) -> Result<()> {
        let Verb::Trace(find) = self.verb;
        find.print(&self.api, "message", |_| true).await
    }
}

impl Find {
    /// Prints the matches that are a `noun`.
    pub async fn print(
        self,
        api: &Api,
        noun: &str,
        is_one: impl Fn(&api::Trace) -> bool,
    ) -> Result<()> {
        let search =
            api::Search { find: self.id.or(self.key).unwrap_or_default(), topic: self.topic };
        let mut found = api.admin()?.trace(&search).await?;
        found.messages.retain(is_one);
        let place = search.topic.map(|topic| format!(" in {topic}")).unwrap_or_default();
        ensure!(
            !found.messages.is_empty(),
            "no {noun}{place} has the id or key {:?}; check its spelling, that it was sent to \
             this broker, and that it has not expired",
            search.find
        );
        api.print(&found, |found| {
            for (index, trace) in found.messages.iter().enumerate() {
                if index > 0 {
                    say(format!("\n{}\n", "─".repeat(60).faint()))?;
                }
                show(trace)?;
            }
            if found.more {
                remark("\nThese are the newest matches. Name an older one by its id.".faint());
            }
            Ok(())
        })
    }
}

fn show(trace: &api::Trace) -> Result<()> {
    let or_dash = |text: String| if text.is_empty() { "-".into() } else { text };
    let mut facts = vec![
        ("Message", trace.id.clone()),
        ("Offset id", trace.offset_id.clone()),
        ("Topic", trace.topic.to_string()),
        ("Tag", or_dash(trace.tag.clone().unwrap_or_default())),
        ("Keys", or_dash(trace.keys.join(" "))),
        ("Body", body(&trace.content)),
    ];
    facts.extend(trace.shard.as_ref().map(|shard| ("Shard", shard.to_string())));
    if let Some(it) = &trace.transaction {
        facts.push(("Producer group", it.producer_group.to_string()));
        facts.push(("Transaction", format!("{}: {}", words(it.state), it.explanation)));
        facts.extend(it.next_check_at.map(|at| ("Next check", times::instant(at))));
    }
    say_facts(&facts.iter().map(|(label, value)| (*label, value as _)).collect::<Vec<_>>())?;
    say("")?;
    for api::Event { at, kind, text, .. } in &trace.events {
        let (at, label) = (times::precise_instant(*at).faint(), format!("{:15}", words(kind)));
        say(format!("{at}  {} {}", paint(*kind, &label), Plain(text)))?;
    }
    let mut groups = Table::new(&[Text("GROUP"), Text("STATE"), Elastic("DETAIL")]);
    for api::GroupFate { group, fate, text } in &trace.groups {
        groups.row(&[group, &words(fate), text]);
    }
    groups.print_below()?;
    let verbs = match trace.transaction.as_ref().map(|it| it.state) {
        Some(TransactionState::Parked) => "check|commit|rollback",
        Some(TransactionState::Conflict) => "commit|accept",
        _ => return Ok(()),
    };
    remark(format!("\nTo settle it: halfmoon txn {verbs} {}", trace.offset_id).faint());
    Ok(())
}

fn body(content: &api::Content) -> String {
    let size = count(content.body_bytes as u64, "byte");
    match &content.body {
        Body::Text(text) if text.chars().count() <= BODY_CHARACTERS => text.clone(),
        Body::Text(text) => format!("{text:.BODY_CHARACTERS$}… ({size})"),
        Body::Base64(_) => format!("{size} that are not text"),
    }
}

fn paint(kind: EventKind, label: &str) -> String {
    use EventKind::*;
    match kind {
        Committed | Published | Replayed | Accepted | Closed => label.good(),
        Unknown | Retried | RolledBack | Recalled | Discarded => label.wary(),
        Parked | Contradicted | Died | Dropped => label.bad(),
        Stored | Resent | Checked | CheckWithdrawn | ChecksResumed => label.accent(),
    }
}
