//! How fast payments reach one PostgreSQL row, with and without merged updates.
//!
//! Each contender is a new group that works on the same backlog, through the same broker and pool,
//! until it is through or its time is up.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use halfmoon_client::sql::Database;
use halfmoon_client::{BoxError, Client, Delivery, Failure, Message, Received};
use sqlx::postgres::PgPoolOptions;
use sqlx::{PgConnection, Postgres};
use tokio::time::sleep;

use crate::servers::{Broker, Kind, Scratch};

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/patterns/servers.rs"]
mod servers;

const PAYMENTS: usize = 50_000;
const TIME: Duration = Duration::from_secs(3);
const CONNECTIONS: usize = 8;
const ROUNDS: usize = 3;

#[derive(Clone, Copy)]
enum Contender {
    Bare,
    Inbox,
    Merged,
}

impl Contender {
    fn describe(self) -> &'static str {
        match self {
            Self::Bare => "One update each, not idempotent",
            Self::Inbox => "One update each, with an inbox",
            Self::Merged => "Merged updates",
        }
    }
}

async fn credit(connection: &mut PgConnection, payments: &[Received]) -> Result<(), Failure> {
    let amounts = payments.iter().map(|it| serde_json::from_slice::<i64>(it.body()));
    let total: i64 = amounts.sum::<Result<_, _>>()?;
    sqlx::query("UPDATE merchant SET balance = balance + $1")
        .bind(total)
        .execute(connection)
        .await?;
    Ok(())
}

/// Gives the payments credited in a second.
async fn work_off(
    client: &Client,
    database: &Database<Postgres>,
    contender: Contender,
    group: &str,
) -> Result<f64, BoxError> {
    sqlx::raw_sql("TRUNCATE merchant; INSERT INTO merchant VALUES (0)")
        .execute(database.pool())
        .await?;
    let inbox = &database.inbox(group);
    let credit_one = |payment: Delivery| async move {
        let payments = std::slice::from_ref(&*payment);
        if let Contender::Bare = contender {
            credit(&mut database.pool().acquire().await.unwrap(), payments).await.unwrap();
        } else if let Some(mut transaction) = inbox.begin(&payment).await.unwrap() {
            credit(&mut transaction, payments).await.unwrap();
            transaction.commit().await.unwrap();
        }
        payment.ack();
    };
    let merge = |batch| inbox.merge(batch, |_| (), |sql, payments| Box::pin(credit(sql, payments)));

    let mut messages = client.consumer(group).subscribe("payments").stream().await?;
    let (started, mut taken) = (Instant::now(), 0);
    let payments = messages.by_ref().take(PAYMENTS).take_until(sleep(TIME)).inspect(|_| taken += 1);
    match contender {
        Contender::Merged => payments.ready_chunks(1000).for_each(merge).await,
        _ => payments.for_each_concurrent(CONNECTIONS, credit_one).await,
    }
    let took = started.elapsed();

    messages.shutdown().await?;
    let balance = sqlx::query_scalar::<_, i64>("SELECT balance FROM merchant");
    assert_eq!(balance.fetch_one(database.pool()).await?, 7 * i64::from(taken));
    Ok(f64::from(taken) / took.as_secs_f64())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let (broker, scratch) = (Broker::start().await, Scratch::new(Kind::Postgres).await);
    let pool = PgPoolOptions::new().max_connections(CONNECTIONS as u32).test_before_acquire(false);
    let (client, database) =
        (broker.client().await, Database::new(pool.connect(&scratch.url).await?));
    database.create_tables().await?;
    sqlx::raw_sql("CREATE TABLE merchant (balance BIGINT)").execute(database.pool()).await?;
    for _ in 0..PAYMENTS / 500 {
        client.send_batch((0..500).map(|_| Message::new("payments", "7"))).await?;
    }

    let contenders = [Contender::Bare, Contender::Inbox, Contender::Merged];
    let mut rates = contenders.map(|_| Vec::new());
    for round in 0..ROUNDS {
        for (nth, contender) in contenders.into_iter().enumerate() {
            let rate = work_off(&client, &database, contender, &format!("g{round}-{nth}")).await?;
            rates[nth].push(rate);
        }
    }

    rates.iter_mut().for_each(|rates| rates.sort_by(f64::total_cmp));
    let merged = rates[Contender::Merged as usize][ROUNDS / 2];
    println!("Payments to one row: the median of {ROUNDS} rounds, and their range.\n");
    println!("| Consumer | Payments a second | Range | Merging is faster by |\n|---|--:|--:|--:|");
    for (contender, rates) in contenders.iter().zip(rates) {
        let (name, median) = (contender.describe(), rates[ROUNDS / 2]);
        let range = format!("{:.0} to {:.0}", rates[0], rates[ROUNDS - 1]);
        println!("| {name} | {median:.0} | {range} | {:.1}x |", merged / median);
    }
    Ok(())
}
