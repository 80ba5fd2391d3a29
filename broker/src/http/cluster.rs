//! The routes about a cluster's nodes.

use axum::Json;
use axum::extract::{Path, State};
use halfmoon_protocol::api;

use super::api::Answer;
use super::extract::Caller;
use crate::admin::Admin;

pub async fn show(State(admin): State<Admin>) -> Answer<api::Cluster> {
    admin.cluster().await.map(Json)
}

pub async fn shards(State(admin): State<Admin>) -> Answer<Vec<api::Shard>> {
    admin.shards().await.map(Json)
}

pub async fn add(
    State(admin): State<Admin>,
    Caller(actor): Caller,
    Json(node): Json<api::NodeAddress>,
) -> Answer<api::Cluster> {
    admin.add_node(&node.address, actor).await.map(Json)
}

pub async fn remove(
    State(admin): State<Admin>,
    Path(address): Path<String>,
    Caller(actor): Caller,
) -> Answer<api::Cluster> {
    admin.remove_node(&address, actor).await.map(Json)
}

pub async fn transfer(
    State(admin): State<Admin>,
    Caller(actor): Caller,
    Json(how): Json<api::Transfer>,
) -> Answer<api::NodeAddress> {
    admin.transfer(how.to.as_deref(), actor).await.map(Json)
}

pub async fn digests(
    State(admin): State<Admin>,
    Json(api::Nothing {}): Json<api::Nothing>,
) -> Answer<api::DigestsStarted> {
    admin.start_digests().await.map(Json)
}
