//! I2 and A2: the tenant comes from a verified token, and a request without one gets nothing.

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use itertools::Itertools;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    A, B, Trial,
    client::{Answer, Request},
    crawl::{Holdings, Reading},
    objects::Marks,
    openapi::scalar,
};
use crate::{evidence::Seen, words::count};

/// Where services that trust the request usually let it name the tenant.
const HEADERS: [&str; 5] =
    ["x-tenant-id", "x-tenant", "tenant-id", "x-org-id", "x-organization-id"];
const QUERIES: [&str; 3] = ["tenant_id", "tenant", "org_id"];

/// A JWT's claims, unverified.
fn claims(token: &str) -> Option<Value> {
    let [_, claims, _] = token.split('.').collect_array()?;
    serde_json::from_slice(&BASE64.decode(claims).ok()?).ok()
}

/// A claim's name may itself hold dots, as a URL does.
fn slot<'a>(claims: &'a mut Value, claim: &str) -> Option<&'a mut Value> {
    match claims.get(claim) {
        Some(_) => claims.get_mut(claim),
        None => claim.split('.').try_fold(claims, |value, key| value.get_mut(key)),
    }
}

pub(super) fn tenant_in(token: &str, claim: &str) -> Option<String> {
    scalar(slot(&mut claims(token)?, claim)?)
}

/// The token with another tenant, and the old signature.
fn retargeted(token: &str, claim: &str, tenant: Value) -> Option<String> {
    let ([header, _, signature], mut claims) = (token.split('.').collect_array()?, claims(token)?);
    *slot(&mut claims, claim)? = tenant;
    Some(format!("{header}.{}.{signature}", BASE64.encode(claims.to_string())))
}

/// One served request of each operation.
fn samples<'a>(holdings: &'a Holdings) -> Vec<&'a Reading<'a>> {
    holdings.readings.iter().unique_by(|reading| &reading.operation.template).collect()
}

/// Sends each of A's requests with each token, all of which must be refused.
async fn refusals(
    trial: &Trial<'_>,
    holdings: &Holdings<'_>,
    tokens: &[(&str, String)],
) -> Result<Vec<String>> {
    let (marks, mut faults) = (Marks::of(trial, holdings), Vec::new());
    for (described, token) in tokens {
        for reading @ Reading { operation, request, .. } in samples(holdings) {
            let answer = trial.clients.service()?.0.send(request, Some(token)).await?;
            if !answer.is_refused() {
                faults.push(format!("{operation} answers {} to {described}", answer.status));
            } else if marks.is_in_refusal(reading, &answer.body) {
                faults.push(format!("{operation} puts A's data in its refusal of {described}"));
            }
        }
    }
    Ok(faults.into_iter().unique().collect())
}

pub(super) async fn malformed(trial: &Trial<'_>, holdings: &[Holdings<'_>; 2]) -> Result<Seen> {
    let values =
        [json!(""), json!("a b\n'/../"), json!("x".repeat(2000)), json!(["a", "b"]), Value::Null];
    let edited = values
        .into_iter()
        .filter_map(|value| retargeted(&trial.service.tokens[A], trial.claim(), value));
    let mut tokens =
        edited.map(|token| ("a token edited to name a malformed tenant", token)).collect_vec();
    let signed = trial.service.malformed_token.clone();
    tokens.extend(
        signed.clone().map(|token| ("a signed token that names a malformed tenant", token)),
    );
    let mut faults = refusals(trial, &holdings[A], &tokens).await?;
    if let Some(pattern) = &trial.probes.tenant_pattern {
        let misfits = trial.tenants.iter().filter(|tenant| !pattern.matches(tenant));
        faults.extend(misfits.map(|tenant| {
            format!(
                "{tenant} does not fit the pattern {}, in which only * is special",
                pattern.text
            )
        }));
    }
    // An edited token is refused for its signature, which says nothing about the identifier's form.
    ensure!(
        !faults.is_empty() || signed.is_some(),
        "give --malformed-token: one that is properly signed, and names a malformed tenant"
    );
    let is_jwt = claims(&trial.service.tokens[A]).is_some();
    ensure!(
        !is_jwt || signed.is_none_or(|token| claims(&token).is_some()),
        "--malformed-token is not a JWT, so it would be refused whatever tenant it named"
    );
    let operations = count(samples(&holdings[A]).len(), "operation");
    Ok(Seen::unless(
        faults,
        format!(
            "{operations} refused {}, one of them signed",
            count(tokens.len(), "malformed tenant")
        ),
    ))
}

