//! Who is in the group. Only the leader changes that, by itself or at an operator's word.
//!
//! A node joins as a learner, which gets the data but has no vote, and becomes a voter once it has
//! caught up. An empty node at a member's address is that member with a new disk, and takes its place.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use halfmoon_protocol::api;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::Node;
use super::node::Report;
use super::raft::{Consensus, Entry, Leader, Member, NodeId};
use crate::disk::Room;

const TEND_EVERY: Duration = Duration::from_millis(500);
/// A node that lacks no more entries than this holds nobody up.
const CAUGHT_UP: u64 = 256;

/// The group as its leader sees it. A cheap clone.
#[derive(Clone)]
pub struct Group {
    node: Arc<Node>,
    consensus: Consensus,
    leader: Leader,
    hand_over: mpsc::Sender<NodeId>,
    /// Each change is decided on the outcome of the one before.
    changing: Arc<tokio::sync::Mutex<()>>,
    last_status: Arc<parking_lot::Mutex<Option<api::Cluster>>>,
    /// Of the other voters that answered, the disk with the least room.
    least_room: Arc<parking_lot::Mutex<Option<Room>>>,
}

#[derive(Debug, thiserror::Error)]
pub enum MemberError {
    #[error("this broker is not in a cluster; see docs/cluster.md")]
    NoCluster,
    #[error("the cluster has no node at {0:.300}; see `halfmoon cluster status`")]
    NoSuchNode(String),
    #[error("cannot reach {address:.300}: {cause}; start it first, with this cluster's settings")]
    Unreachable { address: String, cause: io::Error },
    #[error(
        "the node at {0} is in a cluster already, or holds data; start it with an empty --data-dir"
    )]
    NotEmpty(String),
    #[error(
        "the cluster knows that node as {0}; if it has moved, start it with an empty --data-dir, \
         add it, and remove the old address"
    )]
    KnownAs(String),
    #[error(
        "the leader's settings list no other node, so with a lost disk it would found a second \
         cluster; list all the nodes there, restart it, and then add them"
    )]
    ListsOnlyItself,
    #[error("the node at {0} runs an older Halfmoon than the cluster needs; upgrade it")]
    TooOld(String),
    #[error("{0} is the leader; first run `halfmoon cluster transfer`")]
    IsLeader(String),
    #[error(
        "without {0} too few nodes would answer to make a majority; bring the others back first"
    )]
    NoMajority(String),
    #[error(
        "no such node is ready to lead; choose a follower that has caught up in `halfmoon cluster status`"
    )]
    NoSuccessor,
    #[error("the leader changed, or another change is under way; see `halfmoon cluster status`")]
    Interrupted,
}

impl MemberError {
    pub fn code(&self) -> api::ProblemCode {
        match self {
            Self::NoCluster | Self::NoSuchNode(_) => api::ProblemCode::NotFound,
            Self::Interrupted => api::ProblemCode::Unavailable,
            _ => api::ProblemCode::Conflict,
        }
    }
}

type Result<T> = std::result::Result<T, MemberError>;

/// A member, and what the node at its address says.
struct Seen {
    member: Member,
    found: io::Result<Report>,
}

impl Seen {
    /// Its own report, if it is there.
    fn report(&self) -> Option<&Report> {
        self.found.as_ref().ok().filter(|report| report.id == self.member.id)
    }

    fn is_staying(&self) -> bool {
        self.report().is_some_and(|report| !report.is_leaving)
    }

    fn is_ready(&self) -> bool {
        self.is_staying() && self.member.lag.is_some_and(|lag| lag <= CAUGHT_UP)
    }
}

fn voters(seen: &[Seen], keep: impl Fn(&Member) -> bool) -> BTreeSet<NodeId> {
    let members = seen.iter().map(|it| &it.member);
    members.filter(|member| member.is_voter && keep(member)).map(|member| member.id).collect()
}

impl Group {
    pub(super) fn new(
        node: Arc<Node>,
        consensus: Consensus,
        leader: Leader,
        hand_over: mpsc::Sender<NodeId>,
    ) -> Self {
        let (changing, last_status, least_room) = Default::default();
        Self { node, consensus, leader, hand_over, changing, last_status, least_room }
    }

    pub fn shards(&self) -> Option<super::Shards> {
        self.node.shards()
    }

