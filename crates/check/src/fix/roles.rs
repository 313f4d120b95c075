//! Remedies for the tenant-facing role itself: making one, and taking its powers away.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::remedy::{Choices, Planner, Remedy, Stage, Step};
use crate::{
    Context,
    catalog::{Command, Grant, PUBLIC, Privilege, Relation, RelationKind},
    options::Input,
    sql::{dollar_quoted, ident, literal},
};

/// Predefined roles that lead around row security.
const SERVER_ROLES: [&str; 4] = [
    "pg_read_all_data",
    "pg_read_server_files",
    "pg_write_server_files",
    "pg_execute_server_program",
];

impl Planner<'_, '_> {
    /// A role with the privileges on tenant tables that an application needs.
    pub(super) fn first_role(self) -> Choices {
        if self.schema.tables().any(|table| table.row_security && self.model.is_owned(table)) {
            return Err(
                "a migration must name your application's role, and the source makes none. Run fix again with --role NAME, or on a database that has the grants"
                    .into(),
            );
        }
        if self.binding_notes().is_empty() {
            return Err("no setting is known to hold the tenant; name one with --context".into());
        }
        let existing = self.model.roles.first().map(ToString::to_string);
        let name = existing.clone().unwrap_or_else(|| self.unused_role("app_tenant"));
        let role = ident(&name);
        let title = format!("Give the application a role, {role}, that row security will bind.");
        let mut remedy = Remedy::new(
            Stage::Roles,
            title,
            existing.is_none().then(|| create_role(&name)),
        )
        .taking(
            "The application can no longer work without naming its tenant in each transaction",
            "",
        );

        let is_used = |relation: &&Relation| match &relation.view {
            Some(_) => self.is_tenant_view(relation),
            None => self.model.is_owned(relation) && relation.partition_constraint.is_none(),
        };
        let used = self
            .schema
            .catalog
            .relations
            .iter()
            .filter(|relation| !relation.extension)
            .filter(is_used);
        let privileges = |relation: &Relation| match relation.is_table() {
            true => Command::ALL.map(Command::privilege).to_vec(),
            false => vec![Privilege::Select],
        };
        remedy.steps.extend(grants(&name, used.map(|relation| (relation, privileges(relation)))));

        remedy.notes.push(format!(
            "Connect as a login that owns nothing and is a member of it: GRANT {role} TO your_login;"
        ));
        let left = self
            .schema
            .catalog
            .relations
            .iter()
            .filter(|relation| !relation.extension && relation.parents.is_empty());
        let left =
            left.filter(|relation| !is_used(relation)).map(|relation| &relation.name).join(", ");
        if !left.is_empty() {
            remedy.notes.push(format!(
                "Nothing is granted on these, which no policy can divide by tenant: {left}"
            ));
        }
        Ok(vec![remedy])
    }

    /// What an application must do once policies read the context; nothing if it is no setting.
    pub(super) fn binding_notes(self) -> Vec<String> {
        let Ok(Context { input: Input::Setting { name, path }, indirect: false }) = self.context()
        else {
            return Vec::new();
        };
        let value = path.iter().rev().fold("$1::text".to_owned(), |inner, key| {
            format!("json_build_object({}, {inner})", literal(key))
        });
        let value = if path.is_empty() { "$1".to_owned() } else { format!("{value}::text") };
        vec![
            "Before you apply this, make the application begin every transaction by naming the \
             tenant of the verified credential. A session that does not will see no rows."
                .into(),
            format!("  BEGIN; SELECT set_config({}, {value}, true); ...; COMMIT;", literal(name)),
            "Keep the application's own tenant filters. Forced row security binds the tables' \
             owner too, so work across tenants, such as a backfill, needs a role with BYPASSRLS."
                .into(),
        ]
    }

