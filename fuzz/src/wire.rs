//! What arrives over the network.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use bytes::{BufMut, Bytes, BytesMut};
use halfmoon_protocol::credentials::{self, SigningKey};
use halfmoon_protocol::filter::{Filter, TagHash};
use halfmoon_protocol::remoting::record::Record;
use halfmoon_protocol::remoting::{Frame, Header, RecallHandle, batch, bodies, headers, tools};
use halfmoon_protocol::{OffsetId, Properties, Secret, names, properties};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::receipt::Receipt;

/// The first line of the input, and the rest.
fn two_texts(input: &[u8]) -> Option<(&str, &str)> {
    let text = str::from_utf8(input).ok()?;
    Some(text.split_once('\n').unwrap_or((text, "")))
}

fn with_json_header(header: &[u8]) -> Option<Frame> {
    let mut input = BytesMut::new();
    input.put_u32(4 + header.len() as u32);
    input.put_u32(header.len() as u32);
    input.put_slice(header);
    Frame::decode(&mut input).ok()?
}

fn frame_survives(frame: &Frame) {
    let mut again = Vec::new();
    frame.encode(&mut again);
    assert_eq!(Frame::decode(&mut again[..].into()).unwrap().as_ref(), Some(frame));
}

pub fn frames(input: &[u8]) {
    let mut input = input.into();
    while let Ok(Some(frame)) = Frame::decode(&mut input) {
        frame_survives(&frame);
    }
}

pub fn headers(input: &[u8]) {
    fn survives<H: Header + PartialEq + Debug>(frame: &Frame) {
        if let Ok(header) = frame.header::<H>() {
            assert_eq!(H::from_fields(&header.to_fields()), Ok(header));
        }
    }
    let Some(frame) = with_json_header(input) else { return };
    frame_survives(&frame);
    // Between them these have every type of field.
    survives::<headers::Send>(&frame);
    survives::<headers::Sent>(&frame);
    survives::<headers::Pull>(&frame);
    survives::<headers::EndTransaction>(&frame);
    survives::<headers::SendBack>(&frame);
    survives::<headers::PutTopic>(&frame);
    survives::<headers::QueryByKey>(&frame);
    survives::<tools::headers::ResetOffsets>(&frame);
}

pub fn bodies(input: &[u8]) {
    fn survives<Body: DeserializeOwned + Serialize + PartialEq + Debug>(input: &[u8]) {
        if let Ok(body) = serde_json::from_slice::<Body>(input) {
            let again: Body = serde_json::from_slice(&serde_json::to_vec(&body).unwrap()).unwrap();
            assert_eq!(again, body);
        }
    }
    survives::<bodies::Heartbeat>(input);
    survives::<bodies::LockQueues>(input);
    survives::<bodies::CheckSubscription>(input);
    survives::<bodies::Route>(input);
    _ = serde_json::from_slice::<tools::GroupSettings>(input);
    _ = bodies::parse_offset_table(input);
}

pub fn properties(input: &[u8]) {
    let Some((name, wire)) = two_texts(input).filter(|it| Properties::can_hold(it.0)) else {
        return;
    };
    let mut properties = Properties::from_wire(wire);
    let last = properties.iter().rfind(|&(other, value)| other == name && !value.is_empty());
    assert_eq!(properties.get(name), last.map(|(_, value)| value));
    properties.set(name, "set");
    assert_eq!(properties.get(name), Some("set"));
    properties.remove(name);
    assert_eq!(properties.get(name), None);
}

pub fn batches(input: &[u8]) {
    let Ok(entries) = batch::decode(Bytes::copy_from_slice(input)) else { return };
    let mut again = Vec::new();
    entries.iter().for_each(|entry| entry.encode(&mut again));
    assert_eq!(batch::decode(again.into()), Ok(entries));
}

pub fn records(input: &[u8]) {
    let Ok(records) = Record::decode_all(Bytes::copy_from_slice(input)) else { return };
    // Apache's longer topics and IPv6 hosts are read, and never written.
    if records.iter().all(|record| record.message.topic.len() <= 127) {
        let written = Record::encode_all(&records);
        let again = Record::decode_all(written.clone().into()).unwrap();
        assert_eq!(Record::encode_all(&again), written);
    }
}

pub fn sql(input: &[u8]) {
    let Some((condition, values)) = two_texts(input) else { return };
    if let Ok(filter) = Filter::parse(Some("SQL92"), condition) {
        filter.matches(&["a", "b", "c"].into_iter().zip(values.split('\n')).collect());
    }
}

pub fn tags(input: &[u8]) {
    let Some((expression, tag)) = two_texts(input).filter(|it| Properties::can_hold(it.1)) else {
        return;
    };
    if let Ok(filter) = Filter::parse(None, expression)
        && filter.matches(&[(properties::TAG, tag)].into_iter().collect())
    {
        assert!(filter.may_match(TagHash::of(Some(tag))));
    }
}

pub fn ids(input: &[u8]) {
    fn survives<Id: FromStr + Display + PartialEq + Debug>(text: &str) {
        if let Ok(id) = text.parse::<Id>() {
            assert_eq!(id.to_string().parse().ok(), Some(id));
        }
    }
    let Ok(text) = str::from_utf8(input) else { return };
    survives::<OffsetId>(text);
    survives::<Receipt>(text);
    if let Some(handle) = RecallHandle::decode(text) {
        assert_eq!(RecallHandle::decode(&handle.encode()), Some(handle));
    }
    _ = names::Kind::Topic.validate(text).map_err(|error| error.to_string());
    if names::Kind::ConsumerGroup.validate(text).is_ok() {
        assert_eq!(names::group_of_retry_topic(&names::retry_topic(text)), Some(text));
    }
}

pub fn credentials(input: &[u8]) {
    let key = SigningKey::new(&Secret::new("not among the seeds"));
    if let Some((authorization, date)) = two_texts(input) {
        _ = credentials::signer_of_call(authorization);
        assert!(!key.authorized(authorization, date));
    }
    if let Some(mut frame) = with_json_header(input) {
        assert!(!key.signed(&frame));
        key.sign("shop", &mut frame);
        assert!(key.signed(&frame) && credentials::signer_of_request(&frame) == Some("shop"));
    }
}
