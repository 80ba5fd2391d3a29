//! Producers and consumers that do everything which the broker must remember, and keep the ledger.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use halfmoon_protocol::remoting::codes::request;
use halfmoon_protocol::remoting::headers::{self, CommitOffset, SendBack, Sent};
use halfmoon_protocol::remoting::{Frame, Kind};
use halfmoon_protocol::{OffsetId, Verdict, names, properties};
use halfmoon_tests::eventually;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::ledger::{Fate, Ledger};
use crate::wire::{self, Answer, GROUP, PRODUCERS, QUEUES, TOPIC, Unanswered, Wire};

const SENDERS: usize = 16;
const PAUSE: Duration = Duration::from_millis(5);

pub struct Load {
    shared: Arc<Shared>,
    clients: JoinSet<()>,
}

#[derive(Default)]
struct Shared {
    ledger: Mutex<Ledger>,
    sends: AtomicUsize,
    is_stopping: AtomicBool,
    troubles: Mutex<Troubles>,
}

/// What the clients had to put up with.
#[derive(Clone, Debug, Default)]
pub struct Troubles {
    pub of_sends: Vec<Unanswered>,
    /// Of verdicts, pulls, failure reports and offsets.
    pub of_the_rest: Vec<Unanswered>,
    pub slowest_send: Duration,
}

impl Load {
    pub fn start(address: SocketAddr, ledger: Ledger) -> Self {
        let shared = Arc::new(Shared { ledger: ledger.into(), ..Shared::default() });
        let mut clients = JoinSet::new();
        let roles = (0..QUEUES).map(Some).chain([None; SENDERS]);
        for consumes in roles {
            clients.spawn(shared.clone().run_client(address, consumes));
        }
        Self { shared, clients }
    }

    /// Waits until this many more sends are acknowledged.
    pub async fn sends(&self, more: usize) {
        let goal = self.shared.sends.load(Relaxed) + more;
        eventually("sends to be acknowledged", async || self.shared.sends.load(Relaxed) >= goal)
            .await;
    }

    pub fn refused_sends(&self) -> usize {
        self.shared.troubles.lock().of_sends.len()
    }

    /// The ledger as it stands.
    pub fn ledger(&self) -> Ledger {
        self.shared.ledger.lock().clone()
    }

    /// Lets each client finish what it is doing.
    pub async fn stop(self) -> (Ledger, Troubles) {
        self.shared.is_stopping.store(true, Relaxed);
        self.clients.join_all().await;
        let shared = Arc::into_inner(self.shared).unwrap();
        (shared.ledger.into_inner(), shared.troubles.into_inner())
    }
}

impl Shared {
    async fn run_client(self: Arc<Self>, address: SocketAddr, consumes: Option<u16>) {
        let Ok(mut wire) = Wire::connect(address).await else { return };
        while !self.is_stopping.load(Relaxed) {
            let outcome = match consumes {
                Some(queue) => self.consume(&mut wire, queue).await,
                None => self.produce(&mut wire).await,
            };
            let Err(trouble) = outcome else { continue };
            self.troubles.lock().of_the_rest.push(trouble.clone());
            if trouble == Unanswered::Closed {
                return;
            }
            sleep(PAUSE).await;
        }
    }

    async fn produce(&self, wire: &mut Wire) -> Answer<()> {
        let verdict = match fastrand::u8(..10) {
            0..2 => None,
            2..4 => Some(Verdict::Rollback),
            _ => Some(Verdict::Commit),
        };
        let (number, send, used_up_to) = {
            let mut ledger = self.ledger.lock();
            let number = ledger.invent(verdict);
            let send = send(number, verdict.is_some());
            (number, send.with_body(ledger.messages[number].body.clone()), ledger.used_up_to())
        };
        let began = Instant::now();
        let sent: Sent = match wire.call(send).await {
            Ok(answer) => answer.header().unwrap(),
            Err(Unanswered::Closed) => return Err(Unanswered::Closed),
            Err(refusal) => {
                self.troubles.lock().of_sends.push(refusal);
                sleep(10 * PAUSE).await;
                return Ok(());
            }
        };
        let position = sent.offset_ids.parse::<OffsetId>().unwrap().position;
        self.ledger.lock().stored(number, position, used_up_to);
        self.sends.fetch_add(1, Relaxed);
        {
            let slowest = &mut self.troubles.lock().slowest_send;
            *slowest = began.elapsed().max(*slowest);
        }

        // Some halves stay open through the fault.
        let Some(verdict) = verdict.filter(|_| fastrand::u8(..20) > 0) else { return Ok(()) };
        let verdict = wire::verdict(number, position, verdict);
        self.ledger.lock().messages[number].asked.settled = true;
        if fastrand::u8(..4) == 0 {
            return wire.write(Frame { kind: Kind::OneWay, ..verdict }).await;
        }
        wire.call(verdict).await?;
        self.ledger.lock().messages[number].promised.settled = true;
        Ok(())
    }

    /// Pulls a page, reports its failures, and moves the group's offset past it.
    async fn consume(&self, wire: &mut Wire, id: u16) -> Answer<()> {
        let queue = wire::queue(TOPIC, id);
        let from = wire.progress(&queue).await?;
        let records = wire.pull(&queue, from).await?;
        let mut numbers = Vec::new();
        for record in &records {
            let Some(number) = self.ledger.lock().delivered(record) else { continue };
            numbers.push(number);
            let delay_level = match self.ledger.lock().messages[number].fate {
                Fate::Handled => continue,
                Fate::Retried => 0,
                Fate::GivenUp => -1,
            };
            let (group, position) = (GROUP.into(), record.position);
            let report = SendBack { group, position, delay_level, ..Default::default() };
            self.ledger.lock().messages[number].asked.failure_reported = true;
            wire.call(Frame::request(request::SEND_BACK, &report)).await?;
            self.ledger.lock().messages[number].promised.failure_reported = true;
        }
        let Some(last) = records.last() else {
            sleep(PAUSE).await;
            return Ok(());
        };
        let (topic, offset) = (queue.topic, last.offset.next().0 as i64);
        let commit = CommitOffset { group: GROUP.into(), topic, queue: queue.queue, offset };
        numbers.iter().for_each(|&it| self.ledger.lock().messages[it].asked.consumed = true);
        wire.call(Frame::request(request::COMMIT_OFFSET, &commit)).await?;
        numbers.iter().for_each(|&it| self.ledger.lock().messages[it].promised.consumed = true);
        Ok(())
    }
}

fn send(number: usize, is_half: bool) -> Frame {
    let id = number.to_string();
    let mut marks = vec![(properties::ID, id.as_str())];
    if is_half {
        marks
            .extend([(properties::TRANSACTIONAL, "true"), (properties::PRODUCER_GROUP, PRODUCERS)]);
    }
    if fastrand::u8(..10) == 0 {
        marks.push((properties::DELAY_LEVEL, "1"));
    }
    let header = headers::Send {
        topic: TOPIC.into(),
        default_topic: Some(names::AUTO_CREATE_TOPIC.into()),
        default_queues: Some(QUEUES.into()),
        queue: fastrand::u16(..QUEUES).into(),
        properties: marks.into_iter().collect(),
        ..Default::default()
    };
    Frame::request(request::SEND_V2, &header)
}
