//! What producers do, and what operators do about their transactions.

use std::time::Duration;

use halfmoon::rules::{
    Check, Claim, Delay, Destination, Prepare, Publish, Recall, Refusal, Settle, WithdrawCheck,
};
use halfmoon_protocol::Verdict::{Commit, Rollback};
use halfmoon_protocol::api::Action;
use halfmoon_protocol::{Message, Position, QueueId, Timestamp, properties};
use halfmoon_store::Source;

use super::{Run, TOPIC_NAMES};
use crate::model::{HOUR, MINUTE, MessageId, QUEUES, TOPICS, Transaction};

pub const PRODUCERS: &str = "shop";

pub fn body(content: u32) -> String {
    format!("order {content}")
}

/// Clients reuse message ids, so several messages have each.
fn id(content: u32) -> String {
    format!("id {}", content % 8)
}

pub fn message(content: u32, topic: usize) -> Message {
    let (id, body) = (id(content), body(content));
    Message {
        topic: TOPIC_NAMES[topic].into(),
        properties: [(properties::ID, &*id), (properties::PRODUCER_GROUP, PRODUCERS)]
            .into_iter()
            .collect(),
        body_crc: crc32fast::hash(body.as_bytes()),
        body: body.into(),
        compression: None,
        flag: 0,
        born_at: Timestamp(0),
        born_host: "127.0.0.1:4000".parse().unwrap(),
    }
}

impl Run {
    pub(super) fn new_content(&mut self) -> (u32, usize) {
        (self.model().messages.len() as u32, self.rng.usize(..TOPICS))
    }

    /// Notes where the broker has put the message that the model has just stored.
    pub(super) fn stored_at(&mut self, position: Position) {
        let original = self.model().messages.last().unwrap().original;
        let latest = self.latest.positions.values().max();
        assert!(latest < Some(&position), "position {position} is used again");
        self.latest.positions.insert(original, position);
    }

    fn destination(&mut self) -> (u16, Destination, Duration) {
        let (queue, delay) =
            (self.rng.u16(..QUEUES), self.duration(HOUR) * u32::from(self.one_in(4)));
        (queue, Destination { queue: Some(QueueId(queue)), create_with: None }, delay)
    }

    /// Mostly a half that `is_likely` to come up, and else any.
    fn half(&mut self, is_likely: impl Fn(&Run, &Transaction) -> bool) -> Option<MessageId> {
        let takes_any = self.one_in(3);
        let halves =
            self.latest.model.transactions().filter(|(_, it)| takes_any || is_likely(self, it));
        self.pick(&halves.map(|(id, _)| id).collect::<Vec<_>>())
    }

    pub(super) fn send(&mut self) {
        let ((content, topic), (queue, destination, delay)) =
            (self.new_content(), self.destination());
        let first = message(content, topic);
        let stored = self
            .apply(Publish { first, rest: vec![], destination, delay: Some(Delay::For(delay)) })
            .unwrap();
        assert_eq!(stored.offset.map(|it| it.0), self.model().send(content, topic, queue, delay));
        self.stored_at(stored.position);
    }

    pub(super) fn recall(&mut self) {
        let model = &self.latest.model;
        let delayed = model.messages.iter().enumerate().filter(|(_, it)| !it.is_gone);
        let delayed = delayed.filter_map(|(id, it)| Some((id, model.deliveries[it.original].due?)));
        let Some((id, due)) = self.pick(&delayed.collect::<Vec<_>>()) else { return };
        let recalled = self.apply(Recall { position: self.position_of(id), due });
        assert_eq!(recalled.is_ok(), self.model().recall(id));
    }

    /// Sends a new half, or one whose acknowledgement was lost.
    pub(super) fn send_half(&mut self) {
        let first = self.half(|_, half| !half.is_settled()).filter(|_| self.one_in(4));
        let first =
            first.map(|id| &self.latest.model.messages[id]).map(|it| (it.content, it.topic));
        let (content, topic) = first.unwrap_or_else(|| self.new_content());
        let (queue, destination, delay) = self.destination();
        let immunity = self.one_in(4).then(|| self.duration(MINUTE));
        let (message, sender) = (message(content, topic), "sender".into());
        let prepare =
            Prepare { message, destination, delay: Some(Delay::For(delay)), immunity, sender };
        let position = self.apply(prepare).unwrap().position;

        let joined =
            (0..self.latest.model.messages.len()).find(|&id| self.position_of(id) == position);
        self.model().check_join(content, joined);
        if joined.is_none() {
            self.model().prepare(content, (topic, queue), delay, immunity);
            self.stored_at(position);
        }
    }

    /// A half that is never chosen here is one whose verdict was lost.
    pub(super) fn give_verdict(&mut self) {
        if let Some(half) = self.half(|_, half| !half.is_settled() || half.is_provisional()) {
            let source = if self.one_in(4) { Source::Check } else { Source::Sender };
            self.settle(half, source);
        }
    }

    pub(super) fn give_late_verdict(&mut self) {
        let settled = self.latest.model.transactions().filter(|(_, half)| half.is_settled());
        if let Some(half) = self.rng.choice(Vec::from_iter(settled.map(|(id, _)| id))) {
            self.settle(half, Source::Sender);
        }
    }

    fn settle(&mut self, half: MessageId, source: Source) {
        let verdict = self.rng.choice([Some(Commit), Some(Commit), Some(Rollback), None]).unwrap();
        let (known, is_stray) = (self.latest.model.messages[half].clone(), self.one_in(20));
        let (position, claim) = (
            self.position_of(half),
            Claim::new(PRODUCERS, &id(known.content + u32::from(is_stray))),
        );
        let settled = self.apply(Settle {
            position,
            claim: Some(claim),
            verdict,
            source,
            by: "sender".into(),
        });
        if known.is_gone {
            self.model().count("verdicts for an expired half");
            assert_eq!(settled, Err(Refusal::Expired));
        } else if is_stray {
            self.model().count("verdicts for another half");
            assert_eq!(settled, Err(Refusal::NoSuchHalf(position)));
        } else {
            assert_eq!(settled, Ok(self.model().settle(half, verdict, source)));
        }
    }

    /// Plays the checker, and a producer that answers, has left, or is silent.
    pub(super) fn check(&mut self) {
        let Some(half) = self.half(|run, half| run.latest.model.is_check_due(half)) else { return };
        let position = self.position_of(half);
        let number = self.apply(Check { position, client: "sender".into() }).unwrap();
        assert_eq!(number, self.model().check(half));
        match (number, self.rng.u32(..8)) {
            (Some(number), 0) => {
                self.apply(WithdrawCheck { position, number }).unwrap();
                self.model().withdraw_check(half);
            }
            (Some(_), 1..4) => self.settle(half, Source::Check),
            _ => {}
        }
    }

    pub(super) fn overrule(&mut self) {
        let Some(half) = self.half(|_, half| half.is_conflict || !half.is_settled()) else {
            return;
        };
        let (action, verdict) =
            self.rng.choice([(Action::Commit, Commit), (Action::Rollback, Rollback)]).unwrap();
        self.repair(action, None, half);
        self.model().overrule(half, verdict);
    }
}
