//! Pulls, which are held until there is something to answer with.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use halfmoon_protocol::filter::Filter;
use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::bodies::{ConsumeStyle, Sharing};
use halfmoon_protocol::remoting::codes::response;
use halfmoon_protocol::remoting::headers::{Pull, Pulled};
use halfmoon_protocol::{Name, QueueOffset, names};
use halfmoon_store::Error;
use halfmoon_store::tables::{GroupMode, Offsets};
use tokio::time::{Instant, timeout_at};

use super::{Rejection, Reply, Session};
use crate::access::Need;
use crate::broker::Failure;
use crate::reads::{Page, PageRequest};
use crate::rules::{JoinGroup, PassOver, Refusal};

const MOST_MESSAGES: i32 = 1024;
const LONGEST_HOLD: Duration = Duration::from_secs(60);

impl Session {
    pub fn pull(self: &Arc<Self>, pull: Pull) -> Result<Reply, Rejection> {
        let store = &self.broker.store;
        names::Kind::ConsumerGroup.validate(&pull.group)?;
        let topic =
            store.topic(&pull.topic).ok_or_else(|| Refusal::NoSuchTopic(pull.topic.clone()))?;
        let no_queue = || Refusal::NoSuchQueue { topic: pull.topic.clone(), queue: pull.queue };
        let queue =
            self.consumed_queue(&pull.group, &pull.topic, pull.queue).ok_or_else(no_queue)?;
        if !topic.config.readable {
            let why =
                format!("the topic {} is closed to consumers; give it read permission", pull.topic);
            return Err(Rejection::new(response::NO_PERMISSION, why));
        }
        let group = store.group(&pull.group);
        if group.as_ref().is_some_and(|group| group.config.paused) {
            let why = format!("the group {} is paused; enable its consumption", pull.group);
            return Err(Rejection::new(response::NO_PERMISSION, why));
        }
        if group.is_some_and(|group| group.mode == Some(GroupMode::Leases)) {
            // A consumer that has sent a heartbeat has taken the group over already.
            self.check_protocol(&pull.group)?;
            let (group, mode) = (pull.group.clone(), GroupMode::WithoutRetries);
            drop(self.broker.propose(JoinGroup { group, mode }));
        }
        let filter = self.filter(&pull)?;
        if let (true, Ok(offset)) = (pull.flags.commits, pull.commit_offset.try_into()) {
            self.commit_unawaited(&pull.group, queue, QueueOffset(offset));
        }

        let hold = pull.wait_millis.try_into().ok().filter(|_| pull.flags.may_wait);
        let deadline = Instant::now() + Duration::from_millis(hold.unwrap_or(0)).min(LONGEST_HOLD);
        let request = PageRequest {
            queue,
            from: QueueOffset(pull.offset.try_into().unwrap_or(0)),
            max_messages: pull.max_messages.clamp(1, MOST_MESSAGES) as usize,
            filter,
            rivals: Vec::new(),
        };
        Ok(Reply::later(self.clone().hold(pull.group, pull.topic, request, deadline)))
    }

    /// The subscription of the connection that pulls, so that no member's replaces another's.
    fn filter(&self, pull: &Pull) -> Result<Arc<Filter>, Rejection> {
        if pull.flags.has_subscription {
            let expression = pull.expression.as_deref().unwrap_or_default();
            return Ok(Filter::parse(pull.expression_type.as_deref(), expression)?.into());
        }
        let waiting =
            |code| Rejection::new(code, "the subscription is not known yet; send a heartbeat");
        match self.peer.profile().subscription(&pull.group, &pull.topic) {
            None => Err(waiting(response::SUBSCRIPTION_NOT_FOUND)),
            Some(known) if known.as_sent.version < pull.subscription_version => {
                Err(waiting(response::SUBSCRIPTION_NOT_LATEST))
            }
            Some(known) => Ok(known.filter.clone()?),
        }
    }

    async fn hold(
        self: Arc<Self>,
        group: Name,
        topic: Name,
        mut request: PageRequest,
        deadline: Instant,
    ) -> Result<Frame, Rejection> {
        let (broker, queue) = (&self.broker, request.queue);
        loop {
            self.check_access(Need::consume(&group, &topic))?;
            let offsets = broker.store.offsets(queue);
            let answer = |code, next| {
                let (min, max) = (offsets.start, offsets.end);
                Frame::response(code, &Pulled { next, min, max, suggested_broker: 0 })
            };
            let redirected = match self.peer.redirect_pull(&group, queue) {
                None => self.place_after_restore(&group, &request).await?,
                redirected => redirected,
            };
            let from = redirected.unwrap_or(request.from).clamp(offsets.start, offsets.end);
            if redirected.is_some() || from != request.from {
                return Ok(answer(response::PULL_OFFSET_MOVED, from));
            }
            if from == offsets.end {
                let arrival = broker.arrivals.next(queue);
                // A revocation wakes only the pulls that wait by then.
                self.check_access(Need::consume(&group, &topic))?;
                let has_grown = broker.store.offsets(queue).end != offsets.end;
                if has_grown || timeout_at(deadline, arrival).await.is_ok() {
                    continue;
                }
                broker.traffic.count_pull(queue.topic, &group, &[]);
                return Ok(answer(response::PULL_NOTHING_NEW, from));
            }

            request.rivals = self.rivals(&group, &topic, &request.filter);
            let Page { deliveries, passed_over, next } = self.read_page(&request, &offsets).await?;
            broker.traffic.count_pull(queue.topic, &group, &deliveries);
            if !passed_over.is_empty() {
                // The consumer will commit past these, so their dead letters must be durable first.
                broker.propose(PassOver { group, positions: passed_over }).await?;
            }
            return Ok(match deliveries.is_empty() {
                true => answer(response::PULL_NOTHING_MATCHED, next),
                false => {
                    answer(response::SUCCESS, next).with_body(self.records(deliveries, &topic))
                }
            });
        }
    }

    /// Where a consumer goes on whose offset is from before the store was restored or repaired.
    async fn place_after_restore(
        &self,
        group: &Name,
        request: &PageRequest,
    ) -> Result<Option<QueueOffset>, Rejection> {
        // 0 asks for the oldest message in any store.
        if !(1..self.broker.store.first_offset().0).contains(&request.from.0) {
            return Ok(None);
        }
        let Some(group) = self.broker.store.group(group) else { return Ok(None) };
        let key = (group.id, request.queue);
        self.read(move |store| store.get::<Offsets>(&key)).await
    }

    /// In a clustering push group, what one member skips no other member ever sees.
    fn rivals(&self, group: &str, topic: &str, own: &Filter) -> Vec<Arc<Filter>> {
        if *own == Filter::All {
            return Vec::new();
        }
        let profile = self.peer.profile();
        match profile.consumes.get(group).map(|member| (member.style, member.sharing)) {
            Some((ConsumeStyle::Push, Sharing::Clustering)) => {
                self.broker.clients.rival_filters(&self.broker.access, group, topic, &profile, own)
            }
            _ => Vec::new(),
        }
    }

    async fn read_page(
        &self,
        request: &PageRequest,
        offsets: &Range<QueueOffset>,
    ) -> Result<Page, Rejection> {
        match request.read(self.broker.store.memory_reader(), offsets) {
            Err(Error::NotInMemory) => {}
            page => return Ok(page.map_err(Failure::from)?),
        }
        let (request, offsets) = (request.clone(), offsets.clone());
        self.read(move |store| request.read(store.reader(), &offsets)).await
    }
}
