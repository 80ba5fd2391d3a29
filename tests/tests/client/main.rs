//! The Rust client against a real broker: Halfmoon, or Apache RocketMQ if `HALFMOON_TEST_BROKER`
//! says so. `halfmoon_only` and the scripted tests always bring their own servers.

mod compressed;
mod consuming;
mod failing;
mod groups;
mod halfmoon_only;
mod java;
mod outages;
mod packaging;
mod restores;
mod scripted;
mod scripted_consuming;
mod sending;
mod shop;
mod transactions;
