//! Reading the journal past damage. A frame is whole only in its own place, so the next one can be
//! found by trying each place in turn.

use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::source::Source;
use crate::Result;
use crate::format::journal::{
    Address, FRAME_HEADER_BYTES, Kind, SEGMENT_BYTES, claims_of_frame, read_frame, segment_path,
};

pub(super) enum Piece {
    Frame(Address, Kind, Bytes),
    Hole(Hole),
}

/// A stretch that was synced and is no frame.
pub(super) struct Hole {
    file: PathBuf,
    /// Empty if the file is missing or ends too soon.
    bytes: Range<usize>,
    /// Whether it is known to be records alone, so that no batch has lost its changes.
    pub is_one_chunk: bool,
}

impl std::fmt::Display for Hole {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (file, Range { start, end }) = (self.file.display(), &self.bytes);
        match start == end {
            true => write!(formatter, "{file} from byte {start} on"),
            false => write!(formatter, "{file} from byte {start} to {end}"),
        }
    }
}

/// Visits everything from the batch at `from` on. Past `synced`, the first flaw is a torn write, and
/// the journal ends there.
pub(super) fn read(
    source: &Source,
    mut from: Address,
    synced: Address,
    mut visit: impl FnMut(Piece) -> Result<()>,
) -> Result<()> {
    loop {
        let file = segment_path(Path::new(""), from.segment);
        let (bytes, mut here) = (source.read(&file), from);
        let frame_at = |offset: usize| {
            read_frame(bytes.get(offset..)?, Address { offset: offset as u32, ..from })
        };
        loop {
            let start = here.offset as usize;
            if let Some((kind, payload)) = frame_at(start) {
                visit(Piece::Frame(here, kind, bytes.slice_ref(payload)))?;
                here = here.after(FRAME_HEADER_BYTES + payload.len());
                if kind == Kind::Changes && here.offset >= SEGMENT_BYTES {
                    break;
                }
                continue;
            }
            if here >= synced {
                return Ok(());
            }
            // Most damage spares the header, which then says where to go on.
            let claims = bytes.get(start..).and_then(claims_of_frame);
            let claims = claims.filter(|&(_, length)| frame_at(start + length).is_some());
            let next = match claims {
                Some((_, length)) => Some(start + length),
                None => (start + 1..bytes.len()).find(|&offset| frame_at(offset).is_some()),
            };
            let is_one_chunk = matches!(claims, Some((Kind::Chunk, _)));
            let end = next.unwrap_or(bytes.len().max(start));
            visit(Piece::Hole(Hole { file: file.clone(), bytes: start..end, is_one_chunk }))?;
            match next {
                Some(next) => here.offset = next as u32,
                None => break,
            }
        }
        from = Address { segment: from.segment + 1, offset: 0 };
    }
}
