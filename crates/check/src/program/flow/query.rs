//! The columns that a statement yields.

use pg_query::{
    NodeEnum,
    protobuf::{Alias, JoinExpr, Node, RangeVar, SelectStmt, WithClause},
};

use super::{Columns, Origin, Tracer, Value, kind, kinds, merge, names};
use crate::model::Col;

impl<'a> Tracer<'_, 'a> {
    pub(super) fn statement(&mut self, statement: &NodeEnum) -> Columns<'a> {
        match statement {
            NodeEnum::SelectStmt(select) => self.select(select),
            NodeEnum::UpdateStmt(update) => self.scoped(&update.with_clause, |this| {
                this.sources(update.relation.as_ref(), &update.from_clause);
                this.optional(&update.where_clause);
                this.targets(&update.target_list);
                this.targets(&update.returning_list)
            }),
            NodeEnum::DeleteStmt(delete) => self.scoped(&delete.with_clause, |this| {
                this.sources(delete.relation.as_ref(), &delete.using_clause);
                this.optional(&delete.where_clause);
                this.targets(&delete.returning_list)
            }),
            NodeEnum::InsertStmt(insert) => self.scoped(&insert.with_clause, |this| {
                kind(&insert.select_stmt).map(|rows| this.statement(rows));
                Columns::new()
            }),
            NodeEnum::ReturnStmt(result) => vec![(String::new(), self.optional(&result.returnval))],
            // The statements of `BEGIN ATOMIC`.
            NodeEnum::List(list) => {
                kinds(&list.items).fold(Columns::new(), |_, item| self.statement(item))
            }
            _ => Columns::new(),
        }
    }

    fn select(&mut self, select: &SelectStmt) -> Columns<'a> {
        self.scoped(&select.with_clause, |this| {
            this.sources(None, &select.from_clause);
            this.optional(&select.where_clause);
            this.optional(&select.having_clause);
            let mut columns = this.targets(&select.target_list);
            for side in [&select.larg, &select.rarg].into_iter().flatten() {
                merge(&mut columns, this.select(side));
            }
            for row in kinds(&select.values_lists) {
                if let NodeEnum::List(row) = row {
                    let cells = kinds(&row.items).map(|cell| (String::new(), this.value(cell)));
                    merge(&mut columns, cells.collect());
                }
            }
            columns
        })
    }

    fn scoped(
        &mut self,
        with: &Option<WithClause>,
        run: impl FnOnce(&mut Self) -> Columns<'a>,
    ) -> Columns<'a> {
        self.deeper(|this| {
            let outer = this.frame.common_tables.len();
            for table in with.iter().flat_map(|with| kinds(&with.ctes)) {
                if let NodeEnum::CommonTableExpr(table) = table {
                    let columns = kind(&table.ctequery).map(|query| this.statement(query));
                    let columns = renamed(columns.unwrap_or_default(), names(&table.aliascolnames));
                    this.frame.common_tables.push((table.ctename.clone(), columns));
                }
            }
            this.frame.scopes.push(Vec::new());
            let columns = run(this);
            this.frame.scopes.pop();
            this.frame.common_tables.truncate(outer);
            columns
        })
    }

    fn targets(&mut self, targets: &[Node]) -> Columns<'a> {
        let mut columns = Columns::new();
        for target in kinds(targets) {
            let NodeEnum::ResTarget(target) = target else { continue };
            let path = match kind(&target.val) {
                Some(NodeEnum::ColumnRef(reference)) => reference.fields.as_slice(),
                Some(NodeEnum::FuncCall(call)) => &call.funcname,
                _ => &[],
            };
            let last = names(path).pop();
            if let Some(NodeEnum::AStar(_)) = kinds(path).last() {
                let sources = self.frame.scopes.last().into_iter().flatten();
                let sources = sources.filter(|(alias, _)| last.is_none_or(|last| last == alias));
                columns.extend(sources.flat_map(|(_, columns)| columns.clone()));
            } else {
                let name = if target.name.is_empty() { last.unwrap_or("") } else { &target.name };
                columns.push((name.to_owned(), self.optional(&target.val)));
            }
        }
        columns
    }

    fn sources(&mut self, target: Option<&RangeVar>, items: &[Node]) {
        target.into_iter().for_each(|table| self.table(table));
        kinds(items).for_each(|item| self.source(item));
    }

    fn source(&mut self, item: &NodeEnum) {
        match item {
            NodeEnum::RangeVar(table) => self.table(table),
            NodeEnum::JoinExpr(join) => self.deeper(|this| this.join(join)),
            NodeEnum::RangeSubselect(inner) => {
                let columns = kind(&inner.subquery).map(|query| self.statement(query));
                self.bring_in("", inner.alias.as_ref(), columns.unwrap_or_default());
            }
            NodeEnum::RangeFunction(range) => {
                if let Some(NodeEnum::List(first)) = kinds(&range.functions).next()
                    && let Some(NodeEnum::FuncCall(call)) = kinds(&first.items).next()
                {
                    let columns = self.call(call);
                    let name = names(&call.funcname).pop().unwrap_or_default();
                    self.bring_in(name, range.alias.as_ref(), columns);
                }
            }
            _ => {}
        }
    }

    fn join(&mut self, join: &JoinExpr) {
        [&join.larg, &join.rarg].into_iter().filter_map(kind).for_each(|side| self.source(side));
        self.optional(&join.quals);
        for shared in names(&join.using_clause) {
            let columns = self.frame.scopes.last().into_iter().flatten().flat_map(|(_, own)| own);
            let mut sides: Vec<Value> =
                columns.filter(|(name, _)| name == shared).map(|(_, own)| own.clone()).collect();
            let right = sides.pop().unwrap_or_default();
            sides.iter().for_each(|left| self.compare(left, &right));
        }
    }

    fn table(&mut self, range: &RangeVar) {
        let qualifier = Some(range.schemaname.as_str()).filter(|schema| !schema.is_empty());
        let common = self.frame.common_tables.iter().rfind(|(name, _)| *name == range.relname);
        let mut path = self.search_path(qualifier).into_iter();
        let relation = path.find_map(|schema| self.schema.relation_in(schema, &range.relname));
        let columns = match (common, relation) {
            (Some((_, columns)), _) if qualifier.is_none() => columns.clone(),
            (_, Some(table)) if table.is_table() => Col::all(table)
                .map(|column| (column.name().to_owned(), [Origin::Column(column)].into()))
                .collect(),
            (_, Some(view)) => {
                let columns = self.expand(view).columns.clone();
                renamed(columns, view.columns.iter().map(|column| column.name.as_str()))
            }
            (_, None) => Columns::new(),
        };
        self.bring_in(&range.relname, range.alias.as_ref(), columns);
    }

    fn bring_in(&mut self, name: &str, alias: Option<&Alias>, columns: Columns<'a>) {
        let source = match alias {
            Some(alias) => (alias.aliasname.clone(), renamed(columns, names(&alias.colnames))),
            None => (name.to_owned(), columns),
        };
        if let Some(scope) = self.frame.scopes.last_mut() {
            scope.push(source);
        }
    }
}

pub(super) fn renamed<'a, 'n>(
    mut columns: Columns<'a>,
    names: impl IntoIterator<Item = &'n str>,
) -> Columns<'a> {
    for ((own, _), name) in columns.iter_mut().zip(names) {
        name.clone_into(own);
    }
    columns
}
