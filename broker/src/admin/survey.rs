//! One look at the whole broker, from which its status, its metrics and the doctor's findings come.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use halfmoon_protocol::{Name, Timestamp, api};
use halfmoon_store::Store;
use halfmoon_store::tables::{self, CheckDeadlines, OpenTransactions};
use tokio::time::timeout;

use super::retention::RetentionSurvey;
use super::{Admin, AdminError, Result, counts, dead_letters, is_tools_group, progress};
use crate::clients::Profile;
use crate::disk::{BALLAST, Volume};
use crate::writer::now;

/// A disk that is slower than this is to be reported, not waited for.
const OFFSETS_PATIENCE: Duration = Duration::from_secs(1);
/// One check without a verdict is normal for a slow local transaction.
const STUCK_AFTER_CHECKS: u32 = 2;
/// How many open transactions of a producer group are looked at, so that millions cost no more.
pub const EXAMINED: u64 = 1000;

#[derive(Default)]
pub struct Survey {
    pub now: Timestamp,
    /// The applications' consumer groups, by name.
    pub groups: Vec<GroupSurvey>,
    /// By producer group.
    pub unsettled: BTreeMap<Name, Unsettled>,
    pub conflicts: u64,
    pub disk: api::Disk,
    pub retention: RetentionSurvey,
    /// Whether sends are being refused because the disk has fallen behind.
    pub is_overloaded: bool,
    pub cluster: Option<api::Cluster>,
}

#[derive(Default)]
pub struct GroupSurvey {
    pub name: Name,
    /// One for each connection.
    pub members: Vec<Arc<Profile>>,
    pub progress: Vec<api::Progress>,
    pub lag_a_minute_ago: Option<u64>,
    pub dead_letters: u64,
}

/// A producer group's transactions that are over a second old and have no verdict.
#[derive(Default)]
pub struct Unsettled {
    /// Those that are still being checked.
    pub open: u64,
    pub parked: u64,
    /// Of up to [`EXAMINED`] open ones, those that are stuck, by cause.
    pub without_producer: u64,
    pub unanswered: u64,
    pub answered_unknown: u64,
    /// When the oldest was stored, if every one was examined.
    pub oldest: Option<Timestamp>,
}

impl GroupSurvey {
    pub fn lag(&self) -> u64 {
        progress::lag(&self.progress)
    }

    /// When its oldest unconsumed message arrived, and in which topic.
    pub fn oldest_waiting(&self) -> Option<(Timestamp, &Name)> {
        self.progress.iter().filter_map(|queue| Some((queue.waiting_since?, &queue.topic))).min()
    }
}

impl Unsettled {
    fn find_stuck(
        &mut self,
        store: &Store,
        group: &Name,
        has_producer: bool,
    ) -> halfmoon_store::Result<()> {
        let (now, deadlines) = (now(), store.scan::<CheckDeadlines>(tables::under(group.clone())));
        let mut stored = Vec::new();
        for row in deadlines.take(self.open.min(EXAMINED) as usize) {
            let ((_, (due, position)), ()) = row?;
            let Some(open) = store.get::<OpenTransactions>(&position)? else { continue };
            stored.push(open.stored_at);
            if due < now && !has_producer {
                self.without_producer += 1;
            } else if open.checks >= STUCK_AFTER_CHECKS {
                // The answer to the latest check may be on its way.
                match open.silent.len() {
                    ..=1 => self.answered_unknown += 1,
                    _ => self.unanswered += 1,
                }
            }
        }
        if stored.len() as u64 == self.open + self.parked {
            self.oldest = stored.into_iter().min();
        }
        Ok(())
    }
}

impl Admin {
    pub(super) async fn survey(&self) -> Result<Survey> {
        timeout(OFFSETS_PATIENCE, self.broker.write_offsets()).await.unwrap_or(Ok(()))?;
        let admin = self.clone();
        let read = self.broker.read(move |store| Ok((admin.survey_store(store)?, admin.disk())));
        let (survey, disk) = read.await?;
        Ok(Survey { disk: disk.map_err(AdminError::Unmeasurable)?, ..survey })
    }

    fn survey_store(&self, store: &Store) -> halfmoon_store::Result<Survey> {
        let (clients, earlier) = (&self.broker.clients, self.broker.vitals.minute_ago());
        let is_overloaded = self.broker.writer.is_overloaded();
        let mut survey = Survey { now: now(), is_overloaded, ..Survey::default() };
        survey.cluster = self.broker.cluster.as_ref().and_then(|it| it.last_status());
        let groups = store.catalog().groups.sorted();
        for group in groups.iter().filter(|group| !is_tools_group(&group.name)) {
            survey.groups.push(GroupSurvey {
                name: group.name.clone(),
                members: clients.consumers(&group.name).iter().map(|it| it.profile()).collect(),
                progress: progress::of_group(store, group)?,
                lag_a_minute_ago: earlier.lags.get(&group.name).copied(),
                dead_letters: dead_letters::count(store, group.id)?,
            });
        }
        for (group, count) in counts::transactions(store)? {
            let (open, parked) = (count.open, count.parked);
            let mut unsettled = Unsettled { open, parked, ..Unsettled::default() };
            unsettled.find_stuck(store, &group, !clients.producers(&group).is_empty())?;
            survey.unsettled.insert(group, unsettled);
            survey.conflicts += count.conflicts;
        }
        survey.retention = self.survey_retention(store, &survey)?;
        Ok(survey)
    }

    fn disk(&self) -> io::Result<api::Disk> {
        let (dir, vitals) = (&self.settings().data_dir, &self.broker.vitals);
        let volume = Volume::of(dir)?;
        let (before, after) = (vitals.minute_ago().syncs, vitals.totals().syncs);
        let (syncs, micros) = (after.count() - before.count(), after.sum - before.sum);
        Ok(api::Disk {
            data_bytes: bytes_under(dir)?,
            used_bytes: volume.used_bytes,
            free_bytes: volume.free_bytes,
            reserve_bytes: volume.reserve_bytes(self.settings().disk_reserve),
            refuses_sends: self.broker.disk.is_full(),
            sync_ms: micros.checked_div(syncs).map(|mean| mean as f64 / 1000.0),
        })
    }
}

/// Leaves out what cannot be measured, such as a file that compaction has just removed.
fn bytes_under(dir: &Path) -> io::Result<u64> {
    let size = |entry: fs::DirEntry| match entry.metadata()? {
        folder if folder.is_dir() => bytes_under(&entry.path()),
        _ if entry.file_name() == BALLAST => Ok(0),
        file => Ok(file.len()),
    };
    Ok(fs::read_dir(dir)?.filter_map(|entry| entry.and_then(size).ok()).sum())
}
