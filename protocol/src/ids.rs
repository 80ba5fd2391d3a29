//! The numbers that locate a message. RocketMQ carries them all as integers; here a swap does not
//! compile.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
            schemars::JsonSchema,
        )]
        pub struct $name(pub $inner);

        impl $name {
            /// The number after this one.
            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0.saturating_add(1))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    };
}

number! {
    /// A record's place in the log, which the wire calls the commit log offset. Never reused.
    Position(u64)
}

number! {
    /// A message's place in one queue: what consumers commit.
    QueueOffset(u64)
}

number! {
    /// One of a topic's queues, counted from 0.
    QueueId(u16)
}

/// RocketMQ's offset message id: a broker's address and a position there, in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OffsetId {
    /// The broker that stores the record.
    pub broker: SocketAddr,
    /// The record's place in that broker's log.
    pub position: Position,
}

impl fmt::Display for OffsetId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.broker.ip() {
            IpAddr::V4(ip) => write!(formatter, "{:08X}", ip.to_bits()),
            IpAddr::V6(ip) => write!(formatter, "{:032X}", ip.to_bits()),
        }?;
        write!(formatter, "{:08X}{:016X}", self.broker.port(), self.position.0)
    }
}

/// The text is not an [`OffsetId`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an offset id is 32 or 56 hexadecimal digits: an address, a port and a position")]
pub struct ParseOffsetIdError;

impl FromStr for OffsetId {
    type Err = ParseOffsetIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if !matches!(text.len(), 32 | 56) || !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(ParseOffsetIdError);
        }
        let (ip, rest) = text.split_at(text.len() - 24);
        let (port, position) = rest.split_at(8);
        let parse = || -> Result<Self, std::num::ParseIntError> {
            let ip = match ip.len() {
                8 => IpAddr::V4(u32::from_str_radix(ip, 16)?.into()),
                _ => IpAddr::V6(u128::from_str_radix(ip, 16)?.into()),
            };
            Ok(Self {
                broker: SocketAddr::new(ip, u16::from_str_radix(port, 16)?),
                position: Position(u64::from_str_radix(position, 16)?),
            })
        };
        parse().map_err(|_| ParseOffsetIdError)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_id_is_spelled_as_rocketmq_spells_it() {
        let id = OffsetId { broker: "10.0.0.5:10911".parse().unwrap(), position: Position(42) };
        assert_eq!(id.to_string(), "0A00000500002A9F000000000000002A");
        assert_eq!("0a00000500002a9f000000000000002a".parse(), Ok(id));
    }

    #[test]
    fn an_ipv6_offset_id_survives_the_round_trip() {
        let id = OffsetId { broker: "[::1]:10911".parse().unwrap(), position: Position(7) };
        assert_eq!(id.to_string().parse(), Ok(id));
    }

    #[test]
    fn other_text_is_no_offset_id() {
        let huge_port = "0A000005FFFF2A9F000000000000002A";
        for text in ["", "order-17", huge_port, &"é".repeat(16)] {
            assert_eq!(text.parse::<OffsetId>(), Err(ParseOffsetIdError));
        }
    }
}
