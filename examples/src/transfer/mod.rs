//! A transfer between two banks, as try, confirm, cancel (TCC) over messages.
//!
//! The coordinator asks both banks to try, which reserves the money and checks the accounts. If both
//! can, it confirms; if one cannot, or time runs out, it cancels. Every party reads its inbox and
//! writes its outbox in one transaction, so no step is lost or half done.

mod bank;
mod coordinator;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::stage::{Result, Stage, await_number, json, number};

const NORTH: &str = "transfer-north";
const SOUTH: &str = "transfer-south";
const REPLIES: &str = "transfer-replies";
const TRANSFERS: i64 = 10;

/// From an account at the north bank to one at the south bank.
#[derive(Clone, Serialize, Deserialize)]
struct Transfer {
    number: i64,
    payer: String,
    payee: String,
    amount: i64,
}

/// What the network does to a transfer in this demonstration.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mishap {
    None,
    /// Every command comes twice, as two separate messages.
    Repeats,
    /// The north bank hears the cancel first, and the try after it.
    LateTry,
}

fn plan(number: i64) -> (Transfer, Mishap) {
    let (payee, amount, mishap) = match number % 5 {
        0 => ("bo", 10, Mishap::None),
        1 => ("bo", 20, Mishap::Repeats),
        2 => ("bo", 5000, Mishap::None),
        3 => ("nobody", 30, Mishap::Repeats),
        _ => ("bo", 40, Mishap::LateTry),
    };
    (Transfer { number, payer: "ada".into(), payee: payee.into(), amount }, mishap)
}

/// Short where the demonstration would otherwise keep you waiting.
fn patience(mishap: Mishap) -> Duration {
    Duration::from_secs(if mishap == Mishap::LateTry { 1 } else { 600 })
}

pub async fn run(stage: &mut Stage) -> Result<String> {
    let north = stage.database("north", bank::TABLES).await?;
    let south = stage.database("south", bank::TABLES).await?;
    let clearing = stage.database("clearing", coordinator::TABLES).await?;
    bank::open_account(&north, "ada", 1000).await?;
    bank::open_account(&south, "bo", 1000).await?;
    stage.consume((NORTH, NORTH), &north, bank::obey).await?;
    stage.consume((SOUTH, SOUTH), &south, bank::obey).await?;
    stage.consume((REPLIES, REPLIES), &clearing, coordinator::hear).await?;
    [&north, &south, &clearing].into_iter().for_each(|database| stage.relay(database));

    for number in 0..TRANSFERS {
        coordinator::start(&clearing, &plan(number).0).await?;
    }

    let ended = "SELECT COUNT(*) FROM transfer_branches WHERE bank = 'transfer-north' \
                 AND state <> 'reserved'";
    await_number(&north, ended, TRANSFERS).await?;
    for (transfer, _) in (0..TRANSFERS).map(plan).filter(|plan| plan.1 == Mishap::LateTry) {
        stage.client.send(json(NORTH, &transfer).tag("try")).await?;
    }
    let tried =
        "SELECT COUNT(*) FROM transfer_branches WHERE bank = 'transfer-north' AND tries > 0";
    await_number(&north, tried, TRANSFERS).await?;
    let ended = "SELECT COUNT(*) FROM transfer_branches WHERE bank = 'transfer-south' \
                 AND state <> 'reserved'";
    await_number(&south, ended, TRANSFERS).await?;

    let confirmed = "SELECT COUNT(*) FROM transfer_log WHERE state = 'confirm'";
    let confirmed = number(&clearing, confirmed).await?;
    let ada = number(&north, "SELECT balance FROM transfer_accounts WHERE name = 'ada'").await?;
    let bo = number(&south, "SELECT balance FROM transfer_accounts WHERE name = 'bo'").await?;
    Ok(format!("{confirmed} of {TRANSFERS} transfers went through; ada has {ada} and bo has {bo}"))
}
