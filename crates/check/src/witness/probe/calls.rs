//! The calls with which a function is tried, the likeliest first.

use std::mem::discriminant;

use itertools::Itertools;

use super::{Fact, MOST_CALLS};
use crate::{
    catalog::{Argument, Function, FunctionKind},
    model::names,
    sql::{ident, literal},
    witness::{
        known::{Kind, Shape},
        plan::{Plan, Value},
        search::combine,
    },
};

/// Text that widens a search, or undoes the filter of a query that it is pasted into.
const WIDENING: [&str; 10] = [
    "%",
    "",
    "' OR true --",
    "true OR true",
    "' OR '%' = '",
    "' OR '' = '",
    "') OR true --",
    "0 OR true",
    "true) OR (true",
    ".*",
];

pub(super) fn calls(plan: &Plan, function: &Function, facts: &[Fact]) -> Vec<String> {
    let values = function.inputs().map(|argument| values(plan, argument, facts)).collect_vec();
    let others = values.iter().map(|values| values[1..].to_vec()).enumerate().collect_vec();
    let singles = others.iter().flat_map(|(place, values)| {
        values.iter().enumerate().map(|(rank, value)| (rank, vec![(*place, value.clone())]))
    });
    let mut changes = vec![Vec::new()];
    changes.extend(singles.sorted_by_key(|(rank, _)| *rank).map(|(_, change)| change));
    for total in 2..=others.iter().map(|(_, values)| values.len()).sum() {
        combine(&others, total, &mut Vec::new(), &mut changes, MOST_CALLS);
    }
    let call = |change: Vec<(usize, Value)>| {
        let mut chosen = values.iter().map(|values| values[0].clone()).collect_vec();
        change.into_iter().for_each(|(place, value)| chosen[place] = value);
        write(function, chosen)
    };
    changes.into_iter().take(MOST_CALLS).map(call).collect()
}

fn write(function: &Function, inputs: Vec<Value>) -> String {
    let is_procedure = function.kind == FunctionKind::Procedure;
    let mut inputs = inputs.into_iter();
    let passed = function.arguments.iter().filter(|argument| argument.input || is_procedure);
    let mut arguments = passed.map(|argument| {
        let value = match argument.input.then(|| inputs.next()).flatten() {
            Some(Value::Text(text)) => literal(&text),
            Some(Value::Sql(sql)) => format!("({sql})"),
            _ => "NULL".to_owned(),
        };
        let sql_type =
            if argument.sql_type.starts_with("any") { "text" } else { &argument.sql_type };
        format!("{}{value}::{sql_type}", if argument.variadic { "VARIADIC " } else { "" })
    });
    let call = format!("{}({})", function.name, arguments.join(", "));
    let has_columns = function.returns != "record" || function.arguments.iter().any(|it| it.output);
    match (is_procedure, has_columns) {
        (true, _) => format!("CALL {call}"),
        (false, true) => format!("SELECT * FROM {call}"),
        (false, false) => format!("SELECT {call}"),
    }
}

/// Never empty.
fn values(plan: &Plan, argument: &Argument, facts: &[Fact]) -> Vec<Value> {
    let name = argument.name.to_lowercase();
    let mut all = match plan.known.shape(&argument.sql_type).kind {
        Kind::Array(element) => {
            let elements = scalars(plan, &element, &name, facts);
            let lists =
                elements.iter().filter_map(Value::text).map(|it| format!("ARRAY[{}]", literal(it)));
            lists.map(Value::Sql).collect()
        }
        _ => scalars(plan, &plan.known.shape(&argument.sql_type), &name, facts),
    };
    // NULL gets past a guard that compares with `<>`, and often means "all".
    all.insert(all.len().min(2), Value::Null);
    all.into_iter().unique().collect()
}

