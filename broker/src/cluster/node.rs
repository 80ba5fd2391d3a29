//! A node from start to stop: its storage, its port for the other nodes, and who it thinks leads.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use halfmoon_protocol::Position;
use halfmoon_store::Store;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{debug, info, warn};

use super::channel::{
    Acceptance, Channel, Dialer, Hello, IDLE_LIMIT, Purpose, receive, send, within,
};
use super::gateway::Gateway;
use super::office::Office;
use super::raft::{self, Consensus, Leader, Log, Machine, NodeId, RULES_VERSION};
use super::{ClusterError, founding};
use crate::disk::{self, Lookout, Room};
use crate::ports::Protocol;
use crate::server::{INDEX_EVERY, Premises, TEND_JOURNAL_EVERY, permit_no_users};
use crate::{Settings, warnings};

const WATCH_LEADER_EVERY: Duration = Duration::from_millis(20);
const RECLAIM_EVERY: Duration = Duration::from_secs(30);
const WARM_CHANNELS_EVERY: Duration = Duration::from_secs(2);
/// How many callers may be unproven at once.
const HANDSHAKES: usize = 256;

/// What a node has before it listens.
pub struct Storage {
    log: Log,
    machine: Machine,
    dialer: Dialer,
}

pub struct Node {
    pub(super) id: NodeId,
    pub(super) premises: Premises,
    pub(super) log: Log,
    pub(super) machine: Machine,
    pub(super) dialer: Dialer,
    pub(super) lead: watch::Sender<Lead>,
    pub(super) office: Office,
    pub(super) neighbours: super::shards::Neighbours,
    /// Fires once clients may be let in: there are users, or the settings do without.
    pub(super) is_vetted: CancellationToken,
    /// Its disk, as of the last look.
    pub(super) room: parking_lot::Mutex<Option<Room>>,
    /// Absent until the node knows whether it founds a group or joins one.
    consensus: OnceLock<Consensus>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Lead {
    Known(Leader),
    UnknownSince(Instant),
}

impl Lead {
    pub fn leader(&self) -> Option<&Leader> {
        match self {
            Self::Known(leader) => Some(leader),
            Self::UnknownSince(_) => None,
        }
    }
}

/// What a node says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Report {
    pub id: NodeId,
    /// Whether it has never been in a group.
    pub is_blank: bool,
    /// Whether its store does.
    pub has_data: bool,
    /// Whether it is about to stop.
    pub is_leaving: bool,
    pub release: String,
    pub rules_version: u32,
    pub applied: Option<u64>,
    pub digest: Option<(u64, u128)>,
    pub room: Option<Room>,
}

impl Storage {
    pub fn open(settings: &Settings) -> Result<Self, ClusterError> {
        let path = settings.cluster.secret_file.as_ref().ok_or(ClusterError::NoSecret)?;
        let secret = super::secret::read(path)?;
        let dialer =
            Dialer::new(&secret, settings.broker_name.clone()).map_err(io::Error::other)?;
        let (log, machine) = raft::open(&settings.data_dir, settings.cluster.log_bytes)?;
        Ok(Self { log, machine, dialer })
    }

    pub async fn has_users(&self) -> Result<bool, ClusterError> {
        Ok(self.machine.has_users().await?)
    }
}

impl Node {
    pub fn new(Storage { log, machine, dialer }: Storage, premises: Premises) -> Arc<Self> {
        let lead = watch::Sender::new(Lead::UnknownSince(Instant::now()));
        let (office, is_vetted, room, consensus) = Default::default();
        Arc::new(Self {
            id: log.node_id(),
            premises,
            log,
            machine,
            dialer,
            lead,
            office,
            neighbours: Default::default(),
            is_vetted,
            room,
            consensus,
        })
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.premises.settings
    }

