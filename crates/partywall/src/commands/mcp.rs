//! `partywall mcp`

use partywall_agent::mcp::{Config, Gate, draft_policy};

use crate::interrupt::arrival;
use crate::output::print;
use crate::status::Status;

pub(crate) async fn run(config: &Config) -> anyhow::Result<Status> {
    if config.draft_policy {
        return print(&draft_policy(config).await?).map(|()| Status::Holds);
    }
    let (gate, stop) = (Gate::new(config)?, arrival()?);
    match &config.listen {
        None => gate.serve_stdio(stop).await?,
        Some(address) => {
            let listening = gate.listen(address, config).await?;
            print(&format!("partywall mcp is listening at {}\n", listening.url()?))?;
            listening.run_until(stop).await;
        }
    }
    Ok(Status::Holds)
}
