//! The report for a terminal. It names every serious leak, and spends the rest of a screen or two
//! on detail, the worst first.

use annotate_snippets::{Group, Level, renderer::AnsiColor};
use indexmap::IndexMap;
use itertools::Itertools;

use super::{LIMIT, TextStyle, count, first_of, printable, terminal};
use crate::{Acceptance, Class, Finding, Obligation, Report, Rule, Verdict};

/// The most lines of a report that is not verbose.
const MAX_LINES: usize = 80;
/// How many findings of one rule that are lesser, or may be meant, can get a line of their own.
const SHOWN: usize = 5;
/// How many questions are listed however little room there is.
const LEAST_QUESTIONS: usize = 8;

/// How much of one group of findings is shown. Without any of it, the group is one line.
#[derive(Clone, Copy, Default)]
struct Shown {
    /// How many findings have a line of their own.
    apart: usize,
    /// Whether the first comes with its source line and advice.
    is_full: bool,
    has_witness: bool,
}

#[derive(Clone, Default)]
struct Layout {
    groups: Vec<Shown>,
    /// Whether each lesser group has a line, and not only each severity.
    lists_lesser: bool,
    lists_questions: bool,
    has_answers: bool,
    has_model: bool,
    /// Whether assumptions, declarations and the like are listed, and not only counted.
    has_lists: bool,
}

fn is_serious(group: &[&Finding]) -> bool {
    group[0].severity.is_some_and(crate::Severity::is_serious)
}

impl Report {
    /// What to fix, then the questions, and then the model and what was assumed.
    pub fn to_text(&self, style: TextStyle) -> String {
        let (groups, counted): (Vec<_>, Vec<_>) = self.groups().into_iter().partition(|group| {
            style.threshold.strict || style.verbose || group[0].class != Class::Conformance
        });
        let render = |layout: &Layout| self.render(style, (&groups, &counted), layout);
        let mut layout =
            Layout { groups: vec![Shown::default(); groups.len()], ..Layout::default() };
        let mut grow = |change: &dyn Fn(&mut Layout)| {
            let mut larger = layout.clone();
            change(&mut larger);
            let fits = style.verbose || render(&larger).lines().count() <= MAX_LINES;
            if fits {
                layout = larger;
            }
            fits
        };
        let serious = groups.iter().positions(|own| is_serious(own)).collect_vec();
        grow(&|own| own.groups.iter_mut().take(1).for_each(|first| first.is_full = true));
        grow(&|own| own.lists_questions = true);
        grow(&|own| own.lists_lesser = true);
        grow(&|own| own.has_model = true);
        for &place in serious.iter().filter(|place| groups[**place][0].question.is_none()) {
            let mut numbers = 1..groups[place].len();
            let _ = grow(&|own| own.groups[place].apart = groups[place].len())
                || numbers.all(|apart| grow(&|own| own.groups[place].apart = apart));
        }
        grow(&|own| own.has_answers = true);
        grow(&|own| own.groups.iter_mut().take(1).for_each(|first| first.has_witness = true));
        grow(&|own| own.has_lists = true);
        for place in 0..groups.len() {
            grow(&|own| own.groups[place].is_full = true);
        }
        for place in 0..groups.len() {
            grow(&|own| own.groups[place].apart = SHOWN.max(own.groups[place].apart));
        }
        render(&layout)
    }

    fn render(
        &self,
        style: TextStyle,
        (groups, counted): (&[Vec<&Finding>], &[Vec<&Finding>]),
        layout: &Layout,
    ) -> String {
        let mut sections = vec![Some(self.heading(style))];
        let mut lines = Vec::new();
        let shown = groups.iter().zip(&layout.groups).enumerate();
        let is_listed = |place, group| place == 0 || layout.lists_lesser || is_serious(group);
        let (listed, rest): (Vec<_>, Vec<_>) =
            shown.partition(|(place, (group, _))| is_listed(*place, group));
        for (_, (group, shown)) in listed {
            let text = alike(group, *shown, style);
            if shown.is_full {
                sections.push(
                    Some(std::mem::take(&mut lines).join("\n")).filter(|own| !own.is_empty()),
                );
                sections.push(Some(text));
            } else {
                lines.push(text);
            }
        }
        for (label, rest) in &rest.into_iter().chunk_by(|(_, (group, _))| group[0].label()) {
            let mut counts = IndexMap::<_, usize>::new();
            rest.for_each(|(_, (group, _))| {
                *counts.entry(group[0].rule).or_default() += group.len()
            });
            let rules = counts.iter().map(|(rule, count)| format!("{count} {rule}"));
            lines.push(format!("{}: {}", style.paint(None, &label), rules.format(", ")));
        }
        let conformance = counted.iter().map(|group| {
            [group[0].rule.to_string(), group.len().to_string(), group[0].rule.summary().to_owned()]
        });
        let assumptions = self.assumptions.iter().map(|line| [line.clone()]);
        let lists = layout.has_lists;
        sections.extend([
            Some(lines.join("\n")).filter(|own| !own.is_empty()),
            self.questions_text(style, layout),
            table_or_line(style, "declared", self.declared_rows(), lists),
            table_or_line(style, "accepted", self.accepted_rows(), lists),
            self.inventory(style).filter(|_| lists),
            self.model_text(style, layout.has_model),
            table_or_line(style, "assumptions", assumptions.collect(), lists),
            table_or_line(style, "conformance (--strict shows these and fails on them)", conformance.collect(), lists),
            style.verbose.then(|| self.obligations_text(style)).flatten(),
            style.table("premises", self.premise_rows(style)),
            style.table("next", self.next_steps(style)),
            Some(format!(
                "{}: this is about the enforcement plane (E), which is what the database itself refuses; {LIMIT}.\n",
                style.paint(None, "limit")
            )),
        ]);
        sections.into_iter().flatten().join("\n\n")
    }

