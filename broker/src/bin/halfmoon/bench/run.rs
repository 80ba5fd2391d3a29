//! The state that a run's senders and consumers share, and how each event is counted.

use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use hdrhistogram::Histogram;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::audit::Audit;
use super::stamp::Stamp;
use super::workload::{Mode, Workload};

/// Senders wait while this many messages are undelivered. A broker that takes sends faster than it
/// delivers them would otherwise spend the run on messages that never count.
const MAX_UNDELIVERED: usize = 10_000;
/// A longer silence is a broker waiting for its next scan, which is no measure of its speed.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Run {
    pub workload: Workload,
    pub id: u32,
    /// A permit for each message that is due, in a run at a fixed rate.
    pub due: Semaphore,
    /// A permit for each further message that may be undelivered.
    room: Semaphore,
    pub tally: Mutex<Tally>,
}

pub struct Tally {
    pub started: Instant,
    pub started_at: SystemTime,
    pub audit: Audit,
    pub sent: u64,
    pub acknowledged: u64,
    pub checks: u64,
    /// The messages that every group has, warm-up included.
    pub counted: u64,
    /// Those of them that arrived in each second after the warm-up.
    pub each_second: Vec<u64>,
    last_acknowledged: Duration,
    last_counted: Duration,
    /// The time from the first of them to the last, without long pauses.
    pub busy: Duration,
    /// The most acknowledged messages that had yet to count. Retries wait only once sent back.
    pub most_waiting: u64,
    retries_waiting: u64,
    pub drained: u64,
    pub drained_each_second: Vec<u64>,
    /// In microseconds, as is the next.
    pub send_latency: Histogram<u64>,
    pub delivery_latency: Histogram<u64>,
}

impl Run {
    pub fn new(workload: Workload) -> Self {
        let histogram = || Histogram::new(3).expect("three digits are within its range");
        let tally = Tally {
            started: Instant::now(),
            started_at: SystemTime::now(),
            audit: Audit::new(workload.groups.into(), workload.ordered),
            sent: 0,
            acknowledged: 0,
            checks: 0,
            counted: 0,
            each_second: Vec::new(),
            last_acknowledged: Duration::ZERO,
            last_counted: Duration::ZERO,
            busy: Duration::ZERO,
            most_waiting: 0,
            retries_waiting: 0,
            drained: 0,
            drained_each_second: Vec::new(),
            send_latency: histogram(),
            delivery_latency: histogram(),
        };
        let in_flight = workload.lanes() as usize * usize::from(workload.batch);
        let room = match workload.is_deferred() {
            true => Semaphore::MAX_PERMITS,
            false => MAX_UNDELIVERED + in_flight,
        };
        let (due, room) = (Semaphore::new(0), Semaphore::new(room));
        Self { workload, id: fastrand::u32(..), due, room, tally: Mutex::new(tally) }
    }

    /// Starts the clock, once everything is connected.
    pub fn start(&self) -> Instant {
        let mut tally = self.tally.lock();
        (tally.started, tally.started_at) = (Instant::now(), SystemTime::now());
        tally.started
    }

    pub fn stop_sending(&self) {
        self.due.close();
        self.room.close();
    }

    /// Whether deliveries are owed, and nothing has happened for longer than the run will wait.
    pub fn has_stalled(&self) -> bool {
        let (workload, tally) = (&self.workload, self.tally.lock());
        let all_due =
            tally.last_acknowledged + workload.timer().or(workload.delay).unwrap_or_default();
        let deadline = all_due.max(tally.last_counted) + workload.patience;
        tally.audit.owed() > 0 && tally.started.elapsed() > deadline
    }

