//! A message in the application's hands, and the ways in which it can leave them.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::sync::mpsc;

use super::lease::{Failed, Lease, Ready};
use crate::{BoxError, Received};

/// A [`Received`] message that the consumer waits to hear about.
///
/// Until it does, the group's offset stays before this message. Dropping it means
/// [`retry_later`](Self::retry_later).
#[must_use = "call ack(); a dropped message is delivered again"]
pub struct Delivery {
    message: Received,
    /// Taken once the lease has been told.
    lease: Option<Arc<Lease>>,
}

impl Delivery {
    /// Finishes the message. The offset is committed within a second, and on shutdown.
    pub fn ack(mut self) {
        if let Some(lease) = self.lease.take() {
            lease.finish(self.message.record.offset);
        }
    }

    /// Has the message delivered again after a pause, or given up on if it has had its
    /// [redeliveries](crate::ConsumerBuilder::max_redeliveries).
    pub fn retry_later(self) {}

    /// Makes the message one of the group's dead letters, without further attempts.
    pub fn give_up(mut self) {
        self.fail(true);
    }

    /// For a consumer about to shut down: spends no retry, and keeps the group's offset before the
    /// message, so that whoever reads the queue next gets it. This consumer does not offer it again.
    pub fn leave_unfinished(mut self) {
        if let Some(lease) = self.lease.take() {
            lease.put_aside();
        }
    }

    fn fail(&mut self, gives_up: bool) {
        if let Some(lease) = self.lease.take() {
            let Received { record, local_retries, .. } = &self.message;
            lease.fail(Failed { record: record.clone(), local_retries: *local_retries, gives_up });
        }
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        self.fail(false);
    }
}

impl Deref for Delivery {
    type Target = Received;

    fn deref(&self) -> &Received {
        &self.message
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(formatter)
    }
}

/// Why a handler did not finish a message. `?` turns any error into "retry later".
#[derive(Debug)]
pub struct Failure {
    cause: BoxError,
    gives_up: bool,
}

impl Failure {
    /// As [`Delivery::retry_later`]. The cause is logged.
    pub fn retry_later(cause: impl Into<BoxError>) -> Self {
        Self { cause: cause.into(), gives_up: false }
    }

    /// As [`Delivery::give_up`]. The cause is logged.
    pub fn give_up(cause: impl Into<BoxError>) -> Self {
        Self { cause: cause.into(), gives_up: true }
    }

    pub(crate) fn report(self, mut delivery: Delivery) {
        let Self { cause, gives_up } = self;
        let (id, topic) = (delivery.id(), delivery.topic());
        tracing::warn!(id, topic, %cause, gives_up, "a handler failed");
        delivery.fail(gives_up);
    }
}

impl<Cause: Into<BoxError>> From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        Self::retry_later(cause)
    }
}

/// The messages of all of a consumer's queues, in the order in which their turns came.
pub(super) struct Inbox {
    pub ready: mpsc::UnboundedReceiver<Ready>,
    pub body_limit: usize,
}

impl Inbox {
    /// Bodies are decompressed only here, so that prefetched ones take no more than their packed size.
    pub fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Delivery>> {
        while let Some(Ready { lease, record, local_retries }) =
            ready!(self.ready.poll_recv(context))
        {
            if !lease.begin_work() {
                continue;
            }
            match Received::unpack(Arc::clone(&record), local_retries, self.body_limit) {
                Ok(message) => return Poll::Ready(Some(Delivery { message, lease: Some(lease) })),
                Err(error) => {
                    let (id, topic) = (record.message.id(), record.message.original_topic());
                    tracing::warn!(id, topic, %error, "giving up on a body that cannot be unpacked");
                    lease.fail(Failed { record, local_retries, gives_up: true });
                }
            }
        }
        Poll::Ready(None)
    }
}
