//! Applies a SQL92 filter to one message's properties.
//!
//! Logic has three values, `None` being unknown. A fourth outcome, [`Incomparable`], rejects the
//! message whatever the rest of the filter says. The odd cases are RocketMQ's, and are kept so that
//! a subscription selects the same messages on both brokers.

use std::cmp::Ordering;

use super::{Expression, Number, Order, Place, Test};

/// The properties that a filter names, by slot.
type Slots<'a> = [Option<&'a str>];

type Truth = Result<Option<bool>, Incomparable>;

/// Text met a value of a type that it cannot be read as.
struct Incomparable;

#[derive(Clone, Copy)]
enum Value<'a> {
    Truth(bool),
    Number(Number),
    Text(&'a str),
}

pub(super) fn holds(condition: &Expression, slots: &Slots) -> bool {
    matches!(condition.truth(slots), Ok(Some(true)))
}

impl Expression {
    fn truth(&self, slots: &Slots) -> Truth {
        Ok(self.value(slots)?.map(|value| matches!(value, Value::Truth(true))))
    }

    fn value<'a>(&'a self, slots: &Slots<'a>) -> Result<Option<Value<'a>>, Incomparable> {
        Ok(match self {
            Self::Null => None,
            Self::Truth(truth) => Some(Value::Truth(*truth)),
            Self::Number(number) => Some(Value::Number(*number)),
            Self::Text(text) => Some(Value::Text(text)),
            Self::Property { slot } => slots[*slot].map(Value::Text),
            Self::Minus(inner) => match inner.value(slots)? {
                Some(Value::Number(number)) => Some(Value::Number(number.negated())),
                _ => None,
            },
            Self::Not(inner) => inner.truth(slots)?.map(|truth| Value::Truth(!truth)),
            Self::And(parts) => {
                join(false, parts.iter().map(|p| p.truth(slots)))?.map(Value::Truth)
            }
            Self::Or(parts) => join(true, parts.iter().map(|p| p.truth(slots)))?.map(Value::Truth),
            Self::Tested(subject, tests) => {
                let mut value = subject.value(slots)?;
                for test in tests {
                    value = test.apply(value, slots)?.map(Value::Truth);
                }
                value
            }
        })
    }
}

/// `AND`, which the first false part decides, or `OR`, which the first true one does.
fn join(decisive: bool, parts: impl Iterator<Item = Truth>) -> Truth {
    let mut result = Some(!decisive);
    for part in parts {
        match part? {
            Some(truth) if truth == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => result = None,
        }
    }
    Ok(result)
}

impl Test {
    fn apply(&self, subject: Option<Value>, slots: &Slots) -> Truth {
        Ok(match (self, subject) {
            (Self::Null { negated }, _) => Some(subject.is_none() != *negated),
            (Self::Equal { negated, other }, _) => match (subject, other.value(slots)?) {
                (Some(subject), Some(other)) => Some(equal(subject, other)? != *negated),
                (None, Some(_)) => None,
                (_, None) => Some(subject.is_none() != *negated),
            },
            (Self::Order(order, bound), Some(subject)) => order.holds(subject, bound, slots)?,
            (Self::Between { negated, low, high }, Some(subject)) => {
                let ends = [(Order::AtLeast, low), (Order::AtMost, high)].into_iter();
                let within =
                    join(false, ends.map(|(order, end)| order.holds(subject, end, slots)))?;
                within.map(|within| within != *negated)
            }
            (Self::In { negated, choices }, Some(Value::Text(text))) => {
                Some(choices.contains(text) != *negated)
            }
            (Self::Search { negated, place, part }, Some(Value::Text(text)))
                if !part.is_empty() =>
            {
                Some(place.finds(part, text) != *negated)
            }
            (Self::Search { .. }, _) => Some(false),
            (Self::Order(..) | Self::Between { .. } | Self::In { .. }, _) => None,
        })
    }
}

fn equal(left: Value, right: Value) -> Result<bool, Incomparable> {
    match (left, right) {
        (Value::Text(left), Value::Text(right)) => Ok(left == right),
        (Value::Truth(left), Value::Truth(right)) => Ok(left == right),
        (Value::Text(text), Value::Truth(truth)) => Ok(text.eq_ignore_ascii_case("true") == truth),
        (Value::Truth(_), Value::Number(_)) | (Value::Number(_), Value::Truth(_)) => Ok(false),
        _ => compare(left, right).map(Ordering::is_eq),
    }
}

fn compare(left: Value, right: Value) -> Result<Ordering, Incomparable> {
    let (left, right) = match (left, right) {
        (Value::Number(left), Value::Number(right)) => (left, right),
        (Value::Text(left), Value::Number(right)) => (right.read_alike(left)?, right),
        (Value::Number(left), Value::Text(right)) => (left, left.read_alike(right)?),
        (Value::Text(left), Value::Text(right)) => (read_double(left)?, read_double(right)?),
        (Value::Truth(_), _) | (_, Value::Truth(_)) => return Err(Incomparable),
    };
    Ok(left.compare(right))
}

fn read_double(text: &str) -> Result<Number, Incomparable> {
    text.trim_ascii().parse().map(Number::Double).or(Err(Incomparable))
}

impl Order {
    fn holds(self, subject: Value, bound: &Expression, slots: &Slots) -> Truth {
        let Some(bound) = bound.value(slots)? else { return Ok(None) };
        let ordering = compare(subject, bound)?;
        Ok(Some(match self {
            Self::Less => ordering.is_lt(),
            Self::AtMost => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::AtLeast => ordering.is_ge(),
        }))
    }
}

impl Place {
    fn finds(self, part: &str, text: &str) -> bool {
        match self {
            Self::Anywhere => text.contains(part),
            Self::Start => text.starts_with(part),
            Self::End => text.ends_with(part),
        }
    }
}

impl Number {
    pub(super) fn compare(self, other: Self) -> Ordering {
        match (self.whole(), other.whole()) {
            (Some(left), Some(right)) => left.cmp(&right),
            _ => self.double().total_cmp(&other.double()),
        }
    }

    /// Reads `text` as a number of this one's type.
    fn read_alike(self, text: &str) -> Result<Self, Incomparable> {
        match self {
            Self::Int(_) => text.parse().map(Self::Int).or(Err(Incomparable)),
            Self::Long(_) => text.parse().map(Self::Long).or(Err(Incomparable)),
            Self::Double(_) => read_double(text),
        }
    }

    /// Cannot overflow, since only written numbers are negated, and those start out positive.
    fn negated(self) -> Self {
        match self {
            Self::Int(number) => Self::Int(-number),
            Self::Long(number) => Self::Long(-number),
            Self::Double(number) => Self::Double(-number),
        }
    }

    fn whole(self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(number.into()),
            Self::Long(number) => Some(number),
            Self::Double(_) => None,
        }
    }

    fn double(self) -> f64 {
        match self {
            Self::Int(number) => number.into(),
            Self::Long(number) => number as f64,
            Self::Double(number) => number,
        }
    }
}
