//! What the HTTP API takes and returns, as JSON. `--json` on the command line prints the same types.
//!
//! Instants are milliseconds since the epoch, and durations are milliseconds.

mod audit;
mod cluster;
mod counts;
mod dead_letters;
mod filter;
mod groups;
mod health;
mod jobs;
mod problem;
mod topics;
mod trace;
mod transactions;
mod users;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::audit::*;
pub use self::cluster::*;
pub use self::counts::*;
pub use self::dead_letters::*;
pub use self::filter::*;
pub use self::groups::*;
pub use self::health::*;
pub use self::jobs::*;
pub use self::problem::*;
pub use self::topics::*;
pub use self::trace::*;
pub use self::transactions::*;
pub use self::users::*;

/// The most items in one page, and the most ids in one request.
pub const PAGE_ITEMS: usize = 1000;

/// The query of a request to delete a topic or a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Deletion {
    /// Deletes even what is still owed.
    pub force: bool,
    /// Only fails as the deletion would.
    pub dry_run: bool,
}

/// The query of a request for one page of a list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PageRequest {
    /// The `next` of the page before.
    pub from: Option<u64>,
    /// The most items to return, up to 1,000.
    pub limit: Option<usize>,
}

/// A part of a list that may be too long for one answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{Item}Page")]
pub struct Page<Item> {
    /// This page's items. A search that takes long gives few or none, and a `next`.
    pub items: Vec<Item>,
    /// Where the next page starts, unless this is the last.
    pub next: Option<u64>,
}

/// The body of a request that has nothing to add to its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}
