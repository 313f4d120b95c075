//! Finds the tenant columns and the table that lists the tenants.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use itertools::Itertools;

use super::{
    column::Col,
    context::Binding,
    count,
    given::Given,
    names::{self, Likeness},
    users::Users,
};
use crate::{
    Context,
    catalog::{Relation, Schema},
};

/// A table is the root by its references alone only if this many tables, and half of all, refer to it.
const MIN_REFERRERS: usize = 3;

pub(super) struct Keys<'a> {
    /// A column with the main name.
    pub main: Col<'a>,
    pub why: String,
    /// The root's referenced column, and why it is taken for that.
    pub root: Option<(Col<'a>, String)>,
    /// The tenant columns of each table that has any.
    pub tables: Vec<Vec<Col<'a>>>,
}

/// A column that may be the key, going by the schema's shape alone.
struct Guess<'a> {
    col: Col<'a>,
    likeness: Likeness,
    tables: usize,
    /// Whether some table ties users to its values.
    has_members: bool,
}

impl Guess<'_> {
    fn weight(&self) -> (usize, Likeness, bool) {
        let per_table = match self.likeness {
            Likeness::Certain => 6,
            Likeness::Likely => 4,
            Likeness::Possible | Likeness::None => 1,
        };
        (self.tables * per_table, self.likeness, !self.col.is_identity())
    }
}

pub(super) struct Finder<'s, 'a> {
    schema: &'s Schema<'a>,
    given: &'s Given<'a>,
    users: &'s Users<'a>,
    /// The columns of the schema's own tables, by folded name.
    named: BTreeMap<String, Vec<Col<'a>>>,
}

impl<'s, 'a> Finder<'s, 'a> {
    pub(super) fn new(schema: &'s Schema<'a>, given: &'s Given<'a>, users: &'s Users<'a>) -> Self {
        let columns = schema.tables().filter(|table| !schema.is_supplied(table)).flat_map(Col::all);
        let spelt = columns.into_group_map_by(|col| col.name());
        let mut named: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (name, columns) in
            spelt.into_iter().sorted_by_key(|(name, all)| (Reverse(all.len()), *name))
        {
            named.entry(names::fold(name)).or_default().extend(columns);
        }
        Self { schema, given, users, named }
    }

    fn namesakes(&self, name: &str) -> &[Col<'a>] {
        self.named.get(&names::fold(name)).map_or(&[], Vec::as_slice)
    }

