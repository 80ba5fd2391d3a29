//! What a shard takes over from the others.

use halfmoon::rules::{
    ChangeUsers, DeleteGroup, DeleteTopic, InheritReaders, JoinGroup, PutTopic, Reconcile,
    StartOffset,
};
use halfmoon_protocol::api::{Grant, NewUser, Permission, Scope};
use halfmoon_protocol::{QueueOffset, Secret};
use halfmoon_store::tables::{GroupMode, SharedItems, SharedName, TopicConfig, Users};

use crate::world::*;

fn topic() -> SharedName {
    SharedName::Topic(TOPIC.into())
}

/// Has `from` take note of what it has made of `name`, and tell `to`.
fn tell(from: &mut World, to: &mut World, name: &SharedName) {
    from.apply(Reconcile(vec![(name.clone(), None)])).unwrap();
    let item = from.store().get::<SharedItems>(&name.key()).unwrap();
    to.apply(Reconcile(vec![(name.clone(), item.map(|it| it.agreed))])).unwrap();
}

fn meet([one, other]: &mut [World; 2], name: &SharedName) {
    tell(one, other, name);
    tell(other, one, name);
}

fn resize(world: &mut World, queues: u16) {
    world.apply(PutTopic { name: TOPIC.into(), config: TopicConfig::with_queues(queues) }).unwrap();
}

fn queues(shards: &[World; 2]) -> [Option<u16>; 2] {
    shards.each_ref().map(|it| it.store().topic(TOPIC).map(|topic| topic.config.queues()))
}

#[test]
fn a_change_beats_what_it_replaces_even_on_a_clock_that_is_behind() {
    let mut shards = [World::new(), World::new()];
    shards[0].advance(DAY);
    resize(&mut shards[0], 4);
    resize(&mut shards[1], 16);
    meet(&mut shards, &topic());
    assert_eq!(queues(&shards), [Some(16); 2]);
    for (shard, wanted) in [(0, 8), (1, 2)] {
        resize(&mut shards[shard], wanted);
        meet(&mut shards, &topic());
        assert_eq!(queues(&shards), [Some(wanted); 2]);
    }
}

#[test]
fn a_deleted_topic_comes_back_only_when_it_is_made_anew() {
    let mut shards = [World::new(), World::new()];
    resize(&mut shards[0], 4);
    meet(&mut shards, &topic());
    shards[1].apply(DeleteTopic(TOPIC.into())).unwrap();
    meet(&mut shards, &topic());
    assert_eq!(queues(&shards), [None; 2]);
    resize(&mut shards[0], 1);
    meet(&mut shards, &topic());
    assert_eq!(queues(&shards), [Some(1); 2]);
}

#[test]
fn a_queue_with_an_open_transaction_outlasts_another_shards_change() {
    let mut shards = [World::new(), World::new()];
    shards[1].send_half("order 17 paid");
    meet(&mut shards, &topic());
    meet(&mut shards, &topic());
    let closed = TopicConfig { read_queues: 0, ..TopicConfig::with_queues(1) };
    shards[0].apply(PutTopic { name: TOPIC.into(), config: closed }).unwrap();
    meet(&mut shards, &topic());
    assert_eq!(queues(&shards), [Some(1), Some(4)]);
    shards[0].apply(DeleteTopic(TOPIC.into())).unwrap();
    meet(&mut shards, &topic());
    assert_eq!(queues(&shards), [None, Some(4)]);
}

#[test]
fn two_shards_apart_cannot_remove_the_last_administrator_between_them() {
    let mut shards = [World::new(), World::new()];
    let names = ["ann", "bob"];
    let admin = |name| user(name, "first", Grant::ADMINISTRATOR);
    let meet_on_users =
        |shards: &mut _| names.map(|name| meet(shards, &SharedName::User(name.into())));
    shards[0].apply(ChangeUsers::Add(names.map(admin).into())).unwrap();
    meet_on_users(&mut shards);
    for (shard, name) in shards.iter_mut().zip(names) {
        shard.apply(ChangeUsers::Remove { name: name.into(), may_open: false }).unwrap();
    }
    meet_on_users(&mut shards);
    for (shard, kept) in shards.iter().zip(["bob", "ann"]) {
        assert!(shard.store().get::<Users>(&kept.into()).unwrap().is_some());
    }
    // A change to the one that is kept does not bring it back elsewhere.
    shards[0].apply(ChangeUsers::Grant("bob".into(), vec![publish("news")])).unwrap();
    meet_on_users(&mut shards);
    assert_eq!(shards[1].store().get::<Users>(&"bob".into()).unwrap(), None);
}

