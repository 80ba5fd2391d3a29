//! A busy merchant: every payment changes the same row, so payments are merged into few updates.
//!
//! One message is garbled. It becomes a dead letter, and holds up none of the others.

use futures_util::StreamExt;
use halfmoon_client::{Failure, Message, Messages, Received};
use sqlx::AnyConnection;
use tokio_util::sync::CancellationToken;

use crate::stage::{Database, Result, Stage, await_number, is_new, json, number, parse, sql};

const PAYMENTS: &str = "merchant-payments";
const LEDGER: &str = "merchant-ledger";
const MERCHANT: &str = "teahouse";
const RUSHES: i64 = 6;
const PAYMENTS_IN_A_RUSH: i64 = 50;

fn merchant_of(payment: &Received) -> String {
    payment.keys().next().unwrap_or_default().to_owned()
}

/// All of `payments` are for one merchant, and none has been counted before.
async fn credit(transaction: &mut AnyConnection, payments: &[Received]) -> Result<(), Failure> {
    let total: i64 = payments.iter().map(parse::<i64>).sum::<Result<_, _>>()?;
    let update = sql("UPDATE merchant_balances \
        SET balance = balance + ?, payments = payments + ?, updates = updates + 1 WHERE name = ?");
    let update = update.bind(total).bind(payments.len() as i64).bind(merchant_of(&payments[0]));
    match update.execute(transaction).await?.rows_affected() {
        0 => Err(Failure::retry_later("there is no such merchant")),
        _ => Ok(()),
    }
}

async fn keep_ledger(ledger: Database, mut messages: Messages, closing: CancellationToken) {
    let inbox = ledger.inbox(LEDGER);
    // No waiting for a batch to fill: what arrives during one update makes the next.
    let mut batches = messages.by_ref().ready_chunks(1000);
    while let Some(Some(batch)) = closing.run_until_cancelled(batches.next()).await {
        inbox.merge(batch, merchant_of, |sql, payments| Box::pin(credit(sql, payments))).await;
    }
    if let Err(error) = messages.shutdown().await {
        tracing::warn!(%error, "some payments will be delivered again");
    }
}

async fn take_payments(cards: &Database, rush: i64) -> Result<()> {
    let mut transaction = cards.pool().begin().await?;
    let note = sql("INSERT INTO merchant_rushes (rush) VALUES (?)").bind(rush);
    if !is_new(note.execute(&mut *transaction).await)? {
        return Ok(());
    }
    for amount in 1..=PAYMENTS_IN_A_RUSH {
        let debit = sql("UPDATE merchant_customers SET balance = balance - ?").bind(amount);
        debit.execute(&mut *transaction).await?;
        cards.enqueue(&mut transaction, json(PAYMENTS, &amount).key(MERCHANT)).await?;
        if (rush, amount) == (1, 13) {
            let garbled = Message::new(PAYMENTS, "thirteen").key(MERCHANT);
            cards.enqueue(&mut transaction, garbled).await?;
        }
    }
    Ok(transaction.commit().await?)
}

pub async fn run(stage: &mut Stage) -> Result<String> {
    let cards = [
        "CREATE TABLE IF NOT EXISTS merchant_rushes (rush BIGINT PRIMARY KEY)",
        "CREATE TABLE IF NOT EXISTS merchant_customers (id BIGINT PRIMARY KEY, balance BIGINT)",
        "INSERT INTO merchant_customers VALUES (1, 10000)",
    ];
    let ledger = [
        "CREATE TABLE IF NOT EXISTS merchant_balances \
         (name VARCHAR(20) PRIMARY KEY, balance BIGINT, payments BIGINT, updates BIGINT)",
        "INSERT INTO merchant_balances VALUES ('teahouse', 0, 0, 0)",
    ];
    let cards = stage.database("cards", &cards).await?;
    let ledger = stage.database("ledger", &ledger).await?;
    stage.client.create_topic(PAYMENTS, 2).await?;
    let messages = stage.client.consumer(LEDGER).subscribe(PAYMENTS).stream().await?;
    stage.tasks.spawn(keep_ledger(ledger.clone(), messages, stage.closing.clone()));
    stage.relay(&cards);

    for rush in 0..RUSHES {
        take_payments(&cards, rush).await?;
    }

    let payments = RUSHES * PAYMENTS_IN_A_RUSH;
    await_number(&ledger, "SELECT payments FROM merchant_balances", payments).await?;
    let balance = number(&ledger, "SELECT balance FROM merchant_balances").await?;
    let updates = number(&ledger, "SELECT updates FROM merchant_balances").await?;
    Ok(format!("{payments} payments made a balance of {balance} in {updates} updates"))
}
