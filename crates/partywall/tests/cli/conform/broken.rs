//! Each test really breaks one guarantee, and sees its row fail for that reason.
//!
//! The shipped program has no switch for this. A test changes the served schema, or puts
//! `stand_in.py` in the program's place, which runs the real one with one fault around it.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use self::Fault::{Sql, StandIn};
use crate::support::{finish, partywall, text};

enum Fault {
    Sql(&'static str),
    StandIn(&'static str),
}

/// The checks of `rows`, as `conform` reports them under that fault.
fn conform(rows: &str, fault: &Fault) -> Vec<Value> {
    let (folder, mut command) = (tempfile::tempdir().unwrap(), partywall());
    let file = folder.path().join("fault");
    command.args(["conform", "--format", "json", "--row", rows]);
    match fault {
        Sql(sql) => {
            std::fs::write(&file, sql).unwrap();
            command.arg("--sql").arg(&file);
        }
        StandIn(fault) => {
            std::fs::write(&file, include_str!("stand_in.py")).unwrap();
            std::fs::set_permissions(&file, Permissions::from_mode(0o755)).unwrap();
            command.arg("--program").arg(&file).env("STAND_IN_FAULT", fault);
            command.env("STAND_IN_REAL", env!("CARGO_BIN_EXE_partywall"));
        }
    }
    let finished = finish(&mut command);
    assert_eq!(finished.status, 1, "{finished:#?}");
    serde_json::from_value(
        serde_json::from_str::<Value>(&finished.stdout).unwrap()["checks"].take(),
    )
    .unwrap()
}

#[track_caller]
fn assert_fails(check: &Value, because: &str) {
    let is_cause = |seen: &Value| seen["holds"] == false && text(&seen["text"]).contains(because);
    assert_eq!((&check["passed"], &check["outcome"]), (&false.into(), &"failed".into()));
    assert!(check["observations"].as_array().unwrap().iter().any(is_cause), "{check:#}");
}

macro_rules! breaks {
    ($($name:ident: $row:literal, $fault:expr, $because:literal;)*) => {$(
        #[test]
        fn $name() {
            assert_fails(&conform($row, &$fault)[0], $because);
        }
    )*};
}

breaks! {
    row_01_with_a_policy_that_admits_every_tenant: "1",
        Sql("ALTER POLICY tenant ON runtime.executions USING (true)"),
        "SELECT FROM runtime.executions WHERE tenant_id = 'tenant-b' (1 row)";
    row_02_with_shared_rows_open_to_anybody: "2",
        Sql("ALTER POLICY tenant ON registry.definitions
             USING (tenant_id = current_setting('app.tenant_id', true) OR tenant_id = 'platform')"),
        "SELECT FROM registry.definitions (12 rows)";
    row_03_with_a_permissive_policy_for_every_role: "3",
        Sql("CREATE POLICY everybody ON runtime.events FOR SELECT USING (true)"),
        "privileges only: SELECT FROM runtime.events";
    row_04_behind_a_gateway_that_trusts_a_header: "4",
        StandIn("trusts-header"), "stored for [tenant-b]";
    row_05_with_a_check_that_finds_nothing: "5",
        StandIn("blind-check"), "with a table without row security, `check --strict` exited 0";
    row_06_with_a_served_table_that_has_no_tenant: "6",
        Sql("CREATE TABLE runtime.notes (id uuid PRIMARY KEY)"), "non-null tenant_id: runtime.notes";
    row_07_with_shared_rows_that_a_tenant_can_update: "7",
        Sql("DROP POLICY tenant_update ON registry.definitions;
             ALTER POLICY tenant ON registry.definitions WITH CHECK (true)"),
        "UPDATE registry.definitions SET name = name WHERE tenant_id = 'platform' (12 rows)";
    row_07_with_a_tenant_owned_table_that_takes_platform: "7",
        Sql("ALTER TABLE runtime.events DROP CONSTRAINT keyed"), "runtime.events (2 rows)";
    row_08_with_a_validator_that_overlooks_the_mode: "8",
        StandIn("overlooks:air-gapped:hybrid"), "exited 0 and did not report air-gapped-managed";
    row_09_with_a_start_that_outlives_its_refusal: "9",
        StandIn("starts-anyway"), "row security disabled on one table, `serve` started";
    row_10_with_a_start_that_outlives_its_refusal: "10",
        StandIn("starts-anyway"), "the owner as its tenant-facing login, `serve` started";
    row_11_with_a_foreign_key_on_the_id_alone: "11",
        Sql("ALTER TABLE runtime.executions DROP CONSTRAINT executions_tenant_id_task_id_fkey;
             ALTER TABLE runtime.tasks ADD UNIQUE (id);
             ALTER TABLE runtime.executions ADD FOREIGN KEY (task_id) REFERENCES runtime.tasks (id)"),
        "executions_task_id_fkey (1 row)";
    row_12_with_a_validator_that_never_reads_the_export: "12",
        StandIn("ignores-export"), "from A's source to B's receiver, it exited 0";
    row_13_with_rules_that_reject_nothing: "13",
        StandIn("open-rules"), "under both sides' rules: connected";
    row_14_with_a_gate_that_fails_open: "14",
        StandIn("fails-open"), "just after the link is cut: 201";
    row_15_with_an_index_that_the_tenant_does_not_lead: "15",
        Sql("CREATE INDEX by_type ON runtime.events (type, tenant_id)"), "runtime.by_type";
    row_15_with_event_ids_that_are_unique_across_tenants: "15",
        Sql("CREATE UNIQUE INDEX ON runtime.events (event_id)"), "collisions: event id";
    row_16_with_a_bypassing_role_within_reach: "16",
        Sql("CREATE ROLE reports BYPASSRLS; GRANT reports TO partywall_app"), "can assume: reports";
    row_17_with_an_audit_that_drops_the_grantors_record: "17",
        Sql("CREATE FUNCTION audit.forget() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
             CREATE TRIGGER forget BEFORE INSERT ON audit.records FOR EACH ROW
             WHEN (NEW.action = 'cross_tenant.read' AND NEW.tenant_id = 'tenant-b') EXECUTE FUNCTION audit.forget()"),
        "B's audit has 0 records";
    row_18_with_a_validator_that_overlooks_the_server: "18",
        StandIn("overlooks:a.internal/2:c.internal"), "exited 0 and did not report shared-endpoint";
    row_20_with_a_journal_that_a_restart_loses: "20",
        StandIn("forgets-journal"), "30 lost";
    row_20_with_a_link_that_reorders_events: "20",
        StandIn("reorders"), "flows out of order: held-1";
}

#[test]
fn row_19_with_only_the_key_that_includes_the_instance_though_row_11_passes() {
    let fault = Sql("ALTER TABLE runtime.tasks DROP CONSTRAINT tasks_tenant_id_graph_id_fkey");
    let checks = conform("11,19", &fault);
    assert_eq!(checks[0]["passed"], true, "{:#}", checks[0]);
    assert_fails(&checks[1], "the same task in B's graph: 1 row");
}
