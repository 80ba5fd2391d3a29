use std::time::Duration;

use halfmoon::rules::{
    Claim, Delay, Destination, Prepare, Refusal, ResumeChecks, Settled, WithdrawCheck,
};
use halfmoon_protocol::Verdict::{Commit, Rollback};
use halfmoon_protocol::{Position, QueueId, Timestamp, properties};
use halfmoon_store::tables::{self, Conflicts, NextStep, OpenTransactions};
use halfmoon_store::{Happening, Source};

use crate::world::*;

fn conflicts(world: &World) -> Vec<Position> {
    world.rows::<Conflicts>(tables::all()).into_iter().map(|(position, _)| position).collect()
}

fn is_parked(world: &World, half: Half) -> bool {
    let open = world.store().get::<OpenTransactions>(&half.position).unwrap();
    open.is_some_and(|open| open.next == NextStep::None)
}

fn parked_half(world: &mut World) -> Half {
    let half = world.send_half("order");
    for _ in 0..16 {
        world.advance(30 * SECOND);
        world.take_checks();
    }
    assert!(is_parked(world, half));
    half
}

#[test]
fn a_half_is_delivered_only_once_it_is_committed() {
    let mut world = World::new();
    let (sold, sold_out) = (world.send_half("sold"), world.send_half("sold out"));
    assert!(world.visible().is_empty());
    assert_eq!(world.sender_says(sold_out, Rollback), Settled::As(Rollback));
    assert_eq!(world.sender_says(sold, Commit), Settled::As(Commit));
    world.advance(DAY);
    assert_eq!(world.visible(), ["sold"]);
    assert_eq!(world.take_checks(), []);
}

#[test]
fn a_committed_message_keeps_its_position_and_its_one_body() {
    let mut world = World::new();
    let half = world.send_half("order");
    world.sender_says(half, Commit);
    let expected = Received { position: half.position, redeliveries: 0, message: message("order") };
    assert_eq!(world.read(TOPIC), [expected]);
    assert_eq!(world.store().reader().records_from(Position(0)).count(), 1);
}

#[test]
fn repeating_a_verdict_changes_nothing() {
    let mut world = World::new();
    let half = world.send_half("order");
    world.sender_says(half, Commit);
    let history = world.history(half.position);
    assert_eq!(world.sender_says(half, Commit), Settled::As(Commit));
    world.crash_and_restart();
    assert_eq!(world.answer_check(half, Commit), Settled::As(Commit));
    assert_eq!(world.visible(), ["order"]);
    assert_eq!(world.history(half.position), history);
}

#[test]
fn a_verdict_must_match_its_halfs_group_and_id() {
    let mut world = World::new();
    let (open, settled) = (world.send_half("open"), world.send_half("settled"));
    world.answer_check(settled, Rollback);
    let plain = world.send("plain");
    let strays = [
        Half { claim: Claim::new("other group", "id of open"), ..open },
        Half { claim: Claim::new(PRODUCERS, "other id"), ..open },
        Half { claim: open.claim, ..settled },
        Half { position: plain, claim: Claim::new(PRODUCERS, "id of plain") },
        Half { position: Position(17), ..open },
        Half { position: Position(u64::MAX), ..open },
    ];
    for stray in strays {
        let refusal = world.apply(stray.settle(Some(Commit), Source::Sender));
        assert_eq!(refusal, Err(Refusal::NoSuchHalf(stray.position)));
    }
    assert_eq!(world.visible(), ["plain"]);
}

#[test]
fn a_verdict_and_its_publication_are_one_write() {
    let mut world = World::new();
    let half = world.send_half("order");
    world.stage(half.settle(Some(Commit), Source::Sender)).unwrap();
    assert!(world.visible().is_empty(), "nothing shows before the sync");
    world.crash_and_restart();
    assert_eq!(world.history(half.position), []);

    world.advance(6 * SECOND);
    assert_eq!(world.take_checks(), [(half.position, 1)]);
    world.answer_check(half, Commit);
    assert_eq!(world.visible(), ["order"]);
}

