//! Retention: the steps of a sweep, each small enough that no send waits long behind it.
//!
//! The [sweeper](crate::retention) does the reading, off the writer's thread, and these rules check
//! what can have changed since. For a queue that is who holds it. For a record it is whether
//! anything has come to need it, and whatever can make it needed marks it as
//! [lingering](State::linger), with the number of the sweep that is under way.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use halfmoon_protocol::api::{Act, Via};
use halfmoon_protocol::{Name, Position, QueueOffset};
use halfmoon_store::tables::{
    self, Absences, Actor, Attempts, Audit, BroadcastTopics, Deed, JobResults, Jobs, Lingering,
    RunningJobs, Sweeps, Topic,
};
use halfmoon_store::{GroupId, JobId, Queue, TopicId};
use serde::{Deserialize, Serialize};

use super::{Effect, Refusal, Rule, State, Stop};
use crate::wording::count;

/// A record that enters its queue within this many positions of being stored needs no mark: the
/// sweeper finds it by reading the queue that much further.
pub const PROMPT_POSITIONS: u64 = 1 << 16;
/// The most rows that one step goes through.
pub const STEP_ROWS: usize = 1024;
/// A row of a job's results has up to 256 of them.
const STEP_RESULT_ROWS: usize = 64;

/// Starts a sweep, and says who has come and gone since the last.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BeginSweep {
    /// How long the broker has run since then.
    pub elapsed: Duration,
    /// Groups that are not known to be absent, and have had no member all that time.
    pub left: Vec<GroupId>,
    /// Absent groups that have had one.
    pub returned: Vec<GroupId>,
    /// Topics that are newly known to have a broadcasting reader.
    pub broadcast: Vec<TopicId>,
}

impl Rule for BeginSweep {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let (sweep, store) = (&mut state.sweep, &mut state.store);
        sweep.round += 1;
        sweep.watched += self.elapsed;
        sweep.grown_before = state.halves.oldest_young().unwrap_or(store.next_position());
        store.put::<Sweeps>(&(), sweep);
        for group in self.left {
            if store.catalog().groups.numbered(group).is_some() {
                store.put::<Absences>(&group, &sweep.watched);
            }
        }
        self.returned.iter().for_each(|group| store.delete::<Absences>(group));
        for topic in self.broadcast {
            if store.catalog().topics.numbered(topic).is_some() {
                store.put::<BroadcastTopics>(&topic, &());
            }
        }
        Ok(())
    }
}

/// Takes what has expired off the front of some queues, as far as no group holds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrimQueues(pub Vec<Trim>);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Trim {
    pub queue: Queue,
    /// The messages before this offset have had their time.
    pub until: QueueOffset,
    /// Those before this one have also waited long enough for the topic's first reader. `None` if
    /// it does not wait for one.
    pub unread_until: Option<QueueOffset>,
}

/// Messages that expired before they were consumed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    pub topic: Name,
    /// The group whose hold had lapsed. `None` if nobody had read the topic.
    pub group: Option<Name>,
    pub messages: u64,
}

impl Rule for TrimQueues {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        for trims in self.0.chunk_by(|one, other| one.queue.topic == other.queue.topic) {
            if let Some(topic) = state.store.catalog().topics.numbered(trims[0].queue.topic) {
                state.trim_topic(&topic.clone(), trims)?;
            }
        }
        Ok(())
    }
}

/// Drops the log from its start to `until`, or less far if that would be too much for one step.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExpireLog {
    /// The sweep that chose what to keep.
    pub round: u64,
    pub until: Position,
    /// The records that are still needed, each with its place in a queue if that is known.
    pub keep: Vec<(Position, Option<(Queue, QueueOffset)>)>,
}

impl Rule for ExpireLog {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let (from, mut until) = (state.store.log_start(), self.until.min(state.sweep.grown_before));
        if until <= from {
            return Ok(());
        }
        let mut marks =
            state.store.scan::<Lingering>(from..=Position(until.0 - 1), STEP_ROWS + 1)?;
        if let Some(&(first_of_next_step, _)) = marks.get(STEP_ROWS) {
            until = first_of_next_step;
            marks.pop();
        }
        let mut keep: BTreeMap<_, _> = self.keep.into_iter().collect();
        for (position, round) in marks {
            if round >= self.round {
                keep.entry(position).or_default();
            } else if !keep.contains_key(&position) {
                state.store.delete::<Lingering>(&position);
            }
        }
        for (&position, &place) in keep.range(from..until) {
            state.store.keep(position, place)?;
        }
        state.forget_attempts(from..=Position(until.0 - 1), |first| !keep.contains_key(&first))?;
        if state.sweep.dropped_from.is_none() {
            state.sweep.dropped_from = Some(from);
            state.store.put::<Sweeps>(&(), &state.sweep);
        }
        state.store.drop_log_before(until);
        Ok(state.store.drop_history(from..until)?)
    }
}

