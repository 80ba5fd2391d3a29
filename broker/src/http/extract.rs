//! Two things that handlers take from a request: who is calling, and a filter in the query.

use std::net::SocketAddr;

use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::request::Parts;
use axum::response::Response;
use halfmoon_protocol::api::{self, ProblemCode, Via};
use halfmoon_store::tables::Actor;
use percent_encoding::percent_decode;
use serde::de::DeserializeOwned;

use super::guard::Permit;
use super::problem;

const WHO_CHARACTERS: usize = 100;
const WHY_CHARACTERS: usize = 1000;
/// The fields of a query that are no conditions.
const BESIDE_FILTER: [&str; 3] = ["from", "limit", "format"];

/// Who sends a request and why, for the audit record.
pub struct Caller(pub Actor);

impl<State: Sync> FromRequestParts<State> for Caller {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, _: &State) -> Result<Self, Response> {
        let text = |name| {
            let text = percent_decode(request.headers.get(name)?.as_bytes()).decode_utf8_lossy();
            Some(text.trim().to_owned()).filter(|text| !text.is_empty())
        };
        let (who, why) = (text(api::WHO_HEADER), text(api::WHY_HEADER));
        let length = |text: &Option<String>| text.as_ref().map_or(0, |text| text.chars().count());
        if length(&who) > WHO_CHARACTERS || length(&why) > WHY_CHARACTERS {
            let message = format!(
                "the name or the reason is too long; use at most {WHO_CHARACTERS} characters for \
                 who, and {WHY_CHARACTERS} for why"
            );
            return Err(problem::response(ProblemCode::Invalid, message));
        }
        let address = request.extensions.get().map(|ConnectInfo(it): &ConnectInfo<SocketAddr>| it);
        let address = address.map(ToString::to_string).unwrap_or_default();
        let user = request.extensions.get().and_then(|permit: &Permit| permit.caller.name());
        let who = user.cloned().unwrap_or_else(|| who.as_ref().unwrap_or(&address).into());
        Ok(Self(Actor { who, address, via: Via::Api, why }))
    }
}

/// A query that has a filter's conditions, and the fields of `Rest`.
pub struct Filtered<Rest>(pub api::Filter, pub Rest);

impl<State: Sync, Rest: DeserializeOwned> FromRequestParts<State> for Filtered<Rest> {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, _: &State) -> Result<Self, Response> {
        let (rest, conditions): (Vec<_>, Vec<_>) =
            request.uri.query().unwrap_or_default().split('&').partition(|pair| {
                BESIDE_FILTER.contains(&pair.split_once('=').map_or(*pair, |(name, _)| name))
            });
        let filter = serde_urlencoded::from_str(&conditions.join("&"));
        let both = filter.and_then(|it| Ok(Self(it, serde_urlencoded::from_str(&rest.join("&"))?)));
        both.map_err(|error| {
            let cause = error.to_string();
            let message = format!("the query is wrong: {cause:.500}; see docs/http-api.md");
            problem::response(ProblemCode::Invalid, message)
        })
    }
}
