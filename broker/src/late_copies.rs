//! Recognises a half that arrives after the client has given up on it, and has sent it again.
//!
//! A node that hung, or the network, can deliver a first attempt once the second is settled, when it
//! is too late to join it. The producer would answer its check with "commit", and publish it twice.
//! An application that sends one message object in two transactions looks the same, except that its
//! later half is also born later.

use std::time::Duration;

use halfmoon_protocol::Verdict;
use halfmoon_store::tables::OpenTransaction;
use halfmoon_store::{Happening, Result, Source, Store};

use crate::reads::{Delivery, originals_with_key};
use crate::rules::{Claim, Settle};

/// No client gives up sooner, so a half that arrived within this is spared the look-up.
const LATE: Duration = Duration::from_secs(1);
/// How far a producer's clock may be ahead of the broker's.
const SKEW: Duration = Duration::from_secs(60);
const LONGEST_DELAY: Duration = Duration::from_secs(3600);

/// The rollback for `half`, if it is a late copy. It counts as the answer to a check, so a commit
/// by its sender would still override it.
pub fn dismissal(store: &Store, open: &OpenTransaction, half: &Delivery) -> Result<Option<Settle>> {
    let message = half.message();
    let delay = open.stored_at.since(message.born_at);
    let Some(id) = message.id().filter(|_| open.checks == 0 && delay >= LATE) else {
        return Ok(None);
    };
    let since = open.stored_at - (delay.min(LONGEST_DELAY) + SKEW);
    for other in originals_with_key(store, id, since..=open.stored_at)? {
        if has_overtaken(store, &other?, half)? {
            return Ok(Some(Settle {
                position: half.position,
                claim: Some(Claim::new(&open.group, id)),
                verdict: Some(Verdict::Rollback),
                source: Source::Check,
                by: "the broker, as a late copy".into(),
            }));
        }
    }
    Ok(None)
}

fn has_overtaken(store: &Store, other: &Delivery, half: &Delivery) -> Result<bool> {
    let (first, late) = (other.message(), half.message());
    if other.position >= half.position || !first.has_content_of(late) {
        return Ok(false);
    }
    // A relay repeats an attempt as it was, and the client's own next one may have joined that.
    let was_resent = store.history(other.position)?.iter().any(|it| it.what == Happening::Resent);
    Ok(late.born_at < first.born_at || late.born_at == first.born_at && was_resent)
}
