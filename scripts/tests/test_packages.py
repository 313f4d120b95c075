"""The wheel and the npm packages. `scripts/try-packages` is the slower trial, with pipx too."""

import json
import os
import re
import signal
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import pytest
from conftest import BINARY, LEAK, PATIENCE, PROJECT, VERSION, run

# Stands for the binary where a test needs its every move: it says what reaches it.
PROBE = """
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void stop(int number) { dprintf(1, "signal %d\\n", number); _exit(number); }

int main(int count, char **words) {
    if (!strcmp(words[1], "--version")) return puts("partywall 1.2.3-rc.4") < 0;
    if (!strcmp(words[1], "raise")) raise(atoi(words[2]));
    if (!strcmp(words[1], "wait")) {
        for (int number = 1; number <= SIGTERM; number++) signal(number, stop);
        dprintf(1, "ready\\n");
        sleep(100);
    }
    for (int i = 1; i < count; i++) fprintf(stderr, "[%s]", words[i]);
    for (int c; (c = getchar()) != EOF;) putchar(c);
    return 3;
}
"""


def pack(binary, folder, *flags, status=0):
    script = PROJECT / "scripts/package.py"
    return run(sys.executable, script, binary, folder, *flags, status=status)


def compile_probe(folder, *flags):
    run("cc", "-x", "c", "-", "-o", folder / "probe", *flags, input=PROBE)
    return folder / "probe"


def publish(folder, host):
    """Makes the host an npm registry of these packages, and gives the variables that point npm at it."""
    for path in folder.glob("*.tgz"):
        with tarfile.open(path) as archive:
            manifest = json.load(archive.extractfile(archive.next()))
        name, version = manifest["name"], manifest["version"]
        manifest["dist"] = {"tarball": f"{host.url}/{path.name}"}
        listing = {"dist-tags": {"latest": version}, "versions": {version: manifest}}
        address = "/" + quote(name, safe="@").replace("%2F", "%2f")
        host.files[address] = json.dumps(listing | {"name": name}).encode()
        host.files[f"/{path.name}"] = path.read_bytes()
    return {
        "npm_config_registry": host.url,
        "npm_config_cache": str(folder / "npm"),
        "npm_config_update_notifier": "false",
        "npm_config_audit": "false",
    }


@contextmanager
def waiting(*command, **options):
    """Starts the probe by this command, in a process group that ends with the test."""
    with subprocess.Popen(
        [*command, "wait"],
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    ) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def packages():
    # Not pytest's folder, which would keep several copies of a large binary.
    with tempfile.TemporaryDirectory() as name:
        pack(BINARY, name, "--level=0")
        Path(name, "schema.sql").write_text(LEAK)
        yield Path(name)


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    return compile_probe(tmp_path_factory.mktemp("probe"))


@pytest.fixture
def modules(probe, tmp_path):
    """The probe's packages, laid out as npm does."""
    _, binary, launcher = pack(probe, tmp_path).stdout.split()
    name = re.match(r"partywall-(cli-linux-\w+)", Path(binary).name)[1]
    for archive, folder in [(binary, f"@partywall/{name}"), (launcher, "partywall")]:
        target = tmp_path / "node_modules" / folder
        target.mkdir(parents=True)
        run("tar", "-xzf", archive, "-C", target, "--strip-components=1")
    return tmp_path / "node_modules"


def test_uvx_finds_a_leak(packages):
    uvx = ["uvx", "--offline", "--cache-dir=uv", "--no-index", "--find-links=."]
    found = run(*uvx, "partywall-cli", "check", "schema.sql", cwd=packages, status=1)
    assert "row-security-off" in found.stdout


def test_npx_finds_a_leak(packages, host):
    npx = ["npx", "--yes", f"partywall@{VERSION}"]
    env = publish(packages, host)
    found = run(*npx, "check", "schema.sql", cwd=packages, env=env, status=1)
    assert "row-security-off" in found.stdout


def test_the_tag_names_the_newest_glibc_that_a_symbol_needs(packages):
    symbols = run("nm", "--dynamic", BINARY).stdout
    newest = max(map(int, re.findall(r"@GLIBC_2\.(\d+)", symbols)))
    [wheel] = packages.glob("*.whl")
    assert wheel.name.endswith(
        f"-py3-none-manylinux_2_{newest}_{os.uname().machine}.whl"
    )


def test_a_release_candidate_packs_the_same_each_time(probe, tmp_path):
    first, second = (pack(probe, tmp_path / name).stdout.split() for name in "ab")
    assert "partywall_cli-1.2.3rc4-" in first[0]
    assert first[2].endswith("partywall-1.2.3-rc.4.tgz")
    for one, other in zip(first, second, strict=True):
        assert Path(one).read_bytes() == Path(other).read_bytes()


def test_a_binary_that_needs_another_library_is_refused(tmp_path):
    probe = compile_probe(tmp_path, "-Wl,--no-as-needed", "-lresolv")
    assert "it needs libresolv.so" in pack(probe, tmp_path, status=2).stderr


def test_the_launcher_passes_arguments_streams_and_status(modules):
    launcher = modules / "partywall/bin/partywall"
    text = "a line\n" * 100_000
    ran = run(launcher, "two words", "", "$HOME", input=text, status=3)
    assert (ran.stdout, ran.stderr) == (text, "[two words][][$HOME]")
    run(launcher, "raise", str(signal.SIGTERM.value), status=-signal.SIGTERM)
    run(launcher, "raise", str(signal.SIGKILL.value), status=-signal.SIGKILL)


def test_the_launcher_passes_signals_and_waits_for_the_end(modules):
    for name in ["HUP", "INT", "QUIT", "TERM", "USR1", "USR2"]:
        number = signal.Signals[f"SIG{name}"].value
        with waiting(modules / "partywall/bin/partywall") as process:
            process.send_signal(number)
            assert process.communicate(timeout=PATIENCE)[0] == f"signal {number}\n"
            assert process.returncode == number


def test_stopping_npx_stops_the_binary(probe, tmp_path, host):
    pack(probe, tmp_path)
    env = os.environ | publish(tmp_path, host)
    with waiting("npx", "--yes", "partywall", env=env, cwd=tmp_path) as process:
        process.terminate()
        assert process.stdout.readline() == f"signal {signal.SIGTERM.value}\n"


def test_the_launcher_says_why_it_cannot_run(modules):
    launcher = modules / "partywall/bin/partywall"
    [manifest] = modules.glob("@partywall/*/package.json")
    (manifest.parent / "bin/partywall").chmod(0o644)
    assert "cannot run" in run(launcher, "check", status=2).stderr
    manifest.write_text(json.dumps({"partywall": {"glibc": "2.100"}}))
    assert "needs glibc 2.100" in run(launcher, "check", status=2).stderr
    manifest.unlink()
    assert "--include=optional" in run(launcher, "check", status=2).stderr
