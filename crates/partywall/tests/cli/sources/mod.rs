//! Loading, seen through `partywall snapshot`.

mod dumps;
mod errors;
mod failures;
mod interrupts;
mod listed;
mod migrations;
mod postgres;
mod programs;
mod repairs;
mod roots;

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::support::{Finished, finish, partywall};

/// A folder of files to load.
struct Project(tempfile::TempDir);

impl Project {
    fn of(files: &[(&str, &str)]) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        for (name, text) in files {
            project.write(name, text.as_bytes());
        }
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = partywall();
        command.current_dir(self.0.path()).args(args);
        command
    }

    fn load(&self, args: &[&str]) -> Snapshot {
        Snapshot::of(&finish(self.command(&["snapshot"]).args(args)))
    }

    /// Loads what a printed `partywall check` line would check, as a shell reads that line.
    fn load_by(&self, line: &str) -> Snapshot {
        let line = line.replacen("partywall check", "\"$0\" snapshot", 1);
        let mut shell = Command::new("sh");
        Snapshot::of(&finish(
            shell.args(["-c", &line, env!("CARGO_BIN_EXE_partywall")]).current_dir(&self.0),
        ))
    }

    /// The message of a load that must not work.
    fn refusal(&self, source: &str) -> String {
        let finished = finish(&mut self.command(&["snapshot", source]));
        assert_eq!((finished.status, finished.stdout.as_str()), (2, ""), "{finished:?}");
        finished.stderr
    }
}

fn load_sql(sql: &str) -> Snapshot {
    Project::of(&[("schema.sql", sql)]).load(&["schema.sql"])
}

#[derive(Debug, PartialEq)]
struct Snapshot(Value);

impl Snapshot {
    fn of(finished: &Finished) -> Self {
        assert_eq!(finished.status, 0, "{}", finished.stderr);
        Self(serde_json::from_str(&finished.stdout).unwrap())
    }

    fn relations(&self) -> &[Value] {
        self.0["catalog"]["relations"].as_array().unwrap()
    }

    /// The names of the relations in `public`.
    fn tables(&self) -> Vec<&str> {
        let names = self.relations().iter().map(|relation| &relation["name"]);
        names
            .filter(|name| name["schema"] == "public")
            .map(|name| name["name"].as_str().unwrap())
            .collect()
    }

    fn table(&self, name: &str) -> &Value {
        self.relations().iter().find(|relation| relation["name"]["name"] == name).unwrap()
    }

    fn columns(&self, table: &str) -> Vec<&str> {
        self.each(table, "columns", "name")
    }

    fn grantees(&self, table: &str) -> Vec<&str> {
        self.each(table, "grants", "grantee")
    }

    fn each(&self, table: &str, list: &str, field: &str) -> Vec<&str> {
        let items = self.table(table)[list].as_array().unwrap();
        items.iter().map(|item| item[field].as_str().unwrap()).collect()
    }

    fn skipped(&self) -> &[Value] {
        self.0["skipped"].as_array().unwrap()
    }

    /// The file and line of each, and what it touches.
    fn places_skipped(&self) -> Vec<String> {
        let place = |skip: &Value| {
            let names =
                skip["touches"].as_array().unwrap().iter().map(|name| name.as_str().unwrap());
            let touches = if skip["touches_all"] == true { vec!["all"] } else { names.collect() };
            let Value::String(file) = &skip["location"]["file"] else { panic!("{skip}") };
            format!("{file}:{} {}", skip["location"]["line"], touches.join(" ")).trim().to_owned()
        };
        self.skipped().iter().map(place).collect()
    }

    #[track_caller]
    fn assumes(&self, words: &str) {
        let assumptions = self.0["assumptions"].to_string();
        assert!(assumptions.contains(words), "`{words}` is not in {assumptions}");
    }
}
