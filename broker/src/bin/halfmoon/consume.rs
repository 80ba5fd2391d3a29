//! `halfmoon consume`: prints a topic's messages, as an onlooker or as a member of a group.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::{FutureExt, StreamExt};
use halfmoon_client::{Client, Delivery, Filter, Messages, Received, StartAt, TopicError};
use halfmoon_protocol::remoting::tools::TOOLS_GROUP;
use halfmoon_protocol::{Name, Timestamp, api};
use serde::Serialize;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout_at};

use crate::remote::{NameServer, group_name, topic_name};
use crate::serve::stop_signal;
use crate::terminal::{Paint, Plain, confirm, remark, say, say_json, write_bytes};
use crate::{examples, times};

/// How long a stop waits for the message that is being printed.
const PRINT_GRACE: Duration = Duration::from_secs(1);

const BURST_TIME: Duration = Duration::from_millis(50);
const BURST_MESSAGES: usize = 512;
const BURST_BYTES: usize = 16 << 20;

/// Print a topic's messages, just watching or as a member of a group
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("halfmoon consume orders", "watch new messages, disturbing no group"),
    ("halfmoon consume orders --since 2h --tag paid", "with the paid orders of the last two hours"),
    ("halfmoon consume orders --since start --idle 1s --json", "all that is there, for a script"),
    ("halfmoon consume orders --group audit", "go on where the group audit left off"),
]))]
pub struct Consume {
    /// The topic to read
    #[arg(value_parser = topic_name)]
    topic: Name,
    /// Join this group, and mark each message as consumed once it is printed
    #[arg(short, long, value_parser = group_name)]
    group: Option<Name>,
    /// Where to begin watching: start, how long ago (2h), or a date (2025-01-31 14:30) [default: now]
    #[arg(long, value_name = "TIME", value_parser = times::parse_instant, conflicts_with = "group")]
    since: Option<Timestamp>,
    /// Only messages with this tag. May be repeated
    #[arg(short, long)]
    tag: Vec<String>,
    /// Only messages whose properties satisfy this, as in "region = 'eu'"
    #[arg(long, value_name = "CONDITION", conflicts_with = "tag")]
    sql: Option<String>,
    /// Stop after this many messages
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Stop when no message has come for this long
    #[arg(long, value_name = "DURATION", value_parser = times::parse_wait)]
    idle: Option<Duration>,
    /// Print nothing but each body and a newline
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    /// Print a line of JSON for each message
    #[arg(long)]
    json: bool,
    /// Do not ask before a filter makes the group skip messages
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    server: NameServer,
}

impl Consume {
    pub async fn run(self) -> Result<()> {
        if let Some(group) = &self.group
            && (self.sql.is_some() || !self.tag.is_empty())
        {
            let question =
                format!("Also consume for {group}, unprinted, all that the filter leaves out?");
            confirm(&question, self.yes)?;
        }
        let mut messages = self.join(&self.server.connect().await?).await?;
        let printed = self.print_until_done(&mut messages).await;
        // Also after a failure, so that what was printed is not delivered again.
        messages.shutdown().await?;
        printed
    }

    async fn join(&self, client: &Client) -> Result<Messages> {
        let topic = self.topic.strong();
        if let Err(TopicError::NoSuchTopic(name)) = client.progress(TOOLS_GROUP, &self.topic).await
        {
            if self.idle.is_some() {
                bail!("there is no topic {name}; see `halfmoon topic list`");
            }
            remark(format!("There is no topic {topic} yet. Waiting for it."));
        }
        let filter = match &self.sql {
            Some(condition) => Filter::sql(condition),
            None if self.tag.is_empty() => Filter::all(),
            None => Filter::tags(&self.tag),
        };
        let (consumer, doing) = match &self.group {
            Some(group) => (client.consumer(group), format!("Consuming {topic} as {group}.")),
            None => {
                let start = self.since.map_or(StartAt::Newest, |since| StartAt::Time(since.into()));
                let consumer = client.consumer(TOOLS_GROUP).broadcast().start_at(start);
                (consumer, format!("Watching {topic}."))
            }
        };
        let messages = consumer.subscribe_with(&self.topic, filter).stream().await?;
        if self.limit.is_none() && self.idle.is_none() {
            remark(format!("{doing} Ctrl-C stops."));
        }
        Ok(messages)
    }

