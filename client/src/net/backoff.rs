//! The pauses between attempts: doubling, capped, and spread so that clients do not return in step.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::id::random;

const FIRST: Duration = Duration::from_millis(50);
const LONGEST: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Backoff {
    pauses: u32,
    first_failure: Option<Instant>,
}

impl Backoff {
    /// Whether nothing has failed before.
    pub fn is_fresh(&self) -> bool {
        self.pauses == 0
    }

    pub fn next_pause(&mut self) -> Duration {
        let ceiling = FIRST.saturating_mul(2u32.saturating_pow(self.pauses)).min(LONGEST);
        self.pauses = self.pauses.saturating_add(1);
        ceiling * (50 + (random() % 51) as u32) / 100
    }

    pub async fn pause(&mut self) {
        sleep(self.next_pause()).await;
    }

    /// Pauses and says true, unless failures have already gone on for `limit`.
    pub async fn pause_within(&mut self, limit: Duration) -> bool {
        let left =
            limit.saturating_sub(self.first_failure.get_or_insert_with(Instant::now).elapsed());
        if left.is_zero() {
            return false;
        }
        sleep(self.next_pause().min(left)).await;
        true
    }
}
