//! An application role that is made outside the migrations. Policies are judged for an ordinary one.

use anyhow::Result;
use itertools::Itertools;

use crate::{
    Class, Finding, Options, Rule, Topic, Witness,
    catalog::{self, Command, Grant, Name, PUBLIC, Privilege, Relation, Role, Schema},
    model::{self, Model, Ownership, Subject, names},
    report::Root,
    source::Loaded,
    sql::ident,
    threads,
};

const USUAL_NAME: &str = "app";

/// The roles that stand for the application's, and what they were given.
pub(crate) struct Ordinary {
    roles: Vec<String>,
    /// Those that the source does not have at all.
    new: Vec<String>,
    relations: Vec<Name>,
    sequences: Vec<Name>,
    /// The tables without row security that they were not given, and what would make that right.
    withheld: Vec<(Name, Subject)>,
}

impl Ordinary {
    /// Adds the roles to `loaded`, if it needs them.
    pub(crate) async fn supply(loaded: &mut Loaded, options: &Options) -> Result<Option<Self>> {
        let ordinary = threads::on_own_thread(async || Ok(Self::needed_by(loaded, options)))?;
        if let Some(ordinary) = &ordinary {
            ordinary.add_to(loaded).await?;
        }
        Ok(ordinary)
    }

    /// The same for what is written down, which must not name a role that only we made up.
    pub(crate) async fn supply_named(loaded: &mut Loaded, options: &mut Options) -> Result<()> {
        let ordinary = threads::on_own_thread(async || Ok(Self::needed_by(loaded, options)))?;
        let Some(ordinary) = ordinary else { return Ok(()) };
        let is_named = |role: &String| {
            // A yes says only that the real role is like the one that we made up.
            options.roles.contains(role)
                || options.declares(Topic::OrdinaryRoles, role) && !ordinary.new.contains(role)
        };
        if ordinary.roles.iter().all(is_named) {
            ordinary.add_to(loaded).await?;
            if let Some(database) = &loaded.database {
                loaded.catalog = catalog::read(&database.connect().await?).await?;
            }
            options.roles = ordinary.roles;
        }
        Ok(())
    }

    /// `None` unless the schema has row security, and no role for it to bind.
    fn needed_by(loaded: &Loaded, options: &Options) -> Option<Self> {
        let schema = Schema::new(&loaded.catalog);
        let secured = schema.tables().filter(|table| table.row_security).collect_vec();
        let is_plain =
            |role: &&Role| role.powers().next().is_none() && !role.name.starts_with("pg_");
        let plain =
            loaded.catalog.roles.iter().filter(is_plain).map(|role| &role.name).collect_vec();
        let reaches =
            |role: &&String| secured.iter().any(|table| schema.may(role, table, Privilege::Select));
        if loaded.supabase || secured.is_empty() || plain.iter().any(reaches) {
            return None;
        }
        let unnamed = Options { roles: Vec::new(), ..model::applicable(&schema, options) };
        let model =
            model::infer(&schema, &unnamed, false).ok().filter(|own| own.roles.is_empty())?;

        let policies = secured.iter().flat_map(|table| &table.policies);
        let named = policies
            .flat_map(|policy| &policy.roles)
            .filter(|own| *own != PUBLIC && plain.contains(own));
        let named = named
            .filter(|own| !names::is_staff_role(own) && !options.declares(Topic::StaffRoles, own))
            .unique()
            .cloned()
            .collect_vec();
        let mut spare = (0..).map(|number| USUAL_NAME.to_owned() + &"_".repeat(number));
        // A role that policies name only to let it past the others is hardly the only one.
        let roles = match &options.roles[..] {
            [] if named.iter().all(|own| model::only_bypasses(&schema, own)) => {
                let usual = spare.find(|own| schema.role(own).is_none() || plain.contains(&own));
                usual.into_iter().chain(named).unique().collect()
            }
            [] => named,
            given => given.to_vec(),
        };
        let relations = loaded.catalog.relations.iter().filter(|own| is_used(&schema, &model, own));
        let relations = relations.map(|own| own.name.clone()).collect_vec();
        let sequences = loaded.catalog.sequences.iter();
        let sequences =
            sequences.filter(|own| own.feeds.iter().any(|(table, _)| relations.contains(table)));
        Some(Self {
            new: roles.iter().filter(|own| schema.role(own).is_none()).cloned().collect(),
            sequences: sequences.map(|own| own.name.clone()).collect(),
            withheld: schema.tables().filter_map(|own| withheld(&schema, &model, own)).collect(),
            roles,
            relations,
        })
    }

    fn sql(&self) -> String {
        let roles = self.roles.iter().map(|own| ident(own)).join(", ");
        let spaces = self.relations.iter().map(|own| ident(&own.schema)).unique().join(", ");
        let created =
            self.new.iter().map(|own| format!("CREATE ROLE {} LOGIN;\n", ident(own))).join("");
        let grants = [
            ("USAGE ON SCHEMA", spaces),
            ("SELECT, INSERT, UPDATE, DELETE ON", self.relations.iter().join(", ")),
            ("USAGE ON SEQUENCE", self.sequences.iter().join(", ")),
        ];
        let grants = grants.iter().filter(|(_, objects)| !objects.is_empty());
        created
            + &grants
                .map(|(what, objects)| format!("GRANT {what} {objects} TO {roles};\n"))
                .join("")
    }

