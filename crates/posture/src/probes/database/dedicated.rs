//! P3, P4 and E4, and the placement exceptions: the tenants that are on clusters of their own.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use partywall_check::Options;
use partywall_store::Endpoint;
use postgres_protocol::escape::escape_identifier;
use tokio_postgres::Client;

use super::{BEGIN, Database, names, placement};
use crate::{
    Declaration, Record,
    declaration::{Exception, Placed},
    evidence::{Probe, Seen},
    ladder::Plane,
    words::{a_few, count},
};

/// Copies of one cluster share its identifier, but no two servers start in the same microsecond.
const IDENTITY: &str = "SELECT extract(epoch FROM pg_catalog.pg_postmaster_start_time())::text";

/// What was found where a tenant is declared to be.
struct Cluster<'a> {
    placed: &'a Placed,
    endpoint: Endpoint,
    identity: String,
    other_databases: Vec<String>,
    tenants: BTreeSet<String>,
    region: String,
}

/// The service's shared database.
struct Pool<'a> {
    endpoint: &'a Endpoint,
    identity: String,
    tenants: BTreeSet<String>,
}

struct Survey<'a> {
    clusters: Vec<Cluster<'a>>,
    pool: Option<Pool<'a>>,
}

/// How to tell whose rows a database holds.
struct Keys<'a> {
    columns: Vec<String>,
    shared: &'a str,
    /// The list of tenants, which may go on naming one that has left.
    root: Option<&'a str>,
}

pub(super) async fn run(
    declaration: &Declaration,
    database: Option<&Database>,
    options: &Options,
    record: &mut Record,
) {
    let provisioning = declaration.provisioning();
    let exceptions = &declaration.tenancy.placement_exceptions;
    if provisioning.tenants.is_empty() && exceptions.is_empty() {
        return;
    }
    // Where the tenants are that have no cluster of their own, if the declaration has any such.
    let rest = match &provisioning.substrate {
        Some(name) => {
            provisioning.tenants.iter().all(|it| it.substrate != *name).then_some(&**name)
        }
        None => (declaration.current()[Plane::P] < 3 && !exceptions.is_empty())
            .then_some("the service's database"),
    };
    let survey = Survey::take(&provisioning.tenants, database, options).await;
    for exception in std::iter::once(None).chain(exceptions.iter().map(|it| Some(&it.value))) {
        let label = exception.map(Exception::label);
        let covers = |tenant: &str| {
            label.is_none() || declaration.exception_for(tenant).map(Exception::label) == label
        };
        let group = survey.as_ref().map_err(|error| format!("{error:#}")).and_then(|survey| {
            let own = survey.clusters.iter().filter(|it| covers(&it.placed.tenant)).collect_vec();
            let unlisted =
                "`provisioning.tenants` does not say which substrate these tenants are on";
            match (&label, &rest) {
                _ if own.is_empty() => Err(unlisted.to_owned()),
                (None, Some(rest)) => Err(format!("the tenants that are not listed share {rest}")),
                (Some(_), Some(rest)) if survey.pool.is_none() => {
                    Err(format!("not run: give --database-url, to look for their rows in {rest}"))
                }
                _ => Ok((survey, own)),
            }
        });
        let against = a_few(group.iter().flat_map(|(_, own)| own).map(|it| &it.endpoint));
        let own_probes = exception.iter().flat_map(|_| [Probe::OwnDatabase, Probe::OwnCluster]);
        for probe in
            own_probes.chain([Probe::ClusterPerTenant, Probe::OwnRegion, Probe::ConfinedCredential])
        {
            let seen = match (&group, probe) {
                (Err(reason), _) => Err(anyhow!("{reason}")),
                (Ok((survey, own)), Probe::ClusterPerTenant) => Ok(survey.one_each(own, covers)),
                (Ok((_, own)), Probe::OwnRegion) => regions(own, provisioning.region.as_deref()),
                (Ok((survey, own)), Probe::ConfinedCredential) => survey.confined(own).await,
                (Ok((survey, own)), _) => Ok(Seen::unless(
                    survey.unshared(own, covers),
                    "their clusters hold no other database",
                )),
            };
            record.add_for(label.clone(), probe, &against, seen);
        }
    }
}

impl<'a> Survey<'a> {
    async fn take(
        placed: &'a [Placed],
        database: Option<&'a Database>,
        options: &Options,
    ) -> Result<Self> {
        if placed.is_empty() {
            return Ok(Self { clusters: Vec::new(), pool: None });
        }
        let model = database.and_then(|it| it.report.as_ref()).map(|report| &report.model);
        let mut columns = model.map_or(&options.tenant_keys, |model| &model.tenant_keys).clone();
        columns.extend(columns.is_empty().then(|| "tenant_id".to_owned()));
        let shared = options.shared_value.as_deref().unwrap_or("platform");
        let keys = Keys { columns, shared, root: model.and_then(|model| model.root.as_deref()) };
        let mut clusters = Vec::new();
        for placed in placed {
            let looked = Cluster::look(placed, &keys).await;
            clusters.push(looked.with_context(|| format!("the cluster of {}", placed.tenant))?);
        }
        let mut pool = None;
        if let Some(Database { endpoint, client, .. }) = database {
            let tenants = keys.tenants(client).await.context("--database-url")?;
            pool = Some(Pool {
                endpoint,
                identity: names(client, IDENTITY, &[]).await?.concat(),
                tenants,
            });
        }
        Ok(Self { clusters, pool })
    }