#[test]
fn a_restart_reopens_only_the_halves_that_have_no_verdict() {
    let mut world = World::new();
    let [lost, committed, rolled_back] =
        ["lost", "committed", "no"].map(|body| world.send_half(body));
    world.sender_says(committed, Commit);
    world.sender_says(rolled_back, Rollback);
    world.crash_and_restart();
    world.crash_and_restart();
    world.advance(6 * SECOND);
    assert_eq!(world.take_checks(), [(lost.position, 1)]);
    assert_eq!(world.visible(), ["committed"]);
}

#[test]
fn the_senders_commit_overrides_a_rollback_that_only_answered_a_check() {
    let mut world = World::new();
    let slow = world.send_half("slow order");
    world.advance(6 * SECOND);
    world.take_checks();
    world.answer_check(slow, Rollback);
    world.crash_and_restart();
    assert_eq!(world.sender_says(slow, Commit), Settled::As(Commit));
    assert_eq!(world.sender_says(slow, Commit), Settled::As(Commit));
    assert_eq!(world.visible(), ["slow order"]);
    assert_eq!(conflicts(&world), []);
}

#[test]
fn every_other_verdict_is_final_and_its_contradiction_is_kept() {
    use Source::{Check, Operator, Sender};
    let mut world = World::new();
    for first in [Sender, Check, Operator] {
        for second in [Sender, Check, Operator] {
            for (holds, contradicts) in [(Commit, Rollback), (Rollback, Commit)] {
                if (first, holds, second) == (Check, Rollback, Sender) {
                    continue;
                }
                let body = format!("{first:?} {holds:?}, then {second:?}");
                let half = world.send_half(&body);
                world.apply(half.settle(Some(holds), first)).unwrap();
                for _repeat in 0..2 {
                    let settled = world.apply(half.settle(Some(contradicts), second));
                    assert_eq!(settled, Ok(Settled::Conflict { holds }), "{body}");
                }
                assert_eq!(world.visible().contains(&body), holds == Commit, "{body}");
                assert_eq!(conflicts(&world).last(), Some(&half.position), "{body}");
                let history = world.history(half.position);
                let kept = history.iter().filter(|e| matches!(e, Happening::Contradicted { .. }));
                assert_eq!(kept.count(), 1, "{body}");
            }
        }
    }
}

#[test]
fn a_rollback_that_the_sender_has_confirmed_is_final() {
    let mut world = World::new();
    let half = world.send_half("order");
    world.answer_check(half, Rollback);
    world.sender_says(half, Rollback);
    assert_eq!(world.sender_says(half, Commit), Settled::Conflict { holds: Rollback });
    assert!(world.visible().is_empty());
}

#[test]
fn a_resent_half_joins_the_first_even_in_another_queue_or_after_a_restart() {
    let mut world = World::new();
    let first = world.send_half("order");
    let other_queue = Destination { queue: Some(QueueId(1)), ..FIRST_QUEUE };
    assert_eq!(world.prepare(Prepare { destination: other_queue, ..prepare("order") }), first);
    world.crash_and_restart();
    assert_eq!(world.send_half("order"), first);
    world.advance(MINUTE - MILLISECOND);
    world.crash_and_restart();
    assert_eq!(world.send_half("order"), first);

    world.sender_says(first, Commit);
    world.advance(DAY);
    assert_eq!(world.take_checks(), []);
    assert_eq!(world.visible(), ["order"]);
}

#[test]
fn a_half_joins_none_that_is_settled_or_a_minute_old() {
    let mut world = World::new();
    let settled = world.send_half("order");
    world.sender_says(settled, Rollback);
    let old = world.send_half("order");
    world.advance(MINUTE);
    let new = world.send_half("order");
    assert!(settled.position < old.position && old.position < new.position);
}