    fn heading(&self, style: TextStyle) -> String {
        let color = match self.verdict {
            Verdict::Leaks => AnsiColor::BrightRed,
            Verdict::Unproven => AnsiColor::Yellow,
            Verdict::Isolated | Verdict::Shared => AnsiColor::BrightGreen,
        };
        let verdict = style.paint(Some(color), &self.verdict.to_string());
        let leaks = Some(self.leak_tally()).filter(|own| !own.is_empty());
        let leaks = leaks.map(|own| format!(": {own}")).unwrap_or_default();
        format!("{verdict}{leaks}. {}.{}", self.tally(), self.about_status(style))
    }

    /// Says why, where the exit status is not the verdict's.
    fn about_status(&self, TextStyle { threshold, .. }: TextStyle) -> String {
        match (
            self.verdict,
            self.open_findings().next().map(|own| (own.class, threshold.fails(own))),
        ) {
            _ if self.interrupted => " The check was interrupted, so there may be more.".into(),
            (_, Some((Class::Conformance, true))) => " It fails --strict on conformance.".into(),
            (_, Some((Class::Leak, false))) => {
                format!(" No leak is {} or worse.", threshold.fail_on)
            }
            (Verdict::Leaks | Verdict::Unproven, None | Some((Class::Conformance, _))) => {
                " Each finding is accepted.".into()
            }
            _ => String::new(),
        }
    }

    fn model_text(&self, style: TextStyle, has_reasons: bool) -> Option<String> {
        let model = &self.model;
        if !has_reasons {
            let (keys, roles) = (style.list(&model.tenant_keys), style.list(&model.roles));
            let context = printable(&model.context);
            return Some(format!(
                "{}: key {keys}; context {context}; roles {roles}",
                style.paint(None, "model")
            ));
        }
        let rows = model
            .reasons
            .iter()
            .map(|own| [own.part.to_owned(), own.value.clone(), own.why.clone()]);
        style.table("model", rows.collect())
    }

    fn questions_text(&self, style: TextStyle, layout: &Layout) -> Option<String> {
        let (mut rows, open) = (Vec::new(), self.open_questions().collect_vec());
        let most = if layout.lists_questions { open.len() } else { LEAST_QUESTIONS };
        for question in open.iter().take(most) {
            rows.push([question.id.clone(), question.text.clone()]);
            let answer = question.declaration.lines().filter(|_| layout.has_answers);
            rows.extend(answer.map(|line| [String::new(), format!("  {line}")]));
        }
        rows.extend(
            (open.len() > most).then(|| [String::new(), format!("and {} more", open.len() - most)]),
        );
        let how = match layout.has_answers {
            true => "for a yes, add the lines below it to partywall.toml",
            false => "partywall init asks them, and saves the answers",
        };
        style.table(&format!("questions ({how})"), rows)
    }

