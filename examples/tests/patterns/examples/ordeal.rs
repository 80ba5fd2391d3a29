//! Runs an example with `--step`, and sends SIGKILL while it is paused.
//!
//! A step is a line that the example prints, so each service and each kind of message has its own.
//! The victim is killed the first time that each comes up, and is then started again.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::time::Duration;

use halfmoon_client::admin::api;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

use crate::servers::{Broker, Kind, Scratch};
use crate::world::numbers;

pub const PRODUCER: &[&str] = &[
    "producer: half stored",
    "producer: record written",
    "producer: about to commit",
    "producer: committed",
    "check: asked",
    "check: settled",
];
pub const INBOX: &[&str] =
    &["inbox: received", "inbox: record written", "inbox: about to commit", "inbox: committed"];
pub const OUTBOX: &[&str] =
    &["outbox: saved", "outbox: about to send", "outbox: sent", "outbox: deleted"];

pub const NOTIFIER: &[&str] = &["notifier: about to call", "notifier: called"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    Application,
    Broker,
    Both,
}

pub struct Ordeal {
    pub report: String,
    broker: Broker,
    scratch: Scratch,
    example: &'static str,
}

impl Ordeal {
    pub async fn new(kind: Kind, example: &'static str) -> Self {
        let (broker, scratch) = (Broker::start().await, Scratch::new(kind).await);
        Self { report: String::new(), broker, scratch, example }
    }

    /// Runs the example once for each victim, and fails if one of the `expected` steps is spared.
    pub async fn each(
        kind: Kind,
        example: &'static str,
        expected: &[&[&str]],
        audit: impl AsyncFn(&Self),
    ) {
        // How the client rides out a lost broker does not depend on the database.
        let victims: &[Victim] = match kind {
            Kind::Sqlite => &[Victim::Application, Victim::Broker, Victim::Both],
            _ => &[Victim::Both],
        };
        for &victim in victims {
            let (mut ordeal, mut steps) = (Self::new(kind, example).await, BTreeSet::new());
            let choose = |step: &str| steps.insert(step.to_owned()).then_some(victim);
            ordeal.finish(&mut ordeal.launch(), choose).await;
            println!("{example}: {victim:?} killed at {} steps", steps.len());

            for step in expected.concat() {
                let (part, what) = step.split_once(": ").unwrap();
                let is_it = |it: &String| it.starts_with(part) && it.contains(&format!(": {what}"));
                // A client that outlives its broker delivers its verdicts itself.
                let may_be_missing = part == "check" && victim == Victim::Broker;
                assert!(may_be_missing || steps.iter().any(is_it), "no {step} among {steps:#?}");
            }
            audit(&ordeal).await;
        }
    }

    pub fn launch(&self) -> Application {
        let mut process = Command::new(env!("CARGO_BIN_EXE_halfmoon-examples"))
            .args([self.example, "--step", "--stay", "--server", &self.broker.address()])
            .args(["--database", &self.scratch.url])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Application { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    /// Goes on until the example has reported, and the broker has nothing more for it.
    pub async fn finish(
        &mut self,
        application: &mut Application,
        mut choose: impl FnMut(&str) -> Option<Victim>,
    ) {
        loop {
            let Ok(line) = timeout(Duration::from_secs(1), application.next_line()).await else {
                if !self.report.is_empty() && self.is_idle().await {
                    return;
                }
                continue;
            };
            if line.starts_with("Done") {
                self.report = line;
                continue;
            }
            let victim = choose(&line);
            let kills_broker = matches!(victim, Some(Victim::Broker | Victim::Both));
            let kills_application = matches!(victim, Some(Victim::Application | Victim::Both));
            if kills_broker {
                self.broker.kill();
            }
            if kills_application {
                application.kill().await;
            } else {
                application.proceed().await;
            }
            if kills_broker {
                self.broker.resume().await;
            }
            if kills_application {
                self.report.clear();
                *application = self.launch();
            }
        }
    }

    async fn is_idle(&self) -> bool {
        let (admin, all) = (self.broker.admin(), api::Filter::default());
        let unsettled = admin.transactions(&all, api::PageRequest::default()).await.unwrap();
        let groups = admin.groups().await.unwrap();
        unsettled.items.is_empty() && groups.iter().all(|group| group.lag == 0)
    }

    pub async fn numbers(&self, service: &str, query: &str) -> Vec<i64> {
        numbers(&self.scratch.url_of(service), query).await
    }

    /// The keys of every group's dead letters, sorted.
    pub async fn dead_letters(&self) -> Vec<String> {
        let (admin, all, mut keys) = (self.broker.admin(), api::Filter::default(), Vec::new());
        for group in admin.groups().await.unwrap() {
            let page = admin.dead_letters(&group.name, &all, api::PageRequest::default()).await;
            keys.extend(page.unwrap().items.iter().map(|letter| letter.keys.concat()));
        }
        keys.sort();
        keys
    }
}

pub struct Application {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Application {
    pub async fn next_line(&mut self) -> String {
        self.lines.next_line().await.unwrap().expect("the example does not end by itself")
    }

    pub async fn proceed(&mut self) {
        self.process.stdin.as_mut().unwrap().write_all(b"\n").await.unwrap();
    }

    pub async fn kill(&mut self) {
        self.process.kill().await.unwrap();
    }
}
