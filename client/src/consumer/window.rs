//! Which of a queue's fetched messages are finished, and so which offset may be committed.
//!
//! The committable offset never passes an unfinished message.

use std::collections::VecDeque;

use halfmoon_protocol::QueueOffset;

/// Fetching pauses while unfinished bodies hold this much.
const MAX_BYTES: usize = 16 << 20;
/// How many messages may finish behind one that is stuck. All of them would come again after a
/// crash, and each takes a slot here until then.
const MAX_FINISHED: usize = 65_536;

pub(super) struct Window {
    /// From the oldest unfinished message on, each with its size until it is finished.
    slots: VecDeque<(QueueOffset, Option<u32>)>,
    /// Where the next pull starts.
    next: QueueOffset,
    unfinished: usize,
    bytes: usize,
}

impl Window {
    pub fn new(next: QueueOffset) -> Self {
        Self { slots: VecDeque::new(), next, unfinished: 0, bytes: 0 }
    }

    pub fn next(&self) -> QueueOffset {
        self.next
    }

    pub fn committable(&self) -> QueueOffset {
        self.slots.front().map_or(self.next, |&(offset, _)| offset)
    }

    pub fn unfinished(&self) -> usize {
        self.unfinished
    }

    /// How many more messages may be fetched.
    pub fn room(&self, prefetch: usize) -> usize {
        let is_full = self.bytes >= MAX_BYTES || self.slots.len() - self.unfinished >= MAX_FINISHED;
        if is_full { 0 } else { prefetch.saturating_sub(self.unfinished) }
    }

    /// Adds a fetched message, unless its offset has been passed already.
    pub fn admit(&mut self, offset: QueueOffset, bytes: usize) -> bool {
        if offset < self.next {
            return false;
        }
        self.slots.push_back((offset, Some(bytes as u32)));
        self.next = offset.next();
        self.unfinished += 1;
        self.bytes += bytes;
        true
    }

    /// Notes that nothing else before `next` is wanted.
    pub fn skip_to(&mut self, next: QueueOffset) {
        self.next = self.next.max(next);
    }

    pub fn finish(&mut self, offset: QueueOffset) {
        let found = self.slots.binary_search_by_key(&offset, |&(offset, _)| offset);
        let Some(bytes) = found.ok().and_then(|index| self.slots[index].1.take()) else { return };
        self.unfinished -= 1;
        self.bytes -= bytes as usize;
        while let Some((_, None)) = self.slots.front() {
            self.slots.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_committable_offset_is_the_oldest_unfinished_one(
            steps in prop::collection::vec((0..3u8, 0..4u64, any::<Index>()), 0..200),
        ) {
            let (mut window, mut open, mut next) = (Window::new(QueueOffset(5)), BTreeSet::new(), 5);
            for (step, gap, pick) in steps {
                match step {
                    0 => {
                        prop_assert!(window.admit(QueueOffset(next + gap), 10));
                        open.insert(next + gap);
                        next += gap + 1;
                    }
                    1 if !open.is_empty() => {
                        let offset = *open.iter().nth(pick.index(open.len())).unwrap();
                        open.remove(&offset);
                        window.finish(QueueOffset(offset));
                    }
                    _ => {
                        next += gap;
                        window.skip_to(QueueOffset(next));
                    }
                }
                prop_assert_eq!(window.committable().0, *open.first().unwrap_or(&next));
                prop_assert_eq!(window.room(1000), 1000 - open.len());
            }
        }
    }

    #[test]
    fn large_bodies_pause_fetching() {
        let mut window = Window::new(QueueOffset(0));
        (0..4).for_each(|offset| assert!(window.admit(QueueOffset(offset), 4 << 20)));
        assert_eq!(window.room(100), 0);
        window.finish(QueueOffset(2));
        assert_eq!(window.room(100), 97);
    }

    #[test]
    fn a_stuck_message_pauses_fetching_in_the_end() {
        let mut window = Window::new(QueueOffset(0));
        window.admit(QueueOffset(0), 1);
        for offset in (1..=MAX_FINISHED as u64).map(QueueOffset) {
            assert_eq!(window.room(100), 99);
            window.admit(offset, 1);
            window.finish(offset);
        }
        assert_eq!(window.room(100), 0);
        window.finish(QueueOffset(0));
        assert_eq!(window.room(100), 100);
    }
}
