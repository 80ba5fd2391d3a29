//! Finding the kept records that nothing needs any more.

use halfmoon_protocol::Position;
use halfmoon_store::Error;
use halfmoon_store::tables::Kept;

use super::{Apply, Round};
use crate::rules::{ReleaseKept, STEP_ROWS};

const STEP_RELEASES: usize = 256;
/// How many records one sweep finds still needed before it leaves the rest to the next, if each
/// could be told from its place in a queue.
const PATIENCE: u64 = 1 << 20;
/// What one costs that has to be read instead.
const READ_COST: u64 = 32;

impl Round<'_> {
    /// Goes on at `from`, and leaves there where the next sweep should.
    pub(super) fn release_kept<E: From<Error>>(
        &self,
        from: &mut Position,
        apply: &mut impl Apply<E>,
    ) -> Result<(), E> {
        let mut spent = 0;
        while spent < PATIENCE {
            let (mut reader, mut positions) = (self.store.reader(), Vec::new());
            let rows = self.store.scan::<Kept>(std::mem::take(from)..=Position(u64::MAX));
            for (examined, row) in rows.enumerate() {
                let (position, kept) = row?;
                if examined == STEP_ROWS || positions.len() == STEP_RELEASES {
                    *from = position;
                    break;
                }
                if kept.place.is_some_and(|(queue, at)| self.store.offsets(queue).contains(&at)) {
                    spent += 1;
                } else if self.is_needed(&mut reader, position)? {
                    spent += READ_COST;
                } else {
                    positions.push(position);
                }
            }
            if !positions.is_empty() {
                apply(ReleaseKept { round: self.sweep.round, positions }.into())?;
            }
            if *from == Position(0) {
                break;
            }
        }
        Ok(())
    }
}
