//! The idempotent consumer: a message's effect and its record commit together, or not at all.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use halfmoon_protocol::{Name, properties};
use tracing::Span;

use super::records::{RecordId, Recorded};
use super::{Database, Driver, Error};
use crate::Received;

type Identify = dyn Fn(&Received) -> Option<String> + Send + Sync;

impl<DB: Driver> Database<DB> {
    /// The messages that have taken effect for a consumer group.
    pub fn inbox(&self, group: impl AsRef<str>) -> Inbox<DB> {
        Inbox { database: self.clone(), group: Name::new(group), identify: Arc::new(|_| None) }
    }
}

/// Lets each message take effect once for one group, however often it is delivered.
///
/// Two deliveries are one message if they agree in topic, id, tag, keys and body, as retries,
/// replays and a client's or an outbox's resends do. The id alone would not do: clients reuse ids.
pub struct Inbox<DB: Driver> {
    pub(super) database: Database<DB>,
    group: Name,
    identify: Arc<Identify>,
}

impl<DB: Driver> Inbox<DB> {
    /// Tells a topic's messages apart by a name of the application's own, such as a payment's
    /// number. That also catches a message which a producer built and sent anew. One for which
    /// `identify` gives `None` is told apart in the usual way.
    #[must_use]
    pub fn identified_by(
        self,
        identify: impl Fn(&Received) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self { identify: Arc::new(identify), ..self }
    }

    /// Begins the transaction in which `message` takes effect, or gives `None` if it already has.
    /// If another member is working on it, this waits to see how that ends.
    pub async fn begin(&self, message: &Received) -> Result<Option<Consuming<DB>>, Error> {
        let span = self.received(message);
        let recorded = self.database.begin_recorded(vec![self.record_of(message)], &span).await?;
        if recorded.is_none() {
            tracing::debug!(parent: &span, "a repeat");
        }
        Ok(recorded.map(Consuming))
    }

    pub(super) fn received(&self, message: &Received) -> Span {
        let span = tracing::debug_span!("inbox", group = self.group.as_str(), tag = message.tag());
        tracing::debug!(parent: &span, "received");
        span
    }

    pub(super) fn record_of(&self, message: &Received) -> RecordId {
        let (group, topic) = (self.group.as_bytes(), message.topic().as_bytes());
        if let Some(name) = (self.identify)(message) {
            return RecordId::of(&[b"named", group, topic, name.as_bytes()]);
        }
        let property = |name| message.property(name).unwrap_or_default().as_bytes();
        // Apache RocketMQ lets a message go without an id. Its first position then stands in.
        let id = message.property(properties::ID);
        let id = id.or_else(|| message.property(properties::ORIGINAL_OFFSET_ID));
        let id = id.map_or_else(|| message.offset_id(), str::to_owned);
        let (tag, keys) = (property(properties::TAG), property(properties::KEYS));
        RecordId::of(&[b"consumed", group, topic, id.as_bytes(), tag, keys, message.body()])
    }
}

impl<DB: Driver> Clone for Inbox<DB> {
    fn clone(&self) -> Self {
        let (database, group) = (self.database.clone(), self.group.clone());
        Self { database, group, identify: Arc::clone(&self.identify) }
    }
}

impl<DB: Driver> fmt::Debug for Inbox<DB> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Inbox").field("group", &self.group).finish_non_exhaustive()
    }
}

/// The database transaction in which a message takes effect. Run SQL on `&mut *consuming`, then
/// commit. Dropping it rolls back, and leaves the message free to take effect later.
#[must_use = "dropping it rolls the transaction back"]
pub struct Consuming<DB: Driver>(pub(super) Recorded<DB>);

impl<DB: Driver> Consuming<DB> {
    /// Commits. After any error, have the message delivered again: its record decides.
    pub async fn commit(mut self) -> Result<(), Error> {
        self.0.confirm().await?;
        self.0.commit().await.map_err(Error::InDoubt)
    }
}

impl<DB: Driver> Deref for Consuming<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        &self.0.transaction
    }
}

impl<DB: Driver> DerefMut for Consuming<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        &mut self.0.transaction
    }
}

impl<DB: Driver> fmt::Debug for Consuming<DB> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Consuming").finish_non_exhaustive()
    }
}
