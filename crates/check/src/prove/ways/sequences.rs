//! Sequences, which all tenants draw from and which have no row security.

use crate::{
    Access, Assumption, Rule,
    catalog::Privilege,
    duties::{Obligation, Right, Thing},
    model::names,
    prove::{
        Claim, Proof, Prover, Support,
        scenario::{plain, sql},
    },
    sql::literal,
    witness::{Oracle, Scenario},
};

pub(super) fn prove<'a>(prover: &Prover<'a>, obligation: &Obligation<'a>) -> Option<Proof<'a>> {
    let (Thing::Sequence(sequence), actor) = (obligation.thing, obligation.actor) else {
        return None;
    };
    match obligation.right {
        Right::Privilege(Privilege::Select | Privilege::Usage) => {
            return Some(Proof::exempt(Assumption::NoSideChannels));
        }
        _ if prover.model.access == Access::Api => {
            return Some(Proof::proved(super::NOT_THROUGH_API));
        }
        Right::Privilege(Privilege::Update) => {}
        _ => return None,
    }
    let (name, quoted) = (&sequence.name, literal(&sequence.name.to_string()));
    let deed =
        format!("{actor} can wind {name} back, so that other tenants' numbers repeat or collide");
    let object = sequence.feeds.first().map_or(name, |(table, _)| table);
    let claim = Claim::new(Rule::SequenceWritable, actor, object, deed)
        .because("UPDATE on a sequence allows setval")
        .in_part(&name.name)
        .affecting(sequence.feeds.iter().map(|(table, _)| table));
    let mut fed = sequence.feeds.iter().filter_map(|(table, _)| prover.schema.relation(table));
    let mut functions = prover.schema.catalog.functions.iter();
    if !fed.any(|table| prover.model.is_owned(table))
        && !functions.any(|own| own.definition.contains(&name.name))
    {
        if sequence.feeds.iter().any(|(table, _)| names::is_tool_history(&table.name)) {
            return Some(Proof::exempt(Assumption::ToolHistory));
        }
        let deed =
            format!("{actor} can wind {name} back, and nothing says whether tenants draw from it");
        return Some(Proof::open(Claim { deed, ..claim }));
    }
    let scenario = Scenario {
        // After a restart the sequence is the transaction's own, so the rollback undoes `setval` too.
        setup: vec![format!("ALTER SEQUENCE {name} RESTART"), format!("SELECT nextval({quoted})")],
        attack: plain([format!("SELECT setval({quoted}, 1, false)")]),
        ..Scenario::empty(
            actor.role,
            Oracle::Changes(vec![sql(format!("SELECT last_value, is_called FROM {name}"))]),
        )
    };
    Some(Proof::suspecting(claim, Support::Privileges, vec![scenario]))
}
