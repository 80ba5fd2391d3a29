//! The binary under test: `HALFMOON_BIN`, or else the one that cargo built beside this test.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, fs};

use halfmoon_client::admin::Admin;
use halfmoon_tests::eventually;
use tempfile::NamedTempFile;

/// Nobody answers checks here, and retries and timers come at once.
const SERVE: &str = "serve --listen 127.0.0.1 --namesrv-port 0 --broker-port 0 --http-port 0 \
                     --grpc-port 0 --first-check 1d --delay-levels 20ms --data-dir";

fn binary() -> PathBuf {
    let beside = || env::current_exe().unwrap().parent().unwrap().with_file_name("halfmoon");
    let path = env::var_os("HALFMOON_BIN").map_or_else(beside, PathBuf::from);
    assert!(path.exists(), "{path:?} is missing; run `cargo build`, or set HALFMOON_BIN");
    path
}

/// How a process ended.
#[derive(Debug)]
pub struct Ended {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command that ends by itself.
pub async fn halfmoon(arguments: &[&dyn AsRef<OsStr>]) -> Ended {
    let output = tokio::process::Command::new(binary()).args(arguments).output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ended { status: output.status, stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl Ended {
    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.status.success(), "{}:\n{}{}", self.status, self.stdout, self.stderr);
        self.stdout
    }

    /// Makes sure that it gave up in good order, with a cause and a remedy.
    #[track_caller]
    pub fn assert_explained(&self) {
        let Self { status, stderr, .. } = self;
        let is_explained = stderr.contains("error: ") && stderr.contains(" help: ");
        assert!(status.code() == Some(1) && is_explained, "{status}:\n{stderr}");
        assert!(!stderr.contains("panicked"), "{stderr}");
    }
}

/// A `halfmoon serve` that may not be ready yet. Dropping it is a `kill -9`.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    /// `wrapper` is a command that goes on to become the broker, or is empty.
    pub fn spawn(wrapper: &[&str], data_dir: &Path) -> Self {
        let log = NamedTempFile::new().unwrap();
        let child = Command::new("env")
            .args(wrapper)
            .arg(binary())
            .args(SERVE.split_whitespace())
            .arg(data_dir)
            .stdout(Stdio::piped())
            .stderr(log.reopen().unwrap())
            .spawn();
        Self { child: child.unwrap(), log }
    }

    /// The broker once it serves, or its refusal to.
    pub async fn ready(mut self) -> Result<Broker, Ended> {
        let stdout = BufReader::new(self.child.stdout.take().unwrap());
        let after = |flag| move |line: String| Some(line.split_once(flag)?.1.parse().unwrap());
        let mut lines = stdout.lines().map_while(Result::ok);
        let (address, api) = (lines.find_map(after("--server ")), lines.find_map(after("--api ")));
        match address.zip(api) {
            Some((address, api)) => Ok(Broker { process: self, address, api }),
            None => Err(self.ended().await),
        }
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until it ends by itself.
    pub async fn ended(mut self) -> Ended {
        eventually("the broker to end", async || self.has_ended()).await;
        let (status, stderr) = (self.child.wait().unwrap(), fs::read_to_string(&self.log).unwrap());
        Ended { status, stdout: String::new(), stderr }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("The broker's log:\n{}", fs::read_to_string(&self.log).unwrap_or_default());
        }
    }
}

pub struct Broker {
    pub process: Process,
    pub address: SocketAddr,
    pub api: SocketAddr,
}

impl Broker {
    pub async fn start(data_dir: &Path) -> Self {
        Self::start_under(&[], data_dir).await
    }

    pub async fn start_under(wrapper: &[&str], data_dir: &Path) -> Self {
        let started = Process::spawn(wrapper, data_dir).ready().await;
        started.unwrap_or_else(|ended| panic!("the broker did not start:\n{}", ended.stderr))
    }

    pub fn admin(&self) -> Admin {
        Admin::new(&self.api.to_string()).unwrap()
    }

    pub fn kill(self) {
        drop(self);
    }
}
