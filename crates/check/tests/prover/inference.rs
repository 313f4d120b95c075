//! What is inferred, and what overrides it.

use std::fmt::Write;

use partywall_check::{Access, Options, Report, Tenancy};

use crate::case::check;

async fn inferred(schema: &str) -> Report {
    check(schema, &Options::default()).await.unwrap()
}

fn options(change: impl FnOnce(&mut Options)) -> Options {
    let mut options = Options::default();
    change(&mut options);
    options
}

/// Each table of `public` with whose its rows are.
fn tenancy(report: &Report) -> Vec<String> {
    let described = report.objects.iter().filter_map(|object| {
        let whose = match object.tenancy.as_ref()? {
            Tenancy::Keyed { column } => format!("by {column}"),
            Tenancy::Child { parents } => {
                format!("under {}", parents.join(" ").replace("public.", ""))
            }
            Tenancy::PerUser { column } => format!("for {column}"),
            Tenancy::DeclaredShared => "declared".to_owned(),
            _ => "keyless".to_owned(),
        };
        Some(format!("{} {whose}", object.name.strip_prefix("public.")?))
    });
    described.collect()
}

fn reasons(report: &Report, part: &str) -> Vec<String> {
    let reasons = report.model.reasons.iter().filter(|reason| reason.part == part);
    reasons.map(|reason| format!("{}: {}", reason.value, reason.why)).collect()
}

const SHOP: &str = r#"
    CREATE ROLE "Till" LOGIN;
    CREATE TABLE "Tenants" (id int PRIMARY KEY);
    CREATE TABLE orders (id int PRIMARY KEY, "tenantId" int NOT NULL REFERENCES "Tenants", branch int);
    CREATE TABLE refunds (id int PRIMARY KEY, tenant_id int NOT NULL);
    CREATE TABLE plans (id int PRIMARY KEY, created_by int REFERENCES orders);
    GRANT SELECT ON orders TO "Till";"#;

