//! Metrics for Prometheus, under RocketMQ 5's names and ours. They are worked out when scraped, from
//! the store and from counts that the broker keeps anyway.

mod catalog;
mod sheet;

use std::collections::{BTreeMap, BTreeSet};

use halfmoon_protocol::remoting::bodies::ConsumeStyle;
use halfmoon_protocol::{Name, Position, Timestamp, names};
use halfmoon_store::tables::{self, OpenTransactions, PendingCount, PendingCounts, Timer, Timers};
use halfmoon_store::{Store, TopicId};

use self::catalog::*;
use self::sheet::Sheet;
use super::survey::{GroupSurvey, Survey};
use super::{Admin, Result, doctor, is_tools_group};
use crate::clients::Speaks;
use crate::rules::Measure;
use crate::traffic::Flow;
use crate::vitals::SYNC_BOUNDS;

const STORAGE: [(&str, &str); 2] = [("storage_type", "local"), ("storage_medium", "disk")];

impl Admin {
    /// Every series, in Prometheus's text format.
    pub async fn metrics(&self) -> Result<String> {
        let (admin, survey) = (self.clone(), self.survey().await?);
        let text = self.broker.read(move |store| {
            let mut sheet = Sheet::new(admin.settings());
            admin.add_intake(&mut sheet);
            survey.groups.iter().for_each(|it| admin.add_group(&mut sheet, it, survey.now));
            admin.add_transactions(&mut sheet, store, &survey)?;
            admin.add_pending(&mut sheet, store)?;
            admin.add_connections(&mut sheet);
            add_late_timers(&mut sheet, store, survey.now)?;
            admin.add_broker(&mut sheet, store, &survey)?;
            Ok(sheet.into_text())
        });
        Ok(text.await?)
    }

    fn topic_name(&self, id: TopicId) -> Option<Name> {
        Some(self.broker.store.catalog().topics.numbered(id)?.name.clone())
    }

    fn add_intake(&self, sheet: &mut Sheet) {
        for ((topic, measure), spread) in self.broker.vitals.totals().by_topic {
            let Some(name) = self.topic_name(topic) else { continue };
            let (topic, bounds) = (("topic", &*name), measure.bounds());
            let kind = match measure {
                Measure::PlainSend => "normal",
                Measure::DelayedSend => "delay",
                Measure::HalfSend => "transaction",
                Measure::Commit => {
                    sheet.counter(COMMITS, &[topic], spread.count());
                    sheet.histogram(COMMIT_WAIT, &[topic], &spread, bounds, 1e3);
                    sheet.histogram(COMMIT_WAIT_WITH_UNIT, &[topic], &spread, bounds, 1e3);
                    continue;
                }
                Measure::Rollback => {
                    sheet.counter(ROLLBACKS, &[topic], spread.count());
                    continue;
                }
            };
            let labels = [topic, ("message_type", kind), system(self.is_system_topic(&name))];
            sheet.counter(MESSAGES_IN, &labels, spread.count());
            sheet.counter(BYTES_IN, &labels, spread.sum);
            sheet.histogram(MESSAGE_SIZE, &labels, &spread, bounds, 1.0);
        }
    }

    fn add_group(&self, sheet: &mut Sheet, group: &GroupSurvey, now: Timestamp) {
        let (store, name) = (&self.broker.store, ("consumer_group", &*group.name));
        for queues in group.progress.chunk_by(|one, other| one.topic == other.topic) {
            let topic = &queues[0].topic;
            let is_retry = ("is_retry", flag(names::group_of_retry_topic(topic).is_some()));
            let labels = [("topic", &**topic), name, is_retry, system(false)];
            let oldest = queues.iter().filter_map(|queue| queue.waiting_since).min();
            sheet.gauge(LAG, &labels, super::progress::lag(queues));
            sheet.millis(LAG_AGE, &labels, age(oldest, now));
        }
        // Members that broadcast have no progress here.
        let memberships = group.members.iter().filter_map(|it| it.consumes.get(&group.name));
        let mut topics: BTreeSet<_> = memberships.flat_map(|it| it.subscriptions.keys()).collect();
        topics.extend(group.progress.iter().map(|queue| &queue.topic));
        for topic in topics.into_iter().filter_map(|topic| store.topic(topic)) {
            let read = self.broker.traffic.total(&Flow::ReadBy(topic.id, group.name.clone()));
            let labels = [("topic", &*topic.name), name, system(false)];
            sheet.counter(MESSAGES_OUT, &labels, read.messages);
            sheet.counter(BYTES_OUT, &labels, read.body_bytes);
        }
        let letters = store.topic(&names::dead_letter_topic(&group.name));
        let died = letters.iter().flat_map(|it| it.queues());
        let died = died.map(|it| store.offsets(it).end.0 - store.first_offset().0);
        sheet.counter(DIED, &[name, system(false)], died.sum());
        sheet.gauge(DEAD_LETTERS, &[name], group.dead_letters);
        sheet.gauge(MEMBERS, &[name], group.members.len() as u64);
    }

