//! Transactions: a half is stored, and a verdict settles it.
//!
//! A transaction is its half's position, for life. The sender knows best: its commit overrides a
//! rollback that only answered a check, because the usual checker says "no row, so roll back" while
//! a slow local transaction is still running. Every other verdict is final, and one that contradicts
//! it is kept as a conflict.

use std::time::Duration;

use halfmoon_protocol::filter::TagHash;
use halfmoon_protocol::{Message, Name, Position, Verdict, names, properties};
use halfmoon_store::tables::{Conflict, Conflicts, OpenTransaction};
use halfmoon_store::{Content, Event, Half, Happening, Original, Record, Source};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Delay, Destination, Effect, Refusal, Rule, State, Stop, Stored, Trouble};

/// Stores a half message, which no consumer sees until it is committed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prepare {
    pub message: Message,
    pub destination: Destination,
    pub delay: Option<Delay>,
    /// The time until the first check, if the message chose its own.
    pub immunity: Option<Duration>,
    /// The client that sent it.
    pub sender: Name,
}

impl Rule for Prepare {
    type Output = Stored;

    fn apply(self, state: &mut State) -> Result<Stored, Stop> {
        let Self { message, destination, delay, immunity, sender } = self;
        let due = state.due_time(delay)?;
        let queue = state.queue_for_send(&message.topic, destination)?;
        let first_check = state.now + immunity.unwrap_or(state.policy.first_check);
        let original = Original { message, due, half: Some(Half { first_check, sender }) };
        let content = Content::Original(original);
        let record = Record { queue, stored_at: state.now, redeliveries: 0, content };
        let open = state.open_transaction(&record)?;

        if let Some((position, first)) = state.first_of_resend(&record, &open)? {
            state.note(position, Happening::Resent);
            return Ok(Stored { position, queue: first.queue.id, offset: None, due: first.due });
        }
        if let Content::Original(half) = &record.content {
            state.tally_send(queue.topic, half);
        }
        let position = state.store.append(&record);
        state.add_open_half(position, open);
        Ok(Stored { position, queue: queue.id, offset: None, due })
    }
}

/// Gives a transaction's verdict, or says that it is not known yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settle {
    pub position: Position,
    /// Which half a producer means. Only an operator can do without.
    pub claim: Option<Claim>,
    pub verdict: Option<Verdict>,
    pub source: Source,
    /// The client or person that gives it.
    pub by: Name,
}

/// A producer group and a message id, which keep a stray position from settling another half.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim(u64);

