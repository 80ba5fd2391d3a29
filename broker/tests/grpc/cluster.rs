//! Calls through the nodes of a cluster.

use std::net::TcpListener;
use std::time::Duration;

use futures_util::future::join_all;
use halfmoon_protocol::api::{NodeRole, Transfer};
use halfmoon_protocol::grpc::{Code, Resolution, Status};
use tempfile::NamedTempFile;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::harness::{Broker, TOPIC, at_once, eventually, half, message, simple};

const SEATS: usize = 4;

/// Once all three vote and answer, the place of the leader among `addresses`.
async fn leader(through: &Broker, addresses: &[String]) -> Option<usize> {
    let cluster = through.admin().cluster().await.ok().filter(|it| it.spare_nodes == 1)?;
    let leader = cluster.nodes.iter().find(|node| node.role == NodeRole::Leader)?;
    addresses.iter().position(|address| *address == leader.address)
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_keep_their_seats_on_any_node_and_their_work_under_a_new_leader() {
    let secret = NamedTempFile::new().unwrap();
    std::fs::write(&secret, "0123456789abcdef0123456789abcdef").unwrap();
    let taken = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let ports = taken.map(|port| port.local_addr().unwrap().port());
    let addresses = ports.map(|port| format!("127.0.0.1:{port}"));
    let start = async |port| {
        let adjust = |settings: &mut halfmoon::Settings| {
            settings.max_connections = SEATS;
            settings.cluster.nodes = addresses.to_vec();
            settings.cluster.port = port;
            settings.cluster.secret_file = Some(secret.path().into());
            settings.cluster.drain = Duration::ZERO;
        };
        Broker::start_with(adjust).await
    };
    let nodes = join_all(ports.map(start)).await;
    eventually(async || leader(&nodes[0], &addresses).await.is_some()).await;

    for node in &nodes {
        let client = node.client("sender").await;
        client.send(message("first")).await;
        let mut strangers = Vec::new();
        for _ in 0..SEATS {
            strangers.push(TcpStream::connect(node.addresses.grpc).await.unwrap());
        }
        assert_eq!(strangers[0].read(&mut [0]).await.unwrap(), 0);
        client.send(message("second")).await;
    }

    let old = leader(&nodes[0], &addresses).await.unwrap();
    let (new, follower) = ((old + 1) % 3, &nodes[(old + 2) % 3]);
    let client = follower.client("shop").await;
    let open = client.send(half("paid")).await.transaction_id;
    let mut leased = Vec::new();
    while leased.len() < 6 {
        leased.extend(client.try_receive(simple(TOPIC)).await.1);
    }
    let to = Some(addresses[new].clone());
    follower.admin().transfer_leadership(&Transfer { to }).await.unwrap();
    eventually(async || leader(follower, &addresses).await.is_some_and(|it| it != old)).await;

    let client = follower.client("shop").await;
    assert_eq!(client.try_receive(at_once(simple(TOPIC))).await.1, []);
    assert_eq!(client.ack(&leased[0]).await, Status::ok());
    assert_eq!(client.end(&open, Resolution::Commit).await, Code::Ok);
    assert_eq!(client.receive(simple(TOPIC)).await.body, "paid");
}
