//! A node's ports for clients. Whichever node a client reaches, its connection is relayed to the
//! leader, with the client's own address and the one that it dialled.
//!
//! Stock clients look a route up only every 30 s, and never because of an error. So a route names the
//! node that was asked, and stays good whoever leads. A node that is leaving stops answering as a name
//! server, which sends clients to another, and relays on until their routes have moved.

pub(super) mod grpc;
mod http;
mod ledger;
mod remoting;

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::info;

use super::Node;
use super::channel::{Purpose, receive};
use super::node::Lead;
use super::office::Spell;
use super::raft::Leader;
use crate::ports::{self, Link, Origin, Protocol};

/// How long a connection waits for a leader. Longer than an election takes, so after this the node is
/// probably cut off, and its clients had better try another.
const HOLD: Duration = Duration::from_secs(5);
/// For what a former leader has already sent to arrive.
const GRACE: Duration = Duration::from_millis(100);
/// Each attempt costs a handshake, of which a struggling leader must not get a flood.
const REDIAL_AFTER: RangeInclusive<Duration> =
    Duration::from_millis(20)..=Duration::from_millis(640);

pub(super) struct Gateway {
    node: Arc<Node>,
    /// Closes the ports by which clients and load balancers find this node.
    hide: CancellationToken,
    /// Closes everything.
    stop: CancellationToken,
    acceptors: TaskTracker,
    connections: TaskTracker,
}

pub trait Pipe: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Pipe for T {}

/// A client's connection as the leader sees it.
struct Upstream {
    pipe: Box<dyn Pipe>,
    leader: Leader,
    spell: Spell,
    /// Fires once the leader has let a request in, if the leader is this node.
    welcome: CancellationToken,
}

impl Gateway {
    pub fn open(node: Arc<Node>, listeners: Vec<(Protocol, TcpListener)>) -> Self {
        let (stop, acceptors, connections): (CancellationToken, _, _) = Default::default();
        let gateway = Self { node, hide: stop.child_token(), stop, acceptors, connections };
        for (protocol, listener) in listeners {
            let Self { node, hide, stop, .. } = &gateway;
            let is_namesrv =
                listener.local_addr().is_ok_and(|it| it == node.premises.addresses.namesrv);
            let stop = if is_namesrv || protocol == Protocol::Http { hide } else { stop };
            let (ports, tasks) = (node.premises.ports.clone(), gateway.connections.clone());
            let (node, routes) = (node.clone(), http::routes(node.clone()));
            let relay = move |client| match protocol {
                Protocol::Remoting => remoting::relay(client, node).boxed(),
                Protocol::Grpc => grpc::relay(client, node).boxed(),
                Protocol::Http => crate::http::serve_one(client, routes).boxed(),
            };
            gateway.acceptors.spawn(ports::accept(
                listener,
                protocol,
                ports,
                tasks,
                stop.clone(),
                relay,
            ));
        }
        gateway
    }

    /// Returns once the clients have left, or have had time to learn of another node.
    pub async fn drain(&self) {
        self.hide.cancel();
        self.connections.close();
        let limit = self.node.settings().cluster.drain;
        let mut lead = self.node.lead.subscribe();
        let relaying = async {
            if timeout(GRACE, self.connections.wait()).await.is_err() {
                info!("relaying for up to {limit:?} more, while clients find the other nodes");
                self.connections.wait().await;
            }
        };
        // With no leader, as when the whole cluster is stopping, there is nothing to stay for.
        let leaderless = async {
            while lead.wait_for(|lead| lead.leader().is_none()).await.is_ok()
                && timeout(HOLD / 2, lead.changed()).await.is_ok()
            {}
        };
        tokio::select! {
            _ = timeout(limit, relaying) => {}
            () = leaderless => {}
        }
    }

    pub async fn close(&self) {
        self.stop.cancel();
        for tasks in [&self.acceptors, &self.connections] {
            tasks.close();
            tasks.wait().await;
        }
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

impl Node {
    /// Connects to the leader for the client on `link`, waiting through an election.
    async fn reach_leader(&self, protocol: Protocol, link: &Link) -> Option<Upstream> {
        let mut lead = self.lead.subscribe();
        let since = match *lead.borrow() {
            Lead::Known(_) => Instant::now(),
            Lead::UnknownSince(since) => since,
        };
        let origin = Origin::of(link, self.settings(), self.premises.addresses);
        let reach = async {
            self.is_vetted.cancelled().await;
            loop {
                let known = lead.wait_for(|lead| lead.leader().is_some()).await;
                let leader = known.ok()?.leader()?.clone();
                tokio::select! {
                    upstream = self.keep_knocking(&leader, protocol, &origin) => return Some(upstream),
                    () = self.end_of(&leader) => {}
                }
            }
        };
        link.closing.run_until_cancelled(timeout_at(since + HOLD, reach)).await?.ok()?
    }

    async fn keep_knocking(
        &self,
        leader: &Leader,
        protocol: Protocol,
        origin: &Origin,
    ) -> Upstream {
        let mut pause = *REDIAL_AFTER.start();
        loop {
            if let Ok(upstream) = self.enter(leader.clone(), protocol, origin.clone()).await {
                return upstream;
            }
            sleep(pause).await;
            pause = (2 * pause).min(*REDIAL_AFTER.end());
        }
    }

    async fn enter(
        &self,
        leader: Leader,
        protocol: Protocol,
        origin: Origin,
    ) -> io::Result<Upstream> {
        let welcome = CancellationToken::new();
        if leader.id == self.id {
            let (spell, pipe) = self.office.enter(protocol, origin, welcome.clone()).await?;
            return Ok(Upstream { pipe: Box::new(pipe), leader, spell, welcome });
        }
        let purpose = Purpose::Relay(protocol, origin);
        let mut channel = self.dialer.dial(&leader.address, Some(leader.id), purpose).await?;
        let spell = receive(&mut channel).await?;
        Ok(Upstream { pipe: Box::new(channel), leader, spell, welcome })
    }

    /// Ends when nothing more is to be expected of `leader`, which may be cut off without a word.
    async fn give_up_on(&self, leader: &Leader) {
        self.end_of(leader).await;
        sleep(GRACE).await;
    }
}
