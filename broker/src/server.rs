//! A broker from start to stop: its ports, its writer, and its background work.

#[cfg(test)]
mod overload;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use halfmoon_protocol::names;
use halfmoon_store::tables::TopicConfig;
use halfmoon_store::{OpenError, Store};
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::admin::Admin;
use crate::broker::{Broker, Failure};
use crate::cluster::{self, ClusterError, Group, Node};
use crate::ports::{CertificateError, Listener, Ports, Protocol};
use crate::rules::{Command, PutTopic, SetPolicy, State};
use crate::writer::{Queue, Writer, now};
use crate::{Settings, checker, progress, registration, remoting, warnings};

/// Room for every client to reconnect at once, as they do after a restart.
const BACKLOG: u32 = 4096;
/// Often enough that the index finds new records still in memory.
pub const INDEX_EVERY: Duration = Duration::from_millis(100);
/// After a power cut, damage to what was written this recently passes for a torn write.
pub const TEND_JOURNAL_EVERY: Duration = Duration::from_secs(1);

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

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "listening on {listen} without users would let anyone who can reach it read, send and \
         delete messages; run `{}` and start again, or pass --allow-anonymous if the network is trusted",
        first_user_command(data_dir)
    )]
    Exposed { listen: IpAddr, data_dir: PathBuf },
    #[error(
        "the settings ask for access control, but there are no users; run `{}` and start again, \
         or give the same --data-dir to `halfmoon user import plain_acl.yml`",
        first_user_command(data_dir)
    )]
    NoUsers { data_dir: PathBuf },
    #[error(
        "{address} is already in use; stop what is listening there, or pass a different {flag}"
    )]
    PortTaken { address: SocketAddr, flag: &'static str },
    #[error("cannot listen on {address}: {cause}; check --listen and {flag}")]
    Listen { address: SocketAddr, flag: &'static str, cause: io::Error },
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
}

/// Why a broker that was running could not go on.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("{0}; {remedy}", remedy = .0.remedy())]
    Store(halfmoon_store::Error),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
}

