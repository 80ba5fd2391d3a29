//! Encrypted connections to servers that prove who they are.

#[doc(hidden)]
pub mod shared;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WantsClientCert;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

/// rustls asks the socket for 4 KiB at a time, which would be a system call for every few messages.
const READ_BYTES: usize = 64 << 10;

/// Whom to trust, and what to show a server that asks for a certificate.
///
/// A server's certificate must name the host that is dialled. For a broker, that is the one in its
/// routes.
///
/// ```no_run
/// use halfmoon_client::{ConnectOptions, Tls};
///
/// # async fn example() -> Result<(), halfmoon_client::BoxError> {
/// let tls = Tls::trusting("halfmoon-data/tls/ca.pem")?;
/// let client = ConnectOptions::new().tls(tls).connect("127.0.0.1:9876").await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Tls {
    roots: Arc<RootCertStore>,
    config: Arc<ClientConfig>,
}

/// A certificate or a key cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TlsError {
    /// A file cannot be read.
    #[error("cannot read {path}: {cause}; check the path and its permissions")]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// This file holds no certificate.
    #[error("{0} holds no certificate; name a PEM file that has -----BEGIN CERTIFICATE-----")]
    NoCertificate(PathBuf),
    /// This file holds no private key.
    #[error(
        "{0} holds no private key, or an encrypted one; name a PEM file such as `openssl pkey` writes"
    )]
    NoKey(PathBuf),
    /// The key in this file does not go with the certificate.
    #[error("the key in {0} does not go with the certificate; check both paths")]
    WrongKey(PathBuf),
    /// The system trusts no authority at all.
    #[error("this system trusts no authority; install its ca-certificates, or name a CA file")]
    NoSystemRoots,
}

impl Tls {
    /// Trusts the authorities that the operating system does.
    pub fn system_roots() -> Result<Self, TlsError> {
        Self::new(rustls_native_certs::load_native_certs().certs).ok_or(TlsError::NoSystemRoots)
    }

    /// Trusts only the authorities in this PEM file.
    pub fn trusting(ca_file: impl AsRef<Path>) -> Result<Self, TlsError> {
        let path = ca_file.as_ref();
        Self::new(shared::certificates(path)?).ok_or_else(|| TlsError::NoCertificate(path.into()))
    }

    /// Shows servers the certificate chain in one PEM file, whose key is in the other.
    pub fn with_identity(
        self,
        cert_file: impl AsRef<Path>,
        key_file: impl AsRef<Path>,
    ) -> Result<Self, TlsError> {
        let (chain, key_file) = (shared::certificates(cert_file.as_ref())?, key_file.as_ref());
        let config =
            verifying(&self.roots).with_client_auth_cert(chain, shared::private_key(key_file)?);
        let config = config.map_err(|_| TlsError::WrongKey(key_file.into()))?;
        Ok(Self { config: config.into(), ..self })
    }

    fn new(authorities: Vec<CertificateDer<'static>>) -> Option<Self> {
        let mut roots = RootCertStore::empty();
        let (1.., _) = roots.add_parsable_certificates(authorities) else { return None };
        let roots = Arc::new(roots);
        Some(Self { config: verifying(&roots).with_no_client_auth().into(), roots })
    }

    /// Shakes hands with the server that was dialled at `HOST:PORT`.
    pub(crate) async fn secure(
        &self,
        socket: TcpStream,
        address: &str,
    ) -> io::Result<TlsStream<BufReader<TcpStream>>> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let name = ServerName::try_from(host.trim_matches(['[', ']'])).map_err(io::Error::other)?;
        let socket = BufReader::with_capacity(READ_BYTES, socket);
        TlsConnector::from(self.config.clone()).connect(name.to_owned(), socket).await
    }
}

fn verifying(roots: &Arc<RootCertStore>) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    ClientConfig::builder_with_provider(shared::provider())
        .with_safe_default_protocol_versions()
        .expect("ring has ciphers for every version")
        .with_root_certificates(roots.clone())
}

/// What TLS objected to, with the remedy, if it is behind `error`.
pub(crate) fn objection(error: &(dyn std::error::Error + 'static)) -> Option<String> {
    use rustls::CertificateError::{NotValidForName, NotValidForNameContext};
    use rustls::Error::{AlertReceived, InvalidCertificate};

    // `source` would skip the error that an I/O error wraps.
    if let Some(wrapped) = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        return objection(wrapped);
    }
    let Some(error) = error.downcast_ref::<rustls::Error>() else {
        return objection(error.source()?);
    };
    let remedy = match error {
        InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "use a name that the certificate has, and have the broker --advertise it"
        }
        InvalidCertificate(_) => {
            "trust the authority that signed it, which by default is tls/ca.pem in Halfmoon's data \
             directory"
        }
        AlertReceived(_) => {
            "check whether the server wants a client certificate, and signed by whom"
        }
        _ => "check that the server speaks TLS on this port",
    };
    Some(format!("{error}; {remedy}"))
}
