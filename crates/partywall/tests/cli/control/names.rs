//! Commands that are given a tenant's name.

use crate::support::Serve;

#[tokio::test]
async fn a_name_stands_for_its_tenant_only_while_it_is_unique() {
    let serve = Serve::pooled().await;
    let run = |args: &[&str], status: i32, words: &str| {
        let finished = serve.command(args);
        let said = format!("{}{}", finished.stdout, finished.stderr);
        assert!(finished.status == status && said.contains(words), "{args:?}: {finished:?}");
    };
    run(&["tenant", "create", "ÉCOLE du Nord", "--id", "one"], 0, "one");
    run(&["tenant", "suspend", "école du nord"], 0, "one is suspended");
    run(&["tenant", "resume", "École du Nord"], 0, "one is active");
    run(&["token", "issue", "--role", "member", "--tenant", "École du Nord"], 0, "ey");
    run(&["retention", "show", "--tenant", "École du Nord"], 0, "events");
    run(
        &[
            "tenant",
            "export",
            "École du Nord",
            &serve.file("unused", "").replace("unused", "export"),
        ],
        0,
        "of one",
    );
    run(&["tenant", "suspend", "École du"], 2, "there is no tenant");
    let offboard =
        ["tenant", "offboard", "--policy", "p", "--no-export", "École du Nord", "--confirm"];
    run(&[&offboard[..], &["École du Nord"]].concat(), 2, "id, one;");

    run(&["tenant", "create", "école du nord"], 2, "--same-name");
    run(&["tenant", "create", "école du nord", "--id", "two", "--same-name"], 0, "two");
    run(&["tenant", "suspend", "école du nord"], 2, "one, two");
    run(&[&offboard[..], &["one"]].concat(), 2, "one, two");

    // An id wins, also that of a tenant which is gone.
    run(&["tenant", "create", "two", "--id", "three", "--same-name"], 0, "three");
    run(
        &["tenant", "offboard", "two", "--confirm", "two", "--policy", "p", "--no-export"],
        0,
        "two: ",
    );
    run(&["tenant", "suspend", "two"], 2, "no tenant `two`");
}
