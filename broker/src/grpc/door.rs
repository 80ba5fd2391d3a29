//! The way from a call to its handler. Handlers are methods of [`Call`], and a [`Door`] gives that
//! only to a request that states what it needs, so none can be added unguarded.

use std::sync::Arc;

use halfmoon_protocol::grpc::{Code, header};
use halfmoon_protocol::limits;
use halfmoon_protocol::remoting::Language;
use hyper::HeaderMap;

use super::Rejection;
use super::connection::Connection;
use super::session::Session;
use crate::access::{Caller, Need};
use crate::broker::Broker;

/// Who makes a call.
pub struct Call {
    pub connection: Arc<Connection>,
    pub session: Arc<Session>,
    pub caller: Caller,
}

pub struct Door(Call);

impl Door {
    /// Goes by the headers alone, so a stranger's request is never read.
    pub fn new(connection: Arc<Connection>, headers: &HeaderMap) -> Result<Self, Rejection> {
        let Connection { broker, link, .. } = &*connection;
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or("");
        let (signature, date) = (text(header::AUTHORIZATION), text(header::DATE_TIME));
        // It holds the name of the client's machine, which need not be ASCII.
        let client =
            headers.get(header::CLIENT_ID).map(|id| String::from_utf8_lossy(id.as_bytes()));
        let known = client.as_deref().map(|id| connection.caller_of(id)).unwrap_or_default();
        let caller = broker.access.sender_of_call(link.peer.ip(), &known, signature, date);
        let caller =
            caller.inspect_err(|denied| broker.warnings.count_denial(link.peer, denied))?;
        link.trust();

        let client = client.filter(|id| (1..=limits::CLIENT_ID_BYTES).contains(&id.len()));
        let client = client.ok_or_else(|| {
            let (name, limit) = (header::CLIENT_ID, limits::CLIENT_ID_BYTES);
            Rejection::new(Code::ClientIdRequired, format!("send {name}, of 1 to {limit} bytes"))
        })?;
        let session = connection.session(&client, || {
            let language = match text(header::LANGUAGE) {
                "HTTP" => Language::NODE,
                "GOLANG" => Language::named("GO"),
                "DOT_NET" => Language::named("DOTNET"),
                name => Language::named(name),
            };
            Session::start(broker.clone(), link.peer, &client, language)
        })?;

        // A client id stays with one user, since checks are sent to the client.
        if caller.name().is_some() && caller != session.peer.caller() {
            if session.peer.caller().is_user() {
                let why = "another user has this client id on this connection; choose another";
                return Err(Rejection::new(Code::Forbidden, why));
            }
            session.peer.set_caller(caller.clone());
        }
        Ok(Self(Call { connection, session, caller }))
    }

    /// Opens if the call's user meets all of `needs`.
    pub fn needs<'n>(self, needs: impl IntoIterator<Item = Need<'n>>) -> Result<Call, Rejection> {
        self.0.check_access(needs).map(|()| self.0)
    }
}

impl Call {
    pub fn broker(&self) -> &Arc<Broker> {
        &self.connection.broker
    }

    /// For what a call turns out to need once its handler is under way, or needs for long.
    pub fn check_access<'n>(
        &self,
        needs: impl IntoIterator<Item = Need<'n>>,
    ) -> Result<(), Rejection> {
        Ok(self.broker().access.check(&self.caller, needs)?)
    }
}
