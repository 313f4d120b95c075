//! Large objects, which belong to a role and have no row security.

use crate::{
    Access, Assumption, Rule, Topic,
    catalog::{Column, Name},
    duties::{Obligation, Right},
    program::builtins,
    prove::{
        Claim, Proof, Prover, Support, Suspicion,
        scenario::{plain, sql},
    },
    sql::ident,
    witness::{Oracle, Scenario},
};

/// An identifier that no database has reached by counting.
const FILE: u32 = 4_000_000_001;

pub(super) fn prove<'a>(prover: &Prover<'a>, obligation: &Obligation<'a>) -> Option<Proof<'a>> {
    let (Right::LargeObjects, actor) = (obligation.right, obligation.actor) else { return None };
    let (schema, model) = (prover.schema, prover.model);
    if model.access == Access::Api {
        return Some(Proof::proved(super::NOT_THROUGH_API));
    }
    let may_refer =
        |column: &&Column| matches!(Name::split(&column.sql_type).1, "oid" | "oid[]" | "lo");
    let mut proof = Proof::exempt(Assumption::NoLargeObjects);
    let holds_some =
        schema.catalog.large_object_holders.iter().any(|own| schema.inherits(actor.role, own));
    let mut is_explained = false;
    for table in prover.owned_tables() {
        let Some(column) = table.columns.iter().find(may_refer) else { continue };
        is_explained = true;
        if model.is_declared(Topic::NoLargeObjects, &table.name) {
            continue;
        }
        let deed = format!(
            "{actor} can read and change the large objects that {}.{} names for other tenants",
            table.name,
            ident(&column.name)
        );
        let claim = Claim::new(Rule::LargeObjectsShared, actor, &table.name, deed)
            .because("they belong to the role, and have no policies")
            .asking(Topic::NoLargeObjects, &table.name);
        if !holds_some {
            let why = "none exists yet, and the column may hold another kind of identifier";
            proof.open.push(crate::prove::Open { claim, why: Some(why.to_owned()), forges: None });
            continue;
        }
        let scenario = Scenario {
            setup: vec![
                format!("SELECT lo_from_bytea({FILE}, 'a file of another tenant')"),
                format!("ALTER LARGE OBJECT {FILE} OWNER TO {}", ident(actor.role)),
            ],
            attack: plain([format!("SELECT lo_get({FILE}), lo_put({FILE}, 0, 'X')")]),
            ..Scenario::empty(
                actor.role,
                Oracle::Changes(vec![sql(format!("SELECT lo_get({FILE})"))]),
            )
        };
        proof.suspicions.push(Suspicion::of(claim, Support::Witness, vec![scenario]));
    }
    let mut functions = schema.catalog.functions.iter().filter(|own| !own.extension);
    let uses_some = |own| {
        model
            .program
            .uses(schema, own)
            .builtins
            .iter()
            .any(|name| builtins::uses_large_objects(name))
    };
    if !is_explained && (holds_some || functions.any(uses_some)) {
        let deed =
            format!("{actor} may keep tenants' data in large objects, which have no policies");
        proof.leave_open(Claim::new(Rule::LargeObjectsShared, actor, ident(actor.role), deed));
    }
    Some(proof)
}
