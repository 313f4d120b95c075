//! Leased database logins, from a real Vault and from a file.

use std::collections::BTreeSet;
use std::process::Command;
use std::time::Duration;

use partywall_embedded::Server;
use partywall_store::{Endpoint, connect};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_postgres::Client;

use super::load::Load;
use super::{count, printed, refused, settings};
use crate::support::{
    Api, Process, Serve, Signal, Wire, eventually, free_port, run, scratch_postgres, text,
};

const VAULT_ROLE: &str = include_str!("../../../../../deploy/vault/app-role.json");
const LEASED: &str = "pg_stat_activity WHERE usename LIKE 'v-%'";

/// A migrated database that asks for passwords on its port.
struct Database {
    postgres: Server,
    address: String,
    sql: Client,
    folder: TempDir,
}

impl Database {
    async fn start() -> Self {
        let port = free_port();
        let postgres = scratch_postgres(&settings(&[], Some(port))).await;
        let url = postgres.url("postgres", "postgres");
        printed(run(&["migrate", "--database-url", &url]), 0);
        let (sql, folder) = (connect(&url).await.unwrap(), TempDir::new().unwrap());
        Self { postgres, address: format!("127.0.0.1:{port}/postgres"), sql, folder }
    }

    /// Replaces a file at one stroke.
    fn file(&self, name: &str, content: &str) -> String {
        let [draft, path] = ["draft", name].map(|name| self.folder.path().join(name));
        std::fs::write(&draft, content).unwrap();
        std::fs::rename(draft, &path).unwrap();
        path.to_str().unwrap().to_owned()
    }

    async fn try_serve(&self, lease: &str) -> Result<Serve, crate::support::Finished> {
        let (admin, app) = (
            self.postgres.url("postgres", "postgres"),
            format!("postgres://{}?{lease}", self.address),
        );
        Serve::try_start(&["--database-url", &admin, "--app-database-url", &app]).await
    }

    async fn add_login(&self, name: &str) {
        let create =
            format!("CREATE ROLE \"{name}\" LOGIN PASSWORD 'pw-{name}' IN ROLE partywall_app");
        self.sql.batch_execute(&create).await.unwrap();
    }

    async fn users(&self) -> Vec<String> {
        self.sql
            .query_scalar(&format!("SELECT DISTINCT usename::text FROM {LEASED}"), &[])
            .await
            .unwrap()
    }

    async fn until_users_are(&self, expected: &[&str]) {
        eventually(&format!("the sessions are those of {expected:?}"), async || {
            (self.users().await == expected).then_some(())
        })
        .await;
    }
}

async fn vault_for(database: &Database) -> (Process, Api) {
    let address = format!("127.0.0.1:{}", free_port());
    let mut command = Command::new("vault");
    command.args([
        "server",
        "-dev",
        "-dev-no-store-token",
        "-dev-root-token-id=root",
        "-dev-listen-address",
        &address,
    ]);
    let process = Process::spawn(command.env("HOME", database.folder.path()));
    eventually("Vault starts", async || process.stdout().contains("Root Token").then_some(()))
        .await;
    let vault = Api::new(&format!("http://{address}")).with_token("root");
    database.sql.batch_execute("CREATE ROLE vault SUPERUSER LOGIN PASSWORD 'vault'").await.unwrap();
    let engine = json!({
        "plugin_name": "postgresql-database-plugin", "allowed_roles": "*", "username": "vault", "password": "vault",
        "connection_url": format!("postgresql://{{{{username}}}}:{{{{password}}}}@{}?sslmode=disable", database.address),
    });
    for (path, body) in [
        ("/v1/sys/mounts/database", json!({"type": "database"})),
        ("/v1/database/config/partywall", engine),
    ] {
        let reply = vault.post(path, body).await;
        assert!(reply.status < 300, "{}", reply.text);
    }
    (process, vault)
}

async fn lease_for(vault: &Api, time: &str) {
    let mut role: Value = serde_json::from_str(VAULT_ROLE).unwrap();
    role["default_ttl"] = time.into();
    let reply = vault.post("/v1/database/roles/app", role).await;
    assert!(reply.status < 300, "{}", reply.text);
}

#[tokio::test]
async fn rotation_by_vault_fails_no_request_and_an_expired_leases_sessions_end() {
    let database = Database::start().await;
    let (mut process, vault) = vault_for(&database).await;
    let url = format!("vault_url={}/v1/database/creds/app", vault.url);
    let lease = |token| format!("{url}&vault_token_file={}", database.file("token", token));
    lease_for(&vault, "16s").await;
    refused(database.try_serve(&lease("wrong")).await.err().unwrap(), "Vault answered 403");
    let serve = database.try_serve(&lease("root\r\n")).await.unwrap();
    let tenant = serve.only_tenant().await;
    let loads = [Load::start(&tenant, "one").await, Load::start(&tenant, "two").await];

    let secret = vault.get("/v1/database/creds/app").await.expect(200)["data"].clone();
    let (user, password) = (text(&secret["username"]), text(&secret["password"]));
    let kept =
        connect(&format!("postgres://{user}:{password}@{}", database.address)).await.unwrap();
    let mut seen = BTreeSet::new();
    eventually("three logins have served, and the first has been revoked", async || {
        seen.extend(database.users().await.into_iter().filter(|it| *it != user));
        (seen.len() >= 3 && kept.is_closed()).then_some(())
    })
    .await;
    for load in loads {
        assert_eq!(load.finish().await.failures, [""; 0]);
    }

    // With Vault gone nobody revokes, so it is `serve` that lets go.
    process.stop(Signal::SIGKILL).await;
    tenant.admin.get("/v1/events?limit=1").await.expect(200);
    database.until_users_are(&[]).await;
    tenant.admin.get("/v1/events?limit=1").await.problem(503);
    assert!(serve.process.stderr().contains("Vault could not be reached"));
}

