//! Reads a function body from PostgreSQL's own tokens.

use super::{Block, Declaration, Head, Place, Query, Sql, Statement};
use crate::program::parse::{self, Token};

const MAX_NESTING: usize = 40;

type Parsed<T> = Result<T, String>;

pub(in crate::program) fn parse(source: &str) -> Parsed<Block> {
    let tokens = parse::tokens(source).ok_or("its text cannot be split into tokens")?;
    let mut parser = Parser { source, tokens, at: 0, depth: 0, innermost_loop: None };
    let mut variables_first = false;
    while parser.take("#") {
        variables_first |= parser.is_at(parser.at + 1, "use_variable");
        parser.at += 2;
    }
    let label = parser.label();
    Ok(Block { variables_first, ..parser.block(label)? })
}

struct Parser<'s> {
    source: &'s str,
    tokens: Vec<Token<'s>>,
    at: usize,
    depth: usize,
    innermost_loop: Option<String>,
}

impl Parser<'_> {
    fn is_at(&self, place: usize, word: &str) -> bool {
        self.tokens.get(place).is_some_and(|token| token.text.eq_ignore_ascii_case(word))
    }

    fn sees(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is_at(self.at, word))
    }

    fn take(&mut self, word: &str) -> bool {
        let there = self.sees(&[word]);
        self.at += usize::from(there);
        there
    }

    fn unexpected<T>(&self) -> Parsed<T> {
        let rest = self.tokens.get(self.at).map_or("the end", |token| &self.source[token.start..]);
        Err(format!("PL/pgSQL that the prover does not know, at `{}`", parse::excerpt(rest)))
    }

    fn expect(&mut self, word: &str) -> Parsed<()> {
        if self.take(word) { Ok(()) } else { self.unexpected() }
    }

    fn name(&mut self) -> Parsed<String> {
        let Some(token) = self.tokens.get(self.at) else { return self.unexpected() };
        self.at += 1;
        Ok(token.name())
    }

    fn label(&mut self) -> String {
        let label =
            if self.take("<<") { self.name().unwrap_or_default() } else { return String::new() };
        self.take(">>");
        label
    }

    /// The text up to the first of `ends` that is outside all brackets and `CASE` expressions.
    fn until(&mut self, ends: &[&str]) -> Parsed<String> {
        let (start, mut depth) = (self.at, 0_usize);
        while depth > 0 || !self.sees(ends) {
            if self.at >= self.tokens.len() {
                return self.unexpected();
            }
            let is_name =
                self.at > 0 && (self.is_at(self.at - 1, ".") || self.is_at(self.at - 1, "as"));
            if self.sees(&["(", "["]) || (self.sees(&["case"]) && !is_name) {
                depth += 1;
            } else if self.sees(&[")", "]"]) || (self.sees(&["end"]) && !is_name) {
                depth = depth.saturating_sub(1);
            }
            self.at += 1;
        }
        let spanned = self.tokens[start..self.at].first().zip(self.tokens[start..self.at].last());
        Ok(spanned
            .map_or("", |(first, last)| &self.source[first.start..last.start + last.text.len()])
            .to_owned())
    }

    fn through(&mut self, end: &str) -> Parsed<String> {
        let text = self.until(&[end])?;
        self.at += 1;
        Ok(text)
    }

    /// The expression up to `end`, which is passed too.
    fn expression(&mut self, end: &str) -> Parsed<Sql> {
        Ok(Sql::expression(&self.through(end)?))
    }

    fn list(&mut self, ends: &[&str]) -> Parsed<Vec<Sql>> {
        let ends = [ends, &[","]].concat();
        let mut items = vec![Sql::expression(&self.until(&ends)?)];
        while self.take(",") {
            items.push(Sql::expression(&self.until(&ends)?));
        }
        Ok(items)
    }

    fn place(&mut self) -> Parsed<Place> {
        let mut place = vec![self.name()?];
        while self.take(".") {
            place.push(self.name()?);
        }
        Ok(place)
    }

    fn places(&mut self) -> Parsed<Vec<Place>> {
        let mut places = vec![self.place()?];
        while self.take(",") {
            places.push(self.place()?);
        }
        Ok(places)
    }

    fn block(&mut self, label: String) -> Parsed<Block> {
        let mut block = Block { label, ..Block::default() };
        while !self.take("begin") {
            if !self.take("declare") {
                block.declarations.push(self.declaration()?);
            }
        }
        block.body = self.statements(&["end", "exception"])?;
        self.take("exception");
        while self.take("when") {
            let mut conditions =
                parse::loose_words(&self.through("then")?).collect::<Vec<_>>().into_iter();
            block.catches_all |= conditions.any(|condition| condition == "others");
            block.handlers.push(self.statements(&["end", "when"])?);
        }
        self.expect("end")?;
        while self.at < self.tokens.len() && !self.take(";") {
            self.at += 1;
        }
        Ok(block)
    }

    fn declaration(&mut self) -> Parsed<Declaration> {
        let name = self.name()?;
        if self.take("alias") {
            self.expect("for")?;
            let of = self.name()?;
            self.expect(";")?;
            return Ok(Declaration::Alias { name, of });
        }
        self.take("constant");
        if self.sees(&["cursor", "scroll", "no"]) {
            return self.unexpected();
        }
        let sql_type = self.until(&[";", ":=", "=", "default", "not"])?;
        let not_null = self.sees(&["not"]);
        self.until(&[";", ":=", "=", "default"])?;
        let initial = if self.take(";") {
            None
        } else {
            self.at += 1;
            Some(self.expression(";")?)
        };
        Ok(Declaration::Variable { name, sql_type, not_null, initial })
    }

    fn statements(&mut self, ends: &[&str]) -> Parsed<Vec<Statement>> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(format!("statements nested more than {MAX_NESTING} deep"));
        }
        let mut statements = Vec::new();
        while !self.sees(ends) {
            statements.push(self.statement()?);
        }
        self.depth -= 1;
        Ok(statements)
    }

    fn statement(&mut self) -> Parsed<Statement> {
        let label = self.label();
        let start = self.at;
        let place = self.place()?;
        if self.take(":=") || self.take("=") {
            return Ok(Statement::Assign(place, self.expression(";")?));
        }
        if self.sees(&["["]) {
            let subscripts = self.until(&[":=", "="])?;
            self.at += 1;
            let parts =
                vec![Sql::expression(&format!("(NULL){subscripts}")), self.expression(";")?];
            return Ok(Statement::Scramble(vec![place], parts));
        }
        self.at = start + 1;
        Ok(match place[0].as_str() {
            "declare" | "begin" => {
                self.at = start;
                Statement::Block(self.block(label)?)
            }
            "if" => self.conditional()?,
            "case" => self.case()?,
            "loop" | "while" | "for" | "foreach" => self.repetition(&place[0], label)?,
            "exit" | "continue" => {
                let leaves = if self.sees(&["when", ";"]) {
                    self.innermost_loop.clone()
                } else {
                    Some(self.name()?)
                };
                if leaves != self.innermost_loop {
                    return Err("a jump out of an outer loop or a block".into());
                }
                self.take("when");
                let test = self.through(";")?;
                Statement::Leave(Sql::expression(if test.is_empty() { "true" } else { &test }))
            }
            "return" => self.result()?,
            "raise" => self.raise()?,
            "perform" => run(Query::Static(self.expression(";")?)),
            "execute" => self.execute()?,
            "assert" => {
                let arguments = self.list(&[";"])?;
                self.expect(";")?;
                Statement::Assert(arguments)
            }
            "get" => self.diagnostics()?,
            "null" | "close" => {
                self.through(";")?;
                Statement::Scramble(Vec::new(), Vec::new())
            }
            "open" => {
                self.through("for")?;
                let query = self.query(";")?;
                Statement::Loop(Head::Rows(Vec::new(), query), Vec::new())
            }
            "fetch" => {
                // A count or a place is an expression, which the tree has no room for.
                if self.through("into")?.contains('(') {
                    return self.unexpected();
                }
                let targets = self.places()?;
                self.expect(";")?;
                Statement::Scramble(targets, Vec::new())
            }
            _ => {
                self.at = start;
                self.sql()?
            }
        })
    }

    fn conditional(&mut self) -> Parsed<Statement> {
        let mut arms = Vec::new();
        loop {
            arms.push((
                self.expression("then")?,
                self.statements(&["elsif", "elseif", "else", "end"])?,
            ));
            if !self.take("elsif") && !self.take("elseif") {
                break;
            }
        }
        if self.take("else") {
            arms.push((Sql::expression("true"), self.statements(&["end"])?));
        }
        self.expect("end")?;
        self.through(";")?;
        Ok(Statement::If(arms))
    }

    fn case(&mut self) -> Parsed<Statement> {
        let (subject, mut arms) = (self.until(&["when"])?, Vec::new());
        while self.take("when") {
            let test = self.through("then")?;
            let test = if subject.is_empty() { test } else { format!("({subject}) IN ({test})") };
            arms.push((Sql::expression(&test), self.statements(&["when", "else", "end"])?));
        }
        let wording = "case not found".to_owned();
        let no_match = || vec![Statement::Raise { error: true, wording, arguments: Vec::new() }];
        arms.push((
            Sql::expression("true"),
            if self.take("else") { self.statements(&["end"])? } else { no_match() },
        ));
        self.expect("end")?;
        self.expect("case")?;
        self.expect(";")?;
        Ok(Statement::If(arms))
    }

    fn repetition(&mut self, keyword: &str, label: String) -> Parsed<Statement> {
        let head = match keyword {
            "loop" => Head::While(Sql::expression("true")),
            "while" => Head::While(self.expression("loop")?),
            _ => {
                let targets = self.places()?;
                let sliced = !self.through("in")?.is_empty();
                let start = self.at;
                self.until(&["..", "loop"])?;
                let is_range = self.sees(&[".."]);
                self.at = start;
                if is_range {
                    self.take("reverse");
                    let (low, high) = (self.through("..")?, self.until(&["by", "loop"])?);
                    let step = if self.take("by") { self.until(&["loop"])? } else { "1".into() };
                    self.expect("loop")?;
                    let series = format!("pg_catalog.generate_series({low}, {high}, {step})");
                    Head::Values { targets, declares: true, array: Sql::expression(&series) }
                } else if keyword == "foreach" && !sliced && self.take("array") {
                    Head::Values { targets, declares: false, array: self.expression("loop")? }
                } else {
                    Head::Rows(targets, self.query("loop")?)
                }
            }
        };
        let outer = self.innermost_loop.replace(label);
        let body = self.statements(&["end"])?;
        self.innermost_loop = outer;
        self.expect("end")?;
        self.through(";")?;
        Ok(Statement::Loop(head, body))
    }

    fn query(&mut self, end: &str) -> Parsed<Query> {
        if !self.take("execute") {
            return Ok(Query::Static(Sql::statement(self.through(end)?)));
        }
        let text = Sql::expression(&self.until(&["using", end])?);
        let using = if self.take("using") { self.list(&[end])? } else { Vec::new() };
        self.expect(end)?;
        Ok(Query::Dynamic { text, using })
    }

    fn result(&mut self) -> Parsed<Statement> {
        if self.take("query") {
            return Ok(Statement::ReturnQuery(self.query(";")?));
        }
        let next = self.take("next");
        let text = self.through(";")?;
        let value = (!text.is_empty()).then(|| Sql::expression(&text));
        Ok(if next { Statement::ReturnNext(value) } else { Statement::Return(value) })
    }

    fn raise(&mut self) -> Parsed<Statement> {
        let error = !self.sees(&["debug", "log", "info", "notice", "warning"]);
        self.take("exception");
        let mut wording = self.until(&[",", "using", ";"])?;
        let mut arguments = if self.take(",") { self.list(&["using", ";"])? } else { Vec::new() };
        while self.take("using") || self.take(",") {
            wording += &format!(" {}", self.name()?);
            self.at += 1;
            arguments.push(Sql::expression(&self.until(&[",", ";"])?));
        }
        self.expect(";")?;
        Ok(Statement::Raise { error, wording, arguments })
    }

    fn execute(&mut self) -> Parsed<Statement> {
        let text = Sql::expression(&self.until(&["into", "using", ";"])?);
        let (mut into, mut using, mut strict) = (Vec::new(), Vec::new(), false);
        while !self.take(";") {
            if self.take("into") {
                strict = self.take("strict");
                into = self.places()?;
            } else {
                self.expect("using")?;
                using = self.list(&["into", ";"])?;
            }
        }
        Ok(Statement::Run { query: Query::Dynamic { text, using }, into, strict })
    }

    fn diagnostics(&mut self) -> Parsed<Statement> {
        self.through("diagnostics")?;
        let mut targets = Vec::new();
        while !self.take(";") {
            targets.push(self.place()?);
            self.until(&[",", ";"])?;
            self.take(",");
        }
        Ok(Statement::Scramble(targets, Vec::new()))
    }

    /// A plain SQL statement, with its `INTO` clause taken out.
    fn sql(&mut self) -> Parsed<Statement> {
        let (mut sql, mut into, mut strict) = (String::new(), Vec::new(), false);
        loop {
            sql += &self.until(&["into", ";"])?;
            if self.take(";") {
                return Ok(Statement::Run {
                    query: Query::Static(Sql::statement(sql)),
                    into,
                    strict,
                });
            }
            let names_table =
                ["insert", "merge"].iter().any(|verb| self.at > 0 && self.is_at(self.at - 1, verb));
            self.at += 1;
            if names_table {
                sql += " INTO ";
            } else {
                strict = self.take("strict");
                into = self.places()?;
                sql.push(' ');
            }
        }
    }
}

fn run(query: Query) -> Statement {
    Statement::Run { query, into: Vec::new(), strict: false }
}

#[cfg(test)]
mod tests {
    use super::parse;

    /// PostgreSQL stores such bodies when `check_function_bodies` is off, as it is in a dump.
    #[test]
    fn a_body_that_is_cut_short_anywhere_is_refused() {
        let body = "#variable_conflict use_variable
            DECLARE a int[] := '{}'; b text;
            BEGIN
              a[1] := 2;
              FOR b IN SELECT 1 LOOP EXECUTE 'SELECT $1' INTO STRICT b USING a; END LOOP;
              IF b = '' THEN RAISE USING message = b, hint = b; END IF;
              SELECT 1 INTO b;
              RETURN b;
            END";
        assert!(parse(body).is_ok());
        for (end, _) in body.match_indices([' ', ';', ',']) {
            assert!(parse(&body[..end]).is_err(), "{}", &body[..end]);
        }
    }
}
