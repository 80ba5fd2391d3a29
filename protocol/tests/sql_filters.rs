//! SQL92 filters, as a subscriber meets them.

mod common;

use halfmoon_protocol::Properties;
use halfmoon_protocol::filter::{EXPRESSION_BYTES, Filter, FilterError, NESTING_LIMIT, TagHash};
use proptest::prelude::*;

use self::common::seeded;

fn parse(expression: &str) -> Result<Filter, FilterError> {
    Filter::parse(Some("SQL92"), expression)
}

fn selects(expression: &str, properties: &Properties) -> bool {
    parse(expression).unwrap().matches(properties)
}

/// Tells the four outcomes apart by which forms of the expression select the message.
fn outcome(expression: &str, properties: &Properties) -> &'static str {
    if parse(expression).is_err() {
        "refused"
    } else if selects(expression, properties) {
        "true"
    } else if selects(&format!("NOT ({expression})"), properties) {
        "false"
    } else if selects(&format!("({expression}) OR TRUE"), properties) {
        "unknown"
    } else {
        "fails"
    }
}

fn n_is(value: &str) -> Properties {
    Properties::from_iter([("n", value)])
}

#[test]
fn the_table_of_outcomes_holds() {
    let table = include_str!("sql_filters.txt").lines();
    let mut lines = table.filter(|line| !line.is_empty() && !line.starts_with('#'));
    let properties = lines.next().unwrap().split(' ').map(|pair| pair.split_once('=').unwrap());
    let properties = properties.collect();
    for line in lines {
        let (expected, expression) = line.split_once(' ').unwrap();
        assert_eq!(outcome(expression, &properties), expected, "{expression}");
    }
}

