//! Clusters of the real binary on loopback. `make test-faults` is the long test, with a network.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use halfmoon_store::tables::Replication;
use serde_json::Value;

use crate::harness::{Broker, FREE_PORTS, Shell, assert_says, eventually};
use crate::retention::fill_a_segment;

const SECRET: &str = "0123456789abcdef0123456789abcdef";

pub struct Nodes {
    pub shell: Shell,
    pub addresses: Vec<String>,
    pub running: Vec<Option<Broker>>,
}

impl Nodes {
    /// Room for four, of which the first three are listed. None is running.
    pub fn new() -> Self {
        let taken = [(); 4].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let addresses = taken.map(|port| port.local_addr().unwrap().to_string()).into();
        let shell = Shell::new();
        shell.write("secret", SECRET);
        Self { shell, addresses, running: (0..4).map(|_| None).collect() }
    }

    pub fn three() -> Self {
        let mut nodes = Self::new();
        (0..3).for_each(|node| nodes.start(node));
        nodes.await_voters(3);
        nodes
    }

    pub fn flags(&self, node: usize) -> String {
        let (_, port) = self.addresses[node].split_once(':').unwrap();
        format!(
            "--data-dir node{node} --cluster {} --cluster-port {port} --cluster-secret-file secret \
             --cluster-drain 1s",
            self.addresses[..3].join(",")
        )
    }

    /// Later commands go to this node.
    pub fn start(&mut self, node: usize) {
        self.running[node] = Some(self.shell.serve(&self.flags(node)));
    }

    pub fn node(&mut self, node: usize) -> &mut Broker {
        self.running[node].as_mut().unwrap()
    }

    pub fn talk_to(&mut self, node: usize) {
        let Broker { server, api, .. } = self.running[node].as_ref().unwrap();
        self.shell.export("HALFMOON_SERVER", server);
        self.shell.export("HALFMOON_API", api);
    }

