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
        (tables(&["notes"], &format!("tenant_id = {TENANT}")) + &keys, "trusted_tables"),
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
        let denied = answers("[[deny]]\nshared_rows = ['boards', 'lists']");
        let fix = fix(&format!("{TEAMS}{BOARDS}{fault}"), denied, None).await;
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

const CLAIMED: &str = "
    create table shops (id uuid primary key); alter table shops enable row level security;
    create function shop() returns uuid language sql stable as $$ select (auth.jwt() -> 'app_metadata' ->> 'tenant_id')::uuid $$;
    create policy own on shops for select to authenticated using (id = shop());";

#[tokio::test]
async fn a_customer_who_has_no_tenant_keeps_their_cart() {
    let schema = format!(
        "{CLAIMED} create table customers (id uuid primary key, tenant_id uuid not null references shops, user_id uuid not null references auth.users);
        create table carts (id uuid primary key, tenant_id uuid not null references shops, customer_id uuid not null references customers);
        alter table customers enable row level security; alter table carts enable row level security;
        create policy see on customers for select to authenticated using (user_id = auth.uid() or tenant_id = shop());
        create policy own on carts to authenticated
            using (tenant_id = shop() or exists (select from customers c where c.id = customer_id and c.user_id = auth.uid()));"
    );
    let fix = fix(&schema, Options::default(), None).await;
    assert!(!fix.sql().contains("partywall_tenant"), "{}", fix.sql());
}