/// Lets go of kept records that nothing needs any more.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReleaseKept {
    /// The sweep that found them.
    pub round: u64,
    /// In order, and with no more than a step's other kept records between them.
    pub positions: Vec<Position>,
}

impl Rule for ReleaseKept {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        for &position in &self.positions {
            match state.store.get::<Lingering>(&position)? {
                Some(round) if round >= self.round => continue,
                Some(_) => {
                    state.store.delete::<Lingering>(&position);
                    state.forget_attempts(position..=position, |_| true)?;
                }
                None => {}
            }
            state.store.release(position)?;
        }
        if let (Some(&first), Some(&last)) = (self.positions.first(), self.positions.last()) {
            state.store.drop_history(first..last.next())?;
        }
        Ok(())
    }
}

/// Deletes some of the results of a job that has ended, and with the last of them the job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForgetJob(pub JobId);

impl Rule for ForgetJob {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        if state.store.get::<RunningJobs>(&self.0)?.is_some() {
            return Ok(());
        }
        let results = state.store.scan::<JobResults>(tables::under(self.0), STEP_RESULT_ROWS)?;
        if results.len() < STEP_RESULT_ROWS {
            state.store.delete::<Jobs>(&self.0);
        }
        results.iter().for_each(|(key, _)| state.store.delete::<JobResults>(key));
        Ok(())
    }
}

/// Deletes the entries of the audit record that have these numbers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForgetAudit(pub Vec<u64>);

impl Rule for ForgetAudit {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        self.0.iter().for_each(|number| state.store.delete::<Audit>(number));
        Ok(())
    }
}

impl State {
    /// Marks a record that may be needed for another reason than having promptly entered its queue.
    pub(super) fn linger(&mut self, position: Position) {
        self.store.put::<Lingering>(&position, &self.sweep.round);
    }

    /// Why a rule found nothing at `position`: retention has been past it, or else `otherwise`.
    pub(super) fn absence(
        &self,
        position: Position,
        otherwise: fn(Position) -> Refusal,
    ) -> Refusal {
        let is_gone = self.sweep.has_dropped(position, self.store.log_start());
        if is_gone { Refusal::Expired } else { otherwise(position) }
    }

    fn trim_topic(&mut self, topic: &Topic, trims: &[Trim]) -> Result<(), Stop> {
        let (holders, is_unread) = (self.holders(topic), self.is_unread(topic)?);
        let mut losses = BTreeMap::<Option<Name>, u64>::new();
        for &Trim { queue, mut until, unread_until } in trims {
            let offsets = self.store.offsets(queue);
            let (mut lapsed, is_offered) = (Vec::new(), topic.queue(queue.id).is_some());
            for group in holders.iter().filter(|_| is_offered) {
                let place = self.place_of(group.id, queue)?;
                match place < until && self.has_lapsed(group.id)? {
                    true => lapsed.push((Some(group.name.clone()), place)),
                    false => until = until.min(place),
                }
            }
            if let (Some(unread_until), true) = (unread_until, is_unread && is_offered) {
                until = until.min(unread_until);
                lapsed.push((None, offsets.start));
            }
            let until = until.min(offsets.end);
            for (group, place) in lapsed.into_iter().filter(|&(_, place)| place < until) {
                *losses.entry(group).or_default() += until.0 - place.0;
            }
            self.store.trim_queue(queue, until);
        }
        losses.into_iter().try_for_each(|(group, messages)| {
            self.record_loss(Loss { topic: topic.name.clone(), group, messages })
        })
    }

    fn record_loss(&mut self, loss: Loss) -> Result<(), Stop> {
        *match loss.group {
            Some(_) => &mut self.sweep.lost_by_groups,
            None => &mut self.sweep.lost_unread,
        } += loss.messages;
        self.sweep.last_loss_at = Some(self.now);
        self.store.put::<Sweeps>(&(), &self.sweep);
        let actor =
            Actor { who: "retention".into(), address: String::new(), via: Via::Broker, why: None };
        let (subject, detail) = (loss.topic.to_string(), loss.to_string());
        self.effects.push(Effect::Loss(loss));
        self.audit(Deed { actor, act: Act::Expire, subject, detail }, None)
    }

    fn forget_attempts(
        &mut self,
        firsts: RangeInclusive<Position>,
        is_gone: impl Fn(Position) -> bool,
    ) -> Result<(), Stop> {
        let rows = (*firsts.start(), GroupId(0))..=(*firsts.end(), GroupId(u32::MAX));
        for (key @ (first, _), _) in self.store.scan::<Attempts>(rows, usize::MAX)? {
            if is_gone(first) {
                self.store.delete::<Attempts>(&key);
            }
        }
        Ok(())
    }
}

impl std::fmt::Display for Loss {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "dropped {} that ", count(self.messages, "message"))?;
        match &self.group {
            Some(group) => write!(formatter, "{group} had not consumed when its hold lapsed"),
            None => formatter.write_str("no group came to read"),
        }
    }
}
