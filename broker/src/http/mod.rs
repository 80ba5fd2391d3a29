//! The HTTP API: each route hands its request to one operation of [`Admin`] and returns its answer
//! as JSON. The types are in [`halfmoon_protocol::api`].

mod api;
mod console;
mod extract;
mod health;
mod openapi;
mod problem;
mod same_origin;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use axum::middleware;
use futures_util::FutureExt;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::admin::Admin;
use crate::broker::Broker;

const REQUEST_BYTES: usize = 256 << 10;
const STOP_GRACE: Duration = Duration::from_secs(2);

/// Answers requests until `stop`, and gives those under way a moment to finish.
pub async fn serve(listener: TcpListener, broker: Arc<Broker>, stop: CancellationToken) {
    let hosts = same_origin::Hosts::new(&broker.settings);
    let app = api::routes()
        .merge(health::routes())
        .merge(console::routes())
        .layer(DefaultBodyLimit::max(REQUEST_BYTES))
        .layer(middleware::map_response(problem::from_rejection))
        .layer(middleware::from_fn_with_state(hosts, same_origin::guard))
        .with_state(Admin::new(broker))
        .into_make_service_with_connect_info::<SocketAddr>();
    let serving = axum::serve(listener, app).with_graceful_shutdown(stop.clone().cancelled_owned());
    tokio::select! {
        _never_fails = serving => {}
        () = stop.cancelled().then(|()| sleep(STOP_GRACE)) => {}
    }
}
