//! What Supabase's services put into the statements that they send, and what they do with the rows.

use super::{Attempt, Choice, Claim, Entry, Examination, Harm};
use crate::{
    Rule, Topic,
    catalog::{AUTH_ROLE, Column, Command, Relation, Service, TOPIC},
    logic::{Formula, Shape, Term},
    model::{
        names,
        places::{Place, UPLOADERS},
        setting_and_value,
    },
    options::{CLAIMS, Input},
    symbolic::{Effect, Machine, RowId, Target, Type, Value},
};

pub(in crate::prove) const APP_METADATA: &str = "raw_app_meta_data";
/// The columns of an account that only an administrator sets.
const ADMINISTERED: [&str; 4] = ["is_super_admin", "is_sso_user", "invited_at", "banned_until"];

/// What a service does with a column, in place of letting the caller choose.
pub(super) enum Stamp {
    LeftOut,
    /// With the term that a witness gives it.
    Set(Term, Value),
}

fn claim(machine: &mut Machine, name: &str, ty: Type) -> Stamp {
    let input = Input::setting(CLAIMS, &[name]);
    let term = machine.algebra.term(Shape::Input(input.clone()));
    let value = match name {
        "sub" if machine.session.bound == Formula::FALSE => return Stamp::LeftOut,
        "sub" => machine.algebra.present(term, ty),
        _ => machine.input(input, ty),
    };
    Stamp::Set(term, value)
}

impl<'a> Attempt<'a> {
    pub(super) fn stamp(
        &mut self,
        table: &Relation,
        column: &'a Column,
        command: Command,
    ) -> Option<Stamp> {
        let machine = &mut self.machine;
        let (name, ty) = (column.name.as_str(), machine.algebra.column_type(column));
        Some(match machine.schema.service_of(table)? {
            Service::Storage if UPLOADERS.contains(&name) => claim(machine, "sub", ty),
            Service::Auth if self.actor.role == AUTH_ROLE => match name {
                "email" | "phone" => claim(machine, name, ty),
                _ if ADMINISTERED.contains(&name) => Stamp::LeftOut,
                "id" | APP_METADATA | "role" | "aud" if command == Command::Update => {
                    Stamp::LeftOut
                }
                "id" => claim(machine, "sub", ty),
                APP_METADATA => claim(machine, "app_metadata", ty),
                "role" | "aud" => {
                    let term = machine.algebra.constant("authenticated");
                    Stamp::Set(term, Value::of(term, ty))
                }
                _ => return None,
            },
            _ => return None,
        })
    }

    /// The row that the entry may change. Supabase Auth changes only the caller's own account.
    pub(super) fn target(&mut self, relation: &'a Relation, command: Command) -> Target<'a> {
        let machine = &mut self.machine;
        let mark = machine.mark();
        let mut target = machine.target(relation, command, false);
        if let Some(row) = target.stored_row().filter(|_| self.actor.role == AUTH_ROLE) {
            let user = machine.algebra.term(Shape::Input(Input::setting(CLAIMS, &["sub"])));
            let id = machine.world().cell(row, "id");
            let is_own = machine.algebra.is(&id, user);
            target.when = machine.algebra.and([target.when, is_own]);
            machine.filter_reads(mark, is_own);
        }
        target
    }

    /// Keeps the questions to the entry's rows in one place. Realtime asks about a row of the topic that it names.
    pub(super) fn confine(&mut self, table: &Relation, place: &Place) {
        let machine = &mut self.machine;
        let is_its = |row: &RowId| {
            machine.rows[*row].table.name == table.name && !machine.rows[*row].looked_up
        };
        let rows: Vec<_> = (0..self.rows_met).filter(is_its).collect();
        let Some(&first) = rows.first() else { return };
        let here = machine.world().is_in_place(first, place);
        self.given = machine.algebra.and([self.given, here]);
        if machine.schema.service_of(table) == Some(Service::Realtime) {
            let asked = machine.algebra.term(Shape::Input(Input::setting(TOPIC, &[])));
            for row in rows {
                let topic = machine.world().cell(row, "topic");
                let same = machine.algebra.is(&topic, asked);
                machine.algebra.assume(&[machine.rows[row].exists], same);
            }
        }
    }
}

impl<'a> Examination<'_, 'a> {
    /// When the row is not one that its author has declared to be for everybody to read.
    pub(super) fn is_private(&mut self, row: RowId, reached: Formula) -> Formula {
        let (model, machine) = (self.prover.model, &mut self.attempt.machine);
        let table = machine.rows[row].table;
        let mut ways = Vec::new();
        for place in model.places(table) {
            let (topic, subject) = question(table, place);
            if model.is_declared(topic, subject) {
                ways.push(!machine.world().is_in_place(row, place));
            }
        }
        let declared = model.publications(table).iter().filter(|own| own.is_declared);
        for publication in declared {
            let (when, _) = super::meant::publishes(machine, row, publication);
            let own = machine.world().whose(row).own;
            if !machine.impossible(&[reached, !own, when]) {
                model.answers.rely_on(publication.subject.0, &publication.subject.1);
            }
            ways.push(!when);
        }
        machine.algebra.and(ways)
    }

    /// Examines a write that a service acts on. Says whether that settles it.
    pub(super) fn service_write(
        &mut self,
        effect: &Effect<'a>,
        old: Option<RowId>,
        new: RowId,
    ) -> bool {
        let table = self.attempt.machine.rows[new].table;
        match self.prover.schema.service_of(table) {
            Some(Service::Auth) => self.signed_claims(effect, old, new),
            Some(Service::Realtime) if effect.fired_by.is_some() || effect.elevated => {
                return self.broadcast(effect, new);
            }
            _ => {}
        }
        false
    }

