//! A message's body: a checksum, what the audit needs to know of it, and random bytes.

use std::time::Duration;

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// Tells this run's messages from those that earlier runs left behind.
    pub run: u32,
    /// Which of the concurrent senders sent it.
    pub lane: u32,
    pub sequence: u64,
    /// When its send was due, counted from the start of the run.
    pub due: Duration,
}

impl Stamp {
    pub const BYTES: usize = 32;

    /// No two bodies share their random bytes, so a store gains nothing by compressing them.
    pub fn body(self, size: usize, random: &mut fastrand::Rng) -> Vec<u8> {
        let mut body = vec![0; size];
        let (checksum, checked) = body.split_at_mut(8);
        let mut rest = &mut *checked;
        rest.put_u32(self.run);
        rest.put_u32(self.lane);
        rest.put_u64(self.sequence);
        rest.put_u64(self.due.as_nanos() as u64);
        random.fill(rest);
        checksum.copy_from_slice(&xxh3_64(checked).to_be_bytes());
        body
    }

    /// The message's business key.
    pub fn key(self) -> u64 {
        u64::from(self.run) << 32 ^ self.sequence
    }

    /// The stamp of a body that is intact.
    pub fn read(mut body: &[u8]) -> Option<Self> {
        (body.len() >= Self::BYTES && body.get_u64() == xxh3_64(body)).then(|| Self {
            run: body.get_u32(),
            lane: body.get_u32(),
            sequence: body.get_u64(),
            due: Duration::from_nanos(body.get_u64()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_any_byte_is_noticed() {
        let stamp = Stamp { run: 1, lane: 2, sequence: 3, due: Duration::from_nanos(4) };
        let body = stamp.body(100, &mut fastrand::Rng::with_seed(1));
        assert_eq!(Stamp::read(&body), Some(stamp));
        for at in 0..body.len() {
            let mut changed = body.clone();
            changed[at] ^= 1;
            assert_eq!((Stamp::read(&changed), Stamp::read(&body[..at])), (None, None));
        }
    }
}
