//! Long lists. They are fetched and printed a page at a time, however long they are.

use anyhow::Result;
use halfmoon_client::admin::AdminError;
use halfmoon_protocol::api::{self, Page, PageRequest};
use serde::Serialize;

use crate::remote::Api;
use crate::terminal::{self, Column, Table, write_bytes};

/// Something that is a row of a table.
pub trait Listed: Serialize {
    const COLUMNS: &[Column];
    fn add_to(&self, table: &mut Table);
}

/// How much of a list there was.
pub struct Shown {
    pub count: u64,
    /// Whether it was cut short by a limit.
    pub is_partial: bool,
}

pub fn limit_parser() -> clap::builder::RangedU64ValueParser {
    clap::value_parser!(u64).range(1..)
}

/// Hands each page of a list to `take`, until there have been `limit` items.
pub async fn walk<Item>(
    limit: Option<u64>,
    fetch: impl AsyncFn(PageRequest) -> Result<Page<Item>, AdminError>,
    mut take: impl FnMut(&[Item], u64) -> Result<()>,
) -> Result<Shown> {
    let (limit, mut count, mut from) = (limit.unwrap_or(u64::MAX), 0, None);
    loop {
        let wanted = (limit - count).min(api::PAGE_ITEMS as u64) as usize;
        let page = fetch(PageRequest { from, limit: Some(wanted) }).await?;
        take(&page.items, count)?;
        (count, from) = (count + page.items.len() as u64, page.next);
        if from.is_none() || count >= limit {
            return Ok(Shown { count, is_partial: from.is_some() });
        }
    }
}

/// Prints a list as a table, or as one JSON array.
pub async fn print<Item: Listed>(
    api: &Api,
    limit: Option<u64>,
    fetch: impl AsyncFn(PageRequest) -> Result<Page<Item>, AdminError>,
) -> Result<Shown> {
    let shown = walk(limit, fetch, if api.json { print_json } else { print_table }).await?;
    if api.json {
        write_bytes(if shown.count > 0 { b"]\n" } else { b"[]\n" })?;
    }
    Ok(shown)
}

fn print_json<Item: Listed>(items: &[Item], before: u64) -> Result<()> {
    let mut text = String::new();
    for (number, item) in (before..).zip(items) {
        text += if number > 0 { ",\n" } else { "[" };
        text += &terminal::json(item)?;
    }
    write_bytes(text.as_bytes())
}

fn print_table<Item: Listed>(items: &[Item], before: u64) -> Result<()> {
    let mut table = Table::new(Item::COLUMNS);
    items.iter().for_each(|item| item.add_to(&mut table));
    if before == 0 { table.print() } else { table.print_below() }
}
