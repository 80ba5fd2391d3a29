//! Failures.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The body of every answer that is not a success.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    /// What kind of failure it is, for programs.
    pub code: ProblemCode,
    /// The cause and the remedy, for people.
    pub message: String,
}

/// The kinds of [`Problem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProblemCode {
    /// The request is malformed, or a value in it is not allowed.
    Invalid,
    /// The broker has users, and the request proves none.
    Unauthenticated,
    /// Too many wrong secrets have come from its address just now.
    TooManyGuesses,
    /// Its user lacks a permission, or it may have come from a web page of another origin.
    Forbidden,
    /// What the request names does not exist.
    NotFound,
    /// It clashes with the way things are.
    Conflict,
    /// It would drop messages that are still owed, so it needs force.
    StillOwed,
    /// The broker is stopping, or cannot read its disk.
    #[serde(other)]
    Unavailable,
}
