//! Queue locks, by which ordered consumers keep a queue to one member at a time.
//!
//! A client trusts its lock for 30 s whatever becomes of the broker, so locks are stored like
//! everything else and outlast a restart.

use std::time::Duration;

use halfmoon_protocol::Name;
use halfmoon_store::Queue;
use halfmoon_store::tables::{self, Group, Lock, Locks};
use serde::{Deserialize, Serialize};

use super::{Rule, State, Stop};

const LOCK_FOR: Duration = Duration::from_secs(60);

/// Takes or renews locks, and says for each queue whether the client now has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LockQueues {
    pub group: Name,
    pub client: Name,
    pub queues: Vec<Queue>,
}

impl Rule for LockQueues {
    type Output = Vec<bool>;

    fn apply(self, state: &mut State) -> Result<Vec<bool>, Stop> {
        let group = state.group_or_new(&self.group)?;
        let lock = Lock { client: self.client, until: state.now + LOCK_FOR };
        let take = |queue| {
            let held = state.store.get::<Locks>(&(group.id, queue))?;
            let is_free =
                held.is_none_or(|held| held.client == lock.client || held.until <= state.now);
            if is_free {
                state.store.put::<Locks>(&(group.id, queue), &lock);
            }
            Ok(is_free)
        };
        self.queues.into_iter().map(take).collect()
    }
}

/// Releases those of the locks that the client holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnlockQueues {
    pub group: Name,
    pub client: Name,
    pub queues: Vec<Queue>,
}

impl Rule for UnlockQueues {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let Ok(group) = state.group(&self.group) else { return Ok(()) };
        for key in self.queues.into_iter().map(|queue| (group.id, queue)) {
            if state.store.get::<Locks>(&key)?.is_some_and(|held| held.client == self.client) {
                state.store.delete::<Locks>(&key);
            }
        }
        Ok(())
    }
}

impl State {
    /// Whether `group` is consuming in order.
    pub(super) fn holds_a_lock(&self, group: &Group) -> Result<bool, Stop> {
        let locks = self.store.scan::<Locks>(tables::under(group.id), usize::MAX)?;
        Ok(locks.iter().any(|(_, lock)| lock.until > self.now))
    }
}
