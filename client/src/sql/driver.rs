//! The few operations that the patterns need of a database, so that each is written once for all.

use std::iter::repeat_n;

use futures_util::future::BoxFuture;
use sqlx::{AssertSqlSafe, Row};

/// A database that the patterns work on: sqlx's `Postgres`, `MySql` and `Sqlite`, each with the
/// feature of that name, and `Any`.
pub trait Driver: Operations {}

impl<DB: Operations> Driver for DB {}

/// Public in name only: nothing outside this module's parent can reach it.
pub trait Operations: sqlx::Database {
    fn dialect(connection: &Self::Connection) -> Dialect;

    /// Counts the rows that the statement matched.
    fn execute(
        connection: &mut Self::Connection,
        statement: Statement,
    ) -> BoxFuture<'_, sqlx::Result<u64>>;

    fn fetch(
        connection: &mut Self::Connection,
        query: Statement,
    ) -> BoxFuture<'_, sqlx::Result<Vec<Self::Row>>>;

    fn number(row: &Self::Row, column: usize) -> sqlx::Result<i64>;
    fn text(row: &Self::Row, column: usize) -> sqlx::Result<String>;
    fn bytes(row: &Self::Row, column: usize) -> sqlx::Result<Vec<u8>>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    MySql,
    Sqlite,
}

impl Dialect {
    fn named(name: &str) -> Self {
        match name {
            "PostgreSQL" => Self::Postgres,
            "MySQL" => Self::MySql,
            _ => Self::Sqlite,
        }
    }
}

/// The library's own SQL, with a `?` for each value.
pub struct Statement {
    sql: String,
    values: Vec<Value>,
}

enum Value {
    Number(i64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Statement {
    pub fn new(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), values: Vec::new() }
    }

    /// Repeats `item` in place of the `..` in `sql`.
    pub fn listing(sql: &str, item: &str, count: usize) -> Self {
        Self::new(sql.replace("..", &repeat_n(item, count).collect::<Vec<_>>().join(", ")))
    }

    pub fn number(self, number: i64) -> Self {
        self.with(Value::Number(number))
    }

    pub fn text(self, text: impl AsRef<str>) -> Self {
        self.with(Value::Text(text.as_ref().into()))
    }

    pub fn bytes(self, bytes: impl Into<Vec<u8>>) -> Self {
        self.with(Value::Bytes(bytes.into()))
    }

    fn with(mut self, value: Value) -> Self {
        self.values.push(value);
        self
    }

    fn sql_for(&self, dialect: Dialect) -> AssertSqlSafe<String> {
        if dialect != Dialect::Postgres {
            return AssertSqlSafe(self.sql.clone());
        }
        let pieces = self.sql.split('?').enumerate();
        let numbered = |(nth, piece): (usize, &str)| match nth {
            0 => piece.to_owned(),
            _ => format!("${nth}{piece}"),
        };
        AssertSqlSafe(pieces.map(numbered).collect())
    }
}

macro_rules! bound {
    ($statement:ident, $dialect:expr) => {{
        // Lists come in every length, and would push the application's statements out of the cache.
        let is_cached = $statement.values.len() <= 8;
        let query = sqlx::query::<Self>($statement.sql_for($dialect)).persistent(is_cached);
        $statement.values.into_iter().fold(query, |query, value| match value {
            Value::Number(number) => query.bind(number),
            Value::Text(text) => query.bind(text),
            Value::Bytes(bytes) => query.bind(bytes),
        })
    }};
}

macro_rules! operations {
    ($driver:ty, $name:expr) => {
        impl Operations for $driver {
            fn dialect(connection: &Self::Connection) -> Dialect {
                let name: fn(&Self::Connection) -> &str = $name;
                Dialect::named(name(connection))
            }

            fn execute(
                connection: &mut Self::Connection,
                statement: Statement,
            ) -> BoxFuture<'_, sqlx::Result<u64>> {
                let query = bound!(statement, Self::dialect(connection));
                Box::pin(async move { Ok(query.execute(connection).await?.rows_affected()) })
            }

            fn fetch(
                connection: &mut Self::Connection,
                query: Statement,
            ) -> BoxFuture<'_, sqlx::Result<Vec<Self::Row>>> {
                Box::pin(bound!(query, Self::dialect(connection)).fetch_all(connection))
            }

            fn number(row: &Self::Row, column: usize) -> sqlx::Result<i64> {
                row.try_get(column)
            }

            // Unchecked, because MySQL reports text with a binary collation as bytes.
            fn text(row: &Self::Row, column: usize) -> sqlx::Result<String> {
                row.try_get_unchecked(column)
            }

            fn bytes(row: &Self::Row, column: usize) -> sqlx::Result<Vec<u8>> {
                row.try_get(column)
            }
        }
    };
}

operations!(sqlx::Any, |connection| connection.backend_name());
#[cfg(feature = "mysql")]
operations!(sqlx::MySql, |_| <Self as sqlx::Database>::NAME);
#[cfg(feature = "postgres")]
operations!(sqlx::Postgres, |_| <Self as sqlx::Database>::NAME);
#[cfg(feature = "sqlite")]
operations!(sqlx::Sqlite, |_| <Self as sqlx::Database>::NAME);
