use halfmoon::rules::{Delay, DeleteTopic, Destination, Prepare, PutTopic, Recall, Refusal};
use halfmoon_protocol::{QueueId, Verdict};
use halfmoon_store::Happening;
use halfmoon_store::tables::TopicConfig;

use crate::world::*;

#[test]
fn timers_fire_to_the_millisecond_in_order_of_due_time_across_a_restart() {
    let mut world = World::new();
    let delays = [
        ("a year", Delay::Until(world.now + 365 * DAY)),
        ("level 99", Delay::Level(99)),
        ("level 2", Delay::Level(2)),
        ("7 ms", Delay::For(7 * MILLISECOND)),
        ("past", Delay::Until(world.now - DAY)),
    ];
    let start = world.now;
    delays.into_iter().for_each(|(body, delay)| _ = world.send_delayed(body, Some(delay)).unwrap());
    let due = [
        ("7 ms", 7 * MILLISECOND),
        ("level 2", 5 * SECOND),
        ("level 99", 120 * MINUTE),
        ("a year", 365 * DAY),
    ];
    let mut expected = vec!["past"];
    for (body, after) in due {
        world.crash_and_restart();
        world.advance((start + after).since(world.now) - MILLISECOND);
        assert_eq!(world.visible(), expected);
        world.advance(MILLISECOND);
        expected.push(body);
        assert_eq!(world.visible(), expected);
    }
}

#[test]
fn a_timer_beyond_a_year_is_refused() {
    let mut world = World::new();
    for delay in [367 * DAY, std::time::Duration::MAX] {
        assert_eq!(world.send_delayed("order", Some(Delay::For(delay))), Err(Refusal::TooFarAhead));
    }
}

#[test]
fn a_timer_set_after_the_clock_went_back_still_fires() {
    let mut world = World::new();
    world.advance(DAY);
    world.now = world.now - DAY;
    world.send_delayed("order", Some(Delay::For(SECOND))).unwrap();
    world.advance(SECOND);
    assert_eq!(world.visible(), ["order"]);
}

#[test]
fn more_timers_than_one_tick_fires_all_fire_once() {
    let mut world = World::new();
    let bodies: Vec<_> = (0..3000).map(|number| number.to_string()).collect();
    for body in &bodies {
        let half = world.stage_half(Prepare { delay: Some(Delay::For(MINUTE)), ..prepare(body) });
        world.stage(half.settle(Some(Verdict::Commit), halfmoon_store::Source::Sender)).unwrap();
    }
    world.commit();
    world.advance(MINUTE);
    assert_eq!(world.visible(), bodies);
}

#[test]
fn a_message_can_be_recalled_until_it_is_due() {
    let mut world = World::new();
    let due = world.now + MINUTE;
    let [recalled, kept] =
        ["recalled", "kept"].map(|body| world.send_delayed(body, Some(Delay::Until(due))).unwrap());
    assert_eq!(world.apply(Recall { position: recalled, due }), Ok(()));
    world.advance(MINUTE);
    assert_eq!(world.apply(Recall { position: recalled, due }), Ok(()));
    assert_eq!(world.apply(Recall { position: kept, due }), Err(Refusal::NotScheduled));
    assert_eq!(world.visible(), ["kept"]);
}

#[test]
fn a_message_whose_queue_has_gone_arrives_in_another() {
    let mut world = World::new();
    let destination = Destination { queue: Some(QueueId(3)), ..FIRST_QUEUE };
    let half = world.prepare(Prepare { destination, ..prepare("order") });
    world.apply(PutTopic { name: TOPIC.into(), config: TopicConfig::with_queues(2) }).unwrap();
    world.sender_says(half, Verdict::Commit);
    assert_eq!(world.visible(), ["order"]);
}

#[test]
fn a_topic_that_is_deleted_and_created_again_starts_empty() {
    let mut world = World::new();
    world.send("old");
    let waiting = world.send_delayed("waiting", Some(Delay::For(MINUTE))).unwrap();
    world.apply(DeleteTopic(TOPIC.into())).unwrap();
    world.send("new");
    world.advance(MINUTE);
    world.crash_and_restart();
    assert_eq!(world.visible(), ["new"]);
    assert_eq!(world.history(waiting), [Happening::Dropped]);
}
