//! Several groups of nodes, each a broker to clients, that serve one set of topics.
//!
//! No shard is above the others. Every node keeps [asking](calls) each other shard's leader for its
//! [`Card`], so a new leader names them all in its first route. The leader also takes over what
//! the cards [list](listing), and so shards come to have the same topics, groups and users.

mod calls;
mod listing;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Weak};
use std::time::Duration;

use halfmoon_protocol::Name;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(super) use self::calls::Call;
pub use self::listing::Listing;
use super::{ClusterError, Node};
use crate::Settings;
use crate::broker::Broker;
use crate::writer::now;

/// Longer than an election takes, because a shard that leaves the routes changes the queue lists.
const AWAY_AFTER: Duration = Duration::from_secs(5);

/// The shards, as one node sees them. A cheap clone.
#[derive(Clone)]
pub struct Shards(Arc<Node>);

/// What a node keeps for that.
#[derive(Default)]
pub(super) struct Neighbours {
    heard: Mutex<BTreeMap<Name, Heard>>,
    /// Fires once each other shard has been asked.
    surveyed: CancellationToken,
    /// This node's broker, while it leads.
    broker: Mutex<Weak<Broker>>,
    own: Mutex<Option<Arc<Listing>>>,
    /// Where the others reach this node.
    own_ip: Mutex<Option<IpAddr>>,
    reconciling: tokio::sync::Mutex<()>,
    last_job: Mutex<u64>,
}

#[derive(Default)]
struct Heard {
    last: Option<(Instant, Peer)>,
    /// Why it did not answer the last time, if it did not.
    trouble: Option<String>,
}

/// Another shard that is there.
#[derive(Clone)]
pub struct Peer {
    pub card: Card,
    pub listing: Arc<Listing>,
}

/// What a shard's leader says of itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct Card {
    /// Where nodes reach it.
    leader: String,
    /// Where clients do.
    pub host: String,
    pub remoting_port: u16,
    pub grpc_port: u16,
    pub is_offered_to_producers: bool,
    /// The address in the offset ids that its API gives.
    id_address: SocketAddr,
}

/// Checks that `settings` make this node part of one shard, whose nodes are then its cluster.
pub fn place(settings: &mut Settings) -> Result<(), ClusterError> {
    let (name, cluster) = (&settings.broker_name, &mut settings.cluster);
    if cluster.shards.is_empty() {
        return Ok(());
    }
    let own = cluster.shards.get(name).ok_or_else(|| ClusterError::NoSuchShard(name.clone()))?;
    let mut others = cluster.shards.iter().filter(|(other, _)| *other != name);
    if let Some((other, _)) = others.find(|(_, it)| it.iter().any(|it| cluster.nodes.contains(it)))
    {
        return Err(ClusterError::OtherShard { name: name.clone(), other: other.clone() });
    }
    if cluster.nodes.is_empty() {
        cluster.nodes = own.clone();
    }
    Ok(())
}

/// The host in `HOST:PORT`, without brackets.
fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}

impl Node {
    pub(super) fn shards(self: &Arc<Self>) -> Option<Shards> {
        (self.settings().cluster.shards.len() > 1).then(|| Shards(self.clone()))
    }
}

impl Shards {
    pub fn own_name(&self) -> &Name {
        &self.0.settings().broker_name
    }

    /// Every shard, this one included, in order.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.0.settings().cluster.shards.keys()
    }

    fn others(&self) -> impl Iterator<Item = &Name> {
        self.names().filter(|name| *name != self.own_name())
    }

    /// Another shard, or why it counts as away.
    pub fn peer(&self, name: &Name) -> Result<Peer, String> {
        let heard = self.0.neighbours.heard.lock();
        match heard.get(name) {
            Some(Heard { last: Some((at, peer)), trouble })
                if trouble.is_none() || at.elapsed() < AWAY_AFTER =>
            {
                Ok(peer.clone())
            }
            Some(Heard { trouble: Some(trouble), .. }) => Err(trouble.clone()),
            _ => Err("it has not answered yet".into()),
        }
    }

    /// What this shard has, as of a moment ago.
    pub fn own_listing(&self) -> Option<Arc<Listing>> {
        self.0.neighbours.own.lock().clone()
    }

    /// This node's address as the other shards know it.
    pub fn own_ip(&self) -> Option<IpAddr> {
        *self.0.neighbours.own_ip.lock()
    }

    /// The one shard that the address in an offset id stands for, if that is plain. Two shards may
    /// well have a message at the same position.
    pub fn owner_of(&self, address: SocketAddr) -> Option<Name> {
        let own = self
            .0
            .neighbours
            .broker
            .lock()
            .upgrade()
            .map(|broker| broker.id_address(broker.addresses.broker.ip()));
        let heard = self.0.neighbours.heard.lock();
        let gives = |name: &Name| match name == self.own_name() {
            true => own,
            false => heard.get(name)?.last.as_ref().map(|(_, peer)| peer.card.id_address),
        };
        let (listed, ip) = (&self.0.settings().cluster.shards, address.ip().to_string());
        let by_id = self.names().filter(|name| gives(name) == Some(address));
        let by_node = listed.iter().filter(|(_, nodes)| nodes.iter().any(|it| host_of(it) == ip));
        only(by_id).or_else(|| only(by_node.map(|(name, _)| name)))
    }

    /// A number that no shard has given a job: the time, in a slot that is this shard's alone.
    pub fn next_job_number(&self) -> u64 {
        let slot = self.names().take_while(|name| *name != self.own_name()).count() as u64;
        let mut last = self.0.neighbours.last_job.lock();
        *last = now().0.max(*last + 1).next_multiple_of(self.names().count() as u64) + slot;
        *last
    }
}

fn only<'a>(names: impl Iterator<Item = &'a Name>) -> Option<Name> {
    itertools::Itertools::exactly_one(names).ok().cloned()
}
