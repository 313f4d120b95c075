//! `fix` keeps what is meant, and what each role could rightly do.

use partywall_check::{Config, Fix, Options, Scope, Severity, Verdict};

use crate::{
    case::{check, saved},
    obligations::declaring,
    personal::BOARDS,
    questions::{TEAMS, TENANT, answers, tables},
};

async fn fix(schema: &str, options: Options, severity: Option<Severity>) -> Fix {
    let (file, mut config) = (saved(schema), Config::default());
    config.options = options;
    let (path, scope) = (file.path().to_string_lossy(), Scope { severity, ..Scope::default() });
    partywall_check::fix(&path, &config, scope, Default::default()).await.unwrap()
}

/// The declarations that a check of the fixed schema asks for, which are for what still leaks.
async fn still_open(schema: &str, fix: &Fix) -> String {
    let report = check(&format!("{schema}\n{}", fix.sql()), &Options::default()).await.unwrap();
    report.questions.iter().map(|own| own.declaration.clone()).collect()
}

#[tokio::test]
async fn what_is_asked_about_or_declared_survives_the_remedy_for_another_leak() {
    let jobs = format!("tenant_id = {TENANT} or current_setting('app.mode', true) = 'job'");
    let staff = "create policy staff on pages for select to authenticated using (auth.jwt() #>> '{app_metadata,is_staff}' = 'yes');";
    let oops = "create policy oops on pages for select to authenticated using (true);";
    for (sound, fault, subject) in [
        (
            format!("{TEAMS} create policy everyone on pages for select using (published);"),
            oops,
            "pages WHERE published",
        ),
        (format!("{TEAMS}{staff}"), oops, "is_staff"),
        (
            tables(&["notes", "files"], &jobs),
            "create policy oops on notes using (true);",
            "app.mode = job",
        ),
        (
            tables(&["notes", "files"], &jobs),
            "alter table notes disable row level security;",
            "app.mode = job",
        ),
    ] {
        let declared = declaring(&check(&sound, &Options::default()).await.unwrap());
        let schema = format!("{sound}{fault}");
        for options in [Options::default(), declared] {
            let is_declared = !options.answers.is_empty();
            let fix = fix(&schema, options, None).await;
            let sql = fix.sql();
            assert!(
                sql.starts_with("-- This migration takes away")
                    && sql.replace("\n--  ", "").contains("only their own tenant's"),
                "{:?}",
                fix.left
            );
            assert_eq!(
                (fix.left.is_empty(), fix.questions.is_empty()),
                (is_declared, is_declared),
                "{sql}"
            );
            assert_eq!(fix.report.verdict == Verdict::Isolated, is_declared, "{sql}");
            assert!(still_open(&schema, &fix).await.contains(subject), "{sql}");
        }
    }
}

#[tokio::test]
async fn a_leak_that_is_denied_is_closed() {
    let schema = format!("{TEAMS} create policy everyone on pages for select using (published);");
    assert_eq!(fix(&schema, Options::default(), None).await.changes, 0);
    let denied = answers("[[deny]]\npublic_rows = 'pages where published'");
    assert_eq!(fix(&schema, denied, None).await.report.verdict, Verdict::Isolated);
}

#[tokio::test]
async fn a_remedy_that_loses_usual_work_is_not_used() {
    let joining =
        "create policy me on seats for insert to authenticated with check (user_id = auth.uid());";
    let people = "create table people (id uuid primary key references auth.users, name text, token text);
        alter table people enable row level security; create policy see on people for select to authenticated using (true);";
    let search = "create table secrets (id uuid primary key, team_id uuid not null references teams, body text);
        alter table secrets enable row level security;
        create policy admins on secrets for select to authenticated using (false);
        create function secret(uuid) returns text language sql security definer set search_path = ''
            as 'select body from public.secrets where id = $1';
        revoke execute on function secret from public, anon;";
    for (fault, loss) in [
        (
            format!(
                "{joining} create policy found on teams for insert to authenticated with check (true);"
            ),
            "join the team that they have created",
        ),
        (
            format!(
                "{joining} create table invitations (team_id uuid references teams, email text); alter table invitations enable row level security;"
            ),
            "accept an invitation",
        ),
        (
            "create policy found on teams for insert to authenticated with check (true);
            create policy oops on teams for select to authenticated using (id is not null);"
                .to_owned(),
            "create a new team with `INSERT … RETURNING`",
        ),
        (people.to_owned(), "read colleagues' rows"),
        (search.to_owned(), "call public.secret"),
    ] {
        let fix = fix(&format!("{TEAMS}{fault}"), Options::default(), None).await;
        assert!(fix.changes == 0 && fix.left[0].contains(loss), "{:?}\n{}", fix.left, fix.sql());
    }
    let fix = fix(&format!("{TEAMS}{joining}"), Options::default(), None).await;
    assert_eq!(fix.report.verdict, Verdict::Isolated, "{:?}", fix.left);
}

