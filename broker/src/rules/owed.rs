//! What a deletion would drop that someone is still waiting for. It is counted by a rule, so that
//! nothing can arrive between the count and the deletion.

use std::collections::BTreeSet;
use std::fmt;

use halfmoon_protocol::{Name, QueueId, names};
use halfmoon_store::tables::{self, Offsets, PendingCount, PendingCounts, Topic};
use halfmoon_store::{GroupId, Queue, TopicId};
use serde::{Deserialize, Serialize};

use super::{Command, Refusal, Rule, State, Stop};
use crate::wording;

/// Asks what something is owed or owes. It changes nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CountOwed {
    /// A topic's queues, from one on.
    Queues {
        topic: Name,
        from: QueueId,
        /// Whether its messages are owed to its first reader, while it has none.
        awaits_reader: bool,
    },
    Group(Name),
}

/// How many there are of each kind of thing, by the name of one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Owed(pub Vec<(u64, &'static str)>);

impl Rule for CountOwed {
    type Output = Owed;

    fn apply(self, state: &mut State) -> Result<Owed, Stop> {
        match self {
            Self::Queues { topic, from, awaits_reader } => {
                let topic = state.topic(&topic).cloned().ok_or(Refusal::NoSuchTopic(topic))?;
                state.owed_by_topic(&topic, from, awaits_reader)
            }
            Self::Group(group) => state.owed_to_group(&group),
        }
    }
}

/// Applies `command` only if nothing is owed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnlessOwed {
    owed: CountOwed,
    command: Box<Command>,
}

impl UnlessOwed {
    pub fn new(owed: CountOwed, command: impl Into<Command>) -> Self {
        Self { owed, command: Box::new(command.into()) }
    }
}

impl Rule for UnlessOwed {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        match self.owed.apply(state)? {
            owed if owed.is_nothing() => self.command.apply(state).map(drop),
            owed => Err(Refusal::StillOwed(owed).into()),
        }
    }
}

impl State {
    fn owed_by_topic(
        &mut self,
        topic: &Topic,
        from: QueueId,
        awaits_reader: bool,
    ) -> Result<Owed, Stop> {
        let (mut unconsumed, mut unread) = (0, 0);
        for group in self.holders(topic) {
            unconsumed = self.lag(group.id, topic, from)?.max(unconsumed);
        }
        if awaits_reader && self.is_unread(topic)? {
            let queues = topic.queues().filter(|queue| queue.id >= from);
            unread = queues.map(|it| self.store.offsets(it)).map(|it| it.end.0 - it.start.0).sum();
        }
        let PendingCount { scheduled, unsettled } = self.pending(topic.id, from)?;
        Ok(Owed(vec![
            (unconsumed, "unconsumed message"),
            (unread, "unread message"),
            (scheduled, "scheduled message"),
            (unsettled, "unsettled transaction"),
        ]))
    }

    fn owed_to_group(&mut self, name: &Name) -> Result<Owed, Stop> {
        let group = self.group(name)?;
        if names::is_tools_group(name) {
            return Ok(Owed::default());
        }
        let retries = self.topic(&names::retry_topic(name)).map(|topic| topic.id);
        let offsets = self.store.scan::<Offsets>(tables::under(group.id), usize::MAX)?;
        let topics = offsets.into_iter().map(|((_, queue), _)| queue.topic).chain(retries);
        let mut unconsumed = 0;
        for topic in topics.collect::<BTreeSet<_>>() {
            if let Some(topic) = self.store.catalog().topics.numbered(topic) {
                unconsumed += self.lag(group.id, topic, QueueId(0))?;
            }
        }
        let pending = retries.map(|retries| self.pending(retries, QueueId(0))).transpose()?;
        self.write_counts()?;
        let dead = self.store.get::<tables::DeadLetterCounts>(&group.id)?;
        Ok(Owed(vec![
            (unconsumed, "unconsumed message"),
            (pending.unwrap_or_default().scheduled, "scheduled message"),
            (dead.map_or(0, |count| count.open), "dead letter"),
        ]))
    }

    fn lag(&self, group: GroupId, topic: &Topic, from: QueueId) -> Result<u64, Stop> {
        let lag = |queue| Ok(self.store.offsets(queue).end.0 - self.place_of(group, queue)?.0);
        topic.queues().filter(|queue| queue.id >= from).map(lag).sum()
    }

    /// What is on its way to the queues of `topic` from one on.
    fn pending(&mut self, topic: TopicId, from: QueueId) -> Result<PendingCount, Stop> {
        self.write_counts()?;
        let queues = Queue { topic, id: from }..=Queue { topic, id: QueueId(u16::MAX) };
        let young = self.halves.young().filter(|half| queues.contains(&half.queue));
        let mut sum = PendingCount { scheduled: 0, unsettled: young.count() as u64 };
        for (_, count) in self.store.scan::<PendingCounts>(queues, usize::MAX)? {
            sum.scheduled += count.scheduled;
            sum.unsettled += count.unsettled;
        }
        Ok(sum)
    }
}

impl Owed {
    pub fn is_nothing(&self) -> bool {
        self.0.iter().all(|&(count, _)| count == 0)
    }
}

impl fmt::Display for Owed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = self.0.iter().filter(|&&(number, _)| number > 0);
        let parts: Vec<_> = kinds.map(|&(number, noun)| wording::count(number, noun)).collect();
        formatter.write_str(&if parts.is_empty() { "nothing".into() } else { parts.join(" and ") })
    }
}