    fn declared_rows(&self) -> Vec<[String; 3]> {
        let used = self.declarations.iter().filter(|own| own.used);
        let alike = used.chunk_by(|own| (&own.key, &own.reason));
        let rows = alike.into_iter().map(|((key, reason), all)| {
            [key.clone(), all.map(|own| &own.subject).join(", "), reason.clone()]
        });
        rows.collect()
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
        for finding in &self.each {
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

    fn next_steps(&self, style: TextStyle) -> Vec<[String; 2]> {
        let Some(worst) = self.open_findings().next() else { return Vec::new() };
        let is_fault = worst.class != Class::Conformance;
        let init = match self.open_questions().next() {
            Some(_) => "answer the questions, and save the model to a file",
            None => "if the model is wrong, correct it in the partywall.toml that this writes",
        };
        let steps = [
            (
                worst.class == Class::Leak || worst.rule == Rule::NoRowSecurity,
                "fix SOURCE",
                "print a migration that closes the leaks",
            ),
            (is_fault, "init SOURCE", init),
            (
                is_fault && !style.verbose,
                "check SOURCE --verbose",
                "show every finding in full, with its witness",
            ),
            (true, &format!("explain {}", worst.rule), "say more about this rule"),
        ];
        let steps = steps.into_iter().filter(|(is_due, ..)| *is_due);
        steps.map(|(_, command, what)| [format!("partywall {command}"), what.to_owned()]).collect()
    }
}

fn table_or_line<const N: usize>(
    style: TextStyle,
    heading: &str,
    rows: Vec<[String; N]>,
    is_table: bool,
) -> Option<String> {
    if is_table || rows.is_empty() {
        return style.table(heading, rows);
    }
    let what = match N {
        1 => format!("{}, which --verbose shows", rows.len()),
        _ => first_of(rows.iter().map(|row| printable(&row[..2.min(N)].join(" "))), SHOWN),
    };
    Some(format!("{}: {what}", style.paint(None, heading)))
}

/// Findings of one severity and rule. Of serious ones, every object is named.
fn alike(findings: &[&Finding], shown: Shown, style: TextStyle) -> String {
    if style.verbose {
        let each = findings.iter().flat_map(|own| [*own].into_iter().chain(&own.same_cause));
        return each.map(|own| in_full(own, true, style)).join("\n\n");
    }
    let (apart, rest) = findings.split_at(shown.apart.clamp(1, findings.len()));
    let mut lines = apart.iter().map(|own| in_brief(own, style)).collect_vec();
    if shown.is_full {
        lines[0] = in_full(apart[0], shown.has_witness, style);
    }
    let mut text = lines.join("\n");
    if !rest.is_empty() {
        let objects = rest.iter().map(|own| printable(&own.object)).unique();
        let objects = first_of(objects, if is_serious(findings) { usize::MAX } else { SHOWN });
        let joint = if shown.is_full || shown.apart > 0 { "\n  and" } else { "; and" };
        text += &format!("{joint} {} more of this severity and rule, on {objects}", rest.len());
    }
    text
}

fn in_brief(finding: &Finding, style: TextStyle) -> String {
    let color = if finding.class == Class::Leak { AnsiColor::BrightRed } else { AnsiColor::Yellow };
    let name = style.paint(Some(color), &format!("{}[{}]", finding.label(), finding.rule));
    let place = finding.location.iter().map(|at| format!(" at {}:{}", at.file, at.line));
    let opened = Some(opened(finding, style))
        .filter(|own| !own.is_empty() && !finding.same_cause.is_empty());
    let opened = opened.map(|own| format!("; it also opens {own}")).unwrap_or_default();
    format!("{name}: {}{opened}", printable(&(finding.summary() + &place.collect::<String>())))
}

/// The other objects that a finding decides. Those of a serious one are all named.
fn opened(finding: &Finding, style: TextStyle) -> String {
    match is_serious(&[finding]) {
        true => finding.affects.iter().map(|name| printable(name)).join(", "),
        false => style.list(&finding.affects),
    }
}

fn in_full(finding: &Finding, has_witness: bool, style: TextStyle) -> String {
    let level = if finding.class == Class::Leak { Level::ERROR } else { Level::WARNING };
    let title = level.with_name(finding.label()).primary_title(printable(&finding.summary()));
    let group = Group::with_title(title.id(finding.rule.to_string()));
    let mut group = terminal::at(group, finding.location.as_ref(), true);
    if !finding.affects.is_empty() {
        let name = if finding.class == Class::Leak { "opens" } else { "affects" };
        group = group.element(Level::NOTE.with_name(name).message(opened(finding, style)));
    }
    let doubts = finding.same_cause.iter().filter(|own| own.class != finding.class);
    let doubts = doubts.flat_map(|own| [&own.object].into_iter().chain(&own.affects)).collect_vec();
    if !doubts.is_empty() {
        group = group.element(Level::NOTE.with_name("may open").message(style.list(doubts)));
    }
    let group = group.element(Level::HELP.message(printable(&finding.help)));
    style.render(&[terminal::with_witness(group, finding.witness.as_ref().filter(|_| has_witness))])
}
