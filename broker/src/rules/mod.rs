//! The broker's rules: what each [`Command`] does to the stored state.
//!
//! Rules read no clock, randomness, local setting or hash-map order, and they talk to nobody. They
//! are told the time, change the store's open batch, and leave [`Effect`]s for their caller to act on
//! once that batch is durable. So they reach the same state however commands are grouped, and a
//! test can move time. A rule checks everything before it changes anything that matters.

mod audit;
mod checks;
mod closing;
mod command;
mod counts;
mod dead_letters;
mod groups;
mod holds;
mod jobs;
mod leases;
mod locks;
mod memory;
mod open_halves;
mod owed;
mod progress;
mod publish;
mod refusal;
mod repairs;
mod retention;
mod retries;
mod schedule;
mod shared;
mod tally;
mod topics;
mod transactions;
mod users;

use std::collections::BTreeMap;

use halfmoon_protocol::{Name, Position, Timestamp};
use halfmoon_store::tables::{Sweep, Sweeps, User};
use halfmoon_store::{Event, GroupId, Happening, Queue, Store, Writer};
use serde::{Deserialize, Serialize};

pub use self::audit::Audited;
pub use self::checks::{Check, ResumeChecks, WithdrawCheck};
pub use self::closing::{ConfirmResend, SetDeadLetterReader};
pub use self::command::{Command, Outcome, Proposal, Rule};
pub use self::dead_letters::{PassOver, SendDeadLetter};
pub use self::groups::{ConfigureGroup, DeleteGroup, JoinGroup};
pub use self::jobs::{AdvanceJob, CancelJob, RehearseJob, StartJob};
pub use self::leases::{
    Granted, InvalidReceipt, Invisible, Lease, LeaseAgain, LeaseUpdate, MOST_OPEN, OpenLeases,
    Receipt, ReleaseLeases, SORTED_AT_ONCE, SortRetries, Standing, Supply, Terms, UpdateLease,
};
pub use self::locks::{LockQueues, UnlockQueues};
pub use self::memory::Memory;
pub use self::open_halves::FileYoungHalves;
pub use self::owed::{CountOwed, Owed, UnlessOwed};
pub use self::progress::{CommitOffsets, MoveOffsets, StartOffset};
pub use self::publish::{Publish, Stored};
pub use self::refusal::Refusal;
pub use self::retention::{
    BeginSweep, ExpireLog, ForgetAudit, ForgetJob, Loss, PROMPT_POSITIONS, ReleaseKept, STEP_ROWS,
    Trim, TrimQueues,
};
pub use self::retries::{Backoff, DEFAULT_MAX_REDELIVERIES, ReportFailure, SendForRetry};
pub(crate) use self::retries::{ladder_step, redelivery_limit};
pub use self::schedule::{Delay, Recall};
pub use self::shared::{InheritReaders, Reconcile, StartJobAs, merge_revisions};
pub use self::tally::{Measure, Spread, Tally};
pub use self::topics::{DeleteTopic, Destination, EnsureTopic, PutTopic};
pub use self::transactions::{Claim, Prepare, Settle, Settled};
pub use self::users::{AsUser, ChangeUsers, UserRefusal, validate_grant, validate_user};
use self::{counts::CountChanges, open_halves::OpenHalves, refusal::Stop};
use crate::Policy;

/// Everything that rules act on.
pub struct State {
    store: Writer,
    now: Timestamp,
    policy: Policy,
    users: BTreeMap<Name, User>,
    halves: OpenHalves,
    /// No timer is due before this. Scans start here, past the tombstones of those that have fired.
    timers_from: (Timestamp, Position),
    ledgers: leases::Ledgers,
    counts: CountChanges,
    /// As stored.
    sweep: Sweep,
    effects: Vec<Effect>,
    tallies: Vec<Tally>,
}

