//! Traffic counters, and the table of the broker's figures.
//!
//! The exporter drops the whole table if one key is missing or oddly written, so those about
//! Apache RocketMQ's inner workings are there too, as zero.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use halfmoon_protocol::Position;
use halfmoon_protocol::remoting::codes::response;
use halfmoon_protocol::remoting::tools::headers::WhichCounter;
use halfmoon_protocol::remoting::tools::{Counted, Counter, DELAY_TOPIC, HALF_TOPIC, RuntimeInfo};
use halfmoon_protocol::remoting::{Frame, VERSION};
use halfmoon_store::tables::Counters;

use super::json;
use crate::remoting::{Rejection, Reply, Session};
use crate::traffic::{DAY, Flow, HOUR, MINUTE, round_down};
use crate::writer::now;

const VERSION_NAME: &str = "V5_3_3";
const ZEROS: [&str; 16] = [
    "dispatchBehindBytes",
    "dispatchMaxBuffer",
    "getMessageEntireTimeMax",
    "pageCacheLockTimeMills",
    "putMessageEntireTimeMax",
    "remainTransientStoreBufferNumbs",
    "startAcceptSendRequestTimeStamp",
    "pullThreadPoolQueueCapacity",
    "pullThreadPoolQueueHeadWaitTimeMills",
    "pullThreadPoolQueueSize",
    "queryThreadPoolQueueCapacity",
    "queryThreadPoolQueueHeadWaitTimeMills",
    "queryThreadPoolQueueSize",
    "sendThreadPoolQueueCapacity",
    "sendThreadPoolQueueHeadWaitTimeMills",
    "sendThreadPoolQueueSize",
];

#[derive(Default)]
struct Table(BTreeMap<String, String>);

impl Table {
    fn set(&mut self, key: impl Into<String>, value: impl ToString) {
        self.0.insert(key.into(), value.to_string());
    }
}

impl Session {
    pub fn counter(&self, which: &WhichCounter) -> Result<Reply, Rejection> {
        let flow = self.flow(which).ok_or_else(|| {
            let why = format!("there is no counter {} for {}", which.name, which.key);
            Rejection::new(response::SYSTEM_ERROR, why)
        })?;
        let [stats_minute, stats_hour, stats_day] = [MINUTE, HOUR, DAY].map(|period| {
            let reading = self.broker.traffic.last(&flow, period);
            let sum = match which.name.ends_with("_SIZE") {
                true => reading.volume.body_bytes,
                false => reading.volume.messages,
            };
            Counted { sum, tps: reading.per_second(sum) }
        });
        Ok(json(&Counter { stats_minute, stats_hour, stats_day }))
    }

    fn flow(&self, WhichCounter { name, key }: &WhichCounter) -> Option<Flow> {
        let (topic, group) = key.split_once('@').unwrap_or((key, ""));
        let topic = self.broker.store.topic(topic).map(|topic| topic.id);
        let is_cluster = *key == self.broker.settings.cluster_name;
        Some(match name.as_str() {
            "BROKER_PUT_NUMS" if is_cluster => Flow::Sent,
            "BROKER_GET_NUMS" if is_cluster => Flow::Read,
            "TOPIC_PUT_NUMS" if key == HALF_TOPIC => Flow::SentHalves,
            "TOPIC_PUT_NUMS" if key == DELAY_TOPIC => Flow::SentDelayed,
            "TOPIC_PUT_NUMS" | "TOPIC_PUT_SIZE" => Flow::SentTo(topic?),
            "GROUP_GET_NUMS" | "GROUP_GET_SIZE" => Flow::ReadBy(topic?, group.into()),
            "SNDBCK_PUT_NUMS" => Flow::FailedBy(topic?, group.into()),
            _ => return None,
        })
    }

