//! The club, the leaderboard and the chat. Each hands out places, and the club charges for them.
//!
//! An undo can overtake its step. It then leaves a row that bars the step, and if the two run at
//! once, one fails on that row's primary key and is retried.

use halfmoon_client::{Failure, Received};
use sqlx::AnyConnection;

use super::{REPLIES, STEPS, Step};
use crate::stage::{Database, Result, is_new, json, parse, sql};

pub const TABLES: &[&str] = &[
    "CREATE TABLE IF NOT EXISTS guild_services \
     (service VARCHAR(20) PRIMARY KEY, free BIGINT, treasury BIGINT)",
    "CREATE TABLE IF NOT EXISTS guild_places (service VARCHAR(20), player BIGINT, \
     held BIGINT, paid BIGINT, PRIMARY KEY (service, player))",
];

pub async fn open(database: &Database, service: &str) -> Result<bool> {
    let open = sql("INSERT INTO guild_services VALUES (?, 50, 0)").bind(service);
    Ok(is_new(open.execute(database.pool()).await)?)
}

pub async fn obey(database: Database, command: Received) -> Result<(), Failure> {
    let (service, step) = (command.topic(), parse::<Step>(&command)?);
    if STEPS.get(step.index) != Some(&service) {
        return Err(Failure::give_up("it is another service's step"));
    }
    let Some(mut transaction) = database.inbox(service).begin(&command).await? else {
        return Ok(());
    };
    let known = sql("SELECT held FROM guild_places WHERE service = ? AND player = ?");
    let known = known.bind(service).bind(step.player).fetch_optional(&mut *transaction).await?;
    let fee = if service == "guild-club" { 25 } else { 0 };
    let add_place = sql("INSERT INTO guild_places VALUES (?, ?, ?, ?)");
    let add_place = add_place.bind(service).bind(step.player);
    let reply = match (command.tag(), known) {
        (Some("do"), Some(_)) => None,
        (Some("do"), None) => {
            if !step.is_refused() && take(&mut transaction, service, 1, fee).await? {
                add_place.bind(1_i64).bind(fee).execute(&mut *transaction).await?;
                (!step.goes_unanswered()).then_some("done")
            } else {
                Some("failed")
            }
        }
        (Some("undo"), Some(_)) => {
            let leave = sql("UPDATE guild_places SET held = 0, paid = 0 \
                             WHERE service = ? AND player = ? AND held = 1");
            let leave = leave.bind(service).bind(step.player);
            if leave.execute(&mut *transaction).await?.rows_affected() == 1 {
                take(&mut transaction, service, -1, -fee).await?;
            }
            Some("undone")
        }
        (Some("undo"), None) => {
            add_place.bind(0_i64).bind(0_i64).execute(&mut *transaction).await?;
            Some("undone")
        }
        _ => return Err(Failure::give_up("no such command")),
    };
    if let Some(reply) = reply {
        database.enqueue(&mut transaction, json(REPLIES, &step).tag(reply)).await?;
    }
    Ok(transaction.commit().await?)
}

/// Says whether there were that many places.
async fn take(
    transaction: &mut AnyConnection,
    service: &str,
    places: i64,
    fee: i64,
) -> Result<bool> {
    let take = sql("UPDATE guild_services SET free = free - ?, treasury = treasury + ? \
                    WHERE service = ? AND free >= ?");
    let take = take.bind(places).bind(fee).bind(service).bind(places);
    Ok(take.execute(transaction).await?.rows_affected() == 1)
}
