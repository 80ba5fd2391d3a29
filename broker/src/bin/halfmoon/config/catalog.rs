//! Every setting, once: its name, its help, how its text is read and how its value is shown.
//!
//! An entry here becomes a flag, an environment variable, a TOML key and a row of `config show`.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use halfmoon::{ClusterSettings, Settings, TlsMode};
use halfmoon_protocol::Name;
use serde_json::{Value, json};

use crate::times;

/// One thing that can be set.
pub struct Setting {
    /// The flag without its dashes, which is also the TOML key.
    pub name: &'static str,
    /// What `--help` calls the value. A [`SWITCH`] may be given without one.
    pub value_name: &'static str,
    pub help: &'static str,
    pub set: fn(&mut Settings, &str) -> Result<()>,
    pub get: fn(&Settings) -> Value,
}

pub const SWITCH: &str = "BOOL";

impl Setting {
    pub fn named(name: &str) -> Option<&'static Self> {
        CATALOG.iter().find(|setting| setting.name == name)
    }

    /// The environment variable that sets it.
    pub fn variable(&self) -> String {
        format!("HALFMOON_{}", self.name.to_uppercase().replace('-', "_"))
    }

    /// Its value in `settings`, as one would type it.
    pub fn text(&self, settings: &Settings) -> String {
        match (self.get)(settings) {
            Value::Null => String::new(),
            Value::String(text) => text,
            other => other.to_string(),
        }
    }
}

