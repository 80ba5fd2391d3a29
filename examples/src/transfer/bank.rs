//! A bank's part in a transfer. One row, its branch, makes commands safe in any order and number.
//!
//! | branch | try | confirm | cancel |
//! |---|---|---|---|
//! | none | reserve, or refuse | cannot happen | write "cancelled", to bar a late try |
//! | reserved | nothing | move the money | release the money |
//! | any other | nothing | nothing | nothing |
//!
//! Of two commands that both find no branch, one fails on its primary key and is retried.

use halfmoon_client::{Failure, Received};
use sqlx::{AnyConnection, Row};

use super::{NORTH, REPLIES, Transfer};
use crate::stage::{Database, Result, is_new, json, parse, sql};

pub const TABLES: &[&str] = &[
    "CREATE TABLE IF NOT EXISTS transfer_accounts \
     (name VARCHAR(20) PRIMARY KEY, balance BIGINT, held BIGINT)",
    "CREATE TABLE IF NOT EXISTS transfer_branches (bank VARCHAR(20), number BIGINT, \
     state VARCHAR(20), tries BIGINT, PRIMARY KEY (bank, number))",
];

pub async fn open_account(bank: &Database, name: &str, balance: i64) -> Result<bool> {
    let open = sql("INSERT INTO transfer_accounts VALUES (?, ?, 0)").bind(name).bind(balance);
    Ok(is_new(open.execute(bank.pool()).await)?)
}

pub async fn obey(bank: Database, command: Received) -> Result<(), Failure> {
    let transfer: Transfer = parse(&command)?;
    let Some(mut transaction) = bank.inbox(command.topic()).begin(&command).await? else {
        return Ok(());
    };
    let (account, paid, received) = match command.topic() {
        NORTH => (&transfer.payer, transfer.amount, 0),
        _ => (&transfer.payee, 0, transfer.amount),
    };
    let (name, number) = (command.topic(), transfer.number);
    let mut branch = Branch { transaction: &mut transaction, bank: name, number, account };
    match (command.tag(), branch.state().await?.as_deref()) {
        (Some("try"), None) => {
            let state = if branch.adjust(-paid, paid).await? { "reserved" } else { "refused" };
            branch.create(state, 1).await?;
            bank.enqueue(&mut transaction, json(REPLIES, &transfer).tag(state)).await?;
        }
        (Some("try"), Some(_)) => branch.count_try().await?,
        (Some("confirm"), Some("reserved")) => branch.end("confirmed", received, -paid).await?,
        (Some("cancel"), Some("reserved")) => branch.end("cancelled", paid, -paid).await?,
        (Some("cancel"), None) => branch.create("cancelled", 0).await?,
        (Some("confirm"), Some("confirmed")) | (Some("cancel"), Some("cancelled" | "refused")) => {}
        (phase, state) => return Err(Failure::give_up(format!("{phase:?} after {state:?}"))),
    }
    Ok(transaction.commit().await?)
}

struct Branch<'a> {
    transaction: &'a mut AnyConnection,
    bank: &'a str,
    number: i64,
    account: &'a str,
}

impl Branch<'_> {
    async fn state(&mut self) -> Result<Option<String>> {
        let query = sql("SELECT state FROM transfer_branches WHERE bank = ? AND number = ?");
        let row = query.bind(self.bank).bind(self.number).fetch_optional(&mut *self.transaction);
        Ok(row.await?.map(|row| row.try_get(0)).transpose()?)
    }

    async fn create(&mut self, state: &str, tries: i64) -> Result<()> {
        let insert = sql("INSERT INTO transfer_branches VALUES (?, ?, ?, ?)");
        let insert = insert.bind(self.bank).bind(self.number).bind(state).bind(tries);
        Ok(insert.execute(&mut *self.transaction).await.map(drop)?)
    }

    async fn count_try(&mut self) -> Result<()> {
        let count = "UPDATE transfer_branches SET tries = tries + 1 WHERE bank = ? AND number = ?";
        let count = sql(count).bind(self.bank).bind(self.number);
        Ok(count.execute(&mut *self.transaction).await.map(drop)?)
    }

    /// Tests the state again, since a repeat of the command may be running at this moment.
    async fn end(&mut self, state: &str, balance: i64, held: i64) -> Result<()> {
        let end = sql("UPDATE transfer_branches SET state = ? \
                       WHERE bank = ? AND number = ? AND state = 'reserved'");
        let end = end.bind(state).bind(self.bank).bind(self.number);
        if end.execute(&mut *self.transaction).await?.rows_affected() == 1 {
            self.adjust(balance, held).await?;
        }
        Ok(())
    }

    /// Says whether the account exists and can bear the change.
    async fn adjust(&mut self, balance: i64, held: i64) -> Result<bool> {
        let update = sql("UPDATE transfer_accounts SET balance = balance + ?, held = held + ? \
                          WHERE name = ? AND balance + ? >= 0");
        let update = update.bind(balance).bind(held).bind(self.account).bind(balance);
        Ok(update.execute(&mut *self.transaction).await?.rows_affected() == 1)
    }
}
