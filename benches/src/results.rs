//! The measurements so far, in a file that is rewritten after each one.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::brokers::{Apache, Contender, Flush, Version};
use crate::plan::{Method, Row, contest};

/// What a load program prints. The Java one leaves out what it does not measure.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadReport {
    pub per_second: f64,
    pub counted: u64,
    pub most_waiting: u64,
    pub backlog_per_second: Option<f64>,
    pub delivery_latency: Option<Latency>,
    pub load_cores: f64,
    /// When the measured part began and ended, in milliseconds since 1970.
    pub window_ms: [i64; 2],
    pub each_second: Vec<u64>,
    pub backlog_each_second: Vec<u64>,
    pub audit: Option<BTreeMap<String, u64>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Latency {
    pub p50_ms: f64,
    pub p99_ms: f64,
}

impl LoadReport {
    /// The kinds of fault that the audit found, with their numbers.
    pub fn faults(&self) -> impl Iterator<Item = (&str, u64)> {
        let counts = self.audit.iter().flatten().map(|(kind, &count)| (kind.as_str(), count));
        counts.filter(|&(_, count)| count > 0)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Measurement {
    pub load: LoadReport,
    /// From before the load began until it ended or, in a row that shows it, the broker was idle.
    pub cpu_seconds: f64,
    /// The broker did not become idle in time, so `cpu_seconds` is understated.
    #[serde(default)]
    pub was_still_busy: bool,
    /// In the measured part of the load.
    pub broker_cores: Option<f64>,
    pub peak_megabytes: f64,
    pub start_seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub revision: String,
    pub date: String,
    pub machine: String,
    pub outcome: Result<Measurement, String>,
}

#[derive(Default)]
pub struct Results {
    file: PathBuf,
    /// By row, then by broker.
    entries: BTreeMap<String, BTreeMap<String, Entry>>,
}

impl Results {
    pub fn empty(file: &Path) -> Self {
        Self { file: file.into(), entries: BTreeMap::new() }
    }

    pub fn load(file: &Path) -> Result<Self> {
        if !file.exists() {
            return Ok(Self::empty(file));
        }
        let entries = serde_json::from_slice(&fs::read(file)?).with_context(|| {
            format!("cannot read {}; delete it to start afresh", file.display())
        })?;
        Ok(Self { file: file.into(), entries })
    }

    pub fn insert(&mut self, row: &Row, broker: Contender, entry: Entry) {
        self.entries.entry(row.name.into()).or_default().insert(broker.to_string(), entry);
    }

    pub fn save(&self) -> Result<()> {
        let draft = self.file.with_extension("draft");
        fs::write(&draft, serde_json::to_vec_pretty(&self.entries)?)?;
        Ok(fs::rename(draft, &self.file)?)
    }

    pub fn entry(&self, row: &Row, broker: Contender) -> Option<&Entry> {
        self.entries.get(row.name)?.get(&broker.to_string())
    }

    pub fn measurement(&self, row: &Row, broker: Contender) -> Option<&Measurement> {
        self.entry(row, broker)?.outcome.as_ref().ok()
    }

    /// Every entry, with the names of its row and its broker.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &str, &Entry)> {
        self.entries.iter().flat_map(|(row, entries)| {
            entries.iter().map(move |(broker, entry)| (row.as_str(), broker.as_str(), entry))
        })
    }

    /// The version that won the contest in this configuration, and its rate.
    pub fn faster(&self, flush: Flush) -> Option<(Apache, f64)> {
        let rated = Apache::versions(flush).into_iter().filter_map(|apache| {
            Some((apache, self.measurement(contest(flush), apache.into())?.load.per_second))
        });
        rated.max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// Half of Apache's default peak, but no more than `SYNC_FLUSH` can carry.
    pub fn latency_rate(&self) -> Option<f64> {
        let (default, sync) = (self.faster(Flush::Default)?.1, self.faster(Flush::Sync)?.1);
        Some((default / 2.0).min(sync * 0.8).max(1.0))
    }

    /// The Apache broker that Halfmoon is compared with in this row, once that is known.
    pub fn rival(&self, row: &Row, flush: Flush) -> Option<Apache> {
        match row.method {
            Method::Timers | Method::Grpc => Some(Apache { version: Version::Five, flush }),
            _ => self.faster(flush).map(|(apache, _)| apache),
        }
    }
}
