//! What one shard asks of another, and how that answers.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use halfmoon_protocol::Name;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::{Card, Listing, Peer, Shards, host_of};
use crate::broker::Broker;
use crate::cluster::Node;
use crate::cluster::channel::{Acceptance, Channel, Purpose, receive, send};
use crate::cluster::gateway::Pipe;
use crate::cluster::office::Spell;
use crate::ports::{Advertised, Origin, Protocol};

const ASK_EVERY: Duration = Duration::from_millis(500);
/// How long a request waits for another shard's election.
const HOLD: Duration = Duration::from_secs(3);

#[derive(Clone, Serialize, Deserialize)]
pub struct Call {
    to: Name,
    cluster: Name,
    wish: Wish,
}

/// A new variant goes last.
#[derive(Clone, Serialize, Deserialize)]
enum Wish {
    /// For the card, and the listing unless it has this digest.
    Card(Option<u64>),
    /// The same, once the shard has taken over what the caller lists.
    CatchUp(Option<u64>),
    /// For a connection to the leader's API.
    Api(Origin),
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Card(Card, Option<Listing>),
    /// The leader's address, if there is one that is ready.
    AskLeader(Option<String>),
}

impl Node {
    /// Keeps in touch with the other shards.
    pub(in crate::cluster) async fn watch_shards(self: &Arc<Self>) -> Infallible {
        if let Some(shards) = self.shards() {
            join_all(shards.others().map(|name| shards.hear(name, Wish::Card))).await;
            self.neighbours.surveyed.cancel();
            join_all(shards.others().map(|name| shards.keep_hearing(name))).await;
        }
        self.neighbours.surveyed.cancel();
        std::future::pending().await
    }

    /// Ends once routes can name the shards that are there.
    pub(in crate::cluster) async fn shards_surveyed(&self) {
        self.neighbours.surveyed.cancelled().await
    }

    /// Gives the channel back if it can take another call.
    pub(in crate::cluster) async fn answer_shard(
        self: &Arc<Self>,
        caller: Name,
        Call { to, cluster, wish }: Call,
        mut channel: Channel,
    ) -> io::Result<Option<Channel>> {
        let (name, cluster_name) = (&self.settings().broker_name, &self.settings().cluster_name);
        let shards = self.shards().filter(|shards| shards.others().any(|it| *it == caller));
        let acceptance: Acceptance = if to != *name {
            Err(format!("its --broker-name is {name}; give each shard its own, as in --shards"))
        } else if cluster != *cluster_name {
            Err(format!("its --cluster-name is {cluster_name}; give all shards the same"))
        } else if shards.is_none() {
            Err(format!("its --shards does not name {caller}; restart it with the same list"))
        } else {
            Ok(())
        };
        send(&mut channel, &acceptance).await?;
        let (Ok(()), Some(shards)) = (acceptance, shards) else { return Ok(None) };
        let reached = channel.get_ref().0.get_ref().local_addr()?;
        *self.neighbours.own_ip.lock() = Some(reached.ip().to_canonical());

        let broker = self.neighbours.broker.lock().upgrade();
        let known = match (wish, &broker) {
            (Wish::Api(origin), _) => {
                drop(broker);
                let relayed = self.office.take_relayed(Protocol::Http, origin, channel);
                return relayed.await.map(|()| None);
            }
            (Wish::CatchUp(known), Some(broker)) => {
                shards.hear(&caller, Wish::Card).await;
                shards.reconcile(broker).await.map_err(io::Error::other)?;
                known
            }
            (Wish::Card(known) | Wish::CatchUp(known), _) => known,
        };
        let leader = self.lead.borrow().leader().cloned();
        let reply = match (leader, broker, shards.own_listing()) {
            (Some(leader), Some(broker), Some(listing)) if leader.id == self.id => {
                let news = (known != Some(listing.digest)).then(|| Listing::clone(&listing));
                Reply::Card(card(&broker, leader.address), news)
            }
            (leader, ..) => {
                Reply::AskLeader(leader.filter(|it| it.id != self.id).map(|it| it.address))
            }
        };
        send(&mut channel, &reply).await.map(|()| Some(channel))
    }
}

fn card(broker: &Broker, leader: String) -> Card {
    let Advertised { host, port } = Advertised::of(&broker.settings, broker.addresses);
    Card {
        host: host.unwrap_or_else(|| host_of(&leader).into()),
        leader,
        remoting_port: port,
        grpc_port: broker.addresses.grpc.port(),
        is_offered_to_producers: broker.tuning.is_offered_to_producers(),
        id_address: broker.id_address(broker.addresses.broker.ip()),
    }
}