pub const CATALOG: &[Setting] = &[
    Setting {
        name: "data-dir",
        value_name: "DIR",
        help: "Where messages are stored",
        set: |settings, text| path(text).map(|path| settings.data_dir = path),
        get: |settings| json!(settings.data_dir.to_string_lossy()),
    },
    Setting {
        name: "listen",
        value_name: "IP",
        help: "The address that every port listens on",
        set: |settings, text| ip(text).map(|ip| settings.listen = ip),
        get: |settings| json!(settings.listen),
    },
    Setting {
        name: "allow-anonymous",
        value_name: SWITCH,
        help: "Listen beyond loopback without users, although whoever can connect can then do anything",
        set: |settings, text| switch(text).map(|on| settings.allow_anonymous = on),
        get: |settings| json!(settings.allow_anonymous),
    },
    Setting {
        name: "require-users",
        value_name: SWITCH,
        help: "Refuse to start without users, even on loopback",
        set: |settings, text| switch(text).map(|on| settings.require_users = on),
        get: |settings| json!(settings.require_users),
    },
    Setting {
        name: "namesrv-port",
        value_name: "PORT",
        help: "The name server's port, which clients are given",
        set: |settings, text| port(text).map(|port| settings.namesrv_port = port),
        get: |settings| json!(settings.namesrv_port),
    },
    Setting {
        name: "broker-port",
        value_name: "PORT",
        help: "The broker's port. The port 2 below it is the VIP port",
        set: |settings, text| {
            settings.broker_port = port(text)?;
            let has_vip_port = !matches!(settings.broker_port, 1 | 2);
            ensure!(has_vip_port, "{text} leaves no VIP port 2 below it; use a higher port");
            Ok(())
        },
        get: |settings| json!(settings.broker_port),
    },
    Setting {
        name: "grpc-port",
        value_name: "PORT",
        help: "The port that RocketMQ 5 gRPC clients are given",
        set: |settings, text| port(text).map(|port| settings.grpc_port = port),
        get: |settings| json!(settings.grpc_port),
    },
    Setting {
        name: "http-port",
        value_name: "PORT",
        help: "The HTTP API's port",
        set: |settings, text| port(text).map(|port| settings.http_port = port),
        get: |settings| json!(settings.http_port),
    },
    Setting {
        name: "tls",
        value_name: "MODE",
        help: "Whether TLS is optional or required, on every port",
        set: |settings, text| tls_mode(text).map(|mode| settings.tls.mode = mode),
        get: |settings| match settings.tls.mode {
            TlsMode::Optional => json!("optional"),
            TlsMode::Required => json!("required"),
        },
    },
    Setting {
        name: "tls-cert",
        value_name: "FILE",
        help: "The broker's certificate chain, as PEM. Without one it makes its own",
        set: |settings, text| path(text).map(|path| settings.tls.cert = Some(path)),
        get: |settings| json!(settings.tls.cert.as_deref().map(Path::to_string_lossy)),
    },
    Setting {
        name: "tls-key",
        value_name: "FILE",
        help: "That certificate's key, as PEM",
        set: |settings, text| path(text).map(|path| settings.tls.key = Some(path)),
        get: |settings| json!(settings.tls.key.as_deref().map(Path::to_string_lossy)),
    },
    Setting {
        name: "tls-client-ca",
        value_name: "FILE",
        help: "Let in only clients with a certificate from an authority in this PEM file",
        set: |settings, text| path(text).map(|path| settings.tls.client_ca = Some(path)),
        get: |settings| json!(settings.tls.client_ca.as_deref().map(Path::to_string_lossy)),
    },
    Setting {
        name: "max-connections",
        value_name: "N",
        help: "How many client connections may be open",
        set: |settings, text| {
            let most = text.parse().ok().filter(|most| (1..=1_000_000).contains(most));
            settings.max_connections = most.ok_or_else(|| {
                anyhow!("{text:?} is not a number of connections; use one from 1 to 1000000")
            })?;
            Ok(())
        },
        get: |settings| json!(settings.max_connections),
    },
    Setting {
        name: "advertise",
        value_name: "HOST[:PORT]",
        help: "Where routes tell clients to find the broker, if not at the address they reached",
        set: |settings, text| {
            let (host, port) = host_and_port(text)?;
            (settings.advertised_host, settings.advertised_port) = (Some(host), port);
            Ok(())
        },
        get: |settings| {
            let host = settings.advertised_host.as_deref();
            json!(host.map(|host| joined(host, settings.advertised_port)))
        },
    },
    Setting {
        name: "broker-name",
        value_name: "NAME",
        help: "This broker's name in routes",
        set: |settings, text| name(text).map(|name| settings.broker_name = name),
        get: |settings| json!(settings.broker_name),
    },
    Setting {
        name: "cluster-name",
        value_name: "NAME",
        help: "Its cluster's name",
        set: |settings, text| name(text).map(|name| settings.cluster_name = name),
        get: |settings| json!(settings.cluster_name),
    },
    Setting {
        name: "name-servers",
        value_name: "HOST:PORT,...",
        help: "Apache RocketMQ name servers to register with, as one more broker",
        set: |settings, text| name_servers(text).map(|servers| settings.name_servers = servers),
        get: |settings| json!(settings.name_servers.join(",")),
    },
    Setting {
        name: "cluster",
        value_name: "HOST[:PORT],...",
        help: "The nodes that replicate this broker, this one included",
        set: |settings, text| list(text, node_address).map(|nodes| settings.cluster.nodes = nodes),
        get: |settings| json!(settings.cluster.nodes.join(",")),
    },
    Setting {
        name: "cluster-secret-file",
        value_name: "FILE",
        help: "Holds the secret by which those nodes know each other",
        set: |settings, text| {
            settings.cluster.secret_file = (!text.is_empty()).then(|| text.into());
            Ok(())
        },
        get: |settings| json!(settings.cluster.secret_file.as_ref().map(|it| it.to_string_lossy())),
    },
    Setting {
        name: "cluster-port",
        value_name: "PORT",
        help: "The port that they reach this node on",
        set: |settings, text| port(text).map(|port| settings.cluster.port = port),
        get: |settings| json!(settings.cluster.port),
    },
    Setting {
        name: "cluster-drain",
        value_name: "DURATION",
        help: "How long a node that is stopping serves on while its clients find the others",
        set: |settings, text| times::parse_wait(text).map(|wait| settings.cluster.drain = wait),
        get: |settings| json!(times::duration(settings.cluster.drain)),
    },
    Setting {
        name: "cluster-log-size",
        value_name: "SIZE",
        help: "How far a node may fall behind before it needs a whole new copy",
        set: |settings, text| size(text, 1).map(|bytes| settings.cluster.log_bytes = bytes),
        get: |settings| json!(ByteSize(settings.cluster.log_bytes).to_string()),
    },
    Setting {
        name: "shards",
        value_name: "NAME=HOST[:PORT],...",
        help: "Every shard's broker name and nodes, this one's included",
        set: |settings, text| shards(text).map(|shards| settings.cluster.shards = shards),
        get: |settings| {
            let shards = settings.cluster.shards.iter();
            let shards = shards.map(|(name, nodes)| format!("{name}={}", nodes.join(",")));
            json!(shards.collect::<Vec<_>>().join(";"))
        },
    },
    Setting {
        name: "auto-create-topics",
        value_name: SWITCH,
        help: "Let a send create its topic",
        set: |settings, text| switch(text).map(|on| settings.auto_create_topics = on),
        get: |settings| json!(settings.auto_create_topics),
    },
    Setting {
        name: "first-check",
        value_name: "DURATION",
        help: "How long a transaction may stay open before its producer is asked about it",
        set: |settings, text| {
            times::parse_wait(text).map(|wait| settings.policy.first_check = wait)
        },
        get: |settings| json!(times::duration(settings.policy.first_check)),
    },
    Setting {
        name: "check-interval",
        value_name: "DURATION",
        help: "The time between such checks",
        set: |settings, text| {
            times::parse_wait(text).map(|wait| settings.policy.check_interval = wait)
        },
        get: |settings| json!(times::duration(settings.policy.check_interval)),
    },
    Setting {
        name: "max-checks",
        value_name: "N",
        help: "The checks after which a transaction is parked",
        set: |settings, text| {
            let checks = text.parse().ok().filter(|checks| (1..=100_000).contains(checks));
            settings.policy.max_checks = checks.ok_or_else(|| {
                anyhow!("{text:?} is not a number of checks; use a whole number from 1 to 100000")
            })?;
            Ok(())
        },
        get: |settings| json!(settings.policy.max_checks),
    },
    Setting {
        name: "delay-levels",
        value_name: "DURATIONS",
        help: "The delay of each level, from level 1. Retry n waits for level n+2",
        set: |settings, text| {
            times::parse_ladder(text).map(|levels| settings.policy.delay_levels = levels)
        },
        get: |settings| json!(times::ladder(&settings.policy.delay_levels)),
    },
    Setting {
        name: "retention",
        value_name: "DURATION",
        help: "How long a message that nobody is owed is kept, unless its topic says otherwise",
        set: |settings, text| times::parse_retention(text).map(|it| settings.policy.retention = it),
        get: |settings| json!(times::duration(settings.policy.retention)),
    },
    Setting {
        name: "retention-size",
        value_name: "SIZE",
        help: "The size of the store at which such messages go early, oldest first",
        set: |settings, text| size(text, 128).map(|it| settings.policy.retention_bytes = Some(it)),
        get: |settings| json!(settings.policy.retention_bytes.map(|it| ByteSize(it).to_string())),
    },
    Setting {
        name: "hold",
        value_name: "DURATION",
        help: "How long an offline group, or a topic that nobody has read, holds its messages",
        set: |settings, text| times::parse_retention(text).map(|hold| settings.policy.hold = hold),
        get: |settings| json!(times::duration(settings.policy.hold)),
    },
    Setting {
        name: "disk-reserve",
        value_name: "SIZE",
        help: "What sends must leave free of the disk, if not 2% of it within 64 MiB to 4 GiB",
        set: |settings, text| size(text, 16).map(|bytes| settings.disk_reserve = Some(bytes)),
        get: |settings| json!(settings.disk_reserve.map(|bytes| ByteSize(bytes).to_string())),
    },
];