    /// Takes part until `shutdown` ends, then hands over and lets its clients move elsewhere.
    pub async fn run(
        self: Arc<Self>,
        clients: Vec<(Protocol, TcpListener)>,
        nodes: TcpListener,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), ClusterError> {
        let gateway = Gateway::open(self.clone(), clients);
        let (mut callers, leaving) = (JoinSet::new(), &self.office.leaving);
        let take_part = async {
            let Some(founded) = leaving.run_until_cancelled(founding::settle(&self)).await else {
                return Ok(());
            };
            founded?;
            let (log, machine) = (self.log.clone(), self.machine.clone());
            let started = Consensus::start(log, machine, self.dialer.clone()).await?;
            let consensus = self.consensus.get_or_init(|| started);
            let drain = async {
                self.await_handover().await;
                gateway.drain().await;
                self.office.drained.cancel();
                std::future::pending().await
            };
            tokio::select! {
                served = self.serve_when_leading(consensus) => served,
                served = drain => served,
                failure = self.watch_leader(consensus) => Err(failure),
                failure = self.keep_up(consensus) => Err(failure),
                Err(refusal) = self.vet() => Err(refusal),
            }
        };
        let stop_when_asked = async {
            shutdown.await;
            leaving.cancel();
            std::future::pending().await
        };
        let ended = tokio::select! {
            ended = take_part => ended,
            ended = stop_when_asked => ended,
            never = self.watch_shards() => match never {},
            never = self.answer_nodes(nodes, &mut callers) => match never {},
        };
        gateway.close().await;
        callers.shutdown().await;
        if let Some(consensus) = self.consensus.get() {
            consensus.stop().await;
        }
        self.machine.close().await;
        ended
    }

    /// Refuses to expose a state that has no users.
    pub(super) async fn require_users(&self) -> Result<(), ClusterError> {
        match permit_no_users(self.settings()) {
            Err(refusal) if !self.machine.has_users().await? => {
                Err(ClusterError::Failed(refusal.to_string()))
            }
            _ => Ok(()),
        }
    }

    async fn vet(&self) -> Result<(), ClusterError> {
        while permit_no_users(self.settings()).is_err() && !self.machine.has_data() {
            sleep(WATCH_LEADER_EVERY).await;
        }
        self.require_users().await.map(|()| self.is_vetted.cancel())
    }

    /// Keeps [`lead`](Self::lead) true, until consensus fails.
    async fn watch_leader(&self, consensus: &Consensus) -> ClusterError {
        loop {
            if let Some(failure) = consensus.failure() {
                return ClusterError::Failed(failure);
            }
            consensus.make_way_if_deserted();
            let leader = consensus.leader();
            if self.lead.borrow().leader() != leader.as_ref() {
                match &leader {
                    Some(Leader { address, term, .. }) => info!(term, "{address} leads"),
                    None => warn!("this node is in touch with no leader"),
                }
                self.lead
                    .send_replace(leader.map_or(Lead::UnknownSince(Instant::now()), Lead::Known));
            }
            sleep(WATCH_LEADER_EVERY).await;
        }
    }

    /// What each node does for its own files, whoever leads.
    async fn keep_up(&self, consensus: &Consensus) -> ClusterError {
        let every = async |period, work: fn(&Store) -> halfmoon_store::Result<()>| loop {
            sleep(period).await;
            if let Some(store) = self.machine.store()
                && let Ok(Err(error)) = spawn_blocking(move || work(&store)).await
            {
                return ClusterError::from(error);
            }
        };
        // A leader's retention does this as it goes.
        let reclaim = async {
            let mut from = Position(0);
            loop {
                sleep(RECLAIM_EVERY).await;
                let leads = self.lead.borrow().leader().is_some_and(|leader| leader.id == self.id);
                let Some(store) = self.machine.store() else { continue };
                let until = store.log_start();
                let dropped = std::mem::replace(&mut from, until)..until;
                if !leads
                    && let Ok(Err(error)) = spawn_blocking(move || store.reclaim(dropped)).await
                {
                    return ClusterError::from(error);
                }
            }
        };
        let watch_disk = async {
            let mut lookout = Lookout::new(self.settings());
            loop {
                *self.room.lock() = lookout.look().await;
                sleep(disk::LOOK_EVERY).await;
            }
        };
        let warm_channels = async {
            loop {
                join_all(consensus.members().iter().map(|it| self.probe(&it.address))).await;
                sleep(WARM_CHANNELS_EVERY).await;
            }
        };
        let trim_and_log = async {
            loop {
                sleep(warnings::LOG_EVERY).await;
                consensus.trim_log(self.settings().cluster.log_bytes).await;
                self.premises.ports.warnings.log();
            }
        };
        tokio::select! {
            failure = every(INDEX_EVERY, Store::update_index) => failure,
            failure = every(TEND_JOURNAL_EVERY, Store::tend_journal) => failure,
            failure = reclaim => failure,
            never = watch_disk => never,
            never = warm_channels => never,
            never = trim_and_log => never,
        }
    }

