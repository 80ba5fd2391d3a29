//! The gRPC front end, for RocketMQ 5's SDKs: what Apache runs as a separate proxy.
//!
//! It translates between calls and commands or reads, and holds no rule. [`connection`] runs a
//! socket's calls, [`wire`] reads and writes their messages, and [`dispatch`] names each one's
//! handler.

mod connection;
mod delivered;
mod dispatch;
mod door;
mod receive;
mod rejection;
mod routes;
mod send;
mod session;
mod telemetry;
#[cfg(test)]
mod tests;
mod transactions;
mod wire;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use self::door::Call;
use self::rejection::Rejection;
use crate::broker::Broker;
use crate::ports::{self, Protocol};

/// Accepts connections until `stop`.
pub async fn serve(listener: ports::Listener, broker: Arc<Broker>, stop: CancellationToken) {
    let served = broker.clone();
    let serve = move |stream| connection::serve(stream, served.clone());
    ports::serve(listener, Protocol::Grpc, broker, stop, serve).await;
}
