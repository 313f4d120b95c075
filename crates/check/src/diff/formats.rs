//! A diff as text, Markdown and SARIF.

use annotate_snippets::{Group, Level, renderer::AnsiColor};
use itertools::Itertools;
use serde_json::{Value, json};

use super::{Change, Diff, Impact};
use crate::{
    Severity, TextStyle,
    report::{LIMIT, count, markdown, printable, sarif, terminal},
};

const SHOWN: usize = 10;

impl Impact {
    fn meaning(self) -> &'static str {
        match self {
            Self::Dangerous => "The change opens a leak between tenants.",
            Self::Review => "The effect of the change on isolation was not decided.",
            Self::Breaking => "The change takes access to a tenant's own rows away.",
            Self::Safe => "The change opens no leak and takes no access away.",
        }
    }
}

impl Change {
    fn headline(&self) -> String {
        self.severity.map_or_else(|| self.message.clone(), |own| format!("{own}: {}", self.message))
    }
}

impl Diff {
    fn by_class(&self) -> impl Iterator<Item = (Impact, &[Change])> {
        let groups = self.changes.chunk_by(|a, b| a.class == b.class);
        groups.filter_map(|group| Some((group.first()?.class, group)))
    }

    fn tally(&self) -> String {
        let counts =
            self.by_class().map(|(class, group)| format!("{} {class}", group.len())).join(", ");
        match self.changes.len() {
            0 => "Nothing that bears on access changed".to_owned(),
            number => format!("{}: {counts}", count(number, "change")),
        }
    }

    /// The class, then the changes from the worst down.
    pub fn to_text(&self, style: TextStyle) -> String {
        let color = match self.class {
            Impact::Dangerous => AnsiColor::BrightRed,
            Impact::Review | Impact::Breaking => AnsiColor::Yellow,
            Impact::Safe => AnsiColor::BrightGreen,
        };
        let class = style.paint(Some(color), &self.class.to_string());
        let mut sections = vec![format!("{class}. {}.", self.tally())];
        let assumptions = self.assumptions.iter().map(|line| [line.clone()]);
        sections.extend(style.table("assumptions", assumptions.collect()));
        for (class, group) in self.by_class() {
            let level = match class {
                Impact::Dangerous => Level::ERROR,
                Impact::Review | Impact::Breaking => Level::WARNING,
                Impact::Safe => Level::HELP,
            };
            let serious = group.iter().filter(|own| own.severity.is_some_and(Severity::is_serious));
            let most = if class == Impact::Dangerous { serious.count().max(SHOWN) } else { SHOWN };
            let shown = if style.verbose { group.len() } else { most.min(group.len()) };
            let rendered = group.iter().take(shown).enumerate().map(|(place, change)| {
                let mut title = level
                    .clone()
                    .with_name(class.to_string())
                    .primary_title(printable(&change.headline()));
                if let Some(rule) = change.rule {
                    title = title.id(rule.to_string());
                }
                let is_full = class == Impact::Dangerous && (place == 0 || style.verbose);
                let group =
                    terminal::at(Group::with_title(title), change.location.as_ref(), is_full);
                style.render(&[terminal::with_witness(
                    group,
                    change.witness.as_ref().filter(|_| is_full),
                )])
            });
            let more = (shown < group.len())
                .then(|| format!("and {} more, which --verbose shows", group.len() - shown));
            sections.push(rendered.chain(more).join("\n"));
        }
        sections.push(format!("{}: this is about the enforcement plane (E), which is what the database itself refuses; {LIMIT}.\n", style.paint(None, "limit")));
        sections.join("\n\n")
    }

    /// For a pull-request comment.
    pub fn to_markdown(&self) -> String {
        let blocks = self.by_class().map(|(class, group)| {
            let items = group.iter().map(|change| (change.headline(), change.location.as_ref()));
            let witness = group
                .iter()
                .find_map(|change| change.witness.as_ref())
                .filter(|_| class == Impact::Dangerous);
            let witness = witness.map(markdown::witness).unwrap_or_default();
            format!(
                "### {class}\n\n{}\n\n{}{witness}",
                class.meaning(),
                markdown::list(items, group[0].severity)
            )
        });
        markdown::page(&format!("partywall diff: {}", self.class), &self.tally(), blocks.collect())
    }

    /// Safe changes are left out.
    pub fn to_sarif(&self) -> Value {
        let changes = self.changes.iter().filter(|change| change.class != Impact::Safe);
        let id = |change: &Change| {
            change.rule.map_or_else(|| change.class.to_string(), |rule| rule.to_string())
        };
        let rules = changes.clone().unique_by(|change| id(change)).map(|change| {
            let general = || json!({"id": change.class, "shortDescription": {"text": change.class.meaning()}});
            change.rule.map_or_else(general, |rule| sarif::rule(rule, change.severity))
        });
        let results = changes.map(|change| {
            let level = if change.class == Impact::Dangerous { "error" } else { "warning" };
            let message = format!("{}: {}", change.class, change.message);
            sarif::result(
                &id(change),
                (level, change.severity),
                &change.object,
                &message,
                change
                    .location
                    .as_ref()
                    .or(self.changes.iter().find_map(|own| own.location.as_ref())),
                change.witness.as_ref(),
            )
        });
        sarif::log(rules.collect(), results.collect(), json!({"class": self.class, "limit": LIMIT}))
    }
}
