"""The Action and the pre-commit hook, against a release that the release workflow's own steps gather."""

import os
import re
import shutil
from pathlib import Path

import pytest
import yaml
from conftest import BINARY, LEAK, PROJECT, VERSION, WALL, program, run

RELEASE = f"/acme/partywall/releases/download/v{VERSION}"
BASH = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c"]


def labelled(path, label):
    """A small program that runs the real binary, and says which way it was got."""
    return program(
        path, f'[[ $1 != check ]] || echo "ran: {label}" >&2\nexec "{BINARY}" "$@"'
    )


def commit(folder):
    run("git", "init", "--quiet", cwd=folder)
    run("git", "add", "--all", cwd=folder)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    run("git", *author, "commit", "--quiet", "--message=files", cwd=folder)


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    """A small checkout of partywall, and the files of its release."""
    folder = tmp_path_factory.mktemp("tagged")
    checkout = folder / "checkout"
    shutil.copytree(PROJECT / "scripts", checkout / "scripts")
    for file in ["Cargo.toml", "docs/rules.md", "crates/partywall/Cargo.toml"]:
        (checkout / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(PROJECT / file, checkout / file)
    shutil.copy(PROJECT / ".pre-commit-hooks.yaml", checkout)

    binary = labelled(folder / "partywall", "released")
    run(PROJECT / "scripts/archive", binary, checkout / "artifacts/runner")
    workflow = yaml.safe_load((PROJECT / ".github/workflows/release.yml").read_text())
    [gather] = [
        s for s in workflow["jobs"]["draft"]["steps"] if s.get("id") == "gather"
    ]
    run(*BASH, gather["run"], cwd=checkout)
    run("sha256sum", "--check", "SHA256SUMS", cwd=checkout / "release")
    return checkout


class User:
    """A project with a leak, on a machine that has never had partywall."""

    def __init__(self, folder, tagged, host):
        self.folder, self.host = folder, host
        self.checkout = shutil.copytree(tagged, folder / "a checkout")
        for file in (tagged / "release").iterdir():
            host.files[f"{RELEASE}/{file.name}"] = file.read_bytes()
        [self.archive] = [path for path in host.files if path.endswith(".tar.gz")]
        self.project = folder / "project"
        self.project.mkdir()
        (self.project / "partywall.toml").write_text("source = 'schema.sql'")
        (self.project / "schema.sql").write_text(LEAK)
        # Compiling takes minutes, so this cargo leaves a binary where the real one would.
        built = labelled(folder / "built", "built")
        cargo = f'out=${{*: -1}}/quick; mkdir -p "$out"; cp "{built}" "$out/partywall-checker"'
        path = [p for p in os.get_exec_path() if not Path(p, "partywall").is_file()]
        self.env = {
            "CARGO": str(program(folder / "cargo", cargo)),
            "LIBCLANG_PATH": str(folder),
            "PARTYWALL_OFFLINE": "false",
            "PARTYWALL_RELEASES_URL": "",
            "PARTYWALL_TOOLS_DIR": str(folder / "tools"),
            "PATH": os.pathsep.join([str(folder / "bin"), *path]),
            "PRE_COMMIT_HOME": str(folder / "pre-commit"),
        }

    def clone_from(self, origin):
        commit(self.checkout)
        run("git", "remote", "add", "origin", origin, cwd=self.checkout)

    def action(self, status, repository="acme/partywall"):
        """Runs the shell steps of action.yml as a runner with an empty cache does."""
        outputs = self.folder / "outputs"
        context = {
            "github.action_repository": repository,
            "runner.temp": str(self.folder),
        }
        context |= {
            f"inputs.{name}": "" for name in ["source", "base", "args", "sarif"]
        }
        runner = self.env | {
            "GITHUB_ACTION_PATH": str(self.checkout),
            "GITHUB_OUTPUT": str(outputs),
            "GITHUB_SERVER_URL": self.host.url,
            "GITHUB_STEP_SUMMARY": str(self.folder / "summary.md"),
            "RUNNER_TEMP": str(self.folder),
        }
        action = yaml.safe_load((PROJECT / "action.yml").read_text())
        steps = [step for step in action["runs"]["steps"] if "run" in step]
        said = ""
        # A bad download ends the job before its last step.
        for step in steps[:-1] if status == 2 else steps:
            env = runner | {
                name: re.sub(
                    r"\$\{\{ (\S+) \}\}", lambda found: context[found[1]], value
                )
                for name, value in step["env"].items()
            }
            wanted = status if step is steps[-2 if status == 2 else -1] else 0
            said += run(
                *BASH, step["run"], cwd=self.project, env=env, status=wanted
            ).stderr
            for line in outputs.read_text().splitlines():
                name, value = line.split("=", 1)
                context[f"steps.version.outputs.{name}"] = value
        return said

    def hook(self, status):
        """Runs pre-commit as the manual sets it up, with a submodule as the hook's repository."""
        rev = run("git", "rev-parse", "HEAD", cwd=self.checkout).stdout.strip()
        repo = {"repo": "../a checkout", "rev": rev, "hooks": [{"id": "partywall"}]}
        (self.project / ".pre-commit-config.yaml").write_text(
            yaml.dump({"repos": [repo]})
        )
        commit(self.project)
        command = ["pre-commit", "run", "--all-files", "--verbose"]
        return run(*command, cwd=self.project, env=self.env, status=status).stdout

    def binary(self, command, status=0):
        return run(
            self.checkout / "scripts/binary", command, env=self.env, status=status
        )


@pytest.fixture
def user(tmp_path, tagged, host):
    return User(tmp_path, tagged, host)


def test_the_action_runs_the_released_binary(user):
    assert "ran: released" in user.action(1)
    assert "row-security-off" in (user.folder / "summary.md").read_text()


def test_the_action_builds_a_later_commit_of_the_same_version(user):
    (user.checkout / "crates/partywall/new.rs").write_text("// After the release.")
    user.clone_from(f"{user.host.url}/acme/partywall.git")
    said = user.action(1, repository="")
    assert "these sources differ" in said and "ran: built" in said
    assert user.archive not in user.host.asked


def test_the_hook_downloads_once(user):
    user.clone_from(f"{user.host.url}/acme/partywall.git")
    labelled(user.folder / "bin/partywall", "on the path")
    said = user.hook(1)
    assert "ran: released" in said and "row-security-off" in said
    user.host.asked.clear()
    (user.project / "schema.sql").write_text(WALL)
    assert "ran: released" in user.hook(0)
    assert not user.host.asked


def test_without_a_release_the_hook_takes_the_path_or_builds(user):
    user.clone_from(f"{user.host.url}/acme/fork")
    hook = [user.checkout / "scripts/hook", "--help"]
    said = run(*hook, env=user.env).stderr
    assert "no release was found" in said and "ran: built" in said
    user.env["CARGO"] = "false"
    assert "ran: built" in run(*hook, env=user.env).stderr
    labelled(user.folder / "bin/partywall", "on the path")
    assert "ran: on the path" in run(*hook, env=user.env).stderr


def test_a_wrong_checksum_stops_the_action_and_the_hook(user):
    user.host.files[user.archive] += b"\0"
    said = user.action(2)
    user.clone_from(f"{user.host.url}/acme/partywall")
    for text in [said, user.hook(1)]:
        assert "does not match its checksum" in text and "ran:" not in text
    assert not [path for path in (user.folder / "tools").rglob("*") if path.is_file()]


def test_a_release_that_does_not_serve_this_machine_is_passed_over(user):
    user.env["PARTYWALL_RELEASES_URL"] = (
        f"{user.host.url}/acme/partywall/releases/download/"
    )
    user.env["PARTYWALL_OFFLINE"] = "true"
    assert "PARTYWALL_OFFLINE" in user.binary("released", 1).stderr
    assert not user.host.asked
    user.env["PARTYWALL_OFFLINE"] = "false"

    kept = Path(user.binary("released").stdout.strip())
    program(kept, "exit 127")
    assert "does not run on this system" in user.binary("released", 1).stderr
    kept.unlink()
    del user.host.files[user.archive]
    assert "the download failed" in user.binary("released", 1).stderr
    user.host.files[f"{RELEASE}/SHA256SUMS"] = b"00  another.tar.gz\n"
    assert "lists no partywall-" in user.binary("released", 1).stderr


@pytest.mark.parametrize(
    "origin",
    [
        "https://example.com/acme/partywall/",
        "https://user:token@example.com/acme/partywall.git",
        "git@example.com:acme/partywall.git",
        "ssh://git@example.com:2222/acme/partywall.git",
    ],
)
def test_releases_are_beside_the_origin(user, origin):
    user.clone_from(origin)
    assert (
        user.binary("url").stdout
        == "https://example.com/acme/partywall/releases/download\n"
    )


def test_a_copy_inside_another_repository_does_not_take_its_releases(user):
    run("git", "init", "--quiet", cwd=user.folder)
    run(
        "git",
        "remote",
        "add",
        "origin",
        f"{user.host.url}/acme/partywall",
        cwd=user.folder,
    )
    assert "no remote" in user.binary("released", 1).stderr
