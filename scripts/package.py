#!/usr/bin/env python3
"""Packs a built partywall for PyPI and npm, so that uvx, pipx and npx need no Rust.

It writes the wheel `partywall-cli`, the npm package `@partywall/cli-PLATFORM` that holds the binary,
and the npm package `partywall` that starts it. The same binary always gives the same files.
"""

import argparse
import base64
import gzip
import hashlib
import io
import json
import os
import re
import stat
import subprocess
import sys
import tarfile
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
SUMMARY = (
    "Keeps the tenants of a shared PostgreSQL database apart, and proves that it does"
)
LICENSE = "Apache-2.0"
# By readelf's name for a machine: Python's name for it, and Node's.
MACHINES = {
    "Advanced Micro Devices X86-64": ("x86_64", "x64"),
    "AArch64": ("aarch64", "arm64"),
}
# The libraries that every manylinux system has, less those that partywall has no use for.
SYSTEM_LIBRARY = re.compile(r"(lib(c|m|dl|rt|pthread|gcc_s)|ld-linux[\w-]+)\.so\.\d+")
# The first glibc for which pip knows a tag on both machines.
OLDEST_GLIBC = (2, 17)
# Every file's date: the start of 1980, the earliest that a zip file can hold.
EPOCH = 315532800

# `uvx NAME` and `pipx run NAME` look for a command with the name of the package.
ALIAS = b'#!/bin/sh\nexec "$(dirname "$(readlink -f "$0")")/partywall" "$@"\n'

README = f"""\
# partywall

{SUMMARY}.
This package installs the `partywall` command, for Linux on x86-64 or Arm.

```sh
partywall check path/to/migrations
partywall --help
```

The client libraries are separate: `partywall` on PyPI, and `@partywall/client` on npm.
"""


class Unfit(Exception):
    """The binary cannot be packed."""


@dataclass(frozen=True)
class Binary:
    content: bytes
    version: str
    python_machine: str
    node_machine: str
    glibc: tuple[int, int]

    @classmethod
    def read(cls, path: Path) -> "Binary":
        elf = output("readelf", "--wide", "--file-header", "--dynamic", "-V", str(path))
        machine = re.findall(r"Machine: +(.*)", elf)[0]
        if machine not in MACHINES:
            raise Unfit(f"there is no package for {machine}")
        for library in re.findall(r"\(NEEDED\).*\[(.*)\]", elf):
            if not SYSTEM_LIBRARY.fullmatch(library):
                raise Unfit(f"it needs {library}, which not every system has")
        glibc = needed_glibc(elf)
        version = output(str(path.resolve()), "--version").split()[-1]
        return cls(path.read_bytes(), version, *MACHINES[machine], glibc)


def output(*command: str) -> str:
    environment = os.environ | {"LC_ALL": "C"}
    return subprocess.check_output(command, env=environment, text=True)


def needed_glibc(elf: str) -> tuple[int, int]:
    """The newest version of glibc that any of the binary's symbols asks for."""
    names = re.findall(r"Name: GLIBC_(\S+)", elf)
    if not names:
        raise Unfit("it is not linked against glibc")
    newest = OLDEST_GLIBC
    for name in names:
        numbers = re.match(r"(\d+)\.(\d+)", "2.36" if name == "ABI_DT_RELR" else name)
        if not numbers:
            raise Unfit(f"it needs GLIBC_{name}, for which there is no platform tag")
        newest = max(newest, (int(numbers[1]), int(numbers[2])))
    return newest


def python_version(version: str) -> str:
    """Cargo's 1.2.3-rc.4 is Python's 1.2.3rc4."""
    parts = re.fullmatch(r"(\d+\.\d+\.\d+)(?:-(alpha|beta|rc)\.(\d+))?", version)
    if not parts:
        raise Unfit(f"its version is {version}, not like 1.2.3 or 1.2.3-rc.4")
    release, stage, number = parts.groups("")
    return release + {"alpha": "a", "beta": "b"}.get(stage, stage) + number


def mode(name: str) -> int:
    return 0o755 if Path(name).parent.name in ("bin", "scripts") else 0o644


