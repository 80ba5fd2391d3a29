//! The state machine: the broker's [`State`] on a thread of its own, fed with committed entries.
//!
//! Which entry was applied last is a row in the same batch as what it did, so a restart neither
//! skips nor repeats one. That row also holds the [`Memory`] of the rules, so a node that restarts, or
//! starts from another's store, decides as one that kept running.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;
use std::time::Instant;

use futures_util::{Stream, TryStreamExt};
use halfmoon_store::tables::{Counters, Replication};
use halfmoon_store::{OpenError, Store};
use openraft::storage::{ApplyResponder, EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{EntryOf, SnapshotMetaOf, SnapshotOf};
use openraft::{EntryPayload, RaftSnapshotBuilder};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tracing::warn;

use super::snapshot::{self, Snapshot};
use super::{Applied, Entry, LogId, Membership, Types};
use crate::Policy;
use crate::rules::{Command, Memory, SetPolicy, State};
use crate::writer::{BATCH_BYTES, Durable, now};

/// The newest rules that this build has. A change to what a command does, or a new command, takes
/// the next number, and must wait until the group's own number has been raised to it.
pub const RULES_VERSION: u32 = 1;

type Job = Box<dyn FnOnce(&mut Core) + Send>;

/// A cheap clone.
#[derive(Clone)]
pub struct Machine {
    jobs: mpsc::Sender<Job>,
    pub(super) shared: Arc<Shared>,
    /// After `jobs`, whose end is the thread's.
    _thread: Arc<Joined>,
}

/// Waits for the thread, since RocksDB aborts a process that exits while it is being closed.
struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        let other = self.0.take().filter(|it| it.thread().id() != std::thread::current().id());
        _ = other.map(JoinHandle::join);
    }
}

#[derive(Default)]
pub(super) struct Shared {
    pub data_dir: PathBuf,
    /// Absent while a snapshot takes its place.
    store: Mutex<Option<Store>>,
    last_snapshot: Mutex<Option<SnapshotMetaOf<Types>>>,
    /// The index of the last entry that asked for one, and the digest there.
    digest: Mutex<Option<(u64, u128)>>,
    failure: OnceLock<String>,
    /// Read by each transfer from this node.
    pub sending: tokio::sync::RwLock<()>,
    pub receiving: tokio::sync::Mutex<()>,
}

/// What the thread owns.
struct Core {
    state: Option<State>,
    progress: Progress,
    shared: Arc<Shared>,
}

/// With the rules' [`Memory`], the value of the table [`Replication`].
#[derive(Clone, Default, Serialize, Deserialize)]
struct Progress {
    rules_version: u32,
    last: Option<LogId>,
    membership: Membership,
}

impl Machine {
    pub fn open(data_dir: &Path) -> Result<Self, OpenError> {
        let shared = Arc::new(Shared { data_dir: data_dir.into(), ..Shared::default() });
        let mut core = Core { state: None, progress: Progress::default(), shared: shared.clone() };
        core.open()?;
        let (jobs, queued) = mpsc::channel::<Job>();
        let thread = std::thread::spawn(move || queued.into_iter().for_each(|job| job(&mut core)));
        Ok(Self { jobs, shared, _thread: Joined(Some(thread)).into() })
    }