#[tokio::test]
async fn with_no_policy_keys_come_from_names_and_the_context_is_assumed() {
    let report = inferred(SHOP).await;
    assert_eq!(report.model.tenant_keys, ["tenantId", "tenant_id"]);
    assert_eq!(report.model.root.as_deref(), Some(r#"public."Tenants""#));
    assert_eq!(report.model.roles, ["Till"]);
    assert!(reasons(&report, "context")[0].starts_with("setting:app.tenant_id: assumed"));
    assert_eq!(
        tenancy(&report),
        [r#""Tenants" by id"#, "orders by tenantId", "plans keyless", "refunds by tenant_id"]
    );
}

#[tokio::test]
async fn overrides_win_and_match_names_as_people_type_them() {
    let given = options(|options| {
        options.tenant_keys = vec!["BRANCH".into()];
        options.contexts = vec!["claim:app_metadata.branch".parse().unwrap()];
        options.roles = vec!["till".into()];
        options.root = Some("Public.Refunds".into());
        options.access = Some(Access::Api);
        options.shared_value = Some("0".into());
        options.shared_tables.insert("plans".into(), "a price list".into());
    });
    let report = check(SHOP, &given).await.unwrap();
    let model = &report.model;
    assert_eq!(model.tenant_keys, ["branch"]);
    assert_eq!(model.contexts, ["claim:app_metadata.branch"]);
    assert_eq!(model.roles, ["Till"]);
    assert_eq!((model.access, model.shared_value.as_str()), (Access::Api, "0"));
    assert_eq!(
        tenancy(&report),
        [r#""Tenants" keyless"#, "orders by branch", "plans declared", "refunds by id"]
    );
}

#[tokio::test]
async fn an_override_that_names_nothing_is_an_error() {
    let snapshot = crate::case::snapshot(SHOP).await;
    let wrong = [
        (
            options(|o| o.tenant_keys.push("tenat_id".into())),
            "no table has a column named `tenat_id`",
        ),
        (options(|o| o.roles.push("tiller".into())), "the role `tiller` does not exist"),
        (options(|o| o.root = Some("orgs".into())), "the root table `orgs` does not exist"),
        (
            options(|o| o.shared_tables = [("x.plans".into(), "why".into())].into()),
            "`x.plans` does not exist",
        ),
    ];
    for (options, expected) in wrong {
        let error = check(&snapshot, &options).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn a_schema_with_no_tenant_says_what_to_pass() {
    let schema = "CREATE TABLE countries (code text PRIMARY KEY, company text)";
    let error = check(schema, &Options::default()).await.unwrap_err();
    assert!(error.to_string().contains("--tenant-key"), "{error}");
}

#[tokio::test]
async fn children_get_every_owned_parent_and_form_no_cycle() {
    let report = inferred(
        "CREATE TABLE boards (id int PRIMARY KEY, org_id int NOT NULL);
         CREATE TABLE lists (id int PRIMARY KEY, board int NOT NULL REFERENCES boards, top_card int);
         CREATE TABLE cards (id int PRIMARY KEY, list_id bigint NOT NULL, parent int REFERENCES cards);
         ALTER TABLE lists ADD FOREIGN KEY (top_card) REFERENCES cards;
         CREATE TABLE pins (card int REFERENCES cards, board int NOT NULL REFERENCES boards);
         CREATE TABLE old_pins () INHERITS (pins);
         CREATE TABLE accounts (id int PRIMARY KEY, org_id int NOT NULL);
         CREATE TABLE entries (account_id int NOT NULL REFERENCES accounts);
         CREATE TABLE imports (card_id uuid, workspace_id int);
         CREATE TABLE stickers (card_id uuid);",
    )
    .await;
    let expected = [
        "accounts by org_id",
        "boards by org_id",
        "cards under lists",
        "entries under accounts",
        "imports by workspace_id",
        "lists under boards",
        "old_pins under boards cards",
        "pins under boards cards",
        "stickers keyless",
    ];
    assert_eq!(tenancy(&report), expected);
}

const TEAMS: &str = "
    CREATE TABLE crews (id uuid PRIMARY KEY);
    CREATE TABLE seats (crew uuid REFERENCES crews, who uuid REFERENCES auth.users, PRIMARY KEY (crew, who));
    CREATE TABLE logs (id int PRIMARY KEY, crew uuid NOT NULL REFERENCES crews);
    CREATE TABLE remarks (log int NOT NULL REFERENCES logs, author uuid NOT NULL REFERENCES auth.users);
    CREATE TABLE profiles (id uuid PRIMARY KEY REFERENCES auth.users, last_crew uuid REFERENCES crews);
    CREATE POLICY own ON profiles USING (id = auth.uid());
    CREATE POLICY own ON remarks USING (author = auth.uid());
    CREATE POLICY seated ON logs USING (crew IN (SELECT crew FROM seats WHERE who = auth.uid()));
    CREATE POLICY filed ON storage.objects
      USING ((storage.foldername(name))[1] IN (SELECT crew::text FROM seats WHERE who = auth.uid()));";

#[tokio::test]
async fn a_supabase_project_binds_users_through_membership() {
    let report = inferred(TEAMS).await;
    assert_eq!(report.model.tenant_keys, ["crew"]);
    assert_eq!(report.model.contexts, ["user:claim:sub"]);
    assert_eq!(report.model.roles, ["anon", "authenticated"]);
    assert_eq!(report.model.access, Access::Api);
    assert_eq!(
        tenancy(&report),
        ["crews by id", "logs by crew", "profiles for id", "remarks under logs", "seats by crew"]
    );
}

#[tokio::test]
async fn a_header_is_a_context_only_as_a_secret_that_is_looked_up() {
    let report = inferred(&format!(
        "{TEAMS}
         CREATE TABLE api_keys (hash text PRIMARY KEY, who uuid NOT NULL REFERENCES auth.users);
         CREATE FUNCTION header(name text) RETURNS text LANGUAGE sql
           RETURN current_setting('request.headers', true)::json ->> name;
         CREATE POLICY keyed ON logs USING (EXISTS (SELECT FROM api_keys k JOIN seats s USING (who)
           WHERE k.hash = md5(header('x-key')) AND s.crew = logs.crew));
         CREATE POLICY claimed ON logs USING (crew IN (SELECT crew FROM seats WHERE who::text = header('x-who')));
         CREATE POLICY chosen ON logs USING (crew::text = header('x-crew'));"
    ))
    .await;
    assert_eq!(report.model.contexts, ["user:claim:sub", "user:header:x-key"]);
    assert!(tenancy(&report).contains(&"api_keys for who".to_owned()));
}

#[tokio::test]
async fn with_no_tenant_each_user_is_one_and_the_model_can_be_given_back() {
    let schema = "
        CREATE TABLE accounts (id int PRIMARY KEY, user_id uuid NOT NULL REFERENCES auth.users);
        CREATE TABLE payments (account_id int NOT NULL REFERENCES accounts);
        CREATE TABLE goals (user_id uuid NOT NULL, account_id int);
        CREATE POLICY own ON accounts USING (user_id = current_setting('request.jwt.claim.sub')::uuid);
        CREATE POLICY filed ON storage.objects USING ((storage.foldername(name))[1] = auth.uid()::text);";
    let given = options(|options| {
        options.tenant_keys = vec!["user_id".into()];
        options.contexts = vec!["user:claim:sub".parse().unwrap()];
    });
    for options in [Options::default(), given] {
        let report = check(schema, &options).await.unwrap();
        assert_eq!(report.model.tenant_keys, ["user_id"]);
        assert_eq!(report.model.contexts, ["user:claim:sub"]);
        assert_eq!(
            tenancy(&report),
            ["accounts for user_id", "goals for user_id", "payments under accounts"]
        );
    }
}

#[tokio::test]
async fn roles_that_are_left_out_are_named_with_the_reason() {
    let report = inferred(
        "CREATE ROLE kiosk LOGIN; CREATE ROLE reporting LOGIN; CREATE ROLE partners;
         CREATE ROLE migrator LOGIN; CREATE ROLE support LOGIN; CREATE ROLE feed LOGIN;
         CREATE TABLE notes (org_id text NOT NULL);
         ALTER TABLE notes OWNER TO migrator;
         CREATE POLICY wall ON notes FOR SELECT USING (org_id = current_setting('app.org'));
         CREATE POLICY named ON notes TO partners USING (org_id = current_setting('app.org'));
         CREATE POLICY open ON notes TO support USING (true);
         GRANT SELECT ON notes TO kiosk, reporting, partners, support;
         GRANT INSERT ON notes TO feed;",
    )
    .await;
    assert_eq!(report.model.roles, ["kiosk", "partners", "reporting"]);
    let left_out = reasons(&report, "left out").join("\n");
    for expected in ["migrator: it owns", "support: it has an open policy", "feed: it has grants"] {
        assert!(left_out.contains(expected), "{left_out}");
    }
}

#[tokio::test]
async fn an_owner_stays_when_the_only_other_role_is_staff() {
    let report = inferred(
        "CREATE ROLE kiosk LOGIN; CREATE ROLE reporting LOGIN;
         CREATE TABLE notes (org_id text NOT NULL);
         ALTER TABLE notes OWNER TO kiosk;
         CREATE POLICY wall ON notes USING (org_id = current_setting('app.org'));
         GRANT SELECT ON notes TO reporting;",
    )
    .await;
    assert_eq!(report.model.roles, ["kiosk", "reporting"]);
}

#[tokio::test]
async fn recursive_deep_and_branching_helpers_do_not_hide_the_context() {
    let mut schema = "SET check_function_bodies = off;
        CREATE TABLE notes (shelf text NOT NULL);
        CREATE FUNCTION f0(x text) RETURNS text LANGUAGE sql AS 'SELECT f0(x || x)';"
        .to_owned();
    for n in 1..400 {
        let body = format!("SELECT coalesce(f{0}(x || 'a'), f{0}(x || 'b'))", n - 1);
        write!(schema, "CREATE FUNCTION f{n}(x text) RETURNS text LANGUAGE sql AS $${body}$$;")
            .unwrap();
    }
    let sum = "1+".repeat(30_000);
    write!(
        schema,
        "CREATE FUNCTION long() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN {sum}1; END';
         CREATE POLICY deep ON notes USING (f399('x') = shelf AND long() = 1);
         CREATE POLICY wall ON notes USING (shelf = current_setting('my.' || 'place'));"
    )
    .unwrap();
    let report = inferred(&schema).await;
    assert_eq!(report.model.tenant_keys, ["shelf"]);
    assert_eq!(report.model.context, "setting:my.place");
}

#[tokio::test]
async fn a_rank_that_users_cannot_change_is_no_tenant_key() {
    let report = inferred(
        "CREATE TABLE profiles (id uuid PRIMARY KEY REFERENCES auth.users, role text NOT NULL);
        CREATE FUNCTION my_role() RETURNS text LANGUAGE sql STABLE SECURITY DEFINER
          AS $$ SELECT role FROM public.profiles WHERE id = auth.uid() $$;
        ALTER TABLE profiles ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON profiles TO authenticated
          USING (id = auth.uid()) WITH CHECK (id = auth.uid() AND role = my_role());",
    )
    .await;
    assert_eq!(tenancy(&report), ["profiles for id"]);
}

#[tokio::test]
async fn a_join_among_one_users_rows_makes_no_tenant() {
    let own = ["mails", "drafts", "contacts"].map(|name| {
        format!(
            "create table {name} (user_id uuid not null, message_id text not null, primary key (message_id, user_id));
            create policy own on {name} using (user_id = auth.uid());"
        )
    });
    let report = inferred(&format!(
        "{} create table points (user_id uuid, message_id text, foreign key (message_id, user_id) references mails);
        create policy own on points using (exists (select from mails m where m.message_id = points.message_id and m.user_id = auth.uid()));",
        own.concat()
    ))
    .await;
    assert_eq!((report.model.tenant_keys, report.model.root), (vec!["user_id".to_owned()], None));
}

#[tokio::test]
async fn a_moment_is_no_tenant() {
    let report = crate::questions::plain(
        "create table profiles (id uuid primary key references auth.users, created_at timestamptz not null);
        alter table profiles enable row level security;
        create policy me on profiles for update using (id = auth.uid())
            with check (created_at = (select created_at from profiles where id = auth.uid()));
        create table clips (user_id uuid not null references auth.users, created_at timestamptz not null);
        alter table clips enable row level security; create policy own on clips using (user_id = auth.uid());",
    )
    .await;
    assert_eq!(report.model.tenant_keys, ["user_id"]);
}

/// Three tables that are each one user's.
fn per_user() -> String {
    let table = |name| {
        format!(
            "create table {name} (id uuid primary key, user_id uuid not null, timezone text);
            create policy own on {name} using (user_id = auth.uid());"
        )
    };
    ["accounts", "bills", "goals"].map(table).concat()
}

#[tokio::test]
async fn a_key_with_no_members_loses_to_more_tables_that_are_per_user() {
    for weak in [
        "alter table bills add account_id uuid references accounts;
        create table notes (account_id uuid references accounts);
        create policy own on notes using (account_id in (select account_id from bills where user_id = auth.uid()));",
        "create table devices (api_key text); create policy by_key on devices using (api_key = current_setting('app.device'));",
    ] {
        assert_eq!(inferred(&(per_user() + weak)).await.model.tenant_keys, ["user_id"], "{weak}");
    }
}

#[tokio::test]
async fn a_key_that_refers_to_the_tenants_is_as_certain_as_one_named_for_them() {
    let table = |(name, key): (&str, &str)| {
        format!(
            "create table {name} ({key} uuid not null references tenants);
            create policy own on {name} using ({key} = current_setting('app.{key}')::uuid);"
        )
    };
    let sellers = ["a", "b", "c", "d", "e"].map(|own| (own, "seller_id"));
    let tables = sellers.map(table).concat() + &table(("f", "tenant_id"));
    let report = inferred(&format!("create table tenants (id uuid primary key); {tables}")).await;
    assert_eq!(report.model.context, "setting:app.seller_id");
}
