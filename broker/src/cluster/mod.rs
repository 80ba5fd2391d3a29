//! A broker on several machines, which is one Raft group.
//!
//! Every node applies the same commands by the same rules. Only the leader has a
//! [`Broker`](crate::broker::Broker), with front ends and background work: it makes one for each
//! spell in [`office`], and the [`proposer`] stands in for its writer. Every node's [`gateway`]
//! relays clients' connections there, and holds them while the leader changes.
//!
//! [`founding`] is how nodes first become a group, [`members`] how it changes, and [`channel`] how
//! they talk. Several groups can be [`shards`] of one set of topics.

mod channel;
mod founding;
mod gateway;
mod members;
mod node;
mod office;
mod proposer;
mod raft;
mod secret;
pub mod shards;

use std::io;
use std::path::{Path, PathBuf};

use halfmoon_protocol::Name;
use halfmoon_store::tables::Replication;
use halfmoon_store::{OpenError, Writer};

pub use self::members::{Group, MemberError};
pub use self::node::{Node, Storage};
pub use self::shards::Shards;

/// The folder in a data directory that makes it a node's.
pub const DIR: &str = "cluster";

/// Why a node cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error(
        "nodes know each other by a secret; put the output of `openssl rand -hex 32` in a file, \
         the same on every node, and name it with --cluster-secret-file"
    )]
    NoSecret,
    #[error("cannot read {path}: {cause}; check --cluster-secret-file")]
    SecretFile { path: PathBuf, cause: io::Error },
    #[error("the secret in {0} is short enough to guess; use the output of `openssl rand -hex 32`")]
    ShortSecret(PathBuf),
    #[error(
        "{dir} holds a broker's data, which joining {other} would replace; pass an empty \
         --data-dir"
    )]
    HasData { dir: PathBuf, other: String },
    #[error(
        "this node is none of those in --cluster; add its own address, with its --cluster-port"
    )]
    NotListed,
    #[error(
        "--shards has no shard {0}; add it, or give this node its shard's name with --broker-name"
    )]
    NoSuchShard(Name),
    #[error(
        "this node's --broker-name is {name}, but --shards has nodes of its --cluster under {other}; \
         give each shard its own name"
    )]
    OtherShard { name: Name, other: Name },
    #[error(
        "cannot open the cluster's log in {dir}: {cause}; if it is damaged, start this node with \
         an empty --data-dir, and it gets its data from the others"
    )]
    Log { dir: PathBuf, cause: io::Error },
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error("{0}; {remedy}", remedy = .0.remedy())]
    Store(#[from] halfmoon_store::Error),
    #[error("{0}")]
    Failed(String),
}

/// Opens a store that is to be changed outside any cluster, which a node's must never be.
pub fn open_alone(data_dir: &Path) -> Result<Writer, OpenError> {
    let writer = halfmoon_store::open(data_dir, crate::writer::now())?;
    let is_replicated = !matches!(writer.get::<Replication>(&()), Ok(None));
    match is_replicated && data_dir.join(DIR).exists() {
        true => Err(OpenError::OfACluster { dir: data_dir.into() }),
        false => Ok(writer),
    }
}

impl From<io::Error> for ClusterError {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}