    async fn look(&self) -> Vec<Seen> {
        let see =
            async |member: Member| Seen { found: self.node.probe(&member.address).await, member };
        let seen = join_all(self.consensus.members().into_iter().map(see)).await;
        let others = seen.iter().filter(|it| it.member.is_voter && it.member.id != self.leader.id);
        let rooms = others.filter_map(|it| it.report()?.room);
        *self.least_room.lock() = rooms.min_by_key(|room| room.spare_bytes());
        seen
    }

    /// The disk with the least room, since every voter must store what is sent.
    pub fn least_room(&self) -> Option<Room> {
        let rooms = [*self.node.room.lock(), *self.least_room.lock()];
        rooms.into_iter().flatten().min_by_key(|room| room.spare_bytes())
    }

    /// As of a moment ago, without waiting for nodes that do not answer.
    pub fn last_status(&self) -> Option<api::Cluster> {
        self.last_status.lock().clone()
    }

    pub async fn status(&self) -> Result<api::Cluster> {
        self.describe(&self.look().await).await
    }

    async fn describe(&self, seen: &[Seen]) -> Result<api::Cluster> {
        let well = seen.iter().filter(|it| it.member.is_voter && it.is_ready()).count();
        let majority = voters(seen, |_| true).len() / 2 + 1;
        let describe = |seen: &Seen| {
            let (Member { id, address, is_voter, lag }, report) =
                (seen.member.clone(), seen.report());
            let role = match is_voter {
                true if id == self.leader.id => api::NodeRole::Leader,
                true => api::NodeRole::Follower,
                false => api::NodeRole::Learner,
            };
            let is_disk_full = report.and_then(|it| it.room).is_some_and(|room| room.is_full);
            let digest = |(entry, hash)| api::Digest { entry, hash: format!("{hash:032x}") };
            api::ClusterNode {
                id: format!("{id:016x}"),
                address,
                role,
                trouble: match &seen.found {
                    Err(error) => Some(error.to_string()),
                    Ok(found) if found.id != id => Some("another node is there now".into()),
                    Ok(found) if found.is_leaving => Some("it is stopping".into()),
                    Ok(_) => is_disk_full.then(|| "its disk is nearly full".into()),
                },
                is_disk_full,
                lag,
                release: report.map(|report| report.release.clone()),
                digest: report.and_then(|report| report.digest).map(digest),
            }
        };
        Ok(api::Cluster {
            broker_name: self.node.settings().broker_name.clone(),
            term: self.leader.term,
            rules_version: self.rules_version().await?,
            spare_nodes: well.saturating_sub(majority) as u64,
            nodes: seen.iter().map(describe).collect(),
        })
    }

    async fn rules_version(&self) -> Result<u32> {
        self.node.machine.rules_version().await.map_err(|_| MemberError::Interrupted)
    }

    /// Takes in the empty node at `address`. Repeating this changes nothing.
    pub async fn add(&self, address: &str) -> Result<()> {
        let _changing = self.changing.lock().await;
        if self.node.settings().cluster.nodes.len() < 2 {
            return Err(MemberError::ListsOnlyItself);
        }
        let unreachable = |cause| MemberError::Unreachable { address: address.into(), cause };
        let report = self.node.probe(address).await.map_err(unreachable)?;
        self.take_in(address, &report).await
    }

    async fn take_in(&self, address: &str, report: &Report) -> Result<()> {
        if let Some(member) = self.consensus.members().into_iter().find(|it| it.id == report.id) {
            return match member.address == address {
                true => Ok(()),
                false => Err(MemberError::KnownAs(member.address)),
            };
        } else if report.has_data {
            return Err(MemberError::NotEmpty(address.into()));
        } else if report.rules_version < self.rules_version().await? {
            return Err(MemberError::TooOld(address.into()));
        }
        info!("taking in the empty node at {address}");
        let added = self.consensus.add_learner(report.id, address.into()).await;
        added.map_err(|_| MemberError::Interrupted)
    }

    pub async fn remove(&self, address: &str) -> Result<()> {
        let _changing = self.changing.lock().await;
        let seen = self.look().await;
        let leaving = || seen.iter().map(|it| &it.member).filter(|it| it.address == address);
        let staying = voters(&seen, |member| member.address != address);
        let answering = seen.iter().filter(|it| staying.contains(&it.member.id) && it.is_ready());
        if leaving().next().is_none() {
            return Err(MemberError::NoSuchNode(address.into()));
        } else if address == self.leader.address {
            return Err(MemberError::IsLeader(address.into()));
        } else if 2 * answering.count() <= staying.len() {
            return Err(MemberError::NoMajority(address.into()));
        }
        for member in leaving() {
            let removed = match member.is_voter {
                true => self.consensus.set_voters(staying.clone()).await,
                false => self.consensus.remove_learner(member.id).await,
            };
            removed.map_err(|_| MemberError::Interrupted)?;
        }
        Ok(())
    }

