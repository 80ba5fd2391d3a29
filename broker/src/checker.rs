//! Sends the checks that are due to the producers that are connected.
//!
//! It chooses whom to ask; the [rules](crate::rules::Check) count the check, and it leaves only once
//! that count is durable. Producer groups that are offline are never looked at.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use halfmoon_protocol::{Name, Position, Timestamp};
use halfmoon_store::Store;
use halfmoon_store::tables::{CheckDeadlines, OpenTransaction, OpenTransactions};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::broker::{Broker, Failure};
use crate::clients::{Notice, Peer, Readiness};
use crate::reads::Delivery;
use crate::rules::{Check, Proposal, WithdrawCheck};
use crate::writer::now;

/// How late a check can be.
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// How far ahead to look for a group's next check. Looking further would step over the tombstone of
/// every check that a verdict has made needless.
const LOOK_AHEAD: Duration = Duration::from_secs(10);
const ROUND_CHECKS: usize = 512;
const ROUND_BYTES: usize = 4 << 20;

/// For each connected producer group, a time before which it has no check due.
#[derive(Default)]
pub struct DueChecks {
    none_before: Mutex<HashMap<Name, Timestamp>>,
    room_to_ask: Notify,
}

impl DueChecks {
    pub fn expect(&self, group: &str, at: Timestamp) {
        if let Some(none_before) = self.none_before.lock().get_mut(group) {
            *none_before = at.min(*none_before);
        }
    }

    /// Takes the groups among `connected` that may have a check due, each with the time to look
    /// from. The caller [`expect`](Self::expect)s each one's next check.
    fn take_due(&self, connected: Vec<Name>, now: Timestamp) -> Vec<(Name, Timestamp)> {
        let mut none_before = self.none_before.lock();
        let known = std::mem::take(&mut *none_before);
        let mut due = Vec::new();
        for group in connected {
            let from = known.get(&group).copied().unwrap_or_default();
            none_before.insert(group.clone(), if from <= now { Timestamp::MAX } else { from });
            due.extend((from <= now).then_some((group, from)));
        }
        due
    }
}

/// Runs until the broker stops.
pub async fn run(broker: &Broker) -> Result<(), Failure> {
    loop {
        let mut asked = 0;
        // An overloaded broker may be sitting on the very verdicts that it would ask for.
        if !broker.writer.is_overloaded() {
            for (group, from) in broker.due_checks.take_due(broker.clients.producer_groups(), now())
            {
                asked += check_group(broker, group, from).await?;
            }
        }
        if asked == 0 {
            _ = tokio::time::timeout(LOOK_EVERY, broker.due_checks.room_to_ask.notified()).await;
        }
    }
}

/// Frees the window of whichever member of `group` was asked. Clients may answer on any connection.
pub fn note_answer(broker: &Broker, from: &Peer, group: &str, position: Position) {
    let answers = |peer: &Peer| {
        let mut window = peer.checks.lock();
        let was_asked = window.answered(position, now());
        if was_asked && window.is_half_empty() {
            broker.due_checks.room_to_ask.notify_one();
        }
        was_asked
    };
    _ = answers(from) || broker.clients.producers(group).iter().any(|peer| answers(peer));
}

/// Gives back the checks among `notices`, which never reached their producer.
pub fn withdraw(broker: &Broker, notices: impl IntoIterator<Item = Notice>) {
    let withdrawals = notices.into_iter().filter_map(|notice| match notice {
        Notice::Check { half, number } => {
            Some(WithdrawCheck { position: half.position, number }.into())
        }
        _ => None,
    });
    let withdrawals: Vec<_> = withdrawals.collect();
    if !withdrawals.is_empty() {
        broker.submit(withdrawals, 0);
    }
}

/// Sends one round of `group`'s checks, and says how many were planned.
async fn check_group(broker: &Broker, group: Name, from: Timestamp) -> Result<usize, Failure> {
    let (members, name) = (broker.clients.producers(&group), group.clone());
    let (round, next) = broker.read(move |store| plan(store, &name, from, &members)).await?;
    broker.due_checks.expect(&group, next);
    let planned = round.len();
    if planned == 0 {
        return Ok(0);
    }
    let checks =
        round.iter().map(|(peer, half)| Check { position: half.position, client: peer.name() });
    let outcomes = broker.submit(checks.map(Into::into).collect(), 0).await;
    let mut unsent = Vec::new();
    for ((peer, half), outcome) in round.into_iter().zip(outcomes.map_err(|_| Failure::Stopping)?) {
        match Check::output(outcome?) {
            Some(number) => {
                unsent.extend(peer.notify(Notice::Check { half: half.into(), number }).err())
            }
            None => _ = peer.checks.lock().answered(half.position, now()),
        }
    }
    withdraw(broker, unsent);
    Ok(planned)
}

type Round = Vec<(Arc<Peer>, Delivery)>;

/// Pairs due halves with producers, and says from when to look next time.
fn plan(
    store: &Store,
    group: &Name,
    from: Timestamp,
    members: &[Arc<Peer>],
) -> halfmoon_store::Result<(Round, Timestamp)> {
    let (now, mut reader) = (now(), store.reader());
    let horizon = now + LOOK_AHEAD;
    let [first, last] = [from, horizon].map(|time| (group.clone(), (time, Position(0))));
    let (mut round, mut bytes, mut earliest) = (Round::new(), 0, horizon);
    for deadline in store.scan::<CheckDeadlines>(first..=last) {
        let ((_, (at, position)), ()) = deadline?;
        // Those that are planned count too: until a check is recorded, its deadline stands.
        earliest = earliest.min(at);
        if at > now || round.len() == ROUND_CHECKS || bytes >= ROUND_BYTES {
            break;
        }
        let Some(open) = store.get::<OpenTransactions>(&position)? else { continue };
        let half = Delivery::at(&mut reader, position)?;
        let Some(peer) = choose(members, &open, &half, now) else { break };
        peer.checks.lock().asked(position, now);
        bytes += half.message().body.len();
        round.push((peer.clone(), half));
    }
    Ok((round, earliest))
}

/// The sender knows best. If it is gone or silent, ask a member that sends to the same topic, and
/// then any member. `None` means wait.
fn choose<'a>(
    members: &'a [Arc<Peer>],
    open: &OpenTransaction,
    half: &Delivery,
    now: Timestamp,
) -> Option<&'a Arc<Peer>> {
    let sender = half.original.half.as_ref().map(|half| &half.sender);
    let candidates = members.iter().filter(|peer| !peer.is_unreachable()).filter_map(|peer| {
        let readiness = peer.checks.lock().readiness(now);
        let names = [&peer.name(), &peer.address_name];
        let rank = (
            open.silent.iter().filter(|silent| names.contains(silent)).count(),
            sender.is_none_or(|sender| !names.contains(&sender)),
            !peer.profile().sends_to(&open.group, &half.message().topic),
            readiness == Readiness::Busy,
        );
        (readiness != Readiness::Silent).then_some((rank, peer))
    });
    let ((.., is_busy), peer) = candidates.min_by_key(|&(rank, _)| rank)?;
    (!is_busy).then_some(peer)
}
