//! The outbox: what committed is sent, in order for each key, whatever becomes of the relays.

use std::collections::{BTreeMap, HashSet};
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use halfmoon_client::sql::Error;
use halfmoon_client::{ConnectOptions, Message};
use tokio::time::sleep;

use crate::servers::Kind;
use crate::world::{A_WHILE, Engine, TOPIC, World, connect, order, text};

on_each_database!(
    what_commits_is_sent_whole_even_if_the_broker_was_down,
    relays_that_overlap_and_die_keep_each_key_in_order,
    a_second_relay_stands_by,
    a_refused_message_holds_up_its_own_key_alone,
);
on_each_database!(closed: sqlx::Sqlite => a_closed_topic_holds_up_no_other);
on_each_database!(standby: sqlx::Postgres => a_relay_that_stands_by_does_not_read_the_outbox);
on_each_database!(dropped: sqlx::MySql => a_relay_that_is_dropped_leaves_no_transaction_open);

async fn what_commits_is_sent_whole_even_if_the_broker_was_down<DB: Engine>() {
    let mut world = World::<DB>::new().await;
    world.broker.kill();
    let database = world.database.clone();
    let mut dropped = database.pool().begin().await.unwrap();
    database.enqueue(&mut dropped, order("dropped")).await.unwrap();
    let invalid = database.enqueue(&mut dropped, order("x").tag("a||b")).await;
    assert!(matches!(invalid, Err(Error::Send(_))));
    drop(dropped);
    let body: Vec<u8> = (0..=255).cycle().take(4 << 20).collect();
    let message = Message::new(TOPIC, body.clone()).tag("paid").key("17").property("né", "🌓\0'");
    let mut kept = database.pool().begin().await.unwrap();
    let id = database.enqueue(&mut kept, message).await.unwrap();
    kept.commit().await.unwrap();

    let _relay = tokio::spawn(database.relay(&world.client).run());
    world.broker.resume().await;
    world.outbox_falls_to(0).await;

    let [sent] = &world.messages().await[..] else { panic!("not exactly one message") };
    assert_eq!((sent.id(), sent.tag(), sent.keys().next()), (&*id, Some("paid"), Some("17")));
    assert_eq!(sent.properties().collect::<Vec<_>>(), [("né", "🌓\0'")]);
    assert!(sent.body() == &body);
}

async fn relays_that_overlap_and_die_keep_each_key_in_order<DB: Engine>() {
    let world = World::<DB>::new().await;
    world.client.create_topic(TOPIC, 3).await.unwrap();
    let other_client = world.broker.client().await;
    let relay = |client| {
        let relay = world.database.relay(client).lease(Duration::ZERO);
        tokio::spawn(relay.poll_every(Duration::from_millis(5)).run())
    };
    let step = |key: i64, nth: i64| order(nth).key(key.to_string()).order_by(key.to_string());
    // This one takes the lowest number and commits last. SQLite has one writer at a time.
    let mut slow = world.database.pool().begin().await.unwrap();
    world.database.enqueue(&mut slow, step(9, 0)).await.unwrap();
    let slow =
        if DB::KIND == Kind::Sqlite { slow.commit().await.map(|()| None) } else { Ok(Some(slow)) };

    let _steady = relay(&world.client);
    for round in 0..10 {
        let doomed = relay(&other_client);
        let steps = (round * 8..round * 8 + 8).flat_map(|nth| (0..5).map(move |key| (key, nth)));
        world.enqueue(steps.map(|(key, nth)| step(key, nth))).await;
        sleep(Duration::from_millis(fastrand::u64(5..40))).await;
        doomed.abort();
    }
    if let Some(slow) = slow.unwrap() {
        world.outbox_falls_to(0).await;
        slow.commit().await.unwrap();
    }
    world.enqueue((1..80).map(|nth| step(9, nth))).await;
    world.outbox_falls_to(0).await;

    let (mut seen, mut by_key) = (HashSet::new(), BTreeMap::<_, Vec<i64>>::new());
    for message in world.messages().await.iter().filter(|it| seen.insert(it.id().to_owned())) {
        let lane = (message.keys().next().unwrap().to_owned(), message.queue());
        by_key.entry(lane).or_default().push(text(message).parse().unwrap());
    }
    assert_eq!(by_key.into_values().collect::<Vec<_>>(), vec![Vec::from_iter(0..80); 6]);
}

