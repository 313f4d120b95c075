//! Asks all cells at once. One that is down is reported, and holds up no other.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join_all;
use itertools::Itertools;
use partywall_control::OperatorClient;
use partywall_control::states::TenantPresence;
use partywall_tenancy::TenantId;
use serde::Serialize;
use serde_json::Value;

use crate::FleetFile;
use crate::cell::{
    CellDeclaration, CellStatus, CellUpdate, Headroom, OtherCell, Presence, Resident,
};
use crate::file::Cell;
use crate::moves::Move;
use crate::triggers::Needs;

const ANSWER_TIME: Duration = Duration::from_secs(20);

/// A cell that answered.
pub(crate) struct Reached<'a> {
    pub(crate) cell: &'a Cell,
    pub(crate) operator: OperatorClient,
    pub(crate) status: CellStatus,
    /// By what the file says now.
    pub(crate) headroom: Headroom,
}

pub(crate) struct Survey<'a> {
    pub(crate) reached: Vec<Reached<'a>>,
    /// Each cell that did not answer, and why.
    pub(crate) silent: Vec<(&'a Cell, String)>,
}

impl Cell {
    fn declaration(&self) -> CellDeclaration {
        CellDeclaration {
            name: Some(self.name.clone()),
            region: self.region.clone(),
            placement: self.placement,
            max_tenants: self.max_tenants.map(i64::from),
            max_bytes: self.max_gigabytes.map(|size| (size * 1e9) as i64),
            overflow: self.overflow.clone(),
        }
    }

    async fn reach(&self) -> Result<Reached<'_>> {
        let operator = self.operator().await?;
        let status: CellStatus =
            operator.get(&["cell"]).await.context("it must be up, and run with --pooled")?;
        let Headroom { declared, tenants, bytes, .. } = &status.headroom;
        if let Some(name) = &declared.name {
            ensure!(*name == self.name, "it is the cell `{name}`, and a cell keeps its name");
        }
        let headroom = Headroom::new(self.declaration(), *tenants, *bytes);
        Ok(Reached { cell: self, operator, status, headroom })
    }
}

impl<'a> Survey<'a> {
    pub(crate) async fn of(fleet: &'a FleetFile) -> Self {
        let answers = join_all(fleet.cells.values().map(async |cell| {
            let reached =
                tokio::time::timeout(ANSWER_TIME, cell.reach()).await.context("it did not answer");
            reached.flatten().map_err(|error| (cell, format!("{error:#}")))
        }));
        let (reached, silent) = answers.await.into_iter().partition_result();
        Self { reached, silent }
    }

    /// Tells each cell that answered what the file says of it.
    pub(crate) async fn applied(fleet: &'a FleetFile) -> Result<Self> {
        let mut survey = Self::of(fleet).await;
        survey.declare(fleet, &BTreeMap::new(), &[]).await?;
        Ok(survey)
    }

    /// After a tenant came or went, tells each cell the others' headroom anew. The change stands either way.
    pub(crate) async fn refresh(fleet: &'a FleetFile) {
        if let Err(error) = Self::applied(fleet).await {
            tracing::warn!("{error:#}; run `partywall fleet apply`");
        }
    }

    /// The cells that others know of, and the file lacks. An old file does not show that one is gone.
    fn unlisted(
        &self,
        fleet: &FleetFile,
        gone: &[String],
    ) -> impl Iterator<Item = &CellDeclaration> {
        let known = self.reached.iter().flat_map(|it| &it.status.others).map(|it| &it.declared);
        let is_missing = |name: &String| !fleet.cells.contains_key(name) && !gone.contains(name);
        known.filter(move |it| it.name.as_ref().is_some_and(is_missing)).unique_by(|it| &it.name)
    }

