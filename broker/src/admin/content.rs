//! A message's properties and body, as operators see them.

use halfmoon_protocol::{Message, api};

use crate::reads::UNPACKED_BYTES;

/// The content of `message`, with at most `most_bytes` of its body. One that cannot be
/// unpacked is shown as it was sent.
pub fn of(message: &Message, most_bytes: usize) -> api::Content {
    let unpack = |codec| halfmoon_client::decompress(codec, &message.body, UNPACKED_BYTES).ok();
    let unpacked = message.compression.and_then(unpack);
    let body = unpacked.as_deref().unwrap_or(&message.body);
    let mut shown = &body[..body.len().min(most_bytes)];
    // Half a character at the cut must not turn text into Base64.
    if let (Err(cut), Ok(_)) = (str::from_utf8(shown), str::from_utf8(body)) {
        shown = &shown[..cut.valid_up_to()];
    }
    api::Content {
        properties: message.properties.iter().map(|(name, it)| (name.into(), it.into())).collect(),
        body: shown.into(),
        body_bytes: body.len(),
        body_truncated: shown.len() < body.len(),
    }
}
