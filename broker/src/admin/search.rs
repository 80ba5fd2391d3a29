//! Finding messages: by id through the index, or by a filter, a bounded stretch at a time.

use std::time::{Duration, Instant};

use halfmoon_protocol::api::{self, Reason};
use halfmoon_protocol::filter::Filter;
use halfmoon_protocol::{Message, OffsetId, Position, Timestamp, properties};
use halfmoon_store::{Result, Store};

use super::AdminError;
use crate::reads::{self, Delivery};

pub const DEFAULT_PAGE_ITEMS: usize = 100;
/// How long one stretch searches, so that a filter which matches little still answers quickly.
const STRETCH_TIME: Duration = Duration::from_millis(50);
/// A stretch looks at this many however slow the machine is.
const LEAST_EXAMINED: u64 = 16;
/// A key that more messages have is no help in finding them.
const MOST_WITH_KEY: usize = 10_000;

/// How many items `page` asks for.
pub fn limit(page: api::PageRequest) -> super::Result<usize> {
    let limit = page.limit.unwrap_or(DEFAULT_PAGE_ITEMS);
    (1..=api::PAGE_ITEMS).contains(&limit).then_some(limit).ok_or(AdminError::ItemCount(limit))
}

/// What a filter is applied to.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    DeadLetters,
    Transactions,
}

/// A filter that is ready for use.
#[derive(Clone)]
pub struct Matcher {
    pub filter: api::Filter,
    tags: Filter,
    sql: Filter,
}

impl Matcher {
    pub fn new(filter: api::Filter, subject: Subject) -> super::Result<Self> {
        let api::Filter { topic, tag, key, sql, producer_group, .. } = &filter;
        let (topic, producer_group) = (topic.as_deref(), producer_group.as_deref());
        let texts = [topic, tag.as_deref(), key.as_deref(), sql.as_deref(), producer_group];
        // Most likely a script's variable is unset, and must not come to mean every message.
        let is_blank = |text: &str| text.chars().all(|it| it.is_whitespace() || it == '|');
        if texts.into_iter().flatten().any(is_blank) {
            return Err(AdminError::Invalid("a condition is blank; fill it in, or leave it out"));
        }
        let reasons_subject = filter.reason.map(|reason| match reason {
            Reason::RetriesExhausted
            | Reason::GivenUp
            | Reason::MixedSubscriptions
            | Reason::UnreadableBody => Subject::DeadLetters,
            _ => Subject::Transactions,
        });
        let states_subject = filter.state.map(|_| Subject::Transactions);
        if [reasons_subject, states_subject].into_iter().flatten().any(|other| other != subject) {
            return Err(AdminError::Invalid(
                "nothing of this kind has that reason or state; see a list for those that occur",
            ));
        }
        if filter.state == Some(api::TransactionState::Settled) {
            return Err(AdminError::Invalid(
                "settled transactions are not listed; find one with `halfmoon msg trace`",
            ));
        }
        let parse = |language, text: &Option<String>| {
            text.as_ref().map_or(Ok(Filter::All), |text| Filter::parse(Some(language), text))
        };
        Ok(Self { tags: parse("TAG", tag)?, sql: parse("SQL92", sql)?, filter })
    }

    pub fn wants_time(&self, at: Timestamp) -> bool {
        let api::Filter { since, until, .. } = self.filter;
        since.is_none_or(|since| since <= at) && until.is_none_or(|until| at <= until)
    }

    pub fn wants(&self, message: &Message) -> bool {
        let api::Filter { topic, key, producer_group, .. } = &self.filter;
        let producer = || message.properties.get(properties::PRODUCER_GROUP);
        topic.as_ref().is_none_or(|topic| topic.trim() == message.original_topic())
            && key.as_ref().is_none_or(|key| message.keys().any(|has| has == key.trim()))
            && producer_group.as_ref().is_none_or(|group| producer() == Some(group.trim()))
            && self.tags.matches(&message.properties)
            && self.sql.matches(&message.properties)
    }

