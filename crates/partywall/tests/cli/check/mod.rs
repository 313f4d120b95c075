//! `check`, `init`, `explain`, `fix` and `diff`.

mod accepting;
mod answering;
mod ci;
mod diff;
mod fix;
mod formats;
mod verdicts;
mod write;

use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Finished, finish, partywall};

/// An isolated schema, to which a test adds its fault.
const NOTES: &str = "\
CREATE ROLE app LOGIN;
CREATE TABLE notes (tenant_id uuid NOT NULL, id int, body text, PRIMARY KEY (tenant_id, id));
ALTER TABLE notes ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY own ON notes USING (tenant_id = nullif(current_setting('app.tenant_id', true), '')::uuid);
GRANT SELECT, INSERT, UPDATE, DELETE ON notes TO app;
";
const OPEN_TABLE: &str =
    "CREATE TABLE files (tenant_id uuid NOT NULL, name text);\nGRANT SELECT ON files TO app;\n";

/// A folder to run commands in.
struct Project(TempDir);

impl Project {
    fn with(files: &[(&str, &str)]) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        for (name, text) in files {
            project.write(name, text);
        }
        project
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// Runs partywall with these words, and expects this exit status.
    #[track_caller]
    fn run(&self, words: &str, status: i32) -> Finished {
        let finished = finish(partywall().args(words.split(' ')).current_dir(&self.0));
        assert_eq!(finished.status, status, "{words}\n{}\n{}", finished.stdout, finished.stderr);
        finished
    }

    #[track_caller]
    fn json(&self, words: &str, status: i32) -> Value {
        serde_json::from_str(&self.run(words, status).stdout).unwrap()
    }

    fn git(&self, words: &str) {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"])
            .args(words.split(' '));
        let finished = finish(git.current_dir(&self.0));
        assert_eq!(finished.status, 0, "{finished:?}");
    }

    fn commit(&self) {
        for words in ["init --quiet", "add --all", "commit --quiet --no-verify --message=schema"] {
            self.git(words);
        }
    }
}

/// The entry of a JSON list whose `field` is `value`.
#[track_caller]
fn entry<'a>(list: &'a Value, field: &str, value: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|entry| entry[field] == value);
    found.unwrap_or_else(|| panic!("no {field} is {value} in {list:#}"))
}
