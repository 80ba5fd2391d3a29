//! Every gRPC call, with what it needs.

use futures_util::stream;
use halfmoon_protocol::Credentials;
use halfmoon_protocol::credentials::SigningKey;
use halfmoon_protocol::grpc::{self, *};
use jiff::{SignedDuration, Timestamp};
use prost::Message as _;

use crate::grpc_client::{Client, at_once, half, message, next, push, simple, verdict};
use crate::stage::Needs::All;
use crate::stage::*;
use crate::wire::{GROUP, TOPIC};

const TABLE: &[(&str, Needs)] = &[
    (path::QUERY_ROUTE, All(&["any topic orders"])),
    (path::QUERY_ASSIGNMENT, CONSUMER),
    (path::TELEMETRY, ANY_USER),
    (path::HEARTBEAT, ANY_USER),
    (path::NOTIFY_TERMINATION, ANY_USER),
    (path::SEND, PUBLISHER),
    (path::END_TRANSACTION, PUBLISHER),
    (path::RECALL, PUBLISHER),
    (path::RECEIVE, CONSUMER),
    (path::ACK, CONSUMER),
    (path::CHANGE_INVISIBLE, CONSUMER),
    (path::FORWARD_TO_DEAD_LETTERS, CONSUMER),
];

/// A client whose clock is `hours` ahead.
async fn client(stage: &Stage, user: Option<&Credentials>, hours: i64) -> Client {
    let mut client = Client::connect(stage.broker.addresses.grpc, "client").await;
    let date = Timestamp::now() + SignedDuration::from_hours(hours);
    let date = date.strftime("%Y%m%dT%H%M%SZ").to_string();
    if let Some(Credentials { user, secret }) = user {
        let authorization = SigningKey::new(secret).authorization(user, &date);
        client.headers.extend([(header::AUTHORIZATION, authorization), (header::DATE_TIME, date)]);
    }
    client
}

/// Makes the call about [`TOPIC`] and [`GROUP`]. Every reply has its status first.
async fn status(client: &Client, path: &str) -> Status {
    macro_rules! call {
        ($request:ident { $($field:ident: $value:expr),* }) => {
            client.call(path, $request { $($field: $value.into(),)* ..Default::default() }).await
        };
    }
    let reply: StatusReply = match path {
        path::QUERY_ROUTE => call!(RouteRequest { topic: TOPIC }),
        path::QUERY_ASSIGNMENT => call!(AssignmentRequest { topic: TOPIC, group: GROUP }),
        path::HEARTBEAT | path::NOTIFY_TERMINATION => call!(HeartbeatRequest {}),
        path::END_TRANSACTION => call!(EndTransactionRequest { topic: TOPIC }),
        path::RECALL => call!(RecallRequest { topic: TOPIC }),
        path::ACK => call!(AckRequest { topic: TOPIC, group: GROUP }),
        path::CHANGE_INVISIBLE => call!(ChangeInvisibleRequest { topic: TOPIC, group: GROUP }),
        path::FORWARD_TO_DEAD_LETTERS => call!(DeadLetterRequest { topic: TOPIC, group: GROUP }),
        path::RECEIVE => client.call(path, at_once(simple(TOPIC))).await,
        path::SEND => {
            let messages = vec![message("sent").encode_to_vec().into()];
            client.call(path, SendRequest { messages }).await
        }
        path::TELEMETRY => {
            let settings =
                grpc::Settings { publishing: Some(Default::default()), ..Default::default() };
            call!(TelemetryCommand { settings: settings })
        }
        _ => panic!("{path} has no request here"),
    };
    reply.status
}

#[tokio::test]
async fn each_call_is_served_to_those_who_have_what_it_needs_and_to_no_others() {
    assert_eq!(Vec::from_iter(TABLE.iter().map(|row| row.0)), path::ALL, "the table lacks a call");
    let stage = Stage::set().await;
    for &(path, needs) in TABLE {
        for (nth, (caller, expected)) in stage.callers(needs).await.into_iter().enumerate() {
            let status = status(&client(&stage, caller.as_ref(), 0).await, path).await;
            let story = format!("{path}, caller {nth}: {status:?}");
            assert_eq!(Reception::of_refusal(&status.message), expected, "{story}");
            assert_eq!(
                status.code() == Code::Forbidden,
                expected == Reception::NotAllowed,
                "{story}"
            );
        }
    }
}

