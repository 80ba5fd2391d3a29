//! The one thread that changes anything: it applies commands, syncs them, and then releases what
//! waited for them.
//!
//! Commands that arrive during one sync share the next, so load grows the batch and not the number
//! of syncs, and an idle broker adds no delay. After a failed write nobody knows what reached the
//! disk, so the writer stops, and with it the broker; a restart recovers from what is there.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};

use halfmoon_protocol::Timestamp;
use tokio::sync::oneshot;

use crate::broker::Broker;
use crate::rules::{Command, Effect, Outcome, Refusal, State, Tally, Tick};

/// A larger batch would save no syncs worth having, and keep its first reply waiting.
pub const BATCH_BYTES: usize = 4 << 20;
/// How much may wait for the writer before new sends are refused.
const QUEUE_BYTES: usize = 64 << 20;
/// How much may wait before nothing more is read. The difference is room for what is never refused.
const FULL_BYTES: usize = 128 << 20;
/// Bounds how late a timer fires after the clock has been set forward.
pub const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// The broker's clock.
pub fn now() -> Timestamp {
    SystemTime::now().into()
}

/// What became of each command of a submission, in order.
pub type Outcomes = Vec<Result<Outcome, Refusal>>;

/// Commands that are applied together.
pub struct Submission {
    pub commands: Vec<Command>,
    /// Roughly the memory that they hold.
    pub bytes: usize,
    /// Dropped without a value if the writer has stopped.
    pub reply: oneshot::Sender<Outcomes>,
}

/// What a batch leaves to do once it is durable.
#[derive(Default)]
pub struct Durable {
    pub effects: Vec<Effect>,
    pub tallies: Vec<Tally>,
    /// The time to write and sync it, if it had messages or rows.
    pub took: Option<Duration>,
}

/// The way to the writer.
#[derive(Clone)]
pub struct Queue {
    /// `None` asks the writer to stop.
    send: Arc<dyn Fn(Option<Submission>) + Send + Sync>,
    queued_bytes: Arc<AtomicUsize>,
}

impl Queue {
    pub fn to(send: impl Fn(Option<Submission>) + Send + Sync + 'static) -> Self {
        Self { send: Arc::new(send), queued_bytes: Arc::default() }
    }

    /// Submissions of this size are durable.
    pub fn note_done(&self, bytes: usize) {
        self.queued_bytes.fetch_sub(bytes, Relaxed);
    }

    pub fn push(&self, submission: Submission) {
        self.queued_bytes.fetch_add(submission.bytes, Relaxed);
        (self.send)(Some(submission));
    }

    /// Whether the disk has fallen so far behind that no new work should be started.
    pub fn is_overloaded(&self) -> bool {
        self.queued_bytes.load(Relaxed) > QUEUE_BYTES
    }

    /// Whether even verdicts should stay in their sockets for now.
    pub fn is_full(&self) -> bool {
        self.queued_bytes.load(Relaxed) > FULL_BYTES
    }

    /// Counts `bytes` as queued for as long as the result lives, for what is on its way here.
    pub fn expect(&self, bytes: usize) -> impl Drop + use<> {
        struct Expected(Arc<AtomicUsize>, usize);
        impl Drop for Expected {
            fn drop(&mut self) {
                self.0.fetch_sub(self.1, Relaxed);
            }
        }
        self.queued_bytes.fetch_add(bytes, Relaxed);
        Expected(self.queued_bytes.clone(), bytes)
    }

    /// A guard whose end stops the writer, once that has finished everything queued before.
    pub fn close_on_drop(&self) -> impl Drop + use<> {
        struct Closer(Queue);
        impl Drop for Closer {
            fn drop(&mut self) {
                (self.0.send)(None);
            }
        }
        Closer(self.clone())
    }
}

pub struct Writer {
    state: State,
    receiver: mpsc::Receiver<Option<Submission>>,
}

impl Writer {
    pub fn new(state: State) -> (Self, Queue) {
        let (sender, receiver) = mpsc::channel();
        let queue = Queue::to(move |submission| _ = sender.send(submission));
        (Self { state, receiver }, queue)
    }

    /// Blocks until the queue is closed or a write fails.
    pub fn run(mut self, broker: &Broker) -> halfmoon_store::Result<()> {
        let mut replies = Vec::new();
        let mut is_closed = false;
        while !is_closed {
            let sleep = self.state.next_tick().since(now()).min(LONGEST_SLEEP);
            let mut next = self.receiver.recv_timeout(sleep);
            let now = now();
            if self.state.next_tick() <= now {
                _ = self.state.apply(Tick.into(), now)?;
            }
            let mut taken_bytes = 0;
            while let Ok(Some(Submission { commands, bytes, reply })) = next {
                let outcomes = commands.into_iter().map(|command| self.state.apply(command, now));
                replies.push((reply, outcomes.collect::<Result<Outcomes, _>>()?));
                taken_bytes += bytes;
                next = match self.state.batch_bytes().max(taken_bytes) < BATCH_BYTES {
                    true => self.receiver.try_recv().map_err(|_| RecvTimeoutError::Timeout),
                    false => Err(RecvTimeoutError::Timeout),
                };
            }
            is_closed = matches!(next, Ok(None) | Err(RecvTimeoutError::Disconnected));

            let (began, has_writes) = (Instant::now(), self.state.batch_bytes() > 0);
            let (effects, tallies) = (self.state.commit()?, self.state.take_tallies());
            let took = (has_writes || !tallies.is_empty()).then(|| began.elapsed());
            broker.release(Durable { effects, tallies, took }, || {
                broker.writer.note_done(taken_bytes);
                for (reply, outcomes) in replies.drain(..) {
                    _ = reply.send(outcomes);
                }
                // On a shared core the replies would otherwise wait for all of the next batch.
                std::thread::yield_now();
            });
        }
        Ok(())
    }
}
