//! `partywall serve`

use std::fmt::Write;
use std::io::IsTerminal;
use std::sync::Arc;

use partywall_control::{Config, Fleet, Server, StartError, shell_word};

use crate::output::print;
use crate::status::Status;

const MOST_FINDINGS: usize = 20;

pub(crate) async fn run(config: &Config) -> anyhow::Result<Status> {
    let signalled = crate::interrupt::arrival()?;
    let mut stop = std::pin::pin!(async {
        signalled.await;
        tracing::info!("stopping");
    });
    let started = tokio::select! {
        started = Server::start(config, fleet(), std::io::stdout().is_terminal()) => started,
        () = &mut stop => return Ok(Status::Holds),
    };
    let server = match started {
        Ok(server) => server,
        Err(StartError::Other(error)) => return Err(error),
        Err(ref refusal @ StartError::NotIsolated(ref report)) => {
            eprintln!("error: {refusal}");
            for finding in report.findings.iter().take(MOST_FINDINGS) {
                eprintln!(
                    "  {}[{}] {}: {}",
                    finding.class, finding.rule, finding.object, finding.message
                );
            }
            if let Some(more @ 1..) = report.findings.len().checked_sub(MOST_FINDINGS) {
                eprintln!("  and {more} more");
            }
            return Ok(Status::Fails);
        }
    };
    print(&welcome(&server, config)?)?;
    server.run_until(stop).await.map(|()| Status::Holds)
}

fn fleet() -> Option<Arc<dyn Fleet>> {
    cfg_select! {
        feature = "fleet" => Some(Arc::new(partywall_fleet::Pooled::default())),
        _ => None,
    }
}

/// The server has a token and links only when this goes to a terminal. A log gets the commands that give them.
fn welcome(server: &Server, config: &Config) -> anyhow::Result<String> {
    let (url, folder) = (server.url(), shell_word(&config.folder.data_dir));
    let tenant = server.only_tenant().map_or("ID", |tenant| tenant.as_str());
    let issue = format!("partywall token issue --data-dir {folder} --tenant {tenant} --role admin");
    let submit = |header: String| {
        let graph = r#"{"name": "hello", "tasks": [{"key": "greet", "action": "say.hello"}]}"#;
        format!("curl {url}/v1/task-graphs -H {header} -d '{graph}'")
    };
    let mut text = format!("partywall is serving at {url}\n\n");
    match (server.only_tenant(), server.first_token()) {
        (Some(_), Some(token)) => writeln!(
            text,
            "Created the tenant {tenant}. Submit a task graph with this token, which lasts a day:\n\n{}\n",
            submit(format!("'Authorization: Bearer {token}'"))
        )?,
        (Some(_), None) => writeln!(
            text,
            "The tenant is {tenant}. Submit a task graph:\n\n{}\n",
            submit(format!("\"Authorization: Bearer $({issue})\""))
        )?,
        (None, _) => {
            writeln!(text, "Add a tenant: partywall tenant create NAME --data-dir {folder}")?
        }
    }
    writeln!(text, "Get a token:  {issue}")?;
    let Some(links) = server.sign_in_links() else {
        writeln!(text, "Sign in:      partywall console --data-dir {folder} --tenant {tenant}")?;
        writeln!(text, "As operator:  partywall console --data-dir {folder} --operator")?;
        return Ok(text);
    };
    let minutes = links.minutes;
    writeln!(
        text,
        "\nA link signs you in once, within {minutes} minutes; `partywall console` prints another.\n"
    )?;
    if let Some(link) = &links.tenant {
        writeln!(text, "Console:      {link}")?;
    }
    writeln!(text, "Operator:     {}", links.operator)?;
    Ok(text)
}
