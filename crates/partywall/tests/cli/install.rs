//! The ways to get partywall without Rust. The tests themselves are in `scripts/tests`.

use std::{path::Path, process::Command};

use crate::support::finish;

fn pytest(file: &str) {
    let mut command = Command::new("python3");
    command
        .args(["-m", "pytest", "-q", "-p", "no:cacheprovider", file])
        .env("BINARY_UNDER_TEST", env!("CARGO_BIN_EXE_partywall"))
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/tests"));
    let finished = finish(&mut command);
    assert_eq!(finished.status, 0, "{}{}", finished.stdout, finished.stderr);
}

#[test]
fn uvx_and_npx_run_the_packaged_binary() {
    pytest("test_packages.py");
}

#[test]
fn the_action_and_the_hook_use_a_release_or_build() {
    pytest("test_release.py");
}
