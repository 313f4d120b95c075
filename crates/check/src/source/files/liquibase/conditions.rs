//! Preconditions as SQL.

use itertools::Itertools;

use super::changes::{folded, table};
use super::node::{Node, admits_postgresql};
use crate::sql::literal;

/// An expression that holds if all of the node's conditions do. `None` if one is not understood.
pub(super) fn all(node: &Node) -> Option<String> {
    joined(node, " AND ")
}

fn joined(node: &Node, word: &str) -> Option<String> {
    let conditions = node.children.iter().filter(|own| !own.name.starts_with("on"));
    let parts: Vec<_> = conditions.map(condition).collect::<Option<_>>()?;
    Some(if parts.is_empty() {
        "true".to_owned()
    } else {
        format!("({})", parts.iter().join(word))
    })
}

fn condition(node: &Node) -> Option<String> {
    let name = |key: &str| Some(literal(&folded(node.get(key)?)));
    let relation =
        |key: &str| Some(format!("to_regclass({})", literal(&table(node, "schemaName", key)?)));
    let constraint = |key: &str| {
        Some(format!("EXISTS (SELECT FROM pg_constraint WHERE conname = {})", name(key)?))
    };
    Some(match node.name.as_str() {
        "and" => all(node)?,
        "or" => joined(node, " OR ")?,
        "not" => format!("NOT {}", joined(node, " OR ")?),
        "dbms" => admits_postgresql(node.get("type")?).to_string(),
        "tableExists" => format!("({} IS NOT NULL)", relation("tableName")?),
        "viewExists" => format!("({} IS NOT NULL)", relation("viewName")?),
        "sequenceExists" => format!("({} IS NOT NULL)", relation("sequenceName")?),
        "indexExists" => format!("({} IS NOT NULL)", relation("indexName")?),
        "columnExists" => format!(
            "EXISTS (SELECT FROM pg_attribute WHERE attrelid = {} AND attname = {})",
            relation("tableName")?,
            name("columnName")?
        ),
        "primaryKeyExists" => format!(
            "EXISTS (SELECT FROM pg_constraint WHERE conrelid = {} AND contype = 'p')",
            relation("tableName")?
        ),
        "foreignKeyConstraintExists" => constraint("foreignKeyName")?,
        "uniqueConstraintExists" => constraint("constraintName")?,
        "sqlCheck" => {
            let (query, expected) =
                (node.body("sql").trim().trim_end_matches(';'), node.get("expectedResult")?);
            // The literal takes the result's type, so `t` equals true and `0` equals zero.
            format!("coalesce(({query}\n) = {}, false)", literal(expected))
        }
        _ => return None,
    })
}
