//! The body of a batch send: a run of entries, each of which becomes a message.

use bytes::{Buf, BufMut, Bytes};

use super::{Malformed, take_bytes, take_text};
use crate::Properties;

/// One message of a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The application's own number.
    pub flag: i32,
    /// The body, which in a batch is never compressed.
    pub body: Bytes,
    /// The entry's own properties.
    pub properties: Properties,
}

impl Entry {
    /// Appends the entry to a batch. Its properties must be within their limit.
    pub fn encode(&self, batch: &mut Vec<u8>) {
        let properties = self.properties.as_wire().as_bytes();
        batch.put_u32((22 + self.body.len() + properties.len()) as u32);
        batch.put_u64(0); // Room for a magic number and a checksum, which nobody fills in.
        batch.put_i32(self.flag);
        batch.put_u32(self.body.len() as u32);
        batch.put_slice(&self.body);
        batch.put_u16(properties.len() as u16);
        batch.put_slice(properties);
    }
}

/// The entries of a batch.
pub fn decode(mut batch: Bytes) -> Result<Vec<Entry>, Malformed> {
    let mut entries = Vec::new();
    while batch.has_remaining() {
        take_bytes(&mut batch, 12)?;
        let flag = batch.try_get_i32()?;
        let length = batch.try_get_u32()? as usize;
        let body = take_bytes(&mut batch, length)?;
        let length = batch.try_get_u16()?.into();
        let properties = Properties::from_wire(take_text::<String>(&mut batch, length)?);
        entries.push(Entry { flag, body, properties });
    }
    Ok(entries)
}
