//! Finds what the user named, however they spelt it.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, bail};
use itertools::Itertools;

use super::{
    Answer, Topic, declared::Answers, names::fold, personal, postgraphile, published,
    setting_and_value,
};
use crate::{
    Context, Options,
    catalog::{Index, Name, Relation, Schema},
    program::clauses,
};

/// The overrides, as the schema spells them.
pub(super) struct Given<'a> {
    pub keys: Vec<&'a str>,
    pub root: Option<&'a Relation>,
    pub roles: Vec<&'a str>,
    pub shared: Vec<(&'a Relation, String)>,
}

impl<'a> Given<'a> {
    pub(super) fn resolve(schema: &Schema<'a>, options: &Options) -> Result<Self> {
        let keys = options.tenant_keys.iter().map(|key| spellings(schema, key));
        let roles = options.roles.iter().map(|name| role(schema, name));
        let shared = options.shared_tables.iter().map(|(name, why)| {
            anyhow::Ok((relation(schema, name, "the shared table")?, why.clone()))
        });
        let root = options.root.as_ref().map(|name| relation(schema, name, "the root table"));
        Ok(Self {
            keys: keys.flatten_ok().collect::<Result<Vec<_>>>()?.into_iter().unique().collect(),
            root: root.transpose()?,
            roles: roles.collect::<Result<Vec<_>>>()?.into_iter().unique().collect(),
            shared: shared.collect::<Result<_>>()?,
        })
    }

    pub(super) fn is_key(&self, column: &str) -> bool {
        self.keys.contains(&column)
    }
}

/// `options` without the overrides that name something which `schema` lacks.
pub(crate) fn applicable(schema: &Schema, options: &Options) -> Options {
    let mut options = options.clone();
    options.tenant_keys.retain(|key| spellings(schema, key).is_ok());
    options.roles.retain(|name| role(schema, name).is_ok());
    options.shared_tables.retain(|name, _| relation(schema, name, "").is_ok());
    options.answers.retain(|own| subject(schema, own).is_ok());
    options.root.take_if(|name| relation(schema, name, "").is_err());
    options
}

pub(super) fn answers(schema: &Schema, options: &Options) -> Result<Answers> {
    let mut answers = Answers::default();
    for answer in &options.answers {
        let found = subject(schema, answer)?;
        answers.add(answer, found.clone());
        if let Some(both) = found
            .map(|own| (answer.topic, own))
            .filter(|own| answers.has(own) && answers.denies(own))
        {
            bail!("`{}` is both declared and denied in {}", both.1, both.0);
        }
    }
    Ok(answers)
}