    /// The shared database, unless it is itself one of the tenants' clusters.
    fn pool(&self) -> Option<&Pool<'a>> {
        self.pool
            .as_ref()
            .filter(|pool| self.clusters.iter().all(|it| it.identity != pool.identity))
    }

    fn unshared(&self, own: &[&Cluster], covers: impl Fn(&str) -> bool) -> Vec<String> {
        let shared = own.iter().filter(|it| !it.other_databases.is_empty());
        let left = self.pool().into_iter().flat_map(|pool| &pool.tenants).filter(|it| covers(it));
        shared
            .map(|it| {
                format!(
                    "the cluster of {} also holds {}",
                    it.placed.tenant,
                    a_few(&it.other_databases)
                )
            })
            .chain(left.map(|tenant| format!("{tenant} has rows in the shared database")))
            .collect()
    }

    fn one_each(&self, own: &[&Cluster], covers: impl Fn(&str) -> bool) -> Seen {
        let mut faults = self.unshared(own, covers);
        for cluster in own {
            let tenant = &cluster.placed.tenant;
            let declared = self.clusters.iter().filter(|it| it.identity == cluster.identity);
            let declared = declared.map(|it| &it.placed.tenant.0);
            let others = cluster
                .tenants
                .iter()
                .chain(declared)
                .filter(|it| **it != tenant.0)
                .unique()
                .collect_vec();
            if !others.is_empty() {
                faults.push(format!("the cluster of {tenant} is also that of {}", a_few(others)));
            }
        }
        let limit = self
            .pool
            .is_none()
            .then(|| "no shared database was given to look for their rows in".to_owned());
        Seen::unless(faults, format!("{}, each alone in a cluster", count(own.len(), "tenant")))
            .with(limit)
    }

    async fn confined(&self, own: &[&Cluster<'_>]) -> Result<Seen> {
        let (mut faults, mut tried) = (Vec::new(), 0_usize);
        for cluster in own {
            let others =
                self.clusters.iter().filter(|it| it.placed.tenant != cluster.placed.tenant);
            for door in others.map(|it| &it.endpoint).chain(self.pool().map(|pool| pool.endpoint)) {
                faults.extend(placement::opens(&cluster.endpoint, door).await?);
                tried += 1;
            }
        }
        ensure!(tried > 0, "there is no second substrate to try the credential on");
        Ok(Seen::unless(
            faults,
            format!("{} on another tenant's cluster, all refused", count(tried, "login")),
        ))
    }
}

impl<'a> Cluster<'a> {
    async fn look(placed: &'a Placed, keys: &Keys<'_>) -> Result<Self> {
        let endpoint =
            Endpoint::parse(&placed.url_env.as_ref().context("it has no `url_env`")?.read()?)?;
        let mut client = endpoint.connect().await?;
        let identity = names(&client, IDENTITY, &[]).await?.concat();
        let is_standby =
            names(&client, "SELECT 'yes' WHERE pg_catalog.pg_is_in_recovery()", &[]).await?;
        ensure!(is_standby.is_empty(), "it is a standby, which may be a copy of any other cluster");
        if let Some(variable) = &placed.admin_url_env {
            client = partywall_store::connect(&variable.read()?).await?;
            let is_same = names(&client, IDENTITY, &[]).await?.concat() == identity;
            ensure!(is_same, "`admin_url_env` and `url_env` lead to different clusters");
        }
        let region = "SELECT coalesce(current_setting('partywall.region', true), '')";
        Ok(Self {
            other_databases: placement::other_databases(&client).await?,
            tenants: keys.tenants(&client).await?,
            region: names(&client, region, &[]).await?.concat(),
            placed,
            endpoint,
            identity,
        })
    }
}

impl Keys<'_> {
    /// Every tenant that has a row here.
    async fn tenants(&self, client: &Client) -> Result<BTreeSet<String>> {
        const TABLES: &str = "
            SELECT format('%I.%I', n.nspname, c.relname), a.attname::text
            FROM pg_catalog.pg_attribute a
            JOIN pg_catalog.pg_class c ON c.oid = a.attrelid AND c.relkind IN ('r', 'p') AND NOT c.relispartition
            JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
            WHERE a.attname = ANY ($1) AND c.relpersistence <> 't'";
        let read = async || {
            let mut tenants = BTreeSet::new();
            for row in client.query(TABLES, &[&self.columns]).await? {
                let (table, key): (&str, String) = (row.get(0), escape_identifier(row.get(1)));
                if Some(table) != self.root {
                    let sql =
                        format!("SELECT DISTINCT {key}::text FROM {table} WHERE {key}::text <> $1");
                    tenants.extend(names(client, &sql, &[&self.shared]).await?);
                }
            }
            anyhow::Ok(tenants)
        };
        // With row security off, a policy that would hide rows is an error instead.
        client.batch_execute(&format!("{BEGIN}; SET LOCAL row_security = off")).await?;
        let tenants = read().await;
        client.batch_execute("ROLLBACK").await?;
        tenants.context(
            "cannot see which tenants' rows it holds; connect as a role that bypasses row security",
        )
    }
}

/// A server cannot be asked where it stands, so the platform states it in a setting.
fn regions(own: &[&Cluster], home: Option<&str>) -> Result<Seen> {
    let home = home.context("name the service's own region under `provisioning.region`")?;
    let faults = own.iter().filter_map(|Cluster { placed, region, .. }| {
        let tenant = &placed.tenant;
        match placed.region.as_deref() {
            None => Some(format!("no region is declared for {tenant}")),
            Some(declared) if declared.eq_ignore_ascii_case(home) => {
                Some(format!("{tenant} is in {home}, the service's own region"))
            }
            Some(declared) if !declared.eq_ignore_ascii_case(region) => Some(format!(
                "{tenant} is declared in {declared}, but its server's `partywall.region` is '{region}'"
            )),
            Some(_) => None,
        }
    });
    Ok(Seen::unless(faults, format!("each server states the declared region, and none is {home}")))
}
