//! Transactional messages, which are delivered if and only if a local transaction committed.
//!
//! The client never guesses a verdict. Whatever leaves it without one counts as unknown, and the
//! broker then asks the group's check.

mod checks;
mod handle;

use std::fmt;
use std::sync::Arc;

use halfmoon_protocol::names::Kind;
use halfmoon_protocol::remoting::SysFlag;
use halfmoon_protocol::{Name, Verdict, properties};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use self::checks::Undecided;
pub use self::handle::Transaction;
use crate::net::Cluster;
use crate::send::{Outgoing, identify};
use crate::unwind::catching;
use crate::{BoxError, Client, JoinError, Message, Receipt, Received, SendError, TransactionError};

/// How a local transaction ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It committed: deliver the message.
    Commit,
    /// It did not commit, and never will: drop the message.
    Rollback,
    /// It is too early to say: ask again later.
    Unknown,
}

impl Outcome {
    fn verdict(self) -> Option<Verdict> {
        match self {
            Self::Commit => Some(Verdict::Commit),
            Self::Rollback => Some(Verdict::Rollback),
            Self::Unknown => None,
        }
    }
}

/// Both halves of a transactional producer's logic in one type, as Java's listener has them.
///
/// An error or a panic in either method means [`Outcome::Unknown`].
///
/// ```no_run
/// use halfmoon_client::{BoxError, Message, Outcome, Receipt, Received, TransactionListener};
/// # struct Database;
/// # impl Database {
/// #     async fn save(&self, _: u64, _: &str) -> std::io::Result<()> { Ok(()) }
/// #     async fn has(&self, _: &str) -> std::io::Result<bool> { Ok(true) }
/// # }
///
/// struct Orders(Database);
///
/// impl TransactionListener for Orders {
///     type Input = u64;
///
///     async fn execute(&self, half: &Receipt, order: u64) -> Result<Outcome, BoxError> {
///         self.0.save(order, half.id()).await?;
///         Ok(Outcome::Commit)
///     }
///
///     async fn check(&self, half: Received) -> Result<Outcome, BoxError> {
///         Ok(if self.0.has(half.id()).await? { Outcome::Commit } else { Outcome::Rollback })
///     }
/// }
///
/// # async fn example(client: halfmoon_client::Client) -> Result<(), BoxError> {
/// let producer = client.transactional_producer_with("shop", ["orders"], Orders(Database)).await?;
/// producer.send(Message::new("orders", "order 17 paid"), 17).await?;
/// # Ok(()) }
/// ```
pub trait TransactionListener: Send + Sync + 'static {
    /// What [`send`](TransactionalProducer::send) passes on to [`execute`](Self::execute).
    type Input;

    /// Runs the local transaction, once the half message is stored.
    fn execute(
        &self,
        half: &Receipt,
        input: Self::Input,
    ) -> impl Future<Output = Result<Outcome, BoxError>> + Send;

    /// Says how a transaction ended whose verdict the broker lacks. It may be another member's.
    fn check(&self, half: Received) -> impl Future<Output = Result<Outcome, BoxError>> + Send;
}

impl Client {
    /// Joins a producer group, to send transactional messages and to answer for the group's.
    ///
    /// `check` is asked about any transaction of the group whose verdict the broker lacks, so it
    /// must answer from durable state. An error or a panic in it means [`Outcome::Unknown`]. The
    /// brokers of `topics` can ask from now on, without waiting for a send.
    ///
    /// ```no_run
    /// use halfmoon_client::{Message, Outcome};
    /// # async fn is_saved(_: &str) -> std::io::Result<bool> { Ok(true) }
    /// # async fn save(_: &str) -> std::io::Result<()> { Ok(()) }
    /// # async fn example(client: halfmoon_client::Client) -> Result<(), halfmoon_client::BoxError> {
    ///
    /// let producer = client
    ///     .transactional_producer("shop", ["orders"], |half| async move {
    ///         Ok(if is_saved(half.id()).await? { Outcome::Commit } else { Outcome::Rollback })
    ///     })
    ///     .await?;
    ///
    /// let transaction = producer.prepare(Message::new("orders", "order 17 paid")).await?;
    /// save(transaction.id()).await?; // An early return leaves the verdict to the check.
    /// transaction.commit();
    /// # Ok(()) }
    /// ```
    pub async fn transactional_producer<Answer>(
        &self,
        group: impl AsRef<str>,
        topics: impl IntoIterator<Item: AsRef<str>>,
        check: impl Fn(Received) -> Answer + Send + Sync + 'static,
    ) -> Result<TransactionalProducer, JoinError>
    where
        Answer: Future<Output = Result<Outcome, BoxError>> + Send + 'static,
    {
        let topics: Vec<_> = topics.into_iter().map(Name::new).collect();
        let member = Member::join(&self.cluster, Name::new(group), &topics, check).await?;
        Ok(TransactionalProducer { member, listener: Arc::new(()) })
    }

