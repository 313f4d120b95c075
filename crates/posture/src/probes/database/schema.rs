//! The evidence for E1 and E3 that the catalog and the prover give.

use anyhow::{Result, ensure};
use itertools::Itertools;
use partywall_check::{Class, Finding, Object, Report, Rule, Tenancy, Verdict};

use super::{Database, names};
use crate::{
    evidence::Seen,
    words::{a_few, count},
};

fn is_keyed(object: &&Object) -> bool {
    matches!(object.tenancy, Some(Tenancy::Keyed { .. }))
}

pub(super) fn tenant_key(report: &Report) -> Seen {
    let (mut faults, mut unowned) = (Vec::new(), Vec::new());
    let holds_tenant_data = |Object { name, privileges, .. }: &Object| {
        // That tenants only read it leaves the proof open, but says nothing about keys.
        let is_written = privileges.values().flatten().any(|privilege| privilege != "SELECT");
        report.findings.iter().any(|finding| {
            matches!(finding.rule, Rule::KeylessTableHoldsTenantData | Rule::SharedRowWritable)
                && (is_written || finding.question.is_none())
                && (finding.object == *name || finding.affects.contains(name))
        })
    };
    for object @ Object { name, tenancy, .. } in &report.objects {
        match tenancy {
            Some(Tenancy::Child { parents }) => faults.push(format!(
                "{name} has no tenant key, though its rows belong to tenants through {}",
                a_few(parents)
            )),
            Some(Tenancy::Keyless) if holds_tenant_data(object) => faults.push(format!(
                "{name} has no tenant key, and tenants write to it; if it is shared, say so in partywall.toml"
            )),
            Some(Tenancy::Keyed { .. }) | None => {}
            Some(_) => unowned.push(name),
        }
    }
    let keyed = report.objects.iter().filter(is_keyed).count();
    if keyed == 0 {
        faults.insert(0, "no table has a tenant key".into());
    }
    let limit = (!unowned.is_empty())
        .then(|| format!("assumed to hold no tenant data: {}", a_few(unowned)));
    let keys = a_few(&report.model.tenant_keys);
    Seen::unless(faults, format!("{keys} is in every tenant-owned table ({keyed})")).with(limit)
}

/// Goes by the tables themselves, since a leak on one takes the place of its conformance findings.
pub(super) async fn forced(database: &Database, report: &Report) -> Result<Seen> {
    const PARTITIONS: &str = "
        SELECT name FROM unnest($1::text[]) name, pg_catalog.pg_class c
        JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relispartition AND ARRAY[n.nspname::text, c.relname::text] = pg_catalog.parse_ident(name)";
    let is_owned = |it: &&Object| {
        !matches!(it.tenancy, None | Some(Tenancy::Keyless | Tenancy::DeclaredShared))
    };
    let owned = report.objects.iter().filter(|it| it.row_security.is_some()).filter(is_owned);
    let (forced, open): (Vec<_>, Vec<_>) = owned.partition(|it| it.row_security == Some("forced"));
    // A partition that no role is granted is read only through its parent, under the parent's policies.
    let ungranted =
        open.iter().filter(|it| it.privileges.is_empty()).map(|it| &it.name).collect_vec();
    let covered = names(&database.client, PARTITIONS, &[&ungranted]).await?;
    let faults = open.iter().filter(|it| !covered.contains(&it.name)).map(|it| {
        let lack = if it.row_security == Some("on") { "does not force" } else { "has not enabled" };
        format!("{} {lack} row security", it.name)
    });
    let found = report.findings.iter().filter(|it| it.rule == Rule::RowSecurityNotForced);
    Ok(Seen::unless(
        faults.chain(found.map(|it| it.message.clone())).unique(),
        format!("row security is forced on {}", count(forced.len(), "tenant table")),
    ))
}

pub(super) async fn no_bypass(database: &Database) -> Result<Seen> {
    const SQL: &str = "
        SELECT format('%I %s %s', own.rolname,
                      CASE WHEN own.oid = other.oid THEN 'has' ELSE format('can become %I, which has', other.rolname) END,
                      CASE WHEN other.rolsuper THEN 'SUPERUSER' ELSE 'BYPASSRLS' END)
        FROM pg_catalog.pg_roles own, pg_catalog.pg_roles other
        WHERE own.rolname = ANY ($1) AND (other.rolsuper OR other.rolbypassrls)
          AND (own.oid = other.oid OR NOT own.rolsuper AND pg_catalog.pg_has_role(own.oid, other.oid, 'MEMBER'))
        ORDER BY 1";
    ensure!(!database.roles.is_empty(), "no tenant-facing role was found: name one with --role");
    let faults = names(&database.client, SQL, &[&database.roles]).await?;
    Ok(Seen::unless(faults, format!("{} cannot bypass row security", a_few(&database.roles))))
}

pub(super) fn proof(report: &Report) -> Seen {
    let line = |it: &Finding| format!("{}[{}] {}: {}", it.class, it.rule, it.object, it.message);
    let serious = report.findings.iter().filter(|it| it.class != Class::Conformance);
    let (accepted, open): (Vec<_>, Vec<_>) = serious.partition(|it| it.accepted.is_some());
    let isolated = report.objects.iter().filter(|it| it.verdict == Verdict::Isolated).count();
    let mut summary = format!("{} proven isolated", count(isolated, "object"));
    if !accepted.is_empty() {
        summary +=
            &format!(", with {} accepted in partywall.toml", count(accepted.len(), "finding"));
    }
    Seen::unless(open.into_iter().map(line), summary)
        .with(accepted.into_iter().map(|it| format!("accepted: {}", line(it))))
}
