//! Connections that a node of a cluster has accepted, and passed on to the leader.

use std::net::SocketAddr;

use halfmoon_protocol::Name;
use serde::{Deserialize, Serialize};
use tokio::io::DuplexStream;
use tokio_util::sync::CancellationToken;

use super::{Advertised, Link};
use crate::{Addresses, Settings};

pub struct Relayed {
    pub origin: Origin,
    pub pipe: DuplexStream,
    /// Fired once the connection is trusted, since its seat is on the node that accepted it.
    pub welcome: CancellationToken,
}

/// The connection as the node that accepted it sees it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub is_tls: bool,
    pub advertised: Advertised,
    pub deputy: Option<Deputy>,
}

/// A shard's leader that asks for one shard's part of a request, whose user it has checked.
#[derive(Clone, Serialize, Deserialize)]
pub struct Deputy {
    pub user: Option<Name>,
    /// The number for the job that it starts.
    pub job: Option<u64>,
}

impl Origin {
    pub fn of(link: &Link, settings: &Settings, addresses: Addresses) -> Self {
        let Link { peer, local, is_tls, .. } = *link;
        Self { peer, local, is_tls, advertised: Advertised::of(settings, addresses), deputy: None }
    }
}
