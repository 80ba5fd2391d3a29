//! A message as it comes from a broker, and the unpacking of its body.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use halfmoon_protocol::Compression;
use halfmoon_protocol::properties::is_reserved;
use halfmoon_protocol::remoting::record::Record;

/// A message that a consumer receives, or the half message that a check asks about.
///
/// Cloning it copies nothing. Its body shares a buffer with the messages that arrived with it, so
/// copy a small body that is to be kept for long.
#[derive(Clone, Debug)]
pub struct Received {
    pub(crate) record: Arc<Record>,
    body: Bytes,
    /// Retries that the broker knows nothing of.
    pub(crate) local_retries: u32,
}

impl Received {
    /// Fails if the body is corrupt, or expands to more than `limit` bytes.
    pub(crate) fn unpack(
        record: Arc<Record>,
        local_retries: u32,
        limit: usize,
    ) -> io::Result<Self> {
        let body = match record.message.compression {
            None => record.message.body.clone(),
            Some(codec) => decompress(codec, &record.message.body, limit)?.into(),
        };
        Ok(Self { record, body, local_retries })
    }

    /// The id that the producer gave it, which stays the same through retries. It is empty if the
    /// producer gave none.
    pub fn id(&self) -> &str {
        self.record.message.id().unwrap_or_default()
    }

    /// The topic that it was sent to, also when this is a retry.
    pub fn topic(&self) -> &str {
        self.record.message.original_topic()
    }

    /// The body, decompressed if the producer compressed it.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// The tag.
    pub fn tag(&self) -> Option<&str> {
        self.record.message.tag()
    }

    /// The business keys.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.record.message.keys()
    }

    /// The value of a property, be it the application's or RocketMQ's own.
    pub fn property(&self, name: &str) -> Option<&str> {
        self.record.message.properties.get(name)
    }

    /// The application's own properties.
    pub fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        self.record.message.properties.iter().filter(|(name, _)| !is_reserved(name))
    }

    /// How many times it has failed and been retried: 0 on the first delivery.
    pub fn redeliveries(&self) -> u32 {
        self.record.redeliveries.saturating_add(self.local_retries)
    }

    /// The queue that it was read from.
    pub fn queue(&self) -> u16 {
        self.record.queue.0
    }

    /// Its place in that queue.
    pub fn offset(&self) -> u64 {
        self.record.offset.0
    }

    /// The id of this stored copy, which names its broker and its place in that broker's log.
    pub fn offset_id(&self) -> String {
        self.record.offset_id().to_string()
    }

    /// When it was sent, on the producer's clock.
    pub fn born_at(&self) -> SystemTime {
        self.record.message.born_at.into()
    }

    /// When it was stored, on the broker's clock.
    pub fn stored_at(&self) -> SystemTime {
        self.record.stored_at.into()
    }
}

/// Unpacks a body that its producer compressed, unless it comes to more than `limit` bytes.
pub fn decompress(codec: Compression, packed: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    let reader: Box<dyn Read> = match codec {
        Compression::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
        Compression::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(packed)),
        Compression::Zstd => {
            Box::new(ruzstd::decoding::StreamingDecoder::new(packed).map_err(io::Error::other)?)
        }
    };
    let mut body = Vec::new();
    reader.take((limit as u64).saturating_add(1)).read_to_end(&mut body)?;
    if body.len() > limit {
        let why = format!("it expands to over {limit} bytes; raise max_decompressed_bytes");
        return Err(io::Error::other(why));
    }
    Ok(body)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    fn packed(body: &[u8]) -> [(Compression, Vec<u8>); 3] {
        let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        zlib.write_all(body).unwrap();
        let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
        lz4.write_all(body).unwrap();
        [
            (Compression::Zlib, zlib.finish().unwrap()),
            (Compression::Lz4, lz4.finish().unwrap()),
            (Compression::Zstd, compress_to_vec(body, CompressionLevel::Fastest)),
        ]
    }

    #[test]
    fn a_body_may_reach_the_limit_but_not_pass_it() {
        for (codec, packed) in packed(&[7; 5000]) {
            assert_eq!(decompress(codec, &packed, 5000).unwrap(), [7; 5000]);
            let refusal = decompress(codec, &packed, 4999).unwrap_err().to_string();
            assert!(refusal.contains("over 4999 bytes"), "{codec:?}: {refusal}");
        }
    }

    #[test]
    fn a_body_that_is_cut_short_is_an_error() {
        for (codec, packed) in packed("a longer body ".repeat(100).as_bytes()) {
            assert!(decompress(codec, &packed[..packed.len() / 2], 5000).is_err(), "{codec:?}");
        }
    }
}
