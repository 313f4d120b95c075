//! Chooses the value that tells a session's tenant or user.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use itertools::Itertools;

use super::{
    column::Col,
    count,
    evidence::{Evidence, Lookup, Use},
    given::Given,
    names::{self, Likeness},
    personal, reason,
};
use crate::{
    Access, Context,
    catalog::{Schema, Service},
    finding::Reason,
    options::{CLAIMS, HEADERS, Input},
};

/// PostgREST once gave each claim and header a setting of its own.
pub(crate) fn canonical(input: &Input) -> Input {
    let Input::Setting { name, path } = input else { return Input::CurrentUser };
    let (name, first) = match name.as_str() {
        "role" | "session_authorization" => return Input::CurrentUser,
        "request.jwt.claim" => (CLAIMS, None),
        _ => [("request.jwt.claim.", CLAIMS), ("request.header.", HEADERS)]
            .into_iter()
            .find_map(|(prefix, whole)| Some((whole, Some(name.strip_prefix(prefix)?))))
            .unwrap_or((name, None)),
    };
    Input::setting(
        name,
        &first.into_iter().chain(path.iter().map(String::as_str)).collect::<Vec<_>>(),
    )
}

fn subject_claim() -> Input {
    Input::setting(CLAIMS, &["sub"])
}

/// One way to read an input: as the tenant, or as what a tenant is looked up by.
pub(super) struct Binding<'a> {
    pub context: Context,
    /// A column with the name that the evidence most often gives the key.
    pub lead: Col<'a>,
    /// The columns compared with the tenant itself.
    pub compared: Vec<Col<'a>>,
    pub lookups: Vec<Lookup<'a>>,
    /// The number of tables in which the lead's name is the evidence.
    pub tables: usize,
    /// The input that the evidence is about, which for an editable one is not the context.
    read: Input,
}

pub(super) struct Contexts<'a> {
    pub all: Vec<Context>,
    pub binding: Option<Binding<'a>>,
    pub reasons: Vec<Reason>,
}

/// What choosing a context looks at.
pub(super) struct Chooser<'s, 'a> {
    pub schema: &'s Schema<'a>,
    pub evidence: &'s Evidence<'a>,
    pub given: &'s Given<'a>,
    pub access: Access,
    pub supabase: bool,
}

fn has_members(lead: Col, usage: &Use) -> bool {
    let mut lookups = usage.lookups.iter().filter(|own| own.exit.name() == lead.name());
    lookups.any(|own| names::grants_access(&own.entry.table.name.name))
}

