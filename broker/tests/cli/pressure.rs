//! Clients that stop reading, stop writing or only sit there cost bounded memory and hurt nobody else.

use std::time::Duration;

use halfmoon_protocol::credentials::SigningKey;
use halfmoon_protocol::limits::{BODY_BYTES, FRAME_BYTES};
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::headers::{Pull, TopicName};
use halfmoon_protocol::remoting::{Frame, PullFlags};
use halfmoon_protocol::{Credentials, Verdict, names};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{Broker, Shell, assert_says, eventually};
use crate::wire::{self, TOPIC, Wire, bodies, pull_of, send, send_to};

/// Past this the broker's allocations fail, so a missing bound cannot take the machine with it. The
/// allocator reserves a gibibyte at a time.
const CAP_BYTES: u64 = 3 << 30;

/// The real binary, with a cap on its memory.
pub struct Capped {
    pub broker: Broker,
    pub shell: Shell,
}

impl Capped {
    pub fn start(flags: &str) -> Self {
        let mut shell = Shell::new();
        let broker = shell.serve(flags);
        let (id, cap) = (broker.process.child.id() as i32, Some((CAP_BYTES, CAP_BYTES)));
        rlimit::prlimit(id, rlimit::Resource::DATA, cap, None).unwrap();
        Self { broker, shell }
    }

    pub async fn connect(&self) -> Wire {
        Wire::to(&self.broker.server).await
    }

    #[track_caller]
    pub fn assert_peak_below(&self, mebibytes: usize) {
        let status = format!("/proc/{}/status", self.broker.process.child.id());
        let status = std::fs::read_to_string(status).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let peak = line.trim_end_matches("kB").trim().parse::<usize>().unwrap() >> 10;
        println!("{}: at most {peak} MiB", std::thread::current().name().unwrap());
        assert!(peak < mebibytes, "the broker took {peak} MiB");
    }

    #[track_caller]
    pub fn logs(&self, phrase: &str) {
        eventually(phrase, || self.broker.process.log().contains(phrase));
    }

    /// A new client sends the largest message, and reads it back.
    async fn assert_serves(&self) {
        let mut wire = self.connect().await;
        wire.store(send_to("bystander", "a", &[]).with_body(vec![b'x'; BODY_BYTES])).await;
        assert_eq!(bodies(&wire.pull(&pull_of("bystander", 0)).await)[0].len(), BODY_BYTES);
    }
}

fn route() -> Frame {
    Frame::request(request::ROUTE, &TopicName { topic: names::AUTO_CREATE_TOPIC.into() })
}

fn encoded(frame: &Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.encode(&mut bytes);
    bytes
}

/// Opens connections that each send all but the end of the largest frame.
async fn unfinished_frames(broker: &Capped, connections: usize) -> Vec<Wire> {
    let (most_of_a_frame, mut stuck) = (vec![0; FRAME_BYTES - 1], Vec::new());
    for _ in 0..connections {
        let mut wire = broker.connect().await;
        wire.socket.write_u32(FRAME_BYTES as u32).await.unwrap();
        wire.socket.write_all(&most_of_a_frame).await.unwrap();
        stuck.push(wire);
    }
    stuck
}

#[tokio::test]
async fn thousands_of_idle_connections_are_cheap() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let (broker, mut idle) = (Capped::start(""), Vec::new());
    broker.assert_serves().await;
    broker.assert_peak_below(200);
    for _ in 0..5000 {
        let mut wire = broker.connect().await;
        wire.write(route()).await;
        idle.push(wire);
    }
    for wire in &mut idle {
        assert_eq!(wire.response().await.code, response::SUCCESS);
    }
    broker.assert_serves().await;
    broker.assert_peak_below(300);
}

#[tokio::test]
async fn frames_that_never_end_are_closed_oldest_first() {
    let broker = Capped::start("");
    let mut stuck = unfinished_frames(&broker, 100).await;
    assert_eq!(stuck[0].read().await, None);
    broker.assert_serves().await;
    broker.logs("to free memory");
    broker.assert_peak_below(1100);
}

#[tokio::test]
async fn strangers_cost_little_and_keep_no_user_from_a_large_first_send() {
    let broker = Capped::start("");
    let secret = b"a secret of some length";
    assert!(
        broker.shell.run_with_input("user add shop --admin --ask-secret", secret).status.success()
    );
    let shop = Credentials::new("shop", str::from_utf8(secret).unwrap());
    let mut slow = broker.connect().await.signing_as(Some(&shop));
    slow.store(send("signed in", &[])).await;
    let mut large = send("slow", &[]).with_body(vec![0; BODY_BYTES]);
    SigningKey::new(&shop.secret).sign("shop", &mut large);
    let large = encoded(&large);
    slow.socket.write_all(&large[..BODY_BYTES]).await.unwrap();

    let mut stuck = unfinished_frames(&broker, 50).await;
    assert_eq!(stuck[0].read().await, None);
    slow.socket.write_all(&large[BODY_BYTES..]).await.unwrap();
    assert_eq!(slow.response().await.code, response::SUCCESS);
    let mut newcomer = broker.connect().await;
    newcomer.expect_success(route()).await;
    newcomer.signing_as(Some(&shop)).store(send("first", &[]).with_body(vec![0; BODY_BYTES])).await;
    broker.assert_peak_below(500);
}

