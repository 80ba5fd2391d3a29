//! Groups that lease each message on its own.

use std::ops::Range;
use std::time::Duration;

use halfmoon::rules::{Invisible, LeaseUpdate};
use halfmoon_protocol::Timestamp;
use halfmoon_store::tables::DeadReason;

use super::{DAY, HOUR, Model, Place, QUEUES, TOPICS};

/// An open message.
#[derive(Clone, Copy, Debug)]
pub struct Held {
    /// Counts the leases of the whole run.
    pub lease: u64,
    /// Whether a consumer has it.
    pub is_out: bool,
    /// When its lease or its rest ends. `None` if it can be leased again.
    pub until: Option<Timestamp>,
    since: Timestamp,
    /// The member with whose connection the lease ends.
    member: Option<usize>,
    /// Whether that member has left in good order.
    is_forsaken: bool,
    failures: u32,
}

impl Model {
    fn open(&mut self, group: usize, place: Place) -> &mut std::collections::BTreeMap<u64, Held> {
        &mut self.groups[group].progress.get_mut(&place).unwrap().open
    }

    /// The group's members now lease, from every topic.
    pub fn take_up_leases(&mut self, group: usize) {
        self.groups[group].leases = true;
        let topics =
            (0..TOPICS).flat_map(|topic| (0..QUEUES).map(move |id| Place::Topic(topic, id)));
        let lanes = (0..TOPICS).map(Some).chain([None]).map(|lane| Place::Retries(group, lane));
        let start = |place| (place, self.start(group, place).unwrap_or(self.end(place)));
        for (place, start) in topics.chain(lanes).map(start).collect::<Vec<_>>() {
            self.move_to(group, place, start);
        }
        self.count("changes of protocol");
    }

    /// The group's members now pull.
    pub fn give_up_leases(&mut self, group: usize) {
        for (place, progress) in self.groups[group].progress.clone() {
            if self.groups[group].setup.fifo {
                self.move_to(group, place, progress.floor());
            } else {
                progress.open.keys().for_each(|&offset| self.carry_over(group, place, offset));
                self.move_to(group, place, progress.next);
            }
        }
        self.groups[group].leases = false;
        self.count("changes of protocol");
    }

    /// The retries from when the group pulled come with their topics from now on.
    pub fn sort_retries(&mut self, group: usize) {
        let place = Place::Retries(group, None);
        let unsorted = self.groups[group].progress[&place].next..self.end(place);
        unsorted.clone().for_each(|offset| self.carry_over(group, place, offset));
        self.move_to(group, place, unsorted.end);
    }

    fn carry_over(&mut self, group: usize, place: Place, offset: u64) {
        if let Some(id) = self.entry(place, offset).filter(|&id| !self.is_taken_care_of(group, id))
        {
            let moved = &self.deliveries[id];
            self.redeliver(group, moved.message, moved.redeliveries, Duration::ZERO);
            self.count("messages moved between protocols");
        }
    }

    fn new_lease(&mut self, group: usize, member: usize, invisible: Invisible) -> Held {
        let (time, member) = match invisible {
            Invisible::For(time) => (time, None),
            Invisible::WhileConnected if self.groups[group].setup.fifo => (12 * HOUR, Some(member)),
            Invisible::WhileConnected => (3 * HOUR, Some(member)),
        };
        self.leases_granted += 1;
        let (lease, since) = (self.leases_granted, self.now);
        Held {
            lease,
            is_out: true,
            until: Some(since + time),
            since,
            member,
            is_forsaken: false,
            failures: 0,
        }
    }

    /// Leases the `wanted` among the new messages that a member has `seen`. Says whether it may.
    pub fn lease(
        &mut self,
        (group, member, place): (usize, usize, Place),
        invisible: Invisible,
        seen: Range<u64>,
        wanted: &[u64],
        passed_over: &[u64],
    ) -> bool {
        let (known, start) = (&self.groups[group], self.queues[&place].start);
        let may = known.leases && {
            let progress = &known.progress[&place];
            let goes_first = |held: &Held| known.setup.fifo || held.until.is_none();
            seen.start == progress.next.max(start) && !progress.open.values().any(goes_first)
        };
        if !may {
            self.count("leases refused");
            return false;
        }
        for &offset in passed_over {
            self.pass_over(group, self.entry(place, offset).unwrap());
        }
        let held = self.new_lease(group, member, invisible);
        self.open(group, place).extend(wanted.iter().map(|&offset| (offset, held)));
        self.groups[group].progress.get_mut(&place).unwrap().next = seen.end;
        self.events.extend(wanted.iter().map(|_| "messages leased"));
        true
    }

