//! Compressed bodies that must not reach the application.

use std::io::Write;

use flate2::write::ZlibEncoder;
use halfmoon_client::Messages;
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::{Frame, SysFlag, headers};
use halfmoon_protocol::{Compression, Timestamp, names};
use halfmoon_tests::{Broker, ask, unique};

use crate::shop::{Shop, take, take_texts};

/// The group's dead letters, through a client that unpacks up to 64 MiB.
pub async fn roomy_dead_letters(shop: &Shop) -> Messages {
    let options = Broker::patient_options().max_decompressed_bytes(64 << 20);
    let reader = options.connect(shop.broker.address()).await.unwrap().consumer(unique("roomy"));
    reader.subscribe(names::dead_letter_topic(&shop.group)).stream().await.unwrap()
}

async fn send_as_zlib(shop: &Shop, body: Vec<u8>) {
    let header = headers::Send {
        producer_group: Some("by-hand".into()),
        topic: shop.topic.as_str().into(),
        default_topic: Some(names::AUTO_CREATE_TOPIC.into()),
        default_queues: Some(1),
        sys_flag: SysFlag::default().with_compression(Some(Compression::Zlib)),
        born_at: Timestamp::from(std::time::SystemTime::now()),
        ..Default::default()
    };
    let send = Frame::request(request::SEND_V2, &header).with_body(body);
    let reply = ask(&shop.broker.broker_address(), &send).await.unwrap();
    assert_eq!(reply.code, response::SUCCESS, "{reply:?}");
}

#[tokio::test]
async fn a_bomb_or_a_corrupt_body_becomes_a_dead_letter_and_holds_nothing_up() {
    let shop = Shop::open(1).await;
    let mut bomb = ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    bomb.write_all(&vec![0; 17 << 20]).unwrap();
    send_as_zlib(&shop, bomb.finish().unwrap()).await;
    send_as_zlib(&shop, "not zlib".into()).await;
    shop.send_all(["harmless"]).await;

    let mut messages = shop.consumer().stream().await.unwrap();
    assert_eq!(take_texts(&mut messages, 1).await, ["harmless"]);
    shop.await_committed(3).await;
    assert_eq!(take(&mut roomy_dead_letters(&shop).await, 1).await[0].body().len(), 17 << 20);
}
