//! Being one more broker of an Apache RocketMQ cluster: keeping each of its name servers told of
//! this broker's address and topics.
//!
//! A name server forgets a broker whose connection closes or that is silent for two minutes. Each
//! has a task of its own, so one that is down holds up neither the others nor the broker.

use std::io;

use std::sync::Arc;
use std::time::Duration;

use halfmoon_client::{Direct, RequestError};
use halfmoon_protocol::Name;
use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::bodies::{BrokerAddresses, Route};
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::headers::TopicName;
use halfmoon_protocol::remoting::tools::headers::RegisterBroker;
use halfmoon_protocol::remoting::tools::{DataVersion, Registration};
use tokio::net::UdpSocket;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::broker::Broker;
use crate::offers;
use crate::ports::Advertised;
use crate::writer::now;

const REGISTER_EVERY: Duration = Duration::from_secs(30);
/// How soon a change is passed on. A burst of changes is passed on together.
const LOOK_EVERY: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(6);
/// How long a name server can delay a stop.
const FAREWELL: Duration = Duration::from_secs(2);
/// A topic that every Apache broker has, so its route lists them all.
const EVERY_BROKERS_TOPIC: &str = "SELF_TEST_TOPIC";

#[derive(Debug, thiserror::Error)]
enum Trouble {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("there is no way to it ({0}); check its address in --name-servers")]
    NoWay(#[from] io::Error),
    #[error(
        "it has a broker named {name} at {address}, whose clients would be sent here; \
         restart with a different --broker-name"
    )]
    NameTaken { name: Name, address: String },
    #[error("it has the broker {name} at {address} already; restart with a different --advertise")]
    AddressTaken { name: Name, address: String },
    #[error(
        "this broker listens on loopback, which clients on other machines cannot reach; \
         restart with a different --listen, or with --advertise"
    )]
    OnlyLoopback,
}

/// Keeps `broker` registered with the name server at `address` until `stop`, then unregisters it.
pub async fn maintain(broker: Arc<Broker>, address: String, stop: CancellationToken) {
    let server = Direct::new(&address, PATIENCE);
    let mut name_server = NameServer { broker, server, registered: None, body: Default::default() };
    stop.run_until_cancelled(name_server.keep_told()).await;
    if let Some(header) = &name_server.registered {
        // If this fails, the end of the connection says the same.
        let farewell = Frame::request(request::UNREGISTER_BROKER, header);
        _ = timeout(FAREWELL, name_server.server.call(farewell)).await;
    }
}

struct NameServer {
    broker: Arc<Broker>,
    server: Direct,
    /// What it has last accepted, unless something has failed since.
    registered: Option<RegisterBroker>,
    body: Registration,
}

impl NameServer {
    async fn keep_told(&mut self) {
        let mut warned_of = None;
        loop {
            let (told, due) = (self.state(), Instant::now() + REGISTER_EVERY);
            let outcome = self.register().await;
            let name_server = self.server.address();
            match outcome {
                Ok(header) => {
                    if self.registered.is_none() {
                        info!(name_server, address = header.address, "registered");
                    }
                    (self.registered, warned_of) = (Some(header), None);
                    while self.state() == told && self.server.is_connected() && Instant::now() < due
                    {
                        sleep(LOOK_EVERY).await;
                    }
                    sleep(LOOK_EVERY).await;
                }
                Err(trouble) => {
                    let kind = Some(std::mem::discriminant(&trouble));
                    if std::mem::replace(&mut warned_of, kind) != kind {
                        warn!(name_server, "cannot register, and will keep trying: {trouble}");
                    }
                    self.registered = None;
                    sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    /// Changes whenever the offers may have.
    fn state(&self) -> (u64, bool) {
        (self.broker.store.catalog().revision, self.broker.tuning.is_offered_to_producers())
    }

    async fn register(&mut self) -> Result<RegisterBroker, Trouble> {
        let address = self.own_address().await?;
        self.check_for_clash(&address).await?;
        let (table, offers) = (&mut self.body.topics, offers::all(&self.broker));
        // A new version undoes an operator's `wipeWritePerm`, so only a real change makes one.
        if table.topic_config_table != offers {
            let counter = table.data_version.counter + 1;
            table.data_version = DataVersion { timestamp: now(), counter };
            table.topic_config_table = offers;
        }
        let header = RegisterBroker {
            cluster: self.broker.settings.cluster_name.clone(),
            broker: self.broker.settings.broker_name.clone(),
            address,
            id: 0,
            replication_address: Some(String::new()),
            compressed: false,
        };
        let request = Frame::request(request::REGISTER_BROKER, &header).with_json(&self.body);
        self.server.call(request).await?;
        Ok(header)
    }

    /// What was advertised, or else the address on which this machine reaches the name server.
    async fn own_address(&self) -> Result<String, Trouble> {
        let advertised = Advertised::of(&self.broker.settings, self.broker.addresses);
        let bound = self.broker.addresses.broker;
        if advertised.host.is_some() {
            return Ok(advertised.to_dial(bound.ip()));
        }
        let mut found = tokio::net::lookup_host(self.server.address()).await?;
        let ip = if bound.ip().is_unspecified() {
            // Connecting a UDP socket sends nothing, but chooses the interface.
            let socket = UdpSocket::bind((bound.ip(), 0)).await?;
            socket.connect(&*found.collect::<Vec<_>>()).await?;
            socket.local_addr()?.ip().to_canonical()
        } else if bound.ip().is_loopback() && !found.any(|server| server.ip().is_loopback()) {
            return Err(Trouble::OnlyLoopback);
        } else {
            bound.ip()
        };
        Ok(advertised.to_dial(ip))
    }

    /// A name server gives a name to whoever registered it last. Consumers would then read this
    /// broker's queues at the other one's offsets. The default name is a common one, and a copied
    /// `broker.conf` has the other broker's name and address.
    async fn check_for_clash(&self, own_address: &str) -> Result<(), Trouble> {
        let own_name = &self.broker.settings.broker_name;
        for topic in [EVERY_BROKERS_TOPIC.into(), own_name.clone()] {
            let asked = self.server.json(Frame::request(request::ROUTE, &TopicName { topic }));
            let Route { brokers, .. } = match asked.await {
                Err(RequestError::Refused { code: response::TOPIC_NOT_FOUND, .. }) => continue,
                route => route?,
            };
            for BrokerAddresses { name, addresses, .. } in brokers {
                for address in addresses.into_values() {
                    match (name == *own_name, address == own_address) {
                        (true, false) => return Err(Trouble::NameTaken { name, address }),
                        (false, true) => return Err(Trouble::AddressTaken { name, address }),
                        _ => {}
                    }
                }
            }
        }
        Ok(())
    }
}
