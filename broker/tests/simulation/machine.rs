//! The real rules on a real store, and the ways in which they stop.

use std::fs;
use std::path::Path;

use halfmoon::Policy;
use halfmoon::rules::{Command, Outcome, Refusal, SetPolicy, State, Tick};
use halfmoon_protocol::Timestamp;
use halfmoon_store::Store;
use tempfile::TempDir;

pub const START: Timestamp = Timestamp(1_800_000_000_000);

/// Syncs prove nothing here, and in memory they cost nothing.
fn scratch() -> TempDir {
    TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap()
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.file_type().unwrap().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => _ = fs::copy(entry.path(), to.join(entry.file_name())).unwrap(),
        }
    }
}

/// An empty store, which is quicker to copy than to create.
pub struct Template(TempDir);

impl Template {
    pub fn new() -> Self {
        let dir = scratch();
        halfmoon_store::open(dir.path(), START).unwrap();
        Self(dir)
    }
}

pub struct Machine {
    /// `None` only during a restart.
    state: Option<State>,
    /// Holds `data`, and in `flushed` RocksDB's files as they were at the last clean stop.
    dir: TempDir,
    policy: Policy,
}

impl Machine {
    pub fn new(template: &Template, policy: Policy) -> Self {
        let dir = scratch();
        copy(template.0.path(), &dir.path().join("data"));
        copy(&template.0.path().join("db"), &dir.path().join("flushed"));
        let mut machine = Self { state: None, dir, policy };
        machine.start(START);
        machine
    }

    fn start(&mut self, now: Timestamp) {
        let store = halfmoon_store::open(&self.dir.path().join("data"), now).unwrap();
        self.state = Some(State::recover(store, now).unwrap());
        self.apply(SetPolicy(self.policy.clone()).into(), now).unwrap();
    }

    /// Loses the open batch and all memory. A crash also loses what RocksDB has been given since the
    /// last clean stop, so the journal must bring that back.
    pub fn restart(&mut self, is_crash: bool, now: Timestamp) {
        self.state = None;
        let (db, flushed) = (self.dir.path().join("data/db"), self.dir.path().join("flushed"));
        let (from, to) = if is_crash { (flushed, db) } else { (db, flushed) };
        fs::remove_dir_all(&to).unwrap();
        copy(&from, &to);
        self.start(now);
    }

    fn state(&mut self) -> &mut State {
        self.state.as_mut().unwrap()
    }

    pub fn store(&self) -> &Store {
        self.state.as_ref().unwrap().store()
    }

    pub fn apply(&mut self, command: Command, now: Timestamp) -> Result<Outcome, Refusal> {
        self.state().apply(command, now).expect("a rule stopped the broker")
    }

    /// Ticks only when the rules ask for it, as the writer does.
    pub fn tick(&mut self, now: Timestamp) {
        for _ in 0..100 {
            if self.state().next_tick() > now {
                return;
            }
            self.apply(Tick.into(), now).unwrap();
        }
        panic!("the rules ask for ticks without end");
    }

    pub fn commit(&mut self) {
        self.state().commit().unwrap();
    }
}
