//! What stands in for the writer on a leader: it turns queued commands into entries of the log, and
//! releases what waited for each once a majority has synced it and this node has applied it.
//!
//! Commands that arrive while entries are under way share the next, so load grows the entry. If the
//! fate of one is unknown the proposer ends, and whoever waited gets no answer rather than a guess.

use std::sync::Arc;

use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use halfmoon_protocol::Timestamp;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::raft::{Applied, Consensus, Entry, Leader};
use crate::broker::Broker;
use crate::rules::{Command, Tick};
use crate::writer::{BATCH_BYTES, LONGEST_SLEEP, Outcomes, Submission, now};

/// One is being replicated while the one before is applied. More would only make each smaller.
const ENTRIES_UNDER_WAY: usize = 2;

/// Who waits for one entry.
#[derive(Default)]
struct Waiting {
    has_tick: bool,
    /// Each with its number of commands.
    replies: Vec<(oneshot::Sender<Outcomes>, usize)>,
    bytes: usize,
}

pub fn batch(commands: &[Command]) -> Entry {
    let bytes = postcard::to_stdvec(commands).expect("every command can be encoded");
    // An entry that cannot be read would stop every node, at every start. Better only this one, once.
    postcard::from_bytes::<Vec<Command>>(&bytes).expect("every command can be decoded");
    Entry::Batch { now: now(), commands: bytes.into() }
}

/// Runs until an entry fails.
pub async fn run(
    consensus: Consensus,
    leader: Leader,
    broker: Arc<Broker>,
    mut submissions: mpsc::UnboundedReceiver<Submission>,
) {
    let (mut under_way, mut next_tick) = (FuturesOrdered::new(), Timestamp(0));
    let mut is_ticking = false;
    loop {
        let has_room = under_way.len() < ENTRIES_UNDER_WAY;
        let until_tick = next_tick.since(now()).min(LONGEST_SLEEP);
        let mut next = tokio::select! {
            biased;
            Some((applied, waiting)) = under_way.next() => {
                let (Some(applied), waiting): (Option<Applied>, Waiting) = (applied, waiting) else {
                    return;
                };
                is_ticking &= !waiting.has_tick;
                next_tick = applied.next_tick;
                waiting.release(applied, &broker);
                continue;
            }
            Some(submission) = submissions.recv(), if has_room => Some(submission),
            () = sleep(until_tick), if has_room && !is_ticking => None,
        };
        let mut waiting =
            Waiting { has_tick: !is_ticking && next_tick <= now(), ..Waiting::default() };
        let mut commands = Vec::from_iter(waiting.has_tick.then(|| Tick.into()));
        is_ticking |= waiting.has_tick;
        while let Some(submission) = next {
            waiting.replies.push((submission.reply, submission.commands.len()));
            waiting.bytes += submission.bytes;
            commands.extend(submission.commands);
            next = if waiting.bytes < BATCH_BYTES { submissions.try_recv().ok() } else { None };
        }
        if commands.is_empty() && (under_way.is_empty() || waiting.replies.is_empty()) {
            waiting.release(Applied::default(), &broker);
        } else {
            let applied = consensus.propose(&leader, batch(&commands)).await;
            under_way.push_back(applied.map(|applied| (applied, waiting)));
        }
    }
}

impl Waiting {
    fn release(self, applied: Applied, broker: &Broker) {
        broker.release(applied.durable.unwrap_or_default(), || {
            broker.writer.note_done(self.bytes);
            let mut outcomes = applied.outcomes.into_iter().skip(self.has_tick.into());
            for (reply, count) in self.replies {
                _ = reply.send(outcomes.by_ref().take(count).collect());
            }
        });
    }
}
