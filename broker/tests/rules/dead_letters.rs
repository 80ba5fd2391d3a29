use halfmoon::rules::{
    Backoff, DeleteGroup, DeleteTopic, JoinGroup, PassOver, Refusal, SendDeadLetter,
};
use halfmoon_protocol::api::Action;
use halfmoon_protocol::{Position, names};
use halfmoon_store::Happening;
use halfmoon_store::tables::{self, DeadLetters, DeadReason, GroupMode};

use crate::world::*;

fn dead_letter(world: &mut World) -> Position {
    let first = world.send("order");
    world.fail(first);
    world.advance(10 * SECOND);
    world.report(GROUP, world.retries(GROUP)[0].position, Backoff::Never);
    first
}

#[test]
fn a_replay_reaches_that_group_only_with_a_fresh_budget() {
    let mut world = World::new();
    let first = dead_letter(&mut world);
    world.report("billing", first, Backoff::Never);
    assert_eq!(world.replay(first), Ok(1));

    let replayed = world.retries(GROUP).pop().unwrap();
    assert_eq!((replayed.redeliveries, &replayed.message), (0, &message("order")));
    assert_eq!(world.visible(), ["order"]);
    assert_eq!((world.retries("billing").len(), world.dead_letters("billing").len()), (0, 1));
    world.fail(replayed.position);
    world.advance(10 * SECOND);
    assert_eq!(world.retries(GROUP).pop().unwrap().redeliveries, 1);
}

#[test]
fn a_replayed_dead_letter_is_marked_and_stays_readable() {
    let mut world = World::new();
    let first = dead_letter(&mut world);
    world.replay(first).unwrap();
    assert_eq!(world.dead_letters(GROUP), []);
    assert!(matches!(world.history(first).last(), Some(Happening::Replayed { .. })));
    assert_eq!(world.bodies(&names::dead_letter_topic(GROUP)), ["order"]);
}

#[test]
fn a_replay_and_its_mark_are_one_write_so_nothing_is_replayed_twice() {
    let mut world = World::new();
    let first = dead_letter(&mut world);
    world.stage_job(Action::Replay, &[first]).unwrap();
    world.crash_and_restart();
    world.advance(400 * DAY);
    assert_eq!((world.dead_letters(GROUP).len(), world.retries(GROUP).len()), (1, 1));

    assert_eq!(world.replay(first), Ok(1));
    world.crash_and_restart();
    assert_eq!(world.replay(first), Ok(0));
    assert_eq!(world.retries(GROUP).len(), 2);
}

#[test]
fn a_replay_that_the_group_cannot_receive_is_refused() {
    let mut world = World::new();
    let first = dead_letter(&mut world);
    let cases = [
        (GroupMode::Broadcast, Refusal::ReplayToBroadcast(GROUP.into())),
        (GroupMode::WithoutRetries, Refusal::ReplayToNoReader(GROUP.into())),
    ];
    for (mode, refusal) in cases {
        world.apply(JoinGroup { group: GROUP.into(), mode }).unwrap();
        assert_eq!(world.replay(first), Err(refusal));
        assert_eq!(world.dead_letters(GROUP).len(), 1);
    }
    world.commit_offset(GROUP, world.queue(&names::retry_topic(GROUP), 0), 1);
    assert_eq!(world.replay(first), Ok(1), "the group has shown that it reads its retries");
}

#[test]
fn a_message_passed_over_becomes_one_dead_letter_with_that_reason() {
    let mut world = World::new();
    let first = world.send("order");
    for _repeat in 0..2 {
        world.apply(PassOver { group: GROUP.into(), positions: vec![first] }).unwrap();
    }
    let [(_, dead)] = &world.dead_letters(GROUP)[..] else { panic!("expected one dead letter") };
    assert_eq!((dead.reason, dead.deliveries), (DeadReason::MixedSubscriptions, 0));
}

#[test]
fn a_dead_letter_outlives_its_topic() {
    let mut world = World::new();
    let first = dead_letter(&mut world);
    world.apply(DeleteTopic(TOPIC.into())).unwrap();
    world.replay(first).unwrap();
    assert_eq!(world.retries(GROUP).pop().unwrap().message, message("order"));
}

#[test]
fn groups_whose_names_overlap_share_nothing_and_a_new_group_inherits_nothing() {
    let mut world = World::new();
    let first = world.send("order");
    for group in ["a", "a%orders", "a|"] {
        world.report(group, first, Backoff::Never);
    }
    world.apply(DeleteGroup("a".into())).unwrap();
    assert_eq!(world.rows::<DeadLetters>(tables::all()).len(), 2);
    world.report("a", first, Backoff::Ladder);
    world.advance(10 * SECOND);
    assert_eq!((world.retries("a").len(), world.dead_letters("a").len()), (1, 0));
}

#[test]
fn a_dead_letter_from_another_broker_waits_for_a_replay() {
    let mut world = World::new();
    let letter = SendDeadLetter { group: GROUP.into(), message: message("order"), deliveries: 3 };
    let position = world.apply(letter).unwrap().position;
    world.advance(DAY);
    assert_eq!(world.dead_letters(GROUP)[0].1.deliveries, 3);
    assert_eq!(world.retries(GROUP), []);

    assert_eq!(world.replay(position), Ok(1));
    let replayed = world.retries(GROUP).remove(0);
    assert_eq!((replayed.message, replayed.redeliveries), (message("order"), 0));
}
