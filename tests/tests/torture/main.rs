//! The real binary under load, put through faults, with an audit after each.
//!
//! `load` works a broker and writes in a `ledger` what it was told. `audit` then compares the two,
//! over the wire alone. The tests that are not ignored are the short form, and need no root;
//! `make torture` runs the rest.

mod audit;
mod crashes;
mod damage;
mod disks;
mod ledger;
mod load;
mod process;
mod trial;
mod volume;
mod wire;
