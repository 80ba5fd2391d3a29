//! Message ids that cost one atomic increment.
//!
//! An id is 32 hexadecimal digits: 20 drawn at random for each process, and a counter. Java tools
//! read the counter's place as a time within the month, and search from there on.

use std::fmt;
use std::io::Write;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

const COUNTER_BITS: u32 = 48;
/// Java tools first try any id as a broker's address. This bit makes its port an impossible one.
const NO_PORT: u128 = 1 << 94;

static PREFIX: LazyLock<u128> =
    LazyLock::new(|| (u128::from(random()) << 64 | u128::from(random())) << COUNTER_BITS | NO_PORT);
static COUNTER: AtomicU64 = AtomicU64::new(0);

pub(crate) fn random() -> u64 {
    getrandom::u64().expect("the operating system supplies random numbers")
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct MessageId([u8; 32]);

impl MessageId {
    pub fn generate() -> Self {
        let number = *PREFIX + u128::from(COUNTER.fetch_add(1, Ordering::Relaxed));
        let mut digits = [0; 32];
        write!(&mut digits[..], "{number:032X}").expect("128 bits are 32 digits");
        Self(digits)
    }

    /// The id with this text, if it is as long as ours are.
    pub fn parse(text: &str) -> Option<Self> {
        text.as_bytes().try_into().ok().map(Self)
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("an id is made from text")
    }
}

impl fmt::Debug for MessageId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_rise_and_are_never_mistaken_for_offset_ids() {
        let (first, second) = (MessageId::generate(), MessageId::generate());
        assert!(first.as_str() < second.as_str());
        assert!(u128::from_str_radix(first.as_str(), 16).is_ok());
        assert!(first.as_str().parse::<halfmoon_protocol::OffsetId>().is_err());
    }
}
