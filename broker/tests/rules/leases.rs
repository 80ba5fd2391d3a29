//! Groups that lease their messages one by one.

use halfmoon::rules::LeaseUpdate::{Acknowledge, Bury, Extend, Fail, GiveBack};
use halfmoon::rules::{
    Backoff, CommitOffsets, Invisible, JoinGroup, MOST_OPEN, MoveOffsets, Publish, Receipt,
    Refusal, ReleaseLeases, Terms,
};
use halfmoon_protocol::{Message, Name, QueueOffset, names};
use halfmoon_store::tables::{DeadReason, GroupConfig, GroupMode};

use crate::lessee::summary;
use crate::world::*;

fn world(bodies: &str) -> World {
    World::with_messages(bodies, GroupConfig::default())
}

fn fifo_world(bodies: &str, max_redeliveries: Option<u32>) -> World {
    World::with_messages(bodies, GroupConfig { fifo: true, max_redeliveries, ..Default::default() })
}

fn floor(world: &World) -> u64 {
    world.floor(world.queue(TOPIC, 0)).0
}

#[test]
fn consumers_share_a_queue_and_the_offset_is_the_first_open_message() {
    let mut world = world("abcd");
    let (one, other) = (world.lease(2), world.lease(32));
    assert_eq!([summary(&one), summary(&other)], ["a1 b1", "c1 d1"]);
    for (held, expected) in [(&one[1], 0), (&other[1], 0), (&one[0], 2), (&other[0], 4)] {
        world.acknowledge(held);
        assert_eq!(floor(&world), expected);
    }
    world.acknowledge(&one[0]);
    assert!(world.lease_after(DAY).is_empty());
}

#[test]
fn after_a_crash_what_was_not_acknowledged_returns_and_nothing_else() {
    let mut world = world("abcd");
    let held = world.lease(4);
    world.acknowledge(&held[1]);
    world.crash_and_restart();
    world.acknowledge(&held[2]);
    assert_eq!(summary(&world.lease_after(MINUTE)), "a2 d2");
    assert_eq!(world.update(&held[0], Acknowledge), Err(Refusal::LeaseOver));
}

#[test]
fn a_message_that_keeps_failing_climbs_the_ladder_dies_and_can_be_replayed() {
    let mut world = world("a");
    let mut held = world.lease(1);
    let first = held[0].receipt.position;
    let minutes = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 20, 30, 60, 120].map(|count| count * MINUTE);
    for wait in [10 * SECOND, 30 * SECOND].into_iter().chain(minutes) {
        world.update(&held[0], Fail(None)).unwrap();
        assert_eq!(floor(&world), 1, "a failure holds nothing up");
        held = world.lease_after(wait);
    }
    assert_eq!(summary(&held), "a17");
    world.advance(MINUTE);
    let [(position, letter)] = &world.dead_letters(GROUP)[..] else { panic!("one dead letter") };
    assert_eq!(
        (*position, letter.deliveries, letter.reason),
        (first, 17, DeadReason::RetriesExhausted)
    );

    assert_eq!(world.replay(first), Ok(1));
    assert_eq!(summary(&world.lease(32)), "a1");
    assert_eq!(world.visible(), ["a"], "no other group gets the replay");
}

#[test]
fn an_extension_is_for_one_message_and_no_lease_outlasts_a_day() {
    let mut world = world("abc");
    let held = world.lease(3);
    world.update(&held[1], Extend(DAY / 2)).unwrap();
    let others = world.lease_after(MINUTE);
    assert_eq!(summary(&others), "a2 c2");
    others.iter().for_each(|it| world.acknowledge(it));
    for _ in 0..2 {
        world.advance(DAY / 3);
        world.update(&held[1], Extend(DAY / 2)).unwrap();
    }
    assert_eq!(summary(&world.lease_after(DAY / 3 - MINUTE)), "b2");
    assert_eq!(floor(&world), 3);
}

#[test]
fn one_stuck_message_leaves_one_run_however_many_pass_it() {
    let mut world = world("a");
    world.lease(1);
    for _ in 0..20 {
        world.send("b");
        let held = world.lease(1);
        world.acknowledge(&held[0]);
    }
    assert_eq!(world.ledger(world.queue(TOPIC, 0)).runs.len(), 1);
}

#[test]
fn a_queue_with_too_many_open_messages_hands_out_no_more() {
    let mut world = world("a");
    let rest = vec![message("b"); MOST_OPEN as usize];
    world
        .apply(Publish { first: message("b"), rest, destination: FIRST_QUEUE, delay: None })
        .unwrap();
    let held = world.lease(MOST_OPEN as usize);
    assert!(world.lease(1).is_empty());
    world.acknowledge(&held[7]);
    assert_eq!(world.lease(1).len(), 1);
    world.advance(MINUTE);
    assert_eq!(world.retries(GROUP).len(), MOST_OPEN as usize);
}