    /// Whether a view reads tenant tables only, so that invoker rights will suffice for it.
    fn is_tenant_view(self, view: &Relation) -> bool {
        let below = self.below(view);
        view.kind == RelationKind::View
            && !below.is_empty()
            && below
                .iter()
                .all(|relation| self.model.is_owned(relation) || relation.kind == view.kind)
    }

    fn unused_role(self, stem: &str) -> String {
        let mut names =
            std::iter::once(stem.to_owned()).chain((2..).map(|number| format!("{stem}_{number}")));
        names.find(|name| self.schema.role(name).is_none()).unwrap_or_default()
    }

    /// Takes away the attributes, memberships and ownerships that lead around row security, and
    /// grants outright the ordinary privileges that came with them. Memberships of `staff` go too.
    pub(super) fn demote(self, name: &str, staff: &[&str]) -> Choices {
        let (schema, catalog) = (self.schema, self.schema.catalog);
        let role = schema.role(name).ok_or("the role is not in the schema")?;
        if role.superuser && (name == catalog.reader || name == "postgres") {
            return Err(
                "the application connects as the administrator; give it a role of its own".into()
            );
        }
        let who = ident(name);
        let title = match staff {
            [] => format!("Leave {who} no way around row security."),
            _ => format!(
                "Keep {who} from becoming {}.",
                staff.iter().map(|own| ident(own)).join(" or ")
            ),
        };
        let mut remedy = Remedy::new(Stage::Roles, title, []);
        let mut sql = Vec::new();
        let attributes = role.powers().map(|power| format!("NO{power}")).join(" ");
        if !attributes.is_empty() {
            sql.push(format!("ALTER ROLE {who} {attributes}"));
        }
        let is_powerful = |other: &str| {
            SERVER_ROLES.contains(&other)
                || staff.contains(&other)
                || schema.role(other).is_some_and(|other| other.powers().next().is_some())
                || !self.possessions(other).is_empty()
        };
        let leads_to_power = |group: &&str| {
            let mut roles = catalog.roles.iter().map(|other| other.name.as_str());
            let switchable = schema.can_become(group);
            roles.any(|other| {
                (switchable.contains(other) || schema.inherits(group, other)) && is_powerful(other)
            })
        };
        let (cut, kept): (Vec<_>, Vec<_>) =
            role.member_of.iter().map(|group| group.role.as_str()).partition(leads_to_power);
        sql.extend(cut.iter().map(|group| format!("REVOKE {} FROM {who}", ident(group))));

        let possessions = self.possessions(name);
        if !possessions.is_empty() {
            let heir = self.unused_role(&format!("{name}_owner"));
            sql.push(create_role(&heir));
            sql.extend(
                possessions.iter().map(|thing| format!("ALTER {thing} OWNER TO {}", ident(&heir))),
            );
            remedy
                .notes
                .push(format!("From now on, run migrations as a member of {}.", ident(&heir)));
        }
        remedy.steps.extend(sql.into_iter().map(Step::new));

        let survives = |grants: &[Grant], owner: &str, privilege| {
            grants.iter().filter(|grant| grant.privileges.contains(&privilege)).any(|grant| {
                let to = grant.grantee.as_str();
                (to == name && owner != name)
                    || kept.iter().any(|group| schema.inherits(group, to))
                    || to == PUBLIC
            })
        };
        let reads_all = schema.inherits(name, "pg_read_all_data");
        let lost = catalog.relations.iter().filter(|relation| !relation.extension).filter_map(
            |relation| {
                let privileges =
                    Command::ALL.map(Command::privilege).into_iter().filter(|privilege| {
                        schema.may_use(name, &relation.name.schema)
                            && (schema.granted(name, &relation.grants, *privilege)
                                || reads_all && *privilege == Privilege::Select)
                            && !survives(&relation.grants, &relation.owner, *privilege)
                    });
                Some((relation, privileges.collect_vec()))
                    .filter(|(_, privileges)| !privileges.is_empty())
            },
        );
        remedy.steps.extend(grants(name, lost));
        if reads_all {
            remedy
                .notes
                .push("From now on, grant it SELECT on each new table that it reads.".into());
        }
        let owned_functions = catalog.functions.iter().filter(|function| {
            !function.extension
                && !role.superuser
                && schema.may_call(name, function)
                && !survives(&function.grants, &function.owner, Privilege::Execute)
        });
        remedy.steps.extend(owned_functions.map(|function| {
            Step::new(format!("GRANT EXECUTE ON ROUTINE {} TO {who}", function.signature()))
        }));
        let spaces = catalog.namespaces.iter().filter(|space| space.owner == name);
        remedy.steps.extend(spaces.map(|space| {
            Step::shared(format!("GRANT USAGE ON SCHEMA {} TO {who}", ident(&space.name)))
        }));

        // Policies that did not bind the role may not admit it either.
        for table in schema
            .tables()
            .filter(|table| table.row_security && !schema.row_security_binds(name, table))
        {
            remedy.steps.extend(self.admission(table).into_iter().map(Step::new));
        }
        Ok(vec![remedy])
    }

