//! What a role can do to a table as a whole: own it, empty it, or attach something to it.

use itertools::Itertools;

use crate::{
    Access, Assumption, Rule,
    catalog::{Privilege, Relation, RelationKind, Schema},
    duties::{Actor, Obligation, Right, Thing},
    model::Ownership,
    prove::{
        Claim, Proof, Prover, Support,
        scenario::{SEEN, on_foreign_row, plain, read_after, sql},
    },
    sql::{ident, literal},
    witness::Oracle,
};

pub(super) fn prove<'a>(prover: &Prover<'a>, obligation: &Obligation<'a>) -> Option<Proof<'a>> {
    let (Thing::Relation(table), actor) = (obligation.thing, obligation.actor) else { return None };
    let (schema, model) = (prover.schema, prover.model);
    let is_owner = schema.inherits(actor.role, &table.owner);
    let mut proof = match obligation.right {
        _ if model.access == Access::Api => Proof::proved(super::NOT_THROUGH_API),
        _ if matches!(model.ownership(table), Ownership::DeclaredShared) => {
            Proof::exempt(Assumption::Declared)
        }
        Right::Privilege(Privilege::Maintain) => Proof::exempt(Assumption::NoSideChannels),
        Right::Ownership if model.is_owned(table) => ownership(prover, actor, table),
        Right::Ownership => {
            Proof::proved("each proof that reads it asks whether it can be redefined")
        }
        Right::Privilege(_) if is_owner && model.is_owned(table) => {
            Proof::proved("it is examined as ownership")
        }
        Right::Privilege(Privilege::Truncate | Privilege::References) if !table.is_table() => {
            Proof::proved("a view has no rows of its own")
        }
        Right::Privilege(Privilege::Truncate | Privilege::Trigger | Privilege::References)
            if !model.may_send_ddl(schema, actor.role) =>
        {
            Proof::exempt(Assumption::Declared)
        }
        Right::Privilege(Privilege::Truncate) => truncate(prover, actor, table),
        Right::Privilege(Privilege::Trigger) => trigger(prover, actor, table),
        Right::Privilege(Privilege::References) => references(prover, actor, table),
        _ => return None,
    };
    if obligation.right == Right::Ownership || !table.row_security {
        proof.suspicions.iter_mut().for_each(|own| own.moot_if = Some(table.name.to_string()));
    }
    Some(proof)
}

fn ownership<'a>(prover: &Prover<'a>, actor: Actor<'a>, table: &'a Relation) -> Proof<'a> {
    let (schema, name) = (prover.schema, &table.name);
    let claim = |deed: String| Claim::new(Rule::RoleOwnsObject, actor, name, deed);
    if schema.inherits(actor.role, &table.owner) {
        let claim = claim(format!("{actor} can read another tenant's rows of {name}"))
            .because("it owns the table, so it can switch row security off");
        let mut steps = vec![format!("ALTER TABLE {name} DISABLE ROW LEVEL SECURITY")];
        if !schema.may(actor.role, table, Privilege::Select) {
            steps.push(format!("GRANT SELECT ON {name} TO CURRENT_USER"));
        }
        let scenario = on_foreign_row(prover, actor, table, None, |builder, row| {
            read_after(builder, row, table, plain(steps))
        });
        return Proof::suspecting(claim, Support::Privileges, Vec::from_iter(scenario));
    }
    let claim = claim(format!("{actor} can drop {name} with every tenant's rows"))
        .because(format!("it owns the schema {}", ident(&name.schema)));
    let kind = if table.kind == RelationKind::Foreign { "FOREIGN TABLE" } else { "TABLE" };
    let oracle =
        Oracle::Changes(vec![sql(format!("SELECT to_regclass({})", literal(&name.to_string())))]);
    let scenario = on_foreign_row(prover, actor, table, None, |_, _| {
        (plain([format!("DROP {kind} {name} CASCADE")]), oracle)
    });
    Proof::suspecting(claim, Support::Privileges, Vec::from_iter(scenario))
}

