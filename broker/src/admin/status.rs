//! The broker at a glance, its recent past, and whether it is ready for work.

use std::collections::BTreeMap;
use std::time::Duration;

use halfmoon_protocol::{api, names};
use tokio::time::{sleep, timeout};

use super::survey::GroupSurvey;
use super::{Admin, AdminError, Result, is_tools_group, progress};
use crate::admission::NoRoom;
use crate::broker::Failure;
use crate::rules::Measure;
use crate::traffic::{Flow, MINUTE};
use crate::vitals::{Mark, SAMPLE_EVERY};
use crate::writer::now;

/// A Java producer gives up on a send after this long.
const READY_WITHIN: Duration = Duration::from_secs(3);

impl Admin {
    pub async fn status(&self) -> Result<api::Status> {
        let survey = self.survey().await?;
        let (settings, traffic) = (self.settings(), &self.broker.traffic);
        let topics = self.broker.store.catalog().topics.sorted();
        Ok(api::Status {
            version: env!("CARGO_PKG_VERSION").into(),
            cluster: settings.cluster_name.clone(),
            broker: settings.broker_name.clone(),
            name_server: self.broker.addresses.namesrv.to_string(),
            started_at: traffic.started_at,
            now: survey.now,
            topics: topics.iter().filter(|it| !self.is_system_topic(&it.name)).count() as u64,
            groups: survey.groups.len() as u64,
            clients: self.broker.clients.profiles().len() as u64,
            sent_per_second: traffic.last(&Flow::Sent, MINUTE).messages_per_second(),
            delivered_per_second: traffic.last(&Flow::Read, MINUTE).messages_per_second(),
            lag: survey.groups.iter().map(GroupSurvey::lag).sum(),
            open_transactions: survey.unsettled.values().map(|it| it.open).sum(),
            parked_transactions: survey.unsettled.values().map(|it| it.parked).sum(),
            conflicts: survey.conflicts,
            dead_letters: survey.groups.iter().map(|group| group.dead_letters).sum(),
            disk: survey.disk,
            retention: survey.retention.status,
            shards: Vec::new(),
        })
    }

    /// The last quarter of an hour, oldest first.
    pub fn history(&self) -> Vec<api::Sample> {
        self.broker.vitals.samples()
    }

    /// Succeeds if the writer takes new work and gets to it in time. A full disk is only remarked on:
    /// a supervisor would cut off the consumers and verdicts that make room again.
    pub async fn readiness(&self) -> Result<String> {
        if self.broker.writer.is_overloaded() {
            return Err(AdminError::WriterBehind);
        }
        let turn = timeout(READY_WITHIN, self.broker.write_offsets()).await;
        turn.map_err(|_| AdminError::WriterBehind)??;
        Ok(match self.broker.disk.is_full() {
            true => format!("ready, but {}\n", NoRoom::DiskFull),
            false => "ready\n".into(),
        })
    }

    /// Takes the samples of [`history`](Self::history) until the store fails.
    pub async fn keep_history(self) -> std::result::Result<(), Failure> {
        loop {
            let lags = self.broker.read(|store| {
                let groups = store.catalog().groups.sorted();
                let groups = groups.iter().filter(|group| !is_tools_group(&group.name));
                let lag = |group| progress::of_group(store, group).map(|it| progress::lag(&it));
                groups.map(|group| Ok((group.name.clone(), lag(group)?))).collect()
            });
            let lags: BTreeMap<_, _> = lags.await?;
            let (traffic, totals) = (&self.broker.traffic, self.broker.vitals.totals());
            let sample = api::Sample {
                at: now(),
                sent: traffic.total(&Flow::Sent).messages,
                delivered: traffic.total(&Flow::Read).messages,
                committed: totals.count(Measure::Commit),
                rolled_back: totals.count(Measure::Rollback),
                lag: lags.values().sum(),
            };
            self.broker.vitals.remember(sample, Mark { syncs: totals.syncs, lags });
            sleep(SAMPLE_EVERY).await;
        }
    }

    pub(super) fn is_system_topic(&self, topic: &str) -> bool {
        names::is_built_in_topic(topic, &self.settings().cluster_name)
            || names::owning_group(topic).is_some()
    }
}
