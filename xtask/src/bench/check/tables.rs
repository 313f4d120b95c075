//! Schemas of any size, whose policies are of the kinds that pgrls decides too.

use anyhow::Result;
use itertools::Itertools;

use crate::planes::Postgres;

const ONE_LEAK_IN: usize = 100;
/// Each table and index holds a lock until its transaction ends.
const TABLES_IN_A_TRANSACTION: usize = 50;
const TENANTS: [&str; 3] = [
    "current_setting('app.tenant_id')::uuid",
    "nullif(current_setting('app.tenant_id', true), '')::uuid",
    "(SELECT current_setting('app.tenant_id', true)::uuid)",
];
const FAMILY: usize = 5;

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Shape {
    /// Permissive policies alone.
    Plain,
    /// As the conformance rules ask: a restrictive and a permissive policy. Each family has a view.
    Conformant,
}

pub(super) struct Database {
    pub(super) url: String,
    pub(super) shape: Shape,
    pub(super) tables: usize,
}

impl Database {
    /// How many of its objects are isolated, and how many leak.
    pub(super) fn verdicts(&self) -> [usize; 2] {
        let views = if self.shape == Shape::Conformant { self.tables / FAMILY } else { 0 };
        let leaks = self.tables / ONE_LEAK_IN;
        [self.tables + views - leaks, leaks]
    }
}

pub(super) async fn create(postgres: &Postgres, shape: Shape, tables: usize) -> Result<Database> {
    let name = format!("{shape}_{tables}");
    let url = postgres.database(&name).await?;
    let (client, role) = (partywall_store::connect(&url).await?, format!("app_{name}"));
    client.batch_execute(&format!("CREATE ROLE {role} LOGIN")).await?;
    for mut numbers in &(0..tables).chunks(TABLES_IN_A_TRANSACTION) {
        let sql = numbers.by_ref().map(|number| table(number, shape, &role)).join("");
        client.batch_execute(&sql).await?;
    }
    client.batch_execute("VACUUM ANALYZE").await?;
    Ok(Database { url, shape, tables })
}

/// Tables come in families of five. Every other plain one has a policy for each command.
fn table(number: usize, shape: Shape, role: &str) -> String {
    let (name, own) = (format!("t{number}"), format!("tenant_id = {}", TENANTS[number % 3]));
    let parent = match number % FAMILY {
        0 => String::new(),
        place => format!(", FOREIGN KEY (tenant_id, parent_id) REFERENCES t{}", number - place),
    };
    let reads = match number % ONE_LEAK_IN {
        1 => format!("{own} OR is_published"),
        _ => own.clone(),
    };
    let view = match number % FAMILY {
        2 => format!(
            "CREATE VIEW v{number} WITH (security_invoker) AS SELECT child.id, child.title, parent.title AS parent
               FROM {name} child JOIN t{} parent ON (parent.tenant_id, parent.id) = (child.tenant_id, child.parent_id);
             GRANT SELECT ON v{number} TO {role};",
            number - 2
        ),
        _ => String::new(),
    };
    let policies = match number % 2 {
        _ if shape == Shape::Conformant => format!(
            "CREATE POLICY wall ON {name} AS RESTRICTIVE TO {role} USING ({reads}) WITH CHECK ({own});
             CREATE POLICY work ON {name} TO {role} USING (true) WITH CHECK (true);
             ALTER TABLE {name} ADD UNIQUE (tenant_id, title);
             {view}"
        ),
        0 => format!("CREATE POLICY wall ON {name} TO {role} USING ({own});"),
        _ => format!(
            "CREATE POLICY reads ON {name} FOR SELECT TO {role} USING ({reads});
             CREATE POLICY adds ON {name} FOR INSERT TO {role} WITH CHECK ({own});
             CREATE POLICY edits ON {name} FOR UPDATE TO {role} USING ({own}) WITH CHECK ({own});
             CREATE POLICY removes ON {name} FOR DELETE TO {role} USING ({own} AND revision < {number});"
        ),
    };
    format!(
        "CREATE TABLE {name} (
           tenant_id uuid, id uuid DEFAULT gen_random_uuid(), parent_id uuid, title varchar(200) NOT NULL,
           is_published boolean NOT NULL DEFAULT false, revision integer NOT NULL CHECK (revision > 0),
           created_at timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (tenant_id, id){parent});
         CREATE INDEX ON {name} (tenant_id, created_at);
         ALTER TABLE {name} ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
         GRANT SELECT, INSERT, UPDATE, DELETE ON {name} TO {role};
         {policies}"
    )
}
