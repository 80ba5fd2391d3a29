//! Heartbeats, and the other requests by which clients join, leave and see their groups.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use halfmoon_protocol::filter::{Filter, FilterError};
use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::bodies::{self, CheckSubscription, Heartbeat, Members, Sharing};
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::headers::{GroupName, Unregister};
use halfmoon_protocol::{Name, limits, names};
use halfmoon_store::tables::GroupMode;

use super::{Rejection, Reply, Session};
use crate::access::Need;
use crate::clients::{Membership, Subscription};
use crate::rules::{JoinGroup, Refusal};
use crate::writer::now;

pub fn validate_client_id(client: &str) -> Result<(), Rejection> {
    if (1..=limits::CLIENT_ID_BYTES).contains(&client.len()) {
        return Ok(());
    }
    let why =
        format!("a client id has 1 to {} bytes; change the instance name", limits::CLIENT_ID_BYTES);
    Err(Rejection::new(response::INVALID_PARAMETER, why))
}

/// The checker looks at every connected group in turn, so a flood of them would delay all checks.
pub fn validate_producer_group_count(count: usize) -> Result<(), Rejection> {
    let limit = limits::PRODUCER_GROUPS_PER_CONNECTION;
    if count <= limit {
        return Ok(());
    }
    let why =
        format!("a connection can serve {limit} producer groups; share groups between producers");
    Err(Rejection::new(response::INVALID_PARAMETER, why))
}

fn validate_subscription_count(consumers: &[bodies::Consumer]) -> Result<(), Rejection> {
    let (groups, limit) =
        (limits::CONSUMER_GROUPS_PER_CONNECTION, limits::SUBSCRIPTIONS_PER_CONNECTION);
    let subscriptions: usize = consumers.iter().map(|it| it.subscriptions.len()).sum();
    if consumers.len() <= groups && subscriptions <= limit {
        return Ok(());
    }
    let why = format!(
        "a connection can serve {groups} consumer groups with {limit} subscriptions; spread them \
         over several clients"
    );
    Err(Rejection::new(response::INVALID_PARAMETER, why))
}

fn parse_filter(subscription: &bodies::Subscription) -> Result<Arc<Filter>, FilterError> {
    Filter::parse(subscription.expression_type.as_deref(), &subscription.expression).map(Arc::new)
}

fn membership(consumer: bodies::Consumer) -> (Name, Membership) {
    let bodies::Consumer { group, style, sharing, start, subscriptions } = consumer;
    let subscriptions = subscriptions.into_iter().map(|as_sent| {
        (as_sent.topic.clone(), Subscription { filter: parse_filter(&as_sent), as_sent })
    });
    (
        group,
        Membership { style, sharing, start, leases: false, subscriptions: subscriptions.collect() },
    )
}

impl Session {
    /// A heartbeat lists all of a client's groups, so it replaces what was known. One bad group
    /// does not keep the client out of its others.
    pub fn heartbeat(&self, frame: &Frame) -> Result<Reply, Rejection> {
        let Heartbeat { client, mut producers, mut consumers } = frame.json()?;
        validate_client_id(&client)?;
        validate_producer_group_count(producers.len())?;
        validate_subscription_count(&consumers)?;
        let mut invalid = None;
        let mut is_valid = |kind: names::Kind, name: &str| {
            kind.validate(name).map_err(|error| invalid = Some(Refusal::from(error))).is_ok()
        };
        producers.retain(|producer| is_valid(names::Kind::ProducerGroup, &producer.group));
        consumers.retain(|consumer| is_valid(names::Kind::ConsumerGroup, &consumer.group));
        let mut denied = None;
        consumers.retain(|consumer| {
            self.check_access([Need::join(&consumer.group)])
                .map_err(|why| denied = Some(why))
                .is_ok()
        });
        consumers
            .retain(|it| self.check_protocol(&it.group).map_err(|no| invalid = Some(no)).is_ok());
        let consumes: Vec<_> = consumers.into_iter().map(membership).collect();

        // Queued before the members are told, so that the retry topic is there for their questions.
        let joins = consumes.iter().filter_map(|(group, member)| self.join_if_news(group, member));
        let joined = try_join_all(joins.map(|join| self.broker.propose(join)));
        self.broker.clients.update(&self.peer, |profile| {
            let mut known = std::mem::take(&mut profile.produces);
            let produces = producers.into_iter().map(|bodies::Producer { group }| {
                let topics = known.remove(&group).unwrap_or_default();
                (group, topics)
            });
            profile.produces = produces.collect();
            profile.consumes = consumes.into_iter().collect();
            profile.client = Some(client);
            (profile.language, profile.version) = (frame.language, frame.version);
            profile.heartbeat_at = now();
        });
        Ok(Reply::later(async move {
            joined.await?;
            denied.map_or(Ok(()), Err)?;
            invalid.map_or(Ok(Frame::success(&())), |invalid| Err(invalid.into()))
        }))
    }

    /// A group stays with its gRPC consumers until the last of them has left.
    pub(super) fn check_protocol(&self, group: &Name) -> Result<(), Refusal> {
        match self.broker.clients.has_consumers(group, |member| member.leases) {
            true => Err(Refusal::GroupLeases(group.clone())),
            false => Ok(()),
        }
    }

    /// The command that records `member`'s way of consuming, unless the store has it already.
    fn join_if_news(&self, group: &Name, member: &Membership) -> Option<JoinGroup> {
        let retry_topic = names::retry_topic(group);
        let mode = match member.sharing {
            Sharing::Broadcast => GroupMode::Broadcast,
            _ if member.subscriptions.contains_key(&retry_topic) => GroupMode::WithRetries,
            Sharing::Clustering => GroupMode::WithoutRetries,
        };
        let store = &self.broker.store;
        let is_known = store.group(group).is_some_and(|known| known.mode == Some(mode))
            && store.topic(&retry_topic).is_some();
        (!is_known).then(|| JoinGroup { group: group.clone(), mode })
    }

    pub fn unregister(&self, request: &Unregister) -> Reply {
        self.broker.clients.update(&self.peer, |profile| {
            request.producer_group.iter().for_each(|group| _ = profile.produces.remove(group));
            request.consumer_group.iter().for_each(|group| _ = profile.consumes.remove(group));
        });
        Reply::ok()
    }

    /// A consumer whose heartbeats have stopped must not keep its share of the queues.
    pub fn leave_groups_unless_heard_within(&self, limit: Duration) {
        let profile = self.peer.profile();
        if !profile.consumes.is_empty() && now().since(profile.heartbeat_at) > limit {
            self.broker.clients.update(&self.peer, |profile| profile.consumes.clear());
        }
    }

    pub fn group_members(&self, request: &GroupName) -> Result<Reply, Rejection> {
        let clients = self.broker.clients.sharers(&self.broker.access, &request.group);
        if clients.is_empty() {
            return Err(Rejection::new(response::SYSTEM_ERROR, "the group has no members online"));
        }
        Ok(Reply::Now(Frame::success(&()).with_json(&Members { clients })))
    }

    pub fn members_changed(group: Name) -> Frame {
        Frame::one_way(request::MEMBERS_CHANGED, &GroupName { group })
    }

    pub fn check_subscription(request: CheckSubscription) -> Result<Reply, Rejection> {
        parse_filter(&request.subscription)?;
        Ok(Reply::ok())
    }
}
