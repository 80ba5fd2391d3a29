//! An async client for Halfmoon and Apache RocketMQ, with transactional messages.
//!
//! ```no_run
//! use futures_util::StreamExt;
//! use halfmoon_client::{BoxError, Message};
//!
//! #[tokio::main]
//! async fn main() -> Result<(), BoxError> {
//!     let client = halfmoon_client::connect("127.0.0.1:9876").await?;
//!     client.send(Message::new("orders", "order 17 paid").tag("paid")).await?;
//!
//!     let mut messages = client.consumer("billing").subscribe("orders").stream().await?;
//!     if let Some(message) = messages.next().await {
//!         println!("{:?}", message.body());
//!         message.ack();
//!     }
//!     Ok(messages.shutdown().await?)
//! }
//! ```
//!
//! | to | start at |
//! |---|---|
//! | send | [`Client::send`], [`Client::send_batch`], [`Message`] |
//! | send if and only if a local transaction commits | [`Client::transactional_producer`], [`TransactionListener`] |
//! | consume | [`Client::consumer`], [`ConsumerBuilder`] |
//! | keep messages and a database in step | the `sql` module, with the feature `postgres`, `mysql` or `sqlite` |
//! | change time-outs and limits | [`ConnectOptions`] |
//! | sign in | [`ConnectOptions::credentials`] |
//! | encrypt | `Tls`, with the feature `tls` |
//!
//! The client runs on Tokio. It reconnects, refreshes routes and retries by itself, and reports
//! trouble that it is handling through [`tracing`]. Delivery is at least once.

#![warn(missing_docs)]

/// Has the examples of the manual and the README compiled with the other documentation tests.
#[cfg(doctest)]
#[doc = include_str!("../../docs/rust-client.md")]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(feature = "admin")]
pub mod admin;
mod client;
mod consumer;
mod error;
mod id;
mod message;
mod net;
mod received;
mod send;
#[cfg(feature = "sql")]
pub mod sql;
#[cfg(feature = "tls")]
mod tls;
mod topics;
mod transaction;
mod unwind;

pub use client::{Client, ConnectOptions, connect};
pub use consumer::{Consumer, ConsumerBuilder, Delivery, Failure, Filter, Messages, StartAt};
pub use error::{
    BoxError, ConnectError, InvalidMessage, JoinError, RequestError, SendError, TopicError,
    TransactionError, VerdictError,
};
pub use halfmoon_protocol::Credentials;
pub use message::Message;
pub use net::Direct;
pub use received::{Received, decompress};
pub use send::Receipt;
#[cfg(feature = "tls")]
#[doc(hidden)]
pub use tls::shared as tls_shared;
#[cfg(feature = "tls")]
pub use tls::{Tls, TlsError};
pub use topics::QueueProgress;
pub use transaction::{Outcome, Transaction, TransactionListener, TransactionalProducer};
