//! Filters, as applications write them and as brokers are told of them.

use std::time::SystemTime;

use halfmoon_protocol::remoting::bodies;
use halfmoon_protocol::{Name, Timestamp, filter};

use crate::JoinError;
use crate::message::java_hash;

/// Which of a topic's messages a consumer wants. The broker applies it.
///
/// ```
/// use halfmoon_client::Filter;
///
/// let settled = Filter::tags(["paid", "refunded"]);
/// let large = Filter::sql("region = 'eu' AND cents > 10000");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter(Kind);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Kind {
    Tags(String),
    Sql(String),
}

impl Filter {
    /// Every message.
    pub fn all() -> Self {
        Self::tags(["*"])
    }

    /// Messages with any of these tags. An item may be in RocketMQ's own form, `paid || refunded`.
    pub fn tags(tags: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let tags: Vec<_> = tags.into_iter().map(|tag| tag.as_ref().to_owned()).collect();
        Self(Kind::Tags(tags.join("||")))
    }

    /// Messages whose properties satisfy an expression in RocketMQ's subset of SQL-92. An Apache
    /// broker needs `enablePropertyFilter=true` for this.
    pub fn sql(expression: impl Into<String>) -> Self {
        Self(Kind::Sql(expression.into()))
    }
}

/// One topic's filter, ready for use.
pub(super) struct Subscription {
    pub wire: bodies::Subscription,
    /// Apache's brokers compare only the hashes of tags, so tags are compared again here.
    pub recheck: filter::Filter,
    pub is_sql: bool,
}

impl Subscription {
    pub fn new(topic: Name, filter: &Filter) -> Result<Self, JoinError> {
        let refuse = |reason: String| JoinError::Filter { topic: topic.clone(), reason };
        let (Kind::Tags(expression) | Kind::Sql(expression)) = &filter.0;
        if expression.trim().is_empty() {
            return Err(refuse("it is empty; use Filter::all() for every message".into()));
        }
        let is_sql = matches!(filter.0, Kind::Sql(_));
        let recheck = filter::Filter::parse(None, if is_sql { "*" } else { expression });
        let recheck = recheck.map_err(|error| refuse(error.to_string()))?;
        let tags = recheck.named_tags();
        let wire = bodies::Subscription {
            topic,
            expression: expression.trim().into(),
            expression_type: Some(if is_sql { "SQL92" } else { "TAG" }.into()),
            tag_codes: tags.iter().map(|tag| java_hash(tag)).collect(),
            tags,
            version: Timestamp::from(SystemTime::now()).0 as i64,
        };
        Ok(Self { wire, recheck, is_sql })
    }
}
