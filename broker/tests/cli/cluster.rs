//! Clusters of the real binary on loopback. `make test-faults` is the long test, with a network.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use halfmoon_client::Message;
use serde_json::Value;

use crate::harness::{Broker, FREE_PORTS, Shell, assert_says, eventually};

const SECRET: &str = "0123456789abcdef0123456789abcdef";

struct Nodes {
    shell: Shell,
    addresses: Vec<String>,
    running: Vec<Option<Broker>>,
}

impl Nodes {
    /// Room for four, of which the first three are listed. None is running.
    fn new() -> Self {
        let taken = [(); 4].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let addresses = taken.map(|port| port.local_addr().unwrap().to_string()).into();
        let shell = Shell::new();
        shell.write("secret", SECRET);
        Self { shell, addresses, running: (0..4).map(|_| None).collect() }
    }

    fn three() -> Self {
        let mut nodes = Self::new();
        (0..3).for_each(|node| nodes.start(node));
        nodes.await_voters(3);
        nodes
    }

    fn flags(&self, node: usize) -> String {
        let (_, port) = self.addresses[node].split_once(':').unwrap();
        format!(
            "--data-dir node{node} --cluster {} --cluster-port {port} --cluster-secret-file secret \
             --cluster-drain 1s",
            self.addresses[..3].join(",")
        )
    }

    /// Later commands go to this node.
    fn start(&mut self, node: usize) {
        self.running[node] = Some(self.shell.serve(&self.flags(node)));
    }

    fn node(&mut self, node: usize) -> &mut Broker {
        self.running[node].as_mut().unwrap()
    }

    fn talk_to(&mut self, node: usize) {
        let Broker { server, api, .. } = self.running[node].as_ref().unwrap();
        self.shell.export("HALFMOON_SERVER", server);
        self.shell.export("HALFMOON_API", api);
    }

    /// Waits until exactly this many nodes are in the cluster, all well, and gives the leader.
    fn await_voters(&self, count: usize) -> usize {
        let mut nodes = Vec::new();
        eventually("the nodes to vote", || {
            let status = self.shell.run("cluster status --json").stdout;
            let status: Value = serde_json::from_str(&status).unwrap_or_default();
            nodes = status["nodes"].as_array().cloned().unwrap_or_default();
            let is_well = |it: &Value| {
                it["role"] != "learner" && it["trouble"].is_null() && it["lag"].is_u64()
            };
            nodes.len() == count && nodes.iter().all(is_well)
        });
        let leader = nodes.iter().find(|node| node["role"] == "leader").unwrap();
        self.addresses.iter().position(|address| leader["address"] == **address).unwrap()
    }

    fn assert_holds(&self, topic: &str, bodies: &[&str]) {
        let read = self.shell.ok(&format!("consume {topic} --since 1h -n {}", bodies.len()));
        assert_says(&read, bodies);
    }
}

#[test]
fn a_single_broker_becomes_a_cluster_and_outlives_its_first_disk() {
    let mut nodes = Nodes::new();
    let mut alone = nodes.shell.serve("--data-dir node1");
    nodes.shell.ok("send orders from-before");
    // Enough to fill a segment of the journal.
    let large = Message::new(
        "bulk",
        std::iter::repeat_with(|| fastrand::u8(..)).take(3 << 20).collect::<Vec<_>>(),
    );
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = halfmoon_client::connect(&alone.server).await.unwrap();
        for _ in 0..23 {
            client.send(large.clone()).await.unwrap();
        }
    });
    nodes.shell.fails("cluster status", &["not in a cluster"]);
    assert!(alone.process.stop("TERM").success());

    (0..3).for_each(|node| nodes.start(node));
    nodes.await_voters(3);
    nodes.shell.ok("send orders from-after");
    assert!(nodes.node(1).process.stop("TERM").success());
    nodes.shell.fails(&format!("serve {FREE_PORTS} --data-dir node1"), &["belongs to a node"]);

    std::fs::remove_dir_all(nodes.shell.path("node1")).unwrap();
    nodes.start(1);
    nodes.await_voters(3);
    nodes.shell.ok(&format!("cluster transfer {}", nodes.addresses[1]));
    nodes.assert_holds("orders", &["from-before", "from-after"]);
    assert_says(&nodes.shell.ok("cluster verify"), &["All 3 nodes hold the same state"]);
}