/// What the world outside should learn of once a batch is durable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The queue has new messages, or is gone.
    Arrival(Queue),
    /// The producer group has a check to answer at this time.
    CheckDue { group: Name, at: Timestamp },
    /// What a group can lease from a queue may have changed.
    Standing { group: GroupId, queue: Queue, standing: Standing },
    /// There is a new job to run.
    JobStarted,
    /// These users are now as given, or are gone.
    UsersChanged(BTreeMap<Name, Option<User>>),
    /// Messages have expired unconsumed.
    Loss(Loss),
    /// Something now waits for an operator.
    Trouble(Trouble),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Parked { producer_group: Name },
    Conflict { producer_group: Name },
    DeadLetter { group: Name },
}

impl State {
    /// Takes up where the store's last durable batch left off.
    pub fn recover(store: Writer, now: Timestamp) -> halfmoon_store::Result<Self> {
        Self::resume(store, Memory { now, ..Memory::default() })
    }

    /// Like [`recover`](Self::recover), with the [`memory`](Self::memory) of that batch.
    pub fn resume(store: Writer, memory: Memory) -> halfmoon_store::Result<Self> {
        let Memory { now, policy, steady_from } = memory;
        let (halves, timers_from, counts, effects, tallies) = Default::default();
        let (users, ledgers) = Default::default();
        let sweep = store.get::<Sweeps>(&())?.unwrap_or_default();
        let mut state = Self {
            store,
            now,
            policy,
            users,
            sweep,
            halves,
            timers_from,
            ledgers,
            counts,
            effects,
            tallies,
        };
        state.recover_users()?;
        state.recover_open_halves(steady_from)?;
        state.recover_ledgers()?;
        Ok(state)
    }

    /// The view of what has been committed.
    pub fn store(&self) -> &Store {
        self.store.store()
    }

    /// Applies `command` at the time `now`. An outer error is fatal, as for [`commit`](Self::commit).
    pub fn apply(
        &mut self,
        command: Command,
        now: Timestamp,
    ) -> halfmoon_store::Result<Result<Outcome, Refusal>> {
        self.now = now;
        match command.apply(self) {
            Ok(outcome) => Ok(Ok(outcome)),
            Err(Stop::Refused(refusal)) => Ok(Err(refusal)),
            Err(Stop::Failed(error)) => Err(error),
        }
    }

    /// When a [`Tick`] may next have something to do.
    pub fn next_tick(&self) -> Timestamp {
        self.timers_from.0.min(self.halves.next_change()).min(self.ledgers.next_deadline())
    }

    /// Roughly how much is waiting to be committed.
    pub fn batch_bytes(&self) -> usize {
        self.store.batch_bytes()
    }

    /// Makes everything applied so far durable. After an error this state must not be used again.
    pub fn commit(&mut self) -> halfmoon_store::Result<Vec<Effect>> {
        self.write_gathered()?;
        let young_from = self.halves.oldest_young().unwrap_or(self.store.next_position());
        self.store.set_young_from(young_from);
        let grown = self.store.commit()?;
        self.effects.extend(grown.into_iter().map(Effect::Arrival));
        Ok(std::mem::take(&mut self.effects))
    }

    /// Puts into the batch what rules gather in order to write it once.
    fn write_gathered(&mut self) -> halfmoon_store::Result<()> {
        self.write_counts()?;
        self.write_ledgers();
        Ok(())
    }

    fn note(&mut self, position: Position, what: Happening) {
        self.store.note(position, &Event { at: self.now, what });
    }
}

/// Lets time pass: timers fire, leases run out, and young halves age.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tick;

impl Rule for Tick {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        state.age_open_halves();
        state.fire_timers()?;
        state.lapse_leases()
    }
}

/// Replaces the settings that rules use. Deadlines that are already set stay as they are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetPolicy(pub Policy);

impl Rule for SetPolicy {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        // A young half is rebuilt under the policy of the day.
        state.file_young_halves();
        state.policy = self.0;
        Ok(())
    }
}
