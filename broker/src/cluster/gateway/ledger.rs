//! What a relayed Remoting connection must tell a new leader, so that its client notices no change:
//! who the client is, what it has asked and not been answered, and its latest verdicts.
//!
//! A request that the old leader stored but did not answer is thus made twice, just as if the client
//! had tried again: a half joins its first, and a plain message is stored again.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use halfmoon_protocol::properties;
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::{FieldValue, Frame, Kind, headers};

/// A verdict gets no answer. It is kept until a later send has one, or else for this long, which is
/// longer than it takes to notice that a leader is gone. Repeating it changes nothing.
const VERDICTS_FOR: Duration = Duration::from_secs(5);
const MOST_VERDICTS: usize = 4096;
const MOST_INTRODUCTIONS: usize = 256;

#[derive(Default)]
pub struct Ledger {
    /// The last heartbeat, and the departures from groups since, encoded, with their opaques.
    introductions: Vec<(i32, Vec<u8>)>,
    /// Requests and verdicts by the order in which they came.
    unsettled: BTreeMap<u64, Frame>,
    count: u64,
    by_opaque: HashMap<i32, u64>,
    verdicts: VecDeque<(u64, Instant)>,
    /// Introductions that were repeated, whose answers the client has already had.
    repeated: HashSet<i32>,
}

/// What a response is to the client.
#[derive(Debug, PartialEq, Eq)]
pub enum Heard {
    /// It was let in, so it is no stranger.
    Welcome,
    Other,
    /// It has had this answer before.
    Repeated,
}

impl Ledger {
    pub fn note_from_client(&mut self, frame: Frame, now: Instant) {
        self.count += 1;
        let is_verdict = frame.code == request::END_TRANSACTION;
        match frame.kind {
            Kind::Request => {
                if let Some(forgotten) = self.by_opaque.insert(frame.opaque, self.count) {
                    self.unsettled.remove(&forgotten);
                }
            }
            // A check's answer is not repeated: the sender's own word may have overruled it since.
            Kind::OneWay if is_verdict && !answers_check(&frame) => {
                self.verdicts.push_back((self.count, now));
            }
            Kind::OneWay | Kind::Response => return,
        }
        self.unsettled.insert(self.count, frame);
        let too_many = self.verdicts.len().saturating_sub(MOST_VERDICTS);
        let too_old = self.verdicts.partition_point(|&(_, at)| now - at > VERDICTS_FOR);
        self.forget_verdicts(too_many.max(too_old));
    }

    pub fn note_from_leader(&mut self, frame: &Frame) -> Heard {
        if frame.kind != Kind::Response {
            return Heard::Other;
        } else if self.repeated.remove(&frame.opaque) {
            return Heard::Repeated;
        }
        let number = self.by_opaque.remove(&frame.opaque);
        let asked = number.and_then(|number| self.unsettled.remove_entry(&number));
        let Some((number, asked)) = asked.filter(|_| frame.code == response::SUCCESS) else {
            return Heard::Other;
        };
        match asked.code {
            request::ROUTE => return Heard::Other,
            request::SEND | request::SEND_V2 | request::SEND_BATCH => {
                self.forget_verdicts(
                    self.verdicts.partition_point(|&(verdict, _)| verdict < number),
                );
            }
            request::HEARTBEAT => self.introductions = vec![(asked.opaque, encoded(&asked))],
            request::UNREGISTER if self.introductions.len() < MOST_INTRODUCTIONS => {
                self.introductions.push((asked.opaque, encoded(&asked)));
            }
            request::UNREGISTER => self.introductions.clear(),
            _ => {}
        }
        Heard::Welcome
    }

    fn forget_verdicts(&mut self, count: usize) {
        for (number, _) in self.verdicts.drain(..count) {
            self.unsettled.remove(&number);
        }
    }

    /// What to open a new connection to a leader with.
    pub fn recap(&mut self, has_client_left: bool) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.repeated = self.introductions.iter().map(|&(opaque, _)| opaque).collect();
        self.introductions.iter().for_each(|(_, frame)| bytes.extend(frame));
        let wanted = self.unsettled.values().filter(|frame| !(has_client_left && is_half(frame)));
        wanted.for_each(|frame| frame.encode(&mut bytes));
        bytes
    }
}

fn answers_check(verdict: &Frame) -> bool {
    verdict.fields.get("fromTransactionCheck").and_then(bool::parse) == Some(true)
}

pub fn is_half(frame: &Frame) -> bool {
    let says_so = |send: headers::Send| {
        send.properties
            .get(properties::TRANSACTIONAL)
            .is_some_and(|it| it.eq_ignore_ascii_case("true"))
    };
    matches!(frame.code, request::SEND | request::SEND_V2) && frame.header().is_ok_and(says_so)
}

fn encoded(frame: &Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.encode(&mut bytes);
    bytes
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;

    use super::*;

    fn asking(code: i16, opaque: i32) -> Frame {
        Frame { opaque, ..Frame::request(code, &()) }
    }

    fn verdict(opaque: i32) -> Frame {
        Frame { opaque, ..Frame::one_way(request::END_TRANSACTION, &()) }
    }

    fn answer(opaque: i32) -> Frame {
        Frame { opaque, ..Frame::success(&()) }
    }

    fn recapped(ledger: &mut Ledger) -> Vec<i32> {
        let mut bytes = BytesMut::from(&ledger.recap(false)[..]);
        std::iter::from_fn(|| Frame::decode(&mut bytes).unwrap()).map(|it| it.opaque).collect()
    }

    #[test]
    fn a_new_leader_hears_the_heartbeat_and_then_whatever_may_be_undone_in_order() {
        let (mut ledger, now) = (Ledger::default(), Instant::now());
        let (pull, send) = (request::PULL, request::SEND_V2);
        let heartbeat = asking(request::HEARTBEAT, 2);
        for frame in
            [asking(pull, 1), heartbeat, verdict(3), asking(send, 4), verdict(5), asking(send, 6)]
        {
            ledger.note_from_client(frame, now);
        }
        assert_eq!(ledger.note_from_leader(&answer(2)), Heard::Welcome);
        assert_eq!(ledger.note_from_leader(&answer(4)), Heard::Welcome);
        assert_eq!(recapped(&mut ledger), [2, 1, 5, 6]);
        assert_eq!(ledger.note_from_leader(&answer(2)), Heard::Repeated);

        ledger.note_from_client(asking(request::ROUTE, 7), now + 2 * VERDICTS_FOR);
        assert_eq!(ledger.note_from_leader(&answer(7)), Heard::Other);
        assert_eq!(recapped(&mut ledger), [2, 1, 6]);
    }

    #[test]
    fn the_answer_to_a_check_is_not_repeated_however_it_is_marked() {
        let mut ledger = Ledger::default();
        for mark in ["true", "1"] {
            let mut answer = verdict(1);
            answer.fields.push_text("fromTransactionCheck", mark);
            ledger.note_from_client(answer, Instant::now());
        }
        assert!(recapped(&mut ledger).is_empty());
    }

    #[test]
    fn a_half_is_not_repeated_for_a_client_that_has_left() {
        let properties = [(properties::TRANSACTIONAL, "true")].into_iter().collect();
        let half = headers::Send { topic: "orders".into(), properties, ..Default::default() };
        let mut ledger = Ledger::default();
        ledger.note_from_client(Frame::request(request::SEND_V2, &half), Instant::now());
        ledger.note_from_client(verdict(2), Instant::now());
        assert_eq!(recapped(&mut ledger).len(), 2);
        assert_eq!(ledger.recap(true), encoded(&verdict(2)));
    }
}
