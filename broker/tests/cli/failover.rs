//! What clients see of a cluster while its nodes die, hang and restart.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use halfmoon_client::{ConnectOptions, Message};
use halfmoon_protocol::remoting::codes::request;
use halfmoon_protocol::remoting::{Frame, bodies, headers};
use halfmoon_protocol::{QueueId, Verdict};
use serde_json::json;
use tokio::runtime::Runtime;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::cluster::Nodes;
use crate::harness::eventually;
use crate::shop::give_up;
use crate::wire::{TOPIC, Wire, half, send, verdict};

fn lock(client: &str) -> Frame {
    let queue =
        bodies::BrokerQueue { topic: TOPIC.into(), broker: "broker-a".into(), queue: QueueId(0) };
    let lock =
        bodies::LockQueues { group: "packing".into(), client: client.into(), queues: vec![queue] };
    Frame::request(request::LOCK_QUEUES, &()).with_json(&lock)
}

fn is_granted(answer: Frame) -> bool {
    !answer.json::<bodies::LockedQueues>().unwrap().queues.is_empty()
}

#[test]
fn what_was_under_way_outlives_the_leader_on_the_same_connection() {
    const LETTERS: usize = 6;
    let mut nodes = Nodes::new();
    nodes.shell.export("HALFMOON_FIRST_CHECK", "1ms");
    nodes.shell.export("HALFMOON_CHECK_INTERVAL", "5s");
    (0..3).for_each(|node| nodes.start(node));
    let leader = nodes.await_voters(3);
    let follower = (leader + 1) % 3;
    nodes.talk_to(follower);
    nodes.shell.run_with_input("send orders", "order\n".repeat(LETTERS).as_bytes());
    give_up(nodes.node(follower), LETTERS);
    nodes.shell.ok("group create billing");

    let runtime = Runtime::new().unwrap();
    let mut wire = runtime.block_on(Wire::to(&nodes.node(follower).server));
    nodes.shell.ok("dlq replay shipping --all --rate 1 --detach -y");
    runtime.block_on(async {
        let open = wire.store(half("open")).await;
        assert_eq!(wire.check().await, (open, 1));
        assert!(is_granted(wire.call(lock("first")).await));
        let report = headers::SendBack {
            position: wire.store(send("failed", &[])).await,
            group: "billing".into(),
            delay_level: 1,
            ..Default::default()
        };
        wire.expect_success(Frame::request(request::SEND_BACK, &report)).await;

        nodes.running[leader] = None;
        assert!(!is_granted(wire.call(lock("second")).await));
        assert!(is_granted(wire.call(lock("first")).await));
        // A send makes this connection a producer's, as a heartbeat would.
        let later = wire.store(half("later")).await;
        wire.expect_success(verdict(later, "later", Some(Verdict::Rollback), false)).await;
        let check = loop {
            match wire.check().await {
                (position, number) if position == open => break number,
                _ => {}
            }
        };
        assert!(check > 1, "the checks were counted afresh");
        wire.expect_success(verdict(open, "open", Some(Verdict::Commit), true)).await;
    });
    nodes.shell.ok("job show 1 --follow");
    let group = nodes.shell.json("group show shipping");
    // It is owed each replay once and the two later messages, and none that it had got past.
    assert_eq!((&group["lag"], &group["dead_letters"]), (&json!(LETTERS + 2), &json!(0)));
    nodes.assert_holds("%RETRY%billing", &["failed"]);
}

#[test]
fn a_leader_without_its_followers_grants_nothing_until_they_are_back() {
    let mut nodes = Nodes::three();
    nodes.shell.ok("topic create orders");
    let leader = nodes.await_voters(3);
    let followers = [(leader + 1) % 3, (leader + 2) % 3];
    Runtime::new().unwrap().block_on(async {
        let mut wire = Wire::to(&nodes.node(leader).server).await;
        wire.store(send("before", &[])).await;
        followers.into_iter().for_each(|node| nodes.node(node).process.signal("STOP"));
        wire.write(lock("first")).await;
        wire.write(send("meanwhile", &[])).await;
        assert!(timeout(Duration::from_millis(1500), wire.response()).await.is_err());
        followers.into_iter().for_each(|node| nodes.node(node).process.signal("CONT"));
        assert!(is_granted(wire.response().await));
    });
}

