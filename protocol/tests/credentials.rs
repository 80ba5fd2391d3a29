//! Signatures as each client makes them. The expected ones were computed with OpenSSL.

use halfmoon_protocol::credentials::{SigningKey, signer_of_call, signer_of_request};
use halfmoon_protocol::remoting::{Frame, Language};
use halfmoon_protocol::{Credentials, Secret};

/// Of `shop`, `orders` and `body`: the values of `AccessKey` and `topic`, and the body.
const PLAIN: &str = "7IioQJTEz+Q0RXoN3vqFdijS56c=";
/// Of `shop`, `token`, `true`, `orders` and `body`.
const WITH_EXTRAS: &str = "dKgwbwZOQGWneKsKRUbY9xokvCM=";
const DATE: &str = "20250131T120000Z";
const OF_DATE: &str = "f86f88802164dd33d087938a2d6c123ebc6c3d15";

fn key() -> SigningKey {
    SigningKey::new(&Secret::new("12345678"))
}

fn request(signature: &str, extra: &[(&str, &str)]) -> Frame {
    let mut frame = Frame::request(10, &()).with_body("body");
    let usual = [("topic", "orders"), ("Signature", signature), ("AccessKey", "shop")];
    usual.iter().chain(extra).for_each(|(name, value)| frame.fields.push_text(name, value));
    frame
}

#[test]
fn fields_are_signed_in_the_order_of_their_names_and_each_once() {
    assert!(key().signed(&request(PLAIN, &[])));
    assert!(key().signed(&request(PLAIN, &[("topic", "orders")])));
    let extras = [("_UNIQUE_KEY_QUERY", "true"), ("SecurityToken", "token")];
    assert!(key().signed(&request(WITH_EXTRAS, &extras)));

    let mut ours = Frame::request(10, &()).with_body("body");
    ours.fields.push_text("topic", "orders");
    key().sign("shop", &mut ours);
    assert_eq!(
        (signer_of_request(&ours), ours.fields.get("Signature")),
        (Some("shop"), Some(PLAIN))
    );
}

#[test]
fn a_change_to_what_is_signed_shows() {
    assert!(!key().signed(&request(PLAIN, &[("topic", "refunds")])));
    assert!(!key().signed(&request(PLAIN, &[]).with_body("Body")));
    assert!(!SigningKey::new(&Secret::new("12345679")).signed(&request(PLAIN, &[])));
    for signature in ["", &PLAIN[..24], &PLAIN.repeat(2), "é"] {
        assert!(!key().signed(&request(signature, &[])), "{signature}");
    }
}

#[test]
fn old_java_and_go_each_leave_one_field_unsigned() {
    let (query, token) = ([("_UNIQUE_KEY_QUERY", "true")], [("SecurityToken", "token")]);
    assert!(key().signed(&Frame { version: 399, ..request(PLAIN, &query) }));
    assert!(!key().signed(&Frame { version: 401, ..request(PLAIN, &query) }));
    assert!(key().signed(&Frame { language: Language::GO, ..request(PLAIN, &token) }));
    assert!(!key().signed(&request(PLAIN, &token)));
}

#[test]
fn a_grpc_authorization_is_read_in_every_dialect() {
    let authorization = |credential: &str, signature: &str| {
        format!(
            "MQv2-HMAC-SHA1 Credential={credential}, SignedHeaders=x-mq-date-time, Signature={signature}"
        )
    };
    assert_eq!(key().authorization("shop", DATE), authorization("shop", OF_DATE));
    for it in
        [authorization("shop", &OF_DATE.to_uppercase()), authorization("shop//Rocketmq", OF_DATE)]
    {
        assert_eq!(signer_of_call(&it), Some("shop"));
        assert!(key().authorized(&it, DATE) && !key().authorized(&it, "20250131T120001Z"));
    }
    assert_eq!(signer_of_call(&authorization("", OF_DATE)), None);
    assert!(!key().authorized(&authorization("shop", ""), DATE));
}

#[test]
fn credentials_survive_http_basic_and_do_not_show_in_debug_output() {
    let credentials = Credentials::new("shop", "密:码 with colons");
    assert_eq!(
        Credentials::from_basic(credentials.to_basic().as_bytes()),
        Some(credentials.clone())
    );
    assert_eq!(Credentials::from_basic(b"Bearer abc"), None);
    assert!(!format!("{credentials:?}").contains("colons"));
}
