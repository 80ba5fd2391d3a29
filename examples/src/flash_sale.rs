//! A flash sale: 20 buyers want 12 kettles. The shop takes the stock, and another service the money.
//!
//! A buyer is charged if and only if the shop's transaction committed, and only once.

use futures_util::{StreamExt, TryStreamExt, stream};
use halfmoon_client::sql::Producer;
use halfmoon_client::{Failure, Received};
use serde::{Deserialize, Serialize};
use sqlx::Any;

use crate::stage::{Database, Result, Stage, await_number, is_new, json, number, parse, sql};

const ORDERS: &str = "sale-orders";
const PAYMENTS: &str = "sale-payments";
const BUYERS: i64 = 20;

#[derive(Serialize, Deserialize)]
struct Order {
    buyer: i64,
    price: i64,
}

async fn buy(shop: &Producer<Any>, order: Order) -> Result<()> {
    let message = json(ORDERS, &order).key(format!("buyer-{}", order.buyer));
    let mut transaction = shop.begin(message).await?;
    let take = sql("UPDATE sale_stock SET remaining = remaining - 1 WHERE remaining > 0");
    let place = sql("INSERT INTO sale_orders (buyer) VALUES (?)").bind(order.buyer);
    let is_in_stock = take.execute(&mut *transaction).await?.rows_affected() == 1;
    if is_in_stock && is_new(place.execute(&mut *transaction).await)? {
        transaction.commit().await?;
    }
    Ok(()) // Sold out, or a second order: dropping the transaction withdraws the message too.
}

async fn charge(payments: Database, message: Received) -> Result<(), Failure> {
    let Order { buyer, price } = parse(&message)?;
    let Some(mut transaction) = payments.inbox(PAYMENTS).begin(&message).await? else {
        return Ok(());
    };
    let debit = sql("UPDATE sale_wallets SET balance = balance - ? WHERE buyer = ?");
    debit.bind(price).bind(buyer).execute(&mut *transaction).await?;
    let credit = sql("UPDATE sale_till SET balance = balance + ?, sales = sales + 1");
    credit.bind(price).execute(&mut *transaction).await?;
    Ok(transaction.commit().await?)
}

pub async fn run(stage: &mut Stage) -> Result<String> {
    let shop = [
        "CREATE TABLE IF NOT EXISTS sale_stock (item VARCHAR(20) PRIMARY KEY, remaining BIGINT)",
        "CREATE TABLE IF NOT EXISTS sale_orders (buyer BIGINT PRIMARY KEY)",
        "INSERT INTO sale_stock VALUES ('kettle', 12)",
    ];
    let payments = [
        "CREATE TABLE IF NOT EXISTS sale_wallets (buyer BIGINT PRIMARY KEY, balance BIGINT)",
        "CREATE TABLE IF NOT EXISTS sale_till (id BIGINT PRIMARY KEY, balance BIGINT, sales BIGINT)",
        "INSERT INTO sale_till VALUES (1, 0, 0)",
    ];
    let shop = stage.database("shop", &shop).await?;
    let payments = stage.database("payments", &payments).await?;
    for buyer in 0..BUYERS {
        let open = sql("INSERT INTO sale_wallets VALUES (?, 100)").bind(buyer);
        is_new(open.execute(payments.pool()).await)?;
    }
    stage.consume((PAYMENTS, ORDERS), &payments, charge).await?;

    let producer = stage.producer(("sale-shop", ORDERS), &shop).await?;
    let purchases = stream::iter(0..BUYERS).map(|buyer| buy(&producer, Order { buyer, price: 30 }));
    purchases.buffer_unordered(4).try_collect::<()>().await?;

    let sold = number(&shop, "SELECT COUNT(*) FROM sale_orders").await?;
    await_number(&payments, "SELECT sales FROM sale_till", sold).await?;
    let left = number(&shop, "SELECT remaining FROM sale_stock").await?;
    let takings = number(&payments, "SELECT balance FROM sale_till").await?;
    Ok(format!("{sold} kettles sold, {left} left, {takings} in the till"))
}
