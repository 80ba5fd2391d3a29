//! Merged updates: few transactions, each message counted once, and a bad one on its own.

use std::sync::Mutex;

use futures_util::StreamExt;
use halfmoon_client::{Delivery, Failure, Messages, Received};

use crate::servers::until;
use crate::world::{Engine, TOPIC, World, deposit, order, text};

on_each_database!(
    messages_for_one_account_make_one_update_and_count_once,
    a_bad_message_is_retried_alone_and_the_others_go_through,
    members_with_overlapping_batches_count_each_message_once,
);

/// Merges into the account that each message's key names, and gives the size of each attempt.
async fn merge<DB: Engine>(world: &World<DB>, deliveries: Vec<Delivery>) -> Vec<usize> {
    let account = |message: &Received| message.keys().next().unwrap().parse::<i64>().unwrap();
    let (inbox, sizes) = (world.database.inbox("ledger"), Mutex::new(Vec::new()));
    let merging = inbox.merge(deliveries, account, |transaction, messages| {
        sizes.lock().unwrap().push(messages.len());
        Box::pin(async move {
            for message in messages.iter().map(text).filter(|it| it.parse::<i64>().is_err()) {
                // It has done harm before it fails, and that must be undone.
                DB::run(transaction, deposit(1, 1_000_000)).await?;
                assert_ne!(message, "panic");
                DB::run(transaction, message).await?;
            }
            let total = messages.iter().map(|it| text(it).parse::<i64>()).sum::<Result<_, _>>();
            let total = total.map_err(Failure::give_up)?;
            Ok(DB::run(transaction, deposit(account(&messages[0]), total)).await?)
        })
    });
    merging.await;
    let mut sizes = sizes.into_inner().unwrap();
    sizes.sort();
    sizes
}

async fn read<DB: Engine>(world: &World<DB>, group: &str) -> Messages {
    let consumer = world.client.consumer(group).subscribe(TOPIC);
    consumer.prefetch(5000).max_redeliveries(1).stream().await.unwrap()
}

async fn next(messages: &mut Messages, count: usize) -> Vec<Delivery> {
    messages.take(count).collect().await
}

async fn messages_for_one_account_make_one_update_and_count_once<DB: Engine>() {
    let world = World::<DB>::new().await;
    world.client.send_batch((0..1200).map(|_| order(1).key("1"))).await.unwrap();
    world.enqueue((0..5).map(|_| order(10).key("2"))).await;
    world.copy_outbox("body").await;
    world.relay_all().await;

    let mut first = read(&world, "first").await;
    assert_eq!(merge(&world, next(&mut first, 100).await).await, [100]);
    let mut again = read(&world, "again").await;
    assert_eq!(merge(&world, next(&mut again, 1210).await).await, [5, 200, 900]);
    assert_eq!(merge(&world, next(&mut first, 1110).await).await, [0; 0]);

    assert_eq!((world.balance(1).await, world.balance(2).await), (1200, 50));
    first.shutdown().await.unwrap();
    assert_eq!(world.client.progress("first", TOPIC).await.unwrap()[0].committed, Some(1210));
}

async fn a_bad_message_is_retried_alone_and_the_others_go_through<DB: Engine>() {
    let world = World::<DB>::new().await;
    let mut bodies = ["1"; 64];
    (bodies[5], bodies[30], bodies[63]) = ("not even SQL", "panic", "SELECT 1");
    world.client.send_batch(bodies.map(|body| order(body).key("1"))).await.unwrap();
    let mut messages = read(&world, "ledger").await;

    let attempts = merge(&world, next(&mut messages, 64).await).await;
    assert!(attempts.len() <= 1 + 3 * 2 * 6, "more than halving needs: {attempts:?}");
    assert_eq!(world.balance(1).await, 61);

    let mut batch = next(&mut messages, 2).await;
    assert!(batch.iter().all(|it| ["not even SQL", "panic"].contains(&text(it).as_str())));
    world.client.send_batch([order(1).key("1"), order(1).key("1")]).await.unwrap();
    batch.extend(next(&mut messages, 2).await);
    batch.swap(1, 2);
    assert_eq!(merge(&world, batch).await, [1, 1, 2]);
    until(async || world.dead_letters("ledger").await.len() == 3).await;
    assert_eq!(world.balance(1).await, 63);
}

async fn members_with_overlapping_batches_count_each_message_once<DB: Engine>() {
    let world = World::<DB>::new().await;
    world.client.send_batch((0..300).map(|_| order(1).key("1"))).await.unwrap();
    let (mut one, mut other) = (read(&world, "one").await, read(&world, "other").await);
    let (forwards, mut backwards) = (next(&mut one, 200).await, next(&mut other, 300).await);
    backwards.reverse();

    let (first, second) = tokio::join!(merge(&world, forwards), merge(&world, backwards));
    assert_eq!(first.iter().chain(&second).sum::<usize>(), 300);
    assert_eq!(world.balance(1).await, 300);
}
