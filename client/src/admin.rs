//! Administration of a Halfmoon broker through its HTTP API. Apache RocketMQ has no such API.
//!
//! ```no_run
//! use halfmoon_client::admin::{Admin, api};
//!
//! # async fn example() -> Result<(), halfmoon_client::admin::AdminError> {
//! let admin = Admin::new("127.0.0.1:9877")?;
//! for group in admin.groups().await? {
//!     println!("{} is {} messages behind", group.name, group.lag);
//! }
//! let replay = api::NewJob::for_all(api::Action::Replay, Some("shipping".into()));
//! let job = admin.acting_as("alice").because("the printer works").start_job(&replay).await?;
//! println!("{} replayed so far", admin.job(job.id).await?.done);
//! # Ok(())
//! # }
//! ```

mod cluster;
mod connector;
mod health;
mod operations;
mod users;

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
pub use halfmoon_protocol::api;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE};
use hyper::http::uri::Authority;
use hyper::{Method, Request, Response};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::connector::Connector;
pub use self::operations::Export;
use crate::Credentials;
use crate::net::{Dialer, tls_objection};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// Less than the broker keeps an idle connection, so that no request meets one that is closing.
const POOL_PATIENCE: Duration = Duration::from_secs(20);
const ANSWER_BYTES: usize = 256 << 20;

/// Why an administrative request failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AdminError {
    /// The address given to [`Admin::new`] is none.
    #[error("{0:?} is not an address; write HOST:PORT, as in 127.0.0.1:9877")]
    InvalidAddress(String),
    /// No connection could be made, so nothing was changed.
    #[error("cannot reach {address}: {cause}; check the address, and that the broker is running")]
    Unreachable {
        /// The address that was tried.
        address: String,
        /// What the system said.
        cause: String,
    },
    /// One end did not accept the other's TLS handshake or certificate.
    #[error("no secure connection to {address}: {reason}")]
    Tls {
        /// The server's address.
        address: String,
        /// The cause and its remedy.
        reason: String,
    },
    /// The request went out and no proper answer came back, so it may have taken effect.
    #[error(
        "no proper answer from {address}: {cause}; check that the broker is running and that this \
         is its HTTP port, 9877 by default"
    )]
    NoAnswer {
        /// The address that was tried.
        address: String,
        /// What went wrong.
        cause: String,
    },
    /// The broker said no.
    #[error(transparent)]
    Refused(api::Problem),
}

type Result<T> = std::result::Result<T, AdminError>;

/// A handle on one broker's HTTP API. Clones share their connections.
#[derive(Clone, Debug)]
pub struct Admin {
    address: Authority,
    http: Client<Connector, Full<Bytes>>,
    credentials: Option<Credentials>,
    who: String,
    why: String,
    shard: String,
    on_missing_shards: Option<fn(&str)>,
}

impl Admin {
    /// Prepares to talk to `HOST:PORT` or `http://HOST:PORT`. It connects at the first request.
    pub fn new(address: &str) -> Result<Self> {
        Self::dialling(address, "http://", Dialer::new(CONNECT_TIMEOUT))
    }

    /// As [`new`](Self::new), over TLS, to `HOST:PORT` or `https://HOST:PORT`.
    #[cfg(feature = "tls")]
    pub fn with_tls(address: &str, tls: crate::Tls) -> Result<Self> {
        Self::dialling(
            address,
            "https://",
            Dialer { tls: Some(tls), ..Dialer::new(CONNECT_TIMEOUT) },
        )
    }

    fn dialling(address: &str, scheme: &str, dialer: Dialer) -> Result<Self> {
        let bare = address.trim().trim_start_matches(scheme).trim_end_matches('/');
        let authority = bare.parse().ok().filter(|it: &Authority| it.port_u16().is_some());
        let address = authority.ok_or_else(|| AdminError::InvalidAddress(address.into()))?;
        let mut pool = Client::builder(TokioExecutor::new());
        let http = pool.pool_idle_timeout(POOL_PATIENCE).build(Connector(dialer));
        let (credentials, who, why, shard, on_missing_shards) = Default::default();
        Ok(Self { address, http, credentials, who, why, shard, on_missing_shards })
    }

    /// A handle that signs in as this user. Each request carries the secret itself, so use TLS
    /// beyond loopback.
    #[must_use]
    pub fn credentials(&self, credentials: impl Into<Option<Credentials>>) -> Self {
        Self { credentials: credentials.into(), ..self.clone() }
    }

    /// A handle whose changes are in the audit record under the name `who`, if the broker has no
    /// users.
    #[must_use]
    pub fn acting_as(&self, who: &str) -> Self {
        Self { who: encode(who), ..self.clone() }
    }

    /// A handle whose changes are in the audit record with the reason `why`.
    #[must_use]
    pub fn because(&self, why: &str) -> Self {
        Self { why: encode(why), ..self.clone() }
    }

    /// Every topic, by name.
    pub async fn topics(&self) -> Result<Vec<api::Topic>> {
        self.call(Method::GET, "topics", None).await
    }

