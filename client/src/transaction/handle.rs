//! One transaction, from its half message to its verdict.

use std::fmt;
use std::sync::Arc;

use halfmoon_protocol::Name;
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::{Frame, headers};

use super::checks::UndecidedEntry;
use super::{Member, Outcome};
use crate::net::Endpoint;
use crate::{Receipt, RequestError, VerdictError};

/// A stored half message that awaits its verdict.
///
/// Dropping it, as an early return or a panic does, gives no verdict: the broker will ask the
/// group's check. Until then, checks that reach this producer are answered "unknown".
#[must_use = "commit it or roll it back; dropping it leaves the verdict to the check"]
pub struct Transaction {
    member: Arc<Member>,
    broker: Arc<Endpoint>,
    topic: Name,
    receipt: Receipt,
    _undecided: UndecidedEntry,
}

impl Transaction {
    pub(super) fn new(
        member: Arc<Member>,
        broker: Arc<Endpoint>,
        topic: Name,
        receipt: Receipt,
        _undecided: UndecidedEntry,
    ) -> Self {
        Self { member, broker, topic, receipt, _undecided }
    }

    /// The message's id. Save it in the local transaction, for the check to look up.
    pub fn id(&self) -> &str {
        self.receipt.id()
    }

    /// Where the half message is stored.
    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    /// Tells the broker to deliver the message, without waiting. If the verdict is lost on the
    /// way, the check recovers it.
    pub fn commit(self) {
        self.end(Outcome::Commit);
    }

    /// Tells the broker to drop the message, without waiting.
    pub fn rollback(self) {
        self.end(Outcome::Rollback);
    }

    /// Commits, and waits for the broker's answer, retrying if need be.
    ///
    /// Halfmoon answers once the verdict is synced to disk, and a repeated verdict changes
    /// nothing. Apache RocketMQ answers once it has appended the message, which by default is
    /// before any sync, and a retry after a lost answer can deliver the message twice.
    ///
    /// ```no_run
    /// # use halfmoon_client::{BoxError, Message, TransactionalProducer};
    /// # async fn example(producer: TransactionalProducer) -> Result<(), BoxError> {
    /// let transaction = producer.prepare(Message::new("orders", "order 17 paid")).await?;
    /// // The local transaction goes here.
    /// transaction.commit_durably().await?;
    /// # Ok(()) }
    /// ```
    pub async fn commit_durably(self) -> Result<(), VerdictError> {
        self.end_durably(Outcome::Commit).await
    }

    /// Rolls back, and waits as [`commit_durably`](Self::commit_durably) does.
    pub async fn rollback_durably(self) -> Result<(), VerdictError> {
        self.end_durably(Outcome::Rollback).await
    }

    pub(super) fn end(self, outcome: Outcome) {
        if outcome == Outcome::Unknown {
            return;
        }
        if let Some(connection) = self.broker.live_connection() {
            return connection.tell(self.verdict(outcome));
        }
        self.member.cluster.runtime.clone().spawn(async move {
            let receipt = self.receipt.clone();
            if let Err(error) = self.end_durably(outcome).await {
                tracing::warn!(id = receipt.id(), %error, "could not deliver a verdict");
            }
        });
    }

    pub(super) async fn end_durably(self, outcome: Outcome) -> Result<(), VerdictError> {
        match self.member.cluster.call(&self.broker, self.verdict(outcome)).await {
            Ok(_) => Ok(()),
            Err(RequestError::Refused { code: response::ILLEGAL_OPERATION, remark, .. }) => {
                Err(VerdictError::Rejected(remark))
            }
            Err(error) => Err(VerdictError::Unconfirmed(error)),
        }
    }

    fn verdict(&self, outcome: Outcome) -> Frame {
        let header = headers::EndTransaction {
            producer_group: self.member.group.clone(),
            position: self.receipt.offset_id.position,
            half_offset: Some(self.receipt.offset() as i64),
            verdict: outcome.verdict(),
            answers_check: false,
            message_id: self.id().to_owned(),
            transaction_id: None,
            topic: Some(self.topic.clone()),
        };
        Frame::request(request::END_TRANSACTION, &header)
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Transaction").field("id", &self.id()).finish_non_exhaustive()
    }
}
