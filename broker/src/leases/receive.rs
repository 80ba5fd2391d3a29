//! One receive: it waits its turn, finds messages, and asks the writer for them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use halfmoon_protocol::filter::Filter;
use halfmoon_protocol::remoting::bodies::ConsumeStyle;
use halfmoon_protocol::{QueueId, QueueOffset, names};
use halfmoon_store::tables::{Group, GroupMode, Topic};
use halfmoon_store::{Error, Queue};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::undelivered::Undelivered;
use super::{Invisible, LeaseError, Leased, Receive};
use crate::access::Need;
use crate::broker::{Broker, Failure};
use crate::clients::Peer;
use crate::reads::{Delivery, PAGE_BYTES, Page, PageRequest};
use crate::rules::{
    Command, Lease, LeaseAgain, OpenLeases, Outcome, Refusal, SORTED_AT_ONCE, SortRetries,
    Standing, Supply, Terms,
};

const MOST_MESSAGES: usize = 1024;
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// How often a receive whose time is up still asks, since the first answers may bring nothing.
const LATE_ROUNDS: usize = 3;

impl Broker {
    /// Leases messages to `member`, waiting for the first if need be, and gives them uncompressed. If
    /// this is dropped, whatever it has leased goes back.
    pub async fn receive(
        self: &Arc<Self>,
        member: &Arc<Peer>,
        request: Receive,
    ) -> Result<Vec<Leased>, LeaseError> {
        let Receive { group, topic, filter_type, filter, .. } = &request;
        let source = (group.clone(), topic.clone(), request.queue);
        let attempt = request.attempt.clone().filter(|attempt| !attempt.is_empty());
        let style = match request.invisible {
            Invisible::WhileConnected => ConsumeStyle::Push,
            Invisible::For(_) => ConsumeStyle::Pull,
        };
        let (filter, connection, has_left, lost) = {
            let mut lessee = member.lessee.lock();
            let filter =
                self.subscribe(member, group, topic, filter_type.as_deref(), filter, style)?;
            let last = lessee.replies.remove(&source);
            let lost = last.filter(|(id, _)| Some(id) == attempt.as_ref());
            (filter, lessee.connection, lessee.has_left.clone(), lost)
        };
        if let Some((_, receipts)) = lost {
            _ = self.give_back(group, receipts).await;
        }
        let receiver = Receiver { broker: self, member, connection, request: &request, filter };
        let found = has_left.run_until_cancelled(receiver.run(&source)).await.transpose()?;
        let Some(mut found) = found.flatten().filter(|_| !has_left.is_cancelled()) else {
            return Ok(Vec::new());
        };
        let leased = std::mem::take(&mut found.leased);
        if let Some(attempt) = attempt {
            let receipts = leased.iter().map(|it| it.receipt).collect();
            member.lessee.lock().replies.insert(source, (attempt, receipts));
        }
        Ok(leased)
    }

    pub(super) async fn read_page(&self, request: PageRequest) -> Result<Page, Failure> {
        let offsets = self.store.offsets(request.queue);
        if !offsets.contains(&request.from) {
            return Ok(Page {
                deliveries: Vec::new(),
                passed_over: Vec::new(),
                next: request.from,
            });
        }
        match request.read(self.store.memory_reader(), &offsets) {
            Err(Error::NotInMemory) => {
                self.read(move |it| request.read(it.reader(), &offsets)).await
            }
            page => Ok(page?),
        }
    }
}

struct Receiver<'a> {
    broker: &'a Arc<Broker>,
    member: &'a Peer,
    connection: u32,
    request: &'a Receive,
    filter: Arc<Filter>,
}

/// Where a receive looks.
struct Places {
    group: Arc<Group>,
    topic: Arc<Topic>,
    /// The first queue of the group's retry topic, the topic's lane there, and then its own queues.
    queues: Vec<Queue>,
}

/// What a receive wants of a queue, given how that stood.
struct Wish {
    queue: Queue,
    standing: Standing,
    command: Command,
    /// Where the next wish may start without waiting for the answer to this one.
    until: Option<QueueOffset>,
    /// The messages, if it is known which it will get.
    deliveries: Vec<Delivery>,
}

