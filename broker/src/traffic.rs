//! How many messages come and go, for operators' tools. The counts start afresh with the process.
//!
//! Sends are counted once for each batch of the writer, and reads once for each pull. A count goes
//! into buckets of time, so nothing has to run while nothing happens.

use std::collections::VecDeque;
use std::ops::AddAssign;
use std::time::Duration;

use foldhash::HashMap;
use halfmoon_protocol::{Name, Timestamp};
use halfmoon_store::TopicId;
use parking_lot::Mutex;

use crate::reads::Delivery;
use crate::rules::{Measure, Tally};
use crate::writer::now;

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(24 * 3600);

/// The width of a bucket, and the longest period that is measured in buckets of that width.
const SCALES: [(Duration, Duration); 4] = [
    (Duration::from_secs(10), MINUTE),
    (MINUTE, Duration::from_secs(600)),
    (Duration::from_secs(600), HOUR),
    (HOUR, Duration::from_secs(48 * 3600)),
];
/// Clients choose the names of groups, so the flows that have a name are limited.
const MOST_FLOWS: usize = 50_000;

/// Something that is counted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Flow {
    Sent,
    SentHalves,
    SentDelayed,
    SentTo(TopicId),
    Read,
    EmptyPulls,
    ReadBy(TopicId, Name),
    FailedBy(TopicId, Name),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Volume {
    pub messages: u64,
    pub body_bytes: u64,
}

impl Volume {
    fn of(messages: u64) -> Self {
        Self { messages, body_bytes: 0 }
    }
}

impl AddAssign for Volume {
    fn add_assign(&mut self, more: Self) {
        self.messages += more.messages;
        self.body_bytes += more.body_bytes;
    }
}

/// What flowed in a period that ends now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub volume: Volume,
    period: Duration,
}

impl Reading {
    pub fn per_second(&self, count: u64) -> f64 {
        count as f64 / self.period.as_secs_f64().max(1.0)
    }

    pub fn messages_per_second(&self) -> f64 {
        self.per_second(self.volume.messages)
    }
}

pub struct Traffic {
    pub started_at: Timestamp,
    meters: Mutex<Meters>,
}

impl Traffic {
    pub fn since(started_at: Timestamp) -> Self {
        Self { started_at, meters: Mutex::default() }
    }

    /// Counts the sends of one batch.
    pub fn count_sends(&self, tallies: &[Tally]) {
        let (now, mut meters) = (now(), self.meters.lock());
        for &((topic, measure), spread) in tallies {
            let volume = Volume { messages: spread.count(), body_bytes: spread.sum };
            match measure {
                Measure::Commit | Measure::Rollback => continue,
                Measure::PlainSend => {}
                Measure::DelayedSend => meters.add(Flow::SentDelayed, volume, now),
                Measure::HalfSend => meters.add(Flow::SentHalves, volume, now),
            }
            meters.add(Flow::Sent, volume, now);
            meters.add(Flow::SentTo(topic), volume, now);
        }
    }

    /// Counts a pull that is answered with `deliveries`.
    pub fn count_pull<'a>(
        &self,
        topic: TopicId,
        group: &Name,
        deliveries: impl IntoIterator<Item = &'a Delivery>,
    ) {
        let mut volume = Volume::of(0);
        for delivery in deliveries {
            volume.messages += 1;
            volume.body_bytes += delivery.message().body.len() as u64;
        }
        let (now, mut meters) = (now(), self.meters.lock());
        meters.add(Flow::EmptyPulls, Volume::of((volume.messages == 0).into()), now);
        meters.add(Flow::Read, volume, now);
        meters.add(Flow::ReadBy(topic, group.clone()), volume, now);
    }

    pub fn count_failure(&self, topic: TopicId, group: Name) {
        self.meters.lock().add(Flow::FailedBy(topic, group), Volume::of(1), now());
    }

    /// What has flowed since the start.
    pub fn total(&self, flow: &Flow) -> Volume {
        self.meters.lock().by_flow.get(flow).map(|meter| meter.total).unwrap_or_default()
    }

    /// What has flowed in the last `period`, which is rounded up to whole buckets.
    pub fn last(&self, flow: &Flow, period: Duration) -> Reading {
        self.reading(flow, period, now())
    }

    /// What had flowed by `hour`, which is on the hour and within the last two days.
    pub fn total_at(&self, flow: &Flow, hour: Timestamp) -> u64 {
        let meters = self.meters.lock();
        let before = |it: &Meter| it.total.messages - it.since(SCALES.len() - 1, hour).messages;
        meters.by_flow.get(flow).map_or(0, before)
    }

    fn reading(&self, flow: &Flow, period: Duration, now: Timestamp) -> Reading {
        let scale = SCALES.iter().position(|&(_, longest)| period <= longest);
        let scale = scale.unwrap_or(SCALES.len() - 1);
        let from = round_down(now - period, SCALES[scale].0);
        let volume = self.meters.lock().by_flow.get(flow).map(|meter| meter.since(scale, from));
        Reading { volume: volume.unwrap_or_default(), period: now.since(from.max(self.started_at)) }
    }
}

