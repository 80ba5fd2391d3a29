//! A user's name and secret, and the signatures that RocketMQ's clients make with them.
//!
//! Both signatures are HMAC-SHA1, which a broker can check only if it keeps the secret itself.
//! `docs/security.md` says what they leave out.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, Mac};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use sha1::Sha1;
use smallvec::SmallVec;
use subtle::ConstantTimeEq;

use crate::Name;
use crate::remoting::{Frame, Language};

const ACCESS_KEY: &str = "AccessKey";
const SIGNATURE: &str = "Signature";
const SIGNATURE_BYTES: usize = 20;
/// The last Java release, 4.9.3, that signs only the fields of its header classes.
const JAVA_SIGNS_ALL_AFTER: i16 = 399;

/// What RocketMQ calls a secret key. It has no `Display`, and its `Debug` shows nothing of it.
#[derive(Clone, Eq, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    /// The secret `text`.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// Its text, to hand to its owner or to a broker.
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret(..)")
    }
}

/// The usual error would quote a secret that was written as a number.
impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self).map_err(|_| de::Error::custom("expected text"))
    }
}

/// The time taken does not tell where two secrets differ.
impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_bytes().ct_eq(other.0.as_bytes()).into()
    }
}

/// Who a client is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Credentials {
    /// The user's name, which RocketMQ calls an access key.
    pub user: Name,
    /// The user's secret.
    pub secret: Secret,
}

impl Credentials {
    /// The credentials of `user`.
    pub fn new(user: impl Into<Name>, secret: impl Into<String>) -> Self {
        Self { user: user.into(), secret: Secret::new(secret) }
    }

    /// The `Authorization` of HTTP Basic, which has the secret as it is.
    pub fn to_basic(&self) -> String {
        format!("Basic {}", STANDARD.encode(format!("{}:{}", self.user, self.secret.0)))
    }

    /// Reads what [`to_basic`](Self::to_basic) writes.
    pub fn from_basic(authorization: &[u8]) -> Option<Self> {
        let (scheme, encoded) = authorization.split_at_checked("Basic ".len())?;
        let pair = String::from_utf8(STANDARD.decode(encoded).ok()?).ok()?;
        let (user, secret) = pair.split_once(':')?;
        scheme.eq_ignore_ascii_case(b"Basic ").then(|| Self::new(user, secret))
    }
}

/// A secret that is ready to sign and to verify.
#[derive(Clone)]
pub struct SigningKey(Hmac<Sha1>);

impl SigningKey {
    /// Prepares `secret`.
    pub fn new(secret: &Secret) -> Self {
        Self(Hmac::new_from_slice(secret.0.as_bytes()).expect("HMAC takes a key of any length"))
    }

    /// Signs a Remoting request as `user`.
    pub fn sign(&self, user: &str, request: &mut Frame) {
        request.fields.push_text(ACCESS_KEY, user);
        let signature = self.digest_of(request).finalize().into_bytes();
        request.fields.push_text(SIGNATURE, &STANDARD.encode(signature));
    }

    /// Whether this key made the signature of a Remoting request.
    pub fn signed(&self, request: &Frame) -> bool {
        let (text, mut bytes) = (request.fields.get(SIGNATURE), [0; SIGNATURE_BYTES]);
        STANDARD.decode_slice(text.unwrap_or_default(), &mut bytes) == Ok(SIGNATURE_BYTES)
            && self.digest_of(request).verify_slice(&bytes).is_ok()
    }

    /// The values of the fields in the order of their names, and then the body.
    fn digest_of(&self, request: &Frame) -> Hmac<Sha1> {
        let unsigned = match request.language {
            Language::JAVA if request.version <= JAVA_SIGNS_ALL_AFTER => "_UNIQUE_KEY_QUERY",
            Language::GO => "SecurityToken",
            _ => SIGNATURE,
        };
        let fields =
            request.fields.iter().filter(|&(name, _)| name != SIGNATURE && name != unsigned);
        let mut fields: SmallVec<[_; 24]> = fields.collect();
        fields.sort_by_key(|&(name, _)| name);
        let mut digest = self.0.clone();
        // Binary headers repeat a field. The last one counts, here as for whoever reads it.
        for repeats in fields.chunk_by(|(one, _), (other, _)| one == other) {
            digest.update(repeats[repeats.len() - 1].1.as_bytes());
        }
        digest.chain_update(&request.body)
    }

    /// The `authorization` with which `user` makes a gRPC call whose `x-mq-date-time` is `date`.
    pub fn authorization(&self, user: &str, date: &str) -> String {
        let signature = hex::encode(self.0.clone().chain_update(date).finalize().into_bytes());
        format!(
            "MQv2-HMAC-SHA1 Credential={user}, SignedHeaders=x-mq-date-time, Signature={signature}"
        )
    }

    /// Whether this key made `authorization` for `date`, which is all that it covers.
    pub fn authorized(&self, authorization: &str, date: &str) -> bool {
        let (text, mut bytes) = (part_of(authorization, "Signature="), [0; SIGNATURE_BYTES]);
        hex::decode_to_slice(text.unwrap_or_default(), &mut bytes).is_ok()
            && self.0.clone().chain_update(date).verify_slice(&bytes).is_ok()
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("SigningKey(..)")
    }
}

/// The user that a Remoting request claims to be from. C++ names an empty one for none.
pub fn signer_of_request(request: &Frame) -> Option<&str> {
    request.fields.get(ACCESS_KEY).filter(|user| !user.is_empty())
}

/// The user that a gRPC call's `authorization` names. Go adds parts after a slash, and Python
/// names an empty one for none.
pub fn signer_of_call(authorization: &str) -> Option<&str> {
    part_of(authorization, "Credential=")?.split('/').next().filter(|user| !user.is_empty())
}

fn part_of<'a>(authorization: &'a str, label: &str) -> Option<&'a str> {
    authorization.split([' ', ',']).find_map(|part| part.strip_prefix(label))
}
