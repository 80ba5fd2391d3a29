//! Listing, showing, creating, changing and deleting consumer groups.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use halfmoon_protocol::api::{self, Act};
use halfmoon_protocol::{Name, names};
use halfmoon_store::Store;
use halfmoon_store::tables::{Actor, Group, GroupConfig, GroupMode};

use super::{Admin, AdminError, Result, dead_letters, is_tools_group, progress};
use crate::clients::Peer;
use crate::rules::{ConfigureGroup, CountOwed};

/// The most delays in a group's own ladder.
pub const LADDER_STEPS: usize = 64;
const LONGEST_DELAY_MS: u64 = 365 * 24 * 3600 * 1000;

impl Admin {
    /// Every group, by name.
    pub async fn groups(&self) -> Result<Vec<api::Group>> {
        let groups = self.broker.store.catalog().groups.sorted();
        let groups: Vec<_> = groups.into_iter().map(|it| (self.members(&it.name), it)).collect();
        self.read_current(|store| {
            let details = groups.into_iter().map(|(members, group)| detail(store, &group, members));
            details.map(|detail| Ok(detail?.group)).collect()
        })
        .await
    }

    pub async fn group(&self, name: &str) -> Result<api::GroupDetail> {
        let (group, members) = (self.find_group(name)?, self.members(name));
        self.read_current(move |store| detail(store, &group, members)).await
    }

    /// Creates a group, unless one that fits the request exists.
    pub async fn create_group(&self, new: api::NewGroup, actor: Actor) -> Result<api::GroupDetail> {
        let api::NewGroup { name, retries } = new;
        let Some(group) = self.broker.store.group(&name) else {
            return self.configure(name, retries, GroupConfig::default(), actor).await;
        };
        if retries != api::Retries::default() && retries != retries_of(&group.config) {
            return Err(AdminError::GroupExists(name));
        }
        self.group(&name).await
    }

    /// Replaces a group's retry limit and ladder. Retries that are already waiting keep their time.
    pub async fn set_retries(
        &self,
        name: &str,
        retries: api::Retries,
        actor: Actor,
    ) -> Result<api::GroupDetail> {
        let group = self.find_group(name)?;
        self.configure(group.name.clone(), retries, group.config.clone(), actor).await
    }

    /// Has a group's leases keep the order of each queue, or no longer.
    pub async fn set_fifo(
        &self,
        name: &str,
        api::Fifo { fifo }: api::Fifo,
        actor: Actor,
    ) -> Result<api::GroupDetail> {
        let group = self.find_group(name)?;
        let rest = GroupConfig { fifo, ..group.config.clone() };
        self.configure(group.name.clone(), retries_of(&group.config), rest, actor).await
    }

    /// Deletes a group. One that is still owed something, or has members online, needs force.
    pub async fn delete_group(&self, name: &str, how: api::Deletion, actor: Actor) -> Result<()> {
        let (group, online) = (self.find_group(name)?.name.clone(), self.members(name).len());
        let online = if is_tools_group(&group) { 0 } else { online };
        self.delete(CountOwed::Group(group), online, how, actor).await
    }

    /// Creates a group or replaces its settings: its retries, and the `rest` of them.
    pub async fn configure(
        &self,
        group: Name,
        retries: api::Retries,
        rest: GroupConfig,
        actor: Actor,
    ) -> Result<api::GroupDetail> {
        let is_usable = |delays: &Vec<u64>| {
            (1..=LADDER_STEPS).contains(&delays.len())
                && delays.iter().all(|delay| (1..=LONGEST_DELAY_MS).contains(delay))
        };
        if !retries.retry_delays_ms.as_ref().is_none_or(is_usable) {
            return Err(AdminError::RetryDelays);
        }
        let paused = if rest.paused { ", paused" } else { "" };
        let fifo = if rest.fifo { ", FIFO" } else { "" };
        let detail = format!("retries {}{paused}{fifo}", serde_json::json!(retries));
        let delays = retries.retry_delays_ms.into_iter().flatten();
        let retry_ladder = delays.map(Duration::from_millis).collect();
        let config = GroupConfig { max_redeliveries: retries.max_retries, retry_ladder, ..rest };
        let command = ConfigureGroup { group: group.clone(), config };
        self.audited(actor, Act::ConfigureGroup, &group, detail, command).await?;
        self.group(&group).await
    }

    /// Who is connected, by client id. A client with two connections counts once.
    fn members(&self, group: &str) -> Vec<api::Member> {
        let retries = names::retry_topic(group);
        let describe = |peer: Arc<Peer>| {
            let profile = peer.profile();
            let subscriptions = profile.consumes.get(group)?.subscriptions.iter();
            let subscriptions = subscriptions
                .filter(|(topic, _)| **topic != retries)
                .map(|(topic, filter)| (topic.clone(), filter.as_sent.expression.to_string()))
                .collect();
            Some(api::Member {
                client_id: peer.name(),
                address: peer.address.to_string(),
                subscriptions,
            })
        };
        let peers = self.broker.clients.consumers(group);
        let mut members: Vec<_> = peers.into_iter().filter_map(describe).collect();
        members.sort_by(|one, other| one.client_id.cmp(&other.client_id));
        members.dedup_by(|one, other| one.client_id == other.client_id);
        members
    }
}

fn retries_of(config: &GroupConfig) -> api::Retries {
    let delays: Vec<_> = config.retry_ladder.iter().map(|delay| delay.as_millis() as u64).collect();
    let retry_delays_ms = Some(delays).filter(|delays| !delays.is_empty());
    api::Retries { max_retries: config.max_redeliveries, retry_delays_ms }
}

fn detail(
    store: &Store,
    group: &Group,
    members: Vec<api::Member>,
) -> halfmoon_store::Result<api::GroupDetail> {
    let progress = progress::of_group(store, group)?;
    let subscribed = members.iter().flat_map(|member| member.subscriptions.keys());
    let mut topics: BTreeSet<_> = progress.iter().map(|it| &it.topic).chain(subscribed).collect();
    topics.remove(&names::retry_topic(&group.name));
    let brief = api::Group {
        name: group.name.clone(),
        system: is_tools_group(&group.name),
        online: members.len(),
        topics: topics.into_iter().cloned().collect(),
        lag: progress::lag(&progress),
        dead_letters: dead_letters::count(store, group.id)?,
    };
    let retries = retries_of(&group.config);
    let dead_letter_reader = group.config.dead_letter_reader.clone();
    let (leases, fifo) = (group.mode == Some(GroupMode::Leases), group.config.fifo);
    Ok(api::GroupDetail {
        group: brief,
        retries,
        dead_letter_reader,
        leases,
        fifo,
        members,
        progress,
    })
}