impl Server {
    /// Opens the store and binds the ports.
    pub async fn bind(settings: Settings) -> Result<Self, StartError> {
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
        let ip = settings.listen;
        let (broker, broker_address) = listen(ip, settings.broker_port, "--broker-port").await?;
        let (grpc, grpc_address) = listen(ip, settings.grpc_port, "--grpc-port").await?;
        let (http, http_address) = listen(ip, settings.http_port, "--http-port").await?;
        let (namesrv, namesrv_address) =
            listen(ip, settings.namesrv_port, "--namesrv-port").await?;
        let mut listeners = vec![
            (Protocol::Remoting, broker),
            (Protocol::Remoting, namesrv),
            (Protocol::Grpc, grpc),
            (Protocol::Http, http),
        ];
        // Few clients use the VIP port, and nobody chose it, so the broker does not insist on it.
        if let Some(vip_port) = settings.broker_port.checked_sub(2).filter(|&port| port > 0) {
            match listen(ip, vip_port, "--broker-port").await {
                Ok((vip, _)) => listeners.push((Protocol::Remoting, vip)),
                Err(error) => warn!("clients with vipChannelEnabled cannot connect: {error}"),
            }
        }

        let addresses = Addresses {
            namesrv: namesrv_address,
            broker: broker_address,
            grpc: grpc_address,
            http: http_address,
        };
        let premises = Premises { settings, addresses, ports: ports.clone() };
        let role = match opened {
            Opened::Alone(state) => {
                let with_writer = premises.broker(&state, None);
                let (writer, queue) = Writer::new(*state);
                Role::Alone(with_writer(queue), writer.into())
            }
            Opened::Node(storage) => {
                let (nodes, _) =
                    listen(ip, premises.settings.cluster.port, "--cluster-port").await?;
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

pub fn permit_no_users(settings: &Settings) -> Result<(), StartError> {
    let (listen, data_dir) = (settings.listen, settings.data_dir.clone());
    if settings.require_users {
        return Err(StartError::NoUsers { data_dir });
    }
    if !listen.to_canonical().is_loopback() && !settings.allow_anonymous {
        return Err(StartError::Exposed { listen, data_dir });
    }
    Ok(())
}

/// It works as it stands, from any directory.
fn first_user_command(data_dir: &Path) -> String {
    let data_dir = std::path::absolute(data_dir).unwrap_or(data_dir.into());
    let data_dir = data_dir.to_string_lossy();
    let quoted = shlex::try_quote(&data_dir).unwrap_or_default();
    format!("halfmoon user add admin --admin --data-dir {quoted}")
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
    let (releaser, stop_with_writer) = (broker.clone(), stop.clone().drop_guard());
    let writer = tokio::task::spawn_blocking(move || {
        let _stop_with_writer = stop_with_writer;
        writer.run(|batch| releaser.release(batch))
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

/// Runs `broker`'s front ends and background work until `shutdown` ends or `stop` fires, and then
/// lets them finish. Its writer must be running throughout.
pub async fn serve(
    broker: &Arc<Broker>,
    listeners: Vec<(Protocol, Listener)>,
    stop: &CancellationToken,
    shutdown: impl Future<Output = ()>,
) -> halfmoon_store::Result<()> {
    let _stop_if_dropped = stop.drop_guard_ref();
    for (protocol, listener) in listeners {
        let (shared, stop) = (broker.clone(), stop.clone());
        match protocol {
            Protocol::Remoting => broker.tasks.spawn(remoting::serve(listener, shared, stop)),
            Protocol::Grpc => broker.tasks.spawn(crate::grpc::serve(listener, shared, stop)),
            Protocol::Http => broker.tasks.spawn(crate::http::serve(listener, shared, stop)),
        };
    }
    for name_server in &broker.settings.name_servers {
        let (broker, stop) = (broker.clone(), stop.clone());
        broker.tasks.clone().spawn(registration::maintain(broker, name_server.clone(), stop));
    }

    let background = tokio::select! {
        () = shutdown => Ok(()),
        () = stop.cancelled() => Ok(()),
        ended = checker::run(broker) => ended,
        ended = Admin::new(broker.clone()).run_jobs() => ended,
        ended = write_offsets(broker) => ended,
        ended = Admin::new(broker.clone()).keep_history() => ended,
        ended = update_index(broker) => ended,
        ended = tend_journal(broker) => ended,
        ended = crate::retention::run(broker) => ended,
        ended = crate::disk::watch(broker) => ended,
        ended = log_warnings(broker) => ended,
    };
    // Closed first, which tells ending connections that their clients have not left.
    broker.tasks.close();
    stop.cancel();
    broker.tasks.wait().await;
    // If this fails, the writer has the reason.
    _ = broker.write_offsets().await;
    match background {
        Err(Failure::Store(error)) => Err(error),
        _ => Ok(()),
    }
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

async fn listen(
    ip: IpAddr,
    port: u16,
    flag: &'static str,
) -> Result<(TcpListener, SocketAddr), StartError> {
    let address = SocketAddr::new(ip, port);
    let bind = async {
        let socket = if ip.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let listener = socket.listen(BACKLOG)?;
        listener.local_addr().map(|bound| (listener, bound))
    };
    bind.await.map_err(|cause| match cause.kind() {
        io::ErrorKind::AddrInUse => StartError::PortTaken { address, flag },
        _ => StartError::Listen { address, flag, cause },
    })
}

async fn write_offsets(broker: &Broker) -> Result<(), Failure> {
    loop {
        sleep(progress::WRITE_EVERY).await;
        broker.write_offsets().await?;
    }
}

async fn update_index(broker: &Broker) -> Result<(), Failure> {
    loop {
        sleep(INDEX_EVERY).await;
        broker.read(Store::update_index).await?;
    }
}

async fn tend_journal(broker: &Broker) -> Result<(), Failure> {
    loop {
        sleep(TEND_JOURNAL_EVERY).await;
        broker.read(Store::tend_journal).await?;
    }
}

async fn log_warnings(broker: &Broker) -> Result<(), Failure> {
    loop {
        sleep(warnings::LOG_EVERY).await;
        broker.warnings.log();
    }
}