def write_wheel(binary: Binary, folder: Path, level: int) -> Path:
    version = python_version(binary.version)
    stem = f"partywall_cli-{version}"
    major, minor = binary.glibc
    tag = f"py3-none-manylinux_{major}_{minor}_{binary.python_machine}"
    metadata = (
        f"Metadata-Version: 2.4\nName: partywall-cli\nVersion: {version}\n"
        f"Summary: {SUMMARY}\nLicense-Expression: {LICENSE}\nLicense-File: LICENSE\n"
        f"Description-Content-Type: text/markdown\n\n{README}"
    )
    wheel = f"Wheel-Version: 1.0\nGenerator: partywall\nRoot-Is-Purelib: false\nTag: {tag}\n"
    files = {
        f"{stem}.data/scripts/partywall": binary.content,
        f"{stem}.data/scripts/partywall-cli": ALIAS,
        f"{stem}.dist-info/licenses/LICENSE": (PROJECT / "LICENSE").read_bytes(),
        f"{stem}.dist-info/METADATA": metadata.encode(),
        f"{stem}.dist-info/WHEEL": wheel.encode(),
    }
    record = ""
    for name, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest())
        record += f"{name},sha256={digest.decode().rstrip('=')},{len(content)}\n"
    files[f"{stem}.dist-info/RECORD"] = f"{record}{stem}.dist-info/RECORD,,\n".encode()

    path = folder / f"{stem}-{tag}.whl"
    method = zipfile.ZIP_DEFLATED if level else zipfile.ZIP_STORED
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name, time.gmtime(EPOCH)[:6])
            entry.external_attr = (stat.S_IFREG | mode(name)) << 16
            archive.writestr(entry, content, method, level)
    return path


def write_npm(
    name: str, version: str, fields: dict, command: bytes, folder: Path, level: int
) -> Path:
    common = {"version": version, "description": SUMMARY, "license": LICENSE}
    files = {
        "package.json": json.dumps({"name": name} | common | fields, indent=2).encode(),
        "README.md": README.encode(),
        "LICENSE": (PROJECT / "LICENSE").read_bytes(),
        "bin/partywall": command,
    }
    # The name that `npm pack` would give.
    path = folder / f"{name.lstrip('@').replace('/', '-')}-{version}.tgz"
    with (
        gzip.GzipFile(path, "wb", level, mtime=EPOCH) as stream,
        tarfile.open(fileobj=stream, mode="w") as archive,
    ):
        for file, content in files.items():
            entry = tarfile.TarInfo(f"package/{file}")
            entry.size, entry.mode, entry.mtime = len(content), mode(file), EPOCH
            archive.addfile(entry, io.BytesIO(content))
    return path


def write_npm_binary(binary: Binary, folder: Path, level: int) -> Path:
    fields = {
        "os": ["linux"],
        "cpu": [binary.node_machine],
        "libc": ["glibc"],
        # Yarn would otherwise keep it in a zip file, from which nothing can be run.
        "preferUnplugged": True,
        "publishConfig": {"access": "public"},
        "partywall": {"glibc": ".".join(map(str, binary.glibc))},
    }
    name = f"@partywall/cli-linux-{binary.node_machine}"
    return write_npm(name, binary.version, fields, binary.content, folder, level)


def write_npm_launcher(version: str, folder: Path, level: int) -> Path:
    fields = {
        "bin": {"partywall": "bin/partywall"},
        "engines": {"node": ">=20"},
        # npm installs only the one that fits the machine.
        "optionalDependencies": {
            f"@partywall/cli-linux-{machine}": version
            for _, machine in MACHINES.values()
        },
    }
    launcher = (PROJECT / "scripts/npm/partywall.js").read_bytes()
    return write_npm("partywall", version, fields, launcher, folder, level)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a partywall that runs here")
    parser.add_argument("folder", type=Path, help="where to write the packages")
    parser.add_argument(
        "--level",
        type=int,
        choices=range(10),
        default=9,
        help="how hard to compress: 0, not at all, is quick even for a debug build",
    )
    args = parser.parse_args()
    try:
        binary = Binary.read(args.binary)
        args.folder.mkdir(parents=True, exist_ok=True)
        print(write_wheel(binary, args.folder, args.level))
        print(write_npm_binary(binary, args.folder, args.level))
        print(write_npm_launcher(binary.version, args.folder, args.level))
    except (Unfit, OSError, subprocess.CalledProcessError) as error:
        print(f"error: cannot pack {args.binary}: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
