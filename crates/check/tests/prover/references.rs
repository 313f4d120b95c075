//! Foreign keys that leave the tenant out: one question where that is a habit, and none where the schema follows the key.

use itertools::Itertools;
use partywall_check::{Class, Options, Report, Rule, Severity, TextStyle, Verdict};

use crate::{
    case::check,
    questions::{TEAMS, TENANT, answers, leaks, plain, tables},
};

/// So many tables that each refer to `folders`.
fn schema(count: usize) -> String {
    let names = (0..count).map(|number| format!("t{number}")).collect_vec();
    let all = names.iter().map(String::as_str).chain(["folders"]).collect_vec();
    let keys =
        names.iter().map(|own| format!("alter table {own} add folder_id uuid references folders;"));
    tables(&all, &format!("tenant_id = {TENANT}")) + &keys.collect::<String>()
}

fn yes(report: &Report) -> Options {
    let [question] = &report.questions[..] else {
        panic!("{}", report.to_text(TextStyle::default()))
    };
    answers(&format!("version = 1\n{}", question.declaration))
}

#[tokio::test]
async fn a_habit_is_one_finding_with_a_question() {
    assert_eq!(leaks(&plain(&schema(2)).await), [(Severity::Medium, false); 2]);

    // In a folder that all tenants share, the clash would be a leak of its own.
    let schema = schema(8)
        + "alter table t0 add unique (folder_id, body); alter table folders add check (tenant_id not in ('', 'platform'));";
    let asked = plain(&schema).await;
    assert_eq!(leaks(&asked), [(Severity::Medium, true)]);
    assert_eq!(asked.objects.iter().filter(|own| own.verdict == Verdict::Leaks).count(), 8);
    let report = check(&schema, &yes(&asked)).await.unwrap();
    assert_eq!(report.verdict, Verdict::Isolated, "{}", report.to_text(TextStyle::default()));
}

#[tokio::test]
async fn the_answer_covers_no_new_key_and_none_that_comes_to_be_followed() {
    let (schema, definer) =
        (schema(8), "language sql security definer set search_path = pg_catalog, pg_temp");
    let declared = yes(&plain(&schema).await);
    for later in [
        "alter table t1 add copy_of uuid references t2".to_owned(),
        "create policy p on folders for select using (id in (select folder_id from t1))".to_owned(),
        format!(
            "create function f() returns setof text {definer} as $$
                select f.body from public.t1 join public.folders f on f.id = folder_id where t1.tenant_id = {TENANT} $$"
        ),
        format!(
            "create view mine with (security_invoker) as select * from t1 where tenant_id = {TENANT};
            create function all_mine() returns setof mine language sql as 'select * from public.mine';
            create function f() returns setof text {definer} as 'select f.body from public.all_mine() join public.folders f on f.id = folder_id'"
        ),
        // The error would show the row to whoever deletes the folder.
        "alter table t1 drop constraint t1_folder_id_fkey, add foreign key (folder_id) references folders on delete set null,
            add check (folder_id is not null or body is null)".to_owned(),
        format!(
            "alter table t1 drop constraint t1_folder_id_fkey, add foreign key (folder_id) references folders on delete cascade;
            create function bin() returns trigger language plpgsql as $$ begin
                insert into public.t2 (tenant_id, body) values ({TENANT}, old.body); return old; end $$;
            create trigger bin before delete on t1 for each row execute function bin()"
        ),
        "alter table t1 add unique (body)".to_owned(),
    ] {
        let report = check(&format!("{schema}{later}"), &declared).await.unwrap();
        let mut leaks = report.findings.iter().filter(|own| own.class == Class::Leak);
        let text = report.to_text(TextStyle::default());
        assert!(leaks.any(|own| own.object == "public.t1"), "{later}\n{text}");
    }
}

#[tokio::test]
async fn the_advice_names_the_columns_of_this_schema() {
    let by_team = format!(
        "{TEAMS} create table notes (id uuid primary key, team_id uuid not null references teams, page_id uuid references pages);
        alter table notes enable row level security;
        create policy own on notes to authenticated using (team_id in (select my_teams()));"
    );
    let published = format!("{by_team} create policy p on pages for select using (published);");
    for (schema, advice) in [
        (by_team, "`(team_id, page_id)`, against a unique `(team_id, id)` on public.pages"),
        (published, "`WITH CHECK` looks `page_id` up in public.pages"),
    ] {
        let report = plain(&schema).await;
        let mut found =
            report.findings.iter().filter(|own| own.rule == Rule::ReferenceCrossesTenants);
        let help = &found.next().unwrap().help;
        assert!(help.contains(advice), "{help}");
    }
}
