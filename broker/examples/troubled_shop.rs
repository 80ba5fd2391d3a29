//! A small shop with faults on purpose, which gives the console and the doctor something to show.
//!
//! Order 1017 never gets a verdict. The group `shipping` gives up on orders 1001 to 1008 the first
//! time that it sees them, and prints each order that it ships. `analytics` stops reading.
//!
//! ```sh
//! halfmoon serve --first-check 1s --check-interval 1s --max-checks 3
//! cargo run --example troubled_shop -- 127.0.0.1:9876 --busy
//! ```

use std::collections::HashSet;
use std::time::Duration;

use clap::Parser;
use futures_util::StreamExt;
use halfmoon_client::{BoxError, Client, ConnectOptions, Message, Outcome};
use serde_json::json;
use tokio::time::sleep;

const LOST_ORDER: u32 = 1017;

#[derive(Parser)]
struct Flags {
    /// The name server
    server: String,
    /// Go on taking orders
    #[arg(long)]
    busy: bool,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let flags = Flags::parse();
    let client = ConnectOptions::new().name("shop").connect(&flags.server).await?;
    client.create_topic("orders", 4).await?;
    tokio::try_join!(sell(&client, flags.busy), ship(&client), analyse(&client))?;
    Ok(())
}

async fn sell(client: &Client, is_busy: bool) -> Result<(), BoxError> {
    let unsure = |_| async { Ok(Outcome::Unknown) };
    let checkout = client.transactional_producer("checkout", ["orders"], unsure).await?;
    for number in 1001..=if is_busy { u32::MAX } else { 1020 } {
        let transaction = checkout.prepare(order(number)).await?;
        match number {
            LOST_ORDER => drop(transaction),
            _ if number.is_multiple_of(23) => transaction.rollback(),
            _ => transaction.commit(),
        }
        sleep(Duration::from_secs_f64(0.06 + 0.03 * (f64::from(number) / 150.0).sin())).await;
    }
    std::future::pending().await
}

fn order(number: u32) -> Message {
    let region = ["eu", "us", "apac"][number as usize % 3];
    let items = [json!({ "sku": "TEA-042", "quantity": number % 4 + 1 })];
    let body = json!({ "order": number, "region": region, "items": items, "paid": true });
    Message::new("orders", body.to_string())
        .tag(if number.is_multiple_of(2) { "express" } else { "standard" })
        .key(format!("order-{number}"))
        .property("region", region)
}

async fn ship(client: &Client) -> Result<(), BoxError> {
    let mut failing: HashSet<_> = (1001..=1008).map(|number| format!("order-{number}")).collect();
    let mut orders = client.consumer("shipping").subscribe("orders").stream().await?;
    while let Some(order) = orders.next().await {
        let key = order.keys().next().unwrap_or_default().to_owned();
        if failing.remove(&key) {
            order.give_up();
        } else {
            println!("shipped {key}");
            order.ack();
        }
    }
    Ok(())
}

async fn analyse(client: &Client) -> Result<(), BoxError> {
    let mut orders = client.consumer("analytics").subscribe("orders").stream().await?;
    orders.by_ref().take(10).for_each(|order| async { order.ack() }).await;
    Ok(orders.shutdown().await?)
}
