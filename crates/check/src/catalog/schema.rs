//! Look-ups over a catalog: objects by name, and what a role may do.

use std::collections::{BTreeSet, HashMap};

use super::{
    Catalog, Column, Command, ForeignKey, Function, Grant, Membership, Name, Namespace, PUBLIC,
    Policy, Privilege, Relation, Role, Trigger, UserType,
};

/// An indexed catalog.
pub(crate) struct Schema<'a> {
    pub catalog: &'a Catalog,
    pub is_supabase: bool,
    relations: HashMap<(&'a str, &'a str), &'a Relation>,
    namesakes: HashMap<&'a str, Vec<&'a Relation>>,
    functions: HashMap<&'a str, Vec<&'a Function>>,
    types: HashMap<(&'a str, &'a str), &'a UserType>,
    /// How `format_type` gives each type, and an array of it.
    spellings: HashMap<&'a Name, [String; 2]>,
    namespaces: HashMap<&'a str, &'a Namespace>,
    roles: HashMap<&'a str, &'a Role>,
    inherited: HashMap<&'a str, BTreeSet<&'a str>>,
    children: HashMap<&'a Name, Vec<&'a Relation>>,
    referrers: HashMap<&'a Name, Vec<(&'a Relation, &'a ForeignKey)>>,
}

impl<'a> Schema<'a> {
    pub(crate) fn new(catalog: &'a Catalog) -> Self {
        let key = |name: &'a Name| (name.schema.as_str(), name.name.as_str());
        let mut schema = Self {
            catalog,
            is_supabase: catalog.is_supabase(),
            relations: catalog
                .relations
                .iter()
                .map(|relation| (key(&relation.name), relation))
                .collect(),
            namesakes: HashMap::new(),
            functions: HashMap::new(),
            types: catalog.types.iter().map(|ty| (key(&ty.name), ty)).collect(),
            spellings: catalog
                .types
                .iter()
                .map(|ty| (&ty.name, [ty.name.to_string(), format!("{}[]", ty.name)]))
                .collect(),
            namespaces: catalog
                .namespaces
                .iter()
                .map(|space| (space.name.as_str(), space))
                .collect(),
            roles: catalog.roles.iter().map(|role| (role.name.as_str(), role)).collect(),
            inherited: HashMap::new(),
            children: HashMap::new(),
            referrers: HashMap::new(),
        };
        for function in &catalog.functions {
            schema.functions.entry(&function.name.name).or_default().push(function);
        }
        for relation in &catalog.relations {
            schema.namesakes.entry(&relation.name.name).or_default().push(relation);
            for parent in &relation.parents {
                schema.children.entry(parent).or_default().push(relation);
            }
            for key in &relation.foreign_keys {
                schema.referrers.entry(&key.parent).or_default().push((relation, key));
            }
        }
        for role in &catalog.roles {
            let mut inherited = schema.closure(&role.name, |membership| membership.inherit);
            if inherited.contains(catalog.database.owner.as_str()) {
                inherited.insert("pg_database_owner");
            }
            schema.inherited.insert(&role.name, inherited);
        }
        schema
    }

