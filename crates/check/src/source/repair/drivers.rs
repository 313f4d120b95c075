//! Rows that later statements turn into schema, as a loop over a table of roles turns them into grants.

use std::collections::HashSet;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Captures;

use super::skip::{COMMENT, NAME, NARROWS};
use crate::Location;
use crate::source::origins::names_in;
use crate::source::script::{Pattern, Statement, pattern};

const DEFINITION: &str = r"(?:create|alter|drop|grant|revoke)\s";

/// A definition, bare or as a string. Any other string is kept, since it may be a query.
static DEFINED: Pattern = LazyLock::new(|| {
    pattern(&format!(r"(?i)'\s*{DEFINITION}[^']*'|('[^']*')|\b{DEFINITION}[^;]*"))
});
/// A definition at the start of a statement, or built SQL that is not plainly about rows.
static DEFINES: Pattern = LazyLock::new(|| {
    pattern(&format!(
        r"(?i)(?:[;$]|\bas\s+'|\b(?:begin|then|else|loop)\s)\s*{DEFINITION}|\bexecute\s|\bstorage\.buckets\b"
    ))
});
static EXECUTES_QUERY: Pattern = LazyLock::new(|| {
    pattern(
        r"(?i)\bexecute\s+(?:format\s*\(\s*)?(?:e?'|\$\w*\$)\s*(?:select|insert|update|delete|with)\s",
    )
});
static READ: Pattern = LazyLock::new(|| {
    pattern(&format!(r"(?i)(?:\b(?:from|join|using|update|table)\s|,)\s*(?:only\s+)?({NAME})"))
});
static CALLED: Pattern = LazyLock::new(|| pattern(&format!(r"({NAME})\s*\(")));
static WRITTEN: Pattern = LazyLock::new(|| {
    pattern(&format!(
        r"(?i)\b(?:into|update|delete\s+from|copy|truncate(?:\s+table)?)\s+(?:only\s+)?({NAME})"
    ))
});
static FILLED: Pattern = LazyLock::new(|| pattern(&format!(r"(?i)\b(?:into|copy)\s+({NAME})")));
/// What a definition gives its body to. A trigger gives it to its table.
static HEAD: Pattern = LazyLock::new(|| {
    pattern(&format!(
        r"(?is)^create\s+(?:\w+\s+)*?(?:(?:function|procedure|view)\s+({NAME})|trigger\s.*?\son\s+({NAME}).*?\sexecute\s)"
    ))
});

/// Two names for the same rows: a partition or child and its parent, or an old name and a new one.
static SAME_ROWS: Pattern = LazyLock::new(|| {
    pattern(&format!(
        r"(?is)^(?:create|alter)\s+(?:\w+\s+)*?(?:table|view)\s+(?:(?:if|not|exists|only)\s+)*({NAME})\s.*?(?:partition\s+of|attach\s+partition|inherits?|rename\s+to)[\s(]+({NAME})"
    ))
});
static COPIES: Pattern = LazyLock::new(|| {
    pattern(&format!(
        r"(?is)^create\s+(?:\w+\s+)*?(?:table|materialized\s+view)\s+(?:if\s+not\s+exists\s+)?({NAME})\s*(?:\([^()]*\)\s*)?as\b"
    ))
});
/// Settings carry values from one statement to the next, as if they were a table of this name.
const SETTINGS: &str = "current_setting";

/// How rows flow through a source's statements, by bare names.
pub(in crate::source) struct Drivers<'a> {
    flows: Vec<Flow<'a>>,
    same_rows: Vec<[String; 2]>,
    /// The tables to which anything adds rows.
    filled: HashSet<String>,
}

struct Flow<'a> {
    location: &'a Location,
    /// The function, view or table that it is part of. `None` for a statement that just runs.
    owner: Option<String>,
    is_trigger: bool,
    /// An event trigger, which may run at any later time.
    is_standing: bool,
    narrows: bool,
    /// What it reads or calls.
    uses: HashSet<String>,
    writes: HashSet<String>,
    defines: bool,
}

fn bare_names(pattern: &Pattern, text: &str) -> HashSet<String> {
    pattern.captures_iter(text).filter_map(|found| names_in(&found[1]).last()).collect()
}

pub(super) fn written_by(text: &str) -> HashSet<String> {
    bare_names(&WRITTEN, text)
}

