//! Consensus. openraft provides it, and is named nowhere outside this module.
//!
//! [`log`] keeps the entries, [`machine`] applies the committed ones by the broker's rules,
//! [`network`] carries openraft's messages, and [`snapshot`] sends a whole store to a node that the
//! log no longer reaches.

mod log;
mod machine;
mod network;
mod snapshot;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use halfmoon_protocol::Timestamp;
use openraft::async_runtime::WatchReceiver;
use openraft::impls::ProgressResponder;
use openraft::storage::RaftLogStorage;
use openraft::type_config::alias::{LeaderIdOf, LogIdOf, StoredMembershipOf};
use openraft::vote::RaftLeaderId;
use openraft::{BasicNode, ChangeMembers, Instant, LogIdOptionExt, ServerState, SnapshotPolicy};
use serde::{Deserialize, Serialize};

pub use self::log::Log;
pub use self::machine::{Machine, RULES_VERSION};
pub use self::network::Call;
use super::channel::Dialer;
use crate::Policy;
use crate::writer::{Durable, Outcomes};

/// Drawn at random with a data directory. A node that has lost its disk has also forgotten its
/// promises, so it must come back as another.
pub type NodeId = u64;

const HEARTBEAT: Duration = Duration::from_millis(100);
/// How long a majority's answer lets a leader append. A follower that hears nothing waits this out,
/// and then 40 to 100 % of it again, before it stands. So a leader is replaced within twice this.
const LEASE: Duration = Duration::from_millis(1100);
/// How long a node may go unheard and be taken for busy rather than gone. Giving up on a leader costs
/// a handshake for every relayed connection, which would only make a busy one busier.
const ABSENCE: Duration = Duration::from_secs(3);
/// An entry counts as at least this much of the log, which bounds the memory that lists them.
const ENTRY_BYTES: u64 = 2048;

openraft::declare_raft_types!(pub Types: D = Entry, R = Applied);

type LogId = LogIdOf<Types>;
type Membership = StoredMembershipOf<Types>;

/// What the nodes agree on, one after another. A new variant goes last.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Entry {
    /// Commands, encoded, to be applied at the leader's time.
    Batch { now: Timestamp, commands: Bytes },
    /// Every node has this version of the rules, which holds from here on.
    RaiseRules(u32),
    /// Every node works out the digest of its state as it is here.
    Digest,
}

impl Display for Entry {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Batch { commands, .. } => write!(formatter, "{} bytes", commands.len()),
            other => write!(formatter, "{other:?}"),
        }
    }
}

/// What the leader learns once an entry is durable on a majority and applied here. openraft wants
/// to be able to serialize this, but it never leaves the leader.
#[derive(Default, Serialize, Deserialize)]
pub struct Applied {
    pub index: u64,
    #[serde(skip)]
    pub outcomes: Outcomes,
    /// With the first of the entries that shared a commit.
    #[serde(skip)]
    pub durable: Option<Durable>,
    pub next_tick: Timestamp,
}

impl fmt::Debug for Applied {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "entry {} is applied", self.index)
    }
}

/// A leader, for the length of one term.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    pub id: NodeId,
    pub term: u64,
    pub address: String,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub id: NodeId,
    pub address: String,
    pub is_voter: bool,
    /// How many entries it lacks. Only the leader knows, and only once the node has any.
    pub lag: Option<u64>,
}

/// A cheap clone.
#[derive(Clone)]
pub struct Consensus {
    raft: openraft::Raft<Types, Machine>,
    log: Log,
    machine: Machine,
}

fn config() -> openraft::Config {
    let millis = |duration: Duration| duration.as_millis() as u64;
    openraft::Config {
        heartbeat_interval: millis(HEARTBEAT),
        election_timeout_min: millis(LEASE * 2 / 5),
        election_timeout_max: millis(LEASE),
        // A node that comes back from a partition must not unseat a healthy leader.
        enable_pre_vote: Some(true),
        // It would silence a leader at its first late answer. See `make_way_if_deserted`.
        quorum_loss_probe_interval: None,
        // The followers' syncs overlap the leader's own.
        broadcast_submitted_on_append: Some(true),
        // The log caps a payload by its bytes.
        max_payload_entries: 4096,
        // The store is its own snapshot, and `trim_log` purges by size.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX / 2,
        // A transfer is given up when it stalls, not when it is long.
        install_snapshot_timeout: millis(Duration::from_secs(7 * 24 * 3600)),
        backoff: Some("50ms 100ms ...400ms".into()),
        // The proposer does the batching, so these queues are short.
        api_channel_size: Some(1024),
        notification_channel_size: Some(4096),
        ..Default::default()
    }
}

