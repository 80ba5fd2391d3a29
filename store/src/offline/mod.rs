//! Verifying, restoring and repairing a stopped store or a backup. None of them changes its source.
//!
//! All three are one walk. [`source`] finds the files, and [`state`] loads what RocksDB and the
//! [`frames`] of the journal still say into a scratch database. The walk then goes through the
//! [`records`], the [`queues`] and the [`rows`], checks what each refers to, and hands whatever is
//! sound to the [`target`], if there is one.
//!
//! Clients outlive a store, and hold positions and offsets that its copy has never given out. So a
//! target's new positions start from the clock, and all its queue offsets are moved up there too.

mod frames;
mod queues;
mod records;
mod rows;
mod source;
mod state;
mod target;

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use halfmoon_protocol::{Name, Position, Timestamp};
use serde::Serialize;
use tempfile::TempDir;

use self::queues::Numbering;
use self::records::Positions;
use self::source::Source;
use self::target::Target;
use crate::tables::{self, Head, Topics};
use crate::{Error, OpenError, Queue, Store, TopicId};

/// Something that is not as it should be.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// The records that it is about, if it is about any.
    pub positions: Option<RangeInclusive<Position>>,
    pub what: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    /// A file is missing, cut short or altered. That alone need not lose anything.
    Damaged,
    /// A repair cannot bring it back.
    Lost,
    /// A repair puts it right.
    Mendable,
}

/// What is sound, and how many findings there were.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Summary {
    pub records: u64,
    pub queue_entries: u64,
    pub rows: u64,
    /// When the newest record was stored.
    pub newest: Option<Timestamp>,
    pub damaged: u64,
    pub lost: u64,
    pub mendable: u64,
}

impl Summary {
    pub fn is_whole(&self) -> bool {
        self.damaged + self.lost + self.mendable == 0
    }
}

#[derive(Debug, thiserror::Error)]
pub enum OfflineError {
    #[error("cannot read {path}: {cause}; name a data directory or a backup")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{0} is not from Halfmoon; name a data directory, or a backup that is not compressed")]
    NotOurs(PathBuf),
    #[error("a broker is using {0}; stop it, or use a copy from `halfmoon backup`")]
    InUse(PathBuf),
    #[error(transparent)]
    Format(#[from] OpenError),
    #[error("{0} is not empty; name a new directory")]
    Occupied(PathBuf),
    #[error("this machine's clock is behind the one that wrote {0}; set it, and try again")]
    ClockBehind(PathBuf),
    #[error("{0} is damaged, so nothing was restored; use another backup, or `halfmoon repair`")]
    NotWhole(PathBuf),
    #[error("cannot work in {dir}: {cause}; check its permissions and free space")]
    Failed { dir: PathBuf, cause: Error },
}

/// Where findings go as they are made, since there may be millions.
pub type Report<'a> = &'a mut dyn FnMut(Finding);

/// Checks every checksum and reference in `source`. It needs room in the temporary directory.
pub fn verify(source: &Path, report: Report<'_>) -> Result<Summary, OfflineError> {
    let source = Source::open(source)?;
    let mut run = || Walk::start(&source, TempDir::new()?.path(), report, |mut walk| walk.run());
    run().map_err(|cause| OfflineError::Failed { dir: std::env::temp_dir(), cause })
}

/// Makes the new store `to` from `source`, which must be whole.
pub fn restore(
    source: &Path,
    to: &Path,
    now: Timestamp,
    report: Report<'_>,
) -> Result<Summary, OfflineError> {
    rebuild(source, to, now, report, Summary::is_whole)
}

/// Makes the new store `to` from whatever is sound in `source`.
pub fn repair(
    source: &Path,
    to: &Path,
    now: Timestamp,
    report: Report<'_>,
) -> Result<Summary, OfflineError> {
    rebuild(source, to, now, report, |_| true)
}

fn rebuild(
    from: &Path,
    to: &Path,
    now: Timestamp,
    report: Report<'_>,
    is_good_enough: fn(&Summary) -> bool,
) -> Result<Summary, OfflineError> {
    let source = Source::open(from)?;
    let mut site = target::Site::claim(to)?;
    let base = Head::base(now);
    let mut run = || {
        Walk::start(&source, TempDir::new_in(to)?.path(), report, |mut walk| {
            if base <= walk.head.next_position {
                return Ok(Err(OfflineError::ClockBehind(from.into())));
            }
            walk.target = site.start(&walk.head, base)?;
            let summary = walk.run()?;
            if !is_good_enough(&summary) {
                return Ok(Err(OfflineError::NotWhole(from.into())));
            }
            walk.target.finish(base, walk.head.next_id)?;
            site.finish(&source)?;
            Ok(Ok(summary))
        })
    };
    run().map_err(|cause| OfflineError::Failed { dir: to.into(), cause })?
}

struct Findings<'a> {
    report: Report<'a>,
    summary: Summary,
}

