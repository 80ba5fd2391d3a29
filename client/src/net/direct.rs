//! Bare requests to one server, for tools that need more than producers and consumers do.

use std::time::Duration;

use halfmoon_protocol::remoting::{Frame, Header};
use serde::de::DeserializeOwned;

use super::{Dialer, Endpoint};
use crate::{Credentials, RequestError};

/// One name server or broker, which is dialled when it is first asked and after each loss.
/// Nothing is retried.
pub struct Direct(Endpoint);

impl Direct {
    /// The server at `HOST:PORT`, which gets `patience` for each connection and each answer.
    pub fn new(address: &str, patience: Duration) -> Self {
        Self(Endpoint::name_server(address.into(), Dialer::new(patience)))
    }

    /// Speaks TLS to it. The default, `None`, is plain text.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn tls(mut self, tls: impl Into<Option<crate::Tls>>) -> Self {
        self.0.dialer.tls = tls.into();
        self
    }

    /// Signs every request as this user. The default, `None`, signs nothing.
    #[must_use]
    pub fn credentials(mut self, credentials: impl Into<Option<Credentials>>) -> Self {
        self.0.dialer.credentials = credentials.into();
        self
    }

    /// Its `HOST:PORT`.
    pub fn address(&self) -> &str {
        &self.0.name
    }

    /// Whether a connection is open now.
    pub fn is_connected(&self) -> bool {
        self.0.live_connection().is_some()
    }

    /// The response to `request`. Any code but success is [`RequestError::Refused`].
    pub async fn call(&self, request: Frame) -> Result<Frame, RequestError> {
        Ok(self.0.call(request).await?.frame)
    }

    /// As [`call`](Self::call), and gives the response's fields.
    pub async fn header<H: Header>(&self, request: Frame) -> Result<H, RequestError> {
        self.0.call(request).await?.header()
    }

    /// As [`call`](Self::call), and gives the response's body.
    pub async fn json<Body: DeserializeOwned>(&self, request: Frame) -> Result<Body, RequestError> {
        self.0.call(request).await?.json()
    }
}
