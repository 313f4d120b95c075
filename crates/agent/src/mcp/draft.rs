//! A tenant's policy, drafted from a server's list of tools.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use partywall_tenancy::limits::check_name;
use serde_json::{Value, json};

use super::Config;
use super::message::{Answer, Message, Request};
use super::methods::{INITIALIZE, INITIALIZED};
use super::server::{Audience, Server, Target};

const LAST_VERSION_WITH_SESSIONS: &str = "2025-11-25";
const FIRST_VERSION_WITHOUT: &str = "2026-07-28";
const COMMENT_CHARS: usize = 110;
const HEADING: &str = "\
// Each tool here needs a person's approval.
// To let one run without, delete its line `when { context.approved }`.
// To refuse one, delete that line and change `permit` to `forbid`.
// The other comments are the server's own claims, which nothing has checked.
";

/// Cedar in which every tool needs an approval, whatever the server says of it.
pub async fn draft_policy(config: &Config) -> Result<String> {
    check_name("--name", &config.name)?;
    let server = Server::start(&Target::new(config)?, Audience::ManyClients)?;
    let tools = list(&server, config).await;
    server.stop().await;
    let tools = tools.context("cannot list the server's tools")?;
    let policies: String = tools.iter().filter_map(|tool| policy(&config.name, tool)).collect();
    ensure!(!policies.is_empty(), "the server lists no tool");
    Ok(format!("{HEADING}{policies}"))
}

async fn list(server: &Arc<Server>, config: &Config) -> Result<Vec<Value>> {
    let client = json!({"name": "partywall", "version": env!("CARGO_PKG_VERSION")});
    let hello = json!({"protocolVersion": LAST_VERSION_WITH_SESSIONS, "capabilities": {}, "clientInfo": client});
    let mut exchange = server.send(Request::new(INITIALIZE, &hello), None, 0.0);
    match exchange.answer_within(config.timeout()).await {
        Ok(Answer::Result(_)) => {
            server.tell(Message::notification(INITIALIZED, &json!({})));
            server.tools(None).await
        }
        Ok(Answer::Error(_)) => server.tools(Some(FIRST_VERSION_WITHOUT)).await,
        Err(failure) => bail!("{}", failure.reason()),
    }
}

fn policy(server: &str, tool: &Value) -> Option<String> {
    let action = format!("{server}.{}", tool["name"].as_str()?);
    if let Err(invalid) = check_name("name", &action) {
        tracing::warn!("a tool is left out, since its name is not a valid action: {invalid}");
        return None;
    }
    let about = comment(tool["description"].as_str().unwrap_or_default());
    let hint = match tool["annotations"]["readOnlyHint"] == true {
        true => "// The server says that it only reads.\n",
        false => "",
    };
    Some(format!(
        "\n{about}{hint}permit (principal, action == Action::\"step\", resource)\n\
         when {{ context.approved }}\n\
         when {{ context.action == \"{}\" }};\n",
        action.escape_default()
    ))
}

/// On one line, so that a description cannot end the comment and add a policy.
fn comment(text: &str) -> String {
    let words =
        text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|it| !it.is_empty());
    let line = words.collect::<Vec<_>>().join(" ");
    match line.char_indices().nth(COMMENT_CHARS) {
        _ if line.is_empty() => line,
        Some((end, _)) => format!("// {}…\n", &line[..end]),
        None => format!("// {line}\n"),
    }
}