#[tokio::test]
async fn no_key_is_changed_under_an_upsert() {
    let schema = tables(&["media"], &format!("tenant_id = {TENANT}"))
        + "; alter table media add file_path text unique;";
    let function = "create function put(text) returns void language sql
        as $$ insert into public.media (tenant_id, file_path) values ('a', $1) on conflict (file_path) do nothing $$;";
    let refused = fix(&format!("{schema}{function}"), Options::default(), None).await;
    assert!(
        refused.changes == 0 && refused.left[0].contains("public.put(text)"),
        "{:?}",
        refused.left
    );

    for (file, code, is_needed) in [
        (
            "app/store.go",
            "db.Exec(`INSERT INTO media (file_path) VALUES ($1)\r\nON CONFLICT(file_path) DO NOTHING`)",
            true,
        ),
        (
            "app/store.ts",
            "db.from('media').upsert(row,\n{ onConflict: 'file_path', ignoreDuplicates: true })",
            true,
        ),
        (
            "app/store.ts",
            "db.insert(mediaTable).values(row)\n.onConflictDoUpdate({ target: [mediaTable.filePath], set: row })",
            true,
        ),
        (
            "app/store.ts",
            "db.insert(media).values(row)\n.onConflictDoUpdate({\n// one each\ntarget: media.filePath, set: row })",
            true,
        ),
        (
            "app/store.ts",
            "db.insertInto('media').values(row)\n.onConflict((oc) => oc.column('file_path').doNothing())",
            true,
        ),
        (
            "app/store.go",
            "\"INSERT INTO media VALUES ($1) \" +\n\"ON CONFLICT (\\\"file_path\\\") DO NOTHING\"",
            true,
        ),
        ("app/store.rb", "Media.upsert(row,\nunique_by: :file_path)", true),
        (
            "app/store.go",
            "`INSERT INTO other (file_path) VALUES ($1)\nON CONFLICT (file_path) DO NOTHING`",
            false,
        ),
        (
            "app/store.go",
            "`INSERT INTO media (id) VALUES ($1)\nON CONFLICT (id) DO UPDATE SET file_path = ''`",
            false,
        ),
        (
            "app/store_test.go",
            "`INSERT INTO media (file_path) VALUES ($1)\nON CONFLICT (file_path) DO NOTHING`",
            false,
        ),
    ] {
        let project = tempfile::tempdir().unwrap();
        for (path, text) in [("migrations/1_init.sql", &*schema), (".git/HEAD", ""), (file, code)] {
            let path = project.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let folder = project.path().join("migrations");
        let (path, config) = (folder.to_string_lossy(), Config::default());
        let fix = partywall_check::fix(&path, &config, Scope::default(), Default::default())
            .await
            .unwrap();
        assert_eq!(fix.changes, usize::from(!is_needed), "{code}");
        assert_eq!(
            fix.left.iter().any(|own| own.contains(&format!("{file}:2"))),
            is_needed,
            "{:?}",
            fix.left
        );
    }
}

#[tokio::test]
async fn a_key_that_holds_a_reference_stays_as_it_is() {
    let schema = tables(&["projects", "steps"], &format!("tenant_id = {TENANT}"))
        + "; alter table steps add project_id uuid not null references projects, add unique (project_id, body);";
    let fix = fix(&schema, Options::default(), None).await;
    assert_eq!(fix.report.verdict, Verdict::Isolated, "{}", fix.sql());
    assert!(!fix.sql().contains("steps_project_id_body_key"), "{}", fix.sql());

    // A statement that fails here is skipped, which leaves the check unproven.
    let together = "do $$ begin
            perform set_config('app.tenant_id', 'a', true);
            set local role app;
            with new as (insert into public.projects (tenant_id) values ('a') returning id)
                insert into public.steps (tenant_id, project_id) select 'a', id from new;
            reset role;
        end $$;";
    let report =
        check(&format!("{schema}\n{}\n{together}", fix.sql()), &Options::default()).await.unwrap();
    assert_eq!(report.verdict, Verdict::Isolated, "{:?}", report.findings);
}

#[tokio::test]
async fn a_row_stays_editable_when_its_parent_is_no_longer_published() {
    let schema = "create table workspaces (id uuid primary key, user_id uuid not null references auth.users, sharing text not null);
        create table chats (id uuid primary key, user_id uuid not null references auth.users, name text, workspace_id uuid references workspaces);
        alter table workspaces enable row level security; alter table chats enable row level security;
        create policy own on workspaces using (user_id = auth.uid());
        create policy shared on workspaces for select using (sharing <> 'private');
        create policy own on chats using (user_id = auth.uid());";
    let declared = answers(
        r#"[[declare]]
        public_rows = ["workspaces WHERE sharing <> 'private'"]
        reason = "Shared.""#,
    );
    let fix = fix(schema, declared.clone(), None).await;
    let [ann, bob, row] =
        [1, 2, 3].map(|own| format!("'00000000-0000-4000-8000-00000000000{own}'"));
    // A statement that fails here is skipped, which leaves the check unproven.
    let edit = format!(
        "insert into auth.users (id) values ({ann}), ({bob});
        insert into workspaces values ({row}, {ann}, 'private');
        insert into chats values ({row}, {bob}, 'old', {row});
        do $$ begin
            perform set_config('request.jwt.claims', json_build_object('sub', {bob})::text, true);
            set local role authenticated;
            update public.chats set name = 'new';
            assert found;
            reset role;
        end $$;
        delete from chats;"
    );
    let report = check(&format!("{schema}\n{}\n{edit}", fix.sql()), &declared).await.unwrap();
    assert_eq!(report.verdict, Verdict::Isolated, "{:?}", report.findings);
    assert_eq!(report.model.tenant_keys, ["user_id"]);
}

#[tokio::test]
async fn a_bound_owner_needs_no_superuser_and_still_serves_the_backend() {
    let schema = format!(
        "{CLAIMED} create table tills (tenant_id uuid primary key references shops, provider text);
        alter table tills enable row level security; revoke all on tills from anon, authenticated;
        create function provider(uuid) returns text language sql stable security definer set search_path = ''
            as 'select provider from public.tills where tenant_id = $1';"
    );
    let fix = fix(&schema, Options::default(), None).await;
    assert!(fix.left.is_empty() && fix.sql().contains("'service_role'"), "{}", fix.sql());
    let as_owner = "create role migrator createrole; alter schema public owner to migrator;
        alter table tills owner to migrator; alter function provider owner to migrator; set role migrator;";
    let mut options = Options::default();
    options.roles = vec!["anon".to_owned(), "authenticated".to_owned()];
    let report =
        check(&format!("{schema}{as_owner}\n{}\nreset role;", fix.sql()), &options).await.unwrap();
    assert_eq!(report.verdict, Verdict::Isolated, "{:?}", report.findings);
}

#[tokio::test]
async fn a_getter_that_visitors_can_call_gets_its_callers_rights() {
    let schema = format!(
        "{TEAMS} create function page(uuid) returns text language sql stable security definer set search_path = ''
            as 'select body from public.pages where id = $1';"
    );
    let fix = fix(&schema, Options::default(), None).await;
    assert!(fix.left.is_empty() && fix.sql().contains("SECURITY INVOKER"), "{:?}", fix.left);
}

#[tokio::test]
async fn a_function_that_pg_cron_runs_keeps_its_reach() {
    let schema = |job: &str| {
        tables(&["notes"], &format!("tenant_id = {TENANT}"))
            + "create extension pg_cron; revoke delete on notes from app;
            create function drop_note(text) returns void language sql security definer
                set search_path = pg_catalog, pg_temp as 'delete from public.notes where body = $1';
            create function nightly() returns void language sql as $$ select public.drop_note('old') $$;"
            + job
    };
    let scheduled = "select cron.schedule('nightly', '0 3 * * *', 'select public.nightly()');";
    let left = fix(&schema(scheduled), Options::default(), None).await;
    assert!(!left.sql().contains("OWNER TO"), "{}", left.sql());
    assert!(format!("{:?}", left.left).contains("a pg_cron job runs it"), "{:?}", left.left);

    let ended = schema(&format!("{scheduled} select cron.unschedule('nightly');"));
    let closed = fix(&ended, Options::default(), None).await.sql();
    assert!(closed.contains("OWNER TO partywall_bound_owner"), "{closed}");
}

#[tokio::test]
async fn staff_keep_their_reach_through_a_function() {
    let schema = format!(
        "{TEAMS} alter table seats add rank text not null default 'member';
        create function is_overseer() returns boolean language sql stable security definer set search_path = ''
            as $$ select exists (select from public.seats where user_id = auth.uid() and rank = 'overseer') $$;
        create function report(team uuid, every boolean) returns setof text language sql security definer set search_path = ''
            as $$ select body from public.pages where team_id = team or (every and public.is_overseer()) $$;"
    );
    let fix = fix(&schema, Options::default(), None).await;
    assert!(!fix.sql().contains("SECURITY INVOKER"), "{}", fix.sql());
    assert!(format!("{:?}", fix.left).contains("as staff"), "{:?}", fix.left);
}

#[tokio::test]
async fn a_trusted_table_is_not_given_row_security_for_a_views_sake() {
    let schema = tables(&["notes"], &format!("tenant_id = {TENANT}"))
        + "create table jobs (tenant_id text not null, body text); create view due as select * from jobs;
        grant select on jobs, due to app;";
    let fix =
        fix(&schema, answers("[[declare]]\ntrusted_tables = 'jobs'\nreason = 'x'"), None).await;
    assert!(!fix.sql().contains("ON public.jobs"), "{}", fix.sql());
    assert_ne!(fix.report.verdict, Verdict::Isolated);
}
