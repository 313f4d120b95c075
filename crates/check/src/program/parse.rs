//! Parsed SQL, kept because the same policy text recurs on table after table.

use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use pg_query::{NodeEnum, protobuf::Node};
use rustc_hash::FxHashMap as HashMap;

use crate::catalog::Relation;

/// The longest policy, view or function, in bytes, that the prover reads.
pub(crate) const MAX_TEXT: usize = 100_000;
const MAX_CACHED: usize = 4_096;

/// The statements of a text, or why there are none.
pub(crate) type Parsed = Result<Arc<[NodeEnum]>, Arc<str>>;

pub(crate) type Cache<T> = LazyLock<RwLock<HashMap<String, T>>>;

static STATEMENTS: Cache<Parsed> = LazyLock::new(RwLock::default);
static WORDS: Cache<Arc<[String]>> = LazyLock::new(RwLock::default);

pub(crate) fn cached<T: Clone>(cache: &Cache<T>, sql: &str, make: impl FnOnce(&str) -> T) -> T {
    if let Some(known) = cache.read().unwrap_or_else(PoisonError::into_inner).get(sql) {
        return known.clone();
    }
    let made = make(sql);
    let mut cache = cache.write().unwrap_or_else(PoisonError::into_inner);
    if cache.len() == MAX_CACHED {
        cache.clear();
    }
    cache.entry(sql.to_owned()).or_insert(made).clone()
}

pub(crate) fn statements(sql: &str) -> Parsed {
    cached(&STATEMENTS, sql, once)
}

/// For a caller that keeps the result itself.
pub(super) fn once(sql: &str) -> Parsed {
    if sql.len() > MAX_TEXT {
        return Err(format!("SQL longer than {MAX_TEXT} bytes").into());
    }
    match pg_query::parse(sql) {
        Ok(parsed) => {
            Ok(parsed.protobuf.stmts.into_iter().filter_map(|raw| raw.stmt?.node).collect())
        }
        Err(pg_query::Error::Decode(_)) => {
            Err(format!("SQL nested too deeply: `{}`", excerpt(sql)).into())
        }
        Err(_) => Err(format!("SQL that the prover cannot parse: `{}`", excerpt(sql)).into()),
    }
}

pub(crate) struct Token<'s> {
    pub text: &'s str,
    pub start: usize,
}

impl Token<'_> {
    /// The identifier that it spells.
    pub(crate) fn name(&self) -> String {
        let quoted = self.text.strip_prefix('"').and_then(|text| text.strip_suffix('"'));
        quoted.map_or_else(|| self.text.to_ascii_lowercase(), |name| name.replace("\"\"", "\""))
    }
}

/// The tokens of a text, without comments.
pub(crate) fn tokens(sql: &str) -> Option<Vec<Token<'_>>> {
    use pg_query::protobuf::Token::{CComment, SqlComment};
    let scanned = pg_query::scan(sql).ok()?.tokens.into_iter();
    let token = |token: pg_query::protobuf::ScanToken| {
        let (start, end) = (usize::try_from(token.start).ok()?, usize::try_from(token.end).ok()?);
        Some(Token { text: sql.get(start..end)?, start })
    };
    scanned.filter(|token| !matches!(token.token(), CComment | SqlComment)).map(token).collect()
}

/// Each token of a text as a name.
pub(crate) fn words(sql: &str) -> Arc<[String]> {
    cached(&WORDS, sql, |sql| tokens(sql).unwrap_or_default().iter().map(Token::name).collect())
}

/// The words of any text in lower case, those in strings and comments too.
pub(crate) fn loose_words(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter(|word| !word.is_empty()).map(str::to_lowercase)
}

/// The table's columns whose names occur in an expression about it.
pub(crate) fn columns<'r>(sql: &str, table: &'r Relation) -> Vec<&'r str> {
    let names = words(sql);
    table
        .columns
        .iter()
        .filter(|column| names.contains(&column.name))
        .map(|column| &*column.name)
        .collect()
}

/// Whether the expression plainly reads a column of the table.
pub(crate) fn reads_column(node: &Node, table: &Relation) -> bool {
    match &node.node {
        Some(NodeEnum::ColumnRef(column)) => match names(&column.fields)[..] {
            [] => true,
            [name] => table.column(name).is_some(),
            [qualifier, name] => qualifier == table.name.name && table.column(name).is_some(),
            _ => false,
        },
        Some(NodeEnum::BoolExpr(connective)) => {
            connective.args.iter().any(|part| reads_column(part, table))
        }
        Some(NodeEnum::AExpr(operation)) => {
            operation.lexpr.iter().chain(&operation.rexpr).any(|side| reads_column(side, table))
        }
        _ => false,
    }
}

/// The start of some SQL, on one line, for a message.
pub(crate) fn excerpt(sql: &str) -> String {
    const LENGTH: usize = 70;
    static PARAMETER: LazyLock<regex::Regex> =
        LazyLock::new(|| regex::Regex::new(r"\$\d+").expect("the pattern is a constant"));
    let line =
        itertools::join(sql.trim_start_matches("SELECT ").split_whitespace().take(LENGTH), " ");
    // The prover puts a parameter where dynamic SQL has a value pasted in.
    let line = PARAMETER.replace_all(&line, "…");
    match line.char_indices().nth(LENGTH) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.into_owned(),
    }
}

/// The names in a list such as a qualified function name.
pub(crate) fn names(nodes: &[Node]) -> Vec<&str> {
    nodes
        .iter()
        .filter_map(|node| match &node.node {
            Some(NodeEnum::String(name)) => Some(name.sval.as_str()),
            _ => None,
        })
        .collect()
}

/// A possibly qualified name as its schema and its last part.
pub(crate) fn qualified(nodes: &[Node]) -> (Option<&str>, &str) {
    let mut parts = names(nodes);
    let last = parts.pop().unwrap_or_default();
    (parts.pop(), last)
}

/// What an optional node holds.
pub(crate) fn kind(node: &Option<Box<Node>>) -> Option<&NodeEnum> {
    node.as_ref()?.node.as_ref()
}

/// The nodes of a list that are of one kind.
macro_rules! each {
    ($kind:ident in $nodes:expr) => {
        $nodes.iter().filter_map(|node| match &node.node {
            Some(pg_query::NodeEnum::$kind(inner)) => Some(inner),
            _ => None,
        })
    };
}
pub(crate) use each;
