//! What consumers that lease do.

use halfmoon::rules::LeaseUpdate::{Acknowledge, Bury, Extend, Fail, GiveBack, Unreadable};
use halfmoon::rules::{
    Granted, Invisible, JoinGroup, Lease, LeaseAgain, OpenLeases, Receipt, ReleaseLeases,
    SortRetries, Terms, UpdateLease,
};
use halfmoon_protocol::{Position, QueueOffset};
use halfmoon_store::Queue;
use halfmoon_store::tables::GroupMode;

use super::{GROUP_NAMES, Run, TOPIC_NAMES};
use crate::model::{HOUR, MINUTE, Place, SECOND};

/// Each is a client id and a connection.
const MEMBERS: [(&str, u32); 3] = [("one", 0), ("one", 1), ("other", 0)];

/// A receipt that a member has, and what it stands for in the model.
#[derive(Clone, Copy)]
pub struct Holding {
    group: usize,
    place: Place,
    lease: u64,
    receipt: Receipt,
}

impl Run {
    pub(super) fn change_protocol(&mut self) {
        let group = self.group();
        self.switch(group);
    }

    pub(super) fn switch(&mut self, group: usize) {
        let name = GROUP_NAMES[group];
        if self.model().groups[group].leases {
            self.apply(JoinGroup { group: name.into(), mode: GroupMode::WithRetries }).unwrap();
            return self.model().give_up_leases(group);
        }
        for topic in TOPIC_NAMES {
            self.apply(OpenLeases { group: name.into(), topic: topic.into() }).unwrap();
        }
        self.model().take_up_leases(group);
    }

    pub(super) fn receive(&mut self, group: usize, place: Place, queue: Queue) {
        if place == Place::Retries(group, None) {
            self.apply(SortRetries(GROUP_NAMES[group].into())).unwrap();
            if self.model().groups[group].leases {
                self.model().sort_retries(group);
            }
            return;
        }
        let (member, count) = (self.rng.usize(..MEMBERS.len()), self.rng.usize(1..6));
        let invisible = match self.one_in(3) {
            true => Invisible::WhileConnected,
            false => Invisible::For(SECOND + self.duration(HOUR)),
        };
        let terms = Terms {
            group: GROUP_NAMES[group].into(),
            queue,
            client: MEMBERS[member].0.into(),
            connection: MEMBERS[member].1,
            invisible,
        };
        let again = self.apply(LeaseAgain { terms: terms.clone(), count }).unwrap();
        let given = again
            .iter()
            .flat_map(|it| &it.messages)
            .map(|&(offset, failures)| (offset.0, failures));
        let given: Vec<_> = given.collect();
        assert!(given.len() <= count);
        self.model().lease_again((group, member, place), invisible, &given);

        let granted = again.or_else(|| self.lease_new((group, member, place), terms, count));
        let Some(Granted { serial, messages }) = granted else { return };
        let lease = self.model().leases_granted;
        for (offset, _) in messages {
            let receipt = Receipt { queue, offset, serial, position: Position(0) };
            self.latest.receipts.push(Holding { group, place, lease, receipt });
        }
    }

    /// Asks for new messages, at times from where the group stood before the open batch.
    fn lease_new(
        &mut self,
        at: (usize, usize, Place),
        terms: Terms,
        count: usize,
    ) -> Option<Granted> {
        let ((group, _, place), invisible) = (at, terms.invisible);
        let model = if self.one_in(4) { &self.durable.model } else { &self.latest.model };
        let next = model.groups[group].progress.get(&place).map_or(0, |progress| progress.next);
        let from = next.max(model.queues[&place].start);
        let seen = from..self.durable.model.end(place).min(from + count as u64);
        if seen.is_empty() {
            return None;
        }
        let (wanted, skipped): (Vec<_>, Vec<_>) = seen.clone().partition(|_| !self.one_in(6));
        let passed_over: Vec<_> = skipped.into_iter().filter(|_| self.one_in(3)).collect();
        let entries = &self.latest.model.queues[&place].entries;
        let lease = Lease {
            terms,
            seen: QueueOffset(seen.start)..QueueOffset(seen.end),
            wanted: wanted.iter().copied().map(QueueOffset).collect(),
            passed_over: passed_over
                .iter()
                .map(|&it| self.latest.positions[&entries[it as usize]])
                .collect(),
        };
        let granted = self.apply(lease).unwrap();
        assert_eq!(
            granted.is_some(),
            self.model().lease(at, invisible, seen, &wanted, &passed_over)
        );
        granted
    }

    /// A member deals with a message, and now and then keeps the receipt to use it again.
    pub(super) fn answer_lease(&mut self) {
        let Some(index) = self.pick(&Vec::from_iter(0..self.latest.receipts.len())) else { return };
        let Holding { group, place, lease, receipt } = self.latest.receipts[index];
        let update = match self.rng.u32(..12) {
            0 => GiveBack,
            1 if self.one_in(3) => Unreadable,
            1 => Bury { deliveries: self.rng.u32(..4) },
            2 | 3 => Extend(self.duration(12 * HOUR)),
            4 => Fail(Some(self.duration(MINUTE))),
            5 | 6 => Fail(None),
            _ => Acknowledge,
        };
        if !matches!(update, Extend(_)) && !self.one_in(5) {
            self.latest.receipts.remove(index);
        }
        let updated = self.apply(UpdateLease { group: GROUP_NAMES[group].into(), receipt, update });
        assert_eq!(
            updated.is_ok(),
            self.model().update_lease((group, place, receipt.offset.0), lease, update)
        );
    }

    pub(super) fn disconnect(&mut self) {
        let gone = (self.group(), self.rng.usize(..MEMBERS.len()));
        let (id, connection) = MEMBERS[gone.1];
        let (group, client, is_orderly) = (GROUP_NAMES[gone.0].into(), id.into(), self.one_in(2));
        let release = match is_orderly {
            true => ReleaseLeases::Left { group, client },
            false => ReleaseLeases::Lost { group, client, connection },
        };
        self.apply(release).unwrap();
        let is_gone = |group, member: usize| {
            group == gone.0 && (member == gone.1 || is_orderly && MEMBERS[member].0 == id)
        };
        self.model().disconnect(is_gone, SECOND, is_orderly);
    }
}
