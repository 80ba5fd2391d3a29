//! Answering brokers' questions about transactions.
//!
//! The usual check says "no row, so roll back", which is wrong while the transaction that writes
//! the row is still running. So one that is undecided in this process is answered "unknown"
//! without asking the application.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use futures_util::{StreamExt, stream};
use halfmoon_protocol::Name;
use halfmoon_protocol::remoting::codes::request;
use halfmoon_protocol::remoting::{Frame, headers};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Outcome;
use crate::id::MessageId;
use crate::net::Check;
use crate::unwind::catching;
use crate::{BoxError, Received};

/// How many checks may wait. Java clients hold as many, so brokers pace themselves to it.
pub(super) const QUEUED: usize = 2000;
const CONCURRENT: usize = 32;
/// Frees the place of a check that hangs. By default the broker asks again after this long.
const PATIENCE: Duration = Duration::from_secs(30);

/// The transactions that this member has begun and not yet ended.
#[derive(Clone, Default)]
pub(super) struct Undecided(Arc<Mutex<HashSet<MessageId>>>);

/// Keeps one transaction among the [`Undecided`].
pub(super) struct UndecidedEntry(Undecided, MessageId);

impl Undecided {
    pub fn add(&self, id: MessageId) -> UndecidedEntry {
        self.0.lock().insert(id);
        UndecidedEntry(self.clone(), id)
    }

    fn contains(&self, id: &str) -> bool {
        MessageId::parse(id).is_some_and(|id| self.0.lock().contains(&id))
    }
}

impl Drop for UndecidedEntry {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

pub(super) async fn answer<Answer>(
    mut checks: mpsc::Receiver<Check>,
    group: Name,
    undecided: Undecided,
    body_limit: usize,
    ask: impl Fn(Received) -> Answer,
) where
    Answer: Future<Output = Result<Outcome, BoxError>>,
{
    let (group, undecided, ask) = (&group, &undecided, &ask);
    let answer_one = |Check { asker, header, half }| async move {
        let id = half.message.id().or(header.message_id.as_deref()).unwrap_or_default().to_owned();
        let topic = half.message.topic.clone();
        let outcome = async {
            if undecided.contains(&id) {
                return Ok(Outcome::Unknown);
            }
            let half = Received::unpack(Arc::new(half), 0, body_limit)?;
            timeout(PATIENCE, catching(|| ask(half))).await?
        };
        let outcome = outcome.await.unwrap_or_else(|error: BoxError| {
            tracing::warn!(%group, ?id, %error, "a check failed; answering \"unknown\"");
            Outcome::Unknown
        });
        let answer = headers::EndTransaction {
            producer_group: group.clone(),
            position: header.position,
            half_offset: Some(header.half_offset),
            verdict: outcome.verdict(),
            answers_check: true,
            message_id: id,
            transaction_id: header.transaction_id,
            topic: Some(topic),
        };
        asker.tell(Frame::request(request::END_TRANSACTION, &answer));
    };
    let checks = stream::poll_fn(|context| checks.poll_recv(context));
    checks.for_each_concurrent(CONCURRENT, answer_one).await;
}
