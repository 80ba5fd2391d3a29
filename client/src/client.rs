//! The handle that everything else starts from, and its options.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use halfmoon_protocol::{Name, names};

use crate::id::random;
use crate::net::{Cluster, Dialer};
use crate::{ConnectError, Credentials};

/// Connects with the default [`ConnectOptions`].
///
/// `name_servers` is one `HOST:PORT`, or several joined by `;`. One of them must answer now; after
/// that, the client reconnects by itself.
///
/// ```no_run
/// # async fn example() -> Result<(), halfmoon_client::ConnectError> {
/// let client = halfmoon_client::connect("127.0.0.1:9876").await?;
/// # Ok(()) }
/// ```
pub async fn connect(name_servers: impl AsRef<str>) -> Result<Client, ConnectError> {
    ConnectOptions::new().connect(name_servers).await
}

/// How a [`Client`] behaves.
///
/// ```no_run
/// # use std::time::Duration;
/// # async fn example() -> Result<(), halfmoon_client::ConnectError> {
/// let client = halfmoon_client::ConnectOptions::new()
///     .name("checkout")
///     .retry_for(Duration::from_secs(5))
///     .connect("ns-1:9876;ns-2:9876")
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ConnectOptions {
    name: String,
    pub(crate) dialer: Dialer,
    pub(crate) retry_for: Duration,
    pub(crate) max_decompressed_bytes: usize,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            name: "rust".into(),
            dialer: Dialer::new(Duration::from_secs(5)),
            retry_for: Duration::from_secs(30),
            max_decompressed_bytes: 16 << 20,
        }
    }
}

impl ConnectOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts the client's id, so that operators can tell what it is. The default is `rust`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// How long one attempt waits for a connection or an answer. The default is 5 s.
    pub fn request_timeout(mut self, request_timeout: Duration) -> Self {
        self.dialer.patience = request_timeout;
        self
    }

    /// Signs every request as this user, as RocketMQ's clients do with an access key and a secret
    /// key. The default, `None`, signs nothing. Name servers check no signature, so a wrong secret
    /// shows at the first request to a broker.
    pub fn credentials(mut self, credentials: impl Into<Option<Credentials>>) -> Self {
        self.dialer.credentials = credentials.into();
        self
    }

    /// Speaks TLS to every server. The default, `None`, is plain text.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: impl Into<Option<crate::Tls>>) -> Self {
        self.dialer.tls = tls.into();
        self
    }

    /// How long after its first failure an operation is still retried. The default is 30 s, and
    /// zero means one attempt. Running consumers and checks never stop trying.
    pub fn retry_for(self, retry_for: Duration) -> Self {
        Self { retry_for, ..self }
    }

    /// The most that a compressed body may expand to. The default is 16 MiB. A message over the
    /// limit never reaches the application: a group makes it a dead letter, and a broadcast
    /// consumer skips it, each with a warning.
    pub fn max_decompressed_bytes(self, max_decompressed_bytes: usize) -> Self {
        Self { max_decompressed_bytes, ..self }
    }

    /// As [`connect`], with these options.
    pub async fn connect(self, name_servers: impl AsRef<str>) -> Result<Client, ConnectError> {
        let addresses = parse_addresses(name_servers.as_ref())?;
        let id = format!("{:.64}@{}#{:016x}", self.name, std::process::id(), random());
        let cluster = Cluster::new(addresses, id.into(), self);
        // Any answer proves that a name server is there.
        cluster.ask_route(names::AUTO_CREATE_TOPIC).await?;
        Ok(Client { cluster })
    }
}

fn parse_addresses(list: &str) -> Result<Vec<Name>, ConnectError> {
    let addresses = list.split([';', ',']).map(str::trim).filter(|address| !address.is_empty());
    let addresses: Vec<Name> = addresses.map(Name::new).collect();
    let is_valid = |address: &Name| {
        address.rsplit_once(':').is_some_and(|(host, port)| {
            !host.is_empty() && !host.contains(['/', ' ']) && port.parse::<u16>().is_ok()
        })
    };
    if addresses.is_empty() || !addresses.iter().all(is_valid) {
        return Err(ConnectError::InvalidAddress(list.into()));
    }
    Ok(addresses)
}

/// A client of one cluster, with one connection to each broker that it uses.
///
/// Clones share those connections, which close when the last clone, producer and consumer is gone.
#[derive(Clone)]
pub struct Client {
    pub(crate) cluster: Arc<Cluster>,
}

impl Client {
    /// The id by which brokers know this client. No two clients have the same.
    pub fn id(&self) -> &str {
        &self.cluster.groups.client
    }

    /// Waits until the verdicts given so far have been written to their connections. Call it before
    /// the program ends, or they may be left to the brokers' checks.
    pub async fn flush(&self) {
        let connections = self.cluster.live_connections();
        join_all(connections.iter().map(|connection| connection.flush())).await;
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Client").field("id", &self.id()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_type_them() {
        assert_eq!(parse_addresses(" a:1; [::1]:2 ,b:3;\n").unwrap(), ["a:1", "[::1]:2", "b:3"]);
        for list in ["", ";", "localhost", "a:1;b", ":1", "a:99999", "http://a:1", "a:1 b:2"] {
            assert!(parse_addresses(list).is_err(), "{list:?}");
        }
    }
}