/// The subject as reports name it, or `None` if the schema has no such thing.
fn subject(schema: &Schema, answer: &Answer) -> Result<Option<String>> {
    let typed = answer.subject.as_str();
    let table = |name| find_relation(schema, name, "the declared table");
    Ok(match answer.topic {
        Topic::StaffRoles | Topic::NoDdl => role(schema, typed).ok().map(str::to_owned),
        Topic::StaffMarks if let (name, Some(value)) = setting_and_value(typed) => {
            let (name, column) = name
                .rsplit_once('.')
                .with_context(|| format!("`{typed}` should have the form TABLE.COLUMN = VALUE"))?;
            table(name)?.and_then(|table| {
                let column = table.columns.iter().find(|own| fold(&own.name) == fold(column))?;
                Some(format!("{}.{} = {}", table.name, column.name, without_quotes(value)))
            })
        }
        Topic::SharedKeys
        | Topic::StaffMarks
        | Topic::StaffTenants
        | Topic::SharedBuckets
        | Topic::WritableBuckets
        | Topic::DefaultTenants
        | Topic::UnservedSchemas
        | Topic::OrdinaryRoles => Some(typed.to_owned()),
        Topic::ServedBy if typed.eq_ignore_ascii_case(postgraphile::NAME) => {
            Some(postgraphile::NAME.to_owned())
        }
        Topic::ServedBy => bail!(
            "`served_by` takes only \"{}\", not `{typed}`; for another API, write access = \"api\"",
            postgraphile::NAME
        ),
        Topic::TrustedSettings | Topic::OwnSettings => {
            let (name, value) = setting_and_value(typed);
            let context = name.parse().or_else(|_| format!("setting:{name}").parse::<Context>());
            let value = value.map(without_quotes);
            context.ok().map(|own| [&*own.input.to_string()].into_iter().chain(value).join(" = "))
        }
        Topic::PublicRows | Topic::SharedRows => {
            let (name, condition) = with_condition(typed)?;
            table(name)?.map(|table| published::subject(table, condition.as_deref()))
        }
        Topic::PersonalTenants => {
            let (name, condition) = with_condition(typed)?;
            let ((name, user), condition) =
                name.rsplit_once('.').zip(condition).with_context(|| {
                    format!("`{typed}` should have the form TABLE.COLUMN WHERE CONDITION")
                })?;
            table(name)?.and_then(|table| {
                let user = table.columns.iter().find(|own| fold(&own.name) == fold(user))?;
                Some(personal::subject(table, &user.name, &condition))
            })
        }
        Topic::GlobalValues | Topic::LooseReferences => {
            let places = typed.match_indices('(').map(|(place, _)| typed.split_at(place));
            let mut found = places.filter_map(|(name, keys)| {
                let table = table(name).ok()??;
                let subjects: Vec<_> = match answer.topic {
                    Topic::GlobalValues => {
                        table.indexes.iter().map(|index| unique_value(table, index)).collect()
                    }
                    _ => table
                        .foreign_keys
                        .iter()
                        .map(|key| super::references::subject(table, key))
                        .collect(),
                };
                let name = table.name.to_string().len();
                subjects.into_iter().find(|own| clauses::same(&own[name..], keys))
            });
            found.next()
        }
        Topic::MeantPolicies => {
            let name = typed.to_ascii_uppercase().find(" POLICY ").map(|end| &typed[..end]);
            let (name, (_, sum)) = name.zip(typed.rsplit_once('#')).with_context(|| {
                format!("`{typed}` should have the form TABLE POLICY NAME #CHECKSUM, as its question spells it")
            })?;
            let ways = table(name)?.into_iter().flat_map(super::exceptions::ways);
            let ways = ways
                .map(|own| own.subject)
                .filter(|own| own.ends_with(&format!("#{}", sum.trim().to_lowercase())));
            ways.min_by_key(|own| fold(own) != fold(typed))
        }
        Topic::Counters => {
            let parts = typed.trim().strip_suffix(')').and_then(|own| own.rsplit_once('('));
            let (name, listed) =
                parts.with_context(|| format!("`{typed}` should have the form TABLE (COLUMNS)"))?;
            let listed: BTreeSet<_> = listed.split(',').map(fold).collect();
            table(name)?.and_then(|table| {
                let names = table.columns.iter().map(|own| &*own.name);
                let columns = names.filter(|own| listed.contains(&fold(own))).collect_vec();
                (columns.len() == listed.len()).then(|| counters(table, &columns))
            })
        }
        Topic::PublicWith => {
            let (name, marked, test) = published::with_parts(typed).with_context(|| {
                format!("`{typed}` should have the form NAME WITH TABLE WHERE CONDITION")
            })?;
            let name = table(name)?.map(|own| &own.name).or_else(|| function(schema, name));
            let test = condition(typed, test)?;
            name.zip(table(marked)?).map(|(name, own)| published::with_subject(name, own, &test))
        }
        Topic::UuidKeys => {
            spellings(schema, typed).ok().and_then(|own| Some(own.first()?.to_string()))
        }
        Topic::PublicResults
        | Topic::UnservedFunctions
        | Topic::Housekeeping
        | Topic::PublicCalls => {
            let is_view = |own: &&Relation| answer.topic == Topic::PublicResults && !own.is_table();
            let view = table(typed)?.filter(is_view).map(|own| &own.name);
            view.or_else(|| function(schema, typed)).map(ToString::to_string)
        }
        _ => table(typed)?.map(|table| table.name.to_string()),
    })
}

/// How a declaration names the value that `index` keeps unique.
pub(crate) fn unique_value(table: &Relation, index: &Index) -> String {
    format!("{} ({})", table.name, index.keys.iter().map(|key| &key.expression).join(", "))
}

/// How a declaration names the columns that one update counts or stamps.
pub(crate) fn counters(table: &Relation, columns: &[&str]) -> String {
    format!("{} ({})", table.name, columns.iter().map(|own| crate::sql::ident(own)).join(", "))
}

