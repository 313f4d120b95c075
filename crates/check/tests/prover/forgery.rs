//! A table that a tenant can forge is one finding, with what it opens beneath it.

use itertools::Itertools;
use partywall_check::{Class, Options, Report, Rule, Verdict};

use crate::case::check;

const ORGS: &str = "
    CREATE TABLE orgs (id uuid PRIMARY KEY DEFAULT gen_random_uuid());
    CREATE TABLE members (org_id uuid NOT NULL REFERENCES orgs,
      user_id uuid NOT NULL REFERENCES auth.users, is_owner boolean NOT NULL DEFAULT false);
    CREATE TABLE docs (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), org_id uuid NOT NULL REFERENCES orgs);
    CREATE TABLE pages (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), doc_id uuid NOT NULL REFERENCES docs);
    CREATE TABLE bills (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), org_id uuid NOT NULL REFERENCES orgs);
    ALTER TABLE orgs ENABLE ROW LEVEL SECURITY;
    ALTER TABLE members ENABLE ROW LEVEL SECURITY;
    ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
    ALTER TABLE pages ENABLE ROW LEVEL SECURITY;
    ALTER TABLE bills ENABLE ROW LEVEL SECURITY;
    CREATE POLICY own ON members FOR SELECT TO authenticated USING (user_id = auth.uid());
    CREATE POLICY own ON docs FOR SELECT TO authenticated USING (org_id IN (SELECT org_id FROM members));
    CREATE POLICY own ON pages FOR SELECT TO authenticated USING (doc_id IN (SELECT id FROM docs));
    CREATE POLICY own ON bills FOR SELECT TO authenticated
      USING (org_id IN (SELECT org_id FROM members WHERE is_owner));";

async fn check_with(policy: &str) -> Report {
    check(&format!("{ORGS}{policy}"), &Options::default()).await.unwrap()
}

/// Each finding of the class, as all the objects that it names.
fn named(report: &Report, class: Class) -> Vec<String> {
    let findings = report.findings.iter().filter(|own| own.class == class);
    let all = findings.map(|own| [&own.object].into_iter().chain(&own.affects).join(" "));
    all.map(|names| names.replace("public.", "")).collect()
}

#[tokio::test]
async fn what_a_forged_membership_opens_is_listed_and_the_rest_is_unproven() {
    let report = check_with(
        "CREATE POLICY enter ON members FOR INSERT TO authenticated
           WITH CHECK (user_id = auth.uid() AND NOT is_owner);",
    )
    .await;
    assert_eq!(named(&report, Class::Leak), ["members docs pages"]);
    let doubt = &report.findings[0].same_cause[0];
    assert_eq!((doubt.rule, &*doubt.object), (Rule::LeansOnForgeableTable, "public.bills"));
    assert_eq!(
        report.objects.iter().find(|own| own.name == doubt.object).unwrap().verdict,
        Verdict::Unproven
    );
}

#[tokio::test]
async fn a_row_that_cannot_name_its_writer_is_not_said_to_open_anything() {
    let report = check_with(
        "CREATE POLICY enter ON members FOR INSERT TO authenticated WITH CHECK (user_id <> auth.uid());",
    )
    .await;
    assert_eq!(named(&report, Class::Leak), ["members"]);
    let docs = report.objects.iter().find(|own| own.name == "public.docs").unwrap();
    assert_eq!(docs.verdict, Verdict::Unproven);
}
