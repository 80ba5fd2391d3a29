//! Whatever is written in one of the protocol's text forms is read back the same.

mod common;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use halfmoon_protocol::remoting::headers::{EndTransaction, Pull};
use halfmoon_protocol::remoting::{Header, PullFlags, RecallHandle};
use halfmoon_protocol::{OffsetId, Position, Properties, QueueId, Timestamp, Verdict};
use proptest::prelude::*;

use self::common::seeded;

const NAME: &str = "[%a-zA-Z0-9_-]{1,30}";

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn offset_ids(ip: IpAddr, port: u16, position: u64) {
        let id = OffsetId { broker: SocketAddr::new(ip, port), position: Position(position) };
        prop_assert_eq!(id.to_string().parse(), Ok(id));
    }

    #[test]
    fn recall_handles(topic in NAME, broker in NAME, due: u64, message_id: String) {
        let (topic, broker, due) = (topic.into(), broker.into(), Timestamp(due));
        let handle = RecallHandle { topic, broker, due, message_id };
        prop_assert_eq!(RecallHandle::decode(&handle.encode()), Some(handle));
    }

    #[test]
    fn properties_behave_as_a_map(
        changes in proptest::collection::vec(("[ab]{1,2}", proptest::option::of("\\PC{1,5}")), 0..20),
    ) {
        let (mut properties, mut model) = (Properties::default(), BTreeMap::new());
        for (name, value) in &changes {
            match value {
                Some(value) => (properties.set(name, value), model.insert(&**name, &**value)),
                None => (properties.remove(name), model.remove(&**name)),
            };
            prop_assert_eq!(properties.get(name), value.as_deref());
        }
        let read = Properties::from_wire(properties.as_wire());
        prop_assert_eq!(read.iter().collect::<BTreeMap<_, _>>(), model);
    }

    #[test]
    fn headers(
        group in NAME,
        text in "(?s).{1,20}",
        queue: u16,
        number: i64,
        [may_wait, has_subscription, commits] in any::<[bool; 3]>(),
        commit: Option<bool>,
    ) {
        let pull = Pull {
            group: group.as_str().into(),
            topic: group.as_str().into(),
            queue: QueueId(queue),
            offset: number,
            flags: PullFlags { may_wait, has_subscription, commits },
            expression: Some(text.clone()),
            ..Default::default()
        };
        prop_assert_eq!(Pull::from_fields(&pull.to_fields()), Ok(pull));
        let end = EndTransaction {
            producer_group: group.into(),
            position: Position(number.unsigned_abs()),
            verdict: commit.map(|commit| if commit { Verdict::Commit } else { Verdict::Rollback }),
            answers_check: commits,
            message_id: text.as_str().into(),
            ..Default::default()
        };
        prop_assert_eq!(EndTransaction::from_fields(&end.to_fields()), Ok(end));
    }
}