#[tokio::test]
async fn failed_connections_share_one_lease_and_no_lease_outlives_its_use() {
    let database = Database::start().await;
    let (_process, vault) = vault_for(&database).await;
    lease_for(&vault, "1h").await;
    let token = database.file("token", "root");
    let lease = format!("vault_url={}/v1/database/creds/app&vault_token_file={token}", vault.url);
    let roles = async || count(&database.sql, "pg_roles WHERE rolname LIKE 'v-%'").await;
    let until_roles = async |expected| {
        eventually(&format!("{expected} leased roles are left"), async || {
            (roles().await == expected).then_some(())
        })
        .await
    };

    let wire =
        Wire::to(&format!("http://{}", database.address.trim_end_matches("/postgres"))).await;
    wire.cut();
    let through = wire.url.replace("http:", "postgres:");
    let endpoint = Endpoint::parse(&format!("{through}/postgres?{lease}")).unwrap();
    for _ in 0..4 {
        assert!(endpoint.connect().await.is_err());
        // A failure is remembered for half a second.
        tokio::time::sleep(Duration::from_millis(550)).await;
    }
    let leased = "SELECT rolname::text FROM pg_roles WHERE rolname LIKE 'v-%'";
    let taken: String = database.sql.query_one_scalar(leased, &[]).await.unwrap();
    wire.mend();
    let session = eventually("it connects", async || endpoint.connect().await.ok()).await;
    assert_eq!(database.users().await, [taken]);
    drop(endpoint);
    let mut serve = database.try_serve(&lease).await.unwrap();
    assert_eq!(roles().await, 2, "an open session keeps its lease");
    drop(session);
    until_roles(1).await;
    assert_eq!(serve.stop(Signal::SIGTERM).await.status, 0);
    until_roles(0).await;

    // A login that the server refuses is handed back, and another is taken.
    let endpoint = Endpoint::parse(&format!("{through}/postgres?{lease}")).unwrap();
    wire.cut();
    assert!(endpoint.connect().await.is_err());
    let taken: String = database.sql.query_one_scalar(leased, &[]).await.unwrap();
    database.sql.batch_execute(&format!("ALTER ROLE \"{taken}\" NOLOGIN")).await.unwrap();
    wire.mend();
    let _session = eventually("it connects", async || endpoint.connect().await.ok()).await;
    until_roles(1).await;
}

#[tokio::test]
async fn a_file_is_read_again_at_checkout_and_a_bad_login_does_not_replace_a_good_one() {
    let database = Database::start().await;
    let offer = |name: &str| {
        database.file(
            "login.json",
            &json!({"username": name, "password": format!("pw-{name}")}).to_string(),
        )
    };
    database.add_login("v-1").await;
    let serve = database.try_serve(&format!("credentials={}", offer("v-1"))).await.unwrap();
    let tenant = serve.only_tenant().await;
    let load = Load::start(&tenant, "flow").await;

    let warned = async |what| {
        eventually(what, async || serve.process.stderr().contains(what).then_some(())).await
    };
    database.file("login.json", "{\"username\": \"v-2\", \"password\": \"pw-");
    warned("login.json:1: expected JSON").await;
    offer("v-2");
    warned("password authentication failed").await;
    load.advances().await;
    database.add_login("v-2").await;
    database.until_users_are(&["v-2"]).await;
    database.sql.batch_execute("DROP ROLE \"v-1\"").await.unwrap();
    assert_eq!(load.finish().await.failures, [""; 0]);
    assert!(!serve.process.stderr().contains("pw-"));
}

#[tokio::test]
async fn a_mounted_secret_is_followed_and_its_sessions_end_when_the_role_expires() {
    let database = Database::start().await;
    let offer = |name: &str| {
        database.file("username", &format!("{name}\n"));
        database.file("password", &format!("pw-{name}\n"));
    };
    database.add_login("v-1").await;
    offer("v-1");
    let serve = database
        .try_serve(&format!("credentials={}", database.folder.path().display()))
        .await
        .unwrap();
    let tenant = serve.only_tenant().await;

    database.add_login("v-2").await;
    let expiring = "DO $$ BEGIN EXECUTE format('ALTER ROLE \"v-2\" VALID UNTIL %L', now() + interval '8 seconds'); END $$";
    database.sql.batch_execute(expiring).await.unwrap();
    offer("v-2");
    eventually("requests are refused", async || {
        (tenant.admin.get("/v1/events").await.status == 503).then_some(())
    })
    .await;
    database.until_users_are(&[]).await;
    offer("v-1");
    eventually("requests are served", async || {
        (tenant.admin.get("/v1/events").await.status == 200).then_some(())
    })
    .await;
    assert_ne!(count(&database.sql, LEASED).await, 0);
}
