//! A broker and a database for one test of the library, and ways to see what is in each.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use halfmoon_client::admin::api;
use halfmoon_client::sql::{Database, Driver, Producer};
use halfmoon_client::{Client, Delivery, Message, Received};
use sqlx::pool::PoolOptions;
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor, Row};
use tokio::runtime::Runtime;

use crate::servers::{Broker, Kind, Scratch, until};

pub const TOPIC: &str = "orders";
/// Long enough for a wrong answer to show. No test fails because the machine is slower.
pub const A_WHILE: Duration = Duration::from_millis(700);

pub trait Engine: Driver {
    const KIND: Kind;

    fn run(
        connection: &mut Self::Connection,
        sql: impl Into<String>,
    ) -> BoxFuture<'_, sqlx::Result<()>>;
}

macro_rules! engine {
    ($name:ident) => {
        impl Engine for sqlx::$name {
            const KIND: Kind = Kind::$name;

            fn run(
                connection: &mut Self::Connection,
                sql: impl Into<String>,
            ) -> BoxFuture<'_, sqlx::Result<()>> {
                let running = connection.execute(AssertSqlSafe(sql.into()));
                Box::pin(async { running.await.map(drop) })
            }
        }
    };
}

engine!(Postgres);
engine!(MySql);
engine!(Sqlite);

pub struct World<DB: Engine> {
    pub broker: Broker,
    pub client: Client,
    pub database: Database<DB>,
    pub url: String,
    _scratch: Scratch,
}

impl<DB: Engine> World<DB> {
    /// Its database has the accounts 1 and 2, both empty, and its topic has one queue.
    pub async fn new() -> Self {
        let (broker, scratch) = (Broker::start().await, Scratch::new(DB::KIND).await);
        let (client, url) = (broker.client().await, scratch.url_of("test"));
        client.create_topic(TOPIC, 1).await.unwrap();
        let database = connect(&url, 10, "");
        database.create_tables().await.unwrap();
        let world = Self { broker, client, database, url, _scratch: scratch };
        world.run("CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT)").await;
        world.run("INSERT INTO accounts VALUES (1, 0), (2, 0)").await;
        world
    }

    pub async fn run(&self, sql: &str) {
        DB::run(&mut self.database.pool().acquire().await.unwrap(), sql).await.unwrap();
    }

    pub async fn number(&self, query: &str) -> i64 {
        numbers(&self.url, query).await[0]
    }

    pub async fn balance(&self, account: i64) -> i64 {
        self.number(&format!("SELECT balance FROM accounts WHERE id = {account}")).await
    }

    pub async fn producer(&self, database: &Database<DB>) -> Producer<DB> {
        database.producer(&self.broker.client().await, "shop", [TOPIC]).await.unwrap()
    }

    /// A producer that loses the broker when the other value is dropped, and keeps its database.
    pub async fn remote_producer(&self, database: &Database<DB>) -> (Producer<DB>, Link) {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let (runtime, client, database) =
            (runtime.unwrap(), self.broker.client(), database.clone());
        let joining = async move { database.producer(&client.await, "shop", [TOPIC]).await };
        (runtime.spawn(joining).await.unwrap().unwrap(), Link(Some(runtime)))
    }

    pub async fn unsettled(&self) -> Vec<api::Transaction> {
        let (admin, all) = (self.broker.admin(), api::Filter::default());
        admin.transactions(&all, api::PageRequest::default()).await.unwrap().items
    }

    /// Everything in the topic, once no transaction is unsettled.
    pub async fn messages(&self) -> Vec<Received> {
        until(async || self.unsettled().await.is_empty()).await;
        let group = format!("reader-{}", fastrand::u64(..));
        let queues = self.client.progress(&group, TOPIC).await.unwrap();
        let count = queues.iter().map(|queue| queue.end as usize).sum();
        let messages = self.client.consumer(group).subscribe(TOPIC).stream().await.unwrap();
        let keep = |delivery: Delivery| {
            let message = Received::clone(&delivery);
            delivery.ack();
            message
        };
        messages.take(count).map(keep).collect().await
    }

