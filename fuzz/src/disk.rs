//! What the store reads back, as if the checksums around it had missed some damage.

use bytes::Bytes;
use halfmoon_protocol::Position;

use crate::format::journal::{self, Address, Kind};
use crate::format::log::{Chunk, OpenChunk};
use crate::format::queues::QueueEntry;
use crate::format::{history, tables, take_value};

/// The part of the store's error that its format uses.
#[derive(Debug)]
pub enum Error {
    Damaged(#[allow(dead_code)] &'static str),
}

pub type Result<T> = std::result::Result<T, Error>;

pub fn chunks(input: &[u8]) {
    let Ok(chunk) = Chunk::decode(Bytes::copy_from_slice(input)) else { return };
    for position in [chunk.first, chunk.first.next(), chunk.last] {
        if chunk.holds(position)
            && let Ok(record) = chunk.record(position)
        {
            let mut open = OpenChunk::default();
            open.push(&record);
            assert_eq!(open.close(Position(2)).unwrap().record(Position(1)).unwrap(), record);
        }
    }
}

pub fn journal(input: &[u8]) {
    let start = Address::default();
    let mut written = [&[0; journal::FRAME_HEADER_BYTES], input].concat();
    _ = (journal::read_frame(input, start), journal::decode_mark(input));
    journal::seal_frame(Kind::Chunk, &mut written, start);
    assert_eq!(journal::read_frame(&written, start), Some((Kind::Chunk, input)));
    if let [at, change @ 1..=255, ..] = *input {
        let at = usize::from(at) % written.len();
        written[at] ^= change;
        assert_eq!(journal::read_frame(&written, start), None);
    }
}

pub fn history(mut input: &[u8]) {
    let (mut events, mut written, mut again) = (Vec::new(), Vec::new(), Vec::new());
    _ = history::collect(Position(0), input, &mut events);
    events.iter().for_each(|event| history::append(Position(0), event, &mut written));
    history::collect(Position(0), &written, &mut again).unwrap();
    assert_eq!(again, events);
    _ = take_value::<Vec<QueueEntry>>(&mut input, "a run");
}

/// The first byte is the length of the key.
pub fn rows(input: &[u8]) {
    let parts =
        input.split_first().and_then(|(&length, rest)| rest.split_at_checked(length.into()));
    if let Some((key, value)) = parts {
        _ = tables::check_row(key, value);
    }
}
