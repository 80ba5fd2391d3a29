//! Any commands give the same answers and the same state whether each has a batch of its own, with
//! restarts in between, or all share one.

use std::collections::BTreeSet;
use std::time::Duration;

use halfmoon::rules::{Backoff, Check, Delay, JoinGroup, Prepare, ReportFailure, Settled};
use halfmoon_protocol::api::{Action, JobOutcome};
use halfmoon_protocol::{Position, Verdict, names};
use halfmoon_store::Source;
use halfmoon_store::tables::{
    self, CheckDeadlines, Conflicts, GroupMode, Jobs, OpenTransactions, Timers,
};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::world::*;

const ACTIONS: [Action; 6] = [
    Action::Replay,
    Action::Discard,
    Action::Check,
    Action::Commit,
    Action::Rollback,
    Action::Accept,
];

#[derive(Clone, Debug)]
enum Step {
    Half { body: u8, delayed: bool },
    Settle(Index, Option<Verdict>, Source),
    Check(Index),
    Fail { position: u64, backoff: Backoff },
    Repair(Action, Index),
    Wait(Duration),
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    let verdict = select(&[None, Some(Verdict::Commit), Some(Verdict::Rollback)][..]);
    let source = select(&[Source::Sender, Source::Check, Source::Operator][..]);
    let backoff = select(&[Backoff::Ladder, Backoff::Level(1), Backoff::Never][..]);
    let action = select(&ACTIONS[..]);
    let wait = select(&[400, 2_000, 7_000, 31_000][..]).prop_map(Duration::from_millis);
    prop_oneof![
        4 => (0..6u8, any::<bool>()).prop_map(|(body, delayed)| Step::Half { body, delayed }),
        6 => (any::<Index>(), verdict, source).prop_map(|(of, says, by)| Step::Settle(of, says, by)),
        3 => any::<Index>().prop_map(Step::Check),
        5 => (0..20u64, backoff).prop_map(|(position, backoff)| Step::Fail { position, backoff }),
        6 => (action, any::<Index>()).prop_map(|(action, of)| Step::Repair(action, of)),
        3 => wait.prop_map(Step::Wait),
        1 => Just(Step::Restart),
    ]
}

/// Plays `steps`, and describes every answer and the state at the end.
fn play(steps: &[Step], one_batch: bool) -> Vec<String> {
    let mut world = World::new();
    world.apply(JoinGroup { group: GROUP.into(), mode: GroupMode::WithRetries }).unwrap();
    let mut halves = vec![world.send_half("first")];
    let (base, mut answers, mut committed) = (halves[0].position, Vec::new(), BTreeSet::new());
    for step in steps {
        let group = GROUP.into();
        answers.push(match *step {
            Step::Half { body, delayed } => {
                let delay = delayed.then_some(Delay::For(5 * SECOND));
                halves.push(world.stage_half(Prepare { delay, ..prepare(&body.to_string()) }));
                format!("{:?}", halves.last())
            }
            Step::Settle(of, verdict, source) => {
                let half = *of.get(&halves);
                let settled = world.stage(half.settle(verdict, source));
                committed
                    .extend((settled == Ok(Settled::As(Verdict::Commit))).then_some(half.position));
                format!("{settled:?}")
            }
            Step::Check(of) => {
                let check = Check { position: of.get(&halves).position, client: "other".into() };
                format!("{:?}", world.stage(check))
            }
            Step::Fail { position, backoff } => {
                let (position, max_redeliveries) = (Position(base.0 + position), Some(2));
                format!(
                    "{:?}",
                    world.stage(ReportFailure { group, position, backoff, max_redeliveries })
                )
            }
            Step::Repair(action, of) => {
                let position = of.get(&halves).position;
                let outcomes = world.stage_job(action, &[position]);
                let is_commit = action == Action::Commit && outcomes == Ok(vec![JobOutcome::Done]);
                committed.extend(is_commit.then_some(position));
                format!("{outcomes:?}")
            }
            Step::Wait(time) => {
                world.stage_advance(time);
                continue;
            }
            Step::Restart if one_batch => continue,
            Step::Restart => {
                world.commit();
                world.crash_and_restart();
                continue;
            }
        });
        if !one_batch {
            world.commit();
        }
    }
    world.advance(5 * SECOND);
    world.assert_counts_are_right();

    let mut delivered: Vec<_> =
        world.read(TOPIC).iter().map(|received| received.position).collect();
    delivered.sort();
    assert_eq!(
        delivered,
        Vec::from_iter(committed),
        "each commit is delivered once, and nothing else"
    );
    let topics = [TOPIC.into(), names::retry_topic(GROUP), names::dead_letter_topic(GROUP)];
    answers.extend(topics.map(|topic| format!("{:?}", world.read(&topic))));
    answers.extend(halves.iter().map(|half| format!("{:?}", world.store().history(half.position))));
    answers.extend([
        format!("{:?}", world.dead_letters(GROUP)),
        format!("{:?}", world.rows::<OpenTransactions>(tables::all())),
        format!("{:?}", world.rows::<CheckDeadlines>(tables::under(PRODUCERS.into()))),
        format!("{:?}", world.rows::<Conflicts>(tables::all())),
        format!("{:?}", world.rows::<Jobs>(tables::all())),
        format!("{:?}", world.rows::<Timers>(tables::all())),
    ]);
    answers
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn grouping_and_restarts_change_nothing(steps in proptest::collection::vec(step(), 40..120)) {
        prop_assert_eq!(play(&steps, true), play(&steps, false));
    }
}
