//! The Remoting front end: name server and broker in one, the same on every port.
//!
//! It translates between frames and commands or reads, and holds no rule. [`connection`] moves the
//! bytes, [`dispatch`] names each request's handler and what it needs to pass the [`door`], and the
//! handlers are methods of [`Session`].

mod connection;
mod consumers;
mod dispatch;
mod door;
mod held;
mod lookup;
mod membership;
mod output;
mod pull;
mod rejection;
mod replies;
mod routes;
mod send;
mod session;
mod tools;
mod transactions;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use self::dispatch::Reply;
use self::rejection::Rejection;
use self::session::Session;
use crate::broker::Broker;
use crate::ports::{self, Protocol};

/// Accepts connections until `stop`.
pub async fn serve(listener: ports::Listener, broker: Arc<Broker>, stop: CancellationToken) {
    let shared = broker.clone();
    let serve_one = move |stream| connection::serve(stream, shared);
    ports::serve(listener, Protocol::Remoting, broker, stop, serve_one).await;
}
