//! Which messages a subscription wants.

mod sql;

use std::sync::Arc;

pub use sql::{NESTING_LIMIT, Sql};

use crate::{Name, Properties, properties};

/// The longest expression that is accepted.
pub const EXPRESSION_BYTES: usize = 64 << 10;

/// A parsed subscription expression.
#[derive(Clone, Debug, PartialEq)]
pub enum Filter {
    /// Every message.
    All,
    /// Messages with one of these tags, which are sorted by their [`TagHash`].
    Tags(Vec<(TagHash, Name)>),
    /// Messages whose properties meet a SQL92 condition.
    Sql(Arc<Sql>),
}

/// An expression that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct FilterError(String);

/// A tag in four bytes, by which most unwanted messages are passed over without being read.
/// It is stored in queues, so its values are part of the disk format.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct TagHash(u32);

impl TagHash {
    /// The hash of a message's tag, or of its having none.
    pub fn of(tag: Option<&str>) -> Self {
        Self(tag.map_or(0, |tag| crc32fast::hash(tag.as_bytes())))
    }
}

impl Filter {
    /// Parses `expression` in the `language` that the wire names: `SQL92`, or by default `TAG`.
    pub fn parse(language: Option<&str>, expression: &str) -> Result<Self, FilterError> {
        if expression.len() > EXPRESSION_BYTES {
            return Err(FilterError(format!(
                "the filter is {} bytes long; shorten it to {EXPRESSION_BYTES}",
                expression.len()
            )));
        }
        match language {
            None | Some("" | "TAG") => Ok(Self::tags(expression)),
            Some("SQL92") => Ok(Self::Sql(Sql::parse(expression)?.into())),
            Some(other) => {
                Err(FilterError(format!("{} is no filter type; use TAG or SQL92", quote(other))))
            }
        }
    }

    fn tags(expression: &str) -> Self {
        let tags = expression.split("||").map(str::trim).filter(|tag| !tag.is_empty());
        let mut tags: Vec<_> = tags.map(|tag| (TagHash::of(Some(tag)), Name::new(tag))).collect();
        tags.sort_unstable();
        tags.dedup();
        if tags.is_empty() || expression.trim() == "*" { Self::All } else { Self::Tags(tags) }
    }

    /// The tags that it names, if it filters by tag.
    pub fn named_tags(&self) -> Vec<Name> {
        match self {
            Self::Tags(tags) => tags.iter().map(|(_, tag)| tag.clone()).collect(),
            Self::All | Self::Sql(_) => Vec::new(),
        }
    }

    /// False only if no message with this tag can match.
    pub fn may_match(&self, tag: TagHash) -> bool {
        match self {
            Self::All | Self::Sql(_) => true,
            Self::Tags(tags) => tags.binary_search_by_key(&tag, |(hash, _)| *hash).is_ok(),
        }
    }

    /// Whether a message with these properties is wanted.
    pub fn matches(&self, properties: &Properties) -> bool {
        match self {
            Self::All => true,
            Self::Tags(tags) => properties.get(properties::TAG).is_some_and(|tag| {
                let wanted = (TagHash::of(Some(tag)), tag);
                tags.binary_search_by_key(&wanted, |(hash, name)| (*hash, name.as_str())).is_ok()
            }),
            Self::Sql(sql) => sql.matches(properties),
        }
    }
}

/// The start of a user's text, fit to put in an error.
fn quote(text: &str) -> String {
    format!("{:?}", text.chars().take(24).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wants(expression: &str, tag: Option<&str>) -> bool {
        let filter = Filter::parse(None, expression).unwrap();
        let matches = filter.matches(&tag.map(|tag| (properties::TAG, tag)).into_iter().collect());
        assert_eq!(filter.may_match(TagHash::of(tag)), matches);
        matches
    }

    #[test]
    fn tags_are_split_and_trimmed() {
        assert!(wants(" paid ||shipped", Some("paid")));
        assert!(wants(" paid ||shipped", Some("shipped")));
        assert!(!wants(" paid ||shipped", Some("Paid")));
    }

    #[test]
    fn only_a_wildcard_wants_an_untagged_message() {
        assert!(wants("*", None) && wants("", None));
        assert!(!wants("paid", None));
    }
}