#[test]
fn a_half_joins_none_that_differs_in_anything() {
    let changes: [fn(&mut Prepare); 4] = [
        |half| half.message.properties.set(properties::PRODUCER_GROUP, "other"),
        |half| half.message.properties.set("colour", "red"),
        |half| half.message.topic = "other".into(),
        // The checksum stays, so only comparing the bodies can tell.
        |half| half.message.body = "other".into(),
    ];
    for change in changes {
        let mut world = World::new();
        let (first, mut second) = (world.send_half("order"), prepare("order"));
        change(&mut second);
        assert_ne!(world.prepare(second).position, first.position);
    }
}

#[test]
fn checks_come_after_6_s_then_every_30_s_and_the_15th_is_the_last() {
    let mut world = World::new();
    let half = world.send_half("order");
    for number in 1..=15 {
        world.advance(if number == 1 { 6 * SECOND } else { 30 * SECOND } - MILLISECOND);
        assert_eq!(world.take_checks(), []);
        world.advance(MILLISECOND);
        assert_eq!(world.take_checks(), [(half.position, number)]);
        world.apply(half.settle(None, Source::Check)).unwrap();
        world.crash_and_restart();
    }
    assert!(!is_parked(&world, half), "the last check may still be answered");
    world.advance(30 * SECOND);
    assert!(is_parked(&world, half));
    world.advance(400 * DAY);
    assert_eq!(world.take_checks(), []);
    assert!(is_parked(&world, half) && world.visible().is_empty());
}

#[test]
fn each_transaction_has_its_own_deadline_on_the_brokers_clock() {
    let mut world = World::new();
    let mut from_the_future = prepare("early");
    from_the_future.message.born_at = Timestamp::MAX;
    let early = world.prepare(from_the_future);
    world.advance(2 * SECOND);
    let late = world.send_half("late");
    world.advance(4 * SECOND);
    assert_eq!(world.take_checks(), [(early.position, 1)]);
    world.advance(2 * SECOND);
    assert_eq!(world.take_checks(), [(late.position, 1)]);
}

#[test]
fn a_messages_own_immunity_replaces_the_6_s_and_costs_no_checks() {
    let mut world = World::new();
    let patient = world.prepare(Prepare { immunity: Some(DAY), ..prepare("patient") });
    let eager = world.prepare(Prepare { immunity: Some(Duration::ZERO), ..prepare("eager") });
    assert_eq!(world.take_checks(), [(eager.position, 1)]);
    world.answer_check(eager, Rollback);
    world.advance(DAY - MILLISECOND);
    assert_eq!(world.take_checks(), []);
    world.advance(MILLISECOND);
    assert_eq!(world.take_checks(), [(patient.position, 1)]);
}

#[test]
fn with_no_producer_connected_a_transaction_waits() {
    let mut world = World::new();
    let half = world.send_half("order");
    (0..100).for_each(|_| world.advance(DAY));
    assert_eq!(world.take_checks(), [(half.position, 1)]);
}

#[test]
fn a_check_that_never_reached_its_producer_does_not_count() {
    let mut world = World::new();
    let half = world.send_half("order");
    for number in 1..=15 {
        world.advance(30 * SECOND);
        assert_eq!(world.take_checks(), [(half.position, number)]);
        world.apply(WithdrawCheck { position: half.position, number }).unwrap();
        world.advance(DAY);
        assert_eq!(world.take_checks(), [(half.position, number)]);
    }
}

#[test]
fn a_late_verdict_or_an_operator_settles_a_parked_transaction() {
    for source in [Source::Sender, Source::Check, Source::Operator] {
        let mut world = World::new();
        let half = parked_half(&mut world);
        world.apply(half.settle(Some(Commit), source)).unwrap();
        assert_eq!(world.visible(), ["order"]);
        assert!(!is_parked(&world, half));
    }
}

fn resume(position: Position) -> ResumeChecks {
    ResumeChecks { position, by: "operator".into() }
}

