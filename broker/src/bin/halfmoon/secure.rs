//! The flags by which commands speak TLS to a running broker.

use std::path::PathBuf;

use halfmoon_client::{Tls, TlsError};

#[derive(clap::Args, Clone, Default)]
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
