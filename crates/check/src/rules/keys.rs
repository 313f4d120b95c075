//! The conformance rules for foreign keys and indexes.

use super::{Rule, conformance::Audit};
use crate::{
    catalog::{ForeignKey, Index, IndexKey, Relation, Schema, UserTypeKind},
    model::Ownership,
    prove::ask,
    sql::ident,
};

/// Built-in types whose comparisons are not leakproof.
const LEAKY_TYPES: [&str; 4] = ["numeric", "jsonb", "tsvector", "range"];

pub(super) fn check(audit: &mut Audit, table: &Relation) {
    let parents: Vec<_> = match table.partition_constraint {
        Some(_) => table.parents.iter().filter_map(|name| audit.schema.relation(name)).collect(),
        None => Vec::new(),
    };
    let tenant = audit.model.key(table);
    for key in &table.foreign_keys {
        let mut inherited = parents.iter().flat_map(|parent| &parent.foreign_keys);
        if tenant.is_some() && !inherited.any(|above| above.definition == key.definition) {
            foreign_key(audit, table, key);
        }
    }
    for index in &table.indexes {
        if parents.iter().flat_map(|parent| &parent.indexes).any(|above| above.keys == index.keys) {
            continue;
        }
        let subject = format!("index {} on {}", ident(&index.name), table.name);
        if let Some(tenant) = tenant
            && !leads(index, tenant)
            && !is_covered_surrogate(table, index, tenant)
        {
            let message = format!("{subject} does not lead with {}", ident(tenant));
            audit.report(Rule::IndexNotTenantLeading, &table.name, Some(&index.name), message);
        }
        if table.row_security
            && let Some(cause) = why_unusable(audit.schema, table, index, tenant)
        {
            let message = format!("{subject} cannot serve {cause} under row security");
            audit.report(Rule::IndexUnusable, &table.name, Some(&index.name), message);
        }
    }
}

fn foreign_key(audit: &mut Audit, table: &Relation, key: &ForeignKey) {
    let (schema, model) = (audit.schema, audit.model);
    let Some(parent) = schema.relation(&key.parent) else { return };
    let (Ownership::Keyed(own), Some(theirs)) = (model.ownership(table), model.key(parent)) else {
        return;
    };
    let is_paired = key.columns.iter().zip(&key.parent_columns).any(|(column, target)| {
        target == theirs
            && (own.contains(&column.as_str())
                || ask::is_scope_column(schema, model, table, column))
    });
    let (rule, fault) = if !is_paired {
        (Rule::ForeignKeyOmitsTenant, "leaves the tenant key out")
    } else if !key.enforced {
        (Rule::ForeignKeyOmitsTenant, "is not enforced")
    } else if !key.validated {
        (Rule::ForeignKeyOmitsTenant, "is not validated")
    } else if key.columns.len() > 1 && !ask::is_null_safe(schema, model, table, key) {
        (Rule::ForeignKeyNotNullSafe, "is not checked when one of its columns is NULL")
    } else {
        return;
    };
    let message =
        format!("foreign key {} from {} to {} {fault}", ident(&key.name), table.name, key.parent);
    audit.report(rule, &table.name, Some(&key.name), message);
}

fn leads(index: &Index, tenant: &str) -> bool {
    index.keys.first().is_some_and(|key| key.column.as_deref() == Some(tenant))
}

/// A one-column primary key beside the unique `(tenant, column)` that foreign keys refer to.
fn is_covered_surrogate(table: &Relation, index: &Index, tenant: &str) -> bool {
    let Some([column]) = index.columns().and_then(|all| <[&str; 1]>::try_from(all).ok()) else {
        return false;
    };
    index.primary
        && table.indexes.iter().any(|other| {
            other.unique
                && other.predicate.is_none()
                && other.columns() == Some(vec![tenant, column])
        })
}

fn why_unusable(
    schema: &Schema,
    table: &Relation,
    index: &Index,
    tenant: Option<&str>,
) -> Option<String> {
    if index.can_clash() {
        return None;
    }
    // The policy's own condition runs first, so it may use any index on the key.
    let is_callers = |key: &&IndexKey| match (&key.column, tenant) {
        (Some(column), _) => Some(column.as_str()) != tenant,
        (None, Some(tenant)) => !key.expression.contains(&ident(tenant)),
        (None, None) => true,
    };
    index.keys.iter().filter(is_callers).find_map(|key| {
        let column = key.column.as_deref().and_then(|name| table.column(name));
        match column {
            None => Some(format!("conditions on {}", key.expression)),
            Some(_) if !["btree", "hash", "brin"].contains(&index.method.as_str()) => {
                Some(format!("the {} operators on {}", index.method, key.expression))
            }
            Some(column) => compares_leakily(schema, &column.sql_type)
                .then(|| format!("comparisons of {} ({})", key.expression, column.sql_type)),
        }
    })
}

fn compares_leakily(schema: &Schema, sql_type: &str) -> bool {
    let bare = sql_type.split('(').next().unwrap_or(sql_type);
    if sql_type.ends_with("[]") || !bare.contains('.') {
        return sql_type.ends_with("[]") || LEAKY_TYPES.iter().any(|leaky| bare.ends_with(leaky));
    }
    let mut types = schema.catalog.types.iter();
    match types.find(|ty| sql_type.contains(&ty.name.name) && ty.name.to_string() == sql_type) {
        Some(ty) => match &ty.kind {
            UserTypeKind::Enum { .. } | UserTypeKind::Composite { .. } => true,
            UserTypeKind::Domain { base, .. } => compares_leakily(schema, base),
        },
        // An extension's type, such as citext.
        None => true,
    }
}