/// `TRUNCATE` must empty every table that refers to this one too.
fn may_truncate<'a>(schema: &Schema<'a>, role: &str, table: &'a Relation) -> bool {
    let (mut all, mut next) = (vec![table], 0);
    while let Some(&parent) = all.get(next) {
        let referrers = schema.referrers(parent).iter().map(|(child, _)| *child);
        let new = referrers
            .filter(|child| child.partition_constraint.is_none())
            .filter(|child| !all.iter().any(|known| known.name == child.name))
            .unique_by(|child| &child.name)
            .collect_vec();
        if new.iter().any(|child| !schema.may(role, child, Privilege::Truncate)) {
            return false;
        }
        all.extend(new);
        next += 1;
    }
    true
}

fn truncate<'a>(prover: &Prover<'a>, actor: Actor<'a>, table: &'a Relation) -> Proof<'a> {
    let (schema, name) = (prover.schema, &table.name);
    if !may_truncate(schema, actor.role, table) {
        return Proof::proved("the role cannot empty a table that refers to it");
    }
    let claim = Claim::new(
        Rule::TruncateGranted,
        actor,
        name,
        format!("{actor} can remove every tenant's rows of {name}"),
    )
    .because("TRUNCATE ignores policies");
    let cascade = if schema.referrers(table).is_empty() { "" } else { " CASCADE" };
    let is_guarded =
        table.triggers.iter().any(|trigger| trigger.events.contains(&Privilege::Truncate));
    let scenario = on_foreign_row(prover, actor, table, None, |builder, row| {
        (plain([format!("TRUNCATE {name}{cascade}")]), builder.observe(row, None))
    });
    Proof::suspecting(
        claim,
        if is_guarded { Support::Witness } else { Support::Privileges },
        Vec::from_iter(scenario),
    )
}

fn trigger<'a>(prover: &Prover<'a>, actor: Actor<'a>, table: &'a Relation) -> Proof<'a> {
    let (schema, name) = (prover.schema, &table.name);
    let deed = format!("{actor} can see and alter what other tenants write to {name}");
    let claim =
        Claim::new(Rule::DdlPrivilegeGranted, actor, name, deed).because("it may attach a trigger");
    if !prover.model.is_owned(table) {
        // Its trigger would run in the session of whoever writes, with that session's tenant.
        let writes = |role: &&str| {
            [Privilege::Insert, Privilege::Update, Privilege::Delete]
                .iter()
                .any(|own| schema.may(role, table, *own))
        };
        let is_written = prover.model.roles.iter().any(writes);
        return if is_written { Proof::open(claim) } else { Proof::exempt(Assumption::HonestJobs) };
    }
    let steps = plain([
        format!(
            "CREATE FUNCTION pg_temp.tap() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN PERFORM set_config({SEEN}, concat(current_setting({SEEN}, true), OLD), true); RETURN NULL; END$$"
        ),
        format!(
            "CREATE TRIGGER tap BEFORE DELETE ON {name} FOR EACH ROW EXECUTE FUNCTION pg_temp.tap()"
        ),
        "SET LOCAL SESSION AUTHORIZATION DEFAULT /* somebody else writes */".to_owned(),
        format!("DELETE FROM {name}"),
        format!("SELECT current_setting({SEEN}, true)"),
    ]);
    let scenario = on_foreign_row(prover, actor, table, None, |builder, row| {
        (steps, Oracle::Reveals(builder.seeds_of(row)))
    });
    let support =
        if schema.may_create_table(actor.role) { Support::Privileges } else { Support::Witness };
    Proof::suspecting(claim, support, Vec::from_iter(scenario))
}

fn references<'a>(prover: &Prover<'a>, actor: Actor<'a>, table: &'a Relation) -> Proof<'a> {
    if !prover.schema.may_create_in_schema(actor.role) {
        return Proof::proved("the role has no lasting table of its own to refer from");
    }
    if !prover.model.is_owned(table) && prover.schema.may(actor.role, table, Privilege::Select) {
        return Proof::proved("a key would tell no more than reading the table does");
    }
    let deed = format!(
        "{actor} may point a foreign key of its own at {}, and that key's checks ignore policies",
        table.name
    );
    Proof::open(Claim::new(Rule::DdlPrivilegeGranted, actor, &table.name, deed))
}
