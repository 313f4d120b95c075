//! Finds a tenant's objects by reading its lists, and asking for whatever they name.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use itertools::Itertools;
use reqwest::Method;
use serde_json::{Map, Value};

use super::{
    Trial,
    client::Request,
    openapi::{Operation, Parameter, plain, scalar},
};

/// The most objects that one operation is asked for, and the most of those from unrelated lists.
pub(super) const MOST_OBJECTS: usize = 200;
const MOST_GUESSES: usize = 20;
const MOST_PAGES: usize = 10;
/// An object found in one round may be what an earlier operation needed.
const ROUNDS: usize = 3;

/// All that one tenant was served.
pub(super) struct Holdings<'a> {
    pub readings: Vec<Reading<'a>>,
    /// The operations that had more objects or pages than were asked for.
    pub cut_short: Vec<&'a Operation>,
}

/// A request that was served.
pub(super) struct Reading<'a> {
    pub operation: &'a Operation,
    /// Those of its required parameters.
    pub values: Vec<String>,
    /// Whether a list of this very kind of object named it, so that it was no guess.
    pub is_listed: bool,
    pub request: Request,
    pub body: Value,
}

type Object = Map<String, Value>;

/// Every JSON object within `value`, each with the key of the list or field that holds it.
pub(super) fn objects(value: &Value) -> Vec<(&str, &Object)> {
    let (mut found, mut queue) = (Vec::new(), std::collections::VecDeque::from([("", value)]));
    while let Some((key, value)) = queue.pop_front() {
        match value {
            Value::Array(items) => queue.extend(items.iter().map(|item| (key, item))),
            Value::Object(object) => {
                found.push((key, object));
                queue.extend(object.iter().map(|(key, value)| (key.as_str(), value)));
            }
            _ => {}
        }
    }
    found
}

/// Whether a field of this name identifies its object.
pub(super) fn is_identifier(field: &str) -> bool {
    ["id", "uuid", "slug", "key", "code", "number", "ref"].contains(&plain(field).as_str())
        || field.ends_with("_id")
        || field.ends_with("Id")
}

impl<'a> Holdings<'a> {
    pub(super) async fn crawl(trial: &'a Trial<'_>, who: usize) -> Result<Self> {
        let mut holdings = Self { readings: Vec::new(), cut_short: Vec::new() };
        let reads = trial
            .api
            .operations
            .iter()
            .filter(|it| it.method == Method::GET && !it.is_public)
            .collect_vec();
        let mut tried = vec![HashSet::new(); reads.len()];
        for _ in 0..ROUNDS {
            for (operation, tried) in reads.iter().zip(&mut tried) {
                for (values, is_listed) in holdings.candidates(trial, who, operation) {
                    if tried.len() == MOST_OBJECTS && !tried.contains(&values) {
                        holdings.cut_short.push(operation);
                        break;
                    }
                    if tried.insert(values.clone()) {
                        holdings.read(trial, who, operation, values, is_listed).await?;
                    }
                }
            }
        }
        let name = ["A", "B"][who];
        ensure!(
            !holdings.readings.is_empty(),
            "the service returned no data for tenant {name}'s token: check the token and --url"
        );
        Ok(holdings)
    }

    async fn read(
        &mut self,
        trial: &Trial<'_>,
        who: usize,
        operation: &'a Operation,
        values: Vec<String>,
        is_listed: bool,
    ) -> Result<()> {
        const CURSORS: [&str; 4] = ["after", "cursor", "pagetoken", "startingafter"];
        let cursor =
            operation.parameters.iter().find(|it| CURSORS.contains(&plain(&it.name).as_str()));
        let mut request = operation.request(&values);
        for _ in 0..MOST_PAGES {
            let answer =
                trial.clients.service()?.0.send(&request, Some(&trial.service.tokens[who])).await?;
            ensure!(
                answer.status != 429,
                "{operation} answered 429: lift the rate limit of the two tenants"
            );
            if !answer.is_served() {
                return Ok(());
            }
            let mut fields = answer.body.as_object().into_iter().flatten();
            let next = fields
                .find(|(name, _)| plain(name).starts_with("next"))
                .and_then(|(_, it)| scalar(it));
            self.readings.push(Reading {
                operation,
                values: values.clone(),
                is_listed,
                request,
                body: answer.body,
            });
            let Some((cursor, next)) = cursor.zip(next.filter(|it| !it.is_empty())) else {
                return Ok(());
            };
            request = operation.request(&values);
            request.query.push((cursor.name.clone(), next));
        }
        self.cut_short.push(operation);
        Ok(())
    }

    /// Values for the operation's required parameters: first from the lists that its path extends
    /// or names, then a few from any other. The flag is true of the first kind.
    fn candidates(
        &self,
        trial: &Trial,
        who: usize,
        operation: &Operation,
    ) -> Vec<(Vec<String>, bool)> {
        let given = |parameter: &Parameter| match trial.names_tenant(&parameter.name) {
            true => Some(trial.tenants[who].clone()),
            false => None,
        };
        let fixed = operation
            .required()
            .map(|it| given(it).or(it.example.clone()))
            .collect::<Option<Vec<_>>>();
        let words =
            operation.template.split('/').filter(|it| !it.contains('{')).map(plain).collect_vec();
        let (mut related, mut guesses) = (Vec::from_iter(fixed), Vec::new());
        for reading in &self.readings {
            let extends =
                operation.template.starts_with(&format!("{}/", reading.operation.template));
            let inherited = |parameter: &Parameter| {
                let mut own = reading.operation.required().zip(&reading.values);
                own.find(|(it, _)| extends && it.name == parameter.name)
                    .map(|(_, value)| value.clone())
            };
            for (key, object) in objects(&reading.body) {
                let is_related = extends || words.contains(&plain(key));
                let values = operation.required().map(|parameter| {
                    given(parameter)
                        .or_else(|| inherited(parameter))
                        .or_else(|| field(object, parameter, is_related, trial))
                        .or(parameter.example.clone())
                });
                let list = if is_related { &mut related } else { &mut guesses };
                list.extend(values.collect::<Option<Vec<_>>>());
            }
        }
        // Spread evenly, so that one long list does not use up the guesses.
        let guesses = guesses.into_iter().unique().collect_vec();
        let stride = guesses.len().div_ceil(MOST_GUESSES).max(1);
        let guesses = guesses.into_iter().step_by(stride).map(|values| (values, false));
        related.into_iter().map(|values| (values, true)).chain(guesses).collect()
    }
}

/// The object's value for a parameter: the field of that name, or else its identifier.
fn field(
    object: &Object,
    parameter: &Parameter,
    is_related: bool,
    trial: &Trial,
) -> Option<String> {
    let wanted = plain(&parameter.name);
    let find = |is_wanted: &dyn Fn(&str) -> bool| {
        object.iter().filter(|(name, _)| is_wanted(name)).find_map(|(_, value)| scalar(value))
    };
    let value = find(&|name| plain(name) == wanted)
        .or_else(|| find(&|name| name == "id" && (is_related || wanted.ends_with("id"))))
        .or_else(|| find(&|name| is_related && is_identifier(name) && !trial.names_tenant(name)));
    // A dot segment would name another path.
    value.filter(|value| !value.trim_matches('.').is_empty() && !value.contains(char::is_control))
}
