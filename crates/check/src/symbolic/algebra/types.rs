//! SQL types, reduced to what decides whether two values are the same.

use std::rc::Rc;

use pg_query::{
    NodeEnum,
    protobuf::{TypeName, a_const::Val},
};

use super::{Algebra, value::Value};
use crate::{
    catalog::{Check, Column, Name, UserType, UserTypeKind},
    logic::Term,
    symbolic::parse::{self, each},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Bool,
    Integer,
    Numeric,
    Text,
    /// Text that compares without regard to case: `citext`, or a nondeterministic collation.
    Folded,
    Uuid,
    Enum,
    Json,
    Array,
    Other,
    /// A literal that has no type yet, or a result whose type we do not know.
    Unknown,
}

impl Kind {
    /// Whether each value has one spelling, so that a cast to text loses nothing.
    pub(crate) fn is_canonical(self) -> bool {
        matches!(
            self,
            Self::Bool | Self::Integer | Self::Text | Self::Folded | Self::Uuid | Self::Enum
        )
    }

    pub(crate) fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Folded)
    }
}

/// A domain stands for its base type here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub kind: Kind,
    /// The name to cast to, without modifiers. Empty if unknown.
    pub sql: Rc<str>,
    /// The length or precision that a cast cuts a value to.
    pub modifiers: Vec<i32>,
    pub element: Option<Rc<Type>>,
    /// An enum's values.
    pub labels: Option<Rc<[String]>>,
}

impl Type {
    pub(crate) fn builtin(name: &str) -> Self {
        let kind = match name {
            "bool" => Kind::Bool,
            "int2" | "int4" | "int8" => Kind::Integer,
            "numeric" => Kind::Numeric,
            "text" | "varchar" | "bpchar" | "name" => Kind::Text,
            "uuid" => Kind::Uuid,
            "json" | "jsonb" => Kind::Json,
            "" => Kind::Unknown,
            _ => Kind::Other,
        };
        let sql = if name == "char" { "\"char\"".into() } else { name.into() };
        Self { kind, sql, modifiers: Vec::new(), element: None, labels: None }
    }

    pub(crate) fn unknown() -> Self {
        Self::builtin("")
    }

    pub(crate) fn text() -> Self {
        Self::builtin("text")
    }

    pub(crate) fn bool() -> Self {
        Self::builtin("bool")
    }

    pub(crate) fn array(self) -> Self {
        let sql = if self.sql.is_empty() { "".into() } else { format!("{}[]", self.sql).into() };
        Self {
            kind: Kind::Array,
            sql,
            modifiers: Vec::new(),
            element: Some(Rc::new(self)),
            labels: None,
        }
    }

    /// Whether a collation makes it ignore case. Unlike `citext`, that goes with the value into casts and calls.
    pub(in crate::symbolic) fn has_loose_collation(&self) -> bool {
        self.kind == Kind::Folded && !self.sql.ends_with("citext")
    }

    pub(in crate::symbolic) fn folded_if(self, nondeterministic: bool) -> Self {
        if nondeterministic && self.kind == Kind::Text {
            Self { kind: Kind::Folded, ..self }
        } else {
            self
        }
    }

    pub(crate) fn element(&self) -> Self {
        self.element.as_deref().cloned().unwrap_or_else(Self::unknown)
    }

    /// The most characters that a value of this type takes as text, if that is bounded.
    pub(crate) fn max_length(&self) -> Option<usize> {
        match self.kind {
            Kind::Uuid => Some(36),
            Kind::Integer => Some(20),
            Kind::Text => self.modifiers.first().and_then(|length| usize::try_from(*length).ok()),
            _ => None,
        }
    }

    /// The name with its modifiers.
    pub(crate) fn exact_sql(&self) -> String {
        match &self.element {
            Some(element) => format!("{}[]", element.exact_sql()),
            None if self.modifiers.is_empty() => self.sql.to_string(),
            None => format!("{}({})", self.sql, itertools::join(&self.modifiers, ",")),
        }
    }
}

