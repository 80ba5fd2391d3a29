//! The few settings that an operator can change while the broker runs. A restart returns to the
//! configured ones, since the operator's file is never rewritten.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::Policy;
use crate::broker::{Broker, Failure};
use crate::rules::SetPolicy;

pub struct Tuning {
    policy: Mutex<Policy>,
    is_offered_to_producers: AtomicBool,
}

impl Tuning {
    pub fn new(policy: Policy) -> Self {
        Self { policy: policy.into(), is_offered_to_producers: true.into() }
    }

    pub fn policy(&self) -> Policy {
        self.policy.lock().clone()
    }

    /// Whether routes lead producers here. Sends that arrive are accepted either way.
    pub fn is_offered_to_producers(&self) -> bool {
        self.is_offered_to_producers.load(Relaxed)
    }

    pub fn offer_to_producers(&self, is_offered: bool) {
        self.is_offered_to_producers.store(is_offered, Relaxed);
    }
}

impl Broker {
    /// Changes the policy, for the rules too.
    pub async fn change_policy(&self, change: impl FnOnce(&mut Policy)) -> Result<(), Failure> {
        let applied = {
            // Queued under the lock, so that the rules see changes in the same order.
            let mut policy = self.tuning.policy.lock();
            change(&mut policy);
            self.propose(SetPolicy(policy.clone()))
        };
        applied.await
    }
}