    pub(crate) fn relation(&self, name: &Name) -> Option<&'a Relation> {
        self.relation_in(&name.schema, &name.name)
    }

    pub(crate) fn relation_in(&self, schema: &str, name: &str) -> Option<&'a Relation> {
        self.relations.get(&(schema, name)).copied()
    }

    /// The relations, in any schema, with this bare name.
    pub(crate) fn relations_named(&self, name: &str) -> &[&'a Relation] {
        self.namesakes.get(name).map_or(&[], Vec::as_slice)
    }

    /// The table at the top of `table`'s partitions or inheritance, which may be itself.
    pub(crate) fn top_parent(&self, table: &'a Relation) -> &'a Relation {
        let above = std::iter::successors(Some(table), |own| self.relation(own.parents.first()?));
        above.last().unwrap_or(table)
    }

    /// The relation that reports call `name`.
    pub(crate) fn reported(&self, name: &str) -> Option<&'a Relation> {
        let (schema, bare) = Name::split(name);
        let unquoted = |part: &str| match part.strip_prefix('"') {
            Some(rest) => rest.strip_suffix('"').unwrap_or(rest).replace("\"\"", "\""),
            None => part.to_owned(),
        };
        self.relation_in(&unquoted(schema), &unquoted(bare))
    }

    /// Every overload, in any schema, with this bare name.
    pub(crate) fn functions_named(&self, name: &str) -> &[&'a Function] {
        self.functions.get(name).map_or(&[], Vec::as_slice)
    }

    /// The overloads of exactly this name.
    pub(crate) fn functions(&self, name: &Name) -> impl Iterator<Item = &'a Function> {
        self.functions_named(&name.name).iter().copied().filter(move |own| own.name == *name)
    }

    pub(crate) fn trigger_function(&self, trigger: &Trigger) -> Option<&'a Function> {
        self.functions(&trigger.function).find(|function| function.inputs().next().is_none())
    }

    /// Partitions and inheritance children, at any depth.
    pub(crate) fn descendants(&self, table: &Relation) -> Vec<&'a Relation> {
        let mut all = self.children(table).to_vec();
        let mut next = 0;
        while let Some(child) = all.get(next) {
            all.extend(self.children(child));
            next += 1;
        }
        all
    }

    /// Whether `role` can create objects in some schema, or a schema to create them in.
    pub(crate) fn may_create_in_schema(&self, role: &str) -> bool {
        let spaces = self.catalog.namespaces.iter().map(|space| &space.grants);
        let mut grants = spaces.chain([&self.catalog.database.grants]);
        grants.any(|grants| self.granted(role, grants, Privilege::Create))
    }

    pub(crate) fn may_create_table(&self, role: &str) -> bool {
        self.may_create_temporary(role) || self.may_create_in_schema(role)
    }

    pub(crate) fn type_in(&self, schema: &str, name: &str) -> Option<&'a UserType> {
        self.types.get(&(schema, name)).copied()
    }

    /// The name of a type, or of an array of it, as a column's `sql_type` has it.
    pub(crate) fn spelling(&self, ty: &UserType, array: bool) -> Option<&str> {
        Some(&self.spellings.get(&ty.name)?[usize::from(array)])
    }

    pub(crate) fn namespace(&self, name: &str) -> Option<&'a Namespace> {
        self.namespaces.get(name).copied()
    }

    pub(crate) fn role(&self, name: &str) -> Option<&'a Role> {
        self.roles.get(name).copied()
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = &'a Relation> + use<'a> {
        self.catalog.relations.iter().filter(|relation| relation.is_table())
    }

    /// Direct partitions and inheritance children.
    pub(crate) fn children(&self, parent: &Relation) -> &[&'a Relation] {
        self.children.get(&parent.name).map_or(&[], Vec::as_slice)
    }

    /// The foreign keys that point at `parent`, each with its table.
    pub(crate) fn referrers(&self, parent: &Relation) -> &[(&'a Relation, &'a ForeignKey)] {
        self.referrers.get(&parent.name).map_or(&[], Vec::as_slice)
    }

    fn closure(&self, start: &str, follows: impl Fn(&Membership) -> bool) -> BTreeSet<&'a str> {
        let mut seen = BTreeSet::new();
        let mut queue: Vec<_> = self.role(start).into_iter().collect();
        while let Some(role) = queue.pop() {
            if seen.insert(role.name.as_str()) {
                queue.extend(
                    role.member_of.iter().filter(|m| follows(m)).filter_map(|m| self.role(&m.role)),
                );
            }
        }
        seen
    }

    /// The roles that a session of `role` can switch to, itself included. Whoever administers a
    /// role can grant it to themselves.
    pub(crate) fn can_become(&self, role: &str) -> BTreeSet<&'a str> {
        self.closure(role, |membership| membership.set || membership.admin)
    }

    /// The roles whose privileges `role` holds without switching, itself included.
    pub(crate) fn inherited(&self, role: &str) -> impl Iterator<Item = &'a str> + use<'_, 'a> {
        self.inherited.get(role).into_iter().flatten().copied()
    }

    /// Whether `role` holds the privileges of `other` without switching to it.
    pub(crate) fn inherits(&self, role: &str, other: &str) -> bool {
        other == PUBLIC || self.inherited.get(role).is_some_and(|roles| roles.contains(other))
    }

    pub(crate) fn is_superuser(&self, role: &str) -> bool {
        self.role(role).is_some_and(|role| role.superuser)
    }

    pub(crate) fn granted(&self, role: &str, grants: &[Grant], privilege: Privilege) -> bool {
        self.is_superuser(role)
            || grants.iter().any(|grant| {
                grant.privileges.contains(&privilege) && self.inherits(role, &grant.grantee)
            })
    }

    fn granted_on_table(&self, role: &str, relation: &Relation, privilege: Privilege) -> bool {
        let predefined = match privilege {
            Privilege::Select => self.inherits(role, "pg_read_all_data"),
            Privilege::Insert | Privilege::Update | Privilege::Delete => {
                self.inherits(role, "pg_write_all_data")
            }
            _ => false,
        };
        predefined || self.granted(role, &relation.grants, privilege)
    }

    /// Whether `role` holds `privilege` on the relation or on any of its columns.
    pub(crate) fn may(&self, role: &str, relation: &Relation, privilege: Privilege) -> bool {
        self.granted_on_table(role, relation, privilege)
            || relation.columns.iter().any(|column| self.granted(role, &column.grants, privilege))
    }

    pub(crate) fn may_on_column(
        &self,
        role: &str,
        relation: &Relation,
        column: &Column,
        privilege: Privilege,
    ) -> bool {
        self.granted_on_table(role, relation, privilege)
            || self.granted(role, &column.grants, privilege)
    }

    /// Whether `role` can name objects of this schema.
    pub(crate) fn may_use(&self, role: &str, namespace: &str) -> bool {
        self.inherits(role, "pg_read_all_data")
            || self.inherits(role, "pg_write_all_data")
            || self.namespace(namespace).is_some_and(|space| {
                self.granted(role, &space.grants, Privilege::Usage)
                    || self.inherits(role, &space.owner)
            })
    }

    /// Whether `role` can name the relation and holds `privilege` on some of it.
    pub(crate) fn reaches(&self, role: &str, relation: &Relation, privilege: Privilege) -> bool {
        self.may_use(role, &relation.name.schema) && self.may(role, relation, privilege)
    }

    pub(crate) fn may_call(&self, role: &str, function: &Function) -> bool {
        self.may_use(role, &function.name.schema)
            && self.granted(role, &function.grants, Privilege::Execute)
    }

    pub(crate) fn may_create_temporary(&self, role: &str) -> bool {
        self.granted(role, &self.catalog.database.grants, Privilege::Temporary)
    }

    /// Whether PostgreSQL applies the table's policies to `role`.
    pub(crate) fn row_security_binds(&self, role: &str, table: &Relation) -> bool {
        table.row_security
            && !self.role(role).is_some_and(|role| role.superuser || role.bypass_rls)
            && (table.force_row_security || !self.inherits(role, &table.owner))
    }

    /// The table's policies that apply when `role` runs `command`.
    pub(crate) fn policies<'r>(
        &self,
        role: &str,
        table: &'r Relation,
        command: Command,
    ) -> Vec<&'r Policy> {
        let applies = |policy: &&Policy| {
            policy.command.is_none_or(|own| own == command)
                && policy.roles.iter().any(|to| self.inherits(role, to))
        };
        table.policies.iter().filter(applies).collect()
    }
}