fn user(name: &str, secret: &str, grant: Grant) -> NewUser {
    let secret = Secret::new(format!("the {secret} secret that is long enough"));
    NewUser { name: name.into(), secret, grants: vec![grant] }
}

fn publish(topic: &str) -> Grant {
    Grant { permission: Permission::Publish, on: Scope::Topic(topic.into()) }
}

#[test]
fn what_one_shard_withdraws_does_not_return_by_a_later_edit_on_another() {
    let name = SharedName::User("eve".into());
    let add = |secret| ChangeUsers::Add(vec![user("eve", secret, publish(TOPIC))]);
    let remove = || ChangeUsers::Remove { name: "eve".into(), may_open: false };
    let grant = |topic| ChangeUsers::Grant("eve".into(), vec![publish(topic)]);
    let revoke = || ChangeUsers::Revoke("eve".into(), vec![publish(TOPIC)]);
    let grants = |world: &World| Some(world.store().get::<Users>(&"eve".into()).unwrap()?.grants);
    for first_to_tell in 0..2 {
        for (changes, left, restore) in [
            (vec![revoke()], Some(vec![publish("news")]), grant(TOPIC)),
            (vec![remove()], None, add("third")),
            (vec![remove(), add("second")], None, add("third")),
        ] {
            let mut shards = [World::new(), World::new()];
            for shard in &mut shards {
                let admin = user("ann", "first", Grant::ADMINISTRATOR);
                shard.apply(ChangeUsers::Add(vec![admin])).unwrap();
            }
            shards[0].apply(add("first")).unwrap();
            meet(&mut shards, &name);
            changes.into_iter().for_each(|change| shards[0].apply(change).unwrap());
            shards[1].advance(MINUTE);
            shards[1].apply(grant("news")).unwrap();
            shards.rotate_left(first_to_tell);
            meet(&mut shards, &name);
            assert_eq!(shards.each_ref().map(grants), [left.clone(), left]);

            // One who has seen the withdrawal may undo it.
            shards[0].apply(restore).unwrap();
            meet(&mut shards, &name);
            assert!(shards.iter().all(|it| grants(it).unwrap().contains(&publish(TOPIC))));
        }
    }
}

#[test]
fn new_settings_for_a_topic_that_a_shard_only_keeps_undo_no_shrinking_or_deletion() {
    let mut shards = [World::new(), World::new()];
    shards[1].send_half("order 17 paid");
    meet(&mut shards, &topic());
    meet(&mut shards, &topic());
    let retain = |shards: &mut [World; 2], time| {
        meet(shards, &topic());
        let config = TopicConfig { retention: Some(time), ..TopicConfig::with_queues(4) };
        shards[1].apply(PutTopic { name: TOPIC.into(), config }).unwrap();
        meet(shards, &topic());
    };
    let closed = TopicConfig { read_queues: 0, ..TopicConfig::with_queues(1) };
    shards[0].apply(PutTopic { name: TOPIC.into(), config: closed }).unwrap();
    retain(&mut shards, DAY);
    assert_eq!(queues(&shards), [Some(1), Some(4)]);
    assert_eq!(shards[0].store().topic(TOPIC).unwrap().config.retention, Some(DAY));
    shards[0].apply(DeleteTopic(TOPIC.into())).unwrap();
    retain(&mut shards, 2 * DAY);
    assert_eq!(queues(&shards), [None, Some(4)]);
}

#[test]
fn a_new_shard_owes_a_topic_to_those_who_read_it_elsewhere_and_an_old_one_does_not() {
    let join = || JoinGroup { group: GROUP.into(), mode: GroupMode::WithRetries };
    let inherit = || InheritReaders {
        shard: "east".into(),
        topics: vec![(TOPIC.into(), vec![GROUP.into(), "deleted".into()])],
    };
    let start = |world: &mut World| {
        let (group, queue) = (GROUP.into(), world.queue(TOPIC, 0));
        world.apply(StartOffset { group, queue, from_time: true, stored_only: false }).unwrap()
    };
    for (age, expected) in [(MINUTE, Some(QueueOffset(0))), (2 * DAY, None)] {
        let mut world = World::new();
        world.send("order 17 paid");
        world.apply(join()).unwrap();
        world.apply(Reconcile(vec![(topic(), None)])).unwrap();
        world.advance(age);
        world.apply(inherit()).unwrap();
        assert_eq!(start(&mut world), expected);
        assert!(world.store().catalog().groups.named("deleted").is_none());

        // A group that is new since then chooses for itself.
        world.apply(DeleteGroup(GROUP.into())).unwrap();
        world.apply(join()).unwrap();
        world.apply(inherit()).unwrap();
        assert_eq!(start(&mut world), None);
    }
}
