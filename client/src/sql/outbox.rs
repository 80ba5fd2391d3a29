//! The outbox: messages saved with the application's transaction, and the relay that sends them.
//!
//! A message gets its id when it is saved, so an inbox knows a resend for what it is. A relay always
//! reads from the oldest row, sends a key's next message only once the last is acknowledged, and
//! deletes only what is. So however many relays run, and wherever they stall or die, the first
//! copies of a key's messages arrive in order. The lease only spares the broker needless copies.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use futures_util::future::join_all;
use halfmoon_protocol::{Name, Properties, properties};
use tokio::time::{Instant, sleep};

use super::driver::Statement;
use super::{Database, Driver, Error, millis};
use crate::id::random;
use crate::send::{Outgoing, PLAIN_GROUP, identify};
use crate::{Client, Message, SendError};

/// How many messages a relay holds in memory.
const PAGE: usize = 128;
/// How long a relay leaves alone a database or a topic that has failed.
const REST: Duration = Duration::from_secs(1);

impl<DB: Driver> Database<DB> {
    /// Saves `message` in the caller's transaction, for a [`relay`](Self::relay) to send once that
    /// has committed. Gives the id that it will have.
    ///
    /// Messages with one [`order_by`](Message::order_by) key leave in the order of these calls, if
    /// their transactions do not overlap. To be sure of that, first update the row that the key names.
    pub async fn enqueue(
        &self,
        transaction: &mut DB::Connection,
        mut message: Message,
    ) -> Result<String, Error> {
        let id = identify(&mut message).map_err(SendError::from)?;
        let insert = Statement::new(
            "INSERT INTO halfmoon_outbox (topic, is_ordered, order_hash, properties, body) \
             VALUES (?, ?, ?, ?, ?)",
        )
        .text(&message.topic)
        .number(message.order.is_some().into())
        .number(message.order.unwrap_or_default().into())
        .bytes(message.properties.as_wire())
        .bytes(message.body.clone());
        DB::execute(transaction, insert).await?;
        log_step(&message, "saved");
        Ok(id.as_str().to_owned())
    }

    /// Describes a relay for this database's outbox. Every instance of the application may run one.
    pub fn relay(&self, client: &Client) -> Relay<DB> {
        Relay {
            database: self.clone(),
            client: client.clone(),
            poll: Duration::from_millis(100),
            lease: Duration::from_secs(10),
            holder: random().cast_signed(),
            resting: HashMap::default(),
        }
    }
}

/// Moves an outbox's messages to the broker, and deletes each once it is stored there.
#[derive(Debug)]
#[must_use = "a relay does nothing until it is run"]
pub struct Relay<DB: Driver> {
    database: Database<DB>,
    client: Client,
    poll: Duration,
    lease: Duration,
    holder: i64,
    /// Topics that took nothing, and until when. Their rows must not fill every page.
    resting: HashMap<Name, Instant>,
}

impl<DB: Driver> Relay<DB> {
    /// How often to look at an outbox that had nothing to send. The default is 100 ms.
    pub fn poll_every(self, poll: Duration) -> Self {
        Self { poll, ..self }
    }

    /// How long other relays stand by after this one last had work. The default is 10 s.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Runs until it is dropped, which is safe at any moment. Failures are logged and retried.
    pub async fn run(mut self) -> Infallible {
        loop {
            match self.relay_page().await {
                Ok(true) => {}
                Ok(false) => sleep(self.poll).await,
                Err(error) => {
                    tracing::warn!(%error, "the relay cannot use its outbox; trying again");
                    sleep(REST).await;
                }
            }
        }
    }

