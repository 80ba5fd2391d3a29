//! What each route needs of its caller. No route can be added without saying, and its handler runs
//! only once that is met.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{FromRequestParts, RawPathParams, Request, State};
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use halfmoon_protocol::api::Permission;

use super::sign_in::SignIns;
use crate::access::{Access, Caller, Denied, Need, Resource};
use crate::admin::AdminError;

/// Scripts in a browser send this, so that a refusal does not open the browser's own prompt.
const FROM_SCRIPT: &str = "x-requested-with";

#[derive(Clone, Copy)]
pub enum Needs {
    /// Not even a user.
    Nothing,
    AllOf(&'static [Need<'static>]),
    /// This permission on the `{topic}` or `{group}` in the path.
    OnNamed(Permission),
}

pub const ANYONE: Needs = Needs::Nothing;
pub const ANY_USER: Needs = Needs::AllOf(&[Need::SignIn]);
/// The handler [checks](Permit::check) what the request's body, or its job, calls for.
pub const BY_HANDLER: Needs = ANY_USER;
pub const OBSERVER: Needs = Needs::AllOf(&[Need::OBSERVE_BROKER]);
pub const SEARCHER: Needs = Needs::AllOf(&Need::SEE_ALL_MESSAGES);
pub const ADMINISTRATOR: Needs = Needs::AllOf(&[Need::ADMINISTER_BROKER]);
pub const OBSERVE_IT: Needs = Needs::OnNamed(Permission::Observe);
pub const ADMINISTER_IT: Needs = Needs::OnNamed(Permission::Administer);

/// The caller of a route that needs something.
#[derive(Clone)]
pub struct Permit {
    access: Access,
    pub caller: Caller,
}

impl Permit {
    pub fn check(&self, need: Need<'_>) -> Result<(), Denied> {
        self.access.check(&self.caller, [need])
    }

    /// The same, for a topic or a group that the request did not name itself.
    pub fn check_unnamed(&self, need: Need<'_>) -> Result<(), Denied> {
        self.check(need).map_err(Denied::without_name)
    }
}

impl<Any: Sync> FromRequestParts<Any> for Permit {
    type Rejection = AdminError;

    async fn from_request_parts(request: &mut Parts, _: &Any) -> Result<Self, AdminError> {
        Ok(request.extensions.get().cloned().ok_or(Denied::Unsigned)?)
    }
}

pub async fn guard(
    State(needs): State<Needs>,
    Extension(sign_ins): Extension<Arc<SignIns>>,
    path: RawPathParams,
    mut request: Request,
    next: Next,
) -> Response {
    if let Needs::Nothing = needs {
        return next.run(request).await;
    }
    let permit = sign_ins.caller_of(&request).and_then(|caller| {
        let permit = Permit { access: sign_ins.access().clone(), caller };
        match needs {
            Needs::Nothing => {}
            Needs::AllOf(needs) => needs.iter().try_for_each(|&need| permit.check(need))?,
            Needs::OnNamed(permission) => permit.check(Need::To(permission, named_in(&path)))?,
        }
        Ok(permit)
    });
    match permit {
        Ok(permit) => {
            request.extensions_mut().insert(permit);
            next.run(request).await
        }
        Err(denied) => {
            let mut refusal = AdminError::from(denied).into_response();
            if refusal.status() == StatusCode::UNAUTHORIZED
                && !request.headers().contains_key(FROM_SCRIPT)
            {
                let challenge = HeaderValue::from_static("Basic realm=\"Halfmoon\"");
                refusal.headers_mut().insert(WWW_AUTHENTICATE, challenge);
            }
            refusal
        }
    }
}

fn named_in(path: &RawPathParams) -> Resource<'_> {
    match path.iter().next() {
        Some(("topic", name)) => Resource::Topic(name),
        Some(("group", name)) => Resource::Group(name),
        _ => Resource::Broker,
    }
}
