//! Remedies that put the tenant key into foreign keys and unique constraints.

use itertools::Itertools;

use super::remedy::{Choices, Planner, Remedy, Stage, Step};
use crate::{
    catalog::{Action, ForeignKey, Index, Name, Relation, RelationKind},
    sql::ident,
};

impl Planner<'_, '_> {
    pub(super) fn reference(self, table: &Relation, key: &ForeignKey) -> Choices {
        let parent =
            self.schema.relation(&key.parent).ok_or("its parent table is not in the schema")?;
        let published = self.model.publications(parent);
        if published.iter().any(|own| !own.is_declared || !own.is_direct) {
            return Err(format!(
                "rows may be meant to refer to the published rows of {}",
                parent.name
            ));
        }
        let mut choices = Vec::new();
        if let (Some(own), Some(theirs)) = (self.model.key(table), self.model.key(parent)) {
            match key.parent_columns.iter().position(|column| column == theirs) {
                Some(_) if key.columns.len() == 1 => {
                    return Err("the column names a second tenant, which may be meant".into());
                }
                Some(scope) => choices.extend(self.null_guard(table, key, scope)),
                None if self.shared_rows(parent, "").is_empty() && published.is_empty() => {
                    choices.push(self.composite(table, key, parent, own, theirs));
                }
                None => {}
            }
        }
        let obstacles = choices.first().and_then(|first| first.obstacles.clone());
        match self.reference_policy(table, key) {
            Ok(policies) => {
                choices.extend(
                    policies
                        .into_iter()
                        .map(|policy| Remedy { obstacles: obstacles.clone(), ..policy }),
                );
            }
            Err(reason) if choices.is_empty() => return Err(reason),
            Err(_) => {}
        }
        Ok(choices)
    }

    fn composite(
        self,
        table: &Relation,
        key: &ForeignKey,
        parent: &Relation,
        own: &str,
        theirs: &str,
    ) -> Remedy {
        let (name, above) = (&table.name, &parent.name);
        let (columns, targets) = (with(own, &key.columns), with(theirs, &key.parent_columns));
        let title = format!("Make {} on {name} hold both rows to one tenant.", ident(&key.name));
        let mut remedy = Remedy::new(Stage::References, title, []);
        remedy.steps.extend(self.unique_target(parent, &targets));

        let on_delete = match key.on_delete {
            Action::SetNull | Action::SetDefault => {
                format!("{} ({})", spell(key.on_delete), list(&key.reset_on_delete))
            }
            other => spell(other).to_owned(),
        };
        // ON UPDATE takes no column list, and a NULL key switches the new constraint off.
        let resets = matches!(key.on_update, Action::SetNull | Action::SetDefault);
        let keeps_old = resets
            || key.match_full && key.columns.len() > 1
            || table.column(own).is_some_and(|own| !own.not_null);
        let mut definition =
            format!("FOREIGN KEY ({}) REFERENCES {above} ({})", list(&columns), list(&targets));
        if key.on_update != Action::Nothing && !resets {
            definition += &format!(" ON UPDATE {}", spell(key.on_update));
        }
        if key.on_delete != Action::Nothing {
            definition += &format!(" ON DELETE {on_delete}");
        }
        if key.deferrable {
            let is_deferred = key.definition.contains(" INITIALLY DEFERRED");
            definition +=
                if is_deferred { " DEFERRABLE INITIALLY DEFERRED" } else { " DEFERRABLE" };
        }
        let (old, new) = (ident(&key.name), ident(&self.fresh_name(table, &[&key.name], "tenant")));
        let mut step = add_constraint(table, &new, &definition);
        if !keeps_old {
            step.sql = format!(
                "ALTER TABLE {name} DROP CONSTRAINT {old},\n    ADD CONSTRAINT {old} {definition}"
            );
            step.online = step.online.map(|added| {
                format!("{added};\nALTER TABLE {name} DROP CONSTRAINT {old};\nALTER TABLE {name} RENAME CONSTRAINT {new} TO {old}")
            });
        }
        remedy.steps.push(step);

        let pairs = key.columns.iter().zip(&key.parent_columns);
        let join = pairs
            .map(|(own, theirs)| format!("p.{} = c.{}", ident(theirs), ident(own)))
            .join(" AND ");
        let (own, theirs) = (ident(own), ident(theirs));
        let differs = format!("c.{own} IS NOT NULL AND p.{theirs} IS DISTINCT FROM c.{own}");
        remedy.obstacles =
            Some(format!("SELECT c.* FROM {name} c JOIN {above} p ON {join} WHERE {differs};"));
        remedy.validates = vec![name.clone(), above.clone()];
        remedy
    }

