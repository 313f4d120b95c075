//! The items of a `FROM` clause: relations, `WITH` queries, subqueries, functions and joins.

use pg_query::{
    NodeEnum,
    protobuf::{Alias, JoinExpr, JoinType, Node, RangeFunction, RangeVar},
};

use super::{
    Machine,
    effects::Mark,
    parse::{self, each},
    query::Rows,
    value::Record,
};
use crate::{catalog::Relation, logic::Formula};

impl<'a> Machine<'a> {
    /// Brings the item's names into scope, and returns when it has the row that they describe.
    #[expect(clippy::wrong_self_convention, reason = "named after SQL's FROM")]
    pub(super) fn from_item(&mut self, item: &Node) -> Formula {
        let (name, alias, rows) = match &item.node {
            Some(NodeEnum::JoinExpr(join)) if join.alias.is_none() => return self.join(join),
            Some(NodeEnum::RangeVar(range)) => {
                (range.relname.as_str(), &range.alias, self.range(range))
            }
            Some(NodeEnum::RangeSubselect(range)) => {
                let query = range.subquery.as_ref().and_then(|query| query.node.as_ref());
                // Without LATERAL it does not see the items beside it, so a name may be an outer one.
                let hidden = if range.lateral {
                    Vec::new()
                } else {
                    std::mem::take(&mut self.level().sources)
                };
                let rows = query.map_or_else(Rows::none, |query| self.statement(query));
                self.level().sources.extend(hidden);
                ("", &range.alias, rows)
            }
            Some(NodeEnum::RangeFunction(range)) => {
                let (name, rows) = self.function_item(range);
                (name, &range.alias, rows)
            }
            _ => ("", &None, self.unknown_rows("an item of `FROM` that the prover does not know")),
        };
        self.add_source(name, alias.as_ref(), rows.record);
        rows.when
    }

    pub(super) fn add_source(&mut self, name: &str, alias: Option<&Alias>, mut record: Record) {
        record.rename(alias.map(|alias| parse::names(&alias.colnames)).unwrap_or_default());
        self.level().sources.push((alias.map_or(name, |alias| &alias.aliasname).into(), record));
    }

