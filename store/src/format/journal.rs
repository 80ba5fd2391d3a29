//! The journal: every batch as it was committed, in numbered segment files beside RocksDB's.
//!
//! A segment is a series of frames. A batch is a frame for each of its chunks of the log, and then
//! one with everything that it changes in RocksDB. The batch that takes a segment to
//! [`SEGMENT_BYTES`] is that segment's last. The newest segment may end in zeros.
//!
//! A frame is a hash (8 bytes) of the rest, the length of its payload (4), its [`Kind`] (1), and
//! that payload. The hash is seeded with the frame's address, so a frame is whole only in its place.

use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// Retention frees the disk in steps of this size.
pub const SEGMENT_BYTES: u32 = 64 << 20;

pub(crate) fn segment_path(dir: &Path, number: u32) -> PathBuf {
    dir.join(format!("log/{number:010}.segment"))
}

pub(crate) fn segment_number(file_name: &str) -> Option<u32> {
    file_name.strip_suffix(".segment")?.parse().ok()
}

/// A place in the journal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address {
    pub segment: u32,
    pub offset: u32,
}

impl Address {
    /// A number that rises as addresses do.
    pub(crate) fn number(self) -> u64 {
        u64::from(self.segment) << 32 | u64::from(self.offset)
    }

    pub(crate) fn after(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u32, ..self }
    }

    /// Where the batch starts that follows one which ends here.
    pub(crate) fn next_batch(self) -> Self {
        match self.offset < SEGMENT_BYTES {
            true => self,
            false => Self { segment: self.segment + 1, offset: 0 },
        }
    }
}

/// Where a frame is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub start: Address,
    pub bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A [`Chunk`](super::log::Chunk).
    Chunk = 1,
    /// A RocksDB write batch.
    Changes = 2,
}

pub(crate) const FRAME_HEADER_BYTES: usize = 13;

/// Fills in the header of `frame`, which has its payload and belongs at `start`.
pub(crate) fn seal_frame(kind: Kind, frame: &mut [u8], start: Address) -> Extent {
    let bytes = frame.len() as u32;
    let (mut hash, hashed) = frame.split_at_mut(8);
    let mut claims = &mut hashed[..];
    claims.put_u32(bytes - FRAME_HEADER_BYTES as u32);
    claims.put_u8(kind as u8);
    hash.put_u64(xxh3_64_with_seed(hashed, start.number()));
    Extent { start, bytes }
}

/// The kind and payload of the frame that starts `bytes`, which were read at `start`, if it is whole.
pub(crate) fn read_frame(bytes: &[u8], start: Address) -> Option<(Kind, &[u8])> {
    let (kind, length) = claims_of_frame(bytes)?;
    let (hash, hashed) = bytes.get(..length)?.split_first_chunk()?;
    let is_whole = xxh3_64_with_seed(hashed, start.number()) == u64::from_be_bytes(*hash);
    is_whole.then(|| (kind, &bytes[FRAME_HEADER_BYTES..length]))
}

/// What the header that starts `bytes` says of its frame's kind and whole length.
pub(crate) fn claims_of_frame(bytes: &[u8]) -> Option<(Kind, usize)> {
    let &[.., a, b, c, d, kind] = bytes.first_chunk::<FRAME_HEADER_BYTES>()?;
    let kind = match kind {
        1 => Kind::Chunk,
        2 => Kind::Changes,
        _ => return None,
    };
    Some((kind, FRAME_HEADER_BYTES + u32::from_be_bytes([a, b, c, d]) as usize))
}

/// The content of the file `mark`: an address up to which the journal was synced, and its hash. It
/// tells a journal that has lost its end from one whose last write was torn.
pub(crate) fn encode_mark(synced: Address) -> Vec<u8> {
    let number = synced.number().to_be_bytes();
    [number, xxh3_64(&number).to_be_bytes()].concat()
}

pub(crate) fn decode_mark(bytes: &[u8]) -> Option<Address> {
    let mut input = bytes;
    let synced = Address { segment: input.try_get_u32().ok()?, offset: input.try_get_u32().ok()? };
    (encode_mark(synced) == bytes).then_some(synced)
}
