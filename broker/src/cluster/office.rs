//! A leader's spell in office: a [`Broker`](crate::broker::Broker) from its making to its end.
//!
//! The broker is made only once everything that earlier leaders committed has been applied, and starts
//! as after a restart. When the node loses its majority the broker stops at once, and closes its
//! connections. When it gives way by choice, the broker first finishes what it has taken on.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::channel::{Channel, send, within};
use super::gateway::grpc;
use super::raft::{Consensus, Leader, NodeId};
use super::{ClusterError, Group, Node, proposer};
use crate::ports::{Listener, Origin, Protocol, Relayed};
use crate::server;
use crate::writer::Queue;

/// What may wait between a relay and a front end, each way.
const PIPE_BYTES: usize = 256 << 10;
/// For a broker that is just being made, and for a relay to take the last of a connection.
const MOMENT: Duration = Duration::from_secs(1);
/// For the chosen node to take over.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(2);

/// Tells one spell from any other.
pub type Spell = u64;

#[derive(Default)]
pub(super) struct Office {
    /// Present while a broker serves.
    doors: watch::Sender<Option<Doors>>,
    /// Fires when the node is asked to stop.
    pub leaving: CancellationToken,
    /// Fires when a node that is leaving has no more clients to stay for.
    pub drained: CancellationToken,
}

struct Doors {
    spell: Spell,
    remoting: mpsc::UnboundedSender<Relayed>,
    grpc: mpsc::UnboundedSender<Relayed>,
    http: mpsc::UnboundedSender<Relayed>,
}

impl Office {
    /// A connection to this node's own broker, on behalf of a client. `welcome` fires once a request
    /// on it has been let in.
    pub async fn enter(
        &self,
        protocol: Protocol,
        origin: Origin,
        welcome: CancellationToken,
    ) -> io::Result<(Spell, DuplexStream)> {
        let mut doors = self.doors.subscribe();
        let opened = async { doors.wait_for(Option::is_some).await.map_err(io::Error::other) };
        let doors = within(MOMENT, opened).await?;
        let Doors { spell, remoting, grpc, http } = doors.as_ref().expect("it was waited for");
        let door = match protocol {
            Protocol::Remoting => remoting,
            Protocol::Grpc => grpc,
            Protocol::Http => http,
        };
        let (near, pipe) = tokio::io::duplex(PIPE_BYTES);
        let sent = door.send(Relayed { origin, pipe, welcome });
        sent.map_err(|_| io::Error::other("it is stepping down"))?;
        Ok((*spell, near))
    }

    /// Serves a connection that another node relays.
    pub async fn take_relayed(
        &self,
        protocol: Protocol,
        origin: Origin,
        mut channel: Channel,
    ) -> io::Result<()> {
        let welcome = CancellationToken::new();
        let (spell, pipe) = self.enter(protocol, origin, welcome.clone()).await?;
        send(&mut channel, &spell).await?;
        let (mut from_relay, mut to_relay) = tokio::io::split(channel);
        let (mut from_broker, mut to_broker) = tokio::io::split(pipe);
        let mut inward = std::pin::pin!(async {
            _ = tokio::io::copy(&mut from_relay, &mut to_broker).await;
            _ = to_broker.shutdown().await;
            // Closing on unread input would reset the channel, and lose the last responses.
            _ = tokio::io::copy(&mut from_relay, &mut tokio::io::sink()).await;
        });
        let mut outward = std::pin::pin!(async {
            if protocol == Protocol::Grpc {
                grpc::send_until_welcome(&mut from_broker, &mut to_relay, &welcome).await?;
            }
            tokio::io::copy(&mut from_broker, &mut to_relay).await?;
            to_relay.shutdown().await
        });
        tokio::select! {
            () = &mut inward => within(2 * MOMENT, outward).await,
            sent = &mut outward => {
                _ = timeout(MOMENT, inward).await;
                sent
            }
        }
    }
}

