//! Handing messages out. The proposer has read and filtered them, so the writer reads none.

use std::ops::Range;
use std::time::Duration;

use halfmoon_protocol::{Name, Position, QueueOffset, Timestamp};
use halfmoon_store::Queue;
use halfmoon_store::tables::{Group, GroupMode, Hold, Ledger, Run};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Supply;
use crate::rules::{PassOver, Rule, State, Stop};

const HOUR: Duration = Duration::from_secs(3600);
/// The longest time that a consumer can ask for at once.
pub(super) const LONGEST_INVISIBLE: Duration = HOUR.saturating_mul(12);
/// When a consumer that stays connected is taken to be stuck. A FIFO group's consumers go through
/// the whole ladder of retries by themselves, so they get the longest time.
const LONGEST_WHILE_CONNECTED: Duration = HOUR.saturating_mul(3);

/// For how long a leased message is hidden from the rest of its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Invisible {
    For(Duration),
    /// Until its consumer [goes away](super::ReleaseLeases).
    WhileConnected,
}

/// Who leases, from which queue, and for how long.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terms {
    pub group: Name,
    pub queue: Queue,
    pub client: Name,
    /// Tells this connection from the client's earlier and later ones.
    pub connection: u32,
    pub invisible: Invisible,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Granted {
    /// What the messages' receipts must carry.
    pub serial: u64,
    /// In order, each with the number of times that it has failed in this place.
    pub messages: Vec<(QueueOffset, u32)>,
}

/// Leases new messages. It does nothing unless the queue can [supply](Supply) them, and `seen` starts
/// where the group stands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lease {
    pub terms: Terms,
    /// What the proposer has looked at.
    pub seen: Range<QueueOffset>,
    /// Those that the consumer wants, in order. The rest count as consumed.
    pub wanted: Vec<QueueOffset>,
    /// Those of the rest that another member wants.
    pub passed_over: Vec<Position>,
}

impl Rule for Lease {
    type Output = Option<Granted>;

    fn apply(self, state: &mut State) -> Result<Option<Granted>, Stop> {
        let Self { terms, seen, wanted, passed_over } = self;
        let (group, offsets) = (state.group(&terms.group)?, state.store.offsets(terms.queue));
        let (now, ledger) = (state.now, state.ledger(&group, terms.queue)?);
        let is_next = seen.start == ledger.next.max(offsets.start) && seen.end <= offsets.end;
        if !is_next || !supplies(ledger, &group, Supply::New) {
            return Ok(None);
        }
        let (serial, hold) = (next_serial(ledger, now), terms.hold(&group, now));
        PassOver { group: terms.group, positions: passed_over }.apply(state)?;
        state.edit_ledger(&group, terms.queue, |ledger| {
            (ledger.next, ledger.serial) = (seen.end, serial);
            for run in wanted.chunk_by(|one, other| one.next() == *other) {
                let offsets = run[0]..run[run.len() - 1].next();
                ledger.runs.push(Run { offsets, serial, failures: 0, hold });
            }
        })?;
        Ok(Some(Granted { serial, messages: wanted.into_iter().map(|it| (it, 0)).collect() }))
    }
}

/// Leases up to `count` of the messages that have been returned, oldest first.
///
/// They all come from one earlier lease, so they fit in a reply. One that has failed goes alone, so
/// that it cannot use up the budget of those behind it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LeaseAgain {
    pub terms: Terms,
    pub count: usize,
}

impl Rule for LeaseAgain {
    type Output = Option<Granted>;

    fn apply(self, state: &mut State) -> Result<Option<Granted>, Stop> {
        let Self { terms, count } = self;
        let group = state.group(&terms.group)?;
        let (now, ledger) = (state.now, state.ledger(&group, terms.queue)?);
        let returned = ledger.runs.iter().filter(|run| run.hold == Hold::Returned);
        let first = returned.clone().next().filter(|_| supplies(ledger, &group, Supply::Returned));
        let Some(first) = first else { return Ok(None) };
        let alike =
            returned.take_while(|it| (it.serial, it.failures) == (first.serial, first.failures));
        let offsets = alike.flat_map(|run| run.offsets.start.0..run.offsets.end.0).map(QueueOffset);
        let count = if first.failures > 0 { 1 } else { count.max(1) };
        let messages: Vec<_> = offsets.take(count).map(|offset| (offset, first.failures)).collect();

        let end = messages[messages.len() - 1].0.next();
        let (serial, hold) = (next_serial(ledger, now), terms.hold(&group, now));
        state.edit_ledger(&group, terms.queue, |ledger| {
            ledger.serial = serial;
            ledger.split_before(end);
            let before_end = ledger.runs.iter_mut().take_while(|run| run.offsets.end <= end);
            for run in before_end.filter(|run| run.hold == Hold::Returned) {
                (run.serial, run.hold) = (serial, hold);
            }
        })?;
        Ok(Some(Granted { serial, messages }))
    }
}

fn supplies(ledger: &Ledger, group: &Group, supply: Supply) -> bool {
    group.mode == Some(GroupMode::Leases) && Supply::of(ledger, group) == supply
}

/// It follows the clock, so that a receipt from a store that has since been replaced fits no lease.
fn next_serial(ledger: &Ledger, now: Timestamp) -> u64 {
    (ledger.serial + 1).max(now.0)
}

/// The upper half stands for the client, and the lower for its connection.
pub(super) fn holder_of(client: &str, connection: u32) -> u64 {
    xxh3_64(client.as_bytes()) << 32 | u64::from(connection)
}

impl Terms {
    fn hold(&self, group: &Group, now: Timestamp) -> Hold {
        let holder = (self.invisible == Invisible::WhileConnected)
            .then(|| holder_of(&self.client, self.connection));
        let time = match self.invisible {
            Invisible::For(time) => time.min(LONGEST_INVISIBLE),
            Invisible::WhileConnected if group.config.fifo => LONGEST_INVISIBLE,
            Invisible::WhileConnected => LONGEST_WHILE_CONNECTED,
        };
        Hold::Leased { since: now, until: now + time, holder }
    }
}