    pub async fn runtime_info(self: Arc<Self>) -> Result<Frame, Rejection> {
        let mut table = Table::default();
        ZEROS.into_iter().for_each(|key| table.set(key, 0));
        table.set("remainHowManyDataToFlush", "0 B");
        table.set("putMessageDistributeTime", "null");
        table.set("brokerActive", true);
        table.set("brokerVersion", VERSION);
        table.set("brokerVersionDesc", VERSION_NAME);
        table.set("halfmoonVersion", env!("CARGO_PKG_VERSION"));
        self.add_traffic(&mut table);
        self.add_storage(&mut table).await?;
        Ok(Frame::success(&()).with_json(&RuntimeInfo { table: table.0 }))
    }

    fn add_traffic(&self, table: &mut Table) {
        let (traffic, now) = (&self.broker.traffic, now());
        let up = now.since(traffic.started_at).as_secs();
        let (days, hours, minutes, seconds) = (up / 86_400, up / 3600 % 24, up / 60 % 60, up % 60);
        table.set("bootTimestamp", traffic.started_at.0);
        table.set(
            "runtime",
            format!("[ {days} days, {hours} hours, {minutes} minutes, {seconds} seconds ]"),
        );

        let midnight = round_down(now, DAY);
        for (name, flow) in [("msgPutTotal", Flow::Sent), ("msgGetTotal", Flow::Read)] {
            table.set(format!("{name}YesterdayMorning"), traffic.total_at(&flow, midnight - DAY));
            table.set(format!("{name}TodayMorning"), traffic.total_at(&flow, midnight));
            table.set(format!("{name}TodayNow"), traffic.total(&flow).messages);
        }
        let sent = traffic.total(&Flow::Sent);
        table.set("putMessageTimesTotal", sent.messages);
        table.set("putMessageSizeTotal", sent.body_bytes);
        table.set("putMessageAverageSize", sent.body_bytes as f64 / sent.messages.max(1) as f64);

        let rates = |flows: &[Flow]| {
            let rates = [10, 60, 600].map(Duration::from_secs).map(|period| {
                let rates = flows.iter().map(|it| traffic.last(it, period).messages_per_second());
                format!("{:.3}", rates.sum::<f64>())
            });
            rates.join(" ")
        };
        table.set("putTps", rates(&[Flow::Sent]));
        table.set("getMissTps", rates(&[Flow::EmptyPulls]));
        table.set("getTotalTps", rates(&[Flow::Read, Flow::EmptyPulls]));
        for key in ["getFoundTps", "getTransferedTps", "getTransferredTps"] {
            table.set(key, rates(&[Flow::Read]));
        }
    }

    async fn add_storage(&self, table: &mut Table) -> Result<(), Rejection> {
        let dir = self.broker.settings.data_dir.clone();
        let read = self.read(move |store| {
            let oldest = store.reader().records_from(Position(0)).next().transpose()?;
            let oldest = oldest.map(|(position, record)| (position, record.stored_at));
            let next = store.get::<Counters>(&())?.map(|head| head.next_position);
            Ok((oldest, next.unwrap_or_default(), rustix::fs::statvfs(dir)))
        });
        let (oldest, next, disk) = read.await?;
        table.set("commitLogMinOffset", oldest.map_or(next, |(position, _)| position));
        table.set("commitLogMaxOffset", next);
        table.set("earliestMessageTimeStamp", oldest.map_or(-1, |(_, time)| time.0 as i64));

        let disk = disk.map_err(|why| {
            Rejection::new(response::SYSTEM_ERROR, format!("the disk cannot be measured: {why}"))
        })?;
        let gibibytes = |blocks: u64| blocks as f64 * disk.f_frsize as f64 / f64::from(1 << 30);
        let (total, free) = (gibibytes(disk.f_blocks), gibibytes(disk.f_bavail));
        let used = total - gibibytes(disk.f_bfree);
        table.set("commitLogDirCapacity", format!("Total : {total:.1} GiB, Free : {free:.1} GiB."));
        for key in ["commitLogDiskRatio", "consumeQueueDiskRatio"] {
            table.set(key, format!("{:.4}", used / (used + free).max(f64::MIN_POSITIVE)));
        }
        Ok(())
    }
}
