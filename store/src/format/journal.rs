//! The journal: a ring of recent batches, in a file of its own beside RocksDB's.
//!
//! The file's first page holds a random salt and its hash. The ring follows, addressed by offsets
//! that only increase and are taken modulo its size. A record starts on a page boundary: a
//! [`Header`], a RocksDB write batch, and zeros to the end of the page.
//!
//! The salt keeps a message's body, left over from an earlier lap, from passing for a record.

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// Whole pages are written, so a write neither reads the disk nor touches an earlier record.
pub(crate) const PAGE: u64 = 4096;
pub(crate) const RING: u64 = 128 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Salt(pub u64);

impl Salt {
    pub fn encode(self) -> Vec<u8> {
        let salt = self.0.to_be_bytes();
        let mut page = [salt, xxh3_64(&salt).to_be_bytes()].concat();
        page.resize(PAGE as usize, 0);
        page
    }

    pub fn decode(page: &[u8]) -> Option<Self> {
        let salt = Self(u64::from_be_bytes(*page.first_chunk()?));
        (salt.encode() == page).then_some(salt)
    }
}

/// Its three numbers, and a salted hash of them, in 8 bytes each.
#[derive(Clone, Copy)]
pub(crate) struct Header {
    /// Where the record starts, which tells it from one of an earlier lap.
    pub offset: u64,
    pub batch_bytes: u64,
    batch_hash: u64,
}

impl Header {
    pub const BYTES: usize = 32;

    pub fn new(offset: u64, batch: &[u8]) -> Self {
        Self { offset, batch_bytes: batch.len() as u64, batch_hash: xxh3_64(batch) }
    }

    pub fn matches(&self, batch: &[u8]) -> bool {
        xxh3_64(batch) == self.batch_hash
    }

    /// Where the next record starts.
    pub fn end(&self) -> u64 {
        (self.offset + Self::BYTES as u64 + self.batch_bytes).next_multiple_of(PAGE)
    }

    pub fn encode(&self, salt: Salt) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let (numbers, mut hash) = bytes.split_at_mut(24);
        let mut output = &mut *numbers;
        [self.offset, self.batch_bytes, self.batch_hash]
            .into_iter()
            .for_each(|n| output.put_u64(n));
        hash.put_u64(xxh3_64_with_seed(numbers, salt.0));
        bytes
    }

    pub fn decode(page: &[u8], salt: Salt) -> Option<Self> {
        let bytes: &[u8; Self::BYTES] = page.first_chunk()?;
        let mut input = &bytes[..];
        let [offset, batch_bytes, batch_hash] = std::array::from_fn(|_| input.get_u64());
        let header = Self { offset, batch_bytes, batch_hash };
        (header.encode(salt) == *bytes).then_some(header)
    }
}
