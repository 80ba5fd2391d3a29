use halfmoon::rules::{LockQueues, StartOffset, UnlockQueues};
use halfmoon_protocol::names;
use halfmoon_store::Queue;

use crate::world::*;

fn start(world: &mut World, queue: Queue, from_time: bool) -> Option<u64> {
    let question = StartOffset { group: GROUP.into(), queue, from_time, stored_only: false };
    world.apply(question).unwrap().map(|offset| offset.0)
}

fn lock(world: &mut World, client: &str) -> bool {
    let queues = vec![world.queue(TOPIC, 0)];
    world.apply(LockQueues { group: GROUP.into(), client: client.into(), queues }).unwrap()[0]
}

#[test]
fn a_group_goes_on_from_its_stored_offset() {
    let mut world = World::new();
    world.send("order");
    let queue = world.queue(TOPIC, 0);
    world.commit_offset(GROUP, queue, 1);
    world.crash_and_restart();
    assert_eq!(start(&mut world, queue, true), Some(1));
}

#[test]
fn a_new_group_reads_a_queue_from_the_start_if_it_is_unwritten_or_under_a_day_old() {
    let mut world = World::new();
    world.send("order");
    let [written, unwritten] = [0, 1].map(|id| world.queue(TOPIC, id));
    world.advance(DAY - MILLISECOND);
    assert_eq!(start(&mut world, written, false), Some(0));
    assert_eq!(start(&mut world, written, true), None, "it asked for a time");
    world.advance(MILLISECOND);
    assert_eq!(start(&mut world, written, false), None);
    assert_eq!(start(&mut world, unwritten, false), Some(0));
}

#[test]
fn a_group_starts_at_the_oldest_message_of_its_retries_and_of_a_topic_that_it_already_reads() {
    let mut world = World::new();
    let first = world.send("order");
    world.fail(first);
    world.advance(10 * SECOND);
    world.advance(2 * DAY);
    let [unread, read] = [0, 1].map(|id| world.queue(TOPIC, id));
    let retries = world.queue(&names::retry_topic(GROUP), 0);
    assert_eq!(start(&mut world, retries, true), Some(0));
    world.commit_offset(GROUP, retries, 1);
    assert_eq!(start(&mut world, unread, false), None);
    world.commit_offset(GROUP, read, 0);
    assert_eq!(start(&mut world, unread, true), Some(0));
}

#[test]
fn a_lock_outlasts_a_restart_and_lapses_a_minute_after_its_last_renewal() {
    let mut world = World::new();
    world.send("order");
    assert!(lock(&mut world, "a"));
    world.advance(20 * SECOND);
    assert!(lock(&mut world, "a"));
    world.crash_and_restart();
    world.advance(MINUTE - MILLISECOND);
    assert!(!lock(&mut world, "b"));
    world.advance(MILLISECOND);
    assert!(lock(&mut world, "b") && !lock(&mut world, "a"));
}

#[test]
fn only_its_holder_releases_a_lock() {
    let mut world = World::new();
    world.send("order");
    lock(&mut world, "a");
    for (client, is_released) in [("b", false), ("a", true)] {
        let queues = vec![world.queue(TOPIC, 0)];
        world.apply(UnlockQueues { group: GROUP.into(), client: client.into(), queues }).unwrap();
        assert_eq!(lock(&mut world, "c"), is_released);
    }
}
