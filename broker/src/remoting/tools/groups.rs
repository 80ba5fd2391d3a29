//! Consumer groups: showing, changing and deleting their settings.

use std::sync::Arc;

use halfmoon_protocol::api;
use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::tools::headers::WhichGroup;
use halfmoon_protocol::remoting::tools::{GroupSettings, GroupTable};
use halfmoon_store::tables::{Group, GroupConfig};

use super::json;
use crate::remoting::{Rejection, Reply, Session};
use crate::rules::Refusal;

fn describe(Group { name, config, .. }: &Group) -> GroupSettings {
    let delays: Vec<_> = config.retry_ladder.iter().map(|delay| delay.as_millis() as u64).collect();
    let mut settings =
        GroupSettings::new(name.clone(), !config.paused, config.max_redeliveries, &delays);
    settings.consume_message_orderly = config.fifo;
    settings
}

impl Session {
    pub fn group_table(&self) -> Reply {
        let groups = self.broker.store.catalog().groups.sorted();
        let groups = groups.iter().map(|group| (group.name.clone(), describe(group)));
        json(&GroupTable {
            subscription_group_table: groups.collect(),
            data_version: self.catalog_version(),
        })
    }

    pub fn group_settings(&self, WhichGroup { group }: WhichGroup) -> Result<Reply, Rejection> {
        let group = self.broker.store.group(&group).ok_or(Refusal::NoSuchGroup(group))?;
        Ok(json(&describe(&group)))
    }

    pub async fn put_group(self: Arc<Self>, settings: GroupSettings) -> Result<Frame, Rejection> {
        let (max_retries, retry_delays_ms) = (settings.max_retries(), settings.retry_delays_ms());
        let retries = api::Retries { max_retries, retry_delays_ms };
        let (group, paused) = (settings.group_name, !settings.consume_enable);
        let known = self.broker.store.group(&group).map(|group| group.config.clone());
        let rest = GroupConfig {
            paused,
            fifo: settings.consume_message_orderly,
            ..known.unwrap_or_default()
        };
        self.admin().configure(group, retries, rest, self.actor()).await?;
        Ok(Frame::success(&()))
    }

    pub async fn delete_group(self: Arc<Self>, request: WhichGroup) -> Result<Frame, Rejection> {
        let how = api::Deletion::default();
        Self::deleted(self.admin().delete_group(&request.group, how, self.actor()).await)
    }
}
