//! Placement, headroom, the failure of one cell, and the separation of a dedicated one.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::Fleet;
use crate::cells::{holding, printed, refused};
use crate::control::each;
use crate::support::{Finished, Signal, text};

async fn create<const N: usize>(fleet: &Fleet<N>, args: &[&str]) -> Finished {
    fleet.run(&[&["tenant", "create", "acme", "--same-name"], args].concat()).await
}

fn accepted(separation: &Value) -> Vec<String> {
    let attempts =
        separation["attempts"].as_array().unwrap().iter().filter(|it| it["outcome"] != "refused");
    attempts.map(|it| format!("{} of {}", text(&it["credential"]), text(&it["cell"]))).collect()
}

#[tokio::test]
async fn tenants_are_placed_by_plan_residency_and_room() {
    let mut fleet = Fleet::<3>::start().await;
    fleet.declare([
        "region = 'eu'\nmax_tenants = 2\noverflow = 'b'",
        "region = 'us'\nmax_tenants = 5",
        "region = 'eu'\ndedicated = true\n[plans.gold]\nplacement = 3\n[plans.sovereign]\nplacement = 4",
    ]);
    let [a, b, c] = &fleet.cells;
    for cell in [b, c] {
        printed(cell.command(&["plan", "set", "gold"]), 0);
    }
    let roomiest = printed(create(&fleet, &[]).await, 0);
    assert_eq!((&roomiest["cell"], &roomiest["url"]), (&json!("b"), &json!(b.url())));
    let resident = printed(create(&fleet, &["--residency", "EU"]).await, 0);
    assert_eq!(resident["cell"], "a");
    assert_eq!(printed(create(&fleet, &["--plan", "gold"]).await, 0)["cell"], "c");
    refused(create(&fleet, &["--plan", "gold"]).await, "the cell `c` is full");
    refused(create(&fleet, &["--plan", "sovereign"]).await, "needs a P4 cell");
    refused(create(&fleet, &["--residency", "us", "--cell", "a"]).await, "is not in that region");

    let racing =
        join_all((0..4).map(|_| a.operator.post("/v1/tenants", json!({"name": "racer"})))).await;
    assert_eq!(racing.iter().filter(|reply| reply.status == 201).count(), 1);
    let full = "the cell `a` is full; its overflow is `b`";
    refused(create(&fleet, &["--residency", "eu"]).await, full);
    refused(a.command(&["tenant", "create", "direct"]), full);
    let (free, bound) = (text(&roomiest["tenant_id"]), text(&resident["tenant_id"]));
    refused(fleet.run(&["tenant", "move", &free, "--to", "a"]).await, full);
    refused(fleet.run(&["tenant", "move", &bound, "--to", "b"]).await, "its residency is `EU`");
    refused(fleet.run(&["tenant", "move", &free, "--to", "z"]).await, "no cell `z`");
    refused(fleet.run(&["tenant", "move", "nobody", "--to", "b"]).await, "no cell knows");
    fleet.assert_nothing_is_left_of_replication().await;

    let status = printed(fleet.run(&["fleet", "status"]).await, 0);
    assert_eq!(each(status["cells"].as_array().unwrap(), "free"), [0, 4, 0]);
    assert_eq!(each(status["tenants"].as_array().unwrap(), "cell"), ["a", "a", "b", "c"]);
    let own = b.operator.get("/v1/cell").await.expect(200);
    assert_eq!((&own["free"], &own["others"][0]["name"]), (&json!(4), &json!("a")));
    printed(b.command(&["tenant", "set-plan", &free, "gold"]), 0);
    let problems = printed(fleet.run(&["fleet", "status"]).await, 1)["problems"].clone();
    assert_eq!(
        problems,
        json!([format!("`{free}` must move: the plan `gold` needs P3, and `b` is P2")])
    );

    let export = format!("{}/export", a.data_dir().display());
    let offboard = [
        "tenant",
        "offboard",
        &bound,
        "--confirm",
        &bound,
        "--policy",
        "p",
        "--export",
        &export,
        "--format",
        "json",
    ];
    let alone = holding(&printed(a.command(&offboard), 0));
    assert!(alone.iter().any(|it| it.starts_with("other cells: not examined")), "{alone:?}");
    printed(b.command(&["tenant", "import", &export]), 0);
    let held = holding(&printed(fleet.run(&["erasure", "verify", &bound]).await, 1));
    let elsewhere: Vec<_> = held.iter().filter(|it| it.contains("of the cell")).collect();
    assert_eq!(elsewhere, ["tables of the cell b: the tenant lives there; offboard it there too"]);

    let served = b.tenant_with_id(&free).await;
    fleet.cells[0].stop(Signal::SIGKILL).await;
    fleet._clusters.remove(0).stop().await;
    crate::control::submit(&served.admin, crate::control::one_task()).await;
    assert_eq!(printed(create(&fleet, &[]).await, 0)["cell"], "b");
    let status = printed(fleet.run(&["fleet", "status"]).await, 1);
    assert!(text(&status["problems"][0]).starts_with("`a` is unreachable"));
    assert_eq!(each(status["cells"].as_array().unwrap(), "name"), ["b", "c"]);

    fleet.declare(["", "max_gigabytes = 0.001", "dedicated = true"]);
    refused(create(&fleet, &[]).await, "the cell `b` is full");
}

#[tokio::test]
async fn a_dedicated_cells_credentials_reach_no_other_cell() {
    let mut fleet = Fleet::<2>::with_passwords().await;
    let verify = ["fleet", "verify"];
    refused(fleet.run(&verify).await, "nothing to examine");
    fleet.declare(["", "dedicated = true"]);
    let separate = printed(fleet.run(&verify).await, 0);
    let logins = separate["attempts"].as_array().unwrap().iter();
    assert_eq!(
        logins
            .filter(|it| text(&it["detail"]).starts_with("password authentication failed"))
            .count(),
        8
    );

    let [a, b] = &fleet.cells;
    let tenant = a.tenant("acme").await;
    fleet.move_to(&tenant.id, "b").await;
    assert_eq!(accepted(&printed(fleet.run(&verify).await, 1)), ["tokens of a"]);
    printed(b.command(&["tenant", "drop-old-keys", &tenant.id]), 0);
    printed(fleet.run(&verify).await, 0);

    for cell in [a, b] {
        cell.sql()
            .await
            .batch_execute("CREATE ROLE reporting LOGIN PASSWORD 'reused'")
            .await
            .unwrap();
    }
    let login =
        b.file("login", &b.database_url.replace("postgres:secret-of-b", "reporting:reused"));
    fleet.declare(["", &format!("dedicated = true\nlogin_url_files = ['{login}']")]);
    let shared = printed(fleet.run(&verify).await, 1);
    assert_eq!(accepted(&shared), ["database login reporting of b"]);
    assert!(!shared.to_string().contains("reused") && !shared.to_string().contains("secret-of"));

    fleet._clusters.remove(0).stop().await;
    assert_eq!(printed(fleet.run(&verify).await, 3)["verdict"], "undecided");
}
