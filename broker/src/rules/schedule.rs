//! Timers: delayed messages, retries that wait, and transactions about to be parked. They live on
//! disk, sorted by due time, so any number of them costs no memory.

use std::time::Duration;

use halfmoon_protocol::{Position, Timestamp, limits};
use halfmoon_store::Happening;
use halfmoon_store::tables::{Timer, Timers};
use serde::{Deserialize, Serialize};

use super::{Refusal, Rule, State, Stop};

/// The most timers that one tick fires, so that sends get their turn while a backlog falls due.
const TIMERS_PER_TICK: usize = 1024;
/// How far ahead to look for the next timer. Looking further would step over the tombstone of every
/// cancelled one.
const LOOK_AHEAD: Duration = Duration::from_secs(10);

/// How long a producer wants its message held back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Delay {
    Level(u32),
    For(Duration),
    Until(Timestamp),
}

/// Withdraws a message that is waiting for its timer. Repeating it changes nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recall {
    pub position: Position,
    pub due: Timestamp,
}

impl Rule for Recall {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let key = (self.due, self.position);
        if let Some(Timer::Publish { queue, .. }) = state.store.get::<Timers>(&key)? {
            state.counts.pending(queue).scheduled -= 1;
            state.store.delete::<Timers>(&key);
            state.note(self.position, Happening::Recalled);
            return Ok(());
        }
        let history = state.store.history(self.position)?;
        let is_repeat = history.iter().any(|event| event.what == Happening::Recalled);
        if is_repeat { Ok(()) } else { Err(Refusal::NotScheduled.into()) }
    }
}

impl State {
    /// When `delay` ends, unless it already has.
    pub(super) fn due_time(&self, delay: Option<Delay>) -> Result<Option<Timestamp>, Refusal> {
        let due = match delay {
            None => return Ok(None),
            Some(Delay::Level(level)) => self.now + self.policy.delay(level),
            Some(Delay::For(duration)) => self.now + duration,
            Some(Delay::Until(time)) => time,
        };
        if due.since(self.now) > limits::SCHEDULE_AHEAD {
            return Err(Refusal::TooFarAhead);
        }
        Ok((due > self.now).then_some(due))
    }

    pub(super) fn set_timer(&mut self, due: Timestamp, position: Position, timer: Timer) {
        self.store.put::<Timers>(&(due, position), &timer);
        self.timers_from = self.timers_from.min((due, position));
    }

    pub(super) fn fire_timers(&mut self) -> Result<(), Stop> {
        if self.timers_from.0 > self.now {
            return Ok(());
        }
        let until_now = self.timers_from..=(self.now, Position(u64::MAX));
        for (key @ (_, position), timer) in self.store.scan::<Timers>(until_now, TIMERS_PER_TICK)? {
            self.store.delete::<Timers>(&key);
            self.timers_from = key;
            match timer {
                Timer::Publish { queue, tag } => {
                    self.counts.pending(queue).scheduled -= 1;
                    _ = self.publish_when_due(position, queue, tag, None)
                }
                Timer::Park => self.park(position)?,
                Timer::CloseLetters { group, queue, from, until } => {
                    self.close_letters(group, queue, from..until)?
                }
            }
        }
        let horizon = (self.now + LOOK_AHEAD, Position(0));
        let next = self.store.scan::<Timers>(self.timers_from..=horizon, 1)?.pop();
        self.timers_from = next.map_or(horizon, |(key, _)| key);
        Ok(())
    }
}
