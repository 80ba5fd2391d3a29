//! A message is delivered if and only if its local transaction committed.

use std::collections::BTreeSet;
use std::time::Duration;

use halfmoon_client::{
    BoxError, Client, JoinError, Outcome, Receipt, Received, TransactionError, TransactionListener,
    TransactionalProducer,
};
use halfmoon_tests::Log;

use crate::shop::{Shop, take, take_texts, text};

/// A producer whose check commits the bodies that start with "saved", and the bodies it is asked about.
pub async fn checking(shop: &Shop, client: &Client) -> (TransactionalProducer, Log<String>) {
    let asked = Log::default();
    let log = asked.clone();
    let producer = client.transactional_producer(&shop.group, [&shop.topic], move |half| {
        log.push(text(&half));
        let is_saved = text(&half).starts_with("saved");
        async move { Ok(if is_saved { Outcome::Commit } else { Outcome::Rollback }) }
    });
    (producer.await.unwrap(), asked)
}

#[tokio::test]
async fn only_committed_messages_are_delivered() {
    let shop = Shop::open(1).await;
    let never = |_| async { Ok(Outcome::Unknown) };
    let producer = shop.client.transactional_producer(&shop.group, [&shop.topic], never);
    let producer = producer.await.unwrap();
    let mut messages = shop.consumer().stream().await.unwrap();

    let _open = producer.prepare(shop.message("open")).await.unwrap();
    producer.prepare(shop.message("cancelled")).await.unwrap().rollback();
    let refunded = producer.prepare(shop.message("refunded")).await.unwrap();
    refunded.rollback_durably().await.unwrap();
    let paid = producer.prepare(shop.message("paid").tag("t").key("k")).await.unwrap();
    let id = paid.id().to_owned();
    paid.commit();
    let got = take(&mut messages, 1).await.remove(0);
    assert_eq!((got.id(), &*text(&got), got.tag()), (&*id, "paid", Some("t")));
    assert_eq!(got.properties().count(), 0, "{got:?}");

    producer.prepare(shop.message("shipped")).await.unwrap().commit_durably().await.unwrap();
    assert_eq!(take_texts(&mut messages, 1).await, ["shipped"]);
    assert_eq!(shop.published().await, 2);
}

#[tokio::test]
async fn a_dropped_handle_leaves_the_verdict_to_the_check() {
    let shop = Shop::open(1).await;
    let (producer, asked) = checking(&shop, &shop.client).await;
    drop(producer.prepare(shop.message("lost")).await.unwrap());
    asked.until("a check", |asked| asked.contains(&"lost".into())).await;
    drop(producer.prepare(shop.message("saved")).await.unwrap());

    assert_eq!(take_texts(&mut shop.consumer().stream().await.unwrap(), 1).await, ["saved"]);
}

#[tokio::test]
async fn a_panic_while_holding_the_handle_leaves_the_verdict_to_the_check() {
    let shop = Shop::open(1).await;
    let (producer, asked) = checking(&shop, &shop.client).await;
    let transaction = producer.prepare(shop.message("saved")).await.unwrap();
    let crash = tokio::spawn(async move { panic!("just after saving {}", transaction.id()) });
    assert!(crash.await.is_err());

    assert_eq!(take_texts(&mut shop.consumer().stream().await.unwrap(), 1).await, ["saved"]);
    assert_eq!(asked.entries()[0], "saved");
}

#[tokio::test]
async fn a_producer_that_has_sent_nothing_answers_for_its_predecessor() {
    let shop = Shop::open(1).await;
    {
        let (crashed, _) = checking(&shop, &shop.broker.client().await).await;
        drop(crashed.prepare(shop.message("saved")).await.unwrap());
    }
    let (_successor, asked) = checking(&shop, &shop.broker.client().await).await;

    assert_eq!(take_texts(&mut shop.consumer().stream().await.unwrap(), 1).await, ["saved"]);
    assert_eq!(asked.entries()[0], "saved");
}

