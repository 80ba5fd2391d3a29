//! What a relayed Remoting connection must tell a new leader, so that its client notices no change:
//! who the client is, what it has asked and not been answered, and its latest verdicts.
//!
//! A request that the old leader stored but did not answer is thus made twice, just as if the client
//! had tried again: a half joins its first, and a plain message is stored again.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::{Frame, Kind};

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
            Kind::OneWay
                if is_verdict && frame.fields.get("fromTransactionCheck") != Some("true") =>
            {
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
    pub fn recap(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.repeated = self.introductions.iter().map(|&(opaque, _)| opaque).collect();
        self.introductions.iter().for_each(|(_, frame)| bytes.extend(frame));
        self.unsettled.values().for_each(|frame| frame.encode(&mut bytes));
        bytes
    }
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
        let mut bytes = BytesMut::from(&ledger.recap()[..]);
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
}
