//! What retention takes, what it spares, and that what it spared goes in the end.

use halfmoon::retention::Facts;
use halfmoon::rules::{
    Backoff, Command, Delay, PROMPT_POSITIONS, Publish, PutTopic, Refusal, ReportFailure, Settled,
};
use halfmoon_protocol::Verdict::{Commit, Rollback};
use halfmoon_protocol::api::Action;
use halfmoon_protocol::{Message, Position, QueueOffset, names};
use halfmoon_store::tables::{self, Audit, JobResults, Jobs, TopicConfig};
use halfmoon_store::{Error, Happening, Segment, Source};

use crate::sweeping::RETENTION;
use crate::world::*;

const BUSY: &str = "clicks";

/// Sends `count` messages to [`BUSY`], which its group consumes, and gives the first position.
fn bustle(world: &mut World, count: usize, body: &str) -> Position {
    let first = Message { topic: BUSY.into(), ..message(body) };
    let rest = vec![first.clone(); count - 1];
    let stored = world.apply(Publish { first, rest, destination: FIRST_QUEUE, delay: None });
    world.catch_up("analytics", BUSY);
    stored.unwrap().position
}

fn report(position: Position) -> ReportFailure {
    let (group, backoff) = (GROUP.into(), Backoff::Ladder);
    ReportFailure { group, position, backoff, max_redeliveries: None }
}

#[test]
fn a_consumed_message_goes_with_its_history_and_index_once_it_has_had_its_time() {
    let mut world = World::new();
    let old = world.send("old");
    bustle(&mut world, 64, "click");
    world.catch_up(GROUP, TOPIC);
    world.run_for(RETENTION - 2 * SECOND, &[]);
    assert_eq!((world.visible(), world.look_up("id of old")), (vec!["old".into()], vec![old]));

    world.run_for(2 * SECOND, &[]);
    world.assert_nothing_is_left();
    assert_eq!((world.history(old), world.look_up("id of old")), (vec![], vec![]));
}

#[test]
fn a_queue_that_is_trimmed_empty_keeps_its_end_over_a_restart() {
    let mut world = World::new();
    _ = ["a", "b"].map(|body| world.send(body));
    world.catch_up(GROUP, TOPIC);
    world.run_for(RETENTION, &[]);
    world.crash_and_restart();
    let queue = world.queue(TOPIC, 0);
    assert_eq!(world.store().offsets(queue), QueueOffset(2)..QueueOffset(2));
    world.send("c");
    world.crash_and_restart();
    assert_eq!(world.store().offsets(queue), QueueOffset(2)..QueueOffset(3));
    assert_eq!(world.visible(), ["c"]);
    let below = world.store().reader().entries(queue, QueueOffset(0)..QueueOffset(3));
    assert!(matches!(below, Err(Error::Expired)), "{below:?}");
}

#[test]
fn a_group_stalled_on_a_quiet_topic_keeps_its_messages_and_not_the_log() {
    let mut world = World::new();
    let (mut owed, mut bodies) = (Vec::new(), Vec::new());
    for number in 0..300 {
        bodies.push(format!("order {number}"));
        owed.push(world.send(&bodies[number]));
        bustle(&mut world, if number == 0 { 200 } else { 1 }, "click");
    }
    world.commit_offset(GROUP, world.queue(TOPIC, 0), 0);
    world.run_for(20 * DAY, &[]);
    world.crash_and_restart();
    assert_eq!(world.store().reader().records_from(Position(0)).count(), 0);
    assert_eq!((world.kept(), world.visible()), (owed.clone(), bodies));
    assert_eq!(world.look_up("id of order 7"), [owed[7]]);
    assert!(matches!(world.history(owed[0])[..], [Happening::Published { .. }]));
    assert_eq!(world.history(Position(owed[0].0 + 100)), []);

    world.commit_offset(GROUP, world.queue(TOPIC, 0), 299);
    world.run_for(SECOND, &[]);
    assert_eq!((world.kept(), world.visible()), (vec![owed[299]], vec!["order 299".into()]));
    assert_eq!(world.history(owed[0]), []);
    world.catch_up(GROUP, TOPIC);
    world.run_for(SECOND, &[]);
    world.assert_nothing_is_left();
}

