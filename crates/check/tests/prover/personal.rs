//! What a user does with their personal rows, or to their own tenant's key, reaches no other tenant.

use itertools::Itertools;
use partywall_check::{Class, Report, Severity, TextStyle, Verdict};

use crate::{
    case::check,
    obligations::declaring,
    questions::{TEAMS, TENANT, answers, leaks, plain},
};

/// A board is a team's, or else personal.
pub(crate) const BOARDS: &str = "
    create table boards (id uuid primary key default gen_random_uuid(), team_id uuid references teams,
        user_id uuid not null references auth.users, is_public boolean not null default false);
    create table lists (id uuid primary key default gen_random_uuid(), board_id uuid not null references boards);
    create table cards (id uuid primary key default gen_random_uuid(), list_id uuid not null references lists, body text);
    alter table boards enable row level security; alter table lists enable row level security; alter table cards enable row level security;
    create function my_boards() returns setof uuid language sql stable security definer set search_path = '' as $$
        select id from public.boards where team_id is null and user_id = auth.uid() or team_id in (select public.my_teams()) $$;
    create policy own on boards to authenticated using (team_id is null and user_id = auth.uid() or team_id in (select my_teams()));
    create policy own on lists to authenticated using (board_id in (select my_boards()));
    create policy own on cards to authenticated using (list_id in (select id from lists));";

fn leaking(report: &Report) -> Vec<&str> {
    let leaks = report.findings.iter().filter(|own| own.class == Class::Leak);
    leaks.map(|own| own.object.as_str()).sorted().dedup().collect()
}

