//! The conformance rules for roles, policies and functions. `keys` has those for keys and indexes.

use itertools::Itertools;

use super::{Rule, keys};
use crate::{
    Access, Class, Finding,
    catalog::{Command, Function, PUBLIC, Privilege, Relation, Schema},
    model::{Model, Ownership},
    prove::ask::{self, Denials, Rows},
    sql::{ident, literal},
    threads,
};

/// Checks the conformance rules.
pub(crate) fn conformance(schema: &Schema, model: &Model) -> Vec<Finding> {
    let mut audit = Audit { schema, model, findings: Vec::new() };
    for role in &model.roles {
        audit.role(role);
    }
    let tables = schema.tables().filter(|table| !table.extension).collect_vec();
    let of_tables = threads::map(&tables, |table| {
        let mut audit = Audit { schema, model, findings: Vec::new() };
        audit.table(table);
        audit.findings
    });
    audit.findings.extend(of_tables.into_iter().flatten());
    for function in &schema.catalog.functions {
        if function.definer && !function.extension {
            audit.definer(function);
        }
    }
    audit.sql_only_paths();
    audit.findings
}

pub(super) struct Audit<'s, 'a> {
    pub schema: &'s Schema<'a>,
    pub model: &'s Model<'a>,
    findings: Vec<Finding>,
}

impl Audit<'_, '_> {
    pub(super) fn report(
        &mut self,
        rule: Rule,
        object: impl ToString,
        part: Option<&str>,
        message: String,
    ) {
        let finding = Finding::new(rule, Class::Conformance, object, message);
        self.findings.push(Finding { part: part.map(str::to_owned), ..finding });
    }

    fn report_for(&mut self, role: &str, rule: Rule, object: impl ToString, message: String) {
        let finding = Finding::new(rule, Class::Conformance, object, message);
        self.findings.push(Finding { role: Some(role.to_owned()), ..finding });
    }

    fn sql_only_paths(&mut self) {
        let Self { schema, model, .. } = *self;
        let is_open = |table: &&Relation| {
            model.roles.iter().any(|role| {
                schema.inherits(role, &table.owner)
                    || [Privilege::Truncate, Privilege::Trigger]
                        .iter()
                        .any(|own| schema.reaches(role, table, *own))
            })
        };
        let tables =
            schema.tables().filter(|table| model.access == Access::Api && model.is_owned(table));
        let affects = tables.filter(is_open).map(|table| table.name.to_string()).collect_vec();
        if let Some(first) = model.roles.first().filter(|_| !affects.is_empty()) {
            let message = "tenant-facing roles hold TRUNCATE, TRIGGER or ownership on tenant tables, \
                which only raw SQL can use";
            let finding =
                Finding::new(Rule::SqlOnlyPath, Class::Conformance, ident(first), message);
            self.findings.push(Finding { affects, ..finding });
        }
    }

    fn role(&mut self, role: &str) {
        let schema = self.schema;
        let switchable = schema.can_become(role);
        let mut faults = Vec::new();
        for other in switchable.iter().filter_map(|name| schema.role(name)) {
            if let Some(attribute) = other.powers().next() {
                faults.push(match other.name == role {
                    true => format!("has {attribute}"),
                    false => format!("can become {}, which has {attribute}", ident(&other.name)),
                });
            }
        }
        let owned = schema
            .tables()
            .filter(|table| switchable.iter().any(|other| schema.inherits(other, &table.owner)))
            .collect_vec();
        match owned.as_slice() {
            [] => {}
            [table] => faults.push(format!("acts as the owner of {}", table.name)),
            all => faults.push(format!("acts as the owner of {} tables", all.len())),
        }
        if !faults.is_empty() {
            let message = format!("{} {}", ident(role), faults.join(" and "));
            self.report_for(role, Rule::PrivilegedRole, ident(role), message);
        }
    }

    /// The commands for which `role` holds a privilege on the table.
    fn commands(&self, role: &str, table: &Relation) -> Vec<Command> {
        let held = |command: &Command| self.schema.reaches(role, table, command.privilege());
        Command::ALL.into_iter().filter(held).collect()
    }

    fn table(&mut self, table: &Relation) {
        let model = self.model;
        let name = &table.name;
        let is_reached = model.roles.iter().any(|role| !self.commands(role, table).is_empty());
        // A partition's columns, keys and checks are its parent's, and are reported there.
        let is_partition = table.partition_constraint.is_some();
        match model.ownership(table) {
            Ownership::DeclaredShared => return,
            _ if is_partition => {}
            Ownership::Keyed(columns) => {
                let columns = columns.iter().filter_map(|column| table.column(column));
                for column in columns.take(1).filter(|column| !column.not_null) {
                    let message = format!("{name}.{} can be NULL", ident(&column.name));
                    self.report(Rule::TenantKeyNullable, name, None, message);
                }
                if is_reached {
                    self.shared_value(table);
                }
            }
            _ => {
                self.report(Rule::TenantKeyMissing, name, None, format!("{name} has no tenant key"))
            }
        }
        keys::check(self, table);
        if !model.is_owned(table) || (is_partition && !is_reached) {
            return;
        }
        if !table.row_security || !table.force_row_security {
            let lack = if table.row_security { "does not force" } else { "has not enabled" };
            let message = format!("{name} {lack} row security");
            self.report(Rule::RowSecurityNotForced, name, None, message);
        }
        for role in &model.roles {
            if self.schema.row_security_binds(role, table) {
                self.policies(role, table);
            }
        }
    }

