//! The ways in through Supabase's services: Auth, Storage and Realtime.

use itertools::Itertools;

use crate::{
    Assumption, Rule, Topic,
    catalog::{Command, Function, Privilege, Relation},
    duties::{Actor, Obligation, Right, Thing},
    logic::Shape,
    model::{Ownership, names},
    prove::{
        Claim, Proof, Prover,
        statement::{self, Attempt, Entry},
    },
};

pub(super) fn prove<'a>(prover: &Prover<'a>, obligation: &Obligation<'a>) -> Option<Proof<'a>> {
    let actor = obligation.actor;
    Some(match (obligation.thing, obligation.right) {
        (Thing::Relation(table), Right::SignUp) => sign_up(prover, actor, table),
        (Thing::Relation(table), Right::Download) => download(prover, actor, table),
        (Thing::Relation(table), Right::Subscribe) => subscribe(prover, actor, table),
        (Thing::Function(hook), Right::SignIn) => sign_in(prover, actor, hook),
        _ => return None,
    })
}

/// A visitor makes an account and edits it, and so sets its triggers off.
fn sign_up<'a>(prover: &Prover<'a>, actor: Actor<'a>, table: &'a Relation) -> Proof<'a> {
    let (schema, model) = (prover.schema, prover.model);
    if schema.service_of(table).is_some() && schema.reaches(actor.role, table, Privilege::Insert) {
        let entries = [Command::Insert, Command::Update].map(|own| Entry::Relation(table, own));
        return statement::prove(prover, actor, entries);
    }
    let functions = table.triggers.iter().filter_map(|own| schema.trigger_function(own));
    let summaries = functions.map(|own| model.program.summary(schema, own)).collect_vec();
    let tables = summaries.iter().flat_map(|own| own.relations.values()).map(|(own, _)| *own);
    let written = tables
        .filter(|own| model.is_owned_by_tenant(own) && summaries.iter().any(|all| all.writes(own)));
    let written = written.map(|own| &own.name).collect_vec();
    if written.is_empty() && summaries.iter().all(|own| own.unknown.is_none()) {
        return Proof::proved("its triggers write no tenant's table");
    }
    let deed = format!(
        "{actor} sets off triggers on {}, which the prover does not follow there",
        table.name
    );
    Proof::open(Claim::new(Rule::NotUnderstood, actor, &table.name, deed).affecting(written))
}

/// A hook writes the claims of each token, and must not take them from what the user edits.
fn sign_in<'a>(prover: &Prover<'a>, actor: Actor<'a>, hook: &'a Function) -> Proof<'a> {
    let machine = Attempt::run(prover.schema, prover.model, actor, Entry::Call(hook)).machine;
    let logic = &machine.algebra;
    let is_edited = |term| match logic.shape(term) {
        Shape::Const(key) => names::is_user_metadata(key),
        Shape::Field(_, column) => names::is_user_metadata(column),
        _ => false,
    };
    if !logic.json_members.iter().any(|(whole, key, _)| is_edited(*whole) || is_edited(*key)) {
        return Proof::exempt(Assumption::ContextStays);
    }
    let deed = format!(
        "{} reads metadata that the user edits, and may put it into the signed claims",
        hook.name
    );
    let tables = prover.owned_tables().filter(|own| !prover.schema.is_supplied(own));
    Proof::open(
        Claim::new(Rule::ClaimsCanBeChosen, actor, &hook.name, deed)
            .affecting(tables.map(|own| &own.name)),
    )
}

/// Storage serves a public bucket's objects to anybody who has their address.
fn download<'a>(prover: &Prover<'a>, actor: Actor<'a>, objects: &'a Relation) -> Proof<'a> {
    let (model, name) = (prover.model, &objects.name);
    let claim = |deed| Claim::new(Rule::BucketIsPublic, actor, name, deed);
    if model.is_declared(Topic::NoTenantData, name) {
        return Proof::exempt(Assumption::Declared);
    }
    let Some(public) = &prover.schema.catalog.public_buckets else {
        let deed = "storage.buckets was not read, so any bucket may be public".to_owned();
        return Proof::open(claim(deed).asking(Topic::NoTenantData, name));
    };
    let mut proof = match public.is_empty() {
        true => Proof::proved("no bucket is public"),
        false => Proof::exempt(Assumption::Declared),
    };
    for bucket in public.iter().filter(|own| !model.is_declared(Topic::SharedBuckets, own)) {
        let deed = format!(
            "the bucket `{bucket}` is public, so anybody can download its objects whatever the policies say"
        );
        proof.leave_open(claim(deed).asking(Topic::SharedBuckets, bucket));
    }
    proof
}

/// Realtime sends the primary key of a deleted row to every subscriber, whatever the policies say.
fn subscribe<'a>(prover: &Prover<'a>, actor: Actor<'a>, table: &'a Relation) -> Proof<'a> {
    let model = prover.model;
    let key = table.primary_key().and_then(|own| own.columns()).unwrap_or_default();
    let is_id = |name: &&str| {
        let refers_to_number = table.foreign_keys.iter().any(|own| own.columns == [*name])
            && table
                .column(name)
                .is_some_and(|own| own.sql_type.ends_with("int") || own.sql_type == "integer");
        model.is_key(table, name)
            || refers_to_number
            || table
                .column(name)
                .is_some_and(|own| own.sql_type == "uuid" || statement::is_generated(own))
    };
    let telling = key.iter().filter(|name| !is_id(name)).join(", ");
    match model.ownership(table) {
        Ownership::Keyless | Ownership::DeclaredShared => Proof::proved("it is examined as a read"),
        _ if telling.is_empty() => Proof::exempt(Assumption::GeneratedKeys),
        _ if model.is_declared(Topic::PublicKeys, &table.name) => {
            Proof::exempt(Assumption::Declared)
        }
        _ => {
            let deed = format!(
                "{actor} can subscribe to {}, and Realtime then sends it the {telling} of every tenant's deleted rows",
                table.name
            );
            let claim = Claim::new(Rule::BroadcastCrossesTenants, actor, &table.name, deed);
            Proof::open(claim.asking(Topic::PublicKeys, &table.name))
        }
    }
}
