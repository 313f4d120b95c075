//! Writes the inferred model as a `partywall.toml`.

use anyhow::Result;
use itertools::Itertools;
use toml::Value;

use super::values::VERSION;
use crate::{
    Options, Sources,
    catalog::Schema,
    model::{self, Ownership},
    prove,
    report::{printable, summarize},
    source,
};

/// The text of a `partywall.toml` for `source`, with the reason for each part of the model.
///
/// `saved` is how the file names the sources, if it should.
pub async fn init(
    source: &(impl Sources + ?Sized),
    saved: &[String],
    options: &Options,
) -> Result<String> {
    let (mut loaded, mut options) = (source::load(source, options).await?, options.clone());
    crate::ordinary::Ordinary::supply_named(&mut loaded, &mut options).await?;
    prove::on_own_thread(async || write(&loaded, saved, &options))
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
        entry("roles", "role", summary.roles.clone().into()),
        entry("access", "access", summary.access.to_string().into()),
        entry("shared_value", "", summary.shared_value.clone().into()),
    ]);
    lines.extend(summary.root.clone().map(|root| entry("root", "root", root.into())));

    lines.push("\n# Tables that every tenant may use, each with the reason.\n[shared]".into());
    lines.extend(options.shared_tables.iter().map(|(name, reason)| pair(name, reason)));
    let keyless = schema.tables().filter(|table| {
        matches!(model.ownership(table), Ownership::Keyless)
            && !table.extension
            && table.parents.is_empty()
    });
    let keyless = keyless.map(|table| table.name.to_string());
    let candidates = keyless.filter(|name| !loaded.stand_ins.contains(name));
    lines.extend(candidates.map(|name| comment(&pair(&name, ""))));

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
# To answer a question that a report asks:
# [[declare]]
# no_tenant_data = ["public.countries"]
# reason = "The same list for every tenant."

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
