//! `halfmoon group`: list, show, create, set, reset and delete.

use std::time::Duration;

use anyhow::Result;
use halfmoon_client::admin::Admin;
use halfmoon_protocol::{Name, Timestamp, api};
use serde_json::json;

use crate::remote::{Api, Deleting, Why, group_name, topic_name};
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
        ("halfmoon group create ledger --fifo", "one whose gRPC consumers keep the order"),
    ]))]
    Create {
        /// The group's name
        #[arg(value_parser = group_name)]
        group: Name,
        #[command(flatten)]
        retries: Retries,
        /// Give its gRPC consumers each queue's messages in order
        #[arg(long)]
        fifo: bool,
    },
    /// Change a group's retries, its order, and who closes its dead letters
    #[command(after_help = examples(&[
        ("halfmoon group set shipping --max-retries 5 --retry-delays \"1s 10s 1m\"", "retry sooner"),
        ("halfmoon group set shipping --default-retries", "undo that"),
        ("halfmoon group set shipping --dlq-reader refunds", "refunds consumes %DLQ%shipping"),
    ]))]
    #[command(group(clap::ArgGroup::new("change").required(true).multiple(true)
        .args(["max_retries", "retry_delays", "default_retries", "dlq_reader", "no_dlq_reader"])
        .args(["fifo", "no_fifo"])))]
    Set {
        /// The group's name
        #[arg(value_parser = group_name)]
        group: Name,
        #[command(flatten)]
        retries: Retries,
        /// Forget the group's own limit and delays
        #[arg(long)]
        default_retries: bool,
        /// Close the group's dead letters as this group consumes them from its %DLQ% topic
        #[arg(long, value_name = "GROUP", value_parser = group_name)]
        dlq_reader: Option<Name>,
        /// Leave dead letters open, whoever reads them
        #[arg(long, conflicts_with = "dlq_reader")]
        no_dlq_reader: bool,
        /// Give its gRPC consumers each queue's messages in order
        #[arg(long)]
        fifo: bool,
        /// Let its gRPC consumers work on a queue side by side
        #[arg(long, conflicts_with = "fifo")]
        no_fifo: bool,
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
        #[command(flatten)]
        why: Why,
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
            Verb::Create { group, retries, fifo } => {
                let retries = retries.over(api::Retries::default());
                let mut created =
                    admin.create_group(&api::NewGroup { name: group, retries }).await?;
                if fifo && !created.fifo {
                    created = admin.set_fifo(&created.group.name, true).await?;
                }
                api.print(&created, |it| say(format!("Group {} is ready.", it.group.name.strong())))
            }
            Verb::Set {
                group,
                retries,
                default_retries,
                dlq_reader: reader,
                no_dlq_reader,
                fifo,
                no_fifo,
            } => {
                let mut detail = admin.group(&group).await?;
                let base =
                    if default_retries { Default::default() } else { detail.retries.clone() };
                let retries = retries.over(base);
                if retries != detail.retries {
                    detail = admin.set_retries(&group, &retries).await?;
                }
                if reader.is_some() || no_dlq_reader {
                    detail = admin.set_dead_letter_reader(&group, reader).await?;
                }
                if fifo || no_fifo {
                    detail = admin.set_fifo(&group, fifo).await?;
                }
                api.print(&detail, summary)
            }
            Verb::Reset { group, to, topic, dry_run, yes, why } => {
                let admin = why.given_to(&admin);
                reset(&api, &admin, &group, api::Reset { to, topic, dry_run }, yes).await
            }
            Verb::Delete { group, deleting } => {
                let admin = deleting.why.given_to(&admin);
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

fn summary(detail: &api::GroupDetail) -> Result<()> {
    let api::GroupDetail { group, retries, dead_letter_reader: reader, .. } = detail;
    let closing = reader.as_ref().map(|reader| format!(", closed as {reader} consumes them"));
    let limit = retries.max_retries.map(|limit| limit.to_string());
    let delays = retries.retry_delays_ms.as_ref().map(|delays| {
        times::ladder(&delays.iter().copied().map(Duration::from_millis).collect::<Vec<_>>())
    });
    let kind = match (detail.leases, detail.fifo) {
        (true, true) => " (gRPC, FIFO)",
        (true, false) => " (gRPC)",
        (false, true) => " (FIFO)",
        (false, false) => "",
    };
    say_facts(&[
        ("Group", &format!("{}{kind}", group.name)),
        ("Online", &count(group.online as u64, "member")),
        ("Lag", &count(group.lag, "message")),
        ("Dead letters", &format!("{}{}", group.dead_letters, closing.unwrap_or_default())),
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
    for api::Progress { topic, queue, offset, end, lag, waiting_since, shard } in &detail.progress {
        let waiting = waiting_since.map(times::ago).unwrap_or_default();
        queues.row_on(shard, &[topic, queue, offset, end, lag, &waiting]);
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
        for api::Move { topic, queue, from, to, shard } in
            moves.iter().filter(|it| it.from != it.to)
        {
            table.row_on(shard, &[topic, queue, from, to]);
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
