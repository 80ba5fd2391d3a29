//! The producer: its message and its transaction agree, whenever the check comes.

use std::time::Duration;

use futures_util::future::try_join_all;
use halfmoon_client::sql::Error;
use sqlx::Connection;
use tokio::time::sleep;

use crate::servers::{Kind, Scratch, until};
use crate::world::{A_WHILE, Engine, World, connect, deposit, isolation_levels, numbers, order};

on_each_database!(
    a_message_is_delivered_if_and_only_if_its_transaction_commits,
    a_check_waits_for_a_running_transaction_and_then_follows_it,
    a_check_that_comes_first_bars_the_transaction,
    a_check_that_tires_of_waiting_gives_no_verdict,
    a_transaction_that_the_database_gave_up_sends_nothing,
    a_message_follows_a_transaction_that_ended_behind_its_back,
    a_check_after_a_clean_up_does_not_guess,
    instances_may_create_the_tables_at_the_same_moment,
);
on_each_database!(savepoints: sqlx::Postgres => a_savepoint_that_fails_sends_nothing);

async fn a_message_is_delivered_if_and_only_if_its_transaction_commits<DB: Engine>() {
    let world = World::<DB>::new().await;
    let producer = world.producer(&world.database).await;
    // No check comes in time, so each verdict must be the sender's own.
    let order = |body| order(body).first_check_after(Duration::from_secs(3600));

    let mut dropped = producer.begin(order("dropped")).await.unwrap();
    DB::run(&mut dropped, deposit(1, 100)).await.unwrap();
    drop(dropped);
    assert!(matches!(producer.begin(order("")).await, Err(Error::Send(_))));
    let mut kept = producer.begin(order("kept")).await.unwrap();
    DB::run(&mut kept, deposit(1, 1)).await.unwrap();
    let receipt = kept.commit().await.unwrap();

    let messages = world.messages().await;
    assert_eq!(messages.iter().map(|it| it.id()).collect::<Vec<_>>(), [receipt.id()]);
    assert_eq!(world.balance(1).await, 1);
}

async fn a_check_waits_for_a_running_transaction_and_then_follows_it<DB: Engine>() {
    for level in isolation_levels(DB::KIND) {
        let world = World::<DB>::new().await;
        for commits in [false, true] {
            let (sender, link) = world.remote_producer(&connect(&world.url, 1, &level)).await;
            let mut transaction = sender.begin(order(commits)).await.unwrap();
            DB::run(&mut transaction, deposit(1, 1)).await.unwrap();
            drop(link); // So the check goes to another member, and the sender's verdict is lost.

            let checkers = connect(&world.url, 2, &level);
            let _checker = world.producer(&checkers).await;
            until(async || checkers.pool().size() > 0).await;
            sleep(A_WHILE).await;
            assert_eq!(world.unsettled().await.len(), 1, "the check did not wait: {level}");

            if commits {
                transaction.commit().await.unwrap();
            } else {
                drop(transaction);
            }
            until(async || world.unsettled().await.is_empty()).await;
        }
        assert_eq!(world.bodies().await, ["true"], "{level}");
        assert_eq!(world.balance(1).await, 1, "{level}");
    }
}

async fn a_check_that_comes_first_bars_the_transaction<DB: Engine>() {
    let world = World::<DB>::new().await;
    let busy = connect::<DB>(&world.url, 1, "");
    let only_connection = busy.pool().acquire().await.unwrap();
    let (sender, link) = world.remote_producer(&busy).await;

    let (begun, ()) = tokio::join!(sender.begin(order("late")), async {
        until(async || world.unsettled().await.iter().any(|half| half.checks > 0)).await;
        drop(link);
        let _checker = world.producer(&world.database).await;
        until(async || world.unsettled().await.is_empty()).await;
        drop(only_connection);
    });

    assert!(matches!(begun, Err(Error::Overtaken)), "{begun:?}");
    assert!(world.bodies().await.is_empty());
}

async fn a_check_that_tires_of_waiting_gives_no_verdict<DB: Engine>() {
    let world = World::<DB>::new().await;
    let (sender, link) = world.remote_producer(&world.database).await;
    let transaction = sender.begin(order("slow")).await.unwrap();
    drop(link);
    let impatience = match DB::KIND {
        Kind::Postgres => "SET lock_timeout = 10",
        Kind::MySql => "SET innodb_lock_wait_timeout = 1",
        Kind::Sqlite => "PRAGMA busy_timeout = 10",
    };
    let impatient = connect(&world.url, 1, impatience);
    let _checker = world.producer(&impatient).await;
    until(async || impatient.pool().size() > 0).await;
    sleep(Duration::from_secs(1) + A_WHILE).await;

    assert_eq!(world.unsettled().await.len(), 1);
    transaction.commit().await.unwrap();
    assert_eq!(world.bodies().await, ["slow"]);
}

