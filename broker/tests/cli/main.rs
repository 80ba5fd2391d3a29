//! The `halfmoon` binary, run as users run it.

mod bench;
mod config;
mod conventions;
mod dlq;
mod groups;
mod harness;
mod health;
mod http;
mod jobs;
mod messages;
mod million;
mod retention;
mod serve;
mod shop;
mod soak;
mod tls;
mod topics;
mod txn;
mod users;
