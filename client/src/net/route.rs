//! A topic's queues, in the order in which Java clients list them, and the choice of one to send to.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use halfmoon_protocol::remoting::bodies::{self, permission};
use halfmoon_protocol::{Name, QueueId};

use super::Endpoint;
use crate::id::random;

/// One of a topic's queues.
#[derive(Clone)]
pub(crate) struct Queue {
    pub broker: Arc<Endpoint>,
    pub id: QueueId,
}

pub(crate) struct Route {
    pub brokers: Vec<Arc<Endpoint>>,
    pub readable: Vec<Queue>,
    pub writable: Vec<Queue>,
    turn: AtomicUsize,
}

impl Route {
    /// `broker` finds the endpoint for a name, and is told its master's address if it has one.
    pub(super) fn new(
        mut wire: bodies::Route,
        mut broker: impl FnMut(&Name, Option<&str>) -> Arc<Endpoint>,
    ) -> Self {
        wire.queues.sort_by(|a, b| a.broker.cmp(&b.broker));
        let (mut brokers, mut readable, mut writable) = (Vec::new(), Vec::new(), Vec::new());
        for queues in &wire.queues {
            let addresses = wire.brokers.iter().find(|it| it.name == queues.broker);
            let master = addresses.and_then(|it| it.addresses.get(&0));
            let broker = broker(&queues.broker, master.map(String::as_str));
            let queue = |id| Queue { broker: Arc::clone(&broker), id: QueueId(id) };
            if queues.permissions & permission::READ != 0 {
                readable.extend((0..queues.read_queues).map(queue));
            }
            if master.is_some() {
                if queues.permissions & permission::WRITE != 0 {
                    writable.extend((0..queues.write_queues).map(queue));
                }
                brokers.push(broker);
            }
        }
        Self { brokers, readable, writable, turn: usize::from(random() as u16).into() }
    }

    /// The queue that Java's `SelectMessageQueueByHash` picks for a key with this hash.
    pub fn queue_for(&self, hash: i32) -> Option<&Queue> {
        self.writable.get((hash.unsigned_abs() as usize).checked_rem(self.writable.len())?)
    }

    /// The next queue in turn. Brokers that are down, and the one to `avoid`, are a last resort.
    pub fn next_queue(&self, avoid: Option<&Name>) -> Option<&Queue> {
        let turn = self.turn.fetch_add(1, Ordering::Relaxed);
        let in_turn = self.writable.get(turn.checked_rem(self.writable.len())?)?;
        let is_fit = |queue: &&Queue| !queue.broker.is_down() && Some(&queue.broker.name) != avoid;
        if is_fit(&in_turn) {
            return Some(in_turn);
        }
        let fit = self.writable.iter().filter(is_fit);
        turn.checked_rem(fit.clone().count()).map_or(Some(in_turn), |nth| fit.clone().nth(nth))
    }
}
