//! The gRPC front end of a running broker, call by call.

mod bad_input;
mod cluster;
mod consuming;
mod harness;
mod sending;
mod transactions;
