//! Writes the inferred model, and the answers to questions, as a `partywall.toml`.

use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use toml::Value;

use super::{answers, values::VERSION};
use crate::{
    Config, Options, Question, Sources,
    catalog::Schema,
    model,
    ordinary::Ordinary,
    report::{printable, summarize},
    source, threads,
};

/// What the author says about one subject of a question.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Yes,
    No,
    Later,
}

/// A `partywall.toml` in the making.
pub struct Draft {
    text: String,
    /// What a check of the source asks under it.
    pub questions: Vec<Question>,
}

impl Draft {
    /// Checks `source`. The text starts as `existing`, or else as the model with its reasons, in
    /// which `saved` is how the file names the sources.
    pub async fn new(
        source: &(impl Sources + ?Sized),
        (existing, saved): (Option<&Path>, &[String]),
        config: &Config,
        today: jiff::civil::Date,
    ) -> Result<Self> {
        let (mut loaded, mut options) =
            (source::load(source, &config.options).await?, config.options.clone());
        Ordinary::supply_named(&mut loaded, &mut options).await?;
        let text = match existing {
            Some(file) => std::fs::read_to_string(file)
                .with_context(|| format!("cannot read {}", file.display()))?,
            None => threads::on_own_thread(async || write(&loaded, saved, &options))?,
        };
        let ordinary = Ordinary::supply(&mut loaded, &options).await?;
        let report = crate::examine(&loaded, &options, ordinary.as_ref()).await;
        let mut report = report.map_err(|error| loaded.explain(error))?;
        report.suppress(&config.suppressions, today);
        Ok(Self { text, questions: report.open_questions().cloned().collect() })
    }

    /// Adds `replies`, one for each subject. What is left for later is written as a comment, once.
    pub fn answer(&mut self, question: &Question, replies: &[Reply], reason: Option<&str>) {
        let given = |reply| {
            let pairs = question.subjects.iter().zip(replies).filter(|(_, own)| **own == reply);
            pairs.map(|(subject, _)| subject.clone()).collect_vec()
        };
        let mut later = given(Reply::Later);
        later.retain(|(_, subject)| {
            !self.text.contains(&printable(&format!("    {},", answers::quoted(subject))))
        });
        let mut blocks = Vec::new();
        for (table, subjects, reason) in [
            ("declare", given(Reply::Yes), reason),
            ("deny", given(Reply::No), Some("This is not meant.")),
        ] {
            blocks.extend(
                (!subjects.is_empty()).then(|| answers::entry(table, &subjects, reason, 0)),
            );
        }
        if !later.is_empty() {
            let how = "For a yes, remove the # before the lines below. For a no, also write deny for declare.";
            let entry = answers::entry("declare", &later, None, 0);
            let lines = [&*question.text, how].into_iter().chain(entry.lines());
            blocks.push(lines.map(|line| comment(line) + "\n").collect());
        }
        let newline = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
        for block in blocks {
            let end = if self.text.ends_with('\n') { "" } else { "\n" };
            self.text += &format!("{end}\n{block}").replace('\n', newline);
        }
    }

    /// The text, once it is known to be one that `check` reads.
    pub fn text(&self, file: &Path) -> Result<&str> {
        Config::parse(&self.text, file).context("cannot add to the file as it is written")?;
        Ok(&self.text)
    }
}

fn write(loaded: &source::Loaded, saved: &[String], options: &Options) -> Result<String> {
    let schema = Schema::new(&loaded.catalog);
    let model = model::infer(&schema, options, loaded.supabase)?;
    let summary = summarize(&model);
    let entry = |key: &str, part: &str, value: Value| {
        let reasons = summary.reasons.iter().filter(|reason| reason.part == part);
        let reasons = reasons.map(|reason| comment(&format!("{}: {}", reason.value, reason.why)));
        reasons.chain([format!("{key} = {value}")]).join("\n")
    };

    let has_staff = model.roles.iter().any(|role| model.may_be_staff(&schema, role, role));
    let mut lines = vec![format!("version = {VERSION}")];
    match saved {
        [] => {}
        [source] => lines.push(format!("source = {}", Value::from(source.as_str()))),
        _ => lines.push(format!("source = {}", Value::from(saved.to_vec()))),
    }
    lines.extend([
        "\n# What is left out here is inferred again, and flags override all of it.\n[model]"
            .into(),
        entry("tenant_keys", "key", summary.tenant_keys.clone().into()),
        entry("contexts", "context", summary.contexts.clone().into()),
        // A role that is listed could not be declared staff's any more.
        entry(if has_staff { "# roles" } else { "roles" }, "role", summary.roles.clone().into()),
        entry("access", "access", summary.access.to_string().into()),
        entry("shared_value", "", summary.shared_value.clone().into()),
    ]);
    lines.extend(summary.root.clone().map(|root| entry("root", "root", root.into())));

    lines.push("\n# Tables that every tenant may use, each with the reason.\n[shared]".into());
    lines.extend(options.shared_tables.iter().map(|(name, reason)| pair(name, reason)));

    // Placeholders often stand for passwords, and this file is meant to be committed.
    if !options.variables.is_empty() {
        lines.push(
            "\n# Values for placeholders in the SQL. Pass secret ones with --var.\n[variables]"
                .into(),
        );
        lines.extend(options.variables.keys().map(|name| comment(&pair(name, ""))));
    }
    lines.push(SUPPRESSION.into());
    Ok(lines.join("\n"))
}

const SUPPRESSION: &str = r#"
# To accept one finding:
# [[suppress]]
# rule = "constraint-reveals-value"
# object = "public.users"
# reason = "An email address signs in to one tenant only."
# expires = 2030-01-31
"#;

/// JSON's string syntax is also TOML's, and unlike TOML's own writer never takes several lines.
fn pair(key: &str, value: &str) -> String {
    format!("{} = {}", serde_json::Value::from(key), serde_json::Value::from(value))
}

fn comment(text: &str) -> String {
    format!("# {}", printable(text))
}
