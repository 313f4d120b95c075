//! What a user does with their personal rows, or to their own tenant's key, reaches no other tenant.

use itertools::Itertools;
use partywall_check::{Class, Report, Severity, TextStyle, Verdict};

use crate::{
    case::check,
    questions::{TEAMS, TENANT, answers, leaks, plain},
};

/// A board is a team's, or else personal.
const BOARDS: &str = "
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
