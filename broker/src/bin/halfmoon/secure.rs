//! The flags by which commands speak TLS to a running broker.

use std::path::{self, PathBuf};

use halfmoon_client::{Tls, TlsError};
use serde::{Deserialize, Serialize};

#[derive(clap::Args, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Secure {
    /// Use TLS, trusting the authorities that this system does
    #[arg(long, global = true, env = "HALFMOON_USE_TLS")]
    #[arg(value_parser = clap::builder::FalseyValueParser::new())]
    pub tls: bool,
    /// Use TLS, trusting this authority, such as tls/ca.pem in the broker's data directory
    #[arg(long, global = true, env = "HALFMOON_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// Use TLS, and show the broker this certificate
    #[arg(long, global = true, env = "HALFMOON_TLS_CLIENT_CERT", value_name = "FILE")]
    pub tls_client_cert: Option<PathBuf>,
    /// That certificate's key, unless it is in the same file
    #[arg(long, global = true, env = "HALFMOON_TLS_CLIENT_KEY", value_name = "FILE")]
    #[arg(requires = "tls_client_cert")]
    pub tls_client_key: Option<PathBuf>,
}

impl Secure {
    /// These flags as they must be saved, to hold in any directory.
    pub fn for_later(mut self) -> anyhow::Result<Self> {
        self.tls()?;
        for file in [&mut self.tls_ca, &mut self.tls_client_cert, &mut self.tls_client_key] {
            *file = file.as_ref().map(path::absolute).transpose()?;
        }
        Ok(self)
    }

    /// These flags, and `saved` for what they leave open.
    pub fn or(self, saved: Self) -> Self {
        let (tls, tls_ca) = (self.tls || saved.tls, self.tls_ca.clone().or(saved.tls_ca.clone()));
        Self { tls, tls_ca, ..if self.tls_client_cert.is_some() { self } else { saved } }
    }

    /// What the flags ask for, unless that is plain text.
    pub fn tls(&self) -> Result<Option<Tls>, TlsError> {
        let tls = match &self.tls_ca {
            Some(authority) => Tls::trusting(authority)?,
            None if self.tls || self.tls_client_cert.is_some() => Tls::system_roots()?,
            None => return Ok(None),
        };
        let Some(cert) = &self.tls_client_cert else { return Ok(Some(tls)) };
        tls.with_identity(cert, self.tls_client_key.as_ref().unwrap_or(cert)).map(Some)
    }
}
