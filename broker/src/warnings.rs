//! Warnings that traffic can cause at any rate. They are counted, and logged once a second.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::warn;

use crate::access::Denied;
use crate::rules::Trouble;

pub const LOG_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Warnings(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    troubles: BTreeMap<Trouble, usize>,
    /// By request code, how many were refused, and why the first was.
    unheard_refusals: BTreeMap<i16, (usize, String)>,
    /// How many requests failed to prove their user, and the first of them.
    denials: Option<(usize, SocketAddr, Denied)>,
    /// By kind, how many connections were closed, and why the first was.
    closed: BTreeMap<&'static str, (usize, String)>,
}

impl Warnings {
    pub fn count(&self, trouble: Trouble) {
        *self.0.lock().troubles.entry(trouble).or_default() += 1;
    }

    /// Counts the refusal of a one-way request, whose client cannot be told.
    pub fn count_unheard_refusal(&self, code: i16, why: &impl ToString) {
        self.0.lock().unheard_refusals.entry(code).or_insert_with(|| (0, why.to_string())).0 += 1;
    }

    pub fn count_denial(&self, client: SocketAddr, why: &Denied) {
        self.0.lock().denials.get_or_insert_with(|| (0, client, why.clone())).0 += 1;
    }

    /// Counts a connection that the broker closed. `kind` completes "closed connections".
    pub fn count_closed(&self, kind: &'static str, why: impl ToString) {
        self.0.lock().closed.entry(kind).or_insert_with(|| (0, why.to_string())).0 += 1;
    }

    pub fn log(&self) {
        let Counts { troubles, unheard_refusals, denials, closed } =
            std::mem::take(&mut *self.0.lock());
        if let Some((count, first, why)) = denials {
            warn!(count, %first, "refused requests that proved no user: {why}");
        }
        for (kind, (count, why)) in closed {
            warn!(count, "closed connections {kind}: {why}");
        }
        for (code, (count, why)) in unheard_refusals {
            warn!(code, count, "refused one-way requests, whose clients cannot be told: {why}");
        }
        for (trouble, count) in troubles {
            match trouble {
                Trouble::Parked { producer_group } => {
                    warn!(%producer_group, count, "parked transactions whose checks ran out");
                }
                Trouble::Conflict { producer_group } => {
                    warn!(%producer_group, count, "kept transactions with contradicting verdicts");
                }
                Trouble::DeadLetter { group } => {
                    warn!(%group, count, "new dead letters; see `halfmoon dlq list {group}`");
                }
            }
        }
    }
}

/// The reason for a refusal may quote the request, and ends up in logs and terminals.
pub fn printable(why: &str) -> String {
    why.chars().take(1000).map(|c| if c.is_control() { '?' } else { c }).collect()
}
