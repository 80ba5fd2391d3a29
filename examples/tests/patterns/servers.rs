//! The servers that tests run on loopback: the broker's binary, PostgreSQL and MariaDB.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;
use std::{env, fs};

use halfmoon_client::admin::Admin;
use halfmoon_client::{Client, ConnectOptions};
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Executor};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// Has a deadline that only a fault can reach.
pub async fn soon<Output>(future: impl Future<Output = Output>) -> Output {
    timeout(Duration::from_secs(600), future).await.expect("it ends within ten minutes")
}

pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    while !holds().await {
        sleep(Duration::from_millis(25)).await;
    }
}

/// Below the ephemeral range, so that no outgoing connection takes it during a restart.
fn free_ports(count: u16) -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(12_000..30_000).into());
    loop {
        let first = NEXT.fetch_add(count, Ordering::Relaxed);
        if (first..first + count).all(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        {
            return first;
        }
    }
}

/// A broker whose checks and retries come within a second. Dropping it kills it.
pub struct Broker {
    process: Option<Child>,
    first_port: u16,
    folder: TempDir,
}

impl Broker {
    pub async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let mut broker = Self { process: None, first_port: free_ports(5), folder };
        broker.resume().await;
        broker
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }

    pub async fn resume(&mut self) {
        let binary = env::var_os("HALFMOON_BIN").unwrap_or("target/debug/halfmoon".into());
        let log = self.folder.path().join("log");
        let port = |offset: u16| (self.first_port + offset).to_string();
        let mut serve = Command::new(repository().join(binary));
        serve
            .env_clear()
            .current_dir(&self.folder)
            .args(["serve", "--namesrv-port", &port(0), "--http-port", &port(1)])
            .args(["--broker-port", &port(4), "--grpc-port", "0", "--max-checks", "10000"])
            .args(["--first-check", "300ms", "--check-interval", "300ms"])
            .args(["--delay-levels", "200ms"])
            .stdout(Stdio::null())
            .stderr(fs::File::create(&log).unwrap());
        let admin = self.admin();
        let process = serve.spawn().expect("the broker is built, or HALFMOON_BIN names it");
        let process = self.process.insert(process);
        until(async || {
            assert!(process.try_wait().unwrap().is_none(), "{:?}", fs::read_to_string(&log));
            admin.counts().await.is_ok()
        })
        .await;
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.first_port)
    }

    pub fn admin(&self) -> Admin {
        Admin::new(&format!("127.0.0.1:{}", self.first_port + 1)).unwrap()
    }

    /// Sends the request of `mqadmin updateTopic --perm`, which the client has no call for.
    pub async fn set_writable(&self, topic: &str, is_writable: bool) {
        let perm = if is_writable { "6" } else { "4" };
        let request = serde_json::json!({ "code": 17, "flag": 0, "opaque": 1, "extFields": {
            "topic": topic, "readQueueNums": "1", "writeQueueNums": "1", "perm": perm,
        }});
        let header = request.to_string().into_bytes();
        let lengths = [header.len() as u32 + 4, header.len() as u32].map(u32::to_be_bytes);
        let mut stream = TcpStream::connect(self.address()).await.unwrap();
        stream.write_all(&[lengths.concat(), header].concat()).await.unwrap();
        stream.read_u32().await.unwrap();
        let topics = self.admin().topics().await.unwrap();
        assert!(topics.iter().any(|it| it.name.as_str() == topic && it.writable == is_writable));
    }

    pub fn client(&self) -> impl Future<Output = Client> + use<> {
        let options = ConnectOptions::new().request_timeout(Duration::from_secs(30));
        let connecting = options.retry_for(Duration::from_secs(300)).connect(self.address());
        async { connecting.await.unwrap() }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Postgres,
    MySql,
    Sqlite,
}

/// An empty database. Those of one kind share a server, which ends with this process.
pub struct Scratch {
    /// For SQLite it has `{service}` in it.
    pub url: String,
    _folder: TempDir,
}

impl Scratch {
    pub async fn new(kind: Kind) -> Self {
        static POSTGRES: LazyLock<Server> = LazyLock::new(|| Server::start("postgres"));
        static MYSQL: LazyLock<Server> = LazyLock::new(|| match env::var("HALFMOON_TEST_MYSQL") {
            Ok(url) => Server { url, _script: None },
            Err(_) => Server::start("mariadb"),
        });
        sqlx::any::install_default_drivers();
        let folder = TempDir::new().unwrap();
        let url = match kind {
            Kind::Postgres => POSTGRES.create_database().await,
            Kind::MySql => MYSQL.create_database().await,
            Kind::Sqlite => format!("sqlite:{}/{{service}}.db?mode=rwc", folder.path().display()),
        };
        Self { url, _folder: folder }
    }

    pub fn url_of(&self, service: &str) -> String {
        self.url.replace("{service}", service)
    }
}

struct Server {
    url: String,
    _script: Option<Child>,
}

impl Server {
    fn start(kind: &str) -> Self {
        let mut script = Command::new(repository().join("scripts/database"))
            .args([kind, &free_ports(1).to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let url = BufReader::new(script.stdout.take().unwrap()).lines().next();
        Self { url: url.expect("the server starts").unwrap(), _script: Some(script) }
    }

    async fn create_database(&self) -> String {
        let name = format!("halfmoon_{:x}", fastrand::u64(..));
        let mut connection = AnyConnection::connect(&self.url).await.unwrap();
        connection.execute(AssertSqlSafe(format!("CREATE DATABASE {name}"))).await.unwrap();
        format!("{}/{name}", self.url.rsplit_once('/').unwrap().0)
    }
}