#[tokio::test]
async fn clients_that_never_read_are_closed_before_memory_runs_out() {
    let (broker, mut deaf) = (Capped::start(""), Vec::new());
    broker.connect().await.store(send("large", &[]).with_body(vec![0; BODY_BYTES])).await;
    let pulls = encoded(&Frame::request(request::PULL, &pull_of(TOPIC, 0))).repeat(50);
    for _ in 0..160 {
        let mut wire = broker.connect().await;
        wire.socket.write_all(&pulls).await.unwrap();
        deaf.push(wire);
    }
    broker.logs("to free memory");
    broker.assert_serves().await;
    broker.assert_peak_below(1100);
}

#[tokio::test]
async fn short_requests_with_long_answers_wait_for_their_client_and_its_verdict_still_counts() {
    let broker = Capped::start("");
    let mut wire = broker.connect().await;
    for number in 0..2000 {
        wire.write(send_to(&format!("{number:0127}"), "a", &[])).await;
    }
    for _ in 0..2000 {
        assert_eq!(wire.response().await.code, response::SUCCESS);
    }
    let position = wire.store(wire::half("order")).await;
    let list = encoded(&Frame::request(request::TOPIC_NAMES, &()));
    wire.socket.write_all(&list.repeat(20)).await.unwrap();
    for _ in 0..20 {
        assert!(wire.response().await.body.len() > 250_000);
    }

    // The answers would be 130 MB, and the client takes none of them.
    let commit = encoded(&wire::verdict(position, "order", Some(Verdict::Commit), false));
    wire.socket.write_all(&[list.repeat(500), commit].concat()).await.unwrap();
    broker.assert_serves().await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    broker.assert_peak_below(180);
    assert!(bodies(&broker.connect().await.pull(&pull_of(TOPIC, 0)).await).is_empty());

    let Capped { mut broker, mut shell } = broker;
    assert!(broker.process.stop("TERM").success());
    let broker = shell.serve("");
    assert_eq!(bodies(&Wire::to(&broker.server).await.pull(&pull_of(TOPIC, 0)).await), ["order"]);
}

#[tokio::test]
async fn held_pulls_are_limited_across_connections_and_each_keeps_room_for_a_few() {
    let broker = Capped::start("");
    let mut modest = broker.connect().await;
    modest.store(send("first", &[])).await;
    let flags = PullFlags { may_wait: true, has_subscription: true, commits: false };
    let pull = |tag: String| {
        let pull = Pull { flags, expression: Some(tag), wait_millis: 60_000, ..pull_of(TOPIC, 1) };
        Frame::request(request::PULL, &pull)
    };
    // Each of them stays within the limit for one connection.
    let (pulls, mut greedy) = (encoded(&pull("x".repeat(60_000))).repeat(60), Vec::new());
    for _ in 0..10 {
        let mut wire = broker.connect().await;
        wire.socket.write_all(&pulls).await.unwrap();
        wire.write(route()).await;
        greedy.push((wire.response().await.code, wire));
    }
    assert_eq!([greedy[0].0, greedy[9].0], [response::SUCCESS, response::SYSTEM_BUSY]);

    modest.write(pull("*".into())).await;
    modest.expect_success(route()).await;
    broker.connect().await.store(send("second", &[])).await;
    assert_eq!(bodies(&modest.response().await), ["second"]);
}

/// What the HTTP port answers to `request` before it closes the connection.
async fn http_answer(broker: &Capped, request: &[u8]) -> String {
    let (mut socket, mut answer) =
        (TcpStream::connect(&broker.broker.api).await.unwrap(), Vec::new());
    // It may refuse before it has read everything.
    _ = socket.write_all(request).await;
    let closed = tokio::time::timeout(Duration::from_secs(90), socket.read_to_end(&mut answer));
    _ = closed.await.expect("the connection stays open");
    String::from_utf8(answer).unwrap()
}

const POST: &str = "POST /api/topics HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\
                    content-type: application/json\r\n";

#[tokio::test]
async fn http_requests_are_limited_in_size() {
    let broker = Capped::start("");
    let post = |head: usize, body: usize| {
        let mut json = br#"{"name":"orders"}"#.to_vec();
        json.resize(body, b' ');
        let head = format!("{POST}x: {}\r\ncontent-length: {body}\r\n\r\n", "x".repeat(head));
        [head.into_bytes(), json].concat()
    };
    assert_says(&http_answer(&broker, &post(60 << 10, 256 << 10)).await, &["HTTP/1.1 20"]);
    for (head, body) in [(1, (256 << 10) + 1), (1, 64 << 20), (1 << 20, 100), (64 << 20, 100)] {
        let answer = http_answer(&broker, &post(head, body)).await;
        assert!(answer.is_empty() || answer.starts_with("HTTP/1.1 4"), "{answer}");
    }
    broker.shell.ok("status");
    broker.assert_peak_below(200);
}

#[tokio::test]
#[ignore = "waits for real time to pass; `make test-limits` runs it"]
async fn slow_clients_are_closed_in_time() {
    let broker = Capped::start("");
    let half_a_body = format!("{POST}content-length: 100\r\n\r\n{{");
    let trickle = async {
        let mut wire = broker.connect().await;
        wire.expect_success(route()).await;
        wire.socket.write_u32(1000).await.unwrap();
        for _ in 0..40 {
            tokio::time::sleep(Duration::from_secs(5)).await;
            if wire.socket.write_u8(0).await.is_err() {
                return;
            }
        }
        panic!("a frame may trickle in for ever");
    };
    let (head, body, ()) = tokio::join!(
        http_answer(&broker, POST.as_bytes()),
        http_answer(&broker, half_a_body.as_bytes()),
        trickle
    );
    assert!(head.is_empty() && body.starts_with("HTTP/1.1 400"), "{head}{body}");
}
