//! The grammar of SQL92 filters, loosest binding first:
//!
//! ```text
//! or         = and {OR and}
//! and        = equality {AND equality}
//! equality   = comparison {("=" | "<>") comparison | IS [NOT] NULL}
//! comparison = unary {("<" | "<=" | ">" | ">=") unary
//!                    | [NOT] BETWEEN unary AND unary
//!                    | [NOT] IN "(" text {"," text} ")"
//!                    | [NOT] (CONTAINS | STARTSWITH | ENDSWITH) text}
//! unary      = ("+" | "-" | NOT) unary | "(" or ")" | property | text | number | TRUE | FALSE | NULL
//! ```
//!
//! `NOT` binds more tightly than it does in SQL, because it does in RocketMQ.

use std::collections::{BTreeMap, BTreeSet};

use super::tokens::{self, Kind, Token};
use super::{Expression, Mistake, NESTING_LIMIT, Order, Place, Sql, Test};
use crate::filter::quote;

type Parsed<T = Expression> = Result<T, Mistake>;

pub(super) fn parse(text: &str) -> Parsed<Sql> {
    let next = tokens::next(text, 0)?;
    let mut parser = Parser { text, next, depth: 0, slots: BTreeMap::new() };
    let condition = parser.or()?;
    if parser.next.kind != Kind::End {
        return Err(parser.expected("an operator or the end"));
    }
    Ok(Sql { condition: condition.into_condition(next.at)?, slots: parser.slots })
}

struct Parser<'a> {
    text: &'a str,
    next: Token<'a>,
    depth: usize,
    slots: BTreeMap<Box<str>, usize>,
}

