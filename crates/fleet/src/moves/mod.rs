//! Moves one tenant to another cell while it keeps working.
//!
//! All that a move knows is in the two databases, and each step can be repeated, so running it again
//! resumes it. One commit in the source decides it: from then on the source refuses the tenant's writes
//! for good, and only after that does the target take any. Before it the fence is a lock, which dies with the command.

mod compare;
mod cutover;
mod progress;
mod record;
mod replication;
mod terms;
mod writes;

use anyhow::{Context, Result, bail, ensure};
use partywall_control::erasure::clear_statistics;
use partywall_control::states::{MovePhase, TenantPresence};
use partywall_control::upkeep::{Admin, Inventory, presence, reserve};
use partywall_tenancy::TenantId;
use serde_json::Value;
use tokio_postgres::Client;

pub use self::record::{Move, list};
pub(crate) use self::record::{moves, routes};
use self::replication::Replication;
pub use self::terms::Terms;
use crate::FleetFile;
use crate::file::Cell;
use crate::survey::Survey;

const PURPOSE: &str = "logical replication between cells";

/// One of the two cells, reserved for this move.
struct Side<'a> {
    cell: &'a Cell,
    url: String,
    sql: Client,
}

impl<'a> Side<'a> {
    async fn open(cell: &'a Cell, tenant: &TenantId) -> Result<Self> {
        let url = cell.database_url().await?;
        let sql = Admin::new(&url)?.superuser(PURPOSE).await?;
        let name = sql.query_opt_scalar::<String, _>("SELECT name FROM tenancy.cell", &[]).await?;
        ensure!(
            name.as_ref() == Some(&cell.name),
            "the database given for `{}` is not that cell's",
            cell.name
        );
        reserve(&sql, tenant).await?;
        Ok(Self { cell, url, sql })
    }

    async fn another_connection(&self) -> Result<Client> {
        Admin::new(&self.url)?.superuser(PURPOSE).await
    }

    async fn is(&self, tenant: &TenantId, state: TenantPresence) -> Result<bool> {
        Ok(presence(&self.sql, tenant).await? == Some(state))
    }
}

struct Mover<'a> {
    tenant: &'a TenantId,
    source: Side<'a>,
    target: Side<'a>,
    inventory: Inventory,
    terms: Terms,
}

impl FleetFile {
    /// Gives the move's record, or `None` if the tenant is in that cell already.
    pub async fn move_tenant(
        &self,
        tenant: &TenantId,
        to: &str,
        terms: Terms,
    ) -> Result<Option<Move>> {
        let to = self.cell(to)?;
        let survey = Survey::applied(self).await?;
        survey.cell(to)?;
        let target = Side::open(to, tenant).await?;
        let from = match (
            survey.find(tenant, TenantPresence::Here).await,
            Move::unfinished(&target.sql, tenant).await?,
        ) {
            (_, Some(begun)) if begun.phase == MovePhase::Switched && begun.to_cell != to.name => {
                bail!(begun.in_the_way())
            }
            (Ok(home), _) if home.name != to.name => home,
            (_, Some(begun)) if begun.to_cell == to.name => self.cell(&begun.from_cell)?,
            (home, _) => home?,
        };
        if from.name == to.name {
            return Ok(None);
        }
        let source = Side::open(from, tenant).await?;
        let inventory = Inventory::read(&source.sql).await?;
        let mover = Mover { tenant, source, target, inventory, terms };

        if mover.source.is(tenant, TenantPresence::Here).await? {
            let keys = [&survey.cell(from)?.status.keys, &survey.cell(to)?.status.keys];
            mover.expect_fit(self, keys[1]).await?;
            mover.begin().await?;
            if let Err(error) = mover.copy_and_switch(keys).await {
                drop(mover);
                return Err(match self.abandon_move(tenant, &to.name).await {
                    Ok(()) => error.context(format!(
                        "the move was abandoned, and the tenant stays in `{}`",
                        from.name
                    )),
                    Err(also) => error.context(format!(
                        "the move stopped, and is resumed by running this again ({also:#})"
                    )),
                });
            }
        }
        let moved = mover.finish().await.context("the move has not finished; run this again")?;
        Survey::refresh(self).await;
        Ok(Some(moved))
    }

