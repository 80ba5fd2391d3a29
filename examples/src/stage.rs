//! What the examples share: opening databases, running services, and SQL that suits any database.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use halfmoon_client::sql::Producer;
use halfmoon_client::{BoxError, Client, ConnectOptions, Consumer, Failure, Message, Received};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::any::{AnyArguments, AnyPoolOptions};
use sqlx::query::Query;
use sqlx::{Any, AssertSqlSafe, Executor, Row};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub type Database = halfmoon_client::sql::Database<Any>;
pub type Result<Value, Error = BoxError> = std::result::Result<Value, Error>;

/// How long to wait for a broker or a database: long enough to sit out a pause at a step.
const PATIENCE: Duration = Duration::from_secs(600);

static NUMBERS_PARAMETERS: AtomicBool = AtomicBool::new(false);

pub struct Stage {
    pub client: Client,
    pub closing: CancellationToken,
    /// Each ends once the stage is closing.
    pub tasks: JoinSet<()>,
    url: String,
    consumers: Vec<Consumer>,
    producers: Vec<Producer<Any>>,
}

impl Stage {
    pub async fn new(server: &str, url: String) -> Result<Self> {
        sqlx::any::install_default_drivers();
        NUMBERS_PARAMETERS.store(url.starts_with("postgres"), Ordering::Relaxed);
        let options = ConnectOptions::new().request_timeout(PATIENCE).retry_for(PATIENCE);
        let (client, closing) = (options.connect(server).await?, CancellationToken::new());
        let (consumers, producers) = (Vec::new(), Vec::new());
        Ok(Self { client, closing, tasks: JoinSet::new(), url, consumers, producers })
    }

    /// Opens a service's database, with the patterns' tables and what `setup` creates or inserts.
    pub async fn database(&self, service: &str, setup: &[&'static str]) -> Result<Database> {
        let options = AnyPoolOptions::new().max_connections(4).acquire_timeout(PATIENCE);
        let options = options.after_connect(|connection, _| {
            Box::pin(async move {
                if connection.backend_name() == "SQLite" {
                    let wait = PATIENCE.as_millis();
                    let settings =
                        format!("PRAGMA busy_timeout = {wait}; PRAGMA journal_mode = WAL");
                    connection.execute(AssertSqlSafe(settings)).await?;
                }
                Ok(())
            })
        });
        let pool = options.connect(&self.url.replace("{service}", service)).await?;
        let database = Database::new(pool);
        database.create_tables().await?;
        for statement in setup {
            is_new(sql(statement).execute(database.pool()).await)?;
        }
        Ok(database)
    }

    /// Consumes `topic` as `group`, and hands `handler` the service's database with each message.
    pub async fn consume<Work>(
        &mut self,
        (group, topic): (&str, &str),
        database: &Database,
        handler: impl Fn(Database, Received) -> Work + Send + Sync + 'static,
    ) -> Result<()>
    where
        Work: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.client.create_topic(topic, 2).await?;
        let (consumer, database) = (self.client.consumer(group).subscribe(topic), database.clone());
        let consumer = consumer.concurrency(4);
        self.keep(consumer.handle(move |message| handler(database.clone(), message)).await?);
        Ok(())
    }

    pub fn keep(&mut self, consumer: Consumer) {
        self.consumers.push(consumer);
    }

    /// A producer that goes on answering checks until the stage closes.
    pub async fn producer(
        &mut self,
        (group, topic): (&str, &str),
        database: &Database,
    ) -> Result<Producer<Any>> {
        let producer = database.producer(&self.client, group, [topic]).await?;
        self.producers.push(producer.clone());
        Ok(producer)
    }

    /// Runs a relay whose lease is short, so that a restart does not keep you waiting.
    pub fn relay(&mut self, database: &Database) {
        self.spawn(database.relay(&self.client).lease(Duration::from_millis(300)).run());
    }

    pub fn spawn(&mut self, work: impl Future<Output: Send> + Send + 'static) {
        let work = self.closing.clone().run_until_cancelled_owned(work);
        self.tasks.spawn(async { drop(work.await) });
    }

    pub async fn close(self) -> Result<()> {
        for consumer in self.consumers {
            consumer.shutdown().await?;
        }
        self.closing.cancel();
        self.tasks.join_all().await;
        self.client.flush().await;
        Ok(())
    }
}

/// `sqlx::query`, with `?` for a parameter on PostgreSQL too. An application that knows its database
/// has no need of this.
pub fn sql(text: &'static str) -> Query<'static, Any, AnyArguments> {
    let mut text = text.to_owned();
    if NUMBERS_PARAMETERS.load(Ordering::Relaxed) {
        for nth in 1..=text.matches('?').count() {
            text = text.replacen('?', &format!("${nth}"), 1);
        }
    }
    sqlx::query(AssertSqlSafe(text))
}

/// Whether an insert added its row, or found its key taken.
pub fn is_new<Done>(inserted: sqlx::Result<Done>) -> sqlx::Result<bool> {
    match inserted {
        Err(sqlx::Error::Database(error)) if error.is_unique_violation() => Ok(false),
        other => other.map(|_| true),
    }
}

/// The one number that `query` selects.
pub async fn number(database: &Database, query: &'static str) -> Result<i64> {
    Ok(sql(query).fetch_one(database.pool()).await?.try_get(0)?)
}

/// Waits until that number has reached `target`.
pub async fn await_number(database: &Database, query: &'static str, target: i64) -> Result<()> {
    while number(database, query).await? < target {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

pub fn json(topic: &str, body: &impl Serialize) -> Message {
    Message::new(topic, serde_json::to_vec(body).expect("the examples' bodies are plain data"))
}

/// A body that cannot be read now never will be, so it is not retried.
pub fn parse<Body: DeserializeOwned>(message: &Received) -> Result<Body, Failure> {
    serde_json::from_slice(message.body()).map_err(Failure::give_up)
}
