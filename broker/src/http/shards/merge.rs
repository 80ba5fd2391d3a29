//! One answer out of the shards' own. Figures are summed, and rows say which shard they are from.
//! Every function here is given at least one part.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use halfmoon_protocol::api::{self, JobState, Page};
use halfmoon_protocol::{Name, OffsetId};

use super::inquiry::Parts;

/// Adds each part to the first.
pub fn sum<T>(parts: Parts<T>, add: impl Fn(&mut T, T)) -> T {
    let mut parts = parts.into_iter().map(|(_, part)| part);
    let mut whole = parts.next().expect("at least one shard has answered");
    parts.for_each(|part| add(&mut whole, part));
    whole
}

/// Adds up the rows that have the same key, and sorts them by it.
fn by_key<Row, Key: Ord>(
    rows: impl IntoIterator<Item = Row>,
    key: impl Fn(&Row) -> Key,
    add: impl Fn(&mut Row, Row),
) -> Vec<Row> {
    let mut merged = BTreeMap::new();
    for row in rows {
        match merged.entry(key(&row)) {
            Entry::Vacant(place) => _ = place.insert(row),
            Entry::Occupied(mut known) => add(known.get_mut(), row),
        }
    }
    merged.into_values().collect()
}

/// Joins `more` to `rows`, adding up those that have the same key.
fn join<Row>(rows: &mut Vec<Row>, more: Vec<Row>, key: fn(&Row) -> Name, add: fn(&mut Row, Row)) {
    *rows = by_key(std::mem::take(rows).into_iter().chain(more), key, add);
}

/// Writes each part's shard into its `rows`.
fn mark<T, Row>(
    mut parts: Parts<T>,
    rows: fn(&mut T) -> &mut Vec<Row>,
    shard: fn(&mut Row) -> &mut Option<Name>,
) -> Parts<T> {
    for (name, part) in &mut parts {
        rows(part).iter_mut().for_each(|row| *shard(row) = Some(name.clone()));
    }
    parts
}

fn add_topic(whole: &mut api::Topic, part: api::Topic) {
    whole.queues = whole.queues.max(part.queues);
    whole.messages += part.messages;
    whole.last_message_at = whole.last_message_at.max(part.last_message_at);
}

pub fn topics(parts: Parts<Vec<api::Topic>>) -> Vec<api::Topic> {
    sum(parts, |whole, part| join(whole, part, |it| it.name.clone(), add_topic))
}

pub fn topic(parts: Parts<api::TopicDetail>) -> api::TopicDetail {
    sum(mark(parts, |it| &mut it.offsets, |it| &mut it.shard), |whole, part| {
        add_topic(&mut whole.topic, part.topic);
        whole.offsets.extend(part.offsets);
        join(&mut whole.groups, part.groups, |it| it.group.clone(), |sum, it| sum.lag += it.lag);
    })
}

/// A member is connected to every shard.
fn add_group(whole: &mut api::Group, part: api::Group) {
    whole.online = whole.online.max(part.online);
    whole.lag += part.lag;
    whole.dead_letters += part.dead_letters;
    join(&mut whole.topics, part.topics, Name::clone, |_, _| {});
}

pub fn groups(parts: Parts<Vec<api::Group>>) -> Vec<api::Group> {
    sum(parts, |whole, part| join(whole, part, |it| it.name.clone(), add_group))
}

pub fn group(parts: Parts<api::GroupDetail>) -> api::GroupDetail {
    sum(mark(parts, |it| &mut it.progress, |it| &mut it.shard), |whole, part| {
        add_group(&mut whole.group, part.group);
        whole.leases |= part.leases;
        join(&mut whole.members, part.members, |it| it.client_id.clone(), |_, _| {});
        whole.progress.extend(part.progress);
        whole.progress.sort_by(|one, other| one.topic.cmp(&other.topic));
    })
}

pub fn moves(parts: Parts<Vec<api::Move>>) -> Vec<api::Move> {
    sum(mark(parts, |it| it, |it| &mut it.shard), |whole, part| whole.extend(part))
}

pub fn traces(parts: Parts<api::Traces>) -> api::Traces {
    sum(mark(parts, |it| &mut it.messages, |it| &mut it.shard), |whole, part| {
        whole.more |= part.more;
        whole.messages.extend(part.messages);
        whole.messages.sort_by_key(|it| it.events.first().map(|event| event.at));
    })
}

pub fn counts(parts: Parts<api::Counts>) -> api::Counts {
    let add_transactions = |whole: &mut api::TransactionCounts, part: api::TransactionCounts| {
        whole.online = whole.online.max(part.online);
        whole.open += part.open;
        whole.checked += part.checked;
        whole.parked += part.parked;
        whole.conflicts += part.conflicts;
    };
    let add_letters = |whole: &mut api::DeadLetterCount, part: api::DeadLetterCount| {
        whole.open += part.open;
        whole.oldest_at = whole.oldest_at.min(part.oldest_at);
    };
    sum(parts, |whole, api::Counts { transactions, dead_letters, running_jobs }| {
        join(
            &mut whole.transactions,
            transactions,
            |it| it.producer_group.clone(),
            add_transactions,
        );
        join(&mut whole.dead_letters, dead_letters, |it| it.group.clone(), add_letters);
        // Most jobs have a part on each shard.
        whole.running_jobs = whole.running_jobs.max(running_jobs);
    })
}

