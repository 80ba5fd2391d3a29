//! Nothing owed is dropped in silence. The broker chooses when things go, and this says whether they may.

use std::time::Duration;

use halfmoon_protocol::Timestamp;

use super::{GROUPS, HOUR, MINUTE, MessageId, Model, Place, Stage, TOPICS};

pub const RETENTION: Duration = MINUTE.saturating_mul(20);
/// The second topic has a retention of its own, so its messages outlast their retries.
pub const OWN_RETENTION: [Option<Duration>; TOPICS] = [None, Some(HOUR.saturating_mul(100))];
pub const HOLD: Duration = HOUR.saturating_mul(6);

fn retention(place: Place) -> Duration {
    match place {
        Place::Topic(topic, _) => OWN_RETENTION[topic].unwrap_or(RETENTION),
        Place::Retries(..) | Place::Dead(_) => RETENTION,
    }
}

impl Model {
    /// Whether what happened `at` was `age` old for a sweep that began at `swept_at`.
    fn was_old(&self, at: Timestamp, age: Duration, swept_at: Timestamp) -> bool {
        swept_at.since(at) >= age || self.clock_has_gone_back
    }

    /// A sweep has made `start` the oldest offset of a queue. With a size limit, age does not matter.
    pub fn trim(&mut self, place: Place, start: u64, swept_at: Timestamp, is_crowded: bool) {
        let holders: Vec<_> = match place {
            Place::Topic(topic, _) => {
                (0..GROUPS).filter(|&it| self.groups[it].reads(topic)).collect()
            }
            Place::Retries(group, _) => vec![group],
            Place::Dead(_) => Vec::new(),
        };
        for offset in self.queues[&place].start..start {
            let id = self.entry(place, offset).expect("the queue starts past its end");
            let (what, (_, at)) = ((place, offset), self.deliveries[id].published.unwrap());
            assert!(
                is_crowded || self.was_old(at, retention(place), swept_at),
                "{what:?} expired early"
            );
            let mut letters = self.groups.iter().flat_map(|group| group.dead.values());
            assert!(letters.all(|letter| letter.delivery != id), "{what:?} is an open dead letter");
            if holders.is_empty() && matches!(place, Place::Topic(..)) {
                assert!(self.was_old(at, HOLD, swept_at), "{what:?} did not wait for a reader");
                self.lost += 1;
            }
            for &holder in &holders {
                let group = &self.groups[holder];
                if group.progress.get(&place).is_none_or(|progress| progress.floor() <= offset) {
                    assert!(group.offline_for >= HOLD, "{what:?} was owed to group {holder}");
                    self.lost += 1;
                    self.count("messages lost by a lapsed hold");
                }
            }
            self.count("messages expired from a queue");
        }
        self.queues.get_mut(&place).unwrap().start = start;
    }

    /// A sweep has removed a message's record.
    pub fn remove(&mut self, id: MessageId, swept_at: Timestamp) {
        if let Some(half) = &self.messages[id].transaction {
            let Stage::Settled(_, _, at) = half.stage else { panic!("the open half {id} is gone") };
            let place = self.deliveries[self.messages[id].original].place;
            assert!(!half.is_conflict, "the conflict {id} is gone");
            assert!(
                !half.is_provisional() || self.was_old(at, retention(place), swept_at),
                "the rollback {id} went early"
            );
        }
        assert!(
            self.groups.iter().all(|it| !it.dead.contains_key(&id)),
            "the dead letter {id} is gone"
        );
        let scheduled = self.scheduled.iter().map(|(_, delivery)| delivery);
        let queued = self.queues.values().flat_map(|queue| &queue.entries[queue.start as usize..]);
        let is_wanted = scheduled.chain(queued).any(|&it| self.deliveries[it].message == id);
        assert!(!is_wanted, "message {id} is gone, but is queued or scheduled");
        self.messages[id].is_gone = true;
        self.count("messages gone from the log");
    }
}