impl Findings<'_> {
    fn add(&mut self, kind: FindingKind, at: Option<RangeInclusive<Position>>, what: String) {
        *match kind {
            FindingKind::Damaged => &mut self.summary.damaged,
            FindingKind::Lost => &mut self.summary.lost,
            FindingKind::Mendable => &mut self.summary.mendable,
        } += 1;
        (self.report)(Finding { kind, positions: at, what });
    }

    fn damaged(&mut self, what: String) {
        self.add(FindingKind::Damaged, None, what);
    }

    fn lost(&mut self, position: impl Into<Option<Position>>, what: String) {
        self.add(FindingKind::Lost, position.into().map(|it| it..=it), what);
    }

    fn mendable(&mut self, position: impl Into<Option<Position>>, what: String) {
        self.add(FindingKind::Mendable, position.into().map(|it| it..=it), what);
    }
}

/// One pass through a store, and what its later steps need to know from the earlier ones.
struct Walk<'a> {
    source: &'a Source,
    /// The scratch database. Its log cannot be read through it.
    store: Store,
    head: Head,
    findings: Findings<'a>,
    target: Target,
    /// The records that can be read.
    sound: Positions,
    topics: BTreeMap<TopicId, Name>,
    /// What records say of the topics that have no row.
    stray_topics: BTreeMap<TopicId, Name>,
    /// The topics without a row that must be made again, with how many queues.
    missed_topics: BTreeMap<TopicId, u16>,
    numbering: Numbering,
}

impl<'a> Walk<'a> {
    fn start<T>(
        source: &'a Source,
        scratch: &Path,
        report: Report<'a>,
        then: impl FnOnce(Self) -> crate::Result<T>,
    ) -> crate::Result<T> {
        let mut findings = Findings { report, summary: Summary::default() };
        let (store, head) = state::load(source, scratch, &mut findings)?;
        let topics =
            store.scan::<Topics>(tables::all()).map(|row| row.map(|(id, it)| (id, it.name)));
        let topics = topics.collect::<crate::Result<_>>()?;
        let (target, sound, stray_topics, missed_topics, numbering) = Default::default();
        then(Self {
            source,
            store,
            head,
            findings,
            target,
            sound,
            topics,
            stray_topics,
            missed_topics,
            numbering,
        })
    }

    fn run(&mut self) -> crate::Result<Summary> {
        self.records()?;
        self.queues()?;
        self.history()?;
        self.rows()?;
        Ok(self.findings.summary)
    }

    fn topic_name(&self, topic: TopicId) -> Name {
        let known = self.topics.get(&topic).or(self.stray_topics.get(&topic));
        known.cloned().unwrap_or_else(|| format!("recovered-{}", topic.0).into())
    }

    /// Makes sure that the target has `queue`.
    fn need(&mut self, Queue { topic, id }: Queue) {
        if !self.topics.contains_key(&topic) {
            let queues = self.missed_topics.entry(topic).or_default();
            *queues = (id.0 + 1).max(*queues);
        }
    }
}
