//! `halfmoon group`: list, show, create, set, reset and delete.

use std::time::Duration;

use anyhow::Result;
use halfmoon_client::admin::Admin;
use halfmoon_protocol::{Name, Timestamp, api};
use serde_json::json;

use crate::remote::{Api, Deleting, group_name, topic_name};
use crate::terminal::Column::{Elastic, Number, Text};
use crate::terminal::{Paint, Table, confirm, count, remark, say, say_facts};
use crate::{examples, times};

/// List consumer groups, see their lag, and change them
#[derive(clap::Args)]
pub struct Group {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    api: Api,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the groups with their lag
    #[command(after_help = examples(&[("halfmoon group list", "who is behind")]))]
    List {
        /// Include the groups that tools read as
        #[arg(short, long)]
        all: bool,
    },
    /// Show a group's members and its lag in each queue
    #[command(after_help = examples(&[("halfmoon group show shipping", "where it is behind")]))]
    Show {
        /// The group's name
        #[arg(value_parser = group_name)]
        group: Name,
    },
    /// Create a group ahead of its first consumer
    #[command(after_help = examples(&[
        ("halfmoon group create shipping --max-retries 5", "a group that gives up early"),
    ]))]
    Create {
        /// The group's name
        #[arg(value_parser = group_name)]
        group: Name,
        #[command(flatten)]
        retries: Retries,
    },
    /// Change how often and how soon a group's failed messages are retried
    #[command(after_help = examples(&[
        ("halfmoon group set shipping --max-retries 5 --retry-delays \"1s 10s 1m\"", "retry sooner"),
        ("halfmoon group set shipping --default-retries", "undo that"),
    ]))]
    #[command(group(clap::ArgGroup::new("change").required(true).multiple(true)
        .args(["max_retries", "retry_delays", "default_retries"])))]
    Set {
        /// The group's name
        #[arg(value_parser = group_name)]
        group: Name,
        #[command(flatten)]
        retries: Retries,
        /// Forget the group's own limit and delays
        #[arg(long)]
        default_retries: bool,
    },
    /// Move a group to a time, to consume messages again or to skip them
    #[command(after_help = examples(&[
        ("halfmoon group reset shipping --to 2h", "consume the last two hours again"),
        ("halfmoon group reset shipping --to now --topic orders", "skip the backlog of one topic"),
    ]))]
    Reset {
        /// The group's name
        #[arg(value_parser = group_name)]
        group: Name,
        /// start, now, how long ago (2h), or a date (2025-01-31 14:30)
        #[arg(long, value_name = "TIME", value_parser = times::parse_instant)]
        to: Timestamp,
        /// Only in this topic, instead of all that the group reads
        #[arg(long, value_parser = topic_name)]
        topic: Option<Name>,
        /// Only say what would happen
        #[arg(long)]
        dry_run: bool,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
    },
    /// Delete a group with its offsets, retries and dead letters
    #[command(after_help = examples(&[
        ("halfmoon group delete shipping", "if it has consumed everything"),
        ("halfmoon group delete shipping --force --yes", "whatever is lost, without a question"),
    ]))]
    Delete {
        /// The group's name
        #[arg(value_parser = group_name)]
        group: Name,
        #[command(flatten)]
        deleting: Deleting,
    },
}

/// Under another name, so that clap takes the whole list as one value.
type Ladder = Vec<Duration>;

#[derive(clap::Args)]
struct Retries {
    /// The redeliveries before a message becomes a dead letter
    #[arg(long, value_name = "N")]
    max_retries: Option<u32>,
    /// The wait before each redelivery, as in "1s 10s 1m". The last one repeats
    #[arg(long, value_name = "DURATIONS", value_parser = times::parse_ladder)]
    retry_delays: Option<Ladder>,
}

impl Retries {
    /// What was given, and `base` for what was not.
    fn over(self, base: api::Retries) -> api::Retries {
        let millis = |ladder: Ladder| ladder.iter().map(|wait| wait.as_millis() as u64).collect();
        api::Retries {
            max_retries: self.max_retries.or(base.max_retries),
            retry_delays_ms: self.retry_delays.map(millis).or(base.retry_delays_ms),
        }
    }
}