#[test]
fn an_error_says_where_and_what() {
    for (expression, character, what) in [
        ("", 1, "expected a property or a value, found the end"),
        ("n = 1 AND AND", 11, r#"expected a property or a value, found "AND""#),
        ("n = '北京' m = 2", 10, r#"expected an operator or the end, found "m""#),
        ("n = 1)", 6, r#"expected an operator or the end, found ")""#),
        ("n like 'a%'", 3, "use CONTAINS, STARTSWITH or ENDSWITH"),
        ("n != 1", 3, "write <>"),
        ("n = 1 && m = 2", 7, "write AND"),
        ("paid || shipped", 6, "write OR"),
        ("n = \"a\"", 5, "single quotes"),
        ("n = 'it''s", 5, "this text never ends"),
        ("n = 1 /* why", 7, "this comment never ends"),
        ("n = \u{1b}[2J", 5, r#"cannot read "\u{1b}[2J""#),
        ("n = NULL", 3, "write IS NULL"),
        ("n IN ('a', 2)", 12, r#"expected text in single quotes, found "2""#),
        ("n NOT = 1", 7, "expected BETWEEN, IN"),
        ("n BETWEEN 2 AND 1", 11, "lower end first"),
        ("n > '1'", 5, "only numbers and properties"),
        ("NOT n > 1", 1, "in parentheses"),
        ("n = 1 OR 'a'", 10, "no condition"),
    ] {
        let error = parse(expression).unwrap_err().to_string();
        let place = format!("SQL92 filter, at character {character}: ");
        assert!(error.starts_with(&place) && error.contains(what), "{expression}: {error}");
    }
}

#[test]
fn an_error_quotes_little_of_a_long_expression() {
    let long = "x".repeat(60_000);
    assert!(parse(&format!("n = 1 {long}")).unwrap_err().to_string().len() < 200);
    assert!(Filter::parse(Some(&long), "*").unwrap_err().to_string().len() < 200);
}

#[test]
fn line_ends_and_comments_are_spaces() {
    assert!(selects("\tn > 0.0 -- paid\r\nAND\u{a0}n < 2 -- small", &n_is("1")));
}

#[test]
fn a_property_is_its_last_value_that_is_not_empty() {
    assert!(selects("n = 2", &Properties::from_iter([("n", "1"), ("n", "2"), ("n", "")])));
    assert!(selects("n IS NULL", &n_is("")));
}

#[test]
fn no_tag_rules_a_message_out() {
    assert!(parse("TAGS = 'paid' OR n = 1").unwrap().may_match(TagHash::of(Some("shipped"))));
}

#[test]
fn nesting_is_accepted_up_to_the_limit_and_refused_beyond() {
    for (opening, closing) in [("(", ")"), ("NOT ", ""), ("+", ""), ("(n = 2 OR n = 1 AND ", ")")] {
        let nest = |depth| format!("{}TRUE{}", opening.repeat(depth), closing.repeat(depth));
        assert!(selects(&nest(NESTING_LIMIT), &n_is("1")), "{opening}");
        for depth in [NESTING_LIMIT + 1, 3000] {
            let error = parse(&nest(depth)).unwrap_err().to_string();
            assert!(error.contains("nested more than 64 deep"), "{error}");
        }
    }
}

#[test]
fn the_longest_runs_of_operators_fit_a_small_stack() {
    let runs = || {
        for link in [" AND n=1", " OR n=2", "=TRUE", " IS NOT NULL"] {
            let run = format!("n=1{}", link.repeat((EXPRESSION_BYTES - 3) / link.len()));
            assert_eq!(parse(&run), parse(&run));
            assert!(selects(&run, &n_is("1")), "{link}");
        }
    };
    std::thread::Builder::new().stack_size(64 << 10).spawn(runs).unwrap().join().unwrap();
}

#[test]
fn thousands_of_names_each_find_their_own_value() {
    let pairs: Vec<_> = (0..3000).map(|i| (format!("p{i}"), i.to_string())).collect();
    let tests: Vec<_> = pairs.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let mut properties: Properties = pairs.iter().map(|(n, v)| (n.as_str(), v.as_str())).collect();
    assert!(selects(&tests.join(" AND "), &properties));
    properties.set("p2999", "0");
    assert!(!selects(&tests.join(" AND "), &properties));
}

/// Kleene's logic as arithmetic: `AND` is the least, `OR` the greatest and `NOT` the mirror image.
const KLEENE: [&str; 3] = ["false", "unknown", "true"];

/// An expression, and its place in [`KLEENE`] when `n` is 5 and nothing else is set.
fn conditions() -> impl Strategy<Value = (String, usize)> {
    let known = |text: String, truth: bool| (text, 2 * usize::from(truth));
    let leaves = (0..7, -9..9, 0..9).prop_map(move |(form, low, span)| match (form, low + span) {
        (0, _) => known(format!("n = {low}"), low == 5),
        (1, _) => known(format!("{low} <> n"), low != 5),
        (2, _) => known(format!("n > {low}.5"), low < 5),
        (3, _) => known(format!("n <= {low}"), low >= 5),
        (4, high) => known(format!("n BETWEEN {low} AND {high}"), (low..=high).contains(&5)),
        (5, high) => known(format!("n NOT IN ('{low}', '{high}')"), low != 5 && high != 5),
        _ => (format!("absent < {low}"), 1),
    });
    leaves.prop_recursive(5, 40, 3, |inner| {
        (0..4, inner.clone(), inner.clone(), inner).prop_map(|(form, (a, x), (b, y), (c, z))| {
            match form {
                0 => (format!("NOT ({a})"), 2 - x),
                1 => (format!("({a}) AND ({b}) AND ({c})"), x.min(y).min(z)),
                2 => (format!("({a}) OR ({b}) OR ({c})"), x.max(y).max(z)),
                _ => (format!("({a}) OR ({b}) AND NOT ({c})"), x.max(y.min(2 - z))),
            }
        })
    })
}

fn jumbles() -> impl Strategy<Value = String> {
    let pieces = "n|n|m| | | |1|0|.|e|L|2147483648|'|'é'|(|)|,|+|-|=|<|>|/*|*/|\n|é| AND | OR |NOT |\
                  NULL|TRUE| IS | IN | BETWEEN | CONTAINS ";
    let piece = prop::sample::select(pieces.split('|').collect::<Vec<_>>());
    prop::collection::vec(piece, 0..9).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn conditions_follow_three_valued_logic((expression, truth) in conditions()) {
        prop_assert_eq!(outcome(&expression, &n_is("5")), KLEENE[truth]);
    }
}

proptest! {
    #![proptest_config(seeded(20_000))]

    #[test]
    fn any_text_is_refused_with_a_place_or_means_the_same_in_parentheses(text in jumbles()) {
        match parse(&text) {
            Err(error) => prop_assert!(error.to_string().contains("at character")),
            Ok(filter) => {
                let enclosed = selects(&format!("({text}\n)"), &n_is("1"));
                prop_assert_eq!(filter.matches(&n_is("1")), enclosed);
            }
        }
    }
}
