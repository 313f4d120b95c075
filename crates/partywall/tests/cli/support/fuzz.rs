//! Requests that schemathesis generates from an OpenAPI document.

use std::process::Command;

use super::{Api, finish};

/// `PARTYWALL_FUZZ_EXAMPLES=200` makes it a thorough run, with every boundary value as well.
pub(crate) fn fuzz(api: &Api, filter: &[&str]) {
    let examples = std::env::var("PARTYWALL_FUZZ_EXAMPLES");
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("schemathesis");
    command.current_dir(&folder).env("no_proxy", "*").args([
        "run",
        &format!("{}/openapi.json", api.url),
        "--seed",
        "1",
    ]);
    command
        .args(["--header", &format!("Authorization: Bearer {}", api.token.as_ref().unwrap())])
        .args(filter);
    command.args([
        "--checks",
        "not_a_server_error,content_type_conformance,response_schema_conformance",
    ]);
    command.args([
        "--suppress-health-check",
        "all",
        "--request-timeout",
        "60",
        "--warnings",
        "off",
    ]);
    command.args(["--phases", if examples.is_ok() { "coverage,fuzzing" } else { "fuzzing" }]);
    let finished = finish(command.args(["--max-examples", examples.as_deref().unwrap_or("4")]));
    assert_eq!(finished.status, 0, "{}{}", finished.stdout, finished.stderr);
}