    fn add_transactions(
        &self,
        sheet: &mut Sheet,
        store: &Store,
        survey: &Survey,
    ) -> halfmoon_store::Result<()> {
        let oldest = oldest_unsettled(store, survey)?;
        for (group, unsettled) in &survey.unsettled {
            let labels = [("producer_group", &**group)];
            sheet.gauge(OPEN, &labels, unsettled.open);
            sheet.gauge(PARKED, &labels, unsettled.parked);
            sheet.gauge(UNSETTLED_AGE, &labels, age(oldest.get(group).copied(), survey.now) / 1000);
        }
        sheet.gauge(CONFLICTS, &[], survey.conflicts);
        Ok(())
    }

    fn add_connections(&self, sheet: &mut Sheet) {
        let mut counts = BTreeMap::<_, u64>::new();
        for profile in self.broker.clients.profiles() {
            let client = (profile.language.name().to_lowercase(), profile.version, profile.speaks);
            let consumers = profile.consumes.iter().map(|(group, membership)| {
                let is_push = membership.style == ConsumeStyle::Push;
                Some((group.clone(), if is_push { "push" } else { "pull" }))
            });
            for role in consumers.chain((!profile.produces.is_empty()).then_some(None)) {
                *counts.entry((client.clone(), role)).or_default() += 1;
            }
        }
        for (((language, version, speaks), role), count) in counts {
            let protocol = if speaks == Speaks::Grpc { "grpc_v2" } else { "remoting" };
            let version = version.to_string();
            let client =
                [("language", &*language), ("version", &version), ("protocol_type", protocol)];
            let Some((group, mode)) = role else {
                sheet.gauge(PRODUCERS, &client, count);
                continue;
            };
            let is_system = system(is_tools_group(&group));
            let role = [("consumer_group", &*group), ("consume_mode", mode), is_system];
            sheet.gauge(CONSUMERS, &[client, role].concat(), count);
        }
    }

    fn add_pending(&self, sheet: &mut Sheet, store: &Store) -> halfmoon_store::Result<()> {
        let mut pending = BTreeMap::<TopicId, PendingCount>::new();
        for row in store.scan::<PendingCounts>(tables::all()) {
            let (queue, count) = row?;
            let sum = pending.entry(queue.topic).or_default();
            sum.scheduled += count.scheduled;
            sum.unsettled += count.unsettled;
        }
        for topic in store.catalog().topics.sorted() {
            let (count, label) =
                (pending.remove(&topic.id).unwrap_or_default(), ("topic", &*topic.name));
            if !self.is_system_topic(&topic.name) {
                sheet.gauge(HALVES, &[label], count.unsettled);
            }
            if count.scheduled > 0 {
                sheet.gauge(SCHEDULED, &[STORAGE[0], STORAGE[1], label], count.scheduled);
            }
        }
        Ok(())
    }