#[test]
fn a_node_that_wakes_up_does_not_relay_a_half_that_was_committed_through_another() {
    let mut nodes = Nodes::three();
    let leader = nodes.await_voters(3);
    let sleeper = (leader + 1) % 3;
    Runtime::new().unwrap().block_on(async {
        let mut first = Wire::to(&nodes.node(sleeper).server).await;
        first.store(send("before", &[])).await;
        nodes.node(sleeper).process.signal("STOP");
        first.write(half("paid")).await;
        first.write(send("after", &[])).await;
        drop(first);
        let mut second = Wire::to(&nodes.node(leader).server).await;
        let position = second.store(half("paid")).await;
        second.expect_success(verdict(position, "paid", Some(Verdict::Commit), false)).await;
    });
    nodes.node(sleeper).process.signal("CONT");
    nodes.talk_to(leader);
    nodes.assert_holds("orders", &["before", "paid", "after"]);
    assert_eq!(nodes.shell.json("txn list"), json!([]));
}

#[test]
fn the_rust_client_goes_on_at_once_when_the_node_that_it_uses_is_killed() {
    let mut nodes = Nodes::three();
    let leader = nodes.await_voters(3);
    let servers = [0, 1, 2].map(|step| nodes.node((leader + step) % 3).server.clone());
    Runtime::new().unwrap().block_on(async {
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
fn a_transfer_or_a_planned_restart_neither_fails_nor_repeats_a_send() {
    let mut nodes = Nodes::three();
    nodes.shell.ok("topic create orders --queues 1");
    let server = nodes.node(0).server.clone();
    let (runtime, stop) = (Runtime::new().unwrap(), CancellationToken::new());
    let options = ConnectOptions::new().retry_for(Duration::ZERO);
    let options = options.request_timeout(Duration::from_secs(30));
    let client = runtime.block_on(options.connect(&server)).unwrap();
    let senders = [(); 4].map(|()| {
        let (client, stop) = (client.clone(), stop.clone());
        runtime.spawn(async move {
            let mut offsets = Vec::new();
            while !stop.is_cancelled() {
                offsets.push(client.send(Message::new("orders", "one")).await.unwrap().offset());
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            offsets
        })
    });
    for node in [1, 0, 2] {
        nodes.shell.ok(&format!("cluster transfer {}", nodes.addresses[node]));
        if node != 0 {
            assert!(nodes.node(node).process.stop("TERM").success());
            nodes.start(node);
        }
        nodes.await_voters(3);
    }
    stop.cancel();
    let offsets: BTreeSet<_> =
        senders.into_iter().flat_map(|it| runtime.block_on(it).unwrap()).collect();
    assert_eq!(offsets.last().map(|last| last + 1), Some(offsets.len() as u64));
}

#[test]
#[ignore = "it needs an election within 2.5 s; `make test-cluster` runs it"]
fn a_node_that_is_leaving_serves_if_it_is_elected() {
    let mut nodes = Nodes::new();
    (0..2).for_each(|node| nodes.start(node));
    let flags = nodes.flags(2).replace("--cluster-drain 1s", "--cluster-drain 10m");
    nodes.running[2] = Some(nodes.shell.serve(&flags));
    nodes.await_voters(3);
    nodes.shell.ok(&format!("cluster transfer {}", nodes.addresses[0]));
    let welcome = &nodes.node(2).welcome;
    let port = welcome.lines().find_map(|line| line.strip_prefix("  broker ")).unwrap().trim();
    let runtime = Runtime::new().unwrap();
    let mut wire = runtime.block_on(Wire::to(port));

    // The other follower misses this, so only the one that is leaving can be elected.
    nodes.running[1] = None;
    runtime.block_on(wire.store(send("before", &[])));
    nodes.node(2).process.signal("TERM");
    eventually("it to drain", || nodes.node(2).process.log().contains("relaying for up to"));
    nodes.node(2).process.signal("STOP");
    nodes.running[0] = None;
    nodes.start(1);
    nodes.node(2).process.signal("CONT");
    eventually("it to hand over", || nodes.node(2).process.log().contains("handing over"));
    eventually("a send", || nodes.shell.run("send orders after").status.success());
    nodes.assert_holds("orders", &["before", "after"]);
}
