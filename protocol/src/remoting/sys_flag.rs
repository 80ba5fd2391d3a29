//! The two bit fields that Remoting calls `sysFlag`: a message's and a pull's.

use super::Malformed;
use crate::Compression;

/// The bits that describe a sent or stored message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SysFlag(pub i32);

impl SysFlag {
    const COMPRESSED: i32 = 0x1;
    const CODEC: i32 = 0x700;
    /// A half message.
    pub const PREPARED: Self = Self(0x4);
    /// The delivered form of a half message.
    pub const COMMITTED: Self = Self(0x8);
    pub(super) const BORN_HOST_V6: i32 = 0x10;
    pub(super) const STORE_HOST_V6: i32 = 0x20;

    /// These bits, and those that say how the body is compressed.
    #[must_use]
    pub fn with_compression(self, compression: Option<Compression>) -> Self {
        Self(
            self.0
                | match compression {
                    None => 0,
                    Some(Compression::Lz4) => Self::COMPRESSED | 0x100,
                    Some(Compression::Zstd) => Self::COMPRESSED | 0x200,
                    Some(Compression::Zlib) => Self::COMPRESSED | 0x300,
                },
        )
    }

    /// How the body is compressed.
    pub fn compression(self) -> Result<Option<Compression>, Malformed> {
        if self.0 & Self::COMPRESSED == 0 {
            return Ok(None);
        }
        match self.0 & Self::CODEC {
            0 | 0x300 => Ok(Some(Compression::Zlib)),
            0x100 => Ok(Some(Compression::Lz4)),
            0x200 => Ok(Some(Compression::Zstd)),
            _ => Err(Malformed::Unknown("compression type")),
        }
    }
}

/// Which of a pull's optional fields count. Clients fill in the others with anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PullFlags {
    /// The pull also commits an offset.
    pub commits: bool,
    /// The broker may hold the pull until a message arrives.
    pub may_wait: bool,
    /// The pull carries its own subscription.
    pub has_subscription: bool,
}

impl From<i32> for PullFlags {
    fn from(bits: i32) -> Self {
        Self { commits: bits & 1 != 0, may_wait: bits & 2 != 0, has_subscription: bits & 4 != 0 }
    }
}

impl From<PullFlags> for i32 {
    fn from(flags: PullFlags) -> Self {
        Self::from(flags.commits)
            | Self::from(flags.may_wait) << 1
            | Self::from(flags.has_subscription) << 2
    }
}