    /// One topic, with its queues and readers.
    pub async fn topic(&self, topic: &str) -> Result<api::TopicDetail> {
        self.call(Method::GET, &path("topics", topic, ""), None).await
    }

    /// Creates a topic. Asking again for the same one changes nothing.
    pub async fn create_topic(&self, topic: &api::NewTopic) -> Result<api::TopicDetail> {
        self.call(Method::POST, "topics", json(topic)).await
    }

    /// Sets how long a topic keeps a message that nobody is owed.
    pub async fn set_retention(&self, topic: &str, to: api::Retention) -> Result<api::TopicDetail> {
        self.call(Method::PUT, &path("topics", topic, "/retention"), json(&to)).await
    }

    /// Deletes a topic and its messages.
    pub async fn delete_topic(&self, topic: &str, how: api::Deletion) -> Result<()> {
        self.call(Method::DELETE, &path("topics", topic, &query(how)), None).await
    }

    /// Every consumer group, by name.
    pub async fn groups(&self) -> Result<Vec<api::Group>> {
        self.call(Method::GET, "groups", None).await
    }

    /// One consumer group, with its members and progress.
    pub async fn group(&self, group: &str) -> Result<api::GroupDetail> {
        self.call(Method::GET, &path("groups", group, ""), None).await
    }

    /// Creates a consumer group. Asking again for the same one changes nothing.
    pub async fn create_group(&self, group: &api::NewGroup) -> Result<api::GroupDetail> {
        self.call(Method::POST, "groups", json(group)).await
    }

    /// Replaces a group's retry limit and ladder.
    pub async fn set_retries(&self, group: &str, to: &api::Retries) -> Result<api::GroupDetail> {
        self.call(Method::PUT, &path("groups", group, "/retries"), json(to)).await
    }

    /// Moves a group to an instant, also while its members run.
    pub async fn reset(&self, group: &str, reset: &api::Reset) -> Result<Vec<api::Move>> {
        self.call(Method::POST, &path("groups", group, "/reset"), json(reset)).await
    }

    /// Deletes a group with its offsets, retries and dead letters.
    pub async fn delete_group(&self, group: &str, how: api::Deletion) -> Result<()> {
        self.call(Method::DELETE, &path("groups", group, &query(how)), None).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Bytes>,
    ) -> Result<T> {
        self.in_time(async { self.parse(self.send(method, path, body).await?).await }).await
    }

    /// The answer to a request that succeeded, with its body still to be read.
    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<Bytes>,
    ) -> Result<Response<Incoming>> {
        let basic = self.credentials.iter().map(Credentials::to_basic);
        let request = basic
            .fold(Request::builder(), |request, basic| request.header(AUTHORIZATION, basic))
            .method(method)
            .uri(format!("http://{}/api/{path}", self.address))
            .header(CONTENT_TYPE, "application/json")
            .header(api::WHO_HEADER, &self.who)
            .header(api::WHY_HEADER, &self.why)
            .header(api::SHARD_HEADER, &self.shard)
            .header(api::PARTIAL_HEADER, self.on_missing_shards.is_some().to_string())
            .body(Full::new(body.unwrap_or_default()))
            .map_err(|error| self.no_answer(error.to_string()))?;
        let response = self.http.request(request).await.map_err(|error| {
            if let Some(reason) = tls_objection(&error) {
                return AdminError::Tls { address: self.address.to_string(), reason };
            }
            let cause = root_cause(&error);
            match error.is_connect() {
                true => AdminError::Unreachable { address: self.address.to_string(), cause },
                false => self.no_answer(cause),
            }
        })?;
        if let Some(tell) = self.on_missing_shards
            && let Some(names) = response.headers().get(api::MISSING_HEADER)
        {
            tell(&String::from_utf8_lossy(names.as_bytes()));
        }
        match response.status().is_success() {
            true => Ok(response),
            false => Err(AdminError::Refused(self.parse(response).await?)),
        }
    }

    async fn parse<T: DeserializeOwned>(&self, response: Response<Incoming>) -> Result<T> {
        let status = response.status();
        let body = Limited::new(response.into_body(), ANSWER_BYTES).collect().await;
        let body = body.map_err(|error| self.no_answer(root_cause(&*error)))?.to_bytes();
        serde_json::from_slice(if body.is_empty() { b"null" } else { &body })
            .map_err(|_| self.no_answer(format!("its \"{status}\" is not from Halfmoon's API")))
    }

    async fn in_time<T>(&self, exchange: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = tokio::time::timeout(ANSWER_TIMEOUT, exchange).await;
        outcome.map_err(|_| self.no_answer(format!("nothing came for {ANSWER_TIMEOUT:?}")))?
    }

    fn no_answer(&self, cause: String) -> AdminError {
        AdminError::NoAnswer { address: self.address.to_string(), cause }
    }
}

fn path(collection: &str, name: &str, rest: &str) -> String {
    format!("{collection}/{}{rest}", encode(name))
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

fn query(fields: impl Serialize) -> String {
    format!("?{}", serde_urlencoded::to_string(fields).expect("queries are flat structs"))
}

fn json(body: &impl Serialize) -> Option<Bytes> {
    Some(serde_json::to_vec(body).expect("requests have only text keys").into())
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
