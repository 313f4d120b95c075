//! Migrations that make no application role.

use partywall_check::{Config, Impact, Old, Options, Verdict};

use crate::{
    case::{check, saved, snapshot},
    obligations::declaring,
    questions::{answers, leaks},
};

const OWN: &str = "tenant_id = nullif(current_setting('app.tenant_id', true), '')";

fn schema(policy: &str) -> String {
    format!(
        "CREATE TABLE notes (id bigserial PRIMARY KEY, tenant_id text NOT NULL, body text);
        ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON notes USING ({policy});"
    )
}

#[tokio::test]
async fn sound_policies_wait_only_for_an_answer_or_a_role_of_that_name() {
    let mut named = Options::default();
    named.roles = vec!["Web App".to_owned()];
    for source in [schema(OWN), snapshot(&schema(OWN)).await] {
        let asked = check(&source, &Options::default()).await.unwrap();
        assert_eq!((asked.verdict, asked.questions.len()), (Verdict::Unproven, 1));
        for options in [&declaring(&asked), &named] {
            assert_eq!(check(&source, options).await.unwrap().verdict, Verdict::Isolated);
        }
    }
}

#[tokio::test]
async fn a_leak_is_shown_by_a_witness_that_makes_the_role() {
    let source = schema(&format!("{OWN} OR body IS NULL"));
    let report = check(&source, &Options::default()).await.unwrap();
    assert_eq!(report.verdict, Verdict::Leaks);
    let witness = report.findings[0].witness.as_ref().unwrap();
    assert!(witness.confirmed && witness.sql.contains("CREATE ROLE app"), "{}", witness.sql);
}

#[tokio::test]
async fn diff_sees_a_policy_open_and_fix_closes_it_for_a_role_that_is_named() {
    let files = [schema(OWN), schema(&format!("{OWN} OR body IS NULL"))].map(|own| saved(&own));
    let [sound, open] = files.each_ref().map(|file| file.path().to_string_lossy().into_owned());
    let mut config = Config::default();
    let diff =
        partywall_check::diff(Old::Source(&sound, &config), &open, &config, Default::default());
    assert_eq!(diff.await.unwrap().class, Impact::Dangerous);

    let unnamed =
        partywall_check::fix(&open, &config, Default::default(), Default::default()).await.unwrap();
    assert!(unnamed.changes == 0 && unnamed.left[0].contains("--role"), "{:?}", unnamed.left);
    config.options = answers("[[declare]]\nordinary_roles = ['app']\nreason = 'Ours is like it.'");
    let made_up =
        partywall_check::fix(&open, &config, Default::default(), Default::default()).await.unwrap();
    assert!(made_up.changes == 0 && made_up.left[0].contains("--role"), "{}", made_up.sql());
    config.options.roles = vec!["web".to_owned()];
    let fix =
        partywall_check::fix(&open, &config, Default::default(), Default::default()).await.unwrap();
    assert_eq!(fix.report.verdict, Verdict::Isolated);
    assert!(fix.sql().contains("TO web") && !fix.sql().contains("CREATE ROLE"), "{}", fix.sql());
}

#[tokio::test]
async fn the_assumed_grant_is_one_cause_and_a_no_is_not_asked_again() {
    let open =
        ["files", "tags"].map(|own| format!("CREATE TABLE {own} (tenant_id text NOT NULL);"));
    let denied =
        answers("version = 1\n[[deny]]\nordinary_roles = ['app']\nreason = 'It owns them.'");
    let report = check(&(schema(OWN) + &open.concat()), &denied).await.unwrap();
    assert_eq!((leaks(&report).len(), report.questions.len()), (1, 0));
    assert_eq!(report.findings[0].affects, ["public.tags"]);
    assert!(report.findings[1].message.contains("no policy binds a superuser"));
    assert_eq!(check(&schema(OWN), &denied).await.unwrap().verdict, Verdict::Unproven);
}

#[tokio::test]
async fn a_table_that_the_role_was_not_given_is_not_called_isolated() {
    let source = schema(OWN)
        + "CREATE TABLE tenants (id text PRIMARY KEY, balance numeric);
        ALTER TABLE notes ADD FOREIGN KEY (tenant_id) REFERENCES tenants;
        CREATE TABLE events (body text);";
    let mut named = Options::default();
    named.roles = vec!["web".to_owned()];
    let asked = check(&source, &named).await.unwrap();
    let open = asked.objects.iter().filter(|own| own.verdict == Verdict::Unproven);
    assert_eq!(open.map(|own| &*own.name).collect::<Vec<_>>(), ["public.events", "public.tenants"]);

    let mut answered = declaring(&asked);
    answered.roles.clone_from(&named.roles);
    let report = check(&source, &answered).await.unwrap();
    assert_eq!((report.verdict, report.stale_declarations().count()), (Verdict::Isolated, 0));

    let denied = answers("[[deny]]\ntrusted_tables = ['tenants']");
    let report = check(&source, &denied).await.unwrap();
    assert_eq!((report.verdict, &*report.findings[0].object), (Verdict::Leaks, "public.tenants"));
}

#[tokio::test]
async fn partitions_are_asked_about_unless_a_grant_waits_for_the_role() {
    let source = format!(
        "CREATE TABLE usage (tenant_id text NOT NULL, day date) PARTITION BY RANGE (day);
        CREATE TABLE usage_rest PARTITION OF usage DEFAULT;
        ALTER TABLE usage ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON usage USING ({OWN});"
    );
    let asked = check(&source, &Options::default()).await.unwrap();
    assert!(
        asked
            .questions
            .iter()
            .any(|own| own.declaration.contains(r#"hidden_partitions = ["public.usage"]"#))
    );
    assert_eq!(check(&source, &declaring(&asked)).await.unwrap().verdict, Verdict::Isolated);

    let granted = "DO $$ BEGIN IF EXISTS (SELECT FROM pg_roles WHERE rolname = 'shop_app') THEN
        GRANT SELECT ON ALL TABLES IN SCHEMA public TO shop_app; END IF; END $$;";
    let report = check(&(source + granted), &Options::default()).await.unwrap();
    assert_eq!(
        (report.verdict, &*report.findings[0].object),
        (Verdict::Leaks, "public.usage_rest")
    );
}
