//! One run: the steps that its seed chooses, each taken by the broker and by the model.

mod consumers;
mod lessees;
mod producers;
mod sweeps;

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use halfmoon::Policy;
use halfmoon::retention::Sweeper;
use halfmoon::rules::{
    AdvanceJob, Command, Outcome, Proposal, PutTopic, Refusal, ReleaseLeases, StartJob,
};
use halfmoon_protocol::Position;
use halfmoon_protocol::api::{Action, Via};
use halfmoon_store::tables::{Actor, Order, Selection, Task, TopicConfig};

pub use self::producers::{PRODUCERS, body};
use crate::audit::Audit;
use crate::machine::{Machine, START, Template};
use crate::model::*;

pub const TOPIC_NAMES: [&str; TOPICS] = ["orders", "refunds"];
pub const GROUP_NAMES: [&str; GROUPS] = ["shipping", "billing"];

const STEPS: usize = 250;
/// Opening RocksDB costs as much as a hundred other steps.
const RESTARTS: usize = 2;

type Step = fn(&mut Run);

/// What can happen at any moment, even between the commands of a sweep, and how likely each is.
const KINDS: [(Step, u32); 16] = [
    (Run::send, 8),
    (Run::send_half, 8),
    (Run::give_verdict, 10),
    (Run::check, 8),
    (Run::recall, 1),
    (Run::overrule, 1),
    (Run::consume, 22),
    (Run::answer_lease, 14),
    (Run::send_for_retry, 1),
    (Run::close_letter, 3),
    (Run::reset, 1),
    (Run::configure, 1),
    (Run::change_protocol, 1),
    (Run::disconnect, 1),
    (Run::let_time_pass, 12),
    (Run::jump_clock, 1),
];

/// The model, and what the broker has told its clients. A crash takes both back to the last batch.
#[derive(Clone)]
struct Known {
    model: Model,
    positions: BTreeMap<DeliveryId, Position>,
    receipts: Vec<lessees::Holding>,
}

pub struct Run {
    rng: Rng,
    machine: Machine,
    sweeper: Sweeper,
    policy: Policy,
    latest: Known,
    durable: Known,
    /// Each run leans on other kinds of step, so that rare combinations come up.
    steps: Vec<Step>,
    /// One step in this many ends its batch.
    batch_steps: u32,
    /// How long the broker has run since the last sweep.
    unswept: Duration,
    counts: Counts,
    is_verbose: bool,
}

impl Run {
    pub fn new(seed: u64, template: &Template, is_verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let max_checks = rng.choice([1, 2, 3, 15]).unwrap();
        let policy = Policy { max_checks, retention: RETENTION, hold: HOLD, ..Policy::default() };
        let latest = Known {
            model: Model::new(START, max_checks),
            positions: BTreeMap::new(),
            receipts: Vec::new(),
        };
        let weigh = |(step, weight): (Step, u32)| {
            vec![step; (weight * rng.choice([0, 1, 2, 2, 2, 4]).unwrap()) as usize]
        };
        let steps = KINDS.into_iter().flat_map(weigh).chain([Self::send as Step]).collect();
        let mut run = Self {
            machine: Machine::new(template, policy.clone()),
            sweeper: Sweeper::default(),
            policy,
            durable: latest.clone(),
            latest,
            steps,
            batch_steps: rng.choice([2, 4, 8, 16]).unwrap(),
            rng,
            unswept: Duration::ZERO,
            counts: Counts::new(),
            is_verbose,
        };
        for (name, retention) in TOPIC_NAMES.into_iter().zip(OWN_RETENTION) {
            let config = TopicConfig { retention, ..TopicConfig::with_queues(QUEUES) };
            run.apply(PutTopic { name: name.into(), config }).unwrap();
        }
        for group in 0..GROUPS {
            run.configure_group(group);
            if run.rng.bool() {
                run.switch(group);
            }
        }
        run.commit();
        run
    }

    /// Takes every step, and gives the counts of what they exercised.
    pub fn finish(mut self) -> Counts {
        let restarts: [_; RESTARTS] = std::array::from_fn(|_| self.rng.usize(..STEPS));
        for number in 0..STEPS {
            if self.one_in(40) {
                self.sweep();
            }
            self.step();
            if restarts.contains(&number) {
                self.restart();
            }
        }
        // Whatever still waits must come.
        self.advance(2 * DAY);
        self.sweep();
        self.commit();
        self.audit(true);
        self.counts
    }

    fn step(&mut self) {
        self.steps[self.rng.usize(..self.steps.len())](self);
        self.catch_up();
        if self.one_in(self.batch_steps) {
            self.commit();
        }
    }

