use halfmoon::rules::{DeleteTopic, FileYoungHalves, Settled};
use halfmoon_protocol::Verdict::{self, Commit, Rollback};
use halfmoon_protocol::api::Action;
use halfmoon_protocol::api::JobOutcome::{
    AlreadyCommitted, AlreadyRolledBack, Done, TopicDeleted, Unchanged,
};

use crate::world::*;

/// A transaction whose sender said `holds`, and whose checker then said the opposite.
fn conflict(world: &mut World, holds: Verdict) -> Half {
    let half = world.send_half("order");
    world.sender_says(half, holds);
    world.answer_check(half, if holds == Commit { Rollback } else { Commit });
    assert_eq!(world.transaction_count().conflicts, 1);
    half
}

#[test]
fn an_operator_decides_an_open_transaction_once_however_young_it_is() {
    let mut world = World::new();
    let (young, doomed) = (world.send_half("young"), world.send_half("doomed"));
    assert_eq!(world.repair(Action::Accept, young.position), Ok(Unchanged));
    assert_eq!(world.repair(Action::Commit, young.position), Ok(Done));
    assert_eq!(world.repair(Action::Rollback, doomed.position), Ok(Done));
    world.crash_and_restart();
    assert_eq!(world.repair(Action::Commit, young.position), Ok(Unchanged));
    assert_eq!(world.repair(Action::Rollback, young.position), Ok(AlreadyCommitted));
    assert_eq!(world.repair(Action::Commit, doomed.position), Ok(AlreadyRolledBack));
    assert_eq!((world.visible(), world.transaction_count().conflicts), (vec!["young".into()], 0));
    assert_eq!(world.sender_says(doomed, Commit), Settled::Conflict { holds: Rollback });
}

#[test]
fn each_way_to_end_a_conflict_delivers_at_most_once() {
    for (holds, action, outcome, delivered, conflicts) in [
        (Rollback, Action::Commit, Done, 1, 0),
        (Rollback, Action::Rollback, Done, 0, 0),
        (Rollback, Action::Accept, Done, 0, 0),
        (Commit, Action::Commit, Done, 1, 0),
        (Commit, Action::Accept, Done, 1, 0),
        (Commit, Action::Rollback, AlreadyCommitted, 1, 1),
        (Commit, Action::Check, Unchanged, 1, 1),
    ] {
        let mut world = World::new();
        let half = conflict(&mut world, holds);
        assert_eq!(world.repair(action, half.position), Ok(outcome));
        // Neither the operator's repeat nor the checker's changes anything.
        assert_ne!(world.repair(action, half.position), Ok(Done));
        world.answer_check(half, if holds == Commit { Rollback } else { Commit });
        let state = (world.visible().len(), world.transaction_count().conflicts);
        assert_eq!(state, (delivered, conflicts), "{holds:?}, then {action:?}");
    }
}

#[test]
fn the_senders_commit_ends_a_conflict_between_two_checks() {
    let mut world = World::new();
    let half = world.send_half("order");
    world.answer_check(half, Rollback);
    world.answer_check(half, Commit);
    world.sender_says(half, Commit);
    assert_eq!(world.transaction_count().conflicts, 0);
    assert_eq!(world.repair(Action::Commit, half.position), Ok(Unchanged));
    assert_eq!(world.visible(), ["order"]);
}

#[test]
fn an_operators_check_comes_at_once_and_renews_only_a_spent_budget() {
    let mut world = World::new();
    let half = world.send_half("order");
    for number in (1..=15).chain([1]) {
        assert_eq!(world.repair(Action::Check, half.position), Ok(Done));
        assert_eq!(world.take_checks(), [(half.position, number)]);
        if number == 15 {
            world.advance(MINUTE);
            assert_eq!(world.transaction_count().parked, 1);
        }
        world.assert_counts_are_right();
    }
}

#[test]
fn a_young_half_is_counted_only_once_it_is_filed_and_is_checked_as_ever() {
    let mut world = World::new();
    let half = world.send_half("order");
    assert_eq!(world.transaction_count().open, 0);
    world.apply(FileYoungHalves).unwrap();
    world.crash_and_restart();
    assert_eq!((world.transaction_count().open, world.take_checks()), (1, vec![]));
    world.advance(6 * SECOND);
    assert_eq!(world.take_checks(), [(half.position, 1)]);
    world.assert_counts_are_right();
}

#[test]
fn an_operators_rollback_of_a_conflict_between_two_checks_is_final() {
    for action in [Action::Rollback, Action::Accept] {
        let mut world = World::new();
        let half = world.send_half("order");
        world.answer_check(half, Rollback);
        world.answer_check(half, Commit);
        assert_eq!(world.repair(action, half.position), Ok(Done));
        assert_eq!(world.sender_says(half, Commit), Settled::Conflict { holds: Rollback });
        assert!(world.visible().is_empty());
    }
}

#[test]
fn an_operator_cannot_commit_into_a_deleted_topic() {
    let mut world = World::new();
    let halves = [conflict(&mut world, Rollback), world.send_half("open")];
    world.apply(DeleteTopic(TOPIC.into())).unwrap();
    for half in halves {
        assert_eq!(world.repair(Action::Commit, half.position), Ok(TopicDeleted));
        assert_eq!(world.repair(Action::Rollback, half.position), Ok(Done));
    }
}
