use halfmoon::rules::{Backoff, ConfirmResend, MoveOffsets, SendDeadLetter, SetDeadLetterReader};
use halfmoon_protocol::{Position, QueueOffset, names};
use halfmoon_store::Queue;

use crate::world::*;

const READER: &str = "refunds";

fn open(world: &World) -> Vec<Position> {
    world.assert_counts_are_right();
    world.dead_letters(GROUP).into_iter().map(|(first, _)| first).collect()
}

/// Chooses the reader, and gives the queue that it reads.
fn choose_reader(world: &mut World) -> Queue {
    world.apply(SetDeadLetterReader { group: GROUP.into(), reader: Some(READER.into()) }).unwrap();
    world.queue(&names::dead_letter_topic(GROUP), 0)
}

#[test]
fn a_resend_closes_its_groups_dead_letter_by_either_position() {
    let mut world = World::new();
    let [a, b, c] = world.three_dead_letters();
    let letter_of_b = world.dead_letters(GROUP)[1].1.letter;
    for (group, position) in [(GROUP, a), (GROUP, a), (GROUP, letter_of_b), ("billing", c)] {
        world.apply(ConfirmResend { group: group.into(), position }).unwrap();
    }
    assert_eq!((open(&world), world.retries(GROUP).len()), (vec![c], 0));
    assert_eq!(world.replay(b), Ok(0));
}

#[test]
fn only_what_the_chosen_reader_consumes_is_closed() {
    let mut world = World::new();
    let [_, b, c] = world.three_dead_letters();
    let queue = choose_reader(&mut world);
    [0, 3].into_iter().for_each(|offset| world.commit_offset("curious", queue, offset));
    world.commit_offset(READER, queue, 1);
    assert_eq!(open(&world), [b, c]);

    let offsets = vec![(queue, QueueOffset(2))];
    world.apply(MoveOffsets { group: READER.into(), offsets }).unwrap();
    world.commit_offset(READER, queue, u64::MAX);
    assert_eq!(open(&world), [b], "an operator had the reader skip it");
}

#[test]
fn consuming_an_old_letter_does_not_close_a_later_death() {
    let mut world = World::new();
    let [a, ..] = world.three_dead_letters();
    let queue = choose_reader(&mut world);
    world.replay(a).unwrap();
    world.report(GROUP, world.retries(GROUP)[0].position, Backoff::Never);
    world.commit_offset(READER, queue, 3);
    assert_eq!(open(&world), [a]);
    world.commit_offset(READER, queue, 4);
    assert_eq!(open(&world), []);
}

#[test]
fn a_seek_past_very_many_letters_closes_them_in_steps_that_outlast_a_crash() {
    let mut world = World::new();
    world.three_dead_letters();
    let queue = choose_reader(&mut world);
    for _ in 3..601 {
        let (group, message) = (GROUP.into(), message("x"));
        world.stage(SendDeadLetter { group, message, deliveries: 1 }).unwrap();
    }
    world.commit_offset(READER, queue, 600);
    assert_eq!(open(&world).len(), 601 - 256);
    world.crash_and_restart();
    (0..2).for_each(|_| world.advance(MILLISECOND));
    assert_eq!(open(&world).len(), 1);
}
