use halfmoon_client::{BoxError, Message, Outcome};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    // The folder stands in for your database: a file in it is a committed order.
    tokio::fs::create_dir_all("orders").await?;
    let client = halfmoon_client::connect("127.0.0.1:9876").await?;

    // If a verdict is ever lost, the broker asks this check.
    let producer = client
        .transactional_producer("shop", ["orders"], |half| async move {
            let saved = tokio::fs::try_exists(format!("orders/{}", half.id())).await?;
            Ok(if saved { Outcome::Commit } else { Outcome::Rollback })
        })
        .await?;

    let transaction = producer.prepare(Message::new("orders", "order 17 paid")).await?;
    tokio::fs::write(format!("orders/{}", transaction.id()), "order 17").await?;
    transaction.commit_durably().await?;
    Ok(())
}
