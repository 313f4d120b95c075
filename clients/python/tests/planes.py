"""The real planes that `scripts/test agent::python` starts for these tests.

The control plane forbids the action `forbidden` and `shop.forbidden`, and wants an
approval for `large` and for a `shop.refund` of over 10,000 cents. It permits the
tools `shop.*` by name.
"""

import json
import os
import threading
import time
from contextlib import contextmanager
from urllib.request import ProxyHandler, Request, build_opener

from partywall import Agent

PATIENCE = 120
agent = Agent(wait=PATIENCE)
offline = Agent(os.environ["OFFLINE_AGENT_URL"], wait=0)


def control(path, body=None, role="ADMIN"):
    request = Request(
        os.environ["CONTROL_PLANE_URL"] + path,
        None if body is None else json.dumps(body).encode(),
        {"Authorization": f"Bearer {os.environ[role + '_TOKEN']}"},
    )
    with build_opener(ProxyHandler({})).open(request) as response:
        return json.load(response)


def eventually(ask):
    deadline = time.monotonic() + PATIENCE
    while not (answer := ask()):
        assert time.monotonic() < deadline
        time.sleep(0.025)
    return answer


def stored(flow):
    eventually(lambda: agent.status().held == 0)
    return control(f"/v1/events?correlation_id={flow}")["items"]


@contextmanager
def running(worker):
    thread = threading.Thread(target=worker.run)
    thread.start()
    try:
        yield
    finally:
        worker.stop()
        thread.join()


def submit(*tasks):
    return control("/v1/task-graphs", {"name": "test", "tasks": tasks})["id"]


def ended(graph):
    def tasks():
        found = control(f"/v1/task-graphs/{graph}")["tasks"]
        return all(it["state"] in ("succeeded", "failed") for it in found) and found

    return {it["key"]: control(f"/v1/tasks/{it['id']}") for it in eventually(tasks)}


def pending(graph):
    asked = control("/v1/approvals?state=pending&limit=1000")["items"]
    return [it for it in asked if it["correlation_id"] == graph]