    /// The next token carries whatever the account's `raw_app_meta_data` holds.
    fn signed_claims(&mut self, effect: &Effect<'a>, old: Option<RowId>, new: RowId) {
        self.trusted_claims(effect, old, new);
        for context in self.prover.model.contexts.iter().filter(|context| !context.indirect) {
            let Input::Setting { name, path } = &context.input else { continue };
            let Some((_, path)) =
                path.split_first().filter(|(own, _)| name == CLAIMS && *own == "app_metadata")
            else {
                continue;
            };
            let machine = &mut self.attempt.machine;
            let [before, after] = [old, Some(new)].map(|row| {
                let json =
                    row.map_or_else(Value::null, |row| machine.world().cell(row, APP_METADATA));
                machine.edited_member(&json, path)
            });
            let stays = machine.algebra.not_distinct(&before, &after);
            let foreign = machine.world().whose_of_key(&after).foreign;
            let tenant = machine.algebra.pin(&after);
            let goal = machine.algebra.and([effect.when, !stays, foreign]);
            self.decide(effect, Harm::Claim(new, path, tenant), &[goal]);
        }
    }

    /// A claim that is declared to be staff's must not be one that a tenant's call can write.
    fn trusted_claims(&mut self, effect: &Effect<'a>, old: Option<RowId>, new: RowId) {
        for subject in self.prover.model.answers.subjects(Topic::TrustedSettings) {
            let Some(path) = setting_and_value(subject).0.strip_prefix("claim:app_metadata.")
            else {
                continue;
            };
            let (path, machine) =
                (path.split('.').map(str::to_owned).collect::<Vec<_>>(), &mut self.attempt.machine);
            let [before, after] = [old, Some(new)].map(|row| {
                let json =
                    row.map_or_else(Value::null, |row| machine.world().cell(row, APP_METADATA));
                machine.edited_member(&json, &path)
            });
            let (stays, is_there) =
                (machine.algebra.not_distinct(&before, &after), machine.algebra.is_present(&after));
            if !machine.impossible(&[effect.when, !stays, is_there]) {
                let (actor, object) = (self.attempt.actor, self.attempt.step.entry.object());
                let deed = format!(
                    "{actor} may get {subject} through {object}, though it is declared to be only for staff"
                );
                self.proof.leave_open(Claim::new(Rule::ClaimsCanBeChosen, actor, object, deed));
            }
        }
    }

    /// A server that a definer function calls may trust the tenant that the request names.
    pub(super) fn requests_for_others(&mut self) {
        let (Attempt { machine, actor, step, .. }, model) = (&mut self.attempt, self.prover.model);
        let Entry::Call(function) = step.entry else { return };
        let requests = machine.requests();
        if requests.is_empty() || !function.definer {
            return;
        }
        let sends = machine.algebra.or(requests);
        let mut keys = step.choices.iter().filter(|own| {
            names::is_tenant_argument(own.name)
                || model.tenant_keys.iter().any(|key| own.name.ends_with(key))
        });
        let is_open = |key: &&Choice| {
            let ty = machine.algebra.catalog_type(key.sql_type);
            let value = machine.algebra.nullable(key.term, ty);
            let foreign = machine.world().whose_of_key(&value).foreign;
            !machine.impossible(&[sends, foreign, machine.premises.no_forgery])
        };
        if let Some(key) = keys.find(is_open) {
            let deed = format!(
                "{actor} can have {} send a request to another server with any tenant as {}",
                function.signature(),
                key.name
            );
            self.proof.leave_open(Claim::new(Rule::NotUnderstood, *actor, &function.name, deed));
        }
    }

    /// A message that the schema sends must go to a private topic of the tenant that it is about.
    fn broadcast(&mut self, effect: &Effect<'a>, new: RowId) -> bool {
        let (model, machine) = (self.prover.model, &mut self.attempt.machine);
        let table = machine.rows[new].table;
        let private = machine.world().cell(new, "private");
        let (is_public, is_astray) =
            (!machine.algebra.is_true(&private), machine.world().whose(new).foreign);
        let is_by_trigger = effect.fired_by.is_some();
        let why = if !machine.impossible(&[effect.when, is_public]) {
            "a public channel, which anybody can join"
        } else if is_by_trigger
            && !machine.impossible(&[effect.when, is_astray, machine.session.bound])
        {
            "a topic that does not name its tenant where the policies look"
        } else {
            return is_by_trigger;
        };
        if !model.is_declared(Topic::NoTenantData, &table.name) {
            let (actor, object) = (self.attempt.actor, self.attempt.step.entry.object());
            let deed = format!("what {actor} sends through {object} may be broadcast on {why}");
            let claim = Claim::new(Rule::BroadcastCrossesTenants, actor, object, deed);
            self.proof.leave_open(claim.asking(Topic::NoTenantData, &table.name));
        }
        true
    }
}

/// The declaration that all rows of a place are for everybody to read.
pub(in crate::prove) fn question(table: &Relation, place: &Place) -> (Topic, String) {
    match &place.bucket {
        Some(bucket) => (Topic::SharedBuckets, bucket.clone()),
        None => (Topic::NoTenantData, table.name.to_string()),
    }
}
