//! Waking the pulls that wait for a queue to grow.

use std::sync::Arc;

use foldhash::HashMap;
use halfmoon_store::Queue;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::OwnedNotified;

#[derive(Default)]
pub struct Arrivals {
    /// Only queues that someone has waited for since they last grew.
    waited_for: Mutex<HashMap<Queue, Arc<Notify>>>,
}

impl Arrivals {
    /// Ends at the next [`announce`](Self::announce) after this call, even if first polled later.
    /// Call it before looking at the queue, so that no arrival falls in between.
    pub fn next(&self, queue: Queue) -> OwnedNotified {
        self.waited_for.lock().entry(queue).or_default().clone().notified_owned()
    }

    pub fn announce_all(&self) {
        let waited_for = std::mem::take(&mut *self.waited_for.lock());
        waited_for.values().for_each(|waiters| waiters.notify_waiters());
    }

    pub fn announce(&self, queue: Queue) {
        let waiters = self.waited_for.lock().remove(&queue);
        waiters.inspect(|waiters| waiters.notify_waiters());
    }
}