pub fn switch(text: &str) -> Result<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => bail!("{text:?} is neither on nor off; write true or false"),
    }
}

fn path(text: &str) -> Result<PathBuf> {
    ensure!(!text.is_empty(), "the path is empty; name one");
    let garbled = text.contains(char::REPLACEMENT_CHARACTER);
    ensure!(!garbled, "{text:?} was not written in UTF-8; save the file as UTF-8");
    Ok(text.into())
}

/// Each mode has Halfmoon's name and RocketMQ's.
fn tls_mode(text: &str) -> Result<TlsMode> {
    match text.to_lowercase().as_str() {
        "optional" | "permissive" => Ok(TlsMode::Optional),
        "required" | "enforcing" => Ok(TlsMode::Required),
        _ => bail!("{text:?} is not a mode of TLS; write optional or required"),
    }
}

fn size(text: &str, least_mib: u64) -> Result<u64> {
    let size = text.parse().ok().filter(|&size| size >= ByteSize::mib(least_mib));
    size.map(|ByteSize(bytes)| bytes).ok_or_else(|| {
        anyhow!("{text:?} is not a size of at least {least_mib} MiB; write it like 500MB or 20GiB")
    })
}

fn ip(text: &str) -> Result<IpAddr> {
    if text.eq_ignore_ascii_case("localhost") {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    text.trim_matches(['[', ']']).parse().map_err(|_| {
        anyhow!("{text:?} is not an IP address; write one without a port, as in 127.0.0.1")
    })
}

fn port(text: &str) -> Result<u16> {
    text.parse().map_err(|_| anyhow!("{text:?} is not a port; use a whole number up to 65535"))
}

/// A broker's or a cluster's name. The limit leaves room for the cluster's reply topic.
fn name(text: &str) -> Result<Name> {
    ensure!(
        is_word(text) && text.len() <= 100,
        "{text:?} is not a valid name; use 1 to 100 ASCII letters, digits or any of - _ ."
    );
    Ok(text.into())
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Splits an address that someone is to connect to. An IPv6 host comes back without brackets.
fn host_and_port(text: &str) -> Result<(String, Option<u16>)> {
    let (host, port) = match (text.trim_matches(['[', ']']).parse::<IpAddr>(), text.parse()) {
        (Ok(ip), _) => (ip.to_string(), None),
        (_, Ok::<SocketAddr, _>(address)) => (address.ip().to_string(), Some(address.port())),
        _ => {
            let (host, digits) = text.split_once(':').map_or((text, None), |(h, p)| (h, Some(p)));
            let is_name = is_word(host) && host.contains(|c: char| c.is_ascii_alphabetic());
            ensure!(
                is_name && !text.contains('/'),
                "{text:?} is not an address; write it like 10.0.0.5 or mq.example.com:10911"
            );
            (host.to_lowercase(), digits.map(port).transpose()?)
        }
    };
    ensure!(
        port != Some(0) && !host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()),
        "nobody can connect to {text}; name the address that other machines use"
    );
    Ok((host, port))
}

fn joined(host: &str, port: Option<u16>) -> String {
    match port {
        None => host.into(),
        Some(port) if host.contains(':') => format!("[{host}]:{port}"),
        Some(port) => format!("{host}:{port}"),
    }
}

fn address(text: &str, usual_port: u16) -> Result<String> {
    host_and_port(text.trim()).map(|(host, port)| joined(&host, port.or(Some(usual_port))))
}

fn list(text: &str, read: fn(&str) -> Result<String>) -> Result<Vec<String>> {
    text.split([';', ',']).filter(|item| !item.trim().is_empty()).map(read).collect()
}

fn name_servers(text: &str) -> Result<Vec<String>> {
    list(text, |server| address(server, 9876))
}

/// An item with a name starts a shard, and those that follow are more of its nodes.
fn shards(text: &str) -> Result<BTreeMap<Name, Vec<String>>> {
    let (mut shards, mut current) = (BTreeMap::<Name, Vec<String>>::new(), None);
    for item in text.split([';', ',', '\n']).filter(|item| !item.trim().is_empty()) {
        let (named, node) = item.split_once('=').map_or((None, item), |(a, b)| (Some(a), b));
        if let Some(named) = named.map(|named| name(named.trim())).transpose()? {
            ensure!(
                !shards.contains_key(&named),
                "{named} is there twice; give each shard its own name"
            );
            current = Some(named);
        }
        let Some(shard) = current.clone() else {
            bail!("{item:?} is in no shard; write broker-a=10.0.0.1,10.0.0.2;broker-b=10.0.1.1");
        };
        let node = node_address(node)?;
        let is_new = shards.values().all(|nodes| !nodes.contains(&node));
        ensure!(is_new, "{node} is there twice; a node belongs to one shard");
        shards.entry(shard).or_default().push(node);
    }
    Ok(shards)
}

pub fn node_address(text: &str) -> Result<String> {
    address(text, ClusterSettings::default().port)
}
