//! The three tables, and each database's words for their types.

use super::driver::{Dialect, Statement};
use super::{Database, Driver};

fn statements(dialect: Dialect) -> [String; 4] {
    // A number in the outbox must never come twice, or a slow relay would delete the wrong row.
    let (serial, name, bytes, engine, unless_present) = match dialect {
        Dialect::Postgres => (
            "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
            r#"VARCHAR(127) COLLATE "C""#,
            "BYTEA",
            "",
            "ON CONFLICT DO NOTHING",
        ),
        Dialect::MySql => (
            "BIGINT AUTO_INCREMENT PRIMARY KEY",
            "VARCHAR(127) CHARACTER SET ascii COLLATE ascii_bin",
            "MEDIUMBLOB",
            " ENGINE = InnoDB",
            "ON DUPLICATE KEY UPDATE name = name",
        ),
        Dialect::Sqlite => {
            ("INTEGER PRIMARY KEY AUTOINCREMENT", "TEXT", "BLOB", "", "ON CONFLICT DO NOTHING")
        }
    };
    [
        // The second key is the clean-up's index, in the one form that every database accepts.
        format!(
            "CREATE TABLE IF NOT EXISTS halfmoon_records (id {name} PRIMARY KEY, \
             committed BIGINT NOT NULL, recorded_at BIGINT NOT NULL, \
             UNIQUE (recorded_at, id)){engine}"
        ),
        format!(
            "CREATE TABLE IF NOT EXISTS halfmoon_outbox (number {serial}, topic {name} NOT NULL, \
             is_ordered BIGINT NOT NULL, order_hash BIGINT NOT NULL, \
             properties {bytes} NOT NULL, body {bytes} NOT NULL){engine}"
        ),
        format!(
            "CREATE TABLE IF NOT EXISTS halfmoon_marks (name {name} PRIMARY KEY, \
             holder BIGINT NOT NULL, moment BIGINT NOT NULL){engine}"
        ),
        format!(
            "INSERT INTO halfmoon_marks (name, holder, moment) \
             VALUES ('forgotten', 0, 0), ('relay', 0, 0) {unless_present}"
        ),
    ]
}

impl<DB: Driver> Database<DB> {
    /// The statements that [`create_tables`](Self::create_tables) runs, for a migration tool.
    pub async fn schema(&self) -> sqlx::Result<Vec<String>> {
        Ok(statements(DB::dialect(&*self.pool.acquire().await?)).into())
    }

    /// Creates `halfmoon_records`, `halfmoon_outbox` and `halfmoon_marks`, unless they exist. Every
    /// instance may call it as it starts.
    pub async fn create_tables(&self) -> sqlx::Result<()> {
        for sql in self.schema().await? {
            let run = || self.write(vec![Statement::new(&sql)]);
            // PostgreSQL fails the slower of two that create one table, in spite of IF NOT EXISTS.
            match run().await {
                Err(sqlx::Error::Database(_)) => run().await?,
                other => other?,
            };
        }
        Ok(())
    }
}
