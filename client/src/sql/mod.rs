//! Patterns that keep messages and a database in step, on [`sqlx`], for PostgreSQL, MySQL and SQLite.
//!
//! | to | start at |
//! |---|---|
//! | send if and only if a database transaction commits | [`Database::producer`] |
//! | have each message take effect once | [`Database::inbox`] |
//! | commit now, and send when the broker can be reached | [`Database::enqueue`], [`Database::relay`] |
//! | fold many messages into one update of a busy row | [`Inbox::merge`] |
//!
//! Each step is logged through [`tracing`] at the debug level.

mod driver;
mod inbox;
mod merge;
mod outbox;
mod producer;
mod records;
mod schema;

use std::time::SystemTime;

use halfmoon_protocol::Timestamp;
pub use sqlx;
use sqlx::{Pool, Transaction};

pub use self::driver::Driver;
use self::driver::Statement;
pub use self::inbox::{Consuming, Inbox};
pub use self::outbox::Relay;
pub use self::producer::{Producer, Sending};
use crate::SendError;

/// Why a transaction failed. Except after [`InDoubt`](Self::InDoubt), it has not committed and
/// never will, so it is safe to run again.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The database refused, or could not be reached.
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    /// The message is invalid, or the broker did not acknowledge its half.
    #[error(transparent)]
    Send(#[from] SendError),
    /// The broker's check reached the database before the transaction did, and ruled it out.
    #[error(
        "the broker's check came before the transaction could begin, and rolled it back; try \
         again, and if this is common, enlarge the pool or set first_check_after"
    )]
    Overtaken,
    /// An earlier statement failed, and the database gave up the whole transaction.
    #[error("a failed statement has aborted the transaction; pass on its error, and begin again")]
    Aborted,
    /// The commit was not confirmed. Whichever way it went, the message will follow suit.
    #[error("the database may or may not have committed ({0}); look before doing it again")]
    InDoubt(sqlx::Error),
}

/// The application's database, in which the patterns keep three tables. Clones share the pool.
#[derive(Debug)]
pub struct Database<DB: Driver> {
    pool: Pool<DB>,
}

impl<DB: Driver> Database<DB> {
    /// Wraps a pool of connections to the primary, never to a replica. The tables must exist before
    /// any pattern is used: see [`create_tables`](Self::create_tables).
    pub fn new(pool: Pool<DB>) -> Self {
        Self { pool }
    }

    /// The pool, for the application's other work.
    pub fn pool(&self) -> &Pool<DB> {
        &self.pool
    }

    async fn read(&self, query: Statement) -> sqlx::Result<Vec<DB::Row>> {
        DB::fetch(&mut *self.pool.acquire().await?, query).await
    }

    /// Runs to its end even if it is dropped. sqlx would leave a MySQL connection in the pool with
    /// the transaction open, and its next user's statements would never commit.
    async fn begin(&self) -> sqlx::Result<Transaction<'static, DB>> {
        let pool = self.pool.clone();
        let begun = tokio::spawn(async move { pool.begin().await });
        begun.await.unwrap_or(Err(sqlx::Error::WorkerCrashed))
    }

    /// Commits `statements` together, and counts the rows that they matched.
    async fn write(&self, statements: Vec<Statement>) -> sqlx::Result<u64> {
        let (mut transaction, mut rows) = (self.begin().await?, 0);
        for statement in statements {
            rows += DB::execute(&mut transaction, statement).await?;
        }
        transaction.commit().await.map(|()| rows)
    }
}

impl<DB: Driver> Clone for Database<DB> {
    fn clone(&self) -> Self {
        Self::new(self.pool.clone())
    }
}

/// A time as the tables hold it: milliseconds since 1970.
fn millis(time: SystemTime) -> i64 {
    i64::try_from(Timestamp::from(time).0).unwrap_or(i64::MAX)
}
