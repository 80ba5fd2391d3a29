//! How every port takes a connection, before any front end sees it.
//!
//! A connection gets a [seat](seats), and ten seconds to say its first byte and to shake hands. TLS
//! and plain text share each port, as they do in RocketMQ, and that byte tells them apart.

mod advertised;
mod authority;
mod buffers;
mod certificates;
mod plain_text;
mod relayed;
mod seats;
mod stream;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::advertised::Advertised;
use self::buffers::Pool;
pub use self::buffers::Share;
pub use self::certificates::{CertificateError, Certificates};
pub use self::relayed::{Deputy, Origin, Relayed};
use self::seats::{Seat, Seats};
pub use self::stream::{Link, Stream};
use crate::broker::Broker;
use crate::warnings::Warnings;
use crate::{Settings, TlsMode};

/// How often a connection looks whether the writer's queue has room again.
pub const FULL_PAUSE: Duration = Duration::from_millis(20);
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
const LINGER: Duration = Duration::from_secs(1);
/// How a TLS handshake starts. No Remoting frame and no HTTP request does.
const TLS_FIRST_BYTE: u8 = 0x16;
/// Operators have seats of their own, so that they can look at a broker that clients have filled.
const HTTP_CONNECTIONS: usize = 512;

/// What a port speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Protocol {
    Remoting,
    Http,
    Grpc,
}

/// Where a front end's connections come from.
pub enum Listener {
    Port(TcpListener),
    /// The nodes of a cluster, which have accepted them.
    Relayed(mpsc::UnboundedReceiver<Relayed>),
}

/// What the ports share.
pub struct Ports {
    pub certificates: Arc<Certificates>,
    pub warnings: Arc<Warnings>,
    tls: TlsMode,
    clients: Arc<Seats>,
    operators: Arc<Seats>,
    trusted_buffers: Arc<Pool>,
    strangers_buffers: Arc<Pool>,
    /// What held requests take beyond each connection's own allowance.
    pub held_bytes: AtomicUsize,
}

impl Ports {
    pub fn new(settings: &Settings) -> Result<Self, CertificateError> {
        // A store that cannot open a file stops the broker, so sockets never take them all.
        let files = rlimit::Resource::NOFILE.get_soft().map_or(usize::MAX, |files| files as usize);
        if files / 2 < settings.max_connections {
            tracing::warn!(
                "at most {} clients can connect, half the limit on open files; raise it with \
                 `ulimit -n`",
                files / 2
            );
        }
        Ok(Self {
            certificates: Certificates::load(settings)?.into(),
            warnings: Arc::default(),
            tls: settings.tls.mode,
            clients: Seats::new(settings.max_connections.min(files / 2)),
            operators: Seats::new(HTTP_CONNECTIONS.min(files / 8)),
            trusted_buffers: Pool::new(64 << 10, 512 << 20),
            // A signature covers the body, so a stranger's first frame may be a whole large send.
            strangers_buffers: Pool::new(8 << 10, 128 << 20),
            held_bytes: AtomicUsize::new(0),
        })
    }

    /// Strangers have a pool of their own, so that they cannot get anyone else closed.
    pub fn buffers(&self, is_trusted: bool) -> &Arc<Pool> {
        if is_trusted { &self.trusted_buffers } else { &self.strangers_buffers }
    }

    /// Says how much a connection ties up now, and warns of those that this closes.
    pub fn hold(&self, share: &mut Share, bytes: usize) {
        for _ in 0..share.hold(bytes) {
            let why = "their clients had stopped reading, or had sent only part of a frame";
            self.warnings.count_closed("to free memory", why);
        }
    }
}

/// Accepts connections until `stop`, and runs `serve_one` for each in a task of its own.
pub async fn serve<Served: Future<Output = ()> + Send + 'static>(
    listener: Listener,
    protocol: Protocol,
    broker: Arc<Broker>,
    stop: CancellationToken,
    serve_one: impl FnOnce(Stream) -> Served + Clone + Send + 'static,
) {
    let (ports, tasks) = (broker.ports.clone(), broker.tasks.clone());
    match listener {
        Listener::Port(port) => accept(port, protocol, ports, tasks, stop, serve_one).await,
        Listener::Relayed(mut arrivals) => {
            while let Some(Some(relayed)) = stop.run_until_cancelled(arrivals.recv()).await {
                tasks.spawn(serve_one.clone()(Stream::relayed(relayed, stop.child_token())));
            }
        }
    }
}

/// Like [`serve`], for a port that may have no broker behind it.
pub async fn accept<Served: Future<Output = ()> + Send>(
    listener: TcpListener,
    protocol: Protocol,
    ports: Arc<Ports>,
    tasks: TaskTracker,
    stop: CancellationToken,
    serve_one: impl FnOnce(Stream) -> Served + Clone + Send + 'static,
) {
    let Ports { clients, operators, warnings, .. } = &*ports;
    let seats = if protocol == Protocol::Http { operators } else { clients };
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let (socket, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                warnings.count_closed("that could not be accepted", error);
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let closing = stop.child_token();
        let Some(seat) = seats.take(closing.clone()) else {
            let why = format_args!("{} are open; raise --max-connections", seats.limit);
            warnings.count_closed("over the limit", why);
            continue;
        };
        let (shared, serve_one) = (ports.clone(), serve_one.clone());
        tasks.spawn(async move {
            // Boxed, so that an idle connection's task keeps no room for a handshake.
            let greeting = Box::pin(greet(socket, seat, protocol, &shared));
            match closing.run_until_cancelled(timeout(HANDSHAKE_PATIENCE, greeting)).await {
                Some(Ok(Ok(Some(stream)))) => serve_one(stream).await,
                Some(Ok(Err(error))) => {
                    shared.warnings.count_closed("over TLS", format_args!("{peer}: {error}"));
                }
                // Health probes connect and leave.
                Some(Ok(Ok(None)) | Err(_)) | None => {}
            }
        });
    }
}

/// The connection, ready for its front end, unless it has left without a word.
async fn greet(
    mut socket: TcpStream,
    seat: Seat,
    protocol: Protocol,
    ports: &Ports,
) -> io::Result<Option<Stream>> {
    let mut first = [0];
    let (Ok(1), Ok(peer), Ok(local)) =
        (socket.peek(&mut first).await, socket.peer_addr(), socket.local_addr())
    else {
        return Ok(None);
    };
    _ = socket.set_nodelay(true);
    let link = Link::new(peer, local, first == [TLS_FIRST_BYTE], seat);
    if link.is_tls {
        Stream::secured(socket, link, ports.certificates.acceptor(protocol)).await.map(Some)
    } else if ports.tls == TlsMode::Required {
        _ = plain_text::refuse(&mut socket, protocol).await;
        linger(socket).await;
        Err(io::Error::other("it spoke plain text, and --tls is required"))
    } else {
        Ok(Some(Stream::plain(socket, link)))
    }
}

/// Lets a refused client read why. Closing on unread input would reset the connection first.
async fn linger(mut socket: TcpStream) {
    _ = socket.shutdown().await;
    _ = timeout(LINGER, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
}
