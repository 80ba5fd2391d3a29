//! Whether the broker has room for a new send. Every front end asks here.
//!
//! Only sends are ever refused. Verdicts, failure reports, offsets, operators and retention go on,
//! since they are what makes room again.

use halfmoon_protocol::names;

use crate::broker::Broker;

/// Why a send is refused for now. Clients should try again, or try another broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoRoom {
    #[error("the broker's disk is not keeping up; send again shortly")]
    Overloaded,
    #[error(
        "the broker's disk is nearly full, so it takes no new messages until some space is free; \
         see `halfmoon doctor`"
    )]
    DiskFull,
}

impl Broker {
    /// Admits a send of about `bytes` to `topic`.
    pub fn admit(&self, topic: &str, bytes: usize) -> Result<(), NoRoom> {
        // A consumer's send to its retry topic is a failure report.
        if names::group_of_retry_topic(topic).is_some() {
            Ok(())
        } else if self.writer.is_overloaded() {
            Err(NoRoom::Overloaded)
        } else if self.disk.take(bytes) {
            Ok(())
        } else {
            Err(NoRoom::DiskFull)
        }
    }
}