/// Each of these leaves a transaction whose `COMMIT` does not commit it.
async fn a_transaction_that_the_database_gave_up_sends_nothing<DB: Engine>() {
    let world = World::<DB>::new().await;
    let producer = world.producer(&world.database).await;
    let mut transaction = producer.begin(order("lost")).await.unwrap();
    DB::run(&mut transaction, deposit(1, 1)).await.unwrap();
    let ignored = match DB::KIND {
        Kind::Postgres => DB::run(&mut transaction, "SELECT 1 / 0").await,
        Kind::Sqlite => {
            DB::run(&mut transaction, "INSERT OR ROLLBACK INTO accounts VALUES (1, 0)").await
        }
        Kind::MySql => {
            // A deadlock, whose victim is the transaction that has changed less.
            let mut rival = world.database.pool().begin().await.unwrap();
            for _ in 0..20 {
                DB::run(&mut rival, deposit(2, 1)).await.unwrap();
            }
            tokio::join!(
                DB::run(&mut transaction, deposit(2, 1)),
                DB::run(&mut rival, deposit(1, 1))
            )
            .0
        }
    };
    assert!(ignored.is_err());

    let committed = transaction.commit().await;
    assert!(matches!(committed, Err(Error::Aborted)), "{committed:?}");
    assert!(world.bodies().await.is_empty());
    assert_eq!(world.balance(1).await, 0);

    // The pool's connections are none the worse for it.
    for commits in [false, true].repeat(4) {
        let mut transaction = producer.begin(order("later")).await.unwrap();
        DB::run(&mut transaction, deposit(1, 1)).await.unwrap();
        if commits {
            transaction.commit().await.unwrap();
        }
    }
    assert_eq!((world.bodies().await.len(), world.balance(1).await), (4, 4));
}

async fn a_message_follows_a_transaction_that_ended_behind_its_back<DB: Engine>() {
    let world = World::<DB>::new().await;
    let producer = world.producer(&world.database).await;
    for ending in ["ROLLBACK", "COMMIT"] {
        let mut transaction = producer.begin(order(ending)).await.unwrap();
        DB::run(&mut transaction, deposit(1, 1)).await.unwrap();
        DB::run(&mut transaction, ending).await.unwrap();
        let committed = transaction.commit().await;
        assert_eq!(committed.is_ok(), ending == "COMMIT", "{ending}: {committed:?}");
    }
    assert_eq!(world.bodies().await, ["COMMIT"]);
    assert_eq!(world.balance(1).await, 1);
}

/// sqlx then rolls back the whole transaction, and takes its `commit` for done.
async fn a_savepoint_that_fails_sends_nothing<DB: Engine>() {
    let world = World::<DB>::new().await;
    let producer = world.producer(&world.database).await;
    let mut transaction = producer.begin(order("lost")).await.unwrap();
    DB::run(&mut transaction, deposit(1, 1)).await.unwrap();
    assert!(DB::run(&mut transaction, "SELECT 1 / 0").await.is_err());
    assert!(Connection::begin(&mut *transaction).await.is_err());
    // This may get the error of sqlx's own attempt to return to the savepoint.
    let _ = DB::run(&mut transaction, "SELECT 1").await;

    let committed = transaction.commit().await;
    assert!(matches!(committed, Err(Error::Aborted)), "{committed:?}");
    assert_eq!((world.bodies().await.len(), world.balance(1).await), (0, 0));
}

async fn a_check_after_a_clean_up_does_not_guess<DB: Engine>() {
    let world = World::<DB>::new().await;
    let (sender, link) = world.remote_producer(&world.database).await;
    let transaction = sender.begin(order("committed")).await.unwrap();
    drop(link);
    sleep(A_WHILE).await;
    transaction.commit().await.unwrap();
    assert_eq!(world.database.forget_older_than(Duration::ZERO).await.unwrap(), 1);

    let _checker = world.producer(&world.database).await;
    until(async || world.number("SELECT COUNT(*) FROM halfmoon_records").await == 1).await;
    sleep(A_WHILE).await;
    assert_eq!(world.unsettled().await.len(), 1, "a committed transaction was rolled back");
}

async fn instances_may_create_the_tables_at_the_same_moment<DB: Engine>() {
    let scratch = Scratch::new(DB::KIND).await;
    let url = scratch.url_of("test");
    let database = connect::<DB>(&url, 8, "");
    drop(try_join_all((0..8).map(|_| database.pool().acquire())).await.unwrap());
    try_join_all((0..8).map(|_| database.create_tables())).await.unwrap();
    assert_eq!(numbers(&url, "SELECT COUNT(*) FROM halfmoon_marks").await, [2]);
}
