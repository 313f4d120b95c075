//! Severities, causes, and the declarations that settle a leak which is meant.

use itertools::Itertools;
use partywall_check::{Class, Config, Options, Report, Severity, TextStyle, Verdict};

use crate::{case::check, obligations::declaring};

pub(crate) const TEAMS: &str = "
    create table teams (id uuid primary key);
    create table seats (team_id uuid not null references teams, user_id uuid not null references auth.users, primary key (team_id, user_id));
    alter table teams enable row level security; alter table seats enable row level security;
    create function my_teams() returns setof uuid language sql stable security definer set search_path = ''
        as $$ select team_id from public.seats where user_id = auth.uid() $$;
    create policy see on seats for select to authenticated using (team_id in (select my_teams()));
    create policy see on teams for select to authenticated using (id in (select my_teams()));
    create table pages (id uuid primary key, team_id uuid not null references teams, published boolean not null default false, body text);
    alter table pages enable row level security;
    create policy own on pages to authenticated using (team_id in (select my_teams()));";

pub(crate) const TENANT: &str = "nullif(current_setting('app.tenant_id', true), '')";

/// Tables with a tenant key, whose one policy is `test`.
pub(crate) fn tables(names: &[&str], test: &str) -> String {
    let table = |name| {
        format!(
            "create table {name} (id uuid primary key default gen_random_uuid(), tenant_id text not null, body text);
            alter table {name} enable row level security; create policy own on {name} using ({test});
            grant select, insert, update, delete on {name} to app;"
        )
    };
    format!("create role app login; {}", names.iter().map(table).join("\n"))
}

pub(crate) fn answers(toml: &str) -> Options {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, toml).unwrap();
    Config::read(file.path()).unwrap().options
}

pub(crate) async fn plain(schema: &str) -> Report {
    check(schema, &Options::default()).await.unwrap()
}

/// Each leak's severity, and whether it has a question.
pub(crate) fn leaks(report: &Report) -> Vec<(Severity, bool)> {
    report.findings.iter().filter_map(|own| Some((own.severity?, own.question.is_some()))).collect()
}

#[tokio::test]
async fn a_leak_is_as_severe_as_the_worst_that_it_allows() {
    use Severity::{Critical, High, Low, Medium};
    let definer = "language sql security definer set search_path = ''";
    let hidden = "revoke execute on function f from public, anon";
    for (fault, severity) in [
        ("create policy p on seats for insert to authenticated with check (user_id = auth.uid())", Critical),
        ("create policy p on seats for insert to authenticated with check (true)", Critical),
        ("alter table seats disable row level security; revoke all on seats from anon", Critical),
        ("create policy p on pages for select to anon using (true)", Critical),
        ("create policy p on pages to authenticated using (team_id::text = auth.jwt() #>> '{user_metadata,team}')", Critical),
        (
            "create table people (id uuid primary key references auth.users, is_superadmin boolean not null default false);
            alter table people enable row level security; create policy me on people to authenticated using (id = auth.uid());
            create policy p on pages to authenticated using (exists (select from people where id = auth.uid() and is_superadmin))",
            Critical,
        ),
        ("create policy p on pages for delete to authenticated using (true)", High),
        (&format!("create function f(uuid) returns text {definer} as 'select body from public.pages where id = $1'; {hidden}"), High),
        ("create policy p on pages for insert to authenticated with check (true)", Medium),
        ("alter table pages add parent uuid references pages", Medium),
        (&format!("create function f(text) returns boolean {definer} as 'select exists (select from public.pages where body = $1)'; {hidden}"), Low),
        ("alter table pages add unique (body)", Low),
        (&format!("create function f(uuid) returns json {definer} as $$ select json_build_object('ok', false) from public.pages where id = $1 and not published $$; {hidden}"), Low),
        (&format!("create function f(uuid) returns json {definer} as $$ select json_build_object('isReady', false) from public.pages where id = $1 and body = 'ready' $$; {hidden}"), Low),
    ] {
        let report = plain(&format!("{TEAMS}{fault}")).await;
        assert_eq!(leaks(&report).first(), Some(&(severity, false)), "{fault}\n{:#?}", report.findings.first());
    }
}

