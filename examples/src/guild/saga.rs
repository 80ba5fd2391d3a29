//! The saga itself: which reply leads from which state to which.

use std::time::Duration;

use halfmoon_client::{Failure, Received};
use sqlx::AnyConnection;

use super::{REPLIES, STEPS, Step};
use crate::stage::{Database, Result, is_new, json, parse, sql};

pub const TABLES: &[&str] = &["CREATE TABLE IF NOT EXISTS guild_sagas \
    (player BIGINT PRIMARY KEY, state VARCHAR(20), step BIGINT)"];

pub async fn start(guild: &Database, player: i64) -> Result<()> {
    let mut transaction = guild.pool().begin().await?;
    let begin = sql("INSERT INTO guild_sagas VALUES (?, 'do', 0)").bind(player);
    if is_new(begin.execute(&mut *transaction).await)? {
        enter(guild, &mut transaction, "do", Step { player, index: 0 }).await?;
        transaction.commit().await?;
    }
    Ok(())
}

pub async fn hear(guild: Database, reply: Received) -> Result<(), Failure> {
    let Step { player, index } = parse(&reply)?;
    let (from, to, next) = match reply.tag() {
        Some("done") if index + 1 < STEPS.len() => ("do", "do", index + 1),
        Some("done") => ("do", "joined", index),
        // A step that timed out may have happened all the same, so undoing starts with it.
        Some("failed" | "expired") => ("do", "undo", index),
        Some("undone") if index > 0 => ("undo", "undo", index - 1),
        Some("undone") => ("undo", "declined", index),
        _ => return Err(Failure::give_up("no such reply")),
    };
    let Some(mut transaction) = guild.inbox(REPLIES).begin(&reply).await? else {
        return Ok(());
    };
    // A late reply, or the deadline of a step that has ended, finds the saga elsewhere.
    let advance = sql("UPDATE guild_sagas SET state = ?, step = ? \
                       WHERE player = ? AND state = ? AND step = ?");
    let advance = advance.bind(to).bind(next as i64).bind(player).bind(from).bind(index as i64);
    if advance.execute(&mut *transaction).await?.rows_affected() == 1 {
        enter(&guild, &mut transaction, to, Step { player, index: next }).await?;
    }
    Ok(transaction.commit().await?)
}

/// Sends what a state calls for. Undoing has no deadline: it is retried until it works.
async fn enter(
    guild: &Database,
    transaction: &mut AnyConnection,
    state: &str,
    step: Step,
) -> Result<()> {
    if matches!(state, "do" | "undo") {
        guild.enqueue(transaction, json(STEPS[step.index], &step).tag(state)).await?;
    }
    if state == "do" {
        // Short where the demonstration would otherwise keep you waiting.
        let patience = Duration::from_secs(if step.goes_unanswered() { 1 } else { 600 });
        guild.enqueue(transaction, json(REPLIES, &step).tag("expired").delay(patience)).await?;
    }
    Ok(())
}