    /// What `role` owns, as `ALTER` names it.
    fn possessions(self, role: &str) -> Vec<String> {
        let catalog = self.schema.catalog;
        let database = (catalog.database.owner == role)
            .then(|| format!("DATABASE {}", ident(&catalog.database.name)));
        let spaces = catalog.namespaces.iter().filter(|space| space.owner == role);
        let relations = catalog.relations.iter().filter(|relation| relation.owner == role);
        let functions = catalog.functions.iter().filter(|function| function.owner == role);
        let types = catalog.types.iter().filter(|ty| ty.owner == role);
        database
            .into_iter()
            .chain(spaces.map(|space| format!("SCHEMA {}", ident(&space.name))))
            .chain(relations.map(|relation| format!("TABLE {}", relation.name)))
            .chain(functions.map(|function| format!("ROUTINE {}", function.signature())))
            .chain(types.map(|ty| format!("TYPE {}", ty.name)))
            .collect()
    }
}

/// Roles belong to the cluster, where another database's run of this migration may have made it.
pub(super) fn create_role(name: &str) -> String {
    let body = format!(
        "BEGIN CREATE ROLE {} NOLOGIN; EXCEPTION WHEN duplicate_object THEN NULL; END",
        ident(name)
    );
    format!("DO {}", dollar_quoted(&body))
}

/// Grants with the schemas and sequences that they need.
pub(super) fn grants<'r>(
    role: &str,
    wanted: impl Iterator<Item = (&'r Relation, Vec<Privilege>)>,
) -> Vec<Step> {
    let mut objects = BTreeMap::<String, Vec<String>>::new();
    let mut spaces = Vec::new();
    for (relation, privileges) in wanted {
        spaces.push(ident(&relation.name.schema));
        objects
            .entry(format!("{} ON", privileges.iter().join(", ")))
            .or_default()
            .push(relation.name.to_string());
        let defaults = relation.columns.iter().filter_map(|column| column.default.as_deref());
        let sequences = defaults
            .filter_map(|default| default.split_once("nextval('")?.1.split_once("'::regclass"));
        for (sequence, _) in sequences.filter(|_| privileges.contains(&Privilege::Insert)) {
            objects
                .entry("USAGE ON SEQUENCE".into())
                .or_default()
                .push(sequence.replace("''", "'"));
        }
    }
    let role = ident(role);
    let usage = spaces
        .into_iter()
        .unique()
        .map(|space| Step::shared(format!("GRANT USAGE ON SCHEMA {space} TO {role}")));
    let rest = objects.into_iter().map(|(what, names)| {
        Step::new(format!(
            "GRANT {what}\n    {}\n    TO {role}",
            names.iter().unique().join(",\n    ")
        ))
    });
    usage.chain(rest).collect()
}
