//! Taking the ports that the settings name.

use std::io;
use std::net::{IpAddr, SocketAddr};

use tokio::net::{TcpListener, TcpSocket};
use tracing::warn;

use super::{Addresses, StartError};
use crate::Settings;
use crate::ports::Protocol;

/// Room for every client to reconnect at once, as they do after a restart.
const BACKLOG: u32 = 4096;

pub async fn for_clients(
    settings: &Settings,
) -> Result<(Addresses, Vec<(Protocol, TcpListener)>), StartError> {
    let ip = settings.listen;
    let (broker, broker_address) = listen(ip, settings.broker_port, "--broker-port").await?;
    let (grpc, grpc_address) = listen(ip, settings.grpc_port, "--grpc-port").await?;
    let (http, http_address) = listen(ip, settings.http_port, "--http-port").await?;
    let (namesrv, namesrv_address) = listen(ip, settings.namesrv_port, "--namesrv-port").await?;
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
    Ok((addresses, listeners))
}

/// The port for the other nodes of a cluster.
pub async fn for_nodes(settings: &Settings) -> Result<TcpListener, StartError> {
    let (nodes, _) = listen(settings.listen, settings.cluster.port, "--cluster-port").await?;
    Ok(nodes)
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
