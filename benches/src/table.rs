//! The results as Markdown, and their place in the manual.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use crate::brokers::{Apache, Contender};
use crate::figures::Figure;
use crate::plan::{HEADLINE, Line, REPLICATED, ROWS, Row, Target};
use crate::results::{Entry, Measurement, Results};

const BEGIN: &str = "<!-- `make bench` writes from here -->";
const END: &str = "<!-- to here -->";

/// One line of the table, with what was measured for it.
pub struct Comparison<'a> {
    pub line: &'static Line,
    pub rival: Option<Apache>,
    halfmoon: Option<&'a Entry>,
    /// Apache's, or Halfmoon's own in another row.
    apache: Option<&'a Entry>,
}

impl<'a> Comparison<'a> {
    pub fn all(results: &'a Results) -> impl Iterator<Item = Self> {
        let compare = move |row: &'static Row, line: &'static Line| {
            let rival = line.2.rival().and_then(|flush| results.rival(row, flush));
            let apache = match line.2 {
                Target::BesideOwn(name) => {
                    let other = ROWS.iter().find(|other| other.name == name);
                    results.entry(other.expect("the plan has that row"), Contender::Halfmoon)
                }
                _ => rival.and_then(|apache| results.entry(row, apache.into())),
            };
            Self { line, rival, halfmoon: results.entry(row, Contender::Halfmoon), apache }
        };
        ROWS.iter().flat_map(move |row| row.lines.iter().map(move |line| compare(row, line)))
    }

    /// Halfmoon's figure and Apache's.
    pub fn figures(&self) -> Option<(f64, f64)> {
        let figure = |entry| self.line.1.of(measured(entry)?);
        figure(self.halfmoon).zip(figure(self.apache))
    }

    pub fn is_met(&self) -> Option<bool> {
        self.line.2.is_met(self.line.1, measured(self.halfmoon)?, measured(self.apache))
    }

    fn cells(&self) -> [String; 8] {
        let Line(label, figure, target) = *self.line;
        let apache = match (target.rival(), self.rival) {
            _ if matches!(target, Target::BesideOwn(_)) => {
                format!("{} (Halfmoon)", cell(figure, self.apache))
            }
            (None, _) => String::new(),
            (_, None) => cell(figure, None),
            (_, Some(Apache { version, flush })) => {
                format!("{} ({version} {flush})", cell(figure, self.apache))
            }
        };
        let ratio = self.figures().map(|(ours, theirs)| format!("{:.2}×", ours / theirs));
        let met = self.is_met().map_or("", |is_met| if is_met { "yes" } else { "**no**" });
        [
            label.into(),
            cell(figure, self.halfmoon),
            apache,
            ratio.unwrap_or_default(),
            target.describe(figure),
            met.into(),
            busy(self.halfmoon).unwrap_or_default(),
            busy(self.apache).unwrap_or_default(),
        ]
    }
}

fn measured(entry: Option<&Entry>) -> Option<&Measurement> {
    entry?.outcome.as_ref().ok()
}

fn cell(figure: Figure, entry: Option<&Entry>) -> String {
    let is_understated =
        figure == Figure::Cpu && measured(entry).is_some_and(|it| it.was_still_busy);
    match measured(entry).and_then(|measurement| figure.of(measurement)) {
        Some(value) if is_understated => format!("over {}, still busy", figure.show(value)),
        Some(value) => figure.show(value),
        None if entry.is_some() => "**failed**".into(),
        None => "not measured".into(),
    }
}

fn busy(entry: Option<&Entry>) -> Option<String> {
    let Measurement { broker_cores, load, .. } = measured(entry)?;
    Some(format!("{:.0} / {:.0}", (*broker_cores)? * 100.0, load.load_cores * 100.0))
}