    /// The unique index that a composite key refers to, unless the parent has it.
    fn unique_target(self, parent: &Relation, columns: &[String]) -> Option<Step> {
        let serves = |index: &Index| {
            index.unique
                && !index.deferrable
                && index.predicate.is_none()
                && index
                    .columns()
                    .is_some_and(|own| own.into_iter().sorted().eq(columns.iter().sorted()))
        };
        if parent.indexes.iter().any(serves) {
            return None;
        }
        let name =
            self.fresh_name(parent, &columns.iter().map(String::as_str).collect_vec(), "key");
        let rest = format!("IF NOT EXISTS {} ON {} ({})", ident(&name), parent.name, list(columns));
        let online = is_plain(parent).then(|| format!("CREATE UNIQUE INDEX CONCURRENTLY {rest}"));
        Some(Step { online, ..Step::shared(format!("CREATE UNIQUE INDEX {rest}")) })
    }

    /// Keeps a NULL in the scope column from switching a composite key off.
    fn null_guard(self, table: &Relation, key: &ForeignKey, scope: usize) -> Option<Remedy> {
        let scope = key
            .columns
            .get(scope)
            .filter(|name| table.column(name).is_some_and(|own| !own.not_null))?;
        let others = key.columns.iter().filter(|column| *column != scope);
        let unset = others.map(|column| format!("{} IS NULL", ident(column))).join(" AND ");
        let test = format!("{} IS NOT NULL OR {unset}", ident(scope));
        let name = ident(&self.fresh_name(table, &[scope], "set"));
        let title =
            format!("Keep a NULL from switching off {} on {}.", ident(&key.name), table.name);
        Some(Remedy {
            steps: vec![add_constraint(table, &name, &format!("CHECK ({test})"))],
            obstacles: Some(format!("SELECT * FROM {} WHERE NOT ({test});", table.name)),
            ..Remedy::new(Stage::References, title, [])
        })
    }

    /// Whether rows are looked up by the index before their tenant is known.
    fn is_credential(self, table: &Relation, index: &Index) -> bool {
        let [key] = index.keys.as_slice() else { return false };
        let fold = |name: &str| name.to_lowercase().replace('_', "");
        let is_secret =
            |name: &str| ["token", "secret", "apikey"].iter().any(|word| fold(name).contains(word));
        let is_value = ["value", "key", "hash", "digest"]
            .iter()
            .any(|word| fold(&key.expression).contains(word));
        let mut links = self.model.links.iter().filter(|link| link.table.name == table.name);
        is_secret(&key.expression)
            || is_value && is_secret(&table.name.name)
            || links.any(|link| key.column.as_deref() == Some(link.column))
    }

    /// For a constraint that tells of other tenants' rows.
    pub(super) fn clash(self, table: &Relation, index: &Index) -> Choices {
        // A policy refuses another tenant's parent before the index sees the row, and the key stays as it is.
        let columns = index.columns().unwrap_or_default();
        let references = table.foreign_keys.iter().filter(|key| {
            let own = key.columns.iter().filter(|own| !self.model.is_key(table, own)).collect_vec();
            !own.is_empty()
                && own.iter().all(|own| columns.contains(&own.as_str()))
                && self.schema.relation(&key.parent).is_some_and(|parent| {
                    self.model.is_owned_by_tenant(parent)
                        && self.model.publications(parent).is_empty()
                })
        });
        let policies = references
            .filter(|_| table.row_security)
            .filter_map(|key| self.reference_policy(table, key).ok());
        let policies = policies.flatten().collect_vec();
        match self.per_tenant(table, index) {
            Err(reason) if policies.is_empty() => Err(reason),
            wider => Ok(policies.into_iter().chain(wider.into_iter().flatten()).collect()),
        }
    }

