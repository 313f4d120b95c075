//! `partywall fleet`, and the commands of `partywall tenant` that span cells.

use std::path::PathBuf;

use anyhow::Result;
use partywall_control::states::MovePhase;
use partywall_control::{Namesakes, NewTenant};
use partywall_fleet::moves::Terms;
use partywall_fleet::{FleetFile, FleetStatus, SeparationVerdict};
use serde_json::{Value, json};

use crate::operator::Format;
use crate::output::print;
use crate::status::Status;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show each cell's headroom and which tenant is where. Fails if a cell is down or a tenant is misplaced
    Status(Args),
    /// Make each cell enforce what the file says of it, and show the status
    Apply {
        #[command(flatten)]
        args: Args,
        /// A cell that is gone with all its data and backups, so that erasure need not examine it. Repeatable
        #[arg(long, value_name = "CELL")]
        forget: Vec<String>,
    },
    /// Test that no credential works across a dedicated cell's boundary, in either direction
    Verify(Args),
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file that lists the cells
    #[arg(long, value_name = "FILE", default_value = "fleet.toml")]
    fleet: PathBuf,
    /// How to print the result
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    format: Format,
}

pub(crate) async fn run(command: Command) -> Result<Status> {
    let (Command::Status(args) | Command::Apply { args, .. } | Command::Verify(args)) = &command;
    let fleet = FleetFile::read(&args.fleet)?;
    match command {
        Command::Status(args) => show(&fleet.status().await?, args.format),
        Command::Apply { args, forget } => show(&fleet.apply(&forget).await?, args.format),
        Command::Verify(args) => {
            let separation = fleet.separation().await?;
            let (status, verdict) = match separation.verdict {
                SeparationVerdict::Separate => {
                    (Status::Holds, "separate: every attempt was refused")
                }
                SeparationVerdict::Shared => {
                    (Status::Fails, "shared: a credential reaches another cell")
                }
                SeparationVerdict::Undecided => {
                    (Status::NeedsJudgement, "undecided: not every attempt could be made")
                }
            };
            let separation = json!(separation);
            section(
                args.format,
                &separation["attempts"],
                &["cell", "credential", "against", "outcome", "detail"],
            )?;
            args.format.one(&separation, verdict).map(|()| status)
        }
    }
}

fn show(status: &FleetStatus, format: Format) -> Result<Status> {
    let value = json!(status);
    section(
        format,
        &value["cells"],
        &["name", "region", "placement", "tenants", "max_tenants", "free", "bytes", "max_bytes"],
    )?;
    section(format, &value["tenants"], &["tenant_id", "name", "cell", "plan", "residency"])?;
    section(
        format,
        &value["moves"],
        &["tenant_id", "from_cell", "to_cell", "phase", "running", "started_at"],
    )?;
    match &status.problems[..] {
        [] => format
            .one(&value, "every cell answers, and every tenant is where it may be")
            .map(|()| Status::Holds),
        problems => format.one(&value, &problems.join("\n")).map(|()| Status::Fails),
    }
}

/// One table of a text report.
fn section(format: Format, items: &Value, columns: &[&str]) -> Result<()> {
    match items.as_array().filter(|items| format == Format::Text && !items.is_empty()) {
        Some(items) => format.table(items, columns).and_then(|()| print("\n")),
        None => Ok(()),
    }
}

#[derive(clap::Args)]
pub(crate) struct Placing {
    /// Choose its cell from this file, by plan, residency and room
    #[arg(long, value_name = "FILE")]
    fleet: Option<PathBuf>,
    /// The region that it must stay in
    #[arg(long, value_name = "REGION", requires = "fleet")]
    residency: Option<String>,
    /// Put it in this cell
    #[arg(long, value_name = "CELL", requires = "fleet")]
    cell: Option<String>,
}

impl Placing {
    /// `None` if no fleet was named.
    pub(crate) async fn namesakes(&self, name: &str) -> Result<Option<Namesakes>> {
        let Some(file) = &self.fleet else { return Ok(None) };
        FleetFile::read(file)?.namesakes(name).await.map(Some)
    }

    /// The tenant and its cell, or `None` if no fleet was named.
    pub(crate) async fn create(&self, new: &NewTenant) -> Result<Option<Value>> {
        let Some(file) = &self.fleet else { return Ok(None) };
        let placed = FleetFile::read(file)?
            .place(new, self.residency.as_deref(), self.cell.as_deref())
            .await?;
        Ok(Some(json!(placed)))
    }
}

#[derive(clap::Args)]
pub(crate) struct Move {
    /// Its id or name
    tenant: String,
    /// The cell that it goes to
    #[arg(long, value_name = "CELL")]
    to: String,
    /// Undo an interrupted move that had not switched, instead of resuming it
    #[arg(long)]
    abandon: bool,
    /// Go ahead although the target has other limits for its plan, another default retention or other platform policies
    #[arg(long, conflicts_with = "abandon")]
    accept_terms: bool,
    #[command(flatten)]
    args: Args,
}

impl Move {
    pub(crate) async fn run(self) -> Result<()> {
        let Self { tenant, to, abandon, accept_terms, args } = self;
        let fleet = FleetFile::read(&args.fleet)?;
        let id = fleet.tenant(&tenant).await?;
        if abandon {
            fleet.abandon_move(&id, &to).await?;
            let result = json!({"tenant_id": id, "to_cell": to, "phase": MovePhase::Abandoned});
            return args
                .format
                .one(&result, &format!("{id} stays where it is, and {to} keeps nothing of it"));
        }
        let terms = if accept_terms { Terms::OfTarget } else { Terms::Same };
        let Some(moved) = fleet.move_tenant(&id, &to, terms).await? else {
            let result = json!({"tenant_id": id, "to_cell": to, "phase": MovePhase::Done});
            return args.format.one(&result, &format!("{id} is in {to} already"));
        };
        let pause = moved
            .pause_ms
            .map(|ms| format!("; writes paused for at most {ms} ms"))
            .unwrap_or_default();
        let rows = moved.rows.unwrap_or_default();
        args.format.one(
            &json!(moved),
            &format!("moved {id} from {} to {to} with {rows} rows{pause}", moved.from_cell),
        )
    }
}
