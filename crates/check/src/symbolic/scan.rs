//! Reading a relation: privileges, children and views.

use super::{Machine, Reading, Via, frame::Frame, parse, query::Rows, value::Record};
use crate::catalog::{Command, Privilege, Relation, RelationKind, View};

impl<'a> Machine<'a> {
    pub(crate) fn scan(&mut self, relation: &'a Relation) -> Rows {
        self.consulted.insert(&relation.name, relation);
        if !self.frame.refreshing
            && !self.schema.may(self.frame.rights, relation, Privilege::Select)
        {
            return Rows::none();
        }
        if let Some(view) = &relation.view {
            return self.scan_view(relation, view);
        }
        // The children of a keyless parent may have a key, and their rows show through the parent.
        if !self.model.is_owned(relation) {
            for child in self
                .schema
                .descendants(relation)
                .into_iter()
                .filter(|child| self.model.is_owned(child))
            {
                let mark = self.mark();
                self.scan_table(relation, child);
                self.loosen_reads(mark);
            }
        }
        self.scan_table(relation, relation)
    }

    fn scan_table(&mut self, named: &'a Relation, storage: &'a Relation) -> Rows {
        let row = self.world().stored_row(storage);
        let record = (*self.rows[row].values).clone();
        let admitted = self.admits_stored(named, Command::Select, row);
        let when = self.algebra.and([self.rows[row].exists, admitted]);
        self.read(row, when, Reading::Values);
        Rows { when, record }
    }

    /// The frame in which a view's query runs.
    pub(super) fn view_frame(&self, relation: &'a Relation, view: &View) -> Frame<'a> {
        let frame = self.frame.for_catalog_sql();
        if relation.kind == RelationKind::MaterializedView {
            let owner = &relation.owner;
            Frame {
                user: owner,
                rights: owner,
                via: Via::View(relation),
                refreshing: true,
                ..frame
            }
        } else if view.security_invoker {
            Frame { rights: frame.user, ..frame }
        } else {
            Frame {
                rights: &relation.owner,
                via: if frame.refreshing { frame.via } else { Via::View(relation) },
                ..frame
            }
        }
    }

    pub(super) fn scan_view(&mut self, relation: &'a Relation, view: &'a View) -> Rows {
        let mark = self.mark();
        let rows =
            self.in_frame(self.view_frame(relation, view), |machine| {
                match parse::statements(&view.query).as_deref() {
                    Ok([query]) => machine
                        .nested("scan", relation, |machine| machine.statement(query))
                        .unwrap_or_else(|| {
                            machine.unknown_rows(&format!(
                                "the recursive or deeply nested view {}",
                                relation.name
                            ))
                        }),
                    Ok(_) => machine.unknown_rows(&format!("the view {}", relation.name)),
                    Err(why) => machine.unknown_rows(why),
                }
            });
        if is_barrier(view) || relation.kind == RelationKind::MaterializedView {
            self.add_planner_barrier(mark);
        }
        let mut record = Record::default();
        for (place, column) in relation.columns.iter().enumerate() {
            let ty = self.algebra.column_type(column);
            let value = match rows.record.fields.get(place) {
                Some((_, value)) => self.algebra.assigned(value, &ty),
                None => self
                    .algebra
                    .opaque(rows.record.unlisted.as_deref().unwrap_or("a column of a view"), ty),
            };
            record.fields.push((column.name.as_str().into(), value));
        }
        Rows { when: rows.when, record }
    }
}

/// PostgreSQL takes a `UNION ALL` apart before it looks at the view's option.
fn is_barrier(view: &View) -> bool {
    let is_union_all = |query: &pg_query::NodeEnum| matches!(query, pg_query::NodeEnum::SelectStmt(select) if select.larg.is_some() && select.all);
    view.security_barrier
        && !parse::statements(&view.query).is_ok_and(|all| all.iter().any(is_union_all))
}
