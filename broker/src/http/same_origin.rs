//! Keeps web pages of other origins away from the API. A browser connects for any page that it
//! shows, to loopback too, and brings the cookie of a sign-in.
//!
//! - A page can point its own DNS name at this machine, so `Host` must be a name that is ours,
//!   unless there are users: that name has no cookie.
//! - A browser says which page is asking, in `Sec-Fetch-Site` or else `Origin`, and it must be ours.
//! - One that says neither still cannot send JSON, `PUT` or `DELETE` elsewhere without asking leave,
//!   which is never given. So every `POST` must take its body through `Json`, which demands the type.
//!
//! Any page may link to the console, which does nothing until its user acts.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::http::header::{self, HeaderName};
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::Response;
use halfmoon_protocol::Name;
use halfmoon_protocol::api::ProblemCode;

use super::problem;
use crate::access::Access;
use crate::broker::Broker;
use crate::ports::Link;

/// Forbid caching, framing, embedding and guessing at the type of any answer, unless it has its own.
const ANSWER_HEADERS: [(HeaderName, &str); 5] = [
    (header::CACHE_CONTROL, "no-store"),
    (header::CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
];

/// The hosts that no stranger can point at this machine: addresses, `localhost`, and the name that
/// the operator advertises.
#[derive(Clone)]
pub struct Hosts {
    advertised: Option<Name>,
    access: Access,
}

impl Hosts {
    pub fn new(broker: &Broker) -> Self {
        let advertised = broker.settings.advertised_host.as_deref().map(Name::new);
        Self { advertised, access: broker.access.clone() }
    }

    fn contains(&self, host: &str, link: Option<&Arc<Link>>) -> bool {
        let relay = link.and_then(|link| link.relay.as_ref()?.host.as_deref());
        let mut names = self.advertised.as_deref().into_iter().chain(relay).chain(["localhost"]);
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || names.any(|name| name.eq_ignore_ascii_case(host))
    }

    fn objection(&self, request: &Request) -> Option<&'static str> {
        let text =
            |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text("host").unwrap_or_default();
        let link = request.extensions().get::<Arc<Link>>();
        let is_known = host.parse().is_ok_and(|it: Authority| self.contains(it.host(), link));
        if !is_known && self.access.is_open() {
            return Some(
                "the broker does not answer to this host name; use its IP address, localhost, or \
                 the name that it was given with --advertise",
            );
        }
        // A proxy may end TLS and change `Host`. Then only the browser's own word can tell.
        let is_tls = link.is_some_and(|link| link.is_tls);
        let is_ours = |origin: &str| {
            let rest = origin.strip_prefix("https://");
            let rest = rest.or(origin.strip_prefix("http://").filter(|_| !is_tls));
            rest.is_some_and(|rest| rest.eq_ignore_ascii_case(host))
        };
        let same_origin = match text("sec-fetch-site") {
            Some("same-origin") => true,
            None | Some("none") => text("origin").is_none_or(is_ours),
            Some(_) => false,
        };
        let is_link = request.uri().path() == "/" && text("sec-fetch-dest") == Some("document");
        (!same_origin && !is_link)
            .then_some("a page of another origin cannot use this API; call it directly")
    }
}

pub async fn guard(State(hosts): State<Hosts>, request: Request, next: Next) -> Response {
    if hosts.access.is_open() {
        request.extensions().get().inspect(|link: &&Arc<Link>| link.trust());
    }
    let mut response = match hosts.objection(&request) {
        Some(objection) => problem::response(ProblemCode::Forbidden, objection),
        None => next.run(request).await,
    };
    for (name, value) in ANSWER_HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
