//! The coordinator, which decides each transfer once: confirm or cancel.

use halfmoon_client::{Failure, Received};
use sqlx::AnyConnection;

use super::{Mishap, NORTH, REPLIES, SOUTH, Transfer, patience, plan};
use crate::stage::{Database, Result, is_new, json, parse, sql};

pub const TABLES: &[&str] = &["CREATE TABLE IF NOT EXISTS transfer_log \
    (number BIGINT PRIMARY KEY, state VARCHAR(20), reserved BIGINT)"];

pub async fn start(clearing: &Database, transfer: &Transfer) -> Result<()> {
    let mut transaction = clearing.pool().begin().await?;
    let log = sql("INSERT INTO transfer_log VALUES (?, 'try', 0)").bind(transfer.number);
    if is_new(log.execute(&mut *transaction).await)? {
        command(clearing, &mut transaction, "try", transfer).await?;
        // The deadline is a message too, so that it outlives this process.
        let deadline = json(REPLIES, transfer).tag("expired");
        let deadline = deadline.delay(patience(plan(transfer.number).1));
        clearing.enqueue(&mut transaction, deadline).await?;
        transaction.commit().await?;
    }
    Ok(())
}

pub async fn hear(clearing: Database, reply: Received) -> Result<(), Failure> {
    let transfer: Transfer = parse(&reply)?;
    let Some(mut transaction) = clearing.inbox(REPLIES).begin(&reply).await? else {
        return Ok(());
    };
    let (decision, reservations) = match reply.tag() {
        Some("reserved") => {
            let count = sql("UPDATE transfer_log SET reserved = reserved + 1 WHERE number = ?");
            count.bind(transfer.number).execute(&mut *transaction).await?;
            ("confirm", 2)
        }
        Some("refused" | "expired") => ("cancel", 0),
        _ => return Err(Failure::give_up("no such reply")),
    };
    // Only one reply can move the transfer on from "try".
    let decide = "UPDATE transfer_log SET state = ? \
                  WHERE number = ? AND state = 'try' AND reserved >= ?";
    let decide = sql(decide).bind(decision).bind(transfer.number).bind(reservations as i64);
    if decide.execute(&mut *transaction).await?.rows_affected() == 1 {
        command(&clearing, &mut transaction, decision, &transfer).await?;
    }
    Ok(transaction.commit().await?)
}

async fn command(
    clearing: &Database,
    transaction: &mut AnyConnection,
    phase: &str,
    transfer: &Transfer,
) -> Result<()> {
    let banks: &[&str] = match (plan(transfer.number).1, phase) {
        (Mishap::Repeats, _) => &[NORTH, SOUTH, NORTH, SOUTH],
        (Mishap::LateTry, "try") => &[SOUTH],
        _ => &[NORTH, SOUTH],
    };
    for bank in banks {
        clearing.enqueue(transaction, json(bank, transfer).tag(phase)).await?;
    }
    Ok(())
}
