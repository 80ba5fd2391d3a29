//! Leases: each message is handed to one consumer for a time, so any number can share a queue.
//!
//! A group's offset is the floor, and a [ledger](ledgers) says what is open above it. A message that
//! fails or is not acknowledged in time leaves its queue for the group's [retries](super::retries),
//! so it holds nothing up. Only in a FIFO group does it stay, and there nothing overtakes it.

mod granting;
mod joining;
mod ledgers;
mod receipt;
mod updating;

pub use self::granting::{Granted, Invisible, Lease, LeaseAgain, Terms};
pub use self::joining::{OpenLeases, SORTED_AT_ONCE, SortRetries};
pub(super) use self::ledgers::Ledgers;
pub use self::ledgers::{MOST_OPEN, Standing, Supply};
pub use self::receipt::{InvalidReceipt, Receipt};
pub use self::updating::{LeaseUpdate, ReleaseLeases, UpdateLease};
