//! Pacing checks to what one producer can take.

use std::collections::VecDeque;
use std::time::Duration;

use halfmoon_protocol::{Position, Timestamp};

/// A Java producer queues 2,000 checks and drops the rest.
const WINDOW: usize = 1000;
/// After this long without an answer, a producer with a full window is not waited for.
const SILENT_AFTER: Duration = Duration::from_secs(3);
/// After this long its unanswered checks are taken to be lost.
const LOST_AFTER: Duration = Duration::from_secs(30);

/// The checks that a producer has not answered.
#[derive(Default)]
pub struct CheckWindow {
    unanswered: VecDeque<Position>,
    /// When it last answered, or last had nothing to answer.
    heard_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// It is working through a full window.
    Busy,
    Silent,
}

impl CheckWindow {
    pub fn readiness(&mut self, now: Timestamp) -> Readiness {
        let silence = now.since(self.heard_at);
        if silence >= LOST_AFTER {
            self.unanswered.clear();
        }
        match self.unanswered.len() {
            ..WINDOW => Readiness::Ready,
            _ if silence < SILENT_AFTER => Readiness::Busy,
            _ => Readiness::Silent,
        }
    }

    pub fn asked(&mut self, position: Position, now: Timestamp) {
        if self.unanswered.is_empty() {
            self.heard_at = now;
        }
        self.unanswered.push_back(position);
    }

    /// Frees the place of a check of `position`, and says whether there was one.
    pub fn answered(&mut self, position: Position, now: Timestamp) -> bool {
        let Some(index) = self.unanswered.iter().position(|&asked| asked == position) else {
            return false;
        };
        self.unanswered.remove(index);
        self.heard_at = now;
        true
    }

    /// Whether there is room for enough checks to be worth a round.
    pub fn is_half_empty(&self) -> bool {
        self.unanswered.len() == WINDOW / 2
    }
}
