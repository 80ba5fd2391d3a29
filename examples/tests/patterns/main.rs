//! The database patterns and their examples, on real databases and the real broker binary.

/// Makes a test of each generic function for each database.
macro_rules! on_each_database {
    ($($test:ident),+ $(,)?) => {
        on_each_database!(postgres: sqlx::Postgres => $($test),+);
        on_each_database!(mysql: sqlx::MySql => $($test),+);
        on_each_database!(sqlite: sqlx::Sqlite => $($test),+);
    };
    ($module:ident: $engine:ty => $($test:ident),+ $(,)?) => {
        mod $module {
            $(#[tokio::test]
            async fn $test() {
                crate::servers::soon(super::$test::<$engine>()).await;
            })+
        }
    };
}

mod examples;
mod inbox;
mod lost_commits;
mod merge;
mod outbox;
mod producer;
mod servers;
mod world;
