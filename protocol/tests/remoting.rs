//! Remoting's wire forms: each client's dialect, round trips, and bytes that are no frame.

mod common;

use bytes::{BufMut, Bytes, BytesMut};
use halfmoon_protocol::remoting::bodies::{
    BrokerAddresses, BrokerQueue, ConsumeStyle, Heartbeat, Route, Sharing, StartFrom,
    offset_table_json,
};
use halfmoon_protocol::remoting::record::Record;
use halfmoon_protocol::remoting::{
    Encoding, FieldError, Frame, FrameError, Kind, RecallHandle, SysFlag, batch, headers,
};
use halfmoon_protocol::{
    Compression, Message, Position, Properties, QueueId, QueueOffset, Timestamp,
};
use proptest::prelude::*;

use self::common::seeded;

fn json_frame(header: &str) -> BytesMut {
    let mut frame = BytesMut::new();
    frame.put_u32(4 + header.len() as u32);
    frame.put_u32(header.len() as u32);
    frame.put_slice(header.as_bytes());
    frame
}

#[test]
fn a_send_in_the_cpp_dialect_is_read() {
    let header = r#"{"code":310,"extFields":{"a":"shop","b":"orders","e":3,"f":0,"g":"17","h":-1,
        "i":"TAGS\u0001paid\u0002","j":"","m":"1"},"flag":0,"language":"CPP","opaque":9,
        "remark":"","version":333}
    "#;
    let frame = Frame::decode(&mut json_frame(header)).unwrap().unwrap();
    let send: headers::Send = frame.header().unwrap();
    assert_eq!((frame.language.name(), frame.opaque, frame.remark), ("CPP", 9, None));
    assert_eq!((send.queue, send.flag, send.redeliveries, send.batch), (3, -1, None, true));
    assert_eq!(send.properties.get("TAGS"), Some("paid"));
}

#[test]
fn a_bad_field_is_named_in_full() {
    let header = r#"{"code":310,"extFields":{"b":"orders","e":"three"}}"#;
    let frame = Frame::decode(&mut json_frame(header)).unwrap().unwrap();
    let expected = FieldError::Invalid { name: "queueId", value: "three".into() };
    assert_eq!(frame.header::<headers::Send>(), Err(expected));
    assert_eq!(frame.header::<headers::GroupName>(), Err(FieldError::Missing("consumerGroup")));
}

#[test]
fn an_oversized_frame_is_refused_before_it_arrives() {
    let mut input = BytesMut::from(&u32::MAX.to_be_bytes()[..]);
    assert!(matches!(Frame::decode(&mut input), Err(FrameError::Length(_))));
}

#[test]
fn heartbeats_are_read_by_ordinal_and_by_name() {
    let cpp = r#"{"clientID":"c","consumerDataSet":[{"groupName":"g","consumeType":1,
        "messageModel":1,"consumeFromWhere":4,
        "subscriptionDataSet":[{"topic":"t","subString":"*","subVersion":"17"}]}]}"#;
    let go = r#"{"clientID":"c","producerDataSet":null,"consumerDataSet":[{"groupName":"g",
        "consumeType":"CONSUME_PASSIVELY","messageModel":"Clustering",
        "consumeFromWhere":"CONSUME_FROM_FIRST_OFFSET",
        "subscriptionDataSet":[{"topic":"t","subString":"*","subVersion":17,"codeSet":["1"]}]}]}"#;
    let heartbeat: Heartbeat = serde_json::from_str(cpp).unwrap();
    assert_eq!(heartbeat, serde_json::from_str(go).unwrap());
    let consumer = &heartbeat.consumers[0];
    assert_eq!(
        (consumer.style, consumer.sharing, consumer.start, consumer.subscriptions[0].version),
        (ConsumeStyle::Push, Sharing::Clustering, StartFrom::Oldest, 17)
    );
}

