//! What a broker is told at start-up, after flags, environment and file have been merged.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use halfmoon_protocol::Name;
use serde::{Deserialize, Serialize};

/// Everything that configures a broker. The default needs nothing else and is safe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub data_dir: PathBuf,
    /// The address that every port listens on.
    pub listen: IpAddr,
    /// Permits a `listen` address other than loopback without users, although anyone can then do
    /// anything.
    pub allow_anonymous: bool,
    /// Refuses to start without users, even on loopback.
    pub require_users: bool,
    /// For each port, 0 takes any free one.
    pub namesrv_port: u16,
    pub broker_port: u16,
    pub grpc_port: u16,
    pub http_port: u16,
    pub tls: TlsSettings,
    /// How many clients may be connected, on all ports but HTTP's.
    pub max_connections: usize,
    /// The host that routes name. By default it is the address that the client reached.
    pub advertised_host: Option<String>,
    /// The port that routes name. By default it is `broker_port`.
    pub advertised_port: Option<u16>,
    pub broker_name: Name,
    pub cluster_name: Name,
    /// Whether a send creates its topic.
    pub auto_create_topics: bool,
    /// Apache name servers to register with, as `HOST:PORT`.
    pub name_servers: Vec<String>,
    /// What sends must leave free of the disk, if not a share of its size.
    pub disk_reserve: Option<u64>,
    pub cluster: ClusterSettings,
    pub policy: Policy,
}

/// How a broker is replicated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterSettings {
    /// The nodes, as `HOST:PORT`. With none, the broker runs alone.
    pub nodes: Vec<String>,
    /// Where this node listens for the others.
    pub port: u16,
    pub secret_file: Option<PathBuf>,
    /// How long a node that is stopping relays on for its clients.
    pub drain: Duration,
    /// How far a node may fall behind before it needs a whole new copy.
    pub log_bytes: u64,
    /// The nodes of every shard, this one included, by broker name.
    pub shards: BTreeMap<Name, Vec<String>>,
}

impl Default for ClusterSettings {
    fn default() -> Self {
        // Stock clients look their routes up every 30 s.
        let drain = Duration::from_secs(35);
        let (nodes, shards) = Default::default();
        Self { nodes, port: 9878, secret_file: None, drain, log_bytes: 4 << 30, shards }
    }
}

/// How connections are encrypted, on every port. Each path names a PEM file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsSettings {
    pub mode: TlsMode,
    /// The broker's certificate chain, and its key. Without them the broker makes its own.
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// If given, only a client with a certificate from one of these authorities can connect.
    pub client_ca: Option<PathBuf>,
}

/// Whether clients may speak plain text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TlsMode {
    #[default]
    Optional,
    Required,
}

/// The settings that rules use. They reach the rules in a command, like everything else.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// The time from a half to its first check.
    pub first_check: Duration,
    /// The time between checks.
    pub check_interval: Duration,
    /// The checks after which a transaction is parked.
    pub max_checks: u32,
    /// The delay of each level, from level 1. Redelivery n waits for level n + 2.
    pub delay_levels: Vec<Duration>,
    /// How long a message that nobody is owed is kept, unless its topic says otherwise.
    pub retention: Duration,
    /// The size of the store at which such messages go before their time.
    pub retention_bytes: Option<u64>,
    /// How long an offline group, or a topic that nobody has read, holds its messages.
    pub hold: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            data_dir: "halfmoon-data".into(),
            listen: Ipv4Addr::LOCALHOST.into(),
            allow_anonymous: false,
            require_users: false,
            namesrv_port: 9876,
            broker_port: 10911,
            grpc_port: 8081,
            http_port: 9877,
            tls: TlsSettings::default(),
            max_connections: 10_000,
            advertised_host: None,
            advertised_port: None,
            broker_name: "broker-a".into(),
            cluster_name: "DefaultCluster".into(),
            auto_create_topics: true,
            name_servers: Vec::new(),
            disk_reserve: None,
            cluster: ClusterSettings::default(),
            policy: Policy::default(),
        }
    }
}

impl Settings {
    /// The defaults, for a broker that takes any free ports and so can run beside others.
    pub fn on_free_ports(data_dir: impl Into<PathBuf>) -> Self {
        let [namesrv_port, broker_port, grpc_port, http_port] = [0; 4];
        let data_dir = data_dir.into();
        Self { data_dir, namesrv_port, broker_port, grpc_port, http_port, ..Self::default() }
    }
}

impl Default for Policy {
    fn default() -> Self {
        let seconds = [1, 5, 10, 30];
        let minutes = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 20, 30, 60, 120];
        let levels = seconds.into_iter().chain(minutes.map(|minutes| minutes * 60));
        Self {
            first_check: Duration::from_secs(6),
            check_interval: Duration::from_secs(30),
            max_checks: 15,
            delay_levels: levels.map(Duration::from_secs).collect(),
            retention: Duration::from_secs(72 * 3600),
            retention_bytes: None,
            hold: Duration::from_secs(30 * 24 * 3600),
        }
    }
}

impl Policy {
    /// The delay of `level`, counted from 1. Levels past the last mean the last.
    pub fn delay(&self, level: u32) -> Duration {
        let mut reached = self.delay_levels.iter().take(level as usize);
        reached.next_back().copied().unwrap_or_default()
    }
}