impl Node {
    /// Serves whenever this node leads, even while it is leaving, since it can still be elected then.
    /// It returns once the node is drained, or is leaving and has nobody to hand over to.
    pub(super) async fn serve_when_leading(
        self: &Arc<Self>,
        consensus: &Consensus,
    ) -> Result<(), ClusterError> {
        let (mut lead, Office { leaving, drained, .. }) = (self.lead.subscribe(), &self.office);
        loop {
            let own = lead.borrow_and_update().leader().filter(|it| it.id == self.id).cloned();
            let Some(leader) = own else {
                match drained.run_until_cancelled(lead.changed()).await {
                    Some(_) => continue,
                    None => return Ok(()),
                }
            };
            let (hand_over, mut requests) = mpsc::channel(1);
            let group = Group::new(self.clone(), consensus.clone(), leader.clone(), hand_over);
            let mut successor = None;
            let giving_way = async {
                successor = Some(tokio::select! {
                    to = requests.recv() => to,
                    to = leaving.cancelled().then(|()| group.await_successor(drained)) => to,
                });
            };
            self.hold_office(consensus, &leader, &group, giving_way).await?;
            match successor {
                Some(Some(successor)) => self.hand_over(consensus, &leader, successor).await,
                Some(None) => return Ok(()),
                None => sleep(Duration::from_millis(50)).await,
            }
            if drained.is_cancelled() {
                return Ok(());
            }
        }
    }

    /// Ends once the node is leaving and, if it led, another has had time to take over.
    pub(super) async fn await_handover(&self) {
        self.office.leaving.cancelled().await;
        let mut lead = self.lead.subscribe();
        if lead.borrow().leader().is_some_and(|leader| leader.id == self.id) {
            let another = lead.wait_for(|lead| lead.leader().is_some_and(|it| it.id != self.id));
            _ = timeout(2 * HANDOVER_PATIENCE, another).await;
        }
    }

    /// Ends when `leader` no longer leads, as far as this node knows.
    pub(super) async fn end_of(&self, leader: &Leader) {
        _ = self.lead.subscribe().wait_for(|lead| lead.leader() != Some(leader)).await;
    }

    async fn hand_over(&self, consensus: &Consensus, leader: &Leader, to: NodeId) {
        info!("handing over to another node");
        consensus.hand_over(to).await;
        if timeout(HANDOVER_PATIENCE, self.end_of(leader)).await.is_err() {
            warn!("the other node did not take over");
        }
    }

    async fn hold_office(
        self: &Arc<Self>,
        consensus: &Consensus,
        leader: &Leader,
        group: &Group,
        giving_way: impl Future<Output = ()>,
    ) -> Result<(), ClusterError> {
        let prepare = async {
            _ = timeout(MOMENT, self.shards_surveyed()).await;
            consensus.propose(leader, proposer::batch(&[])).await.await?;
            let commands = server::first_commands(self.settings(), &self.machine.store()?);
            consensus.propose(leader, proposer::batch(&commands)).await.await
        };
        let prepared = tokio::select! {
            prepared = prepare => prepared,
            () = self.end_of(leader) => None,
            () = sleep(5 * MOMENT) => None,
        };
        let Some(spell) = prepared.map(|it| it.index) else { return Ok(()) };
        let (submit, submissions) = mpsc::unbounded_channel();
        let queue = Queue::to(move |submission| _ = submission.map(|it| submit.send(it)));
        let (node, shared) = (self.clone(), group.clone());
        let broker =
            self.machine.read(move |state| node.premises.broker(state, Some(shared))(queue));
        let broker = broker.await?;

        let stop = CancellationToken::new();
        let proposing =
            proposer::run(consensus.clone(), leader.clone(), broker.clone(), submissions);
        let (node, own, stop_with_proposer) =
            (self.clone(), leader.clone(), stop.clone().drop_guard());
        let _proposer = AbortOnDropHandle::new(tokio::spawn(async move {
            let _stop_with_proposer = stop_with_proposer;
            tokio::select! {
                () = proposing => {}
                () = node.end_of(&own) => {}
            }
            node.office.doors.send_replace(None);
        }));

        let [(remoting, to_remoting), (grpc, to_grpc), (http, to_http)] =
            std::array::from_fn(|_| mpsc::unbounded_channel());
        self.office.doors.send_replace(Some(Doors { spell, remoting, grpc, http }));
        let listeners = vec![
            (Protocol::Remoting, Listener::Relayed(to_remoting)),
            (Protocol::Grpc, Listener::Relayed(to_grpc)),
            (Protocol::Http, Listener::Relayed(to_http)),
        ];
        let until = async {
            tokio::select! {
                () = giving_way => {}
                never = group.tend() => match never {},
                never = self.share(&broker) => match never {},
            }
            self.office.doors.send_replace(None);
        };
        let served = server::serve(&broker, listeners, &stop, until).await;
        self.office.doors.send_replace(None);
        Ok(served?)
    }
}
