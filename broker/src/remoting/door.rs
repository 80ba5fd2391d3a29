//! The way from a request to its handler. Handlers are methods of [`Session`], and a [`Door`] gives
//! the session only to a request that states what it needs, so none can be added unguarded.

use std::sync::Arc;
use std::time::{Duration, Instant};

use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::codes::{request, response};

use super::{Rejection, Reply, Session, dispatch};
use crate::access::{Caller, Denied, Need};

/// How long a connection goes unheard after a wrong secret. A client with a stale one repeats it at
/// any rate, and would otherwise use up the guesses of every client on its machine.
const PAUSE_AFTER_WRONG_SECRET: Duration = Duration::from_secs(5);

pub struct Door<'a> {
    session: &'a Arc<Session>,
    caller: Caller,
}

impl<'a> Door<'a> {
    /// Opens if the request's user meets all of `needs`.
    pub fn needs<'n>(
        &self,
        needs: impl IntoIterator<Item = Need<'n>>,
    ) -> Result<&'a Arc<Session>, Denied> {
        self.session.broker.access.check(&self.caller, needs).map(|()| self.session)
    }

    /// Like [`needs`](Self::needs), for a handler that keeps the session.
    pub fn needs_owned<'n>(
        &self,
        needs: impl IntoIterator<Item = Need<'n>>,
    ) -> Result<Arc<Session>, Denied> {
        self.needs(needs).cloned()
    }

    /// Opens for nobody, too.
    pub fn needs_nothing(&self) -> &'a Arc<Session> {
        self.session
    }

    /// Has the writer apply the command of `reply` only if the user is allowed the topic of the
    /// stored message that it names.
    pub fn needs_stored_topic(&self, reply: Reply) -> Reply {
        match reply {
            Reply::Written(command, respond) => {
                Reply::Written(self.caller.on_stored_message(command), respond)
            }
            _ => unreachable!("a request that names a stored message is a command"),
        }
    }
}

impl Session {
    pub fn dispatch(self: &Arc<Self>, frame: Frame) -> Result<Reply, Rejection> {
        let caller = match self.sender_of(&frame) {
            Ok(caller) => {
                self.link.trust();
                caller
            }
            // Apache's name servers ask for no signature, so some clients give them none.
            Err(_) if frame.code == request::ROUTE => Caller::default(),
            Err(rejection) => return Err(rejection),
        };
        dispatch::serve(&Door { session: self, caller }, frame)
    }

    /// A connection stays with one user, since checks and replies are sent to the connection.
    fn sender_of(&self, request: &Frame) -> Result<Caller, Rejection> {
        let access = &self.broker.access;
        if access.is_open() {
            return Ok(Caller::default());
        }
        let known = self.peer.caller();
        if let Some((until, denied)) = &*self.unheard.lock()
            && Instant::now() < *until
        {
            return Err(denied.clone().into());
        }
        let caller = access.sender_of_request(self.peer.address.ip(), &known, request);
        let caller = caller.inspect_err(|denied| {
            if *denied != Denied::Unsigned && !known.is_user() {
                let until = Instant::now() + PAUSE_AFTER_WRONG_SECRET;
                *self.unheard.lock() = Some((until, denied.clone()));
            }
            if request.code != request::ROUTE {
                self.broker.warnings.count_denial(self.peer.address, denied);
            }
        })?;
        if caller != known {
            if known.is_user() {
                let why = "another user has signed on this connection; open one for each user";
                return Err(Rejection::new(response::NO_PERMISSION, why));
            }
            self.peer.set_caller(caller.clone());
        }
        Ok(caller)
    }

    /// For what a request turns out to need once its handler is under way, or needs for long.
    pub fn check_access<'n>(
        &self,
        needs: impl IntoIterator<Item = Need<'n>>,
    ) -> Result<(), Denied> {
        self.peer.check_access(&self.broker.access, needs)
    }
}