/// Opens what a node keeps in `data_dir`.
pub fn open(data_dir: &Path, log_bytes: u64) -> Result<(Log, Machine), super::ClusterError> {
    // The store comes first, since it says best what is wrong with a directory.
    let machine = Machine::open(data_dir)?;
    let dir = data_dir.join(super::DIR);
    let log = Log::open(&dir.join("log"), log_bytes);
    Ok((log.map_err(|cause| super::ClusterError::Log { dir, cause })?, machine))
}

/// Makes this node's store the state of a new group of `nodes`. Its log starts after that state, so
/// every other node begins with a snapshot, and so with the same positions.
pub async fn found(
    log: &Log,
    machine: &Machine,
    nodes: BTreeMap<NodeId, String>,
    voters: BTreeSet<NodeId>,
    policy: Policy,
) -> io::Result<()> {
    let nodes = nodes.into_iter().map(|(id, address)| (id, BasicNode::new(address)));
    let members = openraft::Membership::new(vec![voters], nodes.collect::<BTreeMap<_, _>>());
    let first = LogId::new(LeaderIdOf::<Types>::new(0, 0), 0);
    machine.found(Membership::new(Some(first), members.map_err(io::Error::other)?), policy).await?;
    log.clone().purge(first).await
}

impl Consensus {
    pub async fn start(log: Log, machine: Machine, dialer: Dialer) -> io::Result<Self> {
        let config = Arc::new(config());
        let raft = openraft::Raft::new(log.node_id(), config, dialer, log.clone(), machine.clone());
        Ok(Self { raft: raft.await.map_err(io::Error::other)?, log, machine })
    }

    pub async fn stop(&self) {
        _ = self.raft.shutdown().await;
    }

    /// Why this node can take no further part, if that is so.
    pub fn failure(&self) -> Option<String> {
        let fatal = self.raft.metrics().borrow_watched().running_state.clone().err()?;
        Some(self.machine.failure().unwrap_or_else(|| {
            format!("replication has stopped: {fatal}; check the disk, and start again")
        }))
    }

