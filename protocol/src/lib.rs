//! Halfmoon's message model and its wire forms.
//!
//! The broker and the client share this crate, so each form is written once for both directions.
//! It knows nothing of sockets, clocks or storage.

pub mod api;
pub mod credentials;
pub mod filter;
#[cfg(feature = "grpc")]
pub mod grpc;
mod ids;
pub mod limits;
mod message;
pub mod names;
pub mod properties;
pub mod remoting;
mod time;

pub use credentials::{Credentials, Secret};
pub use ids::{OffsetId, ParseOffsetIdError, Position, QueueId, QueueOffset};
pub use message::{Compression, Message, Verdict};
pub use names::Name;
pub use properties::Properties;
pub use time::Timestamp;
