//! The brokers that are compared, and how each is configured and started, on loopback.

use std::fmt::{self, Display};
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal};
use tempfile::TempDir;

use crate::machine::{Owned, Process, output, pinned, poll};

/// Which of a broker's ports is for gRPC. Apache's proxy takes the next as well.
const GRPC: u16 = 5;

/// The heap and collector of Apache's own start script, at 4 GB.
const APACHE_JVM: &str = "-Xms4g -Xmx4g -XX:+UseG1GC -XX:G1HeapRegionSize=16m \
    -XX:G1ReservePercent=25 -XX:InitiatingHeapOccupancyPercent=30 -XX:SoftRefLRUPolicyMSPerMB=0 \
    -XX:+AlwaysPreTouch -XX:MaxDirectMemorySize=15g \
    -Drocketmq.broker.diskSpaceWarningLevelRatio=0.99 \
    -Drocketmq.broker.diskSpaceCleanForciblyRatio=0.99";

const APACHE_SETTINGS: &[&str] = &[
    // It must queue under load, not refuse.
    "waitTimeMillsInSendQueue=30000",
    "waitTimeMillsInPullQueue=30000",
    "waitTimeMillsInTransactionQueue=30000",
    "osPageCacheBusyTimeOutMills=9000",
    "syncFlushTimeout=30000",
    "sendThreadPoolQueueCapacity=100000",
    "sendMessageThreadPoolNums=4",
    // A pull gets its 32 messages, however large or old they are.
    "maxTransferCountOnMessageInDisk=32",
    "maxTransferBytesOnMessageInDisk=4194304",
    "maxTransferBytesOnMessageInMemory=4194304",
    "diskMaxUsedSpaceRatio=95",
    "enablePropertyFilter=true",
    "enableSingleTopicRegister=true",
    // As in version 5 and in Halfmoon.
    "transactionCheckInterval=30000",
];

/// A commit holds its thread until the sync, so the threads limit how many share one.
const APACHE_SYNC_SETTINGS: &[&str] = &[
    "flushDiskType=SYNC_FLUSH",
    "endTransactionThreadPoolNums=128",
    "enableScheduleAsyncDeliver=true",
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    Four,
    Five,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flush {
    /// Acknowledges before it syncs.
    Default,
    Sync,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Apache {
    pub version: Version,
    pub flush: Flush,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contender {
    Halfmoon,
    Apache(Apache),
}

impl Apache {
    pub fn versions(flush: Flush) -> [Self; 2] {
        [Version::Four, Version::Five].map(|version| Self { version, flush })
    }
}

impl From<Apache> for Contender {
    fn from(apache: Apache) -> Self {
        Self::Apache(apache)
    }
}

impl Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if *self == Self::Four { "4.9.7" } else { "5.5.1" })
    }
}

impl Display for Flush {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if *self == Self::Sync { "SYNC_FLUSH" } else { "default" })
    }
}

impl Display for Contender {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Halfmoon => formatter.write_str("Halfmoon"),
            Self::Apache(Apache { version, flush }) => {
                write!(formatter, "Apache {version} {flush}")
            }
        }
    }
}

/// A running broker. Dropping it kills it and deletes its store.
pub struct Broker {
    pub process: Process,
    pub name_server: String,
    /// What the load needs in its environment to be let in.
    pub client_variables: Vec<(&'static str, String)>,
    /// Apache listens there only with its proxy.
    pub grpc: String,
    child: Owned,
    pub dir: TempDir,
}

impl Broker {
    /// Returns as soon as the name server's port is open.
    pub fn halfmoon(binary: &Path, dir: TempDir, cores: &str, flags: &[&str]) -> Result<Self> {
        let port = free_ports()?;
        let mut serve = pinned(cores, binary);
        serve.env_clear().envs(
            std::env::vars_os()
                .filter(|(name, _)| !name.to_string_lossy().starts_with("HALFMOON_")),
        );
        serve.args(["serve", "--listen", "127.0.0.1", "--broker-port", "0", "--http-port", "0"]);
        serve.args(["--grpc-port", &(port + GRPC).to_string()]);
        serve.args(["--namesrv-port", &port.to_string()]).args(flags);
        serve.arg("--data-dir").arg(dir.path().join("data"));
        let is_ready = || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok();
        let child = launch(&mut serve, dir.path(), Signal::KILL, is_ready)?;
        Ok(Self::at(port, child.process(), child, dir))
    }