#[test]
fn old_clients_get_unquoted_broker_ids() {
    let addresses = [(0, "127.0.0.1:10911".into())].into();
    let brokers = vec![BrokerAddresses { addresses, name: "b".into(), cluster: "c".into() }];
    let route = Route { brokers, ..Route::default() };
    assert!(route.to_json(317).contains(r#""brokerAddrs":{0:"127.0.0.1:10911"}"#));
    assert_eq!(serde_json::from_str::<Route>(&route.to_json(409)).unwrap(), route);
}

#[test]
fn an_offset_table_has_objects_as_keys() {
    let queue = BrokerQueue { topic: "t".into(), broker: "b".into(), queue: QueueId(0) };
    assert_eq!(
        offset_table_json(&[(queue, QueueOffset(5))].into()),
        r#"{"offsetTable":{{"brokerName":"b","queueId":0,"topic":"t"}:5}}"#
    );
}

#[test]
fn a_recall_handle_survives_the_round_trip() {
    let handle = RecallHandle {
        topic: "orders".into(),
        broker: "broker-a".into(),
        due: Timestamp(17),
        message_id: "an id".into(),
    };
    assert_eq!(RecallHandle::decode(&handle.encode()), Some(handle));
    assert_eq!(RecallHandle::decode("bm90IGEgaGFuZGxl"), None);
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn frames_survive_the_round_trip_byte_by_byte(
        binary: bool,
        code: i16,
        opaque: i32,
        remark in proptest::option::of("(?s).{1,20}"),
        fields in proptest::collection::vec(("(?s).{0,8}", "(?s).{0,20}"), 0..5),
        body: Vec<u8>,
    ) {
        let encoding = if binary { Encoding::Binary } else { Encoding::Json };
        let mut frame = Frame { encoding, opaque, remark, ..Frame::one_way(code, &()) }.with_body(body);
        fields.iter().for_each(|(name, value)| frame.fields.push_text(name, value));
        let mut wire = Vec::new();
        frame.encode(&mut wire);

        let mut input = BytesMut::new();
        for byte in wire {
            prop_assert!(Frame::decode(&mut input).unwrap().is_none());
            input.put_u8(byte);
        }
        prop_assert_eq!(frame.kind, Kind::OneWay);
        prop_assert_eq!(Frame::decode(&mut input).unwrap(), Some(frame));
    }

    #[test]
    fn records_survive_the_round_trip_and_no_prefix_is_one(
        properties in "(?s).{0,40}",
        body: Vec<u8>,
        flag: i32,
        position: u64,
    ) {
        let message = Message {
            topic: "orders".into(),
            properties: Properties::from_wire(properties),
            body: body.into(),
            body_crc: 7,
            compression: Some(Compression::Zstd),
            flag,
            born_at: Timestamp(1),
            born_host: "127.0.0.2:4000".parse().unwrap(),
        };
        let record = Record {
            message,
            queue: QueueId(3),
            offset: QueueOffset(4),
            position: Position(position),
            transaction: SysFlag::COMMITTED,
            stored_at: Timestamp(2),
            store_host: "127.0.0.1:10911".parse().unwrap(),
            redeliveries: 5,
        };
        let records = [record];
        let wire = Bytes::from(Record::encode_all(&records));
        prop_assert_eq!(wire.len(), records[0].encoded_len());
        prop_assert!((1..wire.len()).all(|cut| Record::decode_all(wire.slice(..cut)).is_err()));
        prop_assert_eq!(Record::decode_all(wire).unwrap(), records);
    }

    #[test]
    fn batches_survive_the_round_trip(parts: Vec<(i32, Vec<u8>, String)>) {
        let entries: Vec<_> = parts
            .into_iter()
            .map(|(flag, body, text)| {
                batch::Entry { flag, body: body.into(), properties: Properties::from_wire(text) }
            })
            .collect();
        let mut wire = Vec::new();
        entries.iter().for_each(|entry| entry.encode(&mut wire));
        prop_assert_eq!(batch::decode(wire.into()).unwrap(), entries);
    }

    #[test]
    fn noise_is_a_frame_or_an_error(encoding in 0..3u8, header_length in 0..80u8, noise: Vec<u8>) {
        let mut input = BytesMut::new();
        input.put_u32(4 + noise.len() as u32);
        input.put_slice(&[encoding, 0, 0, header_length]);
        input.put_slice(&noise);
        prop_assert!(!matches!(Frame::decode(&mut input), Ok(None)));
    }
}

#[test]
fn an_offset_table_survives_the_round_trip() {
    use halfmoon_protocol::remoting::bodies::{BrokerQueue, offset_table_json, parse_offset_table};
    use halfmoon_protocol::{QueueId, QueueOffset};

    let queue = |id| BrokerQueue { topic: "t".into(), broker: "b}:{".into(), queue: QueueId(id) };
    for count in 0..3 {
        let offsets: Vec<_> = (0..count).map(|id| (queue(id), QueueOffset(id.into()))).collect();
        let json = offset_table_json(&offsets.iter().cloned().collect());
        assert_eq!(parse_offset_table(json.as_bytes()), Some(offsets));
        assert_eq!(parse_offset_table(&json.as_bytes()[..json.len() - 1]), None);
    }
}