    /// The only positions from `from` on that can match, in order, if the index knows them.
    pub fn narrowed(&self, store: &Store, from: Position) -> Result<Option<Vec<Position>>> {
        let Some(key) = &self.filter.key else { return Ok(None) };
        let found = store.look_up(key.trim(), Timestamp::ALWAYS)?.take(MOST_WITH_KEY + 1);
        let mut found = found.collect::<Result<Vec<_>>>()?;
        if found.len() > MOST_WITH_KEY {
            return Ok(None);
        }
        found.retain(|&position| position >= from);
        found.sort_unstable();
        Ok(Some(found))
    }
}

/// Candidates in order of position, each with what its table says of it.
pub type Rows<'a, Row> = Box<dyn Iterator<Item = Result<(Position, Row)>> + 'a>;

/// Whether a search is to go on.
#[derive(Clone, Copy, PartialEq)]
pub enum Room {
    Left,
    Full,
}

/// Adds `item` to a page that holds up to `limit`.
pub fn push<Item>(items: &mut Vec<Item>, item: Item, limit: usize) -> Result<Room> {
    items.push(item);
    Ok(if items.len() < limit { Room::Left } else { Room::Full })
}

/// How far one stretch of a search got.
#[derive(Default)]
pub struct Stretch {
    pub examined: u64,
    pub next: Option<Position>,
}

impl Stretch {
    /// Shows `rows` to `visit` until that is full or the time is up.
    pub fn walk<Row>(
        rows: impl Iterator<Item = Result<(Position, Row)>>,
        mut visit: impl FnMut(Position, Row) -> Result<Room>,
    ) -> Result<Self> {
        let (started, mut examined, mut room) = (Instant::now(), 0, Room::Left);
        for row in rows {
            let (position, row) = row?;
            let is_late = examined >= LEAST_EXAMINED && started.elapsed() > STRETCH_TIME;
            if room == Room::Full || is_late {
                return Ok(Self { examined, next: Some(position) });
            }
            examined += 1;
            room = visit(position, row)?;
        }
        Ok(Self { examined, next: None })
    }

    pub fn page<Item>(self, items: Vec<Item>) -> api::Page<Item> {
        api::Page { items, next: self.next.map(|next| next.0) }
    }
}

/// The originals that have `text` as their id or as a key and that are `wanted`, newest first, and
/// whether the search was cut short. An id may be in either case, or be the offset id of any of a
/// message's records: both kinds are hexadecimal.
pub fn find(
    store: &Store,
    text: &str,
    most: usize,
    mut wanted: impl FnMut(&Delivery, Match) -> Result<bool>,
    mut keep: impl FnMut(Delivery) -> Result<()>,
) -> Result<bool> {
    let (text, mut kept) = (text.trim(), 0);
    let capitals = text.to_uppercase();
    for spelling in [text].into_iter().chain((capitals != text).then_some(&*capitals)) {
        let originals = reads::originals_with_key(store, spelling, Timestamp::ALWAYS)?;
        for (examined, original) in originals.enumerate() {
            let original = original?;
            let by = if original.message().id() == Some(spelling) { Match::Id } else { Match::Key };
            if examined == MOST_WITH_KEY {
                return Ok(true);
            }
            if (by == Match::Id || spelling == text) && wanted(&original, by)? {
                if kept == most {
                    return Ok(true);
                }
                kept += 1;
                keep(original)?;
            }
        }
    }
    let mut reader = store.reader();
    if let (0, Ok(OffsetId { position, .. })) = (kept, text.parse())
        && reader.record(position)?.is_some()
        && let Some(named) = Delivery::unless_expired(&mut reader, position)?
        && let Some(original) =
            Delivery::unless_expired(&mut reader, named.first.unwrap_or(position))?
        && wanted(&original, Match::Id)?
    {
        keep(original)?;
    }
    Ok(false)
}

/// What a message was found by.
#[derive(Clone, Copy, PartialEq)]
pub enum Match {
    Id,
    Key,
}
