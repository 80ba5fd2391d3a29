//! A broker without a network: the test plays every client, and owns the clock.

use std::process::Command;
use std::time::Duration;

use halfmoon::rules::{
    self, Backoff, Check, Claim, CommitOffsets, Delay, Destination, Prepare, Proposal, Publish,
    Refusal, ReportFailure, Settle, Settled, State, Tick,
};
use halfmoon_protocol::{
    Message, Position, QueueId, QueueOffset, Timestamp, Verdict, names, properties,
};
use halfmoon_store::tables::{self, CheckDeadlines, DeadLetter, DeadLetters, Row, Table};
use halfmoon_store::{Happening, Queue, Source, Store};
use tempfile::TempDir;

pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const DAY: Duration = Duration::from_secs(24 * 3600);

pub const TOPIC: &str = "orders";
pub const PRODUCERS: &str = "shop";
pub const GROUP: &str = "shipping";
pub const FIRST_QUEUE: Destination = Destination { queue: Some(QueueId(0)), create_with: Some(4) };

pub struct World {
    /// `None` only during a restart.
    state: Option<State>,
    dir: TempDir,
    pub now: Timestamp,
}

/// A half message that has been acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Half {
    pub position: Position,
    pub claim: Claim,
}

/// What a consumer gets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Received {
    pub position: Position,
    pub redeliveries: u32,
    pub message: Message,
}

/// A message for [`TOPIC`] whose id is made of its body.
pub fn message(body: &str) -> Message {
    let id = format!("id of {body}");
    let properties = [
        (properties::ID, id.as_str()),
        (properties::TAG, "paid"),
        (properties::KEYS, "order-17"),
        (properties::PRODUCER_GROUP, PRODUCERS),
    ];
    Message {
        topic: TOPIC.into(),
        properties: properties.into_iter().collect(),
        body: body.to_owned().into(),
        body_crc: crc32fast::hash(body.as_bytes()),
        compression: None,
        flag: 0,
        born_at: Timestamp(0),
        born_host: "127.0.0.1:4000".parse().unwrap(),
    }
}

pub fn prepare(body: &str) -> Prepare {
    let (message, sender) = (message(body), "sender".into());
    Prepare { message, destination: FIRST_QUEUE, delay: None, immunity: None, sender }
}

impl Half {
    pub fn settle(self, verdict: Option<Verdict>, source: Source) -> Settle {
        let (position, claim) = (self.position, Some(self.claim));
        Settle { position, claim, verdict, source, by: "sender".into() }
    }
}

impl World {
    pub fn new() -> Self {
        Self::on(TempDir::new().unwrap(), Timestamp(1_800_000_000_000))
    }

    /// A world on the store in `dir`.
    pub fn on(dir: TempDir, now: Timestamp) -> Self {
        let mut world = Self { state: None, dir, now };
        world.crash_and_restart();
        world
    }

    /// Loses everything that was not committed, and all memory.
    pub fn crash_and_restart(&mut self) {
        // Closing the store would flush it, so the next life starts from a copy taken before that.
        let image = TempDir::new().unwrap();
        let files = self.dir.path().join(".");
        assert!(
            Command::new("cp").arg("-R").args([&files, image.path()]).status().unwrap().success()
        );
        self.state = None;
        self.dir = image;
        let store = halfmoon_store::open(self.dir.path(), self.now).unwrap();
        self.state = Some(State::recover(store, self.now).unwrap());
        self.commit();
    }

    fn state(&mut self) -> &mut State {
        self.state.as_mut().unwrap()
    }

    pub fn store(&self) -> &Store {
        self.state.as_ref().unwrap().store()
    }

    pub fn commit(&mut self) {
        self.state().commit().unwrap();
    }

    /// Applies a command, and leaves its batch open.
    pub fn stage<P: Proposal>(&mut self, proposal: P) -> Result<P::Output, Refusal> {
        // As it would reach another node.
        let bytes = postcard::to_stdvec::<halfmoon::rules::Command>(&proposal.into()).unwrap();
        let now = self.now;
        self.state().apply(postcard::from_bytes(&bytes).unwrap(), now).unwrap().map(P::output)
    }

    pub fn apply_command(&mut self, command: rules::Command) -> Result<rules::Outcome, Refusal> {
        let now = self.now;
        let outcome = self.state().apply(command, now).unwrap();
        self.commit();
        outcome
    }

    pub fn apply<P: Proposal>(&mut self, proposal: P) -> Result<P::Output, Refusal> {
        let output = self.stage(proposal);
        self.commit();
        output
    }

    /// Applies a command of any kind, which must not be refused.
    pub fn apply_any(&mut self, command: halfmoon::rules::Command) {
        let now = self.now;
        self.state().apply(command, now).unwrap().unwrap();
        self.commit();
    }

