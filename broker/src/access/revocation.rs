//! Ends what was begun under permissions that are gone. A consumer must not keep queues or leases
//! that it can no longer work on, since they would stall for its whole group.

use std::collections::BTreeMap;
use std::sync::Arc;

use halfmoon_protocol::Name;
use halfmoon_store::tables::User;

use super::Need;
use crate::broker::Broker;
use crate::clients::{Notice, Peer};
use crate::leases::Departure;

impl Broker {
    /// Takes note that these users are now as given, or are gone.
    pub fn follow_users(&self, users: BTreeMap<Name, Option<User>>) {
        let (clients, access) = (&self.clients, &self.access);
        let groups = clients.consumer_groups();
        let sharers: Vec<_> = groups.iter().map(|group| clients.sharers(access, group)).collect();
        users.into_iter().for_each(|(name, user)| access.update(name, user));

        for (group, before) in groups.iter().zip(sharers) {
            let members = clients.consumers(group);
            members.iter().for_each(|member| self.expel_unless_allowed(member, group));
            // They divide the queues anew, and whoever is left out lets go of its locks.
            if clients.sharers(access, group) != before {
                for member in members {
                    _ = member.notify(Notice::MembersChanged(group.clone()));
                }
            }
        }
        // A pull that is woken checks again.
        self.arrivals.announce_all();
    }

    fn expel_unless_allowed(&self, member: &Arc<Peer>, group: &Name) {
        let profile = member.profile();
        let Some(membership) = profile.consumes.get(group) else { return };
        if membership.leases {
            let topics = membership.subscriptions.keys();
            let needs = topics.flat_map(|topic| Need::consume(group, topic));
            // Its next receives take up again what it still may read.
            if member.check_access(&self.access, needs).is_err() {
                self.release_leases(member, Departure::Orderly);
            }
        } else if member.check_access(&self.access, [Need::join(group)]).is_err() {
            self.clients.update(member, |profile| _ = profile.consumes.remove(group));
        }
    }
}