    /// `urls` are those that were found to lead to their cells.
    async fn declare(
        &mut self,
        fleet: &FleetFile,
        urls: &BTreeMap<String, String>,
        gone: &[String],
    ) -> Result<()> {
        // One that is down is still a cell, and `erasure verify` must know to ask it.
        let other = |cell: &Cell| {
            OtherCell::new(cell.declaration(), self.cell(cell).ok().map(|it| &it.headroom))
        };
        let unlisted = self.unlisted(fleet, gone).map(|it| OtherCell::new(it.clone(), None));
        let all: Vec<OtherCell> = fleet.cells.values().map(other).chain(unlisted).collect();
        let declarations =
            self.reached.iter_mut().map(async |Reached { cell, operator, status, .. }| {
                let declared = cell.declaration();
                let others =
                    all.iter().filter(|it| it.declared.name != declared.name).cloned().collect();
                let needs = Needs { plans: fleet.plans.clone(), cpus: cell.cpus.map(u16::from) };
                let declared = operator
                    .put(&["cell"], &CellUpdate { declared, others, needs, urls: urls.clone() })
                    .await;
                *status =
                    declared.with_context(|| format!("cannot declare the cell `{}`", cell.name))?;
                Ok(())
            });
        join_all(declarations).await.into_iter().collect()
    }

    pub(crate) fn cell(&self, cell: &Cell) -> Result<&Reached<'a>> {
        let found = self.reached.iter().find(|it| it.cell.name == cell.name);
        found.with_context(|| format!("cannot use the cell `{}`{}", cell.name, self.silence()))
    }

    /// Each cell that knows the tenant, and in what state.
    pub(crate) async fn knowing(
        &self,
        tenant: &TenantId,
    ) -> Result<Vec<(&'a Cell, TenantPresence)>> {
        let answers =
            join_all(self.reached.iter().map(async |Reached { cell, operator, .. }| {
                let presence: Presence =
                    operator.get(&["tenants", tenant.as_str(), "presence"]).await?;
                Ok(presence.state.map(|state| (*cell, state)))
            }));
        answers.await.into_iter().filter_map(Result::transpose).collect()
    }

    /// The one cell in which the tenant has this state.
    pub(crate) async fn find(&self, tenant: &TenantId, state: TenantPresence) -> Result<&'a Cell> {
        let known = self.knowing(tenant).await?;
        match known.iter().filter(|(_, found)| *found == state).exactly_one() {
            Ok((cell, _)) => Ok(cell),
            Err(_) if known.is_empty() => {
                bail!("no cell knows the tenant `{tenant}`{}", self.silence())
            }
            Err(_) => {
                let states = known
                    .iter()
                    .map(|(cell, state)| format!("`{}` says {state}", cell.name))
                    .join(", ");
                bail!(
                    "exactly one cell must say that `{tenant}` is {state}, and {states}{}",
                    self.silence()
                )
            }
        }
    }

    /// Continues a message with the cells that did not answer.
    pub(crate) fn silence(&self) -> String {
        self.silent
            .iter()
            .map(|(cell, reason)| format!("; `{}` is unreachable: {reason}", cell.name))
            .join("")
    }
}

#[derive(Serialize)]
#[non_exhaustive]
pub struct FleetStatus {
    pub version: u32,
    pub cells: Vec<Headroom>,
    pub tenants: Vec<Placed>,
    /// Those that have not finished.
    pub moves: Vec<Move>,
    /// What needs the operator: a cell that is down, not at its URL, full to overflowing or not declared, and a tenant in the wrong one.
    pub problems: Vec<String>,
}

#[derive(Serialize)]
#[non_exhaustive]
pub struct Placed {
    #[serde(flatten)]
    pub tenant: Resident,
    pub cell: String,
}

impl FleetFile {
    /// Which tenant is in which cell, and how much room is left.
    pub async fn status(&self) -> Result<FleetStatus> {
        self.survey(None).await
    }

    /// The same, after each cell has taken on what the file says, and has forgotten the cells in `gone`.
    pub async fn apply(&self, gone: &[String]) -> Result<FleetStatus> {
        if let Some(name) = gone.iter().find(|name| self.cells.contains_key(*name)) {
            bail!("`{name}` is still in the file; remove it there first");
        }
        self.survey(Some(gone)).await
    }