    /// Checks the open messages that the broker has leased again, each with its failures so far.
    pub fn lease_again(
        &mut self,
        (group, member, place): (usize, usize, Place),
        invisible: Invisible,
        given: &[(u64, u32)],
    ) {
        let known = &self.groups[group];
        let open = known.progress.get(&place).into_iter().flat_map(|progress| &progress.open);
        let is_blocked = known.setup.fifo && open.clone().any(|(_, held)| held.until.is_some());
        let ready = open.filter(|(_, held)| held.until.is_none() && !is_blocked);
        let ready: Vec<_> = ready.map(|(&offset, held)| (offset, held.failures)).collect();
        assert!(
            ready.starts_with(given) && given.is_empty() == ready.is_empty(),
            "{given:?} of {ready:?}"
        );
        assert!(
            given.len() <= 1 || given.iter().all(|it| it.1 == 0),
            "a failure came with company"
        );

        let held = self.new_lease(group, member, invisible);
        for &(offset, failures) in given {
            self.open(group, place).insert(offset, Held { failures, ..held });
            self.count("messages leased again in place");
        }
    }

    /// A member's word on a message of the lease with this number. Says whether it is accepted.
    pub fn update_lease(
        &mut self,
        (group, place, offset): (usize, Place, u64),
        lease: u64,
        update: LeaseUpdate,
    ) -> bool {
        let held = self.open(group, place).get(&offset).copied();
        let Some(held) = held.filter(|held| held.is_out && held.lease == lease) else {
            self.count("stale receipts");
            return update == LeaseUpdate::Acknowledge
                && self.groups[group].is_done_with(place, offset)
                && self.entry(place, offset).is_some_and(|id| !self.is_taken_care_of(group, id));
        };
        let stays = match update {
            LeaseUpdate::Acknowledge => {
                self.count("acknowledgements");
                None
            }
            LeaseUpdate::Extend(_) if held.is_forsaken => Some(held),
            LeaseUpdate::Extend(time) => {
                self.count("extensions");
                Some(Held { until: Some((self.now + time).min(held.since + DAY)), ..held })
            }
            LeaseUpdate::Unreadable => {
                let id = self.entry(place, offset).filter(|&id| !self.is_taken_care_of(group, id));
                if let Some(unread) = id.map(|id| &self.deliveries[id]) {
                    let (message, deliveries) =
                        (unread.message, unread.redeliveries + held.failures);
                    self.bury(group, message, deliveries, DeadReason::UnreadableBody);
                }
                None
            }
            LeaseUpdate::GiveBack => Some(Held { is_out: false, until: None, ..held }),
            LeaseUpdate::Fail(wait) => self.fail((group, place, offset), held, wait, None),
            LeaseUpdate::Bury { deliveries } => {
                self.fail((group, place, offset), held, None, Some(deliveries))
            }
        };
        self.keep_open((group, place, offset), stays);
        true
    }

    fn keep_open(&mut self, (group, place, offset): (usize, Place, u64), held: Option<Held>) {
        match held {
            Some(held) => self.open(group, place).insert(offset, held),
            None => self.open(group, place).remove(&offset),
        };
    }

    /// Gives what stays open in the message's place, if anything does.
    fn fail(
        &mut self,
        (group, place, offset): (usize, Place, u64),
        held: Held,
        wait: Option<Duration>,
        given_up_after: Option<u32>,
    ) -> Option<Held> {
        let id = self.entry(place, offset).filter(|&id| !self.is_taken_care_of(group, id))?;
        let (failed, setup) = (&self.deliveries[id], &self.groups[group].setup);
        let (message, number) = (failed.message, failed.redeliveries + held.failures + 1);
        let wait = wait.unwrap_or(setup.wait(number));
        if given_up_after.is_some() || number > setup.limit(None) {
            let deliveries = number.max(given_up_after.unwrap_or(0));
            self.bury(group, message, deliveries, DeadReason::RetriesExhausted);
        } else if setup.fifo {
            let until = (!wait.is_zero()).then(|| self.now + wait);
            return Some(Held { is_out: false, until, failures: held.failures + 1, ..held });
        } else {
            self.redeliver(group, message, number, wait);
            self.count("retries");
        }
        None
    }

    /// The leases that go with the connections of some members end within `grace`.
    pub fn disconnect(
        &mut self,
        is_gone: impl Fn(usize, usize) -> bool,
        grace: Duration,
        is_orderly: bool,
    ) {
        for (number, group) in self.groups.iter_mut().enumerate() {
            for held in group.progress.values_mut().flat_map(|progress| progress.open.values_mut())
            {
                if held.is_out && held.member.is_some_and(|member| is_gone(number, member)) {
                    held.until = held.until.min(Some(self.now + grace));
                    held.is_forsaken |= is_orderly;
                }
            }
        }
    }

    pub(super) fn end_leases_that_are_due(&mut self) {
        let mut due = std::collections::BTreeMap::new();
        for (number, group) in self.groups.iter().enumerate() {
            for (&place, progress) in &group.progress {
                let ended = progress
                    .open
                    .iter()
                    .filter(|(_, it)| it.until.is_some_and(|at| at <= self.now));
                due.extend(
                    ended.map(|(&offset, &held)| ((held.until, (number, place, offset)), held)),
                );
            }
        }
        for ((_, at), held) in due {
            let stays = match held.is_out && !held.is_forsaken {
                true => self.fail(at, held, Some(Duration::ZERO), None),
                false => Some(Held { is_out: false, until: None, ..held }),
            };
            self.events.extend(held.is_out.then_some("leases that ran out"));
            self.keep_open(at, stays);
        }
    }
}
