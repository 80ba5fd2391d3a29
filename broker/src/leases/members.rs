//! Who leases: joining a group, and leaving it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use foldhash::HashMap;
use halfmoon_protocol::filter::Filter;
use halfmoon_protocol::remoting::bodies::{self, ConsumeStyle, Sharing};
use halfmoon_protocol::{Name, QueueId, limits, names};
use tokio_util::sync::CancellationToken;

use super::{LeaseError, Receipt};
use crate::broker::Broker;
use crate::clients::{Membership, Peer, Subscription};
use crate::rules::{Refusal, ReleaseLeases};

/// A group, a topic, and one of its queues or any.
pub type Source = (Name, Name, Option<QueueId>);

/// What is remembered of a consumer until it leaves.
pub struct Lessee {
    /// What its leases are held under, besides its client id.
    pub(super) connection: u32,
    pub(super) has_left: CancellationToken,
    /// The attempt id of the last reply from each source, and what was in it.
    pub(super) replies: HashMap<Source, (Name, Vec<Receipt>)>,
}

impl Default for Lessee {
    fn default() -> Self {
        static CONNECTIONS: AtomicU32 = AtomicU32::new(0);
        let (has_left, replies) = Default::default();
        Self { connection: CONNECTIONS.fetch_add(1, Relaxed), has_left, replies }
    }
}

/// How a consumer has gone.
#[derive(Clone, Copy)]
pub enum Departure {
    /// It said that it is stopping, or was sent away. No message is to blame.
    Orderly,
    /// It fell silent, or its connection closed.
    Abrupt,
}

impl Broker {
    /// Lists `member` in `group` as a reader of `topic`, and gives its filter.
    pub fn subscribe(
        &self,
        member: &Arc<Peer>,
        group: &Name,
        topic: &Name,
        filter_type: Option<&str>,
        expression: &str,
        style: ConsumeStyle,
    ) -> Result<Arc<Filter>, LeaseError> {
        if let Some(Subscription { as_sent, filter }) = member.profile().subscription(group, topic)
            && (as_sent.expression_type.as_deref(), &*as_sent.expression)
                == (filter_type, expression)
        {
            return Ok(filter.clone()?);
        }
        names::Kind::ConsumerGroup.validate(group).map_err(Refusal::from)?;
        self.store.topic(topic).ok_or_else(|| Refusal::NoSuchTopic(topic.clone()))?;
        let filter = Arc::new(Filter::parse(filter_type, expression)?);
        self.check_protocol(group)?;
        let profile = member.profile();
        if profile.consumes.len() >= limits::GROUPS_PER_CLIENT
            && !profile.consumes.contains_key(group)
        {
            return Err(LeaseError::InTooManyGroups(limits::GROUPS_PER_CLIENT));
        }
        drop(profile);
        let as_sent = bodies::Subscription {
            topic: topic.clone(),
            expression: expression.into(),
            expression_type: filter_type.map(Name::new),
            ..Default::default()
        };
        self.clients.update(member, |profile| {
            let (sharing, (start, subscriptions)) = (Sharing::Clustering, Default::default());
            let new = Membership { style, sharing, start, subscriptions, leases: true };
            let subscriptions =
                &mut profile.consumes.entry(group.clone()).or_insert(new).subscriptions;
            subscriptions
                .insert(topic.clone(), Subscription { as_sent, filter: Ok(filter.clone()) });
        });
        Ok(filter)
    }

    /// Whoever is in a group first keeps it, until the last of them has left.
    pub(super) fn check_protocol(&self, group: &Name) -> Result<(), LeaseError> {
        match self.clients.has_consumers(group, |member| !member.leases) {
            true => Err(LeaseError::OtherProtocol(group.clone())),
            false => Ok(()),
        }
    }

    /// Takes `member` out of its groups, and ends its receives and the leases that went with its
    /// connection.
    pub fn release_leases(&self, member: &Arc<Peer>, departure: Departure) {
        // Held throughout, so that a new receive comes wholly before this or after it.
        let mut lessee = member.lessee.lock();
        let Lessee { connection, has_left, .. } = std::mem::take(&mut *lessee);
        has_left.cancel();
        let profile = member.profile();
        if profile.consumes.is_empty() {
            return;
        }
        self.clients.update(member, |profile| profile.consumes.clear());
        // The broker is stopping, and its next start gives consumers time to come back.
        if self.tasks.is_closed() {
            return;
        }
        let releases = profile.consumes.keys().cloned().map(|group| match departure {
            Departure::Orderly => ReleaseLeases::Left { group, client: member.name() },
            Departure::Abrupt => ReleaseLeases::Lost { group, client: member.name(), connection },
        });
        drop(self.submit(releases.map(Into::into).collect(), 0));
    }
}
