//! The client against servers that misbehave on cue.

use std::future::{pending, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::try_join_all;
use halfmoon_client::{ConnectError, ConnectOptions, Message, Outcome, RequestError, SendError};
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::{Frame, Kind, headers};
use halfmoon_protocol::{QueueOffset, properties};
use halfmoon_tests::{Log, Scripted, route_to, soon};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio::sync::Barrier;

fn stored_at(offset: u64) -> Frame {
    let offset_ids = format!("7F00000100002A9F{offset:016X}");
    Frame::success(&headers::Sent { offset_ids, offset: QueueOffset(offset), ..Default::default() })
}

fn order() -> Message {
    Message::new("orders", "paid")
}

/// A broker that gives sends these codes in turn, or `None` for silence, and the ids that it saw.
async fn answering(codes: &'static [Option<i16>]) -> (Scripted, Log<String>) {
    let ids = Log::default();
    let log = ids.clone();
    let broker = Scripted::broker(move |frame| {
        let code = codes[log.entries().len().min(codes.len() - 1)];
        let send: headers::Send = frame.header().unwrap();
        log.push(send.properties.get(properties::ID).unwrap().to_owned());
        async move {
            match code {
                Some(response::SUCCESS) => stored_at(0),
                Some(code) => Frame::failure(code, "on cue"),
                None => pending().await,
            }
        }
    });
    (broker.await, ids)
}

#[tokio::test]
async fn sends_are_pipelined_and_each_gets_its_own_answer() {
    let all_here = Arc::new(Barrier::new(100));
    let broker = Scripted::broker(move |frame| {
        let all_here = Arc::clone(&all_here);
        async move {
            all_here.wait().await;
            stored_at(frame.body[0].into())
        }
    });
    let broker = broker.await;
    let client = halfmoon_client::connect(&broker.address).await.unwrap();
    let sends = (0..100).map(|number| client.send(Message::new("orders", vec![number])));
    let receipts = soon("the receipts", try_join_all(sends)).await.unwrap();
    assert!(receipts.iter().map(|receipt| receipt.offset()).eq(0..100));
}

#[tokio::test]
async fn overload_and_silence_are_retried_under_the_same_id() {
    let (broker, ids) = answering(&[Some(14), None, Some(2), Some(0)]).await;
    let options = ConnectOptions::new().request_timeout(Duration::from_secs(2));
    let receipt = options.connect(&broker.address).await.unwrap().send(order()).await.unwrap();
    assert_eq!(ids.entries(), [receipt.id(); 4]);
}

#[tokio::test]
async fn retries_back_off_and_end_with_the_brokers_own_words() {
    let (broker, ids) = answering(&[Some(14)]).await;
    let options = ConnectOptions::new().retry_for(Duration::from_secs(1));
    let error = options.connect(&broker.address).await.unwrap().send(order()).await.unwrap_err();
    assert_eq!(error.to_string(), format!("{} refused with code 14: on cue", broker.address));
    assert!((2..=8).contains(&ids.entries().len()), "{:?}", ids.entries());
}

#[tokio::test]
async fn a_final_answer_is_not_retried() {
    let (broker, ids) = answering(&[Some(13), Some(10)]).await;
    let client = halfmoon_client::connect(&broker.address).await.unwrap();
    let illegal = client.send(order()).await;
    assert!(matches!(illegal, Err(SendError::Request(RequestError::Refused { code: 13, .. }))));
    assert!(matches!(client.send(order()).await, Err(SendError::NotDurable(_))));
    assert_eq!(ids.entries().len(), 2);
}

#[tokio::test]
async fn a_topic_that_no_broker_would_create_is_named() {
    let server =
        Scripted::server(|_| async { Frame::failure(response::TOPIC_NOT_FOUND, "") }).await;
    let error = halfmoon_client::connect(&server.address).await.unwrap().send(order()).await;
    assert!(matches!(error, Err(SendError::NoSuchTopic(topic)) if topic == "orders"));
}

#[tokio::test]
async fn a_send_follows_its_broker_through_a_failover() {
    let (old, _) = answering(&[Some(0), Some(14)]).await;
    let (new, ids) = answering(&[Some(0)]).await;
    // The old master, then only a replica, then that replica as the master.
    let stages = [(0, &old.address), (1, &new.address), (0, &new.address)];
    let routes = stages.map(|(id, address)| {
        let mut route = route_to(address);
        route.brokers[0].addresses = [(id, address.clone())].into();
        Frame::success(&()).with_json(&route)
    });
    let asked = AtomicUsize::new(0);
    let name_server = Scripted::server(move |frame| {
        let step = usize::from(frame.fields.get("topic") == Some("orders"));
        ready(routes[asked.fetch_add(step, Ordering::Relaxed).min(2)].clone())
    });
    let name_server = name_server.await;

    let client = halfmoon_client::connect(&name_server.address).await.unwrap();
    client.send(order()).await.unwrap();
    let receipt = client.send(order()).await.unwrap();
    assert_eq!(ids.entries(), [receipt.id()]);
}

#[tokio::test]
async fn a_server_of_another_protocol_is_told_apart_from_none() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (error, _socket) = tokio::join!(halfmoon_client::connect(&address), async {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.readable().await.unwrap();
        socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
        socket
    });
    assert!(matches!(error, Err(ConnectError::Request(RequestError::Unreadable { .. }))));

    drop(listener);
    let error = halfmoon_client::connect(&address).await;
    assert!(matches!(error, Err(ConnectError::Request(RequestError::Unreachable { .. }))));
}

#[tokio::test]
async fn a_verdict_is_one_way_and_survives_the_end_of_the_runtime_once_flushed() {
    let verdicts = Log::default();
    let log = verdicts.clone();
    let broker = Scripted::broker(move |frame| {
        if frame.code == request::END_TRANSACTION {
            log.push((frame.kind, frame.header::<headers::EndTransaction>().unwrap().position.0));
        }
        async { stored_at(42) }
    });
    let broker = broker.await;
    let address = broker.address.clone();
    let program = async move {
        let client = halfmoon_client::connect(address).await.unwrap();
        let check = |_| async { Ok(Outcome::Unknown) };
        let producer = client.transactional_producer("shop", ["orders"], check).await.unwrap();
        drop(producer.prepare(order()).await.unwrap());
        producer.prepare(order()).await.unwrap().commit();
        client.flush().await;
    };
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    tokio::task::spawn_blocking(move || runtime().block_on(program)).await.unwrap();
    assert_eq!(verdicts.at_least(1).await, [(Kind::OneWay, 42)]);
}
