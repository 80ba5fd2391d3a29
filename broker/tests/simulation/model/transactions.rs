//! A message is delivered if, and only if, its transaction committed.

use std::time::Duration;

use halfmoon::rules::Settled;
use halfmoon_protocol::Timestamp;
use halfmoon_protocol::Verdict::{self, Commit, Rollback};
use halfmoon_store::Source;

use super::{MINUTE, MessageId, Model, Place, SECOND};

const FIRST_CHECK: Duration = SECOND.saturating_mul(6);
const CHECK_INTERVAL: Duration = SECOND.saturating_mul(30);

#[derive(Clone, Debug)]
pub struct Transaction {
    pub stored_at: Timestamp,
    /// False once the clock has been set back.
    pub is_of_known_age: bool,
    pub checks: u32,
    pub stage: Stage,
    pub is_conflict: bool,
    /// Repeating one of these changes nothing.
    contradictions: Vec<(Source, Verdict)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// It is checked at this time or, if it has had all its checks, parked.
    Open(Timestamp),
    Parked,
    Settled(Verdict, Source, Timestamp),
}

impl Transaction {
    pub fn is_settled(&self) -> bool {
        matches!(self.stage, Stage::Settled(..))
    }

    /// Whether the sender's commit would still override it.
    pub fn is_provisional(&self) -> bool {
        matches!(self.stage, Stage::Settled(Rollback, Source::Check, _))
    }
}

impl Model {
    pub fn transactions(&self) -> impl Iterator<Item = (MessageId, &Transaction)> {
        self.messages.iter().enumerate().filter_map(|(id, it)| Some((id, it.transaction.as_ref()?)))
    }

    fn transaction(&mut self, half: MessageId) -> &mut Transaction {
        self.messages[half].transaction.as_mut().unwrap()
    }

    /// Checks whether the broker was right to join a half with this `content` to the one that it did.
    pub fn check_join(&mut self, content: u32, joined: Option<MessageId>) {
        let same = self.transactions().filter(|&(id, _)| self.messages[id].content == content);
        let open: Vec<_> = same.filter(|(_, half)| !half.is_settled()).collect();
        let mut recent = open.iter().filter(|(_, half)| self.now.since(half.stored_at) < MINUTE);
        match joined {
            Some(first) => assert!(recent.any(|&(id, _)| id == first), "a half joined {first}"),
            None => assert!(!recent.any(|(_, half)| half.is_of_known_age), "a resend did not join"),
        }
        match (joined, open.is_empty()) {
            (Some(_), _) => self.count("resends that joined"),
            (None, false) => self.count("resends that came too late to join"),
            (None, true) => {}
        }
    }

    pub fn prepare(
        &mut self,
        content: u32,
        (topic, queue): (usize, u16),
        delay: Duration,
        immunity: Option<Duration>,
    ) {
        let half = self.store(content, topic, Place::Topic(topic, queue), delay);
        self.messages[half].transaction = Some(Transaction {
            stored_at: self.now,
            is_of_known_age: true,
            checks: 0,
            stage: Stage::Open(self.now + immunity.unwrap_or(FIRST_CHECK)),
            is_conflict: false,
            contradictions: Vec::new(),
        });
        self.count("halves");
    }

    fn decide(&mut self, half: MessageId, verdict: Verdict, source: Source) {
        let settled = Stage::Settled(verdict, source, self.now);
        if std::mem::replace(&mut self.transaction(half).stage, settled) == Stage::Parked {
            self.count("parked transactions settled");
        }
        if verdict == Commit {
            self.transaction(half).is_conflict = false;
            self.publish(self.messages[half].original);
        }
        self.count(if verdict == Commit { "commits" } else { "rollbacks" });
    }

    /// A producer's verdict, or its "unknown".
    pub fn settle(&mut self, half: MessageId, verdict: Option<Verdict>, source: Source) -> Settled {
        let transaction = self.transaction(half);
        let holds = match transaction.stage {
            Stage::Settled(holds, ..) => Some(holds),
            Stage::Open(_) | Stage::Parked => None,
        };
        let Some(verdict) = verdict else { return holds.map_or(Settled::StillOpen, Settled::As) };
        match holds {
            None => self.decide(half, verdict, source),
            Some(_) if transaction.is_provisional() && source == Source::Sender => {
                self.decide(half, verdict, source);
                self.events
                    .extend((verdict == Commit).then_some("rollbacks overridden by the sender"));
            }
            Some(holds) if holds == verdict => self.count("repeated verdicts"),
            Some(holds) => {
                if !transaction.contradictions.contains(&(source, verdict)) {
                    transaction.contradictions.push((source, verdict));
                    transaction.is_conflict = true;
                    self.count("conflicts");
                }
                return Settled::Conflict { holds };
            }
        }
        Settled::As(verdict)
    }

    /// An operator can decide what is open, and can end a conflict in any way but by undoing a commit.
    pub fn overrule(&mut self, half: MessageId, verdict: Verdict) {
        let transaction = self.transaction(half);
        match (transaction.stage, verdict) {
            (Stage::Settled(..), _) if !transaction.is_conflict => return,
            (Stage::Settled(Commit, ..), Rollback) => return,
            (Stage::Settled(Commit, ..), Commit) => {}
            _ => self.decide(half, verdict, Source::Operator),
        }
        self.transaction(half).is_conflict = false;
        self.count("operators' verdicts");
    }

    pub fn is_check_due(&self, half: &Transaction) -> bool {
        matches!(half.stage, Stage::Open(at) if at <= self.now) && half.checks < self.max_checks
    }

    /// Gives the check's number, if one was due.
    pub fn check(&mut self, half: MessageId) -> Option<u32> {
        if !self.is_check_due(self.messages[half].transaction.as_ref().unwrap()) {
            return None;
        }
        self.count("checks");
        let next = Stage::Open(self.now + CHECK_INTERVAL);
        let transaction = self.transaction(half);
        (transaction.checks, transaction.stage) = (transaction.checks + 1, next);
        Some(transaction.checks)
    }

    /// The check that was just counted did not reach a producer.
    pub fn withdraw_check(&mut self, half: MessageId) {
        self.count("checks withdrawn");
        let due = Stage::Open(self.now);
        let transaction = self.transaction(half);
        (transaction.checks, transaction.stage) = (transaction.checks - 1, due);
    }

    pub(super) fn park_the_silent(&mut self) {
        for half in self.messages.iter_mut().filter_map(|it| it.transaction.as_mut()) {
            if half.checks == self.max_checks
                && matches!(half.stage, Stage::Open(at) if at <= self.now)
            {
                half.stage = Stage::Parked;
                self.events.push("transactions parked");
            }
        }
    }
}
