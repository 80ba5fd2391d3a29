//! A running broker that has users: who may make each request, and what a revocation ends.

mod grpc;
#[allow(dead_code)]
#[path = "../grpc/harness.rs"]
mod grpc_client;
mod http;
mod remoting;
mod revocation;
mod side_doors;
mod sign_in;
mod stage;
#[allow(dead_code)]
#[path = "../remoting/wire.rs"]
mod wire;
