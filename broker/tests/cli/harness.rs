//! Runs the binary in a scratch directory, against a broker on free loopback ports.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub const FREE_PORTS: &str = "--namesrv-port 0 --broker-port 0 --grpc-port 0 --http-port 0";

/// The binary under test: the one that was built with the tests, unless another is named.
fn binary() -> String {
    std::env::var("HALFMOON_BIN").unwrap_or_else(|_| env!("CARGO_BIN_EXE_halfmoon").into())
}

/// A working directory and an environment to run commands in.
pub struct Shell {
    dir: TempDir,
    variables: Vec<(String, String)>,
}

/// How a command ended.
pub struct Ran {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Shell {
    pub fn new() -> Self {
        Self { dir: TempDir::new().unwrap(), variables: Vec::new() }
    }

    pub fn export(&mut self, name: &str, value: &str) {
        self.variables.push((name.into(), value.into()));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// `halfmoon` with these arguments, which are split as a shell splits them.
    pub fn command(&self, arguments: &str) -> Command {
        self.program(&binary(), shlex::split(arguments).unwrap())
    }

    /// A line of bash, in which `halfmoon` is the binary under test.
    pub fn bash(&self, line: &str) -> Command {
        let script = format!("halfmoon() {{ \"$0\" \"$@\"; }}; {line}");
        self.program("bash", ["-c", &script, &binary()])
    }

    fn program(&self, program: &str, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(&self.dir);
        command.env_clear().env("TZ", "UTC").envs(self.variables.iter().cloned());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run_with_input(&self, arguments: &str, input: &[u8]) -> Ran {
        let mut child = self.command(arguments).stdin(Stdio::piped()).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.to_vec());
        thread::spawn(move || stdin.write_all(&input));
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { status: output.status, stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.run_with_input(arguments, b"")
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, arguments: &str) -> String {
        let ran = self.run(arguments);
        assert!(ran.status.success(), "halfmoon {arguments}: {}", ran.stderr);
        ran.stdout
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{arguments} --json"))).unwrap()
    }

    /// Runs a command that must fail, without a panic, and say each of `phrases`.
    #[track_caller]
    pub fn fails(&self, arguments: &str, phrases: &[&str]) -> String {
        let ran = self.run(arguments);
        assert!(matches!(ran.status.code(), Some(1 | 2)), "halfmoon {arguments}: {}", ran.status);
        assert_says(&ran.stderr, phrases);
        ran.stderr
    }

    /// Starts a command that runs until it is stopped.
    pub fn start(&self, arguments: &str) -> Running {
        let (log, log_path) = tempfile::NamedTempFile::new_in(&self.dir).unwrap().keep().unwrap();
        let mut child = self.command(arguments).stderr::<File>(log).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        Running { child, stdout, log_path }
    }

    /// Starts a broker, and points later commands at it.
    pub fn serve(&mut self, flags: &str) -> Broker {
        let mut process = self.start(&format!("serve {FREE_PORTS} {flags}"));
        let mut welcome = String::new();
        while !welcome.contains("topic list") {
            welcome += &(process.line() + "\n");
        }
        let after = |flag| welcome.split(flag).nth(1).unwrap().lines().next().unwrap().to_owned();
        let (server, api) = (after("--server "), after("--api "));
        self.export("HALFMOON_SERVER", &server);
        self.export("HALFMOON_API", &api);
        Broker { process, welcome, server, api }
    }
}

/// A running `halfmoon serve`.
pub struct Broker {
    pub process: Running,
    pub welcome: String,
    pub server: String,
    pub api: String,
}

/// A command in the background. Dropping it kills it.
pub struct Running {
    pub child: Child,
    stdout: BufReader<ChildStdout>,
    log_path: PathBuf,
}

impl Running {
    /// Waits for the next line of its standard output.
    #[track_caller]
    pub fn line(&mut self) -> String {
        let line = (&mut self.stdout).lines().next();
        line.unwrap_or_else(|| panic!("it ended early: {}", self.log())).unwrap()
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log_path).unwrap()
    }

    pub fn signal(&self, signal: &str) {
        let kill = format!("kill -{signal} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Sends a signal such as `TERM`, and waits for the end.
    pub fn stop(&mut self, signal: &str) -> ExitStatus {
        self.signal(signal);
        eventually("the process to end", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is missing from:\n{text}");
    }
}

#[track_caller]
pub fn eventually(what: &str, mut has_happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !has_happened() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(25));
    }
}