    /// A Halfmoon that insists on `signed` requests, on `tls`, on both or on neither.
    pub fn secured(
        binary: &Path,
        dir: TempDir,
        cores: &str,
        signed: bool,
        tls: bool,
    ) -> Result<Self> {
        let (data, mut client_variables) = (dir.path().join("data"), Vec::new());
        if signed {
            let mut add = Command::new(binary);
            let secret =
                output(add.args(["user", "add", "load", "--admin", "--data-dir"]).arg(&data))?;
            client_variables
                .extend([("HALFMOON_USER", "load".into()), ("HALFMOON_SECRET", secret)]);
        }
        if tls {
            client_variables
                .push(("HALFMOON_TLS_CA", data.join("tls/ca.pem").display().to_string()));
        }
        let flags = ["--tls", if tls { "required" } else { "optional" }];
        Ok(Self { client_variables, ..Self::halfmoon(binary, dir, cores, &flags)? })
    }

    /// The script ends both JVMs when its standard input closes, so they never outlive this program.
    pub fn apache(
        Apache { version, flush }: Apache,
        dir: TempDir,
        has_proxy: bool,
    ) -> Result<Self> {
        let port = free_ports()?;
        let mut script = Command::new("scripts/apache-rocketmq");
        script.arg(version.to_string()).arg(dir.path());
        script.args([port, port + 3].map(|port| port.to_string())).args(APACHE_SETTINGS);
        if flush == Flush::Sync {
            script.args(APACHE_SYNC_SETTINGS);
        }
        script
            .env("APACHE_GRPC_PORT", if has_proxy { (port + GRPC).to_string() } else { "".into() });
        script.env("APACHE_JAVA_OPTS", APACHE_JVM).stdin(Stdio::piped());
        let is_ready = || log(dir.path()).lines().any(|line| line == "ready");
        let child = launch(&mut script, dir.path(), Signal::TERM, is_ready)?;
        let pid = fs::read_to_string(dir.path().join("broker.pid"))?.trim().parse()?;
        let process = Process(Pid::from_raw(pid).context("broker.pid holds no process id")?);
        Ok(Self::at(port, process, child, dir))
    }

    fn at(first_port: u16, process: Process, child: Owned, dir: TempDir) -> Self {
        let [name_server, grpc] = [0, GRPC].map(|nth| format!("127.0.0.1:{}", first_port + nth));
        Self { process, name_server, client_variables: Vec::new(), grpc, child, dir }
    }

    /// Ends it without warning, and keeps its store.
    pub fn kill(self) -> TempDir {
        drop(self.child);
        self.dir
    }
}

fn launch(
    command: &mut Command,
    dir: &Path,
    ending: Signal,
    is_ready: impl Fn() -> bool,
) -> Result<Owned> {
    let output = File::create(dir.join("output"))?;
    let mut child = Owned(command.stdout(output.try_clone()?).stderr(output).spawn()?, ending);
    poll("the broker to start", Duration::from_millis(2), Duration::from_secs(600), || {
        if child.0.try_wait()?.is_some() {
            bail!("the broker did not start: {}", log(dir).trim());
        }
        Ok(is_ready().then_some(()))
    })?;
    Ok(child)
}

fn log(dir: &Path) -> String {
    fs::read_to_string(dir.join("output")).unwrap_or_default()
}

/// The first of seven free ports, below the range from which outgoing connections take theirs.
fn free_ports() -> Result<u16> {
    let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    let mut firsts = (27_000..28_000).step_by(7);
    firsts.find(|&first| (first..first + 7).all(is_free)).context("found no free ports")
}