    /// As [`transactional_producer`](Self::transactional_producer), with a
    /// [`TransactionListener`] to run local transactions as well as checks.
    pub async fn transactional_producer_with<Listener: TransactionListener>(
        &self,
        group: impl AsRef<str>,
        topics: impl IntoIterator<Item: AsRef<str>>,
        listener: Listener,
    ) -> Result<TransactionalProducer<Listener>, JoinError> {
        let listener = Arc::new(listener);
        let checker = Arc::clone(&listener);
        let check = move |half| {
            let checker = Arc::clone(&checker);
            async move { checker.check(half).await }
        };
        let member = self.transactional_producer(group, topics, check).await?.member;
        Ok(TransactionalProducer { member, listener })
    }
}

/// A member of a producer group. It answers checks until its last clone and last [`Transaction`]
/// are gone.
pub struct TransactionalProducer<Listener = ()> {
    member: Arc<Member>,
    listener: Arc<Listener>,
}

impl<Listener> TransactionalProducer<Listener> {
    /// Stores a half message, which no consumer sees until it is committed. Run the local
    /// transaction only if this succeeds.
    pub async fn prepare(&self, mut message: Message) -> Result<Transaction, SendError> {
        let Member { cluster, group, .. } = &*self.member;
        message.properties.set(properties::TRANSACTIONAL, "true");
        message.properties.set(properties::PRODUCER_GROUP, group);
        let id = identify(&mut message)?;
        // A check can overtake a late acknowledgement, so the transaction is undecided from here.
        let undecided = self.member.undecided.add(id);
        let mut half = Outgoing::new(message, group.clone());
        half.header.sys_flag = SysFlag::PREPARED;
        let stored = half.send(cluster).await?;
        let (receipt, member) = (stored.receipt(id)?, Arc::clone(&self.member));
        Ok(Transaction::new(member, stored.queue.broker, half.header.topic, receipt, undecided))
    }
}

impl<Listener: TransactionListener> TransactionalProducer<Listener> {
    /// Stores a half message, runs the listener's local transaction, and sends its verdict without
    /// waiting for an answer.
    pub async fn send(
        &self,
        message: Message,
        input: Listener::Input,
    ) -> Result<(Receipt, Outcome), TransactionError> {
        let (transaction, outcome) = self.execute(message, input).await?;
        let receipt = transaction.receipt().clone();
        transaction.end(outcome);
        Ok((receipt, outcome))
    }

    /// As [`send`](Self::send), but waits for a commit or rollback as
    /// [`Transaction::commit_durably`] does.
    pub async fn send_durably(
        &self,
        message: Message,
        input: Listener::Input,
    ) -> Result<(Receipt, Outcome), TransactionError> {
        let (transaction, outcome) = self.execute(message, input).await?;
        let receipt = transaction.receipt().clone();
        if outcome != Outcome::Unknown {
            let confirmed = transaction.end_durably(outcome).await;
            confirmed.map_err(|cause| TransactionError::Verdict { outcome, cause })?;
        }
        Ok((receipt, outcome))
    }

    async fn execute(
        &self,
        message: Message,
        input: Listener::Input,
    ) -> Result<(Transaction, Outcome), TransactionError> {
        let transaction = self.prepare(message).await?;
        let outcome = catching(|| self.listener.execute(transaction.receipt(), input)).await;
        Ok((transaction, outcome.map_err(TransactionError::Local)?))
    }
}

impl<Listener> Clone for TransactionalProducer<Listener> {
    fn clone(&self) -> Self {
        Self { member: Arc::clone(&self.member), listener: Arc::clone(&self.listener) }
    }
}

impl<Listener> fmt::Debug for TransactionalProducer<Listener> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("TransactionalProducer");
        fields.field("group", &self.member.group).finish_non_exhaustive()
    }
}

/// A client's place in a producer group, which it leaves on being dropped.
struct Member {
    cluster: Arc<Cluster>,
    group: Name,
    undecided: Undecided,
    _answering: AbortOnDropHandle<()>,
}

impl Member {
    async fn join<Answer>(
        cluster: &Arc<Cluster>,
        group: Name,
        topics: &[Name],
        check: impl Fn(Received) -> Answer + Send + Sync + 'static,
    ) -> Result<Arc<Self>, JoinError>
    where
        Answer: Future<Output = Result<Outcome, BoxError>> + Send + 'static,
    {
        Kind::ProducerGroup.validate(&group)?;
        topics.iter().try_for_each(|topic| Kind::Topic.validate(topic))?;
        if topics.is_empty() {
            return Err(JoinError::NoTopic(group));
        }
        let (sender, checks) = mpsc::channel(checks::QUEUED);
        cluster.groups.add_producer(&group, sender)?;
        let undecided = Undecided::default();
        let limit = cluster.options.max_decompressed_bytes;
        let answering = checks::answer(checks, group.clone(), undecided.clone(), limit, check);
        let _answering = AbortOnDropHandle::new(tokio::spawn(answering));
        let member = Arc::new(Self { cluster: Arc::clone(cluster), group, undecided, _answering });
        cluster.join(topics).await?;
        Ok(member)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.cluster.tell_brokers(&self.cluster.groups.remove_producer(&self.group));
    }
}
