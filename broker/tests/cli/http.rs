//! The HTTP API, as browsers and hand-written clients reach it.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::harness::{Broker, Shell, assert_says};

const JSON: &str = "Content-Type: application/json";

/// The status and the body of the answer to a request such as `GET /api/topics`.
fn ask(broker: &Broker, request: &str, headers: &[&str], body: &str) -> (u16, Value) {
    let mut head = format!("{request} HTTP/1.1\r\nConnection: close\r\n");
    if !headers.iter().any(|header| header.starts_with("Host")) {
        head += &format!("Host: {}\r\n", broker.api);
    }
    head.extend(headers.iter().map(|header| format!("{header}\r\n")));
    let mut socket = TcpStream::connect(&broker.api).unwrap();
    write!(socket, "{head}Content-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    let mut answer = Vec::new();
    // A refusal may close the connection on a body that was not read.
    let _ = socket.read_to_end(&mut answer);
    let answer = String::from_utf8_lossy(&answer);
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    assert!(head.contains("nosniff") && !head.contains("access-control-allow"), "{head}");
    (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
}

#[test]
fn a_page_of_another_origin_can_neither_act_nor_read() {
    let mut shell = Shell::new();
    let broker = shell.serve("");
    let topic = r#"{"name": "orders"}"#;
    for foreign in [
        &["Origin: https://other.example"][..],
        &["Origin: http://127.0.0.1:1"],
        &["Origin: null"],
        &["Sec-Fetch-Site: same-site"],
        &["Host: rebound.example:9877", "Origin: http://rebound.example:9877"],
        &["Host: localhost.rebound.example"],
    ] {
        let headers = [foreign, &[JSON]].concat();
        for request in ["GET /api/topics", "POST /api/topics", "OPTIONS /api/topics"] {
            let (status, problem) = ask(&broker, request, &headers, topic);
            assert_eq!((status, &problem["code"]), (403, &json!("forbidden")), "{foreign:?}");
        }
    }
    for path in ["topics", "groups", "groups/g/reset", "jobs", "jobs/preview", "jobs/1/cancel"] {
        for as_a_form_sends_it in [&["Content-Type: text/plain"][..], &[]] {
            assert_eq!(
                ask(&broker, &format!("POST /api/{path}"), as_a_form_sends_it, topic).0,
                415
            );
        }
    }
    assert_eq!(shell.json("topic list"), json!([]));

    let own =
        ["Host: localhost:1", "Origin: http://localhost:1", "Sec-Fetch-Site: same-origin", JSON];
    assert_eq!(ask(&broker, "POST /api/topics", &own, topic).1["queues"], 8);
}

#[test]
fn every_failure_is_a_problem_in_json() {
    let mut shell = Shell::new();
    let broker = shell.serve("");
    shell.ok("group create g");
    let huge = " ".repeat(257 << 10);
    for (request, body, status, phrase) in [
        ("GET /nowhere", "", 404, "no such path"),
        ("PATCH /api/topics", "", 405, "method"),
        ("GET /api/topics/none", "", 404, "no topic none"),
        ("POST /api/topics", "{", 400, "JSON"),
        ("POST /api/topics", &huge, 413, "limit"),
        ("POST /api/topics", r#"{"name": "a", "queus": 1}"#, 422, "queus"),
        ("POST /api/topics", r#"{"name": "../a"}"#, 400, "not a valid topic name"),
        ("PUT /api/groups/g/retries", r#"{"max_retry": 1}"#, 422, "max_retry"),
        ("PUT /api/groups/g/retries", r#"{"retry_delays_ms": []}"#, 400, "delays"),
        ("GET /api/groups/g/dead-letters?limit=1001", "", 400, "1000"),
        ("GET /api/groups/g/dead-letters?tags=a", "", 400, "tags"),
        ("GET /api/groups/g/dead-letters?state=parked", "", 400, "state"),
        ("GET /api/groups/g/dead-letters/export?sql=a+%3D", "", 400, "SQL92"),
        ("GET /api/transactions?reason=given_up", "", 400, "reason"),
        ("GET /api/trace?find=+", "", 400, "nothing to find"),
        ("GET /api/jobs/7", "", 404, "no job 7"),
        ("POST /api/jobs", r#"{"action": "replay", "group": "g"}"#, 400, "either"),
        ("POST /api/jobs", r#"{"action": "replay", "all": true}"#, 400, "name a group"),
        ("POST /api/jobs", r#"{"action": "commit", "filter": {"tag": ""}}"#, 400, "blank"),
        ("POST /api/jobs", r#"{"action": "commit", "all": true, "rate": 0}"#, 400, "rate"),
        ("POST /api/jobs", r#"{"action": "commit", "ids": ["x"]}"#, 404, "no transaction"),
        ("DELETE /api/groups/g?forse=true", "", 400, "forse"),
    ] {
        let (got, problem) = ask(&broker, request, &[JSON], body);
        assert_eq!(got, status, "{request}: {problem}");
        assert_says(problem["message"].as_str().unwrap(), &[phrase]);
    }
}

#[test]
fn the_openapi_description_has_every_route_of_the_manual_and_each_is_served() {
    let mut shell = Shell::new();
    let broker = shell.serve("");
    let (_, description) = ask(&broker, "GET /api/openapi.json", &[], "");
    let paths = description["paths"].as_object().unwrap();
    let described = paths.iter().flat_map(|(path, methods)| {
        let methods = methods.as_object().unwrap().keys();
        methods.map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    let is_route = |code: &&str| code.split_once(' ').is_some_and(|it| it.1.starts_with("/api/"));
    let manual = include_str!("../../../docs/http-api.md").lines();
    let documented = manual.filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    let documented: BTreeSet<_> = documented.filter(is_route).map(String::from).collect();
    assert_eq!(described.collect::<BTreeSet<_>>(), documented);

    for route in &documented {
        let (status, answer) = ask(&broker, &route.replace(['{', '}'], ""), &[JSON], "{}");
        let is_unknown = status == 405 || answer.to_string().contains("no such path");
        assert!(!is_unknown, "{route}: {answer}");
    }
    let text = description.to_string();
    for reference in text.split(r##""$ref":"#"##).skip(1).filter_map(|it| it.split('"').next()) {
        assert!(description.pointer(reference).is_some(), "{reference} is missing");
    }
    let list = &paths["/api/transactions"]["get"];
    assert_says(&list["parameters"].to_string(), &[r#""name":"sql""#, r#""name":"limit""#]);
    assert_says(&list["responses"]["200"].to_string(), &["schemas/TransactionPage"]);
}
