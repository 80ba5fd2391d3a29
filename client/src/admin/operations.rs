//! Finding messages, and repairing transactions and dead letters.

use bytes::Bytes;
use halfmoon_protocol::Name;
use halfmoon_protocol::api::{self, Filter, Page, PageRequest};
use http_body_util::BodyExt;
use hyper::Method;
use hyper::body::Incoming;
use serde::Serialize;

use super::{Admin, Result, json, path, query, root_cause};

impl Admin {
    /// The newest messages that have an id or a key, each with its timeline.
    pub async fn trace(&self, search: &api::Search) -> Result<api::Traces> {
        self.call(Method::GET, &format!("trace{}", query(search)), None).await
    }

    /// How many transactions and dead letters wait for an operator.
    pub async fn counts(&self) -> Result<api::Counts> {
        self.call(Method::GET, "counts", None).await
    }

    /// One page of the transactions that are open, parked or in conflict, oldest first.
    pub async fn transactions(
        &self,
        filter: &Filter,
        page: PageRequest,
    ) -> Result<Page<api::Transaction>> {
        self.call(Method::GET, &format!("transactions{}", filtered(filter, page)), None).await
    }

    /// One page of a group's open dead letters, oldest first.
    pub async fn dead_letters(
        &self,
        group: &str,
        filter: &Filter,
        page: PageRequest,
    ) -> Result<Page<api::DeadLetter>> {
        let rest = format!("/dead-letters{}", filtered(filter, page));
        self.call(Method::GET, &path("groups", group, &rest), None).await
    }

    /// Starts to fetch a group's open dead letters as a file, with their properties and bodies.
    pub async fn export(
        &self,
        group: &str,
        filter: &Filter,
        format: api::ExportFormat,
    ) -> Result<Export> {
        let rest = format!("/dead-letters/export{}", filtered(filter, api::Export { format }));
        let path = path("groups", group, &rest);
        let response = self.in_time(self.send(Method::GET, &path, None)).await?;
        Ok(Export { admin: self.clone(), body: response.into_body() })
    }

    /// Starts to fetch a backup of everything that the broker has acknowledged.
    pub async fn backup(&self) -> Result<Export> {
        let sent = self.send(Method::POST, "backup", json(&api::Nothing {}));
        Ok(Export { admin: self.clone(), body: self.in_time(sent).await?.into_body() })
    }

    /// Has a group's dead letters closed as `reader` consumes them, or no longer.
    pub async fn set_dead_letter_reader(
        &self,
        group: &str,
        reader: Option<Name>,
    ) -> Result<api::GroupDetail> {
        let path = path("groups", group, "/dead-letter-reader");
        self.call(Method::PUT, &path, json(&api::DeadLetterReader { reader })).await
    }

    /// Has a group's gRPC consumers get each queue's messages in order, or no longer.
    pub async fn set_fifo(&self, group: &str, fifo: bool) -> Result<api::GroupDetail> {
        self.call(Method::PUT, &path("groups", group, "/fifo"), json(&api::Fifo { fifo })).await
    }

    /// Starts a job, which runs on the broker whatever becomes of the caller.
    pub async fn start_job(&self, job: &api::NewJob) -> Result<api::Job> {
        self.call(Method::POST, "jobs", json(job)).await
    }

    /// One page of the results that a job would have. Nothing changes.
    pub async fn preview_job(
        &self,
        job: &api::NewJob,
        page: PageRequest,
    ) -> Result<Page<api::JobResult>> {
        self.call(Method::POST, &format!("jobs/preview{}", query(page)), json(job)).await
    }

    /// One page of the jobs, newest first.
    pub async fn jobs(&self, page: PageRequest) -> Result<Page<api::Job>> {
        self.call(Method::GET, &format!("jobs{}", query(page)), None).await
    }

    /// How far a job has got.
    pub async fn job(&self, job: u64) -> Result<api::Job> {
        self.call(Method::GET, &format!("jobs/{job}"), None).await
    }

    /// One page of what a job has done to each message.
    pub async fn job_results(&self, job: u64, page: PageRequest) -> Result<Page<api::JobResult>> {
        self.call(Method::GET, &format!("jobs/{job}/results{}", query(page)), None).await
    }

    /// Stops a job. What it has done stays done.
    pub async fn cancel_job(&self, job: u64) -> Result<api::Job> {
        self.call(Method::POST, &format!("jobs/{job}/cancel"), json(&api::Nothing {})).await
    }

    /// One page of the audit record, newest first.
    pub async fn audit(&self, page: PageRequest) -> Result<Page<api::AuditEntry>> {
        self.call(Method::GET, &format!("audit{}", query(page)), None).await
    }
}

/// A file that is arriving: dead letters, or a backup.
#[derive(Debug)]
pub struct Export {
    admin: Admin,
    body: Incoming,
}

impl Export {
    /// The next piece, or `None` once the file is whole. It waits for as long as the broker searches.
    pub async fn next_piece(&mut self) -> Result<Option<Bytes>> {
        let frame = self.body.frame().await.transpose();
        let frame = frame.map_err(|error| self.admin.no_answer(root_cause(&error)))?;
        Ok(frame.and_then(|frame| frame.into_data().ok()))
    }
}

fn filtered(filter: &Filter, rest: impl Serialize) -> String {
    query(filter) + &query(rest).replacen('?', "&", 1)
}
