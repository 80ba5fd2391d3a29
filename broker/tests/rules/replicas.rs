//! Nodes that are given the same entries answer alike and hold the same state, wherever each of them
//! commits or restarts, and whatever the leaders' clocks do.

use std::time::Duration;

use halfmoon::Policy;
use halfmoon::rules::{
    Backoff, Check, Command, Delay, DeleteGroup, DeleteTopic, JoinGroup, Prepare, ReportFailure,
    SetPolicy, Settle, State, Tick,
};
use halfmoon_protocol::{Position, Timestamp, Verdict};
use halfmoon_store::Source;
use halfmoon_store::tables::GroupMode;
use tempfile::TempDir;

use crate::world::*;

const START: Timestamp = Timestamp(1_800_000_000_000);
const FIRST: u64 = START.0 * 1000;

struct Replica {
    state: State,
    dir: TempDir,
}

impl Replica {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let store = halfmoon_store::open(dir.path(), START).unwrap();
        Self { state: State::recover(store, START).unwrap(), dir }
    }

    fn commit(&mut self) {
        self.state.note_replicated("as a node would".into());
        self.state.commit().unwrap();
    }

    fn apply(&mut self, commands: Vec<Command>, now: Timestamp) -> String {
        let outcomes = self.state.apply_entry(commands, now).unwrap();
        if self.state.must_commit() {
            self.commit();
        }
        format!("{outcomes:?}")
    }

    /// A node that starts from this one's snapshot, and whose own clock is far off.
    fn successor(mut self) -> Self {
        self.commit();
        let dir = TempDir::new_in(self.dir.path().parent().unwrap()).unwrap();
        self.state.store().copy_to(dir.path()).unwrap();
        let store = halfmoon_store::open(dir.path(), START + DAY).unwrap();
        Self { state: State::resume(store, self.state.memory()).unwrap(), dir }
    }

    fn digest(&mut self) -> u128 {
        self.commit();
        self.state.store().digest().unwrap()
    }
}

fn any_command(luck: &mut fastrand::Rng, halves: &mut u64) -> Command {
    let position = Position(FIRST + halves.saturating_sub(luck.u64(..12)));
    match luck.u8(..40) {
        0..14 => {
            let mut half = prepare(&luck.u8(..3).to_string());
            // Another body under the same checksum, so the two share a fingerprint.
            half.message.body = luck.choice(["one", "other"]).unwrap().into();
            *halves += u64::from(luck.bool());
            Prepare { delay: luck.bool().then_some(Delay::For(SECOND)), ..half }.into()
        }
        14..22 => {
            let verdict =
                luck.choice([None, Some(Verdict::Commit), Some(Verdict::Rollback)]).unwrap();
            let source = luck.choice([Source::Sender, Source::Check]).unwrap();
            Settle { position, claim: None, verdict, source, by: "sender".into() }.into()
        }
        22..25 => Check { position, client: "sender".into() }.into(),
        25..28 => {
            let backoff = luck.choice([Backoff::Level(1), Backoff::Never]).unwrap();
            ReportFailure { group: GROUP.into(), position, backoff, max_redeliveries: Some(1) }
                .into()
        }
        28..30 => JoinGroup { group: GROUP.into(), mode: GroupMode::WithRetries }.into(),
        30 => DeleteGroup(GROUP.into()).into(),
        31 => DeleteTopic(TOPIC.into()).into(),
        32 => {
            let (first_check, max_checks) = (luck.u32(1..4) * SECOND, luck.u32(..3));
            SetPolicy(Policy { first_check, max_checks, ..Policy::default() }).into()
        }
        _ => Tick.into(),
    }
}

#[test]
fn a_node_that_restarts_decides_as_one_that_kept_running() {
    for seed in 0..12 {
        let mut luck = fastrand::Rng::with_seed(seed);
        let (mut steady, mut restless, mut now, mut halves) =
            (Replica::new(), Replica::new(), START, 0);
        for entry in 0..150 {
            let step = Duration::from_millis(luck.choice([0, 5, 300, 900, 4000, 35_000]).unwrap());
            now = if luck.u8(..8) == 0 { now - step } else { now + step };
            let commands: Vec<_> =
                (0..luck.u8(1..5)).map(|_| any_command(&mut luck, &mut halves)).collect();
            let expected = steady.apply(commands.clone(), now);
            assert_eq!(restless.apply(commands, now), expected, "seed {seed}, entry {entry}");
            match luck.u8(..16) {
                0 => restless = restless.successor(),
                1..8 => restless.commit(),
                _ => {}
            }
        }
        assert_eq!(restless.digest(), steady.digest(), "seed {seed}");
    }
}

#[test]
fn the_digest_tells_one_body_or_verdict_from_another() {
    let digest = |body: &'static str, verdict| {
        let (mut replica, mut half) = (Replica::new(), prepare("order"));
        half.message.body = body.into();
        let (position, source) = (Position(FIRST), Source::Sender);
        let settle = Settle { position, claim: None, verdict, source, by: "sender".into() };
        replica.apply(vec![half.into(), settle.into()], START);
        replica.digest()
    };
    let usual = digest("paid", Some(Verdict::Commit));
    assert_eq!(digest("paid", Some(Verdict::Commit)), usual);
    assert_ne!(digest("void", Some(Verdict::Commit)), usual);
    assert_ne!(digest("paid", Some(Verdict::Rollback)), usual);
}
