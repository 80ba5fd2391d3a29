//! How far groups have got, and moving them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::bodies::offset_table_json;
use halfmoon_protocol::remoting::codes::response;
use halfmoon_protocol::remoting::tools::headers::{ResetOffsets, WhichProgress};
use halfmoon_protocol::remoting::tools::{AllConsumeStats, ConsumeStats, QueueProgress};
use halfmoon_protocol::{Name, QueueId, QueueOffset, Timestamp, api, names};
use halfmoon_store::tables::GroupMode;

use crate::remoting::{Rejection, Session};
use crate::rules::Refusal;
use crate::traffic::{Flow, MINUTE};

impl Session {
    pub async fn consume_stats(self: Arc<Self>, which: WhichProgress) -> Result<Frame, Rejection> {
        let named = which.topics.or(which.topic);
        let named: Option<BTreeSet<_>> = named.as_ref().map(|list| list.split(';').collect());
        let is_wanted = |topic: &str| named.as_ref().is_none_or(|named| named.contains(topic));
        let stats = self.stats_of(&which.group, is_wanted).await?;
        Ok(Frame::success(&()).with_body(stats.to_json()))
    }

    pub async fn all_consume_stats(self: Arc<Self>) -> Result<Frame, Rejection> {
        let (all, mut groups) = (self.broker.store.catalog().groups.sorted(), BTreeMap::new());
        for group in all {
            groups.insert(group.name.clone(), self.stats_of(&group.name, |_| true).await?);
        }
        let stats = AllConsumeStats { broker_address: self.advertised.clone(), groups };
        Ok(Frame::success(&()).with_body(stats.to_json()))
    }

    /// Empty for a group that is not here, since tools ask every broker.
    async fn stats_of(
        &self,
        group: &Name,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<ConsumeStats, Rejection> {
        let Some(known) = self.broker.store.group(group) else { return Ok(Default::default()) };
        let mut places = self.admin().group(group).await?.progress;
        // Tools tell a broadcasting group by its having no progress at all.
        let (retries, has_retries) = (names::retry_topic(group), Some(GroupMode::WithRetries));
        let unwritten = self.broker.store.first_offset();
        let is_unused = |it: &api::Progress| it.topic == retries && it.end == unwritten;
        places.retain(|it| is_wanted(&it.topic) && (known.mode == has_retries || !is_unused(it)));
        let places = places.into_iter().filter_map(|place| {
            let named = self.broker_queue(&place.topic, place.queue);
            Some((self.queue(&place.topic, place.queue)?, named, place))
        });
        let places: Vec<_> = places.collect();

        let topics: BTreeSet<_> = places.iter().map(|(queue, ..)| queue.topic).collect();
        let flows = topics.into_iter().map(|topic| Flow::ReadBy(topic, group.clone()));
        let rates = flows.map(|flow| self.broker.traffic.last(&flow, MINUTE).messages_per_second());
        let read_per_second = rates.fold(0.0, |sum, rate| sum + rate);
        let queues = self.read(move |store| {
            let describe = |(queue, named, api::Progress { offset, end, .. })| {
                let consumed = offset.0.checked_sub(1).map(QueueOffset);
                let last = consumed.map_or(Ok(None), |last| store.reader().entry(queue, last))?;
                let progress = QueueProgress {
                    broker_offset: end,
                    consumer_offset: offset,
                    pull_offset: offset,
                    last_timestamp: last.map(|entry| entry.published_at).unwrap_or_default(),
                };
                Ok((named, progress))
            };
            places.into_iter().map(describe).collect()
        });
        Ok(ConsumeStats { queues: queues.await?, read_per_second })
    }

    pub async fn reset_offsets(self: Arc<Self>, reset: ResetOffsets) -> Result<Frame, Rejection> {
        let ResetOffsets { group, topic, timestamp, may_skip, queue, offset } = reset;
        let to = timestamp.try_into().map_or(Timestamp::MAX, Timestamp);
        let plan = api::Reset { to, topic: Some(topic.clone()), dry_run: true };
        let mut moves = self.admin().reset(&group, plan, self.actor()).await?;
        match queue.filter(|&id| id >= 0).map(|id| QueueId(id.try_into().unwrap_or(u16::MAX))) {
            Some(id) => {
                moves.retain(|step| step.queue == id);
                let offset = self.offset_within(&topic, id, offset)?;
                moves.iter_mut().for_each(|step| step.to = offset.unwrap_or(step.to));
            }
            None if may_skip => {}
            None => moves.iter_mut().for_each(|step| step.to = step.to.min(step.from)),
        }
        self.admin().make_moves(group, &moves, self.actor()).await?;
        let table = moves.iter().map(|step| (self.broker_queue(&topic, step.queue), step.to));
        Ok(Frame::success(&()).with_body(offset_table_json(&table.collect())))
    }

    /// The offset that a reset of one queue names, if it names one.
    fn offset_within(
        &self,
        topic: &Name,
        id: QueueId,
        offset: Option<i64>,
    ) -> Result<Option<QueueOffset>, Rejection> {
        let no_queue = || Refusal::NoSuchQueue { topic: topic.clone(), queue: id };
        let held = self.broker.store.offsets(self.queue(topic, id).ok_or_else(no_queue)?);
        match offset.and_then(|offset| offset.try_into().ok()).map(QueueOffset) {
            Some(offset) if !(held.start..=held.end).contains(&offset) => {
                let (start, end) = (held.start, held.end);
                let why = format!("queue {id} has no offset {offset}; choose {start} to {end}");
                Err(Rejection::new(response::INVALID_PARAMETER, why))
            }
            offset => Ok(offset),
        }
    }
}
