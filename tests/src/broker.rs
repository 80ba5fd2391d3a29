//! A real broker on loopback, with checks and retries that come within about a second.
//!
//! `HALFMOON_TEST_BROKER` chooses which: `halfmoon` (the default) runs in this process, and `apache`
//! is Apache RocketMQ 5.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, SystemTime};
use std::{env, fs, thread};

use halfmoon::{Policy, Server, Settings};
use halfmoon_client::admin::Admin;
use halfmoon_client::{Client, ConnectOptions};
use tempfile::{NamedTempFile, TempDir};
use tokio::sync::{OnceCell, oneshot};
use tokio::task::spawn_blocking;
use tracing_subscriber::EnvFilter;

use crate::repository;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Halfmoon,
    Apache,
}

impl Kind {
    fn chosen() -> Self {
        match env::var("HALFMOON_TEST_BROKER").as_deref() {
            Err(_) | Ok("halfmoon") => Self::Halfmoon,
            Ok("apache") => Self::Apache,
            Ok(other) => panic!("HALFMOON_TEST_BROKER is {other:?}; use halfmoon or apache"),
        }
    }
}

/// What stays the same through a restart.
#[derive(Clone)]
struct Plan {
    kind: Kind,
    name: String,
    folder: PathBuf,
    first_port: u16,
}

/// A broker, which stops when it is dropped.
pub struct Broker {
    plan: Plan,
    running: Option<Running>,
    _folder: Option<TempDir>,
}

impl Broker {
    /// The chosen kind of broker. Apache is slow to start, so all tests share one.
    pub async fn start() -> Self {
        static APACHE: OnceCell<Broker> = OnceCell::const_new();
        if Kind::chosen() == Kind::Halfmoon {
            return Self::halfmoon().await;
        }
        let shared = APACHE.get_or_init(|| {
            // A static is never dropped, so each run clears up after the one before.
            let folder = repository().join("target/tmp/apache");
            let _ = fs::remove_dir_all(&folder);
            Self::launch(Kind::Apache, "broker-a", folder, None)
        });
        Self { plan: shared.await.plan.clone(), running: None, _folder: None }
    }

    /// The chosen kind of broker, for this test alone, so that it may be stopped.
    pub async fn private(name: &str) -> Self {
        Self::temporary(Kind::chosen(), name).await
    }

    /// Halfmoon, whichever kind is chosen.
    pub async fn halfmoon() -> Self {
        Self::temporary(Kind::Halfmoon, "broker-a").await
    }

    async fn temporary(kind: Kind, name: &str) -> Self {
        let folder = TempDir::new().unwrap();
        Self::launch(kind, name, folder.path().into(), Some(folder)).await
    }

    async fn launch(kind: Kind, name: &str, folder: PathBuf, owned: Option<TempDir>) -> Self {
        let logs = tracing_subscriber::fmt().with_env_filter(EnvFilter::from_default_env());
        let _ = logs.with_test_writer().try_init();
        let plan = Plan { kind, name: name.into(), folder, first_port: free_ports() };
        let mut broker = Self { plan, running: None, _folder: owned };
        broker.resume().await;
        broker
    }

