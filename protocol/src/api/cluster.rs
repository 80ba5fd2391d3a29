//! A cluster and its nodes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Name;

/// The header in which a request names the one shard that it is for.
pub const SHARD_HEADER: &str = "halfmoon-shard";
/// The header in which a request says, with `true`, that it will take an answer that lacks a shard.
pub const PARTIAL_HEADER: &str = "halfmoon-partial";
/// The header in which an answer names the shards that it lacks.
pub const MISSING_HEADER: &str = "halfmoon-missing-shards";

/// One of the brokers that serve a set of topics together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Shard {
    /// Its broker name.
    pub name: Name,
    /// Why it does not answer, if it does not.
    pub trouble: Option<String>,
    /// Its nodes, if it does.
    pub cluster: Option<Cluster>,
}

/// The nodes that replicate one broker, as their leader sees them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cluster {
    /// The broker that they are to clients.
    pub broker_name: Name,
    /// Rises with every election.
    pub term: u64,
    /// The version of the rules in force. It rises once every node has a newer one.
    pub rules_version: u32,
    /// How many more nodes it can lose and still serve.
    pub spare_nodes: u64,
    /// In order of address.
    pub nodes: Vec<ClusterNode>,
}

/// One node of a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterNode {
    /// Where the other nodes reach it.
    pub address: String,
    /// A new data directory gets a new one.
    pub id: String,
    /// Its part.
    pub role: NodeRole,
    /// What is wrong with it just now.
    pub trouble: Option<String>,
    /// Whether its disk is nearly full. If it votes, sends are then refused.
    pub is_disk_full: bool,
    /// How many entries of the log it lacks, unless it is still to get a snapshot.
    pub lag: Option<u64>,
    /// Its release of Halfmoon, if it answers.
    pub release: Option<String>,
    /// The last that it has worked out since it started.
    pub digest: Option<Digest>,
}

/// The parts that nodes play.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeRole {
    /// It serves every client, through whichever node they reach.
    Leader,
    /// It counts towards a majority, and may be elected.
    Follower,
    /// It is catching up, and then becomes a follower.
    Learner,
}

/// A hash of a node's whole state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Digest {
    /// The entry of the log at which it was taken.
    pub entry: u64,
    /// The same on every node for the same entry.
    pub hash: String,
}

/// Names a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeAddress {
    /// Where the other nodes reach it, as `HOST:PORT`.
    pub address: String,
}

/// The body of a request to change the leader.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Transfer {
    /// The next leader's address. By default, the follower that lacks least.
    pub to: Option<String>,
}

/// The answer to a request for digests, which appear in the [`Cluster`] as they are ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DigestsStarted {
    /// The entry at which they are taken.
    pub entry: u64,
}
