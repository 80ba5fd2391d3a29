//! Keeps a panic in the application's code from ending the client's own tasks.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

use crate::BoxError;

/// Calls `start` and awaits its future. A panic in either becomes an error.
pub(crate) async fn catching<Value, Error: From<BoxError>, Work>(
    start: impl FnOnce() -> Work,
) -> Result<Value, Error>
where
    Work: Future<Output = Result<Value, Error>>,
{
    let outcome = AssertUnwindSafe(async { start().await }).catch_unwind().await;
    outcome.unwrap_or_else(|_| Err(BoxError::from("it panicked").into()))
}
