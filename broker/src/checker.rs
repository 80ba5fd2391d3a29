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

use crate::access::{Access, Need};
use crate::broker::{Broker, Failure};
use crate::clients::{Notice, Peer, Readiness, Speaks};
use crate::late_copies;
use crate::reads::Delivery;
use crate::rules::{Check, Command, Proposal, WithdrawCheck};
use crate::writer::now;

/// How late a check can be.
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// How far ahead to look for a group's next check. Looking further would step over the tombstone of
/// every check that a verdict has made needless.
const LOOK_AHEAD: Duration = Duration::from_secs(10);
/// How often to look again at the halves that no member of their group may be asked about.
const LOOK_BACK_EVERY: Duration = Duration::from_secs(5);
const ROUND_CHECKS: usize = 512;
const ROUND_BYTES: usize = 4 << 20;

/// For each connected producer group, a time before which it has no check due.
#[derive(Default)]
pub struct DueChecks {
    none_before: Mutex<HashMap<Name, Timestamp>>,
    /// For each group with such halves, when to look at them again, and the first one's deadline.
    passed_over: Mutex<HashMap<Name, (Timestamp, Timestamp)>>,
    room_to_ask: Notify,
}

impl DueChecks {
    pub fn expect(&self, group: &str, at: Timestamp) {
        if let Some(none_before) = self.none_before.lock().get_mut(group) {
            *none_before = at.min(*none_before);
        }
    }

    fn look_back_later(&self, group: Name, deadline: Timestamp) {
        let mut passed_over = self.passed_over.lock();
        let (_, first) = passed_over.entry(group).or_insert((now() + LOOK_BACK_EVERY, deadline));
        *first = deadline.min(*first);
    }

    /// Takes the groups among `connected` that may have a check due, each with the time to look
    /// from. The caller [`expect`](Self::expect)s each one's next check.
    fn take_due(&self, connected: Vec<Name>, now: Timestamp) -> Vec<(Name, Timestamp)> {
        for (group, (_, first)) in self.passed_over.lock().extract_if(|_, (at, _)| *at <= now) {
            self.expect(&group, first);
        }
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
    let access = broker.access.clone();
    let Plan { round, dismissals, next, passed_over } =
        broker.read(move |store| plan(store, &access, &name, from, &members)).await?;
    passed_over.inspect(|&deadline| broker.due_checks.look_back_later(group.clone(), deadline));
    broker.due_checks.expect(&group, next);
    if !dismissals.is_empty() {
        broker.submit(dismissals, 0).await.map_err(|_| Failure::Stopping)?;
    }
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
            Some(number) if !may_ask(&broker.access, &peer, &half.message().topic) => {
                peer.checks.lock().answered(half.position, now());
                unsent.push(Notice::Check { half: half.into(), number });
            }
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

struct Plan {
    round: Round,
    /// For the halves that turn out to be [`late_copies`].
    dismissals: Vec<Command>,
    /// From when to look next time.
    next: Timestamp,
    /// The first deadline of a half that no member may be asked about. It holds up no other.
    passed_over: Option<Timestamp>,
}

/// A check carries the half's body, and its answer is a verdict.
fn may_ask(access: &Access, peer: &Peer, topic: &str) -> bool {
    peer.check_access(access, [Need::publish(topic)]).is_ok()
}

/// Pairs due halves with producers.
fn plan(
    store: &Store,
    access: &Access,
    group: &Name,
    from: Timestamp,
    members: &[Arc<Peer>],
) -> halfmoon_store::Result<Plan> {
    let (now, mut reader) = (now(), store.reader());
    let horizon = now + LOOK_AHEAD;
    let [first, last] = [from, horizon].map(|time| (group.clone(), (time, Position(0))));
    let (mut round, mut bytes, mut earliest) = (Round::new(), 0, horizon);
    let (mut dismissals, mut passed_over) = (Vec::new(), None);
    for deadline in store.scan::<CheckDeadlines>(first..=last) {
        let ((_, (at, position)), ()) = deadline?;
        if at > now || round.len() + dismissals.len() == ROUND_CHECKS || bytes >= ROUND_BYTES {
            earliest = earliest.min(at);
            break;
        }
        let Some(open) = store.get::<OpenTransactions>(&position)? else { continue };
        let topic = store.catalog().topics.numbered(open.queue.topic).map(|it| it.name.clone());
        let topic = match topic {
            Some(topic) => topic,
            None => match Delivery::unless_expired(&mut reader, position)? {
                Some(half) => half.original.message.topic,
                None => continue,
            },
        };
        // A gRPC producer's group is its topic, and a Remoting group may have the same name by chance.
        let knows = |peer: &Peer| topic == *group || peer.profile().speaks == Speaks::Remoting;
        let allowed = members.iter().filter(|peer| knows(peer) && may_ask(access, peer, &topic));
        let allowed: Vec<_> = allowed.collect();
        if allowed.is_empty() {
            passed_over.get_or_insert(at);
            continue;
        }
        // Those that are planned count too: until a check is recorded, its deadline stands.
        earliest = earliest.min(at);
        let Some(half) = Delivery::unless_expired(&mut reader, position)? else { continue };
        if let Some(rollback) = late_copies::dismissal(store, &open, &half)? {
            dismissals.push(rollback.into());
            continue;
        }
        let Some(peer) = choose(&allowed, &open, &half, now) else { break };
        peer.checks.lock().asked(position, now);
        bytes += half.message().body.len();
        round.push((peer.clone(), half));
    }
    Ok(Plan { round, dismissals, next: earliest, passed_over })
}

/// The sender knows best. If it is gone or silent, ask a member that sends to the same topic, and
/// then any member. `None` means wait.
fn choose<'a>(
    members: &[&'a Arc<Peer>],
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
        (readiness != Readiness::Silent).then_some((rank, *peer))
    });
    let ((.., is_busy), peer) = candidates.min_by_key(|&(rank, _)| rank)?;
    (!is_busy).then_some(peer)
}
