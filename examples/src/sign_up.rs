//! Signing up earns a coupon, paid from a budget by another service.
//!
//! Signing up must work while the broker is down, so the message waits in the outbox.

use halfmoon_client::{Failure, Received};

use crate::stage::{Database, Result, Stage, await_number, is_new, json, number, parse, sql};

const SIGNED_UP: &str = "signup-users";
const COUPONS: &str = "signup-coupons";
const USERS: i64 = 12;

async fn sign_up(accounts: &Database, name: &str) -> Result<()> {
    let mut transaction = accounts.pool().begin().await?;
    let register = sql("INSERT INTO signup_users (name) VALUES (?)").bind(name);
    if is_new(register.execute(&mut *transaction).await)? {
        accounts.enqueue(&mut transaction, json(SIGNED_UP, &name).key(name)).await?;
        transaction.commit().await?;
    }
    Ok(())
}

async fn grant_coupon(coupons: Database, message: Received) -> Result<(), Failure> {
    let name: String = parse(&message)?;
    let Some(mut transaction) = coupons.inbox(COUPONS).begin(&message).await? else {
        return Ok(());
    };
    sql("UPDATE signup_budget SET remaining = remaining - 5").execute(&mut *transaction).await?;
    let grant = sql("INSERT INTO signup_coupons (name, worth) VALUES (?, 5)").bind(name);
    grant.execute(&mut *transaction).await?;
    Ok(transaction.commit().await?)
}

pub async fn run(stage: &mut Stage) -> Result<String> {
    let accounts = ["CREATE TABLE IF NOT EXISTS signup_users (name VARCHAR(20) PRIMARY KEY)"];
    let coupons = [
        "CREATE TABLE IF NOT EXISTS signup_coupons (name VARCHAR(20), worth BIGINT)",
        "CREATE TABLE IF NOT EXISTS signup_budget (id BIGINT PRIMARY KEY, remaining BIGINT)",
        "INSERT INTO signup_budget VALUES (1, 1000)",
    ];
    let accounts = stage.database("accounts", &accounts).await?;
    let coupons = stage.database("coupons", &coupons).await?;
    stage.consume((COUPONS, SIGNED_UP), &coupons, grant_coupon).await?;
    stage.relay(&accounts);

    for user in 0..USERS {
        sign_up(&accounts, &format!("user-{user}")).await?;
    }

    await_number(&coupons, "SELECT COUNT(*) FROM signup_coupons", USERS).await?;
    let budget = number(&coupons, "SELECT remaining FROM signup_budget").await?;
    Ok(format!("{USERS} users have a coupon each, and {budget} is left of the budget"))
}