impl<'a> Chooser<'_, 'a> {
    pub(super) fn choose(&self, given: &[Context]) -> Contexts<'a> {
        let (mut all, binding, why) = match given.first() {
            Some(main) => {
                let input = canonical(&main.input);
                let usage = self.evidence.uses.get(&input);
                let binding = usage.and_then(|usage| self.binding(&input, usage, main.indirect));
                (given.to_vec(), binding, "given".to_owned())
            }
            None => {
                let binding = self.best_binding();
                let (main, why) = binding.as_ref().map_or_else(|| self.unbound(), explain);
                (vec![main], binding, why)
            }
        };
        let mut reasons: Vec<_> = all.iter().map(|own| reason("context", own, &why)).collect();
        for (input, usage) in self.evidence.uses.iter().filter(|_| given.len() < 2) {
            let Some(column) = usage.compared.first() else { continue };
            let is_secondary = *input == subject_claim()
                || self.is_api_key(input, usage)
                || binding.as_ref().is_some_and(|own| opens_personal_rows(input, usage, own));
            if is_secondary && all.iter().all(|context| canonical(&context.input) != *input) {
                let context = Context { input: input.clone(), indirect: true };
                let why = format!("a session may also bring this, which is compared with {column}");
                reasons.push(reason("context", &context, why));
                all.push(context);
            }
        }
        let has_user = all.iter().any(|own| canonical(&own.input) == subject_claim());
        if !has_user && self.needs_user() {
            let context = Context { input: subject_claim(), indirect: true };
            reasons.push(reason("context", &context, "Supabase's services know the user by it"));
            all.push(context);
        }
        Contexts { all, binding, reasons }
    }

    /// Whether the project gives Auth or Storage something to run.
    fn needs_user(&self) -> bool {
        let tables = [Service::Auth, Service::Storage].map(|own| self.schema.table_of(own));
        let [users, objects] = tables;
        users.is_some_and(|own| !own.triggers.is_empty())
            || objects.is_some_and(|own| !own.policies.is_empty())
    }

    /// Whether it is a header that is looked up as a secret, and does not just name somebody.
    fn is_api_key(&self, input: &Input, usage: &Use<'a>) -> bool {
        let leads_on = |col: &Col| {
            let named =
                names::is_credential(col.name()) || names::is_credential(&col.table.name.name);
            named || usage.yields.contains_key(col) && !col.is_identity()
        };
        let is_secret = |col: &Col<'a>| {
            !col.names_users(self.schema) && col.likeness() < Likeness::Likely
                || names::is_credential(col.name())
        };
        input.is_in(HEADERS)
            && !names::describes_client(input)
            && usage.compared.iter().any(|col| leads_on(col) && is_secret(col))
    }

    /// A certain name, its own or its table of tenants', outranks any count: a product's projects have members too.
    fn weight(&self, lead: Col<'a>, tables: usize) -> (bool, usize) {
        let mut named = lead.references(self.schema).chain([lead]);
        (
            named.any(|own| own.likeness() == Likeness::Certain),
            tables * (1 + lead.likeness() as usize),
        )
    }

    fn best_binding(&self) -> Option<Binding<'a>> {
        let candidates = self.evidence.uses.iter().filter(|(input, _)| is_single(input));
        let candidates = candidates.filter_map(|(input, usage)| {
            let api_key = self.is_api_key(input, usage);
            let direct = self.binding(input, usage, false).filter(|_| !api_key);
            let ways = direct.into_iter().chain(self.binding(input, usage, true));
            let best = ways.max_by_key(|binding| self.weight(binding.lead, binding.tables))?;
            Some((api_key || !input.is_editable(), best))
        });
        let (trusted, mut best) = candidates.max_by_key(|(trusted, binding)| {
            let Context { input, indirect } = &binding.context;
            (
                (*trusted, !input.is_editable(), self.weight(binding.lead, binding.tables)),
                (!indirect, Reverse(names::extra_words(input)), names::input_likeness(input)),
            )
        })?;
        if !trusted && let Some(context) = self.signed_twin(&best) {
            best.context = context;
        }
        Some(best)
    }

    /// What the policies should have read in place of a value that the caller edits.
    fn signed_twin(&self, binding: &Binding) -> Option<Context> {
        let Context { input, indirect } = &binding.context;
        let unedited =
            |own: &&Input| !own.is_editable() && names::input_likeness(own) >= Likeness::Likely;
        let other = self.evidence.uses.keys().find(unedited).filter(|_| !indirect);
        let input = match (input, other) {
            (_, Some(other)) => other.clone(),
            _ if !input.is_in(CLAIMS) && self.access == Access::Sql => return None,
            _ if *indirect && names::is_user_input(input) => subject_claim(),
            (Input::Setting { name, path }, _) if name == CLAIMS => {
                let rest = path.iter().skip(1).map(String::as_str);
                Input::setting(
                    CLAIMS,
                    &["app_metadata"].into_iter().chain(rest).collect::<Vec<_>>(),
                )
            }
            _ => Input::setting(CLAIMS, &["app_metadata", binding.lead.name()]),
        };
        Some(Context { input, indirect: *indirect })
    }

    fn binding(&self, input: &Input, usage: &Use<'a>, indirect: bool) -> Option<Binding<'a>> {
        let holds_tenant = |col: &Col<'a>| {
            let of_tenant = names::input_likeness(input) >= Likeness::Likely;
            let of_user = names::is_user_input(input) && col.likeness() < Likeness::Likely;
            // A user's own id may also be the id of a personal account.
            let personal = names::is_user_input(input) && !usage.lookups.is_empty();
            self.given.is_key(col.name()) && !personal
                || (of_tenant || !col.names_users(self.schema))
                    && !of_user
                    && !personal
                    && !usage.yields.contains_key(col)
        };
        let (compared, lookups): (Vec<_>, Vec<_>) = if indirect {
            (Vec::new(), usage.lookups.iter().copied().collect())
        } else {
            (usage.compared.iter().copied().filter(holds_tenant).collect(), Vec::new())
        };
        // A row's own id that a lookup reaches is a share of that row, unless it is a tenant's.
        let telling = lookups.iter().filter(|lookup| {
            !lookup.target.is_identity()
                || lookup.target.likeness().max(lookup.exit.likeness()) >= Likeness::Likely
                || self.given.is_key(lookup.exit.name())
        });
        // A policy that keeps users from changing their own rank compares it with a look-up too.
        let telling = telling.filter(|lookup| {
            self.given.is_key(lookup.exit.name()) || !names::is_standing(lookup.exit.name())
        });
        let telling = telling.flat_map(|lookup| [lookup.exit, lookup.target]);
        let mut by_name: BTreeMap<String, BTreeSet<Col>> = BTreeMap::new();
        for col in compared.iter().copied().chain(telling).filter(|col| self.may_lead(*col)) {
            by_name.entry(names::fold(col.name())).or_default().insert(col);
        }
        let groups =
            by_name.values().filter(|cols| !cols.iter().all(|col| self.is_outranked(*col, input)));
        let leads = groups.filter_map(|cols| {
            Some((
                *cols.iter().max_by_key(|col| (!col.is_identity(), self.weight(**col, 1)))?,
                cols.len(),
            ))
        });
        let (lead, tables) = leads.max_by_key(|(lead, tables)| {
            // With no telling name, a list of its members counts as much as a possible one.
            let is_listed = lead.likeness() == Likeness::None && has_members(*lead, usage);
            (self.weight(*lead, tables * (1 + usize::from(is_listed))), !lead.is_identity())
        })?;
        if (indirect || (tables == 1 && lead.likeness() == Likeness::None))
            && self.is_mere_join(lead, tables, usage)
        {
            return None;
        }
        let context = Context { input: input.clone(), indirect };
        Some(Binding { context, lead, compared, lookups, tables, read: input.clone() })
    }

    /// Whether the lookups by `lead`, in so many `tables`, only find some rows of a schema that is per user.
    fn is_mere_join(&self, lead: Col<'a>, tables: usize, usage: &Use<'a>) -> bool {
        let key = names::fold(lead.name());
        let leads_there =
            |own: &&Lookup| [own.exit, own.target].iter().any(|col| names::fold(col.name()) == key);
        let lookups = || usage.lookups.iter().filter(leads_there);
        // A user's own row has many a column that is no tenant, such as a time zone.
        let is_thing = lead.likeness() > Likeness::None
            || tables > 1
            || lead.references(self.schema).next().is_some();
        let lists_members = |own: &Lookup| {
            let name = &own.entry.table.name.name;
            let is_pair = own.entry.is_unique_with(own.exit)
                && !own.exit.is_identity()
                && own.exit.references(self.schema).any(Col::is_identity);
            is_thing && (own.entry.is_unique() || is_pair || names::grants_access(name))
        };
        self.given.keys.is_empty()
            && self.given.root.is_none()
            && lead.likeness() < Likeness::Certain
            && !lookups().any(lists_members)
            && self.personal_tables() > tables
    }

    /// In how many tables a policy compares a column with the session's user.
    fn personal_tables(&self) -> usize {
        let uses = self.evidence.uses.iter().filter(|(input, _)| names::is_user_input(input));
        uses.flat_map(|(_, usage)| &usage.guarded).unique_by(|col| &col.table.name).count()
    }

    fn may_lead(&self, col: Col<'a>) -> bool {
        let is_root =
            |other: Col| self.given.root.is_some_and(|root| root.name == other.table.name);
        match (self.given.keys.is_empty(), self.given.root) {
            _ if !col.is_scalar() => false,
            (true, None) => true,
            (true, Some(_)) => {
                is_root(col)
                    || col.references(self.schema).all(is_root)
                        && col.likeness() >= Likeness::Likely
                    || col.references(self.schema).any(is_root)
            }
            (false, _) => {
                self.given.is_key(col.name())
                    || col.referrers(self.schema).any(|child| self.given.is_key(child.name()))
            }
        }
    }

    /// Whether the table has a far likelier key, so that comparing this column looks like a slip.
    fn is_outranked(&self, col: Col<'a>, input: &Input) -> bool {
        let needed = if col.is_identity() { Likeness::Likely } else { Likeness::Certain };
        let is_likelier = |other: Col<'a>| {
            let echoes =
                names::is_named_after(other.name(), input) && !other.names_users(self.schema);
            other != col
                && other.column.not_null
                && (other.likeness() >= needed || col.is_identity() && echoes)
        };
        col.likeness() == Likeness::None
            && self.given.keys.is_empty()
            && col.references(self.schema).next().is_none()
            && Col::all(col.table).any(is_likelier)
    }

    /// The context when nothing compares one with a tenant column.
    fn unbound(&self) -> (Context, String) {
        let uses = self.evidence.uses.iter();
        let role = Input::setting(CLAIMS, &["role"]);
        let uses =
            uses.filter(|(input, _)| is_single(input) && !input.is_editable() && **input != role);
        let columns = self.schema.tables().flat_map(|table| &table.columns);
        let names: BTreeSet<_> = columns.map(|column| column.name.as_str()).collect();
        let ranked = uses.filter_map(|(input, usage)| {
            let finds_users = usage.compared.iter().any(|col| col.names_users(self.schema))
                || !usage.yields.is_empty();
            let (rank, indirect) = match names::input_likeness(input) {
                Likeness::Certain | Likeness::Likely => (3, false),
                _ if finds_users => (2, true),
                _ if names::is_user_input(input) => {
                    (usize::from(!usage.compared.is_empty()) * 2, true)
                }
                Likeness::Possible => (1, false),
                Likeness::None if names.iter().any(|name| names::is_named_after(name, input)) => {
                    (0, false)
                }
                Likeness::None => return None,
            };
            let order = (rank, usage.compared.len(), Reverse(names::extra_words(input)));
            Some((order, Context { input: input.clone(), indirect }))
        });
        let (context, why) = match ranked.max_by_key(|(order, _)| *order) {
            Some(((_, 1.., _), context)) if context.indirect => {
                (context, "it is compared with a user column")
            }
            Some((_, context)) => {
                (context, "the schema reads it, but compares no tenant column with it")
            }
            None if self.supabase => (
                Context { input: subject_claim(), indirect: true },
                "assumed: nothing in the schema reads a context, and Supabase signs this one",
            ),
            None => (
                Context { input: Input::setting("app.tenant_id", &[]), indirect: false },
                "assumed: nothing in the schema reads a tenant or user; pass --context to name yours",
            ),
        };
        (context, why.to_owned())
    }
}

