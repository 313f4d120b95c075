//! A write that is rolled back can still be used before that.

use partywall_check::Verdict;

use crate::questions::{TEAMS, plain};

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