    /// The leader, if it has been heard from lately, or is this node and has heard from a majority.
    /// It may have been replaced since, in which case nothing that it proposes takes effect.
    pub fn leader(&self) -> Option<Leader> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let silence = match metrics.state {
            ServerState::Leader => majority_silence(&metrics)?,
            _ => metrics.last_leader_contact?.elapsed(),
        };
        let id = metrics.current_leader.filter(|_| silence < ABSENCE)?;
        let address = metrics.membership_config.get_node(&id)?.addr.clone();
        Some(Leader { id, term: metrics.current_term, address })
    }

    /// A leader that has lost its majority may still reach a follower, which then votes for no other.
    /// So it takes turns at keeping silent and at trying again.
    pub fn make_way_if_deserted(&self) {
        let silence = majority_silence(&self.raft.metrics().borrow_watched());
        let turn = silence.unwrap_or_default().as_millis() / ABSENCE.as_millis();
        let (config, speaks) = (self.raft.runtime_config(), turn.is_multiple_of(2));
        if config.is_heartbeat_enabled() != speaks {
            config.heartbeat(speaks);
        }
    }

    /// openraft refuses an entry once the lease has run out, though the next answer renews it.
    async fn await_lease(&self) {
        let mut metrics = self.raft.metrics();
        loop {
            let silence = majority_silence(&metrics.borrow_watched()).unwrap_or_default();
            if silence < LEASE * 4 / 5 || metrics.changed().await.is_err() {
                return;
            }
        }
    }

    pub fn applied_index(&self) -> Option<u64> {
        self.raft.metrics().borrow_watched().last_applied.index()
    }

    /// By address.
    pub fn members(&self) -> Vec<Member> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let voters: BTreeSet<_> = metrics.membership_config.voter_ids().collect();
        let lag = |id| {
            let matched = metrics.replication.as_ref()?.get(&id)?.index()?;
            Some(metrics.last_log_index?.saturating_sub(matched))
        };
        let members = metrics.membership_config.nodes().map(|(&id, node)| Member {
            id,
            address: node.addr.clone(),
            is_voter: voters.contains(&id),
            lag: lag(id),
        });
        let mut members: Vec<_> = members.collect();
        members.sort_by(|left, right| left.address.cmp(&right.address));
        members
    }

    /// Appends `entry` if `leader`, which is this node, still leads. The inner future then gives what
    /// became of it, or `None` if that is not known.
    pub async fn propose(
        &self,
        leader: &Leader,
        entry: Entry,
    ) -> impl Future<Output = Option<Applied>> + use<> {
        self.await_lease().await;
        let (responder, answer) = ProgressResponder::complete_only();
        let expected = LeaderIdOf::<Types>::new(leader.term, leader.id);
        _ = self.raft.write(entry).with_leader(expected).responder(responder).await;
        async { Some(answer.await.ok()?.ok()?.data) }
    }

    pub async fn add_learner(&self, id: NodeId, address: String) -> io::Result<()> {
        let added = self.raft.add_learner(id, BasicNode::new(address), false).await;
        added.map(drop).map_err(io::Error::other)
    }

    /// Voters that are not among `voters` leave the group. This also completes a change that an
    /// earlier leader left half done.
    pub async fn set_voters(&self, voters: BTreeSet<NodeId>) -> io::Result<()> {
        self.raft.change_membership(voters, false).await.map(drop).map_err(io::Error::other)
    }

    /// The voters that a change under way is heading for.
    pub fn unfinished_change(&self) -> Option<BTreeSet<NodeId>> {
        let metrics = self.raft.metrics();
        match &metrics.borrow_watched().membership_config.get_joint_config()[..] {
            [_, new] => Some(new.clone()),
            _ => None,
        }
    }

    pub async fn remove_learner(&self, id: NodeId) -> io::Result<()> {
        let removed = self.raft.change_membership(ChangeMembers::RemoveNodes([id].into()), false);
        removed.await.map(drop).map_err(io::Error::other)
    }

    pub async fn hand_over(&self, to: NodeId) {
        _ = self.raft.trigger().transfer_leader(to).await;
    }

    /// Drops the older half of the log once that is a sixteenth of `most_bytes`. A leader spares what a
    /// node still lacks, up to all of `most_bytes`, and beyond it while it sends a snapshot.
    pub async fn trim_log(&self, most_bytes: u64) {
        let (first, last) = {
            let metrics = self.raft.metrics();
            let metrics = metrics.borrow_watched();
            (metrics.purged.next_index(), metrics.last_applied.next_index())
        };
        let entries = last.saturating_sub(first);
        let bytes = self.log.bytes().max(entries * ENTRY_BYTES);
        if bytes < most_bytes / 16 || entries < 2 || self.machine.is_being_sent() {
            return;
        }
        let mut kept = entries / 2;
        if bytes < most_bytes && self.raft.is_leader() {
            let lags = self.members().into_iter().map(|member| member.lag.unwrap_or(u64::MAX));
            kept = lags.fold(kept, u64::max);
        }
        if kept < entries {
            let upto = last - kept - 1;
            _ = self.raft.trigger().snapshot().await;
            let wait = self.raft.wait(Some(LEASE));
            _ = wait.metrics(|it| it.snapshot.index() >= Some(upto), "a snapshot").await;
            _ = self.raft.trigger().purge_log(upto).await;
        }
    }
}

/// How long a leader has not heard from a majority. A sole voter is one, and gets no answers.
fn majority_silence(metrics: &openraft::metrics::RaftMetrics<Types>) -> Option<Duration> {
    match metrics.membership_config.voter_ids().eq([metrics.id]) {
        true => Some(Duration::ZERO),
        false => metrics.last_quorum_acked.map(|heard| heard.elapsed()),
    }
}
