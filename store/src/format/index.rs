//! The look-up index: from a message's id or key to its position.
//!
//! The log is indexed in segments, each sorted in memory and written once, as 256 shards. Its keys
//! only increase, so RocksDB never has to merge them. A look-up reads one shard of each segment.

use halfmoon_protocol::Position;
use xxhash_rust::xxh3::xxh3_64;

const DISTANCE_BITS: u32 = 24;

/// The most positions that a segment can span.
pub(crate) const SEGMENT_SPAN: u64 = 1 << DISTANCE_BITS;

/// A segment's first position, and the shard.
pub(crate) type ShardKey = (Position, u8);

pub(crate) fn hash(key: &str) -> u64 {
    xxh3_64(key.as_bytes())
}

/// 40 bits of a hashed id or key, then the record's distance from the segment's first position.
/// A shard's value is its entries, sorted, in 8 bytes each.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Entry(pub u64);

impl Entry {
    pub fn new(key: &str, distance: u64) -> Self {
        Self(hash(key) << DISTANCE_BITS | distance)
    }

    pub fn shard(self) -> u8 {
        self.0.to_be_bytes()[0]
    }

    pub fn has_key_of(self, other: Self) -> bool {
        self.0 >> DISTANCE_BITS == other.0 >> DISTANCE_BITS
    }

    pub fn position(self, segment: Position) -> Position {
        Position(segment.0 + self.0 % SEGMENT_SPAN)
    }
}
