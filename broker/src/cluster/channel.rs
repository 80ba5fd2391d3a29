//! How nodes talk: always over TLS, with each end proving that it has the cluster's secret.
//!
//! Users' secrets and clients' requests travel here, so there is no plain mode. Every node derives
//! the same signing key from the secret, and takes only certificates that this key has signed. The
//! secret itself is never sent.
//!
//! A channel opens with a [`Hello`] and its acceptance. Messages are a length and then postcard.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use halfmoon_client::BoxError;
use halfmoon_client::tls_shared::provider;
use halfmoon_protocol::Name;
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use ring::hkdf;
use rustls::pki_types::{PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::raft::{Call, NodeId};
use crate::ports::{Origin, Protocol};

/// The name in every node's certificate.
const NODE_NAME: &str = "node.halfmoon.invalid";
/// What precedes an Ed25519 seed in PKCS #8.
const ED25519_PREFIX: [u8; 16] = [48, 46, 2, 1, 0, 48, 5, 6, 3, 43, 101, 112, 4, 34, 4, 32];
const CONNECT_PATIENCE: Duration = Duration::from_secs(1);
const OPENING_PATIENCE: Duration = Duration::from_secs(3);
/// A leader has something to say every few seconds, so one that is silent for this long is gone.
pub const IDLE_LIMIT: Duration = Duration::from_secs(60);
const READ_BYTES: usize = 32 << 10;
/// Far more than the largest batch of entries.
const MESSAGE_BYTES: u32 = 256 << 20;

pub type Channel = TlsStream<BufReader<TcpStream>>;

#[derive(Serialize, Deserialize)]
pub struct Hello {
    /// The caller's broker name.
    pub group: Name,
    /// The node that is meant, unless any at this address will do.
    pub to: Option<NodeId>,
    pub purpose: Purpose,
}

/// A new variant goes last.
#[derive(Serialize, Deserialize)]
pub enum Purpose {
    /// To get the node's [`Report`](super::node::Report).
    Probe,
    Raft(Call),
    /// To carry a client's connection to the leader.
    Relay(Protocol, Origin),
    /// From a node of another shard.
    Shard(super::shards::Call),
}

/// The answer to a [`Hello`]: nothing, or why it is turned down.
pub type Acceptance = Result<(), String>;

/// Opens and accepts channels. A cheap clone.
#[derive(Clone)]
pub struct Dialer {
    group: Name,
    connector: TlsConnector,
    acceptor: TlsAcceptor,
    /// By address, a channel that waits for another [`Hello`].
    kept: Arc<Mutex<HashMap<String, Channel>>>,
}

impl Dialer {
    pub fn new(secret: &str, group: Name) -> Result<Self, BoxError> {
        let mut seed = [0; 32];
        let keys =
            hkdf::Salt::new(hkdf::HKDF_SHA256, b"halfmoon cluster").extract(secret.as_bytes());
        let derived =
            keys.expand(&[b"authority"], hkdf::HKDF_SHA256).and_then(|it| it.fill(&mut seed));
        derived.expect("a seed is as long as one hash");
        let authority_key = KeyPair::try_from([&ED25519_PREFIX[..], &seed].concat())?;
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "Halfmoon cluster");
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        let mut roots = RootCertStore::empty();
        roots.add(authority.self_signed(&authority_key)?.into())?;

        let (issuer, key) = (Issuer::new(authority, authority_key), KeyPair::generate()?);
        let chain =
            vec![CertificateParams::new([NODE_NAME.into()])?.signed_by(&key, &issuer)?.into()];
        let (roots, key) = (Arc::new(roots), PrivateKeyDer::from(key));
        let callers = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider());
        let server = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(callers.build()?)
            .with_single_cert(chain.clone(), key.clone_key())?;
        let client = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        Ok(Self {
            group,
            connector: Arc::new(client).into(),
            acceptor: Arc::new(server).into(),
            kept: Arc::default(),
        })
    }

    pub async fn dial(
        &self,
        address: &str,
        to: Option<NodeId>,
        purpose: Purpose,
    ) -> io::Result<Channel> {
        self.open(address, &Hello { group: self.group.clone(), to, purpose }).await
    }

    /// For a purpose that has one answer. The channel is kept for the next, so that an election need
    /// not wait for handshakes.
    pub async fn ask<Answer: DeserializeOwned>(
        &self,
        address: &str,
        to: Option<NodeId>,
        purpose: Purpose,
    ) -> io::Result<Answer> {
        let hello = Hello { group: self.group.clone(), to, purpose };
        let mut kept = self.kept.lock().remove(address);
        if let Some(channel) = &mut kept
            && within(CONNECT_PATIENCE, greet(channel, &hello)).await.is_err()
        {
            kept = None;
        }
        let mut channel = match kept {
            Some(channel) => channel,
            None => self.open(address, &hello).await?,
        };
        let answer = within(OPENING_PATIENCE, receive(&mut channel)).await?;
        self.kept.lock().insert(address.into(), channel);
        Ok(answer)
    }

    async fn open(&self, address: &str, hello: &Hello) -> io::Result<Channel> {
        within(OPENING_PATIENCE, async {
            let socket = within(CONNECT_PATIENCE, TcpStream::connect(address)).await?;
            // What a channel had not delivered when it was given up must not arrive later, after it
            // has been sent again on another.
            socket.set_zero_linger()?;
            let name = ServerName::try_from(NODE_NAME).expect("the name is valid");
            let secured = self.connector.connect(name, buffered(socket)?).await;
            let mut channel = secured.map_err(blame_the_secret)?.into();
            greet(&mut channel, hello).await.map(|()| channel)
        })
        .await
    }

    /// The caller waits for an [`Acceptance`].
    pub async fn accept(&self, socket: TcpStream) -> io::Result<(Hello, Channel)> {
        within(OPENING_PATIENCE, async {
            let mut channel = self.acceptor.accept(buffered(socket)?).await?.into();
            Ok((receive(&mut channel).await?, channel))
        })
        .await
    }
}

async fn greet(channel: &mut Channel, hello: &Hello) -> io::Result<()> {
    send(channel, hello).await?;
    receive::<Acceptance>(channel).await?.map_err(io::Error::other)
}

fn buffered(socket: TcpStream) -> io::Result<BufReader<TcpStream>> {
    socket.set_nodelay(true)?;
    Ok(BufReader::with_capacity(READ_BYTES, socket))
}

fn blame_the_secret(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::InvalidData => {
            io::Error::other("it has another secret, or that is not its --cluster-port")
        }
        _ => error,
    }
}

pub async fn within<T>(
    patience: Duration,
    step: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let late = |_| io::Error::new(ErrorKind::TimedOut, "it did not answer in time");
    tokio::time::timeout(patience, step).await.map_err(late)?
}

pub async fn send(
    channel: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> io::Result<()> {
    let mut bytes = postcard::to_io(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = bytes.len() as u32 - 4;
    bytes[..4].copy_from_slice(&length.to_be_bytes());
    channel.write_all(&bytes).await?;
    channel.flush().await
}

/// A channel is of no further use if this is cancelled.
pub async fn receive<Message: DeserializeOwned>(
    channel: &mut (impl AsyncRead + Unpin),
) -> io::Result<Message> {
    let length = channel.read_u32().await?;
    if length > MESSAGE_BYTES {
        return Err(io::Error::other(format!("a message of {length} bytes is too long")));
    }
    let mut bytes = vec![0; length as usize];
    channel.read_exact(&mut bytes).await?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}
