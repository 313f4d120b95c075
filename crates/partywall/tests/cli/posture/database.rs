//! E1 and E3, reviews, the blast radius, and `assess`.

use super::{Cluster, Desk, SHOP, Shop, Verdict};

const KEYED: &str = "
    CREATE ROLE app LOGIN;
    CREATE TABLE invoices (tenant_id text NOT NULL, id bigint NOT NULL, email text, PRIMARY KEY (tenant_id, id));
    INSERT INTO invoices VALUES ('acme', 1, 'a@example.com'), ('globex', 1, 'g@example.com');
    CREATE TABLE currencies (code text PRIMARY KEY);
    GRANT SELECT, INSERT, UPDATE, DELETE ON invoices TO app;
    GRANT SELECT ON currencies TO app;";

const WALLED: &str = "
    ALTER TABLE invoices ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
    CREATE POLICY tenant ON invoices USING (tenant_id = current_setting('app.tenant_id', true));";

fn knowing_currencies(desk: Desk) -> Desk {
    let declaration =
        "[[declare]]\nno_tenant_data = ['public.currencies']\nreason = 'One list for all.'";
    desk.write("partywall.toml", &format!("version = 1\n{declaration}"));
    desk
}

async fn walled() -> (Cluster, Shop, Desk) {
    let cluster = Cluster::with(&format!("{KEYED} {WALLED}")).await;
    (cluster, Shop::start(&[]).await, knowing_currencies(Desk::declaring("I1 A1 E3 P0 R0", SHOP)))
}

fn guard(cluster: &Cluster, shop: &Shop, desk: &Desk, more: &[&str]) -> Verdict {
    let url = cluster.url("postgres");
    let model = ["--database-url", &url, "--role", "app", "--context", "setting:app.tenant_id"];
    desk.guard(&shop.args(&[&model[..], more].concat()))
}

#[tokio::test]
async fn e1_needs_only_a_database_whose_tenant_tables_carry_the_key() {
    let (cluster, desk) = (Cluster::with(KEYED).await, Desk::declaring("I1 A1 E1 P0 R0", ""));
    let args = ["--database-url", &cluster.url("postgres")];
    desk.guard(&args).holds();
    desk.guard(&[""; 0]).falls_to("E0", "tenant-key", "give --database-url");

    cluster.sql("ALTER TABLE invoices ADD serial uuid UNIQUE; CREATE TABLE lines (invoice uuid NOT NULL REFERENCES invoices (serial))").await;
    desk.guard(&args).falls_to("E0", "tenant-key", "public.lines has no tenant key");
    cluster.sql("DROP TABLE lines; ALTER TABLE invoices DROP tenant_id").await;
    desk.guard(&args).falls_to("E0", "tenant-key", "no tenant key");
    Desk::declaring("I0 A0 E0 P0 R0", "").guard(&args).holds();
}

#[tokio::test]
async fn each_broken_part_of_row_security_leaves_e2() {
    let (cluster, shop, desk) = walled().await;
    guard(&cluster, &shop, &desk, &[]).holds();
    let open = |test: &str| format!("CREATE POLICY open ON invoices USING ({test})");
    let (unopen, context) =
        ("DROP POLICY open ON invoices", "current_setting('app.tenant_id', true)");
    for (harm, mend, probe, why) in [
        (
            "ALTER TABLE invoices NO FORCE ROW LEVEL SECURITY",
            "ALTER TABLE invoices FORCE ROW LEVEL SECURITY",
            "forced-row-security",
            "public.invoices",
        ),
        (
            "CREATE TABLE extra (tenant_id text); GRANT SELECT ON extra TO app",
            "DROP TABLE extra",
            "forced-row-security",
            "public.extra has not enabled row security",
        ),
        (
            "ALTER ROLE app BYPASSRLS",
            "ALTER ROLE app NOBYPASSRLS",
            "no-bypass",
            "app has BYPASSRLS",
        ),
        ("CREATE ROLE dba BYPASSRLS ROLE app", "DROP ROLE dba", "no-bypass", "can become dba"),
        (&*open(&format!("{context} IS NULL")), unopen, "no-context", "with no context"),
        (&*open(&format!("{context} = ''")), unopen, "no-context", "with an empty context"),
        (
            &*open(&format!("{context} <> ''")),
            unopen,
            "wrong-context",
            "a context that names no tenant",
        ),
        (
            &*open(&format!("{context} IN ('acme', 'globex')")),
            unopen,
            "wrong-context",
            "one tenant's context",
        ),
        (
            "CREATE INDEX by_email ON invoices (tenant_id, lower(email))",
            "DROP INDEX by_email",
            "query-plans",
            "the index by_email on public.invoices serves 0",
        ),
        (
            "CREATE VIEW every AS TABLE invoices; GRANT SELECT ON every TO app",
            "DROP VIEW every",
            "proof",
            "public.every",
        ),
        ("DELETE FROM invoices", "", "no-context", "an empty result would prove nothing"),
    ] {
        cluster.sql(harm).await;
        guard(&cluster, &shop, &desk, &[]).falls_to("E2", probe, why);
        cluster.sql(mend).await;
    }
}

