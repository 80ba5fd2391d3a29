//! A running consumer as the application holds it: with handlers, or as a stream.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::Stream;
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::delivery::Inbox;
use super::member::Member;
use super::{Delivery, Failure};
use crate::unwind::catching;
use crate::{Received, RequestError};

/// A running consumer. Dropping it starts a [`shutdown`](Self::shutdown) that nobody waits for.
#[derive(Debug)]
#[must_use = "a consumer stops when it is dropped"]
pub struct Consumer {
    stop: DropGuard,
    running: JoinHandle<Result<(), RequestError>>,
}

impl Consumer {
    /// Handlers still at work when the member has left are cancelled.
    fn start(member: Member, stop: CancellationToken, handlers: JoinSet<()>) -> Self {
        let running = member.run(stop.clone());
        let running = tokio::spawn(async move {
            let _handlers = handlers;
            running.await
        });
        Self { stop: stop.drop_guard(), running }
    }

    pub(super) fn with_handler<Work>(
        member: Member,
        inbox: Inbox,
        concurrency: usize,
        handler: impl Fn(Received) -> Work + Send + Sync + 'static,
    ) -> Self
    where
        Work: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let (stop, shared) = (CancellationToken::new(), Arc::new((Mutex::new(inbox), handler)));
        let handlers = (0..concurrency).map(|_| {
            let (stop, shared) = (stop.child_token(), Arc::clone(&shared));
            async move { work(&shared.0, &shared.1, stop).await }
        });
        let handlers = handlers.collect();
        Self::start(member, stop, handlers)
    }

    /// Stops handing out messages, waits for those in work, commits offsets and leaves the group.
    ///
    /// An error means that some offsets were not stored, so some messages will come again.
    pub async fn shutdown(self) -> Result<(), RequestError> {
        drop(self.stop);
        self.running.await.expect("a consumer's task is never aborted, and runs no foreign code")
    }
}

async fn work<Work: Future<Output = Result<(), Failure>>>(
    inbox: &Mutex<Inbox>,
    handler: &impl Fn(Received) -> Work,
    stop: CancellationToken,
) {
    let next = || async {
        let mut inbox = inbox.lock().await;
        poll_fn(|context| inbox.poll_next(context)).await
    };
    loop {
        let delivery = tokio::select! {
            biased;
            () = stop.cancelled() => None,
            delivery = next() => delivery,
        };
        let Some(delivery) = delivery else { return };
        match catching(|| handler(Received::clone(&delivery))).await {
            Ok(()) => delivery.ack(),
            Err(failure) => failure.report(delivery),
        }
    }
}

/// A consumer's messages, as a [`Stream`] that never ends by itself. Dropping it starts a
/// [`shutdown`](Self::shutdown) that nobody waits for.
///
/// ```no_run
/// use futures_util::StreamExt;
/// # async fn charge(_: &[u8]) -> std::io::Result<()> { Ok(()) }
/// # async fn example(client: halfmoon_client::Client) -> Result<(), halfmoon_client::JoinError> {
///
/// let mut messages = client.consumer("billing").subscribe("orders").stream().await?;
/// while let Some(message) = messages.next().await {
///     match charge(message.body()).await {
///         Ok(()) => message.ack(),
///         Err(_) => message.retry_later(),
///     }
/// }
/// # Ok(()) }
/// ```
#[must_use = "a consumer stops when it is dropped"]
pub struct Messages {
    inbox: Inbox,
    consumer: Consumer,
}

impl Messages {
    pub(super) fn new(member: Member, inbox: Inbox) -> Self {
        Self { inbox, consumer: Consumer::start(member, CancellationToken::new(), JoinSet::new()) }
    }

    /// As [`Consumer::shutdown`]. Every [`Delivery`] that is still held counts as in work.
    pub async fn shutdown(self) -> Result<(), RequestError> {
        drop(self.inbox);
        self.consumer.shutdown().await
    }
}

impl Stream for Messages {
    type Item = Delivery;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Delivery>> {
        self.inbox.poll_next(context)
    }
}

impl fmt::Debug for Messages {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Messages").finish_non_exhaustive()
    }
}
