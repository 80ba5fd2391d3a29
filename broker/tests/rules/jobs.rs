use halfmoon::rules::{
    AdvanceJob, Audited, Backoff, CancelJob, DeleteGroup, DeleteTopic, JoinGroup, Refusal,
};
use halfmoon_protocol::api::{Act, Action, JobOutcome, JobState};
use halfmoon_protocol::names;
use halfmoon_store::tables::{self, Audit, Deed, GroupMode, RunningJobs};

use crate::operator::{alice, only_step};
use crate::world::*;

fn replayed(world: &World) -> Vec<String> {
    world.bodies(&names::retry_topic(GROUP))
}

fn acts(world: &World) -> Vec<(u64, Act)> {
    world.rows::<Audit>(tables::all()).into_iter().map(|(id, it)| (id, it.deed.act)).collect()
}

#[test]
fn a_job_goes_on_after_a_crash_and_repeats_nothing() {
    let mut world = World::new();
    let [a, b, c] = world.three_dead_letters();
    let job = world.stage_start(Action::Replay, &[a, b, c]).unwrap();
    let first_step = AdvanceJob { next: Some(b), ..only_step(job, &[a]) };
    let last_step = AdvanceJob { from: b, ..only_step(job, &[b, c]) };
    world.apply(first_step.clone()).unwrap();
    world.stage(last_step.clone()).unwrap();
    world.crash_and_restart();
    assert_eq!((world.job(job).next, replayed(&world)), (b, vec!["a".into()]));
    assert_eq!(world.rows::<RunningJobs>(tables::all()), [(job, ())]);
    world.assert_counts_are_right();

    for step in [first_step, last_step.clone(), last_step] {
        world.apply(step).unwrap();
    }
    assert_eq!(replayed(&world), ["a", "b", "c"]);
    let job = world.job(job);
    assert_eq!((job.state, job.examined, job.done, job.unchanged), (JobState::Finished, 3, 3, 0));
    assert_eq!(world.rows::<RunningJobs>(tables::all()), []);
    world.assert_counts_are_right();
}

#[test]
fn a_job_leaves_alone_what_has_died_again_since_it_started() {
    let mut world = World::new();
    let [a, ..] = world.three_dead_letters();
    let slow = world.stage_start(Action::Replay, &[a]).unwrap();
    world.replay(a).unwrap();
    world.report(GROUP, world.retries(GROUP)[0].position, Backoff::Never);
    world.apply(only_step(slow, &[a])).unwrap();
    assert_eq!((world.job(slow).unchanged, replayed(&world).len()), (1, 1));
    assert_eq!(world.dead_letters(GROUP).len(), 3);
}

#[test]
fn a_cancelled_job_takes_no_step_that_was_already_on_its_way() {
    let mut world = World::new();
    let letters = world.three_dead_letters();
    let job = world.stage_start(Action::Discard, &letters).unwrap();
    for _repeat in 0..2 {
        world.apply(CancelJob { job, actor: alice() }).unwrap();
    }
    world.apply(only_step(job, &letters)).unwrap();
    assert_eq!((world.job(job).state, world.dead_letters(GROUP).len()), (JobState::Cancelled, 3));
    assert_eq!(acts(&world), [(1, Act::Discard), (2, Act::CancelJob)]);
}

#[test]
fn a_replay_fails_once_its_group_cannot_receive_it() {
    let mut world = World::new();
    let letters = world.three_dead_letters();
    let [first, second] = [(); 2].map(|()| world.stage_start(Action::Replay, &letters).unwrap());
    world.apply(JoinGroup { group: GROUP.into(), mode: GroupMode::Broadcast }).unwrap();
    world.apply(only_step(first, &letters)).unwrap();
    assert_eq!((world.job(first).state, world.dead_letters(GROUP).len()), (JobState::Failed, 3));

    world.apply(DeleteGroup(GROUP.into())).unwrap();
    world.assert_counts_are_right();
    world.report(GROUP, letters[0], Backoff::Never);
    world.apply(only_step(second, &letters)).unwrap();
    assert_eq!(world.job(second).failure, Some(Refusal::NoSuchGroup(GROUP.into()).to_string()));
    assert_eq!(replayed(&world).len(), 0, "a new group of that name is another group");
}

#[test]
fn a_discarded_dead_letter_is_never_delivered() {
    let mut world = World::new();
    let [_, b, _] = world.three_dead_letters();
    assert_eq!(world.repair(Action::Discard, b), Ok(JobOutcome::Done));
    assert_eq!(world.repair(Action::Replay, b), Ok(JobOutcome::Unchanged));
    assert_eq!((world.dead_letters(GROUP).len(), replayed(&world).len()), (2, 0));
}

#[test]
fn an_act_and_its_audit_entry_are_both_there_or_neither() {
    let mut world = World::new();
    world.send("order");
    let (subject, detail) = (TOPIC.into(), String::new());
    let deed = Deed { actor: alice(), act: Act::DeleteTopic, subject, detail };
    let deletion = Audited::new(deed.clone(), DeleteTopic(TOPIC.into()));
    world.stage(deletion.clone()).unwrap();
    world.crash_and_restart();
    assert_eq!((world.visible().len(), acts(&world)), (1, vec![]));

    world.apply(deletion.clone()).unwrap();
    assert_eq!(world.apply(deletion), Err(Refusal::NoSuchTopic(TOPIC.into())));
    world.crash_and_restart();
    let [(1, entry)] = &world.rows::<Audit>(tables::all())[..] else {
        panic!("expected one entry")
    };
    assert_eq!((world.visible().len(), &entry.deed, entry.at), (0, &deed, world.now));
}
