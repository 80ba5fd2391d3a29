use std::time::Duration;

use halfmoon::rules::{
    Backoff, ConfigureGroup, Delay, LockQueues, Refusal, ReportFailure, SendForRetry,
};
use halfmoon_protocol::{Position, Verdict, names};
use halfmoon_store::Happening;
use halfmoon_store::tables::{DeadReason, GroupConfig};

use crate::world::*;

const LADDER_SECONDS: [u64; 16] =
    [10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];

/// Waits exactly `wait` for the group's next redelivery.
fn next_retry(world: &mut World, wait: Duration) -> Received {
    let before = world.retries(GROUP).len();
    world.advance(wait - MILLISECOND);
    assert_eq!(world.retries(GROUP).len(), before, "a redelivery came before {wait:?}");
    world.advance(MILLISECOND);
    assert_eq!(world.retries(GROUP).len(), before + 1, "one redelivery is due after {wait:?}");
    world.retries(GROUP).pop().unwrap()
}

fn report(position: Position, max_redeliveries: u32) -> ReportFailure {
    let max_redeliveries = Some(max_redeliveries);
    ReportFailure { group: GROUP.into(), position, backoff: Backoff::Ladder, max_redeliveries }
}

fn own_copy(redeliveries: u32) -> SendForRetry {
    let (group, message, level) = (GROUP.into(), message("order"), Some(redeliveries + 2));
    SendForRetry { group, message, redeliveries, max_redeliveries: Some(16), level }
}

#[test]
fn sixteen_redeliveries_climb_the_ladder_through_restarts_and_end_in_one_dead_letter() {
    let mut world = World::new();
    let first = world.send("order");
    let mut position = first;
    for (redeliveries, seconds) in (1..).zip(LADDER_SECONDS) {
        world.fail(position);
        world.crash_and_restart();
        let retry = next_retry(&mut world, Duration::from_secs(seconds));
        assert!(retry.position > position);
        assert_eq!((retry.redeliveries, retry.message), (redeliveries, message("order")));
        position = retry.position;
    }
    assert_eq!(world.dead_letters(GROUP), []);
    world.fail(position);

    let [(of, dead)] = &world.dead_letters(GROUP)[..] else { panic!("expected one dead letter") };
    assert_eq!((*of, dead.deliveries, dead.reason), (first, 17, DeadReason::RetriesExhausted));
    let letter = Received { position: dead.letter, redeliveries: 17, message: message("order") };
    assert_eq!(world.read(&names::dead_letter_topic(GROUP)), [letter]);
    world.advance(DAY);
    assert_eq!(world.retries(GROUP).len(), 16);
    assert_eq!(world.visible(), ["order"]);
}

#[test]
fn history_links_each_retry_to_its_first_position() {
    let mut world = World::new();
    let first = world.send("order");
    world.fail(first);
    let second = next_retry(&mut world, 10 * SECOND).position;
    world.fail(second);
    let third = next_retry(&mut world, 30 * SECOND).position;
    let group = world.store().group(GROUP).unwrap().id;
    let links = [second, third].map(|retry| Happening::Retried { group, retry });
    assert_eq!(world.history(first)[1..], links);
}

#[test]
fn a_repeated_report_adds_nothing_while_the_retry_waits_or_is_unconsumed() {
    let mut world = World::new();
    let first = world.send("order");
    world.fail(first);
    world.fail(first);
    next_retry(&mut world, 10 * SECOND);
    world.fail(first);
    world.commit_offset(GROUP, world.queue(&names::retry_topic(GROUP), 0), 0);
    world.fail(first);
    world.advance(DAY);
    assert_eq!(world.retries(GROUP).len(), 1);
}

#[test]
fn a_report_counts_again_once_the_later_attempt_is_consumed() {
    let mut world = World::new();
    let first = world.send("order");
    world.fail(first);
    next_retry(&mut world, 10 * SECOND);
    world.commit_offset(GROUP, world.queue(&names::retry_topic(GROUP), 0), 1);
    world.fail(first); // As after an offset reset.
    assert_eq!(next_retry(&mut world, 10 * SECOND).redeliveries, 1);
}