#[test]
fn a_message_that_never_reached_its_consumer_comes_again_uncounted() {
    let mut world = world("abc");
    let held = world.lease(2);
    held.iter().for_each(|it| world.update(it, GiveBack).unwrap());
    assert_eq!(summary(&world.lease(32)), "a1 b1");
    assert_eq!(world.update(&held[0], Acknowledge), Err(Refusal::LeaseOver));
}

#[test]
fn a_push_consumers_leases_end_when_it_leaves_or_the_broker_restarts() {
    let mut world = world("ab");
    world.lease_as("leaver", TOPIC, 1, Invisible::WhileConnected);
    world.lease_as("stayer", TOPIC, 1, Invisible::WhileConnected);
    world.advance(60 * MINUTE);
    world
        .apply(ReleaseLeases::Lost { group: GROUP.into(), client: "leaver".into(), connection: 0 })
        .unwrap();
    let again = world.lease_after(SECOND);
    assert_eq!(summary(&again), "a2");
    world.acknowledge(&again[0]);
    world.crash_and_restart();
    world.apply(ReleaseLeases::All).unwrap();
    assert_eq!(summary(&world.lease_after(MINUTE)), "b2");
}

#[test]
fn a_consumer_that_leaves_in_good_order_has_its_last_words_and_fails_nothing_else() {
    let mut world = world("abcd");
    let held = world.lease_as("leaver", TOPIC, 3, Invisible::WhileConnected);
    world.lease_as("stayer", TOPIC, 1, Invisible::WhileConnected);
    world.apply(ReleaseLeases::Left { group: GROUP.into(), client: "leaver".into() }).unwrap();
    world.crash_and_restart();
    world.acknowledge(&held[0]);
    assert_eq!(summary(&world.lease_after(SECOND)), "b1 c1");
}

#[test]
fn a_lost_connection_does_not_end_the_leases_of_the_clients_next() {
    let mut world = world("ab");
    let (invisible, queue) = (Invisible::WhileConnected, world.queue(TOPIC, 0));
    world.lease_as("member", TOPIC, 1, invisible);
    let (group, client) = (Name::new(GROUP), Name::new("member"));
    let again =
        Terms { group: group.clone(), queue, client: client.clone(), connection: 1, invisible };
    world.lease_from(again, 1);
    world.apply(ReleaseLeases::Lost { group, client, connection: 0 }).unwrap();
    assert_eq!(summary(&world.lease_after(SECOND)), "a2");
}

#[test]
fn in_a_fifo_group_nothing_overtakes_an_open_message() {
    let mut world = fifo_world("abcd", None);
    let held = world.lease(3);
    world.acknowledge(&held[1]);
    let again = world.lease_after(MINUTE);
    assert_eq!(summary(&again), "a2");
    world.update(&again[0], Fail(Some(5 * SECOND))).unwrap();
    world.crash_and_restart();
    let mut next = world.lease_after(5 * SECOND);
    for expected in ["a3", "c2", "d1"] {
        assert_eq!(summary(&next), expected);
        assert!(world.lease(32).is_empty());
        world.acknowledge(&next[0]);
        next = world.lease(32);
    }
    assert!(world.retries(GROUP).is_empty());
}

#[test]
fn a_fifo_queue_goes_on_once_its_head_is_a_dead_letter() {
    let mut world = fifo_world("abc", Some(2));
    world.lease(2);
    for expected in ["a2", "a3", "b2"] {
        assert_eq!(summary(&world.lease_after(MINUTE)), expected);
    }
    let held = world.lease_after(MINUTE);
    world.update(&held[0], Bury { deliveries: 9 }).unwrap();
    let deliveries = world.dead_letters(GROUP).into_iter().map(|(_, letter)| letter.deliveries);
    assert_eq!(deliveries.collect::<Vec<_>>(), [3, 9]);
    assert_eq!(summary(&world.lease(32)), "c1");
}

#[test]
fn a_retry_comes_with_its_own_topic() {
    let mut world = world("a");
    let first = Message { topic: "refunds".into(), ..message("r") };
    world.apply(Publish { first, rest: vec![], destination: FIRST_QUEUE, delay: None }).unwrap();
    world.lease_as("member", "refunds", 1, Invisible::For(MINUTE));
    world.lease(1);
    assert_eq!(summary(&world.lease_after(MINUTE)), "a2");
    assert_eq!(summary(&world.lease_as("member", "refunds", 32, Invisible::For(MINUTE))), "r2");
}

