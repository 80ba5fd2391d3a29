//! The replicated log, the node's vote and its id, in the files of the `raft-log` crate.
//!
//! An entry counts towards a majority only once it is synced here. The store has its own record of
//! what is applied, so how far the log is committed need not be kept.

use std::fmt::Debug;
use std::io::{self, Read, Write};
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, PayloadOf, VoteOf};
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::RwLock;
use raft_log::api::raft_log_writer::RaftLogWriter;
use raft_log::codeq::{Decode, Encode};
use raft_log::{Callback, RaftLog, chunked_wal};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::{Entry, LogId, NodeId, Types};

/// What one message to a follower carries, or one entry more.
const PAYLOAD_BYTES: u64 = 4 << 20;
const FILE_BYTES: u64 = 16 << 20;
/// Followers that keep up, and the node's own state, are served from this.
const CACHE_BYTES: usize = 32 << 20;

/// A cheap clone.
#[derive(Clone)]
pub struct Log {
    files: Arc<RwLock<RaftLog<Files>>>,
    node_id: NodeId,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Files;

impl raft_log::Types for Files {
    type LogId = Stored<LogId>;
    type LogPayload = Stored<PayloadOf<Types>>;
    type Vote = Stored<VoteOf<Types>>;
    type Callback = WhenSynced;
    type UserData = NodeId;

    fn log_index(id: &Self::LogId) -> u64 {
        id.0.index
    }

    fn payload_size(payload: &Self::LogPayload) -> u64 {
        match &payload.0 {
            EntryPayload::Normal(Entry::Batch { commands, .. }) => 128 + commands.len() as u64,
            _ => 128,
        }
    }
}

/// A value as the files hold it: its length, and then postcard.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Stored<T>(T);

impl<T: Serialize> Encode for Stored<T> {
    fn encode<W: Write>(&self, output: W) -> io::Result<usize> {
        postcard::to_stdvec(&self.0).map_err(io::Error::other)?.encode(output)
    }
}

impl<T: DeserializeOwned> Decode for Stored<T> {
    fn decode<R: Read>(input: R) -> io::Result<Self> {
        postcard::from_bytes(&Vec::<u8>::decode(input)?).map(Self).map_err(io::Error::other)
    }
}

enum WhenSynced {
    Tell(IOFlushed<Types>),
    Wake(oneshot::Sender<io::Result<()>>),
}

impl Callback for WhenSynced {
    fn send(self, synced: io::Result<()>) {
        match self {
            Self::Tell(raft) => raft.io_completed(synced),
            Self::Wake(waiter) => _ = waiter.send(synced),
        }
    }
}

impl Log {
    /// Opens the log in `dir`, or makes one with a new id.
    pub fn open(dir: &Path, most_bytes: u64) -> io::Result<Self> {
        std::fs::create_dir_all(dir)?;
        for parent in dir.ancestors().skip(1).take(2) {
            std::fs::File::open(parent)?.sync_all()?;
        }
        let name = dir.to_str().ok_or_else(|| io::Error::other("its path is not UTF-8"))?;
        let mut files = RaftLog::<Files>::open(Arc::new(raft_log::Config {
            wal: chunked_wal::Config {
                chunk_max_size: Some(FILE_BYTES.min(most_bytes / 64) as usize),
                read_buffer_size: Some(1 << 20),
                // Entries that arrive during one sync share the next, so none need wait for more.
                flush_batch_wait: Some(Duration::ZERO),
                ..chunked_wal::Config::new(name)
            },
            log_cache_max_items: None,
            log_cache_capacity: Some(CACHE_BYTES),
        }))?;
        let node_id = files.log_state().user_data.unwrap_or_else(|| fastrand::u64(1..));
        files.save_user_data(Some(node_id))?;
        files.flush(true, None)?;
        files.wait_worker_idle()?;
        Ok(Self { files: Arc::new(files.into()), node_id })
    }

    pub fn node_id(&self) -> NodeId {
        self.node_id
    }

    /// Whether this node has never been in a group.
    pub fn is_blank(&self) -> bool {
        let files = self.files.read();
        files.log_state().vote().is_none() && files.log_state().last().is_none()
    }

    pub fn bytes(&self) -> u64 {
        self.files.read().on_disk_size()
    }

    async fn sync(&self) -> io::Result<()> {
        let (waiter, synced) = oneshot::channel();
        self.files.write().flush(true, Some(WhenSynced::Wake(waiter)))?;
        synced.await.map_err(io::Error::other)?
    }

    fn read(&self, start: u64, end: u64, most_bytes: u64) -> io::Result<Vec<EntryOf<Types>>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for entry in self.files.read().read(start, end.max(start)) {
            let (id, payload) = entry?;
            bytes += <Files as raft_log::Types>::payload_size(&payload);
            entries.push(openraft::Entry { log_id: id.0, payload: payload.0 });
            if bytes >= most_bytes {
                break;
            }
        }
        Ok(entries)
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<Range: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: Range,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(index) => index.saturating_add(1),
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start, end, u64::MAX)
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        self.read(start, end, PAYLOAD_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.files.read().log_state().vote().map(|vote| vote.0))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let files = self.files.read();
        let last_purged_log_id = files.log_state().purged().map(|id| id.0);
        Ok(LogState { last_purged_log_id, last_log_id: files.log_state().last().map(|id| id.0) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.files.write().save_vote(Stored(*vote))?;
        self.sync().await
    }

    async fn append<Entries>(&mut self, entries: Entries, raft: IOFlushed<Types>) -> io::Result<()>
    where
        Entries: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        let mut files = self.files.write();
        files.append(entries.into_iter().map(|it| (Stored(it.log_id), Stored(it.payload))))?;
        files.flush(true, Some(WhenSynced::Tell(raft)))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        {
            let mut files = self.files.write();
            let state = files.log_state();
            let [first, end] =
                [state.purged(), state.last()].map(|id| id.map(|id| id.0).next_index());
            if last.next_index() < end {
                files.truncate(last.next_index().max(first))?;
            }
        }
        self.sync().await
    }

    async fn purge(&mut self, upto: LogId) -> io::Result<()> {
        self.files.write().purge(Stored(upto))?;
        self.sync().await
    }
}
