//! What a request needs, and which grants meet that. This is the whole meaning of a permission.

use std::fmt;

use halfmoon_protocol::api::{Grant, Permission, Scope};
use halfmoon_protocol::names;
use halfmoon_protocol::remoting::tools::TOOLS_GROUP;

/// What a request acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource<'a> {
    Broker,
    Topic(&'a str),
    Group(&'a str),
}

/// One condition that a request's user must meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need<'a> {
    /// To be a user at all.
    SignIn,
    /// Any permission, for facts that whoever works with the resource must know.
    Any(Resource<'a>),
    To(Permission, Resource<'a>),
}

impl<'a> Need<'a> {
    pub const OBSERVE_BROKER: Self = Self::To(Permission::Observe, Resource::Broker);
    pub const ADMINISTER_BROKER: Self = Self::To(Permission::Administer, Resource::Broker);
    /// For searches, which may turn up any message.
    pub const SEE_ALL_MESSAGES: [Self; 2] = [Self::OBSERVE_BROKER, Self::read("*")];

    pub const fn publish(topic: &'a str) -> Self {
        Self::To(Permission::Publish, Resource::Topic(topic))
    }

    pub const fn read(topic: &'a str) -> Self {
        Self::To(Permission::Subscribe, Resource::Topic(topic))
    }

    pub const fn join(group: &'a str) -> Self {
        Self::To(Permission::Subscribe, Resource::Group(group))
    }

    pub const fn consume(group: &'a str, topic: &'a str) -> [Self; 2] {
        [Self::join(group), Self::read(topic)]
    }

    pub const fn observe(resource: Resource<'a>) -> Self {
        Self::To(Permission::Observe, resource)
    }

    pub const fn administer(resource: Resource<'a>) -> Self {
        Self::To(Permission::Administer, resource)
    }

    /// Whether a user with these `grants` meets it.
    pub fn is_met_by(self, grants: &[Grant]) -> bool {
        let is_granted = |need: Need<'_>| grants.iter().any(|grant| need.is_covered_by(grant));
        match self {
            Self::SignIn => true,
            // Clients write their traces there unasked.
            _ if self == Need::publish(names::TRACE_TOPIC) => {
                grants.iter().any(|grant| grant.permission != Permission::Observe)
            }
            // Tools watch a topic as this group, to which nothing is owed.
            _ if self == Need::join(TOOLS_GROUP) => grants.iter().any(|grant| {
                matches!(grant.permission, Permission::Subscribe | Permission::Administer)
            }),
            // Another group may be the one that deals with a group's dead letters.
            Self::To(Permission::Subscribe | Permission::Observe, Resource::Topic(topic))
            | Self::Any(Resource::Topic(topic))
                if names::group_of_dead_letter_topic(topic).is_some() =>
            {
                is_granted(self) || is_granted(self.of_owner())
            }
            _ => is_granted(self.of_owner()),
        }
    }

    /// A retry or dead-letter topic is its group's, whose members also send to it.
    fn of_owner(self) -> Self {
        let (Self::Any(Resource::Topic(topic)) | Self::To(_, Resource::Topic(topic))) = self else {
            return self;
        };
        match (self, names::owning_group(topic)) {
            (_, None) => self,
            (Self::To(Permission::Publish, _), Some(group)) => Self::join(group),
            (Self::To(permission, _), Some(group)) => Self::To(permission, Resource::Group(group)),
            (_, Some(group)) => Self::Any(Resource::Group(group)),
        }
    }

    fn is_covered_by(self, grant: &Grant) -> bool {
        let resource = match self {
            Self::SignIn => return true,
            Self::Any(resource) => resource,
            Self::To(permission, resource)
                if grant.permission == permission || grant.permission == Permission::Administer =>
            {
                resource
            }
            Self::To(..) => return false,
        };
        match (&grant.on, resource) {
            (Scope::Everything, _) => true,
            (Scope::Topic(pattern), Resource::Topic(name))
            | (Scope::Group(pattern), Resource::Group(name)) => {
                pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
            }
            _ => false,
        }
    }
}

/// The least grant that meets it, as `halfmoon user grant` takes it.
impl fmt::Display for Need<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (permission, resource) = match self.of_owner() {
            Self::SignIn => (Permission::Observe, Resource::Broker),
            Self::Any(resource) => (Permission::Subscribe, resource),
            Self::To(permission, resource) => (permission, resource),
        };
        let (flag, name) = match resource {
            Resource::Broker => return write!(formatter, "{permission} --everything"),
            Resource::Topic(name) => ("topic", name),
            Resource::Group(name) => ("group", name),
        };
        // A client chose the name, and an administrator may paste this into a shell.
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "%-_".contains(it);
        let shown = name.chars().take(128);
        let shown = shown.map(|it| if is_plain(it) || "|*".contains(it) { it } else { '?' });
        let quote = if name.chars().all(is_plain) { "" } else { "'" };
        write!(formatter, "{permission} --{flag} {quote}{}{quote}", shown.collect::<String>())
    }
}

