//! The report for a terminal, in the manner of rustc.

use annotate_snippets::{
    AnnotationKind, Group, Level, Origin, Renderer, Snippet,
    renderer::{AnsiColor, Style},
};
use indexmap::IndexMap;
use itertools::Itertools;

use super::{LIMIT, count, printable};
use crate::{Acceptance, Class, Finding, Location, Obligation, Report, Rule, Verdict, Witness};

/// How many findings of one cause, or names in one list, are shown unless all are asked for.
const SHOWN: usize = 5;

/// How to print a report as text.
#[derive(Clone, Copy, Debug, Default)]
pub struct TextStyle {
    /// Use terminal colours.
    pub color: bool,
    /// Show conformance findings like the others, not just their numbers.
    pub strict: bool,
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

    fn limit(self) -> usize {
        if self.verbose { usize::MAX } else { SHOWN }
    }

    fn list<'n>(self, names: impl IntoIterator<Item = &'n String>) -> String {
        super::first_of(names.into_iter().map(|name| printable(name)), self.limit())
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

impl Report {
    /// The verdict, the model, the findings by cause, and what to do.
    pub fn to_text(&self, style: TextStyle) -> String {
        let color = match self.verdict {
            Verdict::Leaks => AnsiColor::BrightRed,
            Verdict::Unproven => AnsiColor::Yellow,
            Verdict::Isolated | Verdict::Shared => AnsiColor::BrightGreen,
        };
        let verdict = style.paint(Some(color), &self.verdict.to_string());
        let model = self.model.reasons.iter();
        let model =
            model.map(|reason| [reason.part.to_owned(), reason.value.clone(), reason.why.clone()]);
        let (detailed, counted): (Vec<_>, Vec<_>) = self.groups().into_iter().partition(|group| {
            style.strict
                || style.verbose
                || group.iter().all(|found| found.class != Class::Conformance)
        });
        let counted = counted.iter().filter_map(|group| {
            let rule = group.first()?.rule;
            Some([rule.to_string(), group.len().to_string(), rule.summary().to_owned()])
        });

        let mut sections = vec![
            Some(format!(
                "{verdict} on the enforcement plane (E). {}.{}",
                self.tally(),
                self.about_status(style)
            )),
            style.table("model", model.collect()),
            style
                .table("assumptions", self.assumptions.iter().map(|line| [line.clone()]).collect()),
        ];
        sections.extend(detailed.iter().map(|group| Some(cause(group, style))));
        sections.extend([
            style.table("conformance (--strict shows these and fails on them)", counted.collect()),
            self.questions_text(style),
            style.table("accepted", self.accepted_rows()),
            self.inventory(style),
            style.verbose.then(|| self.obligations_text(style)).flatten(),
            style.table("premises", self.premise_rows(style)),
            style.table("next", self.next_steps()),
            Some(format!("{}: {LIMIT}.\n", style.paint(None, "limit"))),
        ]);
        sections.into_iter().flatten().join("\n\n")
    }

    /// Says why, where the exit status is not the verdict's.
    fn about_status(&self, style: TextStyle) -> &'static str {
        let worst = self.open_findings().map(|finding| finding.class).min();
        match (self.verdict, worst) {
            (_, Some(Class::Conformance)) if style.strict => " It fails --strict on conformance.",
            (Verdict::Leaks | Verdict::Unproven, None | Some(Class::Conformance)) => {
                " Each finding is accepted."
            }
            _ => "",
        }
    }

    fn questions_text(&self, style: TextStyle) -> Option<String> {
        let is_open =
            |id: &String| self.open_findings().any(|own| own.question.as_ref() == Some(id));
        let mut rows = Vec::new();
        for question in self.questions.iter().filter(|question| is_open(&question.id)) {
            rows.push([question.id.clone(), question.text.clone()]);
            rows.extend(
                question.declaration.lines().map(|line| [String::new(), format!("  {line}")]),
            );
        }
        style.table("questions (for a yes, add the lines below it to partywall.toml)", rows)
    }

    /// One line for each object, role and outcome.
    fn obligations_text(&self, style: TextStyle) -> Option<String> {
        let all = self.objects.iter().flat_map(|object| &object.obligations);
        let mut actions = IndexMap::<_, Vec<_>>::new();
        for Obligation { role, as_role, action, object, status, how } in
            all.chain(&self.other_obligations)
        {
            actions.entry((object, role, as_role, status, how)).or_default().push(action);
        }
        let rows = actions.into_iter().map(|((object, role, as_role, status, how), actions)| {
            let role = [role].into_iter().chain(as_role).join(" as ");
            [
                object.clone(),
                role,
                actions.into_iter().unique().join(", "),
                format!("{status}: {how}"),
            ]
        });
        style.table("obligations", rows.collect())
    }

    fn premise_rows(&self, style: TextStyle) -> Vec<[String; 2]> {
        let premises = self.premises.iter().filter(|_| style.verbose);
        premises.map(|premise| [premise.name.to_string(), premise.text.clone()]).collect()
    }

    fn accepted_rows(&self) -> Vec<[String; 2]> {
        let mut rows = Vec::new();
        let mut in_baseline = 0;
        for finding in &self.findings {
            match &finding.accepted {
                Some(Acceptance::Suppression { reason }) => {
                    rows.push([format!("{} on {}", finding.rule, finding.object), reason.clone()]);
                }
                Some(Acceptance::Baseline) => in_baseline += 1,
                None => {}
            }
        }
        if in_baseline > 0 {
            rows.push([count(in_baseline, "finding"), "in the baseline".to_owned()]);
        }
        rows.into_iter().dedup().collect()
    }

    fn inventory(&self, style: TextStyle) -> Option<String> {
        let objects = self.objects.iter().map(|object| (object.describe(), object));
        if style.verbose {
            let row = |(kind, object): (_, &crate::Object)| {
                [object.verdict.to_string(), object.name.clone(), kind]
            };
            return style.table("objects", objects.map(row).collect());
        }
        self.findings.iter().find(|finding| finding.rule == Rule::NoRowSecurity)?;
        let kinds = objects.map(|(kind, object)| (kind, &object.name)).into_group_map();
        let kinds =
            kinds.into_iter().sorted_by_key(|(kind, all)| (usize::MAX - all.len(), kind.clone()));
        let rows = kinds.map(|(kind, all)| [format!("{:>4}", all.len()), kind, style.list(all)]);
        style.table("inventory (--verbose lists all)", rows.collect())
    }

    fn next_steps(&self) -> Vec<[String; 2]> {
        let Some(worst) = self.open_findings().next() else { return Vec::new() };
        let mut steps =
            vec![[format!("partywall explain {}", worst.rule), "say more about this rule".into()]];
        if worst.class == Class::Leak || worst.rule == Rule::NoRowSecurity {
            steps.insert(
                0,
                ["partywall fix SOURCE".into(), "print a migration that closes the leaks".into()],
            );
        }
        if worst.class != Class::Conformance {
            steps.push([
                "partywall init SOURCE".into(),
                "write the model to a file, to correct it there".into(),
            ]);
        }
        steps
    }
}

