//! What receives know of each queue without asking the writer, and whose turn it is.
//!
//! A receive reserves the offsets that it asks for, so the next one can ask for those behind them
//! in the same batch. All of this is only a guess: the rules check every request, and after one that
//! they turn down, receives wait for the answers that are still due and then start from the truth.

use std::sync::Arc;

use foldhash::HashMap;
use halfmoon_protocol::QueueOffset;
use halfmoon_store::{GroupId, Queue};
use parking_lot::Mutex;

use super::members::Source;
use crate::broker::Broker;
use crate::rules::{Standing, Supply};

#[derive(Default)]
pub struct Queues {
    pub(super) slots: Mutex<HashMap<(GroupId, Queue), Slot>>,
    lines: Mutex<HashMap<Source, Arc<Line>>>,
}

/// Receives wait here in turn, so that an arrival wakes one of them and not all. It holds the number
/// of turns so far, by which they start at different queues.
pub(super) type Line = tokio::sync::Mutex<usize>;

pub(super) struct Slot {
    /// As of the last durable batch.
    standing: Standing,
    /// Requests that the writer has not answered.
    asked: u32,
    /// Where those end, if more may be asked before they are answered.
    asked_until: Option<QueueOffset>,
}

impl Slot {
    /// What can be asked for now.
    pub fn available(&self) -> Standing {
        match (self.asked, self.asked_until) {
            (0, _) => self.standing,
            (_, Some(next)) if self.standing.supply == Supply::New => {
                Standing { next, ..self.standing }
            }
            _ => Standing { supply: Supply::Blocked, ..self.standing },
        }
    }

    pub fn ask(&mut self, until: Option<QueueOffset>) {
        (self.asked, self.asked_until) = (self.asked + 1, until);
    }

    /// Makes a `change`, and says whether a receive that found nothing before should look again.
    fn wakes(&mut self, change: impl FnOnce(&mut Self)) -> bool {
        let was = self.available();
        change(self);
        let is = self.available();
        is.supply != Supply::Blocked && (is.supply != was.supply || is.next < was.next)
    }
}

impl Queues {
    pub(super) fn line(&self, source: &Source) -> Arc<Line> {
        let mut lines = self.lines.lock();
        if let Some(line) = lines.get(source) {
            return line.clone();
        }
        if lines.len() == lines.capacity() {
            lines.retain(|_, line| Arc::strong_count(line) > 1);
        }
        lines.entry(source.clone()).or_default().clone()
    }
}

impl Broker {
    /// Takes note of how a queue stands after a batch.
    pub fn update_standing(&self, group: GroupId, queue: Queue, standing: Standing) {
        let mut slots = self.leases.slots.lock();
        if let Some(slot) = slots.get_mut(&(group, queue)) {
            if slot.wakes(|slot| slot.standing = standing) {
                self.arrivals.announce(queue);
            }
            return;
        }
        if slots.len() == slots.capacity() {
            let catalog = self.store.catalog();
            slots.retain(|&(group, queue), _| {
                catalog.groups.numbered(group).is_some()
                    && catalog.topics.numbered(queue.topic).is_some()
            });
        }
        slots.insert((group, queue), Slot { standing, asked: 0, asked_until: None });
    }

    /// Takes note that the writer has answered a request.
    pub(super) fn answered(&self, group: GroupId, queue: Queue, is_granted: bool) {
        let answer = |slot: &mut Slot| {
            slot.asked = slot.asked.saturating_sub(1);
            slot.asked_until = slot.asked_until.filter(|_| is_granted);
        };
        if self.leases.slots.lock().get_mut(&(group, queue)).is_some_and(|slot| slot.wakes(answer))
        {
            self.arrivals.announce(queue);
        }
    }
}
