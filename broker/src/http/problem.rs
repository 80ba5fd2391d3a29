//! Gives every failure the same shape: a status and an [`api::Problem`](Problem).

use axum::Json;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use halfmoon_protocol::api::{Problem, ProblemCode};

use crate::admin::AdminError;

pub fn response(code: ProblemCode, message: impl Into<String>) -> Response {
    let status = match code {
        ProblemCode::Invalid => StatusCode::BAD_REQUEST,
        ProblemCode::Unauthenticated => StatusCode::UNAUTHORIZED,
        ProblemCode::TooManyGuesses => StatusCode::TOO_MANY_REQUESTS,
        ProblemCode::Forbidden => StatusCode::FORBIDDEN,
        ProblemCode::NotFound => StatusCode::NOT_FOUND,
        ProblemCode::Conflict | ProblemCode::StillOwed => StatusCode::CONFLICT,
        ProblemCode::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
    };
    (status, Json(Problem { code, message: message.into() })).into_response()
}

impl IntoResponse for AdminError {
    fn into_response(self) -> Response {
        response(self.code(), self.to_string())
    }
}

/// Rewrites what axum answers by itself to an unknown path or a malformed request.
pub async fn from_rejection(answer: Response) -> Response {
    if !answer.status().is_client_error() || is_json(answer.headers()) {
        return answer;
    }
    let (mut head, text) = answer.into_parts();
    let text = axum::body::to_bytes(text, usize::MAX).await.unwrap_or_default();
    let (code, cause) = match head.status {
        StatusCode::NOT_FOUND => (ProblemCode::NotFound, "there is no such path".into()),
        StatusCode::METHOD_NOT_ALLOWED => (ProblemCode::Invalid, "the method is wrong".into()),
        _ => (ProblemCode::Invalid, String::from_utf8_lossy(&text)),
    };
    head.headers.remove(CONTENT_TYPE);
    head.headers.remove(CONTENT_LENGTH);
    let message = format!("{cause:.500}; see docs/http-api.md for paths such as /api/topics");
    (head, Json(Problem { code, message })).into_response()
}

fn is_json(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|kind| kind == "application/json")
}
