//! Whether the old broker can be stopped without losing anything.
//!
//! A message moves between its queues, from a half to its topic to a retry, and could slip between
//! two questions. So it counts as drained only if two rounds find nothing and no queue has grown.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use halfmoon_protocol::remoting::bodies::permission;
use halfmoon_protocol::remoting::codes::request;
use halfmoon_protocol::remoting::headers::QueueName;
use halfmoon_protocol::remoting::tools::{DELAY_TOPIC, HALF_TOPIC, PARKED_TOPIC};
use halfmoon_protocol::{Name, QueueOffset, names};
use serde::Serialize;

use super::brokers::{Broker, Brokers, queue, queues};
use super::dead_letters::with_uncarried;
use crate::terminal::Column::{Number, Text};
use crate::terminal::{Paint, Table, count, remark, say, say_json};

/// The group as which Apache RocketMQ works through its halves.
const CHECKER_GROUP: &str = "CID_RMQ_SYS_TRANS";

#[derive(Serialize)]
struct Status {
    drained: bool,
    remaining: Vec<Remaining>,
    /// Transactions that the old broker has given up on. No waiting clears them.
    parked: u64,
}

#[derive(Serialize)]
struct Remaining {
    kind: &'static str,
    topic: Option<Name>,
    group: Option<Name>,
    count: u64,
}

pub async fn run(brokers: &Brokers, json: bool) -> Result<()> {
    let mut round = Round::of(brokers).await?;
    if round.remaining.is_empty() {
        let earlier = std::mem::replace(&mut round, Round::of(brokers).await?);
        round.add("just_written", None, None, round.written.abs_diff(earlier.written));
    }
    let parked = brokers.old.held(&queue(PARKED_TOPIC, 0)).await?;
    let (remaining, parked) = (round.remaining, parked.end.0.saturating_sub(parked.start.0));
    let status = Status { drained: remaining.is_empty(), remaining, parked };
    if json { say_json(&status) } else { print(&status, brokers.old.0.address()) }
}

fn print(status: &Status, address: &str) -> Result<()> {
    let mut table = Table::new(&[Text("REMAINING"), Text("TOPIC"), Text("GROUP"), Number("COUNT")]);
    for Remaining { kind, topic, group, count } in &status.remaining {
        let [topic, group] = [topic, group].map(|name| name.as_deref().unwrap_or_default());
        table.row(&[&kind.replace('_', " "), &topic, &group, count]);
    }
    table.print()?;
    if status.parked > 0 {
        remark(format!(
            "It has given up on {}. Look before you delete its data: mqadmin printMsg -t {PARKED_TOPIC}",
            count(status.parked, "transaction")
        ));
    }
    say(match status.drained {
        true => format!("{address} has drained.").good(),
        false => format!("{address} has not drained; keep it running.").wary(),
    })
}

/// One look at everything.
struct Round<'a> {
    old: &'a Broker,
    remaining: Vec<Remaining>,
    /// The sum of the ends of the queues that were looked at.
    written: u64,
}

impl<'a> Round<'a> {
    async fn of(brokers: &'a Brokers) -> Result<Self> {
        let mut round = Self { old: &brokers.old, remaining: Vec::new(), written: 0 };
        let halves = round.lag(CHECKER_GROUP, &queue(HALF_TOPIC, 0)).await?;
        round.add("halves", None, None, halves);
        round.look_at_timers().await?;
        round.look_at_topics().await?;
        for (group, letters) in with_uncarried(brokers, async |_| Ok(())).await? {
            round.add("dead_letters", None, Some(group), letters);
        }
        Ok(round)
    }

    fn add(&mut self, kind: &'static str, topic: Option<Name>, group: Option<Name>, count: u64) {
        self.remaining.extend((count > 0).then_some(Remaining { kind, topic, group, count }));
    }

    /// What `queue` holds from `offset` on.
    async fn after(&mut self, offset: Option<QueueOffset>, queue: &QueueName) -> Result<u64> {
        let held = self.old.held(queue).await?;
        self.written += held.end.0;
        Ok(held.end.0.saturating_sub(offset.unwrap_or_default().max(held.start).0))
    }

    async fn lag(&mut self, group: &str, queue: &QueueName) -> Result<u64> {
        self.after(self.old.committed(group, queue).await?, queue).await
    }

    async fn look_at_timers(&mut self) -> Result<()> {
        let settings = java_properties::read(&*self.old.tell(request::SETTINGS, &()).await?.body)?;
        let levels = settings.get("messageDelayLevel").map(|all| all.split_whitespace().count());
        let levels =
            levels.ok_or_else(|| anyhow!("the old broker does not name its delay levels"))?;
        let figures = self.old.figures().await?;
        let mut delayed = 0;
        for id in 0..levels as u16 {
            let delivered = figure(&figures, &format!("scheduleMessageOffset_{}", id + 1))?;
            delayed += self.after(Some(QueueOffset(delivered)), &queue(DELAY_TOPIC, id)).await?;
        }
        self.add("delays_and_waiting_retries", None, None, delayed);
        let timers = figure(&figures, "timerCongestNum")? + figure(&figures, "timerOffsetBehind")?;
        self.add("timers", None, None, timers);
        Ok(())
    }

    async fn look_at_topics(&mut self) -> Result<()> {
        for (name, topic) in self.old.topics().await? {
            if names::owning_group(&name).is_none() && topic.perm & permission::WRITE != 0 {
                self.add(
                    "writable_queues",
                    Some(name.clone()),
                    None,
                    topic.write_queue_nums.into(),
                );
            }
            let mut readers = self.old.readers(&topic).await?;
            // A group is owed its retries even if it has never read one.
            readers.extend(names::group_of_retry_topic(&name).map(Name::new));
            for group in readers {
                let mut lag = 0;
                for queue in queues(&topic) {
                    lag += self.lag(&group, &queue).await?;
                }
                self.add("unconsumed", Some(name.clone()), Some(group), lag);
            }
        }
        Ok(())
    }
}

/// The first number of a figure. One is absent until it first has a value, or in an older release.
fn figure(figures: &BTreeMap<String, String>, key: &str) -> Result<u64> {
    let Some(text) = figures.get(key) else { return Ok(0) };
    let number = text.split(',').next().and_then(|first| first.trim().parse::<i64>().ok());
    let number =
        number.ok_or_else(|| anyhow!("the old broker's {key} is no number: {text:.40}"))?;
    Ok(number.try_into().unwrap_or(0))
}