    fn add_broker(
        &self,
        sheet: &mut Sheet,
        store: &Store,
        survey: &Survey,
    ) -> halfmoon_store::Result<()> {
        let oldest = store.reader().records_from(Position(0)).next().transpose()?;
        sheet.millis(OLDEST, &STORAGE, age(oldest.map(|(_, it)| it.stored_at), survey.now));
        sheet.gauge(STORED, &STORAGE, survey.disk.data_bytes);
        sheet.gauge(STORED_WITH_UNIT, &STORAGE, survey.disk.data_bytes);
        sheet.gauge(DISK_USED, &[], survey.disk.used_bytes);
        sheet.gauge(DISK_FREE, &[], survey.disk.free_bytes);
        sheet.gauge(DISK_RESERVE, &[], survey.disk.reserve_bytes);
        sheet.gauge(DISK_FULL, &[], survey.disk.refuses_sends.into());
        sheet.counter(REFUSED_FOR_ROOM, &[], self.broker.disk.refused());
        let retention = &survey.retention.status;
        sheet.gauge(KEPT, &[], retention.kept_records);
        sheet.gauge(KEPT_BYTES, &[], retention.kept_bytes);
        sheet.counter(LOST, &[("reason", "lapsed_hold")], retention.lost_by_groups);
        sheet.counter(LOST, &[("reason", "unread_topic")], retention.lost_unread);
        sheet.histogram(SYNCS, &[], &self.broker.vitals.totals().syncs, &SYNC_BOUNDS, 1e6);
        survey.cluster.iter().for_each(|it| sheet.gauge(SPARE_NODES, &[], it.spare_nodes));
        sheet.gauge(OVERLOADED, &[], survey.is_overloaded.into());
        sheet.gauge(
            PERMISSION,
            &[],
            if self.broker.tuning.is_offered_to_producers() { 6 } else { 4 },
        );
        sheet.gauge(TOPICS, &[], store.catalog().topics.count() as u64);
        sheet.gauge(GROUPS, &[], store.catalog().groups.count() as u64);
        sheet.gauge(BUILD, &[("version", env!("CARGO_PKG_VERSION"))], 1);
        sheet.gauge(STARTED, &[], self.broker.traffic.started_at.0 / 1000);
        let findings = doctor::diagnose(survey);
        for alike in findings.chunk_by(|a, b| (a.severity, a.kind) == (b.severity, b.kind)) {
            let [severity, kind] =
                [serde_json::json!(alike[0].severity), serde_json::json!(alike[0].kind)];
            let labels = [("severity", &severity), ("kind", &kind)];
            let labels = labels.map(|(label, value)| (label, value.as_str().unwrap_or_default()));
            sheet.gauge(FINDINGS, &labels, alike.len() as u64);
        }
        Ok(())
    }
}

/// When each producer group's oldest open or parked transaction was stored. The table is read only
/// as far as the oldest of the groups that the survey did not see all of.
fn oldest_unsettled(
    store: &Store,
    survey: &Survey,
) -> halfmoon_store::Result<BTreeMap<Name, Timestamp>> {
    let (mut oldest, mut sought) = (BTreeMap::new(), BTreeSet::new());
    for (group, unsettled) in &survey.unsettled {
        if let Some(stored_at) = unsettled.oldest {
            oldest.insert(group.clone(), stored_at);
        } else if unsettled.open + unsettled.parked > 0 {
            sought.insert(group);
        }
    }
    let mut rows = store.scan::<OpenTransactions>(tables::all());
    while !sought.is_empty()
        && let Some((_, open)) = rows.next().transpose()?
    {
        if sought.remove(&open.group) {
            oldest.insert(open.group, open.stored_at);
        }
    }
    Ok(oldest)
}

fn add_late_timers(sheet: &mut Sheet, store: &Store, now: Timestamp) -> halfmoon_store::Result<()> {
    let (mut late, mut earliest) = (0, None);
    for row in store.scan::<Timers>((Timestamp(0), Position(0))..=(now, Position(0))) {
        if let ((due, _), Timer::Publish { .. }) = row? {
            late += 1;
            earliest.get_or_insert(due);
        }
    }
    sheet.gauge(TIMERS_LATE, &STORAGE, late);
    sheet.millis(TIMER_DELAY, &STORAGE, age(earliest, now));
    Ok(())
}

fn flag(is_set: bool) -> &'static str {
    if is_set { "true" } else { "false" }
}

fn system(is_system: bool) -> (&'static str, &'static str) {
    ("is_system", flag(is_system))
}

/// In milliseconds, and zero for nothing.
fn age(since: Option<Timestamp>, now: Timestamp) -> u64 {
    since.map_or(0, |since| now.since(since).as_millis() as u64)
}
