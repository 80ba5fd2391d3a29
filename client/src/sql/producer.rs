//! A transactional producer whose verdicts and checks both come from the database.
//!
//! The transaction and the check each insert the message's record, and only one of them can. So
//! "roll back" is never said of a transaction that may yet commit, whichever member is asked.

use std::fmt;
use std::ops::{Deref, DerefMut};

use halfmoon_protocol::properties;
use tracing::Span;

use super::records::{RecordId, Recorded};
use super::{Database, Driver, Error};
use crate::{
    BoxError, Client, JoinError, Message, Outcome, Receipt, Received, Transaction,
    TransactionalProducer,
};

impl<DB: Driver> Database<DB> {
    /// Joins a producer group, and answers its checks from this database.
    ///
    /// Every member of the group must be one of these, on the same database: a transaction that has
    /// no record here is rolled back.
    pub async fn producer(
        &self,
        client: &Client,
        group: impl AsRef<str>,
        topics: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Producer<DB>, JoinError> {
        let database = self.clone();
        let check = move |half| database.clone().check(half);
        let member = client.transactional_producer(group, topics, check).await?;
        Ok(Producer { database: self.clone(), member })
    }

    async fn check(self, half: Received) -> Result<Outcome, BoxError> {
        let span = tracing::debug_span!("check", topic = half.topic(), tag = half.tag());
        tracing::debug!(parent: &span, "asked");
        let has_committed = self.settle(&record_of(half.id())).await?;
        if !has_committed && self.may_have_forgotten(half.born_at()).await? {
            return Err("its record may have been cleaned up; settle it by hand".into());
        }
        tracing::debug!(parent: &span, "settled");
        Ok(if has_committed { Outcome::Commit } else { Outcome::Rollback })
    }
}

/// The id is enough, because this client makes a new one for every half.
fn record_of(message_id: &str) -> RecordId {
    RecordId::of(&[b"sent", message_id.as_bytes()])
}

/// A member of a producer group that is bound to a database. It answers checks while it lives.
#[derive(Debug)]
pub struct Producer<DB: Driver> {
    database: Database<DB>,
    member: TransactionalProducer,
}

impl<DB: Driver> Producer<DB> {
    /// Stores a half message, and begins the database transaction that decides its fate.
    pub async fn begin(&self, message: Message) -> Result<Sending<DB>, Error> {
        let (topic, tag) = (message.topic.as_str(), message.properties.get(properties::TAG));
        let span = tracing::debug_span!("producer", topic, tag);
        let half = self.member.prepare(message).await?;
        tracing::debug!(parent: &span, "half stored");
        let id = record_of(half.id());
        let half = Uncommitted { half: Some(half), span };
        let recorded = self.database.begin_recorded(vec![id.clone()], &half.span).await?;
        let recorded = recorded.ok_or(Error::Overtaken)?;
        Ok(Sending { database: self.database.clone(), id, recorded, half })
    }
}

impl<DB: Driver> Clone for Producer<DB> {
    fn clone(&self) -> Self {
        Self { database: self.database.clone(), member: self.member.clone() }
    }
}

/// A database transaction with a half message. Run SQL on `&mut *sending`, then commit.
///
/// Dropping it, as an early return or a panic does, rolls back both.
#[must_use = "dropping it rolls back the transaction and the message"]
pub struct Sending<DB: Driver> {
    database: Database<DB>,
    id: RecordId,
    recorded: Recorded<DB>,
    half: Uncommitted,
}

impl<DB: Driver> Sending<DB> {
    /// Commits the transaction, and then the message.
    ///
    /// If the database's answer is lost, this asks it again on another connection. Only if that
    /// fails too is the error [`Error::InDoubt`], and the verdict left to the broker's check.
    pub async fn commit(mut self) -> Result<Receipt, Error> {
        self.recorded.confirm().await?;
        // From here, being cancelled must leave the verdict to the check.
        let half = self.half.half.take().expect("only a commit takes the half");
        if let Err(cause) = self.recorded.commit().await {
            match self.database.settle(&self.id).await {
                Ok(true) => {}
                Ok(false) => {
                    half.rollback();
                    return Err(cause.into());
                }
                Err(_) => return Err(Error::InDoubt(cause)),
            }
        }
        let receipt = half.receipt().clone();
        half.commit();
        Ok(receipt)
    }
}

impl<DB: Driver> Deref for Sending<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        &self.recorded.transaction
    }
}

impl<DB: Driver> DerefMut for Sending<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        &mut self.recorded.transaction
    }
}

impl<DB: Driver> fmt::Debug for Sending<DB> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Sending").field("record", &self.id).finish_non_exhaustive()
    }
}

/// A half whose transaction has not been sent `COMMIT`, so that rolling it back is no guess.
struct Uncommitted {
    half: Option<Transaction>,
    span: Span,
}

impl Drop for Uncommitted {
    fn drop(&mut self) {
        if let Some(half) = self.half.take() {
            tracing::debug!(parent: &self.span, "rolling back");
            half.rollback();
        }
    }
}
