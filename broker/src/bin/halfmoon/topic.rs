//! `halfmoon topic`: list, show, create, set and delete.

use std::time::Duration;

use anyhow::Result;
use halfmoon_protocol::{Name, api};
use serde_json::json;

use crate::remote::{Api, Deleting, topic_name};
use crate::terminal::Column::{Number, Text};
use crate::terminal::{Paint, Table, count, remark, say, say_facts};
use crate::{examples, times};

/// List, inspect, create, change and delete topics
#[derive(clap::Args)]
pub struct Topic {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    api: Api,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the topics
    #[command(after_help = examples(&[
        ("halfmoon topic list", "the topics of your applications"),
        ("halfmoon topic list --all --json", "with retry and dead-letter topics, for a script"),
    ]))]
    List {
        /// Include the topics that the broker made for its own ends
        #[arg(short, long)]
        all: bool,
    },
    /// Show a topic's queues and the groups that read it
    #[command(after_help = examples(&[("halfmoon topic show orders", "who is behind on orders")]))]
    Show {
        /// The topic's name
        #[arg(value_parser = topic_name)]
        topic: Name,
    },
    /// Create a topic
    #[command(after_help = examples(&[
        ("halfmoon topic create orders --queues 16", "for up to 16 consumers in each group"),
    ]))]
    Create {
        /// The topic's name
        #[arg(value_parser = topic_name)]
        topic: Name,
        /// How many queues, which is how many members of a group can share the work [default: 8]
        #[arg(short, long, value_name = "N")]
        queues: Option<u16>,
    },
    /// Set how long a topic keeps a message that nobody is owed
    #[command(after_help = examples(&[
        ("halfmoon topic set orders --retention 14d", "two weeks, whatever the broker's setting"),
        ("halfmoon topic set orders --retention default", "as long as the broker's setting says"),
    ]))]
    Set {
        /// The topic's name
        #[arg(value_parser = topic_name)]
        topic: Name,
        /// A duration, or `default` for the broker's
        #[arg(long, value_name = "DURATION", value_parser = retention)]
        retention: api::Retention,
    },
    /// Delete a topic and its messages
    #[command(after_help = examples(&[
        ("halfmoon topic delete orders", "if every group has consumed it"),
        ("halfmoon topic delete orders --force --yes", "whatever is lost, without a question"),
    ]))]
    Delete {
        /// The topic's name
        #[arg(value_parser = topic_name)]
        topic: Name,
        #[command(flatten)]
        deleting: Deleting,
    },
}

impl Topic {
    pub async fn run(self) -> Result<()> {
        let Self { verb, api } = self;
        let admin = api.admin()?;
        match verb {
            Verb::List { all } => {
                let mut topics = admin.topics().await?;
                topics.retain(|topic| all || !topic.system);
                api.print(&topics, |topics| list(topics))
            }
            Verb::Show { topic } => api.print(&admin.topic(&topic).await?, show),
            Verb::Create { topic, queues } => {
                let created = admin.create_topic(&api::NewTopic { name: topic, queues }).await?;
                api.print(&created, |api::TopicDetail { topic, .. }| {
                    let queues = count(topic.queues.into(), "queue");
                    say(format!("Topic {} is ready, with {queues}.", topic.name.strong()))
                })
            }
            Verb::Set { topic, retention } => {
                let changed = admin.set_retention(&topic, retention).await?;
                api.print(&changed, |api::TopicDetail { topic, .. }| {
                    say(format!(
                        "Topic {} keeps messages for {}.",
                        topic.name.strong(),
                        kept_for(topic)
                    ))
                })
            }
            Verb::Delete { topic, deleting } => {
                let admin = deleting.why.given_to(&admin);
                let messages = count(admin.topic(&topic).await?.topic.messages, "message");
                let question = format!("Delete topic {topic} and its {messages}?");
                deleting
                    .ask_and_delete(&question, async |how| admin.delete_topic(&topic, how).await)
                    .await?;
                api.print(&json!({"deleted": topic}), |_| {
                    say(format!("Deleted topic {}.", topic.strong()))
                })
            }
        }
    }
}

fn retention(text: &str) -> Result<api::Retention> {
    let is_own = !text.trim().eq_ignore_ascii_case("default");
    let time = is_own.then(|| times::parse_retention(text)).transpose()?;
    Ok(api::Retention { retention_ms: time.map(|time| time.as_millis() as u64) })
}

fn kept_for(topic: &api::Topic) -> String {
    let time = times::duration(Duration::from_millis(topic.retention_ms));
    if topic.has_own_retention { time } else { format!("{time} (the broker's setting)") }
}

fn list(topics: &[api::Topic]) -> Result<()> {
    if topics.is_empty() {
        remark("No topics yet. `halfmoon topic create orders` makes one.");
        return Ok(());
    }
    let columns =
        [Text("TOPIC"), Number("QUEUES"), Number("MESSAGES"), Text("ACCESS"), Text("LAST MESSAGE")];
    let mut table = Table::new(&columns);
    for topic in topics {
        let last = topic.last_message_at.map(times::ago).unwrap_or_default();
        table.row(&[&topic.name, &topic.queues, &topic.messages, &access(topic), &last]);
    }
    table.print()
}

fn show(api::TopicDetail { topic, offsets, groups }: &api::TopicDetail) -> Result<()> {
    say_facts(&[
        ("Topic", &topic.name),
        ("Messages", &topic.messages),
        ("Access", &access(topic)),
        ("Retention", &kept_for(topic)),
    ])?;
    let columns =
        [Number("QUEUE"), Number("START"), Number("END"), Number("MESSAGES"), Text("LAST MESSAGE")];
    let mut queues = Table::new(&columns);
    for api::Queue { queue, start, end, last_message_at, shard } in offsets {
        let last = last_message_at.map(times::ago).unwrap_or_default();
        queues.row_on(shard, &[queue, start, end, &end.0.saturating_sub(start.0), &last]);
    }
    queues.print_below()?;
    let mut readers = Table::new(&[Text("GROUP"), Number("LAG")]);
    for api::Reader { group, lag } in groups {
        readers.row(&[group, lag]);
    }
    readers.print_below()
}

fn access(topic: &api::Topic) -> &'static str {
    match (topic.readable, topic.writable) {
        (true, true) => "read-write",
        (true, false) => "read-only",
        (false, true) => "write-only",
        (false, false) => "closed",
    }
}
