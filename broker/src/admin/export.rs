//! Dead letters as a file, made a piece at a time as it is read.

use std::borrow::Cow;
use std::time::SystemTime;

use futures_util::stream::{self, Stream, StreamExt};
use halfmoon_protocol::Position;
use halfmoon_protocol::api::{self, Body, ExportFormat, ExportedLetter};

use super::search::{Matcher, Room, Subject};
use super::{Admin, Result, content, dead_letters};

const PIECE_BYTES: usize = 1 << 20;
/// The byte order mark tells spreadsheets that the file is UTF-8.
const CSV_HEADING: &str =
    "\u{feff}id,offset_id,topic,tag,keys,deliveries,reason,dead_at,properties,body,body_base64\n";

impl Admin {
    /// The matching dead letters with their properties and bodies.
    pub fn export(
        &self,
        group: &str,
        filter: api::Filter,
        format: ExportFormat,
    ) -> Result<impl Stream<Item = Result<Vec<u8>>> + use<>> {
        let (admin, group) = (self.clone(), self.find_group(group)?.id);
        let matcher = Matcher::new(filter, Subject::DeadLetters)?;
        let pieces = stream::try_unfold(Some(Position(0)), move |from| {
            let (admin, matcher) = (admin.clone(), matcher.clone());
            async move {
                let Some(from) = from else { return Ok(None) };
                let read = admin.read(move |admin, store| {
                    let mut piece = Vec::new();
                    let stretch = dead_letters::walk(
                        store,
                        group,
                        &matcher,
                        from,
                        |first, dead, message| {
                            let letter = admin.describe_letter(first, dead, message);
                            let content = content::of(message, usize::MAX);
                            write(&mut piece, format, &ExportedLetter { letter, content });
                            Ok(if piece.len() < PIECE_BYTES { Room::Left } else { Room::Full })
                        },
                    )?;
                    Ok(Some((piece, stretch.next)))
                });
                read.await
            }
        });
        let heading = (format == ExportFormat::Csv).then(|| Ok(CSV_HEADING.into()));
        Ok(stream::iter(heading).chain(pieces))
    }
}

fn write(output: &mut Vec<u8>, format: ExportFormat, exported: &ExportedLetter) {
    let written = match format {
        ExportFormat::Jsonl => {
            serde_json::to_writer(&mut *output, exported).map(|()| output.push(b'\n')).is_ok()
        }
        ExportFormat::Csv => write_row(output, exported).is_ok(),
    };
    assert!(written, "writing to memory cannot fail");
}

fn write_row(output: &mut Vec<u8>, exported: &ExportedLetter) -> csv::Result<()> {
    let ExportedLetter { letter, content } = exported;
    let (body, base64) = match &content.body {
        Body::Text(text) => (text.as_str(), ""),
        Body::Base64(base64) => ("", base64.as_str()),
    };
    let died = jiff::Timestamp::try_from(SystemTime::from(letter.dead_at)).unwrap_or_default();
    // Where `;` separates cells, only quotes keep the middle of a text from starting one.
    let mut csv = csv::WriterBuilder::new();
    csv.quote_style(csv::QuoteStyle::Always).from_writer(output).serialize((
        as_text(&letter.id),
        as_text(&letter.offset_id),
        as_text(&letter.topic),
        as_text(letter.tag.as_deref().unwrap_or_default()),
        as_text(&letter.keys.join(" ")),
        letter.deliveries,
        letter.reason,
        died.to_string(),
        serde_json::json!(content.properties).to_string(),
        as_text(body),
        as_text(base64),
    ))
}

/// Marks a cell that a spreadsheet would run as a formula, or round as a number or a date. One that
/// starts with the mark gets another, so that removing one always gives the text back.
fn as_text(cell: &str) -> Cow<'_, str> {
    let is_formula = cell.starts_with(['\t', '\r', '\n', '\''])
        || cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_number = cell.contains(|c: char| c.is_ascii_digit())
        && cell.chars().all(|c| c.is_ascii_digit() || " .,:/%+-eE".contains(c));
    if is_formula || is_number { format!("'{cell}").into() } else { cell.into() }
}