    /// Says whether there was work to do.
    async fn relay_page(&mut self) -> sqlx::Result<bool> {
        if self.stands_by().await? {
            return Ok(false);
        }
        self.resting.retain(|_, until| *until > Instant::now());
        let page = self.oldest().await?;
        if page.is_empty() || !self.take_lease().await? {
            return Ok(false);
        }
        let mut lanes: HashMap<_, Vec<_>> = HashMap::default();
        for (number, message) in &page {
            let lane = message.order.ok_or(*number);
            lanes.entry((&message.topic, lane)).or_default().push((*number, message.clone()));
        }
        let lanes: Vec<_> = lanes.into_values().map(|lane| self.send_in_turn(lane)).collect();
        let mut sent = join_all(lanes).await.concat();
        sent.sort();

        let until = Instant::now() + REST;
        let mut took_some: HashMap<&Name, bool> = HashMap::default();
        for (number, message) in &page {
            *took_some.entry(&message.topic).or_default() |= sent.binary_search(number).is_ok();
        }
        let stuck = took_some.into_iter().filter(|(_, took_some)| !took_some);
        self.resting.extend(stuck.map(|(topic, _)| (topic.clone(), until)));

        // One by one: for a list MySQL may scan the table, and wait for every open transaction.
        let delete = "DELETE FROM halfmoon_outbox WHERE number = ?";
        let deletes = sent.into_iter().map(|number| Statement::new(delete).number(number));
        self.database.write(deletes.collect()).await?;
        tracing::debug!("outbox: deleted");
        Ok(true)
    }

    /// Never reads on from the last page, since a lower number may have committed in the meantime.
    async fn oldest(&self) -> sqlx::Result<Vec<(i64, Message)>> {
        let sql = format!(
            "SELECT number, topic, is_ordered, order_hash, properties, body FROM halfmoon_outbox \
             WHERE topic NOT IN (..) ORDER BY number LIMIT {PAGE}"
        );
        // A list may not be empty, and no topic has an empty name.
        let query = Statement::listing(&sql, "?", self.resting.len() + 1).text("");
        let rows = self.database.read(self.resting.keys().fold(query, Statement::text)).await?;
        let decode = |row: &DB::Row| {
            let mut message = Message::new(DB::text(row, 1)?, DB::bytes(row, 5)?);
            message.order = (DB::number(row, 2)? == 1).then_some(DB::number(row, 3)? as i32);
            let wire = String::from_utf8(DB::bytes(row, 4)?).map_err(sqlx::Error::decode)?;
            message.properties = Properties::from_wire(wire);
            Ok((DB::number(row, 0)?, message))
        };
        rows.iter().map(decode).collect()
    }

    /// Whether another relay has the lease. Asking is much cheaper than reading a page of bodies.
    async fn stands_by(&self) -> sqlx::Result<bool> {
        let query = Statement::new(
            "SELECT moment FROM halfmoon_marks WHERE name = 'relay' AND holder <> ? AND moment > ?",
        );
        let query = query.number(self.holder).number(millis(SystemTime::now()));
        Ok(!self.database.read(query).await?.is_empty())
    }

    async fn take_lease(&self) -> sqlx::Result<bool> {
        let now = SystemTime::now();
        let until = now.checked_add(self.lease).map_or(i64::MAX, millis);
        let take = Statement::new(
            "UPDATE halfmoon_marks SET holder = ?, moment = ? \
             WHERE name = 'relay' AND (holder = ? OR moment <= ?)",
        );
        let take = take.number(self.holder).number(until).number(self.holder).number(millis(now));
        Ok(self.database.write(vec![take]).await? == 1)
    }

    /// Stops at the first failure, and gives the numbers of those that were stored.
    async fn send_in_turn(&self, lane: Vec<(i64, Message)>) -> Vec<i64> {
        let mut sent = Vec::new();
        for (number, message) in lane {
            log_step(&message, "about to send");
            let mut outgoing = Outgoing::new(message.clone(), PLAIN_GROUP);
            outgoing.waits_for_topic = false; // Every other topic would wait with it.
            if let Err(error) = outgoing.send(&self.client.cluster).await {
                let topic = message.topic.as_str();
                tracing::warn!(number, topic, %error, "a message stays in the outbox for now");
                break;
            }
            log_step(&message, "sent");
            sent.push(number);
        }
        sent
    }
}

fn log_step(message: &Message, step: &str) {
    let (topic, tag) = (message.topic.as_str(), message.properties.get(properties::TAG));
    let span = tracing::debug_span!("outbox", topic, tag);
    tracing::debug!(parent: &span, "{step}");
}
