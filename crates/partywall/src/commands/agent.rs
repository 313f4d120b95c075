//! `partywall agent`

use partywall_agent::{Config, Server};

use crate::output::print;
use crate::status::Status;

pub(crate) async fn run(config: &Config) -> anyhow::Result<Status> {
    let signalled = crate::interrupt::arrival()?;
    let server = Server::start(config).await?;
    let edge =
        server.edge_url().map(|url| format!("inbound sources deliver to {url}/v1/edge/SOURCE\n"));
    print(&format!(
        "partywall agent is listening at {}\n{}",
        server.url(),
        edge.unwrap_or_default()
    ))?;
    let stop = async {
        signalled.await;
        tracing::info!("stopping");
    };
    server.run_until(stop).await.map(|()| Status::Holds)
}
