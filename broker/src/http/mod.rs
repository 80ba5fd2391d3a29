//! The HTTP API: each route hands its request to one operation of [`Admin`] and returns its answer
//! as JSON. The types are in [`halfmoon_protocol::api`].

mod api;
mod cluster;
mod console;
mod extract;
mod guard;
mod health;
mod openapi;
pub mod problem;
mod same_origin;
mod shards;
mod sign_in;
mod users;

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{ConnectInfo, DefaultBodyLimit};
use axum::middleware;
use axum::{Extension, Router};
use futures_util::StreamExt;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::time::{sleep, timeout};
use tokio_io_timeout::TimeoutStream;
use tokio_util::sync::CancellationToken;

use crate::admin::Admin;
use crate::broker::Broker;
use crate::ports::{self, Protocol, Stream};

const REQUEST_BYTES: usize = 256 << 10;
const HEAD_BYTES: usize = 64 << 10;
/// How long a connection may take to send its next request's head, and again for its body.
const READ_PATIENCE: Duration = Duration::from_secs(30);
/// How long a client may leave an answer unread.
const WRITE_PATIENCE: Duration = Duration::from_secs(120);
const STOP_GRACE: Duration = Duration::from_secs(2);

/// Answers requests until `stop`, and gives those under way a moment to finish.
pub async fn serve(listener: ports::Listener, broker: Arc<Broker>, stop: CancellationToken) {
    let hosts = same_origin::Hosts::new(&broker);
    let app = console::routes(health::routes(api::routes()))
        .described_at("/api/openapi.json")
        .layer(Extension(sign_in::SignIns::new(broker.clone())))
        .layer(Extension(broker.clone()))
        .layer(DefaultBodyLimit::max(REQUEST_BYTES))
        .layer(middleware::map_response(problem::from_rejection))
        .layer(middleware::from_fn_with_state(hosts, same_origin::guard));
    let admin = Admin::new(broker.clone());
    let serve = move |stream: Stream| {
        let app = app.with_state(admin.reached_at(stream.link().local.ip()));
        serve_one(stream, app)
    };
    ports::serve(listener, Protocol::Http, broker, stop, serve).await;
}

pub async fn serve_one(stream: Stream, app: Router) {
    let (link, app) = (stream.link().clone(), TowerToHyperService::new(app));
    let service = service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(ConnectInfo(link.peer));
        request.extensions_mut().insert(link.clone());
        app.call(request.map(|body| {
            Body::from_stream(Body::new(body).into_data_stream().take_until(sleep(READ_PATIENCE)))
        }))
    });
    let mut stream = TimeoutStream::new(stream);
    stream.set_write_timeout(Some(WRITE_PATIENCE));
    let stream = Box::pin(stream);
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(READ_PATIENCE).max_buf_size(HEAD_BYTES);
    let mut serving = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    if link.closing.run_until_cancelled(&mut serving).await.is_none() && link.is_trusted() {
        serving.as_mut().graceful_shutdown();
        _ = timeout(STOP_GRACE, serving).await;
    }
}
