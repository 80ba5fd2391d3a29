//! The dashboard's resend, which hands a message to one consumer by way of the broker.

use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::codes::request;
use halfmoon_protocol::remoting::tools::headers::ConsumeDirectly;
use halfmoon_protocol::{api, names};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::wire::*;

#[tokio::test]
async fn only_a_resend_that_succeeds_closes_the_dead_letter_and_is_audited() {
    let broker = Broker::start().await;
    let (mut consumer, mut tool) = (broker.consumer("c1", "*").await, broker.connect().await);
    let admin = broker.admin();
    tool.store(send_to(&names::dead_letter_topic(GROUP), "order", &[])).await;
    let (filter, page) = Default::default();
    let letters = async || admin.dead_letters(GROUP, &filter, page).await.unwrap().items;
    let offset_id = letters().await.remove(0).offset_id;
    let resend =
        ConsumeDirectly { group: GROUP.into(), client: "c1".into(), offset_id, broker: None };

    for (result, open) in [("CR_LATER", 1), ("CR_THROW_EXCEPTION", 1), ("CR_SUCCESS", 0)] {
        tool.write(Frame::request(request::CONSUME_DIRECTLY, &resend)).await;
        let mut asked = consumer.asked().await;
        while asked.code != request::CONSUME_DIRECTLY {
            asked = consumer.asked().await;
        }
        let (answer, mut bytes) = (json!({"consumeResult": result}), Vec::new());
        Frame { opaque: asked.opaque, ..Frame::success(&()).with_json(&answer) }.encode(&mut bytes);
        consumer.socket.write_all(&bytes).await.unwrap();
        assert_eq!(tool.response().await.body, answer.to_string());
        assert_eq!(letters().await.len(), open, "{result}");
    }
    let audit = admin.audit(page).await.unwrap().items;
    let acts: Vec<_> = audit.iter().map(|it| (it.act, it.actor.via, &*it.subject)).collect();
    assert_eq!(acts, [(api::Act::Resend, api::Via::Rocketmq, GROUP)]);
}
