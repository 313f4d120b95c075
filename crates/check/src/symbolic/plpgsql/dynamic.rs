//! `EXECUTE`, where the text is fixed but for values that are safely quoted.

use pg_query::{NodeEnum, protobuf::Node};

use crate::{
    program::plpgsql::Sql,
    sql::ident,
    symbolic::{
        Kind, Machine, Type, Value,
        frame::Frame,
        parse::{self, each},
        query::Rows,
    },
};

/// The text so far, with each value in it replaced by a parameter.
struct Assembly {
    sql: String,
    parameters: Vec<Value>,
}

impl Assembly {
    fn push_value(&mut self, value: Value) -> Option<()> {
        // Inside a string or a comment, quoting protects nothing.
        let probe = format!("{} $0", self.sql);
        parse::tokens(&probe)?.last().filter(|token| token.text == "$0")?;
        self.parameters.push(value);
        self.sql += &format!(" ${} ", self.parameters.len());
        Some(())
    }
}

impl Machine<'_> {
    pub(super) fn run_parsed(&mut self, sql: &str, parsed: &parse::Parsed) -> Rows {
        match parsed.as_deref() {
            Ok([statement]) => self.statement(statement),
            Ok(_) => self.unknown_rows(&format!("`{}`", parse::excerpt(sql))),
            Err(why) => self.unknown_rows(why),
        }
    }

    pub(super) fn run_dynamic(&mut self, text: &Sql, using: &[Sql]) -> Rows {
        let parameters =
            using.iter().map(|sql| self.eval_parsed(&sql.text, sql.parsed())).collect();
        let mut assembly = Assembly { sql: String::new(), parameters };
        let assembled = text.parsed().as_ref().ok().and_then(|parsed| {
            let [NodeEnum::SelectStmt(select)] = &parsed[..] else { return None };
            let target = each!(ResTarget in select.target_list)
                .next()
                .filter(|_| select.from_clause.is_empty())?;
            self.assemble(target.val.as_deref()?, &mut assembly)
        });
        if assembled.is_none() {
            return self.unknown_rows(&format!(
                "SQL built at run time, `EXECUTE {}`",
                parse::excerpt(&text.text)
            ));
        }
        let mut frame = Frame { body_of: self.frame.body_of, ..self.frame.for_catalog_sql() };
        for value in assembly.parameters {
            frame.parameters.push(frame.variables.len());
            frame.declare("", "", value, 0);
        }
        self.in_frame(frame, |machine| {
            machine.run_parsed(&assembly.sql, &parse::statements(&assembly.sql))
        })
    }

    fn assemble(&mut self, node: &Node, assembly: &mut Assembly) -> Option<()> {
        match node.node.as_ref()? {
            NodeEnum::AExpr(join) if parse::qualified(&join.name) == (None, "||") => {
                self.assemble(join.lexpr.as_deref()?, assembly)?;
                self.assemble(join.rexpr.as_deref()?, assembly)
            }
            NodeEnum::FuncCall(call) => match (parse::qualified(&call.funcname), &call.args[..]) {
                ((None | Some("pg_catalog"), "format"), [pattern, arguments @ ..]) => {
                    self.format(pattern, arguments, assembly)
                }
                ((None | Some("pg_catalog"), "quote_literal" | "quote_nullable"), [value]) => {
                    self.splice('L', value, assembly)
                }
                ((None | Some("pg_catalog"), "quote_ident"), [value]) => {
                    self.splice('I', value, assembly)
                }
                _ => self.splice('s', node, assembly),
            },
            _ => self.splice('s', node, assembly),
        }
    }

    fn format(
        &mut self,
        pattern: &Node,
        arguments: &[Node],
        assembly: &mut Assembly,
    ) -> Option<()> {
        let pattern = self.eval(pattern);
        let (pattern, mut arguments) = (self.algebra.constant_text(&pattern)?, arguments.iter());
        let mut characters = pattern.chars();
        while let Some(character) = characters.next() {
            match if character == '%' { characters.next()? } else { '%' } {
                '%' => assembly.sql.push(character),
                style => self.splice(style, arguments.next()?, assembly)?,
            }
        }
        Some(())
    }

    /// Adds a value in one of `format`'s styles.
    fn splice(&mut self, style: char, node: &Node, assembly: &mut Assembly) -> Option<()> {
        let value = self.eval(node);
        match (style, self.algebra.constant_text(&value)) {
            ('s', Some(text)) => assembly.sql += &text,
            ('I', Some(text)) => assembly.sql += &ident(&text),
            // A parameter parses only where the name is a column's.
            ('I', None) => assembly.push_value(
                self.algebra.opaque("a column that is named at run time", Type::unknown()),
            )?,
            ('s', None)
                if value.ty.kind == Kind::Integer && assembly.sql.ends_with([' ', '=', '(']) =>
            {
                assembly.push_value(value)?
            }
            ('L', _) => {
                let text = self.algebra.cast(&value, &Type::text());
                assembly.push_value(
                    if value.ty.kind.is_canonical() && !value.ty.kind.is_text() {
                        value
                    } else {
                        text.typed(Type::unknown())
                    },
                )?;
            }
            _ => return None,
        }
        Some(())
    }
}
