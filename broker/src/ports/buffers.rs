//! The memory that connections may tie up between them, in frames that have only partly arrived and
//! in responses that their clients have not taken.
//!
//! Each has a small allowance, and draws on a pool past that. When the pool runs out, whichever has
//! been stuck the longest is closed. A healthy client is through in milliseconds, so it is not the
//! one, and it never waits for those that are stuck.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub struct Pool {
    /// What each connection may hold without asking. It is also the unit in which they draw.
    pub allowance: usize,
    units: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    drawn: usize,
    last_place: u64,
    /// What each holder has drawn and how to close it, the longest stuck first.
    holders: BTreeMap<u64, (usize, CancellationToken)>,
}

impl Pool {
    pub fn new(allowance: usize, bytes: usize) -> Arc<Self> {
        Arc::new(Self { allowance, units: bytes / allowance, state: Mutex::default() })
    }
}

/// One connection's part of a pool, which it gives back when dropped.
pub struct Share {
    pub pool: Arc<Pool>,
    closing: CancellationToken,
    units: usize,
    place: u64,
}

impl Share {
    pub fn new(pool: &Arc<Pool>, closing: &CancellationToken) -> Self {
        Self { pool: pool.clone(), closing: closing.clone(), units: 0, place: 0 }
    }

    /// Says how much the connection holds now, and gives how many connections that has closed.
    /// Holding less than before counts as progress.
    pub fn hold(&mut self, bytes: usize) -> usize {
        let units = bytes / self.pool.allowance;
        if units == self.units {
            return 0;
        }
        let mut state = self.pool.state.lock();
        let before = state.holders.remove(&self.place);
        let is_revoked = self.units > 0 && before.is_none();
        state.drawn -= before.map_or(0, |(units, _)| units);
        if units < self.units || self.units == 0 {
            state.last_place += 1;
            self.place = state.last_place;
        }
        self.units = units;
        if units > 0 && !is_revoked {
            state.drawn += units;
            state.holders.insert(self.place, (units, self.closing.clone()));
        }
        let mut closed = 0;
        while state.drawn > self.pool.units
            && let Some((_, (units, closing))) = state.holders.pop_first()
        {
            closing.cancel();
            state.drawn -= units;
            closed += 1;
        }
        closed
    }

    /// Whether the connection must give up what it holds at once.
    pub fn is_revoked(&self) -> bool {
        self.units > 0 && !self.pool.state.lock().holders.contains_key(&self.place)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.hold(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_stuck_gives_way_however_little_it_holds() {
        let pool = Pool::new(10, 100);
        let [mut busy, mut stuck, mut large, mut idle] =
            [(); 4].map(|()| Share::new(&pool, &CancellationToken::new()));
        assert_eq!(idle.hold(9) + busy.hold(30) + stuck.hold(10) + stuck.hold(20), 0);
        assert_eq!(busy.hold(20) + large.hold(60), 0);
        assert_eq!(large.hold(70), 1);
        let closed = [&busy, &stuck, &large, &idle].map(|it| it.closing.is_cancelled());
        assert_eq!(closed, [false, true, false, false]);
        assert!(stuck.is_revoked() && !large.is_revoked());

        // One that is closing for another reason may still finish.
        large.closing.cancel();
        assert_eq!(large.hold(60) + stuck.hold(90), 0);
        assert!(stuck.is_revoked() && !large.is_revoked());

        drop((busy, stuck, large));
        assert_eq!(idle.hold(100), 0);
    }
}