#[test]
fn a_node_is_added_and_another_removed() {
    let mut nodes = Nodes::three();
    nodes.shell.ok("send orders kept");
    let new = nodes.addresses[3].clone();
    nodes.shell.fails(&format!("cluster add {new}"), &["cannot reach", "start it first"]);
    nodes.start(3);
    nodes.talk_to(0);
    nodes.shell.ok(&format!("cluster add {new}"));
    nodes.await_voters(4);

    nodes.shell.ok(&format!("cluster transfer {new}"));
    nodes.talk_to(3);
    nodes.shell.fails(&format!("cluster remove {new} --yes"), &["is the leader"]);
    nodes.shell.fails("cluster remove 127.0.0.1:1 --yes", &["has no node at 127.0.0.1:1"]);
    nodes.shell.ok(&format!("cluster remove {} --yes --why retired", nodes.addresses[0]));
    nodes.await_voters(3);
    nodes.shell.fails(&format!("cluster add {}", nodes.addresses[0]), &["empty --data-dir"]);
    nodes.assert_holds("orders", &["kept"]);
    assert_says(&nodes.shell.ok("audit"), &["add node", "transfer leadership", "retired"]);

    nodes.running[1] = None;
    eventually("a finding", || nodes.shell.run("doctor").stdout.contains("is away"));
    nodes.shell.fails(&format!("cluster remove {} --yes", nodes.addresses[2]), &["majority"]);
    nodes.running[2] = None;
    eventually("the last node to give up", || {
        nodes.shell.run("cluster status").stderr.contains("in touch with no leader")
    });
    nodes.shell.fails("topic create alone", &["no leader"]);
}

#[test]
fn the_rust_client_goes_on_at_once_when_the_node_that_it_uses_is_killed() {
    let mut nodes = Nodes::three();
    let leader = nodes.await_voters(3);
    let servers = [0, 1, 2].map(|step| nodes.node((leader + step) % 3).server.clone());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = halfmoon_client::connect(&servers.join(";")).await.unwrap();
        client.send(Message::new("orders", "before")).await.unwrap();
        let killed_at = Instant::now();
        nodes.running[leader] = None;
        client.send(Message::new("orders", "after")).await.unwrap();
        // Its own routine look-up comes after 20 s.
        assert!(killed_at.elapsed() < Duration::from_secs(15), "{:?}", killed_at.elapsed());
    });
    nodes.talk_to((leader + 1) % 3);
    nodes.assert_holds("orders", &["before", "after"]);
}

#[test]
fn a_change_of_leader_neither_fails_nor_repeats_a_send() {
    let mut nodes = Nodes::three();
    nodes.shell.ok("topic create orders --queues 1");
    let server = nodes.node(0).server.clone();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let stop = tokio_util::sync::CancellationToken::new();
    let options = halfmoon_client::ConnectOptions::new().retry_for(Duration::ZERO);
    let options = options.request_timeout(Duration::from_secs(30));
    let client = runtime.block_on(options.connect(&server)).unwrap();
    let senders = [(); 4].map(|()| {
        let (client, stop) = (client.clone(), stop.clone());
        runtime.spawn(async move {
            let mut offsets = Vec::new();
            while !stop.is_cancelled() {
                offsets.push(client.send(Message::new("orders", "one")).await.unwrap().offset());
            }
            offsets
        })
    });
    (0..3).for_each(|_| _ = nodes.shell.ok("cluster transfer"));
    stop.cancel();
    let offsets: BTreeSet<_> =
        senders.into_iter().flat_map(|it| runtime.block_on(it).unwrap()).collect();
    assert_eq!(offsets.last().map(|last| last + 1), Some(offsets.len() as u64));
}

#[test]
fn a_cluster_that_needs_users_gets_them_from_its_founder() {
    let mut nodes = Nodes::new();
    nodes.shell.export("HALFMOON_REQUIRE_USERS", "true");
    let secret = nodes.shell.ok("user add admin --admin --data-dir node0");
    (0..3).for_each(|node| nodes.start(node));
    eventually("a refusal", || nodes.shell.run("topic list").stderr.contains("has users"));
    nodes.shell.export("HALFMOON_USER", "admin");
    nodes.shell.export("HALFMOON_SECRET", secret.trim());
    nodes.await_voters(3);
    nodes.running[0] = None;
    nodes.shell.fails("user add other --admin --data-dir node0", &["belongs to a node"]);
    eventually("a send", || nodes.shell.run("send orders signed").status.success());
}

#[test]
fn nodes_that_cannot_be_one_cluster_say_why() {
    let mut nodes = Nodes::new();
    let serve = format!("serve {FREE_PORTS} {}", nodes.flags(0));
    nodes.shell.fails(&format!("serve {FREE_PORTS} --cluster 127.0.0.1:1"), &["openssl rand"]);
    nodes.shell.write("secret", "hunter2\n");
    nodes.shell.fails(&serve, &["short enough to guess"]);

    nodes.shell.write("secret", SECRET.to_uppercase());
    nodes.start(0);
    nodes.shell.write("secret", format!("\u{feff}{SECRET}\r\n"));
    nodes.start(1);
    eventually("a complaint", || nodes.node(1).process.log().contains("it has another secret"));

    for node in [0, 2] {
        nodes.running[node] = None;
        _ = std::fs::remove_dir_all(nodes.shell.path(&format!("node{node}")));
        nodes.shell.serve(&format!("--data-dir node{node}")).process.stop("TERM");
    }
    nodes.shell.write("secret", SECRET);
    nodes.start(0);
    nodes.start(2);
    eventually("a refusal", || {
        [0, 2].iter().any(|&it| nodes.node(it).process.log().contains("holds a broker's data"))
    });
}