    /// The name server's address.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.plan.first_port)
    }

    /// The address of the broker itself.
    pub fn broker_address(&self) -> String {
        format!("127.0.0.1:{}", self.plan.broker_port())
    }

    /// A client of Halfmoon's HTTP API.
    pub fn admin(&self) -> Admin {
        Admin::new(&format!("127.0.0.1:{}", self.plan.first_port + 1)).unwrap()
    }

    /// Options that outlast a restart on a busy machine.
    pub fn patient_options() -> ConnectOptions {
        let options = ConnectOptions::new().request_timeout(Duration::from_secs(30));
        options.retry_for(Duration::from_secs(300))
    }

    /// A new client.
    pub async fn client(&self) -> Client {
        Self::patient_options().connect(self.address()).await.unwrap()
    }

    /// Stops it, and keeps its data.
    pub async fn stop(&mut self) {
        let running = self.running.take().expect("the broker is private and running");
        spawn_blocking(|| drop(running)).await.unwrap();
    }

    /// A backup of a running Halfmoon.
    pub async fn backup(&self) -> NamedTempFile {
        let (mut file, mut pieces) = (NamedTempFile::new().unwrap(), self.admin().backup().await);
        while let Some(piece) = pieces.as_mut().unwrap().next_piece().await.unwrap() {
            file.write_all(&piece).unwrap();
        }
        file
    }

    /// Replaces the data of a stopped Halfmoon.
    pub fn restore(&self, backup: &NamedTempFile) {
        let (folder, now) = (&self.plan.folder, SystemTime::now().into());
        fs::remove_dir_all(folder).unwrap();
        halfmoon_store::restore(backup.path(), folder, now, &mut drop).unwrap();
    }

    /// Starts it again, on the same ports.
    pub async fn resume(&mut self) {
        let plan = self.plan.clone();
        let running = spawn_blocking(move || match plan.kind {
            Kind::Halfmoon => plan.run_halfmoon(),
            Kind::Apache => plan.run_apache(),
        });
        self.running = Some(running.await.unwrap());
    }
}

enum Running {
    Halfmoon(Option<(oneshot::Sender<()>, thread::JoinHandle<()>)>),
    Apache(Child),
}

impl Drop for Running {
    fn drop(&mut self) {
        match self {
            Self::Halfmoon(server) => {
                let (stop, thread) = server.take().unwrap();
                drop(stop);
                assert!(thread.join().is_ok() || thread::panicking(), "the broker failed");
            }
            // Waiting closes the script's input, on which it kills its servers.
            Self::Apache(script) => drop(script.wait()),
        }
    }
}

impl Plan {
    fn broker_port(&self) -> u16 {
        self.first_port + 4
    }

    /// It gets a runtime of its own, so that none of its tasks can outlive a stop.
    fn run_halfmoon(&self) -> Running {
        let settings = Settings {
            data_dir: self.folder.clone(),
            namesrv_port: self.first_port,
            grpc_port: 0,
            http_port: self.first_port + 1,
            broker_port: self.broker_port(),
            broker_name: self.name.as_str().into(),
            policy: Policy {
                first_check: Duration::from_secs(1),
                check_interval: Duration::from_millis(500),
                max_checks: 1000,
                delay_levels: vec![Duration::from_secs(1)],
                ..Policy::default()
            },
            ..Settings::default()
        };
        let ((stop, stopped), (ready, is_ready)) = (oneshot::channel(), mpsc::channel());
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                let server = Server::bind(settings).await.unwrap();
                ready.send(()).unwrap();
                server.run(async { stopped.await.unwrap_or_default() }).await.unwrap();
            });
        });
        is_ready.recv().expect("Halfmoon starts");
        Running::Halfmoon(Some((stop, thread)))
    }

    fn run_apache(&self) -> Running {
        let mut script = Command::new(repository().join("scripts/apache-rocketmq"))
            .args([Path::new("5"), &self.folder])
            .args([self.first_port, self.broker_port()].map(|port| port.to_string()))
            .arg(format!("brokerName={}", self.name))
            .arg(format!("messageDelayLevel={}", ["1s"; 18].join(" ")))
            .args(["transactionTimeOut=1000", "transactionCheckInterval=500"])
            .args(["transactionCheckMax=1000", "transactionOpBatchInterval=100"])
            .arg("enablePropertyFilter=true")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let first_line = BufReader::new(script.stdout.take().unwrap()).lines().next();
        assert_eq!(first_line.transpose().unwrap().as_deref(), Some("ready"));
        Running::Apache(script)
    }
}

/// The first of six free ports. They lie below the ephemeral range, so that no outgoing connection
/// takes one during a restart.
fn free_ports() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(12_000..28_000).into());
    let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    let mut starts = std::iter::repeat_with(|| NEXT.fetch_add(6, Ordering::Relaxed)).take(100);
    starts.find(|&first| (first..first + 6).all(is_free)).expect("six ports in a row are free")
}
