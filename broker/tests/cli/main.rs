//! The `halfmoon` binary, run as users run it.

mod bench;
mod cluster;
mod config;
mod conventions;
mod dlq;
mod failover;
mod groups;
mod harness;
mod health;
mod http;
mod jobs;
mod limits;
mod messages;
mod million;
mod pressure;
mod retention;
mod serve;
mod shards;
mod shop;
mod soak;
mod tls;
mod topics;
mod txn;
mod users;
#[allow(dead_code, reason = "the tests of the running broker use the rest")]
#[path = "../remoting/wire.rs"]
mod wire;
