//! Who leases: joining a group, and leaving it.

use std::sync::Arc;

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
#[derive(Default)]
pub struct Lessee {
    pub(super) has_left: CancellationToken,
    /// The attempt id of the last reply from each source, and what was in it.
    pub(super) replies: HashMap<Source, (Name, Vec<Receipt>)>,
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
    pub fn release_leases(&self, member: &Arc<Peer>) {
        // Held throughout, so that a new receive comes wholly before this or after it.
        let mut lessee = member.lessee.lock();
        std::mem::take(&mut *lessee).has_left.cancel();
        let profile = member.profile();
        if profile.consumes.is_empty() {
            return;
        }
        self.clients.update(member, |profile| profile.consumes.clear());
        // The broker is stopping, and its next start gives consumers time to come back.
        if self.tasks.is_closed() {
            return;
        }
        let release =
            |group: &Name| ReleaseLeases::Of { group: group.clone(), client: member.name() };
        drop(self.submit(profile.consumes.keys().map(|group| release(group).into()).collect(), 0));
    }
}
