//! The rates that have a target, as an SVG chart: a pair of bars and a mark for each.

use crate::figures::Figure;
use crate::plan::{Line, Target};
use crate::results::Results;
use crate::table::Comparison;

const WIDTH: f64 = 880.0;
const BARS_FROM: f64 = 290.0;
const LONGEST_BAR: f64 = 370.0;
const TOP: f64 = 62.0;
const ROW_HEIGHT: f64 = 44.0;
const STYLE: &str = "text{font:13px system-ui,sans-serif;fill:#1f2328}.label{text-anchor:end}\
    .title{font-size:16px;font-weight:600}.note{fill:#59636e;font-size:12px}\
    .halfmoon{fill:#4f46e5}.apache{fill:#afb8c1}.target{fill:#d97706}";

pub fn svg(results: &Results) -> String {
    let pairs = Comparison::all(results).filter_map(|comparison| {
        let Line(label, figure, target) = *comparison.line;
        let factor = match target {
            Target::Times(factor, _) => factor,
            Target::Steady(_) => 1.0,
            _ => return None,
        };
        Some((label, figure, factor, comparison.rival?, comparison.figures()?))
    });
    let (mut shapes, mut y) = (String::new(), TOP);
    for (label, figure, factor, rival, (ours, theirs)) in pairs {
        let scale = LONGEST_BAR / ours.max(theirs * factor);
        let show = |rate| Figure::show(figure, rate);
        shapes += &text(BARS_FROM - 12.0, y + 20.0, "label", label);
        shapes += &bar(y, ours * scale, "halfmoon");
        shapes += &bar(y + 17.0, theirs * scale, "apache");
        let mark = BARS_FROM + theirs * factor * scale - 1.0;
        shapes += &format!(
            r#"<rect class="target" x="{mark:.1}" y="{}" width="2" height="21"/>"#,
            y - 3.0
        );
        let figures_at = BARS_FROM + LONGEST_BAR + 12.0;
        shapes +=
            &text(figures_at, y + 12.0, "", &format!("{}, {:.1}×", show(ours), ours / theirs));
        let apache = format!("{}, {} {}", show(theirs), rival.version, rival.flush);
        shapes += &text(figures_at, y + 29.0, "note", &apache);
        y += ROW_HEIGHT;
    }
    let title = text(16.0, 26.0, "title", "Halfmoon, syncing every write, beside Apache RocketMQ");
    let legend =
        "Upper bar: Halfmoon. Lower bar: Apache. Mark: the target. Each pair has its own scale.";
    let legend = text(16.0, 45.0, "note", legend);
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" viewBox=\"0 0 {WIDTH} {y}\">\n\
         <style>{STYLE}</style>\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n\
         {title}{legend}{shapes}</svg>\n"
    )
}

/// `content` comes from the plan, which holds no markup.
fn text(x: f64, y: f64, class: &str, content: &str) -> String {
    format!("<text class=\"{class}\" x=\"{x}\" y=\"{y}\">{content}</text>\n")
}

fn bar(y: f64, width: f64, class: &str) -> String {
    format!(
        "<rect class=\"{class}\" x=\"{BARS_FROM}\" y=\"{y}\" width=\"{width:.1}\" height=\"15\"/>\n"
    )
}