#[tokio::test]
async fn a_transaction_that_is_still_running_is_not_rolled_back_by_its_own_check() {
    let shop = Shop::open(1).await;
    let (producer, asked) = checking(&shop, &shop.client).await;
    let slow = producer.prepare(shop.message("slow")).await.unwrap();
    drop(producer.prepare(shop.message("younger")).await.unwrap());
    asked.until("a check", |asked| asked.contains(&"younger".into())).await;
    assert!(!asked.entries().contains(&"slow".into()));

    slow.commit_durably().await.unwrap();
    assert_eq!(take_texts(&mut shop.consumer().stream().await.unwrap(), 1).await, ["slow"]);
}

#[tokio::test]
async fn a_check_that_fails_or_panics_is_asked_again() {
    let shop = Shop::open(1).await;
    let asked = Log::default();
    let producer = shop.client.transactional_producer(&shop.group, [&shop.topic], move |_| {
        asked.push(());
        let times = asked.entries().len();
        assert_ne!(times, 1, "the first check panics before it has a future");
        async move {
            match times {
                2 => panic!("the second check panics"),
                3 => Err("the database is down".into()),
                4 => Ok(Outcome::Unknown),
                _ => Ok(Outcome::Commit),
            }
        }
    });
    let producer = producer.await.unwrap();
    drop(producer.prepare(shop.message("at last")).await.unwrap());

    assert_eq!(take_texts(&mut shop.consumer().stream().await.unwrap(), 1).await, ["at last"]);
}

#[tokio::test]
async fn the_first_check_can_be_put_off() {
    let shop = Shop::open(1).await;
    let (producer, _) = checking(&shop, &shop.client).await;
    let message = shop.message("saved").first_check_after(Duration::from_millis(2500));
    drop(producer.prepare(message).await.unwrap());

    let got = take(&mut shop.consumer().stream().await.unwrap(), 1).await.remove(0);
    assert!(got.born_at().elapsed().unwrap() >= Duration::from_secs(3));
}

/// Its local transaction ends as it is told to, and its check finds everything committed.
struct Obedient;

impl TransactionListener for Obedient {
    type Input = fn() -> Result<Outcome, BoxError>;

    async fn execute(&self, _: &Receipt, end: Self::Input) -> Result<Outcome, BoxError> {
        end()
    }

    async fn check(&self, half: Received) -> Result<Outcome, BoxError> {
        Ok(if text(&half) == "rollback" { Outcome::Unknown } else { Outcome::Commit })
    }
}

#[tokio::test]
async fn a_listeners_error_or_panic_means_unknown() {
    let shop = Shop::open(1).await;
    let producer = shop.client.transactional_producer_with(&shop.group, [&shop.topic], Obedient);
    let producer = producer.await.unwrap();

    let sent = producer.send(shop.message("rollback"), || Ok(Outcome::Rollback)).await;
    assert_eq!(sent.unwrap().1, Outcome::Rollback);
    let sent = producer.send_durably(shop.message("commit"), || Ok(Outcome::Commit)).await;
    assert_eq!(sent.unwrap().1, Outcome::Commit);
    let sent = producer.send_durably(shop.message("unknown"), || Ok(Outcome::Unknown)).await;
    assert_eq!(sent.unwrap().1, Outcome::Unknown);
    let sent = producer.send(shop.message("error"), || Err("timed out".into())).await;
    assert!(matches!(sent, Err(TransactionError::Local(why)) if why.to_string() == "timed out"));
    let sent = producer.send(shop.message("panic"), || panic!("a bug")).await;
    assert!(matches!(sent, Err(TransactionError::Local(_))));

    // Apache delivers a message twice if a check's answer crosses the verdict.
    let (mut messages, mut got) = (shop.consumer().stream().await.unwrap(), BTreeSet::new());
    while got.len() < 4 {
        got.extend(take_texts(&mut messages, 1).await);
    }
    assert_eq!(Vec::from_iter(got), ["commit", "error", "panic", "unknown"]);
}

#[tokio::test]
async fn a_client_is_one_member_of_a_producer_group_at_a_time() {
    let shop = Shop::open(1).await;
    let join = || shop.client.transactional_producer_with(&shop.group, [&shop.topic], Obedient);
    let first = join().await.unwrap();
    assert!(matches!(join().await, Err(JoinError::AlreadyJoined(_))));
    drop(first);
    join().await.unwrap();
}
