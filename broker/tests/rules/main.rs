//! The rules as scenarios, on a real store and a clock that the test moves.

mod closing;
mod consumers;
mod dead_letters;
mod grouping;
mod holds;
mod jobs;
mod leases;
mod lessee;
mod operator;
mod owed;
mod repairs;
mod replicas;
mod retention;
mod retries;
mod shared;
mod stored;
mod sweeping;
mod timers;
mod transactions;
mod users;
mod world;
