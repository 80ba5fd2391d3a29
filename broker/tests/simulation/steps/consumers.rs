//! What consumers that pull do, and what operators do about any group.

use halfmoon::rules::{
    Backoff, CommitOffsets, ConfigureGroup, MoveOffsets, PassOver, Refusal, ReportFailure,
    SendForRetry, StartOffset,
};
use halfmoon_protocol::QueueOffset;
use halfmoon_protocol::api::Action;
use halfmoon_store::Queue;
use halfmoon_store::tables::GroupConfig;

use super::producers::message;
use super::{GROUP_NAMES, Run};
use crate::audit::queue_of;
use crate::model::{GROUPS, MINUTE, Place, SECOND, Setup};

fn is_for(group: usize, place: Place) -> bool {
    match place {
        Place::Topic(..) => true,
        Place::Retries(owner, _) => owner == group,
        Place::Dead(_) => false,
    }
}

impl Run {
    pub(super) fn group(&mut self) -> usize {
        self.rng.usize(..GROUPS)
    }

    /// A queue that `group` reads and that the broker has shown, mostly one with something new.
    fn place(&mut self, group: usize) -> (Place, Queue) {
        let (takes_any, model) = (self.one_in(5), &self.durable.model);
        let places = model.queues.keys().filter(|&&place| is_for(group, place));
        let places =
            places.filter_map(|&place| Some((place, queue_of(self.machine.store(), place)?)));
        let is_behind = |place: Place| {
            model.groups[group].progress.get(&place).map_or(0, |it| it.floor()) < model.end(place)
        };
        let behind: Vec<_> = places.clone().filter(|it| !takes_any && is_behind(it.0)).collect();
        self.rng.choice(if behind.is_empty() { places.collect() } else { behind }).unwrap()
    }

    /// Now and then the member is one of the protocol that its group has just given up.
    pub(super) fn consume(&mut self) {
        let group = self.group();
        let (place, queue) = self.place(group);
        match self.latest.model.groups[group].leases != self.one_in(20) {
            true => self.receive(group, place, queue),
            false => self.pull(group, place, queue),
        }
    }

    /// Pulls a few messages, reports those that fail, and mostly goes on to commit the offset.
    fn pull(&mut self, group: usize, place: Place, queue: Queue) {
        let ask = StartOffset {
            group: GROUP_NAMES[group].into(),
            queue,
            from_time: false,
            stored_only: false,
        };
        let start = self.apply(ask).unwrap().map(|start| start.0);
        assert_eq!(start, self.model().start(group, place));
        let end = self.durable.model.end(place);
        // A member that has lost its queue to another is behind.
        let behind = if self.one_in(8) { self.rng.u64(..6) } else { 0 };
        let from = start.unwrap_or(end).min(end).saturating_sub(behind);
        let until = end.min(from.max(self.durable.model.queues[&place].start) + self.rng.u64(1..5));
        for offset in from..until {
            if self.one_in(3) {
                self.report(group, place, offset);
            }
        }
        if !self.one_in(5) {
            let offsets = vec![(queue, QueueOffset(until))];
            let committed = self.apply(CommitOffsets { group: GROUP_NAMES[group].into(), offsets });
            assert_eq!(committed.is_err(), self.model().groups[group].leases);
            if committed.is_ok() {
                self.model().move_to(group, place, until);
                self.model().groups[group].offline_for = Default::default();
                self.model().count("offset commits");
            }
        }
    }

    /// The member may have pulled the message before it expired.
    fn report(&mut self, group: usize, place: Place, offset: u64) {
        let delivery = self.latest.model.queues[&place].entries[offset as usize];
        let Some(&position) = self.latest.positions.get(&delivery) else { return };
        let (name, is_skipped) = (GROUP_NAMES[group].into(), self.one_in(10));
        let level = Backoff::Level(self.rng.u32(1..20));
        let backoff = self
            .rng
            .choice([Backoff::Never, level, Backoff::Ladder, Backoff::Ladder, Backoff::Ladder])
            .unwrap();
        let max_redeliveries = self.rng.bool().then(|| self.rng.u32(..4));
        let reported = match is_skipped {
            true => self.apply(PassOver { group: name, positions: vec![position] }),
            false => self.apply(ReportFailure { group: name, position, backoff, max_redeliveries }),
        };
        match reported {
            Ok(()) if is_skipped => self.model().pass_over(group, delivery),
            Ok(()) => self.model().report_failure(group, delivery, backoff, max_redeliveries),
            Err(refusal) => {
                assert_eq!((refusal, self.model().entry(place, offset)), (Refusal::Expired, None))
            }
        }
    }

    /// A member reports a message that has expired from its queue since it was pulled.
    pub(super) fn report_too_late(&mut self) {
        let group = self.group();
        let queues = self.latest.model.queues.iter().filter(|(place, _)| is_for(group, **place));
        let expired =
            queues.flat_map(|(&place, it)| (0..it.start).rev().take(2).map(move |at| (place, at)));
        if let Some((place, offset)) = self.rng.choice(Vec::from_iter(expired)) {
            self.report(group, place, offset);
        }
    }

    pub(super) fn send_for_retry(&mut self) {
        let (group, (content, topic), redeliveries) =
            (self.group(), self.new_content(), self.rng.u32(1..4));
        let (name, message) = (GROUP_NAMES[group].into(), message(content, topic));
        let send = SendForRetry {
            group: name,
            message,
            redeliveries,
            max_redeliveries: None,
            level: None,
        };
        let stored = self.apply(send).unwrap();
        self.model().send_for_retry(group, content, topic, redeliveries);
        self.stored_at(stored.position);
    }

    /// Replays or discards a dead letter that the operator saw, and that may have been closed since.
    pub(super) fn close_letter(&mut self) {
        let (group, is_replay) = (self.group(), !self.one_in(3));
        let letters = Vec::from_iter(self.durable.model.groups[group].dead.keys().copied());
        let Some(message) = self.pick(&letters) else { return };
        self.repair(if is_replay { Action::Replay } else { Action::Discard }, Some(group), message);
        self.model().close_letter(group, message, is_replay);
    }

    pub(super) fn reset(&mut self) {
        let group = self.group();
        let (place, queue) = self.place(group);
        let to =
            self.rng.u64(self.durable.model.queues[&place].start..=self.durable.model.end(place));
        let offsets = vec![(queue, QueueOffset(to))];
        self.apply(MoveOffsets { group: GROUP_NAMES[group].into(), offsets }).unwrap();
        self.model().move_to(group, place, to);
        self.model().count("offset resets");
    }

    pub(super) fn configure(&mut self) {
        let group = self.group();
        self.configure_group(group);
    }

    pub(super) fn configure_group(&mut self, group: usize) {
        let max_redeliveries = self.rng.choice([None, Some(0), Some(1), Some(2), Some(4)]).unwrap();
        let ladder: Vec<_> =
            (0..self.rng.u32(..3)).map(|_| SECOND + self.duration(MINUTE)).collect();
        let fifo = self.one_in(3);
        let config = GroupConfig {
            max_redeliveries,
            retry_ladder: ladder.clone(),
            fifo,
            ..Default::default()
        };
        self.apply(ConfigureGroup { group: GROUP_NAMES[group].into(), config }).unwrap();
        self.model().groups[group].setup = Setup { max_redeliveries, ladder, fifo };
    }
}
