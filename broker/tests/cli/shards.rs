//! Shards of the real binary on loopback, each of one node unless a test says otherwise.

use std::collections::BTreeSet;
use std::net::TcpListener;

use halfmoon_client::admin::Admin;
use halfmoon_client::{Message, Outcome};
use serde_json::{Value, json};

use crate::harness::{Broker, FREE_PORTS, Shell, assert_says, eventually};
use crate::shop::{Shop, keys};

const SECRET: &str = "0123456789abcdef0123456789abcdef";

struct Shards {
    shell: Shell,
    /// Each node's shard and address.
    nodes: Vec<(&'static str, String)>,
    running: Vec<Option<Broker>>,
}

impl Shards {
    /// A node for each name. None is running.
    fn of(names: &[&'static str]) -> Self {
        let taken: Vec<_> =
            names.iter().map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
        let addresses = taken.iter().map(|port| port.local_addr().unwrap().to_string());
        let mut shell = Shell::new();
        shell.write("secret", SECRET);
        shell.export("HALFMOON_FIRST_CHECK", "50ms");
        shell.export("HALFMOON_CHECK_INTERVAL", "200ms");
        shell.export("HALFMOON_MAX_CHECKS", "2");
        let nodes = names.iter().copied().zip(addresses).collect();
        Self { shell, nodes, running: names.iter().map(|_| None).collect() }
    }

    fn two() -> Self {
        let mut shards = Self::of(&["east", "west"]);
        (0..2).for_each(|node| shards.start(node));
        shards.await_all();
        shards
    }

    fn flags(&self, node: usize) -> String {
        let mut list = String::new();
        for (name, address) in &self.nodes {
            let named = format!("{name}=");
            list += &format!("{}{address},", if list.contains(&named) { "" } else { &named });
        }
        let (name, address) = &self.nodes[node];
        let (_, port) = address.split_once(':').unwrap();
        format!(
            "--data-dir node{node} --broker-name {name} --shards {list} --cluster-port {port} \
             --cluster-secret-file secret --cluster-drain 1s"
        )
    }

    /// Later commands go to this node.
    fn start(&mut self, node: usize) {
        self.running[node] = Some(self.shell.serve(&self.flags(node)));
    }

    fn node(&self, node: usize) -> &Broker {
        self.running[node].as_ref().unwrap()
    }

    fn talk_to(&mut self, node: usize) -> &Shell {
        let Broker { server, api, .. } = self.running[node].as_ref().unwrap();
        self.shell.export("HALFMOON_SERVER", server);
        self.shell.export("HALFMOON_API", api);
        &self.shell
    }

    /// Waits until every node has an answer from every shard.
    fn await_all(&mut self) {
        for node in 0..self.running.len() {
            let shell = self.talk_to(node);
            eventually("all shards", || {
                let ran = shell.run("cluster status");
                ran.status.success() && !ran.stdout.contains("It is away")
            });
        }
    }

    fn stop_west(&mut self) {
        self.running[1] = None;
        self.talk_to(0);
        eventually("west to leave the routes", || {
            self.node(0)
                .process
                .log()
                .rsplit("the shard west is ")
                .next()
                .unwrap()
                .starts_with("out")
        });
    }

    /// The shards that a new producer's sends reach through `node`.
    fn reached(&self, node: usize, topic: &str) -> BTreeSet<String> {
        let shop = Shop::open(self.node(node));
        let send = |_| shop.runtime.block_on(shop.client.send(Message::new(topic, "one"))).unwrap();
        (0..8).map(send).map(|sent| sent.broker().to_string()).collect()
    }

    /// The names in one shard's own list of topics or groups.
    fn names(&self, kind: &str, shard: &str) -> Vec<String> {
        column(&self.shell.json(&format!("{kind} list --shard {shard}")), "name")
    }
}

fn column(list: &Value, field: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|row| row[field].as_str().unwrap().to_owned()).collect()
}

fn sorted(mut texts: Vec<String>) -> Vec<String> {
    texts.sort();
    texts
}

#[test]
fn topics_and_groups_are_those_of_all_shards_through_either() {
    let mut shards = Shards::two();
    let created = shards.talk_to(0).json("topic create orders --queues 2");
    assert_eq!(column(&created["offsets"], "shard"), ["east", "east", "west", "west"]);
    for node in 0..2 {
        assert_eq!(Vec::from_iter(shards.reached(node, "orders")), ["east", "west"]);
    }
    let shell = shards.talk_to(1);
    assert_eq!(shell.json("topic list")[0]["messages"], 16);
    assert_eq!(shell.json("topic list --shard east")[0]["messages"], 8);
    assert_says(&shell.ok("topic show orders"), &["SHARD", "east", "west"]);
    assert_says(&shell.ok("status"), &["east, west"]);
    shell.fails("topic list --shard north", &["no shard north"]);
    shell.fails("backup -o copy.tar", &["of one shard", "--shard"]);
    shell.ok("backup -o copy.tar --shard east");

    assert_eq!(shell.ok("consume orders -g shipping -n 16 --raw").lines().count(), 16);
    assert_says(&shell.ok("group reset shipping --to start --yes"), &["repeats 16 messages"]);
    assert_eq!(shell.json("group list")[0]["lag"], 16);
    shell.ok("group set shipping --max-retries 3");
    assert_eq!(shell.json("group show shipping --shard east")["retries"]["max_retries"], 3);
    shell.fails("topic delete orders --yes", &["8 unconsumed messages", "--force"]);
    shell.ok("topic delete orders --yes --force");
    shell.ok("group delete shipping --yes --force");
    assert_eq!([shell.json("topic list"), shell.json("group list")], [json!([]), json!([])]);
    let audit = shell.json("audit --all");
    assert_eq!(column(&audit, "act").iter().filter(|act| *act == "delete_topic").count(), 2);

    shell.ok("send first-use hello");
    for shard in ["east", "west"] {
        eventually("the new topic", || shards.names("topic", shard) == ["first-use"]);
    }
}

#[test]
fn transactions_and_dead_letters_on_both_shards_are_repaired_in_one_job() {
    let mut shards = Shards::two();
    shards.talk_to(0).ok("topic create orders --queues 1");
    let (shop, shell) = (Shop::open(shards.node(1)), &shards.shell);
    let producer = shop.client.transactional_producer("shop", ["orders"], |half| async move {
        let is_known = half.keys().any(|key| key.starts_with("known"));
        Ok(if is_known { Outcome::Commit } else { Outcome::Unknown })
    });
    let producer = shop.runtime.block_on(producer).unwrap();
    for key in ["known-1", "known-2", "lost-1", "lost-2", "lost-3", "lost-4"] {
        drop(
            shop.runtime.block_on(producer.prepare(Message::new("orders", key).key(key))).unwrap(),
        );
    }
    let mut parked = Value::Null;
    eventually("four to be parked", || {
        parked = shell.json("txn list --state parked");
        keys(&parked).len() == 4 && shell.json("topic show orders")["messages"] == 2
    });
    assert_eq!(sorted(column(&parked, "shard")), ["east", "east", "west", "west"]);
    assert_eq!(keys(&shell.json("txn list -n 3")), keys(&parked)[..3]);

    let on = |shard| parked.as_array().unwrap().iter().find(|it| it["shard"] == shard).unwrap();
    let [east, west] = [&on("east")["id"], &on("west")["offset_id"]].map(|it| it.as_str().unwrap());
    assert_says(&shell.ok(&format!("msg trace {west}")), &["Shard", "west", "parked"]);
    shell.fails(&format!("txn commit {east} typo --yes"), &["no transaction has the id typo"]);
    shell.fails(&format!("txn commit {west} --shard east --yes"), &[west]);
    let job = shell.json(&format!("txn commit {east} {west} --yes"));
    assert_eq!((&job["done"], &job["state"]), (&json!(2), &json!("finished")));
    let results = shell.json(&format!("job show {} --results", job["id"]));
    assert_eq!(column(&results, "outcome"), ["done", "done"]);
    assert_says(&shell.ok("txn rollback --all --yes"), &["Rolled back 2 transactions"]);
    assert_eq!(column(&shell.json("job list"), "action"), ["rollback", "commit"]);

    shop.give_up(4);
    let letters = shell.json("dlq list shipping");
    assert_eq!(sorted(column(&letters, "shard")), ["east", "east", "west", "west"]);
    assert_eq!(shell.ok("dlq export shipping --format csv").lines().count(), 5);
    assert_eq!(shell.ok("dlq export shipping").lines().count(), 4);
    assert_says(&shell.run("doctor").stdout, &["east: ", "west: "]);
    shell.ok(&format!("dlq discard shipping {} --yes", column(&letters, "offset_id")[3]));
    assert_says(&shell.ok("dlq replay shipping --all --yes"), &["Replayed 3 dead letters"]);
    let replayed = shop.take(&mut shop.subscribe("shipping", "orders"), 3);
    assert_eq!(sorted(replayed), sorted(keys(&letters)[..3].iter().map(|&it| it.into()).collect()));
}

#[test]
fn a_shard_that_was_away_catches_up_and_drops_nothing_that_it_owes() {
    let mut shards = Shards::two();
    for topic in ["idle", "orders", "owing"] {
        shards.shell.ok(&format!("topic create {topic} --queues 1"));
    }
    shards.reached(0, "owing");
    shards.stop_west();
    assert_eq!(Vec::from_iter(shards.reached(0, "orders")), ["east"]);
    let shell = &shards.shell;
    assert_says(&shell.run("topic list").stderr, &["leaves out west"]);
    assert_says(&shell.run("doctor").stdout, &["The shard west is away"]);
    assert_says(&shell.ok("cluster status"), &["Shard east", "leader", "Shard west", "It is away"]);
    shell.fails("txn check --all --yes --shard west", &["the shard west does not answer"]);
    shell.fails("job cancel 1", &["the shard west does not answer"]);
    shell.ok("group create shipping");
    shell.fails("group reset shipping --topic orders --to now --yes", &["west does not answer"]);
    let strict = Admin::new(&shards.node(0).api).unwrap();
    let refusal = tokio::runtime::Runtime::new().unwrap().block_on(strict.topics()).unwrap_err();
    assert_says(&refusal.to_string(), &["the shard west does not answer"]);
    shell.ok("topic create new");
    shell.ok("topic set orders --retention 14d");
    shell.ok("topic delete idle --yes");
    shell.ok("topic delete owing --yes --force");

    shards.start(1);
    shards.await_all();
    eventually("west to catch up", || shards.names("topic", "west") == ["new", "orders", "owing"]);
    assert_eq!(shards.names("group", "west"), ["shipping"]);
    assert_eq!(shards.shell.json("topic show orders --shard west")["has_own_retention"], true);
    let shell = shards.talk_to(0);
    eventually("a finding", || {
        shell.run("doctor").stdout.contains("west: The topic owing is kept")
    });
    shell.ok("topic set owing --retention 14d");
    assert_eq!(shards.names("topic", "east"), ["new", "orders"]);
    assert_eq!(shards.shell.ok("consume owing -g late -n 4 --raw").lines().count(), 4);
    eventually("the topic to go", || shards.names("topic", "west") == ["new", "orders"]);
}

#[test]
fn a_broker_gains_a_shard_which_takes_its_topics_and_users() {
    let mut shards = Shards::of(&["old", "new"]);
    shards.shell.export("HALFMOON_REQUIRE_USERS", "true");
    let secret = shards.shell.ok("user add admin --admin --data-dir node0");
    shards.shell.ok("user add admin --admin --data-dir node1");
    shards.shell.export("HALFMOON_USER", "admin");
    shards.shell.export("HALFMOON_SECRET", secret.trim());
    let mut alone = shards.shell.serve("--data-dir node0 --broker-name old");
    shards.shell.ok("topic create orders --queues 1");
    assert!(alone.process.stop("TERM").success());
    // The newcomer is first, and its own first user gives way all the same.
    shards.start(1);
    shards.start(0);
    shards.await_all();
    assert_eq!(shards.names("topic", "new"), ["orders"]);

    let clerk = shards.talk_to(1).ok("user add clerk");
    shards.shell.ok("user grant clerk observe --topic orders");
    shards.shell.export("HALFMOON_USER", "clerk");
    shards.shell.export("HALFMOON_SECRET", clerk.trim());
    let shell = shards.talk_to(0);
    assert_eq!(column(&shell.json("topic show orders")["offsets"], "shard"), ["new", "old"]);
    shell.fails("topic list --shard new", &["lacks a permission"]);
    shell.fails("topic delete orders --yes", &["lacks a permission"]);
    shards.shell.export("HALFMOON_USER", "admin");
    shards.shell.export("HALFMOON_SECRET", secret.trim());
    shards.shell.ok("user remove clerk --yes");
    assert_eq!(column(&shards.talk_to(1).json("user list"), "name"), ["admin"]);
}

#[test]
fn a_new_shard_counts_lag_for_a_group_that_is_offline() {
    let mut shards = Shards::of(&["old", "new"]);
    let mut alone = shards.shell.serve("--data-dir node0 --broker-name old");
    shards.shell.ok("topic create orders --queues 1");
    shards.shell.ok("send orders hello");
    shards.shell.ok("consume orders -g shipping -n 1 --raw");
    assert!(alone.process.stop("TERM").success());
    (0..2).for_each(|node| shards.start(node));
    shards.await_all();
    eventually("the topic", || shards.names("topic", "new") == ["orders"]);
    eventually("both shards", || shards.reached(1, "orders").len() == 2);
    let stored = shards.shell.json("topic show orders --shard new")["messages"].clone();
    assert_ne!(stored, 0);
    eventually("the lag", || shards.shell.json("group list --shard new")[0]["lag"] == stored);
}

#[test]
fn a_replicated_shard_is_managed_and_reached_through_another() {
    let mut shards = Shards::of(&["east", "west", "west", "west"]);
    (0..4).for_each(|node| shards.start(node));
    shards.await_all();
    shards.talk_to(0).ok("topic create orders --queues 1");
    let next = format!("cluster transfer {} --shard west", shards.nodes[3].1);
    eventually("a transfer", || shards.shell.run(&next).status.success());
    shards.running[3] = None;
    eventually("west's next leader", || shards.shell.run("status --shard west").status.success());
    for node in 0..3 {
        eventually("both shards", || shards.reached(node, "orders").len() == 2);
    }
}

#[test]
fn shards_that_do_not_fit_together_say_why() {
    let mut shards = Shards::of(&["east", "west"]);
    let serve = |flags: &str| format!("serve {FREE_PORTS} --cluster-secret-file secret {flags}");
    let [one, other] = [0, 1].map(|node| shards.nodes[node].1.clone());
    let shell = &shards.shell;
    shell.fails(&serve(&format!("--shards {one}")), &["is in no shard"]);
    shell.fails(&serve(&format!("--shards a={one},a={other}")), &["its own name"]);
    shell.fails(&serve(&format!("--shards a={one},b={one}")), &["belongs to one shard"]);
    shell.fails(&serve(&format!("--shards a={one},b={other}")), &["no shard broker-a"]);
    let twin = format!("--shards broker-a={one},b={other} --cluster {other}");
    shell.fails(&serve(&twin), &["give each shard its own name"]);

    shards.start(0);
    let (_, port) = other.split_once(':').unwrap();
    let by_itself = format!("--cluster {other} --cluster-port {port} --cluster-secret-file secret");
    for (index, (secret, flags, complaint)) in [
        (SECRET.to_uppercase(), "--broker-name west", "it has another secret"),
        (SECRET.into(), "--broker-name east", "its --broker-name is east"),
        (SECRET.into(), "--broker-name west", "its --shards does not name east"),
        (SECRET.into(), "--broker-name west --cluster-name X", "its --cluster-name is X"),
    ]
    .into_iter()
    .enumerate()
    {
        shards.shell.write("secret", secret);
        let _other = shards.shell.serve(&format!("--data-dir other{index} {by_itself} {flags}"));
        let shell = shards.talk_to(0);
        eventually(complaint, || shell.run("cluster status").stdout.contains(complaint));
    }
}