fn add_job(whole: &mut api::Job, part: api::Job) {
    let states = [JobState::Running, JobState::Failed, JobState::Cancelled];
    let state = states.into_iter().find(|state| [whole.state, part.state].contains(state));
    whole.state = state.unwrap_or(JobState::Finished);
    if whole.selection != part.selection {
        whole.selection = format!("{}, {}", whole.selection, part.selection);
    }
    whole.rate = whole.rate.zip(part.rate).map(|(one, other)| one.saturating_add(other));
    whole.failure = whole.failure.take().or(part.failure);
    whole.started_at = whole.started_at.min(part.started_at);
    whole.ended_at = whole.ended_at.zip(part.ended_at).map(|(one, other)| one.max(other));
    whole.total += part.total;
    whole.examined += part.examined;
    whole.done += part.done;
    whole.unchanged += part.unchanged;
    whole.refused += part.refused;
}

pub fn job(parts: Parts<api::Job>) -> api::Job {
    sum(parts, add_job)
}

pub fn jobs(parts: Parts<Page<api::Job>>, limit: usize) -> Page<api::Job> {
    let whole = sum(parts, |whole, part| {
        let all = std::mem::take(&mut whole.items).into_iter().chain(part.items);
        *whole = Page { items: by_key(all, |it| it.id, add_job), next: whole.next.max(part.next) };
    });
    newest_first(vec![(Name::default(), whole)], limit, |it| it.id)
}

pub fn audit(parts: Parts<Page<api::AuditEntry>>, limit: usize) -> Page<api::AuditEntry> {
    newest_first(mark(parts, |it| &mut it.items, |it| &mut it.shard), limit, |it| it.at.0)
}

pub fn letters(parts: Parts<Page<api::DeadLetter>>, limit: usize) -> Page<api::DeadLetter> {
    page(mark(parts, |it| &mut it.items, |it| &mut it.shard), limit, |it| it.first_position.0)
}

pub fn transactions(parts: Parts<Page<api::Transaction>>, limit: usize) -> Page<api::Transaction> {
    page(mark(parts, |it| &mut it.items, |it| &mut it.shard), limit, |it| position(&it.offset_id))
}

pub fn results(parts: Parts<Page<api::JobResult>>, limit: usize) -> Page<api::JobResult> {
    page(parts, limit, |it| position(&it.offset_id))
}

fn position(offset_id: &str) -> u64 {
    offset_id.parse().map_or(0, |id: OffsetId| id.position.0)
}

/// One page out of pages that started at the same `key`. It ends where the first of them does, so
/// that one number can again say where all shards go on. Items that share a key stay together.
fn page<Item>(parts: Parts<Page<Item>>, limit: usize, key: impl Fn(&Item) -> u64) -> Page<Item> {
    let end = parts.iter().filter_map(|(_, page)| page.next).min();
    let mut items: Vec<_> = parts.into_iter().flat_map(|(_, page)| page.items).collect();
    items.sort_by_key(&key);
    let last = items.get(limit.saturating_sub(1)).map(&key);
    let beyond = last.and_then(|last| items.iter().map(&key).find(|&it| it > last));
    let next = end.into_iter().chain(beyond).min();
    items.retain(|item| next.is_none_or(|next| key(item) < next));
    Page { items, next }
}

/// Like [`page`], for keys that fall.
fn newest_first<Item>(
    mut parts: Parts<Page<Item>>,
    limit: usize,
    key: fn(&Item) -> u64,
) -> Page<Item> {
    parts.iter_mut().for_each(|(_, page)| page.next = page.next.map(|next| !next));
    let Page { items, next } = page(parts, limit, |item| !key(item));
    Page { items, next: next.map(|next| !next) }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_set, vec};
    use proptest::proptest;

    use super::*;

    proptest! {
        /// A shard may end its page early, as one whose search takes long does.
        #[test]
        fn the_pages_have_each_item_of_each_shard_once_and_in_order(
            shards in vec((btree_set(0..40u64, 0..20), 1..9usize), 1..4),
            limit in 1..9usize,
        ) {
            let (mut listed, mut from) = (Vec::new(), Some(0));
            while let Some(start) = from {
                let own = shards.iter().map(|(keys, most)| {
                    let mut rest = keys.range(start..).copied();
                    let items = rest.by_ref().take(limit.min(*most)).collect();
                    (Name::default(), Page { items, next: rest.next() })
                });
                let Page { items, next } = page(own.collect(), limit, |key| *key);
                assert!(items.len() < limit + shards.len() && next.is_none_or(|it| it > start));
                listed.extend(items);
                from = next;
            }
            let mut all: Vec<_> = shards.iter().flat_map(|(keys, _)| keys.clone()).collect();
            all.sort_unstable();
            assert_eq!(listed, all);
        }
    }
}
