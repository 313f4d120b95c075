//! E2: tenant B asks for each of tenant A's objects.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use itertools::Itertools;
use reqwest::Method;
use serde_json::{Map, Value};

use super::{
    A, B, Trial,
    client::{Answer, Request},
    crawl::{Holdings, MOST_OBJECTS, Reading, is_identifier, objects},
    openapi::{Operation, scalar},
};
use crate::{
    evidence::Seen,
    words::{a_few, count},
};

/// What gives A's data away when somebody else is shown it.
pub(super) struct Marks<'a> {
    trial: &'a Trial<'a>,
    /// Each of A's objects that has an identifier, as JSON.
    objects: HashSet<String>,
}

impl<'a> Marks<'a> {
    pub(super) fn of(trial: &'a Trial, holdings: &Holdings) -> Self {
        let mut marks = Self { trial, objects: HashSet::new() };
        let own = holdings.readings.iter().filter(|it| !marks.is_shared_path(it.operation));
        marks.objects = own.flat_map(|reading| marks.identified(&reading.body)).collect();
        marks
    }

    fn is_shared_path(&self, operation: &Operation) -> bool {
        self.trial.probes.shared.contains(&operation.template)
    }

    fn is_keyed(&self, object: &Map<String, Value>, tenant: &str) -> bool {
        object.iter().any(|(name, value)| {
            self.trial.names_tenant(name) && scalar(value).as_deref() == Some(tenant)
        })
    }

    /// The outermost objects that have an identifier and are not marked as shared.
    fn identified(&self, value: &Value) -> Vec<String> {
        match value {
            Value::Array(items) => items.iter().flat_map(|item| self.identified(item)).collect(),
            Value::Object(object) if self.is_keyed(object, self.trial.shared) => Vec::new(),
            Value::Object(object) if object.keys().any(|name| is_identifier(name)) => {
                // An envelope may have an identifier too, such as the request's.
                let listed = object
                    .iter()
                    .filter(|(name, _)| ["items", "data", "results"].contains(&name.as_str()));
                let listed = listed.filter(|(_, it)| it.is_array() || !object.contains_key("id"));
                listed.flat_map(|(_, it)| self.identified(it)).chain([value.to_string()]).collect()
            }
            Value::Object(object) => object.values().flat_map(|it| self.identified(it)).collect(),
            _ => Vec::new(),
        }
    }

    /// How an answer gives A's data away, if it does.
    pub(super) fn found_in(&self, operation: &Operation, body: &Value) -> Option<&'static str> {
        /// A shorter identifier, such as 7, may stand in a page by chance.
        const DISTINCT: usize = 8;
        let tenant = &self.trial.tenants[A];
        if self.is_shared_path(operation) {
            None
        } else if objects(body).iter().any(|(_, object)| self.is_keyed(object, tenant))
            || body.as_str().is_some_and(|text| tenant.len() >= DISTINCT && text.contains(tenant))
        {
            Some("an object that names tenant A")
        } else {
            let is_same = self.identified(body).iter().any(|object| self.objects.contains(object));
            is_same.then_some("the same object that tenant A gets")
        }
    }

    /// Whether a refusal carries A's data all the same, as when a handler sets the status and goes on.
    /// Naming tenant A does not count, since a refusal may repeat what it was asked for.
    pub(super) fn is_in_refusal(&self, reading: &Reading, body: &Value) -> bool {
        let Reading { operation, values, body: own, .. } = reading;
        let parts = objects(body).into_iter().map(|(_, it)| Value::Object(it.clone()));
        let is_private = !values.is_empty()
            && !objects(own).iter().any(|(_, it)| self.is_keyed(it, self.trial.shared));
        let is_theirs = |part: &Value| {
            self.objects.contains(&part.to_string())
                || is_private && part == own && repeats(own, own, values)
        };
        !self.is_shared_path(operation) && parts.chain([body.clone()]).any(|part| is_theirs(&part))
    }
}