pub fn markdown(results: &Results) -> String {
    let distinct = |fact: fn(&Entry) -> &str| {
        let facts: BTreeSet<_> = results.entries().map(|(.., entry)| fact(entry)).collect();
        Vec::from_iter(facts).join(" and ")
    };
    let mut lines = vec![
        format!(
            "Measured on {} at revision {}, on {}.\n",
            distinct(|entry| &entry.date),
            distinct(|entry| &entry.revision),
            distinct(|entry| &entry.machine),
        ),
        "| workload | Halfmoon | Apache RocketMQ | ratio | target | met \
         | Halfmoon / load, % CPU | Apache / load, % CPU |"
            .into(),
        "|---|--:|--:|--:|---|---|--:|--:|".into(),
    ];
    lines.extend(Comparison::all(results).map(|it| format!("| {} |", it.cells().join(" | "))));

    for (place, row) in [("the first row", HEADLINE), ("three replicas", REPLICATED)] {
        let apaches = row.rivals().flat_map(Apache::versions).map(Contender::from);
        let rates =
            apaches.map(|it| format!("{it} {}", cell(Figure::Rate, results.entry(row, it))));
        lines.push(format!("\nBoth versions in {place}: {}.", Vec::from_iter(rates).join("; ")));
    }
    for (row, broker, entry) in results.entries() {
        let faults = entry.outcome.iter().flat_map(|measurement| measurement.load.faults());
        lines
            .extend(faults.map(|(kind, count)| format!("{broker} had {count} {kind} in `{row}`.")));
    }
    lines.join("\n")
}

/// `page` with `content` between its two marks.
pub fn insert(page: &str, content: &str) -> Result<String> {
    let parts =
        page.split_once(BEGIN).and_then(|(head, rest)| Some((head, rest.split_once(END)?.1)));
    let (head, tail) = parts.with_context(|| format!("the page lacks {BEGIN} or {END}"))?;
    Ok(format!("{head}{BEGIN}\n\n{content}\n\n{END}{tail}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::brokers::Flush;
    use crate::figures::tests::run_of;

    #[test]
    fn halfmoon_meets_the_faster_version_and_failures_show() {
        let mut results = Results::default();
        let [four, five] = Apache::versions(Flush::Default).map(Contender::from);
        let outcomes = [
            (HEADLINE, Contender::Halfmoon, Ok(run_of(&[6000]))),
            (HEADLINE, four, Ok(run_of(&[1000]))),
            (HEADLINE, five, Ok(run_of(&[2000]))),
            (&ROWS[1], Contender::Halfmoon, Err("it crashed".into())),
        ];
        for (row, broker, outcome) in outcomes {
            let (revision, date, machine) = Default::default();
            results.insert(row, broker, Entry { revision, date, machine, outcome });
        }
        let table = markdown(&results);
        assert!(
            table.contains("| 6,000/s | 2,000/s (5.5.1 default) | 3.00× | 4× | **no** |"),
            "{table}"
        );
        assert!(table.contains("| 6,000/s | not measured |  | 7× |  |"), "{table}");
        assert!(table.contains("nothing pinned | **failed** | not measured"), "{table}");
    }

    #[test]
    fn replicas_meet_the_version_that_worked_whichever_won_the_headline() {
        let mut results = Results::default();
        let [four, five] = Apache::versions(Flush::DLedger).map(Contender::from);
        let outcomes = [
            (HEADLINE, Apache::versions(Flush::Default)[0].into(), Ok(run_of(&[9000]))),
            (REPLICATED, Contender::Halfmoon, Ok(run_of(&[5000]))),
            (REPLICATED, four, Err("it crashed".into())),
            (REPLICATED, five, Ok(run_of(&[2000]))),
        ];
        for (row, broker, outcome) in outcomes {
            let (revision, date, machine) = Default::default();
            results.insert(row, broker, Entry { revision, date, machine, outcome });
        }
        let table = markdown(&results);
        assert!(table.contains("| 2,000/s (5.5.1 DLedger) | 2.50× | 2× | yes |"), "{table}");
        assert!(table.contains("Apache 4.9.7 DLedger **failed**"), "{table}");
    }

    #[test]
    fn latency_is_measured_at_a_rate_that_both_configurations_carry() {
        let rate = |default, sync| {
            let mut results = Results::default();
            for (flush, peak) in [(Flush::Default, default), (Flush::Sync, sync)] {
                let (revision, date, machine) = Default::default();
                let entry = Entry { revision, date, machine, outcome: Ok(run_of(&[peak])) };
                results.insert(HEADLINE, Apache::versions(flush)[0].into(), entry);
            }
            results.latency_rate()
        };
        assert_eq!(rate(1000, 900), Some(500.0));
        assert_eq!(rate(1000, 500), Some(400.0));
    }

    #[test]
    fn only_the_marked_part_of_the_manual_is_replaced() {
        let page = include_str!("../../docs/performance.md");
        let twice = insert(&insert(page, "FIRST").unwrap(), "SECOND").unwrap();
        assert_eq!(twice, insert(page, "SECOND").unwrap());
        assert!(twice.starts_with("# Performance") && twice.contains("## Method"));
        assert!(insert("no marks", "").is_err());
    }
}