/// Calls `with` on the parsed form of a type's name.
pub(in crate::symbolic) fn with_type_name<T>(
    sql: &str,
    with: impl FnOnce(&TypeName) -> T,
) -> Option<T> {
    let parsed = parse::statements(&format!("SELECT NULL::{sql}")).ok()?;
    let NodeEnum::SelectStmt(select) = parsed.first()? else { return None };
    let target = each!(ResTarget in select.target_list).next()?;
    let NodeEnum::TypeCast(cast) = target.val.as_ref()?.node.as_ref()? else { return None };
    cast.type_name.as_ref().map(with)
}

impl<'a> Algebra<'a> {
    /// The type of a name as the catalog spells it.
    pub(crate) fn catalog_type(&mut self, sql: &str) -> Type {
        if let Some(known) = self.catalog_types.get(sql) {
            return known.clone();
        }
        let resolve = |name: &TypeName| {
            let (space, bare) = parse::qualified(&name.names);
            self.type_of(name, space.and_then(|space| self.schema.type_in(space, bare)))
        };
        let ty = with_type_name(sql, resolve).unwrap_or_else(Type::unknown);
        self.catalog_types.insert(sql.to_owned(), ty.clone());
        ty
    }

    pub(crate) fn column_type(&mut self, column: &Column) -> Type {
        self.catalog_type(&column.sql_type).folded_if(column.nondeterministic)
    }

    /// The type of a name, which is `own` if the schema defines it.
    pub(in crate::symbolic) fn type_of(&mut self, name: &TypeName, own: Option<&UserType>) -> Type {
        let (namespace, bare) = parse::qualified(&name.names);
        let mut ty = match (own, namespace) {
            (
                Some(UserType {
                    kind: UserTypeKind::Domain { base, nondeterministic, .. }, ..
                }),
                _,
            ) => self.catalog_type(base).folded_if(*nondeterministic),
            (Some(UserType { name, kind: UserTypeKind::Enum { labels }, .. }), _) => Type {
                kind: Kind::Enum,
                sql: name.to_string().into(),
                labels: Some(labels[..].into()),
                ..Type::unknown()
            },
            (Some(UserType { name, kind: UserTypeKind::Composite { .. }, .. }), _) => {
                Type { kind: Kind::Other, sql: name.to_string().into(), ..Type::unknown() }
            }
            (None, None | Some("pg_catalog")) if bare != "citext" => Type::builtin(bare),
            (None, space) => {
                let sql =
                    Name { schema: space.unwrap_or("public").to_owned(), name: bare.to_owned() }
                        .to_string();
                let kind = if bare == "citext" { Kind::Folded } else { Kind::Other };
                Type { kind, sql: sql.into(), ..Type::unknown() }
            }
        };
        let modifiers = each!(AConst in name.typmods).filter_map(|modifier| match &modifier.val {
            Some(Val::Ival(number)) => Some(number.ival),
            _ => None,
        });
        ty.modifiers.extend(modifiers);
        if name.array_bounds.is_empty() { ty } else { ty.array() }
    }

    /// What the domains behind a catalog type demand: non-null, checks, and the nearest default.
    pub(crate) fn domain_rules(&self, sql: &'a str) -> (bool, Vec<&'a Check>, Option<&'a str>) {
        let (mut required, mut all_checks, mut fallback, mut sql) = (false, Vec::new(), None, sql);
        let lookup = |name: &TypeName| {
            let (space, bare) = parse::qualified(&name.names);
            self.schema.type_in(space?, bare).filter(|_| name.array_bounds.is_empty())
        };
        while sql.contains('.')
            && let Some(found) = with_type_name(sql, lookup).flatten()
            && let UserTypeKind::Domain { base, not_null, default, checks, .. } = &found.kind
        {
            required |= not_null;
            all_checks.extend(checks);
            fallback = fallback.or(default.as_deref());
            sql = base;
        }
        (required, all_checks, fallback)
    }

    pub(crate) fn is_required(&self, column: &'a Column) -> bool {
        column.not_null || self.domain_rules(&column.sql_type).0
    }

    /// A value of the column's type that is known only by `term`.
    pub(crate) fn column_value(&mut self, column: &'a Column, term: Term) -> Value {
        let ty = self.column_type(column);
        if self.is_required(column) { self.present(term, ty) } else { self.nullable(term, ty) }
    }
}
