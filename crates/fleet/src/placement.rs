//! Chooses a new tenant's cell by its plan, its residency and the room that is left.

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use partywall_control::{CreatedTenant, NewTenant};
use partywall_tenancy::Problem;
use serde::Serialize;
use serde_json::{Value, json};

use crate::FleetFile;
use crate::file::{Cell, SHARED};
use crate::survey::{Reached, Survey};

#[derive(Serialize)]
#[non_exhaustive]
pub struct Placement {
    #[serde(flatten)]
    pub tenant: CreatedTenant,
    pub cell: String,
    /// Where its requests go.
    pub url: String,
}

impl FleetFile {
    /// Creates a tenant in the cell that is named, or else in the fitting one that has the most room.
    pub async fn place(
        &self,
        new: &NewTenant,
        residency: Option<&str>,
        named: Option<&str>,
    ) -> Result<Placement> {
        let plan = new.plan.as_deref().unwrap_or("starter");
        let survey = Survey::applied(self).await?;
        if let Some(id) = &new.tenant_id {
            ensure!(
                survey.silent.is_empty(),
                "cannot tell whether `{id}` is in use{}",
                survey.silence()
            );
            if let Some((cell, _)) = survey.knowing(id).await?.first() {
                bail!("the cell `{}` has or had `{id}`, and an id is never used twice", cell.name);
            }
        }
        let candidates = match named {
            Some(name) => {
                let cell = self.cell(name)?;
                if let Some(why) = self.misfit(cell, plan, residency) {
                    bail!("the tenant cannot be placed there: {why}");
                }
                vec![survey.cell(cell)?]
            }
            None => {
                // A dedicated cell is not spent on a tenant that may share one.
                let shares = self.placement_for(plan) == SHARED;
                let fits = |cell: &Cell| {
                    self.misfit(cell, plan, residency).is_none()
                        && shares == (cell.placement == SHARED)
                };
                survey
                    .reached
                    .iter()
                    .filter(|it| fits(it.cell))
                    .sorted_by_key(|it| preference(it))
                    .collect()
            }
        };
        let mut refusals = Vec::new();
        for Reached { cell, operator, .. } in candidates {
            // The cell decides whether it has room, since others may be placing tenants too.
            let tenant: CreatedTenant = match operator.post(&["tenants"], new).await {
                Err(error)
                    if error.downcast_ref::<Problem>().is_some_and(|it| it.status == 409) =>
                {
                    refusals.push(error.to_string());
                    continue;
                }
                created => created?,
            };
            if residency.is_some() {
                let path = ["tenants", tenant.tenant_id.as_str(), "residency"];
                operator.put::<Value>(&path, &json!({"region": residency})).await?;
            }
            Survey::refresh(self).await;
            return Ok(Placement { tenant, cell: cell.name.clone(), url: cell.url().to_owned() });
        }
        if refusals.is_empty() {
            let region =
                residency.map(|region| format!(" in the region `{region}`")).unwrap_or_default();
            refusals.push(format!(
                "the plan `{plan}` needs a P{} cell{region}, and none is available",
                self.placement_for(plan)
            ));
        }
        bail!("{}{}", refusals.join("; "), survey.silence())
    }
}

/// Lowest first: the least placement that will do, then the most room, then the fewest tenants.
fn preference(Reached { cell, headroom, .. }: &Reached) -> (i32, i64, i64) {
    (cell.placement, -headroom.free.unwrap_or(i64::MAX), headroom.tenants)
}
