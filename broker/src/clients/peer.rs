//! One connection, as the rest of the broker sees it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;
use halfmoon_protocol::filter::{Filter, FilterError};
use halfmoon_protocol::remoting::bodies::{self, ConsumeStyle, Sharing, StartFrom};
use halfmoon_protocol::remoting::{Frame, Language};
use halfmoon_protocol::{Name, QueueId, QueueOffset, Timestamp};
use halfmoon_store::tables::Group;
use halfmoon_store::{GroupId, Queue, TopicId};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::check_window::CheckWindow;
use crate::access::{Access, Caller, Denied, Need};
use crate::reads::Delivery;

/// How much may wait for a client that is not reading.
const NOTICE_BYTES: usize = 16 << 20;
/// How many queues one connection is watched on. Forgetting them can only miss a recreated topic.
const READ_QUEUES: usize = 50_000;

pub struct Peer {
    pub address: SocketAddr,
    /// `address` as text: the peer's name until it gives one.
    pub address_name: Name,
    pub checks: Mutex<CheckWindow>,
    caller: Mutex<Caller>,
    pub lessee: Mutex<crate::leases::Lessee>,
    profile: Mutex<Arc<Profile>>,
    redirects: Mutex<HashMap<(Name, Queue), Redirect>>,
    /// Which topic each name stood for when this consumer last used one of its queues.
    read_topics: Mutex<HashMap<(GroupId, Name, QueueId), TopicId>>,
    notices: mpsc::UnboundedSender<Notice>,
    notice_bytes: Arc<AtomicUsize>,
}

/// What a client has said of itself.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub client: Option<Name>,
    pub speaks: Speaks,
    pub language: Language,
    pub version: i16,
    pub heartbeat_at: Timestamp,
    /// Its producer groups, and the topics to which each has sent halves on this connection.
    pub produces: BTreeMap<Name, BTreeSet<Name>>,
    pub consumes: BTreeMap<Name, Membership>,
}

/// A client's protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Speaks {
    #[default]
    Remoting,
    Grpc,
}

/// How a client takes part in a consumer group.
#[derive(Clone, Debug)]
pub struct Membership {
    pub style: ConsumeStyle,
    pub sharing: Sharing,
    pub start: StartFrom,
    /// Whether it leases messages instead of pulling them.
    pub leases: bool,
    /// By topic.
    pub subscriptions: BTreeMap<Name, Subscription>,
}

#[derive(Clone, Debug)]
pub struct Subscription {
    pub as_sent: bodies::Subscription,
    /// A filter that cannot be parsed fails the pulls that need it.
    pub filter: Result<Arc<Filter>, FilterError>,
}

impl Profile {
    pub fn subscription(&self, group: &str, topic: &str) -> Option<&Subscription> {
        self.consumes.get(group)?.subscriptions.get(topic)
    }

    pub fn sends_to(&self, group: &str, topic: &str) -> bool {
        self.produces.get(group).is_some_and(|topics| topics.contains(topic))
    }
}

/// Something that the broker has to say unasked.
pub enum Notice {
    MembersChanged(Name),
    Check {
        half: Box<Delivery>,
        number: u32,
    },
    /// A request whose response someone waits for.
    Request(Box<Frame>, oneshot::Sender<Frame>),
}

impl Notice {
    fn bytes(&self) -> usize {
        256 + match self {
            Self::MembersChanged(_) => 0,
            Self::Check { half, .. } => half.message().body.len(),
            Self::Request(frame, _) => frame.body.len(),
        }
    }
}

/// The connection's end of a peer's notices.
pub struct Notices {
    receiver: mpsc::UnboundedReceiver<Notice>,
    bytes: Arc<AtomicUsize>,
}

impl Notices {
    pub async fn next(&mut self) -> Option<Notice> {
        self.receiver
            .recv()
            .await
            .inspect(|notice| _ = self.bytes.fetch_sub(notice.bytes(), Relaxed))
    }

    pub fn waiting_bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Refuses further notices, and gives those that were never sent.
    pub fn close(mut self) -> impl Iterator<Item = Notice> {
        self.receiver.close();
        std::iter::from_fn(move || self.receiver.try_recv().ok())
    }
}

/// An offset reset that this consumer has not followed yet.
struct Redirect {
    to: QueueOffset,
    is_told: bool,
}

