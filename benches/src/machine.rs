//! The machine under the benchmark: its cores, its disk, and the processes started on it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use procfs_core::process::{Io, Stat, Status};
use procfs_core::{CpuInfo, FromRead, Meminfo};
use rustix::process::{Pid, Signal, kill_process};

pub static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Lists of cores, as `taskset` takes them.
pub struct Cores {
    pub broker: String,
    pub load: String,
    pub all: String,
}

impl Cores {
    pub fn find() -> Result<Self> {
        let status = Status::from_file("/proc/self/status").context("this needs Linux")?;
        let ranges = status.cpus_allowed_list.into_iter().flatten();
        let cores: Vec<_> = ranges.flat_map(|(a, b)| a..=b).map(|core| core.to_string()).collect();
        let [broker, load, ..] = &cores[..] else { bail!("this needs two cores") };
        Ok(Self { broker: broker.clone(), load: load.clone(), all: cores.join(",") })
    }
}

pub fn describe() -> Result<String> {
    let (cpu, memory) =
        (CpuInfo::from_file("/proc/cpuinfo")?, Meminfo::from_file("/proc/meminfo")?);
    Ok(format!(
        "{} cores of {}, {} GiB of memory, Linux {}",
        cpu.num_cores(),
        cpu.model_name(0).unwrap_or(std::env::consts::ARCH),
        memory.mem_total >> 30,
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
    ))
}

pub fn pinned(cores: &str, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", cores]).arg(program);
    command
}

/// What a command prints, if it succeeds.
pub fn output(command: &mut Command) -> Result<String> {
    let ran = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(ran.status.success(), "{command:?}: {}", String::from_utf8_lossy(&ran.stderr).trim());
    Ok(String::from_utf8(ran.stdout)?.trim().into())
}

/// Asks `look` at intervals until it has an answer.
pub fn poll<Answer>(
    what: &str,
    interval: Duration,
    patience: Duration,
    mut look: impl FnMut() -> Result<Option<Answer>>,
) -> Result<Answer> {
    let started = Instant::now();
    loop {
        ensure!(!INTERRUPTED.load(Ordering::Relaxed), "interrupted");
        if let Some(answer) = look()? {
            return Ok(answer);
        }
        ensure!(started.elapsed() < patience, "gave up waiting for {what}");
        sleep(interval);
    }
}

pub fn free_bytes(dir: &Path) -> Result<u64> {
    let volume = rustix::fs::statvfs(dir)?;
    Ok(volume.f_bavail * volume.f_frsize)
}

/// Writes the files under `dir` out, and drops from the page cache those that nobody has mapped.
pub fn make_cold(dir: &Path) {
    rustix::fs::sync();
    // A file that cannot be opened was just deleted by its broker.
    let entries = walkdir::WalkDir::new(dir).into_iter().flatten();
    for _file in entries.filter_map(|entry| File::open(entry.path()).ok()) {
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fadvise(_file, 0, None, rustix::fs::Advice::DontNeed);
    }
}

/// A child that is sent a signal, and waited for, when this is dropped.
pub struct Owned(pub Child, pub Signal);

impl Owned {
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.0)
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if let Ok(None) = self.0.try_wait() {
            let _ = kill_process(self.pid(), self.1);
            let _ = self.0.wait();
        }
    }
}

/// One process, or the replicas of one broker, whose figures are summed.
pub struct Processes(pub Vec<Pid>);

impl Processes {
    fn sum<Facts: FromRead>(&self, file: &str, fact: fn(Facts) -> Option<u64>) -> Result<u64> {
        let read = |pid| Facts::from_file(format!("/proc/{pid}/{file}")).ok().and_then(fact);
        self.0.iter().map(read).sum::<Option<_>>().context("the broker has ended")
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        let ticks = self.sum("stat", |stat: Stat| Some(stat.utime + stat.stime))?;
        Ok(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
    }

    pub fn peak_megabytes(&self) -> Result<f64> {
        Ok(self.sum("status", |status: Status| status.vmhwm)? as f64 * 1024.0 / 1e6)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(self.0.iter().try_for_each(|&pid| kill_process(pid, signal))?)
    }

    /// Moves all of their threads. That fails if one ends meanwhile, so it is tried again.
    pub fn pin(&self, cores: &str) -> Result<()> {
        self.0.iter().try_for_each(|pid| {
            let mut taskset = Command::new("taskset");
            taskset.args(["--all-tasks", "--cpu-list", "--pid", cores, &pid.to_string()]);
            output(&mut taskset).or_else(|_| output(&mut taskset)).map(drop)
        })
    }

    /// Waits until they hardly compute or write, and says whether that came within `patience`.
    pub fn settle(&self, patience: Duration) -> Result<bool> {
        const LOOK: Duration = Duration::from_millis(500);
        let written = || self.sum("io", |io: Io| Some(io.write_bytes));
        let work = || anyhow::Ok((self.cpu_seconds()?, written()?));
        let (started, idle_cpu) = (Instant::now(), LOOK.as_secs_f64() / 10.0 * self.0.len() as f64);
        poll("the broker to settle", Duration::ZERO, Duration::MAX, || {
            let before = work()?;
            sleep(LOOK);
            let after = work()?;
            let is_idle = after.0 - before.0 < idle_cpu && after.1 - before.1 < 1 << 20;
            Ok((is_idle || started.elapsed() > patience).then_some(is_idle))
        })
    }
}
