//! Why a broker does not start, or does not go on.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use halfmoon_store::OpenError;

use crate::Settings;
use crate::cluster::ClusterError;
use crate::ports::CertificateError;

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

/// Refuses settings under which a broker must have users.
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
