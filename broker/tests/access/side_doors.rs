//! A grant on one thing gives no way round to another.

use halfmoon_protocol::remoting::codes::request;
use halfmoon_protocol::remoting::headers::Pull;
use halfmoon_protocol::remoting::{Frame, PullFlags};
use halfmoon_protocol::{names, properties};
use serde_json::json;

use crate::stage::{Stage, basic};
use crate::wire::{GROUP, TOPIC, Wire, bodies, pull_of, send};

async fn join_consumers(wire: &mut Wire, client: &str, tags: &str) {
    let heartbeat = json!({"clientID": client, "consumerDataSet": [{
        "groupName": GROUP, "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING",
        "subscriptionDataSet": [{"topic": TOPIC, "subString": tags}],
    }]});
    wire.expect_success(Frame::request(request::HEARTBEAT, &()).with_json(&heartbeat)).await;
}

#[tokio::test]
async fn a_member_that_may_not_read_a_topic_does_not_get_it_as_dead_letters() {
    let stage = Stage::set().await;
    let mut reader = stage.connect(&stage.root).await;
    join_consumers(&mut reader, "reader", "paid").await;
    let mut outsider = stage.connect(&stage.user(&["subscribe group shipping"]).await).await;
    join_consumers(&mut outsider, "outsider", "salary").await;
    let grants = ["subscribe group shipping", "subscribe topic orders"];
    let mut rival = stage.connect(&stage.user(&grants).await).await;
    join_consumers(&mut rival, "rival", "refunded").await;
    for tag in ["salary", "refunded", "paid"] {
        reader.store(send(tag, &[(properties::TAG, tag)])).await;
    }

    let as_subscribed = Pull { flags: PullFlags::default(), ..pull_of(TOPIC, 0) };
    assert_eq!(bodies(&reader.pull(&as_subscribed).await), ["paid"]);
    let dead_letters = outsider.pull(&pull_of(&names::dead_letter_topic(GROUP), 0)).await;
    assert_eq!(bodies(&dead_letters), ["refunded"]);
}

#[tokio::test]
async fn whoever_may_watch_as_a_tool_cannot_export_what_others_left_there() {
    let stage = Stage::set().await;
    let group = serde_json::from_str(r#"{"name": "TOOLS_CONSUMER"}"#).unwrap();
    stage.admin.create_group(&group).await.unwrap();
    let export = "GET /api/groups/TOOLS_CONSUMER/dead-letters/export";
    let grants = [("subscribe topic orders", 403), ("subscribe group TOOLS_CONSUMER", 200)];
    for (grant, status) in grants {
        let user = stage.user(&[grant]).await;
        assert_eq!(stage.http(export, &basic(Some(&user)), "").await.status, status, "{grant}");
    }
}
