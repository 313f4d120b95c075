//! Queries and subqueries, each as one row that stands for any row of its result.

use std::rc::Rc;

use pg_query::{
    NodeEnum,
    protobuf::{Node, SelectStmt, SetOperation, SubLink, SubLinkType, WithClause},
};

use super::{
    Machine,
    aggregate::Grouping,
    effects::Mark,
    parse::{self, each},
    types::Type,
    value::{Datum, Record, Value},
};
use crate::logic::Formula;

/// A row of a result, and when there is such a row.
#[derive(Clone, Debug)]
pub(crate) struct Rows {
    pub when: Formula,
    pub record: Record,
}

impl Rows {
    pub(crate) fn none() -> Self {
        Self { when: Formula::FALSE, record: Record::unknown("a result with no rows") }
    }

    pub(super) fn one(name: &str, value: Value) -> Self {
        Self {
            when: Formula::TRUE,
            record: Record { fields: vec![(name.into(), value)], unlisted: None },
        }
    }
}

impl Machine<'_> {
    /// The result of something that could have done and returned anything.
    pub(super) fn unknown_rows(&mut self, what: &str) -> Rows {
        self.unknown_effect(what);
        self.any_rows(what)
    }

    pub(super) fn any_rows(&mut self, what: &str) -> Rows {
        Rows { when: self.algebra.gap_flag(what), record: Record::unknown(what) }
    }

    pub(super) fn select(&mut self, select: &SelectStmt) -> Rows {
        // Naming every part makes a parser with a new one fail to compile, rather than skip it.
        #[rustfmt::skip]
        let SelectStmt {
            into_clause, with_clause: _, larg: _, rarg: _, op: _, all: _, values_lists: _,
            from_clause: _, where_clause: _, target_list: _, group_clause: _, group_distinct: _,
            having_clause: _, window_clause: _, distinct_clause: _, sort_clause: _, limit_count: _,
            limit_offset: _, limit_option: _, locking_clause: _,
        } = select;
        if into_clause.is_some() {
            return self.unknown_rows("`SELECT INTO` a new table");
        }
        let mark = self.mark();
        let mut rows = self.in_level(|machine| {
            machine.with(select.with_clause.as_ref());
            let rows = match (select.larg.as_deref(), select.rarg.as_deref()) {
                (Some(left), Some(right)) => machine.set_operation(select, left, right),
                _ if !select.values_lists.is_empty() => machine.values(&select.values_lists),
                _ => machine.plain_select(select),
            };
            if select.larg.is_some() || !select.values_lists.is_empty() {
                machine.add_source("", None, rows.record.clone());
                machine.eval_keys(&select.sort_clause);
            }
            machine.level().sources.clear();
            for limit in [&select.limit_count, &select.limit_offset] {
                let limit = machine.eval_optional(limit.as_deref());
                machine.may_fail("a negative limit", &[limit]);
            }
            rows
        });
        let is_limited = select.limit_count.is_some() || select.limit_offset.is_some();
        if is_limited || select.distinct_clause.iter().any(|key| key.node.is_some()) {
            // A row that is cut off still decided which others were kept.
            let kept = self.algebra.flag();
            rows.when = self.algebra.and([rows.when, kept]);
            self.loosen_reads(mark);
        }
        // PostgreSQL moves a condition below `DISTINCT ON`, but never below a real limit.
        let is_real = |limit: &Option<Box<Node>>| {
            !matches!(
                parse::kind(limit),
                None | Some(NodeEnum::AConst(pg_query::protobuf::AConst { isnull: true, .. }))
            )
        };
        if is_real(&select.limit_count) || is_real(&select.limit_offset) {
            self.add_planner_barrier(mark);
        }
        rows
    }

    /// A `WITH` query is evaluated where it is used; one that writes also runs if it is not.
    pub(super) fn with(&mut self, clause: Option<&WithClause>) {
        let Some(clause) = clause else { return };
        for cte in each!(CommonTableExpr in clause.ctes) {
            let query = cte.ctequery.as_ref().and_then(|query| query.node.as_ref());
            if let Some(statement) = query.filter(|query| !matches!(query, NodeEnum::SelectStmt(_)))
            {
                self.statement(statement);
            }
            let mut cte = (**cte).clone();
            cte.cterecursive = clause.recursive;
            self.level().ctes.push(Rc::new(cte));
        }
    }

    fn set_operation(&mut self, whole: &SelectStmt, left: &SelectStmt, right: &SelectStmt) -> Rows {
        let (mark, from_left) = (self.mark(), self.algebra.flag());
        let left = self.select(left);
        if whole.op() != SetOperation::SetopUnion {
            let read = mark.effects..self.effects.len();
            let found = self.has_twin(&left, right);
            let kept = match (whole.op(), whole.all) {
                (SetOperation::SetopIntersect, _) => found,
                (_, false) => !found,
                (_, true) => {
                    let outnumbers = self.algebra.gap_flag("how often `EXCEPT ALL` meets a row");
                    self.algebra.or([!found, outnumbers])
                }
            };
            self.filter_some_reads(read, kept);
            return Rows { when: self.algebra.and([left.when, kept]), ..left };
        }
        self.filter_reads(mark, from_left);
        let mark = self.mark();
        let right = self.select(right);
        self.filter_reads(mark, !from_left);
        self.either_rows(from_left, &left, &right)
    }

    /// Whether `query` gives a row that is not distinct from this one.
    fn has_twin(&mut self, left: &Rows, query: &SelectStmt) -> Formula {
        let (mark, record) = (self.mark(), &left.record);
        let rows = self.select(query);
        let mut same = Vec::new();
        for (one, other) in record.values().iter().zip(rows.record.values()) {
            same.push(self.algebra.not_distinct(one, &other));
        }
        if let Some(why) = record.unlisted.as_ref().or(rows.record.unlisted.as_ref()) {
            same.push(self.algebra.gap_flag(why));
        }
        let same = self.algebra.and(same);
        let meets = self.algebra.and([left.when, same]);
        self.filter_reads(mark, meets);
        let matched = self.algebra.and([rows.when, same]);
        self.found(mark, matched)
    }

    pub(super) fn either_rows(
        &mut self,
        condition: Formula,
        then: &Rows,
        otherwise: &Rows,
    ) -> Rows {
        let sides = [
            self.algebra.and([condition, then.when]),
            self.algebra.and([!condition, otherwise.when]),
        ];
        let record = match (then.when, otherwise.when) {
            (_, Formula::FALSE) => then.record.clone(),
            (Formula::FALSE, _) => otherwise.record.clone(),
            _ => self.algebra.either_record(condition, &then.record, &otherwise.record),
        };
        Rows { when: self.algebra.or(sides), record }
    }

    fn values(&mut self, lists: &[Node]) -> Rows {
        let mut all: Option<Rows> = None;
        for list in each!(List in lists) {
            let named = (1..).zip(self.eval_all(&list.items));
            let fields = named
                .map(|(place, value): (u32, _)| (format!("column{place}").into(), value))
                .collect();
            let row = Rows { when: Formula::TRUE, record: Record { fields, unlisted: None } };
            all = Some(match all {
                None => row,
                Some(earlier) => {
                    let this = self.algebra.flag();
                    self.either_rows(this, &row, &earlier)
                }
            });
        }
        all.unwrap_or_else(Rows::none)
    }

    /// Evaluates `FROM` and `WHERE`, and returns when a row passes both.
    pub(super) fn filtered(
        &mut self,
        mark: Mark,
        given: Formula,
        from: &[Node],
        filter: Option<&Node>,
    ) -> Formula {
        let mut when = given;
        for item in from {
            let joined = self.under(when, |machine| machine.from_item(item));
            when = self.algebra.and([when, joined]);
        }
        let passes = self.qualify(mark, when, filter);
        when = self.algebra.and([when, passes]);
        self.filter_reads(mark, when);
        when
    }

    /// Evaluates a `WHERE` or `ON` clause of the query begun at `mark`, whose rows are there when
    /// `given` holds. It counts only then, though it may fail sooner.
    pub(super) fn qualify(&mut self, mark: Mark, given: Formula, filter: Option<&Node>) -> Formula {
        let start = self.mark();
        let passes = self.condition(filter);
        self.note_early_failures(mark, start);
        self.only_reads_under(start, given);
        passes
    }

    fn plain_select(&mut self, select: &SelectStmt) -> Rows {
        let mark = self.mark();
        let input =
            self.filtered(mark, Formula::TRUE, &select.from_clause, select.where_clause.as_deref());
        let grouped = !select.group_clause.is_empty();
        self.level().grouping = Some(Grouping {
            start: mark,
            input,
            is_free: !grouped,
            aggregated: select.having_clause.is_some(),
            windowed: false,
            has_whole_window: false,
        });
        let outputs = self.mark();
        let mut record = self.targets(&select.target_list);
        for keys in [
            &select.sort_clause,
            &select.group_clause,
            &select.distinct_clause,
            &select.window_clause,
        ] {
            self.eval_keys(keys);
        }
        // A part of `HAVING` with no aggregate in it is moved to `WHERE`.
        let having = self.qualify(mark, Formula::TRUE, select.having_clause.as_deref());
        let level = self.level();
        let (expansions, grouping) = (std::mem::take(&mut level.expansions), level.grouping.take());
        let (aggregated, windowed, has_whole_window) = grouping
            .map_or((false, false, false), |g| (g.aggregated, g.windowed, g.has_whole_window));
        let rolled_up = each!(GroupingSet in select.group_clause).next().is_some();
        if rolled_up {
            record = Record::unknown("grouping sets");
        }
        let always = rolled_up || (aggregated && !grouped);
        if grouped && !always {
            self.filter_reads(mark, having);
        }
        if !always {
            self.only_under(outputs, input);
        }
        if always || windowed {
            self.loosen_reads(mark);
        }
        if (always && !grouped) || has_whole_window {
            self.add_planner_barrier(mark);
        }
        let present = if always { Formula::TRUE } else { input };
        Rows { when: self.algebra.and(expansions.into_iter().chain([present, having])), record }
    }

    /// A select list or `RETURNING` list.
    pub(super) fn targets(&mut self, targets: &[Node]) -> Record {
        let mut record = Record::default();
        for target in each!(ResTarget in targets) {
            let Some(node) = target.val.as_deref() else { continue };
            let part = match &node.node {
                Some(NodeEnum::ColumnRef(column))
                    if each!(AStar in column.fields).next().is_some() =>
                {
                    self.expand_star(&parse::names(&column.fields))
                }
                _ => {
                    let name =
                        if target.name.is_empty() { implicit_name(node) } else { &target.name };
                    Rows::one(name, self.eval(node)).record
                }
            };
            // After fields that cannot be listed, the places of the rest are unknown.
            if record.unlisted.is_none() {
                record.fields.extend(part.fields);
                record.unlisted = part.unlisted;
            }
        }
        record
    }

    fn expand_star(&mut self, qualifiers: &[&str]) -> Record {
        let unknown = Record::unknown("`*` over columns that cannot be listed");
        if let Some(name) = qualifiers.last() {
            return self.source(name).unwrap_or_else(|| match self.lookup(qualifiers).certain() {
                Some(Datum::Record(record)) => (**record).clone(),
                _ => unknown,
            });
        }
        let level = self.level();
        if level.reordered || level.sources.iter().any(|(_, record)| record.unlisted.is_some()) {
            return unknown;
        }
        Record {
            fields: level.sources.iter().flat_map(|(_, record)| record.fields.clone()).collect(),
            unlisted: None,
        }
    }

    /// A flag for there being a row for which `when` holds. Outside a policy it may stay false even
    /// so, which lets a row count as read although finding it ends the statement.
    pub(super) fn some_row(&mut self, when: Formula) -> Formula {
        if when == Formula::FALSE {
            return when;
        }
        let flag = self.algebra.costly_flag();
        self.algebra.assume(&[flag], when);
        let variable = self.algebra.flag_variable(flag);
        self.algebra.derive(variable, when);
        if self.frame.in_policy {
            self.algebra.assume(&[!flag], !when);
            self.facts.lookups.push(flag);
        }
        flag
    }

    /// Whether the query begun at `mark` has a row for which `when` holds. The rows that it read
    /// count whether or not it has.
    pub(super) fn found(&mut self, mark: Mark, when: Formula) -> Formula {
        let range = mark.terms..self.algebra.mark();
        let found = if self.algebra.mentions(when, &range) {
            let flag = self.some_row(when);
            let span = self.world().span_since(mark);
            self.world().note_search(span, flag, when);
            flag
        } else {
            when
        };
        self.loosen_reads(mark);
        self.add_planner_barrier(mark);
        found
    }

    pub(super) fn first_column(&mut self, record: &Record) -> Value {
        self.algebra.column_at(record, 0)
    }

    /// The first column of the first row of the query begun at `mark`, or NULL.
    pub(super) fn first_value(&mut self, mark: Mark, rows: &Rows) -> Value {
        let value = self.first_column(&rows.record);
        let found = self.found_value(mark, rows.when);
        self.algebra.either(found, &value, &Value::null())
    }

    /// As `found`, for a caller that goes on to use the row's values.
    pub(super) fn found_value(&mut self, mark: Mark, when: Formula) -> Formula {
        let searches = self.facts.searches.len();
        let found = self.found(mark, when);
        self.facts.searches[searches..].iter_mut().for_each(|search| search.gives_value = true);
        found
    }

    pub(super) fn scalar(&mut self, select: &SelectStmt) -> Value {
        let mark = self.mark();
        let rows = self.select(select);
        self.first_value(mark, &rows)
    }

    pub(super) fn sublink(&mut self, link: &SubLink) -> Value {
        let Some(NodeEnum::SelectStmt(select)) =
            link.subselect.as_ref().and_then(|node| node.node.as_ref())
        else {
            return self.not_understood("a subquery");
        };
        let subject = self.eval_optional(link.testexpr.as_deref());
        let mark = self.mark();
        let rows = self.select(select);
        match link.sub_link_type() {
            SubLinkType::ExistsSublink => Value::boolean(self.found(mark, rows.when)),
            SubLinkType::ExprSublink => {
                if select.limit_count.is_none() {
                    self.may_give_several(mark, rows.when);
                }
                self.first_value(mark, &rows)
            }
            SubLinkType::ArraySublink => {
                let element = self.first_column(&rows.record);
                self.loosen_reads(mark);
                self.array_of(mark, rows.when, element)
            }
            kind @ (SubLinkType::AnySublink | SubLinkType::AllSublink) => {
                let every = kind == SubLinkType::AllSublink;
                let operator = if link.oper_name.is_empty() {
                    (None, "=")
                } else {
                    parse::qualified(&link.oper_name)
                };
                let several = matches!(subject.certain(), Some(Datum::Record(_)));
                let other = if several {
                    Value::record(rows.record)
                } else {
                    self.first_column(&rows.record)
                };
                let mut test = self.operator(operator, &subject, &other);
                if every {
                    test = self.algebra.negate(&test);
                }
                let (passes, irrelevant) =
                    (self.algebra.is_true(&test), self.algebra.is_false(&test));
                self.filter_reads(mark, !irrelevant);
                let matched = self.algebra.and([rows.when, passes]);
                let found = self.found(mark, matched);
                let undecided = self.algebra.and([rows.when, !passes, !irrelevant]);
                let saw_null = self.found(mark, undecided);
                let result = self.algebra.searched(found, saw_null);
                self.loosen_reads(mark);
                if every { self.algebra.negate(&result) } else { result }
            }
            _ => {
                let found = self.found_value(mark, rows.when);
                let result = self.algebra.opaque("a row compared with a subquery", Type::bool());
                self.algebra.either(found, &result, &Value::null())
            }
        }
    }
}

/// The name that PostgreSQL gives an output column without `AS`.
fn implicit_name(node: &Node) -> &str {
    match &node.node {
        Some(NodeEnum::ColumnRef(column)) => parse::qualified(&column.fields).1,
        Some(NodeEnum::FuncCall(call)) => parse::qualified(&call.funcname).1,
        Some(NodeEnum::AIndirection(access)) => parse::qualified(&access.indirection).1,
        Some(NodeEnum::TypeCast(cast)) => cast.arg.as_deref().map_or("", implicit_name),
        Some(NodeEnum::CoalesceExpr(_)) => "coalesce",
        _ => "",
    }
}
