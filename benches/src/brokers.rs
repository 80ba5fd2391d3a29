//! The brokers that are compared, and how each is configured and started, on loopback.

use std::ffi::OsString;
use std::fmt::{self, Display};
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal};
use serde_json::Value;
use tempfile::TempDir;

use crate::machine::{Owned, Processes, output, pinned, poll};

/// How many ports a broker may take: enough for four nodes, or for three replicas and a name server.
const PORTS: u16 = 16;
/// Which of them Apache's proxy takes for gRPC. It takes the next as well.
const PROXY_GRPC: u16 = 5;
const REPLICAS: u16 = 3;

/// The collector of Apache's own start script.
const APACHE_JVM: &str = "-XX:+UseG1GC -XX:G1HeapRegionSize=16m \
    -XX:G1ReservePercent=25 -XX:InitiatingHeapOccupancyPercent=30 -XX:SoftRefLRUPolicyMSPerMB=0 \
    -XX:MaxDirectMemorySize=15g \
    -Drocketmq.broker.diskSpaceWarningLevelRatio=0.99 \
    -Drocketmq.broker.diskSpaceCleanForciblyRatio=0.99 -Ddledger.disk.ratio.clean=0.99";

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

/// A commit holds its thread until a follower has it. The election's time-out cannot be set, but its
/// 6 s are enough on a shared core.
const APACHE_DLEDGER_SETTINGS: &[&str] =
    &["endTransactionThreadPoolNums=128", "enableBatchPush=true"];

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
    /// Three replicas, of which two must have a message, though neither has synced it.
    DLedger,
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
        formatter.write_str(match self {
            Self::Default => "default",
            Self::Sync => "SYNC_FLUSH",
            Self::DLedger => "DLedger",
        })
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

/// The addresses of one Halfmoon process, which has four ports in a row.
#[derive(Clone, Copy)]
pub struct Node(u16);

impl Node {
    fn address(self, nth: u16) -> String {
        format!("127.0.0.1:{}", self.0 + nth)
    }

    pub fn name_server(self) -> String {
        self.address(0)
    }

    pub fn api(self) -> String {
        self.address(2)
    }

    /// Where the other nodes of a cluster reach it.
    pub fn peer(self) -> String {
        self.address(3)
    }

    /// Returns as soon as the name server's port is open.
    fn start(self, binary: &Path, data: &Path, cores: &str, flags: &[&str]) -> Result<Owned> {
        let mut serve = without_settings(pinned(cores, binary));
        serve.args(["serve", "--listen", "127.0.0.1", "--broker-port", "0"]);
        for (port, flag) in (self.0..).zip(["--namesrv-port", "--grpc-port", "--http-port"]) {
            serve.args([flag, &port.to_string()]);
        }
        serve.args(flags).arg("--data-dir").arg(data);
        let is_ready = || TcpStream::connect((Ipv4Addr::LOCALHOST, self.0)).is_ok();
        launch(&mut serve, &data.with_extension("log"), Signal::KILL, is_ready)
    }

    /// The leader's address, if three nodes vote and are well, and this one serves.
    pub fn leader(self, binary: &Path) -> Option<String> {
        let ask = |words: &[&str]| {
            let mut command = without_settings(Command::new(binary));
            output(command.args(words).args(["--json", "--api", &self.api()])).ok()
        };
        let status: Value = serde_json::from_str(&ask(&["cluster", "status"])?).ok()?;
        let nodes = status["nodes"].as_array()?;
        let is_well =
            |it: &Value| it["role"] != "learner" && it["trouble"].is_null() && it["lag"].is_u64();
        let leader = nodes.iter().find(|node| node["role"] == "leader")?["address"].as_str()?;
        let is_formed = nodes.len() == usize::from(REPLICAS) && nodes.iter().all(is_well);
        (is_formed && ask(&["status"]).is_some()).then(|| leader.into())
    }
}

/// A running broker. Dropping it kills it and deletes its store.
pub struct Broker {
    pub processes: Processes,
    /// In a cluster, the leader's.
    pub name_server: String,
    /// What the load needs in its environment to be let in.
    pub client_variables: Vec<(&'static str, String)>,
    /// Apache listens there only with its proxy.
    pub grpc: String,
    /// Halfmoon's, with the leader first.
    pub nodes: Vec<Node>,
    /// DLedger's threads poll even when there is nothing to do.
    pub never_rests: bool,
    children: Vec<Owned>,
    pub dir: TempDir,
}

impl Broker {
    pub fn halfmoon(binary: &Path, dir: TempDir, cores: &str, flags: &[&str]) -> Result<Self> {
        let node = Node(free_ports()?);
        let child = node.start(binary, &dir.path().join("data"), cores, flags)?;
        Ok(Self::of_nodes(vec![node], vec![child], dir))
    }

