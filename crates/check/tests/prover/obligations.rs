//! What a verdict rests on: obligations, assumptions, and the answers to questions.

use itertools::Itertools;
use partywall_check::{Assumption, Config, Options, Report, Rule, Status, TextStyle, Verdict};

use crate::case::{Case, check};

const NOTES: &str = "CREATE ROLE app LOGIN;
    CREATE TABLE notes (id bigserial PRIMARY KEY, tenant_id text NOT NULL, body text);
    ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON notes USING (tenant_id = nullif(current_setting('app.tenant_id', true), ''));
    GRANT SELECT, INSERT ON notes TO app;";

async fn check_with(more: &str) -> Report {
    check(&format!("{NOTES}{more}"), &Options::default()).await.unwrap()
}

fn statuses(report: &Report, object: &str) -> Vec<(String, Status)> {
    let all =
        report.objects.iter().flat_map(|own| &own.obligations).chain(&report.other_obligations);
    all.filter(|own| own.object == object).map(|own| (own.action.clone(), own.status)).collect()
}

pub(crate) fn declaring(report: &Report) -> Options {
    let file = tempfile::NamedTempFile::new().unwrap();
    let declarations = report.questions.iter().map(|question| &question.declaration).join("");
    std::fs::write(&file, format!("version = 1\n{declarations}")).unwrap();
    Config::read(file.path()).unwrap().options
}

#[tokio::test]
async fn each_privilege_is_an_obligation_with_its_outcome() {
    let report =
        check_with("GRANT TRUNCATE ON notes TO app; GRANT USAGE ON notes_id_seq TO app;").await;
    let expected =
        [("SELECT", Status::Proved), ("INSERT", Status::Proved), ("TRUNCATE", Status::Broken)];
    assert_eq!(
        statuses(&report, "public.notes"),
        expected.map(|(action, status)| (action.to_owned(), status))
    );
    assert_eq!(statuses(&report, "public.notes_id_seq"), [("USAGE".to_owned(), Status::Assumed)]);
    let text = report.to_text(TextStyle { verbose: true, ..TextStyle::default() });
    assert!(text.contains("broken: truncate-granted on public.notes"), "{text}");
}

#[tokio::test]
async fn a_privilege_that_nothing_examines_stays_open() {
    let report = check_with("GRANT EXECUTE ON FUNCTION pg_ls_dir(text) TO app;").await;
    assert_eq!(report.verdict, Verdict::Unproven);
    assert_eq!(statuses(&report, "pg_ls_dir"), [("use".to_owned(), Status::Open)]);
}

#[tokio::test]
async fn a_call_of_a_large_object_function_is_seen_in_any_letter_case() {
    for name in ["lo_get", "LO_GET"] {
        let more = format!(
            "CREATE FUNCTION file(n oid) RETURNS bytea LANGUAGE sql AS 'SELECT {name}(n)';"
        );
        let report = check_with(&more).await;
        assert_eq!(report.verdict, Verdict::Unproven, "{name}");
        assert!(report.findings.iter().any(|own| own.rule == Rule::LargeObjectsShared), "{name}");
    }
}

#[tokio::test]
async fn one_question_settles_every_keyless_table() {
    let more = r#"CREATE TABLE countries (code text); CREATE TABLE "Odd ""name""" (code text);
        CREATE TABLE schema_migrations (version text);
        GRANT SELECT ON countries, "Odd ""name""", schema_migrations TO app;"#;
    let report = check_with(more).await;
    assert_eq!((report.verdict, report.questions.len()), (Verdict::Unproven, 1));
    let asking = report.findings.iter().filter(|own| own.question.as_deref() == Some("q1"));
    assert_eq!(asking.count(), 2);
    let answered = check(&format!("{NOTES}{more}"), &declaring(&report)).await.unwrap();
    assert_eq!(answered.verdict, Verdict::Isolated, "{:?}", answered.findings.first());
}

#[tokio::test]
async fn a_copy_into_a_keyless_table_is_asked_about_unless_it_is_shown() {
    let schema = |when: &str| {
        format!(
            "{NOTES} CREATE TABLE feed (body text); GRANT SELECT ON feed TO app;
            CREATE FUNCTION publish() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
              SET search_path = pg_catalog, pg_temp AS $$ BEGIN
              IF {when} THEN INSERT INTO public.feed VALUES (NEW.body); END IF; RETURN NULL; END $$;
            REVOKE ALL ON FUNCTION publish FROM PUBLIC;
            CREATE TRIGGER publish AFTER INSERT ON notes FOR EACH ROW EXECUTE FUNCTION publish();"
        )
    };
    let rare = schema("md5(NEW.body) = repeat('0', 32)");
    let asked = check(&rare, &Options::default()).await.unwrap();
    assert_eq!((asked.verdict, asked.questions.len()), (Verdict::Unproven, 1));
    let declared = declaring(&asked);
    assert_eq!(check(&rare, &declared).await.unwrap().verdict, Verdict::Isolated);
    assert_eq!(check(&schema("true"), &declared).await.unwrap().verdict, Verdict::Leaks);
}

/// No case is isolated with an obligation open, or asks a question again once it is answered.
pub(crate) async fn obligation_faults(case: &Case, report: &Report) -> Vec<String> {
    let cleared = report.objects.iter().filter(|own| own.verdict <= Verdict::Isolated);
    let others = report.other_obligations.iter().filter(|_| report.verdict == Verdict::Isolated);
    let all = cleared.flat_map(|own| &own.obligations).chain(others);
    let open = all.filter(|own| matches!(own.status, Status::Open | Status::Broken));
    let mut faults = open.map(|own| format!("{own:?}")).collect_vec();
    if !report.questions.is_empty() {
        let answered = check(&case.schema, &declaring(report)).await.unwrap();
        let is_known = |text: &&String| report.questions.iter().any(|own| own.text == **text);
        faults.extend(answered.questions.iter().map(|own| &own.text).filter(is_known).cloned());
    }
    faults
}

#[test]
fn the_manual_lists_the_assumptions() {
    let rows = Assumption::all().map(|own| format!("| `{own}` | {} |\n", own.text()));
    let table = format!("|---|---|\n{}\n", rows.format(""));
    let manual = include_str!("../../../../docs/prover.md");
    assert!(manual.contains(&table), "docs/prover.md should have:\n{table}");
}

#[tokio::test]
async fn junit_passes_no_object_that_a_fault_elsewhere_leaves_unproven() {
    let tables =
        crate::questions::tables(&["notes"], &format!("tenant_id = {}", crate::questions::TENANT));
    let report = crate::questions::plain(&(tables + "alter role app replication")).await;
    assert_eq!(report.objects[0].verdict, Verdict::Unproven);
    let junit = report.to_junit(Default::default()).unwrap();
    assert_eq!(junit.matches("<testcase ").count(), junit.matches("<skipped").count(), "{junit}");
}
