//! A message's history in words.

use halfmoon_protocol::api::{self, EventKind as Kind};
use halfmoon_protocol::{Name, Verdict};
use halfmoon_store::tables::{DeadReason, Jobs};
use halfmoon_store::{Closure, Event, Happening, Result, Source, Store};

use super::transactions::role;
use crate::reads::Delivery;

pub fn of(store: &Store, original: &Delivery, history: &[Event]) -> Result<Vec<api::Event>> {
    let (mut events, mut checks, mut order) = (vec![stored(original)], 0, None);
    for Event { at, what } in history {
        if let Happening::Ordered { job } = what {
            order = store.get::<Jobs>(job)?.map(|it| (job.0, it.order.actor));
        }
        let group = what.group().and_then(|id| store.catalog().groups.numbered(id).cloned());
        let group = group.map(|group| group.name.clone());
        let name = group.as_deref().unwrap_or("a group that has been deleted");
        let Some((kind, mut text)) = tell(store, what, name, &mut checks)? else { continue };
        let mut who = client(what).cloned();
        if let Some((job, actor)) = order.take() {
            let why = actor.why.map(|why| format!(": {why}")).unwrap_or_default();
            text += &format!(" ({}, job {job}{why})", actor.who);
            who = Some(actor.who);
        } else if let (Some(who), false) = (&who, kind == Kind::Checked) {
            text += &format!(" ({who})");
        }
        events.push(api::Event { at: *at, kind, text, who, group });
    }
    Ok(events)
}

fn stored(original: &Delivery) -> api::Event {
    let (message, half) = (original.message(), original.original.half.as_ref());
    let who = half.map_or_else(|| message.born_host.to_string().into(), |half| half.sender.clone());
    let what = if half.is_some() { "a half message" } else { "a message" };
    let mut text = format!("{who} sent {what} to {}", message.topic);
    if let Some(due) = original.original.due {
        let wait = jiff::SignedDuration::try_from(due.since(original.published_at));
        text += &format!(", to be held back for {:#}", wait.unwrap_or_default());
    }
    api::Event { at: original.published_at, kind: Kind::Stored, text, who: Some(who), group: None }
}

fn client(what: &Happening) -> Option<&Name> {
    match what {
        Happening::Checked { client: who }
        | Happening::Unknown { by: who, .. }
        | Happening::ChecksResumed { by: who }
        | Happening::Decided { by: who, .. }
        | Happening::Contradicted { by: who, .. } => Some(who),
        _ => None,
    }
}

/// The line for `what`, if it has one of its own.
fn tell(
    store: &Store,
    what: &Happening,
    group: &str,
    checks: &mut u32,
) -> Result<Option<(Kind, String)>> {
    let delivery_before = |position| -> Result<String> {
        let record = store.reader().record(position)?;
        Ok(record.map_or("a delivery".into(), |it| format!("delivery {}", it.redeliveries)))
    };
    Ok(Some(match *what {
        Happening::Ordered { .. } => return Ok(None),
        Happening::Published { queue, offset } => {
            (Kind::Published, format!("consumers can read it in queue {queue}, at offset {offset}"))
        }
        Happening::Dropped => (Kind::Dropped, "dropped, as its topic had been deleted".into()),
        Happening::Recalled => (Kind::Recalled, "its producer withdrew it".into()),
        Happening::Resent => (Kind::Resent, "the same half came again, and joined this one".into()),
        Happening::Checked { ref client } => {
            *checks += 1;
            (Kind::Checked, format!("check {checks}: asked {client} for the verdict"))
        }
        Happening::CheckWithdrawn => {
            *checks = checks.saturating_sub(1);
            (Kind::CheckWithdrawn, "that producer had left, so the check does not count".into())
        }
        Happening::Unknown { source: Source::Check, .. } => {
            (Kind::Unknown, "the answer was \"unknown\"".into())
        }
        Happening::Unknown { source, .. } => {
            (Kind::Unknown, format!("{} did not know the verdict", role(source)))
        }
        Happening::Parked => (Kind::Parked, "the checks ran out; it waits for an operator".into()),
        Happening::ChecksResumed { .. } => (Kind::ChecksResumed, "to be checked at once".into()),
        Happening::Decided { verdict: Verdict::Commit, source, .. } => {
            (Kind::Committed, format!("committed by {}", role(source)))
        }
        Happening::Decided { verdict: Verdict::Rollback, source, .. } => {
            (Kind::RolledBack, format!("rolled back by {}", role(source)))
        }
        Happening::Contradicted { verdict, source, .. } => {
            let said = if verdict == Verdict::Commit { "commit" } else { "roll back" };
            (Kind::Contradicted, format!("too late, {} said {said}", role(source)))
        }
        Happening::Accepted => (Kind::Accepted, "the verdict that holds was accepted".into()),
        Happening::Retried { retry, .. } => {
            let delivery = delivery_before(retry)?;
            (Kind::Retried, format!("{group} failed on {delivery}, and gets it again"))
        }
        Happening::RetriedInPlace { delivery, .. } => (
            Kind::Retried,
            format!("{group} failed on delivery {delivery}, and gets it again before what follows"),
        ),
        Happening::Moved { .. } => {
            (Kind::Retried, format!("{group} changed its protocol, and gets it among its retries"))
        }
        Happening::Died { letter, reason, .. } => {
            let delivery = delivery_before(letter)?;
            let why = match reason {
                DeadReason::RetriesExhausted => {
                    format!("{delivery} was the last, and failed")
                }
                DeadReason::GivenUp => format!("a consumer gave up on {delivery}"),
                DeadReason::MixedSubscriptions => "its members' subscriptions differ".into(),
                DeadReason::UnreadableBody => "its body could not be decompressed".into(),
            };
            (Kind::Died, format!("a dead letter of {group}: {why}"))
        }
        Happening::Replayed { .. } => (Kind::Replayed, format!("replayed to {group}")),
        Happening::Closed { how: Closure::Discarded, .. } => {
            (Kind::Discarded, format!("the dead letter of {group} was discarded"))
        }
        Happening::Closed { how: Closure::Resent, .. } => {
            (Kind::Closed, format!("a member of {group} consumed it when a tool resent it"))
        }
        Happening::Closed { how: Closure::Consumed, .. } => {
            (Kind::Closed, format!("the reader of the dead letters of {group} consumed it"))
        }
    }))
}
