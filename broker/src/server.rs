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
use crate::ports::{CertificateError, Ports};
use crate::rules::{Command, PutTopic, SetPolicy, State};
use crate::writer::{Writer, now};
use crate::{Settings, checker, progress, registration, remoting, warnings};

/// Room for every client to reconnect at once, as they do after a restart.
const BACKLOG: u32 = 4096;
/// Often enough that the index finds new records still in memory.
const INDEX_EVERY: Duration = Duration::from_millis(100);
/// After a power cut, damage to what was written this recently passes for a torn write.
const TEND_JOURNAL_EVERY: Duration = Duration::from_secs(1);

/// A broker that has its store and its ports, and is ready to [`run`](Self::run).
pub struct Server {
    broker: Arc<Broker>,
    writer: Writer,
    remoting: Vec<TcpListener>,
    grpc: TcpListener,
    http: TcpListener,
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
}

/// The store failed while the broker ran.
#[derive(Debug, thiserror::Error)]
#[error("{0}; {remedy}", remedy = .0.remedy())]
pub struct RunError(halfmoon_store::Error);

impl Server {
    /// Opens the store and binds the ports.
    pub async fn bind(settings: Settings) -> Result<Self, StartError> {
        // Clients take an open port for a ready broker, so the store comes first.
        let opening = settings.clone();
        let state = tokio::task::spawn_blocking(move || open(&opening)).await;
        let state = state.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
        if state.users().is_empty() {
            permit_no_users(&settings)?;
        }

        let ports = Ports::new(&settings)?;
        let ip = settings.listen;
        let (broker, broker_address) = listen(ip, settings.broker_port, "--broker-port").await?;
        let (grpc, grpc_address) = listen(ip, settings.grpc_port, "--grpc-port").await?;
        let (http, http_address) = listen(ip, settings.http_port, "--http-port").await?;
        let (namesrv, namesrv_address) =
            listen(ip, settings.namesrv_port, "--namesrv-port").await?;
        let mut remoting = vec![broker, namesrv];
        // Few clients use the VIP port, and nobody chose it, so the broker does not insist on it.
        if let Some(vip_port) = settings.broker_port.checked_sub(2).filter(|&port| port > 0) {
            match listen(ip, vip_port, "--broker-port").await {
                Ok((vip, _)) => remoting.push(vip),
                Err(error) => warn!("clients with vipChannelEnabled cannot connect: {error}"),
            }
        }

        let addresses = Addresses {
            namesrv: namesrv_address,
            broker: broker_address,
            grpc: grpc_address,
            http: http_address,
        };
        let store = state.store().clone();
        let users = state.users().clone();
        let (writer, queue) = Writer::new(state);
        let broker = Arc::new(Broker::new(settings, addresses, ports, store, queue));
        users.into_iter().for_each(|(name, user)| broker.access.update(name, Some(user)));
        Ok(Self { broker, writer, remoting, grpc, http })
    }

    /// Whether it serves users only.
    pub fn has_users(&self) -> bool {
        !self.broker.access.is_open()
    }

    pub fn addresses(&self) -> Addresses {
        self.broker.addresses
    }

    #[cfg(test)]
    pub(crate) fn broker(&self) -> &Arc<Broker> {
        &self.broker
    }

    /// Serves until `shutdown` ends or the store fails. It returns once every task has ended and
    /// the data directory is free again.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<(), RunError> {
        let Self { broker, writer, remoting, grpc, http } = self;
        let stop = CancellationToken::new();
        let _stop_if_dropped = stop.drop_guard_ref();

        let (releaser, stop_with_writer) = (broker.clone(), stop.clone().drop_guard());
        let writer = tokio::task::spawn_blocking(move || {
            let _stop_with_writer = stop_with_writer;
            writer.run(|batch| releaser.release(batch))
        });
        let close_writer = broker.writer.close_on_drop();
        for listener in remoting {
            broker.tasks.spawn(remoting::serve(listener, broker.clone(), stop.clone()));
        }
        broker.tasks.spawn(crate::grpc::serve(grpc, broker.clone(), stop.clone()));
        broker.tasks.spawn(crate::http::serve(http, broker.clone(), stop.clone()));

        for name_server in &broker.settings.name_servers {
            let (broker, stop) = (broker.clone(), stop.clone());
            broker.tasks.clone().spawn(registration::maintain(broker, name_server.clone(), stop));
        }

        let background = tokio::select! {
            () = shutdown => Ok(()),
            () = stop.cancelled() => Ok(()),
            ended = checker::run(&broker) => ended,
            ended = Admin::new(broker.clone()).run_jobs() => ended,
            ended = write_offsets(&broker) => ended,
            ended = crate::admin::Admin::new(broker.clone()).keep_history() => ended,
            ended = update_index(&broker) => ended,
            ended = tend_journal(&broker) => ended,
            ended = crate::retention::run(&broker) => ended,
            ended = crate::disk::watch(&broker) => ended,
            never = broker.ports.certificates.clone().keep_fresh() => match never {},
            ended = log_warnings(&broker) => ended,
        };
        // Closed first, which tells ending connections that their clients have not left.
        broker.tasks.close();
        stop.cancel();
        broker.tasks.wait().await;
        // If this fails, the writer has the reason.
        _ = broker.write_offsets().await;
        drop(close_writer);
        let written = writer.await;
        broker.warnings.log();
        written
            .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
            .map_err(RunError)?;
        match background {
            Err(Failure::Store(error)) => Err(RunError(error)),
            _ => Ok(()),
        }
    }
}

fn permit_no_users(settings: &Settings) -> Result<(), StartError> {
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

fn open(settings: &Settings) -> Result<State, OpenError> {
    crate::disk::free_ballast(&settings.data_dir);
    let store = halfmoon_store::open(&settings.data_dir, now())?;
    let prepare = || {
        let mut state = State::recover(store, now())?;
        let mut commands: Vec<Command> = vec![SetPolicy(settings.policy.clone()).into()];
        commands.push(crate::rules::ReleaseLeases::All.into());
        // Clients send to these without offering to create them.
        for name in [names::TRACE_TOPIC.into(), names::reply_topic(&settings.cluster_name)] {
            if state.store().topic(&name).is_none() {
                commands.push(PutTopic { name, config: TopicConfig::with_queues(1) }.into());
            }
        }
        for command in commands {
            if let Err(refusal) = state.apply(command, now())? {
                warn!("cannot create a built-in topic: {refusal}");
            }
        }
        state.commit()?;
        Ok(state)
    };
    prepare().map_err(|cause| OpenError::Store { dir: settings.data_dir.clone(), cause })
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