    async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Core) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (done, result) = oneshot::channel();
        _ = self.jobs.send(Box::new(|core| _ = done.send(job(core))));
        result.await.map_err(|_| io::Error::other("a rule has panicked"))?
    }

    /// Looks at the state between two entries.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&State) -> T + Send + 'static,
    ) -> io::Result<T> {
        self.run(|core| Ok(read(core.state()?))).await
    }

    /// Do not keep it: a snapshot cannot be installed until every handle is gone.
    pub fn store(&self) -> Option<Store> {
        self.shared.store.lock().clone()
    }

    /// Whether anything has ever been written to the store.
    pub fn has_data(&self) -> bool {
        !self.store().is_some_and(|store| matches!(store.get::<Counters>(&()), Ok(None)))
    }

    pub async fn has_users(&self) -> io::Result<bool> {
        self.read(|state| !state.users().is_empty()).await
    }

    pub async fn rules_version(&self) -> io::Result<u32> {
        self.run(|core| Ok(core.progress.rules_version)).await
    }

    pub fn digest(&self) -> Option<(u64, u128)> {
        *self.shared.digest.lock()
    }

    pub(super) fn failure(&self) -> Option<String> {
        self.shared.failure.get().cloned()
    }

    pub(super) fn is_being_sent(&self) -> bool {
        self.shared.sending.try_write().is_err()
    }

    /// Frees the data directory.
    pub async fn close(&self) {
        _ = self
            .run(|core| {
                core.close();
                Ok(())
            })
            .await;
    }

    pub(super) async fn found(&self, membership: Membership, policy: Policy) -> io::Result<()> {
        self.run(|core| {
            let last = *membership.log_id();
            core.progress = Progress { rules_version: RULES_VERSION, last, membership };
            let state = core.state()?;
            state.restart_clock(now());
            _ = state.apply(SetPolicy(policy).into(), now()).map_err(failed)?;
            core.commit(&mut Vec::new())
        })
        .await
    }

    /// Makes `dir` a store like this one, and says which entries it has.
    pub(super) async fn copy_to(&self, dir: PathBuf) -> io::Result<SnapshotMetaOf<Types>> {
        self.run(move |core| core.copy_to(&dir).map(|()| core.progress.meta())).await
    }

    /// Keeps the first error, which openraft would bury in its own words.
    fn noting<T>(&self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| _ = self.shared.failure.set(error.to_string()))
    }
}

impl Progress {
    fn meta(&self) -> SnapshotMetaOf<Types> {
        openraft::SnapshotMeta { last_log_id: self.last, last_membership: self.membership.clone() }
    }
}

fn failed(error: halfmoon_store::Error) -> io::Error {
    io::Error::other(format!("{error}; {}", error.remedy()))
}

fn too_new(version: u32) -> io::Error {
    io::Error::other(format!(
        "the cluster uses version {version} of the rules, but this build has up to \
         {RULES_VERSION}; upgrade Halfmoon on this node"
    ))
}

impl Core {
    fn open(&mut self) -> Result<(), OpenError> {
        let dir = &self.shared.data_dir;
        let unusable = |cause| OpenError::Unusable { dir: dir.clone(), cause };
        snapshot::finish_installing(dir).map_err(unusable)?;
        let writer = halfmoon_store::open(dir, now())?;
        let load = || {
            let Some(row) = writer.store().get::<Replication>(&())? else {
                return Ok((Progress::default(), State::recover(writer, now())?));
            };
            let damaged = |_| halfmoon_store::Error::Damaged("the record of what is applied");
            let (progress, memory) = postcard::from_bytes::<(_, Memory)>(&row).map_err(damaged)?;
            Ok((progress, State::resume(writer, memory)?))
        };
        let (progress, state) =
            load().map_err(|cause| OpenError::Store { dir: dir.clone(), cause })?;
        *self.shared.store.lock() = Some(state.store().clone());
        (self.progress, self.state) = (progress, Some(state));
        Ok(())
    }

    fn close(&mut self) {
        (self.state, *self.shared.store.lock()) = (None, None);
    }

    fn state(&mut self) -> io::Result<&mut State> {
        self.state.as_mut().ok_or_else(|| io::Error::other("the store is closed"))
    }

    fn apply(&mut self, entries: Vec<EntryResponder<Types>>) -> io::Result<()> {
        let (mut waiting, count) = (Vec::new(), entries.len());
        for (number, (entry, responder)) in (1..).zip(entries) {
            let wants_digest = matches!(entry.payload, EntryPayload::Normal(Entry::Digest));
            let applied = self.apply_one(entry)?;
            let index = applied.index;
            waiting.extend(responder.map(|responder| (responder, applied)));
            let state = self.state()?;
            let is_full = state.must_commit() || state.batch_bytes() >= BATCH_BYTES;
            if number == count || wants_digest || is_full {
                self.commit(&mut waiting)?;
            }
            if wants_digest && let Err(error) = self.start_digest(index) {
                warn!("cannot work out the digest of this node's state: {error}");
            }
        }
        Ok(())
    }

