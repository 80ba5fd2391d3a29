//! Offsets that nobody waits for. Consumers send one with nearly every pull, so they are gathered
//! here and written twice a second. Losing them can only repeat deliveries.

use std::collections::BTreeMap;
use std::time::Duration;

use halfmoon_protocol::{Name, QueueOffset};
use halfmoon_store::Queue;
use parking_lot::Mutex;

use crate::rules::{Command, CommitOffsets};

pub const WRITE_EVERY: Duration = Duration::from_millis(500);
/// This many are written without waiting for their time.
pub const MOST_TRAILING: usize = 10_000;

#[derive(Default)]
pub struct TrailingOffsets(Mutex<Gathered>);

#[derive(Default)]
struct Gathered {
    offsets: BTreeMap<Name, BTreeMap<Queue, QueueOffset>>,
    count: usize,
}

impl TrailingOffsets {
    /// Gives how many have been gathered.
    pub fn commit(&self, group: Name, queue: Queue, offset: QueueOffset) -> usize {
        let mut gathered = self.0.lock();
        let before = gathered.offsets.entry(group).or_default().insert(queue, offset);
        gathered.count += usize::from(before.is_none());
        gathered.count
    }

    /// Hands all that have been gathered to `submit`. The lock is held meanwhile, so that older
    /// offsets never reach the writer after newer ones.
    pub fn drain<T>(&self, submit: impl FnOnce(Vec<Command>) -> T) -> T {
        let mut gathered = self.0.lock();
        let commits = std::mem::take(&mut *gathered).offsets.into_iter().map(|(group, offsets)| {
            CommitOffsets { group, offsets: offsets.into_iter().collect() }.into()
        });
        submit(commits.collect())
    }
}