#[test]
fn another_groups_dead_letter_is_retried_and_replayed_with_the_topic_that_it_was_read_in() {
    for topics in [&["%DLQ%billing", "%DLQ%post"][..], &["%DLQ%billing", "%DLQ%post", TOPIC]] {
        let mut world = World::new();
        let (a, b) = (world.send("a"), world.send("b"));
        world.report("billing", a, Backoff::Never);
        world.report("post", b, Backoff::Never);
        world.commit_offset(GROUP, world.queue(TOPIC, 0), 2);
        let lease_all = |world: &mut World, expected: [&str; 2]| {
            let lease = |topic: &&str| world.lease_as("member", topic, 32, Invisible::For(MINUTE));
            let held: Vec<_> = topics.iter().map(lease).collect();
            assert_eq!([summary(&held[0]), summary(&held[1])], expected, "{topics:?}");
            held.concat()
        };
        lease_all(&mut world, ["a2", "b2"]);
        world.advance(MINUTE);
        for held in lease_all(&mut world, ["a3", "b3"]) {
            world.update(&held, Bury { deliveries: 0 }).unwrap();
        }
        assert_eq!([a, b].map(|first| world.replay(first)), [Ok(1), Ok(1)]);
        lease_all(&mut world, ["a1", "b1"]);
    }
}

#[test]
fn a_letter_that_dies_at_its_first_reading_is_replayed_with_the_topic_that_it_was_read_in() {
    let mut world = World::new();
    let (a, b) = (world.send("a"), world.send("b"));
    world.report("billing", a, Backoff::Never);
    world.report("post", b, Backoff::Never);
    let lease = |world: &mut World, topic| world.lease_as("member", topic, 32, Invisible::For(DAY));
    let held = lease(&mut world, "%DLQ%billing");
    lease(&mut world, "%DLQ%post");
    world.update(&held[0], Bury { deliveries: 0 }).unwrap();
    world.replay(a).unwrap();
    assert_eq!(summary(&lease(&mut world, "%DLQ%billing")), "a1");
}

#[test]
fn a_new_group_starts_at_the_first_message_only_while_that_is_young() {
    let mut world = world("a");
    world.advance(DAY);
    assert!(world.lease(32).is_empty());
    world.send("b");
    assert_eq!(summary(&world.lease(32)), "b1");
}

#[test]
fn a_reset_voids_the_leases_of_its_queue() {
    let mut world = world("ab");
    let held = world.lease(2);
    world.acknowledge(&held[0]);
    let offsets = vec![(world.queue(TOPIC, 0), QueueOffset(0))];
    world.apply(MoveOffsets { group: GROUP.into(), offsets }).unwrap();
    let again = world.lease(32);
    assert_eq!(summary(&again), "a1 b1");
    assert_eq!(world.update(&held[1], Acknowledge), Err(Refusal::LeaseOver));
    again.iter().for_each(|it| world.acknowledge(it));
    assert!(world.lease_after(MINUTE).is_empty());
}

#[test]
fn a_group_that_takes_up_leases_keeps_its_place_and_its_retries() {
    let mut world = world("abc");
    let (queue, sent) = (world.queue(TOPIC, 0), world.read(TOPIC));
    world.fail(sent[0].position);
    world.advance(10 * SECOND);
    world.fail(sent[1].position);
    world.commit_offset(GROUP, queue, 2);
    assert_eq!(summary(&world.lease(32)), "a2 c1");
    assert_eq!(summary(&world.lease_after(10 * SECOND)), "b2");

    let late = CommitOffsets { group: GROUP.into(), offsets: vec![(queue, QueueOffset(3))] };
    assert_eq!(world.apply(late), Err(Refusal::GroupLeases(GROUP.into())));
}

#[test]
fn a_group_that_gives_up_leases_finds_what_was_open_among_its_retries() {
    let mut world = world("abcd");
    let held = world.lease(3);
    world.acknowledge(&held[1]);
    world.update(&held[2], Fail(None)).unwrap();
    world.apply(JoinGroup { group: GROUP.into(), mode: GroupMode::WithRetries }).unwrap();
    world.advance(DAY);
    assert_eq!(floor(&world), 3);
    assert_eq!(world.bodies(&names::retry_topic(GROUP)), ["a", "c"]);
    let counts: Vec<_> = world.retries(GROUP).iter().map(|retry| retry.redeliveries).collect();
    assert_eq!(counts, [0, 1]);
}

#[test]
fn a_receipt_survives_as_text_and_other_text_is_refused() {
    let receipt = world("a").lease(1)[0].receipt;
    assert_eq!(receipt.to_string().parse(), Ok(receipt));
    for text in ["", "1.2.3.4", "1.2.3.4.5.6", "1.10000.3.4.5", "1.2.x.4.5"] {
        assert!(text.parse::<Receipt>().is_err(), "{text}");
    }
}
