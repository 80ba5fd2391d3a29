//! The `halfmoon` binary, run as users run it.

mod bench;
mod config;
mod conventions;
mod dlq;
mod groups;
mod harness;
mod http;
mod messages;
mod serve;
mod topics;