    fn apply_one(&mut self, entry: EntryOf<Types>) -> io::Result<Applied> {
        if self.progress.rules_version > RULES_VERSION {
            return Err(too_new(self.progress.rules_version));
        }
        let mut applied = Applied { index: entry.log_id.index, ..Applied::default() };
        match entry.payload {
            EntryPayload::Normal(Entry::Batch { now, commands }) => {
                let commands: Vec<Command> =
                    postcard::from_bytes(&commands).map_err(|_| too_new(RULES_VERSION + 1))?;
                applied.outcomes = self.state()?.apply_entry(commands, now).map_err(failed)?;
            }
            EntryPayload::Normal(Entry::RaiseRules(version)) => {
                self.progress.rules_version = version.max(self.progress.rules_version);
            }
            EntryPayload::Membership(members) => {
                self.progress.membership = Membership::new(Some(entry.log_id), members);
            }
            EntryPayload::Blank | EntryPayload::Normal(Entry::Digest) => {}
        }
        self.progress.last = Some(entry.log_id);
        Ok(applied)
    }

    fn commit(&mut self, waiting: &mut Vec<(ApplyResponder<Types>, Applied)>) -> io::Result<()> {
        let memory = self.state()?.memory();
        let row = postcard::to_stdvec(&(&self.progress, memory)).map_err(io::Error::other)?;
        let state = self.state()?;
        state.note_replicated(row.into());
        let began = Instant::now();
        let effects = state.commit().map_err(failed)?;
        let took = Some(began.elapsed());
        let mut durable = Some(Durable { effects, tallies: state.take_tallies(), took });
        for (responder, mut applied) in waiting.drain(..) {
            // Only the proposer's entries have outcomes, and only it acts on effects.
            applied.durable = durable.take_if(|_| !applied.outcomes.is_empty());
            responder.send(Applied { next_tick: state.next_tick(), ..applied });
        }
        Ok(())
    }

    fn copy_to(&mut self, dir: &Path) -> io::Result<()> {
        self.state()?.store().copy_to(dir).map_err(failed)
    }

    /// Reads a copy, so that entries go on being applied meanwhile.
    fn start_digest(&mut self, index: u64) -> io::Result<()> {
        let scratch = snapshot::scratch(&self.shared.data_dir)?;
        let (copy, shared) = (scratch.path().join("store"), self.shared.clone());
        self.copy_to(&copy)?;
        std::thread::spawn(move || {
            let _scratch = scratch;
            let opened = halfmoon_store::open(&copy, now()).map_err(io::Error::other);
            match opened.and_then(|copy| copy.store().digest().map_err(failed)) {
                Ok(digest) => {
                    let mut newest = shared.digest.lock();
                    *newest = Some((index, digest)).max(*newest);
                }
                Err(error) => warn!("cannot work out the digest of this node's state: {error}"),
            }
        });
        Ok(())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Snapshot;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, Membership)> {
        self.run(|core| Ok((core.progress.last, core.progress.membership.clone()))).await
    }

    async fn apply<Entries>(&mut self, entries: Entries) -> io::Result<()>
    where
        Entries: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let entries = entries.try_collect().await?;
        self.noting(self.run(|core| core.apply(entries)).await)
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        snapshot: Snapshot,
    ) -> io::Result<()> {
        snapshot.begin_installing(&self.shared.data_dir).await?;
        let installed = self.run(|core| {
            core.close();
            core.open().map_err(io::Error::other)
        });
        self.noting(installed.await)?;
        *self.shared.last_snapshot.lock() = Some(meta.clone());
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Snapshot>>> {
        let meta = self.shared.last_snapshot.lock().clone();
        Ok(meta.map(|meta| openraft::Snapshot { meta, snapshot: Snapshot::Of(self.clone()) }))
    }
}

/// The store is durable, so a snapshot is only a note of how far it has come.
impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Snapshot;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Snapshot>> {
        let note = |core: &mut Core| {
            Ok(core.shared.last_snapshot.lock().insert(core.progress.meta()).clone())
        };
        Ok(openraft::Snapshot { meta: self.run(note).await?, snapshot: Snapshot::Of(self.clone()) })
    }
}
