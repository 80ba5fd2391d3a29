//! RocketMQ's Remoting protocol: [`Frame`]s, the typed [`headers`] and [`bodies`] that they carry,
//! and the binary forms of messages.

pub mod batch;
pub mod bodies;
pub mod codes;
mod fields;
mod frame;
pub mod headers;
mod recall;
pub mod record;
mod sys_flag;
pub mod tools;

pub use fields::{FieldError, FieldValue, Fields, Header};
pub use frame::{Encoding, Frame, FrameError, Kind, Language, VERSION};
pub use recall::RecallHandle;
pub use sys_flag::{PullFlags, SysFlag};

use bytes::{Buf, Bytes};

/// Binary data that does not hold what its lengths and markers claim.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// It ends in the middle of a field.
    #[error("it ends in the middle of a field")]
    CutShort,
    /// It holds text that is not UTF-8.
    #[error("it holds text that is not UTF-8")]
    NotUtf8,
    /// A field holds a value that has no meaning.
    #[error("its {0} has no known meaning")]
    Unknown(&'static str),
}

impl From<bytes::TryGetError> for Malformed {
    fn from(_: bytes::TryGetError) -> Self {
        Self::CutShort
    }
}

fn take_bytes(input: &mut Bytes, length: usize) -> Result<Bytes, Malformed> {
    if length > input.remaining() {
        return Err(Malformed::CutShort);
    }
    Ok(input.split_to(length))
}

fn take_text<Text: for<'a> From<&'a str>>(
    input: &mut Bytes,
    length: usize,
) -> Result<Text, Malformed> {
    let text = input.get(..length).ok_or(Malformed::CutShort)?;
    let text = std::str::from_utf8(text).map_err(|_| Malformed::NotUtf8)?.into();
    input.advance(length);
    Ok(text)
}
