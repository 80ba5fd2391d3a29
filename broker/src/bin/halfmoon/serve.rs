//! `halfmoon serve`: the process around a broker. It sets up logs, limits and signals, and tells the
//! user where the broker is.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anstream::{AutoStream, ColorChoice};
use anyhow::{Result, anyhow};
use halfmoon::{Server, Settings, TlsMode};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use crate::config::Sources;
use crate::examples;
use crate::terminal::{Paint, Plain, say};

/// A node says for itself who leads and whom it cannot reach.
const QUIET_LIBRARIES: &str = "openraft=off,raft_log=warn,chunked_wal=warn";

/// Run a broker, with its name server and HTTP API
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("halfmoon serve", "for this machine alone, with data in ./halfmoon-data"),
    ("halfmoon serve -c conf/broker.conf", "in place of an Apache RocketMQ broker"),
    ("halfmoon serve --listen 0.0.0.0 --tls required", "for a network, once it has users"),
]))]
pub struct Serve {
    #[command(flatten)]
    sources: Sources,
    /// What to log: error, warn, info, debug or trace, or a list such as info,halfmoon=debug
    #[arg(long, env = "HALFMOON_LOG", value_name = "LEVEL", default_value = "info")]
    log: String,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        start_logging(&self.log)?;
        // Before any port opens, so that a signal never finds a ready broker unprepared.
        let stop = stop_signal()?;
        let config = self.sources.load()?;
        config.log();
        // Each client holds a socket, and the usual soft limit is 1,024.
        if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
            warn!("cannot raise the limit on open files: {error}; raise it with `ulimit -n`");
        }
        let server = Server::bind(config.settings.clone()).await?;
        // A broker serves on even if nobody reads its output.
        let _ = say(welcome(&config.settings, &server));
        let stop = async {
            stop.await;
            info!("stopping");
        };
        server.run(stop).await?;
        info!("stopped");
        Ok(())
    }
}

/// Resolves at SIGINT or SIGTERM. From this call on, neither ends the process by itself.
pub fn stop_signal() -> Result<impl Future<Output = ()> + Send + 'static> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

pub fn start_logging(filter: &str) -> Result<()> {
    let invalid =
        || anyhow!("--log: {filter:?} is no level; use error, warn, info, debug or trace");
    // A bare word would otherwise be taken for a module's name, and silence all the others.
    let mut levels = filter.split(',').filter(|directive| !directive.contains('='));
    if levels.any(|level| level.parse::<LevelFilter>().is_err()) {
        return Err(invalid());
    }
    tracing_subscriber::fmt()
        .with_env_filter(
            EnvFilter::try_new(format!("info,{QUIET_LIBRARIES},{filter}"))
                .map_err(|_| invalid())?,
        )
        .with_writer(io::stderr)
        .with_ansi(AutoStream::choice(&io::stderr()) != ColorChoice::Never)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    Ok(())
}

fn welcome(settings: &Settings, server: &Server) -> String {
    let addresses = server.addresses();
    let data_dir = std::path::absolute(&settings.data_dir).unwrap_or(settings.data_dir.clone());
    let defaults = Settings::default();
    let flag = |name: &str, address: SocketAddr, default_port: u16| match dialled(address) {
        address if address == (defaults.listen, default_port).into() => String::new(),
        address => format!(" --{name} {address}"),
    };
    let (scheme, tls_flag) = match (settings.tls.mode, &settings.tls.cert) {
        (TlsMode::Optional, _) => ("http", String::new()),
        (TlsMode::Required, Some(_)) => ("https", " --tls".into()),
        (TlsMode::Required, None) => {
            let authority = data_dir.join("tls/ca.pem");
            ("https", format!(" --tls-ca {}", Plain(&authority.to_string_lossy())))
        }
    };
    let server_flag = tls_flag.clone() + &flag("server", addresses.namesrv, defaults.namesrv_port);
    let api_flag = tls_flag + &flag("api", addresses.http, defaults.http_port);
    let version = env!("CARGO_PKG_VERSION");
    let mut lines = vec![
        format!("{} is ready. Ctrl-C stops it.\n", format!("Halfmoon {version}").strong()),
        format!("  name server  {}  {}", addresses.namesrv.accent(), "(clients go here)".faint()),
        format!(
            "  gRPC         {}  {}",
            addresses.grpc.accent(),
            "(RocketMQ 5 SDKs go here)".faint()
        ),
        format!("  broker       {}", addresses.broker.accent()),
        format!(
            "  console      {}  {}",
            format!("{scheme}://{}", addresses.http).accent(),
            "(and HTTP API)".faint()
        ),
        format!("  data         {}\n", Plain(&data_dir.to_string_lossy())),
        match server.has_users() {
            true => "It serves users only. Try this in another terminal, with a context:\n".into(),
            false => "Try this in another terminal:\n".into(),
        },
        format!("  halfmoon send greetings hello{server_flag}"),
        format!("  halfmoon consume greetings --since 1h{server_flag}"),
        format!("  halfmoon topic list{api_flag}\n"),
    ];
    if !settings.auto_create_topics {
        lines.insert(lines.len() - 3, format!("  halfmoon topic create greetings{api_flag}"));
    }
    lines.join("\n")
}

/// The address at which this machine reaches a listener.
fn dialled(listener: SocketAddr) -> SocketAddr {
    match listener.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listener.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, listener.port()).into(),
        _ => listener,
    }
}