async fn a_second_relay_stands_by<DB: Engine>() {
    let world = World::<DB>::new().await;
    world.enqueue((0..300).map(order)).await;
    let relay = || tokio::spawn(world.database.relay(&world.client).lease(Duration::MAX).run());
    let _relays = [relay(), relay()];
    world.outbox_falls_to(0).await;
    assert_eq!(world.messages().await.len(), 300);
}

async fn a_relay_that_stands_by_does_not_read_the_outbox<DB: Engine>() {
    let world = World::<DB>::new().await;
    world.run("UPDATE halfmoon_marks SET holder = 1, moment = 1e18 WHERE name = 'relay'").await;
    let mut lock = world.database.pool().begin().await.unwrap();
    DB::run(&mut lock, "LOCK TABLE halfmoon_outbox").await.unwrap();
    let database = connect::<DB>(&world.url, 1, "");
    let _relay = tokio::spawn(database.relay(&world.client).run());
    sleep(A_WHILE).await;
    // A read would be waiting for the lock, on the only connection.
    database.pool().acquire().await.unwrap();
}

async fn a_relay_that_is_dropped_leaves_no_transaction_open<DB: Engine>() {
    let world = World::<DB>::new().await;
    let database = connect::<DB>(&world.url, 1, "");
    for round in 1..=30 {
        world.enqueue([order(round)]).await;
        let relay = database.relay(&world.client).lease(Duration::ZERO);
        let (mut relay, mut steps) = (Box::pin(relay.poll_every(Duration::ZERO).run()), round);
        poll_fn(move |context| {
            _ = relay.as_mut().poll(context);
            steps -= 1;
            if steps > 0 { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
        let deposit = "UPDATE accounts SET balance = balance + 1 WHERE id = 1";
        DB::run(&mut database.pool().acquire().await.unwrap(), deposit).await.unwrap();
        assert_eq!(world.balance(1).await, round);
    }
}

async fn a_refused_message_holds_up_its_own_key_alone<DB: Engine>() {
    let world = World::<DB>::new().await;
    let refused = |message: Message| message.delay(Duration::from_secs(400 * 24 * 3600));
    // More than a page of them, for a topic that differs only in letter case.
    world.enqueue((0..150).map(|_| refused(Message::new(TOPIC.to_uppercase(), "x")))).await;
    world.enqueue([refused(order("a1")).order_by("a"), order("a2").order_by("a")]).await;
    world.enqueue([order("b1").order_by("b")]).await;

    let _relay = tokio::spawn(world.database.relay(&world.client).run());
    world.outbox_falls_to(152).await;
    assert_eq!(world.bodies().await, ["b1"]);

    world.run("DELETE FROM halfmoon_outbox WHERE number <= 151").await;
    world.outbox_falls_to(0).await;
    assert_eq!(world.bodies().await, ["b1", "a2"]);
}

async fn a_closed_topic_holds_up_no_other<DB: Engine>() {
    let world = World::<DB>::new().await;
    world.broker.set_writable("closed", false).await;
    world.enqueue([Message::new("closed", "waits"), order("first")]).await;
    let patient = ConnectOptions::new().retry_for(Duration::from_secs(3600));
    let client = patient.connect(world.broker.address()).await.unwrap();

    let _relay = tokio::spawn(world.database.relay(&client).run());
    world.outbox_falls_to(1).await;
    world.enqueue([order("second")]).await;
    world.outbox_falls_to(1).await;
    assert_eq!(world.bodies().await, ["first", "second"]);

    world.broker.set_writable("closed", true).await;
    world.outbox_falls_to(0).await;
}