    /// The voter at `address`, or else the follower that lacks least, if it is ready to lead.
    pub async fn candidate(&self, address: Option<&str>) -> Result<Member> {
        let is_meant = |member: &Member| match address {
            Some(address) => member.address == address,
            None => member.id != self.leader.id,
        };
        let ready = self.look().await.into_iter().filter(Seen::is_ready).map(|seen| seen.member);
        let candidates = ready.filter(|member| member.is_voter && is_meant(member));
        candidates.min_by_key(|member| member.lag).ok_or(MemberError::NoSuccessor)
    }

    /// A follower that is ready to lead, once there is one. It gives up if all the others are away or
    /// leaving too, or once `out_of_time` has fired.
    pub(super) async fn await_successor(&self, out_of_time: &CancellationToken) -> Option<NodeId> {
        loop {
            let seen = self.look().await;
            let others = seen.iter().filter(|it| it.member.id != self.leader.id && it.is_staying());
            let ready = others.clone().filter(|it| it.member.is_voter && it.is_ready());
            let successor = ready.min_by_key(|it| it.member.lag).map(|it| it.member.id);
            if successor.is_some() || others.count() == 0 || out_of_time.is_cancelled() {
                return successor;
            }
            sleep(TEND_EVERY).await;
        }
    }

    /// Only begins the handover, since that ends the broker which was asked for it.
    pub fn hand_over(&self, to: &Member) -> Result<()> {
        if to.id == self.leader.id {
            return Ok(());
        }
        self.hand_over.try_send(to.id).map_err(|_| MemberError::Interrupted)
    }

    /// Has every node work out the digest of its state at one entry, and gives that entry's index.
    pub async fn start_digest(&self) -> Result<u64> {
        let applied = self.consensus.propose(&self.leader, Entry::Digest).await.await;
        applied.map(|applied| applied.index).ok_or(MemberError::Interrupted)
    }

    pub(super) async fn tend(&self) -> Infallible {
        let mut last_told = None;
        loop {
            let fault = self.take_a_step().await.err().map(|fault| fault.to_string());
            if let Some(fault) = fault.as_ref().filter(|_| fault != last_told) {
                warn!("cannot change the cluster's members: {fault}");
            }
            last_told = fault;
            sleep(TEND_EVERY).await;
        }
    }

    /// Makes at most one change.
    async fn take_a_step(&self) -> io::Result<()> {
        let _changing = self.changing.lock().await;
        if let Some(voters) = self.consensus.unfinished_change() {
            return self.consensus.set_voters(voters).await;
        }
        let seen = self.look().await;
        let status = self.describe(&seen).await.ok();
        *self.last_status.lock() = status;
        let is_member = |id| seen.iter().any(|it| it.member.id == id);
        for it @ Seen { member, found } in &seen {
            let other = found.as_ref().ok().filter(|found| found.id != member.id);
            if !member.is_voter && it.is_ready() {
                info!("{} has caught up, and gets a vote", member.address);
                let mut voters = voters(&seen, |voter| voter.address != member.address);
                voters.insert(member.id);
                return self.consensus.set_voters(voters).await;
            } else if !member.is_voter && other.is_some() {
                let new = other.filter(|new| !is_member(new.id) && !new.has_data);
                if let Some(new) = new {
                    self.take_in(&member.address, new).await.map_err(io::Error::other)?;
                }
                return self.consensus.remove_learner(member.id).await;
            } else if let Some(new) = other.filter(|new| !is_member(new.id) && !new.has_data) {
                return self.take_in(&member.address, new).await.map_err(io::Error::other);
            }
        }
        let oldest = seen.iter().map(|it| it.report().map(|report| report.rules_version)).min();
        if let Some(Some(version)) = oldest
            && version > self.node.machine.rules_version().await?
        {
            info!("every node has version {version} of the rules, which holds from now on");
            self.consensus.propose(&self.leader, Entry::RaiseRules(version)).await.await;
        }
        Ok(())
    }
}
