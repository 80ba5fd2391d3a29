//! From a request for a job to the messages that it means.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::SystemTime;

use halfmoon_protocol::api::{self, Action, TransactionState};
use halfmoon_protocol::{Message, Position, Timestamp};
use halfmoon_store::tables::{Actor, DeadLetters, Order, Selection, Task};
use halfmoon_store::{Error, Event, Happening, Store};
use itertools::Itertools;
use serde_json::Value;

use crate::admin::search::{self, Match, Matcher, Room, Stretch, Subject};
use crate::admin::{Admin, AdminError, Result, counts, dead_letters, transactions};
use crate::reads::Delivery;

/// The most messages that a request's ids may name, as producers can use one id many times.
const MOST_NAMED: usize = 10_000;
const IDS_DESCRIBED: usize = 3;

impl Admin {
    pub(super) async fn order(&self, new: api::NewJob, actor: Actor) -> Result<Order> {
        let api::NewJob { action, group, ids, mut filter, all, rate } = new;
        if rate == Some(0) {
            return Err(AdminError::Invalid("at a rate of 0 nothing would happen; give 1 or more"));
        }
        let group = match (matches!(action, Action::Replay | Action::Discard), group) {
            (true, Some(name)) => Some((self.find_group(&name)?.id, name)),
            (false, None) => None,
            _ => {
                return Err(AdminError::Invalid(
                    "the action and the group do not fit; name a group for replay and discard alone",
                ));
            }
        };
        let task = Task { action, group };
        let is_filtered = all || filter != api::Filter::default();
        let (selection, description, total) = match (ids.len(), is_filtered) {
            (0, true) => {
                // An open transaction may be about to get its real verdict.
                filter.state = filter.state.or(match action {
                    Action::Commit | Action::Rollback
                        if filter.reason == Some(api::Reason::Contradicted) =>
                    {
                        Some(TransactionState::Conflict)
                    }
                    Action::Commit | Action::Rollback => Some(TransactionState::Parked),
                    Action::Accept => Some(TransactionState::Conflict),
                    _ => None,
                });
                let filter_json = serde_json::json!(filter);
                let total = self.count_candidates(&task, filter).await?;
                (Selection::Matching(filter_json.to_string()), conditions(&filter_json), total)
            }
            (1..=api::PAGE_ITEMS, false) => {
                let (description, task) = (some_ids(&ids), task.clone());
                let named = self.read(move |_, store| named(store, &task, &ids)).await??;
                let total = named.len() as u64;
                (Selection::Listed(named), description, total)
            }
            (count @ 1.., false) => return Err(AdminError::ItemCount(count)),
            _ => {
                return Err(AdminError::Invalid(
                    "it is unclear which messages are meant; give either ids, or a filter or all",
                ));
            }
        };
        Ok(Order { task, selection, description, rate, total, actor })
    }

    async fn count_candidates(&self, task: &Task, filter: api::Filter) -> Result<u64> {
        let (matcher, group) = (Matcher::new(filter, subject(task))?, task.group.clone());
        if group.is_none() {
            self.include_young(&matcher).await?;
        }
        self.read(move |_, store| {
            if let Some((group, _)) = group {
                return dead_letters::count(store, group);
            }
            let counts = counts::transactions(store)?.into_iter();
            let counts = counts.map(|(_, count)| match matcher.filter.state {
                Some(TransactionState::Parked) => count.parked,
                Some(TransactionState::Conflict) => count.conflicts,
                Some(_) => count.open + count.parked,
                None => count.open + count.parked + count.conflicts,
            });
            Ok(counts.sum())
        })
        .await
    }