#[tokio::test]
async fn what_belongs_to_a_personal_row_is_not_shared() {
    let report = plain(&format!("{TEAMS}{BOARDS}")).await;
    assert_eq!(report.verdict, Verdict::Isolated, "{}", report.to_text(TextStyle::default()));

    for (fault, table) in [
        ("create policy p on boards for delete to authenticated using (team_id is null)", "public.boards"),
        ("create policy p on boards for insert to authenticated with check (team_id is null)", "public.boards"),
        // Into another user's personal board.
        ("create function is_loose(uuid) returns boolean language sql security definer set search_path = ''
            as 'select exists (select from public.boards where id = $1 and team_id is null)';
          create policy p on lists for insert to authenticated with check (is_loose(board_id))", "public.lists"),
        // Everybody reads what has no team, so a personal board is no longer personal.
        ("create policy p on boards for select to authenticated using (team_id is null)", "public.boards"),
    ] {
        let report = plain(&format!("{TEAMS}{BOARDS}{fault}")).await;
        assert!(leaking(&report).contains(&table), "{}", report.to_text(TextStyle::default()));
    }
}

/// Its readers can write nothing.
const NOTES: &str = "
    create table notes (id uuid primary key default gen_random_uuid(), team_id uuid references teams,
        user_id uuid not null references auth.users, helper_id uuid references auth.users, body text);
    alter table notes enable row level security;
    create policy own on notes for select to authenticated using (team_id is null and user_id = auth.uid() or team_id in (select my_teams()));";

#[tokio::test]
async fn no_other_policy_makes_personal_rows_nobodys() {
    let fault = "create policy p on notes for delete to authenticated using (team_id is null)";
    for (test, asks) in [
        ("team_id is null and helper_id = auth.uid()", false),
        ("team_id is null and false", false),
        ("team_id is null and body like 'a%' and auth.uid() is not null", true),
        ("team_id is null", true),
    ] {
        let schema = format!(
            "{TEAMS}{NOTES} create policy more on notes for select to authenticated using ({test});"
        );
        let report = plain(&schema).await;
        let text = report.to_text(TextStyle::default());
        assert_eq!(
            leaks(&report),
            Vec::from_iter(asks.then_some((Severity::High, true))),
            "{test}\n{text}"
        );
        let declared = declaring(&report);
        assert_eq!(check(&schema, &declared).await.unwrap().verdict, Verdict::Isolated, "{test}");
        let report = check(&format!("{schema}{fault}"), &declared).await.unwrap();
        assert_eq!(leaking(&report), ["public.notes"], "{test}");
    }
}

#[tokio::test]
async fn a_built_in_row_is_not_its_authors() {
    let report = plain(&format!(
        "{TEAMS}{NOTES} alter policy own on notes using (team_id is null or user_id = auth.uid() or team_id in (select my_teams()))"
    ))
    .await;
    assert_eq!(report.verdict, Verdict::Isolated, "{}", report.to_text(TextStyle::default()));
}

#[tokio::test]
async fn a_child_with_a_key_of_its_own_is_personal_with_its_parent() {
    let schema = format!(
        "{TEAMS}{NOTES} create table remarks (id uuid primary key, team_id uuid references teams, note_id uuid not null references notes, body text);
        alter table remarks enable row level security;
        create policy own on remarks for select to authenticated using (note_id in (select id from notes));"
    );
    let report = plain(&schema).await;
    assert_eq!(report.verdict, Verdict::Isolated, "{}", report.to_text(TextStyle::default()));
    for (fault, object) in [
        ("create policy p on remarks for delete to authenticated using (team_id is null)", "public.remarks"),
        ("create policy p on remarks for select to authenticated using (team_id is null)", "public.remarks"),
        ("create function f() returns setof text language sql security definer set search_path = ''
            as 'select body from public.remarks where team_id is null'; revoke execute on function f from public, anon", "public.f"),
    ] {
        let report = plain(&format!("{schema}{fault}")).await;
        assert_eq!(leaking(&report), [object], "{}", report.to_text(TextStyle::default()));
    }
}

#[tokio::test]
async fn a_row_is_not_made_personal_for_a_stranger_nor_found_by_a_clash() {
    let schema = format!(
        "{TEAMS}{NOTES} create policy new on notes for insert to authenticated
            with check (team_id is null and user_id = auth.uid() or team_id in (select my_teams()));"
    );
    assert_eq!(plain(&schema).await.verdict, Verdict::Isolated);
    for fault in [
        "create unique index on notes (team_id, body) nulls not distinct",
        "create function f(uuid) returns void language sql security definer set search_path = ''
            as 'update public.notes set team_id = null where id = $1 and team_id in (select public.my_teams())'",
        "alter table notes drop constraint notes_team_id_fkey, add foreign key (team_id) references teams on delete set null;
        alter table seats drop constraint seats_team_id_fkey, add foreign key (team_id) references teams on delete cascade;
        create policy leave on teams for delete to authenticated using (id in (select my_teams()))",
    ] {
        let report = plain(&format!("{schema}{fault}")).await;
        assert_eq!(report.verdict, Verdict::Leaks, "{fault}\n{}", report.to_text(TextStyle::default()));
    }
}

#[tokio::test]
async fn rows_are_personal_where_the_session_names_both_its_tenant_and_its_user() {
    let user = "nullif(current_setting('app.user_id', true), '')";
    let schema = format!(
        "create role app login; create table notes (id uuid primary key, tenant_id text check (tenant_id <> ''), user_id text not null, body text);
        alter table notes enable row level security; grant select, insert, update, delete on notes to app;
        create policy own on notes using (tenant_id = {TENANT} or tenant_id is null and user_id = {user});"
    );
    let report = plain(&schema).await;
    assert_eq!(report.verdict, Verdict::Isolated, "{}", report.to_text(TextStyle::default()));
    let fault = format!(
        "create function f() returns setof text language sql security definer set search_path = pg_catalog, pg_temp
            as $$ select body from public.notes where tenant_id is null and {TENANT} is not null $$"
    );
    assert_eq!(leaking(&plain(&format!("{schema}{fault}")).await), ["public.f"]);
}

#[tokio::test]
async fn a_function_that_reaches_another_users_personal_rows_is_a_serious_leak() {
    for (returns, body) in [
        ("setof boards", "select * from public.boards where team_id is null and user_id = $1"),
        ("void", "update public.boards set user_id = auth.uid() where team_id is null and id = $1"),
        ("text", "select c.body from public.cards c join public.lists l on l.id = list_id join public.boards b on b.id = board_id
            where b.team_id is null and c.id = $1"),
    ] {
        let report = plain(&format!(
            "{TEAMS}{BOARDS} create function f(uuid) returns {returns} language sql security definer set search_path = '' as $$ {body} $$;
            revoke execute on function f from public, anon"
        ))
        .await;
        let text = report.to_text(TextStyle::default());
        assert_eq!((leaking(&report), leaks(&report)), (vec!["public.f"], vec![(Severity::High, false)]), "{text}");
    }
}

#[tokio::test]
async fn only_its_user_may_change_a_published_personal_row() {
    let schema =
        format!("{TEAMS}{BOARDS} create policy shown on boards for select using (is_public);");
    let declared = answers(
        "version = 1\n[[declare]]\npublic_rows = ['public.boards WHERE is_public']\nreason = 'Published.'",
    );
    let report = check(&schema, &declared).await.unwrap();
    assert_eq!(report.verdict, Verdict::Isolated, "{}", report.to_text(TextStyle::default()));

    let fault = "create policy p on boards for delete to authenticated using (team_id is null)";
    let report = check(&format!("{schema}{fault}"), &declared).await.unwrap();
    assert_eq!(leaking(&report), ["public.boards"]);
}

#[tokio::test]
async fn a_tenant_may_take_a_key_that_is_unused() {
    let schema = format!(
        "{TEAMS} alter table teams add owner_id uuid not null references auth.users;
        create policy owner on teams for update to authenticated using (owner_id = auth.uid());"
    );
    let report = plain(&schema).await;
    assert_eq!(report.verdict, Verdict::Isolated, "{}", report.to_text(TextStyle::default()));

    for (fault, object) in [
        // A tenant's pages may then be there without its row.
        ("alter table pages drop constraint pages_team_id_fkey", "public.teams"),
        ("alter table pages drop constraint pages_team_id_fkey, add foreign key (team_id) references teams not valid", "public.teams"),
        ("create materialized view copies as select team_id, body from pages; revoke all on copies from anon, authenticated", "public.teams"),
        ("create policy p on teams for update to authenticated using (true) with check (id not in (select my_teams()))", "public.teams"),
        ("create function rekey(team uuid) returns void language plpgsql security definer set search_path = '' as $$ begin
            raise notice '%', (select body from public.pages where team_id = team limit 1);
            update public.teams set id = team where owner_id = auth.uid(); end $$;
          revoke execute on function rekey from public, anon", "public.rekey"),
        ("create function rekey(team uuid) returns text language plpgsql security definer set search_path = '' as $$ begin
            begin update public.teams set id = team where owner_id = auth.uid(); exception when others then null; end;
            return (select body from public.pages where team_id = team limit 1); end $$;
          revoke execute on function rekey from public, anon", "public.rekey"),
    ] {
        let report = plain(&format!("{schema}{fault}")).await;
        let mut findings = report.findings.iter().filter(|own| own.class != Class::Conformance);
        assert!(findings.any(|own| own.object == object), "{fault}\n{}", report.to_text(TextStyle::default()));
    }
}

#[tokio::test]
async fn the_shared_key_is_not_an_unused_one() {
    let report = plain(&format!(
        "create role app login; create table tenants (id text primary key);
        create table docs (tenant_id text not null references tenants on update cascade, body text);
        alter table tenants enable row level security; alter table docs enable row level security;
        create policy rename on tenants for update using (id = {TENANT}) with check (true);
        create policy see on docs for select using (tenant_id = {TENANT} or tenant_id = 'platform' and {TENANT} is not null);
        grant update on tenants to app; grant select on docs to app;"
    ))
    .await;
    assert_eq!(leaking(&report), ["public.tenants"]);
}

#[tokio::test]
async fn a_profile_is_its_users_before_they_join_a_tenant() {
    let schema = "create table orgs (id uuid primary key); alter table orgs enable row level security;
        create table profiles (id uuid primary key references auth.users, org_id uuid references orgs, name text);
        alter table profiles enable row level security;
        create function my_org() returns uuid language sql stable security definer set search_path = ''
            as 'select org_id from public.profiles where id = auth.uid()';
        create policy own on orgs for select to authenticated using (id = my_org());
        create policy own on profiles for select to authenticated using (id = auth.uid() or org_id = my_org());";
    for (policy, verdict) in [
        (
            "insert to authenticated with check (org_id is null and id = auth.uid())",
            Verdict::Isolated,
        ),
        ("insert to authenticated with check (org_id is null)", Verdict::Leaks),
        (
            "update to authenticated using (org_id is null) with check (org_id = my_org())",
            Verdict::Leaks,
        ),
        ("delete to authenticated using (org_id is null)", Verdict::Leaks),
        ("select to authenticated using (org_id is not distinct from my_org())", Verdict::Leaks),
    ] {
        let report = plain(&format!("{schema} create policy p on profiles for {policy}")).await;
        assert_eq!(report.verdict, verdict, "{policy}");
    }
}

#[tokio::test]
async fn a_chat_with_no_tenant_is_not_shared_by_all() {
    let schema = |readers: &str| {
        format!(
            "{TEAMS} create table chats (id uuid primary key, team_id uuid references teams);
            create table guests (chat_id uuid not null references chats, user_id uuid not null references auth.users, primary key (chat_id, user_id));
            create table messages (chat_id uuid not null references chats, body text);
            alter table chats enable row level security; alter table guests enable row level security; alter table messages enable row level security;
            create policy own on guests for select using (user_id = auth.uid());
            create policy see on chats for select to authenticated using (team_id is null and {readers});
            create policy own on messages using (chat_id in (select id from chats));"
        )
    };
    for (readers, is_shared) in [("id in (select chat_id from guests)", false), ("true", true)] {
        let report = plain(&schema(readers)).await;
        let is_blamed =
            report.findings.iter().any(|own| own.message.contains("that all tenants share"));
        assert_eq!(is_blamed, is_shared, "{readers}");
    }
}
