//! Apache's own Java client in a process of its own: the program in `tests/java/peer`.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::OnceCell;
use tokio::task::JoinHandle;

use crate::{Log, repository, soon};

/// A running peer, which is killed when dropped.
pub struct JavaPeer {
    process: Child,
    reading: JoinHandle<()>,
}

impl JavaPeer {
    /// Runs the peer with `arguments`, and hands each line that it prints to `on_line`.
    pub async fn start(arguments: &[&str], on_line: impl Fn(&str) + Send + 'static) -> Self {
        static CLASSPATH: OnceCell<String> = OnceCell::const_new();
        let logs = repository().join("target/tmp/java-peer");
        let mut process = Command::new("java")
            .args(["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"])
            .arg("-Dcom.rocketmq.remoting.client.connect.timeout=60000")
            .arg(format!("-Duser.home={}", logs.display()))
            .args(["-classpath", CLASSPATH.get_or_init(build).await, "halfmoon.peer.Peer"])
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .expect("java is on the path");
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let reading = tokio::spawn(async move {
            while let Some(line) = lines.next_line().await.unwrap() {
                on_line(&line);
            }
        });
        Self { process, reading }
    }

    /// Runs a command that ends by itself, and gives what it printed.
    pub async fn run(arguments: &[&str]) -> Vec<String> {
        let lines = Log::default();
        let log = lines.clone();
        Self::start(arguments, move |line| log.push(line.to_owned())).await.finish().await;
        lines.entries()
    }

    /// Closes its input, on which a consumer shuts down in good order, and waits for it to succeed.
    pub async fn finish(mut self) {
        assert!(soon("the Java peer to end", self.process.wait()).await.unwrap().success());
        self.reading.await.unwrap();
    }
}

async fn build() -> String {
    let module = repository().join("tests/java/peer");
    let status = Command::new("mvn")
        .args(["--batch-mode", "--quiet", "--file"])
        .arg(module.join("pom.xml"))
        .args(["compile", "dependency:build-classpath"])
        .status();
    assert!(status.await.expect("mvn is on the path").success());
    let libraries = std::fs::read_to_string(module.join("target/classpath")).unwrap();
    format!("{}:{libraries}", module.join("target/classes").display())
}
