//! The Halfmoon broker.

mod settings;

pub use settings::{Policy, Settings};