    /// Moves the clock and lets everything happen that is due by then, in the open batch.
    pub fn stage_advance(&mut self, time: Duration) {
        self.now = self.now + time;
        while self.state().next_tick() <= self.now {
            self.stage(Tick).unwrap();
        }
    }

    pub fn advance(&mut self, time: Duration) {
        self.stage_advance(time);
        self.commit();
    }

    pub fn send_delayed(&mut self, body: &str, delay: Option<Delay>) -> Result<Position, Refusal> {
        let publish =
            Publish { first: message(body), rest: vec![], destination: FIRST_QUEUE, delay };
        self.apply(publish).map(|stored| stored.position)
    }

    pub fn send(&mut self, body: &str) -> Position {
        self.send_delayed(body, None).unwrap()
    }

    pub fn stage_half(&mut self, prepare: Prepare) -> Half {
        let group = prepare.message.properties.get(properties::PRODUCER_GROUP).unwrap();
        let claim = Claim::new(group, prepare.message.id().unwrap());
        Half { position: self.stage(prepare).unwrap().position, claim }
    }

    pub fn prepare(&mut self, prepare: Prepare) -> Half {
        let half = self.stage_half(prepare);
        self.commit();
        half
    }

    pub fn send_half(&mut self, body: &str) -> Half {
        self.prepare(prepare(body))
    }

    pub fn sender_says(&mut self, half: Half, verdict: Verdict) -> Settled {
        self.apply(half.settle(Some(verdict), Source::Sender)).unwrap()
    }

    pub fn answer_check(&mut self, half: Half, verdict: Verdict) -> Settled {
        self.apply(half.settle(Some(verdict), Source::Check)).unwrap()
    }

    /// Plays a connected producer: takes every check that is due, and gives their positions and numbers.
    pub fn take_checks(&mut self) -> Vec<(Position, u32)> {
        let deadlines = self.rows::<CheckDeadlines>(tables::under(PRODUCERS.into()));
        let checks = deadlines.into_iter().filter_map(|((_, (_, position)), ())| {
            Some((position, self.apply(Check { position, client: "sender".into() }).unwrap()?))
        });
        checks.collect()
    }

    pub fn rows<T: Table>(&self, range: std::ops::RangeInclusive<T::Key>) -> Vec<Row<T>> {
        self.store().scan::<T>(range).map(Result::unwrap).collect()
    }

    pub fn history(&self, position: Position) -> Vec<Happening> {
        self.store().history(position).unwrap().into_iter().map(|event| event.what).collect()
    }

    pub fn queue(&self, topic: &str, id: u16) -> Queue {
        self.store().topic(topic).unwrap().queue(QueueId(id)).unwrap()
    }

    /// Everything in `topic`, queue by queue.
    pub fn read(&self, topic: &str) -> Vec<Received> {
        let (store, mut reader) = (self.store(), self.store().reader());
        let queues = store.topic(topic).into_iter().flat_map(|topic| topic.queues());
        let entries =
            queues.flat_map(|queue| store.reader().entries(queue, store.offsets(queue)).unwrap());
        let received = entries.map(|entry| {
            let record = reader.record(entry.position).unwrap().unwrap();
            let message = reader.original(record.content).unwrap().message;
            Received { position: entry.position, redeliveries: record.redeliveries, message }
        });
        received.collect()
    }

    pub fn bodies(&self, topic: &str) -> Vec<String> {
        let bodies = self.read(topic).into_iter().map(|received| received.message.body.to_vec());
        bodies.map(|body| String::from_utf8(body).unwrap()).collect()
    }

    /// The bodies that consumers of [`TOPIC`] can see.
    pub fn visible(&self) -> Vec<String> {
        self.bodies(TOPIC)
    }

    pub fn retries(&self, group: &str) -> Vec<Received> {
        self.read(&names::retry_topic(group))
    }

    pub fn report(&mut self, group: &str, position: Position, backoff: Backoff) {
        let report =
            ReportFailure { group: group.into(), position, backoff, max_redeliveries: None };
        self.apply(report).unwrap();
    }

    pub fn fail(&mut self, position: Position) {
        self.report(GROUP, position, Backoff::Ladder);
    }

    pub fn commit_offset(&mut self, group: &str, queue: Queue, offset: u64) {
        let offsets = vec![(queue, QueueOffset(offset))];
        self.apply(CommitOffsets { group: group.into(), offsets }).unwrap();
    }

    /// The open dead letters of `group`, by first position.
    pub fn dead_letters(&self, group: &str) -> Vec<(Position, DeadLetter)> {
        let Some(group) = self.store().group(group) else { return Vec::new() };
        let rows = self.rows::<DeadLetters>(tables::under(group.id));
        rows.into_iter().map(|((_, first), letter)| (first, letter)).collect()
    }
}