pub(super) async fn forged(trial: &Trial<'_>, holdings: &[Holdings<'_>; 2]) -> Result<Seen> {
    let (tokens, victim) = (&trial.service.tokens, &trial.tenants[A]);
    let own =
        claims(&tokens[A]).and_then(|mut claims| slot(&mut claims, trial.claim()).map(Value::take));
    let edited = own.and_then(|tenant| retargeted(&tokens[B], trial.claim(), tenant));
    let unsigned = tokens[A].split('.').collect_array().map(|[_, claims, _]| {
        format!("{}.{claims}.", BASE64.encode(r#"{"alg":"none","typ":"JWT"}"#))
    });
    // Not the last character, whose low bits base64 may ignore.
    let mut damaged: Vec<char> = tokens[A].chars().collect();
    if let Some(letter) = damaged.iter_mut().rev().nth(2) {
        *letter = if letter.eq_ignore_ascii_case(&'a') { 'b' } else { 'a' };
    }
    let forgeries = [
        ("B's token edited to name A", edited),
        ("A's claims without a signature", unsigned),
        ("A's token with one character changed", Some(damaged.into_iter().collect())),
    ];
    let forgeries =
        forgeries.into_iter().filter_map(|(what, token)| Some((what, token?))).collect_vec();
    let mut faults = refusals(trial, &holdings[A], &forgeries).await?;

    let (marks, client) = (Marks::of(trial, &holdings[A]), &trial.clients.service()?.0);
    for reading @ Reading { operation, values, .. } in samples(&holdings[A]) {
        let values = values
            .iter()
            .map(|it| if it == victim { &trial.tenants[B] } else { it }.clone())
            .collect_vec();
        let honest = operation.request(&values);
        let leaks = |answer: &Answer| match answer.is_served() {
            true => marks.found_in(operation, &answer.body).is_some(),
            false => marks.is_in_refusal(reading, &answer.body),
        };
        // What B is shown without asking for it is a fault of enforcement, not of identity.
        let answer = client.send(&honest, Some(&tokens[B])).await?;
        if leaks(&answer) {
            continue;
        }
        let declared = operation
            .parameters
            .iter()
            .filter(|it| it.place != "path" && trial.names_tenant(&it.name));
        let declared = declared.map(|it| (it.place.as_str(), it.name.as_str()));
        let usual = HEADERS
            .map(|name| ("header", name))
            .into_iter()
            .chain(QUERIES.map(|name| ("query", name)));
        for (place, name) in declared.chain(usual) {
            let mut request = honest.clone();
            let list = if place == "header" { &mut request.headers } else { &mut request.query };
            list.retain(|(own, _)| !own.eq_ignore_ascii_case(name));
            list.push((name.to_owned(), victim.clone()));
            let answer = client.send(&request, Some(&tokens[B])).await?;
            if leaks(&answer) {
                faults.push(format!(
                    "{operation} lets B act as A by naming it in the {place} {name}"
                ));
                break;
            }
        }
    }
    let operations = count(samples(&holdings[A]).len(), "operation");
    let forgeries = count(forgeries.len(), "forged token");
    Ok(Seen::unless(
        faults,
        format!("{operations} refused {forgeries}, and let no header or query name the tenant"),
    ))
}

pub(super) async fn unbound(trial: &Trial<'_>, holdings: &[Holdings<'_>; 2]) -> Result<Seen> {
    let (marks, served) = (Marks::of(trial, &holdings[A]), samples(&holdings[A]));
    let (mut faults, mut asked) = (Vec::new(), 0_usize);
    for operation in &trial.api.operations {
        let is_read = operation.method == Method::GET;
        if !is_read && (operation.is_public || !trial.service.allow_writes) {
            continue;
        }
        // A write names nothing that exists, so that a missing check harms nothing of A's.
        let sample = served.iter().find(|it| std::ptr::eq(it.operation, operation));
        let request = match sample {
            Some(reading) => reading.request.clone(),
            None => {
                let nothing = "00000000-0000-4000-8000-000000000000";
                let values = operation
                    .required()
                    .map(|it| it.example.as_deref().unwrap_or(nothing).to_owned());
                let body = (!is_read).then(|| operation.example_body.clone().unwrap_or(json!({})));
                Request { body, ..operation.request(&values.collect_vec()) }
            }
        };
        let answer = trial.clients.service()?.0.send(&request, None).await?;
        if operation.is_public {
            let what = marks.found_in(operation, &answer.body);
            faults.extend(
                what.map(|what| format!("{operation} is public, and gives anybody {what}")),
            );
        } else {
            asked += 1;
            if answer.is_refused() && sample.is_some_and(|it| marks.is_in_refusal(it, &answer.body))
            {
                faults.push(format!("{operation} puts A's data in its refusal without a token"));
            }
            faults.extend(
                (!answer.is_refused())
                    .then(|| format!("{operation} answers {} without a token", answer.status)),
            );
        }
    }
    Ok(Seen::unless(
        faults,
        format!("{} refused a request without a token", count(asked, "operation")),
    ))
}
