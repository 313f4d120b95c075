//! SQL expressions.

use pg_query::{
    NodeEnum,
    protobuf::{
        AConst, AExpr, AExprKind, BoolExpr, BoolExprType, BoolTestType, BooleanTest, CaseExpr,
        Node, NullTestType, SqlValueFunctionOp, a_const::Val,
    },
};

use super::{
    Machine, TOO_LARGE,
    parse::{self, each},
    types::{Kind, Type},
    value::{Datum, Record, Value, hole},
};
use crate::{
    logic::{Formula, Shape, Term},
    symbolic::Cases,
};

impl Machine<'_> {
    /// An expression given as text. As in PL/pgSQL, it may go on with `FROM`.
    pub(super) fn eval_text(&mut self, sql: &str) -> Value {
        self.eval_parsed(sql, &parse::statements(&format!("SELECT {sql}")))
    }

    pub(super) fn eval_parsed(&mut self, sql: &str, parsed: &parse::Parsed) -> Value {
        match parsed.as_deref() {
            Ok([NodeEnum::SelectStmt(select)]) => self.scalar(select),
            Ok(_) => self.not_understood(&format!("`{}`", parse::excerpt(sql))),
            Err(why) => self.not_understood(why),
        }
    }

    /// An expression from the catalog, about one row of the table with this bare name.
    pub(crate) fn eval_on(&mut self, sql: &str, table: &str, row: &Record) -> Value {
        self.in_frame(self.frame.for_catalog_sql().with_source(table, row), |machine| {
            machine.eval_text(sql)
        })
    }

    pub(super) fn eval_optional(&mut self, node: Option<&Node>) -> Value {
        node.map_or_else(Value::null, |node| self.eval(node))
    }

    pub(super) fn eval_all(&mut self, nodes: &[Node]) -> Vec<Value> {
        nodes.iter().map(|node| self.eval(node)).collect()
    }

    /// When a clause such as `WHERE` lets a row through; always, if there is none.
    pub(super) fn condition(&mut self, node: Option<&Node>) -> Formula {
        node.map_or(Formula::TRUE, |node| {
            let value = self.eval(node);
            self.algebra.is_true(&value)
        })
    }

    pub(super) fn eval(&mut self, node: &Node) -> Value {
        let (start, first) = (self.algebra.mark(), self.operands.len());
        let value = self.eval_node(node);
        // What is not understood still depends on its operands, and so on the rows behind those.
        self.algebra.derive_gaps(start, &self.operands[first..]);
        self.operands.truncate(first);
        let conditions = value.cases.iter().map(|(when, _)| *when);
        self.operands.extend(conditions.filter(|when| *when != Formula::TRUE));
        value
    }

    fn eval_node(&mut self, node: &Node) -> Value {
        self.algebra.steps += 1;
        let Some(node) = node.node.as_ref().filter(|_| !self.algebra.exhausted()) else {
            return self.not_understood(TOO_LARGE);
        };
        match node {
            NodeEnum::AConst(constant) => self.literal(constant),
            NodeEnum::ColumnRef(column) => self.lookup(&parse::names(&column.fields)),
            NodeEnum::ParamRef(parameter) => {
                let place = usize::try_from(parameter.number - 1)
                    .ok()
                    .and_then(|index| self.frame.parameters.get(index));
                let value = place.map(|place| self.frame.variables[*place].value.clone());
                value.unwrap_or_else(|| self.algebra.opaque("a parameter", Type::unknown()))
            }
            NodeEnum::TypeCast(cast) => {
                let value = self.eval_optional(cast.arg.as_deref());
                let to = cast
                    .type_name
                    .as_ref()
                    .map_or_else(Type::unknown, |name| self.resolve_type(name));
                let result = self.convert(&value, &to);
                cast.type_name.iter().for_each(|name| self.test_named_domain(name, &result));
                result
            }
            NodeEnum::CollateClause(collate) => {
                let value = self.eval_optional(collate.arg.as_deref());
                let exact = matches!(
                    parse::qualified(&collate.collname).1,
                    "C" | "POSIX" | "default" | "ucs_basic"
                );
                value.typed(Type {
                    kind: if exact { Kind::Text } else { Kind::Folded },
                    ..Type::text()
                })
            }
            NodeEnum::AExpr(expression) => self.operation(expression),
            NodeEnum::BoolExpr(expression) => self.connective(expression),
            NodeEnum::NullTest(test) => {
                let value = self.eval_optional(test.arg.as_deref());
                self.null_test(&value, test.nulltesttype() == NullTestType::IsNull)
            }
            NodeEnum::BooleanTest(test) => self.boolean_test(test),
            NodeEnum::CoalesceExpr(coalesce) => self.coalesce(&coalesce.args),
            NodeEnum::CaseExpr(case) => self.case(case),
            NodeEnum::MinMaxExpr(extreme) => {
                let values = self.eval_all(&extreme.args);
                let ty = values.first().map_or_else(Type::unknown, |value| value.ty.clone());
                let what = "`greatest` or `least`";
                match &values[..] {
                    [one, other] if values.iter().all(|own| own.ty.kind == Kind::Integer) => {
                        let is_first = self.algebra.gap_flag(what);
                        self.algebra.either(is_first, one, other)
                    }
                    _ => self.algebra.opaque(what, ty),
                }
            }
            NodeEnum::AArrayExpr(array) => {
                let elements = self.eval_all(&array.elements);
                let ty = elements.first().map_or_else(Type::unknown, |element| element.ty.clone());
                if ty.kind == Kind::Array {
                    return self.algebra.opaque("an array of arrays", ty);
                }
                Value::new(Datum::Array(elements.into()), ty.array())
            }
            NodeEnum::RowExpr(row) => {
                let fields =
                    self.eval_all(&row.args).into_iter().map(|value| ("".into(), value)).collect();
                Value::record(Record { fields, unlisted: None })
            }
            NodeEnum::AIndirection(access) => {
                let value = self.eval_optional(access.arg.as_deref());
                access.indirection.iter().fold(value, |value, step| self.subscript(&value, step))
            }
            NodeEnum::SetToDefault(_) => Value::keyword_default(),
            NodeEnum::NamedArgExpr(named) => self.eval_optional(named.arg.as_deref()),
            NodeEnum::SubLink(link) => self.sublink(link),
            NodeEnum::FuncCall(call) => self.call_in_expression(call),
            NodeEnum::SqlvalueFunction(function) => self.keyword_function(function.op()),
            other => {
                self.note_possible_aggregate();
                let debug = format!("{other:?}");
                self.not_understood(&format!(
                    "an expression of the kind {}",
                    debug.split('(').next().unwrap_or_default()
                ))
            }
        }
    }

    fn literal(&mut self, constant: &AConst) -> Value {
        match &constant.val {
            None => Value::null(),
            Some(Val::Ival(number)) => {
                self.algebra.constant_of(&number.ival.to_string(), Type::builtin("int4"))
            }
            Some(Val::Boolval(boolean)) => Value::boolean(boolean.boolval.into()),
            Some(Val::Sval(text)) => self.algebra.constant_of(&text.sval, Type::unknown()),
            Some(Val::Fval(number)) => {
                let spelt = self.algebra.constant_of(&number.fval, Type::unknown());
                self.algebra.cast(
                    &spelt,
                    &Type::builtin(if number.fval.parse::<i64>().is_ok() {
                        "int8"
                    } else {
                        "numeric"
                    }),
                )
            }
            Some(Val::Bsval(_)) => self.algebra.opaque("a bit string", Type::unknown()),
        }
    }

    fn keyword_function(&mut self, keyword: SqlValueFunctionOp) -> Value {
        use SqlValueFunctionOp as Op;
        let (sql, ty) = match keyword {
            Op::SvfopCurrentRole | Op::SvfopCurrentUser | Op::SvfopUser => {
                return self.current_user();
            }
            Op::SvfopSessionUser => return self.session_user(),
            Op::SvfopCurrentDate => ("current_date", "date"),
            Op::SvfopCurrentTimestamp => ("now()", "timestamptz"),
            Op::SvfopLocaltimestamp => ("localtimestamp", "timestamp"),
            _ => {
                return self
                    .algebra
                    .opaque("the current time, schema or database", Type::unknown());
            }
        };
        Value::of(self.algebra.term(Shape::Apply(sql.into(), Vec::new())), Type::builtin(ty))
    }

    fn subscript(&mut self, value: &Value, step: &Node) -> Value {
        match &step.node {
            Some(NodeEnum::String(name)) => self.algebra.field_of(value, &name.sval),
            Some(NodeEnum::AIndices(index)) if !index.is_slice => {
                let index = self.eval_optional(index.uidx.as_deref());
                if value.ty.kind == Kind::Json {
                    return self.json_path(value, &[index], false);
                }
                let place =
                    self.algebra.constant_text(&index).and_then(|text| text.parse::<usize>().ok());
                self.strict(value, |machine, datum| match (datum, place) {
                    (Datum::Array(elements), Some(place)) => place
                        .checked_sub(1)
                        .and_then(|index| elements.get(index))
                        .cloned()
                        .unwrap_or_else(Value::null),
                    (Datum::Term(array), Some(place))
                        if let Some(segment) = machine.algebra.segment_at(*array, place) =>
                    {
                        segment
                    }
                    // `TG_ARGV`, which counts from 0.
                    (Datum::Record(numbered), Some(place)) => {
                        numbered.get(&place.to_string()).cloned().unwrap_or_else(Value::null)
                    }
                    _ => machine.algebra.opaque("an element of an array", value.ty.element()),
                })
            }
            Some(NodeEnum::AIndices(slice)) => {
                self.eval_optional(slice.lidx.as_deref());
                self.eval_optional(slice.uidx.as_deref());
                self.algebra.opaque("a slice of an array", value.ty.clone())
            }
            _ => self.not_understood("`.*` of an expression"),
        }
    }

    fn operation(&mut self, expression: &AExpr) -> Value {
        let operator = parse::qualified(&expression.name);
        let list = match expression.rexpr.as_ref().and_then(|node| node.node.as_ref()) {
            Some(NodeEnum::List(list)) => Some(&list.items),
            _ => None,
        };
        let left = self.eval_optional(expression.lexpr.as_deref());
        if let Some(items) = list {
            let items = self.eval_all(items);
            return self.against_list(expression.kind(), operator, &left, &items);
        }
        let right = self.eval_optional(expression.rexpr.as_deref());
        match expression.kind() {
            AExprKind::AexprOp
                if expression.lexpr.is_none() && !self.own_operators(operator).is_empty() =>
            {
                self.own_operator(operator, &[right])
            }
            AExprKind::AexprOp if expression.lexpr.is_none() => self.algebra.apply(
                &format!("({} {})", operator.1, hole(&right.ty)),
                &[right],
                Type::unknown(),
            ),
            AExprKind::AexprOpAny | AExprKind::AexprOpAll => {
                let array = if right.ty.kind == Kind::Unknown {
                    self.algebra.cast(&right, &left.ty.clone().array())
                } else {
                    right
                };
                let every = expression.kind() == AExprKind::AexprOpAll;
                let found = self.some_element(&array, &mut |machine, element| {
                    let result = machine.operator(operator, &left, element);
                    if every { machine.algebra.negate(&result) } else { result }
                });
                if every { self.algebra.negate(&found) } else { found }
            }
            AExprKind::AexprDistinct | AExprKind::AexprNotDistinct => {
                let (same, left_fails, right_fails) = (
                    self.algebra.not_distinct(&left, &right),
                    self.algebra.fails(&left),
                    self.algebra.fails(&right),
                );
                let result = Value::boolean(if expression.kind() == AExprKind::AexprDistinct {
                    !same
                } else {
                    same
                });
                let fails = self.algebra.or([left_fails, right_fails]);
                self.algebra.either(fails, &Value::error(), &result)
            }
            AExprKind::AexprNullif => {
                let same = self.algebra.equals(&left, &right);
                self.algebra.either(same, &Value::null(), &left)
            }
            _ => self.operator(operator, &left, &right),
        }
    }

    fn against_list(
        &mut self,
        kind: AExprKind,
        operator: (Option<&str>, &str),
        left: &Value,
        items: &[Value],
    ) -> Value {
        match (kind, items) {
            (AExprKind::AexprIn, _) => {
                let results: Vec<_> =
                    items.iter().map(|item| self.operator(operator, left, item)).collect();
                if operator.1 == "=" {
                    self.algebra.any(&results)
                } else {
                    self.algebra.all(&results)
                }
            }
            (AExprKind::AexprBetween | AExprKind::AexprNotBetween, [low, high]) => {
                let bounds = [self.binary(">=", left, low), self.binary("<=", left, high)];
                let within = self.algebra.all(&bounds);
                if kind == AExprKind::AexprBetween { within } else { self.algebra.negate(&within) }
            }
            _ => self.algebra.opaque("`BETWEEN SYMMETRIC`", Type::bool()),
        }
    }

    fn connective(&mut self, expression: &BoolExpr) -> Value {
        let mark = self.mark();
        let values = self.eval_all(&expression.args);
        match (expression.boolop(), &values[..]) {
            (BoolExprType::NotExpr, [value]) => self.algebra.negate(value),
            (BoolExprType::OrExpr, _) => self.algebra.any(&values),
            _ => {
                let result = self.algebra.all(&values);
                if self.effects.len() > mark.effects {
                    // A subquery matters only where the other conditions do not already fail.
                    let undecided: Vec<_> =
                        values.iter().map(|value| !self.algebra.is_false(value)).collect();
                    let undecided = self.algebra.and(undecided);
                    self.filter_reads(mark, undecided);
                }
                result
            }
        }
    }

    fn null_test(&mut self, value: &Value, wants_null: bool) -> Value {
        self.map(value, |machine, datum| match datum {
            Datum::Error => Value::error(),
            Datum::Record(record) if record.unlisted.is_none() => {
                let nulls: Vec<_> =
                    record.fields.iter().map(|(_, field)| machine.algebra.is_null(field)).collect();
                Value::boolean(
                    machine
                        .algebra
                        .and(nulls.into_iter().map(|null| if wants_null { null } else { !null })),
                )
            }
            Datum::Record(_) => {
                Value::boolean(machine.algebra.gap_flag("whether a record is NULL"))
            }
            _ => Value::boolean((matches!(datum, Datum::Term(Term::NULL)) == wants_null).into()),
        })
    }

    fn boolean_test(&mut self, test: &BooleanTest) -> Value {
        let value = self.eval_optional(test.arg.as_deref());
        let holds = match test.booltesttype() {
            BoolTestType::IsTrue => self.algebra.is_true(&value),
            BoolTestType::IsNotTrue => !self.algebra.is_true(&value),
            BoolTestType::IsFalse => self.algebra.is_false(&value),
            BoolTestType::IsNotFalse => !self.algebra.is_false(&value),
            BoolTestType::IsUnknown => self.algebra.is_null(&value),
            BoolTestType::IsNotUnknown | BoolTestType::Undefined => !self.algebra.is_null(&value),
        };
        let fails = self.algebra.fails(&value);
        self.algebra.either(fails, &Value::error(), &Value::boolean(holds))
    }

    fn coalesce(&mut self, arguments: &[Node]) -> Value {
        let (mut branches, mut undecided) = (Vec::new(), Formula::TRUE);
        for argument in arguments {
            let value = self.under(undecided, |machine| machine.eval(argument));
            let null = self.algebra.is_null(&value);
            branches.push((self.algebra.and([undecided, !null]), value));
            undecided = self.algebra.and([undecided, null]);
        }
        branches.push((undecided, Value::null()));
        self.algebra.choose_alike(branches)
    }

    fn case(&mut self, case: &CaseExpr) -> Value {
        let subject = case.arg.as_deref().map(|subject| self.eval(subject));
        let (mut branches, mut undecided) = (Vec::new(), Formula::TRUE);
        for arm in each!(CaseWhen in case.args) {
            let mut test =
                self.under(undecided, |machine| machine.eval_optional(arm.expr.as_deref()));
            if let Some(subject) = &subject {
                test = self.binary("=", subject, &test);
            }
            let (passes, fails) = (self.algebra.is_true(&test), self.algebra.fails(&test));
            let taken = self.algebra.and([undecided, passes]);
            branches.push((
                taken,
                self.under(taken, |machine| machine.eval_optional(arm.result.as_deref())),
            ));
            branches.push((self.algebra.and([undecided, fails]), Value::error()));
            undecided = self.algebra.and([undecided, !passes, !fails]);
        }
        branches.push((
            undecided,
            self.under(undecided, |machine| machine.eval_optional(case.defresult.as_deref())),
        ));
        self.algebra.choose_alike(branches)
    }
}
