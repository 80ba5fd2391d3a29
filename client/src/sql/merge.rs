//! Merged updates: the inbox for many messages at once, so that a busy row is locked and synced
//! once for all of them.
//!
//! A batch that fails is halved until the message to blame is alone. The others take effect at
//! once, and spend none of their retries.

use std::collections::VecDeque;
use std::hash::Hash;

use foldhash::{HashMap, HashSet};
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};

use super::records::AT_ONCE;
use super::{Consuming, Driver, Inbox};
use crate::unwind::catching;
use crate::{Delivery, Failure, Received};

impl<DB: Driver> Inbox<DB> {
    /// Has `deliveries` take effect in one transaction for each `key`, and acknowledges them.
    ///
    /// `apply` gets up to 1,000 messages with one key, none of which has taken effect yet. If it
    /// fails or panics, its transaction is rolled back and it is called with fewer. A message that
    /// fails alone is retried or given up on, as its [`Failure`] says, and is never merged again.
    pub async fn merge<Key, Apply>(
        &self,
        deliveries: Vec<Delivery>,
        key: impl Fn(&Received) -> Key,
        apply: Apply,
    ) where
        Key: Eq + Hash,
        Apply: for<'a> Fn(
            &'a mut DB::Connection,
            &'a [Received],
        ) -> BoxFuture<'a, Result<(), Failure>>,
    {
        let mut by_key: HashMap<Key, VecDeque<Vec<Delivery>>> = HashMap::default();
        let (new, retried): (Vec<_>, Vec<_>) =
            deliveries.into_iter().partition(|delivery| delivery.redeliveries() == 0);
        for delivery in new {
            let batches = by_key.entry(key(&delivery)).or_default();
            match batches.back_mut().filter(|batch| batch.len() < AT_ONCE) {
                Some(batch) => batch.push(delivery),
                None => batches.push_back(vec![delivery]),
            }
        }
        for delivery in retried {
            by_key.entry(key(&delivery)).or_default().push_back(vec![delivery]);
        }
        let keys: Vec<_> = by_key.into_values().map(|it| self.work_off(it, &apply)).collect();
        let connections = self.database.pool.options().get_max_connections() as usize;
        stream::iter(keys).buffer_unordered(connections).collect().await
    }

    async fn work_off<Apply>(&self, mut batches: VecDeque<Vec<Delivery>>, apply: &Apply)
    where
        Apply: for<'a> Fn(
            &'a mut DB::Connection,
            &'a [Received],
        ) -> BoxFuture<'a, Result<(), Failure>>,
    {
        while let Some(mut batch) = batches.pop_front() {
            let messages = batch.iter().map(|delivery| Received::clone(delivery)).collect();
            let attempt = catching(|| async {
                let Some((mut transaction, new)) = self.begin_for_new(messages).await? else {
                    return Ok(());
                };
                apply(&mut transaction, &new).await?;
                Ok::<_, Failure>(transaction.commit().await?)
            });
            match attempt.await {
                Ok(()) => batch.into_iter().for_each(Delivery::ack),
                Err(failure) if batch.len() == 1 => failure.report(batch.remove(0)),
                Err(_) => {
                    batches.push_front(batch.split_off(batch.len() / 2));
                    batches.push_front(batch);
                }
            }
        }
    }

    /// Begins a transaction for those of `messages` that have yet to take effect, if any have.
    async fn begin_for_new(
        &self,
        messages: Vec<Received>,
    ) -> sqlx::Result<Option<(Consuming<DB>, Vec<Received>)>> {
        let span = self.received(&messages[0]);
        let mut new: Vec<_> = messages.into_iter().map(|it| (self.record_of(&it), it)).collect();
        let mut seen = HashSet::default();
        new.retain(|(id, _)| seen.insert(id.clone()));
        while !new.is_empty() {
            let ids: Vec<_> = new.iter().map(|(id, _)| id.clone()).collect();
            if let Some(recorded) = self.database.begin_recorded(ids.clone(), &span).await? {
                return Ok(Some((Consuming(recorded), new.into_iter().map(|it| it.1).collect())));
            }
            tracing::debug!(parent: &span, "a repeat");
            let done: HashSet<_> = self.database.committed(&ids).await?.into_iter().collect();
            if done.is_empty() {
                return Err(sqlx::Error::RowNotFound);
            }
            new.retain(|(id, _)| !done.contains(id));
        }
        Ok(None)
    }
}
