//! SQL92 filters: conditions on a message's properties, in RocketMQ's grammar and with its results.
//!
//! [`tokens`] cuts the text up, [`parser`] builds the tree that is defined here, and [`evaluation`]
//! applies it. Runs of operators are lists in that tree, so only nesting, which is limited to
//! [`NESTING_LIMIT`], uses the stack.

mod evaluation;
mod parser;
mod tokens;

use std::collections::{BTreeMap, BTreeSet};

use smallvec::{SmallVec, smallvec};

use super::FilterError;
use crate::Properties;

/// How many parentheses, `NOT`s and signs may enclose any part of an expression.
pub const NESTING_LIMIT: usize = 64;

/// A parsed SQL92 filter.
#[derive(Debug, PartialEq)]
pub struct Sql {
    condition: Expression,
    /// Each property that the condition names, with the slot by which it does so.
    slots: BTreeMap<Box<str>, usize>,
}

impl Sql {
    pub(super) fn parse(text: &str) -> Result<Self, FilterError> {
        parser::parse(text).map_err(|Mistake { at, what }| {
            let character = text[..at].chars().count() + 1;
            FilterError(format!("SQL92 filter, at character {character}: {what}"))
        })
    }

    pub(super) fn matches(&self, properties: &Properties) -> bool {
        // One pass over the properties, however many tests mention them.
        let mut values: SmallVec<[_; 8]> = smallvec![None; self.slots.len()];
        for (name, value) in properties.iter().filter(|(_, value)| !value.is_empty()) {
            if let Some(&slot) = self.slots.get(name) {
                values[slot] = Some(value);
            }
        }
        evaluation::holds(&self.condition, &values)
    }
}

/// What is wrong with an expression, and at which byte.
struct Mistake {
    at: usize,
    what: String,
}

impl Mistake {
    fn new(at: usize, what: impl Into<String>) -> Self {
        Self { at, what: what.into() }
    }
}

#[derive(Debug, PartialEq)]
enum Expression {
    Null,
    Truth(bool),
    Number(Number),
    Text(String),
    Property {
        slot: usize,
    },
    Minus(Box<Self>),
    Not(Box<Self>),
    And(Vec<Self>),
    Or(Vec<Self>),
    /// A subject and its tests, each of which is applied to the result of the one before.
    Tested(Box<Self>, Vec<Test>),
}

#[derive(Debug, PartialEq)]
enum Test {
    Equal { negated: bool, other: Expression },
    Null { negated: bool },
    Order(Order, Expression),
    Between { negated: bool, low: Expression, high: Expression },
    In { negated: bool, choices: BTreeSet<String> },
    Search { negated: bool, place: Place, part: String },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Order {
    Less,
    AtMost,
    Greater,
    AtLeast,
}

/// Where in a property a [`Test::Search`] looks.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Anywhere,
    Start,
    End,
}

/// A number keeps its Java type, because a property is read as the type it is compared with.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Number {
    Int(i32),
    Long(i64),
    Double(f64),
}