#[tokio::test]
async fn a_remedy_keeps_staff_and_personal_rows() {
    let staff = "create table people (id uuid primary key references auth.users, name text, is_admin boolean not null default false);
        alter table people enable row level security; create policy me on people to authenticated using (id = auth.uid());
        create policy p on pages to authenticated using (exists (select from people where id = auth.uid() and is_admin));";
    let fix_of = async |more: &str| fix(&format!("{TEAMS}{more}"), Options::default(), None).await;
    let marked = fix_of(staff).await;
    assert!(
        marked.sql().contains("GRANT UPDATE (id, name)") && !marked.sql().contains("CREATE POLICY"),
        "{:?}",
        marked.left
    );
    assert!(
        marked.questions.len() == 1 && marked.report.verdict == Verdict::Unproven,
        "{}",
        marked.sql()
    );

    let personal = "create table people (id uuid primary key references auth.users, team_id uuid references teams, name text);
        alter table people enable row level security; create policy me on people to authenticated using (id = auth.uid());";
    let sql = fix_of(personal).await.sql();
    assert!(sql.contains("team_id IS NULL AND id = (SELECT auth.uid())"), "{sql}");

    let open = "create table people (id uuid primary key references auth.users, name text);
        alter table people enable row level security; create policy me on people for select to authenticated using (id = auth.uid());
        create policy edit on people for update to authenticated using (true);";
    assert_eq!(fix_of(open).await.report.verdict, Verdict::Isolated);

    let own = "create table folders (id uuid primary key, user_id uuid not null references auth.users);
        create table files (id uuid primary key, user_id uuid not null references auth.users, folder_id uuid not null references folders);
        alter table folders enable row level security; create policy own on folders using (user_id = auth.uid());
        alter table files enable row level security; create policy own on files using (user_id = auth.uid());";
    let fix = fix(own, Options::default(), None).await;
    assert_eq!(fix.report.verdict, Verdict::Isolated, "{:?}", fix.left);
}

#[tokio::test]
async fn a_worker_that_owns_the_table_keeps_its_rows() {
    let schema = tables(&["notes"], &format!("tenant_id = {TENANT}"))
        + "create policy oops on notes to app using (true); create role worker login; alter table notes owner to worker;";
    let fix = fix(&schema, Options::default(), None).await;
    assert_eq!(fix.report.verdict, Verdict::Isolated);
    assert!(!fix.sql().contains("FORCE ROW"), "{}", fix.sql());
}

#[tokio::test]
async fn a_severity_limits_the_migration_to_the_worst() {
    let faults =
        "create policy me on seats for insert to authenticated with check (user_id = auth.uid());
        create policy put on pages for insert to authenticated with check (true);";
    let fix = fix(&format!("{TEAMS}{faults}"), Options::default(), Some(Severity::Critical)).await;
    assert!(fix.left.is_empty() && fix.changes == 1, "{:?}\n{}", fix.left, fix.sql());
    assert_eq!(fix.report.findings[0].severity, Some(Severity::Medium));
}

#[tokio::test]
async fn an_optional_reference_to_a_users_row_is_closed() {
    let table = |name: &str, more: &str| {
        format!(
            "create table {name} (id uuid primary key default gen_random_uuid(), user_id uuid not null references auth.users, {more});
            alter table {name} enable row level security; create policy own on {name} using (user_id = auth.uid());"
        )
    };
    let schema = table("folders", "name text")
        + &table(
            "prompts",
            "folder_id uuid references folders, name text not null check (length(name) < 99)",
        );
    let fix = fix(&schema, Options::default(), None).await;
    assert_eq!(fix.report.verdict, Verdict::Isolated, "{:?}", fix.left);
}

#[tokio::test]
async fn a_session_without_a_tenant_keeps_what_may_be_meant_for_it() {
    let keys = format!(
        "create table api_keys (tenant_id text not null, key_hash text); grant select on api_keys to app;
        alter table api_keys enable row level security;
        create policy own on api_keys using (tenant_id = {TENANT} or {TENANT} is null);
        create policy oops on api_keys for select using ({TENANT} is not null);"
    );
    let oops = format!("create policy oops on notes for select using ({TENANT} is not null);");
    for (schema, declaration) in [
        (tables(&["notes"], &format!("tenant_id = {TENANT}")) + &keys, "sign_in_tables"),
        (
            tables(&["notes"], &format!("tenant_id = coalesce({TENANT}, 'default')")) + &oops,
            "default_tenants",
        ),
    ] {
        let fix = fix(&schema, Options::default(), None).await;
        assert!(fix.changes > 0, "{:?}", fix.left);
        assert!(still_open(&schema, &fix).await.contains(declaration), "{}", fix.sql());
    }
}