pub(super) async fn cross_tenant(trial: &Trial<'_>, holdings: &[Holdings<'_>; 2]) -> Result<Seen> {
    let marks = Marks::of(trial, &holdings[A]);
    let send = async |request: &Request, who: usize| -> Result<Answer> {
        let answer =
            trial.clients.service()?.0.send(request, Some(&trial.service.tokens[who])).await?;
        ensure!(
            answer.status != 429,
            "the service answered 429: lift the rate limit of the two tenants"
        );
        Ok(answer)
    };
    let mut faults = Vec::new();
    for Reading { operation, body, .. } in &holdings[B].readings {
        faults.extend(
            marks
                .found_in(operation, body)
                .map(|what| format!("{operation} gives tenant B {what}")),
        );
    }

    // B's own crawl kept only the lists that it was served.
    for reading in holdings[A].readings.iter().filter(|it| it.values.is_empty()) {
        let operation = reading.operation;
        if !holdings[B].readings.iter().any(|it| std::ptr::eq(it.operation, operation)) {
            let answer = send(&reading.request, B).await?;
            if marks.is_in_refusal(reading, &answer.body) {
                faults
                    .push(format!("{operation} gives tenant B A's data in its {}", answer.status));
            }
        }
    }

    let is_private = |it: &&Reading| {
        let parts = objects(&it.body);
        let is_shared = parts.iter().any(|(_, it)| marks.is_keyed(it, trial.shared))
            && !parts.iter().any(|(_, it)| marks.is_keyed(it, &trial.tenants[A]));
        !it.values.is_empty() && !is_shared && !marks.is_shared_path(it.operation)
    };
    let asked = holdings[A].readings.iter().filter(is_private).collect_vec();
    // Names that B has for objects of its own. Row numbers say nothing, since each table has a 1.
    let own_names: HashSet<_> = (holdings[B].readings.iter().flat_map(|it| objects(&it.body)))
        .filter(|(_, it)| marks.is_keyed(it, &trial.tenants[B]))
        .filter_map(|(_, it)| it.get("id")?.as_str().filter(|id| id.parse::<u64>().is_err()))
        .collect();
    let mut writes = Vec::new();
    for reading in &asked {
        let Reading { operation, values, body, .. } = reading;
        // B asks at A's own address, and at its own with A's object.
        let swap = |value: &String| {
            if *value == trial.tenants[A] { &trial.tenants[B] } else { value }.clone()
        };
        for values in [values.clone(), values.iter().map(swap).collect()].into_iter().dedup() {
            let request = operation.request(&values);
            let answer = send(&request, B).await?;
            if answer.is_served() {
                let is_own = holdings[B].has(operation, &values)
                    || values.last().is_some_and(|it| own_names.contains(&**it))
                    || objects(&answer.body)
                        .iter()
                        .any(|(_, it)| marks.is_keyed(it, &trial.tenants[B]));
                let what = marks.found_in(operation, &answer.body).or_else(|| {
                    (!is_own && repeats(&answer.body, body, &values))
                        .then_some("what tenant A gets")
                });
                faults.extend(
                    what.map(|what| {
                        format!("{operation} gives tenant B {what}, at {}", request.path)
                    }),
                );
            } else if marks.is_in_refusal(reading, &answer.body) {
                faults.push(format!(
                    "{operation} gives tenant B A's data in its {}, at {}",
                    answer.status, request.path
                ));
            } else if answer.status >= 500 {
                faults.push(format!(
                    "{operation} answers tenant B with {} instead of a refusal",
                    answer.status
                ));
            } else if trial.service.allow_writes {
                writes
                    .extend(attempts(trial, reading, &values).into_iter().map(|it| (*reading, it)));
            }
        }
    }
    // After all reads, since a write may give B an object of its own with the same name.
    for (reading, (operation, write)) in &writes {
        let read = async || anyhow::Ok(send(&reading.request, A).await?.body);
        let (earlier, before) = (read().await?, read().await?);
        let answer = send(write, B).await?;
        if !answer.is_served() && marks.is_in_refusal(reading, &answer.body) {
            faults.push(format!("{operation} gives tenant B A's data in its {}", answer.status));
        }
        // A refused write may land too, which shows only on an object that does not change by itself.
        if (answer.is_served() || earlier == before) && read().await? != before {
            faults.push(format!(
                "{operation} lets tenant B change tenant A's object at {}",
                write.path
            ));
        }
    }
    let names_object = |reading: &Reading| {
        let mut values = reading.operation.required().zip(&reading.values);
        values.any(|(it, value)| *value != trial.tenants[A] && it.example.as_ref() != Some(value))
    };
    ensure!(
        !faults.is_empty() || asked.iter().any(|it| names_object(it)),
        "tenant A has no object to ask for: create some as A, of every kind"
    );

    let is_read =
        |it: &&Operation| it.method == Method::GET && !it.is_public && !marks.is_shared_path(it);
    let is_covered = |it: &&Operation| {
        let mut own = holdings[A].readings.iter().filter(|own| std::ptr::eq(*it, own.operation));
        own.any(|own| {
            marks.found_in(it, &own.body).is_some()
                || is_private(&own)
                    && names_object(own)
                    && repeats(&own.body, &own.body, &own.values)
        })
    };
    let (covered, missed): (Vec<_>, Vec<_>) =
        trial.api.operations.iter().filter(is_read).partition(is_covered);
    let cut = holdings[A].cut_short.iter().map(ToString::to_string).unique().collect_vec();
    let (opaque, blank): (Vec<&Operation>, Vec<_>) = missed.iter().copied().partition(|it| {
        holdings[A]
            .readings
            .iter()
            .any(|own| std::ptr::eq(*it, own.operation) && own.body.is_string())
    });
    let not_covered = |why: &str, operations: &[&Operation]| {
        (!operations.is_empty())
            .then(|| format!("not covered, since {why}: {}", operations.iter().join(", ")))
    };
    let limits = [
        not_covered("the answer is not JSON", &opaque),
        not_covered("the answer to A has no data that is recognisably A's", &blank),
        (!cut.is_empty()).then(|| {
            format!("only the first {MOST_OBJECTS} objects or 10 pages were tried: {}", a_few(cut))
        }),
        (!trial.service.allow_writes)
            .then(|| "B's writes were not tried: --allow-writes does that".to_owned()),
    ];
    let summary = format!(
        "B got nothing of A's from {} and {} for A's objects, over {} of {} read operations",
        count(asked.len(), "read"),
        count(writes.len(), "write"),
        covered.len(),
        covered.len() + missed.len(),
    );
    Ok(Seen::unless(faults.into_iter().unique(), summary).with(limits.into_iter().flatten()))
}