#[test]
fn open_conflicting_and_scheduled_messages_outlast_any_retention() {
    let mut world = World::new();
    let [open, conflict, gone] = ["open", "conflict", "gone"].map(|body| world.send_half(body));
    _ = [conflict, gone].map(|half| world.sender_says(half, Rollback));
    world.answer_check(conflict, Commit);
    let scheduled = world.send_delayed("scheduled", Some(Delay::For(101 * DAY))).unwrap();
    world.catch_up(GROUP, TOPIC);
    world.run_for(100 * DAY, &[GROUP]);
    world.crash_and_restart();
    assert_eq!(world.kept(), [open.position, conflict.position, scheduled]);

    assert_eq!(world.sender_says(open, Commit), Settled::As(Commit));
    world.stage_job(Action::Commit, &[conflict.position]).unwrap();
    world.run_for(10 * DAY, &[GROUP]);
    assert_eq!(world.visible(), ["open", "conflict", "scheduled"]);
    world.catch_up(GROUP, TOPIC);
    world.run_for(RETENTION, &[GROUP]);
    world.assert_nothing_is_left();
}

#[test]
fn an_original_lasts_as_long_as_any_retry_dead_letter_or_replay_of_it() {
    let mut world = World::new();
    let (first, retries) = (world.send("order"), names::retry_topic(GROUP));
    world.fail(first);
    world.catch_up(GROUP, TOPIC);
    world.run_for(DAY, &[GROUP]);
    world.run_for(10 * DAY, &[GROUP]);
    assert_eq!((world.visible().len(), world.bodies(&retries)), (0, vec!["order".into()]));

    world.report(GROUP, world.retries(GROUP)[0].position, Backoff::Never);
    world.catch_up(GROUP, &retries);
    world.run_for(400 * DAY, &[]);
    world.crash_and_restart();
    assert_eq!(world.bodies(&names::dead_letter_topic(GROUP)), ["order"]);
    assert_eq!((world.look_up("order-17"), world.history(first).len()), (vec![first], 3));

    world.stage_job(Action::Replay, &[first]).unwrap();
    world.run_for(10 * DAY, &[GROUP]);
    assert_eq!(world.bodies(&retries), ["order"]);
    assert!(world.bodies(&names::dead_letter_topic(GROUP)).is_empty());
    world.catch_up(GROUP, &retries);
    world.run_for(SECOND, &[GROUP]);
    world.assert_nothing_is_left();
}

#[test]
fn what_comes_to_be_needed_between_the_sweepers_look_and_its_step_is_spared() {
    for was_kept in [false, true] {
        let mut world = World::new();
        let (failed, late) = (world.send("failed"), world.send_half("late"));
        world.answer_check(late, Rollback);
        world.catch_up(GROUP, TOPIC);
        if was_kept {
            world.run_for(SECOND, &[GROUP]);
        }
        world.advance(RETENTION);
        world.sweep_with(&world.facts(&[GROUP]), |world, step| {
            let is_last_chance = match step {
                Command::ReleaseKept(_) => was_kept,
                Command::ExpireLog(_) => !was_kept,
                _ => false,
            };
            if is_last_chance {
                world.fail(failed);
                world.sender_says(late, Commit);
            }
        });
        world.run_for(MINUTE, &[GROUP]);
        assert_eq!(world.bodies(&names::retry_topic(GROUP)), ["failed"]);
        assert_eq!(world.visible(), ["late"]);
    }
}

#[test]
fn a_message_that_enters_its_queue_long_after_it_was_stored_is_found() {
    let mut world = World::new();
    let slow = world.send_half("slow");
    let end = Position(slow.position.0 + 1);
    bustle(&mut world, PROMPT_POSITIONS as usize + 1, "");
    world.send("prompt");
    world.sender_says(slow, Commit);
    let segments = vec![Segment { first: slow.position, end, bytes: 1 << 40 }];
    world.sweep_with(&Facts { segments, ..world.facts(&[]) }, |_, _| {});
    assert_eq!(world.kept(), [slow.position]);
    assert_eq!(world.visible(), ["prompt", "slow"]);
}

#[test]
fn a_verdict_or_failure_report_for_what_has_expired_is_told_so() {
    let mut world = World::new();
    let (half, failed) = (world.send_half("half"), world.send("failed"));
    world.answer_check(half, Rollback);
    world.fail(failed);
    world.advance(MINUTE);
    let retry = world.retries(GROUP)[0].position;
    _ = [TOPIC, &names::retry_topic(GROUP)].map(|topic| world.catch_up(GROUP, topic));
    world.advance(RETENTION);
    // The retry stays in the log, without its original.
    let segments = vec![Segment { first: half.position, end: retry, bytes: 1 << 40 }];
    world.sweep_with(&Facts { segments, ..world.facts(&[]) }, |_, _| {});
    assert_eq!(world.apply(half.settle(Some(Commit), Source::Sender)), Err(Refusal::Expired));
    assert_eq!(
        [failed, retry].map(|it| world.apply(report(it))),
        [const { Err(Refusal::Expired) }; 2]
    );
    assert_eq!(world.apply(report(Position(5))), Err(Refusal::NoSuchDelivery(Position(5))));
    world.run_for(SECOND, &[]);
    world.assert_nothing_is_left();
}

