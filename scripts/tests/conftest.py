"""What the tests of packages and releases share. `cli/install.rs` runs them, and names the binary."""

import http.server
import os
import subprocess
import threading
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ["BINARY_UNDER_TEST"])
VERSION = subprocess.check_output([BINARY, "--version"], text=True).split()[-1]
PATIENCE = 120

WALL = """\
CREATE ROLE app LOGIN;
CREATE TABLE notes (tenant_id uuid NOT NULL, body text);
ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
CREATE POLICY wall ON notes USING (tenant_id = current_setting('app.tenant_id')::uuid);
GRANT SELECT ON notes TO app;
"""
LEAK = WALL + "ALTER TABLE notes DISABLE ROW LEVEL SECURITY;\n"


def run(*command, status=0, env=None, **options):
    """Runs a command with these further variables, and expects this exit status."""
    finished = subprocess.run(
        command,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
        **options,
    )
    assert finished.returncode == status, finished.stdout + finished.stderr
    return finished


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/usr/bin/env bash\n{script}\n")
    path.chmod(0o755)
    return path


class Host(http.server.BaseHTTPRequestHandler):
    """Serves `files`. Like GitHub, it answers for a release's file with a redirect."""

    def do_GET(self):
        self.server.asked.append(self.path)
        body = self.server.files.get(self.path.removeprefix("/storage"))
        if body is None:
            self.send_response(404)
        elif "/releases/" in self.path and not self.path.startswith("/storage"):
            self.send_response(302)
            self.send_header("Location", f"/storage{self.path}")
            body = None
        else:
            self.send_response(200)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write(body or b"")


@pytest.fixture
def host():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Host) as server:
        server.files, server.asked = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
