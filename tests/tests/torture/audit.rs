//! Reads everything that a broker has, and holds it against the ledger.

use std::collections::HashSet;
use std::time::Duration;

use halfmoon_client::admin::{AdminError, api};
use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::headers::{self, QueueName};
use halfmoon_protocol::{OffsetId, Position, Verdict, names, properties};
use halfmoon_tests::soon;
use tokio::time::sleep;

use crate::ledger::{Fate, Ledger, Message};
use crate::process::Broker;
use crate::wire::{self, Answer, GROUP, QUEUES, TOPIC, Unanswered, Wire};

/// Promises that the broker has not kept: a message's number, and what is missing.
pub type Losses = Vec<(usize, &'static str)>;

/// Where a message has been found.
#[derive(Clone, Copy, Default)]
struct Found {
    published: u32,
    retried: u32,
    dead: u32,
    is_passed: bool,
}

/// Returns what is lost, and adds anything worse to [`Ledger::wrongs`]. It fails if the broker
/// refuses a read.
pub async fn audit(broker: &Broker, ledger: &mut Ledger) -> Answer<Losses> {
    let promised = ledger.messages.clone();
    let open = open_halves(broker).await?;
    let mut wire = Wire::connect(broker.address).await?;
    let_timers_fire(&mut wire).await?;

    let mut found = vec![Found::default(); promised.len()];
    for queue in (0..QUEUES).map(|id| wire::queue(TOPIC, id)) {
        let progress = wire.progress(&queue).await?;
        for (number, offset) in read(&mut wire, &queue, ledger).await? {
            found[number].published += 1;
            found[number].is_passed = offset < progress.0;
        }
    }
    for (number, _) in read(&mut wire, &wire::queue(&names::retry_topic(GROUP), 0), ledger).await? {
        found[number].retried += 1;
    }
    let letters = wire::queue(&names::dead_letter_topic(GROUP), 0);
    for (number, _) in read(&mut wire, &letters, ledger).await? {
        found[number].dead += 1;
    }

    let mut losses = Vec::new();
    for (number, (message, found)) in promised.iter().zip(found).enumerate() {
        let is_open = message.position.is_some_and(|position| open.contains(&position));
        losses.extend(missing(message, found, is_open).map(|what| (number, what)));
        let wrongs = wrong(message, found, is_open).map(|what| format!("message {number} {what}"));
        ledger.wrongs.extend(wrongs);
        let now = &mut ledger.messages[number].promised;
        now.failure_reported |= found.retried + found.dead > 0;
    }
    Ok(losses)
}

fn missing(message: &Message, found: Found, is_open: bool) -> impl Iterator<Item = &'static str> {
    let Message { verdict, asked, promised, .. } = *message;
    let is_published = found.published > 0;
    let is_stored = match verdict {
        Some(Verdict::Rollback) => is_open || asked.settled,
        _ => is_open || is_published,
    };
    those_that_hold([
        (promised.stored && !is_stored, "its send"),
        (promised.settled && is_open, "its verdict"),
        (promised.failure_reported && found.retried + found.dead == 0, "its failure report"),
        (promised.consumed && !found.is_passed, "its group's offset"),
    ])
}

fn wrong(message: &Message, found: Found, is_open: bool) -> impl Iterator<Item = &'static str> {
    let allowed = |fate| u32::from(message.asked.failure_reported && message.fate == fate);
    those_that_hold([
        (found.published > 1, "was published twice"),
        (found.published > 0 && is_open, "is published and still open"),
        (found.retried > allowed(Fate::Retried), "has a retry too many"),
        (found.dead > allowed(Fate::GivenUp), "has a dead letter too many"),
        (found.is_passed && !message.asked.consumed, "was skipped by its group's offset"),
    ])
}

fn those_that_hold<const N: usize>(claims: [(bool, &str); N]) -> impl Iterator<Item = &str> {
    claims.into_iter().filter_map(|(holds, claim)| holds.then_some(claim))
}

/// Every message of `queue`, as its number and offset.
async fn read(
    wire: &mut Wire,
    queue: &QueueName,
    ledger: &mut Ledger,
) -> Answer<Vec<(usize, u64)>> {
    let (mut next, mut messages) = (wire.first_offset(queue).await?, Vec::new());
    loop {
        let records = wire.pull(queue, next).await?;
        if records.is_empty() {
            return Ok(messages);
        }
        for record in records {
            if record.offset != next {
                ledger.wrongs.push(format!("{queue:?} has a gap at {next}"));
            }
            next = record.offset.next();
            messages.extend(ledger.delivered(&record).map(|number| (number, record.offset.0)));
        }
    }
}

async fn open_halves(broker: &Broker) -> Answer<HashSet<Position>> {
    let (admin, mut open) = (broker.admin(), HashSet::new());
    let mut page = api::PageRequest { from: None, limit: Some(api::PAGE_ITEMS) };
    loop {
        let listed = admin.transactions(&api::Filter::default(), page).await;
        let api::Page { items, next } = listed.map_err(|error| match error {
            AdminError::Refused(problem) => {
                Unanswered::Refused { code: response::SYSTEM_ERROR, why: problem.message }
            }
            other => {
                eprintln!("{other}");
                Unanswered::Closed
            }
        })?;
        for transaction in items {
            assert_eq!(transaction.state, api::TransactionState::Open, "{transaction:?}");
            open.insert(transaction.offset_id.parse::<OffsetId>().unwrap().position);
        }
        page.from = next;
        if next.is_none() {
            return Ok(open);
        }
    }
}

/// Timers fire in order, so once a new one has, all of the load's have.
async fn let_timers_fire(wire: &mut Wire) -> Answer<()> {
    let marker = wire::queue("markers", 0);
    let end = wire.call(Frame::request(request::MAX_OFFSET, &marker)).await?;
    let header = headers::Send {
        topic: marker.topic.clone(),
        default_topic: Some(names::AUTO_CREATE_TOPIC.into()),
        properties: [(properties::DELAY_LEVEL, "1")].into_iter().collect(),
        ..Default::default()
    };
    wire.call(Frame::request(request::SEND_V2, &header).with_body("marker")).await?;
    let from =
        end.header::<headers::Offset>().unwrap().offset.max(wire.first_offset(&marker).await?);
    soon("a timer to fire", async {
        while wire.pull(&marker, from).await?.is_empty() {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    })
    .await
}

/// Does what producers do after a fault: gives most of the verdicts that were not acknowledged, some
/// of which the broker already has, and repeats a few that were.
pub async fn give_verdicts(broker: &Broker, ledger: &mut Ledger) -> Answer<()> {
    let mut wire = Wire::connect(broker.address).await?;
    for (number, message) in ledger.messages.iter_mut().enumerate() {
        let percent = if message.promised.settled { 0.2 } else { 80.0 };
        if let Some((position, verdict)) = message.position.zip(message.verdict)
            && message.promised.stored
            && fastrand::f32() * 100.0 < percent
        {
            message.asked.settled = true;
            wire.call(wire::verdict(number, position, verdict)).await?;
            message.promised.settled = true;
        }
    }
    Ok(())
}
