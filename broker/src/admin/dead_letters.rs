//! Listing dead letters, a page at a time, and choosing who closes them by reading them.

use halfmoon_protocol::api::{self, Act, Reason};
use halfmoon_protocol::{Message, Position};
use halfmoon_store::tables::{Actor, DeadLetter, DeadLetterCounts, DeadLetters, DeadReason};
use halfmoon_store::{GroupId, Store};

use super::search::{self, Matcher, Room, Rows, Stretch, Subject};
use super::{Admin, Result};
use crate::reads::Delivery;
use crate::rules::SetDeadLetterReader;

impl Admin {
    /// One page of a group's open dead letters, in the order in which the messages were sent.
    pub async fn dead_letters(
        &self,
        group: &str,
        filter: api::Filter,
        page: api::PageRequest,
    ) -> Result<api::Page<api::DeadLetter>> {
        let (group, limit) = (self.find_group(group)?.id, search::limit(page)?);
        let matcher = Matcher::new(filter, Subject::DeadLetters)?;
        self.read(move |admin, store| {
            let (from, mut items) = (Position(page.from.unwrap_or(0)), Vec::new());
            let stretch = walk(store, group, &matcher, from, |first, dead, message| {
                search::push(&mut items, admin.describe_letter(first, dead, message), limit)
            })?;
            Ok(stretch.page(items))
        })
        .await
    }

    /// Has a group's dead letters closed as `reader` consumes them, or no longer.
    pub async fn set_dead_letter_reader(
        &self,
        group: &str,
        api::DeadLetterReader { reader }: api::DeadLetterReader,
        actor: Actor,
    ) -> Result<api::GroupDetail> {
        let group = self.find_group(group)?.name.clone();
        let detail =
            format!("dead letters are closed by {}", reader.as_deref().unwrap_or("no reader"));
        let command = SetDeadLetterReader { group: group.clone(), reader };
        self.audited(actor, Act::ConfigureGroup, &group, detail, command).await?;
        self.group(&group).await
    }

    pub(super) fn describe_letter(
        &self,
        first_position: Position,
        dead: &DeadLetter,
        message: &Message,
    ) -> api::DeadLetter {
        let (id, offset_id) = self.ids(dead.letter, message);
        api::DeadLetter {
            id,
            offset_id,
            topic: message.original_topic().into(),
            tag: message.tag().map(Into::into),
            keys: message.keys().map(Into::into).collect(),
            deliveries: dead.deliveries,
            reason: reason(dead.reason),
            dead_at: dead.died_at,
            first_position,
            shard: None,
        }
    }
}

/// How many dead letters `group` has open.
pub fn count(store: &Store, group: GroupId) -> halfmoon_store::Result<u64> {
    Ok(store.get::<DeadLetterCounts>(&group)?.map_or(0, |count| count.open))
}

pub fn reason(reason: DeadReason) -> Reason {
    match reason {
        DeadReason::RetriesExhausted => Reason::RetriesExhausted,
        DeadReason::GivenUp => Reason::GivenUp,
        DeadReason::MixedSubscriptions => Reason::MixedSubscriptions,
        DeadReason::UnreadableBody => Reason::UnreadableBody,
    }
}

/// Hands one stretch of the matching dead letters to `take`, each with its first position. Reading
/// their messages also warms them for the writer.
pub fn walk(
    store: &Store,
    group: GroupId,
    matcher: &Matcher,
    from: Position,
    mut take: impl FnMut(Position, &DeadLetter, &Message) -> halfmoon_store::Result<Room>,
) -> halfmoon_store::Result<Stretch> {
    let Some(count) = store.get::<DeadLetterCounts>(&group)? else { return Ok(Stretch::default()) };
    let from = from.max(count.first);
    let rows: Rows<'_, DeadLetter> = match matcher.narrowed(store, from)? {
        Some(positions) => Box::new(positions.into_iter().filter_map(move |first| {
            let dead = store.get::<DeadLetters>(&(group, first)).transpose()?;
            Some(dead.map(|dead| (first, dead)))
        })),
        None => {
            let rows = store.scan::<DeadLetters>((group, from)..=(group, Position(u64::MAX)));
            Box::new(rows.map(|row| row.map(|((_, first), dead)| (first, dead))))
        }
    };
    let mut reader = store.reader();
    Stretch::walk(rows, |first, dead| {
        let has_reason = matcher.filter.reason.is_none_or(|wanted| wanted == reason(dead.reason));
        if !has_reason || !matcher.wants_time(dead.died_at) {
            return Ok(Room::Left);
        }
        let Some(delivery) = Delivery::unless_expired(&mut reader, first)? else {
            return Ok(Room::Left);
        };
        let message = delivery.message();
        if matcher.wants(message) { take(first, &dead, message) } else { Ok(Room::Left) }
    })
}
