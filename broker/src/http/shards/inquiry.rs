//! Putting requests to the shards for one caller, and keeping count of those that do not answer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::header::{CONTENT_TYPE, HOST};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, request};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::future::join_all;
use halfmoon_client::BoxError;
use halfmoon_protocol::Name;
use halfmoon_protocol::api::{self, Problem, ProblemCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::Answer;
use crate::admin::DEFAULT_PAGE_ITEMS;
use crate::broker::Broker;
use crate::cluster::Shards;
use crate::http::guard::Permit;
use crate::ports::{Deputy, Link, Origin};

/// Less than the caller's own, so that it learns which shard was late.
const PATIENCE: Duration = Duration::from_secs(20);

/// What each shard said, in order of name.
pub type Parts<T> = Vec<(Name, T)>;

type Reply = hyper::Response<Incoming>;
type Line = Option<SendRequest<Full<Bytes>>>;

#[derive(Clone)]
pub struct Ask {
    pub method: Method,
    pub uri: String,
    pub body: Bytes,
}

impl Ask {
    pub fn new(method: Method, uri: impl Into<String>) -> Self {
        Self { method, uri: uri.into(), body: Bytes::new() }
    }

    pub fn with_json(&self, body: &impl Serialize) -> Self {
        Self { body: serde_json::json!(body).to_string().into(), ..self.clone() }
    }

    pub fn path(&self) -> &str {
        self.uri.split_once('?').map_or(&self.uri, |(path, _)| path)
    }

    pub fn query(&self) -> &str {
        self.uri.split_once('?').map_or("", |(_, query)| query)
    }
}

pub struct Inquiry {
    pub broker: Arc<Broker>,
    pub shards: Shards,
    /// The caller's own request.
    pub asked: Ask,
    /// The one shard that it is for.
    pub only: Option<Name>,
    /// Whether an answer may lack a shard.
    pub is_partial: bool,
    /// The shards that it may not lack even so.
    pub needed: Vec<Name>,
    /// The refusals which mean only that a shard has no part in the matter.
    pub tolerated: &'static [ProblemCode],
    /// The shards that have failed to answer, and why. They are not asked again.
    pub missing: BTreeMap<Name, String>,
    pub deputy: Deputy,
    origin: Origin,
    headers: HeaderMap,
    /// To each shard that is meant, a connection once it has been needed.
    lines: BTreeMap<Name, Line>,
}

pub fn problem(code: ProblemCode, message: impl Into<String>) -> Problem {
    Problem { code, message: message.into() }
}

pub fn half_done(Problem { code, message }: Problem) -> Problem {
    problem(code, format!("{message}. The other shards may have done their part"))
}

impl Inquiry {
    pub fn new(
        broker: Arc<Broker>,
        shards: Shards,
        link: &Link,
        head: &request::Parts,
        body: Bytes,
        only: Option<&str>,
    ) -> Self {
        let [who, why] = [api::WHO_HEADER, api::WHY_HEADER].map(HeaderName::from_static);
        let passed_on = [who, why, CONTENT_TYPE].into_iter();
        let passed_on =
            passed_on.filter_map(|it| Some((it.clone(), head.headers.get(it)?.clone())));
        let uri = head.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
        let user = head.extensions.get().and_then(|permit: &Permit| permit.caller.name().cloned());
        let meant = shards.names().filter(|name| only.is_none_or(|only| only == *name));
        Self {
            asked: Ask { method: head.method.clone(), uri, body },
            only: only.map(Name::new),
            is_partial: head.headers.get(api::PARTIAL_HEADER).is_some_and(|it| it == "true"),
            needed: Vec::new(),
            tolerated: &[ProblemCode::NotFound],
            missing: BTreeMap::new(),
            deputy: Deputy { user, job: None },
            origin: Origin::of(link, &broker.settings, broker.addresses),
            headers: passed_on.chain([(HOST, HeaderValue::from_static("localhost"))]).collect(),
            lines: meant.map(|name| (name.clone(), None)).collect(),
            broker,
            shards,
        }
    }

    /// The shards that the request is for.
    pub fn meant(&self) -> impl Iterator<Item = &Name> {
        self.lines.keys()
    }

    /// How many items the request wants in a page. The shards refuse a number that is wrong.
    pub fn limit(&self) -> usize {
        let limit = self.asked.query().split('&').find_map(|pair| pair.strip_prefix("limit="));
        limit.and_then(|limit| limit.parse().ok()).unwrap_or(DEFAULT_PAGE_ITEMS)
    }

    /// Puts the caller's own request to the shards.
    pub async fn merged<Part: DeserializeOwned, Whole: Serialize>(
        &mut self,
        merge: impl FnOnce(Parts<Part>) -> Whole,
    ) -> Answer {
        Ok(Json(merge(self.gather(self.asked.clone()).await?)).into_response())
    }

    pub async fn gather<Part: DeserializeOwned>(
        &mut self,
        ask: Ask,
    ) -> Result<Parts<Part>, Problem> {
        self.gather_each(self.to_all(&ask)).await
    }

    /// Like [`open_each`](Self::open_each), with the answers read.
    pub async fn gather_each<Part: DeserializeOwned>(
        &mut self,
        asks: BTreeMap<Name, Ask>,
    ) -> Result<Parts<Part>, Problem> {
        let mut bodies = Vec::new();
        for (shard, reply) in self.open_each(asks).await? {
            bodies.push((shard, read(reply).await));
        }
        let parse = |(shard, body): (Name, Result<Bytes, BoxError>)| match body
            .and_then(|body| Ok(serde_json::from_slice(&body)?))
        {
            Ok(part) => Ok((shard, part)),
            Err(error) => Err(unanswered([(&shard, &error.to_string())].into_iter())),
        };
        bodies.into_iter().map(parse).collect()
    }

    pub async fn open(&mut self, ask: Ask) -> Result<Parts<Reply>, Problem> {
        self.open_each(self.to_all(&ask)).await
    }

    pub fn to_all(&self, ask: &Ask) -> BTreeMap<Name, Ask> {
        self.meant().map(|shard| (shard.clone(), ask.clone())).collect()
    }

    /// The answers of the shards that have a part in the matter, which is at least one.
    pub async fn open_each(&mut self, asks: BTreeMap<Name, Ask>) -> Result<Parts<Reply>, Problem> {
        let origin = Origin { deputy: Some(self.deputy.clone()), ..self.origin.clone() };
        let (mut names, mut exchanges) = (Vec::new(), Vec::new());
        for (shard, line) in &mut self.lines {
            if let Some(ask) = asks.get(shard).filter(|_| !self.missing.contains_key(shard)) {
                let exchange = exchange(&self.shards, shard, &origin, line, &self.headers, ask);
                exchanges.push(timeout(PATIENCE, exchange));
                names.push(shard.clone());
            }
        }
        let outcomes = join_all(exchanges).await;
        let (mut replies, mut refusals) = (Vec::new(), Vec::new());
        for (shard, outcome) in names.into_iter().zip(outcomes) {
            match outcome.unwrap_or_else(|_| Err("it did not answer in time".into())) {
                Ok(Ok(reply)) => replies.push((shard, reply)),
                Ok(Err(refusal)) => refusals.push((shard, refusal)),
                Err(error) => _ = self.missing.insert(shard, error.to_string()),
            }
        }
        let is_unanimous = replies.is_empty() && refusals.iter().map(|(_, it)| it).all_equal();
        let grave = refusals.iter().find(|(_, it)| !self.tolerated.contains(&it.code));
        if let Some((shard, refusal)) = grave {
            let own = || problem(refusal.code, format!("on {shard}, {refusal}"));
            return Err(if is_unanimous { refusal.clone() } else { own() });
        }
        let is_hopeless = replies.is_empty() && refusals.is_empty();
        let is_needed = |shard| !self.is_partial || self.needed.contains(shard);
        if is_hopeless || self.missing.keys().any(is_needed) {
            return Err(unanswered(self.missing.iter()));
        }
        if replies.is_empty() { Err(refusals.remove(0).1) } else { Ok(replies) }
    }

    pub fn conclude(self, answer: Answer) -> Response {
        let refuse = |it: Problem| crate::http::problem::response(it.code, it.message);
        let mut response = answer.unwrap_or_else(refuse);
        if self.is_partial
            && !self.missing.is_empty()
            && let Ok(names) = self.missing.keys().join(", ").parse()
        {
            response.headers_mut().insert(api::MISSING_HEADER, names);
        }
        response
    }
}

fn unanswered<'a>(missing: impl Iterator<Item = (&'a Name, &'a String)>) -> Problem {
    let mut missing =
        missing.map(|(name, why)| format!("the shard {name} does not answer ({why})"));
    let remedy = "bring it back, or name another with --shard";
    problem(ProblemCode::Unavailable, format!("{}; {remedy}", missing.join(", and ")))
}

