//! The routes that tell how the broker is doing, to people, to Prometheus and to supervisors.

use axum::Json;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use halfmoon_protocol::api;

use super::api::Answer;
use super::guard::{ANYONE, OBSERVER};
use super::openapi::Routes;
use crate::admin::{Admin, AdminError};

/// Those that are not JSON, and so no part of the API's description.
pub fn routes(routes: Routes) -> Routes {
    routes
        .add_plain("/metrics", OBSERVER, get(metrics))
        .add_plain("/healthz", ANYONE, get("alive\n"))
        .add_plain("/readyz", ANYONE, get(readiness))
}

pub async fn status(State(admin): State<Admin>) -> Answer<api::Status> {
    admin.status().await.map(Json)
}

pub async fn history(State(admin): State<Admin>) -> Json<Vec<api::Sample>> {
    Json(admin.history())
}

pub async fn doctor(State(admin): State<Admin>) -> Answer<Vec<api::Finding>> {
    admin.doctor().await.map(Json)
}

async fn metrics(State(admin): State<Admin>) -> Result<impl IntoResponse, AdminError> {
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], admin.metrics().await?))
}

async fn readiness(State(admin): State<Admin>) -> Result<String, AdminError> {
    admin.readiness().await
}