impl Parser<'_> {
    fn or(&mut self) -> Parsed {
        self.joined("OR", Self::and, Expression::Or)
    }

    fn and(&mut self) -> Parsed {
        self.joined("AND", Self::equality, Expression::And)
    }

    fn joined(
        &mut self,
        keyword: &'static str,
        part: fn(&mut Self) -> Parsed,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Parsed {
        let at = self.next.at;
        let first = part(self)?;
        if self.next.kind != Kind::Fixed(keyword) {
            return Ok(first);
        }
        let mut parts = vec![first.into_condition(at)?];
        while self.take(keyword)? {
            let at = self.next.at;
            parts.push(part(self)?.into_condition(at)?);
        }
        Ok(join(parts))
    }

    fn equality(&mut self) -> Parsed {
        let mut subject = self.comparison()?;
        loop {
            let at = self.next.at;
            let test = match self.next.kind {
                Kind::Fixed(operator @ ("=" | "<>")) => {
                    self.advance()?;
                    let other = self.comparison()?;
                    check_equality(&subject, &other).map_err(|what| Mistake::new(at, what))?;
                    Test::Equal { negated: operator == "<>", other }
                }
                Kind::Fixed("IS") => {
                    self.advance()?;
                    let negated = self.take("NOT")?;
                    self.require("NULL")?;
                    Test::Null { negated }
                }
                _ => return Ok(subject),
            };
            subject = subject.tested(test);
        }
    }

    fn comparison(&mut self) -> Parsed {
        let at = self.next.at;
        let mut subject = self.unary()?;
        while let Some(test) = self.comparison_test()? {
            match (&test, &subject) {
                (Test::Order(..) | Test::Between { .. }, _) => subject.check_ordered(at)?,
                (Test::In { .. }, Expression::Property { .. }) => {}
                (Test::In { .. }, _) => {
                    let what = "IN needs a property on its left; to negate it, write NOT IN";
                    return Err(Mistake::new(at, what));
                }
                _ => {}
            }
            subject = subject.tested(test);
        }
        Ok(subject)
    }

    fn comparison_test(&mut self) -> Parsed<Option<Test>> {
        let negated = self.take("NOT")?;
        let test = match self.next.kind {
            Kind::Fixed("BETWEEN") => self.between(negated),
            Kind::Fixed("IN") => self.choices(negated),
            Kind::Fixed("CONTAINS") => self.search(negated, Place::Anywhere),
            Kind::Fixed("STARTSWITH") => self.search(negated, Place::Start),
            Kind::Fixed("ENDSWITH") => self.search(negated, Place::End),
            _ if negated => Err(self.expected("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH")),
            Kind::Fixed("<") => self.order(Order::Less),
            Kind::Fixed("<=") => self.order(Order::AtMost),
            Kind::Fixed(">") => self.order(Order::Greater),
            Kind::Fixed(">=") => self.order(Order::AtLeast),
            _ => return Ok(None),
        };
        test.map(Some)
    }

    fn order(&mut self, order: Order) -> Parsed<Test> {
        self.advance()?;
        Ok(Test::Order(order, self.bound()?))
    }

    fn between(&mut self, negated: bool) -> Parsed<Test> {
        self.advance()?;
        let at = self.next.at;
        let low = self.bound()?;
        self.require("AND")?;
        match (low, self.bound()?) {
            (Expression::Number(low), Expression::Number(high))
                if !negated && low.compare(high).is_gt() =>
            {
                Err(Mistake::new(at, "this range is empty; put its lower end first"))
            }
            (low, high) => Ok(Test::Between { negated, low, high }),
        }
    }

    fn bound(&mut self) -> Parsed {
        let at = self.next.at;
        let bound = self.unary()?;
        bound.check_ordered(at)?;
        Ok(bound)
    }

    fn choices(&mut self, negated: bool) -> Parsed<Test> {
        self.advance()?;
        self.require("(")?;
        let mut choices = BTreeSet::from([self.text()?]);
        while self.take(",")? {
            choices.insert(self.text()?);
        }
        self.require(")")?;
        Ok(Test::In { negated, choices })
    }

    fn search(&mut self, negated: bool, place: Place) -> Parsed<Test> {
        self.advance()?;
        Ok(Test::Search { negated, place, part: self.text()? })
    }

    fn unary(&mut self) -> Parsed {
        let value = match self.next.kind {
            Kind::Fixed(opening @ ("(" | "NOT" | "+" | "-")) => return self.nested(opening),
            Kind::Text => return self.text().map(Expression::Text),
            Kind::Number(number) => Expression::Number(number),
            Kind::Fixed("TRUE") => Expression::Truth(true),
            Kind::Fixed("FALSE") => Expression::Truth(false),
            Kind::Fixed("NULL") => Expression::Null,
            Kind::Name => {
                let unused = self.slots.len();
                let slot = *self.slots.entry(self.next.source.into()).or_insert(unused);
                Expression::Property { slot }
            }
            _ => return Err(self.expected("a property or a value")),
        };
        self.advance()?;
        Ok(value)
    }

    fn nested(&mut self, opening: &str) -> Parsed {
        if self.depth == NESTING_LIMIT {
            let what = format!(
                "nested more than {NESTING_LIMIT} deep; a run of ANDs or ORs needs no parentheses"
            );
            return Err(Mistake::new(self.next.at, what));
        }
        self.depth += 1;
        self.advance()?;
        let at = self.next.at;
        let inner = match opening {
            "(" => {
                let inner = self.or()?;
                self.require(")")?;
                inner
            }
            "NOT" => Expression::Not(self.unary()?.into_condition(at)?.into()),
            "-" => Expression::Minus(self.unary()?.into()),
            _ => self.unary()?,
        };
        self.depth -= 1;
        Ok(inner)
    }

    fn text(&mut self) -> Parsed<String> {
        let Token { kind: Kind::Text, source, .. } = self.next else {
            return Err(self.expected("text in single quotes"));
        };
        self.advance()?;
        Ok(source[1..source.len() - 1].replace("''", "'"))
    }

    fn advance(&mut self) -> Parsed<()> {
        self.next = tokens::next(self.text, self.next.at + self.next.source.len())?;
        Ok(())
    }

    /// Passes over this keyword or symbol if it comes next, and says whether it did.
    fn take(&mut self, fixed: &'static str) -> Parsed<bool> {
        let found = self.next.kind == Kind::Fixed(fixed);
        if found {
            self.advance()?;
        }
        Ok(found)
    }

    fn require(&mut self, fixed: &'static str) -> Parsed<()> {
        if self.take(fixed)? { Ok(()) } else { Err(self.expected(fixed)) }
    }

    fn expected(&self, wanted: &str) -> Mistake {
        let found = match self.next.kind {
            Kind::End => "the end".to_owned(),
            _ if self.next.source.eq_ignore_ascii_case("LIKE") => {
                "LIKE; use CONTAINS, STARTSWITH or ENDSWITH".to_owned()
            }
            _ => quote(self.next.source),
        };
        Mistake::new(self.next.at, format!("expected {wanted}, found {found}"))
    }
}

impl Expression {
    fn tested(self, test: Test) -> Self {
        match self {
            Self::Tested(subject, mut tests) => {
                tests.push(test);
                Self::Tested(subject, tests)
            }
            subject => Self::Tested(subject.into(), vec![test]),
        }
    }

    fn into_condition(self, at: usize) -> Parsed {
        match self {
            Self::Number(_) | Self::Text(_) | Self::Minus(_) => {
                Err(Mistake::new(at, "this value is no condition; compare a property with it"))
            }
            condition => Ok(condition),
        }
    }

    fn check_ordered(&self, at: usize) -> Parsed<()> {
        match self {
            Self::Number(_) | Self::Property { .. } | Self::Minus(_) => Ok(()),
            Self::Not(_) => Err(Mistake::new(at, "put what NOT applies to in parentheses")),
            _ => Err(Mistake::new(at, "<, <=, >, >= and BETWEEN take only numbers and properties")),
        }
    }
}

fn check_equality(left: &Expression, right: &Expression) -> Result<(), &'static str> {
    match (left, right) {
        (Expression::Null, _) | (_, Expression::Null) => {
            Err("nothing equals NULL; write IS NULL or IS NOT NULL")
        }
        (Expression::Truth(_), Expression::Number(_) | Expression::Text(_)) => {
            Err("TRUE and FALSE cannot be compared with a number or text")
        }
        _ => Ok(()),
    }
}
