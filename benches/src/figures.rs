//! The figures that a measurement yields, and whether one meets its target.

use indicatif::HumanCount;

use crate::plan::Target;
use crate::results::Measurement;

#[derive(Clone, Copy, PartialEq)]
pub enum Figure {
    Rate,
    Drained,
    Cpu,
    Median,
    Tail,
    Memory,
    Start,
    /// The last fifth of a run, as a percentage of the first.
    Retained,
}

impl Figure {
    pub fn of(self, measurement: &Measurement) -> Option<f64> {
        let load = &measurement.load;
        let value = match self {
            Self::Rate => load.per_second,
            Self::Drained => load.backlog_per_second?,
            Self::Cpu => measurement.cpu_seconds * 1e6 / load.counted as f64,
            Self::Median => load.delivery_latency?.p50_ms,
            Self::Tail => load.delivery_latency?.p99_ms,
            Self::Memory => measurement.peak_megabytes,
            Self::Start => measurement.start_seconds,
            Self::Retained => {
                let (seconds, fifth) = (load.each_second.iter(), load.each_second.len() / 5);
                let first: u64 = seconds.clone().take(fifth).sum();
                100.0 * seconds.rev().take(fifth).sum::<u64>() as f64 / first as f64
            }
        };
        Some(value).filter(|value| value.is_finite() && *value > 0.0)
    }

    pub fn show(self, value: f64) -> String {
        match self {
            Self::Rate | Self::Drained => format!("{}/s", HumanCount(value.round() as u64)),
            Self::Cpu => format!("{value:.1} µs"),
            Self::Median | Self::Tail => format!("{value:.2} ms"),
            Self::Memory => format!("{value:.0} MB"),
            Self::Start => format!("{value:.2} s"),
            Self::Retained => format!("{value:.0}%"),
        }
    }
}

impl Target {
    pub fn describe(self, figure: Figure) -> String {
        match self {
            Self::Times(1.0, _) => "ahead".into(),
            Self::Times(factor, _) => format!("{factor}×"),
            Self::Steady(_) => "ahead, no cliff".into(),
            Self::Under(1.0, _) => "below".into(),
            Self::Under(share, _) => format!("under {share}×"),
            Self::Beside(_) | Self::BesideOwn(_) | Self::Baseline => String::new(),
            Self::AtMost(limit) => format!("at most {}", figure.show(limit)),
            Self::AtLeast(limit) => format!("at least {}", figure.show(limit)),
        }
    }

    /// Nothing, if there is no target or a figure is lacking or flatters Halfmoon.
    pub fn is_met(
        self,
        figure: Figure,
        halfmoon: &Measurement,
        apache: Option<&Measurement>,
    ) -> Option<bool> {
        let ours = figure.of(halfmoon)?;
        let ratio = || Some(ours / figure.of(apache?)?);
        if figure == Figure::Cpu && halfmoon.was_still_busy {
            return None;
        }
        Some(match self {
            Self::Times(factor, _) => ratio()? >= factor,
            Self::Steady(_) => {
                let load = &halfmoon.load;
                let is_steady = |seconds: &[u64], rate: f64| {
                    seconds.iter().all(|&second| second as f64 >= rate / 2.0)
                };
                ratio()? > 1.0
                    && is_steady(&load.each_second, load.per_second)
                    && load
                        .backlog_per_second
                        .is_none_or(|rate| is_steady(&load.backlog_each_second, rate))
            }
            Self::Under(share, _) => ratio()? < share,
            Self::Beside(_) | Self::BesideOwn(_) | Self::Baseline => return None,
            Self::AtMost(limit) => ours <= limit,
            Self::AtLeast(limit) => ours >= limit,
        })
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::brokers::Flush;
    use crate::results::LoadReport;

    pub fn run_of(each_second: &[u64]) -> Measurement {
        let counted = each_second.iter().sum();
        let per_second = counted as f64 / each_second.len() as f64;
        let each_second = each_second.to_vec();
        let load = LoadReport { per_second, counted, each_second, ..LoadReport::default() };
        Measurement { load, ..Measurement::default() }
    }

    #[test]
    fn a_run_that_is_ahead_but_stalls_is_not_steady() {
        let is_met = |seconds| {
            Target::Steady(Flush::Sync).is_met(Figure::Rate, &run_of(seconds), Some(&run_of(&[10])))
        };
        assert_eq!(is_met(&[90, 100, 80]), Some(true));
        assert_eq!(is_met(&[90, 100, 20]), Some(false));
        assert_eq!(is_met(&[9, 9, 9]), Some(false));
    }

    #[test]
    fn a_drain_that_stalls_beside_steady_sends_is_not_steady() {
        let drain = |seconds| {
            let (mut run, drained) = (run_of(&[20, 20, 20]), run_of(seconds).load);
            run.load.backlog_per_second = Some(drained.per_second);
            run.load.backlog_each_second = drained.each_second;
            run
        };
        let is_met = |seconds| {
            Target::Steady(Flush::Sync).is_met(
                Figure::Drained,
                &drain(seconds),
                Some(&drain(&[10])),
            )
        };
        assert_eq!(is_met(&[90, 100, 80]), Some(true));
        assert_eq!(is_met(&[90, 100, 0]), Some(false));
    }

    #[test]
    fn understated_cpu_time_is_no_victory() {
        let apache = Measurement { cpu_seconds: 9.0, ..run_of(&[10]) };
        let is_met = |was_still_busy| {
            let ours = Measurement { cpu_seconds: 1.0, was_still_busy, ..run_of(&[10]) };
            Target::Under(0.25, Flush::Default).is_met(Figure::Cpu, &ours, Some(&apache))
        };
        assert_eq!([false, true].map(is_met), [Some(true), None]);
    }

    #[test]
    fn a_rival_that_delivered_nothing_is_no_victory() {
        let target = Target::Times(4.0, Flush::Default);
        assert_eq!(target.is_met(Figure::Rate, &run_of(&[10]), Some(&run_of(&[0]))), None);
    }

    #[test]
    fn the_last_fifth_is_compared_with_the_first() {
        assert_eq!(Figure::Retained.of(&run_of(&[9, 11, 1, 1, 1, 1, 1, 1, 7, 8])), Some(75.0));
    }
}
