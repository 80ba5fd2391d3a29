//! Cuts a SQL92 filter into tokens, leaving out spaces and comments.

use super::{Mistake, Number};
use crate::filter::quote;

const KEYWORDS: [&str; 12] = [
    "AND",
    "OR",
    "NOT",
    "IS",
    "NULL",
    "TRUE",
    "FALSE",
    "IN",
    "BETWEEN",
    "CONTAINS",
    "STARTSWITH",
    "ENDSWITH",
];

/// Each comes before any that it starts with.
const SYMBOLS: [&str; 11] = ["<>", "<=", ">=", "<", ">", "=", "(", ")", ",", "+", "-"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// A symbol, or a keyword in capitals.
    Fixed(&'static str),
    Name,
    Text,
    Number(Number),
    End,
}

#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    /// As it was written.
    pub source: &'a str,
    pub at: usize,
}

/// The first token at or after byte `from`.
pub(super) fn next(text: &str, from: usize) -> Result<Token<'_>, Mistake> {
    let at = skip_blanks(text, from)?;
    let rest = &text[at..];
    let (kind, length) = read(rest).map_err(|what| Mistake::new(at, what))?;
    Ok(Token { kind, source: &rest[..length], at })
}

fn skip_blanks(text: &str, from: usize) -> Result<usize, Mistake> {
    let mut rest = &text[from..];
    loop {
        rest = rest.trim_start();
        let at = text.len() - rest.len();
        rest = if let Some(comment) = rest.strip_prefix("--") {
            comment.split_once(['\r', '\n']).map_or("", |(_, after)| after)
        } else if let Some(comment) = rest.strip_prefix("/*") {
            let unclosed = || Mistake::new(at, "this comment never ends; close it with */");
            comment.split_once("*/").ok_or_else(unclosed)?.1
        } else {
            return Ok(at);
        };
    }
}

/// The kind and length of the token that `rest` starts with.
fn read(rest: &str) -> Result<(Kind, usize), String> {
    match rest.as_bytes() {
        [] => Ok((Kind::End, 0)),
        [b'\'', ..] => text(rest),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(rest),
        [b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$', ..] => Ok(word(rest)),
        [b'!', b'=', ..] => Err("!= is no operator; write <>".into()),
        [b'&', ..] => Err("& is no operator; write AND".into()),
        [b'|', ..] => Err("| is no operator; write OR".into()),
        [b'"', ..] => Err("put text in single quotes, and property names in none".into()),
        _ => match SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
            Some(symbol) => Ok((Kind::Fixed(symbol), symbol.len())),
            None => Err(format!(
                "cannot read {}; put text in single quotes, and name properties with ASCII \
                 letters, digits, _ and $",
                quote(rest)
            )),
        },
    }
}

fn word(rest: &str) -> (Kind, usize) {
    let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$');
    let word = &rest[..rest.bytes().take_while(in_word).count()];
    let keyword = KEYWORDS.into_iter().find(|keyword| keyword.eq_ignore_ascii_case(word));
    (keyword.map_or(Kind::Name, Kind::Fixed), word.len())
}

fn text(rest: &str) -> Result<(Kind, usize), String> {
    let mut length = 0;
    // A doubled quote looks like one text ending where the next begins.
    while let Some(inside) = rest[length..].strip_prefix('\'') {
        length += 2 + inside.find('\'').ok_or("this text never ends; close it with '")?;
    }
    Ok((Kind::Text, length))
}

fn number(rest: &str) -> Result<(Kind, usize), String> {
    let bytes = rest.as_bytes();
    let digits =
        |from: usize| from + bytes[from..].iter().take_while(|b| b.is_ascii_digit()).count();
    let whole = digits(0);
    let fraction = if bytes.get(whole) == Some(&b'.') { digits(whole + 1) } else { whole };
    let end = match bytes[fraction..] {
        [b'e' | b'E', b'0'..=b'9', ..] => digits(fraction + 1),
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => digits(fraction + 2),
        _ => fraction,
    };
    let written = &rest[..end];
    let (number, length) = if end == whole {
        let number =
            written.parse().map(Number::Int).or_else(|_| written.parse().map(Number::Long));
        (number.ok(), end + usize::from(rest[end..].starts_with(['l', 'L'])))
    } else {
        (written.parse().ok().filter(|value: &f64| value.is_finite()).map(Number::Double), end)
    };
    let number = number.ok_or_else(|| format!("{} does not fit in 64 bits", quote(written)))?;
    Ok((Kind::Number(number), length))
}
