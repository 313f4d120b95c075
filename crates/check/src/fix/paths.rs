//! Remedies for the ways around a table's policies: views, privileges and search paths.

use itertools::Itertools;
use pg_query::NodeRef;

use super::{
    predicate::Lookup,
    remedy::{Choices, Planner, Remedy, Stage},
};
use crate::{
    Finding,
    catalog::{
        CheckOption, Command, Function, Grant, Name, PUBLIC, Privilege, Relation, RelationKind,
        Volatility,
    },
    program::parse::loose_words,
    sql::ident,
};

impl<'a> Planner<'_, 'a> {
    /// The relations that a view reads, through other views too.
    pub(super) fn below(self, view: &Relation) -> Vec<&'a Relation> {
        let mut found: Vec<&'a Relation> = Vec::new();
        let mut queries = view.view.iter().map(|view| view.query.clone()).collect_vec();
        while let Some(query) = queries.pop() {
            let Ok(parsed) = pg_query::parse(&query) else { continue };
            for (node, ..) in parsed.protobuf.nodes() {
                if let NodeRef::RangeVar(name) = node
                    && let Some(relation) = self.schema.relation_in(&name.schemaname, &name.relname)
                    && found.iter().all(|seen| seen.name != relation.name)
                {
                    found.push(relation);
                    let inner =
                        relation.view.iter().filter(|_| relation.kind == RelationKind::View);
                    queries.extend(inner.map(|view| view.query.clone()));
                }
            }
        }
        found
    }

    pub(super) fn view(self, view: &'a Relation) -> Choices {
        let (name, Some(options)) = (&view.name, &view.view) else {
            return self.wall(view);
        };
        let below = self.below(view);
        let views = [view].into_iter().chain(below.iter().copied());
        let views = views.filter(|view| view.kind == RelationKind::View).collect_vec();
        let is_invoker =
            |view: &Relation| view.view.as_ref().is_some_and(|view| view.security_invoker);
        let set =
            |view: &Relation, option: &str| format!("ALTER VIEW {} SET ({option})", view.name);

        let owners = views.iter().filter(|view| !is_invoker(view));
        let title = format!("Make {name} read with its caller's rights.");
        let invoker = Remedy::new(
            Stage::Paths,
            title,
            owners.map(|view| set(view, "security_invoker = true")),
        );
        let title = format!("Make {name} refuse rows that it would not show.");
        let checked = Remedy::new(Stage::Paths, title, [set(view, "check_option = cascaded")]);

        let is_written = self.acting.iter().any(|role| {
            Command::ALL[1..].iter().any(|command| self.schema.may(role, view, command.privilege()))
        });
        let mut choices = vec![invoker];
        choices.extend(
            (is_written && options.check_option != Some(CheckOption::Cascaded)).then_some(checked),
        );
        // Around a subquery a view can no longer be written through.
        if let (Ok(filter), false) = (self.filter(view), is_written) {
            let query = options.query.trim().trim_end_matches(';');
            let sql = format!(
                "CREATE OR REPLACE VIEW {name} WITH (security_barrier = true) AS\nSELECT * FROM (\n{query}\n) unfiltered WHERE {filter}"
            );
            let title = format!("Make {name} show only the tenant's rows.");
            choices.push(Remedy::new(Stage::Paths, title, [sql]));
        }
        choices.extend(self.bound_view(view, &below));
        Ok(choices)
    }

    pub(super) fn barrier(self, view: &Relation) -> Choices {
        let views = [view]
            .into_iter()
            .chain(self.below(view))
            .filter(|view| view.kind == RelationKind::View);
        let sql =
            views.map(|view| format!("ALTER VIEW {} SET (security_barrier = true)", view.name));
        let title = format!("Make {} filter before its caller's conditions run.", view.name);
        Ok(vec![Remedy::new(Stage::Paths, title, sql)])
    }

    /// The test that keeps a view's rows to the tenant, if the view shows the key.
    fn filter(self, view: &Relation) -> Result<String, String> {
        let key = self.model.tenant_keys.iter().find(|key| view.column(key).is_some());
        self.is_own_key(
            view,
            "",
            key.ok_or("it has no tenant column to filter by")?,
            Lookup::Inline,
        )
    }

    /// Puts a filtering view in the place of a materialized one, so that queries go on working.
    pub(super) fn materialized(self, view: &Relation) -> Choices {
        let name = &view.name;
        let revoke = self.revoke(view, &[Privilege::Select]);
        let Ok(filter) = self.filter(view) else {
            return Ok(vec![
                revoke.note("It has no tenant column, so no tenant can be shown a part of it."),
            ]);
        };
        let refreshes = |own: &&Function| {
            let words = loose_words(&own.definition).collect_vec();
            ["refresh", &name.name.to_lowercase()]
                .iter()
                .all(|word| words.iter().any(|own| own == word))
        };
        if let Some(function) = self.schema.catalog.functions.iter().find(refreshes) {
            return Err(format!(
                "{} refreshes it by this name. Rename it there and here, and put a view with the test {filter} in its place",
                function.signature()
            ));
        }
        let stored = Name { name: self.fresh_name(view, &["all"], "tenants"), ..name.clone() };
        let readers = self
            .acting
            .iter()
            .filter(|role| self.schema.granted(role, &view.grants, Privilege::Select));
        let readers = readers.map(|role| ident(role)).join(", ");
        let sql = revoke.steps.iter().map(|step| step.sql.clone()).chain([
            format!("ALTER MATERIALIZED VIEW {name} RENAME TO {}", ident(&stored.name)),
            format!("CREATE VIEW {name} WITH (security_barrier = true) AS\n    SELECT * FROM {stored} WHERE {filter}"),
            format!("GRANT SELECT ON {name} TO {readers}"),
        ]);
        let title = format!("Put a view that shows only the tenant's rows in the place of {name}.");
        let note = format!("Refresh it, and read it across tenants, by its new name: {stored}");
        Ok(vec![Remedy::new(Stage::Paths, title, sql).note(note), revoke])
    }

    /// Those through whom a tenant-facing role holds one of `privileges`.
    pub(super) fn grantees<'g>(
        self,
        grants: impl Iterator<Item = &'g Grant>,
        privileges: &[Privilege],
    ) -> String {
        let giving = grants.filter(|grant| {
            grant.privileges.iter().any(|privilege| privileges.contains(privilege))
                && self.acting.iter().any(|role| self.schema.inherits(role, &grant.grantee))
        });
        let name = |grant: &Grant| {
            if grant.grantee == PUBLIC { "PUBLIC".into() } else { ident(&grant.grantee) }
        };
        giving.map(name).unique().join(", ")
    }

    pub(super) fn revoke(self, relation: &Relation, privileges: &[Privilege]) -> Remedy {
        let grants =
            relation.grants.iter().chain(relation.columns.iter().flat_map(|column| &column.grants));
        let (from, what) = (self.grantees(grants, privileges), privileges.iter().join(", "));
        let sql =
            (!from.is_empty()).then(|| format!("REVOKE {what} ON {} FROM {from}", relation.name));
        Remedy::new(
            Stage::Paths,
            format!("Take {what} on {} from the tenants.", relation.name),
            sql,
        )
        .taking(format!("{from} can no longer use {what} on"), &relation.name)
    }

    /// Keeps tenants from writing a table or column that marks staff, and leaves them the other columns.
    pub(super) fn protect_mark(self, mark: &str) -> Choices {
        const WRITES: [Privilege; 2] = [Privilege::Insert, Privilege::Update];
        if let Some(table) = self.schema.reported(mark) {
            return Ok(vec![self.revoke(table, &WRITES)]);
        }
        let mut columns = self
            .schema
            .tables()
            .flat_map(|table| table.columns.iter().map(move |own| (table, own)));
        let found = columns.find(|(table, own)| format!("{}.{}", table.name, own.name) == mark);
        let (table, marked) = found.ok_or("its mark of staff is not in the schema")?;
        let mut sql =
            self.revoke(table, &WRITES).steps.into_iter().map(|step| step.sql).collect_vec();
        for (role, privilege) in self.acting.iter().cartesian_product(WRITES) {
            let kept = table.columns.iter().filter(|own| {
                own.name != marked.name && self.schema.may_on_column(role, table, own, privilege)
            });
            let kept = kept.map(|own| ident(&own.name)).join(", ");
            sql.extend((!kept.is_empty()).then(|| {
                format!("GRANT {privilege} ({kept}) ON {} TO {}", table.name, ident(role))
            }));
        }
        let remedy = Remedy {
            narrows: Some(table.name.to_string()),
            ..Remedy::new(Stage::Roles, format!("Keep tenants from writing {mark}."), sql)
        };
        let note = "A statement that names that column now fails. Grant each new column of the table to tenants by name.";
        Ok(vec![
            remedy
                .note(note)
                .taking("No session of a tenant-facing role, not even staff's, can write", mark),
        ])
    }

    /// Resolves the functions' names in fixed schemas, with temporary tables last.
    pub(super) fn pin_path(self, finding: &Finding) -> Choices {
        let overloads = finding.objects().flat_map(|name| self.functions(name)).collect_vec();
        let name = overloads.iter().map(|function| &function.name).dedup().join(" and ");
        let sql = overloads.iter().map(|function| {
            let pinned = function.settings.get("search_path").map_or("public", String::as_str);
            let schemas = crate::sql::path_names(pinned)
                .filter(|own| !["pg_temp", ""].contains(&own.as_str()));
            let schemas = schemas.map(|own| ident(&own)).pad_using(1, |_| "pg_catalog".to_owned());
            let path = schemas.chain(["pg_temp".to_owned()]).join(", ");
            format!("ALTER ROUTINE {} SET search_path = {path}", function.signature())
        });
        let pin = Remedy::new(Stage::Paths, format!("Fix where {name} looks its names up."), sql)
            .taking(
                "A caller's own tables and types can no longer take the place of those in",
                &name,
            );
        let closes = self.schema.catalog.namespaces.iter().filter_map(|space| {
            let from = self.grantees(space.grants.iter(), &[Privilege::Create]);
            (!from.is_empty())
                .then(|| format!("REVOKE CREATE ON SCHEMA {} FROM {from}", ident(&space.name)))
        });
        let sql = pin.steps.iter().map(|step| step.sql.clone()).chain(closes);
        let title =
            format!("Fix where {name} looks its names up, and keep tenants from creating objects.");
        let both = Remedy::new(Stage::Paths, title, sql);
        Ok(vec![pin, both])
    }
}