#[tokio::test]
async fn the_services_own_login_is_enough_once_a_tenant_with_rows_is_named() {
    let (cluster, shop, desk) = walled().await;
    let url = cluster.url("app");
    desk.guard(&shop.args(&["--database-url", &url])).falls_to("E2", "no-context", "--tenant-a");
    let named = ["--database-url", &url, "--tenant-a", "acme"];
    desk.guard(&shop.args(&named)).holds();
    assert_eq!(desk.guard(&named).evidence("E", "wrong-context")["outcome"], "passed");
}

#[tokio::test]
async fn a_slow_index_can_be_accepted_and_an_ordinary_one_need_not_be() {
    let (cluster, shop, desk) = walled().await;
    cluster.sql("CREATE INDEX slow ON invoices (lower(email)); CREATE INDEX ON invoices (tenant_id, email DESC, id) WHERE id > 0").await;
    desk.edit("tenancy.yaml", "probes:", "probes:\n  slow_indexes: [slow]");
    let verdict = guard(&cluster, &shop, &desk, &[]).holds();
    let plans = verdict.evidence("E", "query-plans").to_string();
    assert!(plans.contains("3 index plans") && plans.matches("accepted:").count() == 1, "{plans}");
}

#[tokio::test]
async fn a_green_run_is_not_e2_without_a_fresh_review_by_a_person() {
    let (cluster, shop, desk) = walled().await;
    let unreviewed = |more: &[&str], why| {
        let verdict = guard(&cluster, &shop, &desk, more);
        verdict.falls_to("E1", "cross-tenant-review", why);
        assert_eq!(verdict.0["planes"]["E"]["with_review"], 3);
    };
    guard(&cluster, &shop, &desk, &["--today", "2027-01-28"]).holds();
    unreviewed(&["--today", "2027-01-29"], "is stale");
    unreviewed(&["--today", "2026-07-31"], "after today");
    desk.edit("tenancy.yaml", "reviewer: person", "reviewer: model");
    unreviewed(&[], "is a model");
    desk.edit("tenancy.yaml", "  reviews:", "  #");
    unreviewed(&[], "nobody has signed");
}

#[tokio::test]
async fn a_review_does_not_outweigh_a_leak_and_e3_falls_with_e2() {
    let (cluster, _, desk) = walled().await;
    let verdict = guard(&cluster, &Shop::start(&["object"]).await, &desk, &[]);
    verdict.falls_to("E1", "cross-tenant", "/invoices/1");
    assert_eq!(verdict.0["planes"]["E"]["with_review"], 1);
}

#[tokio::test]
async fn the_report_gives_the_threats_and_what_a_leaked_credential_reaches() {
    let (cluster, shop, desk) = walled().await;
    cluster.sql("CREATE TABLE secrets (value text)").await;
    let report = || {
        desk.run(&["posture", "report"], &shop.args(&["--database-url", &cluster.url("postgres")]))
            .stdout
    };
    let text = report();
    for line in [
        "E3 Row security in the database filters as well  <- declared, evidenced, target",
        "stopped  New code goes around the service's filter",
        "open     Injected SQL",
        "can    act for any tenant by setting app.tenant_id",
        "can    read 1 table for every tenant: public.invoices",
        "can    read 1 table without a tenant key: public.currencies",
        "cannot touch 1 table directly: public.secrets",
        "cannot truncate any table",
        "cannot connect to another consumer's database",
        "Caches, queues, search indexes and background jobs are outside",
    ] {
        assert!(text.contains(line), "{line}\n{text}");
    }
    cluster.sql("CREATE DATABASE billing").await;
    cluster.sql("GRANT pg_read_server_files TO app").await;
    let text = report();
    assert!(
        text.contains("can    connect to another consumer's database in this cluster: billing"),
        "{text}"
    );
    assert!(text.contains("can    use the server's files"), "{text}");
}

#[tokio::test]
async fn assess_drafts_a_declaration_that_the_guard_accepts() {
    let (cluster, desk) =
        (Cluster::with(&format!("{KEYED} {WALLED}")).await, knowing_currencies(Desk::new()));
    let args = ["--database-url", &cluster.url("postgres")];
    let draft = desk.run(&["posture", "assess"], &args).stdout;
    for line in [
        "current: { I: 1, A: 0, E: 1, P: 0, R: 0 }",
        "target:  { I: 1, A: 0, E: 3,",
        "#   E3 forced-row-security passed",
        "E: \"E3 still needs: enforcement-choke-point, cross-tenant, cross-tenant-review.\"",
    ] {
        assert!(draft.contains(line), "{line}\n{draft}");
    }
    desk.write("tenancy.yaml", &draft);
    desk.guard(&args).holds();

    let (shop, known) =
        (Shop::start(&[]).await, knowing_currencies(Desk::declaring("I0 A0 E0 P0 R0", SHOP)));
    let draft = known
        .run(&["posture", "assess", "tenancy.yaml", "--allow-writes"], &shop.args(&args))
        .stdout;
    assert!(draft.contains("current: { I: 3, A: 3, E: 3, P: 0, R: 0 }"), "{draft}");
}