#[cfg(test)]
mod tests {
    use Permission::*;

    use super::*;

    fn on_topic(permission: Permission, pattern: &str) -> [Grant; 1] {
        [Grant { permission, on: Scope::Topic(pattern.into()) }]
    }

    fn on_group(permission: Permission, pattern: &str) -> [Grant; 1] {
        [Grant { permission, on: Scope::Group(pattern.into()) }]
    }

    #[test]
    fn a_name_is_exact_unless_it_ends_in_a_star() {
        assert!(Need::publish("orders").is_met_by(&on_topic(Publish, "orders")));
        assert!(!Need::publish("orders-eu").is_met_by(&on_topic(Publish, "orders")));
        assert!(Need::publish("orders-eu").is_met_by(&on_topic(Publish, "orders*")));
        assert!(!Need::publish("Orders").is_met_by(&on_topic(Publish, "orders*")));
        assert!(!Need::read("*").is_met_by(&on_topic(Subscribe, "orders*")));
        assert!(Need::read("*").is_met_by(&on_topic(Subscribe, "*")));
    }

    #[test]
    fn only_administer_brings_other_permissions_and_only_in_its_scope() {
        assert!(!Need::read("orders").is_met_by(&on_topic(Publish, "*")));
        assert!(!Need::read("orders").is_met_by(&on_topic(Observe, "*")));
        assert!(Need::read("orders").is_met_by(&on_topic(Administer, "*")));
        assert!(!Need::join("orders").is_met_by(&on_topic(Administer, "*")));
        assert!(!Need::OBSERVE_BROKER.is_met_by(&on_topic(Administer, "*")));
    }

    #[test]
    fn retry_and_dead_letter_topics_belong_to_their_group() {
        for topic in ["%RETRY%shipping", "%DLQ%shipping"] {
            for need in [Need::publish(topic), Need::read(topic)] {
                assert!(need.is_met_by(&on_group(Subscribe, "shipping")), "{need:?}");
                assert!(!need.is_met_by(&on_group(Subscribe, "billing")), "{need:?}");
            }
            assert!(!Need::publish(topic).is_met_by(&on_topic(Administer, "*")));
        }
        assert!(!Need::read("%RETRY%shipping").is_met_by(&on_topic(Subscribe, "*")));
        assert!(Need::read("%DLQ%shipping").is_met_by(&on_topic(Subscribe, "%DLQ%*")));
    }

    #[test]
    fn every_producer_and_consumer_may_write_traces() {
        let need = Need::publish(names::TRACE_TOPIC);
        assert!(need.is_met_by(&on_group(Subscribe, "shipping")));
        assert!(!need.is_met_by(&on_topic(Observe, "*")));
    }

    #[test]
    fn every_reader_may_watch_as_a_tool_but_not_read_what_others_left_there() {
        assert!(Need::join(TOOLS_GROUP).is_met_by(&on_topic(Subscribe, "orders")));
        assert!(!Need::join(TOOLS_GROUP).is_met_by(&on_topic(Publish, "orders")));
        let retries = names::retry_topic(TOOLS_GROUP);
        assert!(!Need::read(&retries).is_met_by(&on_topic(Subscribe, "orders")));
    }

    #[test]
    fn a_name_in_a_remedy_stays_text_in_a_shell() {
        assert_eq!(Need::publish("%RETRY%a").to_string(), "subscribe --group a");
        assert_eq!(Need::publish("a|b").to_string(), "publish --topic 'a|b'");
        assert_eq!(Need::publish("'; $(x)").to_string(), "publish --topic '?????x?'");
    }
}
