//! Seeing and changing who is in a cluster.

use hyper::Method;

use super::{Admin, Result, api, json, path};

impl Admin {
    /// A handle whose requests are for one shard alone. With `None`, they are for all.
    #[must_use]
    pub fn on_shard(&self, shard: Option<&str>) -> Self {
        Self { shard: shard.unwrap_or_default().into(), ..self.clone() }
    }

    /// A handle that takes what the other shards have when some do not answer, and gives their names
    /// to `tell`. Without this, such a request fails.
    #[must_use]
    pub fn tolerating_missing_shards(&self, tell: fn(&str)) -> Self {
        Self { on_missing_shards: Some(tell), ..self.clone() }
    }

    /// Every shard, with its nodes. A broker that is not in a cluster has none.
    pub async fn shards(&self) -> Result<Vec<api::Shard>> {
        self.call(Method::GET, "shards", None).await
    }

    /// The cluster's nodes, as its leader sees them.
    pub async fn cluster(&self) -> Result<api::Cluster> {
        self.call(Method::GET, "cluster", None).await
    }

    /// Takes in the empty node that runs at `address`. It gets a vote once it has caught up.
    pub async fn add_node(&self, address: &str) -> Result<api::Cluster> {
        let node = api::NodeAddress { address: address.into() };
        self.call(Method::POST, "cluster/nodes", json(&node)).await
    }

    /// Removes the node at `address`, whether or not it is running.
    pub async fn remove_node(&self, address: &str) -> Result<api::Cluster> {
        self.call(Method::DELETE, &path("cluster/nodes", address, ""), None).await
    }

    /// Has the leader begin to hand over, and says to whom.
    pub async fn transfer_leadership(&self, how: &api::Transfer) -> Result<api::NodeAddress> {
        self.call(Method::POST, "cluster/transfer", json(how)).await
    }

    /// Has every node hash its state at one entry. [`cluster`](Self::cluster) shows the results.
    pub async fn start_digests(&self) -> Result<api::DigestsStarted> {
        self.call(Method::POST, "cluster/digests", json(&api::Nothing {})).await
    }
}
