//! Finds the function that a call means, as PostgreSQL does.

use pg_query::protobuf::TypeName;

use super::{Kind, Machine, Type, Value, builtins, parse, types::with_type_name, value::Datum};
use crate::{
    catalog::{Function, FunctionKind},
    sql::ident,
};

/// A function that the role could create, so that a call in `caller` finds it instead.
#[derive(Clone)]
pub(crate) struct Impostor<'a> {
    pub caller: &'a Function,
    pub namespace: &'a str,
    /// The name and argument types.
    pub signature: String,
    pub returns: String,
}

/// An argument's name, if the call gives one, and its value.
type Given<'n> = (Option<&'n str>, Value);

impl<'a> Machine<'a> {
    pub(super) fn note_impostor(
        &mut self,
        name: &str,
        callee: Option<&Function>,
        arguments: usize,
    ) {
        let (Some(caller), Some(namespace)) = (self.frame.body_of, self.writable_namespace())
        else {
            return;
        };
        let (types, returns) = match callee {
            Some(callee) => {
                let types = itertools::join(callee.inputs().map(|input| &input.sql_type), ", ");
                (
                    types,
                    format!("{}{}", if callee.returns_set { "SETOF " } else { "" }, callee.returns),
                )
            }
            None if name == "current_setting" => (
                (if arguments == 1 { "text" } else { "text, boolean" }).to_owned(),
                "text".to_owned(),
            ),
            None => return,
        };
        self.impostors.push(Impostor {
            caller,
            namespace,
            signature: format!("{}({types})", ident(name)),
            returns,
        });
    }

    /// The functions of this name on the search path, nearest first.
    pub(super) fn visible_functions(
        &mut self,
        namespace: Option<&str>,
        name: &str,
    ) -> Vec<&'a Function> {
        let named = self.schema.functions_named(name);
        let in_space = |space: String| {
            named.iter().copied().filter(move |function| function.name.schema == space)
        };
        let visible: Vec<_> = self.namespaces(namespace).into_iter().flat_map(in_space).collect();
        if namespace.is_none() && self.frame.body_of.is_some() {
            let usable = named
                .iter()
                .filter(|function| self.schema.may_use(self.frame.user, &function.name.schema));
            let spaces: std::collections::HashSet<_> =
                usable.map(|function| &function.name.schema).collect();
            self.note_namesakes(name, spaces.len());
            if visible.is_empty() && self.frame.pinned_path.is_none() && !builtins::is_known(name) {
                return named.to_vec();
            }
        }
        visible
    }

    /// The candidates that could take these arguments, each with its inputs in order.
    pub(super) fn fitting(
        &mut self,
        visible: &[&'a Function],
        given: &[Given],
        spread: bool,
    ) -> Vec<(&'a Function, Vec<Option<Value>>)> {
        let mut fitting: Vec<(&'a Function, _)> = Vec::new();
        for &function in visible {
            let types = |function: &'a Function| function.inputs().map(|input| &input.sql_type);
            let hidden = fitting.iter().any(|(nearer, _)| types(nearer).eq(types(function)));
            fitting.extend(
                arrange(function, given, spread)
                    .filter(|_| !hidden)
                    .map(|inputs| (function, inputs)),
            );
        }
        for exact in [false, true] {
            if fitting.len() > 1 {
                let mut narrowed = fitting.clone();
                narrowed.retain(|(function, inputs)| {
                    function.inputs().zip(inputs).all(|(input, value)| {
                        let (wanted, Some(Value { ty, .. })) =
                            (self.algebra.catalog_type(&input.sql_type), value)
                        else {
                            return true;
                        };
                        let numbers = [ty.kind, wanted.kind]
                            .iter()
                            .all(|kind| matches!(kind, Kind::Integer | Kind::Numeric));
                        ty.kind == Kind::Unknown
                            || ty.sql == wanted.sql
                            || (!exact && (ty.kind == wanted.kind || numbers))
                    })
                });
                if !narrowed.is_empty() {
                    fitting = narrowed;
                }
            }
        }
        fitting
    }

    pub(crate) fn type_named(&mut self, sql: &str) -> Type {
        with_type_name(sql, |name| self.resolve_type(name)).unwrap_or_else(Type::unknown)
    }

    pub(super) fn resolve_type(&mut self, name: &TypeName) -> Type {
        let (namespace, bare) = parse::qualified(&name.names);
        if namespace.is_none() {
            self.note_unqualified_type(bare);
        }
        let own = self.find(namespace, |space| self.schema.type_in(space, bare));
        self.algebra.type_of(name, own)
    }

    /// The relation whose row type has this name.
    pub(super) fn row_type(&mut self, sql: &str) -> Option<&'a crate::catalog::Relation> {
        with_type_name(sql, |name| {
            let (namespace, bare) = parse::qualified(&name.names);
            self.find(namespace, |space| self.schema.relation_in(space, bare))
                .filter(|_| name.array_bounds.is_empty())
        })?
    }

    /// The fields of the row type or composite type of this name.
    pub(super) fn composite(&mut self, sql: &str) -> Option<&'a [crate::catalog::Column]> {
        if let Some(table) = self.row_type(sql) {
            return Some(&table.columns);
        }
        let ty = with_type_name(sql, |name| {
            let (namespace, bare) = parse::qualified(&name.names);
            self.find(namespace, |space| self.schema.type_in(space, bare))
                .filter(|_| name.array_bounds.is_empty())
        })??;
        let crate::catalog::UserTypeKind::Composite { columns } = &ty.kind else { return None };
        Some(columns)
    }
}

/// The function's inputs in order, `None` where the default applies; or `None` if the call does not fit.
fn arrange(function: &Function, given: &[Given], spread: bool) -> Option<Vec<Option<Value>>> {
    let is_procedure = function.kind == FunctionKind::Procedure;
    let listed: Vec<_> =
        function.arguments.iter().filter(|argument| argument.input || is_procedure).collect();
    let mut slots = vec![None; listed.len()];
    for (place, (name, value)) in given.iter().enumerate() {
        let place = name
            .map_or(Some(place), |name| listed.iter().position(|argument| argument.name == name))?;
        if listed.get(place)?.variadic && !spread {
            let rest = given[place..].iter().map(|(_, value)| value.clone()).collect();
            slots[place] = Some(Value::new(Datum::Array(rest), value.ty.clone().array()));
            break;
        }
        slots[place] = Some(value.clone());
    }
    let inputs = listed.iter().zip(slots).filter(|(argument, _)| argument.input);
    inputs
        .map(|(argument, slot)| (slot.is_some() || argument.default.is_some()).then_some(slot))
        .collect()
}
