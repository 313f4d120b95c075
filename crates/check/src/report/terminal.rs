//! What text for a terminal is made of, in the manner of rustc.

use annotate_snippets::{
    AnnotationKind, Group, Level, Origin, Renderer, Snippet,
    renderer::{AnsiColor, Style},
};
use itertools::Itertools;

use super::printable;
use crate::{Location, Threshold, Witness};

/// How many names in one list are shown unless all are asked for.
const SHOWN: usize = 5;

/// How to print a report as text.
#[derive(Clone, Copy, Debug, Default)]
pub struct TextStyle {
    /// Use terminal colours.
    pub color: bool,
    /// If it is strict, conformance findings are shown like the others, and not just counted.
    pub threshold: Threshold,
    /// Show every finding in full, and every object.
    pub verbose: bool,
}

impl TextStyle {
    pub(crate) fn paint(self, color: Option<AnsiColor>, text: &str) -> String {
        let style = Style::new().bold().fg_color(color.map(Into::into));
        if self.color { format!("{style}{text}{style:#}") } else { text.to_owned() }
    }

    pub(crate) fn render(self, groups: &[Group]) -> String {
        if self.color { Renderer::styled() } else { Renderer::plain() }.render(groups)
    }

    pub(super) fn list<'n>(self, names: impl IntoIterator<Item = &'n String>) -> String {
        let most = if self.verbose { usize::MAX } else { SHOWN };
        super::first_of(names.into_iter().map(|name| printable(name)), most)
    }

    /// A heading over rows whose cells line up; nothing if there is no row.
    pub(crate) fn table<const N: usize>(
        self,
        heading: &str,
        rows: Vec<[String; N]>,
    ) -> Option<String> {
        const WIDEST: usize = 44;
        let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect_vec();
        let width = |column: usize| {
            let widths = rows.iter().map(|row| row[column].chars().count());
            widths.filter(|width| *width <= WIDEST).max().unwrap_or(0)
        };
        let widths: [usize; N] = std::array::from_fn(width);
        let lines = rows.iter().map(|row| {
            let cells = row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}"));
            cells.collect::<String>().trim_end().to_owned()
        });
        (!rows.is_empty()).then(|| format!("{}\n{}", self.paint(None, heading), lines.format("\n")))
    }
}

/// Adds the place, and if `quote` is set the line that stands there.
pub(crate) fn at<'a>(group: Group<'a>, location: Option<&Location>, quote: bool) -> Group<'a> {
    let Some(location) = location else { return group };
    let path = printable(&location.file);
    match quote.then(|| source_line(location)).flatten() {
        Some(line) => {
            let span = line.len() - line.trim_start().len()..line.len();
            let snippet = Snippet::source(line).line_start(location.line).path(path);
            group.element(snippet.annotation(AnnotationKind::Primary.span(span)))
        }
        None => group.element(Origin::path(path).line(location.line)),
    }
}

pub(crate) fn with_witness<'a>(group: Group<'a>, witness: Option<&Witness>) -> Group<'a> {
    let Some(witness) = witness else { return group };
    let sql = witness.sql.lines().map(printable).join("\n");
    group.element(Level::NOTE.with_name("witness").message(format!("{}\n{sql}", witness.state())))
}

fn source_line(location: &Location) -> Option<String> {
    let text = std::fs::read_to_string(&location.file).ok()?;
    let line = text.trim_start_matches('\u{feff}').lines().nth(location.line.checked_sub(1)?)?;
    // `CREATE ROLE` may carry a password.
    let is_secret = line.to_lowercase().contains("password");
    (!is_secret && !line.trim().is_empty())
        .then(|| printable(&line.trim_end().replace('\t', "    ")))
}