    /// Hands one stretch of an order's messages to `take`, leaving out what was sent or has died
    /// since the end of `range`.
    pub(super) fn walk_order(
        &self,
        store: &Store,
        order: &Order,
        range: Range<Position>,
        mut take: impl FnMut(Position, &Message) -> halfmoon_store::Result<Room>,
    ) -> halfmoon_store::Result<Stretch> {
        let filter = match &order.selection {
            Selection::Matching(filter) => serde_json::from_str(filter).ok(),
            Selection::Listed(listed) => {
                let rest = listed.iter().filter(|at| range.contains(at)).map(|&at| Ok((at, ())));
                let mut reader = store.reader();
                return Stretch::walk(rest, |at, ()| {
                    // One that has expired had been dealt with.
                    let found = Delivery::unless_expired(&mut reader, at)?;
                    found.map_or(Ok(Room::Left), |found| take(at, found.message()))
                });
            }
        };
        let matcher = filter.and_then(|filter| Matcher::new(filter, subject(&order.task)).ok());
        let matcher = matcher.ok_or(Error::Damaged("a job's filter"))?;
        let mut take_older = |since, first, message: &Message| {
            if since < range.end { take(first, message) } else { Ok(Room::Left) }
        };
        match order.task.group {
            Some((group, _)) => {
                dead_letters::walk(store, group, &matcher, range.start, |first, dead, message| {
                    take_older(dead.letter, first, message)
                })
            }
            None => self.walk_transactions(store, &matcher, range.start, |half| {
                take_older(half.position, half.position, half.message())
            }),
        }
    }
}

fn subject(task: &Task) -> Subject {
    if task.group.is_some() { Subject::DeadLetters } else { Subject::Transactions }
}

/// The messages that `ids` name, in order. An id means those of its messages that still need an
/// operator or, if none does, the newest that once did.
fn named(
    store: &Store,
    task: &Task,
    ids: &[String],
) -> halfmoon_store::Result<Result<Vec<Position>>> {
    let mut named = BTreeSet::new();
    for id in ids {
        let (mut open, mut closed) = (Vec::new(), None);
        let is_of_task = |found: &Delivery, by| match &task.group {
            _ if by == Match::Key => Ok(false),
            None => Ok(found.original.half.is_some()),
            Some((group, _)) => {
                let died = |event: &Event| matches!(event.what, Happening::Died { group: of, .. } if of == *group);
                Ok(store.history(found.position)?.iter().any(died))
            }
        };
        let is_cut_short = search::find(store, id, MOST_NAMED, is_of_task, |found| {
            let is_open = match task.group {
                Some((group, _)) => store.get::<DeadLetters>(&(group, found.position))?.is_some(),
                None => transactions::is_unsettled(store, found.position)?,
            };
            open.extend(is_open.then_some(found.position));
            closed = closed.or(Some(found.position));
            Ok(())
        })?;
        let (id, group) = (id.trim().into(), task.group.clone().map(|(_, name)| name));
        // One verdict must not fall on two transactions by accident.
        let is_ambiguous = open.len() > 1 && group.is_none() && task.action != Action::Check;
        if is_ambiguous || is_cut_short || named.len() + open.len() > MOST_NAMED {
            return Ok(Err(AdminError::AmbiguousId(id)));
        }
        match (closed, group) {
            (Some(newest), _) if open.is_empty() => named.extend([newest]),
            (Some(_), _) => named.extend(open),
            (None, Some(group)) => return Ok(Err(AdminError::NoSuchDeadLetter { group, id })),
            (None, None) => return Ok(Err(AdminError::NoSuchTransaction(id))),
        }
    }
    Ok(Ok(named.into_iter().collect()))
}

fn some_ids(ids: &[String]) -> String {
    let first = ids.iter().take(IDS_DESCRIBED).map(|id| format!("{:.80}", id.trim())).join(", ");
    match ids.len().saturating_sub(IDS_DESCRIBED) {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// A filter for people, as in `tag=paid topic=orders`.
fn conditions(filter: &Value) -> String {
    let fields = filter.as_object().into_iter().flatten();
    let mut conditions = fields.filter_map(|(name, value)| match value {
        Value::String(text) => Some(format!("{name}={text:.200}")),
        Value::Number(millis) => {
            let at = SystemTime::from(Timestamp(millis.as_u64()?).min(Timestamp::MAX));
            Some(format!(
                "{name}={}",
                jiff::Timestamp::try_from(at).unwrap_or(jiff::Timestamp::MAX)
            ))
        }
        _ => None,
    });
    Some(conditions.join(" ")).filter(|text| !text.is_empty()).unwrap_or_else(|| "all".into())
}