#[test]
fn a_parked_transaction_whose_checks_are_resumed_gets_all_of_them_again() {
    let mut world = World::new();
    let half = parked_half(&mut world);
    world.apply(resume(half.position)).unwrap();
    world.crash_and_restart();
    for number in 1..=15 {
        assert_eq!(world.take_checks(), [(half.position, number)]);
        // Asking again buys no further checks.
        world.apply(resume(half.position)).unwrap();
        world.advance(30 * SECOND);
    }
    assert!(is_parked(&world, half));

    world.apply(resume(half.position)).unwrap();
    assert_eq!(world.take_checks(), [(half.position, 1)]);
    world.answer_check(half, Commit);
    assert_eq!(world.visible(), ["order"]);
    let resumed = Happening::ChecksResumed { by: "operator".into() };
    assert_eq!(world.history(half.position).iter().filter(|&what| *what == resumed).count(), 2);
}

#[test]
fn only_a_transaction_without_a_verdict_can_have_its_checks_resumed() {
    let mut world = World::new();
    let (committed, rolled_back) = (world.send_half("sold"), parked_half(&mut world));
    world.sender_says(committed, Commit);
    world.sender_says(rolled_back, Rollback);
    for position in [committed.position, rolled_back.position, world.send("plain"), Position(7)] {
        assert_eq!(world.apply(resume(position)), Err(Refusal::NotOpen(position)));
    }
    assert_eq!(world.take_checks(), []);
}

#[test]
fn a_half_with_a_timer_is_delivered_at_the_later_of_commit_and_due_time() {
    let mut world = World::new();
    let [quick, slow, cancelled] = ["quick", "slow", "cancelled"]
        .map(|body| world.prepare(Prepare { delay: Some(Delay::For(MINUTE)), ..prepare(body) }));
    world.sender_says(quick, Commit);
    world.sender_says(cancelled, Rollback);
    world.advance(MINUTE - MILLISECOND);
    assert!(world.visible().is_empty());
    world.advance(MILLISECOND);
    assert_eq!(world.visible(), ["quick"]);
    world.sender_says(slow, Commit);
    assert_eq!(world.visible(), ["quick", "slow"]);
}

#[test]
fn history_has_each_check_its_answer_and_the_verdicts_source_and_time() {
    let mut world = World::new();
    let (half, start) = (world.send_half("order"), world.now);
    world.advance(6 * SECOND);
    world.take_checks();
    world.apply(half.settle(None, Source::Check)).unwrap();
    world.advance(30 * SECOND);
    world.take_checks();
    world.answer_check(half, Commit);
    world.crash_and_restart();

    let history = world.store().history(half.position).unwrap().into_iter();
    let history: Vec<_> =
        history.map(|event| (event.at.since(start).as_secs(), event.what)).collect();
    let (source, sender) = (Source::Check, || "sender".into());
    let expected = [
        (6, Happening::Checked { client: sender() }),
        (6, Happening::Unknown { source, by: sender() }),
        (36, Happening::Checked { client: sender() }),
        (36, Happening::Decided { verdict: Commit, source, by: sender() }),
        (36, Happening::Published { queue: QueueId(0), offset: Default::default() }),
    ];
    assert_eq!(history, expected);
}

#[test]
fn a_half_that_no_verdict_could_name_is_refused() {
    let mut world = World::new();
    for property in [properties::ID, properties::PRODUCER_GROUP] {
        let mut half = prepare("order");
        half.message.properties.remove(property);
        assert_eq!(world.apply(half), Err(Refusal::IncompleteHalf(property)));
    }
}

#[test]
fn more_halves_than_memory_holds_are_all_checked() {
    let mut world = World::new();
    let count = 70_000;
    let halves: Vec<_> = (0..count).map(|n| world.stage_half(prepare(&n.to_string()))).collect();
    world.commit();
    world.sender_says(halves[0], Commit);
    world.sender_says(halves[count - 1], Commit);
    world.advance(SECOND);
    assert_eq!(world.rows::<OpenTransactions>(tables::all()).len(), count - 2);
}

#[test]
fn a_half_sent_after_the_clock_was_set_back_is_checked_on_time() {
    let mut world = World::new();
    world.send_half("before");
    world.now = world.now - DAY;
    let after = world.send_half("after");
    world.advance(6 * SECOND);
    assert_eq!(world.take_checks(), [(after.position, 1)]);
}
