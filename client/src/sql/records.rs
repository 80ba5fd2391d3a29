//! Records: rows that exist if and only if the transaction that sent or consumed a message committed.
//!
//! Everything rests on the table's primary key. A second insert of an id waits until the first one's
//! transaction ends, and fails if that committed. All three databases do this at every isolation
//! level, so nothing here depends on what a snapshot sees. The insert is a transaction's first
//! statement, so that SQLite waits for its write lock, which it refuses to do after a read.

use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};
use sqlx::Transaction;
use tracing::Span;

use super::driver::{Dialect, Statement};
use super::{Database, Driver, Error, millis};

/// The most records in one statement, well within every database's limit on parameters.
pub(super) const AT_ONCE: usize = 1000;

/// 32 lower-case hexadecimal digits, which no collation confuses and no key is too short for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct RecordId(String);

impl RecordId {
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut digest = Sha256::new();
        for part in parts {
            digest.update((part.len() as u64).to_be_bytes());
            digest.update(part);
        }
        let half = digest.finalize()[..16].try_into().expect("a digest has 32 bytes");
        Self(format!("{:032x}", u128::from_be_bytes(half)))
    }
}

/// An open transaction that has written its records.
pub(super) struct Recorded<DB: Driver> {
    pub transaction: Transaction<'static, DB>,
    ids: Vec<RecordId>,
    span: Span,
}

impl<DB: Driver> Recorded<DB> {
    /// Fails if the database has given the transaction up. Its `COMMIT` would not say so.
    pub async fn confirm(&mut self) -> Result<(), Error> {
        let connection = &mut *self.transaction;
        if DB::dialect(connection) == Dialect::Postgres {
            // Reads no table, which under SERIALIZABLE would set transactions against each other.
            let has_written = "SELECT 1 WHERE txid_current_if_assigned() IS NOT NULL";
            match DB::fetch(connection, Statement::new(has_written)).await {
                Ok(rows) if rows.is_empty() => {} // It has ended, and the records say how.
                Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some("25P02") => {
                    return Err(Error::Aborted);
                }
                other => return Ok(other.map(drop)?),
            }
        }
        let is_alive =
            DB::fetch(connection, select_committed(&self.ids)).await?.len() == self.ids.len();
        if is_alive { Ok(()) } else { Err(Error::Aborted) }
    }

    /// An error leaves the outcome unknown.
    pub async fn commit(self) -> sqlx::Result<()> {
        let Self { transaction, span, .. } = self;
        tracing::debug!(parent: &span, "about to commit");
        transaction.commit().await?;
        tracing::debug!(parent: &span, "committed");
        Ok(())
    }
}

impl<DB: Driver> Database<DB> {
    /// Begins a transaction with a record for each of `ids`, unless one of them is taken.
    pub(super) async fn begin_recorded(
        &self,
        mut ids: Vec<RecordId>,
        span: &Span,
    ) -> sqlx::Result<Option<Recorded<DB>>> {
        // Two batches that overlap would deadlock if they took their ids in different orders.
        ids.sort();
        let Some(transaction) = self.take(&ids, true).await? else { return Ok(None) };
        tracing::debug!(parent: span, "record written");
        Ok(Some(Recorded { transaction, ids, span: span.clone() }))
    }

    /// Says whether the transaction with this record committed. If it has not, it never will.
    pub(super) async fn settle(&self, id: &RecordId) -> sqlx::Result<bool> {
        let ids = std::slice::from_ref(id);
        if let Some(barrier) = self.take(ids, false).await? {
            return barrier.commit().await.map(|()| false);
        }
        let query = Statement::new("SELECT committed FROM halfmoon_records WHERE id = ?");
        let rows = self.read(query.text(&id.0)).await?;
        Ok(DB::number(rows.first().ok_or(sqlx::Error::RowNotFound)?, 0)? == 1)
    }

    /// Those of `ids` whose transactions have committed.
    pub(super) async fn committed(&self, ids: &[RecordId]) -> sqlx::Result<Vec<RecordId>> {
        let rows = self.read(select_committed(ids)).await?;
        rows.iter().map(|row| DB::text(row, 0).map(RecordId)).collect()
    }

    /// Whether a record written at `time` may have been cleaned up.
    pub(super) async fn may_have_forgotten(&self, time: SystemTime) -> sqlx::Result<bool> {
        let query = "SELECT moment FROM halfmoon_marks WHERE name = 'forgotten' AND moment <= ?";
        Ok(self.read(Statement::new(query).number(millis(time))).await?.is_empty())
    }

    /// Deletes the producers' and inboxes' records that are older than `age`, and counts them.
    ///
    /// A message whose record is gone takes effect again if it is delivered again, so `age` must
    /// exceed the time for which the broker can deliver one. A check about a transaction older than
    /// `age` is answered "unknown", which leaves it to an operator.
    pub async fn forget_older_than(&self, age: Duration) -> sqlx::Result<u64> {
        let before = SystemTime::now().checked_sub(age).map_or(0, millis);
        // The mark goes first, so that no check takes a missing record for a rollback.
        let mark = "UPDATE halfmoon_marks SET moment = ? WHERE name = 'forgotten' AND moment < ?";
        self.write(vec![Statement::new(mark).number(before).number(before)]).await?;
        let oldest = format!(
            "SELECT id FROM halfmoon_records WHERE recorded_at < ? \
             ORDER BY recorded_at LIMIT {AT_ONCE}"
        );
        let mut forgotten = 0;
        loop {
            let rows = self.read(Statement::new(&oldest).number(before)).await?;
            if rows.is_empty() {
                return Ok(forgotten);
            }
            let ids: Vec<_> =
                rows.iter().map(|row| DB::text(row, 0).map(RecordId)).collect::<Result<_, _>>()?;
            let delete = "DELETE FROM halfmoon_records WHERE id IN (..) AND recorded_at < ?";
            forgotten += self.write(vec![with_ids(delete, &ids).number(before)]).await?;
        }
    }

    async fn take(
        &self,
        ids: &[RecordId],
        committed: bool,
    ) -> sqlx::Result<Option<Transaction<'static, DB>>> {
        let sql = "INSERT INTO halfmoon_records (id, committed, recorded_at) VALUES ..";
        let now = millis(SystemTime::now());
        let insert = ids.iter().fold(Statement::listing(sql, "(?, ?, ?)", ids.len()), |sql, id| {
            sql.text(&id.0).number(committed.into()).number(now)
        });
        let mut transaction = self.begin().await?;
        match DB::execute(&mut transaction, insert).await {
            Ok(_) => Ok(Some(transaction)),
            Err(sqlx::Error::Database(error)) if error.is_unique_violation() => {
                transaction.rollback().await.map(|()| None)
            }
            Err(error) => Err(error),
        }
    }
}

fn select_committed(ids: &[RecordId]) -> Statement {
    with_ids("SELECT id FROM halfmoon_records WHERE id IN (..) AND committed = 1", ids)
}

fn with_ids(sql: &str, ids: &[RecordId]) -> Statement {
    ids.iter().fold(Statement::listing(sql, "?", ids.len()), |statement, id| statement.text(&id.0))
}
