//! Overload, on a broker whose writer is held back as a stalled disk would hold it.

use std::net::SocketAddr;
use std::time::Duration;

use halfmoon_client::{Direct, RequestError};
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::headers::{self, EndTransaction, SendBack, Sent};
use halfmoon_protocol::remoting::{Frame, Kind};
use halfmoon_protocol::{OffsetId, Position, Verdict, limits, names, properties};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::broker::Broker;
use crate::ports::Listener;
use crate::{Server, Settings, remoting};

const PATIENCE: Duration = Duration::from_secs(120);

fn send(topic: &str, marks: &[(&str, &str)], bytes: usize) -> Frame {
    let header = headers::Send {
        topic: topic.into(),
        default_topic: Some(names::AUTO_CREATE_TOPIC.into()),
        properties: marks.iter().copied().collect(),
        ..Default::default()
    };
    Frame::request(request::SEND_V2, &header).with_body(vec![0; bytes])
}

async fn store(client: &Direct, send: Frame) -> Position {
    client.header::<Sent>(send).await.unwrap().offset_ids.parse::<OffsetId>().unwrap().position
}

fn one_way(frame: Frame) -> Vec<u8> {
    let mut bytes = Vec::new();
    Frame { kind: Kind::OneWay, ..frame }.encode(&mut bytes);
    bytes
}

async fn until(what: &str, has_happened: impl Fn() -> bool) {
    let wait = async {
        while !has_happened() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, wait).await.expect(what);
}

fn messages(broker: &Broker, topic: &str) -> u64 {
    let queue = broker.store.topic(topic).and_then(|it| it.queue(Default::default()));
    queue.map(|queue| broker.store.offsets(queue)).map_or(0, |it| it.end.0 - it.start.0)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_stalled_writer_sheds_sends_and_nothing_else_and_its_queue_is_bounded() {
    let dir = tempfile::tempdir().unwrap();
    let settings = Settings::on_free_ports(dir.path());
    let client_of = |address: SocketAddr| Direct::new(&address.to_string(), PATIENCE);

    let server = Server::bind(settings.clone()).await.unwrap();
    let (client, mut positions) = (client_of(server.addresses().broker), None);
    let marks = [
        (properties::ID, "a"),
        (properties::TRANSACTIONAL, "true"),
        (properties::PRODUCER_GROUP, "shop"),
    ];
    let prepare = async {
        let half = store(&client, send("orders", &marks, 1)).await;
        positions = Some((half, store(&client, send("parcels", &[], 1)).await));
    };
    server.run(prepare).await.unwrap();
    let (half, parcel) = positions.unwrap();

    // A port of its own serves before the server runs, and so without a writer.
    let server = Server::bind(settings).await.unwrap();
    let (broker, stop) = (server.broker().clone(), CancellationToken::new());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(remoting::serve(Listener::Port(listener), broker.clone(), stop.clone()));

    let mut sender = TcpStream::connect(address).await.unwrap();
    for _ in 0..16 {
        sender.write_all(&one_way(send("bulk", &[], limits::BODY_BYTES))).await.unwrap();
    }
    until("the overload", || broker.writer.is_overloaded()).await;
    let refused = client_of(address).call(send("bulk", &[], 1)).await.unwrap_err();
    assert!(matches!(refused, RequestError::Refused { code: response::SERVICE_NOT_AVAILABLE, .. }));

    let commit = EndTransaction {
        producer_group: "shop".into(),
        position: half,
        verdict: Some(Verdict::Commit),
        message_id: "a".into(),
        ..Default::default()
    };
    let report =
        SendBack { position: parcel, group: "post".into(), delay_level: -1, ..Default::default() };
    for last_words in [
        Frame::request(request::END_TRANSACTION, &commit),
        Frame::request(request::SEND_BACK, &report),
    ] {
        sender.write_all(&one_way(last_words)).await.unwrap();
    }
    drop(sender);

    // These are failure reports too, so they are not refused. They wait in their socket.
    const REPORTS: u64 = 32;
    let reporting = tokio::spawn(async move {
        let mut reporter = TcpStream::connect(address).await.unwrap();
        let report = one_way(send("%RETRY%bulk", &[], limits::BODY_BYTES));
        for _ in 0..REPORTS {
            reporter.write_all(&report).await.unwrap();
        }
    });
    until("a full queue", || broker.writer.is_full()).await;
    sleep(Duration::from_secs(1)).await;
    assert!(!reporting.is_finished(), "the broker read on with a full queue");

    let recover = async {
        until("the commit", || messages(&broker, "orders") == 1).await;
        until("the dead letter", || messages(&broker, "%DLQ%post") == 1).await;
        timeout(PATIENCE, reporting).await.unwrap().unwrap();
        until("room for sends", || !broker.writer.is_overloaded()).await;
        store(&client_of(address), send("bulk", &[], 1)).await;
        assert_eq!(messages(&broker, "bulk"), 17);
        stop.cancel();
    };
    server.run(recover).await.unwrap();
}