    pub async fn bodies(&self) -> Vec<String> {
        self.messages().await.iter().map(text).collect()
    }

    pub async fn enqueue(&self, messages: impl IntoIterator<Item = Message>) {
        let mut transaction = self.database.pool().begin().await.unwrap();
        for message in messages {
            self.database.enqueue(&mut transaction, message).await.unwrap();
        }
        transaction.commit().await.unwrap();
    }

    /// Copies every row of the outbox, id and all, with `body` as the expression for its body.
    pub async fn copy_outbox(&self, body: &str) {
        let columns = "topic, is_ordered, order_hash, properties";
        let select = format!("SELECT {columns}, {body} FROM halfmoon_outbox ORDER BY number");
        self.run(&format!("INSERT INTO halfmoon_outbox ({columns}, body) {select}")).await;
    }

    pub async fn outbox_falls_to(&self, rows: i64) {
        until(async || self.number("SELECT COUNT(*) FROM halfmoon_outbox").await == rows).await;
    }

    pub async fn relay_all(&self) {
        let relay = tokio::spawn(self.database.relay(&self.client).lease(Duration::ZERO).run());
        self.outbox_falls_to(0).await;
        relay.abort();
    }

    pub async fn dead_letters(&self, group: &str) -> Vec<api::DeadLetter> {
        let (admin, all) = (self.broker.admin(), api::Filter::default());
        admin.dead_letters(group, &all, api::PageRequest::default()).await.unwrap().items
    }
}

pub struct Link(Option<Runtime>);

impl Drop for Link {
    fn drop(&mut self) {
        self.0.take().unwrap().shutdown_background();
    }
}

/// A pool that opens no connection until it is used, and runs `settings` on each.
pub fn connect<DB: Engine>(url: &str, connections: u32, settings: &str) -> Database<DB> {
    let patience = if DB::KIND == Kind::Sqlite { "PRAGMA busy_timeout = 300000" } else { "" };
    let settings = [patience, settings].map(str::to_owned);
    let options = PoolOptions::<DB>::new().after_connect(move |connection, _| {
        let settings = settings.clone();
        Box::pin(async move {
            for setting in settings.into_iter().filter(|it| !it.is_empty()) {
                DB::run(connection, setting).await?;
            }
            Ok(())
        })
    });
    let options = options.max_connections(connections).acquire_timeout(Duration::from_secs(300));
    Database::new(options.connect_lazy(url).unwrap())
}

/// The settings under which a database's locks and snapshots behave differently.
pub fn isolation_levels(kind: Kind) -> Vec<String> {
    let levels = ["READ UNCOMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"];
    let each = |set: &str| levels.map(|level| format!("{set} ISOLATION LEVEL {level}")).into();
    match kind {
        Kind::Postgres => each("SET SESSION CHARACTERISTICS AS TRANSACTION"),
        Kind::MySql => each("SET SESSION TRANSACTION"),
        Kind::Sqlite => ["DELETE", "WAL"].map(|it| format!("PRAGMA journal_mode = {it}")).into(),
    }
}

/// The first column of what `query` selects, read on a connection of its own.
pub async fn numbers(url: &str, query: &str) -> Vec<i64> {
    let mut connection = AnyConnection::connect(url).await.unwrap();
    if url.starts_with("sqlite") {
        connection.execute("PRAGMA busy_timeout = 300000").await.unwrap();
    }
    let rows = sqlx::query(AssertSqlSafe(query)).fetch_all(&mut connection).await.unwrap();
    connection.close().await.unwrap();
    rows.iter().map(|row| row.get(0)).collect()
}

pub fn deposit(account: i64, amount: i64) -> String {
    format!("UPDATE accounts SET balance = balance + {amount} WHERE id = {account}")
}

pub fn order(body: impl ToString) -> Message {
    Message::new(TOPIC, body.to_string())
}

pub fn text(message: &Received) -> String {
    String::from_utf8(message.body().to_vec()).unwrap()
}
