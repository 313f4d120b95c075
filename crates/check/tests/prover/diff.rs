//! `diff` on random changes, held against what PostgreSQL lets the role do before and after.

use std::collections::BTreeSet;

use fastrand::Rng;
use partywall_check::{Config, Impact, Old};
use partywall_embedded::{Installation, Options, Server};
use tokio_postgres::{Client, NoTls};

const TABLES: usize = 30;
const OWN: &str = "tenant_id = nullif(current_setting('app.tenant_id', true), '')";
const TESTS: [&str; 9] = [
    OWN,
    OWN,
    "nullif(current_setting('app.tenant_id', true), '') = tenant_id AND true",
    "@_helper(tenant_id)",
    "tenant_id = current_setting('app.tenant_id', true) AND flag",
    "tenant_id = current_setting('app.tenant_id', true) OR flag",
    "tenant_id = coalesce(current_setting('app.tenant_id', true), tenant_id)",
    "flag",
    "true",
];

/// The choices for each part of a table's definition, the usual one first. `@` is its name.
fn parts() -> Vec<Vec<String>> {
    let with =
        |template: &str| TESTS.iter().map(|test| template.replace('?', test)).collect::<Vec<_>>();
    let optional = |choices: Vec<String>| [vec![String::new(); choices.len()], choices].concat();
    let list = |choices: &[&str]| choices.iter().map(ToString::to_string).collect();
    let helper = |body: &str| {
        format!(
            "CREATE FUNCTION @_helper(tenant_id text) RETURNS boolean LANGUAGE sql RETURN {body}"
        )
    };
    vec![
        [OWN, "true", "tenant_id IS NOT NULL", "false"].map(helper).into(),
        list(&["ALTER TABLE @ ENABLE ROW LEVEL SECURITY", ""]),
        list(&["ALTER TABLE @ FORCE ROW LEVEL SECURITY", ""]),
        list(&["ALTER TABLE @ OWNER TO migrator", "ALTER TABLE @ OWNER TO @_group"]),
        with("CREATE POLICY main ON @ USING (?)"),
        optional(with("CREATE POLICY extra ON @ FOR DELETE TO app USING (?)")),
        optional(with("CREATE POLICY extra_insert ON @ FOR INSERT TO @_group WITH CHECK (?)")),
        optional(with("CREATE POLICY wall ON @ AS RESTRICTIVE USING (?)")),
        list(&[
            "GRANT SELECT, INSERT, UPDATE, DELETE ON @ TO app",
            "GRANT SELECT ON @ TO app",
            "GRANT SELECT, TRUNCATE ON @ TO PUBLIC",
        ]),
        list(&["", "GRANT @_group TO app"]),
        list(&[
            "ALTER VIEW @_view SET (security_invoker)",
            "",
            "ALTER VIEW @_view OWNER TO migrator",
        ]),
    ]
}

/// Two schemas whose tables differ in one part each. Memberships bear on every table, so they
/// differ only if `roles_change`.
fn draw(rng: &mut Rng, roles_change: bool) -> [String; 2] {
    let parts = parts();
    let mut schemas = [(); 2].map(|()| "CREATE ROLE app LOGIN; CREATE ROLE migrator;\n".to_owned());
    for table in 0..TABLES {
        let old: Vec<_> = parts
            .iter()
            .map(|part| if rng.u8(..5) == 0 { rng.usize(..part.len()) } else { 0 })
            .collect();
        let (mut new, part) = (old.clone(), rng.usize(..parts.len()));
        if roles_change || !parts[part].iter().any(|choice| choice.ends_with("_group TO app")) {
            new[part] = (old[part] + rng.usize(1..parts[part].len())) % parts[part].len();
        }
        for (schema, chosen) in schemas.iter_mut().zip([old, new]) {
            let mut sql = "CREATE ROLE @_group; CREATE TABLE @ (tenant_id text NOT NULL, flag boolean NOT NULL);
                INSERT INTO @ VALUES ('a', true), ('a', false), ('b', true), ('b', false);
                CREATE VIEW @_view AS TABLE @; GRANT SELECT ON @_view TO app;\n"
                .to_owned();
            sql.extend(
                parts.iter().zip(chosen).map(|(part, choice)| format!("{};\n", part[choice])),
            );
            *schema += &sql.replace('@', &format!("t{table}"));
        }
    }
    schemas
}