    /// Waits until exactly this many nodes are in the cluster, all well, and gives the leader.
    pub fn await_voters(&self, count: usize) -> usize {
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

    pub fn assert_holds(&self, topic: &str, bodies: &[&str]) {
        let read = self.shell.ok(&format!("consume {topic} --since 1h -n {}", bodies.len()));
        assert_says(&read, bodies);
    }

    fn first_segment(&self, node: usize) -> PathBuf {
        let segments = fs::read_dir(self.shell.path(&format!("node{node}/log"))).unwrap();
        segments.map(|file| file.unwrap().path()).min().unwrap()
    }

    /// Stops a node, and makes its store say that the cluster has this version of the rules.
    fn set_rules_version(&mut self, node: usize, version: u8) {
        self.running[node] = None;
        let dir = self.shell.path(&format!("node{node}"));
        let mut store = halfmoon_store::open(&dir, SystemTime::now().into()).unwrap();
        let mut row = store.get::<Replication>(&()).unwrap().unwrap().to_vec();
        row[0] = version;
        store.put::<Replication>(&(), &row.into());
        store.commit().unwrap();
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        for (address, node) in self.addresses.iter().zip(&self.running) {
            if let Some(node) = node.as_ref().filter(|_| std::thread::panicking()) {
                eprintln!("The log of {address}:\n{}", node.process.log());
            }
        }
    }
}

#[test]
fn a_node_that_lists_only_itself_grows_once_it_lists_the_others() {
    let mut nodes = Nodes::new();
    let alone = nodes.flags(0).replace(&nodes.addresses[..3].join(","), &nodes.addresses[0]);
    nodes.running[0] = Some(nodes.shell.serve(&alone));
    nodes.await_voters(1);
    nodes.start(1);
    nodes.talk_to(0);
    let add = format!("cluster add {}", nodes.addresses[1]);
    nodes.shell.fails(&add, &["second cluster", "restart"]);

    nodes.node(0).process.stop("TERM");
    nodes.start(0);
    nodes.await_voters(1);
    nodes.shell.ok(&add);
    nodes.await_voters(2);
}

#[test]
fn a_single_broker_becomes_a_cluster_and_outlives_its_first_disk() {
    let mut nodes = Nodes::new();
    let mut alone = nodes.shell.serve("--data-dir node1");
    nodes.shell.ok("send orders from-before");
    nodes.shell.fails("cluster status", &["not in a cluster"]);
    assert!(alone.process.stop("TERM").success());

    (0..3).for_each(|node| nodes.start(node));
    nodes.await_voters(3);
    nodes.shell.ok("send orders from-after");
    assert!(nodes.node(1).process.stop("TERM").success());
    nodes.shell.fails(&format!("serve {FREE_PORTS} --data-dir node1"), &["belongs to a node"]);

    fs::remove_dir_all(nodes.shell.path("node1")).unwrap();
    nodes.start(1);
    nodes.await_voters(3);
    nodes.shell.ok(&format!("cluster transfer {}", nodes.addresses[1]));
    nodes.assert_holds("orders", &["from-before", "from-after"]);
    assert_says(&nodes.shell.ok("cluster verify"), &["All 3 nodes hold the same state"]);
}

#[test]
#[ignore = "it copies 70 MB; `make test-cluster` runs it"]
fn an_interrupted_copy_is_resumed() {
    let mut nodes = Nodes::new();
    let mut alone = nodes.shell.serve("--data-dir node0");
    fill_a_segment(&alone);
    assert!(alone.process.stop("TERM").success());

    // What such a copy leaves: a whole file, part of one, and one that the leader no longer has.
    let incoming = nodes.shell.path("node1/cluster/incoming");
    ["log", "db"].iter().for_each(|part| fs::create_dir_all(incoming.join(part)).unwrap());
    let whole = incoming.join("log").join(nodes.first_segment(0).file_name().unwrap());
    fs::copy(nodes.first_segment(0), &whole).unwrap();
    let whole = fs::File::open(whole).unwrap();
    fs::write(incoming.join("db/CURRENT"), "MANI").unwrap();
    fs::write(incoming.join("db/gone"), "").unwrap();

    (0..3).for_each(|node| nodes.start(node));
    nodes.await_voters(3);
    let installed = fs::metadata(nodes.first_segment(1)).unwrap();
    assert_eq!(installed.ino(), whole.metadata().unwrap().ino(), "it was sent again");
    assert!(!nodes.shell.path("node1/db/gone").exists());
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
fn a_cluster_that_needs_users_gets_them_from_its_founder() {
    let mut nodes = Nodes::new();
    nodes.shell.export("HALFMOON_REQUIRE_USERS", "true");
    let secret = nodes.shell.ok("user add admin --admin --data-dir node0");
    (0..3).for_each(|node| nodes.start(node));
    eventually("a refusal", || nodes.shell.run("topic list").stderr.contains("has users"));
    nodes.shell.export("HALFMOON_USER", "admin");
    nodes.shell.export("HALFMOON_SECRET", secret.trim());
    let leader = nodes.await_voters(3);
    let follower = (leader + 1) % 3;
    nodes.talk_to(follower);
    let over_tls = format!("--tls-ca node{follower}/tls/ca.pem");
    let secret = nodes.shell.ok(&format!("user add second --admin {over_tls}"));
    nodes.shell.export("HALFMOON_USER", "second");
    nodes.shell.export("HALFMOON_SECRET", secret.trim());

    nodes.running[leader] = None;
    let offline = format!("user add other --admin --data-dir node{leader}");
    nodes.shell.fails(&offline, &["belongs to a node"]);
    nodes.shell.ok(&format!("send orders signed {over_tls}"));
    eventually("a backup", || nodes.shell.run("backup --output all.tar").status.success());
    nodes.shell.ok("restore all.tar --to restored");
    let _alone = nodes.shell.serve("--data-dir restored");
    nodes.assert_holds("orders", &["signed"]);
}

#[test]
fn sends_are_refused_while_a_follower_has_no_room() {
    let mut nodes = Nodes::three();
    let leader = nodes.await_voters(3);
    let follower = (leader + 1) % 3;
    let ballast = nodes.shell.path(&format!("node{follower}/ballast"));
    eventually("the follower's ballast", || ballast.exists());
    nodes.running[follower] = None;
    // A reserve that is larger than any disk.
    let flags = nodes.flags(follower) + " --disk-reserve 1000PB";
    nodes.running[follower] = Some(nodes.shell.serve(&flags));
    nodes.talk_to(leader);
    eventually("a refusal", || nodes.shell.run("send orders no").stderr.contains("nearly full"));
    let finding = format!("The disk of the node {} is nearly full", nodes.addresses[follower]);
    eventually("a finding", || nodes.shell.run("doctor").stdout.contains(&finding));
    assert_says(&nodes.shell.ok("cluster status"), &["its disk is nearly full"]);

    nodes.running[follower] = None;
    eventually("a send", || nodes.shell.run("send orders yes").status.success());
}

#[test]
fn the_rules_are_raised_once_every_node_has_them_and_then_shut_out_an_older_release() {
    let mut nodes = Nodes::three();
    (0..3).for_each(|node| nodes.set_rules_version(node, 0));
    (0..2).for_each(|node| nodes.start(node));
    let version = |nodes: &Nodes| {
        let status = nodes.shell.run("cluster status --json").stdout;
        serde_json::from_str::<Value>(&status).unwrap_or_default()["rules_version"].as_u64()
    };
    eventually("a leader", || version(&nodes).is_some());
    nodes.shell.ok("send orders meanwhile");
    assert_eq!(version(&nodes), Some(0));
    nodes.start(2);
    eventually("the new rules", || version(&nodes) >= Some(1));

    nodes.set_rules_version(2, 127);
    nodes.talk_to(0);
    let mut older = nodes.shell.start(&format!("serve {FREE_PORTS} {}", nodes.flags(2)));
    nodes.shell.ok("send orders beyond-it");
    eventually("it to stop", || older.child.try_wait().unwrap().is_some());
    assert_says(&older.log(), &["version 127 of the rules", "upgrade Halfmoon"]);
}

#[test]
#[ignore = "it replicates 70 MB; `make test-cluster` runs it"]
fn retention_frees_every_nodes_disk() {
    let mut nodes = Nodes::new();
    nodes.shell.export("HALFMOON_RETENTION", "1s");
    (0..3).for_each(|node| nodes.start(node));
    nodes.await_voters(3);
    nodes.shell.ok("topic create orders");
    nodes.shell.ok("topic set orders --retention 1h");
    nodes.shell.ok("send orders kept");
    let segments = [0, 1, 2].map(|node| nodes.first_segment(node));
    fill_a_segment(nodes.node(0));
    // A topic that no group has read is spared.
    nodes.shell.ok("group create analytics");
    nodes.shell.ok("group reset analytics --topic bulk --to now --yes");
    eventually("the segments to be deleted", || !segments.iter().any(|it| it.exists()));
    nodes.shell.ok("cluster transfer");
    nodes.assert_holds("orders", &["kept"]);
    assert_says(&nodes.shell.ok("cluster verify"), &["All 3 nodes hold the same state"]);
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
        _ = fs::remove_dir_all(nodes.shell.path(&format!("node{node}")));
        nodes.shell.serve(&format!("--data-dir node{node}")).process.stop("TERM");
    }
    nodes.shell.write("secret", SECRET);
    nodes.start(0);
    nodes.start(2);
    eventually("a refusal", || {
        [0, 2].iter().any(|&it| nodes.node(it).process.log().contains("holds a broker's data"))
    });
}
