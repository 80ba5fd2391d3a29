//! A deletion that is not forced sees everything that came before it, even in its own batch.

use halfmoon::rules::{
    Backoff, CountOwed, Delay, DeleteGroup, DeleteTopic, Publish, Recall, Refusal, ReportFailure,
    UnlessOwed,
};
use halfmoon_protocol::QueueId;
use halfmoon_protocol::Verdict::{Commit, Rollback};
use halfmoon_protocol::api::Action;
use halfmoon_store::tables::{self, Offsets, PendingCounts};

use crate::world::*;

fn of_topic(from: u16) -> CountOwed {
    CountOwed::Queues { topic: TOPIC.into(), from: QueueId(from), awaits_reader: true }
}

fn refusal(world: &mut World, deletion: UnlessOwed) -> String {
    match world.apply(deletion) {
        Err(Refusal::StillOwed(owed)) => owed.to_string(),
        other => panic!("it was not refused for what is owed: {other:?}"),
    }
}

fn delete_topic() -> UnlessOwed {
    UnlessOwed::new(of_topic(0), DeleteTopic(TOPIC.into()))
}

#[test]
fn what_arrives_just_before_a_deletion_stops_it() {
    let mut world = World::new();
    let consumed = world.send("consumed");
    world.catch_up(GROUP, TOPIC);
    assert!(world.apply(of_topic(0)).unwrap().is_nothing());
    for delay in [None, Some(Delay::For(DAY))] {
        let first = message("new");
        world.stage(Publish { first, rest: vec![], destination: FIRST_QUEUE, delay }).unwrap();
    }
    world.stage_half(prepare("young"));
    assert_eq!(
        refusal(&mut world, delete_topic()),
        "1 unconsumed message and 1 scheduled message and 1 unsettled transaction"
    );
    assert!(world.apply(of_topic(1)).unwrap().is_nothing());

    world.catch_up(GROUP, TOPIC);
    let (group, backoff) = (GROUP.into(), Backoff::Never);
    world
        .stage(ReportFailure { group, position: consumed, backoff, max_redeliveries: None })
        .unwrap();
    let deletion = UnlessOwed::new(CountOwed::Group(GROUP.into()), DeleteGroup(GROUP.into()));
    assert_eq!(refusal(&mut world, deletion), "1 dead letter");
}

#[test]
fn a_topic_that_nobody_has_read_is_owed_to_its_first_reader() {
    let mut world = World::new();
    world.send("a");
    world.catch_up("TOOLS_CONSUMER", TOPIC);
    assert_eq!(refusal(&mut world, delete_topic()), "1 unread message");
    world.catch_up(GROUP, TOPIC);
    world.apply(delete_topic()).unwrap();
    assert_eq!(world.rows::<Offsets>(tables::all()), []);
}

#[test]
fn what_is_on_its_way_stops_counting_however_it_ends() {
    let mut world = World::new();
    let [old, conflict] = ["old", "conflict"].map(|body| world.send_half(body));
    world.sender_says(conflict, Rollback);
    world.answer_check(conflict, Commit);
    let due = world.now + DAY;
    let [recalled, _] =
        ["a", "b"].map(|it| world.send_delayed(it, Some(Delay::Until(due))).unwrap());
    world.advance(MINUTE);
    world.take_checks();
    world.crash_and_restart();
    let owed = refusal(&mut world, delete_topic());
    assert_eq!(owed, "2 scheduled messages and 2 unsettled transactions");

    world.apply(Recall { position: recalled, due }).unwrap();
    world.sender_says(old, Rollback);
    world.stage_job(Action::Accept, &[conflict.position]).unwrap();
    world.advance(DAY);
    assert_eq!(world.rows::<PendingCounts>(tables::all()), []);
}
