//! One spell of reading one queue: the state that its reader shares with the messages handed out.
//!
//! Once a lease has ended it hands out nothing more, though its messages may still be in the inbox.

use std::collections::VecDeque;
use std::sync::Arc;

use halfmoon_protocol::QueueOffset;
use halfmoon_protocol::remoting::record::Record;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

use super::builder::Settings;
use super::window::Window;

/// A message whose turn has come.
pub(super) struct Ready {
    pub lease: Arc<Lease>,
    pub record: Arc<Record>,
    pub local_retries: u32,
}

/// A message that the application did not finish.
pub(super) struct Failed {
    pub record: Arc<Record>,
    pub local_retries: u32,
    pub gives_up: bool,
}

pub(super) struct Lease {
    state: Mutex<State>,
    /// Wakes the reader, when there is room again or the last message in work is back.
    changed: Notify,
    inbox: mpsc::UnboundedSender<Ready>,
    failures: mpsc::UnboundedSender<Failed>,
    prefetch: usize,
    is_ordered: bool,
}

struct State {
    window: Window,
    /// For an ordered consumer, the messages behind the one whose turn it is.
    held_back: VecDeque<Arc<Record>>,
    /// Messages that the application has, or whose failure is being reported.
    in_work: usize,
    has_ended: bool,
}

impl Lease {
    /// The window bounds both channels.
    pub fn new(
        start: QueueOffset,
        settings: &Settings,
        inbox: mpsc::UnboundedSender<Ready>,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<Failed>) {
        let (failures, failed) = mpsc::unbounded_channel();
        let (window, held_back) = (Window::new(start), VecDeque::new());
        let state = Mutex::new(State { window, held_back, in_work: 0, has_ended: false });
        let Settings { prefetch, is_ordered, .. } = *settings;
        let lease = Self { state, changed: Notify::new(), inbox, failures, prefetch, is_ordered };
        (Arc::new(lease), failed)
    }

    pub fn committable(&self) -> QueueOffset {
        self.state.lock().window.committable()
    }

    pub fn has_unfinished(&self) -> bool {
        self.state.lock().window.unfinished() > 0
    }

    /// Waits until more may be fetched, and says from where and how many.
    pub async fn room(&self) -> (QueueOffset, usize) {
        self.until(|state| {
            let room = state.window.room(self.prefetch);
            (room > 0).then_some((state.window.next(), room))
        })
        .await
    }

    /// Takes in what a pull found, up to `next`.
    pub fn admit(self: &Arc<Self>, records: Vec<Record>, next: QueueOffset) {
        let mut state = self.state.lock();
        for record in records {
            if !state.window.admit(record.offset, record.encoded_len()) {
                continue;
            }
            if self.is_ordered && state.window.unfinished() > 1 {
                state.held_back.push_back(Arc::new(record));
            } else {
                self.offer(Arc::new(record), 0);
            }
        }
        state.window.skip_to(next);
    }

    pub fn offer(self: &Arc<Self>, record: Arc<Record>, local_retries: u32) {
        // Without an inbox the consumer is shutting down, and the message stays unfinished.
        let _ = self.inbox.send(Ready { lease: Arc::clone(self), record, local_retries });
    }

    /// Says whether a message may still be handed out, and if so counts it as in work.
    pub fn begin_work(&self) -> bool {
        let mut state = self.state.lock();
        state.in_work += usize::from(!state.has_ended);
        !state.has_ended
    }

    /// Ends the work on a message, and lets the committed offset pass it.
    pub fn finish(self: &Arc<Self>, offset: QueueOffset) {
        let mut state = self.state.lock();
        let was_full = state.window.room(self.prefetch) == 0;
        state.window.finish(offset);
        state.in_work -= 1;
        if let Some(record) = state.held_back.pop_front() {
            self.offer(record, 0);
        }
        if was_full || state.has_ended {
            self.changed.notify_one();
        }
    }

    /// Ends the work on a message that stays unfinished.
    pub fn put_aside(&self) {
        self.state.lock().in_work -= 1;
        self.changed.notify_one();
    }

    /// Passes a message to the reader, still in work. If the reader is gone, it stays unfinished.
    pub fn fail(&self, failed: Failed) {
        let _ = self.failures.send(failed);
    }

    pub fn end(&self) {
        self.state.lock().has_ended = true;
    }

    /// Waits until no message is in work.
    pub async fn idle(&self) {
        self.until(|state| (state.in_work == 0).then_some(())).await;
    }

    async fn until<Value>(&self, look: impl Fn(&State) -> Option<Value>) -> Value {
        loop {
            if let Some(value) = look(&self.state.lock()) {
                return value;
            }
            self.changed.notified().await;
        }
    }
}
