//! One name server or broker, through however many connections it takes.
//!
//! Brokers tie group membership to a connection, so a new one carries a heartbeat before anything
//! else.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use halfmoon_protocol::Name;
use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::codes::response;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::connection::{Connection, Owned, Reply};
use super::dialer::Dialer;
use super::groups::Groups;
use crate::RequestError;

pub(crate) struct Endpoint {
    /// A broker's name, or a name server's address.
    pub name: Name,
    /// Absent for a name server.
    groups: Option<Arc<Groups>>,
    pub(super) dialer: Dialer,
    current: Mutex<Current>,
    /// Held while dialling. Callers that queued behind a failed attempt share its error.
    last_failure: tokio::sync::Mutex<Option<(Instant, RequestError)>>,
    is_down: AtomicBool,
}

#[derive(Default)]
struct Current {
    address: Option<Name>,
    connection: Option<Owned>,
}

impl Endpoint {
    pub(super) fn name_server(address: Name, dialer: Dialer) -> Self {
        let server = Self::new(address.clone(), None, dialer);
        server.move_to(&address);
        server
    }

    pub(super) fn new(name: Name, groups: Option<Arc<Groups>>, dialer: Dialer) -> Self {
        let (current, last_failure, is_down) = Default::default();
        Self { name, groups, dialer, current, last_failure, is_down }
    }

    /// Follows a broker whose master is now at `address`.
    pub(super) fn move_to(&self, address: &str) {
        let mut current = self.current.lock();
        if current.address.as_deref() != Some(address) {
            *current = Current { address: Some(address.into()), connection: None };
        }
    }

    /// Whether the last attempt to connect failed.
    pub fn is_down(&self) -> bool {
        self.is_down.load(Ordering::Relaxed)
    }

    /// The connection, if one is open now.
    pub fn live_connection(&self) -> Option<Arc<Connection>> {
        let current = self.current.lock();
        current.connection.as_deref().filter(|connection| connection.is_open()).cloned()
    }

    pub async fn connection(&self) -> Result<Arc<Connection>, RequestError> {
        match self.live_connection() {
            Some(connection) => Ok(connection),
            // Boxed, so that every send's future need not have room for this rare one.
            None => Box::pin(self.reconnect()).await,
        }
    }

    /// Asks once, and gives the answer, whatever its code.
    pub async fn request(&self, frame: Frame) -> Result<Reply, RequestError> {
        self.connection().await?.request(frame, self.dialer.patience).await
    }

    /// Asks once. Any answer but success is an error.
    pub async fn call(&self, frame: Frame) -> Result<Reply, RequestError> {
        self.request(frame).await?.accepted()
    }

    async fn reconnect(&self) -> Result<Arc<Connection>, RequestError> {
        let asked_at = Instant::now();
        let mut last_failure = self.last_failure.lock().await;
        if let Some(connection) = self.live_connection() {
            return Ok(connection);
        }
        if let Some((_, error)) = last_failure.as_ref().filter(|(at, _)| *at > asked_at) {
            return Err(error.clone());
        }
        let dialled = self.dial().await;
        self.is_down.store(dialled.is_err(), Ordering::Relaxed);
        *last_failure = dialled.as_ref().err().map(|error| (Instant::now(), error.clone()));
        if let (Err(_), Some(groups)) = (&dialled, &self.groups) {
            groups.trouble.notify_one();
        }
        dialled
    }

    async fn dial(&self) -> Result<Arc<Connection>, RequestError> {
        let address = self.current.lock().address.clone();
        let address =
            address.ok_or_else(|| RequestError::NoMaster { broker: self.name.clone() })?;
        let owned = Connection::open(address.clone(), &self.dialer, self.groups.clone()).await?;
        if let Some(groups) = &self.groups {
            let reply = owned.request(groups.heartbeat(), self.dialer.patience).await?;
            // One group that is forbidden must not keep the client from all its other work.
            if reply.frame.code != response::NO_PERMISSION {
                reply.accepted()?;
            }
            groups.on_reconnect();
        }
        let mut current = self.current.lock();
        if current.address.as_ref() != Some(&address) {
            return Err(RequestError::Disconnected { address });
        }
        Ok(Arc::clone(current.connection.insert(owned)))
    }
}
