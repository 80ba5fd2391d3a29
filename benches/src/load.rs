//! Running a load program against one broker, and what that costs the broker.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rustix::process::Signal;

use crate::brokers::Broker;
use crate::machine::{Cores, Owned, Processes, free_bytes, output, pinned, poll};
use crate::results::{LoadReport, Measurement};

const JAVA_CLASSPATH: &str =
    "tests/java/load/target/5.5.1/classes:tests/java/load/target/5.5.1/dependency/*";
const JAVA_OPTIONS: &str = "-Xms1g -Xmx1g -XX:+UseSerialGC -Drocketmq.log.level=WARN";
/// The space that a run leaves for the rest of the machine.
pub const DISK_RESERVE: u64 = 4 << 30;
/// How much longer than planned a load may take.
const OVERTIME: Duration = Duration::from_secs(150);
/// What a broker that never rests gets to finish its warm-up's work.
const RESTLESS_PAUSE: Duration = Duration::from_secs(3);
/// How long a load may take if its length depends on the broker.
const OPEN_ENDED: Duration = Duration::from_secs(400);

/// A load program, ready to start.
pub struct Load {
    command: Command,
    limit: Duration,
    /// A JVM that is confined to one busy core takes minutes to compile, so it is pinned late.
    pin_after: Option<Duration>,
}

pub struct Loader {
    pub binary: PathBuf,
    pub cores: Cores,
    pub settling: Duration,
}

impl Loader {
    /// `halfmoon bench` on `cores`, with topics and groups of this `name`.
    pub fn bench(&self, broker: &Broker, cores: &str, name: &str, flags: &str) -> Load {
        let mut command = pinned(cores, &self.binary);
        command.args(["bench", "--json", "--patience", "70s", "--server", &broker.name_server]);
        command.envs(broker.client_variables.iter().cloned());
        command.args(["--name", name]).args(flags.split_whitespace());
        Load { command, limit: OPEN_ENDED, pin_after: None }
    }

    pub fn java(
        &self,
        broker: &Broker,
        name: &str,
        mode: &str,
        warm_up: u64,
        seconds: u64,
    ) -> Result<Load> {
        self.run(broker, self.bench(broker, &self.cores.all, name, "--groups 0 --count 1"))?;
        let mut command = Command::new("java");
        command.args(JAVA_OPTIONS.split(' ')).args(["-classpath", JAVA_CLASSPATH]);
        command.arg(format!("-Duser.home={}", broker.dir.path().display()));
        command.args(["halfmoon.load.Load", &broker.name_server, &format!("{name}-0"), mode]);
        command.args([warm_up, seconds].map(|seconds| seconds.to_string()));
        let (limit, pin_after) =
            (Duration::from_secs(warm_up + seconds) + OVERTIME, Duration::from_secs(warm_up));
        Ok(Load { command, limit, pin_after: Some(pin_after) })
    }

    /// Has one message acknowledged.
    pub fn send(&self, broker: &Broker) -> Result<()> {
        let mut send = pinned(&self.cores.load, &self.binary);
        output(send.args(["send", "hello", "hello", "--server", &broker.name_server])).map(drop)
    }

    /// Runs the load once the broker has nothing else to do. If its cost `is_shown`, the work that
    /// it leaves behind is waited for, and counted.
    pub fn measure(&self, broker: &Broker, load: Load, is_shown: bool) -> Result<Measurement> {
        rustix::fs::sync();
        broker.processes.settle(if broker.never_rests { RESTLESS_PAUSE } else { self.settling })?;
        let before = broker.processes.cpu_seconds()?;
        let (load, broker_cores) = self.run(broker, load)?;
        let is_awaited = is_shown && !broker.never_rests;
        let was_still_busy = is_awaited && !broker.processes.settle(self.settling)?;
        if was_still_busy {
            eprintln!("  (the broker was still busy, so its CPU time is understated)");
        }
        let cpu_seconds = broker.processes.cpu_seconds()? - before;
        let peak_megabytes = broker.processes.peak_megabytes()?;
        Ok(Measurement {
            load,
            cpu_seconds,
            was_still_busy,
            broker_cores,
            peak_megabytes,
            start_seconds: 0.0,
        })
    }

    /// Gives the load's report, and the cores that the broker used in its measured part.
    pub fn run(&self, broker: &Broker, mut load: Load) -> Result<(LoadReport, Option<f64>)> {
        let dir = broker.dir.path();
        let (mut child, started, mut samples) = (load.start(dir)?, Instant::now(), Vec::new());
        let status = poll("the load to end", Duration::from_millis(100), load.limit, || {
            ensure!(free_bytes(dir)? > DISK_RESERVE, "the disk is nearly full");
            samples.push((Timestamp::now().as_millisecond(), broker.processes.cpu_seconds()?));
            let status = child.0.try_wait()?;
            if status.is_none()
                && load.pin_after.take_if(|after| started.elapsed() >= *after).is_some()
            {
                Processes(vec![child.pid()]).pin(&self.cores.load)?;
            }
            Ok(status)
        })?;
        // A load whose audit fails still reports.
        let complaint = fs::read_to_string(dir.join("load.log"))?;
        let report: LoadReport = serde_json::from_slice(&fs::read(dir.join("load.json"))?)
            .ok()
            .with_context(|| format!("the load ended with {status}: {:.1500}", complaint.trim()))?;
        let [from, to] = report.window_ms;
        samples.retain(|(at, _)| (from..=to).contains(at));
        let cores = match samples[..] {
            [first, .., last] => Some((last.1 - first.1) * 1e3 / (last.0 - first.0) as f64),
            _ => None,
        };
        Ok((report, cores))
    }
}

impl Load {
    /// Makes `halfmoon bench` a timed run.
    pub fn lasting(mut self, warm_up: u64, seconds: u64) -> Self {
        self.command.args([format!("--warm-up={warm_up}s"), format!("--duration={seconds}s")]);
        Self { limit: Duration::from_secs(warm_up + seconds) + OVERTIME, ..self }
    }

    /// Allows for a long set-up before a timed run.
    pub fn open_ended(self) -> Self {
        Self { limit: self.limit.max(OPEN_ENDED), ..self }
    }

    pub fn start(&mut self, dir: &Path) -> Result<Owned> {
        let (report, log) =
            (File::create(dir.join("load.json"))?, File::create(dir.join("load.log"))?);
        let child = self.command.stdin(Stdio::null()).stdout(report).stderr(log).spawn();
        Ok(Owned(child.with_context(|| format!("cannot run {:?}", self.command))?, Signal::KILL))
    }
}
