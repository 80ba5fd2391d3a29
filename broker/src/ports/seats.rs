//! The limit on connections.
//!
//! When every seat is taken, the oldest stranger gives up its own: a connection on which no request
//! has been let in yet. So whoever can only connect cannot keep out those who can sign in.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// How many connections may be on their way out while others already have their seats.
const LEAVING: usize = 64;

pub struct Seats {
    pub limit: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    taken: usize,
    last_number: u64,
    /// How to close each stranger, oldest first.
    strangers: BTreeMap<u64, CancellationToken>,
}

/// One connection's place, which is free again once this is dropped.
pub struct Seat {
    seats: Arc<Seats>,
    number: u64,
    pub closing: CancellationToken,
}

impl Seats {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, state: Mutex::default() })
    }

    /// A seat for a new stranger, which `closing` closes.
    pub fn take(self: &Arc<Self>, closing: CancellationToken) -> Option<Seat> {
        let mut state = self.state.lock();
        if state.taken >= self.limit + LEAVING {
            return None;
        }
        if state.taken >= self.limit {
            state.strangers.pop_first()?.1.cancel();
        }
        state.taken += 1;
        state.last_number += 1;
        let number = state.last_number;
        state.strangers.insert(number, closing.clone());
        Some(Seat { seats: self.clone(), number, closing })
    }
}

impl Seat {
    /// No newcomer can take it from now on.
    pub fn keep(&self) {
        self.seats.state.lock().strangers.remove(&self.number);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut state = self.seats.state.lock();
        state.strangers.remove(&self.number);
        state.taken -= 1;
    }
}
