//! The origins of an expression.

use pg_query::{
    NodeEnum,
    protobuf::{
        AExpr, AExprKind, AIndirection, CaseExpr, Node, SqlValueFunctionOp, SubLink, SubLinkType,
        a_const::Val,
    },
};

use super::{MAX_ORIGINS, Origin, Tracer, Value, constant, field, kind, kinds, names, pack};
use crate::options::Input;

/// Constants matter only as names of settings and claims.
const MAX_CONSTANT: usize = 200;

impl<'a> Tracer<'_, 'a> {
    pub(super) fn value(&mut self, node: &NodeEnum) -> Value<'a> {
        let value = self.deeper(|this| this.origins(node));
        if value.len() > MAX_ORIGINS {
            value.into_iter().take(MAX_ORIGINS).collect()
        } else {
            value
        }
    }

    pub(super) fn optional(&mut self, node: &Option<Box<Node>>) -> Value<'a> {
        kind(node).map(|node| self.value(node)).unwrap_or_default()
    }

    pub(super) fn union(&mut self, nodes: &[Node]) -> Value<'a> {
        kinds(nodes).flat_map(|node| self.value(node)).collect()
    }

    fn origins(&mut self, node: &NodeEnum) -> Value<'a> {
        match node {
            NodeEnum::AConst(literal) => match &literal.val {
                Some(Val::Sval(text)) => [Origin::Text(text.sval.clone())].into(),
                _ => Value::new(),
            },
            NodeEnum::ColumnRef(reference) => self.named(&names(&reference.fields)),
            NodeEnum::ParamRef(parameter) => self.named(&[&format!("${}", parameter.number)]),
            NodeEnum::SqlvalueFunction(function) => match function.op() {
                SqlValueFunctionOp::SvfopCurrentUser
                | SqlValueFunctionOp::SvfopCurrentRole
                | SqlValueFunctionOp::SvfopSessionUser
                | SqlValueFunctionOp::SvfopUser => [self.read(Input::CurrentUser)].into(),
                _ => Value::new(),
            },
            NodeEnum::TypeCast(cast) => self.optional(&cast.arg),
            NodeEnum::CollateClause(collate) => self.optional(&collate.arg),
            NodeEnum::NamedArgExpr(named) => self.optional(&named.arg),
            NodeEnum::CoalesceExpr(coalesce) => self.union(&coalesce.args),
            NodeEnum::MinMaxExpr(extreme) => self.union(&extreme.args),
            NodeEnum::AArrayExpr(array) => self.union(&array.elements),
            NodeEnum::RowExpr(row) => self.union(&row.args),
            NodeEnum::List(list) => self.union(&list.items),
            NodeEnum::AExpr(operation) => self.operation(operation),
            NodeEnum::FuncCall(call) => pack(&self.call(call)),
            NodeEnum::CaseExpr(case) => self.case(case),
            NodeEnum::SubLink(link) => self.subquery(link),
            NodeEnum::AIndirection(path) => self.indirection(path),
            NodeEnum::BoolExpr(logic) => truth(self.union(&logic.args)),
            NodeEnum::NullTest(test) => truth(self.optional(&test.arg)),
            NodeEnum::BooleanTest(test) => truth(self.optional(&test.arg)),
            _ => Value::new(),
        }
    }

    /// A column, a variable or a field of one.
    fn named(&mut self, path: &[&str]) -> Value<'a> {
        let (qualifier, name) = match *path {
            [name] => (None, name),
            [.., qualifier, name] => (Some(qualifier), name),
            [] => return Value::new(),
        };
        let frame = &self.frame;
        let sources = || frame.scopes.iter().rev().flatten();
        let column = sources()
            .filter(|(alias, _)| qualifier.is_none_or(|qualifier| qualifier == alias))
            .find_map(|(_, columns)| columns.iter().find(|(own, _)| own == name));
        if let Some((_, value)) = column {
            return value.clone();
        }
        if let Some(row) = qualifier.and_then(|qualifier| frame.variables.get(qualifier)) {
            return field(row, name);
        }
        if let Some(value) = frame.variables.get(name) {
            return value.clone();
        }
        match sources().find(|(alias, _)| alias == qualifier.unwrap_or(name)) {
            Some((_, columns)) if qualifier.is_none() => pack(columns),
            Some((_, columns)) => field(&pack(columns), name),
            None if frame.function.is_none() => [Origin::Subject(name.to_owned())].into(),
            None => Value::new(),
        }
    }

    fn operation(&mut self, operation: &AExpr) -> Value<'a> {
        if let (Some(NodeEnum::RowExpr(left)), Some(NodeEnum::RowExpr(right))) =
            (kind(&operation.lexpr), kind(&operation.rexpr))
        {
            for (left, right) in kinds(&left.args).zip(kinds(&right.args)) {
                let (left, right) = (self.value(left), self.value(right));
                self.compare(&left, &right);
            }
            return Value::new();
        }
        let left = self.optional(&operation.lexpr);
        let operator = names(&operation.name).pop().unwrap_or_default();
        if let ("#>" | "#>>", Some(NodeEnum::AArrayExpr(path))) = (operator, kind(&operation.rexpr))
        {
            return kinds(&path.elements).fold(left, |json, key| {
                let key = self.value(key);
                self.member(&json, &key)
            });
        }
        let right = self.optional(&operation.rexpr);
        match operator {
            _ if operation.kind() == AExprKind::AexprNullif => left,
            "->" | "->>" => self.member(&left, &right),
            "#>" | "#>>" => {
                let path = constant(&right).unwrap_or_default().trim_matches(['{', '}']);
                path.split(',').fold(left, |json, key| {
                    let key = Origin::Text(key.trim().trim_matches('"').to_owned());
                    self.member(&json, &[key].into())
                })
            }
            "@>" => {
                self.contains(&left, &right);
                Value::new()
            }
            "||" => concatenation(&[left, right]),
            "+" | "-" | "*" | "/" | "%" | "&" | "|" => derived(&[left, right]),
            _ => {
                self.compare(&left, &right);
                Value::new()
            }
        }
    }

    /// Compares each member of `part` with the same member of `whole`.
    fn contains(&mut self, whole: &Value<'a>, part: &Value<'a>) {
        for origin in part {
            if let Origin::Field(key, inner) = origin {
                let member = self.member(whole, &[Origin::Text(key.clone())].into());
                self.contains(&member, &[(**inner).clone()].into());
            } else {
                self.compare(whole, &[origin.clone()].into());
            }
        }
    }

    /// A member of a JSON value. Looking a column up among the members compares it with them.
    pub(super) fn member(&mut self, json: &Value<'a>, key: &Value<'a>) -> Value<'a> {
        let Some(key) = constant(key) else {
            self.compare(json, key);
            return if key.is_empty() { json.clone() } else { Value::new() };
        };
        json.iter()
            .filter_map(|origin| match origin {
                Origin::Input(Input::Setting { name, path }) => {
                    let path = path.iter().cloned().chain([key.to_owned()]).collect();
                    let input = Input::Setting { name: name.clone(), path };
                    Some(self.read(crate::model::canonical(&input)))
                }
                _ => None,
            })
            .collect()
    }

    fn indirection(&mut self, path: &AIndirection) -> Value<'a> {
        let start = self.optional(&path.arg);
        kinds(&path.indirection).fold(start, |value, step| match step {
            NodeEnum::String(name) => field(&value, &name.sval),
            NodeEnum::AIndices(index) => {
                let key = self.optional(&index.uidx);
                self.member(&value, &key)
            }
            _ => value,
        })
    }

    fn case(&mut self, case: &CaseExpr) -> Value<'a> {
        let subject = self.optional(&case.arg);
        let mut value = self.optional(&case.defresult);
        for branch in kinds(&case.args) {
            if let NodeEnum::CaseWhen(branch) = branch {
                let test = self.optional(&branch.expr);
                self.compare(&subject, &test);
                value.extend(self.optional(&branch.result));
            }
        }
        value
    }

    fn subquery(&mut self, link: &SubLink) -> Value<'a> {
        let columns = kind(&link.subselect).map(|query| self.statement(query)).unwrap_or_default();
        let tested = match kind(&link.testexpr) {
            Some(NodeEnum::RowExpr(row)) => kinds(&row.args).collect(),
            Some(single) => vec![single],
            None if link.sub_link_type() == SubLinkType::ExistsSublink => Vec::new(),
            None => return pack(&columns),
        };
        for (node, (_, listed)) in tested.into_iter().zip(&columns) {
            let value = self.value(node);
            self.compare(&value, listed);
        }
        Value::new()
    }
}

/// A truth value carries nothing of its operands.
fn truth(_operands: Value) -> Value {
    Value::new()
}

/// A value computed from `parts`, such as a digest.
pub(super) fn derived<'a>(parts: &[Value<'a>]) -> Value<'a> {
    parts.iter().flatten().filter(|origin| !matches!(origin, Origin::Text(_))).cloned().collect()
}

pub(super) fn concatenation<'a>(parts: &[Value<'a>]) -> Value<'a> {
    match parts.iter().map(constant).collect::<Option<String>>() {
        Some(text) if text.len() <= MAX_CONSTANT => [Origin::Text(text)].into(),
        _ => derived(parts),
    }
}
