//! The routes that manage users.

use axum::Json;
use axum::extract::{Path, State};
use axum::response::NoContent;
use halfmoon_protocol::{Name, api};

use super::api::Answer;
use super::extract::Caller;
use crate::admin::{Admin, AdminError};
use crate::rules::ChangeUsers;

pub async fn users(State(admin): State<Admin>) -> Json<Vec<api::User>> {
    Json(admin.users())
}

pub async fn add_users(
    State(admin): State<Admin>,
    Caller(actor): Caller,
    Json(users): Json<Vec<api::NewUser>>,
) -> Answer<Vec<api::User>> {
    admin.change_users(ChangeUsers::Add(users), actor).await.map(Json)
}

pub async fn grant(
    State(admin): State<Admin>,
    Path(user): Path<Name>,
    Caller(actor): Caller,
    Json(grants): Json<Vec<api::Grant>>,
) -> Answer<Vec<api::User>> {
    admin.change_users(ChangeUsers::Grant(user, grants), actor).await.map(Json)
}

pub async fn revoke(
    State(admin): State<Admin>,
    Path(user): Path<Name>,
    Caller(actor): Caller,
    Json(grants): Json<Vec<api::Grant>>,
) -> Answer<Vec<api::User>> {
    admin.change_users(ChangeUsers::Revoke(user, grants), actor).await.map(Json)
}

pub async fn remove_user(
    State(admin): State<Admin>,
    Path(name): Path<Name>,
    Caller(actor): Caller,
) -> Result<NoContent, AdminError> {
    let change = ChangeUsers::Remove { name, may_open: false };
    admin.change_users(change, actor).await.map(|_| NoContent)
}