    /// Three nodes that all vote, and `spares` that wait to be added. The first has the store that a
    /// single broker may have left in `dir`.
    pub fn cluster(binary: &Path, dir: TempDir, cores: &str, spares: u16) -> Result<Self> {
        let (first, secret) = (free_ports()?, dir.path().join("secret"));
        fs::write(&secret, "the secret of a cluster that is only on loopback")?;
        let mut nodes: Vec<_> = (0..REPLICAS + spares).map(|nth| Node(first + 4 * nth)).collect();
        let peers = Vec::from_iter(nodes[..REPLICAS.into()].iter().map(|node| node.peer()));
        let start = |(node, name): (&Node, &str)| {
            let flags = [
                ["--cluster", &peers.join(",")],
                ["--cluster-port", &(node.0 + 3).to_string()],
                ["--cluster-secret-file", &secret.to_string_lossy()],
            ];
            node.start(binary, &dir.path().join(name), cores, flags.as_flattened())
        };
        let mut named = nodes.iter().zip(["data", "second", "third", "spare"]);
        let mut children: Vec<_> =
            named.by_ref().take(REPLICAS.into()).map(start).collect::<Result<_>>()?;
        let (interval, patience) = (Duration::from_millis(200), Duration::from_secs(300));
        let leader =
            poll("the cluster to form", interval, patience, || Ok(nodes[0].leader(binary)))?;
        // A node that is not listed refuses to start until there is a cluster to be added to.
        children.extend(named.map(start).collect::<Result<Vec<_>>>()?);
        nodes.sort_by_key(|node| node.peer() != leader);
        Ok(Self::of_nodes(nodes, children, dir))
    }

    fn of_nodes(nodes: Vec<Node>, children: Vec<Owned>, dir: TempDir) -> Self {
        let processes = Processes(children.iter().map(Owned::pid).collect());
        let (name_server, grpc) = (nodes[0].name_server(), nodes[0].address(1));
        let (client_variables, never_rests) = (Vec::new(), false);
        Self { processes, name_server, client_variables, grpc, nodes, never_rests, children, dir }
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

    /// The script ends its JVMs when its standard input closes, so they never outlive this program.
    pub fn apache(
        Apache { version, flush }: Apache,
        dir: TempDir,
        heap: &str,
        has_proxy: bool,
    ) -> Result<Self> {
        let port = free_ports()?;
        let mut script = Command::new("scripts/apache-rocketmq");
        script.arg(version.to_string()).arg(dir.path());
        script.args([port, port + 3].map(|port| port.to_string())).args(APACHE_SETTINGS);
        let (settings, dledger, roles): (&[&str], _, &[&str]) = match flush {
            Flush::Default => (&[], "", &["broker"]),
            Flush::Sync => (APACHE_SYNC_SETTINGS, "", &["broker"]),
            Flush::DLedger => (APACHE_DLEDGER_SETTINGS, "1", &["n0", "n1", "n2"]),
        };
        let grpc_port = if has_proxy { (port + PROXY_GRPC).to_string() } else { "".into() };
        script.args(settings).env("APACHE_DLEDGER", dledger).env("APACHE_GRPC_PORT", grpc_port);
        script.env("APACHE_JAVA_OPTS", format!("{heap} {APACHE_JVM}")).stdin(Stdio::piped());
        let log = dir.path().join("output");
        let is_ready = || read_log(&log).lines().any(|line| line == "ready");
        let children = vec![launch(&mut script, &log, Signal::TERM, is_ready)?];
        let pid = |role: &&str| {
            let pid = fs::read_to_string(dir.path().join(role).with_extension("pid"))?;
            Pid::from_raw(pid.trim().parse()?).context("a pid file holds no process id")
        };
        let processes = Processes(roles.iter().map(pid).collect::<Result<_>>()?);
        let [name_server, grpc] = [0, PROXY_GRPC].map(|nth| format!("127.0.0.1:{}", port + nth));
        let (client_variables, nodes) = Default::default();
        let never_rests = flush == Flush::DLedger;
        Ok(Self {
            processes,
            name_server,
            client_variables,
            grpc,
            nodes,
            never_rests,
            children,
            dir,
        })
    }

    /// Ends it without warning, and keeps its store.
    pub fn kill(self) -> TempDir {
        drop(self.children);
        self.dir
    }
}

/// `command` without the variables that would configure Halfmoon, or point it at another broker.
pub fn without_settings(mut command: Command) -> Command {
    let is_kept = |(name, _): &(OsString, _)| !name.to_string_lossy().starts_with("HALFMOON_");
    command.env_clear().envs(std::env::vars_os().filter(is_kept));
    command
}

fn launch(
    command: &mut Command,
    log: &Path,
    ending: Signal,
    is_ready: impl Fn() -> bool,
) -> Result<Owned> {
    let output = File::create(log)?;
    let mut child = Owned(command.stdout(output.try_clone()?).stderr(output).spawn()?, ending);
    poll("the broker to start", Duration::from_millis(2), Duration::from_secs(600), || {
        if child.0.try_wait()?.is_some() {
            bail!("the broker did not start: {}", read_log(log).trim());
        }
        Ok(is_ready().then_some(()))
    })?;
    Ok(child)
}

fn read_log(log: &Path) -> String {
    fs::read_to_string(log).unwrap_or_default()
}

/// The first of [`PORTS`] free ones, below the range from which outgoing connections take theirs.
fn free_ports() -> Result<u16> {
    let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    let mut firsts = (27_000..28_000).step_by(PORTS.into());
    firsts.find(|&first| (first..first + PORTS).all(is_free)).context("found no free ports")
}