#[test]
fn a_topic_can_keep_its_messages_for_longer_or_shorter_than_the_broker() {
    let mut world = World::new();
    for (name, days) in [(TOPIC, 10), (BUSY, 1)] {
        let config = TopicConfig { retention: Some(days * DAY), ..TopicConfig::with_queues(1) };
        world.apply(PutTopic { name: name.into(), config }).unwrap();
    }
    let (order, click) = (world.send("order"), bustle(&mut world, 1, "click"));
    world.catch_up(GROUP, TOPIC);
    world.run_for(DAY + SECOND, &[]);
    assert_eq!((world.has(order), world.has(click)), (true, false));
    world.run_for(8 * DAY, &[]);
    assert_eq!(world.visible(), ["order"]);
    world.run_for(DAY, &[]);
    world.assert_nothing_is_left();
}

/// Four segments of ten 1000-byte messages each, a second apart.
fn four_segments(world: &mut World) -> Vec<Segment> {
    let segment = |_| {
        let first = bustle(world, 10, &"x".repeat(450));
        world.advance(SECOND);
        Segment { first, end: Position(first.0 + 10), bytes: 10_000 }
    };
    (0..4).map(segment).collect()
}

#[test]
fn the_size_limit_takes_the_oldest_segments_early_but_nothing_that_is_owed() {
    let mut world = World::new();
    let (owed, provisional) = (world.send("owed"), world.send_half("provisional"));
    world.answer_check(provisional, Rollback);
    let segments = four_segments(&mut world);
    let mut facts = Facts { segments: segments.clone(), stored_bytes: 40_000, ..world.facts(&[]) };
    world.sweep_with(&facts, |_, _| {});
    assert_eq!(world.store().log_start(), owed);

    facts.policy.retention_bytes = Some(25_000);
    world.sweep_with(&facts, |_, _| {});
    assert_eq!((world.store().log_start(), world.bodies(BUSY).len()), (segments[2].first, 20));
    assert_eq!(world.kept(), [owed, provisional.position]);
}

#[test]
fn a_backlog_is_copied_only_when_that_frees_more_than_it_writes_and_there_is_room() {
    let log_start_with = |backlog: &str, free_bytes| {
        let mut world = World::new();
        let first = world.send(backlog);
        world.commit_offset(GROUP, world.queue(TOPIC, 0), 0);
        world.advance(SECOND);
        let mut segments =
            vec![Segment { first, end: first.next(), bytes: 2 * backlog.len() as u64 }];
        segments.extend(four_segments(&mut world));
        world.advance(RETENTION);
        world.sweep_with(&Facts { segments, free_bytes, ..world.facts(&[]) }, |_, _| {});
        assert_eq!(world.visible(), [backlog]);
        world.store().log_start().0 - first.0
    };
    // Each is in its message twice, as the body and in the id.
    let (burst, flood) = ("x".repeat(5_000), "x".repeat(30_000));
    assert_eq!(log_start_with(&burst, u64::MAX), 41);
    assert_eq!(log_start_with(&burst, 20_000), 0);
    assert_eq!(log_start_with(&flood, u64::MAX), 0);
}

#[test]
fn old_jobs_and_audit_entries_go_too() {
    let mut world = World::new();
    let letters = world.three_dead_letters();
    world.stage_job(Action::Discard, &letters).unwrap();
    world.catch_up(GROUP, TOPIC);
    let rows = |world: &World| {
        let (jobs, audit) = (world.rows::<Jobs>(tables::all()), world.rows::<Audit>(tables::all()));
        (jobs.len(), world.rows::<JobResults>(tables::all()).len(), audit.len())
    };
    world.run_for(29 * DAY, &[GROUP]);
    assert_eq!(rows(&world), (1, 1, 1));
    world.run_for(2 * DAY, &[GROUP]);
    assert_eq!(rows(&world), (0, 0, 1));
    world.run_for(370 * DAY, &[GROUP]);
    assert_eq!(rows(&world), (0, 0, 0));
}