    async fn print_until_done(&self, messages: &mut Messages) -> Result<()> {
        let stop = stop_signal()?.shared();
        let mut left = self.limit.unwrap_or(usize::MAX);
        while left > 0 {
            let next = tokio::select! {
                biased;
                () = stop.clone() => None,
                next = messages.next() => next,
                () = sleep(self.idle.unwrap_or(Duration::MAX)) => None,
            };
            let Some(message) = next else { break };
            for message in self.burst(message, messages).await.into_iter().take(left) {
                let printed = tokio::select! {
                    biased;
                    printed = self.print(&message) => Some(printed),
                    () = stop.clone().then(|()| sleep(PRINT_GRACE)) => None,
                };
                let Some(Ok(())) = printed else {
                    message.leave_unfinished();
                    return printed.unwrap_or(Ok(()));
                };
                message.ack();
                left -= 1;
            }
        }
        Ok(())
    }

    /// `first` and, for a person who is watching, what comes right behind it from all the queues, in
    /// the order in which it was stored.
    async fn burst(&self, first: Delivery, messages: &mut Messages) -> Vec<Delivery> {
        let mut bytes = first.body().len();
        let mut burst = vec![first];
        if self.group.is_none() && !self.json && !self.raw {
            let deadline = Instant::now() + BURST_TIME;
            while burst.len() < BURST_MESSAGES
                && bytes < BURST_BYTES
                && let Ok(Some(message)) = timeout_at(deadline, messages.next()).await
            {
                bytes += message.body().len();
                burst.push(message);
            }
            burst.sort_by_cached_key(|message| (message.stored_at(), message.offset_id()));
        }
        burst
    }

    /// Writes on another thread, so that a signal is heard while standard output is blocked.
    async fn print(&self, message: &Received) -> Result<()> {
        let is_foreign = message.topic() != &*self.topic;
        let (json, raw, message) = (self.json, self.raw, message.clone());
        let printing = spawn_blocking(move || {
            if raw && is_foreign {
                remark(format!("The next message is a retry from {}.", Plain(message.topic())));
            }
            if json {
                say_json(&Json::of(&message))
            } else if !raw {
                say(describe(&message, is_foreign))
            } else if io::stdout().is_terminal() {
                say(body(&message))
            } else {
                write_bytes(&[message.body(), &b"\n"[..]].concat())
            }
        });
        printing.await?
    }
}

/// A message on one line: when it was stored, where, its labels, and its body.
fn describe(message: &Received, names_topic: bool) -> String {
    let place = format!("{}:{}", message.queue(), message.offset());
    let mut parts = vec![times::instant(message.stored_at().into()).faint(), place.faint()];
    parts.extend(message.tag().map(|tag| format!("[{}]", Plain(tag)).accent()));
    parts.extend(message.keys().map(|key| format!("#{}", Plain(key)).good()));
    if message.redeliveries() > 0 {
        parts.push(format!("(retry {})", message.redeliveries()).wary());
    }
    if names_topic {
        parts.push(format!("(from {})", Plain(message.topic())).wary());
    }
    format!("{}  {}", parts.join(" "), body(message))
}

fn body(message: &Received) -> String {
    match str::from_utf8(message.body()) {
        Ok(text) => Plain(text).to_string(),
        Err(_) => message.body().escape_ascii().to_string(),
    }
}

#[derive(Serialize)]
struct Json<'a> {
    id: &'a str,
    offset_id: String,
    topic: &'a str,
    queue: u16,
    offset: u64,
    tag: Option<&'a str>,
    keys: Vec<&'a str>,
    properties: BTreeMap<&'a str, &'a str>,
    redeliveries: u32,
    born_at: Timestamp,
    stored_at: Timestamp,
    #[serde(flatten)]
    body: api::Body,
}

impl<'a> Json<'a> {
    fn of(message: &'a Received) -> Self {
        Self {
            id: message.id(),
            offset_id: message.offset_id(),
            topic: message.topic(),
            queue: message.queue(),
            offset: message.offset(),
            tag: message.tag(),
            keys: message.keys().collect(),
            properties: message.properties().collect(),
            redeliveries: message.redeliveries(),
            born_at: message.born_at().into(),
            stored_at: message.stored_at().into(),
            body: message.body()[..].into(),
        }
    }
}