/// An outer error means that the shard has not answered.
async fn exchange(
    shards: &Shards,
    shard: &Name,
    origin: &Origin,
    line: &mut Line,
    headers: &HeaderMap,
    Ask { method, uri, body }: &Ask,
) -> Result<Result<Reply, Problem>, BoxError> {
    // An answer that was left unread takes its connection with it.
    if let Some(sender) = line
        && sender.ready().await.is_err()
    {
        *line = None;
    }
    let sender = match line {
        Some(sender) => sender,
        None => {
            let pipe = shards.connect(shard, origin.clone()).await?;
            let (sender, connection) = http1::handshake(TokioIo::new(pipe)).await?;
            // It ends with the inquiry, or with an answer's body that outlasts that.
            tokio::spawn(connection);
            line.insert(sender)
        }
    };
    let request = hyper::Request::builder().method(method).uri(uri);
    let mut request = request.body(Full::new(body.clone()))?;
    *request.headers_mut() = headers.clone();
    let reply = sender.send_request(request).await?;
    if reply.status().is_success() {
        return Ok(Ok(reply));
    }
    let refusal: Problem = serde_json::from_slice(&read(reply).await?)?;
    match refusal.code {
        ProblemCode::Unavailable => Err(refusal.into()),
        ProblemCode::Unauthenticated => Err("its users are not yet the same as here".into()),
        _ => Ok(Err(refusal)),
    }
}

async fn read(reply: Reply) -> Result<Bytes, BoxError> {
    Ok(timeout(PATIENCE, reply.into_body().collect()).await??.to_bytes())
}
