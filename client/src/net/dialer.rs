//! How a socket is opened: in plain text or over TLS, within a time limit, and for which user.

use std::io;
use std::time::Duration;

use halfmoon_protocol::Credentials;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

#[cfg(feature = "tls")]
pub(crate) use crate::tls::objection as tls_objection;

#[cfg(not(feature = "tls"))]
pub(crate) fn tls_objection(_: &dyn std::error::Error) -> Option<String> {
    None
}

/// What is written may stay in it until it is flushed.
pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

#[derive(Clone, Debug)]
pub(crate) struct Dialer {
    /// How long to wait for a connection, and for each answer on it.
    pub patience: Duration,
    pub credentials: Option<Credentials>,
    #[cfg(feature = "tls")]
    pub tls: Option<crate::Tls>,
}

impl Dialer {
    pub fn new(patience: Duration) -> Self {
        Self {
            patience,
            credentials: None,
            #[cfg(feature = "tls")]
            tls: None,
        }
    }

    pub async fn dial(&self, address: &str) -> io::Result<Box<dyn Socket>> {
        let dial = async {
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            #[cfg(feature = "tls")]
            if let Some(tls) = &self.tls {
                return Ok(Box::new(tls.secure(socket, address).await?) as Box<dyn Socket>);
            }
            Ok(Box::new(socket) as Box<dyn Socket>)
        };
        tokio::time::timeout(self.patience, dial).await?
    }
}
