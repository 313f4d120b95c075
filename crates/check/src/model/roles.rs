//! Finds the roles that tenants' sessions use.
//!
//! Leaving out a real one would give a false "isolated", so a role stays unless something shows
//! that it is for staff or a service.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{Model, Topic, context::canonical, evidence::Evidence, names, reason};
use crate::{
    Access,
    catalog::{API_LOGIN, Command, Grant, PUBLIC, Policy, Privilege, Relation, Role, Schema},
    finding::Reason,
    program::flow::Trace,
};

const SUPABASE_ROLES: [&str; 2] = ["anon", "authenticated"];
const OPEN_POLICY: &str = "it has an open policy of its own";
const DATA: [Privilege; 6] = [
    Privilege::Select,
    Privilege::Insert,
    Privilege::Update,
    Privilege::Delete,
    Privilege::Truncate,
    Privilege::Execute,
];

/// What the grants and policies say about roles, by the role that they name.
#[derive(Default)]
struct Survey<'a> {
    /// With a privilege on a tenant table, a view or a definer function.
    grantees: BTreeSet<&'a str>,
    /// Named by a policy that reads the context.
    named: BTreeSet<&'a str>,
    /// A grantee, and a role of the context policy that governs the granted command.
    governed: BTreeSet<(&'a str, &'a str)>,
    /// What sets a role apart from those of tenants.
    marks: BTreeMap<&'a str, &'static str>,
}

struct Candidate<'a> {
    name: &'a str,
    /// Whether a session can start as it.
    enters: bool,
    /// The roles whose privileges its sessions have or can take.
    acts_as: BTreeSet<&'a str>,
    bound: bool,
    /// Why it may not be a tenant's.
    doubt: Option<&'static str>,
}

pub(super) struct Inferred<'a> {
    pub roles: Vec<&'a str>,
    pub left_out: Vec<&'a str>,
    /// Those left out for an open policy, which may be the very leak.
    pub doubtful: Vec<&'a str>,
    pub reasons: Vec<Reason>,
}

pub(super) fn infer<'a>(
    schema: &Schema<'a>,
    model: &Model<'a>,
    evidence: &Evidence<'a>,
    supabase: bool,
) -> Inferred<'a> {
    let survey = Survey::new(schema, model, evidence);
    let ordinary =
        schema.catalog.roles.iter().filter(|role| !role.superuser && !role.name.starts_with("pg_"));
    let is_plumbing = |name: &str| supabase && (name.starts_with("supabase_") || name == API_LOGIN);
    let ordinary = ordinary.filter(|role| !is_plumbing(&role.name));
    let ordinary = ordinary.filter(|role| !model.is_declared(Topic::StaffRoles, &role.name));
    let candidate = |role| survey.candidate(schema, role, model.access);
    let mut candidates: Vec<_> = ordinary.filter_map(candidate).collect();
    if candidates.is_empty() {
        // A superuser needs no grant or policy, so one that was given either was meant to be bound.
        let is_meant = |name: &str| {
            survey.named.contains(name)
                || (survey.grantees.contains(name) && !survey.marks.contains_key(name))
        };
        candidates.extend(
            schema
                .catalog
                .roles
                .iter()
                .filter(|role| role.superuser && is_meant(&role.name))
                .filter_map(candidate),
        );
    }
    let kept: Vec<_> = if supabase {
        let standard = SUPABASE_ROLES.iter().filter_map(|name| schema.role(name));
        let standard =
            standard.map(|role| (role.name.as_str(), "Supabase serves API requests as this role"));
        let own = candidates
            .iter()
            .filter(|role| role.name != "service_role" && role.doubt.is_none() && role.bound);
        standard
            .chain(own.map(|role| (role.name, role.merit())))
            .unique_by(|(name, _)| *name)
            .collect()
    } else {
        choose(&candidates, &survey).into_iter().map(|role| (role.name, role.merit())).collect()
    };

    let names: BTreeSet<_> = kept.iter().map(|(name, _)| *name).collect();
    let mut reasons = Vec::new();
    for (why, group) in
        kept.iter().map(|(name, why)| (*why, name)).into_group_map().into_iter().sorted()
    {
        reasons.push(reason("role", super::some_of(group), why));
    }
    let covered: BTreeSet<_> = candidates
        .iter()
        .filter(|role| names.contains(role.name))
        .flat_map(|role| &role.acts_as)
        .collect();
    let left_out = candidates
        .iter()
        .filter(|role| !names.contains(role.name) && !covered.contains(&role.name));
    let left_out =
        left_out.filter(|role| role.enters || survey.grantees.contains(role.name)).collect_vec();
    let doubts =
        left_out.iter().map(|role| (role.doubt.unwrap_or("no session starts as it"), role.name));
    for (why, group) in doubts.into_group_map().into_iter().sorted() {
        reasons.push(reason(
            "left out",
            super::some_of(group),
            format!("{why}; pass --role if tenants use it"),
        ));
    }
    if names.is_empty() {
        reasons.push(reason(
            "role",
            "none",
            "no role but a superuser reaches a tenant table; pass --role to name one",
        ));
    }
    let only_owns = |role: &Candidate| {
        let is_entered = |own: &Role| {
            own.login && !own.superuser && schema.can_become(&own.name).contains(&role.name)
        };
        (!role.enters
            || (role.name.starts_with("partywall_")
                && !schema.catalog.roles.iter().any(is_entered)))
            && schema.catalog.functions.iter().any(|own| own.definer && own.owner == role.name)
    };
    let doubtful =
        left_out.iter().filter(|role| role.doubt == Some(OPEN_POLICY) && !only_owns(role));
    let doubtful = doubtful.map(|role| role.name).collect();
    let left_out = left_out.iter().map(|role| role.name).collect();
    Inferred { roles: names.into_iter().collect(), left_out, doubtful, reasons }
}

