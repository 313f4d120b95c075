//! Which PostgreSQL loads the files, and downloading it.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use partywall_embedded::MAJORS;

use super::{Project, Snapshot};
use crate::support::finish;

/// A project with an empty cache of its own.
fn project() -> Project {
    let project = Project::of(&[
        (
            "any.sql",
            "CREATE EXTENSION \"uuid-ossp\"; CREATE EXTENSION pgcrypto; CREATE TABLE t ();",
        ),
        ("new.sql", "CREATE TABLE t (id uuid DEFAULT uuidv7());"),
    ]);
    // When we are root, the server's own account has to reach the cache.
    std::fs::set_permissions(project.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    project
}

fn snapshot(project: &Project, file: &str, major: Option<u32>) -> Command {
    let mut command = project.command(&["snapshot", file]);
    command.env("PARTYWALL_CACHE_DIR", project.path("cache")).env_remove("PARTYWALL_POSTGRES_DIR");
    command.env(
        "PARTYWALL_POSTGRES_VERSION",
        major.map(|major| major.to_string()).unwrap_or_default(),
    );
    command
}

fn major_of(loaded: &Snapshot) -> u64 {
    loaded.0["catalog"]["server_version"].as_u64().unwrap() / 10_000
}

/// Answers every request with a well-formed archive that is not the pinned one.
fn lying_mirror() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let archive = [&b"PK\x01\x02"[..], &[0; 60]].concat();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]);
            let head = b"HTTP/1.1 200 OK\r\nContent-Length: 64\r\nConnection: close\r\n\r\n";
            let _ = stream.write_all(&[&head[..], &archive].concat());
        }
    });
    url
}

#[test]
fn a_missing_version_is_downloaded_once_and_only_as_pinned() {
    let project = project();
    let is_missing = |major: &u32| {
        let offline = finish(snapshot(&project, "any.sql", Some(*major)).arg("--offline"));
        offline.status == 2 && offline.stderr.contains("downloads are off")
    };
    let major =
        MAJORS.rev().find(is_missing).expect("this test needs one version not to be installed");

    let lied_to = finish(
        snapshot(&project, "any.sql", Some(major)).env("PARTYWALL_CONDA_MIRROR", lying_mirror()),
    );
    assert!(lied_to.status == 2 && lied_to.stderr.contains("hash mismatch"), "{lied_to:?}");
    assert!(is_missing(&major));

    let racing = std::thread::scope(|scope| {
        let download = || finish(&mut snapshot(&project, "any.sql", Some(major)));
        [scope.spawn(download), scope.spawn(download)].map(|thread| thread.join().unwrap())
    });
    assert_eq!(
        racing.iter().filter(|run| run.stderr.contains("downloading PostgreSQL")).count(),
        1
    );
    let offline = finish(snapshot(&project, "any.sql", None).arg("--offline"));
    for run in racing.iter().chain([&offline]) {
        assert_eq!(major_of(&Snapshot::of(run)), u64::from(major));
    }
}

#[test]
fn sql_for_a_newer_server_gets_one_unless_a_version_was_asked_for() {
    let project = project();
    let pinned = finish(&mut snapshot(&project, "new.sql", Some(15)));
    assert!(pinned.status == 2 && pinned.stderr.contains("may need a newer one"), "{pinned:?}");
    assert_eq!(major_of(&Snapshot::of(&finish(&mut snapshot(&project, "new.sql", None)))), 18);
}

/// Only root can hand a process another uid. For anybody else this is a first run with no home.
#[tokio::test]
async fn a_uid_with_no_passwd_entry_can_make_a_cluster() {
    use std::os::unix::{fs::PermissionsExt, process::CommandExt};

    let project = Project::of(&[("schema.sql", "CREATE TABLE t ();")]);
    std::fs::set_permissions(project.path(""), std::fs::Permissions::from_mode(0o1777)).unwrap();
    let installation = partywall_embedded::Installation::find(&Default::default()).await.unwrap();
    // The build folder may be closed to that uid, and an open file is not.
    let binary = std::fs::File::open(env!("CARGO_BIN_EXE_partywall")).unwrap();
    let mut command = std::process::Command::new("/proc/self/fd/0");
    command
        .stdin(binary)
        .args(["snapshot", "schema.sql"])
        .current_dir(project.path(""))
        .env_clear();
    command.env("PARTYWALL_CACHE_DIR", project.path("cache"));
    command.env("PARTYWALL_POSTGRES_DIR", installation.program(""));
    if nix::unistd::geteuid().is_root() {
        assert!(nix::unistd::User::from_uid(54321.into()).unwrap().is_none());
        command.uid(54321).gid(54321);
    }
    assert_eq!(super::Snapshot::of(&crate::support::finish(&mut command)).tables(), ["t"]);
}
