//! The data plane's agent, through `partywall agent` beside a real control plane.

mod clients;
mod dispatch;
mod edge;
mod faults;
mod gate;
mod journal;
mod link;
mod mcp;
mod n8n;
mod openapi;
mod parking;
mod pipeline;
mod python;
mod requests;
mod restore;
mod stored;
mod task_steps;
mod typescript;
mod witness;
mod worker;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Agent, AgentHome, Api, Reply, Serve, Tenant, Wire, finish, text};

/// A control plane, one of its tenants, and that tenant's agent behind a wire.
struct Planes {
    serve: Serve,
    tenant: Tenant,
    wire: Wire,
    agent: Agent,
}

impl Planes {
    async fn start(args: &[&str]) -> Self {
        Self::on(Serve::pooled().await, args, |_, _| {}).await
    }

    async fn on(
        serve: Serve,
        args: &[&str],
        prepare: impl FnOnce(&mut AgentHome, &Tenant),
    ) -> Self {
        let (tenant, wire) = (serve.tenant("acme").await, Wire::to(serve.url()).await);
        let mut home = AgentHome::new(&wire.carry(&tenant.data_plane), args);
        prepare(&mut home, &tenant);
        let agent = home.start().await;
        agent.connected().await;
        Self { serve, tenant, wire, agent }
    }

    /// Cuts the link, and waits until the agent knows.
    async fn outage(&self) {
        self.wire.cut();
        self.agent.disconnected().await;
    }

    async fn reconnect(&self) {
        self.wire.mend();
        self.agent.connected().await;
    }

    /// What the control plane has of a flow, once the agent holds nothing, without the requests for approval.
    async fn flow(&self, flow: &str) -> Vec<Value> {
        self.agent.drained().await;
        let mut events =
            self.tenant.admin.items(&format!("/v1/events?limit=1000&correlation_id={flow}")).await;
        events.retain(|event| event["type"] != "approval.requested");
        events
    }

    async fn forbid(&self, condition: &str) {
        let cedar = format!(
            r#"forbid (principal, action == Action::"step", resource) when {{ {condition} }};"#
        );
        let reply = self.tenant.admin.put("/v1/policies/test", json!({"cedar": cedar})).await;
        assert!(reply.status < 300, "{}", reply.text);
    }

    async fn step(&self, action: &str, flow: &str) -> Reply {
        self.agent.api.post("/v1/steps", json!({"action": action, "correlation_id": flow})).await
    }

    async fn report(&self, step: &Value, outcome: &str) -> Reply {
        let path = format!("/v1/steps/{}/outcome", text(&step["step_id"]));
        self.agent.api.post(&path, json!({"outcome": outcome})).await
    }
}

/// A POST with an `Idempotency-Key`.
async fn keyed(api: &Api, path: &str, key: &str, body: &Value) -> Reply {
    Reply::to(api.request(Method::POST, path).header("idempotency-key", key).json(body)).await
}

/// What each item has at a JSON pointer.
fn each(items: &[Value], pointer: &str) -> Vec<Value> {
    items.iter().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
}

/// Serves a stand-in for an outside system until the test ends, and gives its address.
async fn stand_in(routes: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    url
}

/// Why an agent does not start.
fn refusal(home: &AgentHome) -> String {
    let finished = finish(&mut home.command());
    assert_eq!(finished.status, 2, "{finished:?}");
    finished.stderr
}

/// A number from the environment, with which a test is run in its long form.
fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}
