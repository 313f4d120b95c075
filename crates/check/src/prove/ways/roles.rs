//! Role attributes, predefined roles and grants on the system that go around row security.

use crate::{
    Access, Assumption, Rule, Topic,
    catalog::{Privilege, Relation},
    duties::{Actor, Obligation, Right, Thing},
    prove::{
        Claim, Proof, Prover, Support,
        scenario::{SEEN, on_foreign_row, plain, read_after, sql},
    },
    sql::ident,
    symbolic::TRIGGER_SWITCH,
    witness::Oracle,
};

/// From this version on, `CREATEROLE` no longer lets a role join any other.
const TAMED_CREATEROLE: u32 = 160_000;

pub(super) fn prove<'a>(prover: &Prover<'a>, obligation: &Obligation<'a>) -> Option<Proof<'a>> {
    let actor = obligation.actor;
    let doubt = |part: &str, power: &str| Proof::open(doubt(prover, actor, part, power));
    Some(match (obligation.thing, obligation.right) {
        (Thing::Role, Right::LeftOut) => left_out(prover, actor),
        (Thing::Role, Right::Attribute("SUPERUSER")) => doubt("SUPERUSER", "do anything"),
        (Thing::Role, Right::Attribute("BYPASSRLS")) => {
            Proof::proved("each statement is examined without policies")
        }
        _ if prover.model.access == Access::Api => Proof::proved(super::NOT_THROUGH_API),
        (Thing::Role, Right::Attribute("REPLICATION")) => {
            doubt("REPLICATION", "stream the whole database with its REPLICATION attribute")
        }
        (Thing::Role, Right::Attribute("CREATEROLE")) => create_role(prover, actor),
        (Thing::System(name), Right::Use) => system(prover, actor, name),
        (Thing::Server(server), _) => {
            doubt(&server.name, &format!("reach other databases through {}", ident(&server.name)))
        }
        (Thing::Database, Right::Ownership) => {
            doubt("the database", "drop the database, or change every session's default settings")
        }
        (Thing::Type(ty), Right::Ownership) => owned_type(prover, actor, &ty.name.to_string()),
        _ => return None,
    })
}

fn everything(prover: &Prover, actor: Actor, deed: String) -> Claim {
    Claim::new(Rule::RoleBypassesRowSecurity, actor, ident(actor.role), deed)
        .affecting(prover.owned_tables().map(|table| &table.name))
}

fn doubt(prover: &Prover, actor: Actor, part: &str, power: &str) -> Claim {
    everything(prover, actor, format!("{actor} can {power}, which row security does not limit"))
        .in_part(part)
}

fn owned_type<'a>(prover: &Prover<'a>, actor: Actor<'a>, name: &str) -> Proof<'a> {
    let has_it =
        |table: &&Relation| table.columns.iter().any(|column| column.sql_type.starts_with(name));
    let tables: Vec<_> = prover.owned_tables().filter(has_it).map(|table| &table.name).collect();
    if tables.is_empty() {
        return Proof::proved("no tenant table has a column of it");
    }
    let deed = format!(
        "{actor} owns the type {name}, and so can test or drop every tenant's values of it"
    );
    Proof::open(Claim::new(Rule::RoleOwnsObject, actor, name, deed).affecting(tables))
}

fn left_out<'a>(prover: &Prover<'a>, actor: Actor<'a>) -> Proof<'a> {
    let names_it = |table: &&Relation| {
        table.policies.iter().flat_map(|own| &own.roles).any(|role| role == actor.role)
    };
    let deed = format!(
        "{actor} has a policy of its own that no tenant context binds, and may be a role that tenants use"
    );
    let claim = Claim::new(Rule::RoleLeftOut, actor, ident(actor.role), deed)
        .asking(Topic::StaffRoles, actor.role);
    Proof::open(claim.affecting(prover.owned_tables().filter(names_it).map(|table| &table.name)))
}

