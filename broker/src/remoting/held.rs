//! The limits on requests that are being held. They are mostly one pull for each queue.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::broker::Broker;

/// What a connection can always have held, whatever the others do.
const OWN_BYTES: usize = 64 << 10;
const CONNECTION_BYTES: usize = 32 << 20;
/// What all connections can have held beyond their own.
const SHARED_BYTES: usize = 256 << 20;

/// The memory of one connection's held requests.
pub struct HeldBytes {
    broker: Arc<Broker>,
    bytes: usize,
}

impl HeldBytes {
    pub fn new(broker: Arc<Broker>) -> Self {
        Self { broker, bytes: 0 }
    }

    /// Counts a request of this size, unless there is no room for it.
    pub fn add(&mut self, request_bytes: usize) -> bool {
        let bytes = self.bytes + weight(request_bytes);
        let has_room = bytes <= OWN_BYTES
            || bytes <= CONNECTION_BYTES
                && self.broker.ports.held_bytes.load(Relaxed) < SHARED_BYTES;
        if has_room {
            self.set(bytes);
        }
        has_room
    }

    pub fn remove(&mut self, request_bytes: usize) {
        self.set(self.bytes - weight(request_bytes));
    }

    fn set(&mut self, bytes: usize) {
        let [before, after] = [self.bytes, bytes].map(|bytes| bytes.saturating_sub(OWN_BYTES));
        if before != after {
            self.broker.ports.held_bytes.fetch_add(after.wrapping_sub(before), Relaxed);
        }
        self.bytes = bytes;
    }
}

impl Drop for HeldBytes {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// A pull is long only if it brings a filter, which takes several times its length once parsed.
fn weight(request_bytes: usize) -> usize {
    request_bytes + 7 * request_bytes.min(64 << 10).saturating_sub(1024)
}
