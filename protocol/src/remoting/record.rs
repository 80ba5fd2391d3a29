//! A stored message as pulls, look-ups and checks carry it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};

use bytes::{Buf, BufMut, Bytes};

use super::{Malformed, SysFlag, take_bytes, take_text};
use crate::{Message, OffsetId, Position, Properties, QueueId, QueueOffset, Timestamp};

const MAGIC: u32 = 0xDAA3_20A7;
/// Marks a record whose topic's length takes two bytes, which only Apache RocketMQ 5 writes.
const MAGIC_LONG_TOPIC: u32 = 0xDAA3_20AB;
const FIXED_BYTES: usize = 91;

/// A message and where it is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The message. For a redelivery its topic is the retry topic.
    pub message: Message,
    /// The queue that holds it.
    pub queue: QueueId,
    /// Its place in that queue.
    pub offset: QueueOffset,
    /// Its place in the log, by which a consumer reports a failure.
    pub position: Position,
    /// Whether it is a half message or a committed one; compression is in the message.
    pub transaction: SysFlag,
    /// When it was stored.
    pub stored_at: Timestamp,
    /// The broker that stores it.
    pub store_host: SocketAddr,
    /// How often it has been delivered before.
    pub redeliveries: u32,
}

/// `address` if it is IPv4, else loopback with the same port. The C++ client misreads a record
/// with any other kind.
pub fn ipv4_or_placeholder(address: SocketAddr) -> SocketAddrV4 {
    match address.ip().to_canonical() {
        IpAddr::V4(ip) => SocketAddrV4::new(ip, address.port()),
        IpAddr::V6(_) => SocketAddrV4::new(Ipv4Addr::LOCALHOST, address.port()),
    }
}

impl Record {
    /// The id by which tools find this record.
    pub fn offset_id(&self) -> OffsetId {
        OffsetId { broker: self.store_host, position: self.position }
    }

    /// How many bytes [`encode`](Self::encode) appends.
    pub fn encoded_len(&self) -> usize {
        let Message { body, topic, properties, .. } = &self.message;
        FIXED_BYTES + body.len() + topic.len() + properties.as_wire().len()
    }

    /// Appends the record to `output`. Its topic and properties must be within their limits.
    pub fn encode(&self, output: &mut Vec<u8>) {
        let message = &self.message;
        let properties = message.properties.as_wire().as_bytes();
        output.put_u32(self.encoded_len() as u32);
        output.put_u32(MAGIC);
        output.put_u32(message.body_crc & 0x7FFF_FFFF);
        output.put_u32(self.queue.0.into());
        output.put_i32(message.flag);
        output.put_u64(self.offset.0);
        output.put_u64(self.position.0);
        output.put_i32(self.transaction.with_compression(message.compression).0);
        output.put_u64(message.born_at.0);
        put_host(output, message.born_host);
        output.put_u64(self.stored_at.0);
        put_host(output, ipv4_or_placeholder(self.store_host));
        output.put_u32(self.redeliveries);
        // The half's position. A committed message keeps its half's.
        output.put_u64(if self.transaction == SysFlag::COMMITTED { self.position.0 } else { 0 });
        output.put_u32(message.body.len() as u32);
        output.put_slice(&message.body);
        output.put_u8(message.topic.len() as u8);
        output.put_slice(message.topic.as_bytes());
        output.put_u16(properties.len() as u16);
        output.put_slice(properties);
    }

    /// Takes the first record out of `input`. The body is not copied.
    pub fn decode(input: &mut Bytes) -> Result<Self, Malformed> {
        let _size = input.try_get_u32()?;
        let magic = input.try_get_u32()?;
        let body_crc = input.try_get_u32()?;
        let queue = input.try_get_u32()?.try_into().map_err(|_| Malformed::Unknown("queue id"))?;
        let flag = input.try_get_i32()?;
        let offset = QueueOffset(input.try_get_u64()?);
        let position = Position(input.try_get_u64()?);
        let sys_flag = SysFlag(input.try_get_i32()?);
        let born_at = Timestamp(input.try_get_u64()?);
        let born_host = take_host(input, sys_flag.0 & SysFlag::BORN_HOST_V6 != 0)?;
        let stored_at = Timestamp(input.try_get_u64()?);
        let store_host = take_host(input, sys_flag.0 & SysFlag::STORE_HOST_V6 != 0)?;
        let redeliveries = input.try_get_u32()?;
        let _half_position = input.try_get_u64()?;
        let length = input.try_get_u32()? as usize;
        let body = take_bytes(input, length)?;
        let length = match magic {
            MAGIC => input.try_get_u8()?.into(),
            MAGIC_LONG_TOPIC => input.try_get_u16()?.into(),
            _ => return Err(Malformed::Unknown("magic number")),
        };
        let topic = take_text(input, length)?;
        let length = input.try_get_u16()?.into();
        let properties = Properties::from_wire(take_text::<String>(input, length)?);
        let message = Message {
            topic,
            properties,
            body,
            body_crc,
            compression: sys_flag.compression()?,
            flag,
            born_at,
            born_host: ipv4_or_placeholder(born_host),
        };
        let (queue, transaction) = (QueueId(queue), SysFlag(sys_flag.0 & 0xC));
        Ok(Self {
            message,
            queue,
            offset,
            position,
            transaction,
            stored_at,
            store_host,
            redeliveries,
        })
    }

    /// All the records of a response's body.
    pub fn decode_all(mut body: Bytes) -> Result<Vec<Self>, Malformed> {
        std::iter::from_fn(|| body.has_remaining().then(|| Self::decode(&mut body))).collect()
    }

    /// The body of a response that carries `records`.
    pub fn encode_all(records: &[Self]) -> Vec<u8> {
        let mut body = Vec::with_capacity(records.iter().map(Self::encoded_len).sum());
        records.iter().for_each(|record| record.encode(&mut body));
        body
    }
}

fn put_host(output: &mut Vec<u8>, host: SocketAddrV4) {
    output.put_u32(host.ip().to_bits());
    output.put_u32(host.port().into());
}

fn take_host(input: &mut Bytes, is_ipv6: bool) -> Result<SocketAddr, Malformed> {
    let ip = match is_ipv6 {
        true => IpAddr::V6(input.try_get_u128()?.into()),
        false => IpAddr::V4(input.try_get_u32()?.into()),
    };
    Ok(SocketAddr::new(ip, input.try_get_u32()? as u16))
}