#[tokio::test]
async fn a_declaration_settles_its_leak_and_no_other() {
    let notes = tables(&["notes"], &format!("tenant_id = {TENANT}"));
    let mode = "current_setting('app.mode', true)";
    let everyone = "create policy everyone on pages for select to authenticated using (published);";
    let view = "create view public_pages as select id, body from pages where published; revoke insert, update, delete on public_pages from anon, authenticated;";
    let comments = "create table comments (id uuid primary key, page_id uuid not null references pages, body text);
        alter table comments enable row level security;
        create policy everyone on comments for select to authenticated using (page_id in (select id from pages where published));";
    let nested = "create policy everyone on pages for select to authenticated
        using (body is not null and (published or team_id in (select my_teams())));";
    for (schema, key, second) in [
        (
            format!("{notes} alter table notes alter tenant_id drop not null; create policy built_in on notes for select using (tenant_id is null);"),
            "tenant_id IS NULL",
            "create policy p on notes for delete using (tenant_id is null)",
        ),
        (format!("{TEAMS}{nested}"), "shared_rows", "alter policy everyone on pages using (published)"),
        (format!("{TEAMS}{everyone}"), "shared_rows", "alter policy everyone on pages using (published or body is null)"),
        (format!("{TEAMS}{everyone}"), "shared_rows", "alter policy everyone on pages to public"),
        (format!("{TEAMS}{everyone}"), "shared_rows", "create policy p on pages for update using (published)"),
        (format!("{TEAMS}{everyone}{comments}"), "shared_rows", "create policy p on comments for select using (true)"),
        (format!("{TEAMS}{view}"), "public_results", "grant delete on public_pages to anon"),
        (
            format!("{notes} create policy jobs on notes using ({mode} = 'job');"),
            "trusted_settings",
            &format!("create policy p on notes using ({mode} = 'member')"),
        ),
        (format!("{notes} alter table notes add email text unique;"), "global_values", "alter table notes add unique (body)"),
        (
            format!("{notes} create table jobs (body text); grant select, insert, delete on jobs to app;"),
            "shared_queues",
            "grant truncate on notes to app",
        ),
        (
            tables(&["outbox"], &format!("tenant_id = {TENANT} or {TENANT} is null")),
            "shared_queues",
            "create policy p on outbox for select using (true)",
        ),
        (
            format!("{notes} create role support; alter role app noinherit; grant support to app; grant select on notes to support;
                create policy staff on notes to support using (true);"),
            "staff_roles",
            "alter role support bypassrls",
        ),
    ] {
        let asked = plain(&schema).await;
        let text = asked.to_text(TextStyle::default());
        assert_eq!((asked.verdict, asked.questions.len()), (Verdict::Leaks, 1), "{text}");
        assert!(asked.questions[0].declaration.contains(key), "{text}");
        assert!(leaks(&asked).iter().all(|(_, is_asked)| *is_asked), "{text}");

        let answered = check(&schema, &declaring(&asked)).await.unwrap();
        let text = answered.to_text(TextStyle::default());
        assert_eq!(answered.verdict, Verdict::Isolated, "{schema}\n{text}");
        assert!(text.contains(key) && answered.stale_declarations().next().is_none(), "{text}");
        let wider = check(&format!("{schema}{second}"), &declaring(&asked)).await.unwrap();
        assert_eq!(wider.verdict, Verdict::Leaks, "{second}");

        let denied = answers(&asked.questions[0].declaration.replace("[[declare]]", "[[deny]]"));
        let denied = check(&schema, &denied).await.unwrap();
        assert_eq!((denied.verdict, denied.questions.len()), (Verdict::Leaks, 0), "{schema}");
    }
}

#[tokio::test]
async fn no_declaration_covers_what_callers_can_give_themselves() {
    let definer = "language plpgsql security definer set search_path = '' as $$ begin";
    let people = "create table people (id uuid primary key references auth.users, is_admin boolean not null default false);
        alter table people enable row level security; create policy me on people for select to authenticated using (id = auth.uid());
        create policy p on pages to authenticated using (exists (select from people where id = auth.uid() and is_admin));";
    let claim = "create policy p on pages to authenticated using (auth.jwt() #>> '{app_metadata,is_staff}' = 'yes');";
    let notes = tables(
        &["notes"],
        &format!("tenant_id = {TENANT} or current_setting('app.bypass', true) = 'on'"),
    );
    for (schema, way, is_takeover) in [
        (
            format!("{TEAMS}{people}"),
            format!("create function promote(yes boolean) returns void {definer} update public.people set is_admin = yes where id = auth.uid(); end $$"),
            true,
        ),
        (
            format!("{TEAMS}{people}"),
            format!("create function welcome() returns trigger {definer}
                insert into public.people values (new.id, coalesce((new.raw_user_meta_data ->> 'admin')::boolean, false)); return new; end $$;
                create trigger welcome after insert on auth.users for each row execute function welcome()"),
            true,
        ),
        (
            format!("{TEAMS}{claim}"),
            format!("create function promote(word text) returns void {definer}
                update auth.users set raw_app_meta_data = jsonb_build_object('is_staff', word) where id = auth.uid(); end $$"),
            false,
        ),
        (notes, "alter role app set app.bypass = 'on'".to_owned(), false),
    ] {
        let declared = declaring(&plain(&schema).await);
        assert_eq!(check(&schema, &declared).await.unwrap().verdict, Verdict::Isolated, "{schema}");
        let report = check(&format!("{schema}{way}"), &declared).await.unwrap();
        assert!(report.verdict > Verdict::Isolated && report.questions.is_empty(), "{way}");
        assert!(!is_takeover || leaks(&report).first() == Some(&(Severity::Critical, false)), "{way}\n{:?}", report.findings[0]);
    }
    let edited = format!("{TEAMS}{}", claim.replace("app_", "user_"));
    let declared =
        answers("[[declare]]\ntrusted_settings = 'claim:user_metadata.is_staff'\nreason = 'x'");
    assert_eq!(check(&edited, &declared).await.unwrap().verdict, Verdict::Leaks);
}

#[tokio::test]
async fn a_session_or_an_invitation_of_another_tenant_is_a_takeover() {
    let invitations = format!("{TEAMS} create table invitations (team_id uuid not null references teams, token uuid primary key default gen_random_uuid());
        alter table invitations enable row level security;
        create function accept(uuid) returns void language sql security definer set search_path = ''
            as 'insert into public.seats select team_id, auth.uid() from public.invitations where token = $1';
        create policy p on invitations");
    let sessions = "create table sessions (token text primary key, tenant_id text not null);
        create function tenant() returns text language sql stable security definer set search_path = pg_catalog, pg_temp
            as $$ select tenant_id from public.sessions where token = current_setting('app.token') $$;".to_owned()
        + &tables(&["notes"], "tenant_id = tenant()");
    for schema in [
        format!("{invitations} for insert to authenticated with check (true)"),
        format!("{invitations} for select to authenticated using (true)"),
        format!("{sessions} grant insert on sessions to app"),
        format!("{sessions} grant select on sessions to app"),
    ] {
        let report = plain(&schema).await;
        assert_eq!(
            leaks(&report).first(),
            Some(&(Severity::Critical, false)),
            "{schema}\n{:?}",
            report.findings[0]
        );
    }
}

#[tokio::test]
async fn a_plain_leak_beside_one_that_may_be_meant_has_no_question() {
    let policies = "create policy everyone on pages for select to authenticated using (published);
        create policy oops on pages for select to authenticated using (true);";
    let report = plain(&format!("{TEAMS}{policies}")).await;
    assert_eq!(leaks(&report), [(Severity::High, false), (Severity::High, true)]);
    assert_eq!(report.findings[0].part.as_deref(), Some("oops"));
}

#[tokio::test]
async fn a_declaration_is_read_as_typed_and_warns_when_it_matches_nothing() {
    let schema = format!("{TEAMS} create policy everyone on pages for select using (published);");
    let typed = answers(
        "[[declare]]\npublic_rows = 'Pages  where PUBLISHED = true'\nreason = 'Meant.'\n\
         [[declare]]\nno_tenant_data = 'gone'\nglobal_values = 'pages (body)'\nshared_rows = 'teams'\nreason = 'Old.'",
    );
    let report = check(&schema, &typed).await.unwrap();
    assert_eq!(report.verdict, Verdict::Isolated, "{:?}", report.findings.first());
    assert_eq!(report.stale_declarations().count(), 3, "{:?}", report.declarations);

    let broken = answers("[[declare]]\npublic_rows = 'pages where a) or (true'\nreason = 'x'");
    let error = check(&schema, &broken).await.unwrap_err();
    assert!(format!("{error:#}").contains("not one SQL expression"), "{error:#}");
}

#[tokio::test]
async fn one_cause_is_one_finding_that_lists_what_it_opens() {
    let names = ["a", "b", "c"];
    let helper = format!(
        "create function mine(key text) returns boolean language sql stable return key = {TENANT} or key is not null;"
    );
    let sound = tables(&names, &format!("tenant_id = {TENANT}"));
    for (schema, cause) in [
        (
            tables(
                &names,
                &format!("tenant_id = {TENANT} or current_setting('app.bypass', true) = 'on'"),
            ),
            "app.bypass = on",
        ),
        (helper + &tables(&names, "mine(tenant_id)"), "public.mine()"),
        (format!("{sound} grant truncate on all tables in schema public to app"), "TRUNCATE"),
    ] {
        let report = plain(&schema).await;
        let leaks = report.findings.iter().filter(|own| own.class == Class::Leak).collect_vec();
        assert_eq!(leaks.len(), 1, "{leaks:#?}");
        assert!(leaks[0].message.contains(cause), "{}", leaks[0].message);
        assert_eq!(leaks[0].affects, ["public.b", "public.c"]);
    }
}

#[tokio::test]
async fn a_long_report_fits_80_lines_and_names_every_serious_leak() {
    let names = (0..90).map(|number| format!("t{number}")).collect_vec();
    let open = names.iter().map(|name| {
        format!("create table {name} (tenant_id text not null); grant select on {name} to app;")
    });
    let notes = tables(&["notes"], &format!("tenant_id = {TENANT}"));
    let text = plain(&(notes + &open.collect::<String>())).await.to_text(TextStyle::default());
    assert!(text.lines().count() <= 80, "{text}");
    let words = text.split([' ', ',', ':', '\n']).collect_vec();
    assert!(names.iter().all(|name| words.contains(&&*format!("public.{name}"))), "{text}");
}

#[tokio::test]
async fn a_witness_has_only_the_columns_that_it_needs() {
    let view = "alter table notes add one text, add two text, add three text;
        create function every() returns setof text language sql security definer set search_path = pg_catalog, pg_temp
            as 'select concat(one, two, three) from public.notes';";
    let report = plain(&(tables(&["notes"], &format!("tenant_id = {TENANT}")) + view)).await;
    let sql = &report.findings[0].witness.as_ref().unwrap().sql;
    assert_eq!(report.findings[0].severity, Some(Severity::High), "{sql}");
    assert_eq!(
        ["body", "one", "two", "three"]
            .iter()
            .filter(|name| sql.contains(&format!(", {name}")))
            .count(),
        1,
        "{sql}"
    );
}

#[tokio::test]
async fn a_name_cannot_end_the_quotes_of_a_witness() {
    let name = r#""x$$ $q$ $call$ $partywall$""#;
    let function = format!(
        "create function {name}() returns bigint language plpgsql security definer set search_path = public
            as $body$ begin return (select count(*) from {name} where tenant_id = {TENANT}); end $body$;"
    );
    let report = plain(&(tables(&[name], &format!("tenant_id = {TENANT}")) + &function)).await;
    assert!(report.findings[0].message.contains("SQL of its own"), "{:?}", report.findings[0]);
    assert!(report.findings[0].witness.as_ref().unwrap().confirmed);
}

#[tokio::test]
async fn a_key_or_membership_that_the_schema_cannot_have_is_stale() {
    let declared = answers(
        "version = 1\n[[declare]]\nshared_keys = ['0']\nmemberships = ['public.pages', 'public.seats']\nreason = 'Meant.'",
    );
    let stale = check(TEAMS, &declared).await.unwrap().stale_declarations().join("\n");
    assert!(stale.contains("of 0 in shared_keys") && stale.contains("public.pages"), "{stale}");
    assert!(!stale.contains("public.seats"), "{stale}");
}

#[tokio::test]
async fn a_move_is_blamed_on_the_policy_that_lets_the_row_arrive() {
    let report = plain(&format!(
        "{TEAMS} create policy wide on pages for update to authenticated using (false) with check (true)"
    ))
    .await;
    assert_eq!(report.findings[0].part.as_deref(), Some("wide"), "{}", report.findings[0].message);
}
