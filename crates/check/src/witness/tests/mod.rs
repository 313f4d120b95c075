//! Scenarios written by hand, run against a real PostgreSQL.

mod oracles;
mod probes;
mod seeding;

use indexmap::IndexMap;

use super::{
    Choice, Oracle, Outcome, Piece, Runner, Scenario, Seed, Setting, Slot, SlotId, Template, Trial,
};
use crate::{
    Options,
    catalog::{Relation, Schema},
    model::{self, Model},
    options::Input,
    source::{self, Loaded},
};

const OWN: SlotId = 0;
const OTHER: SlotId = 1;
const SETTING: &str = "setting:app.tenant";

async fn load(sql: &str) -> Loaded {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("schema.sql");
    std::fs::write(&file, format!("CREATE ROLE app;\n{sql}")).unwrap();
    let loaded = source::load(file.to_str().unwrap(), &Options::default()).await.unwrap();
    assert!(loaded.skipped.is_empty());
    loaded
}

fn model_of<'a>(schema: &Schema<'a>, context: &str) -> Model<'a> {
    let options = Options {
        tenant_keys: vec!["tenant_id".to_owned()],
        contexts: vec![context.parse().unwrap()],
        roles: vec!["app".to_owned()],
        ..Options::default()
    };
    model::infer(schema, &options, false).unwrap()
}

/// In `sql`, `$0` is the first slot, and `$+0` the insertion of the first row.
fn template(sql: &str, rows: &[Seed]) -> Template {
    let mut parts = sql.split('$');
    let mut pieces = vec![Piece::Sql(parts.next().unwrap().to_owned())];
    for part in parts {
        let (number, rest) = part.split_at(if part.starts_with('+') { 2 } else { 1 });
        let place = number.parse().unwrap();
        pieces.push(if number.starts_with('+') {
            let seed: &Seed = &rows[place];
            Piece::Insertion(
                place,
                seed.table.columns.iter().map(|it| (it.name.clone(), it.name.clone())).collect(),
            )
        } else {
            Piece::Slot(place)
        });
        pieces.push(Piece::Sql(rest.to_owned()));
    }
    pieces
}

/// A scenario whose first two slots are the tenants.
struct Sketch<'a> {
    schema: &'a Schema<'a>,
    scenario: Scenario<'a>,
}

impl<'a> Sketch<'a> {
    fn new(schema: &'a Schema<'a>, key_type: &str) -> Self {
        let scenario = Scenario::empty("app", Oracle::Reveals(vec![0]));
        Self { schema, scenario }
            .slot(key_type, Choice::OwnTenant)
            .slot(key_type, Choice::OtherTenant)
    }

    fn slot(mut self, sql_type: &str, choice: Choice) -> Self {
        self.scenario.slots.push(Slot { sql_type: sql_type.to_owned(), choice });
        self
    }

    fn row(self, table: &str, tenant: SlotId, cells: &[(&'a str, SlotId)]) -> Self {
        let table = self.schema.relation_in("public", table).unwrap();
        self.row_of(table, tenant, cells)
    }

    fn row_of(mut self, table: &'a Relation, tenant: SlotId, cells: &[(&'a str, SlotId)]) -> Self {
        let cells: IndexMap<_, _> = cells.iter().copied().collect();
        self.scenario.rows.push(Seed { table, cells, tenant, stored: true });
        self
    }

    fn written(self, table: &str, tenant: SlotId, cells: &[(&'a str, SlotId)]) -> Self {
        let mut sketch = self.row(table, tenant, cells);
        sketch.scenario.rows.last_mut().unwrap().stored = false;
        sketch
    }

    fn set(mut self, name: &str, path: &[&str], value: SlotId) -> Self {
        self.scenario.settings.push(Setting {
            input: Input::setting(name, path),
            value,
            listed: false,
        });
        self
    }

    fn bound(self) -> Self {
        self.set("app.tenant", &[], OWN)
    }

    fn given(mut self, condition: &str) -> Self {
        self.scenario.conditions.push(template(condition, &[]));
        self
    }

    fn attack(mut self, statement: &str) -> Self {
        self.scenario.attack.push(template(statement, &self.scenario.rows));
        self
    }

    fn watching(mut self, query: &str) -> Self {
        self.scenario.oracle = Oracle::Changes(template(query, &[]));
        self
    }

    async fn run(self, runner: &mut Runner<'a>) -> Trial {
        runner.run(&self.scenario).await.unwrap()
    }
}

#[track_caller]
fn expect(trial: &Trial, outcome: &Outcome) {
    assert_eq!(&trial.outcome, outcome, "\n{}", trial.sql);
}

/// Runs the script as a person would, in a session of its own.
async fn paste(loaded: &Loaded, script: &str) {
    let client = loaded.database.as_ref().unwrap().connect().await.unwrap();
    client.batch_execute(script).await.unwrap_or_else(|error| panic!("{error:?}\n{script}"));
}