impl Peer {
    pub fn new(address: SocketAddr) -> (Arc<Self>, Notices) {
        let (notices, receiver) = mpsc::unbounded_channel();
        let (checks, profile, redirects, read_topics, notice_bytes) = Default::default();
        let address_name = address.to_string().into();
        let peer = Self {
            address,
            address_name,
            checks,
            caller: Mutex::default(),
            lessee: Mutex::default(),
            profile,
            redirects,
            read_topics,
            notices,
            notice_bytes,
        };
        let bytes = peer.notice_bytes.clone();
        (Arc::new(peer), Notices { receiver, bytes })
    }

    /// The user that has signed on this connection, if any has.
    pub fn caller(&self) -> Caller {
        self.caller.lock().clone()
    }

    pub fn set_caller(&self, caller: Caller) {
        *self.caller.lock() = caller;
    }

    /// Succeeds if its user meets all of `needs` now.
    pub fn check_access<'a>(
        &self,
        access: &Access,
        needs: impl IntoIterator<Item = Need<'a>>,
    ) -> Result<(), Denied> {
        if access.is_open() { Ok(()) } else { access.check(&self.caller(), needs) }
    }

    pub fn profile(&self) -> Arc<Profile> {
        self.profile.lock().clone()
    }

    pub(super) fn edit_profile<T>(&self, edit: impl FnOnce(&mut Profile) -> T) -> T {
        edit(Arc::make_mut(&mut self.profile.lock()))
    }

    /// What history calls it: its client id, or else its address.
    pub fn name(&self) -> Name {
        self.profile.lock().client.as_ref().unwrap_or(&self.address_name).clone()
    }

    /// Whether it has gone, or has stopped reading.
    pub fn is_unreachable(&self) -> bool {
        self.notices.is_closed() || self.notice_bytes.load(Relaxed) > NOTICE_BYTES
    }

    /// Queues `notice`, or gives it back if the peer [is unreachable](Self::is_unreachable).
    pub fn notify(&self, notice: Notice) -> Result<(), Notice> {
        if self.is_unreachable() {
            return Err(notice);
        }
        self.notice_bytes.fetch_add(notice.bytes(), Relaxed);
        self.notices.send(notice).map_err(|unsent| unsent.0)
    }

    /// Sends the client a request, and gives its response if that comes within `patience`.
    pub async fn ask(&self, request: Frame, patience: std::time::Duration) -> Option<Frame> {
        let (reply, response) = oneshot::channel();
        self.notify(Notice::Request(request.into(), reply)).ok()?;
        tokio::time::timeout(patience, response).await.ok()?.ok()
    }

    /// Sends this member of `group` to `offsets` when it next pulls.
    pub fn redirect(&self, group: &Name, offsets: &[(Queue, QueueOffset)]) {
        let redirects = offsets
            .iter()
            .map(|&(queue, to)| ((group.clone(), queue), Redirect { to, is_told: false }));
        self.redirects.lock().extend(redirects);
    }

    /// Sends this member of `group` back to the start of `queue` if `topic` has been deleted and
    /// created again under it. The offset that it has would skip the new topic's first messages.
    pub fn redirect_if_recreated(&self, group: &Group, topic: &Name, queue: Queue) {
        let mut read_topics = self.read_topics.lock();
        if read_topics.len() >= READ_QUEUES {
            read_topics.clear();
        }
        let before = read_topics.insert((group.id, topic.clone(), queue.id), queue.topic);
        if before.is_some_and(|before| before != queue.topic) {
            self.redirect(&group.name, &[(queue, QueueOffset(0))]);
        }
    }

    /// Whether what it commits for `queue` dates from before a reset.
    pub fn is_redirected(&self, group: &Name, queue: Queue) -> bool {
        self.redirects.lock().contains_key(&(group.clone(), queue))
    }

    /// Where a pull must go instead. The consumer is told once, even if it is pulling from there,
    /// and its next pull shows that it has dropped what it had.
    pub fn redirect_pull(&self, group: &Name, queue: Queue) -> Option<QueueOffset> {
        let mut redirects = self.redirects.lock();
        let key = (group.clone(), queue);
        let redirect = redirects.get_mut(&key)?;
        if !std::mem::replace(&mut redirect.is_told, true) {
            return Some(redirect.to);
        }
        redirects.remove(&key);
        None
    }

    /// The consumer is asking for the stored offset, so it needs no telling.
    pub fn forget_redirect(&self, group: &Name, queue: Queue) {
        self.redirects.lock().remove(&(group.clone(), queue));
    }
}