fn choose<'c, 'a>(candidates: &'c [Candidate<'a>], survey: &Survey) -> Vec<&'c Candidate<'a>> {
    let (entries, groups): (Vec<_>, Vec<_>) = candidates.iter().partition(|role| role.enters);
    let plausible = |role: &&Candidate| !names::is_staff_role(role.name);
    let mut kept: Vec<_> = entries.iter().copied().filter(|role| role.doubt.is_none()).collect();
    // With no policy to tell them apart, any role that is not plainly staff may be the application's.
    if !kept.iter().any(plausible) {
        let unmarked =
            |role: &&Candidate| role.doubt.is_some() && !survey.marks.contains_key(role.name);
        kept.extend(entries.iter().copied().filter(plausible).filter(unmarked));
    }
    // A group that no kept role belongs to stands for logins that are made elsewhere.
    let has_logins = kept.iter().any(plausible);
    let groups: Vec<_> = groups
        .into_iter()
        .filter(|group| survey.grantees.contains(group.name) || survey.named.contains(group.name))
        .collect();
    for group in groups.iter().filter(|group| group.doubt.is_none()).filter(|group| {
        survey.named.contains(group.name) || survey.is_open(group.name) || !has_logins
    }) {
        if !kept.iter().copied().filter(plausible).any(|role| role.acts_as.contains(group.name)) {
            let members = entries
                .iter()
                .copied()
                .filter(plausible)
                .filter(|role| role.acts_as.contains(group.name));
            let members: Vec<_> = members.collect();
            kept.extend(if members.is_empty() { vec![*group] } else { members });
        }
    }
    if !kept.iter().any(plausible) {
        kept.extend(entries.iter().copied().filter(plausible));
    }
    if kept.is_empty() {
        kept.extend(groups.iter().copied().filter(plausible));
    }
    if kept.is_empty() {
        kept = if entries.is_empty() { groups } else { entries };
    }
    kept.into_iter().unique_by(|role| role.name).collect()
}

impl Candidate<'_> {
    fn merit(&self) -> &'static str {
        match (self.bound, self.enters) {
            (true, true) => "it reaches tenant tables, and the context binds it",
            (true, false) => {
                "it is granted tenant tables and the context binds it, and no login stands for it"
            }
            (false, _) => "it reaches tenant data, and nothing shows that it is only for staff",
        }
    }
}

