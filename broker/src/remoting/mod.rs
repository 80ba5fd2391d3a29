//! The Remoting front end: name server and broker in one, the same on every port.
//!
//! It translates between frames and commands or reads, and holds no rule. [`connection`] moves the
//! bytes, [`dispatch`] names each request's handler and what it needs to pass the [`door`], and the
//! handlers are methods of [`Session`].

mod connection;
mod consumers;
mod dispatch;
mod door;
mod lookup;
mod membership;
mod pull;
mod rejection;
mod replies;
mod routes;
mod send;
mod session;
mod tools;
mod transactions;

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use self::dispatch::Reply;
use self::rejection::Rejection;
use self::session::Session;
use crate::broker::Broker;

/// Accepts connections until `stop`.
pub async fn serve(listener: TcpListener, broker: Arc<Broker>, stop: CancellationToken) {
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((socket, _)) => {
                broker.tasks.spawn(connection::serve(socket, broker.clone(), stop.child_token()));
            }
            Err(error) => {
                warn!("cannot accept a connection: {error}; check the limit on open files");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
