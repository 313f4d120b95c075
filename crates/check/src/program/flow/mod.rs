//! Follows values through SQL to see what is compared with what.
//!
//! This gathers hints and proves nothing: it ignores the order of statements and the sense of a
//! condition, and passes over whatever it cannot read.

mod call;
mod expr;

mod query;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
};

use pg_query::{NodeEnum, protobuf::Node};

use super::{
    Program,
    parse::{self, kind, names},
};
use crate::{
    catalog::{Function, Name, Relation, Schema},
    model::Col,
    options::Input,
};

/// Levels of expressions, queries and calls together.
const MAX_DEPTH: usize = 150;
/// Steps for one policy, view or function, with the helpers that it is the first to call.
const MAX_STEPS: usize = 50_000;
const MAX_ORIGINS: usize = 256;

/// Where a value may come from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Origin<'a> {
    Input(Input),
    /// A column of the row that a policy is asked about.
    Subject(String),
    /// A column of a table that the SQL reads.
    Column(Col<'a>),
    /// An argument that the caller chooses.
    Argument(usize),
    Text(String),
    /// One member of a row value.
    Field(String, Box<Origin<'a>>),
}

type Value<'a> = BTreeSet<Origin<'a>>;
/// The named columns of a result.
type Columns<'a> = Vec<(String, Value<'a>)>;

/// What a piece of SQL does, with everything that it calls.
#[derive(Debug, Default)]
pub(crate) struct Trace<'a> {
    pub inputs: BTreeSet<Input>,
    /// Each pair stands in both orders.
    pub comparisons: BTreeSet<(Origin<'a>, Origin<'a>)>,
}