impl Claim {
    pub fn new(group: &str, message_id: &str) -> Self {
        Self(xxh3_64_with_seed(message_id.as_bytes(), xxh3_64(group.as_bytes())))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settled {
    /// There is no verdict yet.
    StillOpen,
    /// This verdict holds, and nothing in the command says otherwise.
    As(Verdict),
    /// The other verdict holds, and the contradiction is on record.
    Conflict { holds: Verdict },
}

impl Settled {
    /// What a producer is told whose verdict contradicts the one that `holds`.
    pub fn explain_conflict(holds: Verdict) -> String {
        let outcome = if holds == Verdict::Commit { "committed" } else { "rolled back" };
        format!("the transaction is already {outcome}; it is kept as a conflict")
    }
}

impl Rule for Settle {
    type Output = Settled;

    fn apply(self, state: &mut State) -> Result<Settled, Stop> {
        let Some(open) = state.open_half(self.position)? else {
            return self.apply_to_settled(state);
        };
        self.check_claim(&open)?;
        let Some(verdict) = self.verdict else {
            state.record_unknown(self.position, open, self.source, self.by);
            return Ok(Settled::StillOpen);
        };
        state.remove_open_half(self.position, &open);
        state.tally_verdict(verdict, &open);
        Ok(state.decide(self.position, &open, verdict, self.source, self.by))
    }
}

impl Settle {
    fn check_claim(&self, half: &OpenTransaction) -> Result<(), Refusal> {
        match self.claim {
            Some(Claim(identity)) if identity != half.identity => {
                Err(Refusal::NoSuchHalf(self.position))
            }
            _ => Ok(()),
        }
    }

    fn apply_to_settled(self, state: &mut State) -> Result<Settled, Stop> {
        let settled = state.settled_half(self.position)?;
        let SettledHalf { half, holds, is_provisional, history } =
            settled.ok_or_else(|| state.absence(self.position, Refusal::NoSuchHalf))?;
        self.check_claim(&half)?;

        match self.verdict {
            // The sender's rollback is recorded too: it is what makes the rollback final.
            Some(verdict) if is_provisional && self.source == Source::Sender => {
                if verdict == Verdict::Commit {
                    // Whoever contradicted the rollback was right.
                    state.end_conflict(self.position, &half)?;
                    state.linger(self.position);
                }
                Ok(state.decide(self.position, &half, verdict, self.source, self.by))
            }
            Some(verdict) if verdict != holds => {
                let is_repeat = history.iter().any(|event| {
                    matches!(event.what, Happening::Contradicted { source, verdict: earlier, .. }
                        if (source, earlier) == (self.source, verdict))
                });
                if !is_repeat {
                    let Self { position, source, by, .. } = self;
                    state.note(position, Happening::Contradicted { verdict, source, by });
                    if state.store.get::<Conflicts>(&position)?.is_none() {
                        state.counts.transactions(&half.group).conflicts += 1;
                        state.counts.pending(half.queue).unsettled += 1;
                    }
                    state.linger(position);
                    state.store.put::<Conflicts>(&position, &Conflict { holds, since: state.now });
                    let trouble = Trouble::Conflict { producer_group: half.group };
                    state.effects.push(Effect::Trouble(trouble));
                }
                Ok(Settled::Conflict { holds })
            }
            _ => Ok(Settled::As(holds)),
        }
    }
}

/// A transaction that has a verdict.
pub(super) struct SettledHalf {
    pub half: OpenTransaction,
    pub holds: Verdict,
    /// Whether it is a rollback that only answered a check.
    pub is_provisional: bool,
    history: Vec<Event>,
}

impl State {
    /// Records `verdict` and, in the same batch, publishes what it commits.
    pub(super) fn decide(
        &mut self,
        position: Position,
        half: &OpenTransaction,
        verdict: Verdict,
        source: Source,
        by: Name,
    ) -> Settled {
        self.note(position, Happening::Decided { verdict, source, by });
        match verdict {
            Verdict::Commit => _ = self.publish_when_due(position, half.queue, half.tag, half.due),
            Verdict::Rollback => self.linger(position),
        }
        Settled::As(verdict)
    }

    pub(super) fn settled_half(&mut self, position: Position) -> Result<Option<SettledHalf>, Stop> {
        let record = self.store.record(position)?;
        let Some(Ok(half)) = record.map(|record| self.open_transaction(&record)) else {
            return Ok(None);
        };
        let history = self.store.history(position)?;
        let decided = Event::verdict(&history);
        let is_provisional = decided == Some((Verdict::Rollback, Source::Check));
        Ok(decided.map(|(holds, _)| SettledHalf { half, holds, is_provisional, history }))
    }

    /// Ends the conflict at `position`, if there is one.
    pub(super) fn end_conflict(
        &mut self,
        position: Position,
        half: &OpenTransaction,
    ) -> Result<(), Stop> {
        if self.store.get::<Conflicts>(&position)?.is_some() {
            self.store.delete::<Conflicts>(&position);
            self.counts.transactions(&half.group).conflicts -= 1;
            self.counts.pending(half.queue).unsettled -= 1;
        }
        Ok(())
    }

    /// The transaction that the half in `record` opens.
    pub(super) fn open_transaction(&self, record: &Record) -> Result<OpenTransaction, Refusal> {
        let Content::Original(Original { message, due, half: Some(half) }) = &record.content else {
            return Err(Refusal::IncompleteHalf(properties::TRANSACTIONAL));
        };
        let required = |name| message.properties.get(name).ok_or(Refusal::IncompleteHalf(name));
        let (group, id) = (required(properties::PRODUCER_GROUP)?, required(properties::ID)?);
        names::Kind::ProducerGroup.validate(group)?;
        let topic_and_body = u64::from(record.queue.topic.0) << 32 | u64::from(message.body_crc);
        Ok(OpenTransaction {
            group: group.into(),
            identity: Claim::new(group, id).0,
            fingerprint: xxh3_64_with_seed(message.properties.as_wire().as_bytes(), topic_and_body),
            stored_at: record.stored_at,
            queue: record.queue,
            tag: TagHash::of(message.tag()),
            due: *due,
            checks: 0,
            silent: Vec::new(),
            next: self.step_after(0, half.first_check),
        })
    }

    /// The open half of which `resend` is a copy. A client library that gets no acknowledgement
    /// sends again, but runs its local transaction only once.
    fn first_of_resend(
        &mut self,
        resend: &Record,
        open: &OpenTransaction,
    ) -> Result<Option<(Position, OpenTransaction)>, Stop> {
        let Some((position, first)) = self.recent_half_like(open)? else { return Ok(None) };
        let is_copy = match (self.store.record(position)?, &resend.content) {
            (Some(Record { content: Content::Original(first), .. }), Content::Original(resend)) => {
                first.message.has_content_of(&resend.message)
            }
            _ => false,
        };
        Ok(is_copy.then_some((position, first)))
    }
}
