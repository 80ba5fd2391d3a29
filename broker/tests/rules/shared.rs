//! What a shard takes over from the others.

use halfmoon::rules::{ChangeUsers, DeleteTopic, PutTopic, Reconcile};
use halfmoon_protocol::Secret;
use halfmoon_protocol::api::{Grant, NewUser};
use halfmoon_store::tables::{SharedItems, SharedName, TopicConfig, Users};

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
    let admin = |name: &str| NewUser {
        name: name.into(),
        secret: Secret::new("a secret that is long enough"),
        grants: vec![Grant::ADMINISTRATOR],
    };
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
}