    /// Undoes a move that has not switched.
    pub async fn abandon_move(&self, tenant: &TenantId, to: &str) -> Result<()> {
        let to = self.cell(to)?;
        let from = Survey::applied(self).await?.find(tenant, TenantPresence::Here).await;
        let from = from.context("only a move that has not switched can be abandoned")?;
        ensure!(
            from.name != to.name,
            "`{tenant}` has arrived in `{}`; to undo that, move it back",
            to.name
        );
        let source = Side::open(from, tenant).await?;
        ensure!(
            source.is(tenant, TenantPresence::Here).await?,
            "the move has switched, and can only be finished"
        );
        let begun = Move::unfinished(&source.sql, tenant).await?.filter(|it| it.to_cell == to.name);
        let replication = Replication::of(tenant);

        let cleared = async {
            let target = Side::open(to, tenant).await?;
            if begun.is_some() || target.is(tenant, TenantPresence::Arriving).await? {
                replication.unsubscribe(&target).await?;
                writes::turn_away(&target, tenant).await?;
            }
            Ok::<_, anyhow::Error>(target)
        };
        let cleared = cleared.await;
        // Also when the target is gone, since the slot would fill the source's disk.
        if begun.is_some() {
            replication.withdraw(&source).await?;
            writes::close(&source.sql, tenant, MovePhase::Abandoned).await?;
        }
        let target = cleared.with_context(|| {
            format!("`{}` may keep a partial copy; abandon the move again when it is back", to.name)
        })?;
        clear_statistics(&target.sql, &Inventory::read(&target.sql).await?, tenant).await?;
        Survey::refresh(self).await;
        Ok(())
    }
}

impl Mover<'_> {
    async fn expect_fit(&self, fleet: &FleetFile, target_keys: &Value) -> Result<()> {
        const TENANT: &str = "
            SELECT plan, region, current_setting('wal_level')
            FROM metering.entitlements LEFT JOIN tenancy.residencies USING (tenant_id) WHERE tenant_id = $1";
        let (from, to) = (self.source.cell, self.target.cell);
        let row = self.source.sql.query_one(TENANT, &[&self.tenant.as_str()]).await?;
        if let Some(why) = fleet.misfit(to, row.try_get(0)?, row.try_get(1)?) {
            bail!("`{}` cannot move there: {why}", self.tenant);
        }
        ensure!(
            row.try_get::<_, &str>(2)? == "logical",
            "the database of `{}` needs wal_level = logical",
            from.name
        );
        ensure!(
            self.inventory == Inventory::read(&self.target.sql).await?,
            "`{}` and `{}` have different tables; run one version of partywall on both",
            from.name,
            to.name
        );
        for difference in self.compare_terms().await? {
            tracing::warn!("{difference}");
        }
        fleet.expect_at_url(to, target_keys).await
    }

    async fn copy_and_switch(&self, [source_keys, target_keys]: [&Value; 2]) -> Result<()> {
        self.bring_platform_rows().await?;
        self.carry_keys(source_keys, target_keys).await?;
        Replication::of(self.tenant).copy(self).await?;
        self.cut_over(target_keys).await
    }

    async fn finish(&self) -> Result<Move> {
        let Self { tenant, source, target, inventory, .. } = self;
        let last = Move::latest(&source.sql, tenant).await?;
        ensure!(
            source.is(tenant, TenantPresence::Moved).await? && last.to_cell == target.cell.name,
            "`{}` has not let the tenant go to `{}`",
            source.cell.name,
            target.cell.name
        );
        self.admit().await?;
        let replication = Replication::of(tenant);
        // First, or the deletion of the old copy would be replicated.
        replication.unsubscribe(target).await?;
        replication.withdraw(source).await?;
        tracing::info!("removing the old copy from `{}`", source.cell.name);
        writes::remove_copy(source, inventory, tenant).await?;
        clear_statistics(&source.sql, inventory, tenant).await?;
        writes::close(&source.sql, tenant, MovePhase::Done).await?;
        writes::copy_moves(&source.sql, &target.sql, tenant).await?;
        Move::latest(&target.sql, tenant).await
    }
}
