//! Every HTTP route, with what it needs.

use std::collections::BTreeSet;
use std::path::Path;

use halfmoon_protocol::api::{Action, NewGroup, NewJob, NewUser};
use serde_json::Value;

use crate::stage::Needs::{All, Nothing};
use crate::stage::*;
use crate::wire::{GROUP, TOPIC};

const GROUP_OBSERVER: Needs = All(&["observe group shipping"]);
const GROUP_OWNER: Needs = All(&["administer group shipping"]);
const TOPIC_OWNER: Needs = All(&["administer topic orders"]);
const REPLAY: &str = r#"{"action": "replay", "group": "shipping", "all": true}"#;
const COMMIT: &str = r#"{"action": "commit", "group": "shipping", "all": true}"#;

/// A route, a body for it, and what it needs. Job 1 is on the group's dead letters, and job 2 on
/// transactions.
#[rustfmt::skip]
const TABLE: &[(&str, &str, Needs)] = &[
    ("GET /", "", Nothing),
    ("GET /healthz", "", Nothing),
    ("GET /readyz", "", Nothing),
    ("GET /metrics", "", OBSERVER),
    ("GET /api/openapi.json", "", ANY_USER),
    ("GET /api/identity", "", ANY_USER),
    ("POST /api/sign-in", r#"{"user": "spare", "secret": "spare's secret"}"#, Nothing),
    ("POST /api/sign-out", "{}", Nothing),
    ("GET /api/status", "", OBSERVER),
    ("GET /api/status/history", "", OBSERVER),
    ("GET /api/doctor", "", OBSERVER),
    ("GET /api/counts", "", OBSERVER),
    ("GET /api/audit", "", OBSERVER),
    ("GET /api/transactions", "", OBSERVER),
    ("GET /api/trace?find=message", "", SEARCHER),
    ("GET /api/jobs", "", OBSERVER),
    ("POST /api/jobs", REPLAY, GROUP_OWNER),
    ("POST /api/jobs", COMMIT, ADMINISTRATOR),
    ("POST /api/jobs/preview", REPLAY, GROUP_OBSERVER),
    ("POST /api/jobs/preview", COMMIT, OBSERVER),
    ("GET /api/jobs/{job}", "", GROUP_OBSERVER),
    ("GET /api/jobs/2", "", OBSERVER),
    ("GET /api/jobs/{job}/results", "", GROUP_OBSERVER),
    ("GET /api/jobs/2/results", "", OBSERVER),
    ("POST /api/jobs/{job}/cancel", "{}", GROUP_OWNER),
    ("POST /api/jobs/2/cancel", "{}", ADMINISTRATOR),
    ("GET /api/groups", "", OBSERVER),
    ("POST /api/groups", r#"{"name": "shipping"}"#, GROUP_OWNER),
    ("GET /api/groups/{group}", "", GROUP_OBSERVER),
    ("PUT /api/groups/{group}/retries", "{}", GROUP_OWNER),
    ("PUT /api/groups/{group}/fifo", r#"{"fifo": false}"#, GROUP_OWNER),
    ("POST /api/groups/{group}/reset", r#"{"to": 0}"#, GROUP_OWNER),
    ("PUT /api/groups/{group}/dead-letter-reader", "{}", GROUP_OWNER),
    ("GET /api/groups/{group}/dead-letters", "", GROUP_OBSERVER),
    ("GET /api/groups/{group}/dead-letters/export", "", All(&["subscribe group shipping"])),
    ("DELETE /api/groups/{group}", "", GROUP_OWNER),
    ("GET /api/topics", "", OBSERVER),
    ("POST /api/topics", r#"{"name": "orders"}"#, TOPIC_OWNER),
    ("GET /api/topics/{topic}", "", All(&["observe topic orders"])),
    ("PUT /api/topics/{topic}/retention", "{}", TOPIC_OWNER),
    ("DELETE /api/topics/{topic}", "", TOPIC_OWNER),
    ("POST /api/backup", "{}", ADMINISTRATOR),
    ("GET /api/shards", "", OBSERVER),
    ("GET /api/cluster", "", OBSERVER),
    ("POST /api/cluster/nodes", r#"{"address": "127.0.0.1:1"}"#, ADMINISTRATOR),
    ("DELETE /api/cluster/nodes/{address}", "", ADMINISTRATOR),
    ("POST /api/cluster/transfer", "{}", ADMINISTRATOR),
    ("POST /api/cluster/digests", "{}", ADMINISTRATOR),
    ("GET /api/users", "", ADMINISTRATOR),
    ("POST /api/users", "[]", ADMINISTRATOR),
    ("POST /api/users/{user}/grant", "[]", ADMINISTRATOR),
    ("POST /api/users/{user}/revoke", "[]", ADMINISTRATOR),
    ("DELETE /api/users/{user}", "", ADMINISTRATOR),
];

#[tokio::test]
async fn each_route_is_served_to_those_who_have_what_it_needs_and_to_no_others() {
    let stage = Stage::set().await;
    let group: NewGroup = serde_json::from_str(r#"{"name": "shipping"}"#).unwrap();
    let spare: NewUser =
        serde_json::from_str(r#"{"name": "spare", "secret": "spare's secret"}"#).unwrap();
    stage.admin.create_group(&group).await.unwrap();
    stage.admin.add_users(&[spare]).await.unwrap();
    stage.admin.start_job(&NewJob::for_all(Action::Discard, Some(GROUP.into()))).await.unwrap();
    stage.admin.start_job(&NewJob::for_all(Action::Accept, None)).await.unwrap();

    for &(route, body, needs) in TABLE {
        let names = [("{topic}", TOPIC), ("{group}", GROUP), ("{job}", "1"), ("{user}", "spare")];
        let request = names.iter().fold(route.to_owned(), |it, (from, to)| it.replace(from, to));
        for (nth, (caller, expected)) in stage.callers(needs).await.into_iter().enumerate() {
            let Answer { status, body, .. } =
                stage.http(&request, &basic(caller.as_ref()), body).await;
            let reception = match status {
                401 | 403 => Reception::of_refusal(&body),
                _ => Reception::Served,
            };
            let story = format!("{route}, caller {nth}: {status} {body:.300}");
            assert_eq!(reception, expected, "{story}");
            assert_eq!(status == 403, expected == Reception::NotAllowed, "{story}");
            let is_missed = [404, 405, 415, 422, 429].contains(&status);
            assert!(!is_missed || body.contains("not in a cluster"), "{story}");
            let is_backup = route == "POST /api/backup" && status == 200;
            assert_eq!(body.contains(stage.root.secret.reveal()), is_backup, "{story}");
        }
    }
}

#[tokio::test]
async fn the_table_has_every_route_of_the_api() {
    let stage = Stage::set().await;
    let description = stage.http("GET /api/openapi.json", &basic(Some(&stage.root)), "").await.body;
    let description: Value = serde_json::from_str(&description).unwrap();
    let listed: BTreeSet<_> = TABLE.iter().filter_map(|row| row.0.split('?').next()).collect();
    let paths = description["paths"].as_object().unwrap();
    assert!(paths.len() > 20);
    for (path, methods) in paths {
        for method in methods.as_object().unwrap().keys() {
            let route = format!("{} {path}", method.to_uppercase());
            assert!(listed.contains(&*route), "{route} is missing from the table");
        }
    }
    let plain_paths = description["x-plain-paths"].as_array().unwrap();
    assert!(plain_paths.contains(&"/metrics".into()));
    for path in plain_paths.iter().map(|path| path.as_str().unwrap()) {
        let file = format!("{}/../console/web{path}", env!("CARGO_MANIFEST_DIR"));
        let is_listed = listed.iter().any(|route| route.split(' ').nth(1) == Some(path));
        assert!(is_listed || Path::new(&file).is_file(), "{path} is missing from the table");
    }
}

#[tokio::test]
async fn the_audit_record_names_the_user_whatever_name_is_given() {
    let stage = Stage::set().await;
    let owner = stage.user(&["administer group shipping"]).await;
    let group: NewGroup = serde_json::from_str(r#"{"name": "shipping"}"#).unwrap();
    let admin = stage.admin.credentials(owner.clone()).acting_as("somebody else");
    admin.create_group(&group).await.unwrap();
    let entries = stage.admin.audit(Default::default()).await.unwrap().items;
    assert_eq!((&entries[0].actor.who, &*entries[0].subject), (&owner.user, GROUP));
    assert_eq!((&entries[1].actor.who, &*entries[1].subject), (&stage.root.user, &*owner.user));
}