#[test]
fn a_report_adds_nothing_while_the_message_is_an_open_dead_letter() {
    let mut world = World::new();
    let first = world.send("order");
    world.report(GROUP, first, Backoff::Never);
    let dead_letters = world.dead_letters(GROUP);
    assert_eq!(dead_letters[0].1.reason, DeadReason::GivenUp);
    world.fail(first);
    world.fail(dead_letters[0].1.letter);
    world.advance(DAY);
    assert_eq!((world.dead_letters(GROUP), world.retries(GROUP)), (dead_letters, vec![]));
}

#[test]
fn messages_that_share_an_id_and_groups_that_share_a_message_fail_apart() {
    let mut world = World::new();
    let twins = [world.send("order"), world.send("order")];
    for group in [GROUP, "billing"] {
        twins.into_iter().for_each(|twin| world.report(group, twin, Backoff::Ladder));
    }
    world.advance(10 * SECOND);
    assert_eq!((world.retries(GROUP).len(), world.retries("billing").len()), (2, 2));
}

#[test]
fn a_report_cannot_deliver_what_was_never_published() {
    let mut world = World::new();
    let (open, rolled_back) = (world.send_half("open"), world.send_half("rolled back"));
    world.sender_says(rolled_back, Verdict::Rollback);
    let early = world.send_delayed("early", Some(Delay::For(DAY))).unwrap();
    for position in [open.position, rolled_back.position, early, Position(17), Position(u64::MAX)] {
        assert_eq!(world.apply(report(position, 16)), Err(Refusal::NoSuchDelivery(position)));
    }
    world.sender_says(open, Verdict::Commit);
    world.fail(open.position);
    assert_eq!(next_retry(&mut world, 10 * SECOND).message, message("open"));
}

#[test]
fn a_consumer_can_choose_its_delay_level_and_its_limit() {
    let mut world = World::new();
    let first = world.send("order");
    world.report(GROUP, first, Backoff::Level(1));
    let retry = next_retry(&mut world, SECOND);
    world.apply(report(retry.position, 1)).unwrap();
    assert_eq!(world.dead_letters(GROUP)[0].1.deliveries, 2);
}

#[test]
fn a_groups_own_ladder_and_limit_come_before_the_consumers() {
    let mut world = World::new();
    let retry_ladder = vec![SECOND, MINUTE];
    let config = GroupConfig { max_redeliveries: Some(3), retry_ladder, ..Default::default() };
    world.apply(ConfigureGroup { group: GROUP.into(), config }).unwrap();
    let mut position = world.send("order");
    for wait in [SECOND, MINUTE, MINUTE] {
        world.apply(report(position, 16)).unwrap();
        position = next_retry(&mut world, wait).position;
    }
    world.apply(report(position, 16)).unwrap();
    assert_eq!(world.dead_letters(GROUP)[0].1.deliveries, 4);
}

#[test]
fn direct_sends_climb_the_same_ladder_to_a_dead_letter() {
    let mut world = World::new();
    for (redeliveries, seconds) in (1..).zip(LADDER_SECONDS) {
        world.apply(own_copy(redeliveries)).unwrap();
        assert_eq!(next_retry(&mut world, Duration::from_secs(seconds)).redeliveries, redeliveries);
    }
    world.apply(own_copy(17)).unwrap();
    assert_eq!(world.dead_letters(GROUP)[0].1.deliveries, 17);
    assert_eq!(world.bodies(&names::dead_letter_topic(GROUP)), ["order"]);
}

#[test]
fn a_direct_send_is_always_stored() {
    let mut world = World::new();
    let first = world.send("order");
    world.report(GROUP, first, Backoff::Never);
    world.apply(own_copy(1)).unwrap();
    world.apply(own_copy(1)).unwrap();
    world.advance(10 * SECOND);
    assert_eq!(world.retries(GROUP).len(), 2);
}

#[test]
fn an_ordered_consumer_that_gives_up_at_its_limit_makes_a_dead_letter() {
    let mut world = World::new();
    world.send("order");
    let queues = vec![world.queue(TOPIC, 0)];
    world.apply(LockQueues { group: GROUP.into(), client: "a".into(), queues }).unwrap();
    world.apply(own_copy(16)).unwrap();
    assert_eq!(world.dead_letters(GROUP).len(), 1);
}
