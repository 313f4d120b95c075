//! The blast radius: what a leaked credential of one role reaches, from the catalog. A thief sends
//! any SQL, so row security counts only where the session cannot choose its own context.

use std::collections::HashSet;

use anyhow::Result;
use partywall_check::{Context, Verdict};

use super::{Database, names, placement::OTHERS};
use crate::{
    evidence::Reach,
    words::{a_few, count},
};

/// The role and all that it can switch to.
const HELD: &str =
    "WITH held AS (SELECT * FROM pg_catalog.pg_roles WHERE pg_has_role($1::name, oid, 'MEMBER'))";

const TABLES: &str = "
    SELECT format('%I.%I', n.nspname, c.relname),
           bool_or(usable AND has_any_column_privilege(h.oid, c.oid, 'SELECT')),
           bool_or(usable AND has_any_column_privilege(h.oid, c.oid, 'INSERT')),
           bool_or(usable AND has_any_column_privilege(h.oid, c.oid, 'UPDATE')),
           bool_or(usable AND has_table_privilege(h.oid, c.oid, 'DELETE')),
           bool_or(usable AND has_table_privilege(h.oid, c.oid, 'TRUNCATE')),
           bool_or(h.rolsuper OR h.oid = c.relowner)
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace,
         held h, has_schema_privilege(h.oid, n.oid, 'USAGE') usable
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
    GROUP BY 1 ORDER BY 1";

/// The columns of `TABLES`, after the name.
const VERBS: [&str; 6] =
    ["read", "insert into", "update", "delete from", "truncate", "alter or drop"];

/// Each power, and the test of a role that has it.
const POWERS: [(&str, &str); 5] = [
    ("act as a superuser", "rolsuper"),
    ("bypass row security", "rolsuper OR rolbypassrls"),
    ("create roles", "rolsuper OR rolcreaterole"),
    ("copy the whole cluster by replication", "rolsuper OR rolreplication"),
    (
        "use the server's files or run its programs",
        "rolname IN ('pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program')",
    ),
];

const DEFINERS: &str = "
    SELECT p.oid::regprocedure::text FROM pg_catalog.pg_proc p
    WHERE p.prosecdef AND p.prorettype <> 'trigger'::regtype AND EXISTS (
        SELECT FROM held h
        WHERE has_function_privilege(h.oid, p.oid, 'EXECUTE') AND has_schema_privilege(h.oid, p.pronamespace, 'USAGE'))
    ORDER BY 1";

pub(super) async fn reach(database: &Database, role: &str) -> Result<Reach> {
    let ask = async |sql: &str| names(&database.client, &format!("{HELD} {sql}"), &[&role]).await;
    let mut reach = Reach { role: role.to_owned(), can: Vec::new(), cannot: Vec::new() };
    let objects = || database.report.iter().flat_map(|report| &report.objects);
    let with = |wanted: fn(Verdict) -> bool| -> HashSet<_> {
        objects().filter(|it| wanted(it.verdict)).map(|it| it.name.as_str()).collect()
    };
    let (owned, isolated) = (with(|it| it != Verdict::Shared), with(|it| it == Verdict::Isolated));
    let context = database.report.as_ref().and_then(|it| it.model.context.parse::<Context>().ok());
    let setting = context.as_ref().and_then(|context| context.setting_for(""));
    let is_confined = context.is_some() && setting.is_none();

    let tables = database.client.query(&format!("{HELD} {TABLES}"), &[&role]).await?;
    for (column, verb) in (1_usize..).zip(VERBS) {
        let reached = tables.iter().filter(|row| row.get(column)).map(|row| row.get::<_, &str>(0));
        let (tenants, rest): (Vec<_>, Vec<_>) = reached.partition(|name| owned.contains(name));
        let (own, all): (Vec<_>, Vec<_>) =
            tenants.into_iter().partition(|name| is_confined && isolated.contains(name));
        let groups = [
            (all, "for every tenant"),
            (own, "for its own tenant"),
            (rest, "without a tenant key"),
        ];
        if groups.iter().all(|(names, _)| names.is_empty()) {
            reach.cannot.push(format!("{verb} any table"));
        }
        for (names, whose) in groups.into_iter().filter(|(names, _)| !names.is_empty()) {
            reach.can.push(format!(
                "{verb} {} {whose}: {}",
                count(names.len(), "table"),
                a_few(names)
            ));
        }
    }
    if let Some((name, _)) = setting.filter(|_| !isolated.is_empty()) {
        reach.can.insert(
            0,
            format!(
                "act for any tenant by setting {name}: row security stops mistakes, not an attacker with this credential"
            ),
        );
    }
    let closed = tables.iter().filter(|row| !(1..=VERBS.len()).any(|column| row.get(column)));
    let closed: Vec<&str> = closed.map(|row| row.get(0)).collect();
    if !closed.is_empty() {
        reach.cannot.push(format!(
            "touch {} directly: {}",
            count(closed.len(), "table"),
            a_few(closed)
        ));
    }

    let connects = format!(
        "SELECT datname::text {OTHERS} AND has_database_privilege($1::name, oid, 'CONNECT') ORDER BY 1"
    );
    let lists = [
        ("switch to another role", "SELECT rolname::text FROM held WHERE rolname <> $1 ORDER BY 1"),
        ("run a function with its owner's rights", DEFINERS),
        ("connect to another consumer's database in this cluster", &connects),
    ];
    for (power, sql) in lists {
        match ask(sql).await? {
            found if found.is_empty() => reach.cannot.push(power.to_owned()),
            found => reach.can.push(format!("{power}: {}", a_few(found))),
        }
    }
    for (power, test) in POWERS {
        let has = !ask(&format!("SELECT rolname::text FROM held WHERE {test}")).await?.is_empty();
        if has { &mut reach.can } else { &mut reach.cannot }.push(power.to_owned());
    }
    let expiry = "SELECT to_char(rolvaliduntil AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI') FROM held
                  WHERE rolname = $1 AND isfinite(rolvaliduntil)";
    match ask(expiry).await?.first() {
        Some(time) => reach.cannot.push(format!("log in with its password after {time} UTC")),
        None => reach.can.push("be used until somebody revokes it: the role has no expiry".into()),
    }
    Ok(reach)
}
