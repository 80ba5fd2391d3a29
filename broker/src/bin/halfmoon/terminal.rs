//! Everything that reaches the screen: lines, colour, tables, JSON and questions.
//!
//! Colour is dropped unless the stream is a terminal. Text from outside goes through [`Plain`], so a
//! message cannot move the cursor, and a closed pipe is an error to return, never a panic.

use std::fmt::{self, Display, Write as _};
use std::io::{self, IsTerminal, Read, Write};

use anstyle::{AnsiColor, Style};
use anyhow::{Result, anyhow, bail};
use comfy_table::{Attribute, Cell, CellAlignment, ColumnConstraint, ContentArrangement, Row};
pub use halfmoon::wording::count;
use halfmoon_protocol::{Name, Secret, limits};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Nobody reads standard output any more.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct ClosedPipe;

fn output_failed(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => ClosedPipe.into(),
        _ => anyhow!("cannot write the output: {error}; check where it is redirected to"),
    }
}

/// Prints a line of the command's result.
pub fn say(line: impl Display) -> Result<()> {
    anstream::stdout().write_all(format!("{line}\n").as_bytes()).map_err(output_failed)
}

/// Prints labels with their values beside them.
pub fn say_facts(facts: &[(&str, &dyn Display)]) -> Result<()> {
    let width = facts.iter().map(|(label, _)| label.len()).max().unwrap_or_default();
    facts.iter().try_for_each(|(label, value)| {
        say(format!("{}  {}", format!("{label:width$}").strong(), Plain(&value.to_string())))
    })
}

/// Prints a remark that is no part of the result.
pub fn remark(line: impl Display) {
    let _ = anstream::stderr().write_all(format!("{line}\n").as_bytes());
}

/// Prints bytes as they are.
pub fn write_bytes(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(output_failed)
}

/// Prints `value` as one line of JSON.
pub fn say_json(value: &impl Serialize) -> Result<()> {
    write_bytes((json(value)? + "\n").as_bytes())
}

/// `value` as JSON that is safe to show, since JSON itself lets some control characters through.
pub fn json(value: &impl Serialize) -> Result<String> {
    let mut safe = String::new();
    for character in serde_json::to_string(value)?.chars() {
        match is_control(character) {
            true => write!(safe, "\\u{:04x}", u32::from(character))?,
            false => safe.push(character),
        }
    }
    Ok(safe)
}

/// Whether a terminal would obey this character instead of showing it.
fn is_control(character: char) -> bool {
    let reorders_text = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    character.is_control() || reorders_text
}

/// Text from outside, shown on one line with its control characters spelled out.
pub struct Plain<'a>(pub &'a str);

impl Display for Plain<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match is_control(character) {
            true => character.escape_default().fmt(formatter),
            false => formatter.write_char(character),
        })
    }
}

/// The few styles that all commands share.
pub trait Paint: Display {
    fn paint(&self, style: Style) -> String {
        format!("{style}{self}{style:#}")
    }
    fn strong(&self) -> String {
        self.paint(Style::new().bold())
    }
    fn faint(&self) -> String {
        self.paint(Style::new().dimmed())
    }
    fn accent(&self) -> String {
        self.paint(AnsiColor::Cyan.on_default())
    }
    fn good(&self) -> String {
        self.paint(AnsiColor::Green.on_default())
    }
    fn wary(&self) -> String {
        self.paint(AnsiColor::Yellow.on_default())
    }
    fn bad(&self) -> String {
        self.paint(AnsiColor::Red.on_default().bold())
    }
}

impl<T: Display + ?Sized> Paint for T {}

/// The name of an enum's variant in the API, with spaces.
pub fn words(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().replace('_', " ")
}

/// Parses what [`words`] prints, or the name itself in any case.
pub fn variant<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_value(text.trim().to_lowercase().replace([' ', '-'], "_").into())
}

/// Returns only if the user agrees to `question`, now or beforehand with `--yes`.
pub fn confirm(question: &str, yes: bool) -> Result<()> {
    if yes {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        bail!("there is no terminal to ask \"{question}\"; pass --yes to go ahead");
    }
    write!(anstream::stderr(), "{} [y/N] ", question.strong())?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => bail!("nothing was changed, as the answer was not yes"),
    }
}

/// Reads `user`'s secret from the terminal without showing it, or else the first line of a pipe.
pub fn read_secret(user: &str) -> Result<Secret> {
    let line = if io::stdin().is_terminal() {
        rpassword::prompt_password(format!("The secret of {}: ", Plain(user)))?
    } else {
        let mut bytes = Vec::new();
        io::stdin().take(4 * *limits::SECRET_BYTES.end() as u64).read_to_end(&mut bytes)?;
        encoding_rs::UTF_8.decode(&bytes).0.into_owned()
    };
    match line.trim().lines().next() {
        Some(secret) => Ok(Secret::new(secret.trim())),
        None => bail!("no secret was given; type it at a terminal, or pipe it to standard input"),
    }
}

/// A column of a [`Table`], with its heading.
#[derive(Clone, Copy)]
pub enum Column {
    Text(&'static str),
    /// Aligned to the right.
    Number(&'static str),
    /// Cut short where the terminal ends.
    Elastic(&'static str),
}

/// Aligned columns whose cells are all [`Plain`].
pub struct Table(comfy_table::Table);

impl Table {
    pub fn new(columns: &[Column]) -> Self {
        use Column::{Elastic, Number, Text};
        let mut table = comfy_table::Table::new();
        table.load_preset(comfy_table::presets::NOTHING).set_truncation_indicator("…");
        table.set_content_arrangement(ContentArrangement::Dynamic).enforce_styling();
        let headings =
            columns.iter().map(|(Text(heading) | Number(heading) | Elastic(heading))| {
                Cell::new(heading).add_attribute(Attribute::Bold)
            });
        table.set_header(Self::single_line(headings));
        for (column, kind) in table.column_iter_mut().zip(columns) {
            column.set_padding((0, 2)).set_delimiter(char::MAX);
            if let Text(_) | Number(_) = kind {
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
            if let Number(_) = kind {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        table.style_text_only();
        Self(table)
    }

    /// Adds a row. An empty cell shows as a dash, so that `awk` still finds its columns.
    pub fn row(&mut self, cells: &[&dyn Display]) {
        let cells = cells.iter().map(|cell| match cell.to_string().as_str() {
            "" => Cell::new("-").add_attribute(Attribute::Dim),
            text => Cell::new(Plain(text)),
        });
        self.0.add_row(Self::single_line(cells));
    }

    /// Like [`row`](Self::row), with a last column for the shard where there are several.
    pub fn row_on(&mut self, shard: &Option<Name>, cells: &[&dyn Display]) {
        let Some(shard) = shard else { return self.row(cells) };
        if let Some(mut headings) = self.0.header().filter(|_| self.0.is_empty()).cloned() {
            headings.add_cell(Cell::new("SHARD").add_attribute(Attribute::Bold));
            if let Some(column) = self.0.set_header(headings).column_mut(cells.len()) {
                column.set_padding((0, 2)).set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        self.row(&[cells, &[shard]].concat());
    }

    /// Prints the table, unless it has no rows.
    pub fn print(&self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { say(self.0.trim_fmt()) }
    }

    /// Prints an empty line and the table, unless it has no rows.
    pub fn print_below(&self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { say("").and_then(|()| self.print()) }
    }

    fn single_line(cells: impl Iterator<Item = Cell>) -> Row {
        let mut row = Row::from(cells.collect::<Vec<_>>());
        row.max_height(1);
        row
    }
}
