//! Who holds messages beyond their time, for how long, and the record of what they lose.

use halfmoon::retention::Facts;
use halfmoon::rules::{Command, JoinGroup, Publish, PutTopic};
use halfmoon_protocol::api::Act;
use halfmoon_protocol::{Message, names};
use halfmoon_store::tables::{self, Audit, GroupMode, Sweeps, TopicConfig};

use crate::sweeping::RETENTION;
use crate::world::*;

/// Three messages, of which [`GROUP`] has consumed one.
fn with_lag() -> World {
    let mut world = World::new();
    _ = ["a", "b", "c"].map(|body| world.send(body));
    world.commit_offset(GROUP, world.queue(TOPIC, 0), 1);
    world
}

/// What the audit record says, and the counts for groups and for unread topics.
fn losses(world: &World) -> (Vec<String>, u64, u64) {
    let deeds = world.rows::<Audit>(tables::all()).into_iter().map(|(_, entry)| entry.deed);
    let deeds = deeds.filter(|deed| deed.act == Act::Expire);
    let sweep = world.store().get::<Sweeps>(&()).unwrap().unwrap();
    let lines = deeds.map(|deed| format!("{}: {}", deed.subject, deed.detail));
    (lines.collect(), sweep.lost_by_groups, sweep.lost_unread)
}

#[test]
fn a_hold_lapses_after_30_days_offline_and_the_loss_is_on_record() {
    let mut world = with_lag();
    world.run_for(29 * DAY, &[]);
    world.crash_and_restart();
    assert_eq!((world.visible(), losses(&world)), (vec!["b".into(), "c".into()], (vec![], 0, 0)));
    world.send("young");
    world.run_for(DAY, &[]);
    let line = "orders: dropped 2 messages that shipping had not consumed when its hold lapsed";
    assert_eq!(
        (world.visible(), losses(&world)),
        (vec!["young".into()], (vec![line.into()], 2, 0))
    );
}

#[test]
fn a_group_that_is_online_or_looks_in_holds_on() {
    let mut world = with_lag();
    world.run_for(100 * DAY, &[GROUP]);
    world.run_for(29 * DAY, &[]);
    world.run_for(SECOND, &[GROUP]);
    world.run_for(29 * DAY, &[]);
    world.commit_offset(GROUP, world.queue(TOPIC, 0), 1);
    world.run_for(29 * DAY, &[]);
    assert_eq!(world.visible(), ["b", "c"]);
}

#[test]
fn time_for_which_the_broker_was_down_does_not_count_as_offline() {
    let mut world = with_lag();
    world.run_for(DAY, &[]);
    world.advance(365 * DAY);
    world.crash_and_restart();
    world.run_for(DAY, &[]);
    assert_eq!(world.visible(), ["b", "c"]);
}

#[test]
fn a_group_holds_the_queues_in_which_it_has_no_offset_yet() {
    let mut world = World::new();
    world.send("a");
    world.commit_offset(GROUP, world.queue(TOPIC, 1), 0);
    world.run_for(100 * DAY, &[GROUP]);
    assert_eq!(world.visible(), ["a"]);
}

#[test]
fn a_group_that_arrives_while_a_sweep_is_under_way_holds_too() {
    let mut world = with_lag();
    world.advance(RETENTION);
    world.sweep_with(&world.facts(&[]), |world, step| {
        if let Command::TrimQueues(_) = step {
            world.commit_offset("newcomer", world.queue(TOPIC, 0), 0);
        }
    });
    assert_eq!(world.visible(), ["a", "b", "c"]);
}

#[test]
fn tools_hold_nothing() {
    let mut world = with_lag();
    world.commit_offset("TOOLS_CONSUMER", world.queue(TOPIC, 0), 0);
    world.commit_offset(GROUP, world.queue(TOPIC, 0), 3);
    world.run_for(RETENTION, &[GROUP, "TOOLS_CONSUMER"]);
    assert_eq!((world.visible(), losses(&world)), (vec![], (vec![], 0, 0)));
}

#[test]
fn a_member_that_broadcasts_neither_ends_its_groups_hold_nor_renews_it() {
    let mut world = with_lag();
    let join = || JoinGroup { group: GROUP.into(), mode: GroupMode::Broadcast };
    world.apply(join()).unwrap();
    world.run_for(29 * DAY, &[]);
    assert_eq!(world.visible(), ["b", "c"]);
    world.apply(join()).unwrap();
    world.run_for(DAY, &[]);
    assert_eq!((world.visible(), losses(&world).1), (vec![], 2));
}

#[test]
fn a_topic_that_nobody_has_read_waits_30_days_unless_it_is_for_traces_or_replies() {
    let mut world = World::new();
    let others = [names::TRACE_TOPIC, "DefaultCluster_REPLY_TOPIC", "announcements"];
    for topic in others.into_iter().chain([TOPIC]) {
        let first = Message { topic: topic.into(), ..message("a") };
        world
            .apply(Publish { first, rest: vec![], destination: FIRST_QUEUE, delay: None })
            .unwrap();
    }
    world.commit_offset("TOOLS_CONSUMER", world.queue(TOPIC, 0), 1);
    let broadcast = ["announcements".into()].into();
    world.sweep_with(&Facts { broadcast, ..world.facts(&[]) }, |_, _| {});
    world.run_for(29 * DAY, &[]);
    assert_eq!((world.visible().len(), others.map(|it| world.read(it).len())), (1, [0; 3]));
    world.run_for(DAY + SECOND, &[]);
    let line = "orders: dropped 1 message that no group came to read";
    assert_eq!((world.visible(), losses(&world)), (vec![], (vec![line.into()], 0, 1)));
}

#[test]
fn a_retry_that_expired_unconsumed_does_not_stand_in_for_the_next() {
    let mut world = with_lag();
    let config = TopicConfig { retention: Some(100 * DAY), ..TopicConfig::with_queues(4) };
    world.apply(PutTopic { name: TOPIC.into(), config }).unwrap();
    let failing = world.read(TOPIC)[1].position;
    world.fail(failing);
    world.advance(10 * SECOND);
    world.run_for(31 * DAY, &[]);
    assert_eq!(world.retries(GROUP), []);
    world.fail(failing);
    world.advance(10 * SECOND);
    assert_eq!(world.bodies(&names::retry_topic(GROUP)), ["b"]);
}