impl<'a> Survey<'a> {
    fn new(schema: &Schema<'a>, model: &Model<'a>, evidence: &Evidence<'a>) -> Self {
        let inputs: Vec<_> =
            model.contexts.iter().map(|context| canonical(&context.input)).collect();
        let reads_context = |trace: &Trace| inputs.iter().any(|input| trace.inputs.contains(input));
        let mut survey = Self::default();
        for table in schema.tables().filter(|table| model.is_owned(table)) {
            survey.grantees.extend(holders(table, &DATA));
            survey.marks.entry(&table.owner).or_insert("it owns tenant tables");
        }
        for (table, policy, trace) in &evidence.policies {
            let roles = policy.roles.iter().map(String::as_str);
            if reads_context(trace) {
                survey.named.extend(roles.clone());
                let grantees: BTreeSet<_> = holders(table, &privileges(policy)).collect();
                survey.governed.extend(itertools::iproduct!(grantees, roles));
            } else if policy.permissive && model.is_owned(table) {
                for role in roles {
                    survey.marks.entry(role).or_insert(OPEN_POLICY);
                }
            }
        }
        for (view, trace) in &evidence.views {
            survey.grantees.extend(holders(view, &DATA));
            survey.marks.entry(&view.owner).or_insert("it owns views");
            if reads_context(trace) || survey.named.contains(view.owner.as_str()) {
                survey.governed.extend(holders(view, &DATA).map(|grantee| (grantee, PUBLIC)));
            }
        }
        for (function, trace) in &evidence.definers {
            let callers = || granted(&function.grants, &DATA);
            survey.grantees.extend(callers());
            survey.marks.entry(&function.owner).or_insert("it owns definer functions");
            if reads_context(trace) {
                let chosen = callers().filter(|caller| *caller != PUBLIC);
                survey.governed.extend(chosen.map(|caller| (caller, PUBLIC)));
            }
        }
        for role in schema.catalog.roles.iter().filter(|role| role.bypass_rls) {
            survey.marks.insert(&role.name, "it has BYPASSRLS");
        }
        survey.grantees.extend(["pg_read_all_data", "pg_write_all_data"]);
        survey
    }

    fn is_open(&self, role: &str) -> bool {
        self.marks.get(role) == Some(&OPEN_POLICY)
    }

    /// `None` for a role that reaches no tenant data.
    fn candidate(
        &self,
        schema: &Schema<'a>,
        role: &'a Role,
        access: Access,
    ) -> Option<Candidate<'a>> {
        let name = role.name.as_str();
        let mut acts_as = schema.inherited(name).collect::<BTreeSet<_>>();
        if access == Access::Sql {
            acts_as.extend(
                schema.can_become(name).into_iter().flat_map(|other| schema.inherited(other)),
            );
        }
        acts_as.insert(PUBLIC);
        if acts_as.is_disjoint(&self.grantees)
            && !acts_as.iter().any(|own| schema.is_superuser(own))
        {
            return None;
        }
        let governs = |grantee: &&'a str| {
            let pairs = self.governed.range((*grantee, "")..).take_while(|(own, _)| own == grantee);
            pairs.into_iter().any(|(_, to)| acts_as.contains(to))
        };
        let bound = self.named.contains(name) || acts_as.iter().any(governs);
        // Behind an API, requests run as roles that never log in.
        let enters = role.login || access == Access::Api;
        let vouched = names::is_application_role(name) && (enters || self.is_open(name))
            || self.named.contains(name) && enters && !names::is_staff_role(name);
        let doubt = match self.marks.get(name) {
            _ if vouched => None,
            Some(mark) => Some(*mark),
            None if bound => None,
            None => Some("it has grants of its own, and no tenant policy binds it"),
        };
        Some(Candidate { name, enters, acts_as, bound, doubt })
    }
}

fn privileges(policy: &Policy) -> Vec<Privilege> {
    let commands =
        Command::ALL.into_iter().filter(|command| policy.command.is_none_or(|own| own == *command));
    commands.map(Command::privilege).collect()
}

fn granted<'a>(grants: &'a [Grant], wanted: &[Privilege]) -> impl Iterator<Item = &'a str> {
    let gives =
        |grant: &&Grant| grant.privileges.iter().any(|privilege| wanted.contains(privilege));
    grants.iter().filter(gives).map(|grant| grant.grantee.as_str())
}

/// The roles that are granted one of `wanted` on the relation or on a column of it.
fn holders<'a>(relation: &'a Relation, wanted: &[Privilege]) -> impl Iterator<Item = &'a str> {
    let of_columns = relation.columns.iter().flat_map(|column| granted(&column.grants, wanted));
    granted(&relation.grants, wanted).chain(of_columns)
}

/// Whether policies name the role, and each of them only to let it past the others.
pub(crate) fn only_bypasses(schema: &Schema, role: &str) -> bool {
    let policies = schema.tables().flat_map(|table| &table.policies);
    let mut naming = policies.filter(|own| own.roles.iter().any(|own| own == role)).peekable();
    naming.peek().is_some()
        && naming.all(|own| names::is_bypass(&own.name) && own.using.as_deref() == Some("true"))
}