#[tokio::test]
async fn a_date_may_be_in_any_time_zone_but_no_further_off() {
    let stage = Stage::set().await;
    for (hours, code) in
        [(14, Code::Ok), (-12, Code::Ok), (-25, Code::Unauthorized), (25, Code::Unauthorized)]
    {
        let client = client(&stage, Some(&stage.root), hours).await;
        assert_eq!(status(&client, path::HEARTBEAT).await.code(), code, "{hours}");
    }
}

#[tokio::test]
async fn a_verdict_is_checked_against_the_stored_topic_and_a_batch_against_all_of_its_own() {
    let stage = Stage::set().await;
    let sent = client(&stage, Some(&stage.root), 0).await.send(half("order")).await;
    let clerk = client(&stage, Some(&stage.user(&["publish topic refunds"]).await), 0).await;
    let mut commit = verdict(&sent.transaction_id, Resolution::Commit);
    commit.topic = "refunds".into();
    assert_eq!(clerk.code(path::END_TRANSACTION, commit).await, Code::Forbidden);
    let refund = Message { topic: "refunds".into(), ..message("refund") };
    assert_eq!(clerk.try_send(&[refund, message("order")]).await.status.code(), Code::Forbidden);
}

#[tokio::test]
async fn a_receive_that_waits_ends_with_its_grant() {
    let stage = Stage::set().await;
    for revoked in ["subscribe topic quiet", "subscribe group shipping"] {
        let user = stage.user(&["subscribe topic quiet", "subscribe group shipping"]).await;
        let quiet = serde_json::from_str(r#"{"name": "quiet"}"#).unwrap();
        stage.admin.create_topic(&quiet).await.unwrap();
        let consumer = client(&stage, Some(&user), 0).await;
        let (request, started) = (stream::iter([simple("quiet")]), std::time::Instant::now());
        let receive =
            async { next(&mut consumer.open::<StatusReply>(path::RECEIVE, request).await).await };
        let revoke = async {
            let is_waiting =
                async || stage.admin.group(GROUP).await.is_ok_and(|it| it.group.online > 0);
            crate::grpc_client::eventually(is_waiting).await;
            stage.admin.revoke(&user.user, &[grant(revoked)]).await.unwrap();
        };
        assert_eq!(tokio::join!(receive, revoke).0.status.code(), Code::Forbidden);
        assert!(started.elapsed() < crate::grpc_client::PATIENCE, "it waited to the end");
        stage.admin.remove_user(&user.user).await.unwrap();
    }
}

#[tokio::test]
async fn what_a_push_consumer_holds_goes_to_another_when_it_loses_either_grant() {
    let stage = Stage::set().await;
    let grants = ["subscribe topic orders", "subscribe group shipping"];
    for revoked in grants {
        let user = stage.user(&grants).await;
        let consumer = client(&stage, Some(&user), 0).await;
        assert_eq!(consumer.receive(push()).await.system.delivery_attempt, Some(1));
        stage.admin.revoke(&user.user, &[grant(revoked)]).await.unwrap();
        let heir = client(&stage, Some(&stage.root), 0).await;
        assert!(heir.ack(&heir.receive(push()).await).await.is_ok());
        heir.send(message("next")).await;
    }
}

#[tokio::test]
async fn producers_and_consumers_create_a_topic_by_asking_for_it_but_observers_do_not() {
    let stage = Stage::set().await;
    for (topic, permission, code) in [
        ("watched", "observe", Code::Forbidden),
        ("written", "publish", Code::Ok),
        ("read", "subscribe", Code::Ok),
    ] {
        let user = stage.user(&[&format!("{permission} everything")]).await;
        let route = client(&stage, Some(&user), 0).await.route(topic).await;
        assert_eq!(route.status.code(), code, "{permission}");
        assert_eq!(stage.admin.topic(topic).await.is_ok(), code == Code::Ok, "{permission}");
    }
}

#[tokio::test]
async fn a_neighbour_with_a_wrong_secret_does_not_shut_out_a_client_that_has_signed() {
    let stage = Stage::set().await;
    let shop = stage.user(&["publish topic orders"]).await;
    let running = client(&stage, Some(&shop), 0).await;
    assert_eq!(status(&running, path::HEARTBEAT).await.code(), Code::Ok);
    let stale = Credentials::new(shop.user.clone(), "last year's");
    let stale = client(&stage, Some(&stale), 0).await;
    for _ in 0..50 {
        assert_eq!(status(&stale, path::HEARTBEAT).await.code(), Code::Unauthorized);
        assert_eq!(status(&running, path::HEARTBEAT).await.code(), Code::Ok);
    }
}