impl Receiver<'_> {
    async fn run(
        &self,
        source: &super::members::Source,
    ) -> Result<Option<Undelivered>, LeaseError> {
        let deadline = Instant::now() + self.request.wait.min(LONGEST_WAIT);
        let (line, mut late_rounds) = (self.broker.leases.line(source), 0);
        // Whoever is refused should not wait in line to hear it.
        self.places().await?;
        while late_rounds < LATE_ROUNDS {
            let mut turn = timeout_at(deadline, line.lock()).await.ok();
            let number =
                turn.as_deref_mut().map_or(0, |turns| std::mem::replace(turns, *turns + 1));
            let (places, wishes) = self.wait_for_wishes(number, deadline).await?;
            if wishes.is_empty() {
                self.broker.traffic.count_pull(places.topic.id, &self.request.group, []);
                break;
            }
            let answer = self.ask(&places.group, wishes);
            drop(turn);
            let found = answer.await.map_err(|_| Failure::Stopping)??;
            if !found.leased.is_empty() {
                let deliveries = found.leased.iter().map(|it| &it.delivery);
                self.broker.traffic.count_pull(places.topic.id, &self.request.group, deliveries);
                return Ok(Some(found.unpacked().await?));
            }
            late_rounds += usize::from(Instant::now() >= deadline);
        }
        Ok(None)
    }

    /// There are no wishes only if the time is up.
    async fn wait_for_wishes(
        &self,
        turn: usize,
        deadline: Instant,
    ) -> Result<(Places, Vec<Wish>), LeaseError> {
        // A busy consumer finds messages at the first look, and need not sign up for arrivals.
        let mut is_idle = false;
        loop {
            let places = self.places().await?;
            let watched = places.queues.iter().filter(|_| is_idle);
            let arrivals: Vec<_> =
                watched.map(|&it| Box::pin(self.broker.arrivals.next(it))).collect();
            let wishes = self.wishes(&places, turn).await?;
            if !wishes.is_empty() || Instant::now() >= deadline {
                return Ok((places, wishes));
            }
            if std::mem::replace(&mut is_idle, true) {
                _ = timeout_at(deadline, select_all(arrivals)).await;
            }
        }
    }

    async fn places(&self) -> Result<Places, LeaseError> {
        let Self { broker, request: Receive { group, topic: name, queue, .. }, .. } = *self;
        // A change of users wakes whoever waits, and so ends a receive that is no longer allowed.
        let allowed = self.member.check_access(&broker.access, Need::consume(group, name));
        allowed.map_err(Refusal::Denied)?;
        loop {
            let topic =
                broker.store.topic(name).ok_or_else(|| Refusal::NoSuchTopic(name.clone()))?;
            if !topic.config.readable {
                return Err(LeaseError::NotReadable(name.clone()));
            }
            if let Some(queue) = queue.filter(|&id| topic.queue(id).is_none()) {
                return Err(Refusal::NoSuchQueue { topic: name.clone(), queue }.into());
            }
            let known = broker.store.group(group);
            if known.as_ref().is_some_and(|group| group.config.paused) {
                return Err(LeaseError::Paused(group.clone()));
            }
            if let Some(places) = known.and_then(|group| self.opened_places(group, topic)) {
                return Ok(places);
            }
            broker.check_protocol(group)?;
            broker.propose(OpenLeases { group: group.clone(), topic: name.clone() }).await?;
        }
    }

    fn opened_places(&self, group: Arc<Group>, topic: Arc<Topic>) -> Option<Places> {
        let retries = self.broker.store.topic(&names::retry_topic(&group.name))?;
        let lane = group.lanes.iter().position(|lane| *lane == topic.name)? + 1;
        let mut queues = vec![retries.queue(QueueId(0))?, retries.queue(QueueId(lane as u16))?];
        queues.extend(topic.queues().filter(|it| self.request.queue.is_none_or(|id| id == it.id)));
        let slots = self.broker.leases.slots.lock();
        let is_open = group.mode == Some(GroupMode::Leases)
            && queues.iter().all(|&queue| slots.contains_key(&(group.id, queue)));
        is_open.then_some(Places { group, topic, queues })
    }

    /// Goes through the queues until it has enough for a reply.
    async fn wishes(&self, places: &Places, turn: usize) -> Result<Vec<Wish>, Failure> {
        let (broker, group, unsorted) = (self.broker, &places.group, places.queues[0]);
        let (mut room, mut bytes) = (self.request.count.clamp(1, MOST_MESSAGES), 0);
        let mut wishes = Vec::new();
        let in_turn = places.queues.iter().cycle().skip(turn % places.queues.len());
        for &queue in in_turn.take(places.queues.len()) {
            let slot = broker.leases.slots.lock().get(&(group.id, queue)).map(|it| it.available());
            let Some(standing) = slot else { continue };
            let offsets = broker.store.offsets(queue);
            let from = standing.next.max(offsets.start);
            let wish = |command| Wish { queue, standing, command, until: None, deliveries: vec![] };
            match standing.supply {
                Supply::Blocked => {}
                Supply::New if from >= offsets.end => {}
                Supply::New if queue == unsorted => {
                    // Read here first, so that the writer finds them in the cache.
                    broker
                        .read_page(PageRequest::all(queue, from, SORTED_AT_ONCE as usize))
                        .await?;
                    wishes.push(wish(SortRetries(group.name.clone()).into()));
                }
                Supply::New => {
                    let page =
                        broker.read_page(self.page_request(places, queue, from, room)).await?;
                    let Page { deliveries, passed_over, next } = page;
                    room -= deliveries.len();
                    bytes += deliveries.iter().map(|it| it.message().body.len()).sum::<usize>();
                    let wanted = deliveries.iter().map(|it| it.offset).collect();
                    let lease =
                        Lease { terms: self.terms(queue), seen: from..next, wanted, passed_over };
                    let until = (!group.config.fifo).then_some(next);
                    wishes.push(Wish { until, deliveries, ..wish(lease.into()) });
                }
                Supply::Returned => {
                    wishes.push(wish(LeaseAgain { terms: self.terms(queue), count: room }.into()));
                    break;
                }
            }
            if room == 0 || bytes >= PAGE_BYTES {
                break;
            }
        }
        Ok(wishes)
    }

    fn page_request(
        &self,
        places: &Places,
        queue: Queue,
        from: QueueOffset,
        count: usize,
    ) -> PageRequest {
        let all = PageRequest::all(queue, from, count);
        // A retry has been wanted once, and is for whoever comes.
        if queue.topic != places.topic.id || *self.filter == Filter::All {
            return all;
        }
        let (Receive { group, topic, .. }, filter) = (self.request, self.filter.clone());
        let rivals = self.broker.clients.rival_filters(
            &self.broker.access,
            group,
            topic,
            &self.member.profile(),
            &filter,
        );
        PageRequest { filter, rivals, ..all }
    }

    fn terms(&self, queue: Queue) -> Terms {
        let (group, invisible) = (self.request.group.clone(), self.request.invisible);
        Terms { group, queue, client: self.member.name(), connection: self.connection, invisible }
    }

    /// Submits those `wishes` that no other receive has overtaken. A task of its own takes the
    /// answers, since they must be taken even if the consumer has gone by then.
    fn ask(
        &self,
        group: &Group,
        wishes: Vec<Wish>,
    ) -> oneshot::Receiver<Result<Undelivered, Failure>> {
        let (mut commands, mut asked) = (Vec::new(), Vec::new());
        // Held until they are queued, so that the writer sees wishes in the order of their offsets.
        let mut slots = self.broker.leases.slots.lock();
        for Wish { queue, standing, command, until, deliveries } in wishes {
            let slot = slots.get_mut(&(group.id, queue)).filter(|it| it.available() == standing);
            if let Some(slot) = slot {
                slot.ask(until);
                commands.push(command);
                asked.push((queue, deliveries));
            }
        }
        let outcomes = self.broker.submit(commands, 0);
        drop(slots);

        let (reply, answer) = oneshot::channel();
        let (broker, id) = (self.broker.clone(), group.id);
        let mut found = Undelivered { broker, group: group.name.clone(), leased: Vec::new() };
        self.broker.tasks.spawn(async move {
            let Ok(outcomes) = outcomes.await else { return };
            let mut result = Ok(());
            for ((queue, deliveries), outcome) in asked.into_iter().zip(outcomes) {
                let granted = match outcome {
                    Ok(Outcome::Lease(granted) | Outcome::LeaseAgain(granted)) => granted,
                    _ => None,
                };
                found.broker.answered(id, queue, granted.is_some());
                if let Some(granted) = granted {
                    result = result.and(found.add(queue, granted, deliveries).await);
                }
            }
            _ = reply.send(result.map(|()| found));
        });
        answer
    }
}
