//! A guided tour on real planes: two tenants, their agents and workers, and three things that happen to them.
//!
//! Every status and count that it shows is one that it has just observed. If that is not what the
//! story says should happen, it stops with an error.

mod work;

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::planes::{
    Agent, Api, ControlPlane, Database, Host, Lab, Tenant, Wire, literal, text, try_eventually,
};

const REFUNDS: &str = r#"forbid (principal, action == Action::"step", resource)
when { context.action == "refund.issue" && !context.approved };"#;

/// Whoever watches.
pub trait Audience {
    fn say(&mut self, line: &str);

    /// Lets a person look around. Returns at once if there is none.
    fn pause(&mut self, prompt: &str) -> impl Future<Output = ()>;
}

pub struct Demo {
    acme: Company,
    globex: Company,
    control: ControlPlane,
    database: Database,
    /// Last, so that its folder outlives the planes.
    _lab: Lab,
}

#[derive(Clone, Copy, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
enum GraphState {
    Pending,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

struct Company {
    tenant: Tenant,
    /// Submits the work, and so may not approve it.
    scheduler: Api,
    link: Wire,
    _worker: AbortOnDropHandle<()>,
    agent: Agent,
}

impl Company {
    async fn start(lab: &Lab, control: &ControlPlane, name: &str) -> Result<Self> {
        let tenant = control.add_tenant(name).await?;
        tenant.admin.try_put("/v1/policies/refunds", json!({"cedar": REFUNDS})).await?.success()?;
        let link = Wire::try_to(&control.url, None).await?;
        let args = ["--read-only", "*.read"];
        let agent = Agent::start(lab, &Host::Here, &link.url, &tenant.data_plane, &args).await?;
        let worker = AbortOnDropHandle::new(tokio::spawn(work::worker(agent.api.clone())));
        let scheduler = control.credential(name, "member", "scheduler").await?;
        Ok(Self { tenant, scheduler, link, _worker: worker, agent })
    }

    async fn submit(&self, graph: Value) -> Result<String> {
        Ok(text(&self.scheduler.try_post("/v1/task-graphs", graph).await?.success()?["id"]))
    }

    /// Waits for a graph to end, and says how.
    async fn ending(&self, graph: &str) -> Result<GraphState> {
        let ask = async || {
            let graph =
                self.scheduler.try_get(&format!("/v1/task-graphs/{graph}")).await?.success()?;
            Ok(Some(text(&graph["state"]).parse()?)
                .filter(|state| !matches!(state, GraphState::Pending | GraphState::Running)))
        };
        try_eventually("a task graph ends", ask).await
    }
}

impl Demo {
    pub async fn start(lab: Lab) -> Result<Self> {
        let database = Database::migrated(&lab, true).await?;
        let control = ControlPlane::start(&lab, &Host::Here, &database.flags()).await?;
        let control = control.context("the control plane did not start")?;
        let (acme, globex) = tokio::try_join!(
            Company::start(&lab, &control, "acme"),
            Company::start(&lab, &control, "globex")
        )?;
        Ok(Self { acme, globex, control, database, _lab: lab })
    }

    pub async fn tour(&self, audience: &mut impl Audience) -> Result<()> {
        let own = self.acme.submit(work::routine("Morning invoices")).await?;
        let theirs = self.globex.submit(work::routine("Globex's confidential orders")).await?;
        audience.say(&format!("One control plane is serving at {}.", self.control.url));
        audience.say(
            "Its tenants acme and globex each have an agent and a worker, and work is running.",
        );
        self.show_links(audience).await?;
        audience.pause("Press Enter to have acme ask for globex's work").await;
        self.refused_read(audience, &own, &theirs).await?;
        audience.pause("Press Enter for a step that needs an approval").await;
        self.approval(audience).await?;
        audience.pause("Press Enter to cut acme's link to the control plane").await;
        self.outage(audience).await
    }

    /// Keeps work coming, with a refund to approve now and then.
    pub async fn keep_working(&self, audience: &mut impl Audience) -> Result<Infallible> {
        audience.say("\nWork keeps coming until you press Ctrl-C, which removes everything.");
        let folder = self.control.home.data_dir().display().to_string();
        audience
            .say(&format!("For another link: partywall console --data-dir {folder} --tenant acme"));
        let mut batch = 0;
        loop {
            for company in [&self.acme, &self.globex] {
                company.submit(work::routine(&format!("Invoices, batch {}", batch + 1))).await?;
                if batch % 12 == 0 {
                    company.submit(work::refund(2000 + batch)).await?;
                }
            }
            batch += 1;
            tokio::time::sleep(Duration::from_secs(10)).await;
        }
    }

    async fn show_links(&self, audience: &mut impl Audience) -> Result<()> {
        audience
            .say("\nThe console. Each link works once, and a browser holds one tenant at a time:");
        let visitor = json!({"role": "admin", "subject": "visitor"});
        for (who, path, body) in [
            ("acme", "/v1/tenants/acme/console-links", visitor.clone()),
            ("globex", "/v1/tenants/globex/console-links", visitor),
            ("operator", "/v1/console-links", json!({})),
        ] {
            let link = self.control.serve.operator.try_post(path, body).await?.success()?;
            audience.say(&format!("  {who:9}{}", text(&link["url"])));
        }
        Ok(())
    }

