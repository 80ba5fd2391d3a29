//! The console's sign-in and its cookie, and guessing.

use halfmoon_protocol::Credentials;
use serde_json::json;

use crate::stage::{Stage, basic, grant};

/// The header with which a browser would go on.
async fn sign_in(stage: &Stage, user: &Credentials) -> Vec<String> {
    let answer = stage.http("POST /api/sign-in", &[], &json!(user).to_string()).await;
    let cookie = answer.head.lines().find_map(|line| line.strip_prefix("set-cookie: ")).unwrap();
    assert!(cookie.contains("; HttpOnly") && cookie.contains("; SameSite=Strict"), "{cookie}");
    assert!(!cookie.contains(user.secret.reveal()));
    vec![format!("Cookie: theme=dark; {}", cookie.split(';').next().unwrap())]
}

async fn status(stage: &Stage, headers: &[String]) -> u16 {
    stage.http("GET /api/topics", headers, "").await.status
}

#[tokio::test]
async fn a_sign_in_follows_its_user_at_once_and_does_not_pass_to_a_namesake() {
    let stage = Stage::set().await;
    let alice = stage.user(&["observe everything"]).await;
    let cookie = sign_in(&stage, &alice).await;
    assert_eq!(status(&stage, &cookie).await, 200);
    stage.admin.revoke(&alice.user, &[grant("observe everything")]).await.unwrap();
    assert_eq!(status(&stage, &cookie).await, 403);
    stage.admin.remove_user(&alice.user).await.unwrap();
    assert_eq!(status(&stage, &cookie).await, 401);

    let again = json!({"name": alice.user, "secret": alice.secret, "grants": [grant("observe everything")]});
    stage.admin.add_users(&[serde_json::from_value(again).unwrap()]).await.unwrap();
    assert_eq!(status(&stage, &cookie).await, 401);
}

#[tokio::test]
async fn signing_out_ends_that_sign_in_alone_and_a_user_keeps_its_newest_twenty() {
    let stage = Stage::set().await;
    let mut cookies = Vec::new();
    for _ in 0..21 {
        cookies.push(sign_in(&stage, &stage.root).await);
    }
    stage.http("POST /api/sign-out", &cookies[20], "{}").await;
    for (nth, expected) in [(0, 401), (1, 200), (19, 200), (20, 401)] {
        assert_eq!(status(&stage, &cookies[nth]).await, expected, "{nth}");
    }
}

#[tokio::test]
async fn a_page_of_another_origin_can_neither_use_the_cookie_nor_sign_in() {
    let stage = Stage::set().await;
    let cookie = sign_in(&stage, &stage.root).await;
    for foreign in ["Origin: http://127.0.0.1:1", "Sec-Fetch-Site: same-site"] {
        let headers = [cookie[0].clone(), foreign.into()];
        assert_eq!(stage.http("POST /api/users", &headers, "[]").await.status, 403);
        let credentials = json!(stage.root).to_string();
        assert_eq!(stage.http("POST /api/sign-in", &headers, &credentials).await.status, 403);
    }
}

#[tokio::test]
async fn a_sign_in_works_behind_a_proxy_that_ends_tls_and_its_cookie_is_for_tls_alone() {
    let stage = Stage::set().await;
    let host_kept = vec![format!("Origin: https://{}", stage.broker.addresses.http)];
    let host_changed = ["Origin: https://mq.example", "Sec-Fetch-Site: same-origin"];
    for headers in [host_kept, host_changed.map(String::from).into()] {
        let answer =
            stage.http("POST /api/sign-in", &headers, &json!(stage.root).to_string()).await;
        assert!(answer.status == 204 && answer.head.contains("; Secure"), "{}", answer.head);
    }
}

#[tokio::test]
async fn a_name_that_is_no_users_is_slowed_by_itself_like_any_other() {
    let stage = Stage::set().await;
    let guess = |name| basic(Some(&Credentials::new(name, "a guess")));
    let mut heard = 0;
    while status(&stage, &guess("nobody")).await == 401 {
        heard += 1;
        assert!(heard < 1000, "every guess is heard");
    }
    assert_eq!(status(&stage, &guess("nobody-else")).await, 401);
}

#[tokio::test]
async fn guessing_is_slowed_for_that_user_alone() {
    let stage = Stage::set().await;
    let alice = stage.user(&["observe everything"]).await;
    let guess = basic(Some(&Credentials::new(alice.user.clone(), "a guess")));
    let mut heard = 0;
    while status(&stage, &guess).await == 401 {
        heard += 1;
        assert!(heard < 1000, "every guess is heard");
    }
    assert!(heard >= 10);
    assert_eq!(status(&stage, &basic(Some(&stage.root))).await, 200);
}

#[tokio::test]
async fn a_secret_that_is_written_wrongly_is_not_quoted() {
    let stage = Stage::set().await;
    let answer = stage.http("POST /api/sign-in", &[], r#"{"user": "a", "secret": 12345678}"#).await;
    assert!(answer.status == 422 && !answer.body.contains("12345678"), "{}", answer.body);
}
