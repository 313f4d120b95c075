//! SARIF 2.1.0, for code scanning.

use itertools::Itertools;
use serde_json::{Value, json};

use super::{LIMIT, printable};
use crate::{Class, Finding, Location, Report, Rule, Severity, Threshold, Witness};

/// Code scanning rejects a log in which a result has no file, and a live database has none.
const NO_FILE: &str = crate::Config::NAME;

impl Report {
    /// A finding that fails `threshold` is an error. Accepted findings are left out, because code
    /// scanning ignores SARIF's suppressions.
    pub fn to_sarif(&self, threshold: Threshold) -> Value {
        let worst = self.open_findings().unique_by(|finding| finding.rule);
        let rules = worst.map(|finding| rule(finding.rule, finding.severity));
        let results = self.open_findings().map(|finding| {
            let level = match finding.class {
                _ if threshold.fails(finding) => "error",
                Class::Conformance => "note",
                Class::Leak | Class::Unproven => "warning",
            };
            finding_result(
                finding,
                level,
                finding.location.as_ref().or_else(|| self.place_near(finding)),
            )
        });
        log(rules.collect(), results.collect(), json!({"verdict": self.verdict, "limit": LIMIT}))
    }

    /// For a finding about what no file defines, such as a platform's role.
    fn place_near(&self, finding: &Finding) -> Option<&Location> {
        let affected = self.objects.iter().filter(|object| finding.affects.contains(&object.name));
        affected.chain(&self.objects).find_map(|object| object.location.as_ref())
    }
}

pub(crate) fn log(rules: Vec<Value>, results: Vec<Value>, properties: Value) -> Value {
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "partywall", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "results": results,
            "properties": properties,
        }],
    })
}

/// Code scanning ranks by a score, and takes it from the rule.
fn score(severity: Severity) -> &'static str {
    match severity {
        Severity::Critical => "9.5",
        Severity::High => "8.0",
        Severity::Medium => "5.5",
        Severity::Low => "2.0",
    }
}

/// `worst` is the severity of its worst result.
pub(crate) fn rule(rule: Rule, worst: Option<Severity>) -> Value {
    let mut rule = json!({
        "id": rule,
        "shortDescription": {"text": rule.summary()},
        "fullDescription": {"text": rule.explanation()},
        "help": {"text": rule.help(), "markdown": rule.explanation()},
        "properties": {"tags": ["security", "tenant-isolation"]},
    });
    if let Some(severity) = worst {
        rule["properties"]["security-severity"] = score(severity).into();
    }
    rule
}

fn finding_result(finding: &Finding, level: &str, location: Option<&Location>) -> Value {
    let (rule, headline) = (finding.rule.to_string(), finding.headline());
    let witness = finding.witness.as_ref();
    let level = (level, finding.severity);
    let mut result = result(&rule, level, &finding.object, &headline, location, witness);
    let related = finding.same_cause.iter().enumerate().map(|(id, own)| {
        let mut place = place(&own.object, own.location.as_ref().or(location));
        (place["id"], place["message"]) = (id.into(), json!({"text": plain(&own.headline())}));
        place
    });
    if !finding.same_cause.is_empty() {
        result["relatedLocations"] = related.collect();
    }
    let identity = json!([rule, finding.object, finding.part, finding.role]).to_string();
    result["partialFingerprints"] = json!({"partywall/v1": identity});
    result
}

pub(crate) fn result(
    rule: &str,
    (level, severity): (&str, Option<Severity>),
    object: &str,
    message: &str,
    location: Option<&Location>,
    witness: Option<&Witness>,
) -> Value {
    let message = severity.map_or_else(|| message.to_owned(), |own| format!("{own}: {message}"));
    let mut result = json!({
        "ruleId": rule,
        "level": level,
        "message": {"text": plain(&message)},
        "locations": [place(object, location)],
    });
    if let Some(witness) = witness {
        result["properties"]["witness"] = json!(witness);
    }
    if let Some(severity) = severity {
        result["properties"]["severity"] = json!(severity);
        result["properties"]["security-severity"] = score(severity).into();
    }
    result
}

fn place(object: &str, location: Option<&Location>) -> Value {
    let (file, line) = location.map_or((NO_FILE, 1), |own| (&own.file, own.line.max(1)));
    json!({
        "physicalLocation": {"artifactLocation": {"uri": uri(file)}, "region": {"startLine": line}},
        "logicalLocations": [{"fullyQualifiedName": object}],
    })
}

/// In a SARIF message, brackets make links and braces make placeholders.
fn plain(text: &str) -> String {
    let text = printable(text).replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
    text.replace('{', "{{").replace('}', "}}")
}

/// Relative to the repository, or else the working folder, as code scanning expects.
fn uri(file: &str) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let top = here.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&here);
    let whole = std::path::absolute(file).unwrap_or_else(|_| file.into());
    let path = whole.strip_prefix(top).unwrap_or(&whole);
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let encoded: String = path.to_string_lossy().bytes().map(encode).collect();
    if path.is_absolute() { format!("file://{encoded}") } else { encoded }
}
