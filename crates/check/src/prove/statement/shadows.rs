//! A definer function that names a table or a type without its schema finds the caller's temporary one first.
//!
//! The witness puts a trap under those names. It runs as the function's owner, and reads another tenant's row.

use itertools::Itertools;

use super::{Claim, Entry, Examination, Harm};
use crate::{
    Rule,
    catalog::{Function, Privilege, Relation, RelationKind},
    prove::{
        Support, Suspicion,
        scenario::{Builder, SEEN, plain, sql},
    },
    sql::{ident, literal},
    symbolic::Shadowed,
    witness::{Piece, Scenario, Template},
};

/// Of each kind. The first that the function reaches is enough.
const MAX_NAMES: usize = 4;
/// No domain can stand on these.
const PSEUDO_TYPES: [&str; 4] = ["record", "trigger", "void", "unknown"];

impl<'a> Examination<'_, 'a> {
    pub(super) fn shadows(&mut self) {
        if !matches!(self.attempt.step.entry, Entry::Call(_) | Entry::Attach(..)) {
            return;
        }
        let shadowed = self.attempt.machine.shadowed.clone();
        for definer in shadowed.iter().map(|(definer, _)| *definer).unique_by(|own| &own.name) {
            let Some(table) = self.opened_by(definer) else { continue };
            let names = shadowed.iter().filter(|(own, _)| own.name == definer.name);
            let (relations, types): (Vec<_>, Vec<_>) =
                names.map(|(_, name)| name).partition(|name| matches!(name, Shadowed::Relation(_)));
            let decoys = [relations, types].map(|names| {
                let decoys = names.into_iter().filter_map(|name| self.decoy(name));
                decoys.take(MAX_NAMES).flatten().collect_vec()
            });
            let scenarios = self.trapped(definer, table, decoys);
            if scenarios.is_empty() {
                continue;
            }
            let (actor, owner) = (self.attempt.actor, &definer.owner);
            let deed = format!(
                "{actor} can run SQL of its own as {owner} through {}, and so read another tenant's rows",
                definer.signature()
            );
            let claim = Claim::new(Rule::NameCanBeShadowed, actor, &definer.name, deed)
                .because("it names a table or type without its schema, so a temporary one is found first")
                .affecting([self.attempt.step.entry.object()]);
            self.proof.suspicions.push(Suspicion::of(claim, Support::Witness, scenarios));
        }
    }

    /// A tenant table that the owner reads whole and the actor does not, and whose rows are easy to store.
    fn opened_by(&self, definer: &Function) -> Option<&'a Relation> {
        let (schema, model) = (self.prover.schema, self.prover.model);
        let reads_whole = |role: &str, table| {
            schema.reaches(role, table, Privilege::Select)
                && !schema.row_security_binds(role, table)
        };
        let tables = self.prover.owned_tables().filter(|table| {
            model.key(table).is_some()
                && reads_whole(&definer.owner, table)
                && !reads_whole(self.attempt.actor.role, table)
        });
        tables.min_by_key(|table| {
            (
                model.is_root(table),
                table.foreign_keys.len() + table.checks.len() + table.triggers.len(),
            )
        })
    }

    /// The statements that put the trap under this name.
    fn decoy(&self, shadowed: &Shadowed<'a>) -> Option<Vec<String>> {
        let may_use = |space: &str| self.prover.schema.may_use(self.attempt.actor.role, space);
        match shadowed {
            Shadowed::Relation(real) => {
                let name = ident(&real.name.name);
                (real.kind != RelationKind::MaterializedView && may_use(&real.name.schema)).then(|| vec![
                    format!("CREATE TEMPORARY VIEW {name} AS SELECT * FROM {} WHERE pg_temp.trap(0) WITH CHECK OPTION", real.name),
                    format!("GRANT ALL ON pg_temp.{name} TO PUBLIC"),
                ])
            }
            Shadowed::Type(name) => {
                let is_row = !self.prover.schema.relations_named(name).is_empty();
                let is_pseudo = PSEUDO_TYPES.contains(&name.as_str()) || name.starts_with("any");
                let name = ident(name);
                (!is_row && !is_pseudo).then(|| {
                    vec![format!(
                        "CREATE DOMAIN pg_temp.{name} AS {name} CHECK (pg_temp.trap(VALUE))"
                    )]
                })
            }
        }
    }

    /// For each set of decoys, the entry's own statements with the trap set before them.
    fn trapped(
        &mut self,
        definer: &Function,
        table: &'a Relation,
        decoys: [Vec<String>; 2],
    ) -> Vec<Scenario<'a>> {
        let (actor, attempt) = (self.attempt.actor, &mut self.attempt);
        let Some(key) = attempt.machine.model.key(table).map(ident) else { return Vec::new() };
        let row = attempt.machine.world().stored_row(table);
        let goals = [attempt.machine.rows[row].exists, attempt.machine.world().whose(row).foreign];
        let Some(example) = attempt.machine.fresh_example(&goals) else { return Vec::new() };
        let mut builder = Builder::new(attempt, &example);
        let tenant = builder.tenant_of(row);
        let scenario = builder.showing(&Harm::Read(row));
        // `WHEN OTHERS` does not catch a failed assertion, and the planner runs an immutable call at once.
        let body = vec![
            sql(format!(
                "BEGIN IF current_user = {} THEN \
                 RAISE assert_failure USING MESSAGE = concat((SELECT t FROM {} t WHERE t.{key}::text = ",
                literal(&definer.owner),
                table.name
            )),
            Piece::Slot(tenant),
            sql("::text LIMIT 1)); END IF; RETURN true; END"),
        ];
        let trap = vec![
            sql(
                "CREATE FUNCTION pg_temp.trap(anyelement) RETURNS boolean LANGUAGE plpgsql IMMUTABLE \
                 SET search_path = pg_catalog, pg_temp AS ",
            ),
            Piece::Quoted(body),
        ];
        let with = |decoys: Vec<String>| {
            let mut scenario = scenario.clone();
            let call = caught(scenario.attack.pop()?);
            let set = [trap.clone()]
                .into_iter()
                .chain([vec![sql("GRANT EXECUTE ON FUNCTION pg_temp.trap TO PUBLIC")]]);
            let start = usize::from(actor.role != actor.login);
            scenario.attack.splice(start..start, set);
            scenario.attack.extend(plain(decoys));
            scenario
                .attack
                .extend([call, vec![sql(format!("SELECT current_setting({SEEN}, true)"))]]);
            Some(scenario)
        };
        decoys.into_iter().filter(|own| !own.is_empty()).filter_map(with).collect()
    }
}

/// Keeps only what the trap says, so that nothing else that the call answers is taken for its doing.
fn caught(call: Template) -> Template {
    let end = format!(
        "; EXCEPTION WHEN assert_failure THEN PERFORM set_config({SEEN}, SQLERRM, true); WHEN OTHERS THEN END"
    );
    vec![sql("DO "), Piece::Quoted(vec![sql("BEGIN EXECUTE "), Piece::Quoted(call), sql(end)])]
}
