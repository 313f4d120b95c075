//! Tools whose plan, changelog or settings say what runs.

use serde_json::json;

use super::Project;
use super::migrations::{NEVER, START, add, runs_a_then_b};

#[test]
fn sqitch_deploys_what_its_plan_lists_and_a_reworked_change_twice() {
    let plan = "%project=shop\n\nt 2024-01-01T00:00:00Z A <a@b> # first\nmore/col [t] 2024-01-02T00:00:00Z A <a@b>\n\
        @v1 2024-01-03T00:00:00Z A <a@b>\n  +more/col [more/col@v1] 2024-01-04T00:00:00Z A <a@b>\n";
    runs_a_then_b(
        "Sqitch",
        &[
            ("sqitch.conf", "[core]\n\tengine = pg\n\ttop_dir = db\n"),
            ("db/sqitch.plan", plan),
            ("db/deploy/t.sql", START),
            ("db/deploy/more/col@v1.sql", &add("a")),
            ("db/deploy/more/col.sql", &add("b")),
            ("db/deploy/unplanned.sql", NEVER),
            ("db/revert/t.sql", NEVER),
        ],
    );
}

#[test]
fn liquibase_follows_includes_through_every_format() {
    let master = r#"<?xml version="1.0"?>
        <databaseChangeLog xmlns="http://www.liquibase.org/xml/ns/dbchangelog">
          <property name="id" value="nvarchar(9)" dbms="mssql"/> <property name="id" value="uuid"/>
          <changeSet id="1" author="a">
            <createTable tableName="ORGS"><column name="id" type="${id}"><constraints primaryKey="true"/></column></createTable>
            <createTable tableName="t">
              <column name="org" type="${id}"><constraints nullable="false" references="orgs(id)" foreignKeyName="to_org"/></column>
              <column name="madeAt" type="DATETIME" defaultValueComputed="now()"/>
            </createTable>
            <sql>ALTER TABLE t ADD a int CHECK (a &lt; 3)</sql>
            <rollback><dropTable tableName="t"/></rollback>
          </changeSet>
          <changeSet id="2" author="a" dbms="mysql"><dropTable tableName="t"/></changeSet>
          <changeSet id="3" author="a">
            <preConditions onFail="MARK_RAN"><not><tableExists tableName="t"/></not></preConditions>
            <dropTable tableName="t"/>
          </changeSet>
          <includeAll path="db/changelog/parts"/>
        </databaseChangeLog>"#;
    let yaml = "databaseChangeLog:\n- changeSet:\n    id: 4\n    author: a\n    preConditions:\n    - onFail: MARK_RAN\n    \
        - columnExists: {tableName: t, columnName: a}\n    changes:\n    - addColumn:\n        tableName: t\n        columns:\n        \
        - column: {name: y, type: CLOB}\n    - sqlFile: {path: ../c.sql, relativeToChangelogFile: true, endDelimiter: /}\n";
    let in_json = json!({"databaseChangeLog": [{"changeSet": {"id": "5", "author": "a", "changes": [
        {"renameColumn": {"tableName": "t", "oldColumnName": "y", "newColumnName": "b"}}]}}]});
    let formatted = "--liquibase formatted sql\n--changeset a:6 dbms:oracle\nDROP TABLE t;\n--changeset a:7\n\
        ALTER TABLE t ADD e int\n--rollback DROP TABLE t;\n--changeset a:8\n--preconditions onFail:MARK_RAN\n\
        --precondition-sql-check expectedResult:1 SELECT count(*) FROM t\nDROP TABLE t;";
    let loaded = Project::of(&[
        ("pom.xml", ""),
        ("src/main/resources/db/changelog/master.xml", master),
        ("src/main/resources/db/changelog/parts/1.yaml", yaml),
        ("src/main/resources/db/changelog/parts/2.json", &in_json.to_string()),
        ("src/main/resources/db/changelog/parts/3.sql", formatted),
        (
            "src/main/resources/db/changelog/c.sql",
            "ALTER TABLE t ADD c int\n/\nALTER TABLE t ADD d int\n/",
        ),
        ("src/main/resources/db/changelog/old/1.sql", NEVER),
    ])
    .load(&["."]);
    assert_eq!(loaded.columns("t"), ["org", "madeAt", "a", "b", "c", "d", "e"]);
    assert_eq!(loaded.each("t", "foreign_keys", "name"), ["to_org"]);
    assert_eq!(loaded.places_skipped(), [""; 0]);
}

#[test]
fn what_liquibase_would_run_and_we_cannot_may_have_changed_anything() {
    let changelog = "databaseChangeLog:\n- changeSet:\n    id: 1\n    changes:\n    - sql: CREATE TABLE t ()\n    \
        - customChange: {class: shop.Open}\n- include: {file: in/a/library.xml}\n";
    let loaded = Project::of(&[("db/changelog.yml", changelog)]).load(&["db/changelog.yml"]);
    assert_eq!(loaded.places_skipped(), ["db/changelog.yml:6 all", "db/changelog.yml:7 all"]);
    let broken =
        Project::of(&[("changelog.xml", "<databaseChangeLog>\n<changeSet>\n</databaseChangeLog>")]);
    assert!(broken.refusal(".").contains("changelog.xml:3"));
}

#[test]
fn flyway_fires_each_callback_in_its_turn() {
    let count = |event: &str| {
        format!(
            "SELECT format('ALTER TABLE t ADD {event}%s int', relnatts) FROM pg_class WHERE relname = 't' \\gexec"
        )
    };
    let loaded = Project::of(&[
        ("db/migration/beforeMigrate.sql", START),
        ("db/migration/V1__a.sql", &add("a")),
        ("db/migration/R__r.sql", &add("r")),
        ("db/migration/afterEachMigrate__count.sql", &count("each")),
        ("db/migration/afterVersioned.sql", &add("versioned")),
        ("db/callbacks/afterMigrateApplied.sql", &add("applied")),
        ("db/migration/afterMigrateError.sql", NEVER),
    ])
    .load(&["."]);
    assert_eq!(loaded.columns("t"), ["a", "each1", "versioned", "r", "each4", "applied"]);
}

#[test]
fn graphile_runs_includes_and_hooks_and_owns_up_to_commands() {
    let settings = r#"{
        // "afterCurrent": ["never.sql"],
        placeholders: {":VISITOR": "guest"},
        "afterReset": ['!start.sql'],
        "afterCurrent": [{"_": "sql", "file": "last.sql"}, {"_": "command", "shadow": true, "command": "x"},
            {"_": "command", "command": "node grant.js"},],
    }"#;
    let loaded = Project::of(&[
        (".gmrc", settings),
        ("migrations/start.sql", START),
        ("migrations/current.sql", &format!("{}\n--! include parts/b.sql\n{}", add("a"), add("c"))),
        ("migrations/fixtures/parts/b.sql", &add("b")),
        ("migrations/last.sql", "DO $$ BEGIN GRANT SELECT ON t TO :VISITOR; END $$;"),
    ])
    .load(&["."]);
    assert_eq!(loaded.columns("t"), ["a", "b", "c"]);
    assert_eq!(loaded.grantees("t"), ["guest", "postgres"]);
    assert_eq!(loaded.places_skipped(), ["./.gmrc:5 all"]);
}
