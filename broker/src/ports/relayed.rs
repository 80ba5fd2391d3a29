//! Connections that a node of a cluster has accepted, and passed on to the leader.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use tokio::io::DuplexStream;

use super::Link;
use crate::{Addresses, Settings};

pub struct Relayed {
    pub origin: Origin,
    pub pipe: DuplexStream,
}

/// The connection as the node that accepted it sees it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Origin {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub is_tls: bool,
    pub advertised: Advertised,
}

/// How a node wants routes to name it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Advertised {
    /// By default, the address that the client reached.
    pub host: Option<String>,
    pub port: u16,
}

impl Advertised {
    pub fn of(settings: &Settings, addresses: Addresses) -> Self {
        let port = settings.advertised_port.unwrap_or(addresses.broker.port());
        Self { host: settings.advertised_host.clone(), port }
    }
}

impl Origin {
    pub fn of(link: &Link, settings: &Settings, addresses: Addresses) -> Self {
        let Link { peer, local, is_tls, .. } = *link;
        Self { peer, local, is_tls, advertised: Advertised::of(settings, addresses) }
    }
}
