#!/usr/bin/env python3
"""Runs the real partywall with one fault around it, so that a row of `conform` has something to find."""

import base64
import http.client
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

REAL = os.environ["STAND_IN_REAL"]
FAULT, *WORDS = os.environ["STAND_IN_FAULT"].split(":")
args = sys.argv[1:]


def after(flag):
    return args[args.index(flag) + 1]


def without(flag):
    return [a for a, before in zip(args, ["", *args]) if flag not in (a, before)]


def run_real(words):
    os.execv(REAL, [REAL, *words])


def proxy(
    upstream,
    on_request=lambda path, headers, body: body,
    on_status=lambda status: status,
):
    """Starts an HTTP proxy on loopback to the URL that `upstream()` gives, and returns its own."""

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            headers = {name.lower(): value for name, value in self.headers.items()}
            headers.pop("content-length", None)
            body = on_request(self.path, headers, body)
            connection = http.client.HTTPConnection(
                upstream().removeprefix("http://").rstrip("/")
            )
            connection.request(self.command, self.path, body, headers)
            answer = connection.getresponse()
            text = answer.read()
            self.send_response(on_status(answer.status))
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

        do_GET = do_POST = do_PUT = relay

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def trusts_header():
    """A gateway that picks the credential by the caller's X-Tenant-Id."""
    credentials = {}

    def swap(path, headers, body):
        token = headers["authorization"]
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        credentials[claims["tenant_id"], claims["role"]] = token
        wanted = (headers.get("x-tenant-id"), claims["role"])
        headers["authorization"] = credentials.get(wanted, token)
        return body

    folder = Path(after("--data-dir"))
    folder.mkdir()
    real = subprocess.Popen(
        [REAL, *without("--data-dir"), "--data-dir", folder / "real"],
        stdout=subprocess.PIPE,
    )
    real.stdout.readline()
    contact = json.loads((folder / "real/operator.json").read_text())
    front = proxy(lambda: contact["url"], on_request=swap)
    (folder / "operator.json").write_text(json.dumps({**contact, "url": front}))
    print(front, flush=True)
    real.wait()


def fails_open():
    """A gate that says "go ahead" where the agent says "paused"."""
    real = subprocess.Popen([REAL, *args], stdout=subprocess.PIPE, text=True)
    url = real.stdout.readline().split()[-1]
    print(
        proxy(lambda: url, on_status=lambda status: 201 if status == 503 else status),
        flush=True,
    )
    real.wait()


def reorders():
    """A link that turns each batch of events round."""

    def turn(path, headers, body):
        if path != "/v1/events":
            return body
        return json.dumps({"events": json.loads(body)["events"][::-1]}).encode()

    front = proxy(lambda: after("--control-plane"), on_request=turn)
    subprocess.run(
        [REAL, *without("--control-plane"), "--control-plane", front], check=False
    )


match FAULT, args:
    case "trusts-header", ["serve", *_]:
        trusts_header()
    case "fails-open", ["agent", *_]:
        fails_open()
    case "reorders", ["agent", *_]:
        reorders()
    case "forgets-journal", ["agent", *_]:
        shutil.rmtree(after("--data-dir"), ignore_errors=True)
        run_real(args)
    case "blind-check", ["check", *_]:
        print(json.dumps({"verdict": "isolated", "findings": []}))
    case "starts-anyway", ["serve", *_]:
        # Refused, it falls back to the embedded database, as a careless start script might.
        if subprocess.run([REAL, *args], check=False).returncode == 1:
            folder, address = after("--data-dir"), after("--listen")
            run_real(["serve", "--data-dir", folder, "--listen", address])
    case "overlooks", ["deployment", "check", file, *_]:
        Path(file).write_text(Path(file).read_text().replace(*WORDS))
        run_real(args)
    case "ignores-export", ["deployment", "check", *_]:
        status = subprocess.run([REAL, *without("--hookdeck")], check=False).returncode
        sys.exit(0 if status == 3 else status)
    case "open-rules", ["deployment", "render", *_]:
        subprocess.run([REAL, *args], check=True)
        for file in Path(after("--out")).rglob("*.nft"):
            file.write_text(
                file.read_text().replace("reject with icmpx admin-prohibited", "accept")
            )
    case _:
        run_real(args)
