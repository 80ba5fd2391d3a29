//! A broker from start to stop. It opens its store, takes its [ports](listeners), and does its
//! [`work`] beside its writer, or as a node of a cluster.

mod error;
mod listeners;
#[cfg(test)]
mod overload;
mod work;

use std::net::SocketAddr;
use std::sync::Arc;

use halfmoon_protocol::names;
use halfmoon_store::tables::TopicConfig;
use halfmoon_store::{OpenError, Store};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tracing::warn;

pub use self::error::{RunError, StartError, permit_no_users};
pub use self::work::{INDEX_EVERY, TEND_JOURNAL_EVERY, serve};
use crate::Settings;
use crate::broker::Broker;
use crate::cluster::{self, Group, Node};
use crate::ports::{Listener, Ports, Protocol};
use crate::rules::{Command, PutTopic, SetPolicy, State};
use crate::writer::{Queue, Writer, now};

/// A broker that has its store and its ports, and is ready to [`run`](Self::run).
pub struct Server {
    addresses: Addresses,
    has_users: bool,
    ports: Arc<Ports>,
    listeners: Vec<(Protocol, TcpListener)>,
    role: Role,
}

enum Role {
    Alone(Arc<Broker>, Box<Writer>),
    /// With its port for the other nodes.
    Node(Arc<Node>, TcpListener),
}

enum Opened {
    Alone(Box<State>),
    Node(cluster::Storage),
}

/// What every broker that this process makes has in common.
pub struct Premises {
    pub settings: Settings,
    pub addresses: Addresses,
    pub ports: Arc<Ports>,
}

/// Where a broker listens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Addresses {
    pub namesrv: SocketAddr,
    pub broker: SocketAddr,
    pub grpc: SocketAddr,
    pub http: SocketAddr,
}

impl Server {
    /// Opens the store and binds the ports.
    pub async fn bind(mut settings: Settings) -> Result<Self, StartError> {
        cluster::shards::place(&mut settings)?;
        // Clients take an open port for a ready broker, so the store comes first.
        let opening = settings.clone();
        let opened = tokio::task::spawn_blocking(move || open(&opening)).await;
        let opened =
            opened.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
        let has_users = match &opened {
            Opened::Alone(state) => !state.users().is_empty(),
            Opened::Node(storage) => storage.has_users().await?,
        };
        // A node may be about to get them from the others.
        if !has_users && matches!(opened, Opened::Alone(_)) {
            permit_no_users(&settings)?;
        }

        let ports = Arc::new(Ports::new(&settings)?);
        let (addresses, listeners) = listeners::for_clients(&settings).await?;
        let premises = Premises { settings, addresses, ports: ports.clone() };
        let role = match opened {
            Opened::Alone(state) => {
                let with_writer = premises.broker(&state, None);
                let (writer, queue) = Writer::new(*state);
                Role::Alone(with_writer(queue), writer.into())
            }
            Opened::Node(storage) => {
                let nodes = listeners::for_nodes(&premises.settings).await?;
                Role::Node(Node::new(storage, premises), nodes)
            }
        };
        Ok(Self { addresses, has_users, ports, listeners, role })
    }

    /// Whether it serves users only.
    pub fn has_users(&self) -> bool {
        self.has_users
    }

    pub fn addresses(&self) -> Addresses {
        self.addresses
    }

    #[cfg(test)]
    pub(crate) fn broker(&self) -> &Arc<Broker> {
        match &self.role {
            Role::Alone(broker, _) => broker,
            Role::Node(..) => panic!("a node has a broker only while it leads"),
        }
    }

    /// Serves until `shutdown` ends or the store fails. It returns once every task has ended and
    /// the data directory is free again.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), RunError> {
        let Self { ports, listeners, role, .. } = self;
        let serving = async {
            match role {
                Role::Alone(broker, writer) => {
                    run_alone(broker, *writer, listeners, shutdown).await
                }
                Role::Node(node, nodes) => {
                    Ok(Box::pin(node.run(listeners, nodes, shutdown)).await?)
                }
            }
        };
        tokio::select! {
            served = serving => served,
            never = ports.certificates.clone().keep_fresh() => match never {},
        }
    }
}

impl Premises {
    /// A broker over `state`, once it is given the way to its writer.
    pub fn broker(
        &self,
        state: &State,
        cluster: Option<Group>,
    ) -> impl FnOnce(Queue) -> Arc<Broker> + use<'_> {
        let (store, users) = (state.store().clone(), state.users().clone());
        move |queue| {
            let Self { settings, addresses, ports } = self;
            let broker = Broker::new(settings.clone(), *addresses, ports.clone(), store, queue);
            users.into_iter().for_each(|(name, user)| broker.access.update(name, Some(user)));
            Arc::new(Broker { cluster, ..broker })
        }
    }
}

async fn run_alone(
    broker: Arc<Broker>,
    writer: Writer,
    listeners: Vec<(Protocol, TcpListener)>,
    shutdown: impl Future<Output = ()>,
) -> Result<(), RunError> {
    let stop = CancellationToken::new();
    let (shared, stop_with_writer) = (broker.clone(), stop.clone().drop_guard());
    let writer = tokio::task::spawn_blocking(move || {
        let _stop_with_writer = stop_with_writer;
        writer.run(&shared)
    });
    let close_writer = broker.writer.close_on_drop();
    let listeners = listeners.into_iter().map(|(protocol, port)| (protocol, Listener::Port(port)));
    let served = serve(&broker, listeners.collect(), &stop, shutdown).await;
    drop(close_writer);
    let written =
        writer.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
    broker.warnings.log();
    written.and(served).map_err(RunError::Store)
}

fn open(settings: &Settings) -> Result<Opened, StartError> {
    crate::disk::free_ballast(&settings.data_dir);
    if !settings.cluster.nodes.is_empty() {
        return Ok(Opened::Node(cluster::Storage::open(settings)?));
    }
    let store = cluster::open_alone(&settings.data_dir)?;
    let prepare = || {
        let mut state = State::recover(store, now())?;
        for command in first_commands(settings, state.store()) {
            if let Err(refusal) = state.apply(command, now())? {
                warn!("cannot create a built-in topic: {refusal}");
            }
        }
        state.commit()?;
        Ok(Opened::Alone(state.into()))
    };
    Ok(prepare().map_err(|cause| OpenError::Store { dir: settings.data_dir.clone(), cause })?)
}

/// What is applied before a broker serves anyone.
pub fn first_commands(settings: &Settings, store: &Store) -> Vec<Command> {
    let mut commands: Vec<Command> = vec![SetPolicy(settings.policy.clone()).into()];
    commands.push(crate::rules::ReleaseLeases::All.into());
    // Clients send to these without offering to create them.
    for name in [names::TRACE_TOPIC.into(), names::reply_topic(&settings.cluster_name)] {
        if store.topic(&name).is_none() {
            commands.push(PutTopic { name, config: TopicConfig::with_queues(1) }.into());
        }
    }
    commands
}