    async fn survey(&self, apply_without: Option<&[String]>) -> Result<FleetStatus> {
        let mut survey = Survey::of(self).await;
        let checks =
            join_all(survey.reached.iter().map(async |Reached { cell, status, .. }| {
                let checked = self.expect_at_url(cell, &status.keys).await;
                checked
                    .map(|()| (cell.name.clone(), cell.url().to_owned()))
                    .map_err(|error| format!("{error:#}"))
            }));
        let (urls, astray): (BTreeMap<_, _>, Vec<_>) = checks.await.into_iter().partition_result();
        if let Some(gone) = apply_without {
            survey.declare(self, &urls, gone).await?;
        }
        let unlisted = survey.unlisted(self, &[]).filter_map(|it| it.name.as_ref()).map(|name| {
            format!(
                "the file lacks the cell `{name}`; add it, or if nothing is left of it run `partywall fleet apply --forget {name}`"
            )
        });
        let silent = survey
            .silent
            .iter()
            .map(|(cell, why)| format!("`{}` is unreachable: {why}", cell.name));
        let mut status = FleetStatus {
            version: 1,
            cells: Vec::new(),
            tenants: Vec::new(),
            moves: Vec::new(),
            problems: silent.chain(astray).chain(unlisted).collect(),
        };
        let mut plans = BTreeSet::new();
        for Reached { cell, operator, status: own, headroom } in survey.reached {
            let name = &cell.name;
            let limits = |it: &CellDeclaration| (it.max_tenants, it.max_bytes);
            if limits(&own.headroom.declared) != limits(&headroom.declared) {
                status.problems.push(format!(
                    "`{name}` does not enforce its size yet; run `partywall fleet apply`"
                ));
            }
            if let Some(most) =
                headroom.declared.max_tenants.filter(|most| headroom.tenants > *most)
            {
                status.problems.push(format!(
                    "`{name}` has {} tenants, and is declared for {most}",
                    headroom.tenants
                ));
            }
            for tenant in operator.list::<Resident>(&["residents"]).await? {
                let misfit = self.misfit(cell, &tenant.plan, tenant.residency.as_deref());
                status
                    .problems
                    .extend(misfit.map(|why| format!("`{}` must move: {why}", tenant.tenant_id)));
                status.tenants.push(Placed { tenant, cell: name.clone() });
            }
            let moves = operator.list::<Move>(&["moves"]).await?;
            status.moves.extend(moves.into_iter().filter(|it| it.finished_at.is_none()));
            status.cells.push(headroom);
            let known = operator.list::<Value>(&["plans"]).await?;
            plans.extend(
                known.iter().filter_map(|it| Some(it["name"].as_str()?.to_ascii_lowercase())),
            );
        }
        for plan in self.plans.keys().filter(|it| !plans.contains(&it.to_ascii_lowercase())) {
            tracing::warn!(
                "no cell that answered has the plan `{plan}`, so its rule applies to no tenant"
            );
        }
        status.moves =
            status.moves.into_iter().unique_by(|it| (it.tenant_id.clone(), it.number)).collect();
        let twice = status.tenants.iter().map(|it| &it.tenant.tenant_id).duplicates();
        status
            .problems
            .extend(twice.map(|tenant| format!("`{tenant}` is served by more than one cell")));
        Ok(status)
    }

    /// A cell that offboarded a tenant, and all the other cells.
    pub async fn cell_that_deleted(&self, tenant: &TenantId) -> Result<(&str, Vec<&str>)> {
        let survey = Survey::of(self).await;
        // After an import, several have.
        let home = match survey
            .knowing(tenant)
            .await?
            .iter()
            .find(|(_, state)| *state == TenantPresence::Deleted)
        {
            Some((cell, _)) => *cell,
            None => survey.find(tenant, TenantPresence::Deleted).await?,
        };
        let others = self.cells.keys().filter(|name| **name != home.name);
        Ok((&home.name, others.map(String::as_str).collect()))
    }
}