/// The first answer, or else each node's trouble, in an order that stays the same.
async fn first(
    mut asked: FuturesUnordered<impl Future<Output = Result<Peer, String>>>,
) -> Result<Peer, String> {
    let mut troubles = Vec::new();
    while let Some(answer) = asked.next().await {
        match answer {
            Ok(peer) => return Ok(peer),
            Err(trouble) => troubles.push(trouble),
        }
    }
    troubles.sort_unstable();
    Err(troubles.join(", "))
}

impl Shards {
    /// Has the other shards take over a change that was just made here, and names those that have not.
    pub async fn spread(&self, broker: &Broker) -> Vec<Name> {
        if self.reconcile(broker).await.is_err() {
            return self.others().cloned().collect();
        }
        let told = join_all(self.others().map(|name| self.tell(name))).await;
        self.others().zip(told).filter(|(_, is_told)| !is_told).map(|it| it.0.clone()).collect()
    }

    async fn tell(&self, name: &Name) -> bool {
        self.peer(name).is_ok() && self.hear(name, Wish::CatchUp).await
    }

    /// A connection to a shard's API, this one's included, or why there is none.
    pub async fn connect(&self, name: &Name, origin: Origin) -> Result<Box<dyn Pipe>, String> {
        if name == self.own_name() {
            let entered = self.0.office.enter(Protocol::Http, origin, Default::default()).await;
            return Ok(Box::new(entered.map_err(|error| error.to_string())?.1));
        }
        let began = Instant::now();
        loop {
            let (leader, wish) = (self.peer(name)?.card.leader, Wish::Api(origin.clone()));
            let entered = async {
                let mut channel = self.0.dialer.dial(&leader, None, self.call(name, wish)).await?;
                receive::<Spell>(&mut channel).await.map(|_| channel)
            };
            match crate::cluster::channel::within(HOLD, entered).await {
                Ok(channel) => return Ok(Box::new(channel)),
                Err(error) if began.elapsed() >= HOLD => return Err(format!("{leader}: {error}")),
                Err(_) => sleep(ASK_EVERY).await,
            }
        }
    }

    fn call(&self, to: &Name, wish: Wish) -> Purpose {
        let cluster = self.0.settings().cluster_name.clone();
        Purpose::Shard(Call { to: to.clone(), cluster, wish })
    }

    async fn keep_hearing(&self, name: &Name) {
        let mut last_told = None;
        loop {
            let trouble = self.peer(name).err();
            match &trouble {
                _ if Some(&trouble) == last_told.as_ref() => {}
                Some(trouble) => warn!("the shard {name} is out of the routes: {trouble}"),
                None => info!("the shard {name} is in the routes"),
            }
            last_told = Some(trouble);
            sleep(ASK_EVERY).await;
            self.hear(name, Wish::Card).await;
        }
    }

    /// Asks a shard's leader for its card, and says whether that came.
    async fn hear(&self, name: &Name, wish: fn(Option<u64>) -> Wish) -> bool {
        let heard = &self.0.neighbours.heard;
        let last = heard.lock().get(name).and_then(|it| it.last.clone()).map(|(_, peer)| peer);
        let (known, asked_at) = (last.as_ref().map(|peer| &peer.listing), Instant::now());
        let mut found = Err(String::new());
        if let Some(last) = &last {
            found = self.ask_leader(name, &last.card.leader, wish, known).await;
        }
        if found.is_err() {
            let nodes = self.0.settings().cluster.shards[name].iter();
            found =
                first(nodes.map(|node| self.ask_leader(name, node, wish, known)).collect()).await;
        }
        let mut heard = heard.lock();
        let heard = heard.entry(name.clone()).or_default();
        heard.trouble = found.as_ref().err().cloned();
        // A routine answer that was overtaken must not undo what the later one said.
        let is_newest = heard.last.as_ref().is_none_or(|(at, _)| *at <= asked_at);
        if let Some(peer) = found.ok().filter(|_| is_newest) {
            heard.last = Some((asked_at, peer));
        }
        heard.trouble.is_none()
    }

    async fn ask_leader(
        &self,
        name: &Name,
        node: &str,
        wish: fn(Option<u64>) -> Wish,
        known: Option<&Arc<Listing>>,
    ) -> Result<Peer, String> {
        let call = || self.call(name, wish(known.map(|listing| listing.digest)));
        let mut reply = self.0.dialer.ask(node, None, call()).await;
        if let Ok(Reply::AskLeader(Some(leader))) = reply {
            reply = self.0.dialer.ask(&leader, None, call()).await;
        }
        match reply.map_err(|error| format!("{node}: {error}"))? {
            Reply::Card(card, news) => {
                let listing = news.map(Arc::new).or(known.cloned()).unwrap_or_default();
                Ok(Peer { card, listing })
            }
            Reply::AskLeader(_) => Err(format!("{node}: it has no leader")),
        }
    }
}