/// The first finding in full and the others in brief, then what to do about them.
fn cause(findings: &[&Finding], style: TextStyle) -> String {
    let mut groups = Vec::new();
    for (number, finding) in findings.iter().enumerate().take(style.limit()) {
        let level = if finding.class == Class::Leak { Level::ERROR } else { Level::WARNING };
        let headline = printable(&finding.headline());
        let is_full = number == 0 || style.verbose;
        let title = match is_full {
            true => level
                .with_name(finding.class.to_string())
                .primary_title(headline)
                .id(finding.rule.to_string()),
            false => level.with_name("also").secondary_title(headline),
        };
        let mut group = at(Group::with_title(title), finding.location.as_ref(), is_full);
        if is_full && !finding.affects.is_empty() {
            group = group
                .element(Level::NOTE.with_name("affects").message(style.list(&finding.affects)));
        }
        if let Some(id) = finding.question.as_ref().filter(|_| is_full) {
            group =
                group.element(Level::NOTE.with_name("question").message(format!("{id}, below")));
        }
        groups.push(with_witness(group, finding.witness.as_ref().filter(|_| is_full)));
    }
    if let Some(more @ 1..) = findings.len().checked_sub(style.limit()) {
        let title = format!("{more} more like this, which --verbose shows");
        groups.push(Group::with_title(Level::NOTE.secondary_title(title)));
    }
    if let Some(first) = findings.first() {
        groups.push(Group::with_title(Level::HELP.secondary_title(first.rule.help())));
    }
    style.render(&groups)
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