pub(super) fn stabilise(overloads: &[&Function], name: &str) -> Remedy {
    let sql = overloads
        .iter()
        .filter(|function| function.volatility == Volatility::Immutable)
        .map(|function| format!("ALTER FUNCTION {} STABLE", function.signature()));
    Remedy::new(Stage::Paths, format!("Keep the result of {name} out of cached plans."), sql)
}

pub(super) fn not_leakproof(overloads: &[&Function], name: &str) -> Remedy {
    let marked = overloads.iter().filter(|function| function.leakproof);
    let sql =
        marked.map(|function| format!("ALTER FUNCTION {} NOT LEAKPROOF", function.signature()));
    Remedy::new(
        Stage::Paths,
        format!("Run {name} only on rows that row security has admitted."),
        sql,
    )
    .note("A query that calls it may no longer use an index on it.")
}

impl Planner<'_, '_> {
    /// `UPDATE` allows `nextval` too, so `USAGE` takes its place.
    pub(super) fn keep_from_setting(self, finding: &Finding) -> Option<Remedy> {
        let sequence = self.schema.catalog.sequences.iter().find(|own| {
            let object = own.feeds.first().map_or(&own.name, |(table, _)| table);
            finding.part.as_ref() == Some(&own.name.name) && object.to_string() == finding.object
        })?;
        let name = &sequence.name;
        let holders = self.grantees(sequence.grants.iter(), &[Privilege::Update]);
        if holders.is_empty() {
            return None;
        }
        let sql = [
            format!("REVOKE UPDATE ON SEQUENCE {name} FROM {holders}"),
            format!("GRANT USAGE ON SEQUENCE {name} TO {holders}"),
        ];
        Some(Remedy::new(Stage::Paths, format!("Keep tenants from setting {name}."), sql))
    }
}
