//! How a request proves its user: by HTTP Basic, or by the cookie of a sign-in to the console.
//!
//! A sign-in holds a [`Caller`] and no permission of its own, so it follows every revocation. It is
//! kept in memory only. [`same_origin`](super::same_origin) keeps other pages from using its cookie.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, COOKIE, ORIGIN, SET_COOKIE};
use axum::response::{IntoResponse, NoContent, Response};
use axum::{Extension, Json};
use halfmoon_protocol::{Credentials, Secret, api};
use parking_lot::Mutex;

use super::guard::Permit;
use super::openapi::{Operation, Returns};
use crate::access::{Access, Caller, Denied, new_secret};
use crate::admin::AdminError;
use crate::broker::Broker;
use crate::ports::Link;

const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// One more ends the user's oldest.
const SIGN_INS_PER_USER: usize = 20;

pub struct SignIns {
    broker: Arc<Broker>,
    /// Oldest first.
    current: Mutex<Vec<SignIn>>,
}

struct SignIn {
    token: Secret,
    caller: Caller,
    began: Instant,
}

impl SignIn {
    fn is_live(&self) -> bool {
        self.began.elapsed() < LIFETIME && self.caller.is_user()
    }
}

impl SignIns {
    pub fn new(broker: Arc<Broker>) -> Arc<Self> {
        Arc::new(Self { broker, current: Mutex::default() })
    }

    pub fn access(&self) -> &Access {
        &self.broker.access
    }

    /// The user that `request` proves. On an open broker that is nobody, whatever it says.
    pub fn caller_of(&self, request: &Request) -> Result<Caller, Denied> {
        let link: &Arc<Link> = request.extensions().get().ok_or(Denied::Unsigned)?;
        let caller = match request.headers().get(AUTHORIZATION) {
            _ if self.access().is_open() => Caller::default(),
            _ if link.deputy.is_some() => {
                let user = link.deputy.as_ref().and_then(|deputy| deputy.user.as_ref());
                self.access().vouched_for(user.ok_or(Denied::Unsigned)?)?
            }
            Some(basic) => {
                let given = Credentials::from_basic(basic.as_bytes());
                self.owner_of(link, &given.ok_or(Denied::Unsigned)?)?
            }
            None => {
                let token = token_in(request.headers(), link).ok_or(Denied::Unsigned)?;
                let current = self.current.lock();
                let found = current.iter().find(|it| it.token == token && it.is_live());
                found.ok_or(Denied::Unsigned)?.caller.clone()
            }
        };
        link.trust();
        Ok(caller)
    }

    fn owner_of(&self, link: &Link, given: &Credentials) -> Result<Caller, Denied> {
        let owner = self.access().owner_of(link.peer.ip(), given);
        owner.inspect_err(|denied| self.broker.warnings.count_denial(link.peer, denied))
    }

    fn begin(&self, caller: Caller) -> Secret {
        let mut current = self.current.lock();
        current.retain(SignIn::is_live);
        let own = current.iter().enumerate().filter(|(_, it)| it.caller == caller);
        if let Some((oldest, _)) = own.rev().nth(SIGN_INS_PER_USER - 1) {
            current.remove(oldest);
        }
        let token = new_secret();
        current.push(SignIn { token: token.clone(), caller, began: Instant::now() });
        token
    }
}

/// Browsers share cookies between the ports of a host. The prefix keeps plain HTTP from setting it.
fn cookie_name(link: &Link) -> String {
    format!("{}halfmoon-{}", if link.is_tls { "__Host-" } else { "" }, link.local.port())
}

fn token_in(headers: &HeaderMap, link: &Link) -> Option<Secret> {
    let name = cookie_name(link);
    let lines = headers.get_all(COOKIE).iter().filter_map(|line| line.to_str().ok());
    let mut cookies = lines.flat_map(|line| line.split(';')).filter_map(|it| it.split_once('='));
    cookies.find(|(other, _)| other.trim() == name).map(|(_, token)| Secret::new(token))
}

/// An empty answer that sets the cookie.
pub struct Cookie(String);

impl Cookie {
    fn new(link: &Link, headers: &HeaderMap, token: &str, lifetime: Duration) -> Self {
        let (name, seconds) = (cookie_name(link), lifetime.as_secs());
        // A proxy may have ended TLS.
        let is_https = headers.get(ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https:"));
        let secure = if link.is_tls || is_https { "; Secure" } else { "" };
        Self(format!(
            "{name}={token}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}"
        ))
    }
}

impl IntoResponse for Cookie {
    fn into_response(self) -> Response {
        ([(SET_COOKIE, self.0)], NoContent).into_response()
    }
}

impl Returns for Cookie {
    fn describe(operation: &mut Operation<'_>) {
        NoContent::describe(operation);
    }
}

pub async fn sign_in(
    Extension(sign_ins): Extension<Arc<SignIns>>,
    Extension(link): Extension<Arc<Link>>,
    headers: HeaderMap,
    Json(given): Json<Credentials>,
) -> Result<Cookie, AdminError> {
    let token = sign_ins.begin(sign_ins.owner_of(&link, &given)?);
    Ok(Cookie::new(&link, &headers, token.reveal(), LIFETIME))
}

pub async fn sign_out(
    Extension(sign_ins): Extension<Arc<SignIns>>,
    Extension(link): Extension<Arc<Link>>,
    headers: HeaderMap,
    _: Json<api::Nothing>,
) -> Cookie {
    if let Some(token) = token_in(&headers, &link) {
        sign_ins.current.lock().retain(|it| it.token != token);
    }
    Cookie::new(&link, &headers, "", Duration::ZERO)
}

pub async fn identity(permit: Permit) -> Json<api::Identity> {
    Json(api::Identity { user: permit.caller.user() })
}