impl Group {
    pub async fn run(self) -> Result<()> {
        let Self { verb, api } = self;
        let admin = api.admin()?;
        match verb {
            Verb::List { all } => {
                let mut groups = admin.groups().await?;
                groups.retain(|group| all || !group.system);
                api.print(&groups, |groups| list(groups))
            }
            Verb::Show { group } => api.print(&admin.group(&group).await?, show),
            Verb::Create { group, retries } => {
                let retries = retries.over(api::Retries::default());
                let created = admin.create_group(&api::NewGroup { name: group, retries }).await?;
                api.print(&created, |it| say(format!("Group {} is ready.", it.group.name.strong())))
            }
            Verb::Set { group, retries, default_retries } => {
                let current = admin.group(&group).await?.retries;
                let base = if default_retries { api::Retries::default() } else { current };
                api.print(&admin.set_retries(&group, &retries.over(base)).await?, summary)
            }
            Verb::Reset { group, to, topic, dry_run, yes } => {
                reset(&api, &admin, &group, api::Reset { to, topic, dry_run }, yes).await
            }
            Verb::Delete { group, deleting } => {
                let question = format!("Delete group {group} with its offsets and dead letters?");
                deleting
                    .ask_and_delete(&question, async |how| admin.delete_group(&group, how).await)
                    .await?;
                api.print(&json!({"deleted": group}), |_| {
                    say(format!("Deleted group {}.", group.strong()))
                })
            }
        }
    }
}

fn list(groups: &[api::Group]) -> Result<()> {
    if groups.is_empty() {
        remark("No groups yet. A group appears when its first consumer connects.");
        return Ok(());
    }
    let columns =
        [Text("GROUP"), Number("ONLINE"), Number("LAG"), Number("DEAD LETTERS"), Elastic("TOPICS")];
    let mut table = Table::new(&columns);
    for api::Group { name, online, topics, lag, dead_letters, .. } in groups {
        table.row(&[name, online, lag, dead_letters, &topics.join(",")]);
    }
    table.print()
}

fn summary(api::GroupDetail { group, retries, .. }: &api::GroupDetail) -> Result<()> {
    let limit = retries.max_retries.map(|limit| limit.to_string());
    let delays = retries.retry_delays_ms.as_ref().map(|delays| {
        times::ladder(&delays.iter().copied().map(Duration::from_millis).collect::<Vec<_>>())
    });
    say_facts(&[
        ("Group", &group.name),
        ("Online", &count(group.online as u64, "member")),
        ("Lag", &count(group.lag, "message")),
        ("Dead letters", &group.dead_letters),
        ("Max retries", &limit.as_deref().unwrap_or("as the consumer asks, 16 by default")),
        ("Retry delays", &delays.as_deref().unwrap_or("the broker's delay levels, from the third")),
    ])
}

fn show(detail: &api::GroupDetail) -> Result<()> {
    summary(detail)?;
    let mut members = Table::new(&[Text("MEMBER"), Text("ADDRESS"), Elastic("READS")]);
    for api::Member { client_id, address, subscriptions } in &detail.members {
        let reads = subscriptions.iter().map(|(topic, filter)| match filter.as_str() {
            "" | "*" => topic.to_string(),
            filter => format!("{topic} ({filter})"),
        });
        members.row(&[client_id, address, &reads.collect::<Vec<_>>().join(", ")]);
    }
    members.print_below()?;
    let mut queues = Table::new(&[
        Text("TOPIC"),
        Number("QUEUE"),
        Number("OFFSET"),
        Number("END"),
        Number("LAG"),
        Text("OLDEST WAITING"),
    ]);
    for api::Progress { topic, queue, offset, end, lag, waiting_since } in &detail.progress {
        let waiting = waiting_since.map(times::ago).unwrap_or_default();
        queues.row(&[topic, queue, offset, end, lag, &waiting]);
    }
    queues.print_below()
}

async fn reset(api: &Api, admin: &Admin, group: &str, reset: api::Reset, yes: bool) -> Result<()> {
    let mut moves = admin.reset(group, &api::Reset { dry_run: true, ..reset.clone() }).await?;
    let to = if reset.to.0 == 0 { "the start".into() } else { times::instant(reset.to) };
    if !reset.dry_run {
        confirm(&format!("Move {group} to {to}, which {}?", effect(&moves)), yes)?;
        moves = admin.reset(group, &reset).await?;
    }
    api.print(&moves, |moves| {
        let verb = if reset.dry_run { "Would move" } else { "Moved" };
        say(format!("{verb} {} to {to}, which {}.", group.strong(), effect(moves)))?;
        let mut table = Table::new(&[Text("TOPIC"), Number("QUEUE"), Number("FROM"), Number("TO")]);
        for api::Move { topic, queue, from, to } in moves.iter().filter(|it| it.from != it.to) {
            table.row(&[topic, queue, from, to]);
        }
        table.print_below()
    })
}

fn effect(moves: &[api::Move]) -> String {
    let repeated = moves.iter().map(|it| it.from.0.saturating_sub(it.to.0)).sum();
    let skipped = moves.iter().map(|it| it.to.0.saturating_sub(it.from.0)).sum();
    match (repeated, skipped) {
        (0, 0) => "neither repeats nor skips a message".into(),
        (_, 0) => format!("repeats {}", count(repeated, "message")),
        (0, _) => format!("skips {}", count(skipped, "message")),
        _ => format!("repeats {} and skips {skipped}", count(repeated, "message")),
    }
}