    pub(super) fn report(&self) -> Report {
        Report {
            id: self.id,
            is_blank: self.log.is_blank(),
            has_data: self.machine.has_data(),
            is_leaving: self.office.leaving.is_cancelled(),
            release: env!("CARGO_PKG_VERSION").into(),
            rules_version: RULES_VERSION,
            applied: self.consensus.get().and_then(Consensus::applied_index),
            digest: self.machine.digest(),
            room: *self.room.lock(),
        }
    }

    /// Asks whichever node is at `address` about itself.
    pub(super) async fn probe(&self, address: &str) -> io::Result<Report> {
        self.dialer.ask(address, None, Purpose::Probe).await
    }

    async fn answer_nodes(
        self: &Arc<Self>,
        listener: TcpListener,
        callers: &mut JoinSet<()>,
    ) -> Infallible {
        let handshakes = Arc::new(Semaphore::new(HANDSHAKES));
        loop {
            let turn = handshakes.clone().acquire_owned().await;
            let Ok((socket, caller)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            while callers.try_join_next().is_some() {}
            let node = self.clone();
            callers.spawn(async move {
                if let Err(error) = node.answer(socket, turn).await {
                    debug!(%caller, "a channel from another node ended: {error}");
                }
            });
        }
    }

    async fn answer(self: &Arc<Self>, socket: TcpStream, handshake: impl Sized) -> io::Result<()> {
        let (mut hello, mut channel) = self.dialer.accept(socket).await?;
        drop(handshake);
        while let Some(mut kept) = self.answer_one(hello, channel).await? {
            (hello, channel) = (within(IDLE_LIMIT, receive(&mut kept)).await?, kept);
        }
        Ok(())
    }

    /// Gives the channel back if it can take another [`Hello`].
    async fn answer_one(
        self: &Arc<Self>,
        hello: Hello,
        mut channel: Channel,
    ) -> io::Result<Option<Channel>> {
        if let Purpose::Shard(call) = hello.purpose {
            return self.answer_shard(hello.group, call, channel).await;
        }
        let (name, consensus) = (&self.settings().broker_name, self.consensus.get());
        let acceptance: Acceptance = if hello.group != *name {
            Err(format!("its --broker-name is {name}"))
        } else if hello.to.is_some_and(|id| id != self.id) {
            Err("another node is there now".into())
        } else if consensus.is_none() && !matches!(hello.purpose, Purpose::Probe) {
            Err("it is starting".into())
        } else {
            Ok(())
        };
        send(&mut channel, &acceptance).await?;
        match (acceptance.map(|()| hello.purpose), consensus) {
            (Ok(Purpose::Probe), _) => {
                send(&mut channel, &self.report()).await.map(|()| Some(channel))
            }
            (Ok(Purpose::Raft(call)), Some(consensus)) => consensus.answer(call, channel).await,
            (Ok(Purpose::Relay(protocol, origin)), _) => {
                self.office.take_relayed(protocol, origin, channel).await.map(|()| None)
            }
            _ => Ok(None),
        }
    }
}
