//! What the broker proves itself with, and whose certificates it takes from clients.
//!
//! The operator's files are read again every second, and new connections get what they hold then.
//! Files that do not work, as when the certificate has been replaced and its key not yet, change
//! nothing.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use halfmoon_client::tls_shared::{certificates, private_key, provider};
use halfmoon_client::{BoxError, TlsError};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

use super::{Protocol, authority};
use crate::{Settings, TlsMode, TlsSettings};

const RELOAD_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("a certificate goes with its key; pass both --tls-cert and --tls-key, or neither")]
    Incomplete,
    #[error(
        "a client that speaks plain text would get in without a certificate; add --tls required \
         to --tls-client-ca"
    )]
    Bypassed,
    #[error(transparent)]
    File(#[from] TlsError),
    #[error("the certificates cannot be used ({0}); check that --tls-key is the key of --tls-cert")]
    Unusable(BoxError),
    #[error("cannot make a certificate in {dir} ({cause}); remove that folder, or pass --tls-cert")]
    Authority { dir: PathBuf, cause: BoxError },
}

pub struct Certificates {
    settings: TlsSettings,
    in_use: Mutex<(Material, Configs)>,
}

/// What the files held.
#[derive(PartialEq)]
struct Material {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    client_authorities: Vec<CertificateDer<'static>>,
}

/// They differ in the protocol that they name in the handshake.
struct Configs {
    unnamed: Arc<ServerConfig>,
    http2: Arc<ServerConfig>,
}

impl Certificates {
    pub fn load(settings: &Settings) -> Result<Self, CertificateError> {
        let tls = &settings.tls;
        if tls.cert.is_some() != tls.key.is_some() {
            return Err(CertificateError::Incomplete);
        }
        if tls.client_ca.is_some() && tls.mode != TlsMode::Required {
            return Err(CertificateError::Bypassed);
        }
        let material = Material::read(tls, || {
            let issued = authority::issue(settings).map(|(leaf, key)| (vec![leaf], key));
            let dir = settings.data_dir.join(authority::DIR);
            issued.map_err(|cause| CertificateError::Authority { dir, cause })
        })?;
        let configs = material.configs().map_err(CertificateError::Unusable)?;
        Ok(Self { settings: tls.clone(), in_use: Mutex::new((material, configs)) })
    }

    pub(super) fn acceptor(&self, protocol: Protocol) -> TlsAcceptor {
        let (_, Configs { unnamed, http2 }) = &*self.in_use.lock();
        Arc::clone(if protocol == Protocol::Grpc { http2 } else { unnamed }).into()
    }

    /// Follows the files for as long as it is polled.
    pub async fn keep_fresh(self: Arc<Self>) -> Infallible {
        let mut last_fault = None;
        while self.settings.cert.is_some() || self.settings.client_ca.is_some() {
            tokio::time::sleep(RELOAD_EVERY).await;
            let this = self.clone();
            let Ok(reloaded) = tokio::task::spawn_blocking(move || this.reload()).await else {
                break;
            };
            let fault = reloaded.err().map(|fault| fault.to_string());
            if let Some(fault) = fault.as_ref().filter(|_| fault != last_fault) {
                warn!("keeping the TLS certificates that are in use: {fault}");
            }
            last_fault = fault;
        }
        std::future::pending().await
    }

    fn reload(&self) -> Result<(), CertificateError> {
        let material = Material::read(&self.settings, || {
            let (material, _) = &*self.in_use.lock();
            Ok((material.chain.clone(), material.key.clone_key()))
        })?;
        if material != self.in_use.lock().0 {
            let configs = material.configs().map_err(CertificateError::Unusable)?;
            *self.in_use.lock() = (material, configs);
            info!("reloaded the TLS certificates");
        }
        Ok(())
    }
}

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

impl Material {
    /// `own` gives the broker's certificate if the operator has named none.
    fn read(
        settings: &TlsSettings,
        own: impl FnOnce() -> Result<Identity, CertificateError>,
    ) -> Result<Self, CertificateError> {
        let (chain, key) = match (&settings.cert, &settings.key) {
            (Some(cert), Some(key)) => (certificates(cert)?, private_key(key)?),
            _ => own()?,
        };
        let authorities = settings.client_ca.as_deref().map(certificates);
        Ok(Self { chain, key, client_authorities: authorities.transpose()?.unwrap_or_default() })
    }

    fn configs(&self) -> Result<Configs, BoxError> {
        let mut roots = RootCertStore::empty();
        for authority in &self.client_authorities {
            roots.add(authority.clone())?;
        }
        let verifier = match roots.is_empty() {
            true => WebPkiClientVerifier::no_client_auth(),
            false => {
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?
            }
        };
        let unnamed = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(self.chain.clone(), self.key.clone_key())?;
        let mut http2 = unnamed.clone();
        http2.alpn_protocols = vec![b"h2".into()];
        Ok(Configs { unnamed: unnamed.into(), http2: http2.into() })
    }
}
