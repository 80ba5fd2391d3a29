//! The inbox: each message takes effect once, and no two messages are taken for one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use halfmoon_client::admin::api;
use halfmoon_client::sql::{Error, Inbox};
use halfmoon_client::{Failure, Received};
use tokio::time::sleep;

use crate::servers::{Kind, until};
use crate::world::{A_WHILE, Engine, TOPIC, World, connect, deposit, isolation_levels, order};

on_each_database!(
    members_that_race_for_a_message_give_it_one_effect,
    retries_and_replays_take_effect_once,
    a_resend_is_a_repeat_but_a_reused_id_is_not,
    names_of_any_length_and_letter_case_stay_apart,
    a_clean_up_takes_only_old_records,
);
on_each_database!(java: sqlx::Sqlite => a_record_has_the_same_id_in_java_and_rust);

/// Says whether it was new.
async fn count<DB: Engine>(inbox: &Inbox<DB>, message: &Received) -> Result<bool, Error> {
    let Some(mut transaction) = inbox.begin(message).await? else { return Ok(false) };
    DB::run(&mut transaction, deposit(1, 1)).await?;
    transaction.commit().await.map(|()| true)
}

async fn count_each<DB: Engine>(inbox: &Inbox<DB>, messages: &[Received]) -> Vec<bool> {
    let mut were_new = Vec::new();
    for message in messages {
        were_new.push(count(inbox, message).await.unwrap());
    }
    were_new
}

async fn members_that_race_for_a_message_give_it_one_effect<DB: Engine>() {
    let world = World::<DB>::new().await;
    world.client.send(order("paid")).await.unwrap();
    let message = &world.messages().await[0];

    // Each level is another group, for which the message is new.
    for (level, groups) in isolation_levels(DB::KIND).iter().zip(1..) {
        let inbox = connect::<DB>(&world.url, 6, level).inbox(format!("group-{groups}"));
        let mut first = inbox.begin(message).await.unwrap().unwrap();
        DB::run(&mut first, deposit(1, 100)).await.unwrap();
        let rivals = join_all((0..5).map(|_| count(&inbox, message)));
        let (rivals, ()) = tokio::join!(rivals, async {
            sleep(A_WHILE / 2).await;
            drop(first);
        });

        // InnoDB lets those that waited for a rolled back key deadlock. A redelivery cures that.
        for error in rivals.iter().filter_map(|rival| rival.as_ref().err()) {
            assert!(DB::KIND == Kind::MySql && error.to_string().contains("Deadlock"), "{error}");
        }
        assert_eq!(rivals.iter().filter(|rival| matches!(rival, Ok(true))).count(), 1, "{level}");
        assert!(!count(&inbox, message).await.unwrap());
        assert_eq!(world.balance(1).await, groups, "{level}");
    }
}

async fn retries_and_replays_take_effect_once<DB: Engine>() {
    let world = World::<DB>::new().await;
    world.client.send(order("paid").tag("card").key("17").property("a", "b")).await.unwrap();
    let (inbox, deliveries) = (world.database.inbox("billing"), Arc::new(AtomicU32::new(0)));
    let counter = Arc::clone(&deliveries);
    let commit_and_fail = move |message| {
        let (inbox, counter) = (inbox.clone(), Arc::clone(&counter));
        async move {
            count(&inbox, &message).await?;
            counter.fetch_add(1, Ordering::SeqCst);
            Err(Failure::retry_later("as if the acknowledgement were lost"))
        }
    };
    let consumer = world.client.consumer("billing").subscribe(TOPIC).max_redeliveries(1);
    let _consumer = consumer.handle(commit_and_fail).await.unwrap();

    until(async || world.dead_letters("billing").await.len() == 1).await;
    let replay = api::NewJob::for_all(api::Action::Replay, Some("billing".into()));
    world.broker.admin().start_job(&replay).await.unwrap();
    until(async || deliveries.load(Ordering::SeqCst) >= 4).await;
    assert_eq!(world.balance(1).await, 1);
}

async fn a_resend_is_a_repeat_but_a_reused_id_is_not<DB: Engine>() {
    let world = World::<DB>::new().await;
    world.enqueue([order("paid").order_by("17")]).await;
    world.copy_outbox("properties").await;
    world.copy_outbox("body").await;
    world.relay_all().await;
    world.client.send(order("paid")).await.unwrap();

    let messages = world.messages().await;
    assert!(messages[..4].iter().all(|message| message.id() == messages[0].id()));
    let were_new = count_each(&world.database.inbox("billing"), &messages).await;
    assert_eq!(were_new, [true, true, false, false, true]);
}

async fn names_of_any_length_and_letter_case_stay_apart<DB: Engine>() {
    let world = World::<DB>::new().await;
    let long = |end| "x".repeat(5000) + end;
    let names =
        ["a", "A", "a ", "á", "'); --", "🌓", "🌗", &long("1"), &long("2"), "a", &long("1")];
    let messages = names.iter().enumerate().map(|(nth, name)| order(nth).property("name", name));
    world.client.send_batch(messages.chain([order("nameless"), order("nameless")])).await.unwrap();

    let by_name = |message: &Received| message.property("name").map(str::to_owned);
    let inbox = world.database.inbox("billing").identified_by(by_name);
    let were_new = count_each(&inbox, &world.messages().await).await;
    assert_eq!(were_new, [[true; 9].as_slice(), &[false; 2], &[true; 2]].concat());
}

async fn a_clean_up_takes_only_old_records<DB: Engine>() {
    let world = World::<DB>::new().await;
    let old: Vec<_> = (0..2500).map(|nth| format!("('{nth}', 1, {nth})")).collect();
    world.run(&format!("INSERT INTO halfmoon_records VALUES {}", old.join(", "))).await;
    world.client.send(order("paid")).await.unwrap();
    let (inbox, messages) = (world.database.inbox("billing"), world.messages().await);
    assert_eq!(count_each(&inbox, &messages).await, [true]);

    assert_eq!(world.database.forget_older_than(Duration::MAX).await.unwrap(), 0);
    assert_eq!(world.database.forget_older_than(Duration::from_secs(3600)).await.unwrap(), 2500);
    assert_eq!(count_each(&inbox, &messages).await, [false]);
}

/// The Java recipe's tests hold it to the same value. A change here would also have every message
/// that is still on a broker take effect again.
async fn a_record_has_the_same_id_in_java_and_rust<DB: Engine>() {
    let world = World::<DB>::new().await;
    world.enqueue([order("né")]).await;
    let wire = "UNIQ_KEY\u{1}ID-17\u{2}TAGS\u{1}paid\u{2}KEYS\u{1}a b\u{2}";
    world.run(&format!("UPDATE halfmoon_outbox SET properties = CAST('{wire}' AS BLOB)")).await;
    world.relay_all().await;

    count_each(&world.database.inbox("billing"), &world.messages().await).await;
    let query =
        "SELECT COUNT(*) FROM halfmoon_records WHERE id = '228877abfd04b325870ae80cb5aa1ac4'";
    assert_eq!(world.number(query).await, 1);
}
