//! A changelog in SQL, whose comments mark the changesets.

use std::sync::LazyLock;

use indexmap::IndexMap;

use super::node::Node;
use crate::source::script::{Pattern, pattern};

static HEADER: Pattern = LazyLock::new(|| pattern(r"(?i)\A\s*--\s*liquibase\s+formatted"));
static DIRECTIVE: Pattern = LazyLock::new(|| {
    pattern(
        r"(?i)^\s*--\s*(changeset|property|includeAll|include|preconditions|precondition-[\w-]+|ignoreLines)[\s:]+(.*)",
    )
});
static PAIR: Pattern = LazyLock::new(|| pattern(r#"(\w+)[:=]\s?(?:"([^"]*)"|'([^']*)'|(\S+))"#));

pub(in crate::source) fn is_formatted(text: &str) -> bool {
    HEADER.is_match(text)
}

/// Any other SQL file is one changeset.
pub(super) fn parse(text: &str) -> Node {
    let node = |name: &str, line| Node { name: name.to_owned(), line, ..Node::default() };
    let changeset = |line, attributes: IndexMap<String, String>| {
        let mut sql = node("sql", line + 1);
        sql.attributes
            .extend(attributes.get_key_value("endDelimiter").map(|(k, v)| (k.clone(), v.clone())));
        Node {
            attributes,
            children: vec![sql, node("preConditions", line)],
            ..node("changeSet", line)
        }
    };
    let mut root = node("databaseChangeLog", 1);
    let is_formatted = is_formatted(text);
    if !is_formatted {
        root.children.push(changeset(0, IndexMap::new()));
    }
    let mut ignored = 0_usize;
    for (line, number) in text.lines().zip(1..) {
        let found = DIRECTIVE.captures(line).filter(|_| is_formatted);
        let (kind, rest) = found.as_ref().map_or((String::new(), ""), |own| {
            (own[1].to_lowercase(), own.get(2).map_or("", |rest| rest.as_str().trim()))
        });
        let attributes = pairs(rest);
        let is_ignored = ignored > 0;
        ignored = ignored.saturating_sub(1);
        match kind.as_str() {
            "ignorelines" if rest == "start" => ignored = usize::MAX,
            "ignorelines" => ignored = rest.parse().unwrap_or(0),
            _ if is_ignored => {}
            "changeset" => {
                root.children.push(changeset(number, attributes));
                continue;
            }
            "property" | "include" | "includeall"
                if attributes.keys().any(|key| ["name", "file", "path"].contains(&&**key)) =>
            {
                root.children.push(Node {
                    attributes: attributes.clone(),
                    ..node(&kind.replace("all", "All"), number)
                });
            }
            _ => {}
        }
        let open = root.children.iter_mut().rfind(|own| own.name == "changeSet");
        let Some([sql, conditions]) = open.map(|own| own.children.as_mut_slice()) else { continue };
        sql.text += if is_ignored { "" } else { line };
        sql.text.push('\n');
        match kind.as_str() {
            _ if is_ignored => {}
            "preconditions" => conditions.attributes = attributes,
            "precondition-sql-check" => {
                let text = PAIR.replace(rest, "").into_owned();
                conditions.children.push(Node {
                    attributes: pairs(PAIR.find(rest).map_or("", |own| own.as_str())),
                    text,
                    ..node("sqlCheck", number)
                });
            }
            _ if kind.starts_with("precondition-") => conditions.children.push(node(&kind, number)),
            _ => {}
        }
    }
    root
}

fn pairs(text: &str) -> IndexMap<String, String> {
    let pair = |found: regex::Captures| {
        let value = (2..=4).find_map(|group| found.get(group)).map_or("", |value| value.as_str());
        (found[1].to_owned(), value.to_owned())
    };
    PAIR.captures_iter(text).map(pair).collect()
}
