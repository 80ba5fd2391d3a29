//! The routes of the API. Each hands its request to one operation of [`Admin`].

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, NoContent, Response};
use axum::{Extension, Json};
use halfmoon_protocol::api::{self, ExportFormat, Page, PageRequest};
use halfmoon_protocol::{Name, names};
use serde_json::json;

use super::extract::{Caller, Filtered};
use super::guard::*;
use super::openapi::{Operation, Returns, Routes};
use super::{cluster, health, sign_in, users};
use crate::access::{Need, Resource};
use crate::admin::{Admin, AdminError};
use crate::ports::Link;

pub type Answer<T> = Result<Json<T>, AdminError>;

#[rustfmt::skip]
pub fn routes() -> Routes {
    Routes::new()
        .add("GET /api/topics", OBSERVER, "List the topics", topics)
        .add("POST /api/topics", BY_HANDLER, "Create a topic", create_topic)
        .add("GET /api/topics/{topic}", OBSERVE_IT, "Show a topic", topic)
        .add("DELETE /api/topics/{topic}", ADMINISTER_IT, "Delete a topic", delete_topic)
        .add("PUT /api/topics/{topic}/retention", ADMINISTER_IT, "Set a topic's retention", set_retention)
        .add("GET /api/groups", OBSERVER, "List the consumer groups", groups)
        .add("POST /api/groups", BY_HANDLER, "Create a group", create_group)
        .add("GET /api/groups/{group}", OBSERVE_IT, "Show a group", group)
        .add("DELETE /api/groups/{group}", ADMINISTER_IT, "Delete a group", delete_group)
        .add("PUT /api/groups/{group}/retries", ADMINISTER_IT, "Set a group's retries", set_retries)
        .add("PUT /api/groups/{group}/fifo", ADMINISTER_IT, "Make a group FIFO, or not", set_fifo)
        .add("POST /api/groups/{group}/reset", ADMINISTER_IT, "Move a group to an instant", reset)
        .add("PUT /api/groups/{group}/dead-letter-reader", ADMINISTER_IT, "Choose who closes them", set_reader)
        .add("GET /api/groups/{group}/dead-letters", OBSERVE_IT, "List open dead letters", dead_letters)
        .add("GET /api/groups/{group}/dead-letters/export", BY_HANDLER, "Export open dead letters", export)
        .add("GET /api/trace", SEARCHER, "Find messages, each with its timeline", trace)
        .add("GET /api/transactions", OBSERVER, "List unsettled transactions", transactions)
        .add("GET /api/counts", OBSERVER, "Count what waits for an operator", counts)
        .add("GET /api/jobs", OBSERVER, "List the jobs, newest first", jobs)
        .add("POST /api/jobs", BY_HANDLER, "Start a job", start_job)
        .add("POST /api/jobs/preview", BY_HANDLER, "Say what a job would do", preview_job)
        .add("GET /api/jobs/{job}", BY_HANDLER, "Show a job", job)
        .add("GET /api/jobs/{job}/results", BY_HANDLER, "List what a job did to each message", job_results)
        .add("POST /api/jobs/{job}/cancel", BY_HANDLER, "Cancel a job", cancel_job)
        .add("GET /api/audit", OBSERVER, "List the audit record, newest first", audit)
        .add("GET /api/status", OBSERVER, "Show the broker at a glance", health::status)
        .add("GET /api/status/history", OBSERVER, "List recent samples, oldest first", health::history)
        .add("GET /api/doctor", OBSERVER, "List what is wrong, with remedies", health::doctor)
        .add("POST /api/backup", ADMINISTRATOR, "Stream a backup", backup)
        .add("GET /api/users", ADMINISTRATOR, "List the users", users::users)
        .add("POST /api/users", ADMINISTRATOR, "Add users, all or none", users::add_users)
        .add("POST /api/users/{user}/grant", ADMINISTRATOR, "Give a user grants", users::grant)
        .add("POST /api/users/{user}/revoke", ADMINISTRATOR, "Take grants away", users::revoke)
        .add("DELETE /api/users/{user}", ADMINISTRATOR, "Remove a user", users::remove_user)
        .add("GET /api/identity", ANY_USER, "Say who is asking", sign_in::identity)
        .add("POST /api/sign-in", ANYONE, "Exchange credentials for a cookie", sign_in::sign_in)
        .add("POST /api/sign-out", ANYONE, "End the cookie's sign-in", sign_in::sign_out)
        .add("GET /api/shards", OBSERVER, "List the shards, each with its nodes", cluster::shards)
        .add("GET /api/cluster", OBSERVER, "List the cluster's nodes", cluster::show)
        .add("POST /api/cluster/nodes", ADMINISTRATOR, "Take in an empty node", cluster::add)
        .add("DELETE /api/cluster/nodes/{address}", ADMINISTRATOR, "Remove a node", cluster::remove)
        .add("POST /api/cluster/transfer", ADMINISTRATOR, "Begin a change of leader", cluster::transfer)
        .add("POST /api/cluster/digests", ADMINISTRATOR, "Have every node hash its state", cluster::digests)
}