/// A traced view or call.
#[derive(Default)]
struct Outcome<'a> {
    trace: Rc<Trace<'a>>,
    columns: Columns<'a>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Callee<'a> {
    View(&'a Name),
    Function(String, Vec<Value<'a>>),
}

/// The names in reach within one policy, view or function.
#[derive(Default)]
struct Frame<'a> {
    function: Option<&'a Function>,
    variables: HashMap<String, Value<'a>>,
    /// The `FROM` items of each enclosing query, by alias.
    scopes: Vec<Vec<(String, Columns<'a>)>>,
    common_tables: Vec<(String, Columns<'a>)>,
    trace: Trace<'a>,
}

pub(crate) struct Tracer<'s, 'a> {
    schema: &'s Schema<'a>,
    expressions: HashMap<&'a str, Rc<Trace<'a>>>,
    outcomes: BTreeMap<Callee<'a>, Rc<Outcome<'a>>>,
    program: &'s Program,
    frame: Frame<'a>,
    depth: usize,
    steps: usize,
}

impl<'s, 'a> Tracer<'s, 'a> {
    pub(crate) fn new(schema: &'s Schema<'a>, program: &'s Program) -> Self {
        Self {
            schema,
            expressions: HashMap::new(),
            outcomes: BTreeMap::new(),
            program,
            frame: Frame::default(),
            depth: 0,
            steps: 0,
        }
    }

    /// Traces a policy's expression or a column's default. The result does not depend on the table.
    pub(crate) fn expression(&mut self, sql: &'a str) -> Rc<Trace<'a>> {
        if let Some(trace) = self.expressions.get(sql) {
            return trace.clone();
        }
        self.steps = 0;
        let trace = self.framed(Frame::default(), |this| this.text(&format!("SELECT {sql}"))).trace;
        self.expressions.insert(sql, trace.clone());
        trace
    }

    pub(crate) fn view(&mut self, view: &'a Relation) -> Rc<Trace<'a>> {
        self.steps = 0;
        self.expand(view).trace.clone()
    }

    /// Traces a call with arguments of the caller's choice.
    pub(crate) fn function(&mut self, function: &'a Function) -> Rc<Trace<'a>> {
        self.steps = 0;
        let arguments = (0..function.inputs().count()).map(|n| [Origin::Argument(n)].into());
        self.enter(function, arguments.collect()).trace.clone()
    }

    fn expand(&mut self, view: &'a Relation) -> Rc<Outcome<'a>> {
        let query = view.view.as_ref().map_or("", |view| &view.query);
        self.once(Callee::View(&view.name), Frame::default(), |this| this.text(query))
    }

    fn text(&mut self, sql: &str) -> Columns<'a> {
        self.first(&parse::statements(sql))
    }

    fn first(&mut self, parsed: &parse::Parsed) -> Columns<'a> {
        let first = parsed.iter().flat_map(|all| all.first()).next();
        first.map(|statement| self.statement(statement)).unwrap_or_default()
    }

    /// Traces `callee` unless that was done before, and adds what it does to the current trace.
    fn once(
        &mut self,
        callee: Callee<'a>,
        frame: Frame<'a>,
        run: impl FnOnce(&mut Self) -> Columns<'a>,
    ) -> Rc<Outcome<'a>> {
        let outcome = self.outcomes.get(&callee).cloned().unwrap_or_else(|| {
            // A recursive call finds this empty outcome.
            self.outcomes.insert(callee.clone(), Rc::default());
            let outcome = Rc::new(self.framed(frame, run));
            self.outcomes.insert(callee, outcome.clone());
            outcome
        });
        if self.depth > 0 {
            self.steps += outcome.trace.comparisons.len();
            self.frame.trace.inputs.extend(outcome.trace.inputs.iter().cloned());
            self.frame.trace.comparisons.extend(outcome.trace.comparisons.iter().cloned());
        }
        outcome
    }

    fn framed(
        &mut self,
        frame: Frame<'a>,
        run: impl FnOnce(&mut Self) -> Columns<'a>,
    ) -> Outcome<'a> {
        let outer = std::mem::replace(&mut self.frame, frame);
        let columns = self.deeper(run);
        Outcome { trace: Rc::new(std::mem::replace(&mut self.frame, outer).trace), columns }
    }

    /// Takes one step down, or gives nothing once a limit is reached.
    fn deeper<T: Default>(&mut self, run: impl FnOnce(&mut Self) -> T) -> T {
        if self.depth >= MAX_DEPTH || self.steps >= MAX_STEPS {
            return T::default();
        }
        self.depth += 1;
        self.steps += 1;
        let result = run(self);
        self.depth -= 1;
        result
    }

    fn compare(&mut self, left: &Value<'a>, right: &Value<'a>) {
        let telling = |origin: &&Origin| !matches!(origin, Origin::Text(_) | Origin::Field(..));
        for one in left.iter().filter(telling) {
            for other in right.iter().filter(telling) {
                self.steps += 1;
                self.frame.trace.comparisons.insert((one.clone(), other.clone()));
                self.frame.trace.comparisons.insert((other.clone(), one.clone()));
            }
        }
    }

    fn read(&mut self, input: Input) -> Origin<'a> {
        self.frame.trace.inputs.insert(input.clone());
        Origin::Input(input)
    }

    /// The schemas in which a name is looked for, in order.
    fn search_path<'n>(&self, qualifier: Option<&'n str>) -> Vec<&'n str>
    where
        'a: 'n,
    {
        match (qualifier, self.frame.function) {
            (Some(schema), _) => vec![schema],
            (None, None) => Vec::new(),
            (None, Some(function)) => {
                let pinned = function.settings.get("search_path").into_iter();
                let pinned = pinned.flat_map(|path| path.split(','));
                let pinned = pinned.map(|schema| schema.trim().trim_matches('"'));
                pinned.chain(["public", &function.name.schema]).collect()
            }
        }
    }
}

fn kinds(nodes: &[Node]) -> impl Iterator<Item = &NodeEnum> {
    nodes.iter().filter_map(|node| node.node.as_ref())
}

/// A result as one value: its only column, and each column as a field.
fn pack<'a>(columns: &Columns<'a>) -> Value<'a> {
    let mut value = if let [(_, only)] = columns.as_slice() { only.clone() } else { Value::new() };
    for (name, origins) in columns {
        let plain = origins.iter().filter(|origin| !matches!(origin, Origin::Field(..)));
        value.extend(plain.map(|origin| Origin::Field(name.clone(), Box::new(origin.clone()))));
    }
    value
}

fn field<'a>(row: &Value<'a>, wanted: &str) -> Value<'a> {
    row.iter()
        .filter_map(|origin| match origin {
            Origin::Field(name, inner) if name == wanted => Some((**inner).clone()),
            _ => None,
        })
        .collect()
}

/// The text of a value that is one constant.
fn constant<'v>(value: &'v Value) -> Option<&'v str> {
    match value.first() {
        Some(Origin::Text(text)) if value.len() == 1 => Some(text),
        _ => None,
    }
}

/// Adds `more` to `columns` by position, as `UNION` does.
fn merge<'a>(columns: &mut Columns<'a>, more: Columns<'a>) {
    for (place, (name, value)) in more.into_iter().enumerate() {
        match columns.get_mut(place) {
            Some((_, own)) => own.extend(value),
            None => columns.push((name, value)),
        }
    }
}
