//! An accepted connection as front ends see it: bytes both ways, and what is known of its other end.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, BufReader, DuplexStream, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;

use super::seats::Seat;
use super::{Advertised, Deputy, Origin, Relayed};

/// rustls asks the socket for 4 KiB at a time, which would be a system call for every few messages.
const TLS_READ_BYTES: usize = 32 << 10;

/// What is known of a connection. Its seat is free again once the last of these is dropped.
pub struct Link {
    pub peer: SocketAddr,
    /// The address that the client reached.
    pub local: SocketAddr,
    pub is_tls: bool,
    /// Fires when the broker stops, or wants this connection gone.
    pub closing: CancellationToken,
    /// The node that accepted it, in a cluster. Its seat is there.
    pub relay: Option<Box<Advertised>>,
    pub deputy: Option<Box<Deputy>>,
    is_trusted: AtomicBool,
    place: Place,
}

enum Place {
    Here(Seat),
    /// With the way to tell its relay that it is trusted.
    Relayed(CancellationToken),
}

impl Link {
    pub(super) fn new(peer: SocketAddr, local: SocketAddr, is_tls: bool, seat: Seat) -> Arc<Self> {
        let closing = seat.closing.clone();
        Arc::new(Self {
            peer,
            local,
            is_tls,
            closing,
            relay: None,
            deputy: None,
            is_trusted: false.into(),
            place: Place::Here(seat),
        })
    }

    /// Lifts the limits of a stranger, because a request on this connection has been let in.
    pub fn trust(&self) {
        if !self.is_trusted() {
            self.is_trusted.store(true, Relaxed);
            match &self.place {
                Place::Here(seat) => seat.keep(),
                Place::Relayed(welcome) => welcome.cancel(),
            }
        }
    }

    pub fn is_trusted(&self) -> bool {
        self.is_trusted.load(Relaxed)
    }
}

/// What is written may stay in the stream until it is flushed.
pub struct Stream {
    socket: Socket,
    link: Arc<Link>,
}

enum Socket {
    Plain(TcpStream),
    Relayed(DuplexStream),
    Tls(Box<TlsStream<BufReader<TcpStream>>>),
}

impl Stream {
    pub(super) fn plain(socket: TcpStream, link: Arc<Link>) -> Self {
        Self { socket: Socket::Plain(socket), link }
    }

    pub(super) fn relayed(relayed: Relayed, closing: CancellationToken) -> Self {
        let Relayed { origin, pipe, welcome } = relayed;
        let Origin { peer, local, is_tls, advertised, deputy } = origin;
        let (relay, is_trusted) = (Some(advertised.into()), false.into());
        let (place, deputy) = (Place::Relayed(welcome), deputy.map(Box::new));
        let link = Link { peer, local, is_tls, closing, relay, deputy, is_trusted, place };
        Self { socket: Socket::Relayed(pipe), link: link.into() }
    }

    pub(super) async fn secured(
        socket: TcpStream,
        link: Arc<Link>,
        acceptor: TlsAcceptor,
    ) -> io::Result<Self> {
        let socket = BufReader::with_capacity(TLS_READ_BYTES, socket);
        match acceptor.accept(socket).into_fallible().await {
            Ok(socket) => Ok(Self { socket: Socket::Tls(socket.into()), link }),
            Err((error, socket)) => {
                super::linger(socket.into_inner()).await;
                Err(error)
            }
        }
    }

    pub fn link(&self) -> &Arc<Link> {
        &self.link
    }

    fn writer(&mut self) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        Pin::new(match &mut self.socket {
            Socket::Plain(socket) => socket,
            Socket::Relayed(pipe) => pipe,
            Socket::Tls(socket) => socket,
        })
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let socket = match &mut self.socket {
            Socket::Plain(socket) => return Pin::new(socket).poll_read(context, buffer),
            Socket::Relayed(pipe) => return Pin::new(pipe).poll_read(context, buffer),
            Socket::Tls(socket) => socket,
        };
        // Each read gives one record. Gathering all that have arrived lets their commands share a
        // sync. An end or an error after the first shows again at the next call.
        let mut filled = buffer.filled().len();
        ready!(Pin::new(&mut *socket).poll_read(context, buffer))?;
        while buffer.remaining() > 0 && buffer.filled().len() > filled {
            filled = buffer.filled().len();
            _ = Pin::new(&mut *socket).poll_read(context, buffer);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.writer().poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer().poll_shutdown(context)
    }
}
