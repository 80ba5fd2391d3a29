//! The broker's settings under RocketMQ's names. Both what is shown and what can be changed are
//! short lists, on which no path and no security setting may ever appear.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use halfmoon_protocol::limits;
use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::bodies::permission::{READ, WRITE};
use halfmoon_protocol::remoting::codes::response;
use halfmoon_protocol::remoting::tools::Clusters;
use halfmoon_protocol::remoting::tools::headers::{
    BrokerName, Namespace, SettingsVersion, TopicsAffected,
};
use serde_json::json;

use super::json;
use crate::offers::{self, AUTO_CREATE_QUEUES};
use crate::remoting::{Rejection, Reply, Session};

const CHANGE_BYTES: usize = 64 << 10;
const CHECK_MILLIS: RangeInclusive<u64> = 1..=24 * 3600 * 1000;
const CHECKS: RangeInclusive<u64> = 1..=10_000;
/// Where `updateTopic --order true` lists a topic's queues. Name servers ignore that by default.
const ORDERED_TOPICS: &str = "ORDER_TOPIC_CONFIG";

/// What one request asks to change.
#[derive(Default)]
struct Changes {
    first_check: Option<Duration>,
    check_interval: Option<Duration>,
    max_checks: Option<u32>,
    is_offered_to_producers: Option<bool>,
}

impl Changes {
    fn parse(body: &[u8]) -> Result<Self, String> {
        if body.len() > CHANGE_BYTES {
            return Err(format!("the settings are over {CHANGE_BYTES} bytes; send fewer"));
        }
        let mut changes = Self::default();
        let settings = java_properties::read(body);
        for (key, value) in settings.map_err(|why| format!("the body cannot be read: {why}"))? {
            let number = |range: RangeInclusive<u64>| {
                let number = value.trim().parse().ok().filter(|number| range.contains(number));
                number.ok_or_else(|| {
                    let (least, most) = range.into_inner();
                    format!("{key} cannot be {value:.40}; give a number from {least} to {most}")
                })
            };
            let time = || number(CHECK_MILLIS).map(Duration::from_millis);
            match &*key {
                "transactionTimeOut" => changes.first_check = Some(time()?),
                "transactionCheckInterval" => changes.check_interval = Some(time()?),
                "transactionCheckMax" => changes.max_checks = Some(number(CHECKS)? as u32),
                "brokerPermission" => {
                    changes.is_offered_to_producers = Some(match value.trim().parse() {
                        Ok(READ) => false,
                        Ok(both) if both == READ | WRITE => true,
                        _ => return Err(format!("{key} cannot be {value:.40}; give 4 or 6")),
                    });
                }
                _ => {
                    return Err(format!(
                        "{key:.80} cannot be changed over the network; \
                         change the broker's configuration and restart it"
                    ));
                }
            }
        }
        Ok(changes)
    }
}

/// A delay as `messageDelayLevel` spells it.
fn level(delay: &Duration) -> String {
    let units = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000)];
    let whole = units.into_iter().find(|(_, millis)| delay.as_millis().is_multiple_of(*millis));
    let (unit, millis) = whole.unwrap_or(("ms", 1));
    format!("{}{unit}", delay.as_millis() / millis)
}

impl Session {
    pub fn clusters(&self) -> Reply {
        let cluster = &self.broker.settings.cluster_name;
        let shards = offers::everywhere(&self.broker, cluster);
        let names = shards.iter().map(|it| it.shard.clone());
        json(&Clusters {
            cluster_addr_table: [(cluster.clone(), names.clone().collect())].into(),
            broker_addr_table: names.zip(shards.iter().map(|it| self.addresses(it))).collect(),
        })
    }

    pub fn settings(&self) -> Reply {
        let (settings, tuning) = (&self.broker.settings, &self.broker.tuning);
        let policy = tuning.policy();
        let levels: Vec<_> = policy.delay_levels.iter().map(level).collect();
        let host = self.advertised.rsplit_once(':').map_or("", |(host, _)| host);
        let permission = READ | (i32::from(tuning.is_offered_to_producers()) * WRITE);
        self.properties(&[
            ("brokerClusterName", &settings.cluster_name),
            ("brokerName", &settings.broker_name),
            ("brokerId", &0),
            ("brokerRole", &"ASYNC_MASTER"),
            ("brokerPermission", &permission),
            ("brokerIP1", &host),
            ("listenPort", &self.broker.addresses.broker.port()),
            ("namesrvAddr", &settings.name_servers.join(";")),
            ("autoCreateTopicEnable", &settings.auto_create_topics),
            ("autoCreateSubscriptionGroup", &true),
            ("defaultTopicQueueNums", &AUTO_CREATE_QUEUES),
            ("fileReservedTime", &policy.retention.as_secs().div_ceil(3600)),
            ("flushDiskType", &"SYNC_FLUSH"),
            ("maxMessageSize", &limits::BODY_BYTES),
            ("enablePropertyFilter", &true),
            ("traceTopicEnable", &true),
            ("transactionTimeOut", &policy.first_check.as_millis()),
            ("transactionCheckInterval", &policy.check_interval.as_millis()),
            ("transactionCheckMax", &policy.max_checks),
            ("messageDelayLevel", &levels.join(" ")),
            ("timerMaxDelaySec", &limits::SCHEDULE_AHEAD.as_secs()),
        ])
    }

    pub fn name_server_settings(&self) -> Reply {
        self.properties(&[("listenPort", &self.broker.addresses.namesrv.port())])
    }

    fn properties(&self, settings: &[(&str, &dyn std::fmt::Display)]) -> Reply {
        let lines = settings.iter().map(|(key, value)| format!("{key}={value}\n"));
        let header = SettingsVersion { version: json!(self.catalog_version()).to_string() };
        Reply::Now(Frame::success(&header).with_body(lines.collect::<String>()))
    }

    /// Applies all that `body` asks for, or none of it.
    pub async fn change_settings(self: Arc<Self>, body: Bytes) -> Result<Frame, Rejection> {
        let changes = Changes::parse(&body);
        let changes = changes.map_err(|why| Rejection::new(response::NO_PERMISSION, why))?;
        let changed = self.broker.change_policy(|policy| {
            policy.first_check = changes.first_check.unwrap_or(policy.first_check);
            policy.check_interval = changes.check_interval.unwrap_or(policy.check_interval);
            policy.max_checks = changes.max_checks.unwrap_or(policy.max_checks);
        });
        changed.await?;
        changes.is_offered_to_producers.inspect(|&it| self.broker.tuning.offer_to_producers(it));
        let text = String::from_utf8_lossy(&body);
        self.audit(format_args!("set {:?} until the next start", text.trim()));
        Ok(Frame::success(&()))
    }

    pub fn offer_to_producers(&self, request: &BrokerName, is_offered: bool) -> Reply {
        let mut topics = 0;
        if request.broker == self.broker.settings.broker_name {
            self.broker.tuning.offer_to_producers(is_offered);
            let verb = if is_offered { "opened" } else { "closed" };
            self.audit(format_args!("{verb} the broker's routes to producers"));
            topics = self.broker.store.catalog().topics.count() as u64;
        }
        Reply::Now(Frame::success(&TopicsAffected { closed: topics, opened: topics }))
    }

    /// Tools edit the list of ordered topics when they make or delete one. It always reads as empty.
    pub fn key_value(request: &Namespace) -> Result<Reply, Rejection> {
        if request.namespace == ORDERED_TOPICS {
            return Ok(Reply::ok());
        }
        Err(Rejection::new(response::NOT_SUPPORTED, "Halfmoon has no key-value store"))
    }
}