    async fn refused_read(
        &self,
        audience: &mut impl Audience,
        own: &str,
        theirs: &str,
    ) -> Result<()> {
        audience.say("\n1. A tenant cannot read its neighbour");
        let acme = &self.acme.tenant;
        for (what, id, expected) in
            [("its own task graph", own, 200), ("globex's, by its id", theirs, 404)]
        {
            let status = acme.admin.try_get(&format!("/v1/task-graphs/{id}")).await?.status;
            audience.say(&format!("   acme's administrator asks for {what}: {status}"));
            ensure!(status == expected, "that should have been {expected}");
        }
        let sql = format!("SELECT * FROM runtime.task_graphs WHERE id = {}", literal(theirs));
        audience
            .say("   Suppose that a query forgot the tenant. Row security still hides the row:");
        audience.say(&format!("     {sql}"));
        let session = self.database.app().await?;
        for (tenant, is_owner) in [("globex", true), ("acme", false)] {
            let outcome = session.attempt_for(tenant, &sql).await?;
            audience.say(&format!("     in {tenant}'s transaction: {outcome}"));
            ensure!(outcome.has_rows() == is_owner, "only globex should see that row");
        }
        Ok(())
    }

    async fn approval(&self, audience: &mut impl Audience) -> Result<()> {
        audience.say("\n2. A refund waits for a person\n   acme's policy says:");
        REFUNDS.lines().for_each(|line| audience.say(&format!("     {line}")));
        let (graph, admin) = (self.acme.submit(work::refund(1042)).await?, &self.acme.tenant.admin);
        let pending = async || Ok(admin.try_items("/v1/approvals").await?.pop());
        let asked = try_eventually("the step asks for an approval", pending).await?;
        let [action, input, state] = ["action", "input", "state"].map(|field| text(&asked[field]));
        audience.say(&format!(
            "   The worker asks to do {action} {input}, and the approval is {state}."
        ));
        audience
            .pause("Decide it in acme's console and press Enter, or just press Enter to approve")
            .await;

        let path = format!("/v1/approvals/{}", text(&asked["id"]));
        // This is refused if the person has already decided.
        admin.try_post(&format!("{path}/approve"), json!({})).await?;
        let ending = self.acme.ending(&graph).await?;
        let decided = admin.try_get(&path).await?.success()?;
        let is_denied = decided["state"] == "denied";
        let verb = if is_denied { "denied" } else { "approved" };
        audience.say(&format!(
            "   {} {verb} it, and the task graph {ending}.",
            text(&decided["decided_by"])
        ));
        ensure!(
            is_denied == (ending == GraphState::Failed),
            "the graph should follow the decision"
        );
        Ok(())
    }

    async fn outage(&self, audience: &mut impl Audience) -> Result<()> {
        const FLOW: &str = "during-the-outage";
        let Company { agent, link, tenant, .. } = &self.acme;
        audience.say("\n3. An outage pauses side effects and loses nothing");
        link.cut_and_wait().await;
        agent.until("connected", false).await?;
        audience.say("   The link between acme's agent and the control plane is cut.");
        let write = agent.ask(FLOW, "mail.send").await?.status;
        audience.say(&format!("   A workload asks to do mail.send: {write}, paused."));
        let read = agent.ask(FLOW, "orders.read").await?;
        audience.say(&format!(
            "   It asks to do orders.read, which is read-only: {}, go ahead.",
            read.status
        ));
        ensure!((write, read.status) == (503, 201), "that should have been 503 and 201");
        agent.succeed(&read).await?;
        agent.emit(FLOW, "report.drafted").await?;
        audience.say(&format!(
            "   The agent holds {} events on its disk.",
            agent.status().await?["held"]
        ));

        let waiting = self.acme.submit(work::routine("Submitted in the outage")).await?;
        let neighbour = self.globex.submit(work::routine("Business as usual")).await?;
        let ending = self.globex.ending(&neighbour).await?;
        audience.say(&format!("   Meanwhile a task graph of globex's {ending}."));
        audience.pause("Press Enter to restore the link").await;

        link.mend();
        agent.wait_for_delivery().await?;
        let events = tenant.admin.try_items(&format!("/v1/events?correlation_id={FLOW}")).await?;
        let kinds = events.iter().map(|event| text(&event["type"])).join(", ");
        audience.say(&format!(
            "   The link is back. The control plane has received, in order: {kinds}."
        ));
        ensure!(
            kinds == "step.succeeded, report.drafted",
            "those are not the events that were held"
        );
        let ending = self.acme.ending(&waiting).await?;
        audience.say(&format!("   The task graph that acme submitted in the outage {ending}."));
        Ok(())
    }
}