async fn topics(State(admin): State<Admin>) -> Answer<Vec<api::Topic>> {
    admin.topics().await.map(Json)
}

async fn create_topic(
    State(admin): State<Admin>,
    Caller(actor): Caller,
    permit: Permit,
    Json(topic): Json<api::NewTopic>,
) -> Answer<api::TopicDetail> {
    permit.check(Need::administer(Resource::Topic(&topic.name)))?;
    admin.create_topic(topic, actor).await.map(Json)
}

async fn topic(State(admin): State<Admin>, Path(topic): Path<Name>) -> Answer<api::TopicDetail> {
    admin.topic(&topic).await.map(Json)
}

async fn delete_topic(
    State(admin): State<Admin>,
    Path(topic): Path<Name>,
    Query(how): Query<api::Deletion>,
    Caller(actor): Caller,
) -> Result<NoContent, AdminError> {
    admin.delete_topic(&topic, how, actor).await.map(|()| NoContent)
}

async fn set_retention(
    State(admin): State<Admin>,
    Path(topic): Path<Name>,
    Caller(actor): Caller,
    Json(retention): Json<api::Retention>,
) -> Answer<api::TopicDetail> {
    admin.set_retention(&topic, retention, actor).await.map(Json)
}

async fn groups(State(admin): State<Admin>) -> Answer<Vec<api::Group>> {
    admin.groups().await.map(Json)
}

async fn create_group(
    State(admin): State<Admin>,
    Caller(actor): Caller,
    permit: Permit,
    Json(group): Json<api::NewGroup>,
) -> Answer<api::GroupDetail> {
    permit.check(Need::administer(Resource::Group(&group.name)))?;
    admin.create_group(group, actor).await.map(Json)
}

async fn group(State(admin): State<Admin>, Path(group): Path<Name>) -> Answer<api::GroupDetail> {
    admin.group(&group).await.map(Json)
}

async fn delete_group(
    State(admin): State<Admin>,
    Path(group): Path<Name>,
    Query(how): Query<api::Deletion>,
    Caller(actor): Caller,
) -> Result<NoContent, AdminError> {
    admin.delete_group(&group, how, actor).await.map(|()| NoContent)
}

async fn set_retries(
    State(admin): State<Admin>,
    Path(group): Path<Name>,
    Caller(actor): Caller,
    Json(retries): Json<api::Retries>,
) -> Answer<api::GroupDetail> {
    admin.set_retries(&group, retries, actor).await.map(Json)
}

async fn set_fifo(
    State(admin): State<Admin>,
    Path(group): Path<Name>,
    Caller(actor): Caller,
    Json(fifo): Json<api::Fifo>,
) -> Answer<api::GroupDetail> {
    admin.set_fifo(&group, fifo, actor).await.map(Json)
}

async fn reset(
    State(admin): State<Admin>,
    Path(group): Path<Name>,
    Caller(actor): Caller,
    Json(reset): Json<api::Reset>,
) -> Answer<Vec<api::Move>> {
    admin.reset(&group, reset, actor).await.map(Json)
}

async fn set_reader(
    State(admin): State<Admin>,
    Path(group): Path<Name>,
    Caller(actor): Caller,
    Json(reader): Json<api::DeadLetterReader>,
) -> Answer<api::GroupDetail> {
    admin.set_dead_letter_reader(&group, reader, actor).await.map(Json)
}

async fn dead_letters(
    State(admin): State<Admin>,
    Path(group): Path<Name>,
    Filtered(filter, page): Filtered<PageRequest>,
) -> Answer<Page<api::DeadLetter>> {
    admin.dead_letters(&group, filter, page).await.map(Json)
}

async fn trace(
    State(admin): State<Admin>,
    Query(search): Query<api::Search>,
) -> Answer<api::Traces> {
    admin.trace(search).await.map(Json)
}

async fn transactions(
    State(admin): State<Admin>,
    Filtered(filter, page): Filtered<PageRequest>,
) -> Answer<Page<api::Transaction>> {
    admin.transactions(filter, page).await.map(Json)
}

async fn counts(State(admin): State<Admin>) -> Answer<api::Counts> {
    admin.counts().await.map(Json)
}

