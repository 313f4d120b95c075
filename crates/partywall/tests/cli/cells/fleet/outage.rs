//! Each command while one cell is down. What cannot be asked is unknown.

use serde_json::{Value, json};

use super::Fleet;
use crate::cells::{holding, offboard, printed, refused};
use crate::control::each;
use crate::support::{Signal, text};

#[tokio::test]
async fn no_command_forgets_a_cell_that_is_down_or_claims_anything_about_it() {
    let mut fleet = Fleet::<3>::start().await;
    fleet.declare(["", "", "dedicated = true"]);
    let [a, b, c] = &fleet.cells;
    let (copied, mover) = (a.tenant("copied").await.id, a.tenant("mover").await.id);
    let export = format!("{}/export", a.data_dir().display());
    printed(a.command(&["tenant", "export", &copied, &export]), 0);
    printed(c.command(&["tenant", "import", &export]), 0);
    std::fs::remove_file(export).unwrap();
    for cell in [a, b] {
        printed(cell.command(&["retention", "backups", "--none"]), 0);
    }
    offboard(a, &copied);
    printed(fleet.run(&["fleet", "apply"]).await, 0);

    fleet.cells[2].stop(Signal::SIGKILL).await;
    fleet._clusters.remove(2).stop().await;
    let [a, b, _] = &fleet.cells;
    let down = "`c` is unreachable";
    for command in ["status", "apply"] {
        let status = printed(fleet.run(&["fleet", command]).await, 1);
        assert!(text(&status["problems"][0]).starts_with(down), "{status}");
    }
    let separation = printed(fleet.run(&["fleet", "verify"]).await, 3);
    assert_eq!(separation["verdict"], "undecided");
    assert_eq!(printed(fleet.run(&["tenant", "create", "new"]).await, 0)["cell"], "b");
    for command in [
        &["tenant", "create", "another", "--cell", "c"][..],
        &["tenant", "create", "another", "--id", "chosen"],
        &["tenant", "move", &mover, "--to", "c"],
        &["tenant", "move", &copied, "--to", "b"],
        &["erasure", "verify", "only-in-c"],
    ] {
        refused(fleet.run(command).await, down);
    }
    let abandon = fleet.run(&["tenant", "move", &mover, "--to", "c", "--abandon"]).await;
    refused(abandon, "`c` may keep a partial copy");
    assert_eq!(fleet.move_to(&mover, "b").await["phase"], "done");

    for (cell, names, tenants) in [(a, ["b", "c"], 2), (b, ["a", "c"], 0)] {
        let status = cell.operator.get("/v1/cell").await.expect(200);
        let others = status["others"].as_array().unwrap();
        assert_eq!(each(others, "name"), names);
        assert_eq!(each(others, "tenants"), [json!(tenants), Value::Null]);
        assert!(cell.operator.get("/operator/cells").await.text.contains("did not answer"));
    }
    let verify = ["erasure", "verify", &copied, "--scrub"];
    let only = |finished, start: &str| {
        let held = holding(&printed(finished, 1));
        assert!(matches!(&held[..], [only] if only.starts_with(start)), "{held:?}");
    };
    let alone = a.command(&[&verify[..], &["--format", "json"]].concat());
    only(
        alone,
        "other cells: not examined: give --fleet, since an import may have taken it to b, c",
    );
    only(fleet.run(&verify).await, "tables of the cell c: not examined");
    let file = std::fs::read_to_string(&fleet.file).unwrap();
    std::fs::write(&fleet.file, file.split("[cells.c]").next().unwrap()).unwrap();
    printed(fleet.run(&["tenant", "create", "another"]).await, 0);
    let status = printed(fleet.run(&["fleet", "apply"]).await, 1);
    assert!(text(&status["problems"][0]).starts_with("the file lacks the cell `c`"), "{status}");
    only(fleet.run(&verify).await, "tables of the cell c: not examined");
    refused(fleet.run(&["fleet", "apply", "--forget", "b"]).await, "still in the file");
    printed(fleet.run(&["fleet", "apply", "--forget", "c"]).await, 0);
    assert_eq!(printed(fleet.run(&verify).await, 0)["verdict"], "erased");
}
