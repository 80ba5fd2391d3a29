//! A topic's own retention, and how retention is doing.

use std::time::Duration;

use halfmoon_protocol::api::{self, Act};
use halfmoon_protocol::{Name, Timestamp, limits};
use halfmoon_store::Store;
use halfmoon_store::tables::{Absences, Actor, BroadcastTopics, KeptTotals, Sweeps, TopicConfig};

use super::survey::Survey;
use super::{Admin, AdminError, Result};
use crate::rules::PutTopic;

#[derive(Default)]
pub struct RetentionSurvey {
    pub status: api::RetentionStatus,
    /// What counts against the size limit.
    pub stored_bytes: u64,
    /// The offline groups that have lag, each with how long it has been away.
    pub absent: Vec<(Name, Duration)>,
    /// The topics that nobody has read, each with when its oldest message will expire.
    pub unread: Vec<(Name, Timestamp)>,
}

impl Admin {
    pub async fn set_retention(
        &self,
        name: &str,
        api::Retention { retention_ms }: api::Retention,
        actor: Actor,
    ) -> Result<api::TopicDetail> {
        let (topic, retention) = (self.find_topic(name)?, retention_ms.map(Duration::from_millis));
        if retention.is_some_and(|retention| !limits::RETENTION.contains(&retention)) {
            return Err(AdminError::Invalid(
                "that retention is out of range; give 1 second to 3650 days, in milliseconds",
            ));
        }
        let time = retention.and_then(|time| jiff::SignedDuration::try_from(time).ok());
        let detail = time.map_or("the broker's retention".into(), |it| format!("retention {it:#}"));
        let config = TopicConfig { retention, ..topic.config.clone() };
        let command = PutTopic { name: topic.name.clone(), config };
        self.audited(actor, Act::ConfigureTopic, name, detail, command).await?;
        self.topic(name).await
    }

    /// Adds to a survey that has its groups.
    pub(super) fn survey_retention(
        &self,
        store: &Store,
        Survey { groups, .. }: &Survey,
    ) -> halfmoon_store::Result<RetentionSurvey> {
        let policy = &self.settings().policy;
        let sweep = store.get::<Sweeps>(&())?.unwrap_or_default();
        let kept = store.get::<KeptTotals>(&())?.unwrap_or_default();
        let status = api::RetentionStatus {
            retention_ms: policy.retention.as_millis() as u64,
            hold_ms: policy.hold.as_millis() as u64,
            limit_bytes: policy.retention_bytes,
            kept_records: kept.records,
            kept_bytes: kept.bytes,
            lost_by_groups: sweep.lost_by_groups,
            lost_unread: sweep.lost_unread,
            last_loss_at: sweep.last_loss_at,
        };
        let (mut absent, mut unread) = (Vec::new(), Vec::new());
        for group in groups.iter().filter(|group| group.members.is_empty() && group.lag() > 0) {
            let Some(group) = store.group(&group.name) else { continue };
            let away = store.get::<Absences>(&group.id)?.map(|at| sweep.watched.saturating_sub(at));
            absent.extend(away.map(|away| (group.name.clone(), away)));
        }
        let places = groups.iter().flat_map(|group| &group.progress);
        let read: foldhash::HashSet<_> = places.map(|place| &place.topic).collect();
        let topics = store.catalog().topics.sorted();
        for topic in topics.iter().filter(|topic| !read.contains(&topic.name)) {
            if self.is_system_topic(&topic.name)
                || store.get::<BroadcastTopics>(&topic.id)?.is_some()
            {
                continue;
            }
            let oldest = |queue| store.reader().entry(queue, store.offsets(queue).start);
            let oldest = topic.queues().map(oldest).collect::<halfmoon_store::Result<Vec<_>>>()?;
            let oldest = oldest.iter().flatten().map(|entry| entry.published_at).min();
            let life = topic.config.retention.unwrap_or(policy.retention).max(policy.hold);
            unread.extend(oldest.map(|oldest| (topic.name.clone(), oldest + life)));
        }
        Ok(RetentionSurvey { status, stored_bytes: store.disk_bytes()?, absent, unread })
    }
}
