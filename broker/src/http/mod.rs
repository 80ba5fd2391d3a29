//! The HTTP API: each route hands its request to one operation of [`Admin`] and returns its answer
//! as JSON. The types are in [`halfmoon_protocol::api`].

mod problem;
mod same_origin;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post, put};
use axum::{Json, Router, middleware};
use futures_util::FutureExt;
use halfmoon_protocol::{Name, api};
use tokio::net::TcpListener;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::admin::{Admin, AdminError};
use crate::broker::Broker;

const REQUEST_BYTES: usize = 256 << 10;
const STOP_GRACE: Duration = Duration::from_secs(2);

type Answer<T> = Result<Json<T>, AdminError>;

/// Answers requests until `stop`, and gives those under way a moment to finish.
pub async fn serve(listener: TcpListener, broker: Arc<Broker>, stop: CancellationToken) {
    let hosts = same_origin::Hosts::new(&broker.settings);
    let app = routes()
        .layer(DefaultBodyLimit::max(REQUEST_BYTES))
        .layer(middleware::map_response(problem::from_rejection))
        .layer(middleware::from_fn_with_state(hosts, same_origin::guard))
        .with_state(Admin::new(broker));
    let serving = axum::serve(listener, app).with_graceful_shutdown(stop.clone().cancelled_owned());
    tokio::select! {
        _never_fails = serving => {}
        () = stop.cancelled().then(|()| sleep(STOP_GRACE)) => {}
    }
}

fn routes() -> Router<Admin> {
    Router::new()
        .route("/api/topics", get(topics).post(create_topic))
        .route("/api/topics/{topic}", get(topic).delete(delete_topic))
        .route("/api/groups", get(groups).post(create_group))
        .route("/api/groups/{group}", get(group).delete(delete_group))
        .route("/api/groups/{group}/retries", put(set_retries))
        .route("/api/groups/{group}/reset", post(reset))
        .route("/api/groups/{group}/dead-letters", get(dead_letters))
        .route("/api/groups/{group}/dead-letters/replay", post(replay))
}

async fn topics(State(admin): State<Admin>) -> Answer<Vec<api::Topic>> {
    admin.topics().await.map(Json)
}

async fn topic(State(admin): State<Admin>, Path(topic): Path<Name>) -> Answer<api::TopicDetail> {
    admin.topic(&topic).await.map(Json)
}

async fn create_topic(
    State(admin): State<Admin>,
    Json(topic): Json<api::NewTopic>,
) -> Answer<api::TopicDetail> {
    admin.create_topic(topic).await.map(Json)
}

async fn delete_topic(
    State(admin): State<Admin>,
    Path(topic): Path<Name>,
    Query(how): Query<api::Deletion>,
) -> Result<StatusCode, AdminError> {
    admin.delete_topic(&topic, how).await.map(|()| StatusCode::NO_CONTENT)
}

async fn groups(State(admin): State<Admin>) -> Answer<Vec<api::Group>> {
    admin.groups().await.map(Json)
}

async fn group(State(admin): State<Admin>, Path(group): Path<Name>) -> Answer<api::GroupDetail> {
    admin.group(&group).await.map(Json)
}

async fn create_group(
    State(admin): State<Admin>,
    Json(group): Json<api::NewGroup>,
) -> Answer<api::GroupDetail> {
    admin.create_group(group).await.map(Json)
}

async fn set_retries(
    State(admin): State<Admin>,
    Path(group): Path<Name>,
    Json(retries): Json<api::Retries>,
) -> Answer<api::GroupDetail> {
    admin.set_retries(&group, retries).await.map(Json)
}

async fn reset(
    State(admin): State<Admin>,
    Path(group): Path<Name>,
    Json(reset): Json<api::Reset>,
) -> Answer<Vec<api::Move>> {
    admin.reset(&group, reset).await.map(Json)
}

async fn delete_group(
    State(admin): State<Admin>,
    Path(group): Path<Name>,
    Query(how): Query<api::Deletion>,
) -> Result<StatusCode, AdminError> {
    admin.delete_group(&group, how).await.map(|()| StatusCode::NO_CONTENT)
}

async fn dead_letters(
    State(admin): State<Admin>,
    Path(group): Path<Name>,
    Query(page): Query<api::PageRequest>,
) -> Answer<api::Page<api::DeadLetter>> {
    admin.dead_letters(&group, page).await.map(Json)
}

async fn replay(
    State(admin): State<Admin>,
    Path(group): Path<Name>,
    Json(which): Json<api::Replay>,
) -> Answer<api::Replayed> {
    admin.replay(&group, which).await.map(Json)
}