    /// `None` if rows are tied to no tenant, or only to users.
    pub(super) fn find(
        &self,
        context: &Context,
        binding: Option<&Binding<'a>>,
    ) -> Option<Keys<'a>> {
        let (seed, why) = self.seed(context, binding)?;
        let root = match self.given.root {
            Some(table) => self.referenced(table, Some(seed)).map(|col| (col, "given".to_owned())),
            None => self.root(seed, binding),
        };
        let root_key = root.as_ref().map(|(col, _)| *col);
        let main = match root_key {
            Some(key) if key == seed && !self.given.is_key(seed.name()) => self.usual_name(key),
            _ => seed,
        };
        Some(Keys { main, why, root, tables: self.by_table(main, root_key, binding) })
    }

    /// Each table's best tenant columns. Beside the main key, another one is only a reference.
    fn by_table(
        &self,
        main: Col<'a>,
        root: Option<Col<'a>>,
        binding: Option<&Binding<'a>>,
    ) -> Vec<Vec<Col<'a>>> {
        let mut evident = self.confirmed(main, root, binding);
        evident.retain(|col| !self.identifies_other_rows(*col, main, root));
        let mut found = evident.clone();
        found.extend(root.into_iter().flat_map(|key| self.referring(key)));

        // A name carries over to other tables, unless it is one such as `id` or `slug`.
        let is_telling = |col: &Col| names::column_likeness(col.name()) >= Likeness::Likely;
        let mut names: BTreeSet<_> = self.given.keys.iter().copied().collect();
        if names.is_empty() {
            names.extend(found.iter().filter(|col| is_telling(col)).map(|col| col.name()));
            names.extend((Some(main) != root && main.name() != "id").then_some(main.name()));
        }
        found.extend(names.iter().flat_map(|name| self.namesakes(name)).chain(&root));

        let usual: BTreeSet<_> = self.namesakes(main.name()).iter().collect();
        let is_usual = |col: &Col<'a>| self.given.is_key(col.name()) || usual.contains(col);
        // A user's optional default tenant does not make the user that tenant's.
        let exits: BTreeSet<_> =
            binding.iter().flat_map(|own| &own.lookups).map(|own| own.exit).collect();
        found.retain(|col| {
            col.column.not_null
                || is_usual(col)
                || exits.contains(col)
                || !self.users.is_table(col.table)
        });
        let rank = |col: &Col<'a>| {
            (Some(*col) == root, is_usual(col), evident.contains(col) || col.column.not_null)
        };
        let by_table = found.into_iter().chunk_by(|col| &col.table.name);
        by_table.into_iter().map(|(_, columns)| columns.max_set_by_key(rank)).collect()
    }

    /// Whether `col` is a row number or a reference to a parent, whatever a policy compares it with.
    fn identifies_other_rows(&self, col: Col<'a>, main: Col<'a>, root: Option<Col<'a>>) -> bool {
        let is_key =
            |own: Col<'a>| Some(own) == root || names::fold(own.name()) == names::fold(main.name());
        let is_numbered = |own: Col| {
            own.is_identity() && (own.column.generation.is_some() || own.column.default.is_some())
        };
        let is_other = |parent: Col<'a>| {
            parent.is_unique() && !is_key(parent) && parent.table.column(main.name()).is_some()
        };
        !is_key(col) && (is_numbered(col) || col.references(self.schema).any(is_other))
    }

    /// A first tenant column, from which the others follow.
    fn seed(&self, context: &Context, binding: Option<&Binding<'a>>) -> Option<(Col<'a>, String)> {
        if let Some(name) = self.given.keys.first() {
            let all = self.namesakes(name);
            let seed = all.iter().find(|col| col.name() == *name)?;
            let per_user = binding.is_none() && all.iter().any(|col| self.users.holds(*col));
            return (!per_user).then(|| (*seed, "given".to_owned()));
        }
        match (binding, self.given.root) {
            (Some(binding), _) => {
                let how = if context.indirect { "a lookup of the context" } else { "the context" };
                Some((binding.lead, format!("it is compared with {how}")))
            }
            (None, Some(root)) => {
                Some((self.referenced(root, None)?, "it refers to the given root".to_owned()))
            }
            (None, None) => self.guess(context),
        }
    }

    /// Goes by names and references, where nothing compares a column with the tenant.
    fn guess(&self, context: &Context) -> Option<(Col<'a>, String)> {
        let by_name = self.named.values().filter_map(|columns| {
            let col = *columns.first()?;
            let echoes = !context.indirect && names::is_named_after(col.name(), &context.input);
            let least = if echoes { Likeness::Likely } else { Likeness::None };
            let likeness = names::column_likeness(col.name()).max(least);
            (likeness > Likeness::None).then(|| self.weigh(col, likeness, columns))
        });
        let parents = self.schema.tables().filter(|table| {
            !self.schema.is_supplied(table)
                && !self.schema.referrers(table).is_empty()
                && !names::is_users_table(&table.name.name)
        });
        let by_reference = parents.filter_map(|table| {
            let key = self.referenced(table, None)?;
            Some(self.weigh(key, key.likeness(), &self.referring(key).collect::<Vec<_>>()))
        });
        let all = self.schema.tables().filter(|table| table.parents.is_empty()).count();
        let is_plausible = |guess: &Guess<'a>| match guess.likeness {
            _ if !guess.has_members && self.is_personal(guess.col) => false,
            Likeness::Certain => true,
            likeness if self.users.is_context() => {
                let mut tables =
                    self.namesakes(guess.col.name()).iter().map(|own| &own.table.name.name);
                let is_listed = likeness == Likeness::Possible
                    && tables.any(|own| names::is_membership_table(own));
                (likeness == Likeness::Likely || is_listed) && guess.has_members
            }
            Likeness::None => guess.tables >= MIN_REFERRERS && 2 * guess.tables >= all,
            _ => guess.tables > 0,
        };
        let best = by_name.chain(by_reference).filter(is_plausible).max_by_key(Guess::weight)?;
        let tables = count(best.tables, "table");
        let why = match best.likeness {
            Likeness::None => format!("assumed: {tables} refer to {}", best.col.table.name),
            _ => format!("assumed from its name; it is in {tables}"),
        };
        Some((best.col, why))
    }

    fn weigh(&self, col: Col<'a>, likeness: Likeness, columns: &[Col<'a>]) -> Guess<'a> {
        let lists_members = |key: &Col<'a>| {
            !key.is_identity() && self.users.member_column(self.schema, *key).is_some()
        };
        Guess {
            col,
            likeness,
            tables: columns.iter().filter(|col| col.table.parents.is_empty()).count(),
            has_members: self.users.is_context() && columns.iter().any(lists_members),
        }
    }

    /// Whether `col` identifies, or refers to, rows that policies give to one user each.
    fn is_personal(&self, col: Col<'a>) -> bool {
        let mut listing = col.references(self.schema).chain([col]).filter(|own| own.is_identity());
        listing.any(|identity| Col::all(identity.table).any(|own| self.users.is_guarded(own)))
    }

    /// The column of `table` that tenant columns refer to.
    fn referenced(&self, table: &'a Relation, seed: Option<Col<'a>>) -> Option<Col<'a>> {
        let keys = self.schema.referrers(table).iter().map(|(_, key)| key);
        let single = keys.filter_map(|key| {
            Some((key.columns.iter().exactly_one().ok()?, key.parent_columns.first()?))
        });
        let of_seed = |child: &str| seed.is_some_and(|seed| seed.name() == child);
        let counts = single.map(|(child, parent)| (of_seed(child), parent)).counts();
        let most =
            counts.into_iter().max_by_key(|&((of_seed, name), count)| (of_seed, count, name));
        most.and_then(|((_, name), _)| Col::of(table, name))
            .or_else(|| Col::of(table, seed?.name()).filter(|col| col.is_unique()))
            .or_else(|| Col::identity(table))
    }

    /// The columns that refer to `key`, other than optional notes of who did something.
    fn referring(&self, key: Col<'a>) -> impl Iterator<Item = Col<'a>> + use<'s, 'a> {
        let owns = move |col: &Col| col.column.not_null || !names::is_attribution(col.name());
        key.referrers(self.schema).filter(move |col| !col.shares_table_with(key)).filter(owns)
    }

    /// A column with the name by which other tables usually hold the root's key.
    fn usual_name(&self, key: Col<'a>) -> Col<'a> {
        let groups = self.referring(key).into_group_map_by(|col| col.name());
        let most = groups
            .into_iter()
            .max_by_key(|(name, all)| (all.len(), names::column_likeness(name), *name));
        let implied = || {
            let stems = names::singulars(&key.table.name.name);
            stems.iter().find_map(|stem| self.namesakes(&format!("{stem}id")).first().copied())
        };
        most.and_then(|(_, all)| all.first().copied()).or_else(implied).unwrap_or(key)
    }

    fn root(&self, seed: Col<'a>, binding: Option<&Binding<'a>>) -> Option<(Col<'a>, String)> {
        let only = [seed];
        let keys = if seed.name() == "id" { &only } else { self.namesakes(seed.name()) };
        let parents = keys
            .iter()
            .flat_map(|key| key.references(self.schema).filter(|parent| parent.is_unique()));
        let mut counts: HashMap<_, (usize, Col)> = HashMap::new();
        for parent in parents {
            counts.entry((&parent.table.name, parent.name())).or_insert((0, parent)).0 += 1;
        }
        let is_top = |col: Col<'a>| {
            !col.references(self.schema)
                .any(|parent| counts.contains_key(&(&parent.table.name, parent.name())))
        };
        if let Some(&(tables, root)) =
            counts.values().max_by_key(|(tables, col)| (is_top(*col), *tables, *col))
        {
            return Some((root, format!("the key refers to it in {}", count(tables, "table"))));
        }
        if seed.is_identity()
            && (seed.name() == "id" || seed.referrers(self.schema).next().is_some())
        {
            return Some((seed, "its own identifier is the tenant".to_owned()));
        }
        let stem = names::stem(seed.name()).unwrap_or_else(|| names::fold(seed.name()));
        let is_named = |col: &Col| names::singulars(&col.table.name.name).contains(&stem);
        let evident = self.confirmed(seed, None, binding).into_iter();
        // A tenant's own table, or a child of one, is not the list of tenants.
        let is_owned = |table: &'a Relation| {
            let parents =
                table.foreign_keys.iter().filter_map(|key| self.schema.relation(&key.parent));
            parents.chain([table]).any(|own| own.column(seed.name()).is_some())
        };
        let evident = evident.filter(|col| col.is_unique() && !is_owned(col.table));
        if let Some(root) = evident.max_by_key(|col| (is_named(col), col.likeness())) {
            return Some((root, "its own identifier is compared with the tenant".to_owned()));
        }
        let identities = self
            .schema
            .tables()
            .filter(|own| own.parents.is_empty() && !self.schema.is_supplied(own))
            .filter_map(|table| {
                Col::of(table, seed.name())
                    .filter(|col| col.is_unique())
                    .or_else(|| Col::identity(table))
            });
        let root = identities
            .filter(is_named)
            .max_by_key(|col| col.table.name.schema == seed.table.name.schema)?;
        Some((root, "the key is named after it".to_owned()))
    }

    /// The columns that policies treat as the same tenant as `main`.
    fn confirmed(
        &self,
        main: Col<'a>,
        root: Option<Col<'a>>,
        binding: Option<&Binding<'a>>,
    ) -> BTreeSet<Col<'a>> {
        let mut found = BTreeSet::from([main]);
        let Some(binding) = binding else { return found };
        found.extend(&binding.compared);
        let name = names::fold(main.name());
        let is_key = |col: Col<'a>| {
            Some(col) == root
                || col == main
                || name != "id" && names::fold(col.name()) == name
                || root.is_some_and(|root| col.references(self.schema).any(|parent| parent == root))
        };
        let sources: BTreeSet<_> = binding
            .lookups
            .iter()
            .filter(|own| is_key(own.exit) || is_key(own.target))
            .map(|own| own.exit)
            .collect();
        let lookups = binding.lookups.iter().filter(|own| sources.contains(&own.exit));
        // A helper may cut the tenant out of a longer value, such as a file's path.
        let is_whole = |col: &Col<'a>| col.compares_with(main) || col.likeness() > Likeness::None;
        found.extend(lookups.flat_map(|own| [own.exit, own.target]).filter(is_whole));
        found.retain(|col| col.is_scalar());
        found
    }

    /// Tenant-like columns, for tables that nothing else ties to a tenant. The likeliest come first.
    pub(super) fn lookalikes(&self) -> Vec<Col<'a>> {
        let likeness =
            |columns: &[Col]| columns.first().map(|col| names::column_likeness(col.name()));
        let groups =
            self.named.values().filter(|columns| likeness(columns) >= Some(Likeness::Likely));
        groups
            .sorted_by_key(|columns| Reverse((likeness(columns), columns.len())))
            .flatten()
            .copied()
            .filter(|col| col.is_scalar() && !col.names_users(self.schema))
            .collect()
    }
}