impl<'a> Flow<'a> {
    /// `is_executed` says that what it selects is run too, or decides what is.
    fn of(statement: &'a Statement, is_executed: bool) -> Option<Self> {
        let text = COMMENT.replace_all(&statement.text, "$1");
        let copy = COPIES.captures(&text);
        let is_standing = statement.is("create event trigger");
        let head = HEAD.captures(&text).filter(|_| copy.is_none() && !is_standing);
        let runs = is_standing || statement.is("do|call|select|with|insert|update|delete|merge");
        let start = copy.as_ref().or(head.as_ref()).map(|found| found[0].len());
        let body =
            &text[start.or(runs.then_some(if is_standing { "create".len() } else { 0 }))?..];
        let name = |found: &Option<Captures>| {
            names_in(found.as_ref()?.iter().skip(1).flatten().next()?.as_str()).last()
        };
        let queries = DEFINED.replace_all(body, "$1");
        let uses = &bare_names(&READ, &queries) | &bare_names(&CALLED, &queries);
        let mut writes = written_by(&queries);
        writes.extend(name(&copy));
        writes.extend(uses.contains("set_config").then(|| SETTINGS.to_owned()));
        let is_code = statement.is("do")
            || (head.is_some() && (statement.says("function") || statement.says("procedure")));
        Some(Self {
            location: &statement.location,
            owner: name(&head),
            is_trigger: head.as_ref().is_some_and(|found| found.get(2).is_some()),
            is_standing,
            narrows: NARROWS.is_match(body),
            defines: is_executed
                || (is_code && DEFINES.is_match(&EXECUTES_QUERY.replace_all(body, " "))),
            uses,
            writes,
        })
    }
}

impl<'a> Drivers<'a> {
    pub(in crate::source) fn of(statements: impl Iterator<Item = (&'a Statement, bool)>) -> Self {
        let (mut flows, mut same_rows) = (Vec::new(), Vec::<[String; 2]>::new());
        let mut filled = HashSet::new();
        for (statement, is_executed) in statements {
            filled.extend(
                &bare_names(&FILLED, &statement.text) | &bare_names(&COPIES, &statement.text),
            );
            flows.extend(Flow::of(statement, is_executed));
            let names = SAME_ROWS.captures(&statement.text);
            same_rows.extend(names.and_then(|found| {
                Some([names_in(&found[1]).last()?, names_in(&found[2]).last()?])
            }));
        }
        filled.extend(same_rows.iter().flatten().cloned());
        Self { flows, same_rows, filled }
    }

    pub(super) fn may_have_rows(&self, table: &str) -> bool {
        self.filled.contains(table)
    }

    /// A statement that may have defined something else, had `tables` been changed at `place`, and whether
    /// it may have closed a leak.
    pub(super) fn driven(
        &self,
        tables: &HashSet<String>,
        place: &Location,
    ) -> Option<(&'a Location, bool)> {
        // A change that is not itself among the flows may have come before any of them.
        let is_from =
            |flow: &Flow| flow.location.file == place.file && flow.location.line >= place.line;
        let start = self.flows.iter().position(is_from).unwrap_or(0);
        let is_later = |(index, flow): &(usize, &Flow)| {
            flow.owner.is_none() && (*index >= start || flow.is_standing)
        };
        let later =
            self.flows.iter().enumerate().filter(is_later).map(|(_, flow)| flow).collect_vec();
        let parts = self.flows.iter().filter(|flow| flow.owner.is_some()).collect_vec();

        let defining = closure(HashSet::new(), |known| {
            let defines = |flow: &&&Flow| {
                flow.defines || !flow.uses.is_disjoint(known) || !flow.writes.is_disjoint(known)
            };
            parts.iter().filter(defines).filter_map(|flow| flow.owner.clone()).collect()
        });
        let lacking = closure(tables.clone(), |known| {
            let same =
                self.same_rows.iter().filter(|pair| pair.iter().any(|own| known.contains(own)));
            let mut more = same.flatten().cloned().collect_vec();
            for flow in parts.iter().chain(&later) {
                let is_owner_known = flow.owner.as_ref().is_some_and(|own| known.contains(own));
                if flow.is_trigger {
                    more.extend(flow.uses.iter().filter(|_| is_owner_known).cloned());
                } else if is_owner_known || !flow.uses.is_disjoint(known) {
                    more.extend(flow.owner.iter().chain(&flow.writes).cloned());
                }
            }
            more
        });
        let fired = parts.iter().filter(|flow| {
            flow.is_trigger
                && flow.owner.as_ref().is_some_and(|table| lacking.contains(table))
                && !flow.uses.is_disjoint(&defining)
        });
        let run = later.iter().filter(|flow| {
            flow.location != place
                && !flow.uses.is_disjoint(&lacking)
                && (flow.defines || !flow.uses.is_disjoint(&defining))
        });
        let driven = fired.chain(run).collect_vec();
        let narrowing = closure(HashSet::new(), |known| {
            let narrows = |flow: &&&Flow| flow.narrows || !flow.uses.is_disjoint(known);
            parts.iter().filter(narrows).filter_map(|flow| flow.owner.clone()).collect()
        });
        let narrows = driven.iter().any(|flow| flow.narrows || !flow.uses.is_disjoint(&narrowing));
        Some((driven.first()?.location, narrows))
    }
}

fn closure(
    mut known: HashSet<String>,
    more: impl Fn(&HashSet<String>) -> Vec<String>,
) -> HashSet<String> {
    loop {
        let count = known.len();
        known.extend(more(&known));
        if known.len() == count {
            return known;
        }
    }
}