    pub(super) fn resolve_relation(&mut self, range: &RangeVar) -> Option<&'a Relation> {
        let (schema, name) = (self.schema, range.relname.as_str());
        let given = Some(range.schemaname.as_str()).filter(|space| !space.is_empty());
        if given.is_none() && self.frame.body_of.is_some() {
            let spaces = schema
                .catalog
                .namespaces
                .iter()
                .filter(|space| schema.may_use(self.frame.user, &space.name));
            self.note_namesakes(
                name,
                spaces.filter(|space| schema.relation_in(&space.name, name).is_some()).count(),
            );
        }
        let found = self.find(given, |space| schema.relation_in(space, name))?;
        if given.is_none() {
            self.note_unqualified_relation(found);
        }
        Some(found)
    }

    fn range(&mut self, range: &RangeVar) -> Rows {
        let name = &range.relname;
        if range.schemaname.is_empty()
            && let Some(rows) = self.with_query(name)
        {
            return rows;
        }
        if range.schemaname.is_empty()
            && let Some(rows) = self.transition_rows(name)
        {
            return rows;
        }
        let Some(relation) = self.resolve_relation(range) else {
            let system = range.schemaname == "information_schema" || name.starts_with("pg_");
            let shows_values = name.starts_with("pg_stat") || name.starts_with("pg_largeobject");
            let what = format!("the relation `{name}`");
            return if system && !shows_values {
                self.any_rows(&what)
            } else {
                self.unknown_rows(&what)
            };
        };
        let real = self.scan(relation);
        if !range.schemaname.is_empty() || !self.temporary_comes_before(&relation.name.schema) {
            return real;
        }
        let forged = self.world().forged_row(relation);
        let forged =
            Rows { when: self.rows[forged].exists, record: (*self.rows[forged].values).clone() };
        self.either_rows(forged.when, &forged, &real)
    }

    /// Evaluates the `WITH` query of this name, with the names that its definition sees.
    fn with_query(&mut self, name: &str) -> Option<Rows> {
        let mut levels = self.frame.levels.iter().enumerate().rev();
        let (depth, place) = levels.find_map(|(depth, level)| {
            Some((depth, level.ctes.iter().position(|cte| cte.ctename == name)?))
        })?;
        let cte = self.frame.levels[depth].ctes[place].clone();
        let query = cte.ctequery.as_ref()?.node.as_ref()?;
        let inner = self.frame.levels.split_off(depth);
        let visible = if cte.cterecursive { &inner[0].ctes[..] } else { &inner[0].ctes[..place] };
        let rows = self.in_level(|machine| {
            machine.level().ctes = visible.to_vec();
            let mark = machine.mark();
            let rows = machine.nested("with", &*cte, |machine| machine.statement(query));
            if cte.cterecursive {
                machine.loosen_reads(mark);
            }
            rows.unwrap_or_else(|| machine.unfollowed_with(name, cte.cterecursive))
        });
        self.frame.levels.extend(inner);
        let mut record = rows.record;
        record.rename(parse::names(&cte.aliascolnames));
        Some(Rows { when: rows.when, record })
    }

    fn unfollowed_with(&mut self, name: &str, recursive: bool) -> Rows {
        let what = format!("the recursive or deeply nested query `{name}`");
        if recursive && !self.algebra.exhausted() && self.active.len() < super::MAX_DEPTH {
            self.any_rows(&what)
        } else {
            self.unknown_rows(&what)
        }
    }

    fn function_item<'n>(&mut self, range: &'n RangeFunction) -> (&'n str, Rows) {
        let calls: Vec<_> =
            each!(List in range.functions).filter_map(|list| list.items.first()).collect();
        let (name, mut rows) = match calls[..] {
            [Node { node: Some(NodeEnum::FuncCall(call)) }] => {
                (parse::qualified(&call.funcname).1, self.call_in_from(call))
            }
            [other] => ("", Rows::one("", self.eval(other))),
            _ => ("", self.unknown_rows("`ROWS FROM` with several functions")),
        };
        // A function that returns plain values lends its alias to its one column.
        if let ([(column, _)], Some(alias)) = (&mut rows.record.fields[..], &range.alias)
            && &**column == name
        {
            *column = alias.aliasname.as_str().into();
        }
        if range.ordinality || !range.coldeflist.is_empty() {
            rows.record.unlisted.get_or_insert_with(|| format!("the columns of `{name}`").into());
        }
        (name, rows)
    }

    fn join(&mut self, join: &JoinExpr) -> Formula {
        let (Some(mut left), Some(mut right)) = (join.larg.as_deref(), join.rarg.as_deref()) else {
            return Formula::TRUE;
        };
        let kind = join.jointype();
        if kind == JoinType::JoinRight {
            std::mem::swap(&mut left, &mut right);
        }
        self.level().reordered |=
            kind == JoinType::JoinRight || join.is_natural || !join.using_clause.is_empty();
        let (left_mark, left_start) = (self.mark(), self.level().sources.len());
        let left_when = self.from_item(left);
        if kind == JoinType::JoinFull {
            self.make_optional(left_mark, left_start, left_when);
        }
        let (right_mark, right_start) = (self.mark(), self.level().sources.len());
        let given = if kind == JoinType::JoinFull { Formula::TRUE } else { left_when };
        let right_when = self.under(given, |machine| machine.from_item(right));
        let both = self.algebra.and([left_when, right_when]);
        let on = self.qualify(left_mark, both, join.quals.as_deref());
        let using = self.using(join, left_start, right_start);
        match kind {
            JoinType::JoinInner => self.algebra.and([both, on, using]),
            JoinType::JoinFull => {
                self.make_optional(right_mark, right_start, right_when);
                if !join.using_clause.is_empty() || join.is_natural {
                    let merged = parse::names(&join.using_clause).into_iter().map(|name| {
                        (
                            name.into(),
                            self.algebra
                                .opaque("a full join's merged column", super::Type::unknown()),
                        )
                    });
                    let record = Record {
                        fields: merged.collect(),
                        unlisted: join.is_natural.then(|| "a natural full join".into()),
                    };
                    self.level().sources.insert(left_start, ("".into(), record));
                }
                self.algebra.flag()
            }
            _ => {
                let matches = self.algebra.and([right_when, on, using]);
                self.filter_reads(right_mark, matches);
                self.make_optional(right_mark, right_start, matches);
                left_when
            }
        }
    }

    /// Makes the sources from `start` on all NULL unless they have a row for which `when` holds.
    fn make_optional(&mut self, mark: Mark, start: usize, when: Formula) {
        let matched = self.algebra.costly_flag();
        self.algebra.assume(&[matched], when);
        let variable = self.algebra.flag_variable(matched);
        self.algebra.derive(variable, when);
        self.loosen_reads(mark);
        for (name, record) in self.level().sources.split_off(start) {
            let record = self.algebra.or_nulls(matched, &record);
            self.level().sources.push((name, record));
        }
    }

    fn using(&mut self, join: &JoinExpr, left_start: usize, right_start: usize) -> Formula {
        if join.is_natural {
            return self.algebra.gap_flag("a natural join");
        }
        let mut equalities = Vec::new();
        for name in parse::names(&join.using_clause) {
            let sources = &self.level().sources;
            let column = |side: &[(_, Record)]| {
                side.iter().find_map(|(_, record)| record.get(name).cloned())
            };
            equalities.push(
                match (column(&sources[left_start..right_start]), column(&sources[right_start..])) {
                    (Some(left), Some(right)) => self.algebra.equals(&left, &right),
                    _ => self.algebra.gap_flag("a join on a column that cannot be found"),
                },
            );
        }
        self.algebra.and(equalities)
    }
}
