//! P1 to P4, E4, the load probe and placement exceptions, on real clusters.

use super::{Cluster, Desk, declaration};

const CONSUMER: &str = "
  provisioning: { substrate: shared-pg, database: shop }
  reviews: [{ of: noisy-neighbour, by: the test's reviewer, reviewer: person, date: 2026-08-01 }]
probes:
  neighbour_budget_ms: 100000
";

const DEDICATED: &str = "
  provisioning:
    region: eu
    tenants:
      - { tenant: 'tenant:enterprise:acme', substrate: acme-pg, region: us, url_env: ACME }
      - { tenant: 'tenant:enterprise:globex', substrate: globex-pg, region: ch, url_env: GLOBEX }
";

/// A cluster whose database only `role` may connect to, with one row of `tenant`.
async fn cluster(role: &str, tenant: &str) -> Cluster {
    let sql = format!(
        "CREATE ROLE {role} LOGIN CONNECTION LIMIT 3;
         CREATE TABLE invoices (tenant_id text NOT NULL);
         INSERT INTO invoices VALUES ('{tenant}');
         GRANT SELECT ON invoices TO {role};
         REVOKE CONNECT ON DATABASE shop FROM PUBLIC;
         GRANT CONNECT ON DATABASE shop TO {role}"
    );
    Cluster::with(&sql).await
}

async fn add_neighbour(cluster: &Cluster) -> String {
    cluster.sql("CREATE ROLE billing LOGIN CONNECTION LIMIT 2").await;
    cluster.sql("CREATE DATABASE billing OWNER billing").await;
    cluster.sql("REVOKE CONNECT ON DATABASE billing FROM PUBLIC").await;
    cluster.0.url("billing", "billing")
}

fn args(own: &Cluster, neighbour: &str) -> Vec<String> {
    let (admin, runtime) = (own.url("postgres"), own.url("app"));
    let args = [
        "--database-url",
        &admin,
        "--runtime-url",
        &runtime,
        "--neighbour-url",
        neighbour,
        "--load",
        "1",
    ];
    args.map(str::to_owned).into()
}

#[tokio::test]
async fn p1_needs_a_database_of_its_own() {
    let (own, desk) = (cluster("app", "acme").await, Desk::declaring("I1 A1 E1 P1 R0", CONSUMER));
    let args = args(&own, &add_neighbour(&own).await);
    desk.guard(&args).holds();
    for (harm, mend, why) in [
        (
            "GRANT CONNECT ON DATABASE shop TO PUBLIC",
            "REVOKE CONNECT ON DATABASE shop FROM PUBLIC",
            "billing, which has no part in this service, may connect",
        ),
        (
            "GRANT CONNECT ON DATABASE billing TO app",
            "REVOKE CONNECT ON DATABASE billing FROM app",
            "also opens",
        ),
        (
            "CREATE TABLE dues (); ALTER TABLE dues OWNER TO billing",
            "DROP TABLE dues",
            "billing keeps tables",
        ),
    ] {
        own.sql(harm).await;
        desk.guard(&args[..6]).falls_to("P0", "own-database", why);
        own.sql(mend).await;
    }
    desk.edit("tenancy.yaml", "substrate: shared-pg, ", "");
    desk.guard(&args[..6]).falls_to("P0", "provisioning", "name the `substrate`");
}

#[tokio::test]
async fn p1_needs_a_neighbour_that_does_not_suffer_and_a_review_of_that() {
    let (own, desk) = (cluster("app", "acme").await, Desk::declaring("I1 A1 E1 P1 R0", CONSUMER));
    let args = args(&own, &add_neighbour(&own).await);
    desk.edit("tenancy.yaml", "reviewer: person", "reviewer: model");
    let verdict = desk.guard(&args);
    verdict.falls_to("P0", "noisy-neighbour-review", "is a model");
    assert_eq!(verdict.evidence("P", "noisy-neighbour")["outcome"], "passed", "{:#}", verdict.0);

    desk.write("tenancy.yaml", &declaration("I1 A1 E1 P1 R0", &CONSUMER.replace("100000", "0")));
    desk.guard(&args).falls_to("P0", "noisy-neighbour", "over its budget of 0 ms");
    for (limit, why) in [(-1, "has no connection limit"), (100_000, "exceed the server's")] {
        own.sql(&format!("ALTER ROLE app CONNECTION LIMIT {limit}")).await;
        desk.guard(&args).falls_to("P0", "noisy-neighbour", why);
    }
}

#[tokio::test]
async fn p2_needs_a_cluster_of_its_own() {
    let (own, other) = tokio::join!(cluster("app", "acme"), cluster("other", "acme"));
    let (args, desk) =
        (args(&own, &other.url("other")), Desk::declaring("I1 A1 E1 P2 R0", CONSUMER));
    desk.guard(&args).holds();
    add_neighbour(&own).await;
    desk.guard(&args).falls_to("P1", "own-cluster", "also holds billing");
}

async fn dedicated(levels: &str, rest: &str) -> (Cluster, Cluster, Desk) {
    let (acme, globex) = tokio::join!(
        cluster("acme", "tenant:enterprise:acme"),
        cluster("globex", "tenant:enterprise:globex")
    );
    acme.sql("ALTER DATABASE shop SET partywall.region = 'us'").await;
    globex.sql("ALTER DATABASE shop SET partywall.region = 'ch'").await;
    let variables = vec![("ACME", acme.url("acme")), ("GLOBEX", globex.url("globex"))];
    (acme, globex, Desk { variables, ..Desk::declaring(levels, &format!("{DEDICATED}{rest}")) })
}

#[tokio::test]
async fn p3_p4_and_e4_need_a_cluster_a_region_and_a_credential_for_each_tenant() {
    let (acme, globex, mut desk) = dedicated("I1 A1 E4 P4 R0", "").await;
    let none = [""; 0];
    desk.guard(&none).holds();
    desk.edit("tenancy.yaml", "    region: eu", "    region: eu\n    substrate: shared-pg");
    desk.guard(&none).falls_to("P0", "cluster-per-tenant", "not listed share shared-pg");
    desk.edit("tenancy.yaml", "    substrate: shared-pg", "");

    globex.sql("CREATE ROLE acme LOGIN IN ROLE globex").await;
    desk.guard(&none).falls_to("E0", "confined-credential", "also opens globex@");
    globex.sql("DROP ROLE acme; ALTER DATABASE shop SET partywall.region = 'eu'").await;
    desk.guard(&none).falls_to("P3", "own-region", "declared in ch");

    acme.sql("INSERT INTO invoices VALUES ('initech')").await;
    desk.guard(&none).falls_to("P0", "cluster-per-tenant", "is also that of initech");
    // Row security must not hide the stranger from the probe.
    acme.sql("ALTER TABLE invoices ENABLE ROW LEVEL SECURITY").await;
    desk.guard(&none).falls_to(
        "P0",
        "cluster-per-tenant",
        "cannot see which tenants' rows it holds",
    );
    desk.variables[0].1 = globex.url("globex");
    desk.guard(&none).falls_to(
        "P0",
        "cluster-per-tenant",
        "is also that of tenant:enterprise:globex",
    );
}

#[tokio::test]
async fn an_exception_is_evidenced_for_its_own_tenants() {
    let exception = "  placement_exceptions: [{ tenants: ['tenant:enterprise:*'], P: 3, E: 4 }]";
    let ((_acme, _globex, desk), pool) = tokio::join!(
        dedicated("I1 A1 E1 P0 R0", exception),
        cluster("app", "tenant:small:initech")
    );
    let args = ["--database-url", &pool.url("postgres")];
    let verdict = desk.guard(&args).holds();
    assert_eq!(verdict.0["planes"]["P"]["evidenced"], 0);
    assert_eq!(verdict.exception().0["planes"]["E"]["evidenced"], 4);

    pool.sql("INSERT INTO invoices VALUES ('tenant:enterprise:hooli')").await;
    desk.guard(&args).exception().falls_to(
        "P0",
        "cluster-per-tenant",
        "hooli has rows in the shared database",
    );
    desk.write("tenancy.yaml", &declaration("I1 A1 E1 P0 R0", exception));
    desk.guard(&args).exception().falls_to(
        "P0",
        "cluster-per-tenant",
        "does not say which substrate",
    );
}