#[tokio::test]
async fn having_written_a_row_makes_nobody_a_member() {
    let schema = format!(
        "{TEAMS} create table notes (team_id uuid not null references teams, user_id uuid not null references auth.users, body text);
        alter table notes enable row level security;
        create policy see on notes for select to authenticated using (true);
        create policy write on notes for insert to authenticated with check (user_id = auth.uid() and team_id in (select my_teams()));"
    );
    let sql = fix(&schema, Options::default(), None).await.sql();
    let report = check(&format!("{schema}\n{sql}"), &Options::default()).await.unwrap();
    assert_eq!(report.verdict, Verdict::Isolated, "{sql}");
}

#[tokio::test]
async fn a_table_that_is_public_with_another_gets_no_policy_that_would_hide_it() {
    let schema = format!(
        "{TEAMS} create table pictures (page_id uuid not null references pages, url text);
        revoke all on pictures from anon;"
    );
    assert!(
        fix(&schema, Options::default(), None).await.sql().contains("ENABLE ROW LEVEL SECURITY")
    );
    let declared = answers(
        "version = 1\n[[declare]]\npublic_with = ['public.pictures WITH public.pages WHERE published']\nreason = 'Shown.'",
    );
    assert!(!fix(&schema, declared, None).await.sql().contains("ENABLE ROW LEVEL SECURITY"));
}

#[tokio::test]
async fn what_is_declared_public_with_another_row_is_still_shown_and_copied() {
    let schema = format!(
        "{TEAMS} create table pictures (id uuid primary key default gen_random_uuid(), page_id uuid not null references pages, url text);
        alter table pictures enable row level security;
        create view gallery as select url from pictures join pages p on p.id = page_id where published;
        create view everything as select body from pages;
        revoke insert, update, delete on gallery, everything from anon, authenticated;
        create function fork(source uuid, team uuid) returns void language sql security definer set search_path = '' as $$
            insert into public.pages (id, team_id, body) select gen_random_uuid(), team, url
            from public.pictures c join public.pages p on p.id = page_id
            where c.id = source and published and team in (select public.my_teams()) $$;"
    );
    let declared = answers(
        "version = 1\n[[declare]]\nreason = 'Shown.'\npublic_with = ['public.gallery WITH public.pages WHERE published', 'public.fork WITH public.pages WHERE published']",
    );
    let fix = fix(&schema, declared, None).await;
    let sql = fix.sql();
    assert!(sql.contains("everything") && !sql.contains("gallery"), "{sql}");
    assert_eq!(fix.report.verdict, Verdict::Isolated, "{:?}", fix.left);
}

#[tokio::test]
async fn a_table_with_personal_rows_is_fixed_and_keeps_them() {
    for fault in [
        "create policy p on boards for select to authenticated using (true)",
        "create policy p on boards for delete to authenticated using (team_id is null)",
        "create policy p on boards for insert to authenticated with check (true)",
        "create policy p on lists for select to authenticated using (true)",
    ] {
        let fix = fix(&format!("{TEAMS}{BOARDS}{fault}"), Options::default(), None).await;
        assert_eq!(fix.report.verdict, Verdict::Isolated, "{fault}\n{:?}", fix.left);
        assert!(fix.sql().contains("team_id IS NULL AND"), "{}", fix.sql());
    }
    let schema = format!(
        "{} alter table notes alter tenant_id drop not null, add user_id text not null;
        create policy mine on notes using (tenant_id is null and user_id = nullif(current_setting('app.user_id', true), ''));
        create policy oops on notes for select using (true);",
        tables(&["notes"], &format!("tenant_id = {TENANT}"))
    );
    let fix = fix(&schema, Options::default(), None).await;
    assert_eq!(fix.report.verdict, Verdict::Isolated, "{:?}", fix.left);
    assert!(fix.sql().contains("'app.user_id'"), "{}", fix.sql());
}

#[tokio::test]
async fn a_function_or_view_still_reaches_the_own_rows_that_policies_hide() {
    let definer = "language sql security definer set search_path = public, pg_temp";
    let notes = tables(&["notes"], &format!("tenant_id = {TENANT} and body <> 'deleted'"));
    for path in [
        format!(
            "create function restore(uuid) returns void {definer} as $$ update notes set body = '' where id = $1 $$"
        ),
        format!(
            "create function discard(uuid) returns void {definer} as $$ update notes set body = 'deleted' where id = $1 $$"
        ),
        format!(
            "create function history(text) returns setof notes {definer} as 'select * from notes where tenant_id = $1'"
        ),
        "create view everything as select * from notes; grant select on everything to app"
            .to_owned(),
    ] {
        let fix = fix(&format!("{notes}{path}"), Options::default(), None).await;
        assert_eq!(fix.report.verdict, Verdict::Isolated, "{path}\n{:?}", fix.left);
        assert!(!fix.sql().to_lowercase().contains("invoker"), "{}", fix.sql());
    }
}