/// Whether it is the user of a policy such as `tenant_id IS NULL AND user_id = …`.
fn opens_personal_rows(input: &Input, usage: &Use, binding: &Binding) -> bool {
    let mut pairs = usage.compared.iter().cartesian_product(&binding.compared);
    names::is_user_input(input)
        && !input.is_editable()
        && pairs.any(|(user, key)| {
            user.table.name == key.table.name && personal::is_spelt_out(*user, *key)
        })
}

/// Whether it is one value, not the whole of the claims or headers.
fn is_single(input: &Input) -> bool {
    !matches!(input, Input::Setting { name, path } if path.is_empty() && [CLAIMS, HEADERS].contains(&name.as_str()))
}

fn explain(binding: &Binding) -> (Context, String) {
    let (key, tables) = (binding.lead.name(), count(binding.tables, "table"));
    let lookups =
        binding.lookups.iter().filter(|own| own.exit.name() == key || own.target == binding.lead);
    let lookup = lookups.min_by_key(|own| !names::is_membership_table(&own.entry.table.name.name));
    let why = match lookup {
        _ if binding.read != binding.context.input => format!(
            "assumed: only {} is compared with {key}, and a caller can edit that",
            binding.read
        ),
        Some(lookup) => format!("{} ties it to {key}, in {tables}", lookup.entry.table.name),
        None => format!("it is compared with {key} in {tables}"),
    };
    (binding.context.clone(), why)
}
