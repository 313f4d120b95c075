//! A write that is rolled back can still be used before that.

use partywall_check::Verdict;

use crate::{
    case::check,
    obligations::declaring,
    questions::{TEAMS, plain},
};

async fn verdict(statements: &str) -> Verdict {
    let schema = format!(
        "{TEAMS} create function f(team uuid) returns text language plpgsql security definer set search_path = ''
            as $$ declare seen text; begin {statements} end $$;
        revoke all on function f from public, anon;"
    );
    plain(&schema).await.verdict
}

const READ: &str =
    "seen := (select max(body) from public.pages where team_id in (select public.my_teams()));";

#[tokio::test]
async fn a_write_across_tenants_that_is_read_and_then_undone() {
    let join = "insert into public.seats values (team, auth.uid());";
    let steal = "update public.pages set team_id = (select public.my_teams() limit 1) where team_id = team;";
    for statements in [
        format!("{join} {READ} raise 'would see %', seen;"),
        format!("begin {join} {READ} raise 'undo'; exception when others then return seen; end;"),
        format!("{steal} {READ} raise 'would see %', seen;"),
    ] {
        assert_ne!(verdict(&statements).await, Verdict::Isolated, "{statements}");
    }
}

#[tokio::test]
async fn a_dry_run_within_the_tenant_is_isolated() {
    let write = "update public.pages set body = '' where team_id = team and team_id in (select public.my_teams());";
    assert_eq!(
        verdict(&format!("{write} {READ} raise 'would see %', seen;")).await,
        Verdict::Isolated
    );
}

#[tokio::test]
async fn a_mark_of_staff_that_is_used_and_then_undone() {
    let marks = [
        (
            "create table staff (user_id uuid primary key); alter table staff enable row level security;",
            "select from public.staff where user_id = auth.uid()",
            "insert into public.staff values (auth.uid())",
        ),
        (
            "alter table seats add is_staff boolean not null default false;",
            "select from public.seats where user_id = auth.uid() and is_staff",
            "update public.seats set is_staff = true where user_id = auth.uid()",
        ),
    ];
    for (mark, test, write) in marks {
        let definer = "security definer set search_path = ''";
        let schema = format!(
            "{TEAMS} {mark} create function everything() returns text language sql {definer}
                as $$ select max(body) from public.pages where exists ({test}) $$;"
        );
        let options = declaring(&plain(&schema).await);
        assert_eq!(check(&schema, &options).await.unwrap().verdict, Verdict::Isolated, "{mark}");
        let preview = format!(
            "{schema} create function preview() returns void language plpgsql {definer}
                as $$ begin {write}; raise 'would see %', public.everything(); end $$;"
        );
        assert_ne!(check(&preview, &options).await.unwrap().verdict, Verdict::Isolated, "{mark}");
    }
}