    /// Adds the roles and their grants. A live database is never changed, so no witness runs in it.
    async fn add_to(&self, loaded: &mut Loaded) -> Result<()> {
        loaded.database.take_if(|database| !database.scratch);
        if let Some(database) = &loaded.database {
            database.connect().await?.batch_execute(&self.sql()).await?;
        }
        let catalog = &mut loaded.catalog;
        let new =
            self.new.iter().map(|name| Role { name: name.clone(), login: true, ..Role::default() });
        catalog.roles.extend(new);
        let grants = |privileges: &[Privilege]| {
            let grant =
                |role: &String| Grant { grantee: role.clone(), privileges: privileges.to_vec() };
            self.roles.iter().map(grant).collect_vec()
        };
        for relation in
            catalog.relations.iter_mut().filter(|own| self.relations.contains(&own.name))
        {
            relation.grants.extend(grants(&Command::ALL.map(Command::privilege)));
        }
        for sequence in
            catalog.sequences.iter_mut().filter(|own| self.sequences.contains(&own.name))
        {
            sequence.grants.extend(grants(&[Privilege::Usage]));
        }
        let is_used = |name: &str| self.relations.iter().any(|own| own.schema == name);
        for space in catalog.namespaces.iter_mut().filter(|own| is_used(&own.name)) {
            space.grants.extend(grants(&[Privilege::Usage]));
        }
        loaded.assumptions.push(format!(
            "The source gives no role its tenant tables, so {} was taken to be an ordinary role that reads and \
             writes the views, the tables with row security, and the tenant tables but for the list of tenants.",
            self.roles.join(" and ")
        ));
        Ok(())
    }

    pub(crate) fn add_to_witnesses<'a>(&self, witnesses: impl Iterator<Item = &'a mut Witness>) {
        let begun = format!("BEGIN;\n{}", self.sql());
        witnesses.for_each(|own| own.sql = own.sql.replacen("BEGIN;\n", &begun, 1));
    }

    /// Makes each witness bring the roles with it, and asks about them unless the user has named them.
    pub(crate) fn account_for(
        &self,
        model: &Model,
        options: &Options,
        findings: &mut Vec<Finding>,
    ) {
        self.add_to_witnesses(findings.iter_mut().filter_map(|own| own.witness.as_mut()));
        // The grant that we assumed is the one cause of these.
        let unsecured = findings.iter_mut().filter(|own| {
            (own.rule, own.class) == (Rule::RowSecurityOff, Class::Leak) && !own.is_takeover
        });
        for finding in unsecured {
            finding.root.get_or_insert(Root::Privilege(finding.rule, finding.role.clone()));
        }
        for (table, subject) in
            self.withheld.iter().filter(|(_, own)| !model.is_declared(own.0, &own.1))
        {
            let message = format!(
                "{table} has no row security, and the source does not say whether the application's role may use it"
            );
            findings.push(Finding {
                asks: Some(subject.clone()),
                root: Some(Root::Privilege(Rule::NoTenantRole, None)),
                ..Finding::new(Rule::NoTenantRole, Class::Unproven, table, message)
            });
        }
        let is_open = |role: &&String| {
            options.roles.is_empty() && !model.is_declared(Topic::OrdinaryRoles, role)
        };
        let mut names = self.relations.iter().map(ToString::to_string);
        if let (Some(role), Some(first)) = (self.roles.iter().find(is_open), names.next()) {
            let mut message = format!(
                "the source makes no application role, so the policies were judged for an ordinary one, {}",
                ident(role)
            );
            let subject = (Topic::OrdinaryRoles, role.clone());
            let is_denied = model.answers.denies(&subject);
            if is_denied {
                message += "; yours is not like it, and no policy binds a superuser, or an owner unless row security is forced";
            }
            findings.push(Finding {
                affects: names.collect(),
                asks: (!is_denied).then_some(subject),
                ..Finding::new(Rule::NoTenantRole, Class::Unproven, first, message)
            });
        }
    }

    pub(crate) fn roles(&self) -> &[String] {
        &self.roles
    }
}

/// The declaration under which a table without row security need not be examined. An application
/// reads the list of tenants before it knows its tenant.
fn excuse(schema: &Schema, model: &Model, relation: &Relation) -> Option<Subject> {
    let topic = match model.ownership(relation) {
        _ if relation.row_security || !relation.is_table() => return None,
        _ if relation.partition_constraint.is_some() => {
            return Some((Topic::HiddenPartitions, schema.top_parent(relation).name.to_string()));
        }
        _ if model.is_root(relation) => Topic::TrustedTables,
        Ownership::Keyless if names::is_queue(&relation.name.name) => Topic::SharedQueues,
        Ownership::Keyless | Ownership::DeclaredShared => Topic::NoTenantData,
        _ => return None,
    };
    Some((topic, relation.name.to_string()))
}

fn is_used(schema: &Schema, model: &Model, relation: &Relation) -> bool {
    !schema.is_supplied(relation)
        && excuse(schema, model, relation).is_none_or(|own| model.answers.denies(&own))
}

/// The question about a table that is not granted, unless it holds nothing to ask about.
fn withheld(schema: &Schema, model: &Model, table: &Relation) -> Option<(Name, Subject)> {
    let has_data = table.columns.iter().any(|own| !model.is_key(table, &own.name))
        && !names::is_tool_history(&table.name.name)
        && !matches!(model.ownership(table), Ownership::DeclaredShared)
        && (model.is_owned(table) || table.partition_constraint.is_none());
    let subject = excuse(schema, model, table).filter(|own| !model.answers.denies(own))?;
    (has_data && !schema.is_supplied(table)).then(|| (table.name.clone(), subject))
}