    fn denies(
        &self,
        role: &str,
        table: &Relation,
        command: Command,
        rows: Rows,
        wall: bool,
    ) -> bool {
        Denials::new(self.schema, self.model, role, table, rows).under(command, wall)
    }

    fn has_policy(&self, role: &str, table: &Relation, command: Command, permissive: bool) -> bool {
        self.schema
            .policies(role, table, command)
            .iter()
            .any(|policy| policy.permissive == permissive)
    }

    fn policies(&mut self, role: &str, table: &Relation) {
        let (name, who) = (&table.name, ident(role));
        let held = self.commands(role, table);
        let mut foreign = Denials::new(self.schema, self.model, role, table, Rows::OtherTenants);
        let mut unbound =
            Denials::new(self.schema, self.model, role, table, Rows::AnyWithoutContext);
        let unwalled = |command: &&Command| {
            !self.has_policy(role, table, **command, false) || !foreign.under(**command, true)
        };
        let open = |command: &&Command| {
            self.has_policy(role, table, **command, true) && !unbound.under(**command, false)
        };
        let unadmitted = |command: &&Command| !self.has_policy(role, table, **command, true);
        let ungranted = |command: &&Command| {
            !held.contains(command)
                && table.policies.iter().any(|policy| {
                    policy.permissive
                        && policy.command == Some(**command)
                        && policy.roles.iter().any(|to| to == role)
                })
        };
        let faults = [
            (
                Rule::NoRestrictivePolicy,
                Command::ALL.iter().filter(unwalled).join(", "),
                format!("no restrictive policy on {name} keeps {who} to its tenant under"),
            ),
            (
                Rule::EmptyContextNotDenied,
                held.iter().filter(open).join(", "),
                format!("the policies on {name} are not shown to deny {who} with no context under"),
            ),
            (
                Rule::PolicyPrivilegeMismatch,
                held.iter().filter(unadmitted).join(", "),
                format!("on {name}, {who} has the privilege but no permissive policy for"),
            ),
            (
                Rule::PolicyPrivilegeMismatch,
                Command::ALL.iter().filter(ungranted).join(", "),
                format!("on {name}, {who} has a permissive policy but no privilege for"),
            ),
        ];
        for (rule, commands, message) in faults {
            if !commands.is_empty() {
                self.report_for(role, rule, name, format!("{message} {commands}"));
            }
        }
    }

    /// Whether the tenant policy is written to let some role read shared rows.
    fn is_mixed(&self, table: &Relation) -> bool {
        let shared = literal(&self.model.shared_value);
        let mut tests = table.policies.iter().filter_map(|policy| policy.using.as_ref());
        let is_plain = tests.all(|test| !test.contains(&shared));
        self.model.roles.iter().any(|role| {
            let wall = self.has_policy(role, table, Command::Select, false);
            // A policy that admits other tenants admits shared rows by accident, unless it names them.
            !self.denies(role, table, Command::Select, Rows::Shared, wall)
                && (!is_plain
                    || self.denies(role, table, Command::Select, Rows::OtherTenants, wall))
        })
    }

    fn shared_value(&mut self, table: &Relation) {
        let Some(key) = self.model.key(table) else { return };
        // The list of tenants needs a row for the shared value if mixed tables refer to it.
        let lists_it = || {
            self.model.is_root(table)
                && self.schema.referrers(table).iter().any(|(child, _)| self.is_mixed(child))
        };
        if !self.excludes_shared(table, key, 0) && !self.is_mixed(table) && !lists_it() {
            let value = literal(&self.model.shared_value);
            let message = format!("{}.{} can hold {value}", table.name, ident(key));
            self.report(Rule::SharedValueAllowed, &table.name, None, message);
        }
    }

    /// Whether `column` cannot hold the shared value, by itself or because what it refers to cannot.
    fn excludes_shared(&self, table: &Relation, column: &str, depth: usize) -> bool {
        const MAX_DEPTH: usize = 4;
        let is_set = |column: &String| table.column(column).is_some_and(|column| column.not_null);
        let mut binding = table.foreign_keys.iter().filter(|key| {
            key.enforced && key.validated && key.columns.iter().all(is_set) && depth < MAX_DEPTH
        });
        ask::rules_out(self.schema, self.model, table, column, &self.model.shared_value)
            || binding.any(|key| {
                let pair =
                    key.columns.iter().zip(&key.parent_columns).find(|(own, _)| *own == column);
                pair.zip(self.schema.relation(&key.parent)).is_some_and(|((_, theirs), parent)| {
                    self.excludes_shared(parent, theirs, depth + 1)
                })
            })
    }

    fn definer(&mut self, function: &Function) {
        let schema = self.schema;
        let is_reached = function.returns == "trigger"
            || self
                .model
                .roles
                .iter()
                .any(|role| schema.granted(role, &function.grants, Privilege::Execute));
        if !is_reached || !ask::function_has_tenant_data(schema, self.model, function) {
            return;
        }
        let owner = schema.role(&function.owner);
        let is_unbound = owner.is_some_and(|owner| owner.superuser || owner.bypass_rls);
        let faults = [
            (function.grants.iter().any(|grant| grant.grantee == PUBLIC), "everyone may call it"),
            (is_unbound, "its owner bypasses row security"),
            (!function.settings.contains_key("search_path"), "its search_path is the caller's"),
        ];
        let faults = faults.iter().filter(|(found, _)| *found).map(|(_, fault)| fault).join("; ");
        if !faults.is_empty() {
            let (signature, owner) = (function.signature(), ident(&function.owner));
            let message = format!("{signature} runs as {owner}: {faults}");
            self.report(Rule::DefinerFunction, &function.name, None, message);
        }
    }
}