    /// Makes a unique or exclusion constraint hold within each tenant. No existing row can break that.
    fn per_tenant(self, table: &Relation, index: &Index) -> Choices {
        if self.model.is_root(table) {
            return Err("the value tells tenants apart, so it has to be unique among them".into());
        }
        if self.is_credential(table, index) {
            return Err("the value is a credential, which must not open two tenants".into());
        }
        let key =
            self.model.key(table).ok_or("the table has no tenant key to put in the constraint")?;
        if table.column(key).is_some_and(|key| !key.not_null) {
            return Err(format!(
                "rows whose {} is NULL would no longer be held unique",
                ident(key)
            ));
        }
        if index.keys.iter().any(|own| own.column.as_deref() == Some(key)) {
            return Err("it has the tenant in it already, and sees a row for another tenant before that is refused".into());
        }
        let mut upserts = self.meant.upserts.iter().filter(|_| !index.is_exclusion());
        if let Some(upsert) = upserts.find(|own| own.needs(table, index, key)) {
            return Err(format!(
                "an ON CONFLICT in {} names this key, and would fail. Add {} to both in one release",
                upsert.place,
                ident(key)
            ));
        }
        let (name, old) = (&table.name, ident(&index.name));
        let title = format!("Make {old} on {name} hold within each tenant.");
        let mut remedy = Remedy::new(Stage::Constraints, title, []);
        if index.is_exclusion() {
            let definition =
                index.definition.replacen('(', &format!("({} WITH =, ", ident(key)), 1);
            if index.method == "gist" {
                remedy.steps.push(Step::shared("CREATE EXTENSION IF NOT EXISTS btree_gist".into()));
            }
            remedy.steps.push(Step::new(replace_constraint(table, &old, &definition)));
            return Ok(vec![
                remedy.note("An exclusion constraint locks the table while it is built."),
            ]);
        }

        let interim = ident(&self.fresh_name(table, &[&index.name], "new"));
        let in_schema = |bare: &str| format!("{}.{bare}", ident(&name.schema));
        let opening = if index.constraint { "(" } else { " USING btree (" };
        let (head, keys) =
            index.definition.split_once(opening).ok_or("its definition is not understood")?;
        let keys = format!("({}, {keys}", ident(key));
        remedy.steps.push(if index.constraint {
            let (columns, timing) = keys.split_at(keys.find(" DEFERRABLE").unwrap_or(keys.len()));
            let kind = if index.primary { "PRIMARY KEY" } else { "UNIQUE" };
            let nulls = if index.nulls_not_distinct { " NULLS NOT DISTINCT" } else { "" };
            let online = format!(
                "CREATE UNIQUE INDEX CONCURRENTLY {interim} ON {name} {columns}{nulls};\n{}",
                replace_constraint(table, &old, &format!("{kind} USING INDEX {interim}{timing}"))
            );
            Step { online: is_plain(table).then_some(online), ..Step::new(replace_constraint(table, &old, &format!("{head}{keys}"))) }
        } else {
            let online = format!(
                "CREATE UNIQUE INDEX CONCURRENTLY {interim} ON {name} {keys};\nDROP INDEX CONCURRENTLY {};\nALTER INDEX {} RENAME TO {old}",
                in_schema(&old),
                in_schema(&interim)
            );
            let sql = format!("DROP INDEX {};\nCREATE UNIQUE INDEX {old} ON {name} {keys}", in_schema(&old));
            Step { online: is_plain(table).then_some(online), ..Step::new(sql) }
        });
        let columns = index.keys.iter().map(|key| &key.expression).join(", ");
        let takes = "Two tenants can hold the same value, and an ON CONFLICT that leaves the tenant out fails, for";
        remedy = remedy.taking(takes, format!("{name} ({columns})"));
        remedy.notes.push(format!(
            "ON CONFLICT and look-ups by ({columns}) alone must now name {} too.",
            ident(key)
        ));
        Ok(vec![remedy])
    }
}

/// A partitioned table takes neither `CONCURRENTLY` nor, before PostgreSQL 18, `NOT VALID`.
fn is_plain(table: &Relation) -> bool {
    table.kind == RelationKind::Table
}

fn add_constraint(table: &Relation, name: &str, definition: &str) -> Step {
    let on: &Name = &table.name;
    let sql = format!("ALTER TABLE {on}\n    ADD CONSTRAINT {name} {definition}");
    let online = is_plain(table)
        .then(|| format!("{sql} NOT VALID;\nALTER TABLE {on} VALIDATE CONSTRAINT {name}"));
    Step { online, ..Step::new(sql) }
}

fn replace_constraint(table: &Relation, name: &str, definition: &str) -> String {
    format!(
        "ALTER TABLE {} DROP CONSTRAINT {name},\n    ADD CONSTRAINT {name} {definition}",
        table.name
    )
}

fn with(first: &str, rest: &[String]) -> Vec<String> {
    [&[first.to_owned()], rest].concat()
}

fn list(columns: &[String]) -> String {
    columns.iter().map(|column| ident(column)).join(", ")
}

fn spell(action: Action) -> &'static str {
    match action {
        Action::Nothing => "NO ACTION",
        Action::Restrict => "RESTRICT",
        Action::Cascade => "CASCADE",
        Action::SetNull => "SET NULL",
        Action::SetDefault => "SET DEFAULT",
    }
}