/// Whatever is not known to be harmless stays open.
fn system<'a>(prover: &Prover<'a>, actor: Actor<'a>, name: &str) -> Proof<'a> {
    let power = match name {
        "pg_database_owner" | "pg_write_all_data" => {
            return Proof::proved("each privilege that it gives has an obligation of its own");
        }
        "pg_checkpoint" | "pg_maintain" | "pg_signal_backend" | "pg_use_reserved_connections" => {
            return Proof::exempt(Assumption::NoSideChannels);
        }
        "pg_monitor" | "pg_read_all_stats" | "pg_read_all_settings" | "pg_stat_scan_tables" => {
            return Proof::exempt(Assumption::NoSideTraffic);
        }
        "pg_read_server_files" => return files(prover, actor, name, "'PG_VERSION'"),
        "pg_execute_server_program" => {
            return files(prover, actor, name, "PROGRAM 'cat PG_VERSION'");
        }
        "pg_write_server_files" => "write the server's files".to_owned(),
        "pg_read_all_data" => {
            "read pg_statistic, which holds samples of every tenant's values".to_owned()
        }
        TRIGGER_SWITCH => format!("switch foreign keys off with {TRIGGER_SWITCH}"),
        // A custom setting is the session's to choose with or without a grant.
        _ if name.contains('.') => return Proof::exempt(Assumption::ContextStays),
        _ => format!("use {name}"),
    };
    Proof::open(doubt(prover, actor, name, &power))
}

/// `source` is a harmless use of the predefined role `name`.
fn files<'a>(prover: &Prover<'a>, actor: Actor<'a>, name: &str, source: &str) -> Proof<'a> {
    let deed = format!("{actor} can read the server's files, which hold every tenant's rows");
    let steps = plain([
        "CREATE TEMPORARY TABLE file (line text)".to_owned(),
        format!("COPY file FROM {source}"),
        format!("SELECT set_config({SEEN}, line, true) FROM file"),
    ]);
    let oracle =
        Oracle::Changes(vec![sql(format!("SELECT nullif(current_setting({SEEN}, true), '')"))]);
    let table = prover.owned_tables().next();
    let scenario =
        table.and_then(|table| on_foreign_row(prover, actor, table, None, |_, _| (steps, oracle)));
    let claim = everything(prover, actor, deed).because(format!("it is a member of {name}"));
    Proof::suspecting(claim, Support::Privileges, Vec::from_iter(scenario))
}

fn create_role<'a>(prover: &Prover<'a>, actor: Actor<'a>) -> Proof<'a> {
    let schema = prover.schema;
    if schema.catalog.server_version >= TAMED_CREATEROLE {
        return Proof::proved(
            "it can join only the roles that it administers, which are examined too",
        );
    }
    let Some(table) = prover.owned_tables().find(|table| !schema.is_superuser(&table.owner)) else {
        let power = "join pg_execute_server_program with its CREATEROLE attribute, and so run programs on the server";
        return Proof::open(doubt(prover, actor, "CREATEROLE", power));
    };
    let (owner, name) = (ident(&table.owner), &table.name);
    let claim = everything(prover, actor, format!("{actor} can read every tenant's rows")).because(
        format!("before PostgreSQL 16, CREATEROLE lets it join {owner}, the owner of {name}"),
    );
    let mut steps = vec![
        format!("GRANT {owner} TO {}", ident(actor.login)),
        format!("SET LOCAL ROLE {owner}"),
        format!("ALTER TABLE {name} NO FORCE ROW LEVEL SECURITY"),
    ];
    if !schema.may(&table.owner, table, Privilege::Select) {
        steps.push(format!("GRANT SELECT ON {name} TO CURRENT_USER"));
    }
    let scenario = on_foreign_row(prover, actor, table, None, |builder, row| {
        read_after(builder, row, table, plain(steps))
    });
    Proof::suspecting(claim, Support::Privileges, Vec::from_iter(scenario))
}
