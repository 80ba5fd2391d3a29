//! Who is connected, and to which groups each belongs. None of it is stored: clients say it again
//! after a restart.

mod check_window;
mod peer;

use std::sync::Arc;

use foldhash::HashMap;
use halfmoon_protocol::Name;
use halfmoon_protocol::filter::Filter;
use itertools::Itertools;
use parking_lot::RwLock;

pub use self::check_window::Readiness;
pub use self::peer::{Membership, Notice, Notices, Peer, Profile, Speaks, Subscription};
use crate::access::{Access, Need};

/// How many topics one connection is known to send halves to. They only help choose whom to check.
const NOTED_TOPICS: usize = 10_000;

#[derive(Default)]
pub struct Clients(RwLock<Rosters>);

#[derive(Default)]
struct Rosters {
    producers: Roster,
    consumers: Roster,
    /// By client id, those that have sent a heartbeat.
    named: Roster,
}

/// The connections under each name, oldest first.
#[derive(Default)]
struct Roster(HashMap<Name, Vec<Arc<Peer>>>);

impl Roster {
    fn get(&self, name: &str) -> &[Arc<Peer>] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    /// Moves `peer` from the names in `before` to those in `after`.
    fn update<'a>(
        &mut self,
        peer: &Arc<Peer>,
        before: impl IntoIterator<Item = &'a Name>,
        after: impl IntoIterator<Item = &'a Name>,
    ) {
        let before: foldhash::HashSet<_> = before.into_iter().collect();
        let after: foldhash::HashSet<_> = after.into_iter().collect();
        for &name in after.difference(&before) {
            self.0.entry(name.clone()).or_default().push(peer.clone());
        }
        for &name in before.difference(&after) {
            let peers = self.0.entry(name.clone()).or_default();
            peers.retain(|other| !Arc::ptr_eq(other, peer));
            if peers.is_empty() {
                self.0.remove(name);
            }
        }
    }
}

impl Clients {
    /// Changes what `peer` says of itself, and tells each consumer group that must divide its queues
    /// anew.
    pub fn update(&self, peer: &Arc<Peer>, change: impl FnOnce(&mut Profile)) {
        let mut rosters = self.0.write();
        let before = peer.profile();
        peer.edit_profile(change);
        let after = peer.profile();
        rosters.named.update(peer, &before.client, &after.client);
        rosters.producers.update(peer, before.produces.keys(), after.produces.keys());
        rosters.consumers.update(peer, before.consumes.keys(), after.consumes.keys());

        let joined = after.consumes.keys().filter(|&group| !before.consumes.contains_key(group));
        for group in before.consumes.keys().chain(joined) {
            let [was, is] = [&before, &after].map(|profile| {
                let membership = profile.consumes.get(group)?;
                Some(membership.subscriptions.keys().collect::<Vec<_>>())
            });
            if was != is {
                for member in rosters.consumers.get(group) {
                    _ = member.notify(Notice::MembersChanged(group.clone()));
                }
            }
        }
    }

    /// Notes that `peer` sends halves of `group` to `topic`, which makes it a member.
    pub fn join_producers(&self, peer: &Arc<Peer>, group: Name, topic: Name) {
        let mut rosters = self.0.write();
        let is_new = peer.edit_profile(|profile| {
            let is_new = !profile.produces.contains_key(&group);
            let noted: usize = profile.produces.values().map(|topics| topics.len()).sum();
            let topics = profile.produces.entry(group.clone()).or_default();
            topics.extend((noted < NOTED_TOPICS).then_some(topic));
            is_new
        });
        rosters.producers.update(peer, None, is_new.then_some(&group));
    }

    /// What each connection that has sent a heartbeat says of itself.
    pub fn profiles(&self) -> Vec<Arc<Profile>> {
        self.0.read().named.0.values().flatten().map(|peer| peer.profile()).collect()
    }

    pub fn producer_groups(&self) -> Vec<Name> {
        self.0.read().producers.0.keys().cloned().collect()
    }

    pub fn consumer_groups(&self) -> Vec<Name> {
        self.0.read().consumers.0.keys().cloned().collect()
    }

    pub fn producers(&self, group: &str) -> Vec<Arc<Peer>> {
        self.0.read().producers.get(group).to_vec()
    }

    pub fn consumers(&self, group: &str) -> Vec<Arc<Peer>> {
        self.0.read().consumers.get(group).to_vec()
    }

    /// Whether any member of `group` takes part in a way that `is_meant`.
    pub fn has_consumers(&self, group: &str, is_meant: impl Fn(&Membership) -> bool) -> bool {
        let rosters = self.0.read();
        let mut members = rosters.consumers.get(group).iter();
        members.any(|member| member.profile().consumes.get(group).is_some_and(&is_meant))
    }

    /// The newest connection with this client id on which `user`, or else nobody, has signed.
    pub fn named(&self, client: &str, user: Option<&str>) -> Option<Arc<Peer>> {
        let is_users = |peer: &&Arc<Peer>| peer.caller().name().map(Name::as_str) == user;
        self.0.read().named.get(client).iter().rfind(is_users).cloned()
    }

    /// The client ids among which `group` divides its queues, in order.
    ///
    /// One that may not read a topic which another can is left out, or its share of that topic would
    /// go unread. Clients ask for one list for all of their topics.
    pub fn sharers(&self, access: &Access, group: &str) -> Vec<Name> {
        let (mut readable, mut members) = (foldhash::HashSet::default(), Vec::new());
        for member in self.consumers(group) {
            let profile = member.profile();
            let topics = profile.consumes.get(group).map(|it| it.subscriptions.keys().cloned());
            let may_read = |topic: &Name| member.check_access(access, [Need::read(topic)]).is_ok();
            let (allowed, denied): (Vec<_>, Vec<_>) =
                topics.into_iter().flatten().partition(may_read);
            readable.extend(allowed);
            members.push((member.name(), denied));
        }
        let is_able =
            |(_, denied): &(Name, Vec<Name>)| denied.iter().all(|it| !readable.contains(it));
        if members.iter().any(is_able) {
            members.retain(is_able);
        }
        // A client that has reconnected is listed once, or some queues would go to nobody.
        members.into_iter().map(|(client, _)| client).sorted_unstable().dedup().collect()
    }

    /// The filters, other than `own`, that the other members of `group` have for `topic`. One that
    /// may not read the topic has no say, or it would get the topic's messages as dead letters.
    pub fn rival_filters(
        &self,
        access: &Access,
        group: &str,
        topic: &str,
        asker: &Profile,
        own: &Filter,
    ) -> Vec<Arc<Filter>> {
        let mut rivals = Vec::new();
        for member in self.0.read().consumers.get(group) {
            let profile = member.profile();
            if let Some(Subscription { filter: Ok(filter), .. }) =
                profile.subscription(group, topic)
                && profile.client != asker.client
                && **filter != *own
                && !rivals.contains(filter)
                && member.check_access(access, [Need::read(topic)]).is_ok()
            {
                rivals.push(filter.clone());
            }
        }
        rivals
    }
}