    /// Waits for the turn of the next send, and gives its messages' sequences and when it was due.
    pub async fn next_send(&self) -> Option<(Range<u64>, Duration)> {
        let Workload { batch, rate, .. } = self.workload;
        if rate.is_some() {
            self.due.acquire_many(batch.into()).await.ok()?.forget();
        }
        self.room.acquire_many(batch.into()).await.ok()?.forget();
        let mut tally = self.tally.lock();
        let end = (tally.sent + u64::from(batch)).min(self.workload.count().unwrap_or(u64::MAX));
        let sequences = std::mem::replace(&mut tally.sent, end)..end;
        if sequences.is_empty() {
            self.stop_sending();
            return None;
        }
        for sequence in sequences.clone() {
            match self.workload.is_wanted(sequence) {
                true => tally.audit.expect(),
                false => self.room.add_permits(1),
            }
        }
        let due = match rate {
            Some(rate) => Duration::from_secs(end) / rate,
            None => tally.started.elapsed(),
        };
        Some((sequences, due))
    }

    pub fn acknowledge(&self, sequences: Range<u64>, due: Duration) {
        let mut tally = self.tally.lock();
        let now = tally.started.elapsed();
        tally.last_acknowledged = now;
        tally.acknowledged += sequences.end - sequences.start;
        if self.workload.mode != Mode::Retries {
            tally.most_waiting =
                tally.most_waiting.max(tally.acknowledged.saturating_sub(tally.counted));
        }
        if due >= self.workload.warm_up() {
            record(&mut tally.send_latency, now.saturating_sub(due));
        }
        if self.workload.groups == 0 {
            let stored = sequences.filter(|&sequence| self.workload.is_wanted(sequence));
            stored.for_each(|_| self.count(&mut tally, now));
        }
    }

    /// The stamp of a message that is intact and of this run.
    pub fn recognize(&self, body: &[u8]) -> Option<Stamp> {
        let stamp = Stamp::read(body);
        if stamp.is_none() {
            self.tally.lock().audit.faults.damaged += 1;
        }
        stamp.filter(|stamp| stamp.run == self.id)
    }

    /// Whether to commit the half with this body. What an interrupted run left open is rolled back.
    pub fn answer_check(&self, body: &[u8]) -> bool {
        let Some(stamp) = self.recognize(body) else { return false };
        self.tally.lock().checks += 1;
        self.workload.commits(stamp.sequence)
    }

    pub fn send_back(&self) {
        let mut tally = self.tally.lock();
        tally.retries_waiting += 1;
        tally.most_waiting = tally.most_waiting.max(tally.retries_waiting);
    }

    /// Counts one message of the backlog.
    pub fn drain(&self, tally: &mut Tally) {
        tally.drained += 1;
        let now = tally.started.elapsed();
        self.add_to_second(&mut tally.drained_each_second, now);
    }

    pub fn receive(&self, group: usize, stamp: Stamp) {
        let mut tally = self.tally.lock();
        tally.retries_waiting = tally.retries_waiting.saturating_sub(1);
        let is_wanted = stamp.sequence < tally.sent && self.workload.is_wanted(stamp.sequence);
        if !tally.audit.receive(group, stamp, is_wanted) {
            return;
        }
        let now = tally.started.elapsed();
        if stamp.due >= self.workload.warm_up() {
            record(&mut tally.delivery_latency, now.saturating_sub(stamp.due));
        }
        self.count(&mut tally, now);
    }

    fn count(&self, tally: &mut Tally, now: Duration) {
        let pause = now - std::mem::replace(&mut tally.last_counted, now);
        if tally.counted > 0 && pause <= LONGEST_PAUSE {
            tally.busy += pause;
        }
        tally.counted += 1;
        self.add_to_second(&mut tally.each_second, now);
        self.room.add_permits(1);
    }

    fn add_to_second(&self, seconds: &mut Vec<u64>, now: Duration) {
        if let Some(measured) = now.checked_sub(self.workload.warm_up()) {
            let second = measured.as_secs() as usize;
            seconds.resize(second + 1, 0);
            seconds[second] += 1;
        }
    }
}

fn record(histogram: &mut Histogram<u64>, latency: Duration) {
    histogram.record(latency.as_micros() as u64).expect("the histogram grows as needed");
}