fn scalars(plan: &Plan, shape: &Shape, name: &str, facts: &[Fact]) -> Vec<Value> {
    let fits = |fact: &&Fact| {
        matches!(shape.kind, Kind::Text)
            || discriminant(&shape.kind)
                == discriminant(&plan.known.shape(&fact.column.sql_type).kind)
    };
    let known = facts.iter().filter(|fact| !fact.theirs || is_identifier(plan, fact)).collect_vec();
    let named = |fact: &Fact| affinity(name, fact) > 0;
    let identifiers =
        known.iter().copied().filter(fits).filter(|it| named(it) || is_identifier(plan, it));
    let ranked =
        identifiers.sorted_by_key(|fact| (std::cmp::Reverse(affinity(name, fact)), !fact.theirs));
    let (likely, unlikely): (Vec<_>, Vec<_>) = ranked.partition(|fact| {
        named(fact) || matches!(shape.kind, Kind::Uuid) || name.is_empty() || name.ends_with("id")
    });
    let tables = facts.iter().map(|fact| &fact.table.name).unique();
    let words = |words: &[&str]| words.iter().map(ToString::to_string).collect_vec();
    let general = match &shape.kind {
        Kind::Text => {
            let tables = tables.flat_map(|table| [table.name.clone(), table.to_string()]);
            let mut texts = words(&WIDENING).into_iter().interleave(tables).collect_vec();
            texts.extend(queries(plan, facts));
            texts
        }
        Kind::Integer | Kind::Number if name.contains("offset") => words(&["0"]),
        Kind::Integer | Kind::Number => words(&["100", "0"]),
        Kind::Boolean => words(&["true", "false"]),
        Kind::Moment => words(&["2000-01-01", "2999-01-01"]),
        Kind::Enum(labels) => labels.iter().take(4).cloned().collect(),
        Kind::Json => [true, false]
            .map(|theirs| document(&known, theirs))
            .into_iter()
            .chain(words(&["{}"]))
            .collect(),
        Kind::Other(name) if name == "regclass" => tables.map(ToString::to_string).collect(),
        Kind::Other(name) if name.starts_with("interval") => {
            words(&["0", "100 years", "-100 years"])
        }
        Kind::Uuid | Kind::Array(_) | Kind::Other(_) => Vec::new(),
    };
    let texts = |facts: Vec<&Fact>, most| {
        facts.into_iter().map(|it| it.text.clone()).unique().take(most).collect_vec()
    };
    [texts(likely, 8), general, texts(unlikely, 4)].concat().into_iter().map(Value::Text).collect()
}

/// Whether an attacker may know the value: it names a row or a tenant, and is no credential.
fn is_identifier(plan: &Plan, fact: &Fact) -> bool {
    let name = fact.column.name.to_lowercase();
    let mut unique =
        fact.table.indexes.iter().filter(|index| index.unique).flat_map(|index| &index.keys);
    let is_tenant = plan.known.model.key(fact.table) == Some(&fact.column.name);
    let names_row =
        unique.any(|key| key.column.as_ref() == Some(&fact.column.name)) || name.ends_with("id");
    is_tenant || names_row && !names::admits_its_holder(&fact.table.name.name, &fact.column.name)
}

/// How strongly an argument's name suggests the column, as `p_invoice_id` does `invoices.id`.
fn affinity(argument: &str, fact: &Fact) -> usize {
    let (column, table) = (fact.column.name.to_lowercase(), fact.table.name.name.to_lowercase());
    let stem = |name: &str, ending| {
        name.strip_suffix(ending).unwrap_or(name).trim_end_matches('_').to_owned()
    };
    let by_table = argument.contains(&stem(&table, "s"));
    let by_column = argument.contains(&stem(&column, "id")) && column != "id";
    2 * usize::from(by_column || by_table && column == "id")
        + usize::from(argument.ends_with(&column))
}

/// One tenant's identifiers as a JSON object.
fn document(facts: &[&Fact], theirs: bool) -> String {
    let members = facts.iter().rev().filter(|fact| fact.theirs == theirs);
    let members = members.map(|fact| (fact.column.name.clone(), fact.text.clone().into()));
    serde_json::Value::Object(members.collect()).to_string()
}

/// SQL for an argument that is run or pasted as an expression. The failing cast quotes the value.
fn queries(plan: &Plan, facts: &[Fact]) -> Vec<String> {
    let is_text = |fact: &&Fact| matches!(plan.known.shape(&fact.column.sql_type).kind, Kind::Text);
    let Some(fact) = facts.iter().filter(is_text).find(|it| it.theirs && !is_identifier(plan, it))
    else {
        return Vec::new();
    };
    let (column, table) = (ident(&fact.column.name), &fact.table.name);
    let failing = format!("SELECT string_agg({column}::text, ' ')::integer FROM {table}");
    vec![format!("({failing})"), format!("' || ({failing}) || '"), failing]
}
