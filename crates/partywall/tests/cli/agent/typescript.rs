//! The TypeScript client, from its packed and installed npm package.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::Planes;
use super::python::succeed;
use crate::support::node_modules;

/// A project outside the checkout that has installed the package, and compiled the tests against it.
pub(super) struct Project(TempDir);

fn client(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../clients/typescript").join(path)
}

impl Project {
    pub(super) async fn with_package() -> Self {
        let (build, project) = (TempDir::new().unwrap(), Self(TempDir::new().unwrap()));
        let tools = node_modules("@types/node");
        let npm = |folder: &Path| {
            let mut npm = Command::new("npm");
            npm.current_dir(folder).env("npm_config_cache", build.path().join("cache"));
            npm.args(["--offline", "--no-audit", "--no-fund", "--no-update-notifier"]);
            npm
        };
        let source = ["src", "package.json", "tsconfig.json", "README.md"].map(client);
        succeed(Command::new("cp").arg("-R").args(source).arg(build.path())).await;
        // In place of `npm install`, which would fetch the same compiler and types.
        symlink(&tools, build.path().join("node_modules")).unwrap();
        succeed(npm(build.path()).arg("pack")).await;

        let (folder, version) = (project.0.path(), env!("CARGO_PKG_VERSION"));
        fs::write(folder.join("package.json"), r#"{"type": "module"}"#).unwrap();
        let package = build.path().join(format!("partywall-client-{version}.tgz"));
        succeed(npm(folder).arg("install").arg(package)).await;

        let tests = ["player.ts", "client.test.ts"];
        for name in tests {
            fs::copy(client("tests").join(name), folder.join(name)).unwrap();
        }
        let mut tsc = Command::new("tsc");
        tsc.current_dir(folder).args(["--strict", "--module", "nodenext", "--lib", "es2023"]);
        succeed(tsc.args(["--types", "node", "--typeRoots"]).arg(tools.join("@types")).args(tests))
            .await;
        project
    }

    pub(super) fn node(&self, program: &str) -> Command {
        let mut node = Command::new("node");
        node.arg(self.0.path().join(program));
        node
    }
}

#[tokio::test]
async fn the_package_installs_alone_and_passes_its_own_tests() {
    let (planes, project) = tokio::join!(Planes::start(&[]), Project::with_package());
    let lock = fs::read(project.0.path().join("package-lock.json")).unwrap();
    let lock: Value = serde_json::from_slice(&lock).unwrap();
    let installed: Vec<_> = lock["packages"].as_object().unwrap().keys().collect();
    assert_eq!(installed, ["", "node_modules/@partywall/client"]);

    planes.forbid(r#"context.action == "large" && !context.approved"#).await;
    succeed(project.node("client.test.js").env("PARTYWALL_AGENT_URL", &planes.agent.api.url)).await;
}
