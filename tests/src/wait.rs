//! Waiting for what should happen, with a deadline that only a fault can reach.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(120);

/// The output of `future`, which must come.
pub async fn soon<Output>(what: &str, future: impl Future<Output = Output>) -> Output {
    timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Waits until `holds` says true.
pub async fn eventually(what: &str, holds: impl AsyncFnMut() -> bool) {
    soon(what, poll(holds)).await;
}

async fn poll(mut holds: impl AsyncFnMut() -> bool) {
    while !holds().await {
        sleep(Duration::from_millis(20)).await;
    }
}

/// What callbacks and other tasks have seen.
pub struct Log<Entry>(Arc<Mutex<Vec<Entry>>>);

impl<Entry: Clone + Debug> Log<Entry> {
    pub fn push(&self, entry: Entry) {
        self.0.lock().push(entry);
    }

    pub fn entries(&self) -> Vec<Entry> {
        self.0.lock().clone()
    }

    /// The entries, once they satisfy `holds`.
    pub async fn until(&self, what: &str, holds: impl Fn(&[Entry]) -> bool) -> Vec<Entry> {
        let waited = timeout(PATIENCE, poll(async || holds(&self.0.lock()))).await;
        let entries = self.entries();
        let last = &entries[entries.len().saturating_sub(20)..];
        assert!(
            waited.is_ok(),
            "gave up waiting for {what}; {} entries end in {last:?}",
            entries.len()
        );
        entries
    }

    /// The entries, once there are at least `count`.
    pub async fn at_least(&self, count: usize) -> Vec<Entry> {
        self.until(&format!("{count} entries"), |entries| entries.len() >= count).await
    }
}

impl<Entry> Default for Log<Entry> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<Entry> Clone for Log<Entry> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}