/// What stands before `WHERE`, and the condition after it.
fn with_condition(typed: &str) -> Result<(&str, Option<String>)> {
    let (name, test) = published::parts(typed);
    Ok((name, test.map(|text| condition(typed, text)).transpose()?))
}

fn condition(typed: &str, text: &str) -> Result<String> {
    clauses::expression(text)
        .with_context(|| format!("the condition of `{typed}` is not one SQL expression"))
}

fn function<'a>(schema: &Schema<'a>, typed: &str) -> Option<&'a Name> {
    let typed = typed.trim().strip_suffix("()").unwrap_or(typed);
    let is_meant = |name: &&Name| {
        let (wanted, whole) = (typed.replace('"', ""), name.to_string().replace('"', ""));
        [&whole, &name.name].iter().any(|own| own.eq_ignore_ascii_case(&wanted))
    };
    let names = schema.catalog.functions.iter().map(|function| &function.name);
    names.filter(is_meant).min_by_key(|own| own.to_string() != typed)
}

fn without_quotes(value: &str) -> &str {
    value.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).unwrap_or(value)
}

fn unquoted(name: &str) -> String {
    let name = name.trim();
    let inner = name.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inner.map_or_else(|| name.to_owned(), |inner| inner.replace("\"\"", "\""))
}

/// Every spelling of a column's name that occurs, the exact one first.
fn spellings<'a>(schema: &Schema<'a>, typed: &str) -> Result<Vec<&'a str>> {
    let (exact, folded) = (unquoted(typed), fold(typed));
    let columns = schema.tables().flat_map(|table| &table.columns);
    let names: BTreeSet<&str> = columns.map(|column| column.name.as_str()).collect();
    let mut found: Vec<_> = names.into_iter().filter(|name| fold(name) == folded).collect();
    if found.is_empty() {
        bail!("no table has a column named `{typed}`, which was given as the tenant key");
    }
    found.sort_by_key(|name| *name != exact);
    Ok(found)
}

fn role<'a>(schema: &Schema<'a>, typed: &str) -> Result<&'a str> {
    let wanted = unquoted(typed);
    let names = || schema.catalog.roles.iter().map(|role| role.name.as_str());
    let exact = names().find(|name| *name == wanted);
    let alike = || names().filter(|name| name.eq_ignore_ascii_case(&wanted)).exactly_one().ok();
    if let Some(name) = exact.or_else(alike) {
        return Ok(name);
    }
    let known = names().filter(|name| !name.starts_with("pg_")).take(12).join(", ");
    bail!("the role `{typed}` does not exist; the roles include {known}")
}

fn relation<'a>(schema: &Schema<'a>, typed: &str, what: &str) -> Result<&'a Relation> {
    find_relation(schema, typed, what)?.with_context(|| format!("{what} `{typed}` does not exist"))
}

/// Tries the exact spelling before any letter case, and `public` before the other schemas.
fn find_relation<'a>(schema: &Schema<'a>, typed: &str, what: &str) -> Result<Option<&'a Relation>> {
    if let Some(exact) = schema.reported(typed.trim()) {
        return Ok(Some(exact));
    }
    let wanted = typed.trim().replace('"', "");
    let spelt: [fn(&str, &str) -> bool; 2] = [|a, b| a == b, str::eq_ignore_ascii_case];
    for same in spelt {
        let qualified = |own: &Relation| {
            let mut dots = wanted.match_indices('.').map(|(place, _)| place);
            dots.any(|dot| {
                same(&own.name.schema, &wanted[..dot]) && same(&own.name.name, &wanted[dot + 1..])
            })
        };
        let relations = schema.catalog.relations.iter();
        let found: Vec<_> =
            relations.filter(|own| same(&own.name.name, &wanted) || qualified(own)).collect();
        let in_public = found.iter().filter(|own| own.name.schema == "public").exactly_one();
        match (found.as_slice(), in_public) {
            ([], _) => {}
            ([only], _) | (_, Ok(only)) => return Ok(Some(only)),
            _ => {
                let names = found.iter().map(|own| &own.name).join(" or ");
                bail!("{what} `{typed}` could be {names}: write which");
            }
        }
    }
    Ok(None)
}
