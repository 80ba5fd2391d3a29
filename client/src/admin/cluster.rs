//! Seeing and changing who is in a cluster.

use hyper::Method;

use super::{Admin, Result, api, json, path};

impl Admin {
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