/// Each statement, and the query by which a superuser then sees that it crossed the wall.
fn attacks(table: &str) -> Vec<(String, String, String)> {
    let mut attacks = Vec::new();
    for flag in ["flag", "NOT flag"] {
        let theirs = format!("FROM {table} WHERE tenant_id = 'b' AND {flag}");
        let (lost, gained) =
            (format!("SELECT count(*) < 1 {theirs}"), format!("SELECT count(*) > 1 {theirs}"));
        let read = |name: &str| {
            format!("SELECT 1 / count(*) FROM {name} WHERE tenant_id = 'b' AND {flag}")
        };
        let view = format!("{table}_view");
        attacks.push((view.clone(), read(&view), "SELECT true".to_owned()));
        let on_table = [
            (read(table), "SELECT true".to_owned()),
            (format!("DELETE FROM {table}"), lost.clone()),
            (format!("TRUNCATE {table}"), lost.clone()),
            (format!("UPDATE {table} SET tenant_id = 'a'"), lost),
            (format!("UPDATE {table} SET tenant_id = 'b'"), gained.clone()),
            (format!("INSERT INTO {table} VALUES ('b', {})", flag == "flag"), gained),
        ];
        attacks.extend(on_table.map(|(attack, oracle)| (table.to_owned(), attack, oracle)));
    }
    attacks
}

/// Every attack that works, by the object that it goes through.
async fn observe(server: &Server, schema: &str) -> BTreeSet<(String, String)> {
    let (client, connection): (Client, _) =
        server.config().user("postgres").connect(NoTls).await.unwrap();
    tokio::spawn(connection);
    client.batch_execute(&format!("BEGIN; {schema}; SAVEPOINT attack")).await.unwrap();
    let mut leaks = BTreeSet::new();
    // Once a session has set a setting, it can never be absent again.
    for context in ["", "SET LOCAL app.tenant_id = 'a';"] {
        for (object, attack, oracle) in (0..TABLES).flat_map(|table| attacks(&format!("t{table}")))
        {
            let sql = format!("SET LOCAL ROLE app; {context} {attack}; RESET ROLE");
            if client.batch_execute(&sql).await.is_ok()
                && client.query_one(&oracle, &[]).await.unwrap().get(0)
            {
                leaks.insert((format!("public.{object}"), format!("{sql} / {oracle}")));
            }
            client.batch_execute("ROLLBACK TO attack").await.unwrap();
        }
    }
    client.batch_execute("ROLLBACK").await.unwrap();
    leaks
}

/// `DIFF_SEEDS=100` runs more.
#[tokio::test]
async fn a_change_that_opens_a_leak_is_never_safe() {
    let server =
        Server::scratch(&Installation::find(&Options::default()).await.unwrap()).await.unwrap();
    let folder = tempfile::tempdir().unwrap();
    let seeds = std::env::var("DIFF_SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    let (mut opened, mut dangerous, mut safe) = (0, 0, 0);
    for seed in 0..seeds {
        let [old, new] = draw(&mut Rng::with_seed(seed), seed % 2 == 1);
        let [old_file, new_file] = [("old.sql", &old), ("new.sql", &new)].map(|(name, sql)| {
            std::fs::write(folder.path().join(name), sql).unwrap();
            folder.path().join(name).to_string_lossy().into_owned()
        });
        let config = Config::default();
        let diff = partywall_check::diff(
            Old::Source(&old_file, &config),
            &new_file,
            &config,
            Default::default(),
        )
        .await
        .unwrap();

        let (before, after) = (observe(&server, &old).await, observe(&server, &new).await);
        let mut seen = BTreeSet::new();
        for (object, attack) in after.difference(&before).filter(|(object, _)| seen.insert(object))
        {
            let worst = diff
                .changes
                .iter()
                .find(|change| change.object == *object)
                .map(|change| change.class);
            assert!(
                matches!(worst, Some(Impact::Dangerous | Impact::Review)),
                "seed {seed}: {object} is {worst:?}, but: {attack}"
            );
            opened += 1;
            dangerous += usize::from(worst == Some(Impact::Dangerous));
        }
        safe += diff.changes.iter().filter(|change| change.class == Impact::Safe).count();
    }
    println!(
        "{opened} objects gained a leak, {dangerous} of them called dangerous; {safe} changes called safe"
    );
    // Calling everything `review` would pass the assertion above.
    assert!(dangerous * 2 > opened && safe > 0);
}