async fn jobs(
    State(admin): State<Admin>,
    Query(page): Query<PageRequest>,
) -> Answer<Page<api::Job>> {
    admin.jobs(page).await.map(Json)
}

/// A job on dead letters is their group's. One on transactions may touch any topic.
fn subject_of(action: api::Action, group: &Option<Name>) -> Resource<'_> {
    match (action, group) {
        (api::Action::Replay | api::Action::Discard, Some(group)) => Resource::Group(group),
        _ => Resource::Broker,
    }
}

async fn start_job(
    State(admin): State<Admin>,
    Caller(actor): Caller,
    permit: Permit,
    Extension(link): Extension<Arc<Link>>,
    Json(job): Json<api::NewJob>,
) -> Answer<api::Job> {
    permit.check(Need::administer(subject_of(job.action, &job.group)))?;
    admin.start_job(job, link.deputy.as_ref().and_then(|deputy| deputy.job), actor).await.map(Json)
}

async fn preview_job(
    State(admin): State<Admin>,
    Query(page): Query<PageRequest>,
    Caller(actor): Caller,
    permit: Permit,
    Json(job): Json<api::NewJob>,
) -> Answer<Page<api::JobResult>> {
    permit.check(Need::observe(subject_of(job.action, &job.group)))?;
    admin.preview_job(job, page, actor).await.map(Json)
}

async fn job(State(admin): State<Admin>, Path(job): Path<u64>, permit: Permit) -> Answer<api::Job> {
    let job = admin.job(job).await?;
    permit.check_unnamed(Need::observe(subject_of(job.action, &job.group)))?;
    Ok(Json(job))
}

async fn job_results(
    State(admin): State<Admin>,
    Path(job): Path<u64>,
    Query(page): Query<PageRequest>,
    permit: Permit,
) -> Answer<Page<api::JobResult>> {
    let api::Job { action, group, .. } = admin.job(job).await?;
    permit.check_unnamed(Need::observe(subject_of(action, &group)))?;
    admin.job_results(job, page).await.map(Json)
}

async fn cancel_job(
    State(admin): State<Admin>,
    Path(job): Path<u64>,
    Caller(actor): Caller,
    permit: Permit,
    _: Json<api::Nothing>,
) -> Answer<api::Job> {
    let api::Job { action, group, .. } = admin.job(job).await?;
    permit.check_unnamed(Need::administer(subject_of(action, &group)))?;
    admin.cancel_job(job, actor).await.map(Json)
}

async fn audit(
    State(admin): State<Admin>,
    Query(page): Query<PageRequest>,
) -> Answer<Page<api::AuditEntry>> {
    admin.audit(page).await.map(Json)
}

async fn export(
    State(admin): State<Admin>,
    Path(group): Path<Name>,
    permit: Permit,
    Filtered(filter, api::Export { format }): Filtered<api::Export>,
) -> Result<Download, AdminError> {
    // As for its retries. To join is not enough, since every reader may join the tools' group.
    permit.check(Need::read(&names::retry_topic(&group)))?;
    Ok(Download(format, Body::from_stream(admin.export(&group, filter, format)?)))
}

/// An export. If it fails on the way, its connection is broken off.
struct Download(ExportFormat, Body);

impl IntoResponse for Download {
    fn into_response(self) -> Response {
        let (kind, name) = match self.0 {
            ExportFormat::Jsonl => ("application/jsonl", "attachment; filename=dead-letters.jsonl"),
            ExportFormat::Csv => {
                ("text/csv; charset=utf-8", "attachment; filename=dead-letters.csv")
            }
        };
        ([(CONTENT_TYPE, kind), (CONTENT_DISPOSITION, name)], self.1).into_response()
    }
}

impl Returns for Download {
    fn describe(operation: &mut Operation<'_>) {
        let line = operation.schema::<api::ExportedLetter>();
        operation.succeeds_with(json!({"application/jsonl": {"schema": line}, "text/csv": {}}));
    }
}

async fn backup(
    State(admin): State<Admin>,
    Caller(actor): Caller,
    _: Json<api::Nothing>,
) -> Result<Archive, AdminError> {
    let (bytes, pieces) = admin.backup(actor).await?;
    Ok(Archive(bytes, Body::from_stream(pieces)))
}

/// A backup, with its length, by which the caller knows that it has all of it.
struct Archive(u64, Body);

impl IntoResponse for Archive {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "application/x-tar")], [(CONTENT_LENGTH, self.0)], self.1).into_response()
    }
}

impl Returns for Archive {
    fn describe(operation: &mut Operation<'_>) {
        operation.succeeds_with(json!({"application/x-tar": {}}));
    }
}