    fn model(&mut self) -> &mut Model {
        &mut self.latest.model
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    /// Mostly one of the last few, since clients deal with what is new.
    fn pick<T: Copy>(&mut self, items: &[T]) -> Option<T> {
        let from = if self.one_in(4) { 0 } else { items.len().saturating_sub(4) };
        self.rng.choice(&items[from..]).copied()
    }

    /// From nothing to `longest`, with short times and whole seconds as likely as any.
    fn duration(&mut self, longest: Duration) -> Duration {
        let millis = self.rng.u64(..=longest.as_millis() as u64) >> self.rng.u32(..8);
        Duration::from_millis(if self.rng.bool() { millis } else { millis / 1000 * 1000 })
    }

    fn say(&self, what: std::fmt::Arguments<'_>) {
        if self.is_verbose {
            println!("{:>12} ms  {what}", self.latest.model.now.0 as i64 - START.0 as i64);
        }
    }

    fn apply_any(&mut self, command: Command) -> Result<Outcome, Refusal> {
        self.say(format_args!("{command:?}"));
        let outcome = self.machine.apply(command, self.latest.model.now);
        self.say(format_args!("  -> {outcome:?}"));
        self.model().count("commands");
        outcome
    }

    fn apply<P: Proposal>(&mut self, proposal: P) -> Result<P::Output, Refusal> {
        self.apply_any(proposal.into()).map(P::output)
    }

    fn position_of(&self, message: MessageId) -> Position {
        self.latest.positions[&self.latest.model.messages[message].original]
    }

    /// Runs an operator's job on one message. The audit shows what it did.
    fn repair(&mut self, action: Action, group: Option<usize>, message: MessageId) {
        let group = group.map(|number| self.machine.store().group(GROUP_NAMES[number]).unwrap());
        let task = Task { action, group: group.map(|group| (group.id, group.name.clone())) };
        let messages = vec![self.position_of(message)];
        let actor =
            Actor { who: "operator".into(), address: String::new(), via: Via::Api, why: None };
        let (selection, description) = (Selection::Listed(messages.clone()), String::new());
        let job = self
            .apply(StartJob(Order { task, selection, description, rate: None, total: 1, actor }))
            .unwrap();
        self.apply(AdvanceJob { job, from: Position(0), messages, examined: 1, next: None })
            .unwrap();
    }

    fn catch_up(&mut self) {
        self.machine.tick(self.latest.model.now);
        self.model().catch_up();
    }

    fn advance(&mut self, time: Duration) {
        let now = self.model().now + time;
        self.model().set_clock(now);
        self.unswept += time;
        self.catch_up();
    }

    fn let_time_pass(&mut self) {
        let longest = self.rng.choice([SECOND, MINUTE, MINUTE, 2 * MINUTE, HOUR, DAY]).unwrap();
        let time = self.duration(longest);
        self.advance(time);
    }

    fn jump_clock(&mut self) {
        let (now, time, is_forward) = (self.model().now, self.duration(3 * DAY), !self.one_in(3));
        self.model().set_clock(if is_forward { now + time } else { now - time });
        self.model().count(if is_forward { "clock jumps forward" } else { "clock jumps back" });
    }

    fn commit(&mut self) {
        self.write_batch();
        self.audit(false);
    }

    fn write_batch(&mut self) {
        self.say(format_args!("the batch ends"));
        self.machine.commit();
        self.model().count("batches");
    }

    /// Compares the store with the model, which is durable from here on.
    fn audit(&mut self, reads_everything: bool) {
        let Known { model, positions, .. } = &mut self.latest;
        let before = (!reads_everything).then_some(&self.durable.model);
        Audit { store: self.machine.store(), model, positions }.run(before);
        for what in model.events.drain(..) {
            *self.counts.entry(what).or_default() += 1;
        }
        self.durable = self.latest.clone();
    }

    fn restart(&mut self) {
        let is_crash = !self.one_in(4);
        if !is_crash {
            self.commit();
        }
        self.say(format_args!("the broker {}", if is_crash { "crashes" } else { "stops" }));
        let unwritten = std::mem::replace(&mut self.latest, self.durable.clone()).model;
        let lost = unwritten.events.iter().filter(|&&what| what == "commands");
        self.model().events.extend(lost.map(|_| "commands lost in a crash"));
        self.model().count(if is_crash { "crashes" } else { "clean restarts" });
        let now = unwritten.now + self.duration(MINUTE);
        self.model().set_clock(now);

        self.sweeper = Sweeper::default();
        self.machine.restart(is_crash, now);
        self.apply(ReleaseLeases::All).unwrap();
        self.model().disconnect(|_, _| true, MINUTE, false);
        self.catch_up();
        self.write_batch();
        self.audit(true);
    }
}
