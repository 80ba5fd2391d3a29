//! Dead letters that close because a consumer has dealt with them: one took a tool's resend, or the
//! group's chosen reader has got past them in `%DLQ%group`.

use std::ops::Range;
use std::time::Duration;

use halfmoon_protocol::{Name, Position, QueueOffset, names};
use halfmoon_store::tables::{DeadLetters, Group, GroupConfig, Offsets, Timer};
use halfmoon_store::{Closure, GroupId, Queue};
use serde::{Deserialize, Serialize};

use super::{Rule, State, Stop};

/// A timer closes the rest, so that sends get their turn when a reader seeks past very many.
const CLOSED_AT_ONCE: usize = 256;
const CLOSING_PAUSE: Duration = Duration::from_millis(1);

/// Says that a member of `group` has consumed the record at `position`, which a tool handed to it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConfirmResend {
    pub group: Name,
    pub position: Position,
}

impl Rule for ConfirmResend {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        if let Ok(group) = state.group(&self.group) {
            let first = state.first_position(self.position)?;
            if state.store.get::<DeadLetters>(&(group.id, first))?.is_some() {
                state.close_dead_letter(group.id, first, Closure::Resent);
            }
        }
        Ok(())
    }

    fn reads(&self) -> Option<Position> {
        Some(self.position)
    }
}

/// Chooses the group whose progress in `%DLQ%group` closes dead letters from now on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetDeadLetterReader {
    pub group: Name,
    pub reader: Option<Name>,
}

impl Rule for SetDeadLetterReader {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let group = state.group(&self.group)?;
        if let Some(reader) = &self.reader {
            // Without an offset it might start at the end, and so pass letters that it never saw.
            let key = (state.group_or_new(reader)?.id, state.dead_letter_queue(&group));
            if state.store.get::<Offsets>(&key)?.is_none() {
                let start = state.store.offsets(key.1).start;
                state.store.put::<Offsets>(&key, &start);
            }
        }
        let config = GroupConfig { dead_letter_reader: self.reader, ..group.config.clone() };
        state.store.update_group(Group { config, ..Group::clone(&group) });
        Ok(())
    }
}

impl State {
    /// Closes the dead letters among what `reader` has `consumed`, if it is their chosen reader.
    pub(super) fn close_consumed(
        &mut self,
        reader: &Name,
        queue: Queue,
        consumed: Range<QueueOffset>,
    ) -> Result<(), Stop> {
        let catalog = self.store.catalog();
        let owner = catalog.topics.numbered(queue.topic).and_then(|topic| {
            let owner = catalog.groups.named(names::group_of_dead_letter_topic(&topic.name)?)?;
            (owner.config.dead_letter_reader.as_ref() == Some(reader)).then_some(owner.id)
        });
        owner.map_or(Ok(()), |group| self.close_letters(group, queue, consumed))
    }

    /// Closes those of the letters at `offsets` in the dead-letter `queue` of `group` that are open.
    pub(super) fn close_letters(
        &mut self,
        group: GroupId,
        queue: Queue,
        offsets: Range<QueueOffset>,
    ) -> Result<(), Stop> {
        if self.store.catalog().topics.numbered(queue.topic).is_none() {
            return Ok(());
        }
        let stored = self.store.offsets(queue);
        let (start, until) = (offsets.start.max(stored.start), offsets.end.min(stored.end));
        for (done, from) in (start.0..until.0).map(QueueOffset).enumerate() {
            let Some(entry) = self.store.entry(queue, from)? else { continue };
            if done >= CLOSED_AT_ONCE {
                let rest = Timer::CloseLetters { group, queue, from, until };
                self.set_timer(self.now + CLOSING_PAUSE, entry.position, rest);
                break;
            }
            let first = self.first_position(entry.position)?;
            // A message that was replayed and has died again has a later letter.
            let dead = self.store.get::<DeadLetters>(&(group, first))?;
            if dead.is_some_and(|dead| dead.letter == entry.position) {
                self.close_dead_letter(group, first, Closure::Consumed);
            }
        }
        Ok(())
    }

    fn first_position(&mut self, position: Position) -> Result<Position, Stop> {
        Ok(self.store.record(position)?.and_then(|it| it.content.first()).unwrap_or(position))
    }
}