/// The start of the `unit` of time, counted from the epoch, that `time` is in.
pub fn round_down(time: Timestamp, unit: Duration) -> Timestamp {
    Timestamp(time.0 - time.0 % unit.as_millis() as u64)
}

#[derive(Default)]
struct Meters {
    by_flow: HashMap<Flow, Meter>,
    swept_at: Timestamp,
}

impl Meters {
    fn add(&mut self, flow: Flow, volume: Volume, now: Timestamp) {
        if volume.messages == 0 {
            return;
        }
        if now.since(self.swept_at) > HOUR {
            self.swept_at = now;
            self.by_flow.retain(|flow, it| !flow.has_name() || now.since(it.used_at) < DAY + HOUR);
        }
        if self.by_flow.len() < MOST_FLOWS || !flow.has_name() || self.by_flow.contains_key(&flow) {
            self.by_flow.entry(flow).or_default().add(volume, now);
        }
    }
}

impl Flow {
    fn has_name(&self) -> bool {
        matches!(self, Self::SentTo(_) | Self::ReadBy(..) | Self::FailedBy(..))
    }
}

#[derive(Default)]
struct Meter {
    total: Volume,
    used_at: Timestamp,
    /// For each scale, the buckets that are not empty, by their start.
    buckets: [VecDeque<(Timestamp, Volume)>; SCALES.len()],
}

impl Meter {
    fn add(&mut self, volume: Volume, now: Timestamp) {
        self.total += volume;
        self.used_at = now;
        for (buckets, (width, longest)) in self.buckets.iter_mut().zip(SCALES) {
            match buckets.back_mut() {
                Some((start, newest)) if now < *start + width => *newest += volume,
                _ => {
                    buckets.retain(|&(start, _)| now.since(start) < longest + width);
                    buckets.push_back((round_down(now, width), volume));
                }
            }
        }
    }

    fn since(&self, scale: usize, from: Timestamp) -> Volume {
        let mut sum = Volume::default();
        let buckets = self.buckets[scale].iter().filter(|&&(start, _)| start >= from);
        buckets.for_each(|&(_, volume)| sum += volume);
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp(1_800_000_003_000);
    const SECOND: Duration = Duration::from_secs(1);

    /// Five messages a second, and the time when they stop.
    fn steady(seconds: u32) -> (Traffic, Timestamp) {
        let traffic = Traffic::since(START);
        for second in 0..seconds {
            traffic.meters.lock().add(Flow::Sent, Volume::of(5), START + SECOND * second);
        }
        (traffic, START + SECOND * seconds)
    }

    #[test]
    fn a_steady_flow_has_the_same_rate_in_every_period_however_young_the_broker_is() {
        for seconds in [7, 4000, 3 * 24 * 3600] {
            let (traffic, now) = steady(seconds);
            for period in [10 * SECOND, MINUTE, 10 * MINUTE, HOUR, DAY] {
                assert_eq!(traffic.reading(&Flow::Sent, period, now).messages_per_second(), 5.0);
            }
            let meters = traffic.meters.lock();
            assert!(meters.by_flow[&Flow::Sent].buckets.iter().all(|it| it.len() <= 50));
        }
    }

    #[test]
    fn a_flow_that_has_stopped_leaves_the_short_periods_first() {
        let (traffic, stopped) = steady(100);
        let messages = |period| traffic.reading(&Flow::Sent, period, stopped + 2 * MINUTE).volume;
        assert_eq!([MINUTE, HOUR].map(messages), [0, 500].map(Volume::of));
    }

    #[test]
    fn the_total_at_midnight_leaves_out_what_came_later() {
        let (traffic, now) = steady(2 * 24 * 3600);
        let midnight = round_down(now, DAY);
        assert_eq!(traffic.total_at(&Flow::Sent, midnight), 5 * midnight.since(START).as_secs());
    }

    #[test]
    fn names_cannot_fill_the_memory_and_idle_ones_make_room() {
        let mut meters = Meters::default();
        let read_by = |group: usize| Flow::ReadBy(TopicId(0), group.to_string().into());
        (0..MOST_FLOWS + 10).for_each(|group| meters.add(read_by(group), Volume::of(1), START));
        assert_eq!(meters.by_flow.len(), MOST_FLOWS);
        meters.add(read_by(MOST_FLOWS), Volume::of(1), START + 2 * DAY);
        assert_eq!(meters.by_flow.len(), 1);
    }
}