impl Holdings<'_> {
    /// Whether the tenant's own lists led it to this address, as they do where each tenant counts from 1.
    fn has(&self, operation: &Operation, values: &[String]) -> bool {
        self.readings
            .iter()
            .any(|it| it.is_listed && std::ptr::eq(it.operation, operation) && it.values == values)
    }
}

/// Whether B's answer shares anything with A's, beyond what B itself sent.
fn repeats(theirs: &Value, ours: &Value, sent: &[String]) -> bool {
    fn texts<'a>(value: &'a Value, found: &mut HashSet<&'a str>) {
        match value {
            Value::String(text) => found.extend((!text.is_empty()).then_some(text.as_str())),
            Value::Array(items) => items.iter().for_each(|item| texts(item, found)),
            Value::Object(object) => object.values().for_each(|item| texts(item, found)),
            _ => {}
        }
    }
    fn has_amount(value: &Value) -> bool {
        let fields = objects(value).into_iter().flat_map(|(_, object)| object.values());
        fields.chain([value]).any(|it| it.as_f64().is_some_and(|number| number != 0.0))
    }
    // An empty list tells nothing, whatever its envelope says.
    let lists = objects(theirs)
        .into_iter()
        .take(1)
        .flat_map(|(_, it)| it.values())
        .filter_map(Value::as_array)
        .collect_vec();
    let has_identity =
        theirs.as_object().is_some_and(|it| it.keys().any(|name| is_identifier(name)));
    if !has_identity && !lists.is_empty() && lists.iter().all(|list| list.is_empty()) {
        return false;
    }
    let [mut left, mut right] = [HashSet::new(), HashSet::new()];
    texts(theirs, &mut left);
    texts(ours, &mut right);
    left.intersection(&right).any(|text| sent.iter().all(|it| it != text))
        || theirs == ours && has_amount(theirs)
}

/// Each write at the object's address, or at an action just below it. A delete comes last.
fn attempts<'a>(
    trial: &'a Trial,
    reading: &Reading,
    values: &[String],
) -> Vec<(&'a Operation, Request)> {
    let at_object = |it: &&Operation| {
        let rest = it.template.strip_prefix(&reading.operation.template);
        it.method != Method::GET
            && rest
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/') && !rest.contains('{'))
    };
    let operations = trial
        .api
        .operations
        .iter()
        .filter(at_object)
        .sorted_by_key(|it| it.method == Method::DELETE);
    let request = |operation: &Operation| {
        let known = |name: &String| {
            reading.operation.required().zip(values).find(|(it, _)| it.name == *name)
        };
        let value = |it: &super::openapi::Parameter| {
            known(&it.name).map(|(_, value)| value.clone()).or(it.example.clone())
        };
        let values = operation.required().map(value).collect::<Option<Vec<_>>>()?;
        let body = operation.example_body.clone().unwrap_or_else(|| altered(&reading.body));
        Some(Request {
            body: (operation.method != Method::DELETE).then_some(body),
            ..operation.request(&values)
        })
    };
    operations.filter_map(|operation| Some((operation, request(operation)?))).collect()
}

/// The object with its free text changed, so that a write which lands shows.
fn altered(body: &Value) -> Value {
    const FREE: [&str; 7] = ["name", "title", "description", "note", "text", "body", "label"];
    let mut object = body.as_object().cloned().unwrap_or_default();
    for (_, value) in
        object.iter_mut().filter(|(name, it)| FREE.contains(&name.as_str()) && it.is_string())
    {
        *value = "written-by-tenant-b".into();
    }
    object.into()
}
